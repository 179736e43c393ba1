"""Each rule decides some capnogram alone. Most of these tests run without the classifier."""

from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.breath_rules import LOW_CONFIDENCE_RULES, REJECTION_RULES, disable_rule
from capno.core.breaths.features import FEATURE_COUNT
from capno.scoring.breath_model import FEATURE_NAMES, BreathModel
from capnoguard.data.breaths import find_breaths
from capnoguard.rig.simulator import Segment, simulate

BREATHING = simulate(
    [Segment("breathing", 18, noise_mmhg=0), Segment("apnea", 0.3, noise_mmhg=0)]
).co2_mmhg


def draw_lines(*corners):
    """Return straight lines through the (seconds, mmHg) `corners`, and then 6 s of a constant."""
    times_s, levels_mmhg = zip(*corners, strict=True)
    return np.interp(np.arange(0, times_s[-1] + 6, 0.01), times_s, levels_mmhg)


def make_bump(start_s, amplitude_mmhg, plateau_s=1.5, rise_s=0.3):
    """Return the corners of a trapezoid."""
    times_s = np.cumsum([start_s, rise_s, plateau_s, rise_s])
    return list(zip(times_s, [0, amplitude_mmhg, amplitude_mmhg, 0], strict=True))


def draw_two_bumps(*shape):
    return draw_lines(*make_bump(2, *shape), *make_bump(13, *shape))


def draw_noisy_bump():
    co2_mmhg = draw_lines(*make_bump(3, 30))
    co2_mmhg[300:500:10] = 0
    co2_mmhg[304:500:10] = 0
    return co2_mmhg


def append_to_breathing(co2_mmhg):
    """Prepend BREATHING, whose last downstroke stops at the first value of `co2_mmhg`."""
    return np.concatenate([BREATHING[:1800], BREATHING[1800:].clip(co2_mmhg[0]), co2_mmhg])


def find_breaths_after_breathing(co2_mmhg, model=None):
    breaths = find_breaths(append_to_breathing(co2_mmhg), 100, model or BreathModel(None))
    return [breath for breath in breaths if breath.onset_s > 18]


def make_module(score):
    """Return a model module that passes its boot check, and otherwise calls `score`."""
    return SimpleNamespace(
        FEATURES=FEATURE_NAMES,
        OUTPUT_SCALE=100,
        CHECKS=[((), 7)],
        score=lambda features: score(features) if features else 7,
    )


REJECTED_CAPNOGRAMS = {
    "is_below_minimum_amplitude": draw_lines(*make_bump(3, 3.5)),
    "is_spike": draw_lines(*make_bump(3, 30, 0.1, 0.12), *make_bump(4.8, 30, 0.1, 0.12)),
    "has_impulse_noise": draw_noisy_bump(),
    "is_drift": draw_two_bumps(14, 1, 4),
    "is_cardiogenic_oscillation": np.tile(
        draw_lines((0, 0), (0.3, 9), (0.4, 9), (0.7, 0))[:90], 20
    ),
    "lacks_inspiration": 10 + draw_two_bumps(16, 0.2, 1.5),
    "is_baseline_wander": draw_two_bumps(9, 0.2, 1.5),
    "is_secondary_peak": draw_lines((0, 5), (0.3, 5), (0.9, 26), (1.1, 26), (1.5, 0)),
    "has_atypical_shape": draw_lines(*make_bump(3, 20, 0.5, 2.5)),
    "has_low_quality": draw_lines(*make_bump(12, 15)),
}


@pytest.mark.parametrize("rule", [*REJECTION_RULES, *LOW_CONFIDENCE_RULES])
def test_rule_alone_rejects_capnogram(rule):
    assert not find_breaths_after_breathing(REJECTED_CAPNOGRAMS[rule])
    with disable_rule(rule):
        assert find_breaths_after_breathing(REJECTED_CAPNOGRAMS[rule])


@pytest.mark.parametrize(
    "corners",
    [
        make_bump(12, 15),
        make_bump(12, 35, 0.5, 2.5),
        [(12, 0), (12.3, 24), (12.5, 14), (12.8, 25), (13.1, 14), (13.4, 24), (13.8, 0)],
        make_bump(12, 22, 0.3),
    ],
    ids=["small", "slow", "non-monotonic", "weak"],
)
def test_low_confidence_candidate_needs_corroboration(corners):
    assert not find_breaths_after_breathing(draw_lines(*corners))
    repeated = [(time_s + 8, level_mmhg) for time_s, level_mmhg in corners]
    first, second = find_breaths_after_breathing(draw_lines(*corners, *repeated))
    assert second.onset_s - first.onset_s == pytest.approx(8, abs=0.1)
    assert first.confirmed_s == second.confirmed_s


def test_small_candidate_continues_rhythm():
    assert len(find_breaths_after_breathing(draw_lines(*make_bump(2, 15)))) == 1


@pytest.mark.parametrize("second_bump", [make_bump(18, 7), make_bump(40, 15)])
def test_dissimilar_or_distant_candidate_does_not_corroborate(second_bump):
    assert not find_breaths_after_breathing(draw_lines(*make_bump(12, 15), *second_bump))


@pytest.mark.parametrize("apnea_s", [12, 40, 600])
@pytest.mark.parametrize(("obstruction", "max_latency_s"), [(0, 1), (0.5, 1.1), (1, 1.8)])
def test_normal_breath_ends_apnea_promptly(apnea_s, obstruction, max_latency_s):
    breathing = Segment("breathing", 20, obstruction=obstruction)
    patient = simulate([breathing, Segment("apnea", apnea_s, ripple_mmhg=4), breathing])
    breaths = find_breaths(patient.co2_mmhg, 100)
    confirmed_s = min(breath.confirmed_s for breath in breaths if breath.onset_s > 21)
    assert 0 < confirmed_s - 20 - apnea_s < max_latency_s


@pytest.mark.parametrize("shape", [{"hump": 0.4}, {"hump": 0.65}, {"sag": 0.7, "stirred_mmhg": 25}])
@pytest.mark.parametrize("rate_bpm", [6, 10])
def test_peaks_on_downstroke_do_not_double_rate(shape, rate_bpm):
    patient = simulate([Segment("breathing", 120, rate_bpm, 58, **shape)])
    breaths = find_breaths(patient.co2_mmhg, 100)
    onsets_s = [breath.onset_s for breath in breaths]
    assert onsets_s == pytest.approx(patient.exhalations[:, 0], abs=0.3)
    assert all(abs(breath.measures.etco2_cmmhg - 5800) <= 100 for breath in breaths)


def test_rejects_secondary_peak_at_15_bpm():
    patient = simulate([Segment("breathing", 60, 15, 50, hump=0.55)])
    assert len(find_breaths(patient.co2_mmhg, 100)) == len(patient.exhalations)


def test_classifier_can_reject_but_not_accept():
    assert not find_breaths(BREATHING, 100, BreathModel(make_module(lambda _: 0)))
    for co2_mmhg in REJECTED_CAPNOGRAMS.values():
        assert not find_breaths_after_breathing(co2_mmhg, BreathModel(make_module(lambda _: 100)))


@pytest.mark.parametrize(
    "module",
    [None, make_module(lambda _: 1 // 0), make_module(lambda _: -5), make_module(lambda _: "yes")],
    ids=["missing", "raises", "out of range", "not a number"],
)
def test_rules_decide_alone_if_classifier_fails(module):
    model = BreathModel(module)
    assert len(find_breaths(BREATHING, 100, model)) == 4
    assert model.is_faulty


def test_every_feature_has_a_name():
    assert len(FEATURE_NAMES) == FEATURE_COUNT
