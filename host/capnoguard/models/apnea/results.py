"""Compute the metrics, acceptance tests and notices of a training or evaluation run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from capno.core.prediction.history import PROLONGED_APNEA_S
from capnoguard.evaluation.estimates import PatientBootstrap
from capnoguard.models.apnea.acceptance import AcceptanceResult, AcceptanceTest
from capnoguard.models.apnea.drift import detect_drift
from capnoguard.models.apnea.events import Cohort
from capnoguard.models.apnea.fitted import PretrainedModel
from capnoguard.models.apnea.predictions import (
    ModelMetrics,
    Predictions,
    create_timer_predictions,
    merge_device_predictions,
)


@dataclass(frozen=True)
class ApneaMetrics:
    """`Result.figures` of an apnea run. The field names are keys in the stored JSON."""

    models: dict[str, ModelMetrics]  # by model name
    sites: dict[str, ModelMetrics]  # by dataset, with the model that the device would use
    drifted: list[str]  # datasets whose mean warning differs significantly from the target
    against: AcceptanceResult | None  # the acceptance test that `against` requested
    against_timer: AcceptanceResult


@dataclass(frozen=True)
class EvaluationResults:
    """Everything that the summary, the report and the JSON files are generated from."""

    cohort: Cohort
    models: Sequence[PretrainedModel]
    predictions: Sequence[Predictions]  # by model; the device's first, in its order of preference
    device_predictions: Predictions  # each event by the model that the device would use
    timer_predictions: Predictions  # a timer with about the same mean warning
    bootstrap: PatientBootstrap
    metrics: ApneaMetrics
    method: str  # a sentence on how the predictions were made
    notices: list[str]
    target_warning_s: float

    @property
    def acceptance_statements(self) -> list[str]:
        """The result of the requested acceptance test, then the result against a timer."""
        against, against_timer = self.metrics.against, self.metrics.against_timer
        if against is None or against is against_timer:
            return [against_timer.statement]
        return [against.statement, against_timer.statement]

    @property
    def failure(self) -> str | None:
        """The error message if the requested acceptance test failed, otherwise None."""
        against = self.metrics.against
        if against is None or against.passed:
            return None
        return against.statement


def compute_results(
    cohort: Cohort,
    models: Sequence[PretrainedModel],
    predictions: Sequence[Predictions],
    *,
    method: str,
    notices: Sequence[str],
    target_warning_s: float,
    run_argument: str | Path,
    acceptance_test: AcceptanceTest | None,
    training_patients: set[str],
    seed: int = 0,
    against_timer: AcceptanceResult | None = None,
) -> EvaluationResults:
    """Compute the metrics of `predictions`, run the acceptance tests and check for drift.

    Args:
        notices: The caller's warnings, which are included in the results.
        run_argument: The value of `--retune` in the command that a drift notice suggests.
        acceptance_test: The test that `against` requested. The test against a timer always runs.
        training_patients: The patients whose predictions are not held out. The acceptance tests
            and the drift check exclude them.
        seed: The seed of the bootstrap.
        against_timer: A stored result to use instead of running the test against a timer.
    """
    bootstrap = PatientBootstrap(cohort.events.patients, seed)
    device_predictions = merge_device_predictions(predictions, cohort.events)

    all_notices = [*_list_simulation_notices(cohort, models), *notices]
    unscored_count = len(cohort.events) - len(device_predictions.events)
    if unscored_count:
        all_notices.append(
            f"Unscored apneas: {unscored_count}. The patient's age is outside the models' "
            "AGE_YEARS range."
        )

    def run_test(test: AcceptanceTest) -> AcceptanceResult:
        return test.evaluate_candidate(device_predictions, cohort, bootstrap, training_patients)

    if against_timer is None:
        against_timer = run_test(AcceptanceTest("timer"))
    if acceptance_test is None:
        against = None
    elif acceptance_test.baseline_run is None:
        against = against_timer
    else:
        against = run_test(acceptance_test)

    site_metrics = {}
    drifted_sites = []
    for site, patient_ids in cohort.sites.items():
        site_predictions = device_predictions.select_patients(patient_ids)
        site_metrics[str(site)] = site_predictions.compute_metrics(bootstrap)
        held_out = device_predictions.select_patients(patient_ids - training_patients)
        drift = detect_drift(site, held_out, bootstrap, target_warning_s, run_argument)
        if drift is not None:
            all_notices.append(drift.notice)
            if drift.is_significant:
                drifted_sites.append(str(site))

    model_metrics = {model.model_name: model.compute_metrics(bootstrap) for model in predictions}
    return EvaluationResults(
        cohort=cohort,
        models=models,
        predictions=predictions,
        device_predictions=device_predictions,
        timer_predictions=_create_matching_timer(device_predictions, bootstrap, target_warning_s),
        bootstrap=bootstrap,
        metrics=ApneaMetrics(model_metrics, site_metrics, drifted_sites, against, against_timer),
        method=method,
        notices=all_notices,
        target_warning_s=target_warning_s,
    )


def _list_simulation_notices(cohort: Cohort, models: Sequence[PretrainedModel]) -> list[str]:
    notices = []
    if any(pretrained.model.constants.get("SIMULATED") for pretrained in models):
        notices.append("The models were trained on simulated data, and are for demonstration only.")
    if cohort.simulated:
        notices.append(
            "The data is simulated: these metrics do not describe real patients, and are for "
            "demonstration only."
        )
    return notices


def _create_matching_timer(
    predictions: Predictions, bootstrap: PatientBootstrap, default_warning_s: float
) -> Predictions:
    """Return a timer with the mean warning of `predictions`, rounded to whole seconds."""
    warning_s = predictions.estimate_policy_metrics(bootstrap).warning_s.value
    if math.isnan(warning_s):  # there are no prolonged apneas
        warning_s = default_warning_s
    return create_timer_predictions(predictions.events, round(PROLONGED_APNEA_S - warning_s))
