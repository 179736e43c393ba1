"""Weak breaths, standby, warm-up and sensor faults, on the whole firmware."""

import pytest

from capnoguard.rig.targets.faults import Fault
from tests.device.harness import (
    DeviceHarness,
    get_alarm_times_s,
    get_event_names,
    get_pulses_ms,
    select_events,
)


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        pytest.param("breathing", {"etco2_mmhg": 11, "rate_bpm": 9}, id="shallow breaths"),
        pytest.param("apnea", {"puffs_per_min": 8, "puff_mmhg": 11}, id="low-amplitude artifacts"),
        pytest.param("apnea", {"ripple_mmhg": 22, "heart_bpm": 55}, id="large oscillation"),
    ],
)
def test_weak_breaths_escalate_and_persist(device, kind, shape):
    device.play_segment("breathing", 28)
    events = device.play_segment(kind, 600, **shape)
    assert get_alarm_times_s(events, "weak_breaths", "medium")[0] <= 30
    assert 55 < get_alarm_times_s(events, "weak_breaths", "high")[0] <= 60
    assert device.get_alarms()["weak_breaths"] == "high"
    device.play_segment("apnea", 2)
    device.play_segment("breathing", 1.5, rate_bpm=20)
    assert "weak_breaths" not in device.get_alarms()


def test_gradual_fade_raises_weak_breaths(device):
    events = []
    for etco2_mmhg in (40, 40, 34, 28, 22, 17, 13, 9, 9, 9):
        events += device.play_segment("breathing", 15, etco2_mmhg=etco2_mmhg)
    assert get_alarm_times_s(events, "weak_breaths")


@pytest.mark.parametrize(("first_mmhg", "second_mmhg"), [(38, 17), (9, 9)])
def test_halved_or_constantly_small_breaths_are_not_weak(device, first_mmhg, second_mmhg):
    device.play_segment("breathing", 30, etco2_mmhg=first_mmhg)
    events = device.play_segment("breathing", 90, etco2_mmhg=second_mmhg)
    assert get_alarm_times_s(events, "weak_breaths") == []


def test_weak_breaths_after_apnea_stay_high(device):
    device.play_segment("breathing", 28)
    device.play_segment("apnea", 32)
    device.play_segment("breathing", 12, etco2_mmhg=10)
    assert device.get_alarms() == {"weak_breaths": "high"}


def test_dropouts_on_frozen_waveform_keep_high_alarm(device):
    device.play_segment("breathing", 28)
    for _ in range(6):
        device.play_segment("frozen", 9.7)
        device.play_segment("apnea", 0.3)
    device.play_segment("frozen", 5)
    assert "high" in device.get_alarms().values()


def raise_weak_breaths(device):
    device.play_segment("breathing", 30)
    device.play_segment("breathing", 40, etco2_mmhg=10)
    assert device.get_alarms() == {"weak_breaths": "medium"}


@pytest.mark.parametrize("command", ["acknowledge", "pause"])
def test_audio_pause_does_not_accept_breaths(device, command):
    raise_weak_breaths(device)
    device.send_command(command)
    device.play_segment("breathing", 90, etco2_mmhg=10)
    assert device.get_alarms() == {"weak_breaths": "high"}


def test_accept_breaths_ends_weak_breaths(device):
    raise_weak_breaths(device)
    assert get_event_names(device.send_command("accept_breaths"))[-3:] == [
        "alarm",
        "command",
        "ack",
    ]
    assert select_events(device.play_segment("breathing", 120, etco2_mmhg=10), "alarm") == []


def test_accept_breaths_does_not_reset_apnea_timer(device):
    raise_weak_breaths(device)
    device.play_segment("apnea", 20)
    assert "ack" in get_event_names(device.send_command("accept_breaths"))
    assert get_alarm_times_s(device.play_segment("apnea", 12), "apnea")[0] <= 10


def test_accept_breaths_does_not_accept_later_oscillation(device):
    raise_weak_breaths(device)
    device.send_command("accept_breaths")
    device.play_segment("apnea", 61, ripple_mmhg=9, heart_bpm=60)
    assert "high" in device.get_alarms().values()


def test_accept_breaths_is_rejected_during_apnea(device):
    raise_weak_breaths(device)
    device.play_segment("apnea", 31)
    assert "during an apnea" in device.send_command("accept_breaths")[-1]["reason"]
    device.play_segment("breathing", 15, etco2_mmhg=10)
    assert device.get_alarms() == {"weak_breaths": "high"}


@pytest.mark.parametrize("heart_bpm", [42, 55, 70])
def test_accept_breaths_is_rejected_in_cardiac_band(device, heart_bpm):
    device.play_segment("breathing", 28)
    device.play_segment("apnea", 65, ripple_mmhg=22, heart_bpm=heart_bpm)
    assert device.get_alarms()["weak_breaths"] == "high"
    assert "cardiac rate band" in device.send_command("accept_breaths")[-1]["reason"]
    device.play_segment("apnea", 65, ripple_mmhg=22, heart_bpm=heart_bpm)
    assert device.get_alarms()["weak_breaths"] == "high"


def test_accept_breaths_is_rejected_without_weak_breaths(device):
    device.play_segment("breathing", 30)
    assert "weak_breaths" in device.send_command("accept_breaths")[-1]["reason"]


@pytest.mark.parametrize("shape", [{"ripple_mmhg": 9}, {"puffs_per_min": 10, "puff_mmhg": 9}])
def test_new_patient_does_not_end_high_alarm(device, shape):
    device.play_segment("breathing", 28)
    device.play_segment("apnea", 65)
    device.send_command("new_patient")
    for _ in range(20):
        device.play_segment("apnea", 6, **shape)
        assert "high" in device.get_alarms().values()


def test_artifacts_after_new_patient_do_not_become_reference(device):
    device.play_segment("breathing", 28)
    device.send_command("new_patient")
    events = device.play_segment("apnea", 60, puffs_per_min=10, puff_mmhg=9)
    assert get_alarm_times_s(events, "weak_breaths", "high")


def test_end_case_resets_reference(device):
    device.play_segment("breathing", 30, etco2_mmhg=55)
    device.send_command("end_case")
    device.play_segment("apnea", 20)
    events = device.play_segment("breathing", 90, etco2_mmhg=12)
    assert get_alarm_times_s(events, "weak_breaths") == []


def test_reference_is_learned_again_after_long_gap(device):
    device.play_segment("breathing", 60, etco2_mmhg=11)
    device.play_segment("apnea", 130)
    device.play_segment("breathing", 13, etco2_mmhg=45)
    events = device.play_segment("apnea", 31, puffs_per_min=10, puff_mmhg=12)
    assert get_alarm_times_s(events, "weak_breaths")


def test_raising_apnea_s_does_not_end_apnea(device):
    device.send_command("set apnea_s=12")
    device.play_segment("breathing", 10)
    device.play_segment("apnea", 14)
    device.send_command("set apnea_s=30")
    assert device.get_alarms()["apnea"] == "high"


@pytest.mark.parametrize(("delay_ms", "expected_s"), [(-5, 15), (22_000, 22), (99_000, None)])
def test_early_alarm_delay_is_clamped(device, monkeypatch, delay_ms, expected_s):
    monkeypatch.setattr("capno.core.controller.get_early_alarm_delay_ms", lambda *_: delay_ms)
    events = device.play_apnea(31)
    expected_times_s = [pytest.approx(expected_s, abs=0.3)] if expected_s else []
    assert get_alarm_times_s(events, "apnea_predicted") == expected_times_s
    assert get_alarm_times_s(events, "apnea")[0] <= 30


@pytest.mark.parametrize("plugged_in_s", [12, 40])
def test_late_warm_up_does_not_stop_timer(device, plugged_in_s):
    faults = [
        Fault("power_cycle", 0, 1),
        Fault("unplug", 0, plugged_in_s),
        Fault("warming_up", plugged_in_s, 60),
    ]
    events = device.play_segment("apnea", 60, faults)
    alarms = select_events(events, "alarm")
    assert [alarm["active"] for alarm in alarms if alarm["name"] == "no_breath_yet"] == [True]


def test_stall_at_end_of_warm_up_does_not_delay_alarm():
    faults = [Fault("power_cycle", 0, 0.05), Fault("stall", 0.05, 1.5)]
    events = DeviceHarness("masimo").play_segment("apnea", 32, faults)
    assert get_alarm_times_s(events, "no_breath_yet")[0] <= 30.1


@pytest.mark.parametrize("command", ["maintenance", "set sensor=masimo", "set pressure_mmhg=700"])
def test_high_alarm_rejects_service_commands_until_standby(device, command):
    device.play_segment("apnea", 31)
    assert "needs standby" in device.send_command(command)[-1]["reason"]
    device.send_command("standby")
    assert "error" not in get_event_names(device.send_command(command))


def test_breaths_after_gap_end_standby(device):
    device.play_segment("breathing", 10)
    device.send_command("standby")
    device.play_segment("apnea", 12)
    device.play_segment("breathing", 10)
    assert get_alarm_times_s(device.play_segment("apnea", 30), "apnea")


def test_continued_breaths_end_standby_after_one_minute(device):
    device.play_segment("breathing", 10)
    device.send_command("standby")
    events = device.play_segment("breathing", 70)
    changes = [(time_s, event["state"]) for time_s, event in events if event["event"] == "state"]
    assert changes == [(pytest.approx(62.5, abs=3.5), "monitoring")]


@pytest.mark.parametrize("fault_kind", ["blocked_line", "unplug", "corrupt"])
def test_sensor_fault_in_standby_is_low_and_audible(device, fault_kind):
    device.play_segment("breathing", 10)
    device.send_command("end_case")
    events = device.play_segment("apnea", 90, [Fault(fault_kind, 5)])
    assert 5 <= get_alarm_times_s(events, "sensor_fault", "low")[0] <= 8
    assert {alarm["priority"] for alarm in select_events(events, "alarm")} == {"low"}
    assert len(get_pulses_ms(events, "sound")) >= 4


def test_sensor_fault_escalates_after_resume(device):
    device.send_command("standby")
    device.play_segment("apnea", 5, [Fault("blocked_line", 0)])
    device.send_command("resume")
    events = device.play_segment("apnea", 31, [Fault("blocked_line", 0)])
    assert get_alarm_times_s(events, "sensor_fault", "high")[0] <= 30


def test_breath_just_before_sensor_fault_is_invalidated(device):
    device.play_segment("breathing", 10)
    device.play_segment("apnea", 20)
    device.play_segment("breathing", 5, [Fault("blocked_line", 0.95)])
    assert device.controller.state_machine.last_breath_s >= 30
    events = device.play_segment("apnea", 10, [Fault("blocked_line", 0)])
    assert get_alarm_times_s(events, "apnea")[0] < 5


def test_one_long_apnea_raises_no_rate_alarm(device):
    events = device.play_segment("breathing", 30)
    events += device.play_segment("apnea", 45)
    events += device.play_segment("breathing", 30)
    assert get_alarm_times_s(events, "rate_low") == []


def test_sensor_fault_does_not_end_limit_alarm(device):
    device.play_segment("breathing", 30, etco2_mmhg=70)
    device.play_segment("breathing", 20, [Fault("blocked_line", 0)])
    assert "etco2_high" in device.get_alarms()
