"""A false breath delays the apnea alarm, so no artifact may give one, however long it lasts."""

import numpy as np
import pytest

from benchmarks.simulated_apneas import FAMILIES, simulate_apnea
from capnoguard.data.breaths import find_breaths
from capnoguard.rig.simulator import Segment, simulate

# The range of each segment key.
ARTIFACTS = {
    "none": {"noise_mmhg": (0, 0)},
    "oscillation": {"ripple_mmhg": (2, 6), "heart_bpm": (40, 180), "noise_mmhg": (0.3, 0.3)},
    "spikes": {"spikes_per_min": (2, 40), "spike_mmhg": (5, 80)},
    "dropouts": {"spikes_per_min": (2, 40), "spike_mmhg": (-80, -5)},
    "bursts": {"bursts_per_min": (2, 10), "spike_mmhg": (5, 60)},
    "noise": {"noise_mmhg": (0.5, 5)},
    "drift": {"drift_mmhg": (-30, 60), "ripple_mmhg": (0, 5)},
    "combined": {
        "ripple_mmhg": (0, 5),
        "heart_bpm": (45, 150),
        "spikes_per_min": (0, 20),
        "spike_mmhg": (-40, 40),
        "drift_mmhg": (-5, 10),
        "noise_mmhg": (0, 0.7),
    },
}
BREATHING = simulate([Segment("breathing", 18), Segment("apnea", 2)]).co2_mmhg
TIME_S = np.arange(0, 60, 0.01)


def draw_artifact(name, rng):
    return {key: rng.uniform(low, high) for key, (low, high) in ARTIFACTS[name].items()}


def find_onsets_after(start_s, co2_mmhg, rate_hz=100):
    onsets_s = [breath.onset_s for breath in find_breaths(co2_mmhg, rate_hz)]
    return [onset_s for onset_s in onsets_s if onset_s >= start_s]


def find_onsets_after_breathing(co2_mmhg):
    return find_onsets_after(18, np.concatenate([BREATHING, co2_mmhg]))


@pytest.mark.parametrize("artifact", ARTIFACTS)
@pytest.mark.parametrize("kind", ["apnea", "frozen", "washout", "step"])
def test_rejects_artifact_after_breathing(kind, artifact):
    for seed in range(24):
        rng = np.random.default_rng(seed)
        rate_hz = (20, 50, 100)[seed % 3]
        baseline_mmhg = rng.choice([0, 0, 5, 12])
        rate_bpm = rng.uniform(8, 70)
        etco2_mmhg = baseline_mmhg + rng.choice([9, 20, 40])
        breathing = Segment("breathing", 15, rate_bpm, etco2_mmhg, baseline_mmhg)
        apnea = Segment(
            kind,
            90,
            baseline_mmhg=rng.uniform(0, 60) if kind == "step" else baseline_mmhg,
            washout_s=rng.uniform(1, 30),
            **draw_artifact(artifact, rng),
        )
        co2_mmhg = simulate([breathing, apnea], seed, rate_hz).co2_mmhg
        assert not find_onsets_after(15, co2_mmhg, rate_hz), (seed, apnea)


@pytest.mark.parametrize("family", FAMILIES)
def test_ambiguous_artifact_is_weak_at_most(family):
    hidden_seeds = []
    for seed in range(100, 110):
        breaths = simulate_apnea(family, seed).find_false_breaths()
        if not all(breath.is_weak for breath in breaths):
            hidden_seeds.append(seed)
    # A documented limit: with no reference, one cycle of this can have a diluted breath's shape.
    max_hidden_count = 1 if family == "modulated oscillation from the start" else 0
    assert len(hidden_seeds) <= max_hidden_count, hidden_seeds


def test_rejects_modulated_oscillation():
    for seed in range(100, 130):
        assert not simulate_apnea("modulated oscillation", seed).find_false_breaths(), seed


@pytest.mark.parametrize("kind", ["apnea", "frozen", "washout"])
def test_rejects_oscillation_without_reference(kind):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        apnea = Segment(
            kind,
            40,
            etco2_mmhg=rng.uniform(5, 60),
            washout_s=rng.uniform(1, 20),
            **draw_artifact("oscillation", rng),
        )
        assert not find_breaths(simulate([apnea], seed).co2_mmhg, 100), apnea


@pytest.mark.parametrize("heart_bpm", [50, 60, 72, 100, 140])
@pytest.mark.parametrize(("kind", "ripple_mmhg"), [("apnea", 10), ("washout", 10), ("frozen", 25)])
def test_rejects_large_oscillation(kind, ripple_mmhg, heart_bpm):
    apnea = Segment(kind, 60, ripple_mmhg=ripple_mmhg, heart_bpm=heart_bpm)
    assert not find_onsets_after(20, simulate([Segment("breathing", 20), apnea]).co2_mmhg)


@pytest.mark.parametrize("heart_bpm", [95, 100, 110, 130, 150])
@pytest.mark.parametrize(("amplitude_mmhg", "trough_mmhg"), [(10, 0), (20, 0), (24, 0), (30, 15)])
def test_fast_oscillation_is_not_tachypnea(amplitude_mmhg, trough_mmhg, heart_bpm):
    oscillation = amplitude_mmhg * np.sin(np.pi * heart_bpm / 60 * TIME_S) ** 2
    assert not find_onsets_after(22, np.concatenate([BREATHING, trough_mmhg + oscillation]))


def test_rejects_small_baseline_shift():
    assert not find_onsets_after_breathing(np.interp(TIME_S, [5, 5.5, 13, 13.5], [0, 10, 10, 0]))


def test_thresholds_do_not_decay_during_apnea():
    apnea = Segment("apnea", 3600, ripple_mmhg=6, spikes_per_min=2, noise_mmhg=0.3)
    co2_mmhg = simulate([Segment("breathing", 20), apnea], rate_hz=20).co2_mmhg
    assert not find_onsets_after(20, co2_mmhg, 20)


@pytest.mark.parametrize("amplitude_mmhg", [8, 20, 60])
@pytest.mark.parametrize("duration_s", [0.01, 0.3, 0.6, 2, 8, 40])
def test_rejects_isolated_square_pulse(duration_s, amplitude_mmhg):
    pulse = np.pad(np.full(round(duration_s * 100), amplitude_mmhg), (500, 2000))
    assert not find_onsets_after_breathing(np.tile(pulse, 3))


@pytest.mark.parametrize(("period_s", "range_mmhg"), [(15, 6), (30, 15), (60, 30), (120, 60)])
def test_rejects_baseline_wander(period_s, range_mmhg):
    wander = range_mmhg * np.sin(np.pi * np.arange(0, 300, 0.01) / period_s) ** 2
    assert not find_onsets_after_breathing(wander)


@pytest.mark.parametrize("frequency_hz", [5, 18, 19.7, 22, 40.3, 49.8])
@pytest.mark.parametrize("amplitude_mmhg", [20, 40])
def test_interference_does_not_alias_into_breaths(frequency_hz, amplitude_mmhg):
    interference = amplitude_mmhg * np.sin(np.pi * frequency_hz * TIME_S) ** 2
    assert not find_onsets_after_breathing(interference)


@pytest.mark.parametrize("hours", [0.5, pytest.param(6, marks=pytest.mark.slow)])
def test_rejects_clipped_noise_bursts_after_diluted_breaths(hours):
    apnea = Segment("apnea", hours * 3600, bursts_per_min=20, spike_mmhg=40)
    co2_mmhg = simulate([Segment("breathing", 15, etco2_mmhg=9), apnea]).co2_mmhg
    assert not find_onsets_after(15, co2_mmhg)


def test_gap_is_not_an_upstroke():
    breath = np.pad(np.append(np.linspace(0, 38, 40), np.full(200, 38)), 500)
    assert find_onsets_after_breathing(breath)
    breath[500:540] = np.nan
    assert not find_onsets_after_breathing(breath)


@pytest.mark.parametrize("rate_hz", [20, 100])
def test_rejects_random_samples(rate_hz):
    assert not find_breaths(np.random.default_rng(0).uniform(-10, 150, 600 * rate_hz), rate_hz)
