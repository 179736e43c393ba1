"""The screen, read from the pixels that its I2C transactions produce."""

from dataclasses import replace

import numpy as np
import pytest

from capno.bedside import labels
from capno.bedside.font import GLYPHS
from capno.bedside.screen import Screen
from capno.bedside.tiles import DISPLAY_ON, INITIALIZATION, Reading, TextLine
from capno.console.names import ALARM_NAMES
from capnoguard.rig.scenarios.loading import load_scenario
from capnoguard.rig.scenarios.runner import run_scenario
from capnoguard.rig.targets.faults import Fault
from capnoguard.rig.targets.screen import ScreenReader, read_pixels
from capnoguard.rig.targets.ssd1306 import Ssd1306

APNEA = {"kind": "apnea"}


def read_tiles(*tiles):
    reader = ScreenReader()
    reader.process_transactions(
        [INITIALIZATION, *(bytes(tile.render()) for tile in tiles), DISPLAY_ON]
    )
    return read_pixels(reader.get_pixels())


def test_every_alarm_has_labels_that_fit():
    assert set(ALARM_NAMES) <= set(labels.ALARMS)
    causes = [(b"SENSOR", cause) for cause in labels.CAUSES.values()]
    alphabet = bytes(GLYPHS)
    letters = [
        (alphabet[start : start + 11], alphabet[start : start + 21]) for start in range(18, 44, 11)
    ]
    headline, detail = TextLine(0, 2), TextLine(2, 1)
    for headline_text, detail_text in [
        *labels.ALARMS.values(),
        *labels.STATES.values(),
        *labels.END_CASE_PROMPTS[1:],
        *causes,
        *letters,
    ]:
        headline.set_text(headline_text, is_inverted=len(detail_text) % 2 == 1)
        detail.set_text(detail_text)
        screen = read_tiles(headline, detail)
        assert (screen["headline"], screen["detail"]) == (
            headline_text.decode(),
            detail_text.decode(),
        )


def test_numbers_are_legible():
    reading = Reading(0, 67, 5)
    for value in [*range(130), 999, 86400]:
        reading.set_value(value, labels.APNEA_DURATION, is_inverted=True)
        assert read_tiles(reading)["apnea_s"] == min(value, 999)


def test_initialization_enables_and_orients_display():
    one_pixel = bytes([0x00, 0x21, 0, 127, 0x22, 0, 7]), b"\x40\x01" + bytes(1023)
    controller = Ssd1306()
    for transaction in (b"\x00\x20\x01", *one_pixel, DISPLAY_ON):
        controller.write(transaction)
    assert not controller.get_pixels().any()
    controller.write(b"\x80\x8d\x80\x14")
    assert np.argwhere(controller.get_pixels()).tolist() == [[63, 127]]
    controller.write(INITIALIZATION)
    assert np.argwhere(controller.get_pixels()).tolist() == [[0, 0]]


def test_capnogram_scale_and_missing_data(panel):
    panel.run_for(
        20, Fault("invalid_samples", 10, 0.9), patient={"kind": "breathing", "etco2_mmhg": 30}
    )
    heights = panel.session.screen.get_pixels()[:40].sum(axis=0)
    assert heights.max() in (20, 21)  # half of the 60 mmHg that 40 rows span
    assert (heights == 1).sum() > 30
    assert (heights == 0).sum() == pytest.approx(5 + 6, abs=1)


def test_sensor_fault_blanks_readings_until_next_breath(panel):
    assert panel.read_screen()["etco2_mmhg"] == 38
    screen = panel.run_for(4, Fault("blocked_line", 0))
    assert (screen["headline"], screen["detail"]) == ("SENSOR", "CHECK SAMPLING LINE")
    assert (screen["etco2_mmhg"], screen["rate_bpm"]) == (None, None)
    screen = panel.run_for(3, patient=APNEA)
    assert (screen["headline"], screen["etco2_mmhg"]) == ("", None)
    assert panel.run_for(11)["etco2_mmhg"] == 38


def test_highest_alarm_keeps_headline_while_details_rotate(panel):
    panel.run_for(32, Fault("unplug", 0))
    panel.events.clear()
    panel.run_for(7, Fault("unplug", 0), command="pause")
    assert {event["headline"] for event in panel.get_events("screen")} == {"APNEA"}
    assert {event["detail"] for event in panel.get_events("screen")} == {
        "NO VALID DATA",
        "SENSOR UNPLUGGED?",
        "SOUND PAUSED",
    }


def test_standby_shows_no_readings(panel):
    screen = panel.run_for(12, command="standby", patient=APNEA)
    assert screen["headline"] == "STANDBY"
    assert [screen[name] for name in ("etco2_mmhg", "rate_bpm", "apnea_s", "risk_percent")] == [
        None
    ] * 4


def test_screen_recovers_from_power_loss(panel):
    panel.session.screen.power_off()
    assert panel.run_for(6)["etco2_mmhg"] == 38


def test_screen_exception_turns_it_off_and_alarms_continue(panel, monkeypatch):
    monkeypatch.setattr(Screen, "update", lambda *_: 1 / 0)
    panel.run_for(31, patient=APNEA)
    assert not panel.session.screen.get_pixels().any()
    assert panel.get_events("alarm")[-1]["name"] == "apnea"
    assert panel.get_events("alarm")[0]["name"] == "screen_fault"


@pytest.mark.parametrize("fault_kind", ["screen_stuck", "screen_unplugged"])
def test_unresponsive_screen_raises_screen_fault(panel, fault_kind):
    panel.run_for(1, Fault(fault_kind, 0, 0.5))
    panel.run_for(3)
    assert panel.get_events("alarm") == []
    panel.run_for(4, Fault(fault_kind, 0))
    panel.run_for(2)
    alarms = panel.get_events("alarm")
    assert {(alarm["name"], alarm["priority"]) for alarm in alarms} == {("screen_fault", "low")}
    assert [alarm["active"] for alarm in alarms] == [True, False]


def test_screen_failure_changes_no_other_alarm():
    def get_alarm_events(has_screen):
        events = run_scenario(replace(load_scenario("screen_apnea"), screen=has_screen)).events
        selected = []
        for time_s, event in events:
            if event["event"] != "screen" and event.get("name") not in ("screen_fault", "cyan"):
                selected.append((time_s, event))
        return selected

    assert get_alarm_events(True) == get_alarm_events(False)
