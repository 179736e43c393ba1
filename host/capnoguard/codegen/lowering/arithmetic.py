"""Fixed-point sums, products and quotients in 31 bits, with worst-case error tracking."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from capnoguard.codegen.program import MAX_SMALL_INT, Step, sum_steps, to_step

_HALF_WORD_BITS = 15
_FACTOR_BITS = 14  # a product of two such factors leaves headroom for the cross terms
_MAX_SUM = 1 << 29  # one bit less than available, as headroom for rounding the weights
_MAX_DIVISION_OPERAND = 1 << 28
_MAX_SCALE = 2.0**60
_MAX_SHIFT = 30
_NEGLIGIBLE_PRODUCT_ERROR = 1.25  # in least significant bits; a shift alone can lose 1


class FixedPoint(NamedTuple):
    """A real number that is within `error` of `step / scale`."""

    step: Step
    scale: float
    error: float

    @property
    def magnitude(self) -> float:
        """The largest absolute value of `step / scale`."""
        return self.step.magnitude / self.scale

    @property
    def bounds(self) -> tuple[float, float]:
        """The minimum and maximum of the real number."""
        return self.step.low / self.scale - self.error, self.step.high / self.scale + self.error


WeightedTerms = Sequence[tuple[FixedPoint, float]]


def compute_weighted_sum(
    terms: WeightedTerms, constant: float, tolerance: float, saturation: float = math.inf
) -> FixedPoint:
    """Return `constant + sum(value * weight)`, with a scale that is a power of two.

    A result whose absolute value exceeds `saturation` may be clamped, though not to less than
    `saturation`. That frees bits for precision: a logistic model stays accurate although its inputs
    span all of int16.
    """
    magnitude = _bound_sum_magnitude(terms, constant)
    scale = floor_power_of_two(_MAX_SUM / magnitude) if magnitude else 1.0
    input_error = sum(value.error * abs(weight) for value, weight in terms)
    term_count = len(terms) + 1  # including the constant

    if 4 * term_count / scale > tolerance:
        # Rounding each term at this scale would lose too much. Sum with integer weights, which is
        # exact, and sum the residual weights at a larger scale.
        coarse_sum, residuals, residual_constant = _split_weights(terms, constant, scale)
        residual_magnitude = _bound_sum_magnitude(residuals, residual_constant)
        if magnitude > 4 * (saturation + 2 * residual_magnitude + input_error):
            limit = math.ceil((saturation + residual_magnitude + input_error) * scale)
            residuals.append((FixedPoint(coarse_sum.clamp(-limit, limit), scale, 0), 1))
            result = compute_weighted_sum(residuals, residual_constant, tolerance, saturation)
            return result._replace(error=result.error + input_error)
        if magnitude > 8 * residual_magnitude > 0 and scale < _MAX_SCALE and len(terms) > 1:
            residual_tolerance = max(tolerance / 2, 0.25 / scale)
            residual_sum = compute_weighted_sum(residuals, residual_constant, residual_tolerance)
            residual_sum = reduce_scale(residual_sum, scale)
            if residual_sum.scale == scale:
                error = residual_sum.error + input_error
                return FixedPoint(coarse_sum + residual_sum.step, scale, error)

    integer_constant = round(constant * scale)
    addends: list[Step | int] = [integer_constant]
    rounding_error = abs(constant * scale - integer_constant)
    max_term_error = tolerance * scale / term_count
    for value, weight in terms:
        factor = weight * scale / value.scale
        products, product_error = _multiply_by_constant(value.step, factor, max_term_error)
        addends += products
        rounding_error += product_error
    return FixedPoint(sum_steps(addends), scale, input_error + rounding_error / scale)


def multiply(left: FixedPoint, right: FixedPoint) -> FixedPoint:
    """Return the product: exact if it fits, and otherwise with about 28 significant bits."""
    error = left.error * right.magnitude + right.error * left.magnitude + left.error * right.error
    if left.step.magnitude * right.step.magnitude <= MAX_SMALL_INT:
        return FixedPoint(left.step * right.step, left.scale * right.scale, error)

    left_high, left_low, left_shift = _split_bits(left.step, _FACTOR_BITS)
    right_high, right_low, right_shift = _split_bits(right.step, _FACTOR_BITS)
    partial_products = [left_high * right_high]
    if left_shift:
        partial_products.append((left_low * right_high) >> left_shift)
    if right_shift:
        partial_products.append((left_high * right_low) >> right_shift)
    product = sum_steps(partial_products)
    if left is right:  # a square is not negative
        product = product.clamp(0, product.high)
    scale = left.scale * right.scale / 2 ** (left_shift + right_shift)
    # Two shifts and the omitted product of the low parts each lose less than one unit.
    return FixedPoint(product, scale, error + 3 / scale)


def divide(dividend: FixedPoint, divisor: FixedPoint, tolerance: float) -> FixedPoint:
    """Return the quotient. The bounds of `divisor` must exclude 0."""
    min_divisor = min(abs(bound) for bound in divisor.bounds)
    dividend = _limit_division_operand(dividend)
    divisor = _limit_division_operand(divisor)

    # The quotient step takes non-negative operands, so the signs are applied afterwards.
    numerator = dividend.step
    dividend_sign: Step | int = 1
    if numerator.low < 0:
        dividend_sign = numerator.extract_sign()
        numerator = (numerator * dividend_sign).clamp(0, numerator.magnitude)
    divisor_sign = 1 if divisor.step.high > 0 else -1
    denominator = (divisor.step * divisor_sign).clamp(1, MAX_SMALL_INT)

    available_bits = (_MAX_SUM * denominator.low // max(1, numerator.high)).bit_length() - 1
    required_bits = math.ceil(math.log2(divisor.scale / dividend.scale / tolerance))
    fraction_bits = max(0, min(available_bits, required_bits))
    quotient = Step("quotient", (numerator, denominator), (fraction_bits,))
    scale = 2**fraction_bits * dividend.scale / divisor.scale
    max_quotient = (quotient.high + 1) / scale
    error = (dividend.error + max_quotient * divisor.error) / min_divisor + 1 / scale
    return FixedPoint(quotient * dividend_sign * divisor_sign, scale, error)


def convert_to_binary_scale(value: FixedPoint) -> FixedPoint:
    """Return `value` with a scale that is a power of two."""
    is_power_of_two = math.frexp(value.scale)[0] == 0.5
    if is_power_of_two:
        return value
    return compute_weighted_sum([(value, 1)], 0, tolerance=0.1 / value.scale)


def reduce_scale(value: FixedPoint, max_scale: float) -> FixedPoint:
    """Round off low bits of `value` until its scale is at most `max_scale`."""
    shift = min(_MAX_SHIFT, math.ceil(math.log2(value.scale / max_scale)))
    if shift <= 0:
        return value
    scale = value.scale / 2**shift
    half = 1 << (shift - 1)
    return FixedPoint((value.step + half) >> shift, scale, value.error + 0.5 / scale)


def rescale(value: FixedPoint, scale: float, saturation: float) -> FixedPoint:
    """Return `value` with exactly `scale`, a power of two. It may be clamped at `±saturation`."""
    value = convert_to_binary_scale(value)
    if value.scale >= scale:
        return reduce_scale(value, scale)
    limit = math.ceil(saturation * value.scale)
    step = value.step.clamp(-limit, limit) * round(scale / value.scale)
    return FixedPoint(step, scale, value.error)


def floor_power_of_two(limit: float) -> float:
    """Return the largest power of two that exceeds neither `limit` nor the largest scale."""
    return 2.0 ** math.floor(math.log2(min(limit, _MAX_SCALE)))


def _bound_sum_magnitude(terms: WeightedTerms, constant: float) -> float:
    return abs(constant) + sum(value.magnitude * abs(weight) for value, weight in terms)


def _limit_division_operand(value: FixedPoint) -> FixedPoint:
    return reduce_scale(value, value.scale * _MAX_DIVISION_OPERAND / max(1, value.step.magnitude))


def _split_weights(
    terms: WeightedTerms, constant: float, scale: float
) -> tuple[Step, list[tuple[FixedPoint, float]], float]:
    """Return the sum with weights rounded at `scale`, the residual terms and residual constant."""
    integer_constant = round(constant * scale)
    addends: list[Step | int] = [integer_constant]
    residuals = []
    for value, weight in terms:
        parts = [(value.step, value.scale)]
        if value.step.magnitude > 1 << _HALF_WORD_BITS:
            high, low, shift = _split_bits(value.step, _HALF_WORD_BITS)
            parts = [(high, value.scale / 2**shift), (low, value.scale)]
        for step, step_scale in parts:
            integer_weight = round(weight * scale / step_scale)
            if integer_weight:
                addends.append(step * integer_weight)
            residual_weight = weight - integer_weight * step_scale / scale
            residuals.append((FixedPoint(step, step_scale, 0), residual_weight))
    return sum_steps(addends), residuals, constant - integer_constant / scale


def _multiply_by_constant(step: Step, factor: float, max_error: float) -> tuple[list[Step], float]:
    """Return steps whose sum approximates `step * factor`, and the error of that sum.

    Use the fewest multiplications that meet `max_error`, or come as close as 31 bits allow.
    """
    magnitude = step.magnitude
    if not magnitude:
        return [], 0

    # Try a single `(step * weight) >> shift`.
    best_products: list[Step] = []
    best_error = math.inf
    for shift in range(_MAX_SHIFT + 1):
        weight = round(factor * 2**shift)
        if abs(weight) * magnitude > MAX_SMALL_INT:
            break
        truncation_error = 1 if shift and weight else 0
        error = magnitude * abs(factor - weight / 2**shift) + truncation_error
        if error < best_error:
            best_products = [(step * weight) >> shift] if weight else []
            best_error = error
        if error <= max(max_error, _NEGLIGIBLE_PRODUCT_ERROR):
            return best_products, best_error

    # Split a wide operand into two halves, or else the factor into its integer and fraction.
    if magnitude > 1 << _HALF_WORD_BITS:
        high, low, shift = _split_bits(step, _HALF_WORD_BITS)
        high_products, high_error = _multiply_by_constant(high, factor * 2**shift, max_error / 2)
        low_products, low_error = _multiply_by_constant(low, factor, max_error / 2)
        return high_products + low_products, high_error + low_error
    integer_factor = round(factor)
    if integer_factor:
        fraction_products, error = _multiply_by_constant(step, factor - integer_factor, max_error)
        return [step * integer_factor, *fraction_products], error
    return best_products, best_error


def _split_bits(step: Step, high_bit_count: int) -> tuple[Step, Step, int]:
    """Return `high`, `low` and `shift` such that `step == (high << shift) + low`."""
    shift = max(0, step.magnitude.bit_length() - high_bit_count)
    low = step.extract_low_bits(shift) if shift else to_step(0)
    return step >> shift, low, shift
