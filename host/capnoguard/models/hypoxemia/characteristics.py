"""The baseline characteristics of the training and test sets, as in the paper's Table 1."""

import numpy as np
from scipy import stats

from capnoguard.evaluation.report import Report
from capnoguard.models.hypoxemia.dataset import Procedures
from capnoguard.models.hypoxemia.predictors import get_predictor_range


def add_baseline_table(report: Report, procedures: Procedures, is_test: np.ndarray) -> None:
    """Add a table that compares the outcome and each predictor between the two sets."""
    rows = [["hypoxemia", *_compare_proportions(procedures.outcomes, is_test)]]
    for name, values in procedures.predictors.items():
        is_known = np.isfinite(values)
        known_values = values[is_known]
        known_is_test = is_test[is_known]
        if known_is_test.all() or not known_is_test.any():  # one set has no value
            continue
        if name == "asa":
            rows.append(["ASA III or IV", *_compare_proportions(known_values >= 3, known_is_test)])
        elif get_predictor_range(name).decimals == 0:
            rows.append([name, *_compare_proportions(known_values, known_is_test)])
        else:
            rows.append([name, *_compare_distributions(known_values, known_is_test)])
    header = [
        "Variable",
        f"Training set (n = {(~is_test).sum()})",
        f"Test set (n = {is_test.sum()})",
        "p",
    ]
    caption = (
        "The first split. Counts (percent of known values) with a chi-squared test, or medians "
        "(interquartile range) with a Mann-Whitney test."
    )
    report.add_heading("Baseline characteristics")
    report.add_table(header, rows, caption)


def _compare_proportions(values: np.ndarray, is_test: np.ndarray) -> list[str]:
    """Return the count of true `values` in each set, and the p value of their difference."""
    cells = []
    contingency_table = []
    for sample in (values[~is_test], values[is_test]):
        count = int(sample.sum())
        cells.append(f"{count} ({count / len(sample):.1%})")
        contingency_table.append([count, len(sample) - count])
    if len(np.unique(values)) < 2:
        return [*cells, "n/a"]
    p_value = stats.chi2_contingency(contingency_table, correction=False).pvalue
    return [*cells, f"{p_value:.2g}"]


def _compare_distributions(values: np.ndarray, is_test: np.ndarray) -> list[str]:
    """Return the quartiles of `values` in each set, and the p value of their difference."""
    samples = (values[~is_test], values[is_test])
    cells = []
    for sample in samples:
        lower, median, upper = np.percentile(sample, [25, 50, 75])
        cells.append(f"{median:.3g} ({lower:.3g} to {upper:.3g})")
    return [*cells, f"{stats.mannwhitneyu(*samples).pvalue:.2g}"]
