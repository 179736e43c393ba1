"""Keep an emulation in step with a real clock, and measure how far it falls short."""

from collections import deque
from collections.abc import Callable

_MIN_REAL_TIME_SPEED = 0.9
_MAX_LAG_S = 0.5  # a longer lag is dropped, so that playback never fast-forwards for longer
_SPEED_WINDOW_S = 3.0
_MIN_MEASUREMENT_S = 1.0


class Pacer:
    """Maps `clock`, which returns seconds, to an emulated time that starts at 0."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._origin_s = clock()
        self._progress = deque([(self._origin_s, 0.0)])  # (clock time, emulated time)

    def get_due_time_s(self) -> float:
        """Return the emulated time that the emulation should have reached."""
        return self._clock() - self._origin_s

    def record_progress(self, emulated_s: float) -> None:
        """Note that the emulation has reached `emulated_s`."""
        now_s = self._clock()
        self._origin_s = max(self._origin_s, now_s - emulated_s - _MAX_LAG_S)
        self._progress.append((now_s, emulated_s))
        while self._progress[1][0] < now_s - _SPEED_WINDOW_S:
            self._progress.popleft()

    def get_slow_speed(self) -> float | None:
        """Return the recent speed as a fraction of real time, or None if it keeps up.

        The result falls towards 0 while no progress is recorded. Any thread may call this.
        """
        start_s, first_emulated_s = self._progress[0]
        _, last_emulated_s = self._progress[-1]
        elapsed_s = self._clock() - start_s
        if elapsed_s < _MIN_MEASUREMENT_S:
            return None
        speed = (last_emulated_s - first_emulated_s) / elapsed_s
        return speed if speed < _MIN_REAL_TIME_SPEED else None
