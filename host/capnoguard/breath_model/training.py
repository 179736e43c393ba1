"""Fit the breath classifier, and export it as a run."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from xgboost import XGBClassifier

from capno.core.breaths.features import MAX_FEATURE_VALUE
from capno.scoring.breath_model import FEATURE_NAMES, MODEL
from capnoguard.breath_model.awake import BreathHold, read_breath_holds, read_breathing_cases
from capnoguard.breath_model.capnobase import RATE_HZ, Case, read_cases
from capnoguard.breath_model.examples import (
    SIMULATED_PATIENT_COUNT,
    augment_case,
    extract_training_rows,
    loop_oscillations,
    simulate_cases,
)
from capnoguard.codegen import Feature, Model, convert
from capnoguard.models.driver import build_run_files
from capnoguard.runs import BREATH_RUN_KIND

_EXTENDED_HOLD_S = 45
_SLOW_SENSOR_RATE_HZ = 20

# There are few false candidates to learn from, so the direction of these features is constrained:
# 1 if a higher value makes a breath more probable, and -1 if less.
_MONOTONE_CONSTRAINTS = {
    "size_mmhg": 1,
    "top_percent": 1,
    "size_to_usual_percent": 1,
    "size_to_last_breath_percent": 1,
    "peak_to_last_breath_percent": 1,
    "width_to_last_breath_percent": 1,
    "size_to_last_swing_percent": 1,
    "trough_to_peak_percent": -1,
    "rise_ticks": -1,
    "ragged_percent": -1,
    "trough_above_last_breath_percent": -1,
}


class TrainingData(NamedTuple):
    capnobase_cases: dict[str, Case]
    breath_holds: list[BreathHold]
    awake_cases: list[Case]


def read_training_data(data_directory: Path) -> TrainingData:
    """Read the CapnoBase directories and awake/ in `data_directory`."""
    return TrainingData(
        read_cases(data_directory),
        read_breath_holds(data_directory),
        read_breathing_cases(data_directory),
    )


def build_bundled_files(data_directory: Path) -> dict[str, str | bytes]:
    """Train on everything in `data_directory`, and return the files of the bundled run."""
    data = read_training_data(data_directory)
    patient_count = len({case.patient for case in data.capnobase_cases.values()})
    trained_on = (
        f"{len(data.capnobase_cases)} labelled recordings of {patient_count} patients in "
        f"CapnoBase's InVivo set (Karlen et al.), {len(data.breath_holds)} breath-holds and "
        f"{len(data.awake_cases)} other recordings of awake adults (physiopy, model-labelled), "
        f"altered copies of them, and {SIMULATED_PATIENT_COUNT} simulated patients"
    )
    model = fit_classifier(build_rows_by_patient(data).values())
    details = {"trained_on": trained_on, "simulated": False}
    return build_run_files(BREATH_RUN_KIND, [model], details, {})


def build_rows_by_patient(data: TrainingData) -> dict[str, np.ndarray]:
    """Return the training rows of each patient, including those of the augmented copies."""
    rng = np.random.default_rng(0)
    rows = defaultdict(list)

    def add_cases(cases: Iterable[Case], rate_hz: int = RATE_HZ) -> None:
        for case in cases:
            rows[case.patient].append(extract_training_rows(case, rate_hz))

    add_cases(simulate_cases(rng))
    for case in data.capnobase_cases.values():
        add_cases([case])
        add_cases(augment_case(case, rng), _SLOW_SENSOR_RATE_HZ)
        add_cases(loop_oscillations(case, rng))
    for hold in data.breath_holds:
        extended = hold.extend_washout(_EXTENDED_HOLD_S)
        add_cases([extended])
        add_cases(augment_case(hold.case, rng), _SLOW_SENSOR_RATE_HZ)
    add_cases(data.awake_cases)
    return {patient: np.concatenate(parts) for patient, parts in rows.items()}


def fit_classifier(row_groups: Iterable[np.ndarray]) -> Model:
    """Fit boosted trees to rows from `build_rows_by_patient`, and convert them to integers."""
    rows = np.concatenate(list(row_groups))
    inputs = rows[:, :-1].astype(float)
    is_breath = rows[:, -1]
    classifier = XGBClassifier(
        n_estimators=40,
        max_depth=4,
        learning_rate=0.22,
        min_child_weight=3,
        colsample_bynode=0.5,
        base_score=0.5,
        monotone_constraints=tuple(_MONOTONE_CONSTRAINTS.get(name, 0) for name in FEATURE_NAMES),
        n_jobs=1,
    )
    classifier.fit(inputs, is_breath)
    features = [
        Feature(name, "", 1, -MAX_FEATURE_VALUE, MAX_FEATURE_VALUE) for name in FEATURE_NAMES
    ]
    return convert(classifier, inputs, features, MODEL)
