"""The rig's board target and `monitor`, connected through serial ports to the mock board."""

import shutil

import pytest

# Imported before the board is created, so that its simulated clock replaces theirs.
import capnoguard.rig.targets.serial_board  # noqa: F401
from capnoguard.data.device_log import read_log
from capnoguard.data.recordings import read_recording
from capnoguard.errors import InputError
from capnoguard.live_monitor.command import monitor
from capnoguard.rig.replay import replay
from capnoguard.rig.scenarios.loading import load_scenario
from capnoguard.rig.scenarios.runner import run_scenario
from capnoguard.rig.targets import open_target
from capnoguard.rig.targets.target import FirmwareConfig
from hil_tests.board.helpers import BREATHING, create_sensor, get_status

pytestmark = pytest.mark.slow
SCENARIO = """
sensor = "capnostat"
patient = [{ kind = "breathing", duration_s = 10 }, { kind = "apnea", duration_s = 12 }]
console = [{ at_s = 1, send = "set apnea_s=10" }]
expect = [
  { event = "breath", count = 2, etco2_mmhg = [36, 40] },
  { name = "apnea", between_s = [19.5, 21] },
]
"""


def select_events(events, *event_names):
    return [event for event in events if event["event"] in event_names]


def test_board_target_matches_emulated_target(create_board, tmp_path):
    (tmp_path / "short.toml").write_text(SCENARIO)
    scenario = load_scenario(tmp_path / "short.toml")
    board = create_board(uart_buffer_bytes=256)
    board_outcome = run_scenario(scenario, board.sensor_port, console_port=board.port)
    assert board.time_ms > 22_000  # the rig paced the waveform
    assert board_outcome.failures == []

    actual = select_events((event for _, event in board_outcome.events), "breath", "alarm")
    expected = select_events(
        (event for _, event in run_scenario(scenario).events), "breath", "alarm"
    )
    assert [event.get("name") for event in actual] == [event.get("name") for event in expected]
    expected_times_s = [event["t"] for event in expected]
    assert [event["t"] for event in actual] == pytest.approx(expected_times_s, abs=0.5)
    assert get_status(board)["state"] == "standby"
    assert b"capnoguard-settings" not in board.journal_path.read_bytes()


def test_board_target_rejects_device_with_patient(create_board):
    board = create_board(sensor=create_sensor(BREATHING))
    board.run_until(8)
    with pytest.raises(InputError, match="monitoring a patient"):
        open_target(board.sensor_port, FirmwareConfig({}), board.port)
    assert get_status(board)["state"] == "monitoring"
    assert board.boot_count == 1


def test_board_target_requires_console_port(create_board, command):
    exit_status, _, error = command(
        "hil", "capnostat_apnea", "--target", create_board().sensor_port
    )
    assert exit_status == 2
    assert "--console" in error


def test_monitor_reconnects_and_writes_without_buffering(create_board, tmp_path):
    board = create_board(sensor=create_sensor(BREATHING))
    breaths = []

    def handle_event(event):
        if event["event"] != "breath":
            return
        breaths.append(event)
        if len(breaths) == 1:
            board.power_off()
            board.power_on()
        elif len(breaths) == 4:
            # The copy holds what would remain if the process were killed now.
            shutil.copytree(tmp_path / "live", tmp_path / "killed")
            raise KeyboardInterrupt

    monitor(tmp_path / "live" / "case", port=board.port, seconds=60, on_event=handle_event)

    first_log = [event for _, event in read_log(tmp_path / "killed" / "case.jsonl")]
    assert len(select_events(first_log, "breath")) == 1
    second_log = [event for _, event in read_log(tmp_path / "killed" / "case-2.jsonl")]
    times_s = [event["t"] for event in second_log]
    assert times_s == sorted(times_s)
    logged_breaths = select_events(second_log, "breath")
    assert logged_breaths[-1]["etco2_mmhg"] == breaths[-1]["etco2_mmhg"]

    waveform_path = tmp_path / "killed" / "case-2.csv"
    recording = read_recording(waveform_path)
    assert len(recording.co2_mmhg) / recording.rate_hz > logged_breaths[-1]["t"] - 1
    replayed_onsets_s = [
        event["onset_s"] for event in select_events(replay(waveform_path), "breath")
    ]
    assert pytest.approx(logged_breaths[-2]["onset_s"], abs=0.2) in replayed_onsets_s
