"""Unpenalized logistic regression and the statistics that clinical papers report for it."""

import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import stats
from sklearn.metrics import roc_curve
from statsmodels.discrete.discrete_model import Logit

INTERCEPT = "intercept"
# In logits. A larger standard error indicates that a predictor separates the outcomes completely.
_MAX_STANDARD_ERROR = 20


class Coefficient(NamedTuple):
    """A coefficient in logits, with its 95% Wald interval and its p value."""

    value: float
    low: float
    high: float
    p: float


def fit_logistic(
    predictors: Mapping[str, np.ndarray], outcomes: np.ndarray
) -> dict[str, Coefficient] | None:
    """Fit by maximum likelihood, on the rows in which every predictor is finite.

    Return the coefficients by predictor name, with `INTERCEPT` first. Return None if the
    predictors are collinear or separate the outcomes, or if the fit does not converge.
    """
    design_matrix = np.column_stack([np.ones(len(outcomes)), *predictors.values()])
    is_complete = np.isfinite(design_matrix).all(axis=1)
    if np.linalg.matrix_rank(design_matrix[is_complete]) < design_matrix.shape[1]:
        return None
    with warnings.catch_warnings(action="ignore"):  # convergence is checked explicitly below
        try:
            result = Logit(outcomes[is_complete], design_matrix[is_complete]).fit(disp=False)
        except np.linalg.LinAlgError:
            return None
        if not result.mle_retvals["converged"] or not (result.bse < _MAX_STANDARD_ERROR).all():
            return None
    names = [INTERCEPT, *predictors]
    rows = np.column_stack([result.params, result.conf_int(), result.pvalues]).tolist()
    return {name: Coefficient(*row) for name, row in zip(names, rows, strict=True)}


def run_hosmer_lemeshow_test(
    outcomes: np.ndarray, probabilities: np.ndarray
) -> tuple[float, int, float]:
    """Return chi-squared, the degrees of freedom and the p value, for a model's training data.

    Rows are grouped by decile of `probabilities`. Equal probabilities stay in one group.
    """
    decile_edges = np.quantile(probabilities, np.arange(1, 10) / 10, method="lower")
    deciles = np.searchsorted(decile_edges, probabilities)
    _, group_indices = np.unique(deciles, return_inverse=True)
    group_sizes = np.bincount(group_indices)
    observed = np.bincount(group_indices, outcomes)
    expected = np.bincount(group_indices, probabilities)
    variances = expected * (1 - expected / group_sizes)
    chi_squared = float(((observed - expected) ** 2 / variances).sum())
    degrees_of_freedom = len(group_sizes) - 2
    return chi_squared, degrees_of_freedom, float(stats.chi2.sf(chi_squared, degrees_of_freedom))


def find_youden_threshold(outcomes: np.ndarray, scores: np.ndarray) -> float:
    """Return the threshold that maximizes sensitivity plus specificity (Youden's index).

    The threshold is midway between two adjacent scores, so that rounding reclassifies no row.
    """
    false_positive_rates, true_positive_rates, thresholds = roc_curve(
        outcomes, scores, drop_intermediate=False
    )
    youden_indices = true_positive_rates - false_positive_rates
    best_index = 1 + np.argmax(youden_indices[1:])  # thresholds[0] is infinity
    return float(thresholds[best_index : best_index + 2].mean())
