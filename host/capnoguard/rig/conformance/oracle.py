"""Derive the alarm that is due in each cycle from the simulated patient and the inputs.

Nothing here reads the firmware's state or its console. The one output used is the cyan light, and
only to narrow an exemption: a device that may stop monitoring, but does not show it, must alarm.
"""

import math
from dataclasses import dataclass

import numpy as np

from capno.core import outputs
from capno.core.codes import HIGH, MEDIUM, OFF
from capnoguard.rig.conformance.inputs import CaseInputs, Request
from capnoguard.rig.conformance.random_case import RandomCase
from capnoguard.rig.conformance.random_patient import Apnea, Artifact, TrueBreath
from capnoguard.rig.conformance.trace import Trace, count_cycles, fill_gaps
from capnoguard.rig.targets import flags

APNEA_TIMEOUT_S = 30
_WEAK_BREATH_TIMEOUT_S = 60
_ALARM_MARGIN_S = 1  # a device's timer may expire this much early
_STANDBY_EXIT_GAP_S = 15  # 10 s between detections, and the detection latency
_STANDBY_GRACE_S = 61
_BREATH_MARGIN_S = 1  # of uninterrupted signal before and after a clear breath
_MIN_CLEAR_BREATHS = 2  # one breath may be a low-confidence candidate
_ADAPTATION_BREATHS = 4  # for true breaths to outweigh an artifact in the reference
_MAX_CARDIOGENIC_MMHG = 14  # a smaller oscillation must never become the first reference
_PROMPT_GAP_CYCLES = count_cycles(0.15)  # the end-case prompt flashes the cyan light


@dataclass
class Expectations:
    """What a device must do. Each array has an element for each cycle."""

    due_priority: np.ndarray  # the lowest acceptable priority
    apnea_s: np.ndarray  # the time since the last true breath, or since monitoring began
    is_stopped: np.ndarray  # in a standby or warm-up that the inputs permit
    is_excused: np.ndarray  # overdue, but with an artifact that the device cannot yet reject
    alarming_restart_cycles: list[int]


def compute_expectations(case: RandomCase, inputs: CaseInputs, trace: Trace) -> Expectations:
    return _Oracle(case, inputs, trace).run()


class _Oracle:
    def __init__(self, case: RandomCase, inputs: CaseInputs, trace: Trace) -> None:
        self._case = case
        self._inputs = inputs
        self._trace = trace
        # A classifier that rejects every candidate causes alarms, and cannot end a standby.
        self._detects_breaths = case.model_faults.get("breath") != "returns_zero"
        self._is_cyan = fill_gaps((trace.output_bits & outputs.CYAN) != 0, _PROMPT_GAP_CYCLES)
        self._may_be_in_standby = np.zeros(len(trace.time_s), bool)
        for stop in inputs.stops:
            self._may_be_in_standby[stop.first : self._find_standby_end(stop)] = True
        self._breaths = list(case.patient.breaths)  # those that have not begun
        self._apneas = list(case.patient.apneas)
        self._clear_breaths = self._find_clear_breaths()
        self._apnea: Apnea | None = None
        self._timer_start_s = 0.0
        self._warm_up_end_s = self._find_warm_up_end_s(0)
        self._has_breath_model = "breath" not in case.model_faults
        self._may_have_false_reference = False  # from an artifact that was taken for breaths
        self._reset_patient(0)

    def run(self) -> Expectations:
        cycle_count = len(self._trace.time_s)
        result = Expectations(
            due_priority=np.full(cycle_count, OFF),
            apnea_s=np.zeros(cycle_count),
            is_stopped=np.zeros(cycle_count, bool),
            is_excused=np.zeros(cycle_count, bool),
            alarming_restart_cycles=[],
        )
        for cycle, time_s in enumerate(self._trace.time_s.tolist()):
            if cycle in self._inputs.restart_cycles and self._handle_restart(cycle, time_s):
                result.alarming_restart_cycles.append(cycle)
            may_stop = time_s <= self._warm_up_end_s or self._may_be_in_standby[cycle]
            if may_stop and self._is_cyan[cycle]:
                result.is_stopped[cycle] = True
                self._reset_patient(time_s)
            self._follow_patient(time_s)
            self._handle_acceptance(cycle, time_s)
            apnea_s = time_s - self._timer_start_s
            result.apnea_s[cycle] = apnea_s
            if apnea_s >= APNEA_TIMEOUT_S:
                self._is_attached = True
                result.due_priority[cycle] = self._get_due_priority(apnea_s)
                result.is_excused[cycle] = result.due_priority[cycle] == OFF
        return result

    def _get_due_priority(self, apnea_s: float) -> int:
        """Return the priority that is due after `apnea_s`, which is at least the apnea timeout."""
        if self._apnea is None or self._apnea.artifact is Artifact.SMALL:
            return HIGH
        if self._is_artifact_excused():
            return OFF
        may_be_weak = (
            self._apnea.artifact is Artifact.AMBIGUOUS
            or not self._is_reference_known()
            or not self._has_breath_model  # the fixed rules alone reject fewer candidates
        )
        return MEDIUM if may_be_weak and apnea_s < _WEAK_BREATH_TIMEOUT_S else HIGH

    def _is_reference_known(self) -> bool:
        """Return whether the device must know the amplitude of this patient's breaths."""
        return self._clear_breath_count > 0 and not self._may_have_false_reference

    def _is_artifact_excused(self) -> bool:
        """Return whether the device cannot tell the current artifact from normal breaths."""
        apnea = self._apnea
        if apnea is None or apnea.artifact is Artifact.SMALL or self._is_reference_known():
            return False
        is_recognizable = apnea.is_cardiogenic and apnea.amplitude_mmhg <= _MAX_CARDIOGENIC_MMHG
        return self._may_have_false_reference or not is_recognizable

    def _reset_patient(self, time_s: float) -> None:
        """Assume that the device knows nothing about the patient, and starts its timer now."""
        self._timer_start_s = max(self._timer_start_s, time_s)
        self._is_attached = False
        self._reset_reference(time_s)

    def _reset_reference(self, time_s: float) -> None:
        self._reference_start_s = time_s
        self._last_clear_onset_s = time_s
        self._clear_breath_count = 0

    def _follow_patient(self, time_s: float) -> None:
        while self._breaths and self._breaths[0].onset_s <= time_s:
            self._timer_start_s = max(self._timer_start_s, self._breaths.pop(0).timer_start_s)
            self._apnea = None
        while self._apneas and self._apneas[0].start_s <= time_s:
            self._apnea = self._apneas.pop(0)
        if self._is_artifact_excused():
            self._clear_breath_count = 0
            self._may_have_false_reference = True
        while self._clear_breaths and self._clear_breaths[0].end_s + _BREATH_MARGIN_S <= time_s:
            breath = self._clear_breaths.pop(0)
            if breath.onset_s >= self._reference_start_s:
                self._last_clear_onset_s = breath.onset_s
                self._clear_breath_count += 1
                if self._detects_breaths and self._clear_breath_count >= _MIN_CLEAR_BREATHS:
                    self._is_attached = True
                if self._clear_breath_count >= _ADAPTATION_BREATHS:
                    self._may_have_false_reference = False

    def _handle_acceptance(self, cycle: int, time_s: float) -> None:
        """Reset the reference if `accept_breaths` may have made an artifact the reference."""
        apnea = self._apnea
        if apnea is None or apnea.artifact is Artifact.SMALL or apnea.is_cardiogenic:
            return
        if time_s - self._last_clear_onset_s < APNEA_TIMEOUT_S - _ALARM_MARGIN_S:
            return  # `weak_breaths` cannot be active yet
        if any(request.first <= cycle <= request.last for request in self._inputs.acceptances):
            self._reset_reference(time_s)

    def _handle_restart(self, cycle: int, time_s: float) -> bool:
        """Return whether the restart in `cycle` must raise an alarm at once."""
        is_crash = bool(self._trace.input_flags[cycle] & flags.CRASH)
        self._has_breath_model = not is_crash and "breath" not in self._case.model_faults
        if self._may_be_in_standby[max(cycle - 1, 0)]:
            self._reset_patient(time_s)
        if is_crash:
            self._is_attached = True
            self._warm_up_end_s = 0
        elif not self._is_attached:
            self._reset_patient(time_s)
            self._warm_up_end_s = self._find_warm_up_end_s(time_s)
        return self._is_attached

    def _find_clear_breaths(self) -> list[TrueBreath]:
        """Return the true breaths that reach the device without any interruption."""
        clear_breaths = []
        for breath in self._case.patient.breaths:
            if not self._inputs.count_interruptions(
                breath.onset_s, breath.end_s + _BREATH_MARGIN_S
            ):
                clear_breaths.append(breath)
        return clear_breaths

    def _find_warm_up_end_s(self, power_on_s: float) -> float:
        """Return the end of the first unbroken series of interruptions after `power_on_s`."""
        end_s = power_on_s
        for interval in self._inputs.interruptions:
            if interval.start_s <= end_s:
                end_s = max(end_s, interval.end_s)
        return end_s

    def _find_standby_end(self, stop: Request) -> int:
        """Return the first cycle in which the standby that `stop` requested must have ended."""
        trace = self._trace
        ends = [trace.find_cycle(self._find_automatic_exit_s(trace.get_time_s(stop.last)))]
        for resume in self._inputs.resumes:
            if resume.first > stop.last and not resume.may_be_lost:
                ends.append(resume.last + 1)
        ends += [cycle for cycle in self._inputs.restart_cycles if cycle > stop.last]
        dark_cycles = np.flatnonzero(~self._is_cyan)
        ends += dark_cycles[dark_cycles > stop.last].tolist()
        return min(ends)

    def _find_automatic_exit_s(self, standby_s: float) -> float:
        """Return the time by which breaths must have ended a standby that began at `standby_s`."""
        if not self._detects_breaths:
            return math.inf
        clear_breaths = set(self._find_clear_breaths())
        previous_onset_s = -math.inf
        clear_count = 0  # consecutive clear breaths, from one that ends standby
        for breath in self._case.patient.breaths:
            is_after_gap = self._is_detectable_gap(previous_onset_s, breath.onset_s)
            previous_onset_s = breath.onset_s
            if breath.onset_s < standby_s or breath not in clear_breaths:
                clear_count = 0
            elif clear_count or is_after_gap or breath.onset_s >= standby_s + _STANDBY_GRACE_S:
                clear_count += 1
                if clear_count == _MIN_CLEAR_BREATHS:
                    return breath.end_s + _BREATH_MARGIN_S
        return math.inf

    def _is_detectable_gap(self, start_s: float, end_s: float) -> bool:
        """Return whether a period without true breaths is long, and has no large artifact."""
        for apnea in self._case.patient.apneas:
            if start_s <= apnea.start_s <= end_s and apnea.artifact is not Artifact.SMALL:
                return False
        return end_s - start_s >= _STANDBY_EXIT_GAP_S
