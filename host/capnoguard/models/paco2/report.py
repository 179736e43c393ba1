"""The printed summary and the report sections of the PaCO2 model."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import sympy

from capno.advisors.paco2 import BREATH_MEASURES
from capnoguard.evaluation import agreement
from capnoguard.evaluation.report import format_number
from capnoguard.models.advisory.acceptance import AcceptanceResult
from capnoguard.models.advisory.datasets import Columns
from capnoguard.models.advisory.reporting import AdvisoryReport
from capnoguard.models.paco2.chromosomes import BINARY_OPERATORS, UNARY_OPERATORS
from capnoguard.models.paco2.dataset import BreathDataset
from capnoguard.models.paco2.formula import Formula
from capnoguard.models.paco2.validation import (
    EVALUATED,
    EVOLVED,
    FALLBACK_OPERATORS,
    PETCO2,
    PUBLISHED,
    SplitResult,
)

_METHOD_LABELS = {
    EVOLVED: "Evolved formula",
    EVALUATED: "Evaluated run",
    PETCO2: "Uncorrected PetCO2",
    PUBLISHED: "Published formula before withholding",
}
_NORMAL_PACO2_RANGE_MMHG = (35, 45)
_MAX_SEX_LABEL_COUNT = 6


def format_formula(formula: Formula) -> str:
    """Return `formula` with constants folded and like terms collected, to 4 significant digits."""
    symbols = {name: sympy.Symbol(name) for name in formula.measure_names}
    functions = {gene: getattr(sympy, gene) for gene in UNARY_OPERATORS}
    expression = formula.build_expression(symbols, sympy.Float, BINARY_OPERATORS | functions)
    return f"PaCO2 = {sympy.expand_mul(expression).evalf(4)}"


def build_report(
    breaths: BreathDataset, splits: Sequence[SplitResult], acceptance: AcceptanceResult, seed: int
) -> AdvisoryReport:
    """Build the report, which describes the first split. `seed` is for the bootstrap intervals."""
    split = splits[0]
    summary = _format_summary(breaths, splits)
    report = AdvisoryReport("PaCO2 by genetic algorithm", breaths.simulated, summary, acceptance)
    add_patient_table(report, breaths, {"Training": ~split.is_test, "Test": split.is_test})
    other_groups = {"Training": ~split.is_test & split.has_all_estimates}
    add_agreement(report, breaths, split.errors_mmhg, split.is_scored, other_groups, seed)
    inputs = np.column_stack([breaths.measures[name] for name in split.formula.measure_names])
    report.add_input_importance(split.device_model, inputs, "mmHg")
    _add_measure_statistics(report, breaths, ~split.is_test)
    return report


def _format_summary(breaths: BreathDataset, splits: Sequence[SplitResult]) -> list[str]:
    split = splits[0]
    lines = []
    if split.rejection is not None:
        lines.append(
            f"The best formula, {format_formula(split.rejection.formula)}, was rejected: "
            f"{split.rejection.reason}. The search was repeated with only the operators "
            f"{' '.join(FALLBACK_OPERATORS)}"
        )
    lines.append(format_formula(split.formula))
    patient_count = len(set(breaths.patient_ids[split.is_scored]))
    lines.append(f"Test group: {split.is_scored.sum()} breaths of {patient_count} patients")
    lines += format_agreements(split.compute_agreements())
    lines.append(_format_f_tests(breaths, split))
    if len(splits) > 1:
        precisions = [result.compute_agreements()[EVOLVED].precision for result in splits]
        lines.append(
            f"Over {len(splits)} splits, the evolved formula's precision is "
            f"{min(precisions):.2f} to {max(precisions):.2f} mmHg"
        )
    unscored_count = int((split.is_test & ~split.is_scored).sum())
    if unscored_count:
        lines.append(f"The estimate is withheld for {unscored_count} further test breaths")
    flow_measures = [name for name in split.formula.measure_names if name not in BREATH_MEASURES]
    if flow_measures:
        lines.append(
            "The device has no flow sensor: to run a formula on it, "
            f"train without {' and '.join(flow_measures)}"
        )
    return lines


def format_agreements(agreements: Mapping[str, agreement.Agreement]) -> list[str]:
    """Return a summary line with the bias and precision of each method."""
    return [
        f"{_METHOD_LABELS[method]}: bias {format_number(metrics.bias)} mmHg, "
        f"precision (SD of error) {format_number(metrics.precision)} mmHg"
        for method, metrics in agreements.items()
    ]


def _format_f_tests(breaths: BreathDataset, split: SplitResult) -> str:
    """Describe the F tests of the evolved formula against PetCO2, by breath and by patient."""
    patient_ids = breaths.patient_ids[split.is_scored]
    formula_errors = split.errors_mmhg[EVOLVED][split.is_scored]
    petco2_errors = split.errors_mmhg[PETCO2][split.is_scored]
    breath_f, breath_p = agreement.run_precision_f_test(formula_errors, petco2_errors)
    patient_f, patient_p = agreement.run_precision_f_test(
        agreement.compute_patient_means(formula_errors, patient_ids),
        agreement.compute_patient_means(petco2_errors, patient_ids),
    )
    return (
        "Error variance ratio, uncorrected PetCO2 / evolved formula: "
        f"F = {breath_f:.2f}, p = {breath_p:.2g} by breath (the paper's test); "
        f"F = {patient_f:.2f}, p = {patient_p:.2g} by patient"
    )


def add_patient_table(report: AdvisoryReport, breaths: BreathDataset, groups: Columns) -> None:
    """Add the characteristics of the patients in each of `groups`, which are breath masks."""
    sex_labels = sorted(set(breaths.sexes) - {""})[:_MAX_SEX_LABEL_COUNT]
    cells_by_group = [_describe_patients(breaths[mask], sex_labels) for mask in groups.values()]
    rows = []
    for label in cells_by_group[0]:
        cells = [group_cells[label] for group_cells in cells_by_group]
        if set(cells) != {"n/a"}:
            rows.append([label, *cells])
    caption = "Counts, or the mean (standard deviation) of each patient's mean."
    report.add_heading("Patients")
    report.add_table(["Characteristic", *groups], rows, caption)
    report.add_table(["Excluded from training", "Count"], breaths.exclusion_counts.items())


def _describe_patients(breaths: BreathDataset, sex_labels: Sequence[str]) -> dict[str, str]:
    """Return one group's column of the patient table, by row label."""
    patient_ids = breaths.patient_ids
    patient_count = len(set(patient_ids))
    cells = {"Patients": str(patient_count), "Breaths": str(len(patient_ids))}
    for label in sex_labels:
        count = len(set(patient_ids[breaths.sexes == label]))
        cells[f"Sex: {label}"] = f"{count} ({count / patient_count:.0%})"
    petco2_mmhg = breaths.measures["petco2_mmhg"]
    for label, values in {
        "Age, years": breaths.ages_years,
        "PaCO2, mmHg": breaths.paco2_mmhg,
        "PetCO2, mmHg": petco2_mmhg,
        "PaCO2 minus PetCO2, mmHg": breaths.paco2_mmhg - petco2_mmhg,
    }.items():
        is_known = np.isfinite(values)
        cells[label] = "n/a"
        if len(set(patient_ids[is_known])) >= 2:
            means = agreement.compute_patient_means(values[is_known], patient_ids[is_known])
            cells[label] = f"{means.mean():.1f} ({means.std(ddof=1):.1f})"
    return cells


def add_agreement(
    report: AdvisoryReport,
    breaths: BreathDataset,
    errors_by_method: Columns,
    is_scored: np.ndarray,
    other_groups: Columns,
    seed: int,
) -> None:
    """Add each method's errors by subgroup, and the first two methods' Bland-Altman plots.

    `is_scored` is the mask of the test breaths, and `other_groups` has further masks by label.
    """
    report.add_heading("Agreement with the arterial blood gas")
    paco2_mmhg = breaths.paco2_mmhg
    low, high = _NORMAL_PACO2_RANGE_MMHG
    masks = {
        **other_groups,
        "Test": is_scored,
        f"Test, PaCO2 below {low}": is_scored & (paco2_mmhg < low),
        f"Test, PaCO2 {low} to {high}": is_scored & (paco2_mmhg >= low) & (paco2_mmhg <= high),
        f"Test, PaCO2 above {high}": is_scored & (paco2_mmhg > high),
    }
    for method, errors_mmhg in errors_by_method.items():
        caption = (
            f"{_METHOD_LABELS[method]}, in mmHg. Bias is the mean of estimated minus measured "
            "PaCO2. The 95 % intervals are bootstrapped by patient."
        )
        format_cells = partial(agreement.format_table_cells, errors_mmhg, breaths.patient_ids, seed)
        report.add_subgroup_table(agreement.TABLE_HEADER, masks, format_cells, caption)

    measured_mmhg = paco2_mmhg[is_scored]
    panels = []
    for method in list(errors_by_method)[:2]:
        estimated_mmhg = measured_mmhg + errors_by_method[method][is_scored]
        panels.append((measured_mmhg, estimated_mmhg, _METHOD_LABELS[method], "PaCO2 (mmHg)"))
    report.add_figure(agreement.plot_agreement(panels, deviations=2), "Test group.")


def _add_measure_statistics(
    report: AdvisoryReport, breaths: BreathDataset, is_training: np.ndarray
) -> None:
    rows = []
    for name, values in breaths.select_varying_measures(is_training).items():
        correlation = np.corrcoef(values, breaths.paco2_mmhg[is_training])[0, 1]
        statistics = (values.mean(), values.std(ddof=1), correlation)
        rows.append([name, *map(format_number, statistics)])
    report.add_table(["Measure", "Mean", "SD", "Correlation with PaCO2"], rows, "Training group.")
