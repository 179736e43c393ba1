"""The safety invariant, checked on the lights and the sounder in every cycle of a random case.

1. From 30 s without a true breath until the next one, the high-priority light flashes. If the
   waveform could be weak breathing, medium priority is enough until 60 s. No press changes this.
2. Only `standby`, `end_case`, two valid holds or a clean power-on suspends rule 1.
3. While a medium or high priority light flashes, the sounder is silent for at most one burst
   interval. A press that starts while that light flashes may add 120 s, once.
4. A restart with a patient attached alarms at once, and does not suspend rule 1.
5. A sensor fault sounds within 3 s and repeats, in standby too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from capno.core import outputs
from capno.core.codes import HIGH, MEDIUM
from capnoguard.rig.conformance.inputs import DEBOUNCE_CYCLES, CaseInputs
from capnoguard.rig.conformance.oracle import Expectations, compute_expectations
from capnoguard.rig.conformance.random_case import RandomCase
from capnoguard.rig.conformance.random_patient import RecordedOscillation
from capnoguard.rig.conformance.trace import (
    Trace,
    count_cycles,
    fill_gaps,
    find_runs,
    record_trace,
)
from capnoguard.rig.targets.faults import Fault


class _Signal(NamedTuple):
    """The annunciation of one priority or a higher one."""

    name: str
    light_bits: int
    max_dark_cycles: int
    max_silent_cycles: int


_SIGNALS = {
    HIGH: _Signal("high", outputs.RED, count_cycles(0.3), count_cycles(5.05)),
    MEDIUM: _Signal(
        "medium", outputs.YELLOW | outputs.RED, count_cycles(1.05), count_cycles(10.05)
    ),
}
_MAX_NOTICE_SILENT_CYCLES = count_cycles(20.05)
_MAX_AUDIO_PAUSE_S = 120
_MAX_FAULT_LATENCY_CYCLES = count_cycles(3.05)
_TOTAL_LOSS_FAULTS = ("unplug", "silence", "noise")
_CYCLES_PER_S = count_cycles(1)


@dataclass(frozen=True)
class InvariantResult:
    violation: str | None  # a description of a violation and of the case, or None
    alarm_due_s: float  # how long rule 1 required an alarm
    excused_s: float  # how long it would have, had the device known the patient's amplitude
    longest_silence_s: float  # of the sounder, while an alarm was due


def check_invariant(
    seed: int, sensor: str | None = None, oscillations: Sequence[RecordedOscillation] = ()
) -> InvariantResult:
    """Run the random case `seed`, with a random built-in sensor unless `sensor` is given.

    `oscillations` are recorded cardiogenic oscillations, to use beside the simulated artifacts.
    """
    case = RandomCase(seed, sensor, oscillations)
    trace = record_trace(case)
    inputs = CaseInputs(case, trace)
    expectations = compute_expectations(case, inputs, trace)
    violations = [
        *_check_lights(trace, expectations),
        *_check_sounder(trace, inputs),
        *_check_restarts(trace, expectations),
        *_check_sensor_faults(trace, inputs, case),
    ]
    is_due = expectations.due_priority > 0
    silences = find_runs(is_due & _find_silent_cycles(trace))
    return InvariantResult(
        violation=_describe_violation(case, violations[0]) if violations else None,
        alarm_due_s=int(is_due.sum()) / _CYCLES_PER_S,
        excused_s=int(expectations.is_excused.sum()) / _CYCLES_PER_S,
        longest_silence_s=max((end - start for start, end in silences), default=0) / _CYCLES_PER_S,
    )


def _describe_violation(case: RandomCase, violation: str) -> str:
    return (
        f"seed {case.seed}, {case.sensor}: {violation}\n"
        f"segments: {case.patient.segments}\nfaults: {case.faults}\ncommands: {case.commands}"
    )


def _find_silent_cycles(trace: Trace) -> np.ndarray:
    return (trace.output_bits & outputs.SOUND) == 0


def _check_lights(trace: Trace, expectations: Expectations) -> Iterator[str]:
    """Check rules 1 and 2."""
    cycles = np.arange(len(trace.time_s))
    for priority, signal in _SIGNALS.items():
        is_lit = (trace.output_bits & signal.light_bits) != 0
        last_lit_cycles = np.maximum.accumulate(np.where(is_lit, cycles, -1))
        is_dark = cycles - last_lit_cycles > signal.max_dark_cycles
        for start, _ in find_runs(is_dark & (expectations.due_priority == priority)):
            yield (
                f"no {signal.name}-priority light at {trace.time_s[start]:.2f} s, "
                f"after {expectations.apnea_s[start]:.2f} s without a breath"
            )


def _check_sounder(trace: Trace, inputs: CaseInputs) -> Iterator[str]:
    """Check rule 3."""
    is_silent = _find_silent_cycles(trace)
    for signal in _SIGNALS.values():
        is_lit = (trace.output_bits & signal.light_bits) != 0
        for onset, alarm_end in find_runs(fill_gaps(is_lit, signal.max_dark_cycles)):
            for offset, end_offset in find_runs(is_silent[onset:alarm_end]):
                start = onset + offset
                end = onset + end_offset
                if end - start <= signal.max_silent_cycles:
                    continue
                deadline_s = _find_sound_deadline_s(trace, inputs, signal, onset, start)
                if trace.time_s[end - 1] > deadline_s:
                    yield (
                        f"the sounder is silent from {trace.time_s[start]:.2f} s to "
                        f"{trace.time_s[end - 1]:.2f} s in a {signal.name}-priority alarm, "
                        f"but must sound by {deadline_s:.2f} s"
                    )


def _find_sound_deadline_s(
    trace: Trace, inputs: CaseInputs, signal: _Signal, alarm_onset: int, silence_start: int
) -> float:
    """Return when a silence from the cycle `silence_start` must end.

    An audio pause counts only if it was requested during the alarm, and before its next burst.
    """
    next_burst = silence_start + signal.max_silent_cycles
    deadline_s = trace.get_time_s(next_burst)
    earliest_request = max(alarm_onset, silence_start - DEBOUNCE_CYCLES)
    for request in inputs.audio_pauses:
        if request.last >= earliest_request and request.first <= next_burst:
            pause_start_s = trace.get_time_s(min(request.last + DEBOUNCE_CYCLES, next_burst))
            deadline_s = max(deadline_s, pause_start_s + _MAX_AUDIO_PAUSE_S)
    return deadline_s


def _check_restarts(trace: Trace, expectations: Expectations) -> Iterator[str]:
    """Check rule 4. The lamp test, which also shows red, is no alarm."""
    for cycle in expectations.alarming_restart_cycles:
        bits = trace.output_bits[cycle] & (outputs.RED | outputs.YELLOW | outputs.SOUND)
        if bits != outputs.RED | outputs.SOUND:
            yield f"no alarm after the restart at {trace.time_s[cycle]:.2f} s"


def _check_sensor_faults(trace: Trace, inputs: CaseInputs, case: RandomCase) -> Iterator[str]:
    """Check rule 5 on each fault that stops the signal, and overlaps no other interruption."""
    kinds = {*_TOTAL_LOSS_FAULTS, *case.sensor_conditions} - {*case.start_up_conditions}
    for fault in case.faults:
        end_s = fault.at_s + fault.duration_s
        if fault.kind in kinds and inputs.count_interruptions(fault.at_s, end_s) == 1:
            yield from _check_sensor_fault(trace, inputs, fault)


def _check_sensor_fault(trace: Trace, inputs: CaseInputs, fault: Fault) -> Iterator[str]:
    start = trace.find_cycle(fault.at_s)
    end = trace.find_cycle(fault.at_s + fault.duration_s)
    is_silent = _find_silent_cycles(trace)
    description = f"{fault.kind} from {fault.at_s:.2f} s"

    # During another alarm, the fault sounds with that alarm's next burst, which rule 3 checks.
    deadline = start + _MAX_FAULT_LATENCY_CYCLES
    has_other_alarm = (trace.output_bits[start : deadline + 1] & _SIGNALS[MEDIUM].light_bits).any()
    if deadline < end and not has_other_alarm and is_silent[start : deadline + 1].all():
        yield f"the sensor fault {description} does not sound within 3 s"

    muting_cycles = [
        request.first for request in inputs.audio_pauses if request.last + DEBOUNCE_CYCLES >= start
    ]
    for silence_start, silence_end in find_runs(is_silent[start : min([end, *muting_cycles])]):
        if silence_end - silence_start > _MAX_NOTICE_SILENT_CYCLES:
            silence_start_s = trace.time_s[start + silence_start]
            yield f"the sensor fault {description} does not repeat after {silence_start_s:.2f} s"
