"""`capnoguard train apnea`: fit the device's models, and cross-validate the fitting procedure."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from capno.core.prediction.history import MIN_SCORED_APNEA_S, PROLONGED_APNEA_S
from capnoguard.codegen import Model
from capnoguard.errors import InputError
from capnoguard.evaluation.folds import FOLD_COUNT
from capnoguard.models import driver
from capnoguard.models.apnea import paper, policy
from capnoguard.models.apnea.acceptance import AcceptanceTest
from capnoguard.models.apnea.cross_validation import Candidate, check_sample_size, cross_validate
from capnoguard.models.apnea.events import Cohort, Events, read_cohort
from capnoguard.models.apnea.fitted import FittedRun
from capnoguard.models.apnea.fitting import create_learners, fit_models
from capnoguard.models.apnea.predictions import format_predictions_csv
from capnoguard.models.apnea.report import build_report
from capnoguard.models.apnea.results import ApneaMetrics, EvaluationResults, compute_results
from capnoguard.models.apnea.summary import format_summary
from capnoguard.models.kind import TrainingOptions, TrainingResult

_MIN_WARNING_S = float(PROLONGED_APNEA_S - policy.MAX_DELAY_S)
_MAX_WARNING_S = PROLONGED_APNEA_S - MIN_SCORED_APNEA_S

_logger = logging.getLogger(__name__)


def train(dataset: driver.Datasets, out: str | Path, **options: Any) -> driver.Result[ApneaMetrics]:
    """Train the apnea models, and write the run to `out`. See `capnoguard.train` for `options`."""
    return driver.train("apnea", dataset, out, **options)


def train_models(
    datasets: Sequence[Path], options: TrainingOptions
) -> TrainingResult[ApneaMetrics]:
    """Fit and cross-validate the apnea models, without writing any file."""
    if options.estimator is not None and options.retune is not None:
        raise InputError("--retune cannot be combined with --estimator: it keeps the run's models")
    if options.inputs is not None and options.estimator is None:
        raise InputError("--inputs requires --estimator")
    acceptance_test = None if options.against is None else AcceptanceTest(options.against)
    source_run = _load_run_to_retune(options)
    warning_s = _choose_target_warning_s(options, source_run)
    cohort = read_cohort(datasets)
    _logger.info("found %s", cohort.events)

    learners = source_run.models if source_run else create_learners(cohort.events, options)
    fitting = fit_models(learners, cohort, warning_s, options)
    candidates = fitting.candidates
    notices = fitting.notices
    if options.against is None and options.retune is None and options.estimator is None:
        candidates += _create_paper_candidates(cohort.events, notices)
    predictions = [
        cross_validate(candidate, options.seed, options.repeats) for candidate in candidates
    ]

    training_patients: set[str] = set()
    if source_run:
        training_patients = source_run.find_training_patients(cohort, include_retuning=False)
    if training_patients:
        notices.append(
            f"The --retune run was trained on {len(training_patients)} of these patients, so new "
            "patients may get less warning than the target."
        )
    method = (
        f"Out-of-fold metrics from {FOLD_COUNT}-fold cross-validation by patient, averaged over "
        f"the repeats (--repeats {options.repeats})."
    )
    results = compute_results(
        cohort,
        fitting.models,
        predictions,
        method=method,
        notices=notices,
        target_warning_s=warning_s,
        run_argument="RUN",
        acceptance_test=acceptance_test,
        training_patients=training_patients,
        seed=options.seed,
    )
    return _build_training_result(results, source_run)


def _load_run_to_retune(options: TrainingOptions) -> FittedRun | None:
    if options.retune is None:
        return None
    source_run = FittedRun(options.retune)
    if source_run.run.has_failed_acceptance_test and options.against is None:
        raise InputError(
            f"--retune {options.retune}: the run failed its acceptance test; "
            "add --against to test the retuned run"
        )
    return source_run


def _choose_target_warning_s(options: TrainingOptions, source_run: FittedRun | None) -> float:
    """Return the target mean warning, raised to the minimum that the `smart` policy can give."""
    if options.warning_s is not None:
        warning_s = float(options.warning_s)
    elif source_run:
        warning_s = source_run.provenance.target_warning_s
    else:
        warning_s = policy.DEFAULT_WARNING_S
    if not 0 <= warning_s <= _MAX_WARNING_S:
        raise InputError(f"--warning-s must be from 0 to {_MAX_WARNING_S}, got {warning_s:g}")
    return max(warning_s, _MIN_WARNING_S)


def _create_paper_candidates(events: Events, notices: list[str]) -> list[Candidate]:
    """Return the paper's models. With too little data, append to `notices` and return none."""
    complete_events = events.select_complete(paper.PREDICTORS)
    problem = check_sample_size(complete_events)
    if problem:
        notices.append(
            "The comparison models of Conway et al. were not fitted. Among the apneas that have "
            f"all their predictors, {problem}."
        )
        return []
    return [
        Candidate(name, complete_events, partial(paper.fit_and_predict, name))
        for name in paper.MODELS
    ]


def _build_training_result(
    results: EvaluationResults, source_run: FittedRun | None
) -> TrainingResult[ApneaMetrics]:
    cohort = results.cohort
    details = _build_run_details(results, source_run)
    return TrainingResult(
        models=_add_model_metadata(results, details["cross_validated"]),
        trained_on=_describe_training_data(cohort, source_run),
        simulated=cohort.simulated or (source_run is not None and source_run.run.simulated),
        data_digest=cohort.digest,
        details=details,
        figures=results.metrics,
        summary=format_summary(results),
        report=build_report("Apnea models: training and cross-validation", results),
        predictions_csv=format_predictions_csv(results.predictions),
        failure=results.failure,
    )


def _build_run_details(results: EvaluationResults, source_run: FittedRun | None) -> dict[str, Any]:
    """Return the `details` of `run.json`."""
    details = asdict(results.metrics)
    details["target_warning_s"] = results.target_warning_s
    details["cross_validated"] = details.pop("models")
    if len(results.cohort.sites) == 1:
        # These contain the dataset's path, which must not affect the bytes of the run.
        del details["sites"]
        del details["drifted"]
    patient_digests = sorted(set(results.cohort.patient_digests.values()))
    if source_run is None:
        details["patient_digests"] = patient_digests
    else:
        source = source_run.provenance
        details["retuned_digests"] = patient_digests
        details["retuned_from"] = source_run.run.details.get("retuned_from", source.data_digest)
        details["patient_digests"] = sorted(source.patient_digests)
    return details


def _describe_training_data(cohort: Cohort, source_run: FittedRun | None) -> str:
    """Return the `trained_on` text of the run."""
    if not cohort.simulated:
        data_source = "recorded"
    elif len(cohort.sites) == 1:
        data_source = "simulated"
    else:
        data_source = "simulated or recorded"
    description = f"{len(cohort.patients)} {data_source} patients: {cohort.events}"
    if source_run is None:
        return description
    # Drop the part that an earlier retuning appended.
    original_description = source_run.provenance.trained_on.partition("; ")[0]
    return f"{original_description}; delays retuned on {description}"


def _add_model_metadata(
    results: EvaluationResults, metrics_by_model: Mapping[str, Any]
) -> list[Model]:
    """Return the models with their metrics, target warning and `STANDS_ALONE` constant."""
    is_only_model = len(results.models) == 1
    models = []
    for pretrained in results.models:
        model = pretrained.model
        metadata = {
            **model.metadata,
            "target_warning_s": results.target_warning_s,
            "cross_validated": metrics_by_model.get(pretrained.name),
        }
        constants = {**model.constants, "STANDS_ALONE": int(is_only_model)}
        models.append(model.copy_with(metadata=metadata, constants=constants))
    return models
