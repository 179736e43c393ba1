"""The printed summary and the report sections of the hypoxaemia model."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from scipy import stats

from capnoguard.evaluation.folds import compute_percentile_interval, draw_bootstrap_weights
from capnoguard.evaluation.metrics import compute_accuracy, compute_auroc, compute_threshold_metrics
from capnoguard.evaluation.plots import plot_roc_and_calibration
from capnoguard.evaluation.regression import (
    INTERCEPT,
    Coefficient,
    fit_logistic,
    run_hosmer_lemeshow_test,
)
from capnoguard.evaluation.report import format_number, format_with_interval
from capnoguard.models.advisory.reporting import AdvisoryReport
from capnoguard.models.hypoxemia.dataset import ProcedureDataset, Procedures
from capnoguard.models.hypoxemia.equation import (
    CORE_PREDICTORS,
    PUBLISHED_EQUATION,
    Equation,
    get_levels,
)
from capnoguard.models.hypoxemia.validation import (
    ENSEMBLE,
    EVALUATED,
    LOGISTIC,
    MODEL_NAMES,
    PUBLISHED,
    SplitResult,
)

_MODEL_LABELS = {
    EVALUATED: "Evaluated run",
    ENSEMBLE: "Ensemble",
    LOGISTIC: "Refitted equation",
    PUBLISHED: "Published equation",
}
_THRESHOLD_METRIC_NAMES = ("Sensitivity", "Specificity", "Accuracy", "PPV", "NPV")
_METRIC_NAMES = ("AUC", *_THRESHOLD_METRIC_NAMES)
_ASA_NUMERALS = {1: "I", 2: "II", 3: "III", 4: "IV"}
_SUBGROUP_PREDICTORS = ("age_over_74", "bmi_25_or_more", "female", "asa")
# The bootstrap runs in batches to limit memory use.
_BOOTSTRAP_BATCH_COUNT = 20
_BOOTSTRAP_BATCH_SIZE = 100


def format_summary(
    dataset: ProcedureDataset, equation: Equation, splits: Sequence[SplitResult]
) -> list[str]:
    """Describe the dataset, the refitted `equation` and each model's mean test AUC."""
    outcomes = dataset.procedures.outcomes
    probabilities = equation.predict_probability(dataset.procedures.predictors)
    statistic, degrees_of_freedom, p_value = run_hosmer_lemeshow_test(outcomes, probabilities)
    lines = [
        format_dataset_size(dataset),
        _format_equation(equation),
        f"Hosmer-Lemeshow: chi-squared {statistic:.2f} on {degrees_of_freedom} degrees of freedom, "
        f"p = {format_number(p_value)}",
    ]
    for name in MODEL_NAMES:
        aucs = np.array([split.test_aucs[name] for split in splits])
        lines.append(
            f"{_MODEL_LABELS[name]}: mean test AUC {_format_mean(aucs)} over {len(splits)} splits"
        )
    return lines


def format_dataset_size(dataset: ProcedureDataset) -> str:
    """Describe the number of usable procedures, outcomes and exclusions."""
    outcomes = dataset.procedures.outcomes
    return (
        f"{len(outcomes)} procedures, {outcomes.sum()} with hypoxaemia; "
        f"{dataset.excluded_count} excluded for an unknown predictor or an ineligible patient"
    )


def format_test_metrics(procedures: Procedures, split: SplitResult) -> list[str]:
    """Return a summary line with the test metrics of each model of `split`."""
    lines = []
    for name in split.probabilities:
        values = _compute_metrics(procedures, split, name, split.is_test)
        cells = [
            f"{metric} {format_number(value, 3)}"
            for metric, value in zip(_METRIC_NAMES, values, strict=True)
        ]
        lines.append(f"{_MODEL_LABELS[name]}: {', '.join(cells)}")
    return lines


def add_odds_ratios(report: AdvisoryReport, procedures: Procedures) -> None:
    """Add the univariable odds ratios, and the multivariable ones beside the published ones."""
    report.add_heading("Odds ratios")
    rows = []
    for name, values in procedures.predictors.items():
        fit = fit_logistic({name: values}, procedures.outcomes)
        missing_count = int(np.isnan(values).sum())
        rows.append([name, missing_count, *_format_odds_ratio(fit, name)])
    rows += _list_asa_contrasts(procedures)
    header = ["Predictor", "Missing values", "Odds ratio (95 % interval)", "p"]
    report.add_table(header, rows, "Univariable, on all procedures.")

    core_predictors = {name: procedures.predictors[name] for name in CORE_PREDICTORS}
    fit = fit_logistic(core_predictors, procedures.outcomes)
    published = {**PUBLISHED_EQUATION.coefficients, INTERCEPT: PUBLISHED_EQUATION.intercept}
    rows = []
    for name, coefficient in published.items():
        rows.append([name, *_format_odds_ratio(fit, name), format_number(np.exp(coefficient), 3)])
    header = ["Predictor", "Odds ratio (95 % interval)", "p", "Published"]
    caption = "Multivariable, on all procedures. The intercept's row gives odds, not a ratio."
    report.add_table(header, rows, caption)


def _list_asa_contrasts(procedures: Procedures) -> list[list[object]]:
    """Return a table row with the odds ratio of each ASA class against the class below it."""
    asa = procedures.predictors["asa"]
    rows = []
    for lower, upper in pairwise(_ASA_NUMERALS):
        label = f"ASA {_ASA_NUMERALS[upper]} vs. {_ASA_NUMERALS[lower]}"
        is_upper = np.select([asa == lower, asa == upper], [0, 1], default=np.nan)
        fit = None
        if (asa == lower).any() and (asa == upper).any():
            fit = fit_logistic({label: is_upper}, procedures.outcomes)
        rows.append([label, 0, *_format_odds_ratio(fit, label)])
    return rows


def add_split_statistics(
    report: AdvisoryReport, procedures: Procedures, splits: Sequence[SplitResult]
) -> None:
    """Add each model's metrics over all `splits`, and how often each predictor was selected."""
    report.add_heading(f"{len(splits)} train/test splits of 7:3")
    rows = []
    for name in MODEL_NAMES:
        label = _MODEL_LABELS[name]
        mean_threshold = sum(split.thresholds[name] for split in splits) / len(splits)
        for set_name in ("training", "test"):
            metrics_by_split = []
            for split in splits:
                mask = split.is_test if set_name == "test" else ~split.is_test
                metrics_by_split.append(_compute_metrics(procedures, split, name, mask))
            values_by_metric = np.transpose(metrics_by_split)
            cells = [_format_mean(values) for values in values_by_metric]
            low, high = compute_percentile_interval(values_by_metric[_METRIC_NAMES.index("AUC")])
            auc_range = f"{format_number(low, 3)} to {format_number(high, 3)}"
            rows.append([label, set_name, format_number(mean_threshold, 3), *cells, auc_range])
    caption = (
        "The mean and its 95 % interval over splits, as in the paper. The splits share patients, "
        "so the interval describes the choice of split, not new patients. "
        "Fitted thresholds maximize Youden's index on the training set."
    )
    header = ["Model", "Set", "Threshold", *_METRIC_NAMES, "AUC in 95 % of splits"]
    report.add_table(header, rows, caption)

    auc_gains = [split.test_aucs[ENSEMBLE] - split.test_aucs[LOGISTIC] for split in splits]
    report.add_paragraph(
        "Test AUC of the ensemble minus that of the refitted equation, paired by split: "
        f"{_format_mean(np.array(auc_gains), minimum=-1)}."
    )
    selection_counts: Counter[str] = Counter()
    for split in splits:
        selection_counts.update(split.added_predictors)
    if not selection_counts:
        selection_counts["none"] = len(splits)
    report.add_table(["Predictor added by L1 selection", "Splits"], selection_counts.most_common())


def add_test_metrics(
    report: AdvisoryReport,
    procedures: Procedures,
    split: SplitResult,
    selected_model_name: str,
    seed: int,
) -> None:
    """Add the test metrics and curves of `split`, and the selected model's subgroup metrics."""
    rows = []
    for name in split.probabilities:
        rows.append([_MODEL_LABELS[name], *_format_bootstrap_cells(procedures, split, name, seed)])
    resample_count = _BOOTSTRAP_BATCH_COUNT * _BOOTSTRAP_BATCH_SIZE
    caption = f"Test set. The 95 % intervals use {resample_count:,} bootstrap samples of patients."
    report.add_table(["Model", *_METRIC_NAMES], rows, caption)
    _add_curves(report, procedures, split)
    _add_subgroups(report, procedures, split, selected_model_name)


def _add_curves(report: AdvisoryReport, procedures: Procedures, split: SplitResult) -> None:
    """Add the ROC and calibration curves of the test set."""
    outcomes = procedures.outcomes[split.is_test]
    curves = {}
    for name, probabilities in split.probabilities.items():
        curves[_MODEL_LABELS[name]] = (outcomes, probabilities[split.is_test])
    figure = plot_roc_and_calibration(curves)
    # Risks rarely exceed 0.5, so the calibration axes are limited to the observed range.
    all_probabilities = [probabilities for _, probabilities in curves.values()]
    axis_limit = min(1, 1.3 * np.percentile(all_probabilities, 99))
    figure.axes[1].set(xlim=(0, axis_limit), ylim=(0, axis_limit))
    report.add_figure(figure, "Test set.")


def _add_subgroups(
    report: AdvisoryReport, procedures: Procedures, split: SplitResult, model_name: str
) -> None:
    def format_cells(mask: np.ndarray) -> list[object]:
        observed_risk = procedures.outcomes[mask].mean()
        predicted_risk = split.probabilities[model_name][mask].mean()
        metrics = _compute_metrics(procedures, split, model_name, mask)
        cells = [format_number(value, 3) for value in (observed_risk, predicted_risk, *metrics)]
        return [mask.sum(), *cells]

    masks = {}
    for name in _SUBGROUP_PREDICTORS:
        if name in procedures.predictors:
            for level in get_levels(name):
                masks[f"{name} = {level}"] = split.is_test & (procedures.predictors[name] == level)
    header = ["Subgroup", "Procedures", "Observed risk", "Predicted risk", *_METRIC_NAMES]
    caption = f"{_MODEL_LABELS[model_name]}, on the test set."
    report.add_subgroup_table(header, masks, format_cells, caption)


def _format_equation(equation: Equation) -> str:
    text = f"logit = {equation.intercept:.4f}"
    for name, coefficient in equation.coefficients.items():
        sign = "-" if coefficient < 0 else "+"
        text += f" {sign} {abs(coefficient):.4f}*{name}"
    return text


def _format_odds_ratio(fit: Mapping[str, Coefficient] | None, name: str) -> list[str]:
    """Return the cells for the odds ratio of `name`, with its interval, and for its p value."""
    if fit is None:
        return ["not estimable", ""]
    coefficient = fit[name]
    odds_ratio, low, high = np.exp([coefficient.value, coefficient.low, coefficient.high])
    return [format_with_interval(odds_ratio, (low, high), 3), f"{coefficient.p:.2g}"]


def _format_mean(values: np.ndarray, minimum: float = 0) -> str:
    """Return the mean of `values` and, if there are several, Student's 95 % interval of it.

    The interval is limited to the range from `minimum` to 1.
    """
    mean = values.mean()
    if len(values) < 2:
        return format_number(mean, 3)
    half_width = stats.t.ppf(0.975, len(values) - 1) * values.std(ddof=1) / np.sqrt(len(values))
    interval = (max(mean - half_width, minimum), min(mean + half_width, 1))
    return format_with_interval(mean, interval, 3)


def _format_bootstrap_cells(
    procedures: Procedures, split: SplitResult, model_name: str, seed: int
) -> list[str]:
    """Return each test metric of a model, with its bootstrap interval."""
    patient_ids = procedures.patient_ids[split.is_test]
    batches = []
    for batch_index in range(_BOOTSTRAP_BATCH_COUNT):
        batch_seed = seed * _BOOTSTRAP_BATCH_COUNT + batch_index
        weights = draw_bootstrap_weights(patient_ids, batch_seed, _BOOTSTRAP_BATCH_SIZE)
        batches.append(_compute_metrics(procedures, split, model_name, split.is_test, weights))
    metrics = _compute_metrics(procedures, split, model_name, split.is_test)
    cells = []
    for value, resampled_values in zip(metrics, np.hstack(batches), strict=True):
        cells.append(format_with_interval(value, compute_percentile_interval(resampled_values)))
    return cells


def _compute_metrics(
    procedures: Procedures,
    split: SplitResult,
    model_name: str,
    mask: np.ndarray,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Return the metrics of `_METRIC_NAMES` for the procedures in `mask`.

    With bootstrap `weights`, the result has the shape (metric, resample).
    """
    outcomes = procedures.outcomes[mask]
    probabilities = split.probabilities[model_name][mask]
    thresholds = [split.thresholds[model_name]]
    threshold_metrics = compute_threshold_metrics(outcomes, probabilities, thresholds, weights)
    threshold_metrics["Accuracy"] = compute_accuracy(outcomes, probabilities, thresholds, weights)
    metrics = [compute_auroc(outcomes, probabilities, weights)]
    for name in _THRESHOLD_METRIC_NAMES:
        metrics.append(threshold_metrics[name][..., 0])
    return np.array(metrics)
