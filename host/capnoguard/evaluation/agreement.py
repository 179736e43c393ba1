"""Agreement between an estimated and a measured quantity (Bland-Altman analysis)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from capnoguard.evaluation.folds import compute_bootstrap_interval
from capnoguard.evaluation.plots import COLOURS, REFERENCE_LINE_STYLE, create_figure
from capnoguard.evaluation.report import format_with_interval

TABLE_HEADER = ("Group", "Rows", "Bias", "Precision", "Mean absolute error")
_MAX_VECTOR_POINTS = 1500  # larger scatter plots are rasterized, to limit the report's size
_ROUNDING_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Agreement:
    """Statistics of the error (estimate minus measurement), in the quantity's unit."""

    bias: float  # mean error
    precision: float  # standard deviation of the error
    error_95: float  # 95th percentile of the absolute error

    @classmethod
    def from_errors(cls, errors: np.ndarray) -> "Agreement":
        """Compute the statistics of `errors`. All are NaN for fewer than two errors."""
        if len(errors) < 2:
            return cls(np.nan, np.nan, np.nan)
        return cls(errors.mean(), errors.std(ddof=1), float(np.percentile(np.abs(errors), 95)))


def compute_fraction_within(errors: np.ndarray, tolerance: float) -> float:
    """Return the fraction of `errors` of magnitude `tolerance` or less, or NaN if it is empty."""
    if len(errors) == 0:
        return np.nan
    return float((np.abs(errors) <= tolerance + _ROUNDING_TOLERANCE).mean())


def run_precision_f_test(errors: np.ndarray, baseline_errors: np.ndarray) -> tuple[float, float]:
    """Return F (variance of `baseline_errors` / variance of `errors`) and its two-sided p value."""
    with np.errstate(divide="ignore", invalid="ignore"):
        variance_ratio = float(baseline_errors.var(ddof=1) / errors.var(ddof=1))
    distribution = stats.f(len(baseline_errors) - 1, len(errors) - 1)
    smaller_tail = min(distribution.sf(variance_ratio), distribution.cdf(variance_ratio))
    return variance_ratio, float(2 * smaller_tail)


def compute_patient_means(values: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """Return each patient's mean of `values`, ordered by patient ID."""
    _, patient_indices = np.unique(patients, return_inverse=True)
    return np.bincount(patient_indices, values) / np.bincount(patient_indices)


def format_table_cells(
    errors: np.ndarray, patients: np.ndarray, seed: int, rows: np.ndarray
) -> list[object]:
    """Return the cells of `TABLE_HEADER` after "Group", for the boolean mask `rows`.

    Each statistic has a 95% interval from a bootstrap over patients.
    """

    def format_statistic(values: np.ndarray, statistic: Callable) -> str:
        interval = compute_bootstrap_interval(
            lambda indices: statistic(values[indices]), patients[rows], seed
        )
        return format_with_interval(statistic(values), interval)

    group_errors = errors[rows]
    return [
        len(group_errors),
        format_statistic(group_errors, np.mean),
        format_statistic(group_errors, partial(np.std, ddof=1)),
        format_statistic(np.abs(group_errors), np.mean),
    ]


def plot_agreement(
    columns: Sequence[tuple[np.ndarray, np.ndarray, str, str]], deviations: float = 1.96
) -> Figure:
    """Return a figure with a regression plot above a Bland-Altman plot in each column.

    Each item of `columns` is (measured values, estimated values, title, name of the quantity).
    The limits of agreement are drawn `deviations` standard deviations from the bias.
    """
    figure, panels = create_figure(columns=len(columns), rows=2)
    for index, column in enumerate(columns):
        _draw_regression(panels[index], *column)
        _draw_bland_altman(panels[len(columns) + index], *column, deviations)
    return figure


def _draw_regression(
    axes: Axes, measured: np.ndarray, estimated: np.ndarray, title: str, quantity: str
) -> None:
    _draw_scatter(axes, measured, estimated)
    limits = np.array([measured.min(), measured.max()])
    axes.plot(limits, limits, **REFERENCE_LINE_STYLE)
    if limits[0] < limits[1]:
        line = stats.linregress(measured, estimated)
        axes.plot(limits, line.intercept + line.slope * limits, color=COLOURS[1])
        title += f": slope {line.slope:.2f}, r = {line.rvalue:.2f}"
    axes.set(title=title, xlabel=f"Measured {quantity}", ylabel=f"Estimated {quantity}")


def _draw_bland_altman(
    axes: Axes,
    measured: np.ndarray,
    estimated: np.ndarray,
    title: str,
    quantity: str,
    deviations: float,
) -> None:
    errors = estimated - measured
    _draw_scatter(axes, (measured + estimated) / 2, errors)
    agreement = Agreement.from_errors(errors)
    axes.axhline(agreement.bias, color=COLOURS[1])
    half_width = deviations * agreement.precision
    for limit in (agreement.bias - half_width, agreement.bias + half_width):
        axes.axhline(limit, color=COLOURS[1], linestyle="--")
    axes.set(
        title=f"{title}: bias and {deviations:g} SD",
        xlabel=f"Mean of measured and estimated {quantity}",
        ylabel="Estimated minus measured",
    )


def _draw_scatter(axes: Axes, x: np.ndarray, y: np.ndarray) -> None:
    rasterized = len(x) > _MAX_VECTOR_POINTS
    axes.plot(x, y, ".", markersize=4, alpha=0.45, markeredgewidth=0, rasterized=rasterized)
