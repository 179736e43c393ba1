"""Run a random case on the host target, and record the device's pins in every loop cycle."""

from dataclasses import dataclass

import numpy as np

from capno.core.timing import LOOP_PERIOD_MS
from capnoguard.rig.conformance.random_case import RandomCase
from capnoguard.rig.targets.host import HostTarget

_TICKS_PERIOD_S = (1 << 30) // 1000  # MicroPython's millisecond counter wraps around after this


@dataclass(frozen=True)
class Trace:
    """Arrays with an element for each cycle that the firmware ran. A stalled cycle has none."""

    time_s: np.ndarray  # at the end of the cycle
    input_flags: np.ndarray  # bits of `rig.targets.flags`: buttons, restarts and host faults
    output_bits: np.ndarray  # bits of `capno.core.outputs`: lights and sounder

    def find_cycle(self, time_s: float) -> int:
        """Return the index of the first cycle that ends after `time_s`."""
        return int(np.searchsorted(self.time_s, time_s, side="right"))

    def get_time_s(self, cycle: int) -> float:
        """Return the time of `cycle`, or of the last cycle if it is past the end."""
        return float(self.time_s[min(cycle, len(self.time_s) - 1)])


class _RecordingTarget(HostTarget):
    def __init__(self, case: RandomCase) -> None:
        super().__init__(case.firmware_config)
        self.rows: list[tuple[int, int, int]] = []  # elapsed ms, input flags, output bits

    def exchange(
        self, sensor: bytes, console: bytes, flags: int = 0, elapsed_ms: int = LOOP_PERIOD_MS
    ) -> tuple[bytes, bytes]:
        result = super().exchange(sensor, console, flags, elapsed_ms)
        self.rows.append((elapsed_ms, flags, self.output_bits))
        self.screen_writes = ()  # decoding the screen is slow, and the invariant ignores it
        return result


def record_trace(case: RandomCase) -> Trace:
    """Play `case`. The device's console events are discarded."""
    target = _RecordingTarget(case)
    session, cycles = case.start(target)
    target.rows.clear()
    has_jumped = False
    for _ in session.play(cycles, case.commands, case.faults, case.seed):
        if not has_jumped and session.time_s > case.uptime_jump_s:
            has_jumped = True
            assert target.firmware
            target.firmware.clock.seconds += _TICKS_PERIOD_S
    elapsed_ms, input_flags, output_bits = np.array(target.rows).T
    return Trace(np.cumsum(elapsed_ms) / 1000, input_flags, output_bits)


def find_runs(is_set: np.ndarray) -> list[tuple[int, int]]:
    """Return the start and the exclusive end index of each run of True values."""
    edges = np.flatnonzero(np.diff(is_set, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def fill_gaps(is_set: np.ndarray, max_gap_length: int) -> np.ndarray:
    """Return `is_set` with each interior run of up to `max_gap_length` False values set."""
    filled = is_set.copy()
    for start, end in find_runs(~is_set):
        if start > 0 and end < len(is_set) and end - start <= max_gap_length:
            filled[start:end] = True
    return filled


def count_cycles(duration_s: float) -> int:
    return round(duration_s * 1000 / LOOP_PERIOD_MS)
