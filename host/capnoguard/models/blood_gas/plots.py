"""The plots of the blood gas report."""

import math

import numpy as np
from matplotlib.figure import Figure

from capnoguard.evaluation.agreement import Agreement
from capnoguard.evaluation.plots import REFERENCE_LINE_STYLE, add_legend, create_figure
from capnoguard.models.blood_gas.dataset import PH_INDEX
from capnoguard.models.blood_gas.estimators import PairwiseModel, compute_basis
from capnoguard.models.blood_gas.validation import PAIRWISE, ValidationResults

TARGET_LABELS = ("pH", "PCO2 (mmHg)")
_WITHHELD_PERCENTS = np.arange(0, 51, 5)
_GRID_POINT_COUNT = 30


def plot_abstention_curve(results: ValidationResults) -> Figure:
    """Plot the error that remains as the estimates with the largest spread are withheld."""
    figure, panels = create_figure(columns=2)
    is_recent = results.has_recent_gas
    order = np.argsort(results.columns["spread"][is_recent])
    sorted_errors = results.errors[PAIRWISE][is_recent][order]
    retained_counts = len(sorted_errors) * (100 - _WITHHELD_PERCENTS) // 100
    for axes, label, errors in zip(panels, TARGET_LABELS, sorted_errors.T, strict=True):
        curve = [Agreement.from_errors(errors[:count]).error_95 for count in retained_counts]
        axes.plot(_WITHHELD_PERCENTS, curve, label="By the fold models' spread")
        axes.axhline(curve[0], label="At random", **REFERENCE_LINE_STYLE)
        axes.set(xlabel="Withheld (%)", ylabel=f"95th percentile of error, {label}")
    add_legend(panels[0])
    return figure


def plot_pairwise_maps(model: PairwiseModel, rows: np.ndarray) -> Figure:
    """Plot a heat map of each predictor's contribution to pH against the previous pH.

    Each axis spans the central 98 % of `rows`, which has the shape (row, predictor).
    """
    map_count = len(model.predictors) - 1  # the first predictor is the previous pH
    figure, panels = create_figure(columns=2, rows=math.ceil(map_count / 2), height_in=3)
    minimums, maximums = np.percentile(rows, [1, 99], axis=0)
    grids = np.linspace(minimums, maximums, _GRID_POINT_COUNT)
    previous_ph = grids[:, 0]
    for index, axes in enumerate(panels[:map_count], start=1):
        values = grids[:, index]
        slopes = compute_basis(previous_ph) @ model.weights[PH_INDEX, :, 1 + index]
        contributions = np.outer(values - model.means[index], slopes)
        limit = np.abs(contributions).max()
        if limit == 0:
            limit = 1
        mesh = axes.pcolormesh(
            previous_ph,
            values,
            contributions,
            cmap="RdBu",
            vmin=-limit,
            vmax=limit,
            rasterized=True,
        )
        figure.colorbar(mesh, ax=axes, label="Contribution to pH")
        axes.set(xlabel="Previous pH", ylabel=model.predictors[index])
    for axes in panels[map_count:]:
        axes.remove()
    return figure
