"""Implement the `Board` protocol of capno/board.py with MicroPython's `machine` module.

The methods that run in every loop cycle neither block nor allocate.
"""

import gc
import os
import time

import machine

from boards.console import UartConsole, UsbConsole
from capno.board import SCREEN_ADDRESS
from capno.compat import TYPE_CHECKING, const, heap_lock, heap_unlock
from capno.core.outputs import CYAN, HEARTBEAT, RED, SOUND, YELLOW
from capno.core.timing import LOOP_PERIOD_MS

if TYPE_CHECKING:
    from typing import Any, Callable

# 2.3 s of a Capnostat's output, so a stall shorter than the watchdog timeout loses no data.
_SENSOR_BUFFER_BYTES = const(1536)
_SCREEN_I2C_HZ = const(400000)
_SCREEN_TIMEOUT_US = const(8000)
_ESP32_SCREEN_TIMEOUT_US = const(20000)
_GC_INTERVAL_CYCLES = const(100)
_GC_DURATION_MS = const(38)  # an upper bound for one garbage collection on a Pico


class HardwareBoard:
    """A physical board. `wiring` has the board file's values as attributes."""

    def __init__(
        self,
        wiring: "Any",
        install_directory: str,
        set_sounder: "Callable[[int], None]",
        watchdog: machine.WDT,
        unplanned_restart: bool,
    ) -> None:
        self.unplanned_restart = unplanned_restart
        self.feed_watchdog = watchdog.feed
        self._wiring = wiring
        self._directory = install_directory
        self._set_sounder = set_sounder
        self._uart: Any = None
        self._red = machine.Pin(wiring.RED_PIN, machine.Pin.OUT, value=0)
        self._yellow = machine.Pin(wiring.YELLOW_PIN, machine.Pin.OUT, value=0)
        self._cyan = machine.Pin(wiring.CYAN_PIN, machine.Pin.OUT, value=0)
        self._heartbeat = machine.Pin(wiring.HEARTBEAT_PIN, machine.Pin.OUT, value=0)
        self._button = machine.Pin(wiring.BUTTON_PIN, machine.Pin.IN, machine.Pin.PULL_UP)
        self.has_entry_button = hasattr(wiring, "ENTRY_BUTTON_PIN")
        if self.has_entry_button:
            self._entry_button = machine.Pin(
                wiring.ENTRY_BUTTON_PIN, machine.Pin.IN, machine.Pin.PULL_UP
            )
        self.has_screen = hasattr(wiring, "SCREEN_I2C")
        if self.has_screen:
            self._screen = _open_screen_bus(wiring)
        self._console = UsbConsole() if wiring.CHIP.startswith("RP2") else UartConsole()
        self.read_console = self._console.read
        self.write_console = self._console.write
        self._cycles_since_gc = 0
        self._last_tick = time.ticks_ms()
        self._deadline_tick = self._last_tick

    def read_elapsed_ms(self) -> int:
        now_tick = time.ticks_ms()
        elapsed_ms = time.ticks_diff(now_tick, self._last_tick)
        self._last_tick = now_tick
        return elapsed_ms

    def wait_for_next_cycle(self) -> None:
        now_tick = time.ticks_ms()
        # The modulo skips any deadlines that an overlong cycle has missed.
        phase_ms = time.ticks_diff(now_tick, self._deadline_tick) % LOOP_PERIOD_MS
        remaining_ms = LOOP_PERIOD_MS - phase_ms
        self._deadline_tick = time.ticks_add(now_tick, remaining_ms)
        self._cycles_since_gc += 1
        if self._cycles_since_gc >= _GC_INTERVAL_CYCLES and remaining_ms > _GC_DURATION_MS + 1:
            # Commands and advisors allocate. Collecting in idle time never lengthens a cycle.
            self._console.sleep_until(time.ticks_add(self._deadline_tick, -_GC_DURATION_MS))
            self._cycles_since_gc = 0
            gc.collect()
        self._console.sleep_until(self._deadline_tick)

    wait = wait_for_next_cycle  # the name that every release's main.py calls; see launch.py

    def open_sensor(self, baud: int) -> None:
        options: Any = {
            "baudrate": baud,
            "tx": machine.Pin(self._wiring.SENSOR_TX_PIN),
            "rx": machine.Pin(self._wiring.SENSOR_RX_PIN),
            "rxbuf": _SENSOR_BUFFER_BYTES,
            "timeout": 0,
        }
        if self._uart:
            # A new UART would allocate another buffer, from a heap that may now be fragmented.
            self._uart.init(**options)
        else:
            self._uart = machine.UART(self._wiring.SENSOR_UART, **options)
            # The first cycle starts here. The boot time must not count as the sensor's silence.
            self._last_tick = time.ticks_ms()

    def read_sensor(self, buffer: bytearray) -> int:
        # Reading more bytes than have arrived would block, regardless of the timeout.
        count = min(self._uart.any(), len(buffer))
        if count == 0:
            return 0
        return self._uart.readinto(buffer, count) or 0

    def write_sensor(self, command: "bytes | memoryview") -> None:
        self._uart.write(command)

    def write_outputs(self, output_bits: int) -> None:
        self._set_sounder(output_bits & SOUND)
        self._red(output_bits & RED)
        self._yellow(output_bits & YELLOW)
        self._cyan(output_bits & CYAN)
        self._heartbeat(output_bits & HEARTBEAT)

    def is_button_pressed(self) -> bool:
        return not self._button()

    def is_entry_button_pressed(self) -> bool:
        return self.has_entry_button and not self._entry_button()

    def write_screen(self, data: "bytes | bytearray | memoryview") -> bool:
        heap_lock()  # an I2C error then uses the preallocated exception, and allocates nothing
        try:
            self._screen.writeto(SCREEN_ADDRESS, data)
        except Exception:  # also if `_screen` is None
            return False
        finally:
            heap_unlock()
        return True

    def read_file(self, name: str) -> "bytes | None":
        try:
            with open(self._directory + name, "rb") as file:
                return file.read()
        except OSError:
            return None

    def write_file(self, name: str, data: bytes) -> None:
        path = self._directory + name
        with open(path + ".new", "wb") as file:
            file.write(data)
        os.rename(path + ".new", path)  # atomic on littlefs


def _open_screen_bus(wiring: "Any") -> "Any":
    """Return the screen's I2C bus, or None if it cannot be opened."""
    try:
        sda = machine.Pin(wiring.SCREEN_SDA_PIN)
        scl = machine.Pin(wiring.SCREEN_SCL_PIN)
        if wiring.CHIP.startswith("ESP32"):
            # Read from MicroPython's source, and not measured: up to 1.28, a hung I2C controller
            # blocks for 100 ms a byte whatever the timeout, which would fire the watchdog.
            # SoftI2C uses no controller, and abandons a write at its first timeout.
            return machine.SoftI2C(
                scl=scl, sda=sda, freq=_SCREEN_I2C_HZ, timeout=_ESP32_SCREEN_TIMEOUT_US
            )
        return machine.I2C(
            wiring.SCREEN_I2C, sda=sda, scl=scl, freq=_SCREEN_I2C_HZ, timeout=_SCREEN_TIMEOUT_US
        )
    except Exception:  # monitoring does not need the screen
        return None
