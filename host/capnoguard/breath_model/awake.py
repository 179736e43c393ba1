"""Read the recordings of awake adults: breath-holds, speech, and a slow sensor."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from capnoguard.breath_model.capnobase import RATE_HZ, Case
from capnoguard.data.recordings import read_recording
from capnoguard.data.tables.reader import Column, read_table

LEAD_IN_S = 30  # of breathing before the last onset of a breath-hold
_LEAD_OUT_S = 5
_WASHOUT_START_S = 6  # after the last onset
_WASHOUT_MARGIN_S = 1.5  # before the next onset
_BREATHING_NAMES = ("talking", "slow_sensor")
_LOWER_LEVEL = 0.3  # of the range from the 5th to the 95th percentile
_UPPER_LEVEL = 0.6


class BreathHold(NamedTuple):
    """An excerpt in which the last breath before the hold starts at LEAD_IN_S."""

    case: Case  # its `patient` is the name of the recording
    duration_s: float  # from that onset to the next

    def extend_washout(self, duration_s: float) -> Case:
        """Return the excerpt with its washout mirrored until `duration_s` after the last onset."""
        co2_mmhg = self.case.co2_mmhg
        start = round((LEAD_IN_S + _WASHOUT_START_S) * RATE_HZ)
        stop = round((LEAD_IN_S + self.duration_s - _WASHOUT_MARGIN_S) * RATE_HZ)
        sample_count = round((LEAD_IN_S + duration_s) * RATE_HZ)
        washout = np.pad(co2_mmhg[start:stop], (0, sample_count - stop), "symmetric")
        labels_s = self.case.labels_s[self.case.labels_s < LEAD_IN_S + _WASHOUT_START_S]
        return Case(self.case.patient, np.append(co2_mmhg[:start], washout), labels_s)


def read_breath_holds(data_directory: Path) -> list[BreathHold]:
    """Return an excerpt for each row of awake/holds.csv."""
    directory = data_directory / "awake"
    columns = [Column("case", "text"), Column("last_onset_s"), Column("next_onset_s")]
    table = read_table(directory / "holds.csv", columns)
    holds = []
    for name in sorted(set(table["case"])):
        co2_mmhg = read_recording(directory / f"{name}.csv.gz").co2_mmhg
        for row in np.flatnonzero(table["case"] == name):
            last_onset_s = table["last_onset_s"][row]
            duration_s = table["next_onset_s"][row] - last_onset_s
            start = round((last_onset_s - LEAD_IN_S) * RATE_HZ)
            stop = round((last_onset_s + duration_s + _LEAD_OUT_S) * RATE_HZ)
            excerpt = co2_mmhg[start:stop]
            labels_s = _label_onsets(excerpt)
            is_in_hold = (labels_s > LEAD_IN_S + 1) & (labels_s < LEAD_IN_S + duration_s - 1)
            holds.append(BreathHold(Case(name, excerpt, labels_s[~is_in_hold]), duration_s))
    return holds


def read_breathing_cases(data_directory: Path) -> list[Case]:
    """Return the recordings of speech and of the slow sensor."""
    cases = []
    for name in _BREATHING_NAMES:
        co2_mmhg = read_recording(data_directory / "awake" / f"{name}.csv.gz").co2_mmhg
        cases.append(Case(name, co2_mmhg, _label_onsets(co2_mmhg)))
    return cases


def _label_onsets(co2_mmhg: np.ndarray) -> np.ndarray:
    """Label by hysteresis: return each time at which CO2 left the lower level for the upper."""
    low_mmhg, high_mmhg = np.percentile(co2_mmhg, [5, 95])
    level = (co2_mmhg - low_mmhg) / (high_mmhg - low_mmhg)
    outside = np.flatnonzero((level < _LOWER_LEVEL) | (level > _UPPER_LEVEL))
    is_upper = level[outside] > _UPPER_LEVEL
    return outside[:-1][~is_upper[:-1] & is_upper[1:]] / RATE_HZ
