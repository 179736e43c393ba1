"""Plot a capnogram with the device's breaths, predictions and alarms."""

import io
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MultipleLocator

from capnoguard.files import escape_undecodable_bytes
from capnoguard.protocol.events import Event
from capnoguard.rig.spans import PRIORITY_COLORS, Span, SpanRows, Timeline, get_alarm_spans

_WAVEFORM_COLOR = "#1f3b57"
_ENVELOPE_COLOR = "#c5d3e0"
_BREATH_COLOR = "#2a9d5c"
_RISK_COLOR = "#7b3294"
_WIDTH_INCHES = 13
_WAVEFORM_HEIGHT_INCHES = 3.6
_SPAN_ROW_HEIGHT_INCHES = 0.4
_TRENDS_HEIGHT_INCHES = 2
_DETAIL_HEIGHT_INCHES = 1.9
_BIN_COUNT = 1200  # about one per pixel column
_MIN_ENVELOPE_BIN_S = 8  # at least one slow breath
_OVERVIEW_THRESHOLD_S = 900  # In a longer plot, individual breaths are not visible.
_DETAIL_BEFORE_S = 45  # A detail plot's range, relative to the alarm's start.
_DETAIL_AFTER_S = 60
_DETAIL_COLUMNS = 2
_MAX_DETAIL_PLOTS = 6
_MAX_TICK_COUNT = 14
_TICK_INTERVALS_S = (60, 120, 300, 600, 900, 1800, 3600, 7200, 4 * 3600, 12 * 3600, 86400)


class _PlotData(NamedTuple):
    co2_mmhg: np.ndarray
    rate_hz: float
    timeline: Timeline
    rows: SpanRows


def draw_replay(title: str, co2_mmhg: np.ndarray, rate_hz: float, events: Sequence[Event]) -> bytes:
    """Return a PNG of a replay, with a row for any differences from its log."""
    timeline = [(event["t"], event) for event in events if "t" in event]
    rows = get_alarm_spans(timeline, len(co2_mmhg) / rate_hz)
    for time_s, event in timeline:
        if event["event"] == "difference":
            rows.setdefault("differs from the log", []).append((time_s, time_s, "k"))
    return draw_capnogram(title, co2_mmhg, rate_hz, timeline, rows)


def draw_capnogram(
    title: str, co2_mmhg: np.ndarray, rate_hz: float, timeline: Timeline, rows: SpanRows
) -> bytes:
    """Return a PNG of the waveform with its breaths and predictions, above the bars in `rows`.

    A long waveform is drawn as an envelope with trends, above detail plots of its main alarms.
    """
    data = _PlotData(co2_mmhg, rate_hz, timeline, rows)
    end_s = max(1, len(co2_mmhg) / rate_hz)
    is_overview = end_s > _OVERVIEW_THRESHOLD_S
    heights = [_WAVEFORM_HEIGHT_INCHES + _SPAN_ROW_HEIGHT_INCHES * len(rows)]
    detail_alarms = []
    if is_overview:
        heights[0] += _TRENDS_HEIGHT_INCHES
        detail_alarms = _select_detail_alarms(rows)
    if detail_alarms:
        heights.append(_DETAIL_HEIGHT_INCHES * math.ceil(len(detail_alarms) / _DETAIL_COLUMNS))

    figure = Figure(figsize=(_WIDTH_INCHES, sum(heights)), layout="constrained")
    subfigures = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    _draw_main_panel(subfigures[0], title, data, end_s, is_overview)
    if detail_alarms:
        _draw_details(subfigures[1], detail_alarms, data)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="x", color="0.92")
        axes.set_axisbelow(True)
    _draw_legend(figure, rows)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=110, metadata={"Software": None})
    return png.getvalue()


def _draw_main_panel(
    figure: FigureBase, title: str, data: _PlotData, end_s: float, is_overview: bool
) -> None:
    trend_ratios = [1.2, 1.2] if is_overview else []
    ratios = [3, *trend_ratios, 0.3 + 0.4 * len(data.rows)]
    all_axes = figure.subplots(len(ratios), sharex=True, height_ratios=ratios, squeeze=False)
    waveform_axes, *trend_axes, span_axes = all_axes[:, 0]
    waveform_axes.set_title(escape_undecodable_bytes(title), loc="left", parse_math=False)
    _draw_spans(span_axes, data.rows, end_s)
    if not is_overview:
        _draw_waveform(waveform_axes, data, 0, end_s)
        return
    _draw_envelope(waveform_axes, data)
    _draw_trends(trend_axes[0], trend_axes[1], data.timeline, end_s)
    intervals_s = [each for each in _TICK_INTERVALS_S if end_s / each <= _MAX_TICK_COUNT]
    tick_interval_s = min(intervals_s, default=_TICK_INTERVALS_S[-1])
    span_axes.xaxis.set_major_locator(MultipleLocator(tick_interval_s))
    span_axes.xaxis.set_major_formatter(
        FuncFormatter(lambda time_s, _: _format_time(time_s).rpartition(":")[0])
    )
    span_axes.set_xlabel("Time (h:mm)")


def _draw_legend(figure: Figure, rows: SpanRows) -> None:
    used_colors = {color for _, (_, _, color) in _flatten_spans(rows)}
    handles = [Line2D([], [], marker="v", linestyle="", color=_BREATH_COLOR, label="breath found")]
    for priority, color in PRIORITY_COLORS.items():
        if color in used_colors:
            handles.append(Line2D([], [], color=color, linewidth=8, label=f"{priority} priority"))
    figure.legend(handles=handles, loc="outside lower center", ncols=5, frameon=False)


def _draw_spans(axes: Axes, rows: SpanRows, end_s: float) -> None:
    min_width_s = 2 * end_s / _BIN_COUNT  # Keeps a short alarm visible.
    for index, spans in enumerate(rows.values()):
        bars = [(start_s, max(stop_s - start_s, min_width_s)) for start_s, stop_s, _ in spans]
        colors = [color for _, _, color in spans]
        axes.broken_barh(bars, (index - 0.3, 0.6), facecolors=colors, linewidth=0)
    axes.set_yticks(range(len(rows)), list(rows), parse_math=False)
    axes.set(xlabel="Time (s)", xlim=(0, end_s), ylim=(max(1, len(rows)) - 0.5, -0.5))


def _draw_waveform(axes: Axes, data: _PlotData, start_s: float, end_s: float) -> None:
    first = max(int(start_s * data.rate_hz), 0)
    stop = min(int(end_s * data.rate_hz), len(data.co2_mmhg))
    indices = np.arange(first, stop)
    co2_mmhg = data.co2_mmhg[indices]
    axes.plot(indices / data.rate_hz, co2_mmhg, color=_WAVEFORM_COLOR, linewidth=0.7)

    visible = [(time_s, event) for time_s, event in data.timeline if start_s <= time_s <= end_s]
    breaths = [(time_s, event) for time_s, event in visible if event["event"] == "breath"]
    # `onset_s` and `t` are on the device's clock, which differs from the timeline's.
    onsets_s = [time_s - breath["t"] + breath["onset_s"] for time_s, breath in breaths]
    etco2_mmhg = [breath["etco2_mmhg"] for _, breath in breaths]
    axes.plot(onsets_s, etco2_mmhg, "v", color=_BREATH_COLOR, markersize=4)

    top_mmhg = np.nanmax(co2_mmhg, initial=20) * 1.25
    for time_s, probability in _get_predictions(visible):
        axes.vlines(time_s, 0, 0.86 * top_mmhg, color="0.5", linestyles="dotted")
        axes.text(time_s, 0.88 * top_mmhg, f"risk {probability:.0%}", ha="center", fontsize=9)
    axes.set(ylabel="CO$_2$ (mmHg)", xlim=(start_s, end_s), ylim=(-1, top_mmhg))


def _draw_envelope(axes: Axes, data: _PlotData) -> None:
    """Draw the minimum and maximum CO2 of each time bin."""
    sample_count = len(data.co2_mmhg)
    bin_size = max(sample_count // _BIN_COUNT, round(_MIN_ENVELOPE_BIN_S * data.rate_hz))
    bin_starts = np.arange(0, sample_count, bin_size)
    min_mmhg = np.fmin.reduceat(data.co2_mmhg, bin_starts)
    max_mmhg = np.fmax.reduceat(data.co2_mmhg, bin_starts)
    axes.fill_between(
        bin_starts / data.rate_hz,
        min_mmhg,
        max_mmhg,
        step="post",
        facecolor=_ENVELOPE_COLOR,
        edgecolor=_WAVEFORM_COLOR,
        linewidth=0.5,
    )
    axes.set(ylabel="CO$_2$ range (mmHg)", ylim=(-1, np.nanmax(max_mmhg, initial=20) * 1.1))


def _draw_trends(rate_axes: Axes, risk_axes: Axes, timeline: Timeline, end_s: float) -> None:
    """Draw the respiratory rate, in bins of at least a minute, and each prediction."""
    bin_count = min(int(end_s // 60), _BIN_COUNT // 2)
    edges_s = np.linspace(0, end_s, bin_count + 1)
    breath_times_s = [time_s for time_s, event in timeline if event["event"] == "breath"]
    breath_counts, _ = np.histogram(breath_times_s, edges_s)
    rate_axes.stairs(breath_counts * 60 / edges_s[1], edges_s, color=_BREATH_COLOR, baseline=None)
    rate_axes.set(ylabel="Breaths\na minute", ylim=(0, None))

    predictions = _get_predictions(timeline)
    times_s = [time_s for time_s, _ in predictions]
    percentages = [100 * probability for _, probability in predictions]
    risk_axes.plot(times_s, percentages, "o", color=_RISK_COLOR, markersize=3)
    risk_axes.set(ylabel="Risk at\n15 s (%)", ylim=(0, 100))


def _draw_details(figure: FigureBase, alarms: Sequence[tuple[float, str]], data: _PlotData) -> None:
    """Draw the waveform around each of `alarms`, which are (start_s, name)."""
    row_count = math.ceil(len(alarms) / _DETAIL_COLUMNS)
    for number, (alarm_s, name) in enumerate(alarms, 1):
        axes = figure.add_subplot(row_count, _DETAIL_COLUMNS, number)
        start_s = alarm_s - _DETAIL_BEFORE_S
        end_s = alarm_s + _DETAIL_AFTER_S
        _draw_waveform(axes, data, start_s, end_s)
        for _, (span_start_s, span_end_s, color) in _flatten_spans(data.rows):
            if color in PRIORITY_COLORS.values() and span_start_s < end_s and span_end_s > start_s:
                axes.axvspan(span_start_s, span_end_s, color=color, alpha=0.25, linewidth=0)
        title = f"{name} at {_format_time(alarm_s)}"
        axes.set_title(title, loc="left", fontsize=10, parse_math=False)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda time_s, _: _format_time(time_s)))


def _select_detail_alarms(rows: SpanRows) -> list[tuple[float, str]]:
    """Return (start_s, name) of the alarms that get a detail plot, in time order.

    Alarms are ranked by priority and then duration. One inside another's plot is omitted.
    """
    ranked_colors = list(PRIORITY_COLORS.values())
    candidates = []
    for name, (start_s, end_s, color) in _flatten_spans(rows):
        if color in ranked_colors:
            candidates.append((ranked_colors.index(color), start_s - end_s, start_s, name))
    selected: list[tuple[float, str]] = []
    for _, _, start_s, name in sorted(candidates):
        offsets_s = [start_s - selected_s for selected_s, _ in selected]
        if not any(-_DETAIL_BEFORE_S < offset_s < _DETAIL_AFTER_S for offset_s in offsets_s):
            selected.append((start_s, name))
        if len(selected) == _MAX_DETAIL_PLOTS:
            break
    return sorted(selected)


def _flatten_spans(rows: SpanRows) -> list[tuple[str, Span]]:
    labelled_spans = []
    for label, spans in rows.items():
        labelled_spans += [(label, span) for span in spans]
    return labelled_spans


def _get_predictions(timeline: Timeline) -> list[tuple[float, float]]:
    """Return (time_s, probability) for each prediction."""
    return [
        (time_s, event["probability"])
        for time_s, event in timeline
        if event["event"] == "prediction"
    ]


def _format_time(time_s: float) -> str:
    """Return h:mm:ss, or "" for a negative time."""
    if time_s < 0:
        return ""
    minutes, seconds = divmod(round(time_s), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
