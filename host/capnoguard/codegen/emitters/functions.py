"""Emit a program's functions: one for each forest, and `score` or `scores`."""

import contextlib
import functools
from collections import Counter

from capnoguard.codegen.emitters.forest import ForestFunction
from capnoguard.codegen.emitters.inline import emit_inline_forest
from capnoguard.codegen.emitters.languages import (
    CCodeBuilder,
    CodeBuilder,
    ParameterType,
    ViperCodeBuilder,
)
from capnoguard.codegen.emitters.packed import PackedForest
from capnoguard.codegen.emitters.table import ByteTable
from capnoguard.codegen.emitters.votes import VoteForest
from capnoguard.codegen.program import Program, Step

_MAX_TERMS_PER_LINE = 3
_SCORES_WRAPPER = """

def scores(features, out=None):
    # Pass a list as `out` to avoid allocating one.
    out = [0] * {count} if out is None else out
    _scores(features, out)
    return out"""

# An export emits each forest up to four times, so the analysis is cached.
_get_forest_function = functools.lru_cache(maxsize=8)(ForestFunction)


@functools.lru_cache(maxsize=8)
def _get_packed_forest(forest: ForestFunction, allow_direct: bool) -> PackedForest | VoteForest:
    """Return the smaller of the two table layouts."""
    layouts: list[PackedForest | VoteForest] = [PackedForest(forest, allow_direct)]
    with contextlib.suppress(OverflowError):
        layouts.append(VoteForest(forest, allow_direct))
    return min(layouts, key=lambda layout: layout.estimated_bytes)


def emit_functions(
    program: Program, code: CodeBuilder, optimize: str, private_name: str | None = None
) -> bytes:
    """Add the functions to `code`, and return the byte table that they read.

    `private_name` replaces the name `score` or `scores`.
    """
    table = ByteTable(code)
    forests = {}
    for index, step in enumerate(program.forests):
        forest = _get_forest_function(step, f"_forest{index}")
        forests[step] = forest
        forest.emit_vector_adder(code, table)
        if optimize == "size":
            # Viper reads a byte array in one instruction, but needs a call for an item of a list.
            allow_direct = not isinstance(code, ViperCodeBuilder)
            _get_packed_forest(forest, allow_direct).emit_functions(code, table)
        else:
            emit_inline_forest(code, forest)
    expressions = _ExpressionEmitter(program, code, table, forests)
    _emit_score_function(program, code, expressions, private_name)
    return bytes(table.data)


def _emit_score_function(
    program: Program, code: CodeBuilder, expressions: "_ExpressionEmitter", private_name: str | None
) -> None:
    operations = {step.operation for step in program.steps}
    is_c = isinstance(code, CCodeBuilder)
    is_scalar = len(program.results) == 1
    name = "score"
    parameters: dict[str, ParameterType] = {"features": "features"}
    if not is_scalar:
        name = "scores" if is_c else "_scores"
        parameters["scores"] = "results"
    name = private_name or name

    reads_table = "lookup" in operations
    with code.open_function(name, parameters, returns_value=is_scalar, reads_table=reads_table):
        if is_c and "input" not in operations:
            code.add_statement("(void)features")
        for index, result in enumerate(program.results):
            value = expressions.emit_expression(result)
            code.add_statement(f"return {value}" if is_scalar else f"scores[{index}] = {value}")
    if not (is_scalar or is_c or private_name):
        code.lines.append(_SCORES_WRAPPER.format(count=len(program.results)))


class _ExpressionEmitter:
    """Emits steps as expressions. A step with several uses is assigned to a variable."""

    def __init__(
        self,
        program: Program,
        code: CodeBuilder,
        table: ByteTable,
        forests: dict[Step, ForestFunction],
    ) -> None:
        self._code = code
        self._table = table
        self._forests = forests
        self._variables: dict[Step, str] = {}
        self._use_counts: Counter[Step] = Counter()
        for step in program.steps:
            self._use_counts.update(step.operands)

    def emit_expression(self, step: Step) -> str:
        """Emit any statements that `step` needs, and return an expression for its value."""
        if step in self._variables:
            return self._variables[step]
        expression = self._emit_operation(step)
        if self._use_counts[step] > 1 and step.operands:
            return self._ensure_variable(step, expression)
        return expression

    def _emit_operation(self, step: Step) -> str:
        code = self._code
        match step.operation:
            case "constant":
                return str(step.low)
            case "input":
                return code.format_integer_item("features", step.data[0])
            case "clamp":
                name = self._copy_first_operand(step)
                with code.open_block("if", f"{name} < {step.low}"):
                    code.add_statement(f"{name} = {step.low}")
                with code.open_block("elif", f"{name} > {step.high}"):
                    code.add_statement(f"{name} = {step.high}")
                return name
            case "quotient":
                return self._emit_long_division(step)
            case "lookup":
                return self._table.add_lookup(step.data, self._emit_variable(step.operands[0]))
            case "replace":
                old_value, new_value = step.data
                name = self._copy_first_operand(step)
                with code.open_block("if", f"{name} == {old_value}"):
                    code.add_statement(f"{name} = {new_value}")
                return name
            case "forest":
                return self._emit_forest_call(step)
            case "part":
                totals = self.emit_expression(step.operands[0])
                return code.format_integer_item(totals, step.data[0])
            case "+" if len(step.operands) > _MAX_TERMS_PER_LINE:
                name = self._copy_first_operand(step)
                for operand in step.operands[1:]:
                    code.add_statement(f"{name} += {self.emit_expression(operand)}")
                return name
        operands = [self.emit_expression(operand) for operand in step.operands]
        return "(" + f" {step.operation} ".join(operands) + ")"

    def _emit_forest_call(self, step: Step) -> str:
        """Return an expression for the forest's sum, or the name of its array of class sums."""
        code = self._code
        forest = self._forests[step]
        prefix = forest.name.lstrip("_")
        sources = "features"
        if not forest.reads_features:
            sources = code.declare_integer_array(f"{prefix}_sources", len(step.operands))
            for index, source in enumerate(step.operands):
                code.add_statement(f"{sources}[{index}] = {self.emit_expression(source)}")
        if forest.returns_value:
            return code.format_call(forest.name, sources)
        totals = code.declare_integer_array(f"{prefix}_totals", forest.vector_size)
        self._variables[step] = totals
        call = code.format_call(forest.name, f"{sources}, {totals}", returns_value=False)
        code.add_statement(call)
        return totals

    def _emit_long_division(self, step: Step) -> str:
        """Emit a division that produces one bit per iteration.

        A Cortex-M0+ has no divide instruction, and a native module cannot call the C library.
        """
        code = self._code
        dividend_step, divisor_step = step.operands
        dividend_bits = max(1, dividend_step.high.bit_length())
        top_bit = dividend_bits - 1
        dividend_expression = self.emit_expression(dividend_step)
        divisor = self._emit_variable(divisor_step)
        quotient = self._declare_variable(step, "0")
        dividend = f"{quotient}_unread"
        remainder = f"{quotient}_rest"
        count = f"{quotient}_count"
        code.declare_integer(dividend, dividend_expression)
        code.declare_integer(remainder, 0)
        code.declare_integer(count, dividend_bits + step.data[0])
        with code.open_block("while", f"{count} > 0"):
            code.add_statement(f"{remainder} += {remainder} + ({dividend} >> {top_bit})")
            code.add_statement(f"{dividend} = ({dividend} & {(1 << top_bit) - 1}) * 2")
            code.add_statement(f"{quotient} += {quotient}")
            with code.open_block("if", f"{remainder} >= {divisor}"):
                code.add_statement(f"{remainder} -= {divisor}")
                code.add_statement(f"{quotient} += 1")
            code.add_statement(f"{count} -= 1")
        return quotient

    def _copy_first_operand(self, step: Step) -> str:
        """Declare the variable of `step`, initialized to its first operand."""
        return self._declare_variable(step, self.emit_expression(step.operands[0]))

    def _emit_variable(self, step: Step) -> str:
        """Emit `step`, and return the name of a variable that holds its value."""
        return self._ensure_variable(step, self.emit_expression(step))

    def _ensure_variable(self, step: Step, expression: str) -> str:
        if step in self._variables:
            return self._variables[step]
        return self._declare_variable(step, expression)

    def _declare_variable(self, step: Step, expression: str) -> str:
        name = f"v{len(self._variables)}"
        self._variables[step] = name
        self._code.declare_integer(name, expression)
        return name
