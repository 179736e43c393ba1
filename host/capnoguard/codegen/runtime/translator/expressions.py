"""Type-check and translate the expressions of one function."""

import ast
from dataclasses import replace

from capnoguard.codegen.runtime.translator.operators import (
    MAX_NARROW_INT,
    Precedence,
    Value,
    apply_operator,
    call_support_function,
    combine_values,
    create_constant,
    widen_value,
)
from capnoguard.codegen.runtime.translator.program import BINARY_OPERATORS, Program, fold_constants
from capnoguard.codegen.runtime.translator.source import SourceFile
from capnoguard.codegen.runtime.translator.symbols import (
    ArrayType,
    Attribute,
    Class,
    Constant,
    Function,
    Module,
    Scalar,
    Type,
    describe_type,
)

_COMPARISON_SYMBOLS = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_BUILT_IN_ARGUMENT_COUNTS = {"min": 2, "max": 2, "abs": 1}
_MAX_SHIFT_COUNT = 30


class ExpressionTranslator:
    """Each function is translated twice: first to infer types and side effects, then for output.

    Attributes:
        variables: The type of each variable that is assigned on every path to this point.
        read_names: The variables and constants whose values were used.
    """

    def __init__(self, program: Program, function: Function, is_final_pass: bool) -> None:
        self._program = program
        self._function = function
        self._module = function.module
        self._source = function.module.source
        self._is_final_pass = is_final_pass
        self.variables: dict[str, Type] = dict(function.parameters)
        self.read_names: set[str] = set()

    def translate(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value=bool(flag)):
                return replace(create_constant(str(flag).lower(), int(flag)), type=Scalar.BOOL)
            case ast.Constant(value=int()):
                value = self._program.evaluate_integer(self._module, node)
                return create_constant(format_literal(self._source, node, value), value)
            case ast.Name():
                return self._translate_name(node)
            case ast.Attribute():
                return self._translate_attribute(node)
            case ast.Subscript():
                return self.read_element(*self.translate_subscript(node))
            case ast.UnaryOp():
                return self._translate_unary(node)
            case ast.BinOp(left, operator, right):
                return self.translate_binary(node, operator, self.translate_integer(left), right)
            case ast.BoolOp():
                return self._translate_logical(node, is_condition=False)
            case ast.Compare():
                return self._translate_comparison(node)
            case ast.IfExp():
                return self._translate_conditional(node)
            case ast.Call(keywords=[]):
                return self._translate_call(node)
        raise self._source.create_unsupported_error(node)

    def translate_integer(self, node: ast.expr) -> Value:
        value = self.translate(node)
        self.check_assignable(node, value, Scalar.INT)
        return value

    def translate_condition(self, node: ast.expr) -> Value:
        """Translate an expression of which only the truth value is used."""
        if isinstance(node, ast.BoolOp):
            return self._translate_logical(node, is_condition=True)
        value = self.translate_integer(node)
        if value.type is Scalar.BOOL:
            return value
        code = f"{value.format_operand(Precedence.SUM)} != 0"
        return combine_values(code, Scalar.BOOL, Precedence.COMPARISON, [value])

    def translate_binary(
        self, node: ast.AST, operator: ast.operator, left: Value, right_node: ast.expr
    ) -> Value:
        if type(operator) not in BINARY_OPERATORS:
            raise self._source.create_unsupported_error(node)
        right = self.translate_integer(right_node)
        self.check_evaluation_order(node, [left, right])
        result = None
        if right.constant is not None:
            is_shift = isinstance(operator, ast.LShift | ast.RShift)
            if is_shift and not 0 <= right.constant <= _MAX_SHIFT_COUNT:
                raise self._source.create_error(
                    node, f"shift count {right.constant} must be from 0 to {_MAX_SHIFT_COUNT}"
                )
            if left.constant is not None:
                result = fold_constants(self._module, node, operator, left.constant, right.constant)
        return apply_operator(operator, left, right, result)

    def translate_subscript(self, node: ast.Subscript) -> tuple[Value, Value]:
        """Return the array and the index of `node`."""
        array = self.translate(node.value)
        if not isinstance(array.type, ArrayType):
            raise self._source.create_error(node, f"`{ast.unparse(node.value)}` is not an array")
        index = self.translate_integer(node.slice)
        if index.constant is not None and index.constant < 0:
            raise self._source.create_error(node, f"index {index.constant} must not be negative")
        self.check_evaluation_order(node, [array, index])
        return array, index

    def read_element(self, array: Value, index: Value) -> Value:
        assert isinstance(array.type, ArrayType)
        element = array.type.element
        is_tuple = array.type.kind == "tuple"
        code = f"{array.code}[{index.code}]"
        if is_tuple:
            code = f"CG_READ_{element.removesuffix('_t').upper()}({code})"
        value = combine_values(code, Scalar.INT, Precedence.PRIMARY, [array, index])
        return replace(
            value,
            is_wide=is_tuple or element == "int32_t",
            is_non_negative=element == "uint8_t",
            reads_state=value.reads_state or not is_tuple,
        )

    def resolve_attribute(self, node: ast.Attribute) -> tuple[Value, Attribute, str]:
        """Return the object of `node`, the attribute's declaration, and the member's C lvalue."""
        instance = self.translate(node.value)
        if not isinstance(instance.type, Class) or node.attr not in instance.type.attributes:
            raise self._source.create_error(
                node, f"{describe_type(instance.type)} has no annotated attribute `{node.attr}`"
            )
        member = f"{instance.code}->{node.attr}"
        if instance.code.startswith("&"):
            member = f"{instance.code[1:]}.{node.attr}"
        return instance, instance.type.attributes[node.attr], member

    def call_function(self, node: ast.Call, callee: Function, instance: Value | None) -> Value:
        if callee.is_private and callee.module is not self._module:
            raise self._source.create_error(node, f"`{callee.name}` is private to its module")
        arguments = [instance] if instance else []
        arguments += [self.translate(argument) for argument in node.args]
        if node.keywords or len(arguments) != len(callee.parameters):
            names = ", ".join(callee.parameters)
            raise self._source.create_error(
                node, f"`{callee.name}` takes exactly these arguments, by position: {names}"
            )
        for argument, parameter_type in zip(arguments, callee.parameters.values(), strict=True):
            self.check_assignable(node, argument, parameter_type)
        self.check_evaluation_order(node, arguments)
        self._function.callees.setdefault(callee, node)
        code = f"{callee.c_name}({', '.join(argument.code for argument in arguments)})"
        value = combine_values(code, callee.result, Precedence.PRIMARY, arguments)
        has_references = any(not isinstance(argument.type, Scalar) for argument in arguments)
        return replace(
            value,
            is_wide=callee.result is Scalar.INT,
            reads_state=value.reads_state or has_references,
            has_side_effects=value.has_side_effects or callee.has_side_effects,
        )

    def check_assignable(self, node: ast.AST, value: Value, expected: Type) -> None:
        if isinstance(expected, ArrayType) and isinstance(value.type, ArrayType):
            is_assignable = expected.unify(value.type)
        elif expected is Scalar.INT:
            is_assignable = value.type in (Scalar.INT, Scalar.BOOL)
        else:
            is_assignable = value.type is expected and expected is not Scalar.NONE
        if not is_assignable:
            raise self._source.create_error(
                node, f"expected {describe_type(expected)}, got {describe_type(value.type)}"
            )

    def check_evaluation_order(self, node: ast.AST, operands: list[Value]) -> None:
        """Raise `SubsetError` if the order of `operands`, which C leaves open, could matter."""
        dependent = [each for each in operands if each.reads_state or each.has_side_effects]
        if len(dependent) > 1 and any(each.has_side_effects for each in dependent):
            raise self._source.create_error(
                node,
                f"the result of `{ast.unparse(node)}` depends on the order of evaluation, which C "
                "does not define; assign the call that has side effects to a variable first",
            )

    def _translate_name(self, node: ast.Name) -> Value:
        self.read_names.add(node.id)
        if node.id in self.variables:
            variable_type = self.variables[node.id]
            return Value(node.id, variable_type, is_wide=variable_type is Scalar.INT)
        symbol = self._program.find_symbol(self._module, node.id)
        if not isinstance(symbol, Constant):
            raise self._source.create_error(
                node, f"`{node.id}` is neither a constant nor assigned on every path to this line"
            )
        c_name = node.id.lstrip("_")
        if isinstance(symbol.value, int):
            return create_constant(c_name, symbol.value)
        return Value(c_name, symbol.tuple_type or Scalar.INT)

    def _translate_attribute(self, node: ast.Attribute) -> Value:
        instance, attribute, member = self.resolve_attribute(node)
        if attribute.allocation and isinstance(attribute.type, Class):
            member = f"&{member}"
        value = combine_values(member, attribute.type, Precedence.PRIMARY, [instance])
        is_mutable = isinstance(attribute.type, Scalar) or attribute.is_reassigned
        return replace(
            value, is_wide=attribute.type is Scalar.INT, reads_state=value.reads_state or is_mutable
        )

    def _translate_unary(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            operand = self.translate_condition(node.operand)
            code = f"!{operand.format_operand(Precedence.UNARY)}"
            return combine_values(code, Scalar.BOOL, Precedence.UNARY, [operand])
        if isinstance(node.op, ast.UAdd):
            raise self._source.create_unsupported_error(node)
        is_negation = isinstance(node.op, ast.USub)
        operand = self.translate_integer(node.operand)
        result = None
        if operand.constant is not None:
            result = -operand.constant if is_negation else ~operand.constant
        if result is None or abs(result) > MAX_NARROW_INT or operand.type is Scalar.BOOL:
            operand = widen_value(operand)
        operand_code = operand.format_operand(Precedence.UNARY)
        if operand_code.startswith("-"):
            operand_code = f"({operand_code})"
        code = ("-" if is_negation else "~") + operand_code
        value = combine_values(code, Scalar.INT, Precedence.UNARY, [operand])
        return replace(value, is_wide=operand.is_wide, constant=result)

    def _translate_logical(self, node: ast.BoolOp, is_condition: bool) -> Value:
        translate = self.translate_condition if is_condition else self.translate
        operands = [translate(operand) for operand in node.values]
        if any(operand.type is not Scalar.BOOL for operand in operands):
            raise self._source.create_error(
                node, "outside a condition, the operands of `and` and `or` must be bool"
            )
        separator = " && " if isinstance(node.op, ast.And) else " || "
        code = separator.join(operand.format_operand(Precedence.COMPARISON) for operand in operands)
        return combine_values(code, Scalar.BOOL, Precedence.LOGICAL, operands)

    def _translate_comparison(self, node: ast.Compare) -> Value:
        if any(type(operator) not in _COMPARISON_SYMBOLS for operator in node.ops):
            raise self._source.create_unsupported_error(node)
        operands = [self.translate_integer(each) for each in [node.left, *node.comparators]]
        # C evaluates each inner operand of a chain twice.
        self.check_evaluation_order(node, operands + operands[1:-1])
        codes = []
        for operand in operands:
            is_negation = operand.code.startswith("!")  # compilers warn about `!a == b`
            codes.append(
                operand.format_operand(Precedence.PRIMARY if is_negation else Precedence.SUM)
            )
        comparisons = []
        for index, operator in enumerate(node.ops):
            symbol = _COMPARISON_SYMBOLS[type(operator)]
            comparisons.append(f"{codes[index]} {symbol} {codes[index + 1]}")
        precedence = Precedence.COMPARISON if len(comparisons) == 1 else Precedence.LOGICAL
        return combine_values(" && ".join(comparisons), Scalar.BOOL, precedence, operands)

    def _translate_conditional(self, node: ast.IfExp) -> Value:
        condition = self.translate_condition(node.test)
        if_true = self.translate_integer(node.body)
        if_false = self.translate_integer(node.orelse)
        operands = [condition, if_true, if_false]
        code = "{} ? {} : {}".format(
            *(operand.format_operand(Precedence.COMPARISON) for operand in operands)
        )
        result_type = if_true.type if if_true.type is if_false.type else Scalar.INT
        value = combine_values(code, result_type, Precedence.CONDITIONAL, operands)
        return replace(value, is_wide=if_true.is_wide or if_false.is_wide)

    def _translate_call(self, node: ast.Call) -> Value:
        callee = None
        instance = None
        match node.func:
            case ast.Name(name) if name not in self.variables:
                callee = self._program.find_symbol(self._module, name)
                if callee is None:
                    return self._translate_built_in(node, name)
            case ast.Attribute(receiver, name):
                module = self._program.find_symbol(self._module, ast.unparse(receiver))
                if isinstance(module, Module):
                    callee = module.definitions.get(name)
                else:
                    instance = self.translate(receiver)
                    if isinstance(instance.type, Class) and name != "__init__":
                        callee = instance.type.methods.get(name)
        if isinstance(callee, Class):
            raise self._create_allocation_error(node)
        if not isinstance(callee, Function):
            raise self._source.create_unsupported_error(node)
        return self.call_function(node, callee, instance)

    def _translate_built_in(self, node: ast.Call, name: str) -> Value:
        if name in ("array", "bytearray"):
            raise self._create_allocation_error(node)
        if name == "len" and len(node.args) == 1:
            return self._translate_length(node)
        if _BUILT_IN_ARGUMENT_COUNTS.get(name) != len(node.args):
            raise self._source.create_unsupported_error(node)
        arguments = [self.translate_integer(argument) for argument in node.args]
        self.check_evaluation_order(node, arguments)
        return call_support_function(name, arguments)

    def _translate_length(self, node: ast.Call) -> Value:
        read_names = set(self.read_names)
        array_type = self.translate(node.args[0]).type
        self.read_names = read_names  # the C code does not refer to the array
        if isinstance(array_type, ArrayType) and not self._is_final_pass:
            return Value("0")
        if not isinstance(array_type, ArrayType) or len(array_type.possible_lengths) != 1:
            raise self._source.create_error(
                node, f"`{ast.unparse(node)}` must be the same constant for every caller"
            )
        (length,) = array_type.possible_lengths
        code = f"{length} /* {ast.unparse(node)} */"
        if length.macro:
            return Value(code, precedence=Precedence.PRODUCT)
        return create_constant(code, length.factor)

    def _create_allocation_error(self, node: ast.Call) -> Exception:
        return self._source.create_error(
            node,
            f"`{ast.unparse(node)}` allocates; assign it once to an attribute annotated with that "
            "type, in a top-level statement of `__init__`",
        )


def format_literal(source: SourceFile, node: ast.expr, value: int) -> str:
    """Return `value` in C, in hexadecimal if `node` spells it in hexadecimal or binary."""
    is_bit_pattern = isinstance(node, ast.Constant) and source.get_text(node)[:2] in ("0x", "0b")
    # A larger hexadecimal literal is unsigned where `int` has 16 bits.
    if is_bit_pattern and value <= MAX_NARROW_INT:
        return f"0x{value:02X}"
    return str(value)
