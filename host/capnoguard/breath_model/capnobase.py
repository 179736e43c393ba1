"""Read CapnoBase's labelled recordings, and extract the cardiogenic oscillation in them."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.signal import find_peaks

from capnoguard.data.recordings import read_recording
from capnoguard.data.tables.reader import Column, read_table

RATE_HZ = 100
DIRECTORY_NAMES = ("capnobase", "capnobase-more")
LABEL_LEAD_S = 0.25
_MAX_LABEL_WINDOW_S = 10

_MIN_BEAT_S = 0.35
_MAX_BEAT_S = 1.5
_MIN_OSCILLATION_MMHG = 3
_MIN_BEAT_COUNT = 3
_UPSTROKE_DELAY_S = 0.5  # from a label to the middle of its upstroke
_MIN_UPSTROKE_DISTANCE_S = 1.5


class Case(NamedTuple):
    patient: str
    co2_mmhg: np.ndarray  # at RATE_HZ
    labels_s: np.ndarray  # the onsets of exhalations

    def get_label_windows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and stop, in seconds, of the time in which each label is detected.

        A window starts LABEL_LEAD_S before its label, and stops at the next window or after 10 s.
        """
        starts_s = self.labels_s - LABEL_LEAD_S
        next_starts_s = np.append(starts_s[1:], np.inf)
        return starts_s, np.minimum(next_starts_s, starts_s + _MAX_LABEL_WINDOW_S)

    def scale_to_peak(self, peak_mmhg: float) -> "Case":
        """Return a copy that is scaled so that its 98th percentile is `peak_mmhg`."""
        return self._replace(co2_mmhg=self.co2_mmhg * peak_mmhg / np.percentile(self.co2_mmhg, 98))


class Oscillation(NamedTuple):
    co2_mmhg: np.ndarray  # whole beats, detrended so that they can be looped
    etco2_mmhg: float  # of the recording that they are from


def read_cases(
    data_directory: Path, directory_names: tuple[str, ...] = DIRECTORY_NAMES
) -> dict[str, Case]:
    """Return the recordings by name. The first four characters of a name identify the patient."""
    cases = {}
    for directory_name in directory_names:
        directory = data_directory / directory_name
        labels = read_table(directory / "breaths.csv", [Column("case", "text"), Column("time_s")])
        for name in sorted(set(labels["case"])):
            co2_mmhg = read_recording(directory / f"{name}.csv.gz").co2_mmhg
            cases[name] = Case(name[:4], co2_mmhg, labels["time_s"][labels["case"] == name])
    return cases


def extract_oscillations(case: Case) -> Iterator[Oscillation]:
    """Yield each run of troughs that come at a heart rate and are not near a labelled upstroke."""
    troughs, _ = find_peaks(-case.co2_mmhg, prominence=_MIN_OSCILLATION_MMHG)
    distances_s = np.abs(troughs[:, None] / RATE_HZ - case.labels_s - _UPSTROKE_DELAY_S)
    troughs = troughs[distances_s.min(axis=1) >= _MIN_UPSTROKE_DISTANCE_S]
    intervals_s = np.diff(troughs) / RATE_HZ
    breaks = np.flatnonzero((intervals_s < _MIN_BEAT_S) | (intervals_s > _MAX_BEAT_S)) + 1
    for run in np.split(troughs, breaks):
        if len(run) <= _MIN_BEAT_COUNT:
            continue
        beats = case.co2_mmhg[run[0] : run[-1]]
        if np.ptp(beats) > _MIN_OSCILLATION_MMHG:
            trend = np.interp(np.arange(run[0], run[-1]), run, case.co2_mmhg[run])
            etco2_mmhg = float(np.percentile(case.co2_mmhg, 98))
            yield Oscillation(beats - trend + case.co2_mmhg[run].min(), etco2_mmhg)
