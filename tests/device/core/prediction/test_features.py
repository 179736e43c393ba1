"""The core's features, computed from dataset records as the trainer does."""

from dataclasses import replace

import numpy as np
import pytest

from capno.core.prediction.doses import DRUG_COUNT, DoseHistory
from capno.core.prediction.features import FEATURE_COUNT
from capno.scoring.drugs import DRUG_NAMES
from capno.scoring.feature_table import FEATURE_NAMES
from capnoguard.data.patients import Dose, PatientDetails, PatientRecord, StateRun
from capnoguard.models.apnea import compact, paper
from capnoguard.models.apnea.cohort import simulate_patients
from capnoguard.models.apnea.events import CENSORED, TOO_SHORT, find_events

RUNS = [
    ("normal", 100),
    ("apnea", 80),
    ("normal", 40),
    ("apnea", 12),
    ("normal", 30),
    ("apnea", 6),
    ("hypoventilation", 32),
    ("apnea", 20),  # from 300 s
    ("normal", 60),
]
DETAILS = PatientDetails(71, True, 26.8, 3, False)


def create_record(states, doses=None, details=DETAILS):
    """Return a patient with consecutive runs of the (state, duration_s) in `states`."""
    runs = []
    start_s = 0
    for state, duration_s in states:
        runs.append(StateRun(start_s, duration_s, state))
        start_s += duration_s
    return PatientRecord(id="p", runs=runs, doses=doses, details=details)


def get_features(patient, row):
    values = find_events([patient]).events.get_feature_values(FEATURE_NAMES)[row]
    return dict(zip(FEATURE_NAMES, values, strict=True))


def test_name_tables_match_core():
    assert (len(DRUG_NAMES), len(FEATURE_NAMES)) == (DRUG_COUNT, FEATURE_COUNT)


def test_worked_example():
    doses = [
        Dose(0, {"midazolam_mg": 2, "fentanyl_ug": 50}),
        Dose(200, {"midazolam_mg": 0.5, "propofol_mg": 12.5}),
        Dose(301, {"midazolam_mg": 9, "fentanyl_ug": 99}),
    ]
    patient = create_record(RUNS, doses)
    assert get_features(patient, 1) == dict.fromkeys(DRUG_NAMES, 0) | {
        "propofol_mg": 12.5,
        "state_runs": 8,
        "previous_state_normal": 0,
        "previous_state_s": 32,
        "apneas": 4,
        "previous_event_s": 80,
        "since_previous_event_s": 120,
        "first_event": 0,
        "typical_apnea_s": (27 + 27 + 60 + 12) / 4,
        "breathing_gap_s": 68,
        "since_first_dose_s": 300,
        "since_last_dose_s": 100,
        "last_dose_at_s": 200,
        "doses": 2,
        "midazolam_mg": 2.5,
        "fentanyl_ug": 50,
        "drug_effect_mg": pytest.approx(4 + 0.5 * 0.75, abs=0.01),
        "age_years": 71,
        "bmi": 26.8,
        "female": 1,
        "sleep_apnea": 0,
        "asa_3_or_more": 1,
    }
    first_apnea = {
        "first_event": 1,
        "previous_event_s": 0,
        "since_previous_event_s": 0,
        "breathing_gap_s": 600,
    }
    assert first_apnea.items() <= get_features(patient, 0).items()


def test_features_ignore_data_after_prediction_time():
    rng = np.random.default_rng(0)
    checked_count = 0
    for patient in simulate_patients(15, seed=0):
        events = find_events([patient]).events
        for row, start_s in enumerate(events.start_s.tolist()):
            duration_s = int(rng.integers(15, 90))
            runs = [run for run in patient.runs if run.start_s < start_s]
            runs.append(StateRun(start_s, duration_s, "apnea"))
            runs.append(StateRun(start_s + duration_s, 9, "bradypnea"))
            doses = [dose for dose in patient.doses if dose.time_s <= start_s + 15]
            doses.append(Dose(start_s + 16, {"midazolam_mg": 5, "fentanyl_ug": 100}))
            changed = find_events([replace(patient, runs=runs, doses=doses)]).events
            assert (changed.encoded_features[row] == events.encoded_features[row]).all()
            checked_count += 1
    assert checked_count > 50


def test_capnogram_inputs_ignore_monitoring_duration():
    earlier_runs = [("normal", 5000), ("hypoventilation", 70), ("unknown", 9), ("bradypnea", 300)]
    names = compact.CAPNOGRAM.inputs
    expected = find_events([create_record(RUNS)]).events.get_feature_values(names)
    actual = find_events([create_record(earlier_runs + RUNS)]).events.get_feature_values(names)
    assert (actual == expected).all()


@pytest.mark.parametrize(
    ("doses", "details", "full_count", "paper_count"),
    [
        ([Dose(0, {"midazolam_mg": 1})], DETAILS, 2, 2),
        ([Dose(0, {"midazolam_mg": 1})], replace(DETAILS, bmi=None), 2, 0),
        ([Dose(0, {"midazolam_mg": 1})], replace(DETAILS, sleep_apnea=None), 0, 0),
        ([Dose(200, {"midazolam_mg": 1})], DETAILS, 1, 1),
        (None, DETAILS, 0, 0),
    ],
)
def test_unknown_inputs_exclude_apnea(doses, details, full_count, paper_count):
    events = find_events([create_record(RUNS, doses, details)]).events
    assert len(events.select_complete(compact.CAPNOGRAM.inputs)) == 2
    assert len(events.select_complete(compact.FULL.inputs)) == full_count
    assert len(events.select_complete(paper.PREDICTORS)) == paper_count


def test_censored_apnea_is_excluded():
    states = [("normal", 50), ("apnea", 29), ("unknown", 5), ("apnea", 20)]
    states += [("normal", 50), ("apnea", 14), ("normal", 50), ("apnea", 30), ("unknown", 5)]
    states += [("normal", 50), ("apnea", 25)]
    cohort = find_events([create_record(states)])
    assert cohort.events.duration_s.tolist() == [30]
    assert cohort.excluded == {CENSORED: 3, TOO_SHORT: 1}
    mean_duration_s = cohort.events.get_feature_values(["typical_apnea_s"])
    assert mean_duration_s == pytest.approx((27 + 27 + 14) / 3, abs=0.1)


def test_doses_are_ordered_by_time():
    doses = DoseHistory(91)
    for time_s in [*range(1000, 100, -10), 2000]:
        doses.add_dose(time_s, time_s, [20000, 500] + [0] * 10)
    given_count = doses.count_doses_until(1500)
    assert given_count == 90
    assert (doses.get_time_s(0), doses.get_time_s(given_count - 1)) == (110, 1000)
    assert [doses.compute_total(drug, given_count) for drug in (0, 1)] == [1_800_000, 45_000]
