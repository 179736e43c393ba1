"""The main button. It acts through console commands, so that a log records what it did.

Action                                                        Command
------------------------------------------------------------  -------------------------------
A press of 100 ms, after 500 ms at rest                       `acknowledge`, at once
A hold of 3 to 8 s                                            none: a prompt to hold again
A second such hold, within 10 s of the first one's release    `end_case`, at the release
A longer hold, a release, or a bouncing contact               none

Someone who silences an alarm by holding the button may do so again for the next alarm. A medium or
high alarm that starts before the second hold therefore cancels the prompt.
"""

from capno.compat import TYPE_CHECKING, const
from capno.core.outputs import CYAN
from capno.core.timing import LOOP_PERIOD_MS

if TYPE_CHECKING:
    from typing import Callable

    from capno.core.controller import AlarmController

NO_PROMPT = const(0)
PROMPT_HOLD_AGAIN = const(1)
PROMPT_RELEASE = const(2)  # releasing the button now ends the case

_DEBOUNCE_MS = const(100)
_REST_MS = const(500)
_MIN_HOLD_MS = const(3000)
_MAX_HOLD_MS = const(8000)
_SECOND_HOLD_TIMEOUT_MS = const(10000)
_PROMPT_FLASH_MS = const(100)


class MainButton:
    def __init__(
        self, controller: "AlarmController", run_command: "Callable[[str, list[str]], None]"
    ) -> None:
        self._controller = controller
        self._run_command = run_command
        self.prompt = NO_PROMPT
        self._up_ms = 0  # counted up to _REST_MS
        self._down_ms = 0
        self._is_pressed = False  # false for a button that bounces, or is stuck since power-on
        self._is_second_hold = False
        self._second_hold_timeout_ms = 0  # the time left in which to start the second hold
        self._flash_phase_ms = 0
        self._raise_count = 0  # the alarm manager's, in the previous cycle
        self._new_alarm_age_ms = _REST_MS  # counted up to _REST_MS
        self._has_alarm_since_press = False

    def update(self, is_down: bool, elapsed_ms: int) -> None:
        """Process the button's level in this cycle."""
        if self._raise_count != self._controller.alarms.urgent_raise_count:
            self._raise_count = self._controller.alarms.urgent_raise_count
            self._new_alarm_age_ms = 0
            self._has_alarm_since_press = True
        elif self._new_alarm_age_ms < _REST_MS:
            self._new_alarm_age_ms += elapsed_ms

        if is_down:
            self._handle_down(min(elapsed_ms, LOOP_PERIOD_MS))  # a stalled cycle was not observed
        elif self._up_ms < _REST_MS:
            self._handle_up(min(elapsed_ms, LOOP_PERIOD_MS))
        elif not self.prompt:
            return
        if not self._is_pressed:
            self._advance_second_hold_timeout(elapsed_ms)
        self._update_prompt()

    def apply_prompt(self, output_bits: int, elapsed_ms: int) -> int:
        """Return `output_bits` with the cyan light flashing at 5 Hz."""
        self._flash_phase_ms = (self._flash_phase_ms + elapsed_ms) % (2 * _PROMPT_FLASH_MS)
        if self._flash_phase_ms < _PROMPT_FLASH_MS:
            return output_bits | CYAN
        return output_bits & ~CYAN

    def _handle_down(self, elapsed_ms: int) -> None:
        if self._up_ms >= _REST_MS:
            self._is_pressed = True
            self._down_ms = 0
        elif self._up_ms or self._down_ms >= _MAX_HOLD_MS:
            self._is_pressed = False
        self._up_ms = 0
        if not self._is_pressed:
            return
        was_debounced = self._down_ms >= _DEBOUNCE_MS
        self._down_ms += elapsed_ms
        if self._down_ms >= _DEBOUNCE_MS and not was_debounced:
            self._start_press()

    def _start_press(self) -> None:
        if self._has_alarm_since_press:
            self._second_hold_timeout_ms = 0
        self._is_second_hold = self._second_hold_timeout_ms > 0
        # The button went down before an alarm this recent, so that alarm must be heard.
        self._has_alarm_since_press = self._new_alarm_age_ms <= _DEBOUNCE_MS
        if not self._has_alarm_since_press:
            self._run_command("acknowledge", [])

    def _handle_up(self, elapsed_ms: int) -> None:
        self._up_ms += elapsed_ms
        if not self._is_pressed or self._up_ms < _DEBOUNCE_MS:
            return
        self._is_pressed = False
        if self._down_ms < _MIN_HOLD_MS:
            self._second_hold_timeout_ms -= self._down_ms + self._up_ms - elapsed_ms
        elif self._is_second_hold:
            self._second_hold_timeout_ms = 0
            self._run_command("end_case", [])
            self._controller.annunciator.start_confirmation_tone()
        else:
            self._second_hold_timeout_ms = _SECOND_HOLD_TIMEOUT_MS

    def _advance_second_hold_timeout(self, elapsed_ms: int) -> None:
        self._second_hold_timeout_ms -= elapsed_ms
        is_stuck_or_bouncing = self._up_ms == 0
        if self._second_hold_timeout_ms < 0 or is_stuck_or_bouncing or self._has_alarm_since_press:
            self._second_hold_timeout_ms = 0

    def _update_prompt(self) -> None:
        is_held = self._is_pressed and self._down_ms >= _MIN_HOLD_MS
        if is_held and self._is_second_hold:
            self.prompt = PROMPT_RELEASE
        elif is_held or self._second_hold_timeout_ms > 0:
            self.prompt = PROMPT_HOLD_AGAIN
        else:
            self.prompt = NO_PROMPT
