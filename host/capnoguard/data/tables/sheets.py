"""Split a text file or a workbook into cells.

A `Sheet` offers the first rows as lists, so that the caller can locate the header. It then reads
the chosen columns below the header as pandas frames.
"""

import csv
import io
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from capnoguard.data.input_files import read_text_blocks
from capnoguard.data.tables.cells import MISSING_VALUE_MARKERS, is_number, quote_text
from capnoguard.data.tables.workbooks import WORKBOOK_SUFFIXES, read_workbook
from capnoguard.errors import InputError

MAX_CELLS = 10_000_000
DELIMITERS = "\t;|,"
_HEAD_LINE_COUNT = 280  # up to 200 lines above a header, and a sample of the data below it
_SAMPLE_ROW_COUNT = 40
_MAX_HEAD_RECORD_LINES = 3  # a quoted column name may contain line breaks
_UNCLOSED_QUOTE = "a quote opens here and is not closed within the row"


class Sheet(ABC):
    """One table's cells, with no assumption about where its header is."""

    def __init__(self, name: str, head_rows: list[list[str]], delimiter: str) -> None:
        self.name = name  # the file, and the sheet of a workbook, for messages
        self.head_rows = head_rows  # one per line at the top, without trailing empty cells
        self.delimiter = delimiter  # empty for a workbook
        self.default_decimal_mark = "," if delimiter == ";" else "."
        nonempty_rows = [row for row in head_rows if row]
        lower_rows = nonempty_rows[len(nonempty_rows) // 2 :]
        self.sample_rows = lower_rows[-_SAMPLE_ROW_COUNT:]  # far enough down to be data

    @abstractmethod
    def find_next_row(self, row_index: int) -> int:
        """Return the index in `head_rows` of the row that follows row `row_index`."""

    @abstractmethod
    def read_frames(
        self, first_row: int, column_indices: Sequence[int], decimal_mark: str | None = None
    ) -> Iterator[pd.DataFrame]:
        """Yield the columns from row `first_row` on, labelled by line number and column index.

        The cells are text. If `decimal_mark` is given, a numeric column may come already parsed.
        """

    def make_error(self, line_number: int, column_name: str | None, cause: str) -> InputError:
        """Return an error that names the sheet, the line and, if given, the column."""
        location = f"{self.name}, line {line_number}"
        if column_name is not None:
            printable_name = column_name if column_name.isprintable() else repr(column_name)
            location += f", column {printable_name}"
        return InputError(f"{location}: {cause}")

    def check_overflow_column(self, cells: pd.Series, is_data: Callable[[str], object]) -> None:
        """Reject data in `cells`, the column after the last one, as the sign of a shifted row."""
        for line_number, cell in cells[cells.notna() & (cells != "")].items():
            if is_data(str(cell)):
                cause = f"more cells than the {cells.name} columns"
                if self.delimiter:
                    cause += f"; look for an extra {self.delimiter!r}"
                raise self.make_error(line_number, None, cause)


class WorkbookSheet(Sheet):
    """One sheet of a workbook, held in memory."""

    def __init__(self, name: str, rows: list[list[str]]) -> None:
        super().__init__(name, [_trim_row(row) for row in rows[:_HEAD_LINE_COUNT]], delimiter="")
        self._rows = rows

    def find_next_row(self, row_index: int) -> int:
        return row_index + 1

    def read_frames(
        self, first_row: int, column_indices: Sequence[int], decimal_mark: str | None = None
    ) -> Iterator[pd.DataFrame]:
        cells = []
        for row in self._rows[first_row:]:
            cells.append([row[index] if index < len(row) else "" for index in column_indices])
        line_numbers = range(first_row + 1, len(self._rows) + 1)
        yield pd.DataFrame(cells, line_numbers, list(column_indices), object)


class TextSheet(Sheet):
    """A delimited text file, which is streamed and can be read once."""

    def __init__(self, name: str, head_text: str, blocks: Iterator[str], delimiter: str) -> None:
        super().__init__(name, _split_head(head_text, delimiter), delimiter)
        self.head_text = head_text
        self.text_blocks = blocks  # the complete file, starting with `head_text`

    def find_next_row(self, row_index: int) -> int:
        quoted_line_breaks = "".join(self.head_rows[row_index]).count("\n")
        return row_index + 1 + quoted_line_breaks

    def read_frames(
        self, first_row: int, column_indices: Sequence[int], decimal_mark: str | None = None
    ) -> Iterator[pd.DataFrame]:
        first_block = next(self.text_blocks, "")
        below_header = first_block.split("\n", first_row)[first_row:]
        blocks = filter(None, chain(below_header, self.text_blocks))
        first_line = first_row + 1
        for text in blocks:
            if '"' in text and text.count('"') % 2:  # a quoted cell may continue in the next block
                text += next(blocks, "")
            line_count = text.count("\n")
            if not text.endswith("\n"):
                line_count += 1
            if line_count * max(column_indices) > 2 * MAX_CELLS:
                cause = f"empty rows from here on exceed the limit of {MAX_CELLS:,} cells"
                raise self.make_error(first_line, None, cause)
            line_numbers = range(first_line, first_line + line_count)
            yield self._parse_block(text, line_numbers, column_indices, decimal_mark)
            first_line += line_count

    def _parse_block(
        self,
        text: str,
        line_numbers: range,
        column_indices: Sequence[int],
        decimal_mark: str | None,
    ) -> pd.DataFrame:
        """Parse one block of lines into a frame, indexed by the line on which each row starts."""
        last_column = max(column_indices)
        header = self.delimiter.join(map(str, range(last_column + 1)))  # pads the short rows
        try:
            frame = pd.read_csv(
                io.BytesIO(f"{header}\n{text}".encode()),
                usecols=column_indices,
                **self._build_csv_options(decimal_mark),
            )
        except pd.errors.ParserError as error:
            match = re.search(r"starting at row (\d+)", str(error))
            if match:
                line_number = line_numbers[int(match[1]) - 1]
                raise self.make_error(line_number, None, _UNCLOSED_QUOTE) from error
            raise self.make_error(line_numbers[0], None, str(error)) from error

        if len(frame) == len(line_numbers):
            frame.index = line_numbers
        else:
            frame.index = self._find_record_lines(text, line_numbers, last_column)[: len(frame)]
        if decimal_mark and last_column > 1 and frame.iloc[:, 0].hasnans:
            # With several columns, empty cells are missing values, but an empty line is not a row.
            has_text = np.array([bool(line.strip()) for line in text.split("\n")])
            frame = frame[has_text[frame.index - line_numbers[0]]]
        return frame.rename(columns=int)

    def _build_csv_options(self, decimal_mark: str | None) -> dict[str, Any]:
        """Return the options for `read_csv`. Numbers are parsed only if `decimal_mark` is given."""
        options = {
            "sep": r"\s+" if self.delimiter == " " else self.delimiter,
            "skipinitialspace": True,
            "index_col": False,
            "skip_blank_lines": False,
            "keep_default_na": False,
            "low_memory": False,
        }
        if decimal_mark is None:
            return options | {"dtype": object, "na_filter": False}
        if self.delimiter == ",":
            decimal_mark = "."  # a number with a decimal comma is quoted, and stays text
        return options | {"decimal": decimal_mark, "na_values": [*MISSING_VALUE_MARKERS, "NaN"]}

    def _find_record_lines(self, text: str, line_numbers: range, column_count: int) -> list[int]:
        """Return the file line number of each CSV record in `text`, which pandas does not report.

        Raise `InputError` if an unclosed quote spans complete rows of `column_count` columns.
        """
        lines = text.split("\n")
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        offsets = [0]
        try:
            for _ in reader:
                record_lines = [line for line in lines[offsets[-1] : reader.line_num] if line]
                cell_counts = [line.count(self.delimiter) + 1 for line in record_lines]
                if len(record_lines) > 1 and min(cell_counts) >= column_count:
                    raise self.make_error(line_numbers[offsets[-1]], None, _UNCLOSED_QUOTE)
                offsets.append(reader.line_num)
        except csv.Error as error:
            raise self.make_error(line_numbers[offsets[-1]], None, _UNCLOSED_QUOTE) from error
        return [line_numbers[0] + offset for offset in offsets]


class _SheetScore(NamedTuple):
    """The evidence that a candidate sheet is the table, in order of importance."""

    structure: int  # 2 if it looks like a table; 1 if only spaces split it into numbers; else 0
    known_name_count: int
    number_count: int


def open_sheet(
    path: Path, is_known_name: Callable[[str], bool], max_bytes: int, delimiters: str = DELIMITERS
) -> Sheet:
    """Open the workbook's sheet, or split the text by the delimiter, that best fits a table.

    `is_known_name` recognizes the expected column names. `max_bytes` limits the size of text.
    """
    candidates: list[Sheet] = []
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        for title, rows in read_workbook(path, MAX_CELLS).items():
            candidates.append(WorkbookSheet(f"{path}, sheet {quote_text(title)}", rows))
    else:
        blocks = read_text_blocks(path, max_bytes)
        head_text = "".join(islice(blocks, 2))  # an unterminated last line is a separate block
        all_blocks = chain([head_text], blocks)
        for delimiter in delimiters:
            if delimiter in head_text or delimiter == "\t":  # a tab also serves a single column
                candidates.append(TextSheet(str(path), head_text, all_blocks, delimiter))

    scores = {
        sheet: _score_sheet(sheet, is_known_name) for sheet in candidates if sheet.sample_rows
    }
    if not scores:
        raise InputError(f"{path}: the file is empty")
    best, *others = sorted(scores, key=scores.__getitem__, reverse=True)
    if isinstance(best, WorkbookSheet) and others and _is_tie(scores[best], scores[others[0]]):
        raise InputError(
            f"{best.name} and {others[0].name} could each be the table; keep one in the workbook"
        )
    return best


def _is_tie(first: _SheetScore, second: _SheetScore) -> bool:
    """Return whether both sheets could be the table, whatever their sizes."""
    evidence = (first.structure, first.known_name_count)
    return any(evidence) and evidence == (second.structure, second.known_name_count)


def _score_sheet(sheet: Sheet, is_known_name: Callable[[str], bool]) -> _SheetScore:
    sample_size = len(sheet.sample_rows)
    number_count = sum(map(is_number, chain.from_iterable(sheet.sample_rows)))
    if sheet.delimiter == " ":
        return _SheetScore(1 if number_count >= sample_size else 0, 0, 0)
    min_header_width = 0
    if sheet.delimiter:  # a line with fewer cells than the data is not its header
        min_header_width = median_low(map(len, sheet.sample_rows))
    header_candidates = [row for row in sheet.head_rows if len(row) >= min_header_width]
    known_name_count = max(sum(map(is_known_name, row)) for row in header_candidates)
    is_table = number_count > sample_size // 2 or known_name_count > 1
    return _SheetScore(2 if is_table else 0, known_name_count, number_count)


def _split_head(text: str, delimiter: str) -> list[list[str]]:
    """Return the record that starts on each of the first lines.

    Each has its own CSV reader, so that an unclosed quote in a title affects no other line.
    """
    max_line_chars = csv.field_size_limit() // (_MAX_HEAD_RECORD_LINES + 1)
    lines = []
    for line in islice(io.StringIO(text), _HEAD_LINE_COUNT):
        lines.append(line.removeprefix("# ")[:max_line_chars])
    rows = []
    for index in range(len(lines)):
        record_lines = lines[index : index + _MAX_HEAD_RECORD_LINES]
        reader = csv.reader(record_lines, delimiter=delimiter, skipinitialspace=True)
        rows.append(_trim_row(next(reader)))
    return rows


def _trim_row(row: list[str]) -> list[str]:
    """Strip spaces and tabs from each cell, and remove trailing empty cells."""
    cells = [cell.strip(" \t") for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells
