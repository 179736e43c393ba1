"""Repeated ten-fold cross-validation, grouped by patient.

Both the model and its delay table are fitted inside each training fold.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from joblib import Parallel, delayed

from capnoguard.codegen import Model
from capnoguard.evaluation.folds import FOLD_COUNT, assign_patient_folds, iterate_splits
from capnoguard.models.apnea import policy
from capnoguard.models.apnea.events import Events
from capnoguard.models.apnea.predictions import Predictions

MIN_EVENTS_PER_OUTCOME = 10

_logger = logging.getLogger(__name__)


class Learner(Protocol):
    """A source of a device model: `ForestConfig`, `CustomEstimator` or `PretrainedModel`."""

    @property
    def name(self) -> str:
        """The model's name on the device: "full" or "capnogram"."""

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the model's features, in order."""

    def fit(self, events: Events, seed: int) -> tuple[Any, np.ndarray]:
        """Return the fitted estimator, and each event's probability with its patient held out."""

    def predict_probabilities(self, estimator: Any, events: Events, /) -> np.ndarray:
        """Return the probability that each event is prolonged. `estimator` comes from `fit`."""

    def convert(self, estimator: Any, events: Events, /) -> Model:
        """Convert `estimator`, which was fitted to `events`, to an integer model."""


@dataclass(frozen=True)
class Candidate:
    """A model to cross-validate."""

    name: str
    events: Events  # the events that the model can score
    # Maps (training events, test events, seed) to the test probabilities and delays in seconds.
    fit_and_predict: Callable[[Events, Events, int], tuple[np.ndarray, np.ndarray]]


def fit_and_predict(
    learner: Learner, warning_s: float, training: Events, test: Events, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a model and a delay table to `training`; return the probabilities and delays of `test`.

    The delay table targets a mean warning of `warning_s`. The delays are in seconds.
    """
    estimator, held_out_probabilities = learner.fit(training, seed)
    table_ms = policy.fit_delay_table_ms(held_out_probabilities, training.duration_s, warning_s)
    probabilities = learner.predict_probabilities(estimator, test)
    probabilities = probabilities.astype(float).round(3)  # the device's resolution
    return probabilities, policy.compute_smart_delays_s(table_ms, probabilities)


def check_sample_size(events: Events) -> str | None:
    """Return the reason why `events` are too few to cross-validate, or None if there are enough."""
    if events.patient_count < FOLD_COUNT:
        return (
            f"too few patients with an apnea of 15 s or more: found {events.patient_count}, "
            f"need at least {FOLD_COUNT}"
        )
    # Every training set needs both outcomes. That is certain if more patients have an outcome than
    # fit in one fold, and almost certain from FOLD_COUNT patients.
    patients_per_fold = math.ceil(events.patient_count / FOLD_COUNT)
    min_patient_count = min(patients_per_fold + 1, FOLD_COUNT)
    for outcome, outcome_events in (
        ("prolonged (30 s or more)", events[events.prolonged]),
        ("short (15 to 29 s)", events[~events.prolonged]),
    ):
        if len(outcome_events) == 0:
            return f"only one class: none of the {len(events)} apneas is {outcome}"
        if len(outcome_events) < MIN_EVENTS_PER_OUTCOME:
            return (
                f"too few {outcome} apneas: found {len(outcome_events)}, "
                f"need at least {MIN_EVENTS_PER_OUTCOME}"
            )
        if outcome_events.patient_count < min_patient_count:
            return (
                f"too few patients with a {outcome} apnea: found {outcome_events.patient_count}, "
                f"need at least {min_patient_count}"
            )
    return None


def cross_validate(candidate: Candidate, seed: int, repeats: int) -> Predictions:
    """Return out-of-fold predictions for `repeats` fold assignments, computed in parallel."""
    _logger.info(
        "cross-validating %s: %d x %d folds by patient", candidate.name, repeats, FOLD_COUNT
    )
    jobs = (delayed(_run_repeat)(candidate, seed, repeat) for repeat in range(repeats))
    probabilities, delays_s, folds = zip(*Parallel(n_jobs=-1)(jobs), strict=True)
    return Predictions(
        model_name=candidate.name,
        events=candidate.events,
        probabilities=np.array(probabilities),
        delays_s=np.array(delays_s),
        folds=np.array(folds),
    )


def _run_repeat(
    candidate: Candidate, seed: int, repeat: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each event's out-of-fold probability, its delay in seconds and its fold index."""
    events = candidate.events
    folds = assign_patient_folds(events.patients, seed, repeat)
    fold_seeds = np.random.SeedSequence([seed, repeat]).generate_state(FOLD_COUNT).tolist()
    probabilities = np.zeros(len(events))
    delays_s = np.zeros(len(events))
    for (training, test), fold_seed in zip(iterate_splits(folds), fold_seeds, strict=True):
        probabilities[test], delays_s[test] = candidate.fit_and_predict(
            events[training], events[test], fold_seed
        )
    return probabilities, delays_s, folds
