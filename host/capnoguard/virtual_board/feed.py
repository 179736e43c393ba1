"""Pass the board's output from its thread to any number of browsers."""

import threading
from collections import deque
from dataclasses import dataclass
from typing import Any

from capno.core.timing import LOOP_PERIOD_MS
from capnoguard.virtual_board.event_log import LogEntry

WAVEFORM_WINDOW_S = 30
MAX_LOG_ENTRIES = 300


@dataclass(frozen=True)
class Frame:
    """What the board did in one loop cycle."""

    state: dict[str, Any]  # the outputs and controls at the end of the cycle
    co2_mmhg: list[float | None]
    sounder_changes: list[tuple[float, bool]]  # (time_s, is_on)
    log: list[LogEntry]


class FrameFeed:
    """The most recent frames, numbered from 1. A slow reader never delays the board."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._frames: deque[Frame] = deque(maxlen=WAVEFORM_WINDOW_S * 1000 // LOOP_PERIOD_MS)
        self._log: deque[tuple[int, LogEntry]] = deque(maxlen=MAX_LOG_ENTRIES)
        self._frame_count = 0

    def publish(self, frame: Frame) -> None:
        with self._condition:
            self._frame_count += 1
            self._frames.append(frame)
            self._log.extend((self._frame_count, entry) for entry in frame.log)
            self._condition.notify_all()

    def wait_for_update(self, last_number: int, timeout_s: float) -> dict[str, Any]:
        """Return the frames after `last_number`, merged. `frame` in the result is the newest.

        After `timeout_s` without a new frame, the result repeats the current state.
        """
        with self._condition:
            self._condition.wait_for(lambda: self._frame_count > last_number, timeout_s)
            frame_count = self._frame_count
            frames = list(self._frames)
            log = [entry for number, entry in self._log if number > last_number]
        new_frames = frames[max(0, len(frames) - (frame_count - last_number)) :]
        co2_mmhg = []
        sounder_changes = []
        for frame in new_frames:
            co2_mmhg += frame.co2_mmhg
            sounder_changes += frame.sounder_changes
        return {
            "frame": frame_count,
            "state": frames[-1].state if frames else None,
            "co2_mmhg": co2_mmhg,
            "sounder_changes": sounder_changes,
            "log": log,
        }
