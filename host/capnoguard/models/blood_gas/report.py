"""The printed summary and the report sections of the blood gas model."""

from functools import partial
from itertools import pairwise

import numpy as np
from scipy.stats import mannwhitneyu, wilcoxon

from capnoguard.evaluation.agreement import (
    Agreement,
    compute_fraction_within,
    compute_patient_means,
    plot_agreement,
)
from capnoguard.evaluation.metrics import compute_ratio
from capnoguard.evaluation.report import format_number
from capnoguard.models.advisory.datasets import Columns
from capnoguard.models.advisory.reporting import AdvisoryReport
from capnoguard.models.blood_gas.calibration import (
    MAX_ABSTENTION,
    TARGET_PH_ERROR_95,
    find_required_abstention,
)
from capnoguard.models.blood_gas.dataset import PCO2_INDEX, PH_INDEX, SAMPLE_TYPES
from capnoguard.models.blood_gas.metrics import Metrics, build_band_masks
from capnoguard.models.blood_gas.plots import (
    TARGET_LABELS,
    plot_abstention_curve,
)
from capnoguard.models.blood_gas.validation import (
    BAUDIN,
    DEAD_SPACE,
    FROM_FIRST_GAS,
    LAST_GAS,
    LATER_COHORT_FRACTION,
    PAIRWISE,
    ValidationResults,
)

_METHOD_LABELS = {
    PAIRWISE: "Pairwise model",
    DEAD_SPACE: "Dead-space baseline",
    LAST_GAS: "Repeating the last gas",
    BAUDIN: "Baudin's regression, refitted",
}
_GAS_AGE_EDGES_H = (0, 2, 4, 6, 8, 12, 24)
# The CLIA acceptance limits for a blood gas analyser.
_PH_ERROR_LIMIT = 0.04
_PCO2_ERROR_LIMIT_MMHG = 5
# The paper cites the ARDS Network's ranges without listing them. Its target is 7.30 to 7.45.
_TARGET_PH_RANGE = (7.3, 7.45)
_PH_RANGE_LABELS = ("Below 7.30", "7.30 to 7.45", "Above 7.45")
_MIN_PLOTTED_ROW_COUNT = 3
_ACCURACY_HEADER = (
    "Group",
    "Estimates",
    "pH error, 95th percentile",
    f"Within {_PH_ERROR_LIMIT}",
    "PCO2 error, 95th percentile",
    f"Within {_PCO2_ERROR_LIMIT_MMHG} mmHg",
)


def format_summary(results: ValidationResults, metrics: Metrics) -> list[str]:
    """Describe each method's errors, on the rows for which the run reports an estimate."""
    is_reported = results.is_reported
    line = (
        f"{results.count_rows_per_repeat(is_reported)} estimates for the "
        f"{results.count_rows_per_repeat(results.has_recent_gas)} pairs within 8 h; "
        "any others are withheld"
    )
    if "All" in metrics.coverage and is_reported.any():
        coverage = metrics.coverage["All"]
        line += f". 95% interval coverage is {coverage.ph:.1%} for pH, {coverage.pco2:.1%} for PCO2"
    lines = [line]
    for method, errors in results.errors.items():
        _, ph_error_95, _, pco2_error_95, _ = _format_accuracy_cells(results, errors, is_reported)
        ph_error, pco2_error = metrics.mean_errors[method]
        lines.append(
            f"{_METHOD_LABELS[method]}: mean absolute error {format_number(ph_error, 3)} pH and "
            f"{format_number(pco2_error, 1)} mmHg; 95th percentile {ph_error_95} pH and "
            f"{pco2_error_95} mmHg"
        )
    return lines


def add_results(report: AdvisoryReport, results: ValidationResults, metrics: Metrics) -> None:
    """Add the sections that `train` and `evaluate` share."""
    _add_accuracy(report, results)
    if results.has_recent_gas.sum() < _MIN_PLOTTED_ROW_COUNT:
        return
    _add_baseline_comparison(report, results)
    if results.selected_method == PAIRWISE:
        _add_coverage(report, results, metrics)
    _add_ph_classification(report, results)
    _add_first_gas(report, results)
    _add_sample_types(report, results)


def add_later_cohort(
    report: AdvisoryReport, results: ValidationResults | None, has_dates: bool
) -> None:
    """Add the result of `validate_on_later_cohort`."""
    report.add_heading("Validation on a later cohort")
    if results is None:
        report.add_paragraph(
            "Omitted: the patients cannot be divided by the time of their first gas."
        )
        return
    rows = []
    for label, errors in _collect_errors_by_label(results).items():
        rows.append([label, *_format_accuracy_cells(results, errors, results.has_recent_gas)])
    order = "the date of their first gas"
    if not has_dates:
        order = "their order in the table, which has no dates"
    caption = (
        f"The last {LATER_COHORT_FRACTION:.0%} of patients ({len(set(results.pairs.patient_ids))}) "
        f"by {order}, estimated by a model that was trained only on the others."
    )
    report.add_table(_ACCURACY_HEADER, rows, caption)


def _collect_errors_by_label(results: ValidationResults) -> Columns:
    """Return the errors of the run's method after withholding, then those of every method."""
    errors = results.errors
    method = results.selected_method
    reported_errors = np.where(results.is_reported[:, None], errors[method], np.nan)
    errors_by_label = {f"{_METHOD_LABELS[method]} after withholding": reported_errors}
    for method, values in errors.items():
        errors_by_label[_METHOD_LABELS[method]] = values
    return errors_by_label


def _format_accuracy_cells(
    results: ValidationResults, errors: np.ndarray, mask: np.ndarray
) -> list[str]:
    """Return the cells after "Group" in `_ACCURACY_HEADER`, for the rows in `mask`."""
    has_estimate = mask & np.isfinite(errors[:, PH_INDEX])
    cells = [str(results.count_rows_per_repeat(has_estimate))]
    for target_index, limit, decimals in (
        (PH_INDEX, _PH_ERROR_LIMIT, 3),
        (PCO2_INDEX, _PCO2_ERROR_LIMIT_MMHG, 1),
    ):
        target_errors = errors[has_estimate, target_index]
        percent_within = 100 * compute_fraction_within(target_errors, limit)
        cells.append(format_number(Agreement.from_errors(target_errors).error_95, decimals))
        cells.append(format_number(percent_within, 0) + "%")
    return cells


def _add_accuracy(report: AdvisoryReport, results: ValidationResults) -> None:
    """Add each method's errors by true pH and by gas age, and the agreement plots."""
    report.add_heading("Accuracy")
    masks = {"All, within 8 h": results.has_recent_gas}
    masks |= build_band_masks("True", results.pairs.compute_column("ph"), results.has_recent_gas)
    gas_ages_h = results.pairs.compute_column("gas_age_min") / 60
    age_bins = np.digitize(gas_ages_h, _GAS_AGE_EDGES_H[1:], right=True)
    for bin_index, (start_h, end_h) in enumerate(pairwise(_GAS_AGE_EDGES_H)):
        masks[f"{start_h} to {end_h} h after a gas"] = age_bins == bin_index
    for label, errors in _collect_errors_by_label(results).items():
        caption = f"{label}, by true pH and by time lag."
        format_cells = partial(_format_accuracy_cells, results, errors)
        report.add_subgroup_table(_ACCURACY_HEADER, masks, format_cells, caption)

    is_plotted = results.is_reported & results.is_first_repeat
    if is_plotted.sum() >= _MIN_PLOTTED_ROW_COUNT:
        measured = results.measured[is_plotted]
        estimated = results.columns[results.selected_method][is_plotted]
        panels = []
        for index, label in enumerate(TARGET_LABELS):
            panels.append((measured[:, index], estimated[:, index], label, label))
        report.add_figure(plot_agreement(panels), "The estimates that were not withheld.")


def _add_baseline_comparison(report: AdvisoryReport, results: ValidationResults) -> None:
    """Add significance tests of the run's absolute errors against each baseline's."""
    mask = results.has_recent_gas & results.is_first_repeat
    patient_ids = results.pairs.patient_ids[mask]
    absolute_errors = {method: np.abs(errors[mask]) for method, errors in results.errors.items()}
    run_errors = absolute_errors.pop(results.selected_method)
    rows = []
    for method, method_errors in absolute_errors.items():
        for index, label in enumerate(TARGET_LABELS):
            model_errors = run_errors[:, index]
            baseline_errors = method_errors[:, index]
            differences = compute_patient_means(model_errors - baseline_errors, patient_ids)
            row = [
                _METHOD_LABELS[method],
                label,
                format_number(model_errors.mean(), 3),
                format_number(baseline_errors.mean(), 3),
                f"{mannwhitneyu(model_errors, baseline_errors).pvalue:.2g}",
                _format_wilcoxon_p(differences),
            ]
            rows.append(row)
    header = [
        "Baseline",
        "Quantity",
        "Model's mean error",
        "Baseline's mean error",
        "Mann-Whitney p",
        "Wilcoxon p, by patient",
    ]
    caption = (
        "Absolute errors, before withholding. "
        "Mann-Whitney is the paper's test, and assumes that gases are independent."
    )
    report.add_heading("Comparison with the baselines")
    report.add_table(header, rows, caption)
    if BAUDIN not in results.columns:
        report.add_paragraph(
            "Baudin's regression is omitted: it is fitted only together with a pairwise model, and "
            "requires fio2_percent and mean_airway_cmh2o."
        )


def _format_wilcoxon_p(differences: np.ndarray) -> str:
    if len(differences) < 2:
        return "n/a"
    return f"{wilcoxon(differences, zero_method='zsplit').pvalue:.2g}"


def _add_coverage(report: AdvisoryReport, results: ValidationResults, metrics: Metrics) -> None:
    report.add_heading("Abstention and intervals")
    report.add_figure(plot_abstention_curve(results), "Error of the estimates that remain.")
    report.add_paragraph(_describe_abstention(results))
    rows = []
    for label, coverage in metrics.coverage.items():
        values = (coverage.withheld, coverage.ph, coverage.pco2, coverage.ph_width)
        cells = [format_number(value, 3) for value in values]
        rows.append([label, coverage.estimates, *cells])
    header = ["Group", "Estimates", "Withheld", "pH coverage", "PCO2 coverage", "Mean width, pH"]
    report.add_table(header, rows)


def _describe_abstention(results: ValidationResults) -> str:
    """Compare the run's abstention with the paper's criterion."""
    is_recent = results.has_recent_gas
    ph_errors = results.errors[PAIRWISE][:, PH_INDEX]
    required = find_required_abstention(results.columns["spread"][is_recent], ph_errors[is_recent])
    outcome = f"Withholding {MAX_ABSTENTION:.0%} by spread does not meet it"
    if required is not None:
        outcome = f"Withholding {required:.0%} by spread is enough to meet it"
    error_95 = Agreement.from_errors(ph_errors[results.is_reported]).error_95
    return (
        "The paper's criterion is a 95th percentile of the absolute pH error of at most "
        f"{TARGET_PH_ERROR_95}. {outcome} on these rows. For all reasons, the run withholds "
        f"{1 - results.is_reported[is_recent].mean():.0%}, and the 95th percentile of the rest is "
        f"{format_number(error_95, 3)}."
    )


def _classify_ph(ph: np.ndarray) -> np.ndarray:
    """Return the index into `_PH_RANGE_LABELS` of each `ph`."""
    low, high = _TARGET_PH_RANGE
    return (ph >= low).astype(int) + (ph > high)


def _add_ph_classification(report: AdvisoryReport, results: ValidationResults) -> None:
    """Add the confusion matrix of the pH ranges, and how often an interval reaches the true one."""
    true_ranges = _classify_ph(results.measured[:, PH_INDEX])
    estimated_ranges = _classify_ph(results.columns[results.selected_method][:, PH_INDEX])
    correct_masks = {"Estimate in the true range": estimated_ranges == true_ranges}
    if results.selected_method == PAIRWISE:
        lowest_ranges = _classify_ph(results.columns["low"][:, PH_INDEX])
        highest_ranges = _classify_ph(results.columns["high"][:, PH_INDEX])
        is_covered = (lowest_ranges <= true_ranges) & (true_ranges <= highest_ranges)
        correct_masks["Interval reaches the true range"] = is_covered

    masks = {label: true_ranges == index for index, label in enumerate(_PH_RANGE_LABELS)}
    masks["All"] = np.ones(len(true_ranges), bool)
    rows = []
    for label, true_mask in masks.items():
        mask = true_mask & results.is_reported
        row: list[object] = [label]
        for index in range(len(_PH_RANGE_LABELS)):
            row.append(results.count_rows_per_repeat(mask & (estimated_ranges == index)))
        for is_correct in correct_masks.values():
            row.append(format_number(compute_ratio(is_correct[mask].sum(), mask.sum())))
        rows.append(row)
    estimate_labels = [f"Estimated {label.lower()}" for label in _PH_RANGE_LABELS]
    report.add_heading("Classification into pH ranges")
    report.add_table(
        ["True pH", *estimate_labels, *correct_masks],
        rows,
        "Counts and fractions of the estimates that were not withheld.",
    )


def _add_first_gas(report: AdvisoryReport, results: ValidationResults) -> None:
    """Add the errors that result if the patient's first gas is never replaced."""
    first_gas_errors = results.columns[FROM_FIRST_GAS] - results.measured
    mask = results.has_recent_gas & np.isfinite(first_gas_errors[:, PH_INDEX])
    rows = []
    for label, errors in {
        "From the previous gas": results.errors[results.selected_method],
        "From the first gas": first_gas_errors,
    }.items():
        rows.append([label, *_format_accuracy_cells(results, errors, mask)])
    caption = (
        "The same rows, before withholding. The input gas_age_min remains the age of the previous "
        "gas, because no model is trained on older gases."
    )
    report.add_heading("Estimates from the first gas")
    report.add_table(_ACCURACY_HEADER, rows, caption)


def _add_sample_types(report: AdvisoryReport, results: ValidationResults) -> None:
    """Add the errors of the estimates from an arterial gas and from a capillary gas."""
    report.add_heading("Arterial and capillary gases")
    sample_types = results.pairs.previous.get("sample_type", np.full(len(results.pairs), np.nan))
    errors = results.errors[results.selected_method]
    rows = []
    samples = []
    for type_index, label in enumerate(SAMPLE_TYPES):
        mask = results.is_reported & (sample_types == type_index)
        rows.append([label.capitalize(), *_format_accuracy_cells(results, errors, mask)])
        samples.append(np.abs(errors[mask & results.is_first_repeat]))
    if min(map(len, samples)) == 0:
        report.add_paragraph("Omitted: it requires a column sample_type, with gases of both types.")
        return
    ph_p_value, pco2_p_value = mannwhitneyu(*samples).pvalue
    caption = (
        "By the type of the previous gas, after withholding. Mann-Whitney test of the absolute "
        f"errors: p = {ph_p_value:.2g} for pH, and {pco2_p_value:.2g} for PCO2."
    )
    report.add_table(_ACCURACY_HEADER, rows, caption)
