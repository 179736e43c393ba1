"""A mock board: the real main.py on unix MicroPython, with littlefs on a file and ptys as ports.

It covers what the emulated Pico cannot: hundreds of starts in one test, other chips, and other
MicroPython versions.

The MicroPython process sends a report whenever it sleeps, and blocks until `MockBoard` replies
with the new time. Its clock advances only while the test waits, so load changes no result.
"""

import json
import os
import select
import signal
import socket
import struct
import subprocess
import time
from collections import namedtuple
from pathlib import Path

from capno.core.timing import LOOP_PERIOD_MS
from capnoguard.board.wiring import load_wiring
from capnoguard.virtual_board.pty_port import PtyPort
from tests.protocol.simulated_clock import SimulatedClock, is_readable

TICKS_PERIOD = 1 << 30
Report = namedtuple("Report", "sleep_ms heap_bytes watchdog_ms baud dropped_bytes")
_REPORT_LAYOUT = struct.Struct("45i")  # the fields of Report, then 40 pin levels
_JOURNAL_HEADER = struct.Struct("<II")  # address and length
_BOOT_SCRIPT = Path(__file__).with_name("mock_hardware") / "power_on.py"
_OUTPUT_NAMES = ("sounder", "red", "yellow", "cyan", "heartbeat")
_DEFAULT_OPTIONS = {
    "machine": "Raspberry Pi Pico with RP2040",
    "version": (1, 29, 0),
    "fat": False,
    "screen": "working",
    "uart_buffer_bytes": 32766,
}
_PROCESS_POLL_S = 0.001
_MAX_IDLE_STEP_MS = 10
_DEADLOCK_TIMEOUT_S = 600  # of wall time; only a broken test reaches it


def create_blank_image(size_bytes=848 * 1024):
    """Return erased flash. The default size is a Pico W's, the smallest of the bundled boards."""
    return b"\xff" * size_bytes


def read_journal(path):
    """Yield the address and data of each flash write."""
    journal = path.read_bytes()
    offset = 0
    while offset < len(journal):
        address, length = _JOURNAL_HEADER.unpack_from(journal, offset)
        offset += _JOURNAL_HEADER.size
        yield address, journal[offset : offset + length]
        offset += length


def generate_power_cut_images(initial_image, writes):
    """Yield the flash content after a power cut halfway through each write, and just after it."""
    image = bytearray(initial_image)
    for address, data in writes:
        for length in (len(data) // 2, len(data)):
            if image[address : address + length] != data[:length]:
                image[address : address + length] = data[:length]
                yield bytes(image)


class MockBoard(SimulatedClock):
    """A board that is powered on inside a `with` block.

    `sensor(time_ms, commands)` returns the sensor's output for the loop cycle that ends at
    `time_ms`. Without `sensor`, a test may write to `sensor_port`. `options` override
    `_DEFAULT_OPTIONS`.
    """

    def __init__(
        self, micropython, directory, image, *, sensor=None, wiring="pico", first_tick=0, **options
    ):
        super().__init__()
        directory.mkdir(exist_ok=True)
        self.image_path = directory / "flash.img"
        self.image_path.write_bytes(image)
        self.journal_path = directory / "journal"
        self.journal_path.write_bytes(b"")
        self.port = str(directory / "console")
        self.sensor_port = str(directory / "sensor")
        self.sensor = sensor
        self.time_ms = 0  # the board's clock, which stops while the board is off or at the REPL
        self.stall_ms = 0  # set this to lengthen the board's next sleep
        self.boot_count = 0
        self.report = Report(0, 0, 0, 0, 0)
        self.output_changes = []  # (time_ms, name, level)

        self._levels = dict.fromkeys(_OUTPUT_NAMES, 0)
        pins = load_wiring(wiring).pins
        self._output_pins = {name: pins[f"{name.upper()}_PIN"] for name in _OUTPUT_NAMES}
        self._first_tick = first_tick
        self._command = [micropython, "-X", "heapsize=400K", "-i", str(_BOOT_SCRIPT)]
        self._options = _DEFAULT_OPTIONS | options
        self._sensor_pty = PtyPort(self.sensor_port)
        os.set_blocking(self._sensor_pty.board_fd, False)
        os.set_blocking(self._sensor_pty.host_fd, False)
        self._process = None
        self._wake_time_ms = None  # set while the process waits for a reply

    def __enter__(self):
        self.power_on()
        return super().__enter__()

    def __exit__(self, *_):
        super().__exit__()
        self.power_off()
        self._sensor_pty.close()

    def power_on(self):
        self._start_process(is_power_on=True)

    def power_off(self):
        if self._process:
            self._process.kill()
            self._clean_up_process()

    def expire_watchdog(self):
        """Act as if the running watchdog had timed out. Use this at the REPL, where time stops."""
        assert self.report.watchdog_ms, "the watchdog is not running"
        self._process.send_signal(signal.SIGPROF)

    def run_until(self, time_s):
        timeout_s = max(0, time_s - self.time_ms / 1000) + 60
        self.wait_until(lambda: self.time_ms >= time_s * 1000, timeout_s)

    def run_for(self, duration_s):
        self.run_until(self.time_ms / 1000 + duration_s)

    def get_onsets_s(self, output_name, after_s=0.0):
        """Return the times at which an output switched on."""
        return [
            time_ms / 1000
            for time_ms, name, level in self.output_changes
            if name == output_name and level and time_ms >= after_s * 1000
        ]

    def advance(self, max_ms, reading_fd=None):
        if not self._process:
            self.host_time_ms += max_ms
        elif self._wake_time_ms is not None:
            self._advance_clock(min(max_ms, self._wake_time_ms - self.time_ms))
            if self.time_ms == self._wake_time_ms:
                self._wake_process()
        else:
            self._wait_for_process(max_ms, reading_fd)

    def _start_process(self, is_power_on):
        self._console_pty = PtyPort(self.port)
        self._socket, board_socket = socket.socketpair()
        options = self._options | {
            "image": str(self.image_path),
            "journal": str(self.journal_path),
            "power_on": is_power_on,
            "host_fd": board_socket.fileno(),
            "sensor_fd": self._sensor_pty.board_fd,
        }
        with board_socket:
            self._process = subprocess.Popen(
                self._command,
                stdin=self._console_pty.board_fd,
                stdout=self._console_pty.board_fd,
                stderr=self._console_pty.board_fd,
                pass_fds=(options["host_fd"], options["sensor_fd"]),
                env={"BOARD": json.dumps(options)},
            )
        self.boot_count += 1

    def _clean_up_process(self):
        """Wait for the process to end, disconnect its console, and return its exit status."""
        exit_status = self._process.wait()
        self._process = None
        self._wake_time_ms = None
        self._socket.close()
        self._console_pty.close()
        self._record_outputs(dict.fromkeys(_OUTPUT_NAMES, 0))
        return exit_status

    def _wait_for_process(self, max_ms, reading_fd):
        """Wait until the process reports, writes to `reading_fd`, or is idle at the REPL.

        Computation takes no simulated time. Only idling advances the host's clock.
        """
        watched = [self._socket] if reading_fd is None else [self._socket, reading_fd]
        deadline_s = time.monotonic() + _DEADLOCK_TIMEOUT_S
        while not select.select(watched, [], [], _PROCESS_POLL_S)[0]:
            if self._is_idle() and not is_readable(self._socket):
                self.host_time_ms += min(max_ms, _MAX_IDLE_STEP_MS)
                break
            assert time.monotonic() < deadline_s, f"the board is deadlocked at {self.time_ms} ms"
        self._console_pty.flush()
        self._sensor_pty.flush()
        if is_readable(self._socket):
            self._receive_report()

    def _is_idle(self):
        """Return whether the process is blocked with no input, rather than waiting for a CPU."""
        if is_readable(self._console_pty.board_fd):
            return False
        stat = Path(f"/proc/{self._process.pid}/stat").read_text()
        state = stat.rpartition(")")[2].split()[0]
        return state == "S"

    def _receive_report(self):
        try:
            data = self._socket.recv(_REPORT_LAYOUT.size, socket.MSG_WAITALL)
        except ConnectionError:
            data = b""
        if not data:  # the process has exited, which is a reset
            if self._clean_up_process() == -signal.SIGPROF:
                self._advance_clock(self.report.watchdog_ms)
            self._start_process(is_power_on=False)
            return

        values = _REPORT_LAYOUT.unpack(data)
        self.report = Report(*values[: len(Report._fields)])
        pin_levels = values[len(Report._fields) :]
        self._record_outputs({name: pin_levels[pin] for name, pin in self._output_pins.items()})
        if self.report.sleep_ms:
            self._wake_time_ms = self.time_ms + self.report.sleep_ms + self.stall_ms
            self.stall_ms = 0
        else:
            self._wake_process()

    def _wake_process(self):
        self._wake_time_ms = None
        tick = (self._first_tick + self.time_ms) % TICKS_PERIOD
        self._socket.sendall(struct.pack("i", tick))

    def _advance_clock(self, duration_ms):
        """Advance both clocks, and run the sensor for each loop cycle that ends meanwhile."""
        first_cycle_end_ms = (self.time_ms // LOOP_PERIOD_MS + 1) * LOOP_PERIOD_MS
        self.time_ms += duration_ms
        self.host_time_ms += duration_ms
        if not self.sensor:
            return
        sensor_fd = self._sensor_pty.host_fd
        for time_ms in range(first_cycle_end_ms, self.time_ms + 1, LOOP_PERIOD_MS):
            commands = os.read(sensor_fd, 1024) if is_readable(sensor_fd) else b""
            data = self.sensor(time_ms, commands)
            is_writable = select.select([], [sensor_fd], [], 0)[1]  # not if the board never reads
            if data and is_writable:
                os.write(sensor_fd, data)

    def _record_outputs(self, levels):
        for name, level in levels.items():
            if level != self._levels[name]:
                self.output_changes.append((self.time_ms, name, level))
        self._levels = levels
