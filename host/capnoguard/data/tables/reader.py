"""Read tables with named, typed and range-checked columns."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from capnoguard.data.tables.cells import (
    ErrorFactory,
    detect_decimal_mark,
    find_column_indices,
    is_number,
    normalize_name,
    normalize_number,
    parse_cells,
    parse_numbers,
    quote_text,
)
from capnoguard.data.tables.datetimes import DatetimeParser
from capnoguard.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

MAX_TABLE_BYTES = 200 << 20
MAX_TABLE_ROWS = 1_000_000
BOOLEAN_PATTERN = re.compile(
    r"(?P<true>yes|y|true|1(?:[.,]0)?)|no|n|false|0(?:[.,]0)?", re.IGNORECASE
)

_NUMERIC_KINDS = ("number", "asa", "laboratory")
_SUMMARY_ROW_LABELS = ("total", "totals", "sum", "mean", "average")
_MAX_LISTED_NAMES = 20
_ROMAN_NUMERALS = {"I": "1", "II": "2", "III": "3", "IV": "4", "V": "5", "VI": "6"}
# A final E marks an emergency.
_ASA_CLASS_PATTERN = re.compile(r"^\s*(?:ASA)?\s*(I{1,3}|IV|VI?|[1-6])[ -]?E?\s*$", re.IGNORECASE)
_INEQUALITY_PATTERN = re.compile(r"^\s*([<>≤≥]=?)(?=\s*\d)")
_STRICT_INEQUALITY_OFFSETS = {">": 1e-6, "<": -1e-6}


@dataclass(frozen=True)
class Column:
    """The name, type and valid range of a column.

    A "text" column is read as an array of str, with "" for a blank. Every other kind is read as
    floats, with NaN for a blank:

    - "yes_no" is 1 or 0;
    - "datetime" is seconds since 1970;
    - "asa" is an ASA physical status class, which may be written as `III` or `2E`;
    - "laboratory" is a number that may be censored: `>90` is read as just above 90.
    """

    name: str
    kind: Literal["number", "text", "yes_no", "datetime", "asa", "laboratory"] = "number"
    required: bool = True  # whether the header must have it
    aliases: Sequence[str] = ()
    low: float = -np.inf  # the inclusive range of valid values
    high: float = np.inf
    allow_blank: bool = False
    integer: bool = False


class Table:
    """A table in memory. After `read_columns`, `table[name]` is the array of a column's values.

    `header` lists the column names as written. `cells` is the file's text, labelled by line number
    and column index; `read_columns` converts the numbers that it reads there to decimal points.
    """

    def __init__(self, path: Path, is_known_name: Callable[[str], bool]) -> None:
        """Read `path`. The header is the first row with the most names that are known."""
        # This imports pandas, which is slow, and commands that only write tables do not need it.
        from capnoguard.data.tables.sheets import open_sheet

        self._sheet = open_sheet(path, is_known_name, MAX_TABLE_BYTES)
        head_rows = self._sheet.head_rows
        scores = [(sum(map(is_known_name, row)), bool(row)) for row in head_rows]
        header_index = scores.index(max(scores))
        self._header_line_number = header_index + 1
        self.header = [" ".join(name.split()) for name in head_rows[header_index]]
        self.cells = self._read_cells(path, self._sheet.find_next_row(header_index))
        self._check_no_summary_row()
        self._values: dict[str, np.ndarray] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        return self._values[name]

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def __len__(self) -> int:
        return len(self.cells)

    def get_line_number(self, row_index: int) -> int:
        """Return the line of the file on which a row starts, counting from 1."""
        return int(self.cells.index[row_index])

    def make_error(self, row_index: int, column_name: str | None, cause: str) -> InputError:
        """Return an error for a row or a cell, with a hint if the row does not look like data."""
        row = self.cells.iloc[row_index].tolist()
        has_only_first_cell = len(row) > 2 and not "".join(row[1:]).strip()
        if has_only_first_cell:
            cause += f"; if {quote_text(row[0])} is a note and not a row of data, delete it"
        elif row_index == 0 and not any(map(is_number, row)):
            cause += "; if this row holds units, delete it and put them in the column names"
        return self._sheet.make_error(self.get_line_number(row_index), column_name, cause)

    def find_columns(self, columns: Sequence[Column]) -> dict[int, Column]:
        """Return those of `columns` that the header has, by index.

        Raise `InputError` if a required column is missing, or if a column appears twice.
        """
        found = {}
        missing_names = []
        duplicate_names = []
        for column in columns:
            indices = find_column_indices(self.header, (column.name, *column.aliases))
            if len(indices) > 1:
                duplicate_names.append(column.name)
            elif indices:
                found[indices[0]] = column
            elif column.required:
                missing_names.append(column.name)
        if missing_names:
            header_names = [quote_text(name) for name in self.header[:_MAX_LISTED_NAMES] if name]
            cause = (
                f"no column {', '.join(missing_names)}; the header has {', '.join(header_names)}"
            )
            raise self._sheet.make_error(self._header_line_number, None, cause)
        if duplicate_names:
            cause = f"more than one column is named {duplicate_names[0]}"
            raise self._sheet.make_error(self._header_line_number, None, cause)
        return found

    def read_columns(self, columns: Mapping[int, Column], allow_empty: bool = False) -> None:
        """Parse and validate `columns`, given by index. Without `allow_empty`, require a row."""
        if len(self) == 0 and not allow_empty:
            raise InputError(f"{self._sheet.name}: has a header but no rows")
        numeric_indices = [index for index in columns if columns[index].kind in _NUMERIC_KINDS]
        numeric_cells = chain.from_iterable(self.cells[index] for index in numeric_indices)
        decimal_mark = detect_decimal_mark(numeric_cells, self._sheet.default_decimal_mark)
        for index, column in columns.items():
            self._values[column.name] = self._read_column(column, self.cells[index], decimal_mark)
        if decimal_mark == ",":
            for index in numeric_indices:
                numbers = map(normalize_number, self.cells[index])
                self.cells[index] = [number.replace(",", ".") for number in numbers]

    def _read_cells(self, path: Path, first_row: int) -> "pd.DataFrame":
        """Read the rows below the header as text."""
        import pandas as pd

        from capnoguard.data.tables.sheets import MAX_CELLS

        column_count = len(self.header)
        max_rows = min(MAX_TABLE_ROWS, MAX_CELLS // column_count)
        frames = [pd.DataFrame(columns=range(column_count))]
        for frame in self._sheet.read_frames(first_row, range(column_count + 1)):
            self._sheet.check_overflow_column(frame.pop(column_count), str.strip)
            row_texts = pd.Series(map("".join, frame.to_numpy().tolist()), frame.index, object)
            is_undecodable = row_texts.str.contains("\N{REPLACEMENT CHARACTER}", regex=False)
            if is_undecodable.any():
                cause = "not UTF-8 text; save the file as CSV UTF-8"
                raise self._sheet.make_error(is_undecodable.idxmax(), None, cause)
            # Skip rows without a letter or digit: empty rows, horizontal rules and code fences.
            frames.append(frame[row_texts.str.contains(r"\w")])
            if sum(map(len, frames)) > max_rows:
                raise InputError(
                    f"{path}: more than the limit of {MAX_TABLE_ROWS:,} rows or {MAX_CELLS:,} cells"
                )
        return pd.concat(frames)

    def _check_no_summary_row(self) -> None:
        if len(self) == 0:
            return
        label = self.cells.iat[-1, 0]
        if normalize_name(label) in _SUMMARY_ROW_LABELS:
            cause = f"{quote_text(label)} marks a summary row; delete it"
            raise self._sheet.make_error(self.get_line_number(-1), None, cause)

    def _read_column(self, column: Column, cells: "pd.Series", decimal_mark: str) -> np.ndarray:
        """Parse one column, and raise `InputError` for a value that `column` does not allow."""

        def make_cell_error(row_index: int, cause: str) -> InputError:
            return self.make_error(row_index, column.name, cause)

        def reject_cells(is_invalid: np.ndarray, cause: str) -> None:
            if is_invalid.any():
                row_index = int(is_invalid.argmax())
                cell = cells.iat[row_index]
                description = quote_text(cell) if cell.strip() else "a blank cell"
                raise make_cell_error(row_index, f"{description} {cause}")

        values = _parse_column(column, cells, make_cell_error, decimal_mark)
        if not column.allow_blank:
            is_missing = values == "" if column.kind == "text" else np.isnan(values)
            reject_cells(is_missing, "is not allowed; a value is required")
        if column.kind == "text":
            return values
        reject_cells(
            values < column.low,
            f"is below the lowest plausible value, {column.low:g}; check the unit",
        )
        reject_cells(
            values > column.high,
            f"is above the highest plausible value, {column.high:g}; check the unit",
        )
        if column.integer:
            reject_cells(values % 1 > 0, "is not an integer")
        return values


def read_table(path: str | Path, columns: Sequence[Column], *, allow_empty: bool = False) -> Table:
    """Read `columns` from a text file or a workbook. Raise `InputError` if it is invalid."""
    known_keys = collect_name_keys(columns)
    table = Table(Path(path), lambda name: normalize_name(name) in known_keys)
    table.read_columns(table.find_columns(columns), allow_empty)
    return table


def collect_name_keys(columns: Iterable[Column]) -> set[str]:
    """Return the normalized names and aliases of `columns`."""
    keys = set()
    for column in columns:
        keys.add(normalize_name(column.name))
        keys.update(map(normalize_name, column.aliases))
    return keys


def _parse_column(
    column: Column, cells: "pd.Series", make_error: ErrorFactory, decimal_mark: str
) -> np.ndarray:
    """Convert `cells` to values, according to `column.kind`."""
    offsets = 0.0
    match column.kind:
        case "text":
            return np.array([unicodedata.normalize("NFC", cell.strip()) for cell in cells], object)
        case "yes_no":
            return parse_cells(cells, make_error, _parse_boolean)
        case "datetime":
            return parse_cells(cells, make_error, DatetimeParser(cells).parse_seconds)
        case "asa":
            cells = cells.str.replace(_ASA_CLASS_PATTERN, _format_asa_class, regex=True)
        case "laboratory":
            inequalities = cells.str.extract(_INEQUALITY_PATTERN)[0]
            offsets = inequalities.map(_STRICT_INEQUALITY_OFFSETS).fillna(0).to_numpy()
            cells = cells.str.replace(_INEQUALITY_PATTERN, "", regex=True)
    percent_scale = 1 if "percent" in normalize_name(column.name) else 0.01
    return parse_numbers(cells.tolist(), make_error, decimal_mark, percent_scale) + offsets


def _format_asa_class(match: re.Match[str]) -> str:
    """Return a matched ASA class as a digit."""
    numeral = match[1].upper()
    return _ROMAN_NUMERALS.get(numeral, numeral)


def _parse_boolean(cell: str) -> float:
    match = BOOLEAN_PATTERN.fullmatch(cell)
    if not match:
        raise ValueError("is neither yes nor no")
    return 1.0 if match["true"] else 0.0
