"""Read the text export of BIOPAC's AcqKnowledge, which lists its channels above the table:

    session.acq
    0.5 msec/sample
    2 channels
    Belt
    Volts
    CO2
    mmHg
    min    CH1     CH2
           120000  120000

The time column, the row of channel numbers and the row of sample counts are each optional.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from capnoguard.data.tables.cells import is_number
from capnoguard.data.tables.sheets import Sheet, TextSheet
from capnoguard.data.waveforms.formats.intervals import parse_interval_s
from capnoguard.data.waveforms.formats.table import SampleReader
from capnoguard.data.waveforms.source import Channel, Chunk, Source
from capnoguard.errors import InputError

_INTERVAL_PATTERN = re.compile(r"(.+?)\s*/\s*sample", re.IGNORECASE)
_CHANNEL_COUNT_PATTERN = re.compile(r"(\d{1,3}) channels?", re.IGNORECASE)
_CHANNEL_NUMBER_PATTERN = re.compile(r"CH ?\d+", re.IGNORECASE)
_SAMPLE_COUNT_PATTERN = re.compile(r"(\d+)(?: samples)?")
_MIN_SAMPLE_COUNT = 100  # a smaller integer is a value

_logger = logging.getLogger(__name__)


def open_acqknowledge_text(sheet: Sheet) -> Source | None:
    """Open `sheet` if it has AcqKnowledge's header, and otherwise return None."""
    # A line of the header is one text, even if it contains the delimiter.
    lines = [(sheet.delimiter or " ").join(row) for row in sheet.head_rows]
    for index in range(len(lines) - 1):
        interval_match = _INTERVAL_PATTERN.fullmatch(lines[index])
        count_match = _CHANNEL_COUNT_PATTERN.fullmatch(lines[index + 1])
        if interval_match and count_match:
            break
    else:
        return None
    rate_hz = 1 / parse_interval_s(interval_match[1], f"{sheet.name}, line {index + 1}")
    channel_count = int(count_match[1])
    list_end = index + 2 + 2 * channel_count
    names = lines[index + 2 : list_end : 2]
    units = lines[index + 3 : list_end : 2]
    table_rows = {
        index: row for index, row in enumerate(sheet.head_rows) if index >= list_end and row
    }
    if not table_rows or not channel_count:
        raise InputError(f"{sheet.name}: has a header but no samples")

    numbers_row = []
    if any(map(_CHANNEL_NUMBER_PATTERN.fullmatch, table_rows[min(table_rows)])):
        numbers_row = table_rows.pop(min(table_rows))
    sample_count = _parse_sample_count(list(table_rows.values())[:2])
    if sample_count is not None:
        del table_rows[min(table_rows)]

    width = len(numbers_row) or max(map(len, table_rows.values()))
    time_column_count = width - channel_count
    if time_column_count not in (0, 1):
        raise InputError(
            f"{sheet.name}: has {width} columns, but its header lists {channel_count} channels"
        )
    channels = [Channel("Time", numbers_row[:1])] * time_column_count
    channels += [Channel(name, [unit], rate_hz) for name, unit in zip(names, units, strict=True)]
    for index, number in enumerate(numbers_row):
        channels[index] = replace(channels[index], aliases=[number])

    first_data_row = min(table_rows, default=len(sheet.head_rows))
    reader = _CountingReader(sheet, channels, first_data_row, sample_count or 0)
    has_timestamps = bool(time_column_count and numbers_row)  # only that row gives the time's unit
    return Source(sheet.name, channels, reader.read_chunks, has_timestamps)


def _parse_sample_count(rows: list[list[str]]) -> int | None:
    """Return the largest count if the first of `rows` holds sample counts, and the second data."""
    counts = []
    for row in rows:
        matches = [_SAMPLE_COUNT_PATTERN.fullmatch(cell) for cell in row if cell]
        row_counts = [int(match[1]) for match in matches if match]
        is_count_row = len(row_counts) == len(matches) and max(row_counts) >= _MIN_SAMPLE_COUNT
        counts.append(max(row_counts) if is_count_row else None)
    if not counts or counts[0] is None:
        return None
    # Two such rows are samples in integer counts, unless the first has a word or lacks the time.
    if counts[-1] is not None and all(map(is_number, rows[0])) and counts[0] < 2 * counts[-1]:
        return None
    return counts[0]


class _CountingReader(SampleReader):
    """Parses the data rows, and compares their number with the header's sample count."""

    def __init__(
        self, sheet: Sheet, channels: Sequence[Channel], first_data_row: int, sample_count: int
    ) -> None:
        super().__init__(sheet, channels, first_data_row)
        self._sample_count = sample_count
        self._ends_within_line = False
        if isinstance(sheet, TextSheet):
            sheet.text_blocks = self._track_line_ending(sheet.text_blocks)

    def read_chunks(self, indices: Sequence[int], with_timestamps: bool) -> Iterator[Chunk]:
        row_count = 0
        for chunk in super().read_chunks(indices, with_timestamps):
            row_count += len(chunk.values[0])
            yield chunk
        if row_count >= self._sample_count:
            return
        message = (
            f"{self._sheet.name}: truncated; has {row_count:,} of the "
            f"{self._sample_count:,} samples that its header states"
        )
        if self._ends_within_line:
            raise InputError(message)
        _logger.warning("%s", message)  # complete rows were removed, as when making an excerpt

    def _track_line_ending(self, blocks: Iterator[str]) -> Iterator[str]:
        for text in blocks:
            if text:
                self._ends_within_line = not text.endswith("\n")
            yield text
