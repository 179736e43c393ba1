"""The standard plots of a prediction study: ROC, calibration, threshold and decision curves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve
from statsmodels.nonparametric.smoothers_lowess import lowess

from capnoguard.evaluation import metrics

# Maps each legend label to (outcomes, predicted probabilities).
Curves = Mapping[str, tuple[np.ndarray, np.ndarray]]

# The Okabe-Ito palette, which is safe for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#000000", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#999999")
GREY = "#777777"
REFERENCE_LINE_STYLE: dict[str, Any] = {"color": GREY, "linestyle": ":", "linewidth": 1}

_SINGLE_COLUMN_WIDTH_IN = 5.4
_FULL_WIDTH_IN = 9.6
_TREAT_ALL_MARGIN = 0.08  # maximum extension of the net benefit axis for the treat-all curve


def create_figure(
    columns: int = 1, rows: int = 1, height_in: float = 3.9
) -> tuple[Figure, list[Axes]]:
    """Return a figure in the report style, and its axes in row-major order.

    `height_in` is the height of one row in inches. The figure does not use pyplot, so it needs
    no display and does not have to be closed.
    """
    width_in = _SINGLE_COLUMN_WIDTH_IN if columns == 1 else _FULL_WIDTH_IN
    figure = Figure(figsize=(width_in, height_in * rows), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False).flat)
    for axes in panels:
        axes.set_prop_cycle(color=COLOURS)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#ececec")
        axes.set_axisbelow(True)
    return figure, panels


def add_legend(axes: Axes, location: Any = "best") -> None:
    """Add a legend with math parsing disabled, because labels may contain user-supplied text."""
    for text in axes.legend(loc=location, fontsize=8, frameon=False).get_texts():
        text.set_parse_math(False)


def plot_roc_and_calibration(curves: Curves) -> Figure:
    """Return a figure with ROC curves on the left and calibration curves on the right."""
    figure, (roc_axes, calibration_axes) = create_figure(columns=2, height_in=4.4)
    _draw_roc(roc_axes, curves)
    _draw_calibration(calibration_axes, curves)
    return figure


def plot_threshold_metrics(curves: Curves) -> Figure:
    """Return a figure of sensitivity, specificity, PPV and NPV against the threshold."""
    figure, panels = create_figure(columns=2, rows=2, height_in=2.9)
    thresholds = np.linspace(0, 1, 101)
    for label, (outcomes, probabilities) in curves.items():
        values_by_metric = metrics.compute_threshold_metrics(outcomes, probabilities, thresholds)
        for axes, (metric, values) in zip(panels, values_by_metric.items(), strict=True):
            axes.plot(thresholds, values, label=label, linewidth=1.2)
            axes.set(xlabel="Threshold probability", ylabel=metric, xlim=(0, 1), ylim=(0, 1.02))
    add_legend(panels[0], "lower left")
    return figure


def plot_decision_curves(
    curves: Curves,
    min_threshold: float,
    max_threshold: float,
    treat_all_label: str,
    treat_none_label: str,
) -> Figure:
    """Return a figure of net benefit against the threshold, with treat-all and treat-none."""
    figure, (axes,) = create_figure()
    thresholds = np.linspace(min_threshold, max_threshold, 51)
    for label, (outcomes, probabilities) in curves.items():
        net_benefit = metrics.compute_net_benefit(outcomes, probabilities, thresholds)
        axes.plot(thresholds, net_benefit, label=label, linewidth=1.4)
    axes.axhline(0, label=treat_none_label, **REFERENCE_LINE_STYLE)
    bottom, top = axes.get_ylim()

    outcomes, _ = next(iter(curves.values()))
    treat_all = metrics.compute_net_benefit(outcomes, np.ones(len(outcomes)), thresholds)
    axes.plot(thresholds, treat_all, label=treat_all_label, color=GREY, linestyle="--", linewidth=1)
    # Treat-all is strongly negative at high thresholds. Clip it to keep the other curves legible.
    bottom = np.clip(treat_all.min(), bottom - _TREAT_ALL_MARGIN, bottom)
    axes.set(
        xlabel="Threshold probability",
        ylabel="Net benefit",
        xlim=(min_threshold, max_threshold),
        ylim=(bottom, max(top, treat_all.max())),
    )
    add_legend(axes)
    return figure


def _draw_roc(axes: Axes, curves: Curves) -> None:
    for label, (outcomes, probabilities) in curves.items():
        false_positive_rates, true_positive_rates, _ = roc_curve(outcomes, probabilities)
        axes.plot(false_positive_rates, true_positive_rates, label=label, linewidth=1.4)
    axes.plot([0, 1], [0, 1], **REFERENCE_LINE_STYLE)
    axes.set(xlabel="1 - specificity", ylabel="Sensitivity", xlim=(0, 1), ylim=(0, 1), title="ROC")
    add_legend(axes, "lower right")


def _draw_calibration(axes: Axes, curves: Curves) -> None:
    """Draw a LOESS curve for each model, from the 1st to the 99th percentile of its predictions."""
    for label, (outcomes, probabilities) in curves.items():
        low, high = np.percentile(probabilities, [1, 99])
        grid = np.linspace(low, high, 40)
        # Many tied probabilities cause a division by zero, which appears as a gap in the curve.
        with np.errstate(invalid="ignore", divide="ignore"):
            # it=0 disables robust reweighting, which would treat the rarer outcome as outliers.
            observed = lowess(outcomes.astype(float), probabilities, frac=0.75, it=0, xvals=grid)
        axes.plot(grid, observed, label=label, linewidth=1.4)
    axes.plot([0, 1], [0, 1], **REFERENCE_LINE_STYLE)
    axes.set(
        xlabel="Predicted probability",
        ylabel="Observed fraction",
        xlim=(0, 1),
        ylim=(0, 1),
        title="Calibration",
    )
    add_legend(axes, "upper left")
