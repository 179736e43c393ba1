"""Train the pairwise model or, if there is too little data, evaluate the dead-space baseline."""

from pathlib import Path
from typing import Any

import numpy as np

from capno.advisors.blood_gas import MAX_GAS_AGE_MIN
from capnoguard.errors import InputError
from capnoguard.models import driver
from capnoguard.models.advisory.acceptance import run_acceptance_test
from capnoguard.models.advisory.datasets import is_simulated, resolve_table_path
from capnoguard.models.advisory.evaluation import Baseline
from capnoguard.models.advisory.reporting import AdvisoryReport, build_training_result
from capnoguard.models.blood_gas import DATASET_FILE, export
from capnoguard.models.blood_gas.calibration import MAX_ABSTENTION
from capnoguard.models.blood_gas.dataset import (
    MAX_PAIR_INTERVAL_H,
    read_gases,
    select_gas_pairs,
)
from capnoguard.models.blood_gas.evaluation import (
    build_patient_index,
    build_prediction_columns,
    build_targets,
    list_run_signals,
)
from capnoguard.models.blood_gas.fitting import (
    find_candidate_predictors,
    fit_pairwise_model,
)
from capnoguard.models.blood_gas.metrics import Metrics, compute_metrics
from capnoguard.models.blood_gas.plots import plot_pairwise_maps
from capnoguard.models.blood_gas.prediction import find_withheld_reasons
from capnoguard.models.blood_gas.report import add_later_cohort, add_results, format_summary
from capnoguard.models.blood_gas.validation import (
    apply_model,
    cross_validate_model,
    validate_on_later_cohort,
)
from capnoguard.models.kind import TrainingOptions, TrainingResult

# A smaller dataset has too few errors to calibrate a 95 % interval.
MIN_PAIR_COUNT = 300
MIN_PATIENT_COUNT = 40
# With fewer patients, the baseline has an acceptance test only if `against` requests one.
_MIN_TESTED_PATIENT_COUNT = 20


def train(dataset: str | Path, out: str | Path, **options: Any) -> driver.Result[Metrics]:
    """Train on `dataset`, and write the run to the directory `out`. See `driver.train`."""
    return driver.train("blood-gas", dataset, out, **options)


def train_models(dataset: Path, options: TrainingOptions) -> TrainingResult[Metrics]:
    """Fit and validate a model. Raise `InputError` if `dataset` has no pair of gases."""
    abstention = options.abstention
    if abstention is not None and not 0 <= abstention <= MAX_ABSTENTION:
        raise InputError(f"--abstention must be from 0 to {MAX_ABSTENTION}, not {abstention}")
    baseline = Baseline(options.against, "blood-gas")
    path = resolve_table_path(dataset, DATASET_FILE)
    table, all_rows = read_gases(path, list_run_signals(baseline.run))
    pairs = select_gas_pairs(all_rows, path)
    candidates = find_candidate_predictors(pairs)
    complete_pairs = pairs[np.isfinite(pairs.build_matrix(candidates)).all(axis=1)]
    introduction = [
        f"{len(table)} rows; {len(pairs)} pairs of consecutive gases within "
        f"{MAX_PAIR_INTERVAL_H} h, of which {len(complete_pairs)} have every candidate predictor"
    ]

    usable_pairs = complete_pairs[find_withheld_reasons(complete_pairs, None) == ""]
    patient_count = len(set(usable_pairs.patient_ids))
    if len(usable_pairs) >= MIN_PAIR_COUNT and patient_count >= MIN_PATIENT_COUNT:
        results = cross_validate_model(
            complete_pairs, candidates, options.seed, options.repeats, abstention
        )
        model = fit_pairwise_model(complete_pairs, candidates, options.seed, abstention)
        device_models = export.build_pairwise_models(model)
        training_patient_ids = complete_pairs.patient_ids
        introduction.append(
            f"Predictors selected from {len(candidates)} candidates: {', '.join(model.ranges)}"
        )
    else:
        results = apply_model(pairs, None)
        model = None
        device_models = export.build_dead_space_models()
        training_patient_ids = np.empty(0)
        introduction.append(
            f"Too little data to train on: {len(usable_pairs)} usable pairs within "
            f"{MAX_GAS_AGE_MIN // 60} h, from {patient_count} patients; at least {MIN_PAIR_COUNT} "
            f"pairs from {MIN_PATIENT_COUNT} patients are required. "
            "The run contains the dead-space baseline."
        )

    index = build_patient_index(pairs, path)
    acceptance = None
    if baseline.is_requested or patient_count >= _MIN_TESTED_PATIENT_COUNT:
        targets = build_targets(results, baseline, index)
        acceptance = run_acceptance_test(targets, baseline.name, options.seed)
    metrics = compute_metrics(results)
    summary = [*introduction, *format_summary(results, metrics)]
    report = AdvisoryReport("Continuous blood gas", is_simulated(table), summary, acceptance)
    add_results(report, results, metrics)
    if model is not None:
        later_results = validate_on_later_cohort(
            complete_pairs, candidates, options.seed, abstention
        )
        add_later_cohort(report, later_results, has_dates="time" in table)
        rows = complete_pairs.build_matrix(model.ranges)
        report.add_input_importance(device_models[0], rows, "pH")
        report.add_figure(
            plot_pairwise_maps(model, rows),
            "Pairwise maps: each predictor's contribution to the estimated pH, by previous pH.",
        )
    return build_training_result(
        report=report,
        index=index,
        training_patient_ids=training_patient_ids,
        models=device_models,
        details=export.build_run_details(model),
        metrics=metrics,
        predictions=build_prediction_columns(results),
    )
