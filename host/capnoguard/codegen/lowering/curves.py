"""Lower the sigmoid, isotonic calibration, log and sqrt to tables with linear interpolation."""

import math
from collections.abc import Callable

import numpy as np

from capnoguard.codegen.limits import MAX_PROBABILITY_SCALE
from capnoguard.codegen.lowering.arithmetic import FixedPoint, floor_power_of_two, rescale
from capnoguard.codegen.program import Step, build_lookup, to_step
from capnoguard.codegen.trees import build_search_tree

# Lowers a function's argument, given a tolerance and the magnitude at which it may saturate.
LowerArgument = Callable[[float, float], FixedPoint]

_MAX_SIGMOID_SECOND_DERIVATIVE = 0.0963
_MIN_SIGMOID_TOLERANCE = 4e-6  # needs a table of about 1,700 entries
_MAX_SIGMOID_TOLERANCE = 0.01
_INTERPOLATION_ERROR_FRACTION = 0.45  # of the sigmoid's tolerance
_MAX_SIGMOID_FRACTION_BITS = 11
_POSITION_BITS = 14
_MAX_KNOTS = 1000
_SAMPLES_PER_SEGMENT = 33
_SAMPLING_SAFETY_FACTOR = 1.02  # the largest error can lie between two samples
_EPSILON = 1e-9


def lower_sigmoid(lower_argument: LowerArgument, tolerance: float) -> FixedPoint:
    """Return the logistic function of the argument, from a table with uniform spacing."""
    tolerance = min(max(tolerance, _MIN_SIGMOID_TOLERANCE), _MAX_SIGMOID_TOLERANCE)
    # The error of linear interpolation is at most max(f'') * spacing**2 / 8.
    max_error = _INTERPOLATION_ERROR_FRACTION * tolerance
    spacing = floor_power_of_two(math.sqrt(8 * max_error / _MAX_SIGMOID_SECOND_DERIVATIVE))
    interpolation_error = _MAX_SIGMOID_SECOND_DERIVATIVE * spacing**2 / 8

    # The table depends only on the spacing, so sigmoids with similar tolerances share it. It holds
    # sigmoid(x) - 1/2 for x >= 0, which is an odd function.
    scale = min(MAX_PROBABILITY_SCALE, int(floor_power_of_two(24 / interpolation_error)))
    segment_count = math.ceil(math.log(2 / interpolation_error) / spacing)
    table = [
        round(scale / (1 + math.exp(-index * spacing))) - scale // 2
        for index in range(segment_count + 1)
    ]
    fraction_bits = min(_MAX_SIGMOID_FRACTION_BITS, 31 - scale.bit_length())

    # The sigmoid's slope is at most 1/4, so its argument can have a larger tolerance.
    saturation = segment_count * spacing
    log_odds = lower_argument(1.4 * tolerance, saturation)
    log_odds = rescale(log_odds, (1 << fraction_bits) / spacing, saturation)
    sign = log_odds.step.extract_sign()
    magnitude = (log_odds.step * sign).clamp(0, (segment_count << fraction_bits) - 1)
    index = magnitude >> fraction_bits
    start = build_lookup(table, index)
    difference = build_lookup(table, index + 1) - start
    increment = (difference * magnitude.extract_low_bits(fraction_bits)) >> fraction_bits
    result = ((start + increment) * sign + scale // 2).clamp(0, scale)
    rounding_error = 1.6 / scale  # of the table's entries and the final shift
    error = log_odds.error / 4 + interpolation_error + rounding_error
    return FixedPoint(result, scale, min(1, error))


def lower_monotonic_function(
    lower_argument: LowerArgument,
    function: Callable[[np.ndarray], np.ndarray],
    knots: np.ndarray,
    tolerance: float,
) -> FixedPoint:
    """Approximate a non-decreasing `function` that is smooth between `knots`.

    Segments are bisected until the error of linear interpolation is within half of `tolerance`.
    """
    fractions = np.linspace(0, 1, _SAMPLES_PER_SEGMENT)[:, np.newaxis]
    while True:
        samples = knots[:-1] + fractions * np.diff(knots)
        deviations = np.abs(np.interp(samples, knots, function(knots)) - function(samples))
        segment_errors = _SAMPLING_SAFETY_FACTOR * deviations.max(axis=0, initial=0)
        is_too_long = segment_errors > tolerance / 2
        if not is_too_long.any() or len(knots) > _MAX_KNOTS:
            break
        midpoints = samples[_SAMPLES_PER_SEGMENT // 2]
        knots = np.union1d(knots, midpoints[is_too_long])
    result = lower_interpolation(lower_argument, knots, function(knots), tolerance * 0.8)
    return result._replace(error=result.error + float(segment_errors.max(initial=0)))


def lower_interpolated_sigmoid(
    lower_log_odds: LowerArgument, knots_x: np.ndarray, knots_y: np.ndarray, tolerance: float
) -> FixedPoint:
    """Lower the isotonic calibration of a sigmoid as one function of the log-odds.

    If they were lowered separately, a steep segment would amplify the error of the sigmoid's table.
    """
    probabilities = np.clip(knots_x.astype(float), 1e-12, 1 - 1e-12)
    log_odds_knots = np.unique(np.log(probabilities / (1 - probabilities)))

    def calibrate(log_odds: np.ndarray) -> np.ndarray:
        return np.interp(1 / (1 + np.exp(-log_odds)), knots_x, knots_y)

    return lower_monotonic_function(lower_log_odds, calibrate, log_odds_knots, tolerance)


def lower_interpolation(
    lower_argument: LowerArgument, knots_x: np.ndarray, knots_y: np.ndarray, tolerance: float
) -> FixedPoint:
    """Lower a non-decreasing piecewise linear function that is constant outside its knots."""
    knots_x = knots_x.astype(float)
    knots_y = knots_y.astype(float)
    max_slope = float(np.max(np.diff(knots_y) / np.diff(knots_x), initial=_EPSILON))
    saturation = float(np.abs(knots_x).max()) + _EPSILON
    argument = lower_argument(tolerance / 2 / max_slope, saturation)
    argument = rescale(argument, floor_power_of_two((1 << 28) / saturation), saturation)

    # A segment starts at each knot. Knots that round to the same integer form a discontinuity,
    # which gets a segment on each side.
    integer_knots = np.rint(knots_x * argument.scale).astype(int)
    duplicates = integer_knots[np.flatnonzero(np.diff(integer_knots) == 0)]
    starts = np.unique(np.concatenate([integer_knots, duplicates - 1, duplicates + 1])).tolist()
    start_values = np.interp(starts, integer_knots, knots_y)
    max_increment = float(np.max(np.diff(start_values), initial=_EPSILON))
    max_value = np.abs(knots_y).max() + _EPSILON
    scale = floor_power_of_two(
        min((1 << 15) / max_increment, (1 << 28) / max_value, 64 / tolerance)
    )
    result = _interpolate_segments(argument.step, starts, start_values * scale)
    result = result.clamp(math.floor(knots_y[0] * scale), math.ceil(knots_y[-1] * scale))

    argument_error = argument.error + 1 / argument.scale
    propagated_error = 0.0
    for displacement in (-argument_error, argument_error):
        deviations = np.abs(np.interp(knots_x + displacement, knots_x, knots_y) - knots_y)
        propagated_error = max(propagated_error, float(deviations.max()))
    position_error = 2 * max_increment / (1 << _POSITION_BITS)
    rounding_error = 2.5 / scale
    return FixedPoint(result, scale, propagated_error + position_error + rounding_error)


def _interpolate_segments(argument: Step, starts: list[int], start_values: np.ndarray) -> Step:
    """Interpolate between the points `(starts[i], start_values[i])`, in integer units."""
    offset = argument.clamp(starts[0], starts[-1]) - starts[0]
    starts = [start - starts[0] for start in starts]
    lengths = [*np.diff(starts).tolist(), 1]  # the last segment is constant
    increments = [*np.diff(start_values), 0]

    # The position within a segment is shifted or multiplied to have _POSITION_BITS bits.
    shifts = []
    factors = []
    slopes = []
    for length, increment in zip(lengths, increments, strict=True):
        shift = max(0, length.bit_length() - _POSITION_BITS)
        factor = 1 << max(0, _POSITION_BITS - length.bit_length())
        shifts.append(shift)
        factors.append(factor)
        slopes.append(round(increment * 2 ** (_POSITION_BITS - 1 + shift) / (length * factor)))

    segment = to_step(0)
    if len(starts) > 1:
        segment_ends = [start - 1 for start in starts[1:]]
        search_tree = build_search_tree(0, segment_ends, range(len(starts)))
        segment = Step("forest", (offset,), (search_tree,))
    max_position = 1 << _POSITION_BITS
    position = offset - build_lookup(starts, segment)
    position = (position >> build_lookup(shifts, segment)).clamp(0, max_position)
    position = (position * build_lookup(factors, segment)).clamp(0, max_position)
    start_value = build_lookup([round(value) for value in start_values], segment)
    return start_value + ((position * build_lookup(slopes, segment)) >> (_POSITION_BITS - 1))
