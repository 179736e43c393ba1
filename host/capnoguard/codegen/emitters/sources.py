"""Generate complete source files: the header comment, constants, byte table and functions."""

from typing import Any

from capnoguard.codegen.emitters.delay_lookup import generate_c_delay_lookup, has_delay_table
from capnoguard.codegen.emitters.encoder import generate_c_encoder, generate_python_encoder
from capnoguard.codegen.emitters.float_c import generate_c_float_predict
from capnoguard.codegen.emitters.float_python import (
    generate_python_float_predict,
    generate_python_score_interface,
)
from capnoguard.codegen.emitters.functions import emit_functions
from capnoguard.codegen.emitters.header_comment import generate_header_lines
from capnoguard.codegen.emitters.languages import CCodeBuilder, PythonCodeBuilder, ViperCodeBuilder
from capnoguard.codegen.emitters.module_spec import ModuleSpec
from capnoguard.codegen.emitters.predict import generate_c_predict, generate_python_predict
from capnoguard.codegen.emitters.rank_encoder import (
    generate_c_rank_encoder,
    generate_python_rank_encoder,
    has_only_ranks,
    has_subnormal_threshold,
)
from capnoguard.codegen.emitters.table import format_c_array, format_python_bytes
from capnoguard.codegen.program import Program

_FLASH_MACROS = """\
#ifndef CAPNOGUARD_FLASH
#ifdef __AVR__ /* without PROGMEM, constants are copied to RAM */
#include <avr/pgmspace.h>
#define CAPNOGUARD_FLASH PROGMEM
#define CAPNOGUARD_BYTE(item) ((int32_t)pgm_read_byte(&(item)))
#define CAPNOGUARD_WORD(item) ((int32_t)pgm_read_dword(&(item)))
#else
#define CAPNOGUARD_FLASH
#define CAPNOGUARD_BYTE(item) ((int32_t)(item))
#define CAPNOGUARD_WORD(item) (item)
#endif
#endif"""


def generate_python_source(spec: ModuleSpec, viper: bool = False) -> str:
    """Return NAME.py. With `viper`, its functions run only on MicroPython."""
    features = spec.program.features
    if not spec.float_program:
        lines = [_generate_python_prologue(spec, viper)]
        lines += _generate_python_functions(spec.program, spec.optimize, viper)
        return "\n".join([*lines, *_generate_python_predict(spec, viper), ""])

    # The module has no integer features, because they would multiply its size.
    lines = [_generate_python_constants(spec, has_integer_features=False), ""]
    if spec.float_program.integer_program:
        lines.append(generate_python_encoder(features, viper, is_public=False))
    lines += _generate_python_predict(spec, viper)
    score_interface = generate_python_score_interface(features, len(spec.program.results))
    return "\n".join([*lines, "", "", score_interface])


def generate_native_python_source(spec: ModuleSpec) -> str:
    """Return the Python part of a native module, which is everything except the score function."""
    lines = [_generate_python_prologue(spec, viper=False)]
    if spec.float_program and spec.float_program.integer_program:
        lines.append(generate_python_encoder(spec.program.features, viper=False, is_public=False))
    return "\n".join([*lines, *_generate_python_predict(spec, viper=False), ""])


def _generate_python_functions(
    program: Program, optimize: str, viper: bool, private_name: str | None = None
) -> list[str]:
    code = ViperCodeBuilder() if viper else PythonCodeBuilder()
    table = emit_functions(program, code, optimize, private_name)
    lines = []
    if table or any("TABLE" in line for line in code.lines):
        lines += [f"TABLE_SUM = {sum(table)}", f"TABLE = {format_python_bytes(table)}"]
    return [*lines, *code.preamble, *code.lines]


def _generate_python_predict(spec: ModuleSpec, viper: bool) -> list[str]:
    """Return the lines of `predict` and of its own integer functions, if `spec` has them."""
    if not spec.has_predict:
        return []
    if not spec.float_program:
        return ["", "", generate_python_predict(spec)]
    lines = []
    integer_program = spec.float_program.integer_program
    if integer_program:
        lines = _generate_python_functions(integer_program, spec.optimize, viper, "_integers")
        lines += ["", ""]
    return [*lines, generate_python_float_predict(spec.float_program, len(spec.program.features))]


def _generate_python_prologue(spec: ModuleSpec, viper: bool) -> str:
    """Return the part of NAME.py before the scoring code: comment, constants and encoder."""
    constants = _generate_python_constants(spec, has_integer_features=True)
    if not spec.has_encoder:
        return constants
    features = spec.program.features
    can_compare_floats = not (viper or has_subnormal_threshold(features))  # viper has no floats
    if has_only_ranks(features) and can_compare_floats:
        encoder = generate_python_rank_encoder(features, spec.optimize)
    else:
        encoder = generate_python_encoder(features, viper)
    return "\n".join([constants, "", encoder, ""])


def _generate_python_constants(spec: ModuleSpec, has_integer_features: bool) -> str:
    features = spec.program.features
    constants: dict[str, Any] = {"FEATURES": tuple(feature.name for feature in features)}
    if len(spec.classes) > 2:
        constants["CLASSES"] = spec.classes
    constants["OUTPUT_SCALE"] = spec.program.output_scale
    constants["DIGEST"] = spec.digest
    if has_integer_features:
        constants["CHECKS"] = spec.checks
    constants.update(spec.constants)

    comment = generate_header_lines(spec, "", has_integer_features)
    lines = [f"# {line}".rstrip() for line in comment]
    lines.append("")
    lines += [f"{name} = {value!a}" for name, value in constants.items()]
    return "\n".join(lines)


def generate_c_source(spec: ModuleSpec) -> str:
    """Return NAME.c, which compiles without NAME.h."""
    features = spec.program.features
    lines = _format_c_comment(spec)
    lines += ["", "#include <stdint.h>", "", _FLASH_MACROS, ""]
    lines += _format_c_prototypes(spec)
    lines += _generate_c_functions(spec.name, spec.program, spec.optimize)
    if spec.has_encoder and has_only_ranks(features):
        lines += ["", generate_c_rank_encoder(spec.name, features, spec.optimize)]
    elif spec.has_encoder:
        lines += ["", generate_c_encoder(spec.name, features)]
    if spec.float_program:
        integer_program = spec.float_program.integer_program
        if integer_program:
            prefix = f"{spec.name}_part"
            lines += _generate_c_functions(prefix, integer_program, spec.optimize, "_integers")
        lines += ["", generate_c_float_predict(spec.name, spec.float_program, features)]
    elif spec.has_predict:
        lines += ["", generate_c_predict(spec)]
    if has_delay_table(spec):
        lines += ["", generate_c_delay_lookup(spec)]
    return "\n".join([*lines, ""])


def generate_c_header(spec: ModuleSpec) -> str:
    """Return NAME.h."""
    constants: dict[str, Any] = {"FEATURE_COUNT": len(spec.program.features)}
    if len(spec.classes) > 2:
        constants["CLASS_COUNT"] = len(spec.classes)
        constants["CLASSES"] = tuple(str(label) for label in spec.classes)
    constants["OUTPUT_SCALE"] = spec.program.output_scale
    constants["DIGEST"] = spec.digest
    constants["CHECK_COUNT"] = len(spec.checks)
    constants["CHECK_FEATURES"] = tuple(row for row, _ in spec.checks)
    constants["CHECK_SCORES"] = tuple(score for _, score in spec.checks)
    constants.update(spec.constants)

    prefix = spec.name.upper()
    guard = f"CAPNOGUARD_{prefix}_H"
    lines = _format_c_comment(spec)
    lines += ["", f"#ifndef {guard}", f"#define {guard}", "", "#include <stdint.h>", ""]
    for name, value in constants.items():
        lines.append(f"#define {prefix}_{name} {_format_c_literal(value)}")
    lines += ["", *_format_c_prototypes(spec), "", "#endif", ""]
    return "\n".join(lines)


def _generate_c_functions(
    prefix: str, program: Program, optimize: str, private_name: str | None = None
) -> list[str]:
    code = CCodeBuilder(prefix)
    table = emit_functions(program, code, optimize, private_name)
    lines = ["", format_c_array("uint8_t", f"{prefix}_table", table)] if table else []
    return [*lines, *code.preamble, *code.lines]


def _format_c_comment(spec: ModuleSpec) -> list[str]:
    lines = generate_header_lines(spec, function_prefix=f"{spec.name}_")
    return ["/*", *(f" * {line}".rstrip() for line in lines), " */"]


def _format_c_prototypes(spec: ModuleSpec) -> list[str]:
    name = spec.name
    lines = ["#ifdef __cplusplus", 'extern "C" {', "#endif"]
    is_scalar = len(spec.program.results) == 1
    if spec.has_predict and is_scalar:
        lines.append(f"float {name}_predict(const float *values);")
    elif spec.has_predict:
        lines.append(f"void {name}_predict(const float *values, float *probabilities);")
    if is_scalar:
        lines.append(f"int32_t {name}_score(const int16_t *features);")
    else:
        lines.append(f"void {name}_scores(const int16_t *features, int32_t *scores);")
    if spec.has_encoder:
        lines.append(f"void {name}_encode(const float *values, int16_t *features);")
        lines.append(f"int32_t {name}_outside(const float *values);")
    if has_delay_table(spec):
        lines.append("/* Return the smart policy's alarm delay for `score`, from apnea onset. */")
        lines.append(f"int32_t {name}_delay_ms(int32_t score);")
    return [*lines, "#ifdef __cplusplus", "}", "#endif"]


def _format_c_literal(value: Any) -> str:
    if isinstance(value, tuple | list):
        return "{" + ", ".join(_format_c_literal(item) for item in value) + "}"
    if isinstance(value, str):
        return '"' + "".join(_escape_c_byte(byte) for byte in value.encode()) + '"'
    if isinstance(value, bool):
        return str(int(value))
    return f"({value})" if value < 0 else str(value)


def _escape_c_byte(byte: int) -> str:
    """Return an ASCII letter or digit unchanged, and any other byte as an octal escape."""
    character = chr(byte)
    if character.isascii() and character.isalnum():
        return character
    return f"\\{byte:03o}"
