"""Connect the live monitor's screen and key bindings to the terminal."""

import contextlib
import math
from collections.abc import Iterator

import mpremote.console
import rich.console

from capnoguard.live_monitor.device_client import DeviceClient
from capnoguard.live_monitor.keys import KeyHandler
from capnoguard.live_monitor.screen import render_screen

_FRAME_INTERVAL_S = 0.125


class TerminalView:
    """A full-screen display of a `DeviceClient`, with keyboard input."""

    def __init__(self, client: DeviceClient) -> None:
        self._client = client
        self._terminal = rich.console.Console()
        self._keyboard = mpremote.console.Console()
        self._key_handler = KeyHandler()
        self._last_frame_s = -math.inf

    @contextlib.contextmanager
    def open_terminal(self) -> Iterator[None]:
        """Switch to raw input and the alternate screen, and restore both on exit."""
        self._keyboard.enter()
        try:
            with self._terminal.screen():
                yield
        finally:
            self._keyboard.exit()

    def update(self, now_s: float) -> bool:
        """Process key presses and redraw if due. Return False once the user has quit."""
        text = self._read_keyboard()
        in_standby = self._client.status.get("state") == "standby"
        for line in self._key_handler.handle_input(text, in_standby, self._client.doses):
            self._client.submit_command(line, now_s)
        if text or now_s - self._last_frame_s >= _FRAME_INTERVAL_S:
            self._last_frame_s = now_s
            width, height = self._terminal.size
            frame = render_screen(self._client, self._key_handler, width, height)
            options = self._terminal.options.update(height=height)
            self._terminal.update_screen(frame, options=options)
        return not self._key_handler.quit_requested

    def _read_keyboard(self) -> str:
        """Return the pending input without blocking."""
        data = b""
        while key := self._keyboard.readchar():
            data += key
        return data.decode(errors="ignore")
