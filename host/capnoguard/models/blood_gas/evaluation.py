"""Evaluate a blood gas run on a dataset, and compare a model with its baselines."""

from pathlib import Path

import numpy as np

from capnoguard.errors import InputError
from capnoguard.models.advisory.acceptance import Target
from capnoguard.models.advisory.datasets import Columns, is_simulated, resolve_table_path
from capnoguard.models.advisory.evaluation import Baseline, RunEvaluation
from capnoguard.models.advisory.patients import PatientIndex
from capnoguard.models.blood_gas import DATASET_FILE
from capnoguard.models.blood_gas.dataset import (
    REQUIRED_SIGNALS,
    TARGETS,
    GasPairs,
    read_gases,
    select_gas_pairs,
)
from capnoguard.models.blood_gas.metrics import Metrics, compute_metrics
from capnoguard.models.blood_gas.prediction import (
    estimate_targets,
    find_withheld_reasons,
    list_signals,
    load_model,
)
from capnoguard.models.blood_gas.report import add_results, format_summary
from capnoguard.models.blood_gas.validation import (
    DEAD_SPACE,
    LAST_GAS,
    PAIRWISE,
    ValidationResults,
    apply_model,
)
from capnoguard.models.kind import EvaluationResult
from capnoguard.runs import Run, load_named_run

_TARGET_NAMES = ("pH", "PCO2")


def evaluate_run(
    dataset: Path, model: str | Path, against: str | Path | None
) -> EvaluationResult[Metrics]:
    """Apply the run `model` to `dataset`. Raise `InputError` if it has no pair of gases."""
    run = load_named_run(model, "blood-gas")
    fitted_model = load_model(run)
    baseline = Baseline(against, "blood-gas")
    path = resolve_table_path(dataset, DATASET_FILE)
    table, rows = read_gases(path, [*list_signals(fitted_model), *list_run_signals(baseline.run)])
    pairs = select_gas_pairs(rows, path)
    is_complete = np.isfinite(estimate_targets(pairs, fitted_model)).all(axis=1)
    if not is_complete.any():
        raise InputError(f"{path}: no pair of gases has every signal that {run.folder} requires")

    results = apply_model(pairs[is_complete], fitted_model)
    metrics = compute_metrics(results)
    summary = [
        f"{len(table)} rows; {len(pairs)} pairs of consecutive gases, of which "
        f"{is_complete.sum()} have every predictor",
        *format_summary(results, metrics),
    ]
    index = build_patient_index(pairs, path)
    evaluation = RunEvaluation(run, baseline, index, build_targets(results, baseline, index))
    report = evaluation.create_report(
        "Blood gas: evaluation of a run", is_simulated(table), summary
    )
    add_results(report, results, metrics)
    return evaluation.build_result(report, metrics, build_prediction_columns(results))


def list_run_signals(run: Run | None) -> list[str]:
    """Return the signals that the model of `run` uses, if there is a run."""
    return [] if run is None else list_signals(load_model(run))


def build_patient_index(pairs: GasPairs, path: Path) -> PatientIndex:
    """Index the patients of `pairs`, which were read from `path`."""
    return PatientIndex(
        path, pairs.patient_ids, *(pairs.current[name] for name in REQUIRED_SIGNALS)
    )


def build_targets(
    results: ValidationResults, baseline: Baseline, index: PatientIndex
) -> list[Target]:
    """Return the inputs of the acceptance test, for pH and for PCO2."""
    pairs = results.pairs

    def estimate_with_run(run: Run) -> np.ndarray:
        model = load_model(run)
        is_reported = find_withheld_reasons(pairs, model) == ""
        return np.where(is_reported[:, None], estimate_targets(pairs, model), np.nan)

    baselines = {"repeating the last gas": results.columns[LAST_GAS]}
    if results.selected_method == PAIRWISE:
        baselines["the dead-space baseline"] = results.columns[DEAD_SPACE]
    baselines |= baseline.compute_estimates(index, pairs.patient_ids, estimate_with_run)
    estimates = np.where(
        results.is_reported[:, None], results.columns[results.selected_method], np.nan
    )
    return [
        Target(
            name=name,
            patient_ids=pairs.patient_ids,
            measured=results.measured[:, column],
            estimates=estimates[:, column],
            baselines={label: values[:, column] for label, values in baselines.items()},
        )
        for column, name in enumerate(_TARGET_NAMES)
    ]


def build_prediction_columns(results: ValidationResults) -> Columns:
    """Return the columns of predictions.csv."""
    columns = {"patient": results.pairs.patient_ids}
    for name in ("gas_age_min", *TARGETS):
        columns[name] = results.pairs.compute_column(name)
    for name, values in results.columns.items():
        if values.ndim == 1:
            columns[name] = values
        else:
            for index, target in enumerate(TARGETS):
                columns[f"{name}_{target}"] = values[:, index].round(4)
    return columns
