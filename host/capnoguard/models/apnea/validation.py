"""`capnoguard evaluate`: external validation of a run, applied exactly as on the device."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from capnoguard.errors import InputError
from capnoguard.models import driver
from capnoguard.models.apnea.acceptance import AcceptanceResult, AcceptanceTest
from capnoguard.models.apnea.cross_validation import check_sample_size
from capnoguard.models.apnea.events import Cohort, read_cohort
from capnoguard.models.apnea.fitted import FittedRun
from capnoguard.models.apnea.predictions import Predictions, format_predictions_csv
from capnoguard.models.apnea.report import build_report
from capnoguard.models.apnea.results import ApneaMetrics, EvaluationResults, compute_results
from capnoguard.models.apnea.summary import format_summary
from capnoguard.models.kind import EvaluationResult


def evaluate(
    dataset: driver.Datasets, out: str | Path, **options: Any
) -> driver.Result[ApneaMetrics]:
    """Evaluate an apnea run on `dataset`, and write the directory `out`. See `driver.evaluate`."""
    return driver.evaluate(dataset, out, kind="apnea", **options)


def evaluate_run(
    datasets: Sequence[Path], model: str | Path, against: str | Path | None
) -> EvaluationResult[ApneaMetrics]:
    """Apply the run `model` to `datasets`. Raise `InputError` if it can score no apnea."""
    fitted_run = FittedRun(model)
    acceptance_test = None if against is None else AcceptanceTest(against)
    cohort = read_cohort(datasets)

    predictions = _predict_cohort(fitted_run, cohort)
    training_patients = fitted_run.find_training_patients(cohort)
    has_unused_model = len(predictions) < len(fitted_run.models)
    results = compute_results(
        cohort,
        fitted_run.models,
        predictions,
        method="The run's models and delay tables were applied without refitting.",
        notices=_list_notices(cohort, len(training_patients), has_unused_model),
        target_warning_s=fitted_run.provenance.target_warning_s,
        run_argument=model,
        acceptance_test=acceptance_test,
        training_patients=training_patients,
        against_timer=_get_stored_timer_result(fitted_run, cohort),
    )

    return EvaluationResult(
        run=fitted_run.run,
        models=[pretrained.model for pretrained in fitted_run.models],
        simulated=cohort.simulated or fitted_run.run.simulated,
        data_digest=cohort.digest,
        training_patient_count=len(training_patients),
        details=_build_details(results),
        figures=results.metrics,
        summary=format_summary(results),
        report=build_report("Apnea models: evaluation of a fitted run", results),
        predictions_csv=format_predictions_csv(predictions),
        failure=results.failure,
    )


def _predict_cohort(fitted_run: FittedRun, cohort: Cohort) -> list[Predictions]:
    """Return the predictions of each model that can score at least one event of `cohort`."""
    by_model = []
    for pretrained in fitted_run.models:
        predictions = pretrained.predict_events(cohort.events)
        if len(predictions.events) > 0:
            by_model.append(predictions)
    if not by_model:
        raise InputError(
            f"{cohort.format_site_paths()}: no apnea to score; expected an apnea of 15 s or more "
            "with a known outcome, in a patient whose age is in the run's AGE_YEARS range"
        )
    return by_model


def _list_notices(cohort: Cohort, training_patient_count: int, has_unused_model: bool) -> list[str]:
    notices = []
    if training_patient_count:
        notices.append(
            "This is not an independent validation: the models were trained on "
            f"{training_patient_count} of these patients."
        )
    problem = check_sample_size(cohort.events)
    if problem:
        notices.append(f"These metrics are unreliable; {problem}.")
    if has_unused_model:
        notices.append(
            "The full model was not evaluated: it needs the patient's details and a dose before "
            "the apnea's onset, with no drug outside its DRUGS list, and no apnea qualifies."
        )
    return notices


def _get_stored_timer_result(fitted_run: FittedRun, cohort: Cohort) -> AcceptanceResult | None:
    """Return the run's out-of-fold result against a timer if `cohort` is its training data."""
    is_training_data = cohort.digest == fitted_run.provenance.data_digest
    if not is_training_data or "against_timer" not in fitted_run.run.details:
        return None
    stored = fitted_run.run.parse_details(AcceptanceResult, "against_timer")
    statement = f"{stored.statement} This is the out-of-fold result stored in the run."
    return replace(stored, statement=statement)


def _build_details(results: EvaluationResults) -> dict[str, Any]:
    """Return the metrics for `evaluation.json`, with each model's digest."""
    content = asdict(results.metrics)
    for pretrained in results.models:
        if pretrained.name in content["models"]:
            content["models"][pretrained.name]["digest"] = pretrained.model.digest
    return content
