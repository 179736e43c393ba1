"""Analyze a whole program, and assemble its C declarations and source files."""

import ast
import itertools
import re
from dataclasses import dataclass

from capnoguard.codegen.runtime.translator.expressions import format_literal
from capnoguard.codegen.runtime.translator.layout import resolve_layout
from capnoguard.codegen.runtime.translator.program import Program
from capnoguard.codegen.runtime.translator.source import format_comment
from capnoguard.codegen.runtime.translator.statements import INDENT, BodyTranslator
from capnoguard.codegen.runtime.translator.symbols import (
    ArrayType,
    Class,
    Constant,
    Function,
    Module,
    format_declaration,
)

_MAX_LINE_LENGTH = 100
_BREAK_PATTERNS = (r" (?=\|\| )", r" (?=&& )", r"(?<=[,;]) ", r" (?=[-+?:] )")  # best first


@dataclass(frozen=True)
class Translation:
    """The C of a program. Each item of a list holds only complete declarations.

    Attributes:
        types: The typedefs and structs. They need <stdbool.h> and <stdint.h>.
        prototypes: The functions with external linkage.
        definitions: The constants and functions of each module that has any function, by the path
            of its source. They need the other two, and capnoguard_support.h.
    """

    types: list[str]
    prototypes: list[str]
    definitions: dict[str, list[str]]


def translate_program(program: Program) -> Translation:
    """Translate `program`, or raise `SubsetError` at the first construct outside the subset."""
    classes = resolve_layout(program)
    functions = list(program.iterate_functions())
    _check_unique_names(functions)
    for function in functions:
        if not function.is_external:
            BodyTranslator(program, function, is_final_pass=False).translate_body()
    analyzed: set[Function] = set()
    for function in functions:
        _propagate_side_effects(function, [], analyzed)

    types = [f"typedef struct {each.c_name} {each.c_name};" for each in program.classes.values()]
    types += map(_format_struct, classes)
    prototypes = [
        _join_lines([f"{_format_signature(function)};"])
        for function in functions
        if not function.is_private
    ]
    definitions = {
        module.source.path: _format_module(program, module)
        for module in program.modules
        if any(not function.is_external for function in program.iterate_functions(module))
    }
    return Translation(types, prototypes, definitions)


def _check_unique_names(functions: list[Function]) -> None:
    functions_by_name: dict[tuple[Module | None, str], Function] = {}
    for function in functions:
        scope = function.module if function.is_private else None
        other = functions_by_name.setdefault((scope, function.c_name), function)
        if other is not function:
            raise function.module.source.create_error(
                function.node,
                f"`{function.name}` has the same C name as the function at "
                f"{other.module.source.path}:{other.node.lineno}",
            )


def _propagate_side_effects(
    function: Function, callers: list[Function], analyzed: set[Function]
) -> None:
    """Give `function` the side effects of its callees. Raise `SubsetError` for recursion."""
    if function in analyzed:
        return
    call_stack = [*callers, function]
    for callee, call in function.callees.items():
        if callee in call_stack:
            raise function.module.source.create_error(
                call, f"the call of `{callee.name}` is recursive"
            )
        _propagate_side_effects(callee, call_stack, analyzed)
        function.has_side_effects |= callee.has_side_effects
    analyzed.add(function)


def _format_struct(owner: Class) -> str:
    source = owner.module.source
    lines = ["", *format_comment(ast.get_docstring(owner.node))]
    lines.append(f"struct {owner.c_name} {{  /* {source.path} */")
    for index, (name, attribute) in enumerate(owner.attributes.items()):
        declaration = format_declaration(attribute.type, name)
        if attribute.allocation and isinstance(attribute.type, Class):
            declaration = f"{attribute.type.c_name} {name}"
        elif attribute.allocation and isinstance(attribute.type, ArrayType):
            declaration = f"{attribute.type.element} {name}[{attribute.type.length}]"
        node = attribute.node
        comments = source.format_leading_comments(node.lineno)
        lines += [(INDENT + line).rstrip() for line in comments if line or index > 0]
        comment = source.format_trailing_comment(node.lineno, node.end_lineno)
        lines.append(f"{INDENT}{declaration};{comment}")
    return "\n".join([*lines, "};"])


def _format_signature(function: Function) -> str:
    parameters = ", ".join(
        format_declaration(parameter_type, name, is_read_only=not function.has_side_effects)
        for name, parameter_type in function.parameters.items()
    )
    linkage = "static " if function.is_private else ""
    return f"{linkage}{function.result.value} {function.c_name}({parameters or 'void'})"


def _format_module(program: Program, module: Module) -> list[str]:
    functions = [each for each in program.iterate_functions(module) if not each.is_external]
    read_names: set[str] = set()
    function_lines = []
    for function in functions:
        translator = BodyTranslator(program, function, is_final_pass=True)
        comments = module.source.format_leading_comments(function.node.lineno)
        function_lines += ["", *comments, *format_comment(ast.get_docstring(function.node))]
        function_lines += [f"{_format_signature(function)} {{", *translator.translate_body(), "}"]
        read_names |= translator.expressions.read_names

    lines = format_comment(ast.get_docstring(module.source.tree))
    lines += _format_imported_constants(program, module, read_names)
    for name, symbol in module.definitions.items():
        if isinstance(symbol, Constant) and (name in read_names or not symbol.tuple_type):
            lines += module.source.format_leading_comments(symbol.node.lineno)
            lines += _format_constant(program, symbol, name, is_imported=False)
    lines.append("")
    lines += [f"{_format_signature(function)};" for function in functions if function.is_private]
    text = re.sub(r"\n{3,}", "\n\n", _join_lines(lines + function_lines)).strip()
    return re.split(r"\n(?=\n\S)", text)  # at the blank lines outside functions


def _format_imported_constants(program: Program, module: Module, read_names: set[str]) -> list[str]:
    """Define each imported constant again, so that no header exposes its short name."""
    lines = []
    previous_origin = None
    for name in module.imports:
        symbol = program.find_symbol(module, name)
        if isinstance(symbol, Constant) and (name in read_names or not symbol.tuple_type):
            if symbol.module is not previous_origin:
                lines += ["", f"/* From {symbol.module.source.path} */"]
                previous_origin = symbol.module
            lines += _format_constant(program, symbol, name, is_imported=True)
    return [*lines, ""]


def _format_constant(
    program: Program, constant: Constant, name: str, is_imported: bool
) -> list[str]:
    source = constant.module.source
    node = constant.node.value
    c_name = name.lstrip("_")
    if isinstance(node, ast.Tuple):
        return _format_tuple(program, constant, c_name, is_imported)
    if isinstance(node, ast.Call):  # const(...)
        node = node.args[0]
    code = str(constant.value)
    if isinstance(constant.value, int):
        code = format_literal(source, node, constant.value)
        if constant.value < 0:
            code = f"({code})"
    if not is_imported:
        if isinstance(node, ast.BinOp | ast.Name):
            code += f"  /* {ast.unparse(node)} */"
        code += source.format_trailing_comment(constant.node.lineno, constant.node.end_lineno)
    return [f"#define {c_name} {code}"]


def _format_tuple(
    program: Program, constant: Constant, c_name: str, is_imported: bool
) -> list[str]:
    """Return a table that has the rows, names and comments of the Python tuple."""
    source = constant.module.source
    node = constant.node.value
    assert isinstance(node, ast.Tuple) and constant.tuple_type
    declaration = f"{constant.tuple_type.element} {c_name}[{len(node.elts)}]"
    lines = [f"static const {declaration} CG_FLASH = {{"]
    for line_number, elements in itertools.groupby(node.elts, lambda element: element.lineno):
        codes = []
        for element in elements:
            if isinstance(element, ast.Name) and not is_imported:
                codes.append(element.id.lstrip("_"))
            else:
                value = program.evaluate_integer(constant.module, element)
                codes.append(format_literal(source, element, value))
        if line_number > constant.node.lineno:
            lines += [INDENT + line for line in source.format_leading_comments(line_number) if line]
        comment = source.format_trailing_comment(line_number, line_number)
        lines.append(f"{INDENT}{', '.join(codes)},{comment}")
    return [*lines, "};"]


def _join_lines(lines: list[str]) -> str:
    return "\n".join(part for line in lines for part in _wrap_line(line))


def _wrap_line(line: str) -> list[str]:
    """Break a long line of code at its outermost operators or commas."""
    if line.lstrip().startswith(("#", "/*", "* ")):
        return [line]
    indent = " " * (len(line) - len(line.lstrip()))
    continuation = indent + INDENT * (2 if "{" in line else 1)
    parts = []
    while len(line.partition("  /*")[0]) > _MAX_LINE_LENGTH:
        candidates = []
        for rank, pattern in enumerate(_BREAK_PATTERNS):
            for match in re.finditer(pattern, line[: _MAX_LINE_LENGTH + 1]):
                head = line[: match.start()]
                if len(head) > 2 * len(continuation) + len(INDENT):
                    candidates.append((head.count("(") - head.count(")"), rank, -len(head)))
        if not candidates:
            break
        position = -min(candidates)[2]
        parts.append(line[:position])
        line = continuation + line[position + 1 :]
    return [*parts, line]
