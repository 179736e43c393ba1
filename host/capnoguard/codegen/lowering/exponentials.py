"""Lower `exp` and the softmax as powers of two.

A table gives the power of the exponent's fraction, and a shift applies its integer part.
"""

import math
from collections.abc import Sequence

from capnoguard.codegen.limits import LOG_LINK_HEADROOM, MAX_PROBABILITY_SCALE
from capnoguard.codegen.lowering.arithmetic import (
    FixedPoint,
    convert_to_binary_scale,
    floor_power_of_two,
    multiply,
    reduce_scale,
    rescale,
)
from capnoguard.codegen.program import Step, build_lookup, sum_steps, to_step

NEGLIGIBLE_EXPONENT = 21  # exp(-21) is less than 2**-30
_FRACTION_BITS = 20  # of an exponent
_TABLE_BITS = 22  # of a table entry
_RESULT_BITS = 29
_MAX_SHIFT = 30
_MAX_INDEX_BITS = 9


def lower_exp2(exponent: FixedPoint, relative_tolerance: float, ceiling: float) -> FixedPoint:
    """Return `2**exponent`, saturating at `ceiling`."""
    max_exponent = min(exponent.bounds[1], math.log2(ceiling))
    integer_max = math.ceil(max_exponent)
    exponent = rescale(exponent, 1 << _FRACTION_BITS, abs(integer_max) + _MAX_SHIFT)
    high = integer_max << _FRACTION_BITS
    low = (integer_max - _MAX_SHIFT) << _FRACTION_BITS
    distance_from_max = exponent.step.clamp(low, high) * -1 + high
    step, table_error = _lower_negative_exp2(distance_from_max, relative_tolerance, _RESULT_BITS)
    scale = 2.0 ** (_RESULT_BITS - integer_max)
    step = step.clamp(0, math.ceil(2**max_exponent * scale * (1 + 1e-12)))
    relative_error = 2**exponent.error * (1 + table_error) - 1
    # With this term, the bound stays valid if scaled down for results within the headroom.
    truncation_error = LOG_LINK_HEADROOM / scale
    return FixedPoint(step, scale, 2**max_exponent * relative_error + truncation_error)


def lower_softmax(exponents: Sequence[FixedPoint], tolerance: float) -> list[FixedPoint]:
    """Return each `2**exponent` divided by the sum of all of them."""
    exponents = [convert_to_binary_scale(exponent) for exponent in exponents]
    magnitude = max(exponent.magnitude for exponent in exponents) + 1
    scale = min(1 << _FRACTION_BITS, floor_power_of_two((1 << 28) / magnitude))
    exponents = [rescale(exponent, scale, magnitude) for exponent in exponents]

    # Subtract the largest exponent, so that the largest power is exactly 1.
    maximum = _build_maximum([exponent.step for exponent in exponents])
    powers = []
    for exponent in exponents:
        distance = (maximum - exponent.step).clamp(0, math.ceil(_MAX_SHIFT * scale))
        distance *= round((1 << _FRACTION_BITS) / scale)
        power, table_error = _lower_negative_exp2(distance, tolerance / 2, _TABLE_BITS)
        powers.append(power)
    one = 1 << _TABLE_BITS
    total = sum_steps(powers).clamp(one, one * len(powers))
    reciprocal = FixedPoint(Step("quotient", (to_step(1), total), (2 * _TABLE_BITS,)), one, 1 / one)

    # If every power has a relative error of at most x, a probability has an error of at most x / 2.
    power_error = math.log(2) * max(exponent.error for exponent in exponents) + table_error
    probabilities = []
    for power in powers:
        probability = multiply(FixedPoint(power, one, 0), reciprocal)
        probability = reduce_scale(probability, MAX_PROBABILITY_SCALE)
        error = probability.error + power_error / 2 + len(powers) / one
        probabilities.append(probability._replace(error=min(1, error)))
    return probabilities


def _build_maximum(steps: Sequence[Step]) -> Step:
    """Return a step for the maximum, using `max(a, b) = b + max(a - b, 0)`."""
    low = min(step.low for step in steps)
    high = max(step.high for step in steps)
    maximum = steps[0]
    for step in steps[1:]:
        maximum = (step + (maximum - step).clamp(0, high - low)).clamp(low, high)
    return maximum


def _lower_negative_exp2(
    exponent: Step, relative_tolerance: float, result_bits: int
) -> tuple[Step, float]:
    """Return `2**(result_bits - exponent)`, and the relative error of the table.

    `exponent` is non-negative, and has `_FRACTION_BITS` fraction bits.
    """
    max_spacing = math.sqrt(8 * relative_tolerance) / math.log(2)
    index_bits = min(max(math.ceil(-math.log2(max_spacing)), 1), _MAX_INDEX_BITS)
    position_bits = _FRACTION_BITS - index_bits
    segment_count = 2**index_bits
    table = [
        round(2 ** (_TABLE_BITS - index / segment_count)) for index in range(segment_count + 1)
    ]

    exponent = exponent.clamp(0, _MAX_SHIFT << _FRACTION_BITS)
    index = (exponent >> position_bits).extract_low_bits(index_bits)
    start = build_lookup(table, index)
    difference = (start - build_lookup(table, index + 1)).clamp(0, table[0] - table[1])
    # Drop low bits of the position if its product with the difference would overflow.
    dropped_bits = max(0, difference.high.bit_length() + position_bits - 30)
    position = exponent.extract_low_bits(position_bits) >> dropped_bits
    decrement = (difference * position) >> (position_bits - dropped_bits)
    mantissa = (start - decrement).clamp(0, table[0])
    result = (mantissa * 2 ** (result_bits - _TABLE_BITS)) >> (exponent >> _FRACTION_BITS)

    interpolation_error = (math.log(2) / segment_count) ** 2 / 8 * 1.05
    position_error = 2.0 ** (dropped_bits - _FRACTION_BITS)
    rounding_error = 4 / table[0]
    return result, interpolation_error + position_error + rounding_error
