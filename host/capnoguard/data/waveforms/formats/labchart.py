"""Read LabChart's text export.

LabChart starts a new block each time that sampling starts. Each block begins with rows of settings:

    Interval=       0.001 s
    ExcelDateTime=  4.5352416666666664e+04  03/01/24 10:00:00
    TimeFormat=     StartOfBlock
    ChannelTitle=   Trigger  CO2
    Range=          2.000 V  50.0 mmHg
    UnitName=       *        mmHg

A data row has an optional time, an optional date, one value per title, and any comments.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np
import pandas as pd

from capnoguard.data.tables.cells import is_blank, is_number, normalize_name, quote_text
from capnoguard.data.tables.datetimes import TIMESTAMP_PATTERN
from capnoguard.data.tables.sheets import Sheet
from capnoguard.data.waveforms.formats.intervals import parse_interval_s
from capnoguard.data.waveforms.formats.table import SampleReader
from capnoguard.data.waveforms.source import MAX_BLOCK_OVERLAP_S, Channel, Chunk, Source
from capnoguard.errors import InputError

_DAY_S = 86400
_SETTING_PATTERN = re.compile(r"[A-Za-z]+=")
_DATE_PATTERN = re.compile(r"\d{1,4}([./-])\w{1,3}\1\d{1,4}")
_NO_UNIT = "*"
_MIN_TIME_PROBE_ROWS = 3


@dataclass
class _Block:
    """The settings of one block, and the timing of the samples that have been read from it."""

    line_number: int
    settings: dict[str, list[str]] = field(default_factory=dict)  # by lower-case key, without =
    sample_count: int = 0
    first_time_s: float = 0.0  # the first value in the block's time column
    skipped_s: float = 0.0  # the part of the block before an exported selection
    start_s: float = 0.0  # of the first sample, since the start of the recording
    end_s: float = 0.0  # of the latest sample

    def add_setting(self, row: Sequence[str]) -> None:
        self.settings[row[0].removesuffix("=").lower()] = list(row[1:])

    def get_setting(self, key: str, index: int = 0) -> str:
        values = self.settings.get(key, [])
        return values[index] if index < len(values) else ""

    def get_unit(self, title_index: int) -> str:
        """Return a channel's converted unit, or else the unit of its range."""
        unit = self.get_setting("unitname", title_index)
        if unit not in ("", _NO_UNIT):
            return unit
        return self.get_setting("range", title_index).lstrip("0123456789.,+-* ")

    def parse_interval_s(self, source_name: str) -> float:
        text = " ".join(self.settings.get("interval", [])[:2])
        return parse_interval_s(text, f"{source_name}, line {self.line_number}")

    def parse_clock_s(self) -> float:
        """Return `ExcelDateTime` in seconds, or NaN if the block has none."""
        return _parse_float(self.get_setting("exceldatetime")) * _DAY_S


def open_labchart_text(sheet: Sheet) -> Source | None:
    """Open `sheet` if it has LabChart's `ChannelTitle=` row, and otherwise return None."""
    rows = sheet.head_rows
    first_setting_row = next((index for index, row in enumerate(rows) if _is_setting(row)), None)
    if first_setting_row is None:
        return None
    block = _Block(line_number=first_setting_row + 1)
    header_rows = list(takewhile(lambda row: not row or _is_setting(row), rows[first_setting_row:]))
    for row in filter(None, header_rows):
        block.add_setting(row)
    titles = block.settings.get("channeltitle")
    if not titles:
        return None

    first_data_row = first_setting_row + len(header_rows)
    data_rows = list(takewhile(lambda row: not _is_setting(row), rows[first_data_row:]))
    interval_s = block.parse_interval_s(sheet.name)
    channels = _find_leading_columns(sheet, list(filter(None, data_rows)), len(titles), interval_s)
    leading_count = len(channels)
    channels += [Channel(title, [block.get_unit(index)]) for index, title in enumerate(titles)]
    reader = _BlockReader(sheet, channels, first_data_row, block, leading_count)
    return Source(
        sheet.name, channels, reader.read_chunks, has_timestamps=True, has_exact_timestamps=True
    )


def _is_setting(row: Sequence[str]) -> bool:
    return bool(row) and _SETTING_PATTERN.fullmatch(row[0]) is not None


def _parse_float(cell: str) -> float:
    """Parse a number with either decimal mark. Return NaN for any other text."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan


def _parse_duration_s(cell: str) -> float:
    """Parse seconds, `MM:SS` or `HH:MM:SS`. Return NaN for any other text."""
    duration_s = 0.0
    for part in cell.split(":"):
        duration_s = duration_s * 60 + _parse_float(part)
    return duration_s


def _find_leading_columns(
    sheet: Sheet, data_rows: list[list[str]], title_count: int, interval_s: float
) -> list[Channel]:
    """Return the time and date columns, which precede the titled ones and have no title."""
    columns: list[Channel] = []
    width = max(map(_count_value_cells, data_rows), default=0)
    for cells in zip(*data_rows, strict=False):
        has_time = any(column.name == "Time" for column in columns)
        if _DATE_PATTERN.fullmatch(cells[0]):
            columns.append(Channel("Date"))
        elif has_time:
            break
        # The width alone would miss the time column if the last channel is empty.
        elif _advances_by_interval(cells, interval_s):
            columns.append(Channel("Time", ["s"]))
        elif TIMESTAMP_PATTERN.fullmatch(cells[0]) or width > len(columns) + title_count:
            columns.append(Channel("Time"))
        else:
            break
    # In a file that is separated by spaces, a title of two words would count as two titles.
    expected_width = len(columns) + title_count
    if width > expected_width or (sheet.delimiter == " " and width != expected_width):
        raise InputError(
            f"{sheet.name}: has {width - len(columns)} columns of values, "
            f"but ChannelTitle= lists {title_count}"
        )
    return columns


def _count_value_cells(row: list[str]) -> int:
    """Return the number of cells in `row` before any comments."""
    cells = list(takewhile(lambda cell: not re.match(r"#[*\d]", cell), row))
    while cells and not (is_number(cells[-1]) or (cells[-1] and is_blank(cells[-1]))):
        cells.pop()
    return len(cells)


def _advances_by_interval(cells: Sequence[str], interval_s: float) -> bool:
    """Return whether `cells` are times in seconds, to within half of `interval_s`."""
    times_s = np.array([_parse_float(cell) for cell in cells])
    errors_s = times_s - times_s[0] - np.arange(len(cells)) * interval_s
    return len(cells) >= _MIN_TIME_PROBE_ROWS and bool((abs(errors_s) < interval_s / 2).all())


class _BlockReader(SampleReader):
    """Parses the data rows of every block, and places the blocks on one time axis."""

    def __init__(
        self,
        sheet: Sheet,
        channels: Sequence[Channel],
        first_data_row: int,
        first_block: _Block,
        leading_count: int,
    ) -> None:
        super().__init__(sheet, channels, first_data_row)
        self._first_block = first_block
        self._leading_count = leading_count
        self._previous_block: _Block | None = None  # the latest one that has samples

    def read_chunks(self, indices: Sequence[int], with_timestamps: bool) -> Iterator[Chunk]:
        time_indices = []
        if with_timestamps:
            leading_names = [channel.name for channel in self._channels[: self._leading_count]]
            time_indices = [index for index, name in enumerate(leading_names) if name == "Time"]
        title_indices = [index - self._leading_count for index in indices]
        # A row of settings has its key in column 0, so title number N is in column N + 1.
        setting_indices = [0, 1, *(max(index + 1, 0) for index in title_indices)]
        frames = self._read_frames(time_indices, indices, setting_indices)
        for block, frame in self._split_frames(frames):
            chunk = self._parse_frame(frame, time_indices, indices)
            for title_index, values in zip(title_indices, chunk.values, strict=True):
                is_later_block = block is not self._first_block
                if is_later_block and title_index >= 0 and np.isfinite(values).any():
                    self._check_same_channel(block, title_index)
            if time_indices and block.sample_count == 0:
                block.skipped_s = _parse_duration_s(str(frame[time_indices[0]].iloc[0]))
            if with_timestamps:
                times_s = self._get_block_times_s(block, chunk, has_time_column=bool(time_indices))
                chunk = chunk._replace(timestamps_s=self._convert_block_times(block, times_s))
            yield chunk

    def _split_frames(
        self, frames: Iterator[pd.DataFrame]
    ) -> Iterator[tuple[_Block, pd.DataFrame]]:
        """Yield each run of data rows with its block. A header may span two frames."""
        block = self._first_block
        is_in_header = False
        for frame in frames:
            start = 0
            for position in [*_find_setting_rows(frame), len(frame)]:
                data_rows = frame.iloc[start:position]
                start = position + 1
                if is_in_header and not (data_rows.isna() | data_rows.eq("")).all(axis=None):
                    is_in_header = False
                if len(data_rows) and not is_in_header:
                    yield block, data_rows
                if position == len(frame):
                    break
                if not is_in_header:
                    block = _Block(line_number=frame.index[position])
                    is_in_header = True
                cells = frame.iloc[position].dropna()
                width = cells.index.max() + 1
                block.add_setting([str(cells.get(index, "")).strip() for index in range(width)])
        if "channeltitle" not in block.settings and is_in_header:
            raise self._sheet.make_error(block.line_number, None, "truncated in a block's header")

    def _check_same_channel(self, block: _Block, title_index: int) -> None:
        """Raise `InputError` if `block` gives a channel another title or unit than the first."""
        first_title = self._first_block.get_setting("channeltitle", title_index)
        first_unit = self._first_block.get_unit(title_index)
        title = block.get_setting("channeltitle", title_index) or first_title
        unit = block.get_unit(title_index) or first_unit
        if normalize_name(title + unit) != normalize_name(first_title + first_unit):
            cause = (
                f"the channel {quote_text(first_title)} in {quote_text(first_unit)} changes to "
                f"{quote_text(title)} in {quote_text(unit)}; export each block separately"
            )
            raise self._sheet.make_error(block.line_number, None, cause)

    def _get_block_times_s(self, block: _Block, chunk: Chunk, has_time_column: bool) -> np.ndarray:
        """Return the time column of `chunk`, or else the times that the block's interval gives."""
        if has_time_column:
            return np.asarray(chunk.timestamps_s)
        sample_indices = block.sample_count + np.arange(len(chunk.values[0]))
        return sample_indices * block.parse_interval_s(self._sheet.name)

    def _convert_block_times(self, block: _Block, times_s: np.ndarray) -> np.ndarray:
        """Convert times within `block` to seconds since the first sample of the recording."""
        valid_times_s = times_s[np.isfinite(times_s)]
        if len(valid_times_s) == 0:
            return times_s
        if block.sample_count == 0:
            block.first_time_s = valid_times_s[0]
            if self._previous_block:
                block.start_s = self._find_start_s(block, self._previous_block)
            self._previous_block = block
        offset_s = block.start_s - block.first_time_s
        block.sample_count += len(times_s)
        block.end_s = valid_times_s[-1] + offset_s
        return times_s + offset_s

    def _find_start_s(self, block: _Block, previous: _Block) -> float:
        """Return the time of the first sample of `block`, from the clock times of both blocks."""
        clock_start_s = previous.start_s + block.parse_clock_s() - previous.parse_clock_s()
        candidates_s = [clock_start_s]
        if block.get_setting("timeformat") == "StartOfBlock" and block.skipped_s == 0:
            # ExcelDateTime may be that of the previous block's start, and not of its first row.
            candidates_s.insert(0, clock_start_s - previous.skipped_s)
        for start_s in candidates_s:
            if start_s > previous.end_s - MAX_BLOCK_OVERLAP_S:
                return max(start_s, previous.end_s + 1e-6)
        cause = (
            "the gap before this block is unknown, because ExcelDateTime= is missing or before "
            "the end of the previous block; split the file here, or give --rate to join the blocks"
        )
        raise self._sheet.make_error(block.line_number, None, cause)


def _find_setting_rows(frame: pd.DataFrame) -> list[int]:
    """Return the positions in `frame` of the rows that begin with a key, such as `Interval=`."""
    if frame[0].dtype.kind in "fiu":
        return []
    keys = frame[0].tolist()
    return [
        index for index, key in enumerate(keys) if "=" in str(key) and _is_setting([key.strip()])
    ]
