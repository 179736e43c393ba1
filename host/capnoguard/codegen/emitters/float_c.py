"""Generate the C of a `FloatProgram`.

Floats are held as their bits, and the template implements their arithmetic with integers. The code
therefore needs no library, like the rest of the file, and gives the same result on every CPU.
"""

import math
from collections.abc import Sequence

import numpy as np

from capnoguard.codegen.emitters.rendering import render_template
from capnoguard.codegen.emitters.table import format_c_array
from capnoguard.codegen.features import Feature
from capnoguard.codegen.float_program import MAX_EXPONENT, FloatProgram, FloatStep
from capnoguard.codegen.floats import to_float32

_FUNCTION_NAMES = {"*": "multiply", "/": "divide"}
# The other functions that each function of the template calls, directly or not.
_DEPENDENCIES = {
    "fill": {"is_nan"},
    "max": {"is_less"},
    "min": {"is_less"},
    "exp": {"is_less", "min", "max"},
    "sigmoid": {"is_less", "min", "max", "exp", "divide"},
    "log": {"divide"},
    "sqrt": {"is_less", "min", "max", "exp", "divide", "log"},
    "interpolate": {"is_less", "divide"},
}
# log(2) in two parts. The first has so few bits that its product with an exponent is exact.
_LOG_2_HIGH = 0.693359375
_LOG_2_LOW = math.log(2) - _LOG_2_HIGH


def generate_c_float_predict(name: str, program: FloatProgram, features: Sequence[Feature]) -> str:
    """Return the source of `NAME_predict`. Integer steps need the function `NAME_part_integers`."""
    functions = set()
    arrays = []
    statements = []
    for index, step in enumerate(program.steps):
        function = _FUNCTION_NAMES.get(step.operation, step.operation)
        functions |= {function, *_DEPENDENCIES.get(function, ())}
        if step.operation == "interpolate":
            knots = to_float32(step.data).view(np.int32).tolist()
            arrays.append(format_c_array("int32_t", f"{name}_knots{index}", knots))
        first_value, *later_values = _format_step(name, index, step)
        statements.append(f"uint32_t v{index} = {first_value};")
        statements += [f"v{index} = {value};" for value in later_values]
        if step.operation == "input" and features[int(step.data[0])].missing is None:
            functions.add("is_nan")
            statements.append(f"nan_bits |= {name}_is_nan(v{index}) ? 0x7FC00000u : 0u;")

    source = render_template(
        "predict_floats.c.jinja",
        name=name,
        functions=functions,
        feature_count=len(features),
        integer_count=len(program.integer_program.results) if program.integer_program else 0,
        statements=statements,
        results=[f"v{index}" for index in program.result_indices],
        bits=_format_bits,
        MAX_EXPONENT=MAX_EXPONENT,
        LOG_2_HIGH=_LOG_2_HIGH,
        LOG_2_LOW=_LOG_2_LOW,
    )
    return "\n\n".join([*arrays, source])


def _format_step(name: str, index: int, step: FloatStep) -> list[str]:
    """Return the expressions to assign in turn to the variable of `step`."""
    operands = [f"v{operand}" for operand in step.operands]
    match step.operation:
        case "input":
            return [f"{name}_to_bits(values[{int(step.data[0])}])"]
        case "integer":
            value = f"{name}_pack(integers[{int(step.data[0])}], 0)"
            return [f"{name}_multiply_add({value}, {_format_bits(1 / step.data[1])}, 0)"]
        case "fill":
            return [f"{name}_is_nan({operands[0]}) ? {_format_bits(step.data[0])} : {operands[0]}"]
        case "sum":
            terms = [
                f"{name}_multiply_add({operand}, {_format_bits(weight)}, v{index})"
                for operand, weight in zip(operands, step.data[1:], strict=True)
            ]
            return [_format_bits(step.data[0]), *terms]
        case "interpolate":
            operands += [f"{name}_knots{index}", str(len(step.knots[0]))]
    function = _FUNCTION_NAMES.get(step.operation, step.operation)
    return [f"{name}_{function}({', '.join(operands)})"]


def _format_bits(value: float) -> str:
    """Return the bits of `value` as a float32, with a comment that gives the number."""
    return f"0x{int(to_float32(value).view(np.uint32)):08X} /* {value:.7g} */"
