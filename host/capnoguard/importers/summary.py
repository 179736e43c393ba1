"""Summarize an imported dataset, so that the user can check it against their expectations."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple

from capno.core.prediction.history import MIN_SCORED_APNEA_S, PROLONGED_APNEA_S, is_censored
from capnoguard.data.apnea_dataset import APNEA, UNKNOWN
from capnoguard.data.patients import PatientRecord, StateRun


def format_import_summary(patients: Sequence[PatientRecord]) -> str:
    """Return three lines with the numbers of patients, hours and apneas."""
    seconds_by_state: Counter[str] = Counter()
    apnea_counts: Counter[str] = Counter()
    for patient in patients:
        apnea_counts.update(_classify_apneas(patient.runs))
        for run in patient.runs:
            seconds_by_state[run.state] += run.duration_s
    dosed_count = sum(patient.doses is not None for patient in patients)
    complete_count = sum(None not in astuple(patient.details) for patient in patients)
    total_hours = seconds_by_state.total() / 3600
    unknown_hours = seconds_by_state[UNKNOWN] / 3600
    return (
        f"patients: {len(patients)} ({dosed_count} with doses, {complete_count} with all details)\n"
        f"hours: {total_hours:.2f} ({unknown_hours:.2f} in an unknown state)\n"
        f"apneas of {MIN_SCORED_APNEA_S} s or more: {apnea_counts.total()} "
        f"({apnea_counts['prolonged']} prolonged, {apnea_counts['short']} short, "
        f"{apnea_counts['censored']} cut off by missing data)"
    )


def _classify_apneas(runs: Sequence[StateRun]) -> Iterator[str]:
    """Yield `censored`, `prolonged` or `short` for each apnea that is long enough to be scored."""
    padded_states = [UNKNOWN, *(run.state for run in runs), UNKNOWN]
    for index, run in enumerate(runs):
        if run.state != APNEA or run.duration_s < MIN_SCORED_APNEA_S:
            continue
        borders_unknown = UNKNOWN in (padded_states[index], padded_states[index + 2])
        if is_censored(run.duration_s, borders_unknown):
            yield "censored"
        elif run.duration_s >= PROLONGED_APNEA_S:
            yield "prolonged"
        else:
            yield "short"
