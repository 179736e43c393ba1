from types import SimpleNamespace

import pytest

from capnoguard.rig.targets import sensor_port
from capnoguard.rig.targets.sensor_port import SensorPort


def test_write_does_not_block_without_reader(open_pty):
    with SensorPort(open_pty().port, 9600) as port:
        for _ in range(8):
            port.exchange(bytes(20_000), b"")
        assert port.sent_bytes < 160_000


def test_late_cycle_does_not_shift_schedule(open_pty, monkeypatch, caplog):
    clock = SimpleNamespace(now_s=0.0)

    def sleep(duration_s):
        clock.now_s += duration_s

    fake_time = SimpleNamespace(monotonic=lambda: clock.now_s, sleep=sleep)
    monkeypatch.setattr(sensor_port, "time", fake_time)
    with SensorPort(open_pty().port, 9600) as port:
        for cycle in range(41):
            if cycle == 5:
                sleep(1)
            port.exchange(b"", b"")
    assert clock.now_s == pytest.approx(2)
    assert caplog.text.count("behind real time") == 1
