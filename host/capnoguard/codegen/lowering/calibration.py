"""Lower a sigmoid calibration of a probability's log-odds (see `LogitCalibration`)."""

import math

import numpy as np
from scipy.special import expit

from capnoguard.codegen.lowering.arithmetic import FixedPoint
from capnoguard.codegen.lowering.curves import (
    LowerArgument,
    lower_monotonic_function,
    lower_sigmoid,
)
from capnoguard.codegen.nodes import LogitCalibration

_ROUNDING_SAMPLE_COUNT = 400
_MIN_KNOT_DISTANCE = 2.0**-24  # from 0 and 1; a probability has only 28 fraction bits


def lower_calibrated_sigmoid(
    lower_log_odds: LowerArgument, calibration: LogitCalibration, tolerance: float
) -> FixedPoint:
    """Lower the calibration of a sigmoid, in which the logit cancels that sigmoid.

    `lower_log_odds` lowers the calibrated log-odds, which still need to be clamped.
    """
    max_distance = abs(calibration.slope) * calibration.max_log_odds

    def lower_clamped(argument_tolerance: float, saturation: float) -> FixedPoint:
        value = lower_log_odds(argument_tolerance, saturation)
        low = max(calibration.intercept - max_distance, -saturation)
        high = min(calibration.intercept + max_distance, saturation)
        if (low, high) == (-saturation, saturation):
            return value
        step = value.step.clamp(math.floor(low * value.scale), math.ceil(high * value.scale))
        return FixedPoint(step, value.scale, value.error + 1 / value.scale)

    result = lower_sigmoid(lower_clamped, tolerance)
    return result._replace(error=result.error + _bound_library_rounding(calibration))


def lower_calibrated_probability(
    lower_probability: LowerArgument,
    calibration: LogitCalibration,
    min_distance: float,
    tolerance: float,
) -> FixedPoint:
    """Lower the calibration of a probability that is 0, 1, or at least `min_distance` from both.

    The curve is steepest near 0 and 1, so those gaps are replaced with straight lines.
    """
    distance = max(min_distance, _MIN_KNOT_DISTANCE)
    knots = np.unique([0, distance, 0.5, 1 - distance, 1])
    is_decreasing = calibration.slope < 0

    def calibrate(probabilities: np.ndarray) -> np.ndarray:
        is_in_gap = (probabilities < distance) | (probabilities > 1 - distance)
        lines = np.interp(probabilities, knots, calibration.apply(knots))
        values = np.where(is_in_gap, lines, calibration.apply(probabilities))
        return 1 - values if is_decreasing else values

    result = lower_monotonic_function(lower_probability, calibrate, knots, tolerance)
    error = result.error
    if min_distance < distance:  # a probability can lie in a gap
        changes = np.abs(np.diff(calibration.apply(knots)))
        error += float(max(changes[0], changes[-1]))
    step = result.step * -1 + round(result.scale) if is_decreasing else result.step
    return FixedPoint(step, result.scale, error)


def _bound_library_rounding(calibration: LogitCalibration) -> float:
    """Return the largest error that the library makes by rounding a probability close to 1."""
    log_odds = np.linspace(0, calibration.max_log_odds, _ROUNDING_SAMPLE_COUNT)
    log_odds_errors = np.log1p(calibration.epsilon * (1 + np.exp(log_odds)))
    exact = expit(calibration.slope * log_odds + calibration.intercept)
    rounded = expit(calibration.slope * (log_odds - log_odds_errors) + calibration.intercept)
    return float(np.abs(rounded - exact).max())
