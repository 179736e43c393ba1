"""The result of `predict`, and the functions that the three predictors share."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from capnoguard.data.tables.cells import normalize_name
from capnoguard.data.tables.reader import Table
from capnoguard.data.tables.writer import format_csv
from capnoguard.errors import InputError
from capnoguard.runs import RUN_FILE, Run

# Input name: (minimum, maximum) in natural units. Outside its range there is no estimate.
Ranges = Mapping[str, tuple[float, float]]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Estimates:
    """An input table and the columns that `predict` adds to it."""

    table: Table
    columns: Mapping[str, np.ndarray]  # NaN or "" where a row has no estimate
    simulated: bool  # whether the model was trained on simulated data

    def csv(self) -> str:
        """Return the input and added columns as CSV text.

        An input column that has the name of an added column gets the prefix `input_`.
        """
        added_columns = {name: _convert_to_cells(values) for name, values in self.columns.items()}
        if self.simulated:
            added_columns["simulated_model"] = ["yes"] * len(self.table)
        added_names = {normalize_name(name) for name in added_columns}
        header = []
        for name in self.table.header:
            if normalize_name(name) in added_names:
                header.append(f"input_{name}")
            else:
                header.append(name)
        row_parts = zip(self.table.cells.to_numpy(), *added_columns.values(), strict=True)
        rows = ([*input_cells, *added_cells] for input_cells, *added_cells in row_parts)
        return format_csv([*header, *added_columns], rows)


def _convert_to_cells(values: np.ndarray) -> list[object]:
    """Return `values` as a list, with None for NaN."""
    cells = values.astype(object)
    if values.dtype.kind == "f":
        cells[np.isnan(values)] = None
    return cells.tolist()


def find_out_of_range(rows: np.ndarray, ranges: Ranges) -> np.ndarray:
    """Return a mask of the `rows` in which an input is NaN or outside its range.

    The columns of `rows` are in the order of `ranges`.
    """
    minimums, maximums = np.transpose(list(ranges.values()))
    is_in_range = (minimums <= rows) & (rows <= maximums)
    return ~is_in_range.all(axis=1)


def compute_importances(
    predict: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, reference_row: np.ndarray
) -> np.ndarray:
    """Return the absolute change in `predict` when one input is set to its reference value.

    `rows` and the result have the shape (row, input).
    """
    original_outputs = predict(rows)
    importances = []
    for input_mask in np.eye(len(reference_row), dtype=bool):
        modified_rows = np.where(input_mask, reference_row, rows)
        importances.append(np.abs(predict(modified_rows) - original_outputs))
    return np.transpose(importances)


def log_withheld_rows(table: Table, is_withheld: np.ndarray, reason: str) -> None:
    """Log a warning with the number of withheld rows and the first one's line, if there are any."""
    if not is_withheld.any():
        return
    first_line = table.get_line_number(int(is_withheld.argmax()))
    _log.warning(
        "no estimate for %d of %d rows, first on line %d: %s",
        is_withheld.sum(),
        len(table),
        first_line,
        reason,
    )


@contextmanager
def translate_run_errors(run: Run) -> Iterator[None]:
    """Convert an exception caused by invalid `run.details` into an `InputError`."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{run.folder / RUN_FILE}: corrupt 'details' ({error!r})") from error
