"""Evaluate a hypoxaemia run on a dataset."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from capnoguard.errors import InputError
from capnoguard.evaluation.metrics import compute_auroc
from capnoguard.models.advisory.acceptance import Target
from capnoguard.models.advisory.datasets import resolve_table_path
from capnoguard.models.advisory.evaluation import BOOTSTRAP_SEED, Baseline, RunEvaluation
from capnoguard.models.hypoxemia import DATASET_FILE
from capnoguard.models.hypoxemia.dataset import Procedures, read_procedures
from capnoguard.models.hypoxemia.equation import PUBLISHED_EQUATION, PUBLISHED_HIGH_RISK_PROBABILITY
from capnoguard.models.hypoxemia.prediction import (
    estimate_probabilities,
    list_predictors,
    load_model,
)
from capnoguard.models.hypoxemia.report import (
    add_odds_ratios,
    add_test_metrics,
    format_dataset_size,
    format_test_metrics,
)
from capnoguard.models.hypoxemia.validation import EVALUATED, PUBLISHED, SplitResult
from capnoguard.models.kind import EvaluationResult
from capnoguard.runs import Run, load_named_run

PUBLISHED_LABEL = "the published equation"
_MIN_PATIENTS_PER_OUTCOME = 5


@dataclass(frozen=True)
class EvaluationMetrics:
    """The `figures` of an evaluation result."""

    aucs: dict[str, float]  # by model name
    high_risk: float  # the run's probability threshold
    observed_risk: float  # the fraction of scored procedures with hypoxaemia
    predicted_risk: float  # the run's mean probability


def evaluate_run(
    dataset_path: Path, model: str | Path, against: str | Path | None
) -> EvaluationResult[EvaluationMetrics]:
    """Apply the run `model` to a dataset. Raise `InputError` if it has too few outcomes."""
    run = load_named_run(model, "hypoxemia")
    _, high_risk_threshold = load_model(run)
    baseline = Baseline(against, "hypoxemia")
    path = resolve_table_path(dataset_path, DATASET_FILE)
    dataset = read_procedures(path)
    all_probabilities = estimate_with_run(run, dataset.procedures, path)
    is_scored = np.isfinite(all_probabilities)
    procedures = dataset.procedures[is_scored]
    check_sample_size(procedures, path, _MIN_PATIENTS_PER_OUTCOME)

    outcomes = procedures.outcomes
    probabilities = {
        EVALUATED: all_probabilities[is_scored],
        PUBLISHED: PUBLISHED_EQUATION.predict_probability(procedures.predictors),
    }
    aucs = {name: float(compute_auroc(outcomes, values)) for name, values in probabilities.items()}
    thresholds = {EVALUATED: high_risk_threshold, PUBLISHED: PUBLISHED_HIGH_RISK_PROBABILITY}
    split = SplitResult(np.ones(len(outcomes), bool), probabilities, thresholds, aucs, [])
    metrics = EvaluationMetrics(
        aucs=aucs,
        high_risk=high_risk_threshold,
        observed_risk=float(outcomes.mean()),
        predicted_risk=float(probabilities[EVALUATED].mean()),
    )
    summary = [
        format_dataset_size(dataset),
        f"The run scores {len(outcomes)} of them. Its mean predicted risk is "
        f"{metrics.predicted_risk:.3f}, and the observed risk is {metrics.observed_risk:.3f}",
        *format_test_metrics(procedures, split),
    ]

    baselines = {PUBLISHED_LABEL: probabilities[PUBLISHED]}
    baselines |= baseline.compute_estimates(
        dataset.patient_index,
        procedures.patient_ids,
        lambda baseline_run: estimate_with_run(baseline_run, procedures, path),
    )
    target = Target(
        name="hypoxaemia",
        patient_ids=procedures.patient_ids,
        measured=outcomes,
        estimates=probabilities[EVALUATED],
        baselines=baselines,
        is_probability=True,
    )
    evaluation = RunEvaluation(run, baseline, dataset.patient_index, [target])
    report = evaluation.create_report("Hypoxaemia: evaluation of a run", dataset.simulated, summary)
    report.add_heading("Discrimination and calibration")
    add_test_metrics(report, procedures, split, EVALUATED, BOOTSTRAP_SEED)
    add_odds_ratios(report, procedures)
    predictions = {"patient": procedures.patient_ids, "hypoxemia": outcomes}
    for name, values in probabilities.items():
        predictions[name] = values.round(6)
    return evaluation.build_result(report, metrics, predictions)


def estimate_with_run(run: Run, procedures: Procedures, path: Path) -> np.ndarray:
    """Return the probabilities of `run`, with NaN where it has none.

    Raise `InputError` if `procedures`, which were read from `path`, lack one of its predictors.
    """
    model, _ = load_model(run)
    missing_names = [name for name in list_predictors(model) if name not in procedures.predictors]
    if missing_names:
        raise InputError(f"{path}: lacks {', '.join(missing_names)}, which {run.folder} requires")
    return estimate_probabilities(model, procedures.predictors)


def check_sample_size(procedures: Procedures, path: Path, min_patient_count: int) -> None:
    """Raise `InputError` unless at least `min_patient_count` patients have each outcome."""
    positive_count, negative_count = procedures.count_patients_by_outcome()
    if min(positive_count, negative_count) < min_patient_count:
        raise InputError(
            f"{path}: too little data: {positive_count} usable patients with hypoxaemia and "
            f"{negative_count} without; at least {min_patient_count} of each are required"
        )
