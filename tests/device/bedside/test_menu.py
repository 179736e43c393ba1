"""The entry menu, operated through the button and the screen's pixels."""

import random

from capnoguard.rig.targets.faults import Fault

APNEA = {"kind": "apnea"}


def test_menu_enters_full_model_inputs(panel):
    assert panel.select_items("AGE", "70-79", "72")["detail"] == "AGE 72"
    panel.select_items("SLEEP APNEA", "YES")
    screen = panel.select_items("MIDAZOLAM", "0.5 MG")
    assert (screen["detail"], screen["choice"]) == ("MIDAZOLAM 0.5 MG", "DONE")
    panel.select_items("FENTANYL", "50 UG")
    assert [(dose["midazolam_mg"], dose["fentanyl_ug"]) for dose in panel.get_events("dose")] == [
        (0.5, 0),
        (0, 50),
    ]
    assert [panel.get_events("patient")[-1][key] for key in ("age_years", "sleep_apnea")] == [
        72,
        "yes",
    ]
    panel.run_for(5)
    screen = panel.run_for(17, patient=APNEA)
    (prediction,) = panel.get_events("prediction")
    assert prediction["model"] == "full"
    assert abs(screen["risk_percent"] - 100 * prediction["probability"]) <= 0.501


def test_menu_withdraws_any_dose(panel):
    panel.run_for(1, command="dose id=7 midazolam_mg=1.5 fentanyl_ug=20 ago_s=180")
    panel.select_items("PROPOFOL", "20 MG")
    screen = panel.select_items("WITHDRAW")
    assert (screen["detail"], screen["choice"]) == ("PROPOFOL 0 MIN AGO", "20 MG")
    assert panel.select_items("20 UG +")["detail"] == "FENTANYL 3 MIN AGO"
    panel.select_items("WITHDRAW", "20 MG")
    assert [event["id"] for event in panel.get_events("withdrawn")] == [
        dose["id"] for dose in panel.get_events("dose")
    ]


def test_rejected_command_is_displayed(panel):
    panel.select_items("FENTANYL", "25 UG", "WITHDRAW")
    panel.run_for(0.5, command="new_patient")
    assert panel.press_button(1.2)["choice"] == "REFUSED"


def test_cancel_and_timeout_enter_nothing(panel):
    assert panel.select_items("MIDAZOLAM", "CANCEL")["choice"] == ""
    panel.select_items("MIDAZOLAM")
    assert panel.run_for(10)["choice"] == ""
    assert not panel.get_events("dose")


def test_stuck_or_bouncing_button_enters_nothing(panel):
    panel.select_items("MIDAZOLAM")
    panel.press_button(6)
    panel.run_for(10)
    for _ in range(4):
        panel.press_button(2)
    rng = random.Random(1)
    panel.run_for(
        30,
        *(Fault("entry_button", step / 20, 0.05) for step in range(600) if rng.random() < 0.4),
    )
    assert not panel.get_events("dose") + panel.get_events("patient")


def test_bounce_does_not_split_hold(panel):
    panel.press_button(0.1)
    assert (
        panel.run_for(3, Fault("entry_button", 0, 1.2), Fault("entry_button", 1.24, 1.2))["choice"]
        == "0.5 MG"
    )
    assert not panel.get_events("dose")


def test_unresponsive_screen_disables_menu(panel):
    panel.select_items("MIDAZOLAM")
    panel.run_for(3, Fault("screen_stuck", 0))
    panel.press_button(1.2, Fault("screen_stuck", 0))
    assert not panel.get_events("dose")


def test_new_alarm_closes_menu_and_keeps_headline(panel):
    panel.run_for(12, command="set policy=fixed fixed_s=15", patient=APNEA)
    presses = (Fault("entry_button", at_s, 0.1) for at_s in (0, 6))
    panel.run_for(7, *presses, patient=APNEA)
    screen = [
        (event["headline"], event["detail"], event["choice"])
        for event in panel.get_events("screen")
    ]
    assert screen.index(("MONITORING", "TAP: NEXT HOLD: OK", "MIDAZOLAM")) < screen.index(
        ("EARLY APNEA", "APNEA MAY GO ON", "")
    )
    assert screen[-1] == ("EARLY APNEA", "TAP: NEXT HOLD: OK", "MIDAZOLAM")


def test_menu_confirms_patient_after_standby(panel):
    panel.run_for(12, command="standby", patient=APNEA)
    screen = panel.run_for(10)
    assert (screen["headline"], screen["detail"]) == ("MONITORING", "SAME PATIENT?")
    panel.select_items("SAME PERSON", "YES")
    assert panel.get_events("command")[-1]["line"] == "same_patient"
    assert panel.run_for(3)["headline"] == ""


def test_child_age_shows_notice_and_no_risk(panel):
    panel.select_items("AGE", "0-9", "3")
    screen = panel.run_for(3)
    assert (screen["headline"], screen["detail"]) == ("NOT SCORED", "BY AGE: 15 S TIMER")
    screen = panel.run_for(17, patient=APNEA)
    assert (screen["headline"], screen["risk_percent"]) == ("EARLY APNEA", None)


def test_menu_accepts_weak_breaths(panel):
    weak_breathing = {"kind": "breathing", "etco2_mmhg": 10}
    assert panel.run_for(35, patient=weak_breathing)["headline"] == "WEAK BREATH"
    panel.set_patient(weak_breathing)
    assert panel.select_items("ACCEPT")["detail"] == "WEAK BREATHS REAL?"
    assert panel.get_events("alarm")[-1]["active"]
    assert panel.select_items("YES")["choice"] == "DONE"
    assert panel.get_events("command")[-1]["line"] == "accept_breaths"
    assert panel.run_for(70)["headline"] == ""


def test_end_case_prompts(panel):
    screen = panel.run_for(5, Fault("button", 0, 3.5))
    assert (screen["choice"], screen["detail"]) == ("END CASE?", "HOLD AGAIN TO END")
    assert panel.run_for(10)["choice"] == ""
    screen = panel.run_for(9, Fault("button", 0, 3.5), Fault("button", 5, 5))
    assert (screen["choice"], screen["detail"]) == ("END CASE", "RELEASE TO END CASE")
    assert panel.run_for(1, patient=APNEA)["headline"] == "STANDBY"
