"""Captures as a serial logger saves them: with responses, duplicate frames and corrupt bytes."""

import pytest

from capnoguard.errors import InputError
from capnoguard.rig.emulators import initialize_emulator, open_emulator
from capnoguard.rig.replay import replay
from capnoguard.rig.simulator import Segment, simulate

EXPECTED_ALARM_TIME_S = pytest.approx(44.85, abs=0.15)


def encode_apnea_frames(sensor):
    """Return the frames of 15 s of breathing and 40 s of apnea."""
    emulator = open_emulator(sensor)
    initialize_emulator(emulator, sensor)
    if sensor == "sprintir":
        emulator.receive(b"M 2\r\n")  # only the unfiltered field
    emulator.send([])
    segments = [Segment("breathing", 15), Segment("apnea", 40)]
    co2_mmhg = simulate(segments, rate_hz=emulator.RATE_HZ).co2_mmhg
    return [emulator.send([round(100 * value)]) for value in co2_mmhg]


@pytest.fixture
def get_alarm_time_s(tmp_path):
    """Provide a function that replays frames as a capture, and returns the time of `apnea`."""

    def replay_frames(sensor, frames):
        path = tmp_path / "case.bin"
        path.write_bytes(b"".join(frames))
        events = replay(path, sensor=sensor)
        return next(event["t"] for event in events if event.get("name") == "apnea")

    return replay_frames


@pytest.mark.parametrize("sensor", ["capnostat", "masimo", "capnostream"])
def test_duplicate_frames_take_no_time(get_alarm_time_s, sensor):
    frames = encode_apnea_frames(sensor)
    frames[9::10] = [frame + frame for frame in frames[9::10]]
    assert get_alarm_time_s(sensor, frames) == EXPECTED_ALARM_TIME_S


@pytest.mark.parametrize("sensor", ["capnostat", "masimo", "capnostream"])
def test_stuck_counter_does_not_stop_time(get_alarm_time_s, sensor):
    frames = encode_apnea_frames(sensor)
    middle = len(frames) // 2
    stuck_frames = frames[:middle] + [frames[middle]] * middle
    assert get_alarm_time_s(sensor, stuck_frames) == EXPECTED_ALARM_TIME_S


def test_corrupt_sprintir_lines_keep_their_duration(get_alarm_time_s):
    frames = encode_apnea_frames("sprintir")
    frames[400:600] = [b"\x55" * len(frame) for frame in frames[400:600]]
    assert get_alarm_time_s("sprintir", frames) == EXPECTED_ALARM_TIME_S


def test_capnostat_capture_requires_mmhg(get_alarm_time_s):
    mmhg_response = bytes.fromhex("84 03 07 00 72")
    kpa_response = bytes.fromhex("84 03 07 01 71")
    frames = encode_apnea_frames("capnostat")
    assert get_alarm_time_s("capnostat", [mmhg_response, *frames]) == EXPECTED_ALARM_TIME_S
    with pytest.raises(InputError, match="kPa or percent"):
        get_alarm_time_s("capnostat", [kpa_response, *frames])


def test_sprintir_capture_requires_unfiltered_field(get_alarm_time_s):
    with pytest.raises(InputError, match="M 6"):
        get_alarm_time_s("sprintir", [b" Z 00040\r\n"] * 100)


def test_capture_of_other_sensor_names_it(get_alarm_time_s):
    with pytest.raises(InputError, match="--sensor masimo"):
        get_alarm_time_s("capnostat", encode_apnea_frames("masimo"))
