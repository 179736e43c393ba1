"""Saved settings, the monitoring flag, and restarts."""

from pathlib import Path

import pytest

from capno.core.codes import CAUSE_NONE, CAUSE_SETTINGS_CORRUPT, CAUSE_SETTINGS_NEWER_VERSION
from capno.settings import SETTINGS_FILE, Settings, serialize_settings
from capno.storage import ATTACHED_FILE
from capnoguard.rig.targets.faults import Fault
from tests.device.harness import (
    PATIENT_COMMAND,
    DeviceHarness,
    get_alarm_times_s,
    get_event_names,
    get_pulses_ms,
    select_events,
)

FROZEN_SETTINGS = Path(__file__).parents[1] / "frozen" / "settings-1.txt"


def raise_no_space(*_):
    raise OSError(28)


def test_only_saved_settings_survive_power_cycle(device):
    commands = (PATIENT_COMMAND, "set policy=gate gate_probability=0.35", "save", "set fixed_s=25")
    for command in commands:
        device.send_command(command)
    device.cycle_power()
    expected = {"policy": "gate", "gate_probability": 0.35, "fixed_s": 20}
    assert device.query("settings").items() >= expected.items()
    assert device.query("patient")["age_years"] is None


def test_save_waits_for_end_of_breath(device):
    device.play_segment("breathing", 10)
    files_before = dict(device.target.files)
    device.send_command("set policy=gate\nsave")
    device.play_segment("apnea", 40)
    assert device.target.files == files_before
    events = device.play_segment("breathing", 10)
    assert select_events(events, "saved")[0]["t"] == select_events(events, "breath")[0]["t"]
    assert device.target.files != files_before


def test_failed_save_raises_settings_fault(device):
    device.target.write_file = raise_no_space
    assert "saved" not in get_event_names(device.send_command("save"))
    assert device.get_alarms() == {"settings_fault": "low"}


def test_full_flash_does_not_stop_monitoring(device):
    device.target.write_file = raise_no_space
    device.play_segment("breathing", 10)
    device.play_segment("apnea", 30)
    assert device.get_alarms().items() >= {"apnea": "high", "settings_fault": "low"}.items()


def test_load_rejects_any_truncation_or_bit_flip():
    contents = serialize_settings(Settings().get_values() | {"apnea_s": 20})
    corrupt_files = []
    for offset in range(len(contents) - 1):
        corrupt_files.append(contents[:offset])
        for bit in range(8):
            flipped = bytearray(contents)
            flipped[offset] ^= 1 << bit
            corrupt_files.append(bytes(flipped))
    for corrupt_contents in corrupt_files:
        settings = Settings()
        assert settings.load(corrupt_contents) == CAUSE_SETTINGS_CORRUPT
        assert settings.get_values() == Settings().get_values()


def test_corrupt_settings_give_defaults_and_notice():
    device = DeviceHarness(files={SETTINGS_FILE: b"\xff" * 100})
    expected = {"name": "settings_fault", "priority": "low", "cause": "damaged"}
    assert device.query("status")["alarms"] == [expected]
    assert device.query("settings")["apnea_s"] == 30


def test_load_reads_version_1():
    settings = Settings()
    assert settings.load(FROZEN_SETTINGS.read_bytes()) == CAUSE_NONE
    assert (settings.policy, settings.gate_probability, settings.sensor) == (1, 350, 1)


def test_load_rejects_newer_version(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("capno.settings._FORMAT_VERSION", 2)
        contents = serialize_settings(Settings().get_values())
    assert Settings().load(contents) == CAUSE_SETTINGS_NEWER_VERSION


def test_case_writes_flash_twice_and_next_start_is_silent(device):
    written_names = []
    write_file = device.target.write_file

    def record_write(name, contents):
        written_names.append(name)
        write_file(name, contents)

    device.target.write_file = record_write
    for _ in range(5):
        device.play_segment("breathing", 20)
        device.play_segment("apnea", 35)
    device.send_command("end_case")
    assert written_names == [ATTACHED_FILE] * 2
    device.cycle_power()
    assert "restart" not in device.get_alarms()


def test_power_dip_alarms_at_once_and_keeps_models(device):
    device.play_segment("breathing", 10)
    faults = [Fault("power_cycle", 1, 1), Fault("sensor_restart", 1, 1), Fault("warming_up", 1, 50)]
    events = device.play_segment("apnea", 45, faults)
    assert get_alarm_times_s(events, "restart", "high") == [1.05]
    assert get_pulses_ms(events, "sound")[0][0] == 1050
    assert get_alarm_times_s(events, "no_breath_yet")[0] <= 31.05
    device.play_segment("breathing", 20)
    assert select_events(device.play_segment("apnea", 16), "prediction")
    assert "model_fault" not in device.get_alarms()


def test_power_dip_during_no_breath_yet_raises_restart(device):
    device.play_segment("apnea", 31)
    device.cycle_power()
    assert device.get_alarms()["restart"] == "high"


@pytest.mark.parametrize(
    "shape", [{"rate_bpm": 70}, {"rate_bpm": 8, "obstruction": 1}, {"etco2_mmhg": 11}]
)
def test_same_breaths_after_power_dip_are_not_weak(device, shape):
    device.play_segment("breathing", 30, **shape)
    events = device.play_segment("breathing", 90, [Fault("power_cycle", 1, 1)], **shape)
    assert get_alarm_times_s(events, "weak_breaths") == []
    assert device.get_alarms()["restart"] == "low"


def test_artifacts_after_power_dip_do_not_become_reference(device):
    device.play_segment("breathing", 10, etco2_mmhg=20)
    device.play_segment("breathing", 90, etco2_mmhg=55)
    device.play_segment("apnea", 90, [Fault("power_cycle", 1, 1)], puffs_per_min=10, puff_mmhg=15)
    assert device.get_alarms()["restart"] == "high"


def test_restart_stays_high_until_breath(device):
    device.play_segment("apnea", 3, [Fault("crash", 1, 1)])
    device.send_command("acknowledge")
    assert device.get_alarms()["restart"] == "high"
    device.play_segment("breathing", 10)
    assert device.get_alarms()["restart"] == "low"
    device.send_command("acknowledge")
    assert "restart" not in device.get_alarms()
