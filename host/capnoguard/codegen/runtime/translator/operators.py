"""C expressions, and the operators that give Python's results where `int` has 16 or 32 bits."""

import ast
from dataclasses import dataclass, replace
from enum import IntEnum

from capnoguard.codegen.runtime.translator.symbols import Scalar, Type

MAX_NARROW_INT = 32767


class Precedence(IntEnum):
    CONDITIONAL = 0
    LOGICAL = 1
    COMPARISON = 2
    BITWISE = 3  # always parenthesized, because C ranks these differently from Python
    SUM = 4
    PRODUCT = 5
    UNARY = 6
    PRIMARY = 7


@dataclass(frozen=True)
class Value:
    """A translated expression. The `code` of an object or an array is a pointer to it."""

    code: str
    type: Type = Scalar.INT
    precedence: Precedence = Precedence.PRIMARY
    is_wide: bool = False  # its C type has 32 bits on every target
    is_non_negative: bool = False
    constant: int | None = None
    reads_state: bool = False  # a side effect elsewhere could change its value
    has_side_effects: bool = False
    operator: str = ""  # the outermost one, if it is infix

    def format_operand(self, min_precedence: int) -> str:
        if self.precedence < min_precedence or self.precedence == Precedence.BITWISE:
            return f"({self.code})"
        return self.code


INFIX_OPERATORS: dict[type[ast.operator], tuple[str, Precedence]] = {
    ast.Add: ("+", Precedence.SUM),
    ast.Sub: ("-", Precedence.SUM),
    ast.Mult: ("*", Precedence.PRODUCT),
    ast.BitAnd: ("&", Precedence.BITWISE),
    ast.BitOr: ("|", Precedence.BITWISE),
    ast.BitXor: ("^", Precedence.BITWISE),
}


def create_constant(code: str, value: int) -> Value:
    return Value(
        code, is_wide=abs(value) > MAX_NARROW_INT, is_non_negative=value >= 0, constant=value
    )


def combine_values(
    code: str, value_type: Type, precedence: Precedence, operands: list[Value]
) -> Value:
    """Return an expression that has the reads and the side effects of `operands`."""
    return Value(
        code,
        value_type,
        precedence,
        is_non_negative=value_type is Scalar.BOOL,
        reads_state=any(operand.reads_state for operand in operands),
        has_side_effects=any(operand.has_side_effects for operand in operands),
    )


def widen_value(value: Value) -> Value:
    if value.is_wide:
        return value
    code = f"(int32_t){value.format_operand(Precedence.UNARY)}"
    return replace(
        value, code=code, type=Scalar.INT, precedence=Precedence.UNARY, is_wide=True, operator=""
    )


def call_support_function(name: str, arguments: list[Value]) -> Value:
    """Call one of the integer functions in capnoguard_support.h."""
    code = f"cg_{name}({', '.join(argument.code for argument in arguments)})"
    return replace(combine_values(code, Scalar.INT, Precedence.PRIMARY, arguments), is_wide=True)


def apply_operator(operator: ast.operator, left: Value, right: Value, result: int | None) -> Value:
    """Return `left operator right`. `result` is its value if both operands are constants."""
    if isinstance(operator, ast.FloorDiv | ast.Mod):
        name = "floor_divide" if isinstance(operator, ast.FloorDiv) else "floor_modulo"
        value = call_support_function(name, [left, right])
    elif isinstance(operator, ast.LShift) and not left.is_non_negative:
        value = call_support_function("shift_left", [left, right])
    elif isinstance(operator, ast.LShift | ast.RShift):
        symbol = "<<" if isinstance(operator, ast.LShift) else ">>"
        value = _format_infix(symbol, Precedence.BITWISE, widen_value(left), right)
    else:
        symbol, precedence = INFIX_OPERATORS[type(operator)]
        is_small_constant = result is not None and abs(result) <= MAX_NARROW_INT
        may_overflow = precedence != Precedence.BITWISE and not is_small_constant
        if may_overflow and not right.is_wide:
            left = widen_value(left)
        value = _format_infix(symbol, precedence, left, right)
    return replace(value, constant=result)


def _format_infix(symbol: str, precedence: Precedence, left: Value, right: Value) -> Value:
    if precedence == Precedence.BITWISE:
        is_chain = left.operator == symbol and symbol in "&|^"
        left_code = left.code if is_chain else left.format_operand(Precedence.UNARY)
        right_code = right.format_operand(Precedence.UNARY)
    else:
        left_code = left.format_operand(precedence)
        right_code = right.format_operand(precedence + 1)
    code = f"{left_code} {symbol} {right_code}"
    value = combine_values(code, Scalar.INT, precedence, [left, right])
    return replace(value, is_wide=left.is_wide or right.is_wide, operator=symbol)
