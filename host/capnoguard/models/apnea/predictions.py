"""A model's predictions for a set of apneas, their metrics and their CSV format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from capno.core.prediction.history import PROLONGED_APNEA_S
from capnoguard.data.tables.writer import format_csv
from capnoguard.evaluation.estimates import Estimate, Interval, PatientBootstrap
from capnoguard.models.apnea import policy
from capnoguard.models.apnea.events import Events

_EVENT_COLUMNS = ("patient", "start_s", "duration_s", "probability", "delay_s")


@dataclass(frozen=True)
class PolicyMetrics:
    """The benefit and the cost of an alarm policy."""

    warning_s: Estimate  # mean of 30 s minus the alarm delay, over prolonged apneas
    unwarned: Estimate  # fraction of prolonged apneas with no alarm before 30 s
    nuisance: Estimate  # fraction of short apneas (15 to 29 s) that raise an alarm
    smoothed_nuisance: Estimate  # the same, with each duration spread uniformly over 5 s


@dataclass(frozen=True)
class ModelMetrics:
    """Counts and metrics of one model or site. The field names are keys in the stored JSON."""

    apneas: int
    patients: int
    prolonged: int
    auroc: Interval
    brier: Interval
    warning_s: Interval
    unwarned: Interval
    nuisance: Interval
    smoothed_nuisance: Interval


@dataclass(frozen=True)
class Predictions:
    """The probability and the alarm delay of each event. The arrays have shape [repeat, event].

    Predictions that do not come from cross-validation have one repeat and no `folds`.
    """

    model_name: str
    events: Events
    probabilities: np.ndarray
    delays_s: np.ndarray  # `smart` policy for the device's models, `gate` for the paper's
    folds: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray) -> "Predictions":
        return Predictions(
            self.model_name, self.events[rows], self.probabilities[:, rows], self.delays_s[:, rows]
        )

    @property
    def is_device_model(self) -> bool:
        return not self.model_name.startswith("paper_")

    def pool_repeats(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the outcomes and the probabilities, with the repeats concatenated."""
        repeat_count = len(self.probabilities)
        return np.tile(self.events.prolonged, repeat_count), self.probabilities.ravel()

    def select_patients(self, patient_ids: set[str]) -> "Predictions":
        """Return the predictions for the events of `patient_ids`."""
        return self[self.events.get_patient_mask(patient_ids)]

    def select_common_events(self, other: "Predictions") -> "Predictions":
        """Return the predictions for the events that `other` also has."""
        return self[np.isin(self.events.indices, other.events.indices)]

    def estimate_auroc(self, bootstrap: PatientBootstrap) -> Estimate:
        events = self.events
        return bootstrap.estimate_auroc(events.patients, events.prolonged, self.probabilities)

    def estimate_brier_score(self, bootstrap: PatientBootstrap) -> Estimate:
        squared_errors = (self.probabilities - self.events.prolonged) ** 2
        return bootstrap.estimate_mean(self.events.patients, squared_errors)

    def estimate_policy_metrics(self, bootstrap: PatientBootstrap) -> PolicyMetrics:
        prolonged = self[self.events.prolonged]
        warnings_s = PROLONGED_APNEA_S - prolonged.delays_s
        is_unwarned = prolonged.delays_s >= PROLONGED_APNEA_S

        short = self[~self.events.prolonged]
        raises_alarm = short.events.duration_s >= short.delays_s
        smoothed_alarms = policy.compute_smoothed_alarms(short.events.duration_s, short.delays_s)
        return PolicyMetrics(
            warning_s=bootstrap.estimate_mean(prolonged.events.patients, warnings_s),
            unwarned=bootstrap.estimate_mean(prolonged.events.patients, is_unwarned),
            nuisance=bootstrap.estimate_mean(short.events.patients, raises_alarm),
            smoothed_nuisance=bootstrap.estimate_mean(short.events.patients, smoothed_alarms),
        )

    def compute_metrics(self, bootstrap: PatientBootstrap) -> ModelMetrics:
        """Return the counts and all metrics, rounded for storage."""
        policy_metrics = self.estimate_policy_metrics(bootstrap)
        return ModelMetrics(
            apneas=len(self.events),
            patients=self.events.patient_count,
            prolonged=int(self.events.prolonged.sum()),
            auroc=self.estimate_auroc(bootstrap).to_interval(),
            brier=self.estimate_brier_score(bootstrap).to_interval(),
            warning_s=policy_metrics.warning_s.to_interval(),
            unwarned=policy_metrics.unwarned.to_interval(),
            nuisance=policy_metrics.nuisance.to_interval(),
            smoothed_nuisance=policy_metrics.smoothed_nuisance.to_interval(),
        )


def create_timer_predictions(events: Events, delay_s: float) -> Predictions:
    """Return the predictions of a timer: the same probability and `delay_s` for every event."""
    shape = (1, len(events))
    probabilities = np.full(shape, 0.5)
    delays_s = np.full(shape, float(delay_s))
    return Predictions(f"timer, {delay_s:g} s", events, probabilities, delays_s)


def merge_device_predictions(by_model: Sequence[Predictions], events: Events) -> Predictions:
    """Return each event's prediction from the model that the device would use.

    That is the first device model in `by_model` that scores the event. `events` must be all the
    events of the cohort; those that no model scores are omitted from the result.
    """
    shape = (len(by_model[0].delays_s), len(events))
    probabilities = np.full(shape, np.nan)
    delays_s = np.full(shape, np.nan)
    is_scored = np.zeros(len(events), dtype=bool)
    model_names = []
    for predictions in by_model:
        if not predictions.is_device_model:
            continue
        remaining = predictions[~is_scored[predictions.events.indices]]
        if len(remaining.events) == 0:
            continue
        indices = remaining.events.indices
        probabilities[:, indices] = remaining.probabilities
        delays_s[:, indices] = remaining.delays_s
        is_scored[indices] = True
        model_names.append(predictions.model_name)
    merged = Predictions(" and ".join(model_names), events, probabilities, delays_s)
    return merged[is_scored]


def format_predictions_csv(by_model: Sequence[Predictions]) -> str:
    """Return `predictions.csv`. Only cross-validated predictions have `repeat` and `fold`."""
    fold_columns = () if by_model[0].folds is None else ("repeat", "fold")
    return format_csv(("model", *fold_columns, *_EVENT_COLUMNS), _iterate_csv_rows(by_model))


def _iterate_csv_rows(by_model: Sequence[Predictions]) -> Iterator[tuple[object, ...]]:
    for predictions in by_model:
        events = predictions.events
        for repeat in range(len(predictions.probabilities)):
            columns = []
            if predictions.folds is not None:
                columns += [np.full(len(events), repeat), predictions.folds[repeat]]
            columns += [events.patients, events.start_s, events.duration_s]
            columns += [predictions.probabilities[repeat], predictions.delays_s[repeat]]
            for cells in zip(*(column.tolist() for column in columns), strict=True):
                yield predictions.model_name, *cells
