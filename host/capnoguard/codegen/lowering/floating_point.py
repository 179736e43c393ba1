"""Lower a flattened model to a `FloatProgram`."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

from capnoguard.codegen.float_program import FloatProgram, FloatStep
from capnoguard.codegen.lowering.comparisons import TreeConverter
from capnoguard.codegen.lowering.linear_combination import (
    Call,
    LinearCombination,
    Monomial,
    Variable,
)
from capnoguard.codegen.lowering.lower import Lowerer
from capnoguard.codegen.program import Program, Step
from capnoguard.codegen.quantizer import Quantizer

# The integer steps get this fraction of the tolerance, and at most the absolute limit, because a
# result may be an exponent.
_INTEGER_TOLERANCE_FRACTION = 1 / 16
_MAX_INTEGER_TOLERANCE = 2e-5
# A linear term is centered if the mean of its values exceeds this multiple of their span.
_MAX_UNCENTERED_OFFSET = 8
_CENTER_SIGNIFICANT_BITS = 16  # few, so that float32 represents the center exactly


def lower_to_floats(
    outputs: Sequence[LinearCombination],
    quantizer: Quantizer,
    trees: TreeConverter,
    tolerance: float,
) -> FloatProgram:
    """Return the floating-point program for a model's `outputs`."""
    integer_tolerance = min(_INTEGER_TOLERANCE_FRACTION * tolerance, _MAX_INTEGER_TOLERANCE)
    lowerer = _FloatLowerer(quantizer, Lowerer(quantizer, trees), integer_tolerance)
    result_indices = tuple(lowerer.lower_sum(output) for output in outputs)
    integer_steps = lowerer.integer_steps
    integer_program = None
    if len(integer_steps) == 1:
        integer_program = Program(quantizer.features, integer_steps[0], 1)
    elif integer_steps:
        integer_program = Program(quantizer.features, Step("classes", tuple(integer_steps)), 1)
    return FloatProgram(tuple(lowerer.step_indices), result_indices, integer_program)


def _is_unbounded(call: Call) -> bool:
    """Return whether `call` depends on a term whose range may exceed that of an integer step."""
    if call.function == "exp":
        return True
    for argument in call.arguments:
        if argument.monomials or any(_is_unbounded(inner) for inner, _ in argument.calls):
            return True
    return False


class _FloatLowerer:
    """Accumulates the steps of a `FloatProgram`. Each `lower` method returns a step's index."""

    def __init__(self, quantizer: Quantizer, lowerer: Lowerer, integer_tolerance: float) -> None:
        self.step_indices: dict[FloatStep, int] = {}
        self.integer_steps: list[Step] = []
        self._quantizer = quantizer
        self._integer_lowerer = lowerer
        self._integer_tolerance = integer_tolerance
        self.lower_sum = functools.cache(self._lower_sum)

    def _add_step(self, operation: str, *operands: int, data: Sequence[float] = ()) -> int:
        step = FloatStep(operation, operands, tuple(map(float, data)))
        return self.step_indices.setdefault(step, len(self.step_indices))

    def _add_sum(self, constant: float, terms: Sequence[tuple[int, float]] = ()) -> int:
        if not constant and len(terms) == 1 and terms[0][1] == 1:
            return terms[0][0]
        operands = [operand for operand, _ in terms]
        weights = [weight for _, weight in terms]
        return self._add_step("sum", *operands, data=[constant, *weights])

    def _lower_sum(self, combination: LinearCombination) -> int:
        centers = self._choose_centers(combination)
        polynomial = _substitute_centers(combination.polynomial, centers)
        constant = polynomial.pop((), 0.0)
        terms = []
        for monomial, weight in polynomial.items():
            if weight:
                factors = [self._lower_variable(factor, centers[factor]) for factor in monomial]
                product = functools.reduce(functools.partial(self._add_step, "*"), factors)
                terms.append((product, weight))

        bounded = LinearCombination(trees=combination.trees, tables=combination.tables)
        for call, weight in combination.calls:
            if _is_unbounded(call):
                terms.append((self._lower_call(call), weight))
            else:
                bounded.calls.append((call, weight))
        if not bounded.is_constant:
            value = self._integer_lowerer.lower(bounded, self._integer_tolerance)
            data = [len(self.integer_steps), value.scale]
            terms.append((self._add_step("integer", data=data), 1))
            self.integer_steps.append(value.step)
        return self._add_sum(constant, terms)

    def _choose_centers(self, combination: LinearCombination) -> dict[Variable, float]:
        """Return the constant to subtract from each variable, to limit cancellation in float32."""
        centers = {}
        lows, highs = self._quantizer.training_range
        for monomial, _ in sorted(combination.monomials, key=lambda term: len(term[0])):
            for variable in monomial:
                index = variable.feature
                low, high = self._quantizer.features[index].dequantize([lows[index], highs[index]])
                center = (low + high) / 2
                is_offset = abs(center) > _MAX_UNCENTERED_OFFSET * (high - low)
                centers[variable] = 0.0
                if not variable.curve and (is_offset or len(monomial) > 1):
                    resolution = 2.0 ** (math.frexp(center)[1] - _CENTER_SIGNIFICANT_BITS)
                    centers[variable] = round(center / resolution) * resolution
        return centers

    def _lower_variable(self, variable: Variable, center: float) -> int:
        value = self._add_step("input", data=[variable.feature])
        if variable.is_imputed:
            value = self._add_step("fill", value, data=[variable.fill_value])
        if variable.curve == "log1p":
            value = self._add_sum(1, [(value, 1)])
        if variable.curve:
            value = self._add_step("log", value)
        return self._add_sum(-center, [(value, 1)])

    def _lower_call(self, call: Call) -> int:
        if call.function == "component":
            ((softmax, _),) = call.arguments[0].calls
            return self._lower_softmax(softmax.arguments, call.index)
        if call.function == "calibrate":
            return self._lower_calibration(call)
        operands = [self.lower_sum(argument) for argument in call.arguments]
        return self._add_step(call.function, *operands, data=list(itertools.chain(*call.knots)))

    def _lower_softmax(self, margins: Sequence[LinearCombination], class_index: int) -> int:
        exponents = [self.lower_sum(margin) for margin in margins]
        maximum = functools.reduce(functools.partial(self._add_step, "max"), exponents)
        powers = [
            self._add_step("exp", self._add_sum(0, [(exponent, 1), (maximum, -1)]))
            for exponent in exponents
        ]
        total = self._add_sum(0, [(power, 1) for power in powers])
        return self._add_step("/", powers[class_index], total)

    def _lower_calibration(self, call: Call) -> int:
        calibration = call.calibration
        assert calibration
        inner_call = call.arguments[0].single_call
        if inner_call and inner_call.function == "sigmoid":
            log_odds = self.lower_sum(inner_call.arguments[0])
            log_odds = self._add_step("max", log_odds, self._add_sum(-calibration.max_log_odds))
            log_odds = self._add_step("min", log_odds, self._add_sum(calibration.max_log_odds))
        else:
            probability = self.lower_sum(call.arguments[0])
            complement = self._add_sum(1, [(probability, -1)])
            epsilon = self._add_sum(calibration.epsilon)
            terms = []
            for value, weight in (probability, 1), (complement, -1):
                terms.append((self._add_step("log", self._add_step("max", value, epsilon)), weight))
            log_odds = self._add_sum(0, terms)
        calibrated = self._add_sum(calibration.intercept, [(log_odds, calibration.slope)])
        return self._add_step("sigmoid", calibrated)


def _substitute_centers(
    polynomial: dict[Monomial, float], centers: dict[Variable, float]
) -> dict[Monomial, float]:
    """Return `polynomial` as a polynomial in each `variable - centers[variable]`."""
    result: dict[Monomial, float] = defaultdict(float)
    for monomial, weight in polynomial.items():
        if not weight:
            continue
        # Expand the product of the factors `(variable - center) + center`.
        for selectors in itertools.product((True, False), repeat=len(monomial)):
            coefficient = weight
            for variable, is_selected in zip(monomial, selectors, strict=True):
                if not is_selected:
                    coefficient *= centers[variable]
            result[tuple(itertools.compress(monomial, selectors))] += coefficient
    return result
