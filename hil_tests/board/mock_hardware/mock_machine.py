"""The `machine` and `time` modules of an RP2040, mocked for unix MicroPython.

The clock and the pin levels are kept by mock_board.py. Nothing here allocates during a loop
cycle, so that a test can detect allocations by the firmware.
"""

import gc
import select
import sys
from array import array

import ffi
from micropython import RingIO

PWRON_RESET = 1
WDT_RESET = 3

_I2C_ERROR = OSError("no response")
_TICKS_PERIOD = 1 << 30
_libc = ffi.open(None)
_exit = _libc.func("v", "_exit", "i")
_setitimer = _libc.func("i", "setitimer", "ipp")
_ITIMER_PROF = 2  # counts CPU time, and then kills the process with SIGPROF
_cpu_timer = array("l", [0, 0, 0, 0])  # a `struct itimerval`
_TIMEOUT_SECONDS_INDEX = 2

# The report that is sent to the host at each sleep: mock_board.Report, then the pin levels.
_SLEEP_MS, _HEAP_BYTES, _WATCHDOG_MS, _BAUD, _DROPPED_BYTES, _FIRST_PIN = range(6)
_report = array("i", [0] * (_FIRST_PIN + 40))
_current_tick = array("i", [0])  # ticks
_read_buffer = bytearray(256)
_console = select.poll()
_console.register(sys.stdin, select.POLLIN)


class _State:
    options = None
    host = None
    sensor_line = None
    ctrl_c_interrupts = True
    last_feed_tick = 0


def connect(options):
    _State.options = options
    _State.host = open(options["host_fd"], "r+b")  # noqa: SIM115
    _State.sensor_line = open(options["sensor_fd"], "r+b")  # noqa: SIM115
    _sync_with_host(0)


def _sync_with_host(duration_ms):
    """Send the report, and block until the host has advanced the clock by `duration_ms`."""
    _report[_SLEEP_MS] = duration_ms
    _report[_HEAP_BYTES] = gc.mem_alloc()
    _State.host.write(_report)
    if not _State.host.readinto(_current_tick):
        reset()
    if 0 < _report[_WATCHDOG_MS] < ticks_diff(ticks_ms(), _State.last_feed_tick):
        reset()


def sleep_ms(duration_ms):
    _sync_with_host(duration_ms)
    while _State.ctrl_c_interrupts and _console.poll(0):
        if sys.stdin.buffer.read(1) == b"\x03":
            raise KeyboardInterrupt


def kbd_intr(character):
    _State.ctrl_c_interrupts = character == 3


def ticks_ms():
    return _current_tick[0]


class _UsbRegisters:
    """USB registers for a host that is never suspended and leaves no packet pending."""

    def __init__(self, counts_frames):
        self._counts_frames = counts_frames

    def __getitem__(self, address):
        return _current_tick[0] if self._counts_frames else 0


mem32 = _UsbRegisters(counts_frames=True)
mem16 = _UsbRegisters(counts_frames=False)


def ticks_add(ticks, delta):
    return (ticks + delta) % _TICKS_PERIOD


def ticks_diff(end, start):
    return (end - start + _TICKS_PERIOD // 2) % _TICKS_PERIOD - _TICKS_PERIOD // 2


def reset():
    _exit(0)


def reset_cause():
    return PWRON_RESET if _State.options["power_on"] else WDT_RESET


class WDT:
    def __init__(self, timeout):
        if timeout > 8388:
            raise ValueError("timeout exceeds 8388")
        _report[_WATCHDOG_MS] = timeout
        self.feed()
        _sync_with_host(0)

    def feed(self):
        _State.last_feed_tick = ticks_ms()
        # The board's clock stops in a busy loop, so a hang is detected by its CPU time.
        _cpu_timer[_TIMEOUT_SECONDS_INDEX] = _report[_WATCHDOG_MS] // 1000
        _setitimer(_ITIMER_PROF, _cpu_timer, None)


class Pin:
    IN, OUT, PULL_UP = range(3)

    def __init__(self, number, mode=IN, pull=None, value=0):
        if not 0 <= number < 40:
            raise ValueError("invalid pin")
        self.number = number
        self._pulled_up = pull == Pin.PULL_UP
        self._output = mode == Pin.OUT
        self(value)

    def __call__(self, level=None):
        if level is None:
            return int(self._pulled_up)
        _report[_FIRST_PIN + self.number] = 1 if level and self._output else 0


class PWM:
    def __init__(self, pin, freq, duty_u16):
        self._index = _FIRST_PIN + pin.number
        self.duty_u16(duty_u16)

    def duty_u16(self, duty):
        if duty != _report[self._index]:
            _report[self._index] = duty
            _sync_with_host(0)  # a crash or a hang may come before the next sleep


class SoftI2C:
    """The screen's bus. The option `screen` is "working", "absent", "stuck" or "invalid_bus"."""

    def __init__(self, scl, sda, freq, timeout):
        if _State.options["screen"] == "invalid_bus":
            raise ValueError("bad SCL pin")
        self._timeout_ms = timeout // 1000

    def writeto(self, address, data):
        if _State.options["screen"] == "stuck":
            _sync_with_host(self._get_stuck_duration_ms(len(data)))
        if _State.options["screen"] != "working":
            raise _I2C_ERROR
        return len(data)

    def _get_stuck_duration_ms(self, byte_count):
        return self._timeout_ms


class I2C(SoftI2C):
    def __init__(self, number, scl, sda, freq, timeout):
        super().__init__(scl, sda, freq, timeout)

    def _get_stuck_duration_ms(self, byte_count):
        if _State.options["machine"].endswith("ESP32"):  # as in MicroPython's source up to 1.28
            return max(1000, 100 * (1 + byte_count))
        return self._timeout_ms


class UART:
    """A UART that silently drops new bytes while its receive buffer is full."""

    def __init__(self, number, **options):
        self.init(**options)

    def init(self, baudrate, tx, rx, rxbuf=256, timeout=0):
        _report[_BAUD] = baudrate
        self._received = RingIO(min(rxbuf, _State.options["uart_buffer_bytes"]))
        while _State.sensor_line.readinto(_read_buffer):
            pass

    def any(self):
        while count := _State.sensor_line.readinto(_read_buffer):
            _report[_DROPPED_BYTES] += count - (self._received.write(_read_buffer, count) or 0)
        return self._received.any()

    def readinto(self, buffer, count):
        # As on early rp2 versions, reading more bytes than are available never returns.
        while self._received.any() < count:
            pass
        return self._received.readinto(buffer, count)

    def write(self, data):
        return _State.sensor_line.write(data)
