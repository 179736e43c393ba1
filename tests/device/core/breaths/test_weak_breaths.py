"""The reference breath, and which breaths are weak."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from capno.scoring.breath_model import BreathModel
from capnoguard.data.breaths import BreathRecorder, find_breaths
from capnoguard.rig.simulator import Segment, simulate


def play_segment(recorder, *arguments, **keywords):
    """Play a segment and 1 s of baseline, and return `is_weak` for each of its breaths."""
    recorder.breaths.clear()
    patient = simulate([Segment(*arguments, **keywords), Segment("apnea", 1)])
    recorder.process_capnogram(patient.co2_mmhg)
    assert recorder.breaths
    return [breath.is_weak for breath in recorder.breaths]


@pytest.fixture
def recorder():
    return BreathRecorder(10, BreathModel(None))


@pytest.mark.parametrize("seed", range(40))
def test_regular_diluted_breaths_are_not_weak(seed):
    rng = np.random.default_rng(seed)
    disturbances = {"variability": rng.uniform(0, 0.1), "noise_mmhg": rng.uniform(0, 0.5)}
    breathing = Segment("breathing", 60, rng.uniform(6, 34), rng.uniform(9, 20), **disturbances)
    co2_mmhg, exhalations = simulate([breathing], seed)
    rate_hz = (20, 100)[seed % 2]
    co2_mmhg = gaussian_filter1d(co2_mmhg, rng.uniform(1, 15))[:: 100 // rate_hz]
    breaths = find_breaths(co2_mmhg, rate_hz)
    assert len(breaths) >= len(exhalations) - 2
    assert not any(breath.is_weak for breath in breaths[2:])


@pytest.mark.parametrize(
    ("first", "second", "is_weak"),
    [
        ((12, 38), (12, 11), True),
        ((12, 38), (12, 16), False),
        ((12, 38), (50, 22), True),
        ((12, 38), (50, 36), False),
        ((12, 14), (50, 14), True),
        ((8, 14), (26, 14), False),
        ((26, 14), (8, 14), False),
    ],
)
def test_change_of_rate_and_amplitude(recorder, first, second, is_weak):
    play_segment(recorder, "breathing", 40, *first)
    assert set(play_segment(recorder, "breathing", 120, *second)[1:]) == {is_weak}


def test_gradual_tachypnea_of_diluted_breaths_is_not_weak():
    segments = [Segment("breathing", 15, rate_bpm, 13) for rate_bpm in range(16, 60, 4)]
    breaths = find_breaths(simulate(segments).co2_mmhg, 100)
    assert len(breaths) > 90
    assert not any(breath.is_weak for breath in breaths[1:])


@pytest.mark.parametrize("puff_mmhg", [6, 12, 30])
def test_narrow_pulses_do_not_become_first_reference(recorder, puff_mmhg):
    assert all(play_segment(recorder, "apnea", 300, puffs_per_min=12, puff_mmhg=puff_mmhg))
    assert not recorder.detector.reference.is_known


def test_weak_breath_is_reported_when_complete():
    segments = [Segment("breathing", 30), Segment("breathing", 30, etco2_mmhg=10)]
    breaths = find_breaths(simulate(segments).co2_mmhg, 100)
    weak_breaths = [breath for breath in breaths if breath.is_weak]
    assert len(weak_breaths) == 6
    assert all(breath.confirmed_s > breath.end_s for breath in weak_breaths)


@pytest.mark.parametrize("rate_bpm", [8, 20, 35])
def test_accept_recent_makes_weak_breaths_the_reference(recorder, rate_bpm):
    play_segment(recorder, "breathing", 30)
    assert all(play_segment(recorder, "breathing", 30, rate_bpm, 10))
    assert recorder.detector.reference.accept_recent()
    assert recorder.detector.reference.amplitude_cmmhg == pytest.approx(1000, abs=60)
    assert not any(play_segment(recorder, "breathing", 30, rate_bpm, 10)[1:])


@pytest.mark.parametrize("heart_bpm", [45, 55, 70])
def test_accept_recent_rejects_cardiac_band(recorder, heart_bpm):
    play_segment(recorder, "breathing", 30, etco2_mmhg=20)
    reference = recorder.detector.reference
    amplitude_cmmhg = reference.amplitude_cmmhg
    assert all(play_segment(recorder, "apnea", 30, ripple_mmhg=11, heart_bpm=heart_bpm))
    assert not reference.accept_recent()
    assert reference.amplitude_cmmhg == amplitude_cmmhg
    assert all(play_segment(recorder, "apnea", 30, ripple_mmhg=11, heart_bpm=heart_bpm))


def test_restored_reference_has_amplitude_but_no_rate(recorder):
    recorder.detector.reference.restore(4500)
    assert all(play_segment(recorder, "breathing", 30, 12, 12))
    recorder.detector.reference.restore(1600)
    assert not any(play_segment(recorder, "breathing", 30, 45, 16)[1:])
