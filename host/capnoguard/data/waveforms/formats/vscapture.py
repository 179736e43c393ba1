"""Read VSCapture's waveform files, which have no header and one signal each.

A row is `TIME,VALUE,`. From a Philips monitor it is `TIME,TICKS,VALUE,` or
`TIME,TICKS,COMPUTER_TIME,VALUE,`, where TICKS is the monitor's clock for the packet. The value is
formatted in the computer's locale and never quoted, so it may contain a decimal comma.
"""

import math
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from capnoguard.data.tables.datetimes import ElapsedTimeParser
from capnoguard.data.tables.sheets import Sheet, TextSheet
from capnoguard.data.waveforms.formats.table import SampleReader
from capnoguard.data.waveforms.source import Channel, Source

_TIME = r"[^,;\t\n]*\d:\d\d:\d\d[^,;\t\n]*"
_PREFIX = rf"(?P<time>{_TIME}),(?:(?P<ticks>\d{{4,}}),(?P<computer_time>{_TIME},)?)?"
_ROW_PATTERN = re.compile(
    rf"{_PREFIX}(?:(?:-|NaN|-?\d+(?:\.\d+)?(?:E[+-]\d+)?),?"
    r"|-?\d{1,3},(?P<fraction>\d+)(?:E[+-]\d+)?,)"
)
_DECIMAL_COMMA_PATTERN = re.compile(r"(,-?\d{1,3}),(\d+(?:E[+-]\d+)?,)$", re.MULTILINE)
_PROBE_LINE_COUNT = 5000
_MIN_MATCHING_FRACTION = 0.99  # a later stage reports any other line
_TICKS_COLUMN = 1
_TICK_RATE_HZ = 8000
_TICK_MODULUS = 2**32  # the clock wraps around after six days
_MAX_CLOCK_DISAGREEMENT = 0.3  # relative; TIME includes the delays of the network


def open_vscapture(sheet: Sheet) -> Source | None:
    """Open `sheet` if its rows have one of VSCapture's layouts, and otherwise return None."""
    if not isinstance(sheet, TextSheet) or not _ROW_PATTERN.match(sheet.head_text):
        return None
    lines = list(filter(None, sheet.head_text.split("\n", _PROBE_LINE_COUNT)[:-1]))
    rows = list(filter(None, map(_ROW_PATTERN.fullmatch, lines)))
    if not rows or len(rows) < _MIN_MATCHING_FRACTION * len(lines):
        return None
    if len(set(map(_count_columns, rows))) > 1:
        return None
    fractions = [row["fraction"] for row in rows]
    # Two integers in every row may be two columns, unless one has a leading zero, as in 5,03.
    if all(fractions) and not any(re.match(r"0\d", fraction) for fraction in fractions):
        return None

    blocks = sheet.text_blocks
    is_idle = all(row[0].endswith((",0,", ",-,")) for row in rows)  # shows no decimal mark
    if any(fractions) or is_idle:
        blocks = (_DECIMAL_COMMA_PATTERN.sub(r"\1.\2", text) for text in blocks)
    head_text = _DECIMAL_COMMA_PATTERN.sub(r"\1.\2", "\n".join(lines))
    channels = [Channel("")] * _count_columns(rows[0])
    reader_class = _TickReader if _has_monitor_clock(rows[0], rows[-1]) else SampleReader
    reader = reader_class(TextSheet(sheet.name, head_text, blocks, ","), channels, 0)
    value_index = len(channels) - 1
    return Source(
        sheet.name, channels, reader.read_chunks, has_timestamps=True, default_index=value_index
    )


def _count_columns(row: re.Match[str]) -> int:
    return 2 + bool(row["ticks"]) + bool(row["computer_time"])


def _has_monitor_clock(first_row: re.Match[str], last_row: re.Match[str]) -> bool:
    """Return whether the second column advances with TIME, at the rate of a Philips clock."""
    if not first_row["ticks"]:
        return False
    parser = ElapsedTimeParser()
    try:
        start_s = parser.parse_seconds(first_row["time"])
        duration_s = parser.parse_seconds(last_row["time"]) - start_s
    except ValueError:
        return False
    tick_count = (int(last_row["ticks"]) - int(first_row["ticks"])) % _TICK_MODULUS
    return math.isclose(tick_count / _TICK_RATE_HZ, duration_s, rel_tol=_MAX_CLOCK_DISAGREEMENT)


class _TickReader(SampleReader):
    """Times the samples by the monitor's clock, which shows each lost packet exactly."""

    _previous_ticks: float | None = None

    def _find_time_columns(self, value_indices: Sequence[int]) -> list[int]:
        return [_TICKS_COLUMN]

    def _parse_timestamps(
        self, decimal_mark: str, cells: pd.Series, date_cells: pd.Series | None = None
    ) -> np.ndarray:
        ticks = self._parse_values(cells, decimal_mark).copy()
        is_valid = np.isfinite(ticks)
        if is_valid.any():
            if self._previous_ticks is None:
                self._previous_ticks = ticks[is_valid][0]
            history = np.append(self._previous_ticks, ticks[is_valid])
            ticks[is_valid] = np.unwrap(history, period=_TICK_MODULUS)[1:]
            self._previous_ticks = ticks[is_valid][-1]
        return ticks / _TICK_RATE_HZ
