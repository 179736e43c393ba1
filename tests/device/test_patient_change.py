"""After standby or a long gap, the patient may be another one."""

import pytest

from tests.device.harness import PATIENT_COMMAND, DeviceHarness, get_alarm_times_s, select_events


def play_next_apnea(device):
    """Return the probabilities that are reported, and the time of the early alarm."""
    events = device.play_apnea(29, breathing_s=60)
    probabilities = [event["probability"] for event in select_events(events, "prediction")]
    return probabilities, min(get_alarm_times_s(events, "apnea_predicted"), default=30)


def create_device_with_short_apneas():
    device = DeviceHarness()
    for _ in range(5):
        device.play_segment("breathing", 20)
        device.play_segment("apnea", 11)
    device.play_segment("breathing", 10)
    return device


@pytest.mark.parametrize(("command", "gap_s"), [("standby", 20), ("status", 125)])
def test_unconfirmed_patient_gets_15_s_timer_and_no_score(command, gap_s):
    device = create_device_with_short_apneas()
    device.send_command("set policy=fixed fixed_s=30")
    device.send_command(command)
    device.play_segment("apnea", gap_s)
    assert device.query("status")["unconfirmed"]
    probabilities, alarm_s = play_next_apnea(device)
    assert probabilities == []
    assert 14.5 < alarm_s <= 15.1


def test_unconfirmed_patient_gets_stricter_saved_timers(device):
    for command in ("set policy=fixed fixed_s=12 apnea_s=20", "save", "set policy=gate apnea_s=30"):
        device.send_command(command)
    device.play_segment("breathing", 10)
    device.send_command("standby")
    device.play_segment("apnea", 20)
    events = device.play_apnea(25)
    assert get_alarm_times_s(events, "apnea_predicted") == [pytest.approx(12, abs=0.5)]
    assert get_alarm_times_s(events, "apnea") == [pytest.approx(20, abs=0.5)]


@pytest.mark.parametrize("command", ["same_patient", "set etco2_high_mmhg=90"])
def test_previous_limit_applies_only_when_confirmed_or_set_again(device, command):
    device.play_segment("breathing", 10)
    device.send_command("set etco2_high_mmhg=90")
    device.send_command("standby")
    device.play_segment("apnea", 20)
    device.play_segment("breathing", 30, etco2_mmhg=70)
    assert "etco2_high" in device.get_alarms()
    device.send_command(command)
    device.play_segment("breathing", 30, etco2_mmhg=70)
    assert device.get_alarms() == {}


def test_confirmed_patient_is_scored_with_history():
    device = create_device_with_short_apneas()
    device.send_command("standby")
    device.play_segment("apnea", 20)
    device.send_command("same_patient")
    (probability,), _ = play_next_apnea(device)
    (fresh_probability,), _ = play_next_apnea(DeviceHarness())
    assert probability < fresh_probability


def test_details_entered_before_first_breath_stay_confirmed(device):
    device.send_command(PATIENT_COMMAND)
    device.send_command("standby")
    device.play_segment("apnea", 200)
    assert not device.query("status")["unconfirmed"]


def test_child_gets_notice_and_15_s_timer(device):
    device.send_command("patient age_years=3")
    assert device.get_alarms() == {"not_scored": "low"}
    for _ in range(2):
        probabilities, alarm_s = play_next_apnea(device)
        assert probabilities == []
        assert alarm_s <= 15.1
        device.send_command("standby")
    device.send_command("new_patient")
    assert "not_scored" not in device.get_alarms()


def test_new_patient_resets_all_patient_state():
    def get_first_prediction(device):
        device.play_segment("breathing", 60)
        (prediction,) = select_events(device.play_segment("apnea", 16), "prediction")
        return prediction | {"t": 0}

    used_device = DeviceHarness()
    for command in (PATIENT_COMMAND, "dose id=1 midazolam_mg=5", "set etco2_high_mmhg=100"):
        used_device.send_command(command)
    for _ in range(3):
        used_device.play_segment("breathing", 20, etco2_mmhg=60)
        used_device.play_segment("apnea", 50)
    used_device.send_command("standby")
    used_device.send_command("new_patient")

    fresh_device = DeviceHarness()
    for command in ("patient", "settings"):
        assert used_device.query(command) | {"t": 0} == fresh_device.query(command) | {"t": 0}
    log = used_device.send_command("log", cycle_count=20)
    assert {entry["what"] for entry in log if entry["event"] == "log"} == {"state"}
    assert get_first_prediction(used_device) == get_first_prediction(fresh_device)
    assert used_device.send_command("dose id=1 midazolam_mg=1")[0]["event"] == "dose"


def test_new_patient_hides_previous_probability(device):
    device.play_segment("breathing", 15)
    device.play_segment("apnea", 20)
    assert device.query("status")["probability"] is not None
    device.send_command("new_patient")
    assert device.query("status")["probability"] is None
