"""The scenario `whole_morning`, beside a fresh device and through `import logs`."""

from dataclasses import replace

import pytest

from capnoguard.data.patients import PatientDetails
from capnoguard.importers.logs import import_logs
from capnoguard.rig.scenarios.loading import load_scenario
from capnoguard.rig.scenarios.runner import run_scenario
from tests.live_monitor.recording import record_scenario


def test_second_patient_is_alarmed_as_on_fresh_device():
    morning = load_scenario("whole_morning")
    fresh = replace(morning, patient=morning.patient[-3:], fault=[], expect=[])

    def get_alarm_events(scenario, from_s):
        return [
            (
                event.get("name"),
                event.get("active"),
                event.get("inputs"),
                event.get("probability"),
                time_s - from_s,
            )
            for time_s, event in run_scenario(scenario).events
            if event["event"] in ("alarm", "prediction") and time_s > from_s
        ]

    expected = [
        (*fields, pytest.approx(time_s, abs=0.11)) for *fields, time_s in get_alarm_events(fresh, 0)
    ]
    assert len(expected) == 5
    assert (
        get_alarm_events(morning, sum(segment.duration_s for segment in morning.patient[:-3]))
        == expected
    )


def test_recordings_import_as_two_patients(tmp_path):
    assert len(record_scenario("whole_morning", tmp_path / "ward" / "bed")) == 3
    imported = import_logs(tmp_path / "ward", tmp_path / "out")
    assert not imported.failures
    first, second = imported.patients
    assert ([dose.amounts for dose in first.doses], second.doses) == ([{"midazolam_mg": 1}], None)
    assert (first.details, second.details) == (
        PatientDetails(61, sleep_apnea=True),
        PatientDetails(),
    )
    durations_s = [
        [run.duration_s for run in patient.runs if run.state == "apnea"]
        for patient in (first, second)
    ]
    assert durations_s == [[pytest.approx(35, abs=1)], [pytest.approx(33, abs=1)]]
