"""A simulated clock for host code, which makes timeouts independent of the machine's load."""

import select
import sys
import time
from types import SimpleNamespace

import pytest
import serial

_PATCHED_PACKAGES = ("capnoguard.", "mpremote.")
_READ_STEP_MS = 10
_unpatched_read = serial.Serial.read


class SimulatedClock:
    """Replaces `time.monotonic` and `time.sleep` in the loaded capnoguard and mpremote modules.

    Time passes only while host code sleeps or blocks in a serial read. A subclass overrides
    `advance` to run a simulated board for that time, so that the host and the board are in
    lockstep: neither can miss a deadline because the other was slow.
    """

    def __init__(self):
        self.host_time_ms = 0
        self._patches = pytest.MonkeyPatch()

    def __enter__(self):
        replacements = {"monotonic": self.get_time_s, "sleep": self.sleep}
        time_module = SimpleNamespace(**vars(time) | replacements)
        for name, module in list(sys.modules.items()):
            if name.startswith(_PATCHED_PACKAGES) and hasattr(vars(module).get("time"), "sleep"):
                self._patches.setattr(module, "time", time_module)
        self._patches.setattr(serial.serialutil.Timeout, "TIME", staticmethod(self.get_time_s))
        self._patches.setattr(serial.Serial, "read", lambda port, size=1: self._read(port, size))
        return self

    def __exit__(self, *_):
        self._patches.undo()

    def advance(self, max_ms, reading_fd=None):
        """Let up to `max_ms` pass. `reading_fd` is the port that the host is blocked on, if any."""
        self.host_time_ms += max_ms

    def get_time_s(self):
        return self.host_time_ms / 1000

    def sleep(self, duration_s):
        deadline_ms = self.host_time_ms + round(duration_s * 1000)
        while self.host_time_ms < deadline_ms:
            self.advance(deadline_ms - self.host_time_ms)

    def wait_until(self, predicate, timeout_s=120):
        """Let time pass until `predicate()` is true. Fail after `timeout_s` of simulated time."""
        deadline_s = self.get_time_s() + timeout_s
        while not predicate():
            assert self.get_time_s() < deadline_s, f"the condition was not met in {timeout_s} s"
            self.advance(_READ_STEP_MS)

    def _read(self, port, size):
        """Read as `Serial.read` does, with the port's timeout measured in simulated time."""
        if not port.is_open:
            return _unpatched_read(port, size)  # raises
        timeout = serial.serialutil.Timeout(port.timeout)
        data = b""
        while len(data) < size:
            if is_readable(port.fd):
                data += _unpatched_read(port, min(size - len(data), max(1, port.in_waiting)))
            elif timeout.expired():
                break
            else:
                self.advance(_READ_STEP_MS, port.fd)
        return data


def is_readable(file):
    """Poll a descriptor. On a pty, this also completes the delivery of any data in transit."""
    return bool(select.select([file], [], [], 0)[0])
