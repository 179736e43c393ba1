import numpy as np
import pytest

from capno.console.reports import PROTOCOL_VERSION
from capnoguard.data.recordings import read_recording
from capnoguard.errors import InputError
from capnoguard.live_monitor.emulated_device import EmulatedDevice
from tests.live_monitor.recording import MonitorHarness


def disconnect_until(monitor, time_s):
    monitor.connection.is_connected = False
    monitor.run_until(time_s)
    monitor.connection.is_connected = True


def test_disconnection_blanks_readings_and_leaves_gap(monitor, tmp_path):
    monitor.run_until(11)
    disconnect_until(monitor, 14)
    assert "NO CONNECTION" in monitor.get_screen()
    assert "38" not in monitor.get_screen()
    monitor.run_until(46)
    assert "HIGH: APNEA" in monitor.get_screen()
    co2_mmhg = read_recording(tmp_path / "case.csv").co2_mmhg
    assert len(co2_mmhg) == pytest.approx(4600, abs=60)
    assert 300 <= np.isnan(co2_mmhg).sum() <= 400


def test_silent_device_is_reported_as_disconnected(monitor):
    monitor.run_until(11)
    monitor.connection.should_drop = lambda event: True
    monitor.run_until(13.2)
    assert "NO CONNECTION" in monitor.get_screen()


def test_alarm_during_disconnection_is_recovered_once(monitor):
    monitor.run_until(42)
    disconnect_until(monitor, 47)
    monitor.run_until(49)
    disconnect_until(monitor, 50)
    monitor.run_until(52)
    recovered = monitor.get_logged_events("earlier_alarm")
    [apnea] = [event for event in recovered if event["name"] == "apnea"]
    assert apnea["t"] - apnea["ago_s"] == pytest.approx(45, abs=1)


def test_newer_protocol_is_rejected(monitor):
    monitor.run_until(1)
    newer_version = PROTOCOL_VERSION + 1
    monitor.connection.injected_events = [monitor.client.status | {"protocol": newer_version}]
    with pytest.raises(InputError, match=f"protocol {newer_version}"):
        monitor.run_until(2)


@pytest.mark.parametrize("dropped_events", [("ack",), ("ack", "dose")])
def test_dose_is_retried_and_recorded_once(monitor, dropped_events):
    monitor.run_until(2)
    monitor.connection.should_drop = lambda event: event["event"] in dropped_events
    monitor.press_keys("d1.5\r25\r")
    monitor.run_until(5)
    monitor.connection.should_drop = lambda event: False
    monitor.run_until(12)
    assert "Done: dose midazolam_mg=1.5 fentanyl_ug=25" in monitor.get_screen()
    [dose] = monitor.get_logged_events("dose")
    assert (dose["midazolam_mg"], dose["fentanyl_ug"]) == (1.5, 25)
    assert dose["t"] - dose["ago_s"] == pytest.approx(2, abs=1)


def test_only_dose_is_delivered_after_disconnection(monitor):
    monitor.run_until(2)
    monitor.connection.is_connected = False
    monitor.run_until(3)
    monitor.press_keys("sy\r" + "by\r" + "d\r50\r")
    disconnect_until(monitor, 10)
    monitor.run_until(12)
    assert not {"standby", "accept_breaths"}.intersection(monitor.connection.sent_lines)
    assert monitor.client.status["state"] == "monitoring"
    [dose] = monitor.get_logged_events("dose")
    assert dose["fentanyl_ug"] == 50
    assert dose["ago_s"] == pytest.approx(7.5, abs=1)


def test_accept_breaths_shows_rejection_without_weak_breaths(monitor):
    monitor.run_until(11)
    monitor.press_keys("by\r")
    monitor.run_until(12)
    assert monitor.client.message.startswith("REJECTED: accept_breaths")
    assert "weak_breaths" in monitor.client.message


@pytest.mark.parametrize("disconnection_s", [0.1, 1.5, 5])
def test_accept_breaths_is_not_resent_after_reconnection(monitor, disconnection_s):
    monitor.run_until(2)
    monitor.press_keys("by\r")
    monitor.connection.should_drop = lambda event: event.get("command") == "accept_breaths"
    monitor.run_until(2.1)
    disconnect_until(monitor, 2.1 + disconnection_s)
    monitor.run_until(12)
    assert monitor.client.status
    assert monitor.connection.sent_lines.count("accept_breaths") == 1
    assert "NO RESPONSE: accept_breaths" in monitor.get_screen()


@pytest.mark.parametrize("dropped_events", [(), ("ack", "withdrawn")])
def test_withdrawal_is_recorded_once(monitor, dropped_events):
    monitor.press_keys("d2\r\r" + "oprop\r30\r")
    monitor.run_until(3)
    assert "Doses: (1) midazolam 2 mg, (2) propofol 30 mg" in monitor.get_unwrapped_screen()
    monitor.connection.should_drop = lambda event: event["event"] in dropped_events
    monitor.press_keys("w1\r")
    assert "Withdraw midazolam 2 mg?" in monitor.get_unwrapped_screen()
    monitor.press_keys("y\r")
    monitor.run_until(4)
    monitor.connection.should_drop = lambda event: False
    monitor.run_until(8)
    assert "Doses: (1) propofol 30 mg" in monitor.get_unwrapped_screen()
    [withdrawal] = monitor.get_logged_events("withdrawn")
    assert withdrawal["id"] == monitor.get_logged_events("dose")[0]["id"]


def test_dose_entered_while_log_is_read_is_recorded_once(monitor):
    monitor.press_keys("d2\r\r")
    monitor.run_until(5)
    assert [dose["midazolam_mg"] for dose in monitor.get_logged_events("dose")] == [2]


def test_doses_during_disconnection_are_recorded_once(monitor):
    monitor.connection.device.send("dose id=1 fentanyl_ug=25")
    monitor.run_until(3)
    monitor.connection.device.send("dose id=2 propofol_mg=20\nwithdraw id=1")
    disconnect_until(monitor, 9)
    monitor.run_until(13)
    doses = monitor.get_logged_events("dose")
    assert [dose["id"] for dose in doses] == [1, 2]
    assert [dose["t"] - dose["ago_s"] for dose in doses] == pytest.approx([0, 3], abs=1)
    assert [event["id"] for event in monitor.get_logged_events("withdrawn")] == [1]


def test_details_and_doses_before_connection_are_recorded(tmp_path):
    monitor = MonitorHarness(tmp_path / "case", "sedation", start_s=130)
    monitor.run_until(135)
    assert monitor.get_logged_events("patient")[0]["age_years"] == 72
    doses = monitor.get_logged_events("dose")
    assert [(dose["midazolam_mg"], dose["fentanyl_ug"]) for dose in doses] == [(1, 25), (2, 50)]
    assert [dose["t"] - dose["ago_s"] for dose in doses] == pytest.approx([-728, -5], abs=1.5)


def test_new_patient_starts_new_recording(monitor, tmp_path):
    monitor.run_until(1)
    monitor.press_keys("p65\rfemale\r\r\r\r")
    monitor.run_until(5)
    assert "age_years=65 sex=female" in monitor.get_screen()
    monitor.press_keys("ny\r")
    monitor.run_until(12)
    assert "no details" in monitor.get_screen()
    patients = monitor.get_logged_events("patient", "-2.jsonl")
    assert {patient["age_years"] for patient in patients} == {None}
    assert len(read_recording(tmp_path / "case-2.csv").co2_mmhg) == pytest.approx(700, abs=60)


@pytest.mark.parametrize("disconnection_s", [1, 20])
def test_restart_is_reported_and_starts_new_recording(tmp_path, disconnection_s):
    monitor = MonitorHarness(tmp_path / "case", "sedation")
    monitor.run_until(8)
    monitor.connection.device = EmulatedDevice("capnostat_apnea", lambda: monitor.now_s)
    disconnect_until(monitor, 8 + disconnection_s)
    monitor.run_until(12 + disconnection_s)
    for text in ("RESTARTED", "no details", "recording case-2.csv"):
        assert text in monitor.get_screen()
    assert monitor.get_logged_events("patient")[-1]["age_years"] == 72
    assert len(read_recording(tmp_path / "case-2.csv").co2_mmhg) == pytest.approx(350, abs=60)
