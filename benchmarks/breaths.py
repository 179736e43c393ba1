"""The breath detector beside its peers on real capnograms: python -m benchmarks.breaths

CAPNOGUARD_DATA names the data directory. docs/breath-detection.md gives the scoring rules.
"""

import os
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capno.scoring.breath_model import MODEL, BreathModel
from capnoguard.board.build import import_source
from capnoguard.breath_model.awake import LEAD_IN_S, BreathHold
from capnoguard.breath_model.capnobase import LABEL_LEAD_S, RATE_HZ, Case
from capnoguard.breath_model.training import (
    TrainingData,
    build_rows_by_patient,
    fit_classifier,
    read_training_data,
)
from capnoguard.data.breaths import find_breaths
from capnoguard.evaluation.folds import assign_patient_folds, iterate_splits

EXTENDED_HOLD_S = 80
_MARGIN_S = 10
_MIN_PAUSE_S = 20
_PAUSE_START_MARGIN_S = 3
_PAUSE_END_MARGIN_S = 1.5

Detector = Callable[[Case], np.ndarray]  # returns onsets in seconds, without reading the labels
ModelSelector = Callable[[Case], BreathModel | None]


class Score(NamedTuple):
    hit_count: int
    missed_count: int
    false_count: int
    pause_count: int
    split_pause_count: int
    false_pause_count: int

    @property
    def error_count(self) -> int:
        return self.missed_count + self.false_count


def score_detector(detector: Detector, cases: Iterable[Case]) -> Score:
    """Return the sum of the scores of `cases`."""
    scores = [_score_case(case, detector(case)) for case in cases]
    return Score(*np.sum(scores, axis=0).tolist())


def _score_case(case: Case, onsets_s: np.ndarray) -> Score:
    labels_s = case.labels_s
    duration_s = len(case.co2_mmhg) / RATE_HZ
    starts_s, stops_s = case.get_label_windows()
    first_indices = np.searchsorted(onsets_s, starts_s)
    is_hit = np.append(onsets_s, np.inf)[first_indices] < stops_s

    def count_scored(times_s: np.ndarray) -> int:
        return int(((times_s >= _MARGIN_S) & (times_s <= duration_s - _MARGIN_S)).sum())

    pauses = _find_pauses(np.concatenate([[0], labels_s, [duration_s]]))
    return Score(
        hit_count=count_scored(labels_s[is_hit]),
        missed_count=count_scored(labels_s[~is_hit]),
        false_count=count_scored(np.delete(onsets_s, first_indices[is_hit])),
        pause_count=len(pauses),
        split_pause_count=sum(_is_split(onsets_s, start_s, stop_s) for start_s, stop_s in pauses),
        false_pause_count=sum(
            _count_between(labels_s, start_s, stop_s - LABEL_LEAD_S) >= 3
            for start_s, stop_s in _find_pauses(onsets_s)
        ),
    )


def _count_between(times_s: np.ndarray, start_s: float, stop_s: float) -> int:
    return int(((times_s > start_s) & (times_s < stop_s)).sum())


def _is_split(onsets_s: np.ndarray, start_s: float, stop_s: float) -> bool:
    count = _count_between(onsets_s, start_s + _PAUSE_START_MARGIN_S, stop_s - _PAUSE_END_MARGIN_S)
    return count > 0


def _find_pauses(onsets_s: np.ndarray) -> list[tuple[float, float]]:
    indices = np.flatnonzero(np.diff(onsets_s) >= _MIN_PAUSE_S)
    return [(onsets_s[index], onsets_s[index + 1]) for index in indices]


def count_split_holds(
    detector: Detector, holds: Iterable[BreathHold], extended_s: float | None = None
) -> int:
    """Count the holds with a detected breath, as recorded or extended to `extended_s`."""
    count = 0
    for hold in holds:
        case = hold.extend_washout(extended_s) if extended_s else hold.case
        count += _is_split(detector(case), LEAD_IN_S, LEAD_IN_S + (extended_s or hold.duration_s))
    return count


def make_detector(select_model: ModelSelector = lambda _: None, rate_hz: int = RATE_HZ) -> Detector:
    """Return capnoguard's detector for a sensor at `rate_hz`, by default with the bundled model."""

    def detect_onsets(case: Case) -> np.ndarray:
        breaths = find_breaths(case.co2_mmhg[:: RATE_HZ // rate_hz], rate_hz, select_model(case))
        return np.array([breath.onset_s for breath in breaths])

    return detect_onsets


def train_held_out_models(data: TrainingData) -> ModelSelector:
    """Return a function that gives each case a model that was trained without its patient.

    CapnoBase's patients are in ten folds. The breath-hold recordings are held out together.
    """
    rows = build_rows_by_patient(data)
    patients = np.array(sorted({case.patient for case in data.capnobase_cases.values()}))
    splits = iterate_splits(assign_patient_folds(patients, seed=0))
    folds = [set(patients[held_out]) for _, held_out in splits]
    folds.append({hold.case.patient for hold in data.breath_holds})
    modules = {}
    for fold in folds:
        model = fit_classifier(rows[patient] for patient in rows if patient not in fold)
        modules |= dict.fromkeys(fold, import_source({MODEL: model.generate_python()}, MODEL))
    return lambda case: BreathModel(modules[case.patient])


def detect_by_threshold(case: Case) -> np.ndarray:
    """Return each upward crossing of the middle of the recording's range."""
    is_high = case.co2_mmhg > (case.co2_mmhg.min() + case.co2_mmhg.max()) / 2
    return (np.flatnonzero(is_high[1:] & ~is_high[:-1]) + 1) / RATE_HZ


def make_neurokit_detectors() -> dict[str, Detector]:
    """Return NeuroKit2's detector with two timings. Its troughs are too early to score well."""
    import neurokit2

    def find_extrema(case: Case) -> dict[str, np.ndarray]:
        return neurokit2.rsp_peaks(case.co2_mmhg - case.co2_mmhg.mean(), RATE_HZ)[1]

    def detect_upstrokes(case: Case) -> np.ndarray:
        extrema = find_extrema(case)
        indices = []
        for trough, peak in zip(extrema["RSP_Troughs"], extrema["RSP_Peaks"], strict=True):
            upstroke = case.co2_mmhg[trough : peak + 1]
            indices.append(trough + np.argmax(upstroke >= (upstroke[0] + upstroke[-1]) / 2))
        return np.array(indices) / RATE_HZ

    name = f"NeuroKit2 {neurokit2.__version__} `rsp_peaks`"
    return {
        name: lambda case: find_extrema(case)["RSP_Peaks"] / RATE_HZ,
        "The same, timed at half amplitude": detect_upstrokes,
    }


def main() -> None:
    warnings.simplefilter("ignore")
    data = read_training_data(Path(os.environ["CAPNOGUARD_DATA"]))
    cases = list(data.capnobase_cases.values())
    select_held_out_model = train_held_out_models(data)
    detectors = {
        "capnoguard, on held-out patients": make_detector(select_held_out_model),
        "The same at 20 Hz": make_detector(select_held_out_model, 20),
        "capnoguard without its classifier": make_detector(lambda _: BreathModel(None)),
        "capnoguard as bundled, on its training patients": make_detector(),
        **make_neurokit_detectors(),
        "A threshold at half the range": detect_by_threshold,
    }
    print(
        "| Detector | Missed | False | Pauses split | False pauses | Breath-holds split "
        f"| Extended to {EXTENDED_HOLD_S} s | CPU ms a recording |"
    )
    print("| --- " * 8 + "|")
    for name, detector in detectors.items():
        detector(cases[0])  # excludes imports and caches from the timing
        start_s = time.process_time()
        score = score_detector(detector, cases)
        cpu_ms = (time.process_time() - start_s) * 1000 / len(cases)
        split_count = count_split_holds(detector, data.breath_holds)
        extended_split_count = count_split_holds(detector, data.breath_holds, EXTENDED_HOLD_S)
        print(
            f"| {name} | {score.missed_count} | {score.false_count} | {score.split_pause_count} "
            f"| {score.false_pause_count} | {split_count} | {extended_split_count} | {cpu_ms:.1f} |"
        )
    print(
        f"\n{score.hit_count + score.missed_count} labels, {score.pause_count} pauses and "
        f"{len(data.breath_holds)} breath-holds are scored."
    )


if __name__ == "__main__":
    main()
