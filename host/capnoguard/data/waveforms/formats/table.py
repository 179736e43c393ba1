"""Parse the rows of a recording that is stored as a table: delimited text, or a workbook."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd

from capnoguard.data.tables.cells import (
    detect_decimal_mark,
    find_column_indices,
    is_number,
    parse_cells,
    parse_numbers,
)
from capnoguard.data.tables.datetimes import ElapsedTimeParser
from capnoguard.data.tables.sheets import Sheet, TextSheet
from capnoguard.data.waveforms.formats.table_header import get_sample_columns
from capnoguard.data.waveforms.formats.table_time import (
    convert_unitless_times,
    find_time_column,
    get_seconds_per_unit,
)
from capnoguard.data.waveforms.source import Channel, Chunk
from capnoguard.errors import InputError

MAX_RECORDING_BYTES = 4096 << 20
_COMMENT_PATTERN = re.compile(r"^#(?![A-Z]).*", re.MULTILINE)  # but not a spreadsheet's #DIV/0!
_DOUBLE_SPACING_PROBE_ROWS = 40
_TIME_FORMAT_PROBE_CELLS = 1000


class SampleReader:
    """Parses the data rows of a sheet."""

    def __init__(self, sheet: Sheet, channels: Sequence[Channel], first_data_row: int) -> None:
        self._sheet = sheet
        self._channels = channels
        self._first_data_row = first_data_row
        self._time_parser = ElapsedTimeParser()
        self._decimal_mark = sheet.default_decimal_mark

    def read_chunks(self, indices: Sequence[int], with_timestamps: bool) -> Iterator[Chunk]:
        """Yield the values in the columns `indices` and, if requested, their timestamps."""
        time_indices = self._find_time_columns(indices) if with_timestamps else []
        for frame in self._read_frames(time_indices, indices):
            yield self._parse_frame(frame, time_indices, indices)

    def _read_frames(
        self, time_indices: Sequence[int], indices: Sequence[int], other_indices: Sequence[int] = ()
    ) -> Iterator[pd.DataFrame]:
        """Return the data rows, with the columns that `_parse_frame` needs and `other_indices`."""
        sheet = self._sheet
        self._check_not_double_spaced()
        numeric_indices = [*time_indices[:1], *indices]
        self._decimal_mark = self._detect_decimal_mark(numeric_indices)
        if isinstance(sheet, TextSheet):
            sheet.text_blocks = _strip_comments_and_footer(
                sheet.text_blocks, sheet.delimiter, max(numeric_indices)
            )
        overflow_index = len(self._channels)
        all_indices = sorted({*time_indices, *indices, *other_indices, overflow_index})
        return sheet.read_frames(self._first_data_row, all_indices, self._decimal_mark)

    def _parse_frame(
        self, frame: pd.DataFrame, time_indices: Sequence[int], indices: Sequence[int]
    ) -> Chunk:
        overflow_cells = frame[len(self._channels)]
        self._sheet.check_overflow_column(overflow_cells, is_number)  # text is a comment
        timestamps_s: np.ndarray | float = np.nan
        if time_indices:
            time_columns = [frame[index] for index in time_indices]
            timestamps_s = self._parse_timestamps(self._decimal_mark, *time_columns)
        values = [self._parse_values(frame[index], self._decimal_mark) for index in indices]
        return Chunk(values, timestamps_s, frame.index.to_numpy())

    def _check_not_double_spaced(self) -> None:
        """Reject a single column with alternate empty lines, which would be missing samples."""
        rows = self._sheet.head_rows
        if len(self._channels) != 1 or len(rows) <= _DOUBLE_SPACING_PROBE_ROWS:
            return
        is_empty = [not row for row in rows[-_DOUBLE_SPACING_PROBE_ROWS:]]
        if all(first != second for first, second in pairwise(is_empty)):
            raise InputError(
                f"{self._sheet.name}: every other line is empty; delete those lines, "
                "because each counts as a missing sample"
            )

    def _find_time_columns(self, value_indices: Sequence[int]) -> list[int]:
        """Return the index of the time column, followed by that of any separate date column."""
        sample_columns = get_sample_columns(self._sheet)
        time_index = find_time_column(self._channels, sample_columns, value_indices)
        if time_index is None:
            raise InputError(
                f"{self._sheet.name}: no time column, such as time_s; give --rate, in Hz"
            )
        date_indices = find_column_indices([channel.name for channel in self._channels], ["date"])
        if date_indices and date_indices[0] not in (time_index, *value_indices):
            return [time_index, date_indices[0]]
        return [time_index]

    def _detect_decimal_mark(self, indices: Sequence[int]) -> str:
        cells = []
        for index in indices:
            cells += [row[index] for row in self._sheet.sample_rows if index < len(row)]
        return detect_decimal_mark(cells, self._sheet.default_decimal_mark)

    def _parse_values(self, cells: pd.Series, default_mark: str) -> np.ndarray:
        texts = _get_unparsed_cells(cells)
        if not texts:
            return cells.to_numpy(float)
        percent_scale = 1 if self._channels[cells.name].find_units(["percent"]) else np.nan
        decimal_mark = detect_decimal_mark(texts, default_mark)
        return parse_numbers(texts, partial(self._make_error, cells), decimal_mark, percent_scale)

    def _parse_timestamps(
        self, decimal_mark: str, cells: pd.Series, date_cells: pd.Series | None = None
    ) -> np.ndarray:
        """Parse a time column, of numbers or clock times, as seconds from any origin."""
        texts = _get_unparsed_cells(cells)
        colon_count = max((text.count(":") for text in texts[:_TIME_FORMAT_PROBE_CELLS]), default=0)
        if colon_count == 0:
            times = self._parse_values(cells, decimal_mark)
            seconds_per_unit = get_seconds_per_unit(self._channels[cells.name])
            if seconds_per_unit is not None:
                return times * seconds_per_unit
        else:
            if colon_count > 1 and date_cells is not None:
                texts = _prepend_dates(texts, _get_unparsed_cells(date_cells))
            make_error = partial(self._make_error, cells)
            times = parse_cells(texts, make_error, self._time_parser.parse_seconds)
        return convert_unitless_times(times, colon_count, self._sheet.name)

    def _make_error(self, cells: pd.Series, row_index: int, cause: str) -> InputError:
        column_name = self._channels[cells.name].name or str(cells.name + 1)
        return self._sheet.make_error(cells.index[row_index], column_name, cause)


def _get_unparsed_cells(cells: pd.Series) -> list[str]:
    """Return `cells` as text, or an empty list if pandas has already parsed them as numbers."""
    if cells.dtype.kind in "fiu":
        return []
    return list(map(str, cells.to_numpy(object, na_value="")))


def _prepend_dates(times: list[str], dates: list[str]) -> list[str]:
    """Join each date to its time of day, unless the time already begins with a date."""
    if not dates:
        return times
    pairs = zip(dates, times, strict=True)
    return [f"{date} {time}" if ":" in time[:3] else time for date, time in pairs]


def _strip_comments_and_footer(
    blocks: Iterator[str], delimiter: str, last_column: int
) -> Iterator[str]:
    """Blank out comment lines, and drop what follows the data.

    That is empty rows, a code fence, and an unterminated line that ends before `last_column`.
    """
    pending_empty_rows: list[str] = []  # yielded only if more data follows
    for text in blocks:
        if "#" in text:
            text = _COMMENT_PATTERN.sub("", text)
        complete_lines, line_ending, unterminated_line = text.rpartition("\n")
        if unterminated_line.count(delimiter) < last_column:
            text = complete_lines + line_ending

        data_end = len(text.rstrip(f"{delimiter} \n`"))
        if data_end:
            line_end = text.find("\n", data_end)
            data_end = len(text) if line_end < 0 else line_end + 1
            yield from pending_empty_rows
            pending_empty_rows.clear()
            yield text[:data_end]
        pending_empty_rows.append(text[data_end:])
