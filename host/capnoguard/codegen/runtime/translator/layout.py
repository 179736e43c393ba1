"""Decide which objects and arrays a struct contains, and to which it only points."""

import ast

from capnoguard.codegen.runtime.translator.program import Program
from capnoguard.codegen.runtime.translator.symbols import (
    ArrayType,
    Attribute,
    Class,
    Constant,
    Length,
)

_TYPE_CODES = {"h": ("int16_t", 2), "i": ("int32_t", 4)}  # the C type and its size in bytes


def resolve_layout(program: Program) -> list[Class]:
    """Set each `allocation` and array type. Return the classes, contained ones first."""
    classes = [owner for owner in program.classes.values() if not owner.is_protocol]
    for owner in classes:
        _find_allocations(program, owner)
    for owner in classes:
        for attribute in owner.attributes.values():
            if attribute.allocation and isinstance(attribute.type, ArrayType):
                attribute.type = _resolve_array(program, owner, attribute)
    ordered: list[Class] = []
    for owner in classes:
        _append_in_order(owner, ordered, [])
    return ordered


def _find_allocations(program: Program, owner: Class) -> None:
    for statement in owner.methods["__init__"].node.body:
        match statement:
            case ast.Assign(
                targets=[ast.Attribute(ast.Name("self"), name)],
                value=ast.Call(func=ast.Name(callee)) as call,
            ) if name in owner.attributes:
                attribute = owner.attributes[name]
                if isinstance(attribute.type, ArrayType):
                    is_allocation = callee == attribute.type.kind
                else:
                    is_allocation = program.find_symbol(owner.module, callee) is attribute.type
                if is_allocation and not attribute.allocation:
                    attribute.allocation = call


def _resolve_array(program: Program, owner: Class, attribute: Attribute) -> ArrayType:
    match attribute.allocation:
        case ast.Call(ast.Name("bytearray"), [size], []):
            return ArrayType("bytearray", length=_evaluate_length(program, owner, size))
        case ast.Call(ast.Name("array"), [ast.Constant("h" | "i" as code), contents], []):
            element, element_bytes = _TYPE_CODES[code]
            match contents:
                case ast.BinOp(ast.List([ast.Constant(0)]), ast.Mult(), size):
                    return ArrayType("array", element, _evaluate_length(program, owner, size))
                case ast.Call(ast.Name("bytes"), [size], []):
                    byte_count, macro = _evaluate_length(program, owner, size)
                    if byte_count % element_bytes == 0:
                        length = Length(byte_count // element_bytes, macro)
                        return ArrayType("array", element, length)
    raise owner.module.source.create_error(
        attribute.allocation or attribute.node,
        'an array must be bytearray(N), array("h", [0] * N) or array("i", [0] * N)',
    )


def _evaluate_length(program: Program, owner: Class, node: ast.expr) -> Length:
    """Evaluate a length in `owner`'s constructor: a product of constants and parameters."""
    match node:
        case ast.BinOp(left, ast.Mult(), right):
            first = _evaluate_length(program, owner, left)
            second = _evaluate_length(program, owner, right)
            macro = " * ".join(name for name in (first.macro, second.macro) if name)
            return Length(first.factor * second.factor, macro)
        case ast.Name(name) if name in owner.methods["__init__"].parameters:
            return _evaluate_parameter(program, owner, node)
        case ast.Name(name):
            symbol = program.find_symbol(owner.module, name)
            if isinstance(symbol, Constant) and isinstance(symbol.value, str):
                return Length(1, symbol.value)
    count = program.evaluate_integer(owner.module, node)
    if count < 1:
        raise owner.module.source.create_error(node, f"array length {count} must be at least 1")
    return Length(count)


def _evaluate_parameter(program: Program, owner: Class, node: ast.Name) -> Length:
    constructor = owner.methods["__init__"]
    index = list(constructor.parameters).index(node.id) - 1
    lengths = set()
    for container in program.classes.values():
        for attribute in container.attributes.values():
            call = attribute.allocation
            if attribute.type is owner and call and 0 <= index < len(call.args):
                lengths.add(_evaluate_length(program, container, call.args[index]))
    is_reassigned = any(
        isinstance(each, ast.Name) and each.id == node.id and isinstance(each.ctx, ast.Store)
        for each in ast.walk(constructor.node)
    )
    if len(lengths) != 1 or is_reassigned:
        raise owner.module.source.create_error(
            node, f"`{node.id}` is an array length, so every instance must have the same constant"
        )
    return lengths.pop()


def _append_in_order(owner: Class, ordered: list[Class], containers: list[Class]) -> None:
    if owner in containers:
        raise owner.module.source.create_error(owner.node, f"`{owner.name}` contains itself")
    if owner in ordered:
        return
    for attribute in owner.attributes.values():
        if attribute.allocation and isinstance(attribute.type, Class):
            _append_in_order(attribute.type, ordered, [*containers, owner])
    ordered.append(owner)
