"""The detector, and the firmware around it, on real capnograms."""

import numpy as np
import pytest

from benchmarks.alarm_burden import (
    find_alarms,
    measure_burden,
    replay_capnogram,
    select_cases_without_gap,
)
from benchmarks.breaths import (
    EXTENDED_HOLD_S,
    count_split_holds,
    detect_by_threshold,
    make_detector,
    score_detector,
    train_held_out_models,
)
from capno.scoring.breath_model import BreathModel
from capnoguard.breath_model.awake import LEAD_IN_S
from capnoguard.breath_model.capnobase import extract_oscillations, read_cases
from capnoguard.breath_model.examples import extract_training_rows
from capnoguard.breath_model.training import read_training_data
from capnoguard.data.breaths import find_breaths
from capnoguard.rig.replay import replay
from capnoguard.rig.simulator import Segment, simulate

BEST_PEER_ERROR_COUNT = 229  # NeuroKit2's, timed at half amplitude, from benchmarks/breaths.py


@pytest.fixture(scope="module")
def data(real_data):
    return read_training_data(real_data)


@pytest.fixture(scope="module")
def cases(data):
    return list(data.capnobase_cases.values())


@pytest.mark.slow
def test_accuracy_on_held_out_patients(data, cases):
    select_model = train_held_out_models(data)
    detector = make_detector(select_model)
    score = score_detector(detector, cases)
    assert score.pause_count == 38
    assert score.error_count <= 195
    assert score.split_pause_count <= 1
    assert score.false_pause_count <= 6
    assert count_split_holds(detector, data.breath_holds) <= 1
    assert count_split_holds(detector, data.breath_holds, EXTENDED_HOLD_S) <= 1
    score_at_20_hz = score_detector(make_detector(select_model, 20), cases)
    assert score_at_20_hz.error_count < BEST_PEER_ERROR_COUNT
    assert score_at_20_hz.split_pause_count <= 2


def test_classifier_improves_on_rules_alone(cases):
    rules_score = score_detector(make_detector(lambda _: BreathModel(None)), cases)
    bundled_score = score_detector(make_detector(), cases)
    assert rules_score.error_count < BEST_PEER_ERROR_COUNT
    assert bundled_score.error_count <= 195
    assert bundled_score.false_count < rules_score.false_count
    assert bundled_score.split_pause_count < rules_score.split_pause_count


def test_scoring_reproduces_known_threshold_result(real_data):
    score = score_detector(detect_by_threshold, read_cases(real_data, ("capnobase",)).values())
    assert (score.missed_count, score.false_count, score.pause_count) == (150, 51, 20)


@pytest.mark.slow
@pytest.mark.parametrize(("peak_mmhg", "min_fraction"), [(15, 0.99), (8, 0.95)])
def test_detects_diluted_real_breaths(cases, peak_mmhg, min_fraction):
    diluted_cases = []
    for case in cases:
        if score_detector(make_detector(), [case]).error_count == 0:
            gain = peak_mmhg / np.percentile(case.co2_mmhg, 95)
            diluted_cases.append(case._replace(co2_mmhg=gain * case.co2_mmhg))
    score = score_detector(make_detector(), diluted_cases)
    assert score.hit_count > 1500 * min_fraction
    assert score.error_count < (1 - min_fraction) * score.hit_count


@pytest.mark.slow
@pytest.mark.parametrize(
    ("peak_mmhg", "max_alarms_per_hour"), [(None, 3.75), (25, 1.71), (15, 3), (10, 6)]
)
def test_alarm_burden(cases, peak_mmhg, max_alarms_per_hour):
    selected = select_cases_without_gap(cases)
    assert len(selected) == 88
    assert measure_burden(selected, peak_mmhg).alarms_per_hour.total() <= max_alarms_per_hour


def test_detects_first_breath_of_excerpt(cases):
    selected = select_cases_without_gap(cases)
    missed_count = 0
    for case in selected:
        previous, label = np.rint(case.labels_s[3:5] * 100).astype(int)
        middle = (previous + label) // 2
        trough = middle + np.argmin(case.co2_mmhg[middle : label + 1])
        excerpt = np.pad(case.co2_mmhg[trough : trough + 2000], (30, 0), "edge")
        first_onset_s = find_breaths(excerpt, 100)[0].onset_s
        missed_count += first_onset_s > (30 + label - trough) / 100 + 0.75
    assert missed_count <= 2


def test_breath_holds_are_not_split(data):
    assert len(data.breath_holds) == 12
    assert count_split_holds(make_detector(), data.breath_holds) <= 1


def test_extended_breath_hold_raises_lasting_apnea(data):
    for hold in data.breath_holds:
        alarms = find_alarms(hold.extend_washout(EXTENDED_HOLD_S).co2_mmhg)
        (alarm,) = (alarm for alarm in alarms if alarm.name == "apnea")
        assert alarm.start_s <= LEAD_IN_S + 35
        assert alarm.end_s == LEAD_IN_S + EXTENDED_HOLD_S


def test_speech_and_slow_sensor_raise_no_breathing_alarm(data):
    for case in data.awake_cases:
        events = replay_capnogram(case.co2_mmhg)
        names = {event["name"] for event in events if event["event"] == "alarm"}
        assert not names & {"apnea", "no_breath_yet", "weak_breaths"}, case.patient
        breath_count = sum(event["event"] == "breath" for event in events)
        assert breath_count == pytest.approx(len(case.labels_s), rel=0.2)


def test_training_rows_label_each_breath_once(data):
    case = data.breath_holds[0].extend_washout(EXTENDED_HOLD_S)
    rows = extract_training_rows(case)
    has_fallen = rows[:, 0] == 1
    assert rows[has_fallen, -1].sum() == pytest.approx(len(case.labels_s), abs=1)


def test_rejects_looped_real_oscillation_on_raised_baseline(cases):
    oscillations = []
    for case in cases:
        oscillations += [
            oscillation
            for oscillation in extract_oscillations(case)
            if oscillation.co2_mmhg.min() > np.ptp(oscillation.co2_mmhg) / 3
        ]
    assert len(oscillations) >= 8
    assert max(np.ptp(oscillation.co2_mmhg) for oscillation in oscillations) > 14
    for beats_mmhg, etco2_mmhg in oscillations:
        patient = simulate(
            [Segment("breathing", 20, etco2_mmhg=etco2_mmhg), Segment("frozen", 0.1)]
        )
        co2_mmhg = np.append(patient.co2_mmhg, np.resize(beats_mmhg, 12000))
        for model in (None, BreathModel(None)):
            assert find_breaths(co2_mmhg, 100, model)[-1].onset_s < 20


def test_inspired_co2_raises_rebreathing_and_not_apnea(real_data):
    events = replay(real_data / "other-capnograms/oxford_cvr.csv.gz")
    starts = [event for event in events if event["event"] == "alarm" and event["active"]]
    first_s, second_s = (event["t"] for event in starts if event["name"] == "rebreathing")
    assert 510 < first_s < 560
    assert 750 < second_s < 800
    assert not any(event["name"] == "apnea" for event in starts)


def test_detects_breaths_of_capnostat_capture(real_data):
    capture = np.fromfile(real_data / "capnostat" / "breathing.bin", np.uint8).astype(int)
    starts = np.flatnonzero(capture == 0x80)
    breaths = find_breaths((capture[starts + 3] * 128 + capture[starts + 4] - 1000) / 100, 100)
    onsets_s = [breath.onset_s for breath in breaths]
    assert onsets_s == pytest.approx([0, 4.2, 8.5, 12.8, 17.5], abs=0.15)
    assert all(2800 < breath.measures.etco2_cmmhg < 3010 for breath in breaths)
