"""Play a recording to the `c` target without a Python call for each loop cycle."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from capno.core.timing import LOOP_PERIOD_MS
from capnoguard.protocol.events import Event
from capnoguard.rig.emulators import CycleSamples, Emulator
from capnoguard.rig.targets.c.target import CTarget
from capnoguard.rig.targets.faults import Fault
from capnoguard.rig.targets.session import ScheduledCommand, Session
from capnoguard.rig.targets.target import Target

# A sensor command discards the frames that were encoded ahead, so a batch starts small after one.
_MIN_BATCH_CYCLES = 640
_MAX_BATCH_CYCLES = 2560


def create_session(target: Target, emulator: Emulator) -> Session:
    """Return the fastest session for `target`."""
    if isinstance(target, CTarget):
        return BatchSession(target, emulator)
    return Session(target, emulator)


class BatchSession(Session):
    """Gives the events of `Session`. From the first command or fault on, it is no faster."""

    def __init__(self, target: CTarget, emulator: Emulator) -> None:
        super().__init__(target, emulator)
        self._c_target = target
        self._cycle_sample_count = emulator.RATE_HZ * LOOP_PERIOD_MS // 1000
        self._needs_every_cycle = False
        self._cycle_count = 0
        self._batch_cycle_count = _MIN_BATCH_CYCLES

    def play(
        self,
        cycles: Iterable[CycleSamples],
        commands: Sequence[ScheduledCommand] = (),
        faults: Sequence[Fault] = (),
        seed: int = 0,
        outputs: bool = False,
    ) -> Iterator[Event]:
        self._needs_every_cycle |= bool(commands or faults or outputs or self._c_target.has_screen)
        if self._needs_every_cycle:
            yield from super().play(cycles, commands, faults, seed, outputs)
            return
        self._emulator.condition = None
        self._cycle_count = 0
        remaining_cycles = iter(cycles)
        for samples in remaining_cycles:
            if isinstance(samples, tuple) and self._c_target.can_run_batch():
                block, offset = samples
                cycle_count = (len(block) - offset) // self._cycle_sample_count
                if cycle_count > 1:
                    # `split_into_cycles` yields the rest of this block next.
                    deque(islice(remaining_cycles, cycle_count - 1), maxlen=0)
                    yield from self._play_block(block[offset:])
                    continue
            replies = self._c_target.exchange(self._emulator.send(samples), b"")
            yield from self._handle_replies(self._cycle_count + 1, *replies)

    def _play_block(self, co2_mmhg: np.ndarray) -> Iterator[Event]:
        emulator = self._emulator
        while len(co2_mmhg):
            first_cycle = self._cycle_count
            first_sample_number = emulator.sample_number
            batch = co2_mmhg[: self._batch_cycle_count * self._cycle_sample_count]
            self._batch_cycle_count = min(2 * self._batch_cycle_count, _MAX_BATCH_CYCLES)
            for count, *replies in self._c_target.run_batch(*self._encode_batch(batch)):
                emulator.sample_number = first_sample_number + count * self._cycle_sample_count
                yield from self._handle_replies(first_cycle + count, *replies)
            co2_mmhg = co2_mmhg[(self._cycle_count - first_cycle) * self._cycle_sample_count :]

    def _encode_batch(self, co2_mmhg: np.ndarray) -> tuple[bytes, np.ndarray]:
        """Return the sensor's bytes, and the offset of each cycle's first byte and of the end."""
        emulator = self._emulator
        replies = emulator.send([])
        numbers = emulator.sample_number + np.arange(len(co2_mmhg))
        frames, frame_lengths = emulator.pack_stream(co2_mmhg, numbers)
        frame_ends = len(replies) + np.cumsum(frame_lengths)
        cycle_ends = frame_ends[self._cycle_sample_count - 1 :: self._cycle_sample_count]
        return replies + frames, np.concatenate([[0], cycle_ends])

    def _handle_replies(
        self, cycle_count: int, sensor_commands: bytes, console_output: bytes
    ) -> list[Event]:
        """Advance the clock to the end of cycle `cycle_count`, and return its events."""
        self._cycle_count = cycle_count
        self.time_s = cycle_count * LOOP_PERIOD_MS / 1000
        if sensor_commands:
            self._emulator.receive(sensor_commands)
            self._batch_cycle_count = _MIN_BATCH_CYCLES
        return self._parse_events(console_output) if console_output else []
