"""The main button: a press pauses the audio, and only two holds end a case."""

import pytest

from capnoguard.rig.targets.faults import Fault
from tests.device.harness import (
    PATIENT_COMMAND,
    DeviceHarness,
    get_alarm_times_s,
    get_pulses_ms,
    select_events,
)


def create_presses(presses):
    return [Fault("button", at_s, duration_s) for at_s, duration_s in presses]


def get_command_lines(timed_events):
    return [event["line"] for event in select_events(timed_events, "command")]


@pytest.mark.parametrize(
    ("presses", "acknowledge_count", "ends_case"),
    [
        pytest.param([(1, 0.2)], 1, False, id="tap"),
        pytest.param([(1, 3.2)], 1, False, id="one hold"),
        pytest.param([(1, 100)], 1, False, id="stuck"),
        pytest.param([(1.01, 0.04)], 0, False, id="glitch"),
        pytest.param([(1.01 + 0.1 * tap, 0.04) for tap in range(50)], 0, False, id="chatter"),
        pytest.param([(1.01 + 0.5 * tap, 0.45) for tap in range(10)], 1, False, id="loose contact"),
        pytest.param([(1, 4), (5.2, 4)], 1, False, id="stuck with one dropout"),
        pytest.param([(1, 3.1), (5, 3.1)], 2, True, id="shortest holds"),
        pytest.param([(1, 7.9), (18.8, 7.9)], 2, True, id="longest holds and gap"),
        pytest.param([(1, 4), (6, 0.3), (8, 4)], 3, True, id="tap between holds"),
        pytest.param([(1, 4), (15.2, 4)], 2, False, id="gap too long"),
        pytest.param([(1, 4), (6, 2.5), (15.2, 4)], 3, False, id="press does not extend gap"),
        pytest.param([(1, 2.8), (5, 4)], 2, False, id="first hold too short"),
        pytest.param([(1, 4), (6, 2.8)], 2, False, id="second hold too short"),
        pytest.param([(1, 8.3), (10, 4)], 2, False, id="first hold too long"),
        pytest.param([(1, 4), (6, 8.3)], 2, False, id="second hold too long"),
    ],
)
def test_button_commands(device, presses, acknowledge_count, ends_case):
    device.play_segment("apnea", 31)
    events = device.play_segment("apnea", 30, create_presses(presses))
    expected = ["acknowledge"] * acknowledge_count + ["end_case"] * ends_case
    assert get_command_lines(events) == expected


def test_button_down_since_power_on_is_ignored(device):
    events = device.play_segment("apnea", 8, [Fault("power_cycle", 0, 1), Fault("button", 0, 5)])
    assert get_command_lines(events) == []


@pytest.mark.parametrize("duration_s", [0.3, 3.5, 7.5, 60, 500])
def test_press_silences_apnea_for_120_s_at_most(device, duration_s):
    device.play_segment("breathing", 20)
    device.play_segment("apnea", 33)
    events = device.play_segment("apnea", 130, create_presses([(1, duration_s)]))
    starts_ms = [start_ms for start_ms, _ in get_pulses_ms(events, "sound") if start_ms > 1200]
    assert 120_000 < starts_ms[0] <= 121_200
    assert len(get_pulses_ms(events, "red")) > 255  # the light never stops
    assert device.get_alarms()["apnea"] == "high"


@pytest.mark.parametrize(
    "shape",
    [{"puffs_per_min": 12, "puff_mmhg": 11}, {"ripple_mmhg": 10, "heart_bpm": 50}],
    ids=["low-amplitude artifacts", "cardiogenic oscillation"],
)
def test_press_does_not_change_detection(shape):
    def play_apnea(presses):
        device = DeviceHarness()
        device.play_segment("breathing", 40, etco2_mmhg=36)
        events = device.play_segment("apnea", 300, create_presses(presses), **shape)
        assert "high" in device.get_alarms().values()
        return select_events(events, "alarm") + select_events(events, "breath")

    assert play_apnea([(35, 0.3), (70, 0.3), (200, 4)]) == play_apnea([])


@pytest.mark.parametrize("lead_s", [0.04, 0.09, 0.3, 2, 5])
def test_alarm_that_starts_during_press_is_audible(lead_s):
    def play_apnea(presses):
        device = DeviceHarness()
        device.play_segment("breathing", 18)
        return device.play_segment("apnea", 45, create_presses(presses))

    (apnea_s,) = get_alarm_times_s(play_apnea([]), "apnea")
    events = play_apnea([(apnea_s - lead_s, lead_s + 0.3)])
    starts_s = [start_ms / 1000 for start_ms, _ in get_pulses_ms(events, "sound")]
    assert len([start_s for start_s in starts_s if start_s >= apnea_s]) >= 19  # two bursts


def test_holding_to_silence_two_successive_alarms_does_not_end_case(device):
    device.send_command("set policy=fixed fixed_s=22")
    device.play_segment("breathing", 18)
    events = device.play_segment("apnea", 40, create_presses([(23, 3.5), (31, 3.5)]))
    assert get_command_lines(events) == ["acknowledge", "acknowledge"]
    assert device.get_alarms()["apnea"] == "high"


def test_two_holds_prompt_and_confirm_end_of_case(device):
    device.send_command(PATIENT_COMMAND)
    device.play_segment("breathing", 10)
    device.play_segment("apnea", 35)
    events = device.play_segment("apnea", 300, create_presses([(1, 4), (7, 4)]))
    flash_ends_ms = [end_ms for _, end_ms in get_pulses_ms(events, "cyan")]
    assert len(flash_ends_ms) >= 34
    assert 4000 <= min(flash_ends_ms) <= max(flash_ends_ms) <= 11_200
    ((start_ms, end_ms),) = [pulse for pulse in get_pulses_ms(events, "sound") if pulse[0] > 1200]
    assert 11_000 <= start_ms <= 11_200
    assert end_ms - start_ms == 600

    status = device.query("status")
    assert (status["state"], status["unconfirmed"]) == ("standby", False)
    assert device.query("patient")["age_years"] is None
    device.play_segment("breathing", 5)
    assert device.query("status")["state"] == "monitoring"
