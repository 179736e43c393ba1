"""Lower a flattened model to a `Program`.

The tolerance is divided among the subexpressions from the top down. Each uses the fewest bits that
meet its part, and reports its actual error bound back up.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from capnoguard.codegen.limits import (
    LOG_LINK_HEADROOM,
    MAX_PROBABILITY_SCALE,
    MAX_SPLITS,
    check_limit,
)
from capnoguard.codegen.lowering import calibration, curves, exponentials
from capnoguard.codegen.lowering.arithmetic import (
    FixedPoint,
    compute_weighted_sum,
    convert_to_binary_scale,
    divide,
    multiply,
    reduce_scale,
    rescale,
)
from capnoguard.codegen.lowering.comparisons import TreeConverter
from capnoguard.codegen.lowering.forests import lower_forest
from capnoguard.codegen.lowering.linear_combination import (
    Call,
    LinearCombination,
    Monomial,
    Variable,
)
from capnoguard.codegen.program import Program, Step
from capnoguard.codegen.quantizer import Quantizer
from capnoguard.codegen.trees import list_leaves, list_splits
from capnoguard.errors import InputError

_RANGE_ESTIMATE_TOLERANCE = 1e-4  # for a preliminary lowering that only determines a range
_OUTPUT_TOLERANCE_FRACTION = 0.85  # the remainder is for rounding the final score
_TERM_TOLERANCE_FRACTION = 0.9  # the remainder is for rounding in the sum
_MAX_EXP_ARGUMENT = 20
_IMPUTED_VALUE_BITS = 28


class LoweringResult(NamedTuple):
    program: Program
    error_bound: float  # the largest possible error for any in-range input
    nominal_bound: float  # the same, for predictions no larger than those on the training rows
    ceiling: float | None = None  # the prediction at which a model with a log link saturates


def lower_outputs(
    outputs: Sequence[LinearCombination],
    quantizer: Quantizer,
    trees: TreeConverter,
    tolerance: float,
    is_probability: bool,
) -> LoweringResult:
    """Lower a model's `outputs` to one program, aiming for an absolute error of `tolerance`."""
    lowerer = Lowerer(quantizer, trees)
    results = [lowerer.lower(output, _OUTPUT_TOLERANCE_FRACTION * tolerance) for output in outputs]
    has_common_scale = len({result.scale for result in results}) == 1
    has_minimal_scale = is_probability or bool(outputs[0].trees)
    if not (has_common_scale and has_minimal_scale and results[0].scale <= MAX_PROBABILITY_SCALE):
        max_scale = 8 / tolerance
        if is_probability:
            max_scale = min(max_scale, MAX_PROBABILITY_SCALE)
        results = _normalize_scales(results, max_scale)

    steps = [result.step for result in results]
    scale = results[0].scale
    if is_probability:
        steps = [step.clamp(0, int(scale)) for step in steps]
    result_step = steps[0] if len(steps) == 1 else Step("classes", tuple(steps))
    error_bound = max(result.error for result in results)
    return LoweringResult(_build_program(quantizer, result_step, scale), error_bound, error_bound)


def lower_log_link(
    exponent: LinearCombination,
    quantizer: Quantizer,
    trees: TreeConverter,
    relative_tolerance: float,
    max_prediction: float,
) -> LoweringResult:
    """Lower `exp(exponent)`. `max_prediction` is the largest prediction on the training rows."""
    ceiling = LOG_LINK_HEADROOM * max_prediction
    saturation = (abs(math.log(ceiling)) + exponentials.NEGLIGIBLE_EXPONENT) / math.log(2)
    lowerer = Lowerer(quantizer, trees)
    log2_result = lowerer.lower(_convert_to_log2(exponent), relative_tolerance / 2, saturation)
    result = exponentials.lower_exp2(log2_result, relative_tolerance / 2, ceiling)
    max_result = 2 ** min(log2_result.bounds[1], math.log2(ceiling))
    nominal_bound = result.error * min(1, max_prediction / max_result)
    program = _build_program(quantizer, result.step, result.scale)
    return LoweringResult(program, result.error, nominal_bound, ceiling)


def _normalize_scales(results: Sequence[FixedPoint], max_scale: float) -> list[FixedPoint]:
    """Give all `results` the same scale, a power of two that is at most `max_scale`."""
    reduced = [reduce_scale(convert_to_binary_scale(result), max_scale) for result in results]
    common_scale = max(result.scale for result in reduced)
    # Several results are always probabilities, so they saturate at 1.
    return [rescale(result, common_scale, saturation=1) for result in reduced]


def _build_program(quantizer: Quantizer, result: Step, scale: float) -> Program:
    program = Program(quantizer.features, result, scale if scale % 1 else int(scale))
    split_count = sum(len(list_splits(forest.data)) for forest in program.forests)
    check_limit(split_count, MAX_SPLITS, "splits")
    return program


def _convert_to_log2(natural_log: LinearCombination) -> LinearCombination:
    """Return the exponent x for which `2**x == exp(natural_log)`."""
    return natural_log.scale_by(1 / math.log(2))


def _get_binary_exponent(tolerance: float) -> int:
    """Return a cache key that is equal for tolerances between the same powers of two."""
    return math.frexp(tolerance)[1]


class Lowerer:
    """Lowers expressions to fixed point, reusing one that recurs with a similar tolerance."""

    def __init__(self, quantizer: Quantizer, trees: TreeConverter) -> None:
        self._quantizer = quantizer
        self._trees = trees
        self._monomial_cache: dict[Monomial, FixedPoint] = {}
        self._scalar_cache: dict[tuple[LinearCombination | Call, int, float], FixedPoint] = {}
        self._vector_cache: dict[tuple[LinearCombination, int], list[FixedPoint]] = {}

    def lower(
        self, expr: LinearCombination | Call, tolerance: float, saturation: float = math.inf
    ) -> FixedPoint:
        """Lower a scalar expression. Its absolute value may be clamped above `saturation`."""
        key = (expr, _get_binary_exponent(tolerance), saturation)
        if key not in self._scalar_cache:
            if isinstance(expr, Call):
                self._scalar_cache[key] = self._lower_call(expr, tolerance)
            else:
                self._scalar_cache[key] = self._lower_sum(expr, tolerance, saturation)
        return self._scalar_cache[key]

    def _lower_sum(
        self, combination: LinearCombination, tolerance: float, saturation: float
    ) -> FixedPoint:
        constant = combination.constant
        monomials = combination.monomials
        has_forest = bool(combination.trees or combination.tables)
        if has_forest and not monomials and not combination.calls:
            is_argument = saturation < math.inf  # of a curve, which needs a binary scale
            return lower_forest(self._trees, combination, constant, tolerance, is_argument)[0]
        if combination.single_call:
            return self.lower(combination.single_call, tolerance)

        # Each call, the forest and the polynomial get equal parts of the tolerance.
        approximated_count = len(combination.calls) + int(has_forest)
        part_count = approximated_count + (1 if monomials else 0)
        term_tolerance = _TERM_TOLERANCE_FRACTION * tolerance / max(part_count, 1)
        terms = []
        for monomial, weight in monomials:
            if len(monomial) == 1:
                value, offset = self._lower_variable(monomial[0])
                constant += weight * offset
            else:
                value = self._lower_monomial(monomial)
            terms.append((value, weight))
        for call, weight in combination.calls:
            if weight:
                terms.append((self.lower(call, term_tolerance / abs(weight)), weight))
        if has_forest:
            sums = lower_forest(
                self._trees, combination, 0, term_tolerance, needs_binary_scale=True
            )
            terms.append((sums[0], 1))
        remaining_tolerance = tolerance - term_tolerance * approximated_count
        return compute_weighted_sum(terms, constant, remaining_tolerance, saturation)

    def _lower_monomial(self, monomial: Monomial) -> FixedPoint:
        if monomial in self._monomial_cache:
            return self._monomial_cache[monomial]
        if len(monomial) > 1:
            leading_factors = self._lower_monomial(monomial[:-1])
            value = multiply(leading_factors, self._lower_monomial(monomial[-1:]))
        else:
            value, offset = self._lower_variable(monomial[0])
            if offset:
                value = compute_weighted_sum([(value, 1)], offset, tolerance=0.01 / value.scale)
        self._monomial_cache[monomial] = value
        return value

    def _lower_variable(self, variable: Variable) -> tuple[FixedPoint, float]:
        """Return `variable - offset`, and `offset`, which a sum can fold into its constant."""
        index = variable.feature
        feature = self._quantizer.features[index]
        if variable.curve != feature.curve:  # `encode` does not compute this logarithm
            constant = 1.0 if variable.curve == "log1p" else 0.0
            argument = LinearCombination({(): constant, (variable._replace(curve=""),): 1.0})
            return self.lower(Call("log", (argument,)), _RANGE_ESTIMATE_TOLERANCE / 2), 0
        error = self._quantizer.compute_quantization_error(index)
        value = FixedPoint(self._trees.clamped_inputs[index], feature.scale, error)
        if feature.has_missing_sentinel and variable.is_imputed:
            value = self._impute_missing(value, variable)
        return value, feature.offset / feature.scale

    def _impute_missing(self, value: FixedPoint, variable: Variable) -> FixedPoint:
        """Replace the sentinel for NaN in `value` with the fill value of `variable`."""
        feature = self._quantizer.features[variable.feature]
        fill = variable.fill_value
        if variable.curve:
            fill = getattr(math, variable.curve)(fill)
        fill = fill * feature.scale - feature.offset

        # A mean usually lies between two quantization levels, so add fraction bits for it.
        extra_bits = 0
        if fill % 1 and not feature.covers_between:
            used_bits = max(value.step.magnitude, math.ceil(abs(fill))).bit_length()
            extra_bits = max(0, _IMPUTED_VALUE_BITS - used_bits)
        factor = 2**extra_bits
        integer_fill = round(fill * factor)
        is_present = self._trees.presence_flags[variable.feature]
        step = (value.step * factor - integer_fill) * is_present + integer_fill
        scale = feature.scale * factor
        fill_error = abs(integer_fill - fill * factor) / scale
        return FixedPoint(step, scale, max(value.error, fill_error))

    def _lower_vector(self, combination: LinearCombination, tolerance: float) -> list[FixedPoint]:
        """Lower a softmax or a forest with vector leaves."""
        key = (combination, _get_binary_exponent(tolerance))
        if key in self._vector_cache:
            return self._vector_cache[key]
        if combination.single_call:
            margins = combination.single_call.arguments
            exponents = [self.lower(_convert_to_log2(margin), tolerance) for margin in margins]
            vector = exponentials.lower_softmax(exponents, tolerance)
        else:
            vector = lower_forest(self._trees, combination, 0, tolerance, needs_binary_scale=False)
        self._vector_cache[key] = vector
        return vector

    def _lower_call(self, call: Call, tolerance: float) -> FixedPoint:
        argument = call.arguments[0]
        match call.function:
            case "component":
                return self._lower_vector(argument, tolerance)[call.index]
            case "sigmoid":
                return curves.lower_sigmoid(functools.partial(self.lower, argument), tolerance)
            case "interpolate":
                return self._lower_interpolation(call, tolerance)
            case "calibrate":
                return self._lower_calibration(call, tolerance)
            case "*":
                return self._lower_product(argument, call.arguments[1], tolerance)
            case "/":
                return self._lower_quotient(argument, call.arguments[1], tolerance)
            case "exp":
                return self._lower_exp(argument, tolerance)
            case "log" | "sqrt":
                return self._lower_log_or_sqrt(call.function, argument, tolerance)
        raise InputError(f"the operator '{call.function}' cannot be exported as a single value")

    def _estimate_range(self, combination: LinearCombination) -> FixedPoint:
        return self.lower(combination, _RANGE_ESTIMATE_TOLERANCE)

    def _lower_interpolation(self, call: Call, tolerance: float) -> FixedPoint:
        knots_x, knots_y = call.knots
        inner_call = call.arguments[0].single_call
        if inner_call and inner_call.function == "sigmoid":
            lower_log_odds = functools.partial(self.lower, inner_call.arguments[0])
            return curves.lower_interpolated_sigmoid(lower_log_odds, knots_x, knots_y, tolerance)
        lower_argument = functools.partial(self.lower, call.arguments[0])
        return curves.lower_interpolation(lower_argument, knots_x, knots_y, tolerance)

    def _lower_calibration(self, call: Call, tolerance: float) -> FixedPoint:
        assert call.calibration
        (argument,) = call.arguments
        inner_call = argument.single_call
        if inner_call and inner_call.function == "sigmoid":
            log_odds = inner_call.arguments[0].scale_by(call.calibration.slope)
            log_odds.add_scaled(LinearCombination({(): call.calibration.intercept}), 1)
            lower_log_odds = functools.partial(self.lower, log_odds)
            return calibration.lower_calibrated_sigmoid(lower_log_odds, call.calibration, tolerance)

        min_distance = call.calibration.epsilon
        if argument.trees and not (argument.calls or argument.monomials or argument.constant):
            # An average of trees differs from 0 and from 1 by at least one weighted leaf, or not
            # at all.
            min_distance = 0.5
            for tree, weight in argument.trees:
                leaves = np.array(list_leaves(self._trees.convert_tree(tree)))
                distances = np.append(leaves, 1 - leaves)
                min_distance = min(min_distance, weight * distances[distances > 0].min())
        lower_probability = functools.partial(self.lower, argument)
        return calibration.lower_calibrated_probability(
            lower_probability, call.calibration, min_distance, tolerance
        )

    def _lower_product(
        self, left: LinearCombination, right: LinearCombination, tolerance: float
    ) -> FixedPoint:
        # The error of each factor is multiplied by the magnitude of the other.
        left_magnitude = self._estimate_range(left).magnitude or 1
        right_magnitude = self._estimate_range(right).magnitude or 1
        factor_tolerance = tolerance / 2.5
        left_value = self.lower(left, factor_tolerance / right_magnitude)
        right_value = self.lower(right, factor_tolerance / left_magnitude)
        return multiply(left_value, right_value)

    def _lower_quotient(
        self, dividend: LinearCombination, divisor: LinearCombination, tolerance: float
    ) -> FixedPoint:
        dividend_magnitude = self._estimate_range(dividend).magnitude or 1
        low, high = self._estimate_range(divisor).bounds
        if low <= 0 <= high:
            raise _make_domain_error("/", "divisor", low, high, "must not be 0")
        min_divisor = min(abs(low), abs(high))
        dividend_tolerance = tolerance / 3 * min_divisor
        divisor_tolerance = dividend_tolerance * min(min_divisor / dividend_magnitude, 1)
        divisor_value = self.lower(divisor, divisor_tolerance)
        dividend_value = self.lower(dividend, dividend_tolerance)
        return divide(dividend_value, divisor_value, tolerance / 3)

    def _lower_exp(self, argument: LinearCombination, tolerance: float) -> FixedPoint:
        low, high = self._estimate_range(argument).bounds
        if high > _MAX_EXP_ARGUMENT:
            requirement = f"must be at most {_MAX_EXP_ARGUMENT}"
            raise _make_domain_error("exp", "argument", low, high, requirement)
        relative_tolerance = min(tolerance / math.exp(high), 0.01) / 2
        exponent = self.lower(_convert_to_log2(argument), relative_tolerance)
        return exponentials.lower_exp2(exponent, relative_tolerance, ceiling=math.inf)

    def _lower_log_or_sqrt(
        self, function: str, argument: LinearCombination, tolerance: float
    ) -> FixedPoint:
        estimate = self._estimate_range(argument)
        low, high = estimate.bounds
        if function == "log" and low <= 0:
            raise _make_domain_error(function, "argument", low, high, "must be positive")
        # A non-negative argument can have a lower bound of up to twice its error below 0.
        if function == "sqrt" and low < -2.001 * estimate.error:
            raise _make_domain_error(function, "argument", low, high, "must not be negative")
        knots = np.unique([max(low, 0), high])
        lower_argument = functools.partial(self.lower, argument)
        return curves.lower_monotonic_function(
            lower_argument, getattr(np, function), knots, tolerance
        )


def _make_domain_error(
    function: str, operand: str, low: float, high: float, requirement: str
) -> InputError:
    return InputError(
        f"the operator '{function}' cannot be exported: its {operand} {requirement}, but ranges "
        f"from {low:.3g} to {high:.3g} over the features' ranges"
    )
