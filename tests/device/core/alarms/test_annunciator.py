"""The patterns are compared with the ranges they are modelled on, not the firmware's tables."""

import itertools

import pytest

from capno.core.codes import CAUSE_NONE, HIGH, LOW, MEDIUM, MODEL_FAULT, OFF, SELF_TEST_FAILED
from capno.core.outputs import CYAN
from tests.device.harness import get_pulses_ms, select_events


def set_alarm(device, priority, alarm=SELF_TEST_FAILED):
    device.controller.alarms.set_alarm(alarm, priority, CAUSE_NONE)


def play_alarm(device, priority):
    device.play_segment("breathing", 5)
    set_alarm(device, priority)
    return device.play_segment("breathing", 45)


def get_durations_and_gaps_ms(pulses_ms):
    durations_ms = [end_ms - start_ms for start_ms, end_ms in pulses_ms]
    gaps_ms = [second[0] - first[1] for first, second in itertools.pairwise(pulses_ms)]
    return durations_ms, gaps_ms


def assert_flashing(pulses_ms, min_frequency_hz, max_frequency_hz):
    durations_ms, gaps_ms = get_durations_and_gaps_ms(pulses_ms)
    assert len(gaps_ms) > 10
    for on_ms, off_ms in zip(durations_ms, gaps_ms, strict=False):
        assert min_frequency_hz <= 1000 / (on_ms + off_ms) <= max_frequency_hz
        assert 0.2 <= on_ms / (on_ms + off_ms) <= 0.6


def test_high_priority(device):
    events = play_alarm(device, HIGH)
    durations_ms, gaps_ms = get_durations_and_gaps_ms(get_pulses_ms(events, "sound")[:11])
    (pulse_ms,) = set(durations_ms)
    assert 75 <= pulse_ms <= 200
    gap_ms = gaps_ms[0]
    assert 50 <= gap_ms <= 125
    assert gaps_ms[:4] == gaps_ms[5:9] == [gap_ms, gap_ms, 2 * gap_ms + pulse_ms, gap_ms]
    assert 350 <= gaps_ms[4] <= 1300
    assert 2500 <= gaps_ms[9] <= 15000
    assert_flashing(get_pulses_ms(events, "red"), 1.4, 2.8)
    assert get_pulses_ms(events, "yellow") == []


def test_medium_priority(device):
    events = play_alarm(device, MEDIUM)
    durations_ms, gaps_ms = get_durations_and_gaps_ms(get_pulses_ms(events, "sound")[:4])
    assert all(125 <= duration_ms <= 250 for duration_ms in durations_ms + gaps_ms[:2])
    assert 2500 <= gaps_ms[2] <= 30000
    assert_flashing(get_pulses_ms(events, "yellow"), 0.4, 0.8)
    assert get_pulses_ms(events, "red") == []


def test_low_priority(device):
    events = play_alarm(device, LOW)
    durations_ms, gaps_ms = get_durations_and_gaps_ms(get_pulses_ms(events, "sound"))
    assert len(durations_ms) == 3
    assert all(125 <= duration_ms <= 250 for duration_ms in durations_ms)
    assert min(gaps_ms) > 15000
    outputs = select_events(events, "output")
    assert [event["active"] for event in outputs if event["name"] == "cyan"] == [True]


def test_shortest_alarm_completes_burst(device):
    device.play_segment("breathing", 5)
    set_alarm(device, MEDIUM)
    device.send_command("", cycle_count=1)
    set_alarm(device, OFF)
    assert len(get_pulses_ms(device.play_segment("breathing", 20), "sound")) == 3


def test_second_alarm_of_same_priority_sounds_at_once(device):
    device.play_segment("breathing", 5)
    set_alarm(device, MEDIUM)
    device.play_segment("breathing", 5)
    set_alarm(device, MEDIUM, MODEL_FAULT)
    assert get_pulses_ms(device.play_segment("breathing", 5), "sound")[0][0] == 50


@pytest.mark.parametrize("command", ["acknowledge", "pause"])
def test_muted_notice_keeps_its_light(device, command):
    device.play_segment("breathing", 5)
    set_alarm(device, LOW, MODEL_FAULT)
    device.send_command(command, cycle_count=20)
    assert get_pulses_ms(device.play_segment("breathing", 150), "sound") == []
    assert device.target.output_bits & CYAN


def test_alarm_interrupts_confirmation_tone(device):
    device.play_segment("breathing", 5)
    device.controller.annunciator.start_confirmation_tone()
    set_alarm(device, HIGH)
    assert get_pulses_ms(device.play_segment("breathing", 5), "sound")[0] == (50, 200)
