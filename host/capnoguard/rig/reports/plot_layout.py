"""Lay out a scenario's plot in SVG coordinates. matplotlib would take longer than the scenario."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from capnoguard.rig.scenarios.plot_content import select_plot_content
from capnoguard.rig.scenarios.runner import Outcome
from capnoguard.rig.spans import SpanRows

_LEFT = 180  # leaves space for the row labels
_WIDTH = 740
_TOP = 16
_WAVEFORM_HEIGHT = 100
_ROW_HEIGHT = 17
_MIN_BAR_WIDTH = 2
_MIN_AXIS_MMHG = 20
_AXIS_STEP_MMHG = 10
_MAX_TICK_COUNT = 14
_TICK_INTERVALS_S = (1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800, 3600, 7200, 14400)


class Bar(NamedTuple):
    x: float
    width: float
    color: str
    tooltip: str


class Row(NamedTuple):
    label: str
    y: int
    bars: list[Bar]


@dataclass(frozen=True)
class PlotLayout:
    """The elements of a plot, which the template `hil.html` draws.

    Attributes:
        waveform_path: The SVG path of the capnogram.
        breaths: (x, y) of each reported breath.
        co2_ticks: (y, mmHg) of each tick on the vertical axis.
        time_ticks: (x, seconds) of each tick on the horizontal axis.
        rows: The alarms, the expected windows and the faults.
        bottom: The y of the horizontal axis.
    """

    waveform_path: str
    breaths: list[tuple[int, int]]
    co2_ticks: list[tuple[int, int]]
    time_ticks: list[tuple[float, int]]
    rows: list[Row]
    bottom: int
    left: int = _LEFT
    right: int = _LEFT + _WIDTH
    top: int = _TOP


def lay_out_plot(outcome: Outcome) -> PlotLayout:
    """Return the plot of a scenario that has run."""
    end_s, timeline, spans = select_plot_content(outcome)
    peak_mmhg = np.nanmax(outcome.co2_mmhg, initial=_MIN_AXIS_MMHG)
    top_mmhg = _AXIS_STEP_MMHG * math.ceil(peak_mmhg / _AXIS_STEP_MMHG)

    def convert_co2(co2_mmhg: float) -> int:
        fraction = min(max(co2_mmhg / top_mmhg, 0), 1)
        return _TOP + round(_WAVEFORM_HEIGHT * (1 - fraction))

    breaths = set()
    for time_s, event in timeline:
        if event["event"] == "breath":
            # `onset_s` and `t` are on the device's clock, which differs from the rig's.
            onset_s = max(0, time_s - event["t"] + event["onset_s"])
            breaths.add((round(_convert_time(onset_s, end_s)), convert_co2(event["etco2_mmhg"])))
    intervals_s = [each for each in _TICK_INTERVALS_S if end_s / each <= _MAX_TICK_COUNT]
    tick_times_s = range(0, int(end_s) + 1, min(intervals_s, default=_TICK_INTERVALS_S[-1]))
    rows_top = _TOP + _WAVEFORM_HEIGHT + _ROW_HEIGHT // 2
    return PlotLayout(
        waveform_path=_format_waveform_path(outcome.co2_mmhg / top_mmhg),
        breaths=sorted(breaths),
        co2_ticks=[(convert_co2(value), value) for value in (0, top_mmhg // 2, top_mmhg)],
        time_ticks=[(_convert_time(time_s, end_s), time_s) for time_s in tick_times_s],
        rows=_lay_out_rows(spans, rows_top, end_s),
        bottom=rows_top + _ROW_HEIGHT * len(spans),
    )


def _convert_time(time_s: float, end_s: float) -> float:
    return round(_LEFT + _WIDTH * time_s / end_s, 1)


def _lay_out_rows(spans: SpanRows, top: int, end_s: float) -> list[Row]:
    rows = []
    for index, (label, row_spans) in enumerate(spans.items()):
        bars = []
        for start_s, stop_s, color in row_spans:
            width = max(_MIN_BAR_WIDTH, round(_WIDTH * (stop_s - start_s) / end_s, 1))
            tooltip = f"{label}: {start_s:.2f} to {stop_s:.2f} s"
            bars.append(Bar(_convert_time(start_s, end_s), width, color, tooltip))
        rows.append(Row(label, top + _ROW_HEIGHT * index, bars))
    return rows


def _format_waveform_path(fractions: np.ndarray) -> str:
    """Return the SVG path of samples that are scaled from 0 to 1. NaN leaves a gap.

    A long waveform is reduced to the minimum and the maximum of each pixel column.
    """
    x = np.arange(len(fractions)) * _WIDTH / max(1, len(fractions))
    if len(fractions) > 2 * _WIDTH:
        bin_starts = np.arange(_WIDTH) * len(fractions) // _WIDTH
        extremes = [
            np.fmin.reduceat(fractions, bin_starts),
            np.fmax.reduceat(fractions, bin_starts),
        ]
        fractions = np.column_stack(extremes).ravel()
        x = np.repeat(np.arange(_WIDTH, dtype=float), 2)
    y = np.round(_TOP + _WAVEFORM_HEIGHT * (1 - fractions.clip(0, 1)))
    # A point between two others of the same height adds nothing to the line.
    is_needed = np.ones(len(y), bool)
    is_needed[1:-1] = (y[1:-1] != y[:-2]) | (y[1:-1] != y[2:])
    commands = []
    command = "M"
    for point_x, point_y in zip(
        (_LEFT + x[is_needed]).tolist(), y[is_needed].tolist(), strict=True
    ):
        if math.isnan(point_y):
            command = "M"
        else:
            commands.append(f"{command}{point_x:.1f} {point_y:.0f}")
            command = "L"
    return "".join(commands)
