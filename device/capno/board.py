"""The interface to the hardware.

Only `wait_for_next_cycle` and the file methods may block or allocate.
"""

from capno.compat import TYPE_CHECKING, const

SCREEN_ADDRESS = const(0x3C)
MAX_SCREEN_WRITE_BYTES = const(288)  # in one write, which then takes 6.5 ms at 400 kHz

if TYPE_CHECKING:
    from typing import Protocol

    class Board(Protocol):
        unplanned_restart: bool  # by the watchdog or a crash; not by a power cut
        has_screen: bool
        has_entry_button: bool

        def read_elapsed_ms(self) -> int:
            """Return the time since the previous call, also across a wrap of the tick counter."""

        def wait_for_next_cycle(self) -> None:
            """Sleep until the next cycle is due."""

        def feed_watchdog(self) -> None: ...

        def open_sensor(self, baud: int) -> None: ...

        def read_sensor(self, buffer: bytearray) -> int:
            """Read the waiting bytes into `buffer`, and return their count."""

        def write_sensor(self, command: "bytes | memoryview") -> None: ...

        def read_console(self) -> int:
            """Return the next byte, or -1 if none is waiting."""

        def write_console(self, buffer: bytearray, count: int) -> int:
            """Write up to `count` bytes of `buffer`, and return the number written."""

        def write_outputs(self, output_bits: int) -> None:
            """Set the pins from the bits of `capno.core.outputs`. Called when they change."""

        def is_button_pressed(self) -> bool: ...

        def is_entry_button_pressed(self) -> bool: ...

        def write_screen(self, data: "bytes | bytearray | memoryview") -> bool:
            """Send one I2C transaction. Return False if the screen does not respond in time."""

        def read_file(self, name: str) -> bytes | None: ...

        def write_file(self, name: str, data: bytes) -> None:
            """Replace a file atomically: a power cut leaves the old or the new contents."""
