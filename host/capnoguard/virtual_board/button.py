"""A push button that is operated in real time and sampled in emulated time."""

from collections import deque

from capno.core.timing import LOOP_PERIOD_MS

_MIN_LEVEL_MS = 200  # above the firmware's debounce time


class Button:
    """Keeps each level long enough for the firmware to see it, however brief the click was.

    Attributes:
        is_pressed: The level in the current loop cycle.
        level_duration_ms: The emulated time for which the button has had that level.
    """

    def __init__(self) -> None:
        self.is_pressed = False
        self.level_duration_ms = _MIN_LEVEL_MS
        self._pending_levels: deque[bool] = deque()

    def request_level(self, is_pressed: bool) -> None:
        last_level = self._pending_levels[-1] if self._pending_levels else self.is_pressed
        if is_pressed != last_level:
            self._pending_levels.append(is_pressed)

    def advance_cycle(self) -> None:
        self.level_duration_ms += LOOP_PERIOD_MS
        if self._pending_levels and self.level_duration_ms >= _MIN_LEVEL_MS:
            self.is_pressed = self._pending_levels.popleft()
            self.level_duration_ms = 0
