"""Reduce the heap that the firmware's bytecode takes, without changing what it does.

MicroPython keeps every distinct identifier of every loaded module in RAM. Before compilation:

1. The integer constants of `capno.core` are replaced by their values.
2. The blocks under `if TYPE_CHECKING:` are removed.
3. Private names and parameter names are replaced by short ones, which every module reuses.

Every statement stays on its line, so the file and line of a traceback are those of the source.
"""

import ast
import builtins
import io
import re
import tokenize
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

_CORE_DIRECTORY = "capno/core/"
# The loader, a user's sensor plugin and its base class are left as they are.
_VERBATIM_PATHS = ("main.py", "capno/sensors/custom.py", "capno/sensors/sensor.py")
_PRIVATE_NAME = re.compile(r"_[a-zA-Z]\w*")
_DYNAMIC_NAME_PREFIX = "_handle_"  # the console looks its command handlers up by name


@dataclass(frozen=True)
class _Program:
    """What the minification of one module must know about all of them."""

    constants: dict[str, dict[str, int]]  # by module name, then by constant name
    exported_names: set[str]  # another module may look these up, so they keep their spelling
    keyword_names: set[str]  # of the arguments that some call passes by keyword


def minify_sources(sources: Mapping[str, str]) -> dict[str, str]:
    """Return the minified source of each module, by path. `sources` must be the whole firmware."""
    return dict(_minify_items(tuple(sources.items())))


@lru_cache(maxsize=4)
def _minify_items(items: tuple[tuple[str, str], ...]) -> dict[str, str]:
    sources = dict(items)
    trees = {path: ast.parse(source) for path, source in items}
    program = _Program({}, set(), set())
    for path, tree in trees.items():
        if path.startswith(_CORE_DIRECTORY):
            program.constants[_get_module_name(path)] = _find_constants(tree)
        if path in _VERBATIM_PATHS:
            program.exported_names.update(re.findall(r"\w+", sources[path]))
        program.exported_names.update(_find_foreign_names(tree))
        program.keyword_names.update(_find_keyword_names(tree))
    program.exported_names.update(_find_inherited_names(trees))
    for path, tree in trees.items():
        if path not in _VERBATIM_PATHS:
            sources[path] = _minify_module(path, sources[path], tree, program)
    return sources


def _find_foreign_names(tree: ast.Module) -> set[str]:
    """Return the names that `tree` looks up on objects that other modules may define."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
            names.add(node.attr)
        elif isinstance(node, ast.ImportFrom) and node not in tree.body:
            names.update(alias.name for alias in node.names)
    return names


def _find_keyword_names(tree: ast.Module) -> set[str]:
    return {node.arg for node in ast.walk(tree) if isinstance(node, ast.keyword) and node.arg}


def _find_inherited_names(trees: Mapping[str, ast.Module]) -> set[str]:
    """Return the private names in each base class, which its subclasses in any module share."""
    classes = []
    for tree in trees.values():
        classes += [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    base_names: set[str] = set()
    for class_node in classes:
        base_names.update(ast.unparse(base) for base in class_node.bases)
    names = set()
    for class_node in classes:
        if class_node.name in base_names:
            names.update(_PRIVATE_NAME.findall(ast.unparse(class_node)))
    return names


def _get_module_name(path: str) -> str:
    return path.removesuffix(".py").replace("/", ".")


def _find_constants(tree: ast.Module) -> dict[str, int]:
    """Return the value of each public `NAME = const(LITERAL)` in `tree`."""
    constants = {}
    for node in tree.body:
        match = re.fullmatch(r"([A-Z]\w*) = const\((-?\d+)\)", _unparse_assignment(node))
        if match:
            constants[match[1]] = int(match[2])
    return constants


def _unparse_assignment(node: ast.stmt) -> str:
    return ast.unparse(node) if isinstance(node, ast.Assign) else ""


def _minify_module(path: str, source: str, tree: ast.Module, program: _Program) -> str:
    if any(isinstance(node, ast.JoinedStr) for node in ast.walk(tree)):
        raise ValueError(f"{path}: names inside an f-string cannot be minified; use % formatting")
    source, values = _remove_declarations(path, source, tree, program)
    variable_replacements = {name: f"({value})" for name, value in values.items()}
    parameter_names = sorted(_find_parameter_names(tree) - program.keyword_names)
    for index, name in enumerate(parameter_names):
        variable_replacements[name] = f"P{index}"
    attribute_replacements: dict[str, str] = {}
    for name in _find_private_names(tree):
        if name not in program.exported_names and not name.startswith(_DYNAMIC_NAME_PREFIX):
            attribute_replacements[name] = f"_{len(attribute_replacements)}"
    variable_replacements |= attribute_replacements
    return _replace_names(source, variable_replacements, attribute_replacements)


def _remove_declarations(
    path: str, source: str, tree: ast.Module, program: _Program
) -> tuple[str, dict[str, int]]:
    """Return `source` without its constants and type-checking blocks, and the constants' values."""
    lines = source.split("\n")
    values = {}
    for name, value in program.constants.get(_get_module_name(path), {}).items():
        if name not in program.exported_names:
            values[name] = value
    for node in tree.body:
        if isinstance(node, ast.ImportFrom) and node.module in program.constants:
            constants = program.constants[node.module]
            remaining_aliases = []
            for alias in node.names:
                if alias.name in constants:
                    values[alias.asname or alias.name] = constants[alias.name]
                else:
                    remaining_aliases.append(ast.unparse(alias))
            replacement = ""
            if remaining_aliases:
                replacement = f"from {node.module} import {', '.join(remaining_aliases)}"
            _replace_statement(lines, node, replacement)
        elif _unparse_assignment(node).partition(" ")[0] in values or _is_type_checking_block(node):
            _replace_statement(lines, node, "")
    return "\n".join(lines), values


def _is_type_checking_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"


def _replace_statement(lines: list[str], node: ast.stmt, replacement: str) -> None:
    assert node.end_lineno
    blank_lines = [""] * (node.end_lineno - node.lineno)
    lines[node.lineno - 1 : node.end_lineno] = [replacement, *blank_lines]


def _find_private_names(tree: ast.Module) -> list[str]:
    """Return the private names that `tree` defines, which excludes those that it only reads."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            names.add(node.attr)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return sorted(filter(_PRIVATE_NAME.fullmatch, names))


def _find_parameter_names(tree: ast.Module) -> set[str]:
    """Return the parameter names in `tree` that name nothing but parameters and local variables."""
    names = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    names -= {"self", *dir(builtins)}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.discard(node.name)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            names -= set(re.findall(r"\w+", ast.unparse(node)))
    return names - _find_nonlocal_variables(tree)


def _find_nonlocal_variables(node: ast.AST) -> set[str]:
    """Return the variables that are assigned at module or class level under `node`."""
    if isinstance(node, ast.FunctionDef):
        return set()
    if isinstance(node, ast.AnnAssign) and node.value is None:
        return set()  # a bare annotation assigns nothing
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return {node.id}
    names = set()
    for child in ast.iter_child_nodes(node):
        names |= _find_nonlocal_variables(child)
    return names


def _replace_names(
    source: str, variable_replacements: Mapping[str, str], attribute_replacements: Mapping[str, str]
) -> str:
    lines = source.split("\n")
    tokens = list(tokenize.generate_tokens(io.StringIO(source).readline))
    for index in reversed(range(len(tokens))):  # so that a replacement moves no pending token
        token = tokens[index]
        is_attribute = index > 0 and tokens[index - 1].string == "."
        replacements = attribute_replacements if is_attribute else variable_replacements
        if token.type == tokenize.NAME and token.string in replacements:
            row, start = token.start
            line = lines[row - 1]
            lines[row - 1] = line[:start] + replacements[token.string] + line[token.end[1] :]
    return "\n".join(lines)
