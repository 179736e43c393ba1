"""The floating-point program: what `predict` computes for a model that does arithmetic on values.

The integer program reads 16-bit features, so its arithmetic is limited to a range of values. This
program has no such limit. Trees and encoders remain integer steps, because their comparisons are
exact for any value.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from capnoguard.codegen.features import encode_rows
from capnoguard.codegen.program import Program

MAX_EXPONENT = 87  # exp(87) and exp(-87) are normal float32 values
# The numbers of operands and of data items, for each operation in which both are fixed.
_SIGNATURES = {
    "input": (0, 1),
    "integer": (0, 2),
    "fill": (1, 1),
    "*": (2, 0),
    "/": (2, 0),
    "max": (2, 0),
    "min": (2, 0),
    "exp": (1, 0),
    "log": (1, 0),
    "sqrt": (1, 0),
    "sigmoid": (1, 0),
}


class FloatStep(NamedTuple):
    """One operation. Its `operands` are the indices of earlier steps.

    operation       operands        data
    input                           the feature index
    integer                         the index of a result of the integer steps, and its scale
    fill            value           the replacement for NaN
    sum             terms           the constant, then the weight of each term
    * / max min     left, right
    exp log sqrt    value
    sigmoid         value
    interpolate     value           the x coordinates of the knots, then their y coordinates
    """

    operation: str
    operands: tuple[int, ...] = ()
    data: tuple[float, ...] = ()

    @property
    def knots(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The x and y coordinates of an "interpolate" step."""
        count = len(self.data) // 2
        return self.data[:count], self.data[count:]


@dataclass(frozen=True)
class FloatProgram:
    """A model in floating-point arithmetic.

    Attributes:
        result_indices: The step that gives each output.
        integer_program: The source of the "integer" steps, or None if there are none.
    """

    steps: tuple[FloatStep, ...]
    result_indices: tuple[int, ...]
    integer_program: Program | None

    def validate(self, feature_count: int, result_count: int) -> None:
        """Raise `ValueError` if a step or a result is malformed."""
        integer_count = len(self.integer_program.results) if self.integer_program else 0
        index_limits = {"input": feature_count, "integer": integer_count}
        for index, step in enumerate(self.steps):
            signatures = _SIGNATURES | {
                "sum": (len(step.operands), len(step.operands) + 1),
                "interpolate": (1, 2 * max(1, len(step.data) // 2)),
            }
            is_valid = (
                signatures.get(step.operation) == (len(step.operands), len(step.data))
                and all(0 <= operand < index for operand in step.operands)
                and all(map(math.isfinite, step.data))
            )
            if is_valid and step.operation in index_limits:
                is_valid = step.data[0] in range(index_limits[step.operation])
            if not is_valid:
                raise ValueError(f"invalid {step.operation!r} step at index {index}")
        is_in_range = all(0 <= index < len(self.steps) for index in self.result_indices)
        if len(self.result_indices) != result_count or not is_in_range:
            raise ValueError(f"invalid results {list(self.result_indices)}")

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """Evaluate the program in the dtype of `rows`. Return one column per output."""
        integers = np.empty((len(rows), 0))
        if self.integer_program:
            features = encode_rows(self.integer_program.features, rows)
            integers = self.integer_program.score(features).reshape(len(rows), -1)
        values: list[np.ndarray] = []
        with np.errstate(all="ignore"):
            for step in self.steps:
                operands = [values[index] for index in step.operands]
                values.append(_evaluate_step(step, operands, rows, integers).astype(rows.dtype))
        return np.column_stack([values[index] for index in self.result_indices])

    def format_listing(self) -> list[str]:
        """Return the steps as the manifest stores them: `operation operand_indices = data`."""
        lines = []
        for step in self.steps:
            tokens = [step.operation, *map(str, step.operands)]
            if step.data:
                tokens += ["=", *map(repr, step.data)]
            lines.append(" ".join(tokens))
        return lines


def parse_float_listing(lines: Sequence[str]) -> tuple[FloatStep, ...]:
    """Parse the output of `FloatProgram.format_listing`."""
    steps = []
    for line in lines:
        instruction, _, data_text = line.partition("=")
        operation, *operands = instruction.split()
        data = tuple(map(float, data_text.split()))
        steps.append(FloatStep(operation, tuple(map(int, operands)), data))
    return tuple(steps)


def _evaluate_step(
    step: FloatStep, operands: list[np.ndarray], rows: np.ndarray, integers: np.ndarray
) -> Any:
    match step.operation:
        case "input":
            return rows[:, int(step.data[0])]
        case "integer":
            return integers[:, int(step.data[0])] / step.data[1]
        case "fill":
            return np.where(np.isnan(operands[0]), step.data[0], operands[0])
        case "sum":
            total = np.full(len(rows), step.data[0], rows.dtype)
            for operand, weight in zip(operands, step.data[1:], strict=True):
                total += operand * weight
            return total
        case "exp":
            return np.exp(np.minimum(operands[0], MAX_EXPONENT))
        case "sigmoid":
            return 1 / (1 + np.exp(np.minimum(-operands[0], MAX_EXPONENT)))
        case "interpolate":
            return np.interp(operands[0], *step.knots)
    functions: dict[str, np.ufunc] = {
        "*": np.multiply,
        "/": np.divide,
        "max": np.maximum,
        "min": np.minimum,
        "log": np.log,
        "sqrt": np.sqrt,
    }
    return functions[step.operation](*operands)
