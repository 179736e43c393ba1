"""Load a run's integer models, and apply them exactly as the device does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from capno.core.prediction.features import MAX_FEATURE_VALUE
from capno.core.prediction.policy import convert_to_permille
from capno.scoring.apnea_model import is_valid_delay_table, read_population
from capno.scoring.feature_table import FEATURE_SCALES
from capnoguard.codegen import Feature, Model, load
from capnoguard.errors import InputError
from capnoguard.models.apnea import policy
from capnoguard.models.apnea.events import Cohort, Events
from capnoguard.models.apnea.predictions import Predictions
from capnoguard.runs import RUN_FILE, load_named_run

_UNIT_SUFFIXES = ("s", "mg", "ug", "years")


@dataclass(frozen=True)
class _Provenance:
    """The keys of `details` in `run.json` that evaluation and retuning read."""

    trained_on: str
    data_digest: str
    seed: int
    libraries: dict[str, str]
    target_warning_s: float
    patient_digests: set[str]  # patients used to fit the models
    retuned_digests: frozenset[str] = frozenset()  # patients used to refit only the delay tables


@dataclass(frozen=True)
class PretrainedModel:
    """An integer model that is already fitted.

    It implements `cross_validation.Learner` without changing the model, so that retuning fits
    only the delay table.
    """

    model: Model

    @property
    def name(self) -> str:
        return self.model.name.removeprefix("apnea_")

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.model.features)

    def fit(self, events: Events, seed: int) -> tuple[None, np.ndarray]:
        return None, self.predict_probabilities(None, events)

    def predict_probabilities(self, estimator: None, events: Events) -> np.ndarray:
        if len(events) == 0:
            return np.zeros(0)
        scores: Any = self.model.score(events.get_encoded_features(self.inputs)).astype(np.int64)
        return np.asarray(convert_to_permille(scores, int(self.model.output_scale))) / 1000

    def convert(self, estimator: None, events: Events) -> Model:
        return self.model

    def predict_events(self, events: Events) -> Predictions:
        """Return the probabilities and delays of the events that this model can score."""
        events = select_scorable_events(events, self.name, self.inputs, self.model.constants)
        probabilities = self.predict_probabilities(None, events)
        delays_s = policy.compute_smart_delays_s(self.model.constants["DELAYS_MS"], probabilities)
        return Predictions(self.name, events, probabilities[None], delays_s[None])


class FittedRun:
    """An apnea run, loaded from a run directory or by one of `runs.BUNDLED_RUN_NAMES`."""

    def __init__(self, source: str | Path) -> None:
        self.run = load_named_run(source, "apnea")
        self.provenance = self.run.parse_details(_Provenance)
        if "apnea_capnogram" not in self.run.models:
            raise InputError(
                f"{self.run.folder / RUN_FILE}: invalid run; models must include apnea_capnogram"
            )
        self.models: list[PretrainedModel] = []  # in the device's order of preference
        for name in ("apnea_full", "apnea_capnogram"):
            if name in self.run.models:
                self.models.append(PretrainedModel(_load_model(self.run.get_manifest_path(name))))

    def find_training_patients(self, cohort: Cohort, include_retuning: bool = True) -> set[str]:
        """Return the IDs of the patients in `cohort` that this run was fitted to.

        With `include_retuning`, include those that only the delay tables were fitted to.
        """
        run_digests = set(self.provenance.patient_digests)
        if include_retuning:
            run_digests |= self.provenance.retuned_digests
        return {
            patient_id
            for patient_id, digest in cohort.patient_digests.items()
            if digest in run_digests
        }


def select_scorable_events(
    events: Events, name: str, inputs: Sequence[str], constants: Mapping[str, Any]
) -> Events:
    """Return the events that the device would score with the model called `name`.

    Such an event has all `inputs`, and is within the `AGE_YEARS` and `DRUGS` of `constants`.
    """
    population = read_population(SimpleNamespace(**constants), name == "capnogram")
    events = events.select_complete(inputs)
    is_included = [population.includes_patient(row) for row in events.encoded_features.tolist()]
    return events[np.array(is_included, dtype=bool)]


def build_feature_specs(
    names: Sequence[str], upper_limits: Sequence[int] | None = None
) -> list[Feature]:
    """Return the unit, scale and range of each named device feature, for `codegen.convert`.

    `upper_limits` are scaled integers. They default to, and are capped at, `MAX_FEATURE_VALUE`.
    """
    if upper_limits is None:
        upper_limits = [MAX_FEATURE_VALUE] * len(names)
    features = []
    for name, upper_limit in zip(names, upper_limits, strict=True):
        suffix = name.rpartition("_")[2]
        unit = suffix if suffix in _UNIT_SUFFIXES else ""
        maximum = min(upper_limit, MAX_FEATURE_VALUE)
        features.append(Feature(name, unit, FEATURE_SCALES[name], 0, maximum))
    return features


def _load_model(path: Path) -> Model:
    """Load a model manifest. Raise `InputError` if the device could not use the model."""
    model = load(path)
    if not is_valid_delay_table(model.constants.get("DELAYS_MS")):
        raise InputError(
            f"{path}: invalid DELAYS_MS; expected non-increasing delays between 30000 and 15000"
        )
    try:
        read_population(SimpleNamespace(**model.constants), accepts_any_drug=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{path}: invalid AGE_YEARS or DRUGS ({error})") from error
    for feature in model.features:
        if FEATURE_SCALES.get(feature.name) != feature.scale:
            raise InputError(
                f"{path}: the device has no feature {feature.name!r} with scale {feature.scale}"
            )
    return model
