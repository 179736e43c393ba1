"""Read an estimator's training rows from a table file."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np

from capnoguard.codegen.estimator_adapter import EstimatorAdapter
from capnoguard.data.tables.cells import MISSING_VALUE_MARKERS, is_blank, is_number, normalize_name
from capnoguard.data.tables.reader import BOOLEAN_PATTERN, Column, Table
from capnoguard.errors import InputError

_NUMBER_WITH_UNIT = re.compile(r"-?[\d.,]+ [a-z/]{1,6}")


def read_training_rows(path: Path, adapter: EstimatorAdapter) -> tuple[list[str], np.ndarray]:
    """Return the names of the estimator's columns in the file `path`, and their rows.

    A blank cell is NaN, unless the estimator knows the empty string in that column. An all-blank
    row is skipped, and other columns are ignored.

    Raise `InputError` if a column is missing or ambiguous, or has an invalid value.
    """
    is_text_column = [bool(column.label_codes) for column in adapter.columns]
    if adapter.feature_names:
        normalized_names = {normalize_name(name) for name in adapter.feature_names}
        table = Table(path, lambda name: normalize_name(name) in normalized_names)
        names = adapter.match_header(table.header)
    else:
        table = Table(path, _is_plausible_name)
        names = _select_columns_by_position(path, table, adapter.feature_count, any(is_text_column))

    columns = {}
    indices = _find_column_indices(path, table, names)
    for name, index, is_text in zip(names, indices, is_text_column, strict=True):
        column_type = "text" if is_text else _detect_column_type(table.cells[index])
        columns[index] = Column(name, column_type, allow_blank=True)
    table.read_columns(columns)
    rows = np.column_stack([table[name] for name in names])
    if rows.dtype == object:
        is_blank_missing = ["" not in column.label_codes for column in adapter.columns]
        rows = np.where((rows == "") & is_blank_missing, np.nan, rows)
    is_present = rows == rows  # False for NaN; np.isnan rejects an array with strings
    return names, rows[is_present.any(axis=1)]


def _select_columns_by_position(
    path: Path, table: Table, feature_count: int, include_text: bool
) -> list[str]:
    """Return the column names for an estimator that was fitted without names."""
    header_names = [name for name in table.header if name]
    pandas_default_names = [str(index) for index in range(len(header_names))]
    has_default_names = len(header_names) > 1 and header_names == pandas_default_names
    has_header = has_default_names or any(_is_plausible_name(name) for name in header_names)
    if not has_header or len(set(header_names)) < len(header_names):
        raise InputError(f"{path}: the first row must be a header with unique column names")

    names = [
        name
        for index, name in enumerate(table.header)
        if name and (include_text or _detect_column_type(table.cells[index]) != "text")
    ]
    if len(names) != feature_count:
        description = "columns" if include_text else "numeric columns"
        raise InputError(
            f"{path}: has {len(names)} {description}, but the estimator was fitted on "
            f"{feature_count} unnamed columns; supply exactly those, in the same order"
        )
    return names


def _find_column_indices(path: Path, table: Table, names: list[str]) -> list[int]:
    """Return the index of each of `names`. An exact match precedes a normalized match."""
    indices_by_name = {name: index for index, name in enumerate(table.header)}
    inexact_columns = [Column(name) for name in names if table.header.count(name) != 1]
    for index, column in table.find_columns(inexact_columns).items():
        indices_by_name[column.name] = index
    indices = [indices_by_name[name] for name in names if name in indices_by_name]
    if len(set(indices)) < len(names):
        raise InputError(
            f"{path}: two of the estimator's features match the same column; spell the header "
            f"exactly as in fitting: {', '.join(names)}"
        )
    return indices


def _is_plausible_name(cell: str) -> bool:
    return (cell[:1].isalpha() or cell[:1] == "_") and not is_blank(cell)


def _detect_column_type(cells: Iterable[str]) -> Literal["number", "yes_no", "text"]:
    """Classify a column. Values such as `12 mg` count as numbers, so they cause an error."""
    values = {cell.strip().lower() for cell in cells} - MISSING_VALUE_MARKERS
    if any(map(is_number, values)) or all(map(_NUMBER_WITH_UNIT.fullmatch, values)):
        return "number"
    if all(map(BOOLEAN_PATTERN.fullmatch, values)):
        return "yes_no"
    return "text"
