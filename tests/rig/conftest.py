"""Fixtures that test the serial port code without waiting for real time."""

import itertools
import os
import select

import pytest

from capnoguard.rig.targets import sensor_port
from capnoguard.rig.targets.sensor_port import SensorPort

TIMEOUT_S = 60


class Pty:
    """A pseudoterminal. The rig opens `port`, and the test acts as the device at the other end."""

    def __init__(self):
        self._master, self._slave = os.openpty()
        self.port = os.ttyname(self._slave)

    def write(self, data):
        """Write `data`, and wait until the rig can read it."""
        os.write(self._master, data)
        assert select.select([self._slave], [], [], TIMEOUT_S)[0]

    def read_available(self):
        data = b""
        while select.select([self._master], [], [], 0)[0]:
            data += os.read(self._master, 4096)
        return data

    def read_exactly(self, byte_count):
        data = b""
        while len(data) < byte_count:
            assert select.select([self._master], [], [], TIMEOUT_S)[0]
            data += os.read(self._master, byte_count - len(data))
        return data

    def close(self):
        os.close(self._master)
        os.close(self._slave)


@pytest.fixture
def open_pty():
    """Return a function that creates a `Pty`, which is closed after the test."""
    ptys = []

    def create_pty():
        ptys.append(Pty())
        return ptys[-1]

    yield create_pty
    for pty in ptys:
        pty.close()


@pytest.fixture
def on_cycle(monkeypatch):
    """Return a function that makes `SensorPort` call `callback(cycle)` instead of sleeping."""

    def set_callback(callback):
        cycles = itertools.count()
        # A write that times out on a busy machine would not be counted in `sent_bytes`.
        monkeypatch.setattr(sensor_port, "_WRITE_TIMEOUT_S", TIMEOUT_S)
        monkeypatch.setattr(SensorPort, "_wait_for_deadline", lambda *_: callback(next(cycles)))

    return set_callback
