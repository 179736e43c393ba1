"""The acceptance test of `--against`.

A candidate passes if its smoothed nuisance is significantly lower than that of a baseline with
the same mean warning.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from capno.core.prediction.history import PROLONGED_APNEA_S
from capnoguard.evaluation.estimates import Estimate, Interval, PatientBootstrap
from capnoguard.models.apnea import policy
from capnoguard.models.apnea.cross_validation import check_sample_size
from capnoguard.models.apnea.events import Cohort, Events
from capnoguard.models.apnea.fitted import FittedRun
from capnoguard.models.apnea.predictions import (
    PolicyMetrics,
    Predictions,
    create_timer_predictions,
    merge_device_predictions,
)

_RAMP_POSITION_COUNT = 200
_SAVING_LABEL = "The reduction in smoothed nuisance (baseline minus candidate) is"


@dataclass(frozen=True)
class AcceptanceResult:
    """The result of an acceptance test. The field names are keys in the stored JSON."""

    passed: bool  # requires the whole 95% interval of `saving` to be above 0
    statement: str
    baseline: str  # "timer", "shipped" or the path of a run
    baseline_digests: list[str]
    model: str  # the candidate's name
    apneas: int
    patients: int
    warning_s: Interval  # the candidate's mean warning
    saving: Interval  # smoothed nuisance at that warning: baseline minus candidate


class AcceptanceTest:
    """A comparison with `baseline`, which is "timer", "shipped" or the path of a run."""

    def __init__(self, baseline: str | Path) -> None:
        self._baseline_name = str(baseline)
        self.baseline_run = None if baseline == "timer" else FittedRun(baseline)

    def evaluate_candidate(
        self,
        candidate: Predictions,
        cohort: Cohort,
        bootstrap: PatientBootstrap,
        training_patients: Iterable[str] = (),
    ) -> AcceptanceResult:
        """Compare `candidate` with the baseline, on the events of `cohort` that both can score.

        Metrics on training data are optimistic, so the candidate's `training_patients` and the
        baseline's training patients are excluded.
        """
        excluded_patients = set(training_patients)
        baseline_digests = []
        if self.baseline_run:
            excluded_patients |= self.baseline_run.find_training_patients(cohort)
            baseline_digests = [pretrained.model.digest for pretrained in self.baseline_run.models]
        baseline = self._predict_baseline(cohort.events)
        candidate = candidate[~candidate.events.get_patient_mask(excluded_patients)]
        candidate = candidate.select_common_events(baseline)
        baseline = baseline.select_common_events(candidate)

        metrics = candidate.estimate_policy_metrics(bootstrap)
        saving = _estimate_saving(metrics, baseline, bootstrap)
        stored_saving = saving.to_interval()
        problem = _check_comparable(candidate, baseline)
        passed = problem is None and stored_saving.low is not None and stored_saving.low > 0

        outcome = "Quieter than" if passed else "Not shown to be quieter than"
        evidence = problem or _format_comparison(candidate, metrics, saving)
        statement = f"{outcome} {self._format_baseline(baseline)} at equal warning: {evidence}."
        if excluded_patients:
            statement += (
                f" Excluded {len(excluded_patients)} patients on whom the candidate or the "
                "baseline was trained."
            )
        return AcceptanceResult(
            passed=passed,
            statement=statement,
            baseline=self._baseline_name,
            baseline_digests=baseline_digests,
            model=candidate.model_name,
            apneas=len(candidate.events),
            patients=candidate.events.patient_count,
            warning_s=metrics.warning_s.to_interval(),
            saving=stored_saving,
        )

    def _predict_baseline(self, events: Events) -> Predictions:
        if self.baseline_run is None:
            # Any delay will do: the comparison replaces it to match the candidate's warning.
            return create_timer_predictions(events, delay_s=20)
        by_model = [pretrained.predict_events(events) for pretrained in self.baseline_run.models]
        return merge_device_predictions(by_model, events)

    def _format_baseline(self, baseline: Predictions) -> str:
        if self.baseline_run is None:
            return "a timer"
        return f"{self._baseline_name} ({baseline.model_name})"


def _check_comparable(candidate: Predictions, baseline: Predictions) -> str | None:
    """Return the reason why the comparison is not meaningful, or None if it is."""
    problem = check_sample_size(candidate.events)
    if problem:
        return problem
    if (candidate.probabilities == baseline.probabilities).all():
        return "the candidate and the baseline predict identical probabilities"
    return None


def _format_comparison(candidate: Predictions, metrics: PolicyMetrics, saving: Estimate) -> str:
    candidate_nuisance = metrics.smoothed_nuisance.value
    baseline_nuisance = candidate_nuisance + saving.value
    return (
        f"with {metrics.warning_s.value:.1f} s of warning, smoothed nuisance is "
        f"{candidate_nuisance:.2f} for {candidate.model_name}, against {baseline_nuisance:.2f}. "
        f"{_SAVING_LABEL} {saving.to_text()}, "
        f"a paired 95% interval over {candidate.events.patient_count} patients"
    )


def _estimate_saving(
    candidate_metrics: PolicyMetrics, baseline: Predictions, bootstrap: PatientBootstrap
) -> Estimate:
    """Estimate the baseline's smoothed nuisance minus the candidate's, at equal mean warning.

    The baseline's ramp width is chosen on the test patients. That favours the baseline, which
    makes the test conservative.
    """
    nuisance_by_width = [
        _estimate_matched_nuisance(candidate_metrics.warning_s, baseline, width, bootstrap)
        for width in policy.RAMP_WIDTHS
    ]
    baseline_nuisance = min(nuisance_by_width, key=lambda nuisance: nuisance.value)
    return baseline_nuisance - candidate_metrics.smoothed_nuisance


def _estimate_matched_nuisance(
    target_warning_s: Estimate, baseline: Predictions, width: float, bootstrap: PatientBootstrap
) -> Estimate:
    """Estimate the baseline's smoothed nuisance with a delay ramp of `width`.

    In each resample, the ramp is shifted until it gives that resample's `target_warning_s`.
    """
    is_prolonged = baseline.events.prolonged
    prolonged_events = baseline.events[is_prolonged]
    short_events = baseline.events[~is_prolonged]

    # These arrays have shape [event, ramp position], with the positions by increasing warning.
    ramp_starts = np.linspace(1, -width, _RAMP_POSITION_COUNT)
    delays_s = policy.compute_ramp_delays_s(baseline.probabilities.T, ramp_starts, width)
    warnings_s = PROLONGED_APNEA_S - delays_s[is_prolonged]
    alarms = policy.compute_smoothed_alarms(
        short_events.duration_s[:, None], delays_s[~is_prolonged]
    )

    # These have shape [resample, ramp position]. Rounding makes equal warnings compare equal.
    warning_curves_s = bootstrap.compute_column_means(prolonged_events.patients, warnings_s)
    warning_curves_s = warning_curves_s.round(9)
    nuisance_curves = bootstrap.compute_column_means(short_events.patients, alarms)

    matched_nuisances = []
    for target_s, warning_curve_s, nuisance_curve in zip(
        target_warning_s.values, warning_curves_s, nuisance_curves, strict=True
    ):
        # Among positions with equal warning, the first has the lowest nuisance.
        unique_warnings_s, first_indices = np.unique(warning_curve_s, return_index=True)
        nuisance = np.interp(target_s, unique_warnings_s, nuisance_curve[first_indices])
        matched_nuisances.append(nuisance)
    return Estimate(np.array(matched_nuisances))
