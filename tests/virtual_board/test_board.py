"""The virtual board without its server, in simulated time."""

import os

import pytest

from capnoguard.board.repl import open_maintenance_repl
from capnoguard.errors import InputError
from capnoguard.live_monitor.device_client import DeviceClient
from capnoguard.live_monitor.recorder import Recorder
from capnoguard.protocol.client import ConsolePort
from capnoguard.rig.replay import replay
from tests.protocol.simulated_clock import SimulatedClock
from tests.virtual_board.harness import CYCLES_PER_S, BoardHarness


@pytest.mark.parametrize(
    ("settings", "expected_rate_bpm", "expected_etco2_mmhg"),
    [
        ({}, 14, 38),
        ({"rate_bpm": 30, "etco2_mmhg": 50}, 30, 50),
        ({"dilution_percent": 50}, 14, 19),
    ],
)
def test_firmware_measures_live_patient(harness, settings, expected_rate_bpm, expected_etco2_mmhg):
    harness.send("patient", **settings)
    harness.run_for(35)
    screen = harness.read_screen()
    assert screen["rate_bpm"] == pytest.approx(expected_rate_bpm, abs=1)
    assert screen["etco2_mmhg"] == pytest.approx(expected_etco2_mmhg, abs=1)
    assert harness.get_state()["alarms"] == {}


def test_apnea_with_ripple_alarms_until_breathing_resumes(harness):
    harness.run_for(12)  # between two exhalations
    harness.send("patient", breathing=False, ripple_mmhg=3)
    harness.run_for(28)
    assert "apnea" not in harness.get_state()["alarms"]
    assert max(harness.get_update()["co2_mmhg"][-2000:]) == pytest.approx(3, abs=0.5)
    harness.run_for(2)
    assert harness.get_state()["alarms"]["apnea"] == "high"
    harness.send("patient", breathing=True)
    harness.run_for(6)
    assert harness.get_state()["alarms"] == {}
    assert "ended apnea" in harness.get_log()


@pytest.mark.parametrize(
    ("kind", "expected_alarm"),
    [
        ("unplug", "sensor_fault"),
        ("noise", "sensor_fault"),
        ("invalid_samples", "sensor_fault"),
        ("screen_stuck", "screen_fault"),
    ],
)
def test_fault_alarms_until_removed(harness, kind, expected_alarm):
    harness.run_for(6)
    harness.send("fault", kind=kind)
    harness.run_for(4)
    assert list(harness.get_state()["alarms"]) == [expected_alarm]
    harness.send("fault", kind="")
    harness.run_for(10)
    assert harness.get_state()["alarms"] == {}


def test_click_shorter_than_a_cycle_reaches_firmware(harness):
    harness.run_for(6)
    harness.send("fault", kind="silence")
    harness.run_for(4)
    harness.send("button", name="main", pressed=True)
    harness.send("button", name="main", pressed=False)
    harness.run_for(1)
    assert "audio_pause active=True" in harness.get_log()
    assert harness.get_state()["held_s"] == {}


def test_power_cycle_removes_port_and_keeps_saved_settings(harness):
    harness.send("command", line="set apnea_s=21")
    harness.send("command", line="save")
    harness.run_for(10)
    harness.send("power", on=False)
    harness.run_for(2)
    state = harness.get_state()
    assert state["outputs"] == []
    assert not any(state["screen"])
    assert not os.path.lexists(harness.board.port.path)

    harness.send("power", on=True)
    harness.run_for(0.1)
    harness.send("command", line="settings")
    harness.run_for(2)
    assert os.path.exists(harness.board.port.path)
    assert harness.get_state()["alarms"]["restart"] == "high"
    assert any(text.startswith("settings apnea_s=21") for text in harness.get_log())


def test_scenario_plays_its_faults_and_commands_and_then_ends(tmp_path):
    scenario_path = tmp_path / "short.toml"
    scenario_path.write_text(
        'sensor = "masimo"\n'
        'patient = [{ kind = "breathing", duration_s = 20, etco2_mmhg = 50 }]\n'
        'fault = [{ kind = "invalid_samples", at_s = 12 }]\n'
        'console = [{ at_s = 2, send = "dose id=1 fentanyl_ug=25" }]\n'
    )
    with BoardHarness(tmp_path, scenario_path) as harness:
        harness.run_for(11)
        assert harness.read_screen()["etco2_mmhg"] == 50
        assert "command line=dose id=1 fentanyl_ug=25" in harness.get_log()
        harness.run_for(2)
        harness.send("fault", kind="")  # must not remove the scenario's fault
        harness.run_for(6)
        assert "sensor_fault" in harness.get_state()["alarms"]
        harness.run_for(15)
        assert "scenario short ended" in harness.get_log()
        assert harness.get_state()["alarms"] == {}
        assert harness.read_screen()["etco2_mmhg"] == 38
        assert "masimo_apnea" in harness.board.scenarios
        assert "capnostat_apnea" not in harness.board.scenarios


def test_monitor_records_through_console_port(harness, tmp_path):
    with ConsolePort(harness.board.port.path) as console:
        client = DeviceClient(console, Recorder(tmp_path / "case"))
        for cycle in range(15 * CYCLES_PER_S):
            harness.board.run_cycle()
            client.poll(cycle / CYCLES_PER_S)
        client.recorder.close()
    assert client.status["etco2_mmhg"] == pytest.approx(38, abs=1)
    assert sum(event["event"] == "breath" for event in replay(tmp_path / "case.csv")) >= 2
    assert not any(text.startswith(("status", "wave", "ack")) for text in harness.get_log())


def test_flash_is_rejected_without_emulated_pico(harness):
    class BoardClock(SimulatedClock):
        def advance(self, max_ms, reading_fd=None):
            harness.board.run_cycle()
            self.host_time_ms += 1000 // CYCLES_PER_S

    with (
        BoardClock(),
        ConsolePort(harness.board.port.path) as console,
        pytest.raises(InputError, match="emulate --target pico"),
        open_maintenance_repl(console),
    ):
        pass


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"control": "patient", "rate_bpm": 0}, "rate_bpm"),
        ({"control": "patient", "rate": 10}, "rate"),
        ({"control": "button", "name": "third", "pressed": True}, "third"),
        ({"control": "fault", "kind": "flood"}, "kind='flood'"),
        ({"control": "scenario", "name": "../case.toml"}, "name='../case.toml'"),
        ({"control": "command", "line": "status\nstandby"}, "line"),
        ({"control": "absent"}, "absent"),
    ],
)
def test_invalid_control_is_rejected(harness, message, cause):
    with pytest.raises(InputError, match=cause):
        harness.board.submit_control(message)


@pytest.mark.slow
def test_micropython_target_shows_screen_and_reads_buttons(tmp_path, tool):
    tool("micropython")
    with BoardHarness(tmp_path, target_name="micropython") as harness:
        harness.run_for(2)
        harness.send("fault", kind="silence")
        harness.run_for(4)
        assert harness.read_screen()["headline"] == "SENSOR"
        assert any(is_on for _, is_on in harness.get_update()["sounder_changes"][-4:])
        harness.send("button", name="main", pressed=True)
        harness.send("button", name="main", pressed=False)
        harness.run_for(1)
        assert "audio_pause active=True" in harness.get_log()
