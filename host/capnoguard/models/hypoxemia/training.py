"""Compare the equation and the ensemble over random splits, and refit the better on all rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from capnoguard.codegen import Model
from capnoguard.errors import CheckFailed
from capnoguard.evaluation.regression import find_youden_threshold
from capnoguard.models import driver
from capnoguard.models.advisory.acceptance import Target, run_acceptance_test
from capnoguard.models.advisory.datasets import Columns, resolve_table_path
from capnoguard.models.advisory.evaluation import Baseline
from capnoguard.models.advisory.reporting import AdvisoryReport, build_training_result
from capnoguard.models.hypoxemia import DATASET_FILE, export
from capnoguard.models.hypoxemia.characteristics import add_baseline_table
from capnoguard.models.hypoxemia.dataset import Procedures, read_procedures
from capnoguard.models.hypoxemia.equation import Equation
from capnoguard.models.hypoxemia.evaluation import (
    PUBLISHED_LABEL,
    check_sample_size,
    estimate_with_run,
)
from capnoguard.models.hypoxemia.fitting import fit_ensemble, fit_equation
from capnoguard.models.hypoxemia.nomogram import plot_nomogram
from capnoguard.models.hypoxemia.report import (
    add_odds_ratios,
    add_split_statistics,
    add_test_metrics,
    format_summary,
)
from capnoguard.models.hypoxemia.validation import (
    ENSEMBLE,
    LOGISTIC,
    MODEL_NAMES,
    PUBLISHED,
    SplitResult,
    build_prediction_columns,
    run_splits,
)
from capnoguard.models.kind import TrainingOptions, TrainingResult

MIN_PATIENTS_PER_OUTCOME = 40  # five for each of the eight core predictors


@dataclass(frozen=True)
class Metrics:
    """The `figures` of a training result."""

    aucs: dict[str, float]  # the mean test AUC over the splits, by model name
    chosen: str  # the name of the model that the run contains
    high_risk: float  # that model's probability threshold
    equation: Equation  # refitted on all procedures, whether chosen or not


@dataclass(frozen=True)
class _SelectedModel:
    name: str
    description: str
    device_model: Model
    rows: np.ndarray  # the model's inputs for every procedure
    high_risk_threshold: float
    details: dict[str, Any]  # for run.json


def train(dataset: str | Path, out: str | Path, **options: Any) -> driver.Result[Metrics]:
    """Train on `dataset`, and write the run to the directory `out`. See `driver.train`."""
    return driver.train("hypoxemia", dataset, out, **options)


def train_models(dataset_path: Path, options: TrainingOptions) -> TrainingResult[Metrics]:
    """Validate both models and select one. Raise `InputError` if the dataset is too small."""
    path = resolve_table_path(dataset_path, DATASET_FILE)
    baseline = Baseline(options.against, "hypoxemia")
    dataset = read_procedures(path)
    procedures = dataset.procedures
    check_sample_size(procedures, path, MIN_PATIENTS_PER_OUTCOME)
    run_probabilities = baseline.compute_estimates(
        dataset.patient_index,
        procedures.patient_ids,
        lambda run: estimate_with_run(run, procedures, path),
    )
    splits = run_splits(procedures, options.seed, options.repeats)
    mean_aucs = {}
    for name in MODEL_NAMES:
        mean_aucs[name] = float(np.mean([split.test_aucs[name] for split in splits]))
    equation = fit_equation(procedures)
    probabilities = equation.predict_probability(procedures.predictors)
    equation_threshold = find_youden_threshold(procedures.outcomes, probabilities)
    selected = _select_model(procedures, mean_aucs, equation, equation_threshold, options)

    summary = format_summary(dataset, equation, splits)
    summary.append(
        f"The run contains {selected.description}. "
        f"High risk is a probability of {selected.high_risk_threshold:.4f} or more"
    )
    target = _build_target(procedures, splits, selected.name, run_probabilities)
    acceptance = run_acceptance_test([target], baseline.name, options.seed)
    report = AdvisoryReport("Hypoxaemia risk before ERCP", dataset.simulated, summary, acceptance)
    add_baseline_table(report, procedures, splits[0].is_test)
    add_odds_ratios(report, procedures)
    report.add_figure(
        plot_nomogram(equation, equation_threshold),
        "Nomogram of the refitted equation. High risk is shaded.",
    )
    add_split_statistics(report, procedures, splits)
    report.add_heading("The first split")
    add_test_metrics(report, procedures, splits[0], selected.name, options.seed)
    report.add_input_importance(selected.device_model, selected.rows, "probability")
    return build_training_result(
        report=report,
        index=dataset.patient_index,
        training_patient_ids=procedures.patient_ids,
        models=[selected.device_model],
        details=selected.details,
        metrics=Metrics(mean_aucs, selected.name, selected.high_risk_threshold, equation),
        predictions=build_prediction_columns(procedures, splits),
    )


def _build_target(
    procedures: Procedures,
    splits: Sequence[SplitResult],
    model_name: str,
    run_probabilities: Columns,
) -> Target:
    """Collect the test predictions of all `splits`. `run_probabilities` is from `--against`."""
    split_indices, row_indices = np.nonzero([split.is_test for split in splits])

    def collect_probabilities(name: str) -> np.ndarray:
        return np.concatenate([split.probabilities[name][split.is_test] for split in splits])

    baselines = {PUBLISHED_LABEL: collect_probabilities(PUBLISHED)}
    for label, probabilities in run_probabilities.items():
        baselines[label] = probabilities[row_indices]
    return Target(
        name="hypoxaemia",
        patient_ids=procedures.patient_ids[row_indices],
        measured=procedures.outcomes[row_indices],
        estimates=collect_probabilities(model_name),
        baselines=baselines,
        is_probability=True,
        split_indices=split_indices,
    )


def _select_model(
    procedures: Procedures,
    mean_aucs: dict[str, float],
    equation: Equation,
    equation_threshold: float,
    options: TrainingOptions,
) -> _SelectedModel:
    """Return the ensemble if it has the higher AUC and fits the device, or else `equation`."""
    if mean_aucs[ENSEMBLE] > mean_aucs[LOGISTIC]:
        try:
            return _fit_final_ensemble(procedures, options)
        except CheckFailed as error:
            rejection_reason = str(error)
    else:
        rejection_reason = "its mean test AUC is not higher"
    return _SelectedModel(
        name=LOGISTIC,
        description=f"the refitted equation. The ensemble was rejected: {rejection_reason}",
        device_model=export.build_equation_model(equation, equation_threshold),
        rows=procedures.build_core_matrix(),
        high_risk_threshold=equation_threshold,
        details=export.build_run_details(equation, equation_threshold),
    )


def _fit_final_ensemble(procedures: Procedures, options: TrainingOptions) -> _SelectedModel:
    """Fit the ensemble on all `procedures`.

    Raise `CheckFailed` if its device model fails verification or exceeds the memory budget.
    """
    ensemble = fit_ensemble(procedures, options.seed)
    rows = procedures.build_imputed_matrix(ensemble.medians)
    threshold = find_youden_threshold(procedures.outcomes, ensemble.predict_probability(procedures))
    device_model = export.build_ensemble_model(ensemble, rows, threshold)
    driver.check_budget([device_model], options)
    return _SelectedModel(
        name=ENSEMBLE,
        description=f"the ensemble, with the predictors {', '.join(ensemble.medians)}",
        device_model=device_model,
        rows=rows,
        high_risk_threshold=threshold,
        details=export.build_run_details(None, threshold),
    )
