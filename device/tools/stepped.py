"""The board implementation of the `micropython` target, whose clock the rig advances.

Usage: stepped.py CONTROL_FD SENSOR_FD HAS_SCREEN HAS_ENTRY_BUTTON MODEL...

The firmware runs one loop cycle for each request on the control stream. Integers are big-endian.

Request: elapsed ms (u16), sensor byte count (u16), flags (u16), console byte count (u8), and the
console bytes.

Reply: any number of output records, then one trailer.
    Output record: channel (u8, 1 for the console or 2 for the screen), length (u16), data.
    Trailer: 0, output bits, console bytes consumed, sensor bytes written, watchdog fed (u8 each).

The sensor protocol is carried unmodified on the second stream.
"""

import gc
import sys

import flags  # type: ignore[import-not-found]  # rig/targets/flags.py
import micropython

from capno.board import MAX_SCREEN_WRITE_BYTES
from capno.compat import TYPE_CHECKING, const
from capno.loader import boot

if TYPE_CHECKING:
    from typing import Any

_CONSOLE = const(1)
_SCREEN = const(2)
_REQUEST_BYTES = const(7)
_TRAILER_BYTES = const(5)
_RECORD_HEADER_BYTES = const(3)
_MAX_CONSOLE_BYTES = const(255)
# Field offsets in the request.
_ELAPSED_MS = const(0)
_SENSOR_COUNT = const(2)
_FLAGS = const(4)
_CONSOLE_COUNT = const(6)
# Field offsets in the trailer.
_OUTPUT_BITS = const(1)
_CONSOLE_CONSUMED = const(2)
_SENSOR_WRITTEN = const(3)
_WATCHDOG_FED = const(4)
# The heap stays unlocked for this many cycles, counted from the last one with a button pressed.
_BUTTON_UNLOCK_CYCLES = const(3)


class SteppedBoard:
    """Implements `capno.board.Board` on two streams, without allocating in a loop cycle.

    `control` and `sensor` provide blocking `readinto(buffer, count)` and `write(buffer, count)`.
    """

    def __init__(
        self, control: "Any", sensor: "Any", has_screen: bool, has_entry_button: bool
    ) -> None:
        self.has_screen = has_screen
        self.has_entry_button = has_entry_button
        self.unplanned_restart = False
        self.flags = 0
        self._control = control
        self._sensor = sensor
        self._request = bytearray(_REQUEST_BYTES)
        self._trailer = bytearray(_TRAILER_BYTES)
        self._header = bytearray(_RECORD_HEADER_BYTES)
        self._console = bytearray(_MAX_CONSOLE_BYTES)
        self._sensor_pending_count = 0
        self._files: dict[str, bytes] = {}

    def receive_request(self) -> bool:
        """Wait for the next request. Return False if the rig closed the control stream."""
        if self._control.readinto(self._request, _REQUEST_BYTES) != _REQUEST_BYTES:
            return False
        self._sensor_pending_count += self._read_uint16(_SENSOR_COUNT)
        self.flags = self._read_uint16(_FLAGS)
        console_count = self._request[_CONSOLE_COUNT]
        if console_count:
            self._control.readinto(self._console, console_count)
        self._trailer[_CONSOLE_CONSUMED] = 0
        self._trailer[_SENSOR_WRITTEN] = 0
        self._trailer[_WATCHDOG_FED] = 0
        return True

    def wait_for_next_cycle(self) -> None:
        self._control.write(self._trailer, _TRAILER_BYTES)

    def read_elapsed_ms(self) -> int:
        return self._read_uint16(_ELAPSED_MS)

    def feed_watchdog(self) -> None:
        self._trailer[_WATCHDOG_FED] = 1

    def open_sensor(self, baud: int) -> None:
        pass

    def read_sensor(self, buffer: bytearray) -> int:
        count = min(self._sensor_pending_count, len(buffer))
        if count:
            self._sensor.readinto(buffer, count)
            self._sensor_pending_count -= count
        return count

    def write_sensor(self, command: "bytes | memoryview") -> None:
        self._sensor.write(command, len(command))
        self._trailer[_SENSOR_WRITTEN] += len(command)

    def read_console(self) -> int:
        consumed_count = self._trailer[_CONSOLE_CONSUMED]
        if consumed_count == self._request[_CONSOLE_COUNT] or self.flags & flags.USB_SUSPEND:
            return -1
        self._trailer[_CONSOLE_CONSUMED] = consumed_count + 1
        return self._console[consumed_count]

    def write_console(self, buffer: bytearray, count: int) -> int:
        if self.flags & (flags.HOST_STALLED | flags.USB_SUSPEND):
            return 0
        self._send_record(_CONSOLE, buffer, count)
        return count

    def write_outputs(self, output_bits: int) -> None:
        self._trailer[_OUTPUT_BITS] = output_bits

    def is_button_pressed(self) -> bool:
        return self.flags & flags.BUTTON != 0

    def is_entry_button_pressed(self) -> bool:
        return self.has_entry_button and self.flags & flags.ENTRY_BUTTON != 0

    def write_screen(self, data: "bytes | bytearray | memoryview") -> bool:
        if (
            self.flags & (flags.SCREEN_UNPLUGGED | flags.SCREEN_STUCK)
            or len(data) > MAX_SCREEN_WRITE_BYTES
        ):
            return False
        self._send_record(_SCREEN, data, len(data))
        return True

    def read_file(self, name: str) -> bytes | None:
        return self._files.get(name)

    def write_file(self, name: str, data: bytes) -> None:
        self._files[name] = data

    def _read_uint16(self, offset: int) -> int:
        return self._request[offset] << 8 | self._request[offset + 1]

    def _send_record(self, channel: int, data: "Any", count: int) -> None:
        self._header[0] = channel
        self._header[1] = count >> 8
        self._header[2] = count & 0xFF
        self._control.write(self._header, _RECORD_HEADER_BYTES)
        self._control.write(data, count)


def serve_requests(board: SteppedBoard, model_names: list[str]) -> None:
    """Run one loop cycle for each request, until the rig disconnects."""
    firmware = None
    unlocked_cycles = 0
    while board.receive_request():
        if not firmware or board.flags & (flags.CRASH | flags.POWER_CYCLE):
            board.unplanned_restart = board.flags & flags.CRASH != 0
            for name in model_names:  # A restart must import the models again.
                sys.modules.pop(name, None)
            firmware = boot(board, model_names, "rig")
            gc.collect()
        if board.flags & (flags.BUTTON | flags.ENTRY_BUTTON):
            unlocked_cycles = _BUTTON_UNLOCK_CYCLES
        elif unlocked_cycles:
            unlocked_cycles -= 1
        # A command may allocate, whether it comes from the console or from a button.
        may_allocate = firmware.console.has_line or unlocked_cycles > 0
        is_locked = board.flags & flags.LOCK_HEAP != 0 and not may_allocate
        if is_locked:
            micropython.heap_lock()
        try:
            firmware.step()
        finally:
            if is_locked:
                micropython.heap_unlock()
        board.wait_for_next_cycle()


with open(int(sys.argv[1]), "r+b") as control, open(int(sys.argv[2]), "r+b") as sensor:
    stepped_board = SteppedBoard(
        control, sensor, has_screen=sys.argv[3] == "True", has_entry_button=sys.argv[4] == "True"
    )
    serve_requests(stepped_board, sys.argv[5:])
