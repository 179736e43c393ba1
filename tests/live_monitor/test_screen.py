import re

import pytest


def test_screen_shows_breathing_then_apnea(monitor):
    monitor.run_until(16)
    assert re.search(r"(?s)No alarm.*EtCO2  3[78] mmHg +Rate  1[0-4] /min.*⣿", monitor.get_screen())
    monitor.run_until(46)
    monitor.press_keys(" ")
    monitor.run_until(47.2)
    for text in ("HIGH: APNEA", "EtCO2  --", "breath  32 s", "Audio paused", "% (capnogram)"):
        assert text in monitor.get_screen()
    for width, height in ((80, 24), (40, 10), (10, 6), (200, 60)):
        lines = monitor.get_screen(width, height).splitlines()
        assert len(lines) == height
        assert max(map(len, lines)) == width
        assert "HIGH" in lines[1]


@pytest.mark.parametrize(
    ("line", "reason_end"),
    [("set volume=3", "rate_high_bpm, rate_low_bpm, sensor"), ("set é", "_=.+-:")],
)
def test_rejection_reason_is_not_truncated(monitor, line, reason_end):
    monitor.run_until(1)
    monitor.press_keys(f":{line}\r")
    monitor.run_until(2)
    assert f"REJECTED: {line}" in monitor.get_unwrapped_screen()
    assert reason_end in monitor.get_unwrapped_screen()
    assert monitor.client.pending_commands == []


@pytest.mark.parametrize("keys", ["?", "help\r", ":HELP\r"])
def test_help_keeps_banner_visible(monitor, keys):
    monitor.run_until(1)
    monitor.press_keys(keys)
    for text in (
        "Waiting for the first breath",
        "withdraw a dose",
        "accept weak breaths",
        "gas ph=7.31",
        "q quit",
    ):
        assert text in monitor.get_unwrapped_screen()
    assert monitor.client.pending_commands == []


def test_advisory_is_labelled_and_hidden_after_model_fault(monitor):
    monitor.run_until(2)
    monitor.connection.should_drop = lambda event: True
    advisory = {"t": 2.0, "event": "paco2", "paco2_mmhg": 41.2, "simulated": True}
    monitor.connection.injected_events = [advisory]
    monitor.run_until(2.1)
    assert "Advisory SIMULATED paco2: paco2_mmhg=41.2" in monitor.get_screen()

    fault = {"name": "model_fault", "priority": "low", "cause": "advisory"}
    monitor.connection.injected_events = [monitor.client.status | {"t": 2.1, "alarms": [fault]}]
    monitor.run_until(2.2)
    assert "LOW: MODEL FAULT (advisory)" in monitor.get_screen()
    assert "41.2" not in monitor.get_screen()


def test_device_text_is_sanitized_and_invalid_events_are_ignored(monitor):
    monitor.run_until(2)
    monitor.connection.injected_events = [
        {"t": 2.0, "event": "unknown", "text": "[red]\x1b[2J"},
        {"t": 2.0, "event": "wave", "index": 0, "period_ms": 10, "co2_mmhg": ["corrupt"]},
        {"t": 2.0, "event": "dose", "id": 1, "fentanyl_ug": "corrupt"},
        {"event": "status"},
    ]
    monitor.run_until(2.1)
    assert "[red]?[2J" in monitor.get_screen()
    assert monitor.client.doses == []
