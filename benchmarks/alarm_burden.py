"""False alarms of the whole firmware on real breathing: python -m benchmarks.alarm_burden

Every CapnoBase recording in which the patient breathes throughout is replayed with the default
settings, at its native amplitude and diluted. CAPNOGUARD_DATA names the data directory.
"""

import os
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capnoguard.breath_model.capnobase import RATE_HZ, Case, read_cases
from capnoguard.data.recordings import recording_text
from capnoguard.rig.replay import replay

PEAKS_MMHG = (None, 25, 15, 10)  # None is the native amplitude
MAX_GAP_S = 10


class Alarm(NamedTuple):
    """One alarm, from its start to its end. A change of priority is not a new alarm."""

    name: str
    start_s: float
    end_s: float


class AlarmBurden(NamedTuple):
    alarms_per_hour: Counter[str]
    active_s_per_hour: Counter[str]


def select_cases_without_gap(cases: Iterable[Case]) -> list[Case]:
    """Return the cases that have a labelled breath in every 10 s."""
    selected = []
    for case in cases:
        gaps_s = np.diff([0, *case.labels_s, len(case.co2_mmhg) / RATE_HZ])
        if gaps_s.max() < MAX_GAP_S:
            selected.append(case)
    return selected


def replay_capnogram(co2_mmhg: np.ndarray) -> list[dict]:
    """Return the firmware's events for a capnogram at RATE_HZ."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "capnogram.csv")
        path.write_text(recording_text(co2_mmhg, RATE_HZ))
        return list(replay(path))


def find_alarms(co2_mmhg: np.ndarray) -> list[Alarm]:
    """Return the firmware's alarms for a capnogram. An alarm that is still active ends with it."""
    alarms = []
    starts_s: dict[str, float] = {}
    for event in replay_capnogram(co2_mmhg):
        if event["event"] != "alarm":
            continue
        if event["active"]:
            starts_s.setdefault(event["name"], event["t"])
        else:
            alarms.append(Alarm(event["name"], starts_s.pop(event["name"]), event["t"]))
    for name, start_s in starts_s.items():
        alarms.append(Alarm(name, start_s, len(co2_mmhg) / RATE_HZ))
    return alarms


def measure_burden(cases: list[Case], peak_mmhg: float | None) -> AlarmBurden:
    """Return the rates by alarm name, with the 98th percentile of each case at `peak_mmhg`."""
    hours = sum(len(case.co2_mmhg) for case in cases) / RATE_HZ / 3600
    burden = AlarmBurden(Counter(), Counter())
    for case in cases:
        scaled = case if peak_mmhg is None else case.scale_to_peak(peak_mmhg)
        for alarm in find_alarms(scaled.co2_mmhg):
            burden.alarms_per_hour[alarm.name] += 1 / hours
            burden.active_s_per_hour[alarm.name] += (alarm.end_s - alarm.start_s) / hours
    return burden


def main() -> None:
    cases = select_cases_without_gap(read_cases(Path(os.environ["CAPNOGUARD_DATA"])).values())
    burdens = [measure_burden(cases, peak_mmhg) for peak_mmhg in PEAKS_MMHG]
    print(f"Alarms (and active seconds) per hour, on {len(cases)} recordings\n")
    headings = ["Native" if peak is None else f"{peak} mmHg" for peak in PEAKS_MMHG]
    print(f"| Alarm | {' | '.join(headings)} |")
    print("| --- " * (1 + len(headings)) + "|")
    for name in sorted(set().union(*(burden.alarms_per_hour for burden in burdens))):
        cells = [f"{counts[name]:.1f} ({seconds[name]:.0f})" for counts, seconds in burdens]
        print(f"| `{name}` | {' | '.join(cells)} |")
    totals = [f"{counts.total():.1f} ({seconds.total():.0f})" for counts, seconds in burdens]
    print(f"| Total | {' | '.join(totals)} |")


if __name__ == "__main__":
    main()
