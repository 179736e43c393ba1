"""The plots that are specific to the apnea report."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from capno.core.prediction.history import MIN_SCORED_APNEA_S, PROLONGED_APNEA_S
from capnoguard.evaluation import plots
from capnoguard.models.apnea import policy
from capnoguard.models.apnea.predictions import PolicyMetrics

_LABELLED_TIMER_DELAYS_S = (15, 20, 22, 25, 30)
_OVERFLOW_BIN_S = 61  # the histogram counts all longer apneas in this bin


def plot_trade_off(
    timers: Mapping[int, PolicyMetrics], policies: Mapping[str, PolicyMetrics]
) -> Figure:
    """Plot nuisance against mean warning for `timers` (by delay in s) and `policies` (by label)."""
    figure, (left_axes, right_axes) = plots.create_figure(columns=2, height_in=4.4)
    for axes, metric_name, title in (
        (left_axes, "nuisance", "Recorded durations"),
        (right_axes, "smoothed_nuisance", "Smoothed durations"),
    ):
        _draw_timers(axes, timers, metric_name)
        _draw_policies(axes, policies, metric_name)
        axes.set(
            xlabel="Mean warning (s)",
            ylabel="Nuisance",
            title=title,
            xlim=(-1.5, 15.5),
            ylim=(-0.02, 1.06),
        )
    plots.add_legend(left_axes, "upper left")
    return figure


def plot_delays_and_durations(
    delay_tables_ms: Mapping[str, tuple[int, ...]], duration_s: np.ndarray
) -> Figure:
    """Plot each model's alarm delay against probability, beside a histogram of `duration_s`."""
    figure, (delay_axes, duration_axes) = plots.create_figure(columns=2, height_in=3.2)
    _draw_delay_tables(delay_axes, delay_tables_ms)
    _draw_duration_histogram(duration_axes, duration_s)
    return figure


def _draw_timers(axes: Axes, timers: Mapping[int, PolicyMetrics], metric_name: str) -> None:
    points = {
        delay_s: (metrics.warning_s.value, getattr(metrics, metric_name).value)
        for delay_s, metrics in timers.items()
    }
    warnings_s, nuisances = zip(*points.values(), strict=True)
    axes.plot(
        warnings_s, nuisances, ".-", color=plots.GREY, linewidth=1, label="Timers, 15 to 30 s"
    )
    for delay_s in _LABELLED_TIMER_DELAYS_S:
        axes.annotate(
            f"{delay_s} s", points[delay_s], (-6, 5), textcoords="offset points", ha="right", size=8
        )


def _draw_policies(axes: Axes, policies: Mapping[str, PolicyMetrics], metric_name: str) -> None:
    for label, metrics in policies.items():
        warning_s = metrics.warning_s.value
        nuisance = getattr(metrics, metric_name)
        marker = "o" if label.startswith("smart") else "s"
        (point,) = axes.plot(warning_s, nuisance.value, marker, label=label)
        axes.vlines(warning_s, *nuisance.interval, color=point.get_color(), linewidth=1, alpha=0.6)


def _draw_delay_tables(axes: Axes, delay_tables_ms: Mapping[str, tuple[int, ...]]) -> None:
    probabilities = np.linspace(0, 1, 201)
    for name, table_ms in delay_tables_ms.items():
        delays_s = policy.compute_smart_delays_s(table_ms, probabilities)
        axes.plot(probabilities, delays_s, label=f"smart, {name}")
    axes.plot(
        [0, policy.PROBABILITY_THRESHOLD, policy.PROBABILITY_THRESHOLD, 1],
        [PROLONGED_APNEA_S, PROLONGED_APNEA_S, MIN_SCORED_APNEA_S, MIN_SCORED_APNEA_S],
        label="gate",
        **plots.REFERENCE_LINE_STYLE,
    )
    axes.set(xlabel="Probability that the apnea is prolonged", ylabel="Delay (s)", xlim=(0, 1))
    plots.add_legend(axes, "upper right")


def _draw_duration_histogram(axes: Axes, duration_s: np.ndarray) -> None:
    counts = np.bincount(np.minimum(duration_s, _OVERFLOW_BIN_S), minlength=_OVERFLOW_BIN_S + 1)
    bins_s = np.arange(MIN_SCORED_APNEA_S, _OVERFLOW_BIN_S + 1)
    axes.bar(bins_s, counts[bins_s], color=plots.GREY)
    axes.axvline(PROLONGED_APNEA_S - 0.5, **plots.REFERENCE_LINE_STYLE)
    axes.set(xlabel=f"Apnea duration (s); last bar: over {_OVERFLOW_BIN_S - 1} s", ylabel="Apneas")
