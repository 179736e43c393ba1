"""Generate the Python of a `FloatProgram`. As bytecode, it is smaller and faster than integers."""

from collections import Counter

from capnoguard.codegen.emitters.rendering import render_template
from capnoguard.codegen.features import Feature
from capnoguard.codegen.float_program import MAX_EXPONENT, FloatProgram, FloatStep

_TERMS_PER_LINE = 4
_TERMS_PER_STATEMENT = 64  # CPython's compiler recurses once per term
_MATH_FUNCTIONS = {"exp": "exp", "sigmoid": "exp", "log": "log", "sqrt": "sqrt"}


def generate_python_float_predict(program: FloatProgram, feature_count: int) -> str:
    """Return the source of `predict`. Integer steps call `_encode` and `_integers`."""
    emitter = _Emitter(program)
    results = [emitter.emit_expression(index) for index in program.result_indices]
    operations = {step.operation for step in program.steps}
    imports = {_MATH_FUNCTIONS[name] for name in operations & set(_MATH_FUNCTIONS)}
    return render_template(
        "predict_floats.py.jinja",
        imports=sorted(imports),
        has_interpolation="interpolate" in operations,
        feature_count=feature_count,
        integer_count=len(program.integer_program.results) if program.integer_program else 0,
        statements=emitter.statements,
        result=results[0] if len(results) == 1 else f"[{', '.join(results)}]",
    )


def generate_python_score_interface(features: tuple[Feature, ...], result_count: int) -> str:
    """Return `encode`, `outside` and `score` or `scores`, defined in terms of `predict`."""
    nan_rejecting_indices = [
        index for index, feature in enumerate(features) if feature.missing is None
    ]
    return render_template(
        "score_floats.py.jinja",
        result_count=result_count,
        rejects_every_nan=len(nan_rejecting_indices) == len(features),
        nan_rejecting_indices=tuple(nan_rejecting_indices),
    )


def _format_number(value: float) -> str:
    """Return a float literal with enough digits to identify a float32."""
    return repr(float(f"{value:.9g}"))


class _Emitter:
    """Emits steps as expressions. A step with several uses is assigned to a variable."""

    def __init__(self, program: FloatProgram) -> None:
        self.statements: list[str] = []
        self._steps = program.steps
        self._variables: dict[int, str] = {}
        self._use_counts = Counter(program.result_indices)
        for step in program.steps:
            self._use_counts.update(step.operands)

    def emit_expression(self, index: int) -> str:
        """Emit any statements that a step needs, and return an expression for its value."""
        if index in self._variables:
            return self._variables[index]
        expression = self._emit_operation(index, self._steps[index])
        if self._use_counts[index] > 1:
            return self._assign_variable(index, expression)
        return expression

    def _assign_variable(self, index: int, expression: str) -> str:
        if expression.isidentifier():
            return expression
        self._variables[index] = f"v{index}"
        self.statements.append(f"v{index} = {expression}")
        return f"v{index}"

    def _emit_operation(self, index: int, step: FloatStep) -> str:
        operands = [self.emit_expression(operand) for operand in step.operands]
        match step.operation:
            case "input":
                return f"values[{int(step.data[0])}]"
            case "integer":
                return f"(integers[{int(step.data[0])}] / {_format_number(step.data[1])})"
            case "sum":
                return self._emit_sum(index, operands, step.data)
            case "*" | "/":
                return f"({operands[0]} {step.operation} {operands[1]})"
            case "fill":
                value = self._assign_variable(step.operands[0], operands[0])
                return f"({value} if {value} == {value} else {_format_number(step.data[0])})"
            case "sigmoid":  # `exp` raises an exception on overflow
                value = self._assign_variable(step.operands[0], operands[0])
                return f"(0.0 if {value} < {-MAX_EXPONENT} else 1 / (1 + exp(-{value})))"
            case "exp":
                return f"exp(min({operands[0]}, {MAX_EXPONENT}))"
            case "interpolate":
                tuples = [f"({', '.join(map(_format_number, axis))},)" for axis in step.knots]
                return f"_interpolate({operands[0]}, {tuples[0]}, {tuples[1]})"
        return f"{step.operation}({', '.join(operands)})"

    def _emit_sum(self, index: int, operands: list[str], data: tuple[float, ...]) -> str:
        constant, *weights = data
        terms = [_format_number(constant)] if constant or not operands else []
        for operand, weight in zip(operands, weights, strict=True):
            terms.append(operand if weight == 1 else f"{operand} * {_format_number(weight)}")
        while len(terms) > _TERMS_PER_STATEMENT:
            self.statements.append(f"v{index} = {_join_terms(terms[:_TERMS_PER_STATEMENT])}")
            terms[:_TERMS_PER_STATEMENT] = [f"v{index}"]
        return _join_terms(terms)


def _join_terms(terms: list[str]) -> str:
    starts = range(0, len(terms), _TERMS_PER_LINE)
    lines = [" + ".join(terms[start : start + _TERMS_PER_LINE]) for start in starts]
    return "(" + "\n        + ".join(lines) + ")"
