"""The true conditions of a scenario, from whose start a latency is measured."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from capnoguard.errors import InputError
from capnoguard.rig.scenarios.expectation import Expectation
from capnoguard.rig.scenarios.loading import Scenario
from capnoguard.rig.targets.faults import DEVICE_FAULTS

LAST_EXHALATION = "the end of the last exhalation"
_MIN_APNEA_S = 10
_WEAK_AMPLITUDE_FRACTION = 1 / 3
_FAULTS_BY_ALARM = {
    "restart": ("crash", "power_cycle", "stall"),
    "screen_fault": ("screen_unplugged", "screen_stuck"),
}


class Condition(NamedTuple):
    """An interval on the rig's clock. `origin` says what happened at `start_s`."""

    start_s: float
    end_s: float
    origin: str


class GroundTruth:
    """The conditions of a scenario. `exhalations` are the simulator's, or None for a recording."""

    def __init__(self, scenario: Scenario, exhalations: np.ndarray | None) -> None:
        self._scenario = scenario
        self._exhalations = exhalations
        self._apneas = []
        if exhalations is not None:
            duration_s = sum(segment.duration_s for segment in scenario.patient)
            self._apneas = _find_apneas(exhalations, duration_s)

    def validate_latencies(self) -> None:
        """Raise `InputError` if an expectation has a `latency_s` but no condition."""
        for number, expectation in enumerate(self._scenario.expect, 1):
            if expectation.latency_s and not self.find_conditions(expectation):
                raise InputError(
                    f"{self._scenario.path}: expect {number}: latency_s needs the true start of "
                    f"the condition for {expectation.format_fields()}, which the patient and the "
                    "faults do not determine; give it as from_s"
                )

    def find_conditions(self, expectation: Expectation) -> list[Condition]:
        """Return the conditions that can cause the expected event, in order of their start."""
        if expectation.from_s is not None:
            return [Condition(expectation.from_s, math.inf, "from_s")]
        if expectation.event == "alarm":
            conditions = self._find_alarm_conditions(expectation.fields.get("name"))
        elif expectation.event == "prediction":
            conditions = self._apneas
        elif expectation.event in ("output", "screen"):
            conditions = self._find_unambiguous_conditions()
        else:
            conditions = []
        if expectation.event == "alarm" and not expectation.fields["active"]:
            ends_s = sorted({each.end_s for each in conditions} - {math.inf})
            return [Condition(end_s, math.inf, "the end of the condition") for end_s in ends_s]
        return conditions

    def _find_alarm_conditions(self, name: str | None) -> list[Condition]:
        if name in _FAULTS_BY_ALARM:
            return self._find_faults(_FAULTS_BY_ALARM[name])
        if name in ("sensor_fault", "sensor_notice"):
            return self._find_sensor_faults()
        if self._exhalations is None:
            return []
        if name == "weak_breaths":
            return sorted(self._apneas + self._find_weak_breathing(self._exhalations))
        if name == "no_breath_yet":
            initial_apneas = [apnea for apnea in self._apneas if apnea.start_s == 0]
            return initial_apneas or self._find_sensor_faults()
        if name in ("apnea", "apnea_predicted"):
            # If the patient breathes throughout, only a sensor fault can hide the breaths.
            return self._apneas or self._find_sensor_faults()
        return []

    def _find_unambiguous_conditions(self) -> list[Condition]:
        """Return the apneas or the faults, for an event that either could cause."""
        faults = self._find_faults(tuple(fault.kind for fault in self._scenario.fault))
        if self._apneas and faults:
            return []
        return self._apneas or faults

    def _find_sensor_faults(self) -> list[Condition]:
        kinds = {fault.kind for fault in self._scenario.fault} - {*DEVICE_FAULTS, "console_noise"}
        return self._find_faults(tuple(kinds))

    def _find_faults(self, kinds: tuple[str, ...]) -> list[Condition]:
        return sorted(
            Condition(fault.at_s, fault.end_s, f"the fault {fault.kind}")
            for fault in self._scenario.fault
            if fault.kind in kinds
        )

    def _find_weak_breathing(self, exhalations: np.ndarray) -> list[Condition]:
        """Return the intervals with breaths under a third of the last normal segment's size."""
        conditions: list[Condition] = []
        normal_mmhg = 0.0
        is_weak = False
        end_s = 0.0
        for segment in self._scenario.patient:
            start_s = end_s
            end_s += segment.duration_s
            if segment.kind != "breathing":
                continue
            was_weak = is_weak
            amplitude_mmhg = segment.etco2_mmhg - segment.baseline_mmhg
            is_weak = amplitude_mmhg < _WEAK_AMPLITUDE_FRACTION * normal_mmhg
            if not is_weak:
                normal_mmhg = amplitude_mmhg
            elif was_weak:
                conditions[-1] = conditions[-1]._replace(end_s=end_s)
            else:
                ends_s = exhalations[:, 1]
                last_normal_s = float(ends_s[ends_s <= start_s][-1])
                conditions.append(Condition(last_normal_s, end_s, "the last normal exhalation"))
        return conditions


def _find_apneas(exhalations: np.ndarray, duration_s: float) -> list[Condition]:
    """Return the gaps of `_MIN_APNEA_S` or more before, between and after `exhalations`."""
    apneas = []
    intervals_s = [(0.0, 0.0), *exhalations.tolist(), (math.inf, math.inf)]
    for (_, start_s), (end_s, _) in pairwise(intervals_s):
        if min(end_s, duration_s) - start_s >= _MIN_APNEA_S:
            origin = LAST_EXHALATION if start_s else "the first sample"
            apneas.append(Condition(start_s, end_s, origin))
    return apneas
