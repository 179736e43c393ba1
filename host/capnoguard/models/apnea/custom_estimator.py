"""Train a user-supplied scikit-learn classifier or pipeline as one of the device's models."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from capnoguard import codegen
from capnoguard.codegen.loading import load_estimator
from capnoguard.errors import InputError
from capnoguard.evaluation.folds import assign_patient_folds, iterate_splits
from capnoguard.models.apnea.compact import CAPNOGRAM
from capnoguard.models.apnea.events import FEATURE_NAMES, Events
from capnoguard.models.apnea.fitted import build_feature_specs

_INNER_FOLD_COUNT = 5
# The device clamps each input to this multiple of its maximum in training. A narrow input range
# keeps the fixed-point arithmetic precise.
_INPUT_RANGE_FACTOR = 4
# The features that need no manual entry and do not grow with the monitoring time.
_CAPNOGRAM_INPUTS = {*CAPNOGRAM.inputs, "previous_event_s", "since_previous_event_s", "first_event"}


class CustomEstimator:
    """The `--estimator` and `--inputs` options. Implements `cross_validation.Learner`.

    `estimator` is a classifier or the path of its joblib file. The model is named "capnogram" if
    the waveform alone provides all its inputs, and "full" otherwise.
    """

    def __init__(self, estimator: Any, inputs: Sequence[str] | None) -> None:
        self._source = "--estimator"  # the prefix of error messages
        if isinstance(estimator, str | Path):
            self._source = str(estimator)
            estimator = load_estimator(Path(estimator))
        if not (hasattr(estimator, "get_params") and hasattr(estimator, "predict_proba")):
            raise InputError(
                f"{self._source}: expected a scikit-learn classifier with predict_proba, "
                f"got {type(estimator).__name__}"
            )
        self._template = estimator
        self.inputs = _parse_inputs(inputs)
        self.name = "capnogram" if set(self.inputs) <= _CAPNOGRAM_INPUTS else "full"

    def fit(self, events: Events, seed: int) -> tuple[Any, np.ndarray]:
        """Return the fitted estimator, and held-out probabilities from inner cross-validation."""
        folds = assign_patient_folds(
            events.patients, seed, fold_count=_INNER_FOLD_COUNT, strata=events.prolonged
        )
        held_out_probabilities = np.zeros(len(events))
        for training, test in iterate_splits(folds):
            estimator = self._fit_clone(events[training], seed)
            held_out_probabilities[test] = self.predict_probabilities(estimator, events[test])
        return self._fit_clone(events, seed), held_out_probabilities

    def predict_probabilities(self, estimator: Any, events: Events) -> np.ndarray:
        try:
            return estimator.predict_proba(self._build_data_frame(events))[:, 1]
        except Exception as error:  # user code can raise any exception type
            raise InputError(
                f"{self._source}: predict_proba failed on held-out patients ({error})"
            ) from error

    def convert(self, estimator: Any, events: Events) -> "codegen.Model":
        training_maxima = events.get_encoded_features(self.inputs).max(axis=0)
        upper_limits = _INPUT_RANGE_FACTOR * training_maxima + 1
        features = build_feature_specs(self.inputs, upper_limits.tolist())
        rows = events.get_feature_values(self.inputs)
        model = codegen.convert(estimator, rows, features, f"apnea_{self.name}")
        single_line_repr = " ".join(repr(self._template).split())
        return model.copy_with(metadata={"estimator": single_line_repr})

    def _fit_clone(self, events: Events, seed: int) -> Any:
        """Fit a copy of the user's estimator, setting every unset `random_state` from `seed`."""
        try:
            estimator = clone(self._template)
            for name, value in estimator.get_params().items():
                if name.endswith("random_state") and value is None:
                    estimator.set_params(**{name: seed % 2**31})
            return estimator.fit(self._build_data_frame(events), events.prolonged.astype(int))
        except Exception as error:  # user code can raise any exception type
            raise InputError(
                f"{self._source}: fit failed on the inputs {', '.join(self.inputs)} ({error})"
            ) from error

    def _build_data_frame(self, events: Events) -> pd.DataFrame:
        return pd.DataFrame(events.get_feature_values(self.inputs), columns=self.inputs)


def _parse_inputs(inputs: Sequence[str] | None) -> tuple[str, ...]:
    """Validate feature names. A string may contain several, separated by commas or spaces."""
    if inputs is None:
        return CAPNOGRAM.inputs
    text = inputs if isinstance(inputs, str) else " ".join(inputs)
    names = tuple(text.replace(",", " ").split())
    choices = ", ".join(FEATURE_NAMES)
    if not names:
        raise InputError(f"--inputs is empty; expected one or more of {choices}")
    for name in names:
        if name not in FEATURE_NAMES:
            raise InputError(f"--inputs: unknown feature {name!r}; expected one of {choices}")
        if names.count(name) > 1:
            raise InputError(f"--inputs: feature {name!r} is given more than once")
    return names
