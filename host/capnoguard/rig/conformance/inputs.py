"""Interpret a case's inputs as the manual specifies: what the operator requested, and when.

The limits here repeat the firmware's on purpose. An oracle that imported them would follow a bug.
"""

import itertools
from typing import NamedTuple

import numpy as np

from capnoguard.rig.conformance.random_case import SENSOR_CHANGE_COMMAND, RandomCase
from capnoguard.rig.conformance.trace import Trace, count_cycles, find_runs
from capnoguard.rig.targets import flags
from capnoguard.rig.targets.faults import LINE_FAULTS

DEBOUNCE_CYCLES = count_cycles(0.1)
_REST_CYCLES = count_cycles(0.5)
_MIN_HOLD_CYCLES = count_cycles(3)
_MAX_HOLD_CYCLES = count_cycles(8)
_SECOND_HOLD_TIMEOUT_S = 10.1  # including the debounce time of the release
_COMMAND_LATENCY_CYCLES = count_cycles(0.5)
_SENSOR_INIT_S = 1.5
_SENSOR_RECOVERY_S = 5


class Request(NamedTuple):
    """An operator's action, which the device sees in some cycle from `first` to `last`."""

    first: int
    last: int
    may_be_lost: bool = False


class Interval(NamedTuple):
    start_s: float
    end_s: float

    def overlaps(self, start_s: float, end_s: float) -> bool:
        return self.start_s <= end_s and start_s <= self.end_s


class CaseInputs:
    """The requests, restarts and signal interruptions in a case. It reads no device output."""

    def __init__(self, case: RandomCase, trace: Trace) -> None:
        self._case = case
        self._trace = trace
        is_restart = (trace.input_flags & (flags.CRASH | flags.POWER_CYCLE)) != 0
        self.restart_cycles: list[int] = np.flatnonzero(is_restart).tolist()
        presses = self._find_presses()
        self.audio_pauses = self._find_commands("pause", "acknowledge")
        self.audio_pauses += [Request(start, start) for start, _ in presses]
        self.stops = self._find_commands("standby", "end_case") + self._find_double_holds(presses)
        self.resumes = self._find_commands("resume", "new_patient")
        self.acceptances = self._find_commands("accept_breaths")
        self.interruptions = self._find_interruptions()

    def count_interruptions(self, start_s: float, end_s: float) -> int:
        """Return how many faults, stalls and restarts may affect the signal in this period."""
        return sum(interval.overlaps(start_s, end_s) for interval in self.interruptions)

    def _find_presses(self) -> list[tuple[int, int]]:
        """Return the first cycle and the release cycle of each debounced main button press."""
        presses = []
        previous_end = -_REST_CYCLES
        for start, end in find_runs((self._trace.input_flags & flags.BUTTON) != 0):
            if start - previous_end >= _REST_CYCLES and end - start >= DEBOUNCE_CYCLES:
                presses.append((start, end))
            previous_end = end
        return presses

    def _find_double_holds(self, presses: list[tuple[int, int]]) -> list[Request]:
        holds = [
            (start, end)
            for start, end in presses
            if _MIN_HOLD_CYCLES <= end - start <= _MAX_HOLD_CYCLES
        ]
        requests = []
        for (_, first_end), (second_start, second_end) in itertools.pairwise(holds):
            gap_s = self._trace.get_time_s(second_start) - self._trace.get_time_s(first_end)
            if gap_s <= _SECOND_HOLD_TIMEOUT_S:
                requests.append(Request(second_end, second_end + DEBOUNCE_CYCLES))
        return requests

    def _find_commands(self, *lines: str) -> list[Request]:
        commands = self._case.commands
        return [self._locate_command(item.at_s) for item in commands if item.send in lines]

    def _locate_command(self, sent_s: float) -> Request:
        trace = self._trace
        first = trace.find_cycle(sent_s)
        last = first + _COMMAND_LATENCY_CYCLES
        noise_faults = [fault for fault in self._case.faults if fault.kind == "console_noise"]
        has_noise = any(fault.at_s <= trace.get_time_s(first) for fault in noise_faults)
        for start, end in find_runs((trace.input_flags & flags.USB_SUSPEND) != 0):
            # Noise that was queued during the suspension takes about as long to read afterwards.
            drained = end + (end - start) if has_noise else end
            if start <= last and first <= drained:
                last = max(last, drained + _COMMAND_LATENCY_CYCLES)
        has_restart = any(first <= cycle <= last for cycle in self.restart_cycles)
        return Request(first, last, may_be_lost=has_noise or has_restart)

    def _find_interruptions(self) -> list[Interval]:
        trace = self._trace
        signal_faults = {*LINE_FAULTS, *self._case.sensor_conditions, "stall"} - {"console_noise"}
        intervals = [Interval(0, _SENSOR_INIT_S)]
        for cycle in self.restart_cycles:
            restart_s = trace.get_time_s(cycle)
            intervals.append(Interval(restart_s, restart_s + _SENSOR_INIT_S))
        for request in self._find_commands(SENSOR_CHANGE_COMMAND):
            end_s = trace.get_time_s(request.last) + _SENSOR_INIT_S
            intervals.append(Interval(trace.get_time_s(request.first), end_s))
        for fault in self._case.faults:
            if fault.kind in signal_faults:
                end_s = fault.at_s + fault.duration_s + _SENSOR_RECOVERY_S
                intervals.append(Interval(fault.at_s, end_s))
        return sorted(intervals)
