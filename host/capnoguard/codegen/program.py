"""The integer program: the intermediate representation from which all code is generated.

A program is a directed acyclic graph of steps. Each step computes its minimum and maximum over all
inputs, and cannot be constructed if one of them, or a partial sum, exceeds 31 bits. Generated code
therefore never overflows an int32_t, and never allocates a big integer in MicroPython.
"""

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from capnoguard.codegen.features import INT16_MAX, INT16_MIN, Feature, clamp_rows
from capnoguard.codegen.trees import (
    Split,
    Tree,
    evaluate_forest,
    format_tree,
    list_leaves,
    list_splits,
    parse_tree,
)
from capnoguard.errors import InputError

MAX_SMALL_INT = (1 << 30) - 1  # the largest unboxed integer of a 32-bit MicroPython
_MAX_SHIFT = 30
_MAX_QUOTIENT_FRACTION_BITS = 60
_BINARY_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "*": operator.mul,
    ">>": operator.rshift,
    "&": operator.and_,
}


class StepOverflowError(InputError):
    """The value of a step could exceed 31 bits."""


@dataclass(eq=False)
class Step:
    """One operation of a program. `low` and `high` bound its integer result.

    operation   operands            data
    constant                        the value
    input                           the feature index
    clamp       value               the minimum and maximum
    replace     value               the value to replace, and its replacement
    +           terms
    * >> &      left, right
    quotient    dividend, divisor   the number of fraction bits
    lookup      index               the table
    forest      sources             the trees, whose leaves are summed
    part        forest              the class index, for a forest with vector leaves
    classes     a score per class   (the last step of a model with more than two classes)
    """

    operation: str
    operands: tuple["Step", ...] = field(default=(), repr=False)
    data: tuple[Any, ...] = ()

    def __post_init__(self) -> None:
        has_vector_operand = any(
            operand.vector_size or operand.operation == "classes" for operand in self.operands
        )
        if has_vector_operand and self.operation != "part":
            raise ValueError(f"invalid {self.operation!r} step: its operands must be scalars")
        self.low, self.high = self._compute_bounds()
        _check_overflow([self.low, self.high])

    @property
    def magnitude(self) -> int:
        """The largest absolute value of the result."""
        return max(-self.low, self.high)

    @cached_property
    def vector_size(self) -> int:
        """The number of classes for a forest with vector leaves; 0 for any other step."""
        if self.operation != "forest":
            return 0
        leaf = list_leaves(self.data[0])[0]
        return len(leaf) if isinstance(leaf, tuple) else 0

    def __add__(self, other: "Step | int") -> "Step":
        return sum_steps([self, other])

    def __sub__(self, other: "Step | int") -> "Step":
        return self + other * -1

    def __mul__(self, other: "Step | int") -> "Step":
        return self if other == 1 else Step("*", (self, to_step(other)))

    def __rshift__(self, other: "Step | int") -> "Step":
        return self if other == 0 else Step(">>", (self, to_step(other)))

    def __and__(self, mask: int) -> "Step":
        return Step("&", (self, to_step(mask)))

    def extract_sign(self) -> "Step":
        """Return a step that is -1 if this one is negative, and otherwise 1."""
        return (self >> _MAX_SHIFT) * 2 + 1

    def extract_low_bits(self, bit_count: int) -> "Step":
        """Return a step for the `bit_count` least significant bits of this one."""
        return self & ((1 << bit_count) - 1)

    def clamp(self, low: int, high: int) -> "Step":
        """Return a step limited to `low..high`; this step itself if it is already in that range."""
        if low <= self.low and self.high <= high:
            return self
        clamped_low = max(low, min(self.low, high))
        clamped_high = min(high, max(self.high, low))
        return Step("clamp", (self,), (clamped_low, clamped_high))

    def _compute_bounds(self) -> tuple[int, int]:
        """Return the minimum and maximum result. Raise `ValueError` if the step is malformed."""
        ranges = [(operand.low, operand.high) for operand in self.operands]
        match self.operation, ranges:
            case "constant", []:
                return self.data[0], self.data[0]
            case "input", []:
                return INT16_MIN, INT16_MAX
            case "clamp", [_]:
                return self.data[0], self.data[1]
            case "replace", [(low, high)] if len(self.data) == 2:
                return min(low, self.data[1]), max(high, self.data[1])
            case "part", [(low, high)] if 0 <= self.data[0] < self.operands[0].vector_size:
                return low, high
            case "classes", [_, _, *_]:
                return min(low for low, _ in ranges), max(high for _, high in ranges)
            case "+", [_, *_]:
                return _compute_sum_bounds(ranges)
            case "&", [_, (low, high)] if low >= 0:
                return 0, high
            case "*", [left, right]:
                products = [x * y for x, y in itertools.product(left, right)]
                is_square = self.operands[0] is self.operands[1]
                return (0 if is_square else min(products)), max(products)
            case ">>", [left, right] if 0 <= right[0] <= right[1] <= _MAX_SHIFT:
                shifted = [value >> shift for value, shift in itertools.product(left, right)]
                return min(shifted), max(shifted)
            case "quotient", [(low, high), (min_divisor, max_divisor)]:
                bits = self.data[0]
                if low >= 0 and min_divisor > 0 and 0 <= bits <= _MAX_QUOTIENT_FRACTION_BITS:
                    _check_overflow([2 * high, 2 * max_divisor])  # long division doubles both
                    return (low << bits) // max_divisor, (high << bits) // min_divisor
            case "lookup", [(low, high)]:
                if low >= 0 and high < len(self.data) and min(self.data) >= 0:
                    return min(self.data), max(self.data)
            case "forest", [_, *_] if all(isinstance(tree, Split) for tree in self.data):
                return _compute_forest_bounds(self.data, ranges)
        raise ValueError(f"invalid {self.operation!r} step: unknown operation or wrong operands")


def to_step(value: Step | int) -> Step:
    """Return `value`, wrapped in a constant step if it is an integer."""
    return value if isinstance(value, Step) else Step("constant", data=(int(value),))


def sum_steps(terms: Iterable[Step | int]) -> Step:
    """Return a step for the sum of `terms`, omitting integers that are 0."""
    operands = tuple(to_step(term) for term in terms if term != 0)
    if not operands:
        return to_step(0)
    if len(operands) == 1:
        return operands[0]
    return Step("+", operands)


def build_lookup(table: Sequence[int], index: Step) -> Step:
    """Return a step for `table[index]`. The stored table is offset to be non-negative."""
    entries = [int(entry) for entry in table]
    offset = min(0, *entries)
    return Step("lookup", (index,), tuple(entry - offset for entry in entries)) + offset


@dataclass(frozen=True)
class Program:
    """A model in integer arithmetic. The prediction is `result / output_scale`."""

    features: tuple[Feature, ...]
    result: Step
    output_scale: float

    @cached_property
    def steps(self) -> list[Step]:
        """All steps that the result depends on, in topological order."""
        ordered_steps: dict[Step, None] = {}
        pending = [(self.result, False)]
        while pending:
            step, are_operands_done = pending.pop()
            if are_operands_done:
                ordered_steps[step] = None
            elif step not in ordered_steps:
                pending.append((step, True))
                pending.extend((operand, False) for operand in reversed(step.operands))
        return list(ordered_steps)

    @property
    def forests(self) -> list[Step]:
        return [step for step in self.steps if step.operation == "forest"]

    @property
    def unused_features(self) -> set[int]:
        """The indices of the features that no step reads."""
        used_indices = {step.data[0] for step in self.steps if step.operation == "input"}
        return set(range(len(self.features))) - used_indices

    @property
    def results(self) -> tuple[Step, ...]:
        """One step per class if there are more than two classes; otherwise the single result."""
        return self.result.operands if self.result.operation == "classes" else (self.result,)

    def score(self, integer_rows: Any) -> np.ndarray:
        """Evaluate the program, bit-exact with the device.

        Return one integer per row, or one column per class if there are more than two classes.
        """
        rows = np.asarray(integer_rows)
        if rows.ndim != 2 or rows.shape[1] != len(self.features):
            raise InputError(
                f"integer_rows has the shape {rows.shape}; expected rows of "
                f"{len(self.features)} features"
            )
        if not (rows % 1 == 0).all():
            raise InputError(
                "integer_rows must contain only integers; use `predict` for values in natural units"
            )
        columns = clamp_rows(self.features, rows).astype(np.int64).T

        # Free each intermediate array after its last use.
        last_consumers = {}
        for step in self.steps:
            last_consumers.update(dict.fromkeys(step.operands, step))
        values: dict[Step, np.ndarray] = {}
        for step in self.steps:
            operand_values = [values[operand] for operand in step.operands]
            values[step] = _evaluate_step(step, operand_values, columns)
            for operand in set(step.operands):
                if last_consumers[operand] is step:
                    del values[operand]
        return values[self.result].copy()

    def format_listing(self) -> list[Any]:
        """Return the program as the manifest stores it, one item per step.

        An item is the string `operation operand_indices = data`. For a forest it is a list of
        `operation operand_indices`, followed by one string per tree.
        """
        step_indices = {step: index for index, step in enumerate(self.steps)}
        lines: list[Any] = []
        for step in self.steps:
            operand_indices = [str(step_indices[operand]) for operand in step.operands]
            instruction = " ".join([step.operation, *operand_indices])
            if step.operation == "forest":
                lines.append([instruction, *map(format_tree, step.data)])
            elif step.data:
                lines.append(" ".join([instruction, "=", *map(str, step.data)]))
            else:
                lines.append(instruction)
        return lines


def parse_listing(lines: Sequence[Any]) -> Step:
    """Parse the output of `Program.format_listing`, and return the result step."""
    steps: list[Step] = []
    for line in lines:
        step_text, *tree_texts = [line] if isinstance(line, str) else line
        instruction, _, data_text = step_text.partition("=")
        operation, *operand_indices = instruction.split()
        operands = tuple(steps[int(index)] for index in operand_indices)
        data = (*map(int, data_text.split()), *map(parse_tree, tree_texts))
        steps.append(Step(operation, operands, data))
    return steps[-1]


def _evaluate_step(step: Step, operands: list[np.ndarray], columns: np.ndarray) -> np.ndarray:
    match step.operation:
        case "constant":
            return np.broadcast_to(np.int64(step.low), columns.shape[1])
        case "input":
            return columns[step.data[0]]
        case "clamp":
            return np.clip(operands[0], step.low, step.high)
        case "replace":
            return np.where(operands[0] == step.data[0], step.data[1], operands[0])
        case "part":
            return operands[0][:, step.data[0]]
        case "classes":
            return np.column_stack(operands)
        case "+":
            return sum(operands[1:], operands[0])
        case "quotient":
            return (operands[0] << step.data[0]) // operands[1]
        case "lookup":
            return np.array(step.data, np.int64)[operands[0]]
        case "forest":
            return evaluate_forest(step.data, np.array(operands))
    return _BINARY_OPERATIONS[step.operation](*operands)


def _compute_sum_bounds(ranges: Sequence[tuple[int, int]]) -> tuple[int, int]:
    partial_lows = list(itertools.accumulate(low for low, _ in ranges))
    partial_highs = list(itertools.accumulate(high for _, high in ranges))
    _check_overflow(partial_lows + partial_highs)
    return partial_lows[-1], partial_highs[-1]


def _compute_forest_bounds(
    trees: Sequence[Tree], source_ranges: Sequence[tuple[int, int]]
) -> tuple[int, int]:
    # In size mode, the generated code subtracts a threshold from a source.
    for source, threshold in {(split.source, split.threshold) for split in list_splits(trees)}:
        _check_overflow([limit - threshold for limit in source_ranges[source]])
    leaf_arrays = [np.array(list_leaves(tree), object).astype(np.int64) for tree in trees]
    if min(leaves.min() for leaves in leaf_arrays) < 0:
        raise ValueError("invalid 'forest' step: its leaves must not be negative")
    return 0, sum(int(leaves.max()) for leaves in leaf_arrays)


def _check_overflow(values: Sequence[int]) -> None:
    if min(values) < -MAX_SMALL_INT or max(values) > MAX_SMALL_INT:
        raise StepOverflowError(
            "an intermediate value could overflow 31 bits; declare the features with a narrower "
            "range (low, high) or a smaller scale"
        )
