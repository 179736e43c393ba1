"""Replay a logged sensor's faults.

A recording holds a decoder's output and not the bytes that it received, so the faults come from the
event log.
"""

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from capnoguard.board.sensor_file import load_decoder
from capnoguard.errors import InputError
from capnoguard.rig.emulators import Emulator, split_rows
from capnoguard.rig.log_replay import recorded_decoder
from capnoguard.rig.targets.faults import Fault

_MAX_CAUSES = 127
_FAULT_PREFIX = "recorded "  # keeps a cause's name distinct from the rig's own fault kinds
_STARTING_NOTICE_DELAY_S = 2.5  # the firmware reports the cause `starting` only after this delay
_REPORT_DELAY_S = 0.075  # from within a loop cycle to the timestamp of its events


class RecordedEmulator(Emulator):
    """Sends the frames that `recorded_decoder` reads."""

    def __init__(self, rate_hz: int, causes: list[str]) -> None:
        self.RATE_HZ = rate_hz
        self.CONDITIONS = tuple(_FAULT_PREFIX + cause for cause in causes)
        super().__init__()

    def pack(self, co2_mmhg: np.ndarray, numbers: np.ndarray) -> list[bytes]:
        offset_cmmhg = np.rint(co2_mmhg * 100) + recorded_decoder.OFFSET_CMMHG
        raw_co2 = np.nan_to_num(offset_cmmhg).astype(int)
        cause_index = (None, *self.CONDITIONS).index(self.condition)
        headers = np.full(len(raw_co2), 0x80 | cause_index)
        return split_rows(np.column_stack([headers, raw_co2 >> 7, raw_co2 & 0x7F]))


@contextmanager
def open_recorded_sensor(
    log_path: Path, sensor_causes: Sequence[tuple[float, str | None]], rate_hz: int
) -> Iterator[tuple[str, Emulator]]:
    """Yield the path of a temporary sensor plugin that reports `sensor_causes`, and an emulator."""
    causes = sorted({cause for _, cause in sensor_causes if cause})
    if len(causes) > _MAX_CAUSES:
        raise InputError(
            f"{log_path}: has {len(causes)} different sensor fault causes; "
            f"the limit is {_MAX_CAUSES}"
        )
    encoded_causes = tuple(cause.encode() for cause in causes)
    source = Path(recorded_decoder.__file__).read_text(encoding="utf-8")
    source += f"\nDecoder.PERIOD_MS = {1000 // rate_hz}\nDecoder.CAUSES = {encoded_causes!r}\n"
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "recorded.py")
        path.write_text(source, encoding="utf-8")
        load_decoder(path)
        yield str(path), RecordedEmulator(rate_hz, causes)


def get_sensor_faults(sensor_causes: Sequence[tuple[float, str | None]]) -> list[Fault]:
    """Convert logged (time_s, cause) pairs to faults that start in the cycle that reported them."""
    changes: list[tuple[float, str | None]] = []
    for time_s, cause in sensor_causes:
        if not changes or cause != changes[-1][1]:
            changes.append((time_s, cause))
    faults = []
    previous_cause = None
    for index, (time_s, cause) in enumerate(changes):
        if cause:
            start_s = time_s - _REPORT_DELAY_S
            if cause == "starting" and not previous_cause:
                start_s -= _STARTING_NOTICE_DELAY_S
            end_s = math.inf
            if index + 1 < len(changes):
                end_s = changes[index + 1][0] - _REPORT_DELAY_S
            faults.append(Fault(_FAULT_PREFIX + cause, start_s, end_s - start_s))
        previous_cause = cause
    return faults
