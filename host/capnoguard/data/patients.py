"""The record of one patient in an apnea dataset, and the ranges of its values."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from capno.console.commands import PATIENT_FIELDS
from capno.scoring.drugs import DRUGS

MAX_TIME_DAYS = 7
MAX_TIME_S = MAX_TIME_DAYS * 86400
# The type of each detail, by its name on the console, in the order of `PatientDetails`.
DETAIL_TYPES = {"age_years": float, "sex": bool, "bmi": float, "asa": int, "sleep_apnea": bool}


@dataclass(frozen=True)
class StateRun:
    """An interval in which a patient stays in one respiratory state."""

    start_s: int
    duration_s: int
    state: str


@dataclass(frozen=True)
class Dose:
    """The drugs that were given at one time."""

    time_s: int
    amounts: Mapping[str, float]  # by the drug's name in `DRUGS`; no amount is zero

    @classmethod
    def from_amounts(cls, time_s: float, **amounts: float) -> "Dose":
        """Create a dose, leaving out zero amounts.

        Raise `ValueError` for a value out of range, such as 0.05 for fentanyl given in mg.
        """
        given = {drug: float(amount) for drug, amount in amounts.items() if amount}
        for drug, amount in given.items():
            scaled_minimum, scaled_maximum, decimals = DRUGS[drug][:3]
            minimum = scaled_minimum / 10**decimals
            maximum = scaled_maximum / 10**decimals
            if not minimum <= amount <= maximum:
                raise ValueError(
                    f"{drug} of {amount:g} is not a plausible dose ({minimum:g} to {maximum:g}); "
                    "check the unit"
                )
        if not abs(time_s) <= MAX_TIME_S:
            raise ValueError(
                f"the dose's time_s of {time_s:g} is more than {MAX_TIME_DAYS} days from the start"
            )
        return cls(round(time_s), given)


@dataclass(frozen=True)
class PatientDetails:
    """A patient's demographics and history. None is unknown."""

    age_years: float | None = None
    female: bool | None = None
    bmi: float | None = None
    asa: int | None = None
    sleep_apnea: bool | None = None

    @classmethod
    def from_values(cls, *values: float | None) -> "PatientDetails":
        """Create details from one number per field, where None or NaN is unknown.

        Raise `ValueError` for a value that the device's console would also reject.
        """
        return cls(*map(_convert_detail, DETAIL_TYPES, values))


@dataclass(frozen=True)
class PatientRecord:
    """Everything that a dataset holds about one patient."""

    id: str
    runs: list[StateRun]  # in time order, contiguous, and with adjacent states different
    doses: list[Dose] | None = None  # in time order; None if no dose is recorded for this patient
    details: PatientDetails = PatientDetails()


def merge_state_runs(runs: Iterable[StateRun]) -> list[StateRun]:
    """Fill the gaps between time-ordered `runs` as unknown, and merge adjacent equal states."""
    merged: list[StateRun] = []

    def append_run(run: StateRun) -> None:
        if merged and merged[-1].state == run.state:
            merged[-1] = replace(merged[-1], duration_s=merged[-1].duration_s + run.duration_s)
        else:
            merged.append(run)

    previous_end_s = None
    for run in runs:
        if run.duration_s <= 0:
            continue
        if previous_end_s is not None and previous_end_s < run.start_s:
            append_run(StateRun(previous_end_s, run.start_s - previous_end_s, "unknown"))
        append_run(run)
        previous_end_s = run.start_s + run.duration_s
    return merged


def get_detail_range(name: str) -> tuple[int, int]:
    """Return the minimum and maximum that the device's console accepts for the detail `name`."""
    if DETAIL_TYPES[name] is bool:
        return 0, 1
    scaled_minimum, scaled_maximum, decimals = PATIENT_FIELDS[name]
    return scaled_minimum // 10**decimals, scaled_maximum // 10**decimals


def _convert_detail(name: str, value: float | None) -> Any:
    if value is None or math.isnan(value):
        return None
    minimum, maximum = get_detail_range(name)
    value_type = DETAIL_TYPES[name]
    if not minimum <= value <= maximum or value_type(value) != value:
        expected = "a number" if value_type is float else "an integer"
        raise ValueError(f"{name} of {value:g} is not {expected} from {minimum} to {maximum}")
    return value_type(value)
