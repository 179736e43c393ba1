"""The optional screen and entry button. They are updated after the alarm outputs."""

from capno.bedside.labels import END_CASE_PROMPTS
from capno.bedside.menu import EntryMenu
from capno.bedside.screen import Screen
from capno.bedside.tiles import DISPLAY_OFF
from capno.compat import TYPE_CHECKING, const, heap_lock, heap_unlock
from capno.core.codes import CAUSE_NONE, LOW, SCREEN_FAULT

if TYPE_CHECKING:
    from typing import Callable

    from capno.board import Board
    from capno.runtime import Runtime

_COLUMN_PERIOD_MS = const(150)  # the capnogram spans 19 s
_REPAINT_PERIOD_MS = const(5000)  # a screen cannot report that it lost power, and its contents
_RETRY_PERIOD_MS = const(1000)
_MAX_FAILED_WRITES = const(3)  # consecutive, before `screen_fault`


class Bedside:
    def __init__(
        self, board: "Board", runtime: "Runtime", run_command: "Callable[[str, list[str]], None]"
    ) -> None:
        self._board = board
        self._clock = runtime.clock
        self._controller = runtime.controller
        self._screen = Screen(runtime)
        self._menu = EntryMenu(runtime, run_command)
        self._previous_clock_ms = runtime.clock.ms
        self._column_phase_ms = _COLUMN_PERIOD_MS
        self._repaint_delay_ms = 0
        self._is_responding = False
        self._failed_write_count = 0
        self._previous_priority = 0

    def update(self, prompt: int) -> None:
        """Read the entry button, and send at most one I2C transaction.

        `prompt` is the main button's. If this method raises, it first turns the screen off, so that
        no stale reading stays visible.
        """
        elapsed_ms = (self._clock.ms - self._previous_clock_ms) % 1000
        self._previous_clock_ms = self._clock.ms
        try:
            if self._board.has_entry_button:
                self._update_menu(elapsed_ms, prompt)
            heap_lock()
            try:
                self._update_contents(elapsed_ms, prompt)
                self._send_contents(elapsed_ms)
            finally:
                heap_unlock()
        except Exception:
            self._board.write_screen(DISPLAY_OFF)
            raise

    def _update_menu(self, elapsed_ms: int, prompt: int) -> None:
        priority = self._controller.alarms.auditory_priority
        # A menu that is not visible must take no input, and must not hide a new alarm's cause.
        if prompt or not self._is_responding or priority > self._previous_priority:
            self._menu.close()
        else:
            self._menu.update(self._board.is_entry_button_pressed(), elapsed_ms)
        self._previous_priority = priority

    def _update_contents(self, elapsed_ms: int, prompt: int) -> None:
        self._screen.capture_cycle()
        self._column_phase_ms += elapsed_ms
        if self._column_phase_ms < _COLUMN_PERIOD_MS:
            return
        self._column_phase_ms %= _COLUMN_PERIOD_MS
        if prompt:
            label, caption = END_CASE_PROMPTS[prompt]
            self._screen.update(label, caption, True)
        else:
            self._screen.update(self._menu.label, self._menu.caption, self._menu.is_armed)

    def _send_contents(self, elapsed_ms: int) -> None:
        self._repaint_delay_ms -= elapsed_ms
        if self._repaint_delay_ms <= 0:
            self._repaint_delay_ms = _REPAINT_PERIOD_MS
            self._screen.invalidate()
        elif not self._is_responding or self._controller.has_new_breath:
            return  # measuring a breath already takes much of a cycle
        transaction = self._screen.get_next_transaction()
        if not transaction:
            return
        self._is_responding = self._board.write_screen(transaction)
        if not self._is_responding:
            self._repaint_delay_ms = _RETRY_PERIOD_MS
            self._failed_write_count = min(self._failed_write_count + 1, _MAX_FAILED_WRITES)
            if self._failed_write_count == _MAX_FAILED_WRITES:
                self._controller.alarms.set_alarm(SCREEN_FAULT, LOW, CAUSE_NONE)
        elif self._failed_write_count:
            self._failed_write_count = 0
            self._controller.alarms.clear_alarm(SCREEN_FAULT)
