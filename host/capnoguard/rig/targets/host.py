"""The `host` target: the firmware running in this process, on CPython."""

from collections.abc import Callable
from functools import partial

from capno.board import MAX_SCREEN_WRITE_BYTES
from capno.core.timing import LOOP_PERIOD_MS
from capno.firmware import Firmware
from capno.loader import boot
from capno.runtime import Runtime
from capnoguard.board.build import import_source
from capnoguard.board.sensor_file import load_decoder
from capnoguard.rig.targets.flags import (
    BUTTON,
    CRASH,
    ENTRY_BUTTON,
    HOST_STALLED,
    POWER_CYCLE,
    SCREEN_STUCK,
    SCREEN_UNPLUGGED,
    USB_SUSPEND,
)
from capnoguard.rig.targets.target import FirmwareConfig, Target


class HostTarget(Target):
    """Runs the firmware in process, and implements its `capno.board.Board` interface in memory.

    Attributes:
        files: The board's file system, which persists across restarts.
        firmware: The running firmware, or None before the first cycle.
    """

    def __init__(self, config: FirmwareConfig) -> None:
        self._models = config.models
        self._sensor = config.sensor
        self.has_screen = config.screen
        self.has_entry_button = config.entry_button
        self.files: dict[str, bytes] = {}
        self.firmware: Firmware | None = None
        self.create_runtime: Callable[..., Runtime] = Runtime
        self.unplanned_restart = False
        self._sensor_in = b""
        self._console_in = bytearray()

    def exchange(
        self, sensor: bytes, console: bytes, flags: int = 0, elapsed_ms: int = LOOP_PERIOD_MS
    ) -> tuple[bytes, bytes]:
        self._sensor_in += sensor
        self._console_in += console
        self._sensor_out = self._console_out = b""
        self._flags = flags
        self._elapsed_ms = elapsed_ms
        self.watchdog_fed = False
        self.screen_writes = ()
        if not self.firmware or flags & (CRASH | POWER_CYCLE):
            self.unplanned_restart = bool(flags & CRASH)
            load_decoder(self._sensor)  # Registers a user-supplied decoder as `custom`.
            import_model = partial(import_source, self._models)
            self.firmware = boot(self, self._models, "rig", import_model, self.create_runtime)
        self.firmware.step()
        return self._sensor_out, self._console_out

    def close(self) -> None:
        pass

    def read_elapsed_ms(self) -> int:
        return self._elapsed_ms

    def wait_for_next_cycle(self) -> None:
        pass

    def feed_watchdog(self) -> None:
        self.watchdog_fed = True

    def open_sensor(self, baud: int) -> None:
        pass

    def read_sensor(self, buffer: bytearray) -> int:
        data = self._sensor_in[: len(buffer)]
        self._sensor_in = self._sensor_in[len(buffer) :]
        buffer[: len(data)] = data
        return len(data)

    def write_sensor(self, command: bytes | memoryview) -> None:
        self._sensor_out += command

    def read_console(self) -> int:
        if not self._console_in or self._flags & USB_SUSPEND:
            return -1
        return self._console_in.pop(0)

    def write_console(self, buffer: bytearray, count: int) -> int:
        if self._flags & (HOST_STALLED | USB_SUSPEND):
            return 0
        self._console_out += buffer[:count]
        return count

    def write_outputs(self, output_bits: int) -> None:
        self.output_bits = output_bits

    def is_button_pressed(self) -> bool:
        return bool(self._flags & BUTTON)

    def is_entry_button_pressed(self) -> bool:
        return self.has_entry_button and bool(self._flags & ENTRY_BUTTON)

    def write_screen(self, data: bytes | bytearray | memoryview) -> bool:
        if self._flags & (SCREEN_UNPLUGGED | SCREEN_STUCK) or len(data) > MAX_SCREEN_WRITE_BYTES:
            return False
        self.screen_writes = (*self.screen_writes, bytes(data))
        return True

    def read_file(self, name: str) -> bytes | None:
        return self.files.get(name)

    def write_file(self, name: str, data: bytes) -> None:
        self.files[name] = data
