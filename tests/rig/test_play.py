import pytest

from capno.settings import SENSORS
from capnoguard.rig.emulators import open_emulator
from capnoguard.rig.play import play
from capnoguard.rig.replay import replay
from capnoguard.rig.scenarios.loading import make_scenario
from capnoguard.rig.scenarios.runner import run_scenario
from capnoguard.rig.simulator import Segment


def filter_alarms(events):
    return [event for event in events if event["event"] == "alarm"]


@pytest.mark.parametrize("sensor", SENSORS)
def test_captured_playback_reproduces_alarms(open_pty, on_cycle, tmp_path, sensor):
    scenario = make_scenario(
        {
            "patient": [Segment("breathing", 8, rate_bpm=20), Segment("apnea", 13)],
            "fault": [{"kind": "invalid_samples", "at_s": 18.6}],
            "sensor": sensor,
            "policy": "fixed:10",
        }
    )
    pty = open_pty()
    capture = bytearray()
    on_cycle(lambda _: capture.extend(pty.read_available()))
    result = play(scenario, pty.port)
    assert result.duration_s == 21
    capture += pty.read_exactly(result.sent_bytes - len(capture))
    (tmp_path / "capture.bin").write_bytes(capture)

    expected = filter_alarms(event for _, event in run_scenario(scenario).events)
    assert [alarm["name"] for alarm in expected[:2]] == ["apnea_predicted", "sensor_fault"]
    actual = filter_alarms(replay(tmp_path / "capture.bin", sensor=sensor, policy="fixed:10"))
    assert actual == [alarm | {"t": pytest.approx(alarm["t"], abs=0.11)} for alarm in expected]


def test_play_waits_for_commands_and_responds(open_pty, on_cycle, tmp_path):
    rows = "".join(f"{index / 100},20.67\n" for index in range(50))
    (tmp_path / "flat.csv").write_text("time_s,co2_mmhg\n" + rows)
    pty = open_pty()

    def send_commands(cycle):
        if cycle == 400:  # later than any timeout that applies without `wait`
            assert pty.read_available() == b""
            pty.write(bytes.fromhex("C9 01 36  84 02 05 75  84 02 63 17  80 02 00 7E"))

    on_cycle(send_commands)
    result = play(tmp_path / "flat.csv", pty.port, wait=True)
    data = pty.read_exactly(result.sent_bytes)
    responses = bytes.fromhex("C9 01 36  84 03 05 0A 6A  84 02 00 7A")
    frames = [frame[0] for frame in open_emulator("capnostat").FRAME.finditer(data)]
    assert data == responses + b"".join(frames)
    assert [frame[3:5] for frame in frames] == [b"\x17\x7b"] * 50
    assert result.received_bytes == 15


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["plain_apnea"], "tty0"),
        (["absent.csv"], "absent.csv"),
        (["absent"], "absent: no such file or bundled scenario"),
        (["plain_apnea", "--sensor", "s8"], "'s8'"),
        (["plain_apnea", "--unit", "kPa"], "unit applies only to a recording"),
        (["plain_apnea", "--baud", "300"], "baud=300"),
        (["wrong_unit", "--sensor", "masimo"], "masimo does not support the fault wrong_unit"),
    ],
)
def test_invalid_input_reports_cause(command, tmp_path, arguments, cause):
    status, output, errors = command("play", *arguments, "--port", tmp_path / "tty0")
    assert (status, output, len(errors.splitlines())) == (2, "", 1)
    assert cause in errors
