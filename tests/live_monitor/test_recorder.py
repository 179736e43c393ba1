import errno

import numpy as np
import pytest

from capnoguard.data.device_log import read_log
from capnoguard.data.recordings import read_recording
from capnoguard.errors import InputError
from capnoguard.live_monitor import recorder as recorder_module
from capnoguard.live_monitor.recorder import Recorder
from capnoguard.rig.replay import replay
from tests.live_monitor.recording import MonitorHarness


@pytest.mark.parametrize("sensor", ["capnostat", "masimo", "sprintir"])
def test_replay_reproduces_recorded_events(tmp_path, sensor):
    monitor = MonitorHarness(tmp_path / "case", f"{sensor}_apnea", start_s=0.5)
    monitor.run_until(67)
    replayed_events = list(replay(tmp_path / "case.csv"))
    for event_name, key in (("breath", "onset_s"), ("prediction", "t")):
        expected = [event[key] for event in monitor.get_logged_events(event_name)]
        actual = [event[key] for event in replayed_events if event["event"] == event_name]
        assert expected
        assert actual[-3:] == pytest.approx(expected[-3:], abs=0.15)
    assert not np.isnan(read_recording(tmp_path / "case.csv").co2_mmhg[200:]).any()
    assert (tmp_path / "case.csv").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("sensor_clock_ratio", [0.995, 1.005])
def test_sensor_clock_drift_leaves_no_gaps(tmp_path, sensor_clock_ratio):
    recorder = Recorder(tmp_path / "case")
    recorder.add_event({"t": 100, "event": "status"}, is_live=True)
    wave = {"event": "wave", "period_ms": 10, "co2_mmhg": [1] * 5}
    for wave_number in range(1, 6001):
        device_time_s = 100 + wave_number * 0.05 / sensor_clock_ratio
        recorder.add_event(wave | {"t": device_time_s, "index": wave_number * 5}, is_live=True)
    recorder.add_event({"t": device_time_s, "event": "dose"}, is_live=True)

    co2_mmhg = read_recording(tmp_path / "case.csv").co2_mmhg
    assert not np.isnan(co2_mmhg[10:]).any()
    _, dose = list(read_log(tmp_path / "case.jsonl"))[-1]
    assert dose["t"] == pytest.approx(len(co2_mmhg) / 100, abs=0.05)


def test_full_disk_stops_recording_but_not_display(monitor, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monitor.run_until(5)
    monkeypatch.setattr(recorder_module, "_FSYNC_INTERVAL_S", 0)
    monkeypatch.setattr(recorder_module.os, "fsync", raise_disk_full)
    monitor.run_until(46)
    assert "recording stopped: No space left" in monitor.get_screen(width=300)
    assert "HIGH: APNEA" in monitor.get_screen()


def test_existing_file_is_not_overwritten(tmp_path):
    (tmp_path / "case.jsonl").write_text("user data")
    with pytest.raises(InputError, match=r"case\.jsonl: already exists"):
        Recorder(tmp_path / "case.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user data"]
