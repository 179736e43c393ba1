"""Plot the recent CO2 waveform in a terminal, as a filled area of braille dots."""

import math
from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

from capnoguard.live_monitor.device_client import WAVEFORM_WINDOW_S
from capnoguard.protocol.events import Event

_LABEL_WIDTH = 4
_SCALE_STEP_MMHG = 50
_EMPTY_BRAILLE_CELL = 0x2800
_DOT_COLUMNS_PER_CELL = 2
_DOT_ROWS_PER_CELL = 4
# The bits that fill a braille cell's column from the bottom, for heights of 0 to 4 dots.
_LEFT_COLUMN_BITS = (0, 0x40, 0x44, 0x46, 0x47)
_RIGHT_COLUMN_BITS = (0, 0x80, 0xA0, 0xB0, 0xB8)


def render_capnogram(waves: Sequence[Event], status: Event, width: int, height: int) -> list[Text]:
    """Return `height` lines: the plot of `waves`, and a time axis that marks invalid data.

    The plot is blank if `status` is empty, because the device is then not responding.
    """
    cell_count = max(1, width - _LABEL_WIDTH)
    column_count = cell_count * _DOT_COLUMNS_PER_CELL
    peaks_mmhg: list[float | None] = [None] * column_count
    invalid_cells = set()
    if status and waves:
        end_time_s = max(status["t"], waves[-1]["t"])
        for column, co2_mmhg in _assign_columns(waves, end_time_s, column_count):
            if co2_mmhg is None:
                invalid_cells.add(column // _DOT_COLUMNS_PER_CELL)
            else:
                peaks_mmhg[column] = max(peaks_mmhg[column] or 0.0, co2_mmhg)
    return [*_render_plot(peaks_mmhg, height - 1), _render_time_axis(cell_count, invalid_cells)]


def _assign_columns(
    waves: Iterable[Event], end_time_s: float, column_count: int
) -> Iterator[tuple[int, float | None]]:
    """Yield the dot column and the value of each visible sample."""
    # Columns are aligned to the device's clock, so that the plot scrolls without flicker.
    column_duration_s = WAVEFORM_WINDOW_S / column_count
    first_column = int(end_time_s / column_duration_s) - (column_count - 1)
    for wave in waves:
        for age, co2_mmhg in enumerate(reversed(wave["co2_mmhg"])):
            time_s = wave["t"] - age * wave["period_ms"] / 1000
            column = int(time_s / column_duration_s) - first_column
            if 0 <= column < column_count:
                yield column, co2_mmhg


def _render_plot(peaks_mmhg: list[float | None], row_count: int) -> list[Text]:
    """Return the plot's rows from the top, each with its axis label."""
    max_peak_mmhg = max(peak or 0 for peak in peaks_mmhg)
    full_scale_mmhg = _SCALE_STEP_MMHG * max(1, math.ceil(max_peak_mmhg / _SCALE_STEP_MMHG))
    dot_heights = []
    for peak in peaks_mmhg:
        if peak is None:
            dot_heights.append(0)
        else:  # at least one dot, to distinguish zero from no data
            dot_heights.append(
                max(1, round(peak / full_scale_mmhg * row_count * _DOT_ROWS_PER_CELL))
            )

    labels = {0: "0", row_count - 1: str(full_scale_mmhg)}
    lines = []
    for row in reversed(range(row_count)):
        label = f"{labels.get(row, ''):>3} "
        lines.append(Text.assemble((label, "dim"), (_render_row(dot_heights, row), "yellow")))
    return lines


def _render_row(dot_heights: list[int], row: int) -> str:
    """Return the braille characters of `row`, where row 0 is at the bottom."""
    dots_below = row * _DOT_ROWS_PER_CELL
    dot_counts = [min(_DOT_ROWS_PER_CELL, max(0, height - dots_below)) for height in dot_heights]
    cells = []
    for left, right in zip(dot_counts[::2], dot_counts[1::2], strict=True):
        cells.append(chr(_EMPTY_BRAILLE_CELL | _LEFT_COLUMN_BITS[left] | _RIGHT_COLUMN_BITS[right]))
    return "".join(cells)


def _render_time_axis(cell_count: int, invalid_cells: set[int]) -> Text:
    caption = f"CO2 in mmHg, last {WAVEFORM_WINDOW_S:.0f} s ".ljust(cell_count, "─")
    axis = Text(" " * _LABEL_WIDTH)
    for cell in range(cell_count):
        if cell in invalid_cells:
            axis.append("x", "bold red")
        else:
            axis.append(caption[cell], "dim")
    return axis
