"""Generate `predict` for an integer program: it encodes, scores and divides by the output scale."""

import math

from capnoguard.codegen.emitters.module_spec import ModuleSpec
from capnoguard.codegen.emitters.rendering import render_template

_FLOAT32_EXPONENT_BIAS = 127
_WORD_BITS = 32


def generate_python_predict(spec: ModuleSpec) -> str:
    """Return the Python source of `predict`."""
    expression = "score(encode(values)) / OUTPUT_SCALE"
    if len(spec.program.results) > 1:
        expression = "[item / OUTPUT_SCALE for item in scores(encode(values))]"
    return f"def predict(values):\n    return {expression}"


def generate_c_predict(spec: ModuleSpec) -> str:
    """Return the C source of `NAME_predict`, which builds its float result from bits."""
    program = spec.program
    # The reciprocal of the scale is factor * 2**(exponent - 32), with a factor of 32 bits.
    fraction, exponent = math.frexp(1 / program.output_scale)
    factor = min(round(math.ldexp(fraction, _WORD_BITS)), (1 << _WORD_BITS) - 1)
    shift = _WORD_BITS - max(1, program.result.magnitude.bit_length())
    return render_template(
        "predict.c.jinja",
        name=spec.name,
        feature_count=len(program.features),
        result_count=len(program.results),
        is_signed=program.result.low < 0,
        is_power_of_two=fraction == 0.5,
        factor=factor,
        shift=shift,
        # The leading bit of the mantissa is added to the exponent field, which is 1 less for that.
        exponent=_FLOAT32_EXPONENT_BIAS - 1 + exponent + (_WORD_BITS - 1) - shift,
    )
