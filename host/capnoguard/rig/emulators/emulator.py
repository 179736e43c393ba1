"""The base class of sensor emulators. A subclass encodes frames and handles commands."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

import numpy as np

from capno.core.sensors.link import MIN_VALID_CMMHG
from capno.core.timing import LOOP_PERIOD_MS
from capnoguard.errors import InputError

# A sensor's input for one loop cycle. One of: a block of samples in mmHg with the cycle's offset in
# it; samples in hundredths of mmHg, with None for an invalid one; raw bytes from a capture.
CycleSamples = tuple[np.ndarray, int] | list[int | None] | bytes

SEA_LEVEL_MMHG = 760
_MAX_CO2_MMHG = 150.0
_MAX_COMMAND_BYTES = 256
_MIN_CACHED_FRAMES = 20
_MAX_CACHED_FRAMES = 8000
_CACHE_GROWTH_FACTOR = 4


def split_rows(table: np.ndarray) -> list[bytes]:
    """Convert each row of a two-dimensional array of byte values to `bytes`."""
    row_type = f"V{table.shape[1]}"  # an opaque item as long as a row
    return np.ascontiguousarray(table, np.uint8).view(row_type).ravel().tolist()


class Emulator(ABC):
    """The sensor's side of a serial protocol, advanced one loop cycle at a time."""

    RATE_HZ: int
    CONDITIONS: tuple[str, ...] = ("invalid_samples",)  # the faults that a scenario can inject
    START_UP_CONDITIONS: tuple[str, ...] = ()  # those that are detectable only in initialization
    HAS_CHECKSUM = True
    # These three are needed only to replay a capture.
    FRAME: re.Pattern[bytes] | None = None  # matches the frame of one sample
    FRAME_BYTES = 0  # the nominal size of that frame
    COUNTER_STEPS = 0  # the modulus of the counter in group 1 of FRAME, or 0 if there is none

    def __init__(self) -> None:
        self.condition: str | None = None
        self.pressure_mmhg = SEA_LEVEL_MMHG  # ambient
        self.zero_requests = 0
        self._samples_per_cycle = self.RATE_HZ * LOOP_PERIOD_MS // 1000
        self._cached_frames: list[bytes] = []
        self._cached_offset = 0
        self._cached_condition: str | None = None
        self._current_samples = (np.zeros(1), 0)
        self.power_on()

    def power_on(self) -> None:
        """Reset the sensor's volatile state."""
        self.started = True  # False while the sensor waits for its initialization commands
        self.sample_number = 0
        self._pending_commands = b""
        self._pending_replies = b""
        self._cached_block: np.ndarray | None = None

    @abstractmethod
    def pack(self, co2_mmhg: np.ndarray, numbers: np.ndarray) -> list[bytes]:
        """Return the bytes of each sample. NaN is invalid; `numbers` are the sequence numbers.

        The result is cached: this is called ahead of time, and again after a command or a change
        of `condition`.
        """

    def pack_stream(self, co2_mmhg: np.ndarray, numbers: np.ndarray) -> tuple[bytes, np.ndarray]:
        """Return the items of `pack` joined, and the length of each. Override it only for speed."""
        frames = self.pack(co2_mmhg, numbers)
        return b"".join(frames), np.fromiter(map(len, frames), np.int32, len(frames))

    def obey(self, commands: bytes) -> int:
        """Execute and `reply` to each complete command. Return the number of bytes consumed."""
        return len(commands)

    def reply(self, answer: bytes) -> None:
        """Queue `answer` for the next `send`."""
        self._pending_replies += answer

    @staticmethod
    def is_intact(frame: bytes) -> bool:
        """Return whether a match of FRAME has a valid checksum."""
        return True

    @staticmethod
    def get_counter(frame: re.Match[bytes]) -> int:
        """Return the counter in a match of FRAME."""
        return frame[1][0]

    def configure_from_capture(self, prefix: bytes) -> str | None:
        """Apply the settings that a real sensor reported in `prefix`, the start of a capture.

        Return the reason why the capture is unusable, or None.
        """
        return None

    def get_current_co2_mmhg(self) -> float:
        """Return the first sample of the latest cycle, for the response to a polling command."""
        block, offset = self._current_samples
        return float(block[offset]) if offset < len(block) else 0.0

    def split_into_cycles(self, blocks_mmhg: Iterable[np.ndarray]) -> Iterator[CycleSamples]:
        """Regroup blocks of samples at RATE_HZ into arguments for `send`."""
        remainder = np.empty(0)
        for block in blocks_mmhg:
            samples = np.concatenate([remainder, _apply_measuring_range(block)])
            complete_count = len(samples) - len(samples) % self._samples_per_cycle
            complete_cycles, remainder = np.split(samples, [complete_count])
            for offset in range(0, complete_count, self._samples_per_cycle):
                yield complete_cycles, offset
        if len(remainder):
            yield remainder, 0

    def send(self, samples: CycleSamples) -> bytes:
        """Return one cycle's output: the pending replies, then the frames of `samples`."""
        replies = self._pending_replies
        self._pending_replies = b""
        if isinstance(samples, bytes):
            return replies + samples
        if isinstance(samples, tuple):
            self._current_samples = samples
            block, offset = samples
            return replies + self._encode_samples(block, offset, self._samples_per_cycle)
        if not samples:
            return replies
        block = _apply_measuring_range(np.array(samples, float) / 100)
        return replies + self._encode_samples(block, 0, len(samples))

    def receive(self, data: bytes) -> None:
        """Process bytes from the device. An incomplete command is buffered."""
        if data:
            commands = self._pending_commands + data
            consumed_count = self.obey(commands)
            self._pending_commands = commands[consumed_count:][-_MAX_COMMAND_BYTES:]
            self._cached_block = None

    def _encode_samples(self, block: np.ndarray, offset: int, count: int) -> bytes:
        """Return the frames of `count` samples from `offset` in `block`, using the cache."""
        is_cache_valid = block is self._cached_block and self.condition == self._cached_condition
        index = offset - self._cached_offset
        if not (is_cache_valid and 0 <= index < len(self._cached_frames)):
            # The cache grows for as long as the sensor's state stays the same.
            frame_count = _MIN_CACHED_FRAMES
            if is_cache_valid:
                frame_count = _CACHE_GROWTH_FACTOR * len(self._cached_frames)
            cycle_count = math.ceil(min(frame_count, _MAX_CACHED_FRAMES) / count)
            self._fill_cache(block, offset, cycle_count * count)
            index = 0
        self.sample_number += count
        return b"".join(self._cached_frames[index : index + count])

    def _fill_cache(self, block: np.ndarray, offset: int, count: int) -> None:
        co2_mmhg = block[offset : offset + count]
        if self.condition == "invalid_samples":
            co2_mmhg = np.full(len(co2_mmhg), np.nan)
        frames = self.pack(co2_mmhg, self.sample_number + np.arange(len(co2_mmhg)))
        if len(frames) != len(co2_mmhg):
            raise InputError(
                f"{type(self).__name__}.pack returned {len(frames)} items for {len(co2_mmhg)} "
                "samples; it must return a list with the bytes of each sample"
            )
        self._cached_frames = frames
        self._cached_block = block
        self._cached_offset = offset
        self._cached_condition = self.condition


def _apply_measuring_range(co2_mmhg: np.ndarray) -> np.ndarray:
    """Clip high samples, and replace those far below zero, which mark invalid data, with NaN.

    A protocol without negative numbers would otherwise send such a marker as zero CO2.
    """
    return np.where(co2_mmhg < MIN_VALID_CMMHG / 100, np.nan, np.minimum(co2_mmhg, _MAX_CO2_MMHG))
