"""The classifier's training examples: augmented recordings, simulated patients, and their rows."""

from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np

from capno.core.breaths.features import FEATURE_COUNT
from capno.core.breaths.waveform import MEDIAN_LAG_TICKS, TICK_MS
from capnoguard.breath_model.capnobase import RATE_HZ, Case, extract_oscillations
from capnoguard.data.breaths import BreathRecorder
from capnoguard.rig.simulator import Segment, simulate

SIMULATED_PATIENT_COUNT = 240
_REBREATHING_PROBABILITY = 0.1
_LOOPED_OSCILLATION_S = 20
# A label's breath is the first candidate in its window with this fraction of the largest rise.
_MIN_RISE_FRACTION = 0.4
_RISE_SEARCH_S = 5


def augment_case(case: Case, rng: np.random.Generator) -> Iterator[Case]:
    """Yield a slower and a faster copy of `case`, each diluted."""
    time_s = np.arange(len(case.co2_mmhg)) / RATE_HZ
    for speed in (rng.uniform(0.75, 1), rng.uniform(1, 1.3)):
        resampled = np.interp(np.arange(0, time_s[-1], speed / RATE_HZ), time_s, case.co2_mmhg)
        yield Case(case.patient, resampled * rng.uniform(0.2, 1), case.labels_s / speed)


def loop_oscillations(case: Case, rng: np.random.Generator) -> Iterator[Case]:
    """Yield simulated breaths followed by each cardiogenic oscillation of `case`, looped."""
    for oscillation in extract_oscillations(case):
        etco2_mmhg = oscillation.etco2_mmhg * rng.uniform(0.6, 1)
        breathing = Segment("breathing", 15, rng.uniform(8, 25), etco2_mmhg)
        patient = simulate([breathing, Segment("apnea", 0.25)])
        looped = np.resize(oscillation.co2_mmhg, _LOOPED_OSCILLATION_S * RATE_HZ)
        yield Case(case.patient, np.append(patient.co2_mmhg, looped), patient.exhalations[:, 0])


def simulate_cases(rng: np.random.Generator) -> Iterator[Case]:
    """Yield what anaesthesia recordings lack: diluted and square breaths, and raised baselines."""
    for seed in range(SIMULATED_PATIENT_COUNT):
        baseline_mmhg = _choose_option(rng, 0, 0, rng.uniform(0, 5), rng.uniform(0, 25))
        amplitude_mmhg = rng.uniform(8, 65)
        segments = [Segment("apnea", 3, baseline_mmhg=baseline_mmhg)]
        for _ in range(2):
            amplitude_mmhg = _choose_option(rng, amplitude_mmhg, amplitude_mmhg, rng.uniform(8, 65))
            amplitude_mmhg = max(amplitude_mmhg, 0.8 * baseline_mmhg)
            common = {
                "etco2_mmhg": baseline_mmhg + amplitude_mmhg,
                "baseline_mmhg": baseline_mmhg,
                "heart_bpm": rng.uniform(45, 130),
                "noise_mmhg": _choose_option(rng, 0, 0.1, rng.uniform(0, amplitude_mmhg / 40)),
            }
            segments.append(_draw_breathing(rng, amplitude_mmhg, common))
            if rng.random() < _REBREATHING_PROBABILITY:
                segments.append(_draw_rebreathing(rng, segments[-1]))
            segments.append(_draw_apnea(rng, amplitude_mmhg, common))
        patient = simulate(segments, seed)
        co2_mmhg = _apply_sensor_response(rng, patient.co2_mmhg)
        yield Case("simulated", co2_mmhg, patient.exhalations[:, 0])


def _draw_breathing(
    rng: np.random.Generator, amplitude_mmhg: float, common: dict[str, float]
) -> Segment:
    """Return six breaths of a random rate and shape."""
    rate_bpm = _choose_option(rng, rng.uniform(3, 12), rng.uniform(8, 25), rng.uniform(20, 80))
    shape = {
        "variability": rng.uniform(0, 0.45),
        "obstruction": _choose_option(rng, 0, rng.uniform(0, 1)),
    }
    if rate_bpm < 15:
        plateau_decay = {
            "sag": rng.uniform(0.3, 0.9),
            "stirred_mmhg": rng.uniform(0, min(0.45 * amplitude_mmhg, 30)),
        }
        shape |= _choose_option(rng, {}, {}, plateau_decay, {"hump": rng.uniform(0.2, 0.65)})
    shape["ripple_mmhg"] = _choose_option(rng, 0, 0, rng.uniform(0, amplitude_mmhg / 7))
    return Segment("breathing", 6 * 60 / rate_bpm, rate_bpm, **common, **shape)


def _draw_rebreathing(rng: np.random.Generator, breathing: Segment) -> Segment:
    """Return `breathing` with inspired CO2, which raises the trough more than the peak."""
    amplitude_mmhg = breathing.etco2_mmhg - breathing.baseline_mmhg
    inspired_mmhg = rng.uniform(0.2, 1) * amplitude_mmhg
    return Segment(
        "breathing",
        breathing.duration_s,
        breathing.rate_bpm,
        etco2_mmhg=breathing.etco2_mmhg + 0.25 * inspired_mmhg,
        baseline_mmhg=breathing.baseline_mmhg + inspired_mmhg,
    )


def _draw_apnea(
    rng: np.random.Generator, amplitude_mmhg: float, common: dict[str, float]
) -> Segment:
    """Return up to 25 s without a breath, with a random artifact."""
    artifact = _choose_option(
        rng,
        {},
        {"ripple_mmhg": rng.uniform(0, min(0.33 * amplitude_mmhg, 10))},
        {"stirred_mmhg": rng.uniform(0, min(0.5 * amplitude_mmhg, 30))},
        {"wander_mmhg": rng.uniform(0, 0.7 * amplitude_mmhg), "wander_s": rng.uniform(8, 30)},
    )
    kind = _choose_option(rng, "apnea", "apnea", "washout", "frozen")
    return Segment(kind, rng.uniform(2, 25), washout_s=rng.uniform(1, 12), **common, **artifact)


def _apply_sensor_response(rng: np.random.Generator, co2_mmhg: np.ndarray) -> np.ndarray:
    """Smooth half of the capnograms as a sampling line does, until fast breaths are sinusoidal."""
    window = np.hanning(2 + _choose_option(rng, 1, round(rng.uniform(0.1, 0.6) * RATE_HZ)))
    padded = np.pad(co2_mmhg, (len(window) - 1, 0), "edge")
    return np.convolve(padded, window / window.sum(), "valid")


def _choose_option(rng: np.random.Generator, *options: Any) -> Any:
    return options[rng.integers(len(options))]


def extract_training_rows(case: Case, rate_hz: int = RATE_HZ) -> np.ndarray:
    """Return a row for each call of the classifier: its features, then 1 for a breath or 0.

    `rate_hz` is the sample rate of the simulated sensor, and must divide RATE_HZ.
    """
    oracle = _LabelOracle(case, rate_hz)
    oracle.recorder.process_capnogram(case.co2_mmhg[:: RATE_HZ // rate_hz])
    return np.array(oracle.rows).reshape(-1, FEATURE_COUNT + 1)


class _LabelOracle:
    """A classifier that answers from the labels, and records the features that it is given.

    It accepts only complete candidates, so that every evaluation of a breath is recorded.
    """

    is_faulty = False

    def __init__(self, case: Case, rate_hz: int) -> None:
        self.recorder = BreathRecorder(1000 // rate_hz, self)
        self.rows: list[list[int]] = []
        self._starts_s, self._stops_s = case.get_label_windows()
        self._largest_rises_mmhg = []
        for start_s, stop_s in zip(self._starts_s, self._stops_s, strict=True):
            start = max(0, int(start_s * RATE_HZ))
            stop = int(min(stop_s, start_s + _RISE_SEARCH_S) * RATE_HZ) + 1
            window = case.co2_mmhg[start:stop]
            self._largest_rises_mmhg.append((window - np.minimum.accumulate(window)).max(initial=0))
        self._last_matched_index = -1

    def predict_percent(self, features: "array[int]") -> int:
        candidate = self.recorder.detector.candidate
        time_s = (candidate.half_tick - MEDIAN_LAG_TICKS) * TICK_MS / 1000
        index = int(self._starts_s.searchsorted(time_s, side="right")) - 1
        is_breath = (
            index > self._last_matched_index
            and time_s < self._stops_s[index]
            and candidate.amplitude >= 100 * _MIN_RISE_FRACTION * self._largest_rises_mmhg[index]
        )
        self.rows.append([*features, int(is_breath)])
        if not (is_breath and candidate.is_complete):
            return 0
        self._last_matched_index = index
        return 100
