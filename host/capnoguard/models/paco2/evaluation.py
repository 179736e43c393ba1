"""Evaluate a PaCO2 run on a dataset, and compare a formula with its baselines."""

from pathlib import Path

import numpy as np

from capnoguard.errors import InputError
from capnoguard.evaluation.agreement import Agreement
from capnoguard.models.advisory.acceptance import Target
from capnoguard.models.advisory.datasets import Columns, resolve_table_path
from capnoguard.models.advisory.evaluation import BOOTSTRAP_SEED, Baseline, RunEvaluation
from capnoguard.models.advisory.patients import PatientIndex
from capnoguard.models.kind import EvaluationResult
from capnoguard.models.paco2 import DATASET_FILE
from capnoguard.models.paco2.dataset import PACO2_COLUMN, BreathDataset, read_breaths
from capnoguard.models.paco2.prediction import estimate_paco2, load_formula
from capnoguard.models.paco2.report import add_agreement, add_patient_table, format_agreements
from capnoguard.models.paco2.validation import (
    EVALUATED,
    PETCO2,
    PUBLISHED,
    compute_errors,
    estimate_baselines,
)
from capnoguard.runs import Run, load_named_run

MIN_SCORED_BREATH_COUNT = 3


def evaluate_run(
    dataset: Path, model: str | Path, against: str | Path | None
) -> EvaluationResult[dict[str, Agreement]]:
    """Apply the run `model` to `dataset`. Raise `InputError` if it has too few estimates.

    The patients that the paper excludes are scored too, because the device cannot identify them.
    """
    run = load_named_run(model, "paco2")
    baseline = Baseline(against, "paco2")
    path = resolve_table_path(dataset, DATASET_FILE)
    breaths = read_breaths(path)
    check_measures(run, breaths, path)
    if baseline.run is not None:
        check_measures(baseline.run, breaths, path)
    estimates_mmhg = estimate_paco2(*load_formula(run), breaths.measures)
    is_scored = np.isfinite(estimates_mmhg)
    if is_scored.sum() < MIN_SCORED_BREATH_COUNT:
        raise InputError(
            f"{path}: too little data: the run has an estimate for {is_scored.sum()} of "
            f"{len(is_scored)} usable breaths; at least {MIN_SCORED_BREATH_COUNT} are required"
        )

    errors_mmhg = compute_errors(breaths, EVALUATED, estimates_mmhg)
    agreements = {
        method: Agreement.from_errors(errors[is_scored]) for method, errors in errors_mmhg.items()
    }
    summary = [
        f"{is_scored.sum()} breaths of {len(set(breaths.patient_ids[is_scored]))} patients; "
        f"the estimate is withheld for {(~is_scored).sum()} further breaths",
        *format_agreements(agreements),
    ]
    index = build_patient_index(breaths, path)
    target = build_target(breaths, estimates_mmhg, baseline, index)
    evaluation = RunEvaluation(run, baseline, index, [target])
    report = evaluation.create_report("PaCO2: evaluation of a run", breaths.simulated, summary)
    add_patient_table(report, breaths, {"All": np.ones(len(is_scored), bool)})
    other_groups = {"Test, after the paper's exclusion": is_scored & ~breaths.is_excluded}
    add_agreement(report, breaths, errors_mmhg, is_scored, other_groups, BOOTSTRAP_SEED)
    return evaluation.build_result(
        report, agreements, build_prediction_columns(breaths, errors_mmhg)
    )


def check_measures(run: Run, breaths: BreathDataset, path: Path) -> None:
    """Raise `InputError` if the formula of `run` uses a measure that `breaths` lack."""
    formula, _ = load_formula(run)
    missing_names = [name for name in formula.measure_names if name not in breaths.measures]
    if missing_names:
        raise InputError(f"{path}: lacks {', '.join(missing_names)}, which {run.folder} requires")


def build_patient_index(breaths: BreathDataset, path: Path) -> PatientIndex:
    """Index the patients of `breaths`, which were read from `path`."""
    petco2_mmhg = breaths.measures["petco2_mmhg"]
    return PatientIndex(path, breaths.patient_ids, breaths.paco2_mmhg, petco2_mmhg)


def build_target(
    breaths: BreathDataset, estimates_mmhg: np.ndarray, baseline: Baseline, index: PatientIndex
) -> Target:
    """Return the input of the acceptance test.

    Uncorrected PetCO2 replaces the published formula if the intercept time is unknown.
    """
    estimates_by_method = estimate_baselines(breaths)
    if PUBLISHED in estimates_by_method:
        baselines = {"the published formula": estimates_by_method[PUBLISHED]}
    else:
        baselines = {"uncorrected PetCO2": estimates_by_method[PETCO2]}
    baselines |= baseline.compute_estimates(
        index, breaths.patient_ids, lambda run: estimate_paco2(*load_formula(run), breaths.measures)
    )
    return Target("PaCO2", breaths.patient_ids, breaths.paco2_mmhg, estimates_mmhg, baselines)


def build_prediction_columns(
    breaths: BreathDataset, errors_by_method: Columns, **label_columns: np.ndarray
) -> Columns:
    """Return the columns of predictions.csv."""
    columns = {
        "patient": breaths.patient_ids,
        **label_columns,
        PACO2_COLUMN.name: breaths.paco2_mmhg,
    }
    for method, errors_mmhg in errors_by_method.items():
        columns[f"{method}_mmhg"] = (breaths.paco2_mmhg + errors_mmhg).round(3)
    return columns
