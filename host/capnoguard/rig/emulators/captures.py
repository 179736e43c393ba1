"""Split a capture, the raw bytes recorded from a sensor, into loop cycles by its frame timing."""

import itertools
import mmap
import re
from collections.abc import Iterator
from pathlib import Path

from capno.core.sensors.link import MAX_READ_BYTES
from capno.core.timing import LOOP_PERIOD_MS
from capnoguard.errors import InputError
from capnoguard.rig.emulators import EMULATORS, Emulator

MAX_CAPTURE_BYTES = 512 << 20  # over a week at the highest data rate
_PREFIX_BYTES = 64 << 10  # inspected to identify the protocol
_MIN_ADJACENT_FRAME_PAIRS = 2


def is_capture(path: Path) -> bool:
    return path.suffix.lower() == ".bin"


def read_capture_cycles(path: Path, emulator: Emulator) -> Iterator[bytes]:
    """Validate the capture at `path`, and return an iterator over each loop cycle's bytes."""
    prefix = _read_prefix(path)
    # The emulator responds to the firmware's initialization, so it needs the real settings.
    problem = emulator.configure_from_capture(prefix)
    if problem:
        raise InputError(f"{path}: {problem}")
    if not emulator.FRAME or not emulator.FRAME_BYTES:
        raise InputError(
            f"{path}: to play a capture, the sensor's emulator must define FRAME and FRAME_BYTES"
        )
    if not _matches_protocol(type(emulator), prefix):
        raise InputError(
            f"{path}: no samples from this sensor in its first {_PREFIX_BYTES >> 10} KB; "
            + _suggest_sensor(prefix)
        )
    return _split_into_cycles(path, emulator)


def _read_prefix(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    size_bytes = path.stat().st_size
    if size_bytes == 0:
        raise InputError(f"{path}: is empty")
    if size_bytes > MAX_CAPTURE_BYTES:
        raise InputError(
            f"{path}: has {size_bytes:,} bytes, over the limit of {MAX_CAPTURE_BYTES >> 20} MB"
        )
    with path.open("rb") as file:
        return file.read(_PREFIX_BYTES)


def _suggest_sensor(prefix: bytes) -> str:
    for name, emulator_class in EMULATORS.items():
        if _matches_protocol(emulator_class, prefix):
            return f"it looks like --sensor {name}"
    return "a .bin file must hold raw bytes from a sensor"


def _matches_protocol(emulator_class: type[Emulator], data: bytes) -> bool:
    frame_pairs = itertools.pairwise(_find_intact_frames(emulator_class, data))
    adjacent_count = sum(first.end() == second.start() for first, second in frame_pairs)
    return adjacent_count >= _MIN_ADJACENT_FRAME_PAIRS


def _find_intact_frames(
    emulator_class: type[Emulator], data: bytes | mmap.mmap
) -> Iterator[re.Match[bytes]]:
    assert emulator_class.FRAME
    for frame in emulator_class.FRAME.finditer(data):
        if emulator_class.is_intact(frame[0]):
            yield frame


def _measure_frame_intervals(
    emulator: Emulator, data: mmap.mmap
) -> Iterator[tuple[re.Match[bytes], int]]:
    """Yield each intact frame, with the number of sample periods since the previous one.

    The frame counter gives that number where it can. Otherwise, undecodable bytes last as long as
    frames of the same total size. A duplicate frame takes no time.
    """
    previous_end = 0
    previous_counter = None
    was_duplicate = False
    for frame in _find_intact_frames(type(emulator), data):
        # A protocol without a counter needs the exact size, which depends on a SprintIR's fields.
        frame_bytes = emulator.FRAME_BYTES if emulator.COUNTER_STEPS else len(frame[0])
        period_count = 1 + round((frame.start() - previous_end) / frame_bytes)
        if previous_end == 0 and frame.end() <= MAX_READ_BYTES:
            period_count = 1  # only initialization responses precede this frame
        if emulator.COUNTER_STEPS:
            counter = emulator.get_counter(frame)
            if previous_counter is not None and period_count < emulator.COUNTER_STEPS:
                period_count = (counter - previous_counter) % emulator.COUNTER_STEPS
                if period_count == 0 and was_duplicate:
                    period_count = 1  # time must advance while the counter is stuck
            was_duplicate = counter == previous_counter
            previous_counter = counter
        yield frame, period_count
        previous_end = frame.end()


def _split_into_cycles(path: Path, emulator: Emulator) -> Iterator[bytes]:
    samples_per_cycle = emulator.RATE_HZ * LOOP_PERIOD_MS // 1000
    bytes_per_cycle = samples_per_cycle * emulator.FRAME_BYTES
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    cycle_start = 0
    last_frame_end = 0
    sample_count = 0  # in the current cycle
    for frame, period_count in _measure_frame_intervals(emulator, data):
        sample_count += period_count
        while sample_count > samples_per_cycle:
            cycle_end = min(frame.start(), max(last_frame_end, cycle_start + bytes_per_cycle))
            yield data[cycle_start:cycle_end]
            cycle_start = cycle_end
            sample_count -= samples_per_cycle
        last_frame_end = frame.end()
    yield data[cycle_start:last_frame_end]
    for offset in range(last_frame_end, len(data), bytes_per_cycle):
        yield data[offset : offset + bytes_per_cycle]
