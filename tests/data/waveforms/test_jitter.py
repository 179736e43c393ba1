"""Jitter correction recovers the sampling times, and leaves a gap only where samples were lost."""

import numpy as np
import pytest

from capnoguard.data.waveforms.jitter import correct_jitter
from capnoguard.errors import InputError


def add_stalls(time_s, rng):
    delays_s = np.where(rng.random(len(time_s)) < 0.01, rng.choice([0.1, 0.3, 1.5], len(time_s)), 0)
    return (
        np.maximum.accumulate(time_s + delays_s * (time_s < time_s[-1] - 3))
        + np.arange(len(time_s)) * 1e-7
    )


def quantize_to_packets(time_s, _):
    return np.floor(time_s / 0.256 + 1e-6) * 0.256


# By description: the tolerance in seconds, and a function from true times to timestamps.
JITTER_MODELS = {
    "exact": (1e-9, lambda time_s, _: time_s),
    "stalls": (0.02, add_stalls),
    "always late": (
        0.05,
        lambda t, rng: np.maximum.accumulate(t + rng.exponential(0.03, len(t))),
    ),
    "a coarse timer": (
        0.05,
        lambda t, rng: np.maximum.accumulate(np.ceil(t * 64 + 2 * rng.random(len(t))) / 64),
    ),
    "read in batches": (0.06, lambda t, _: np.ceil(t / 0.413) * 0.413 + np.arange(len(t)) * 1e-7),
    "one long stall": (0.01, lambda t, _: np.where((t > 30) & (t < 42), 42, t)),
    "whole seconds": (0.06, lambda t, _: np.floor(t + 0.37)),
    "whole seconds on arrival": (
        0.1,
        lambda t, rng: np.maximum.accumulate(np.floor(t + 0.04 * rng.random(len(t)))),
    ),
    "packets": (0.06, quantize_to_packets),
}


def correct_times(timestamps_s, block_size):
    samples = np.array([timestamps_s, timestamps_s])
    blocks = np.array_split(samples, max(len(timestamps_s) // block_size, 1), axis=1)
    return np.hstack(list(correct_jitter(blocks, "case.csv")))[1]


@pytest.mark.parametrize("rate_hz", [19.9, 20, 62.5, 100])
@pytest.mark.parametrize("jitter_model", JITTER_MODELS)
@pytest.mark.parametrize("losses", [(), ((70.3, 73), (150.6, 400))])
def test_correction_recovers_times_and_gaps(jitter_model, rate_hz, losses):
    tolerance_s, add_jitter = JITTER_MODELS[jitter_model]
    for seed, block_size in enumerate((700, 5000, 10**6)):
        true_s = np.arange(500 * rate_hz) / rate_hz
        for start_s, end_s in losses:
            true_s = true_s[(true_s < start_s) | (true_s >= end_s)]
        corrected_s = correct_times(add_jitter(true_s, np.random.default_rng(seed)), block_size)
        error_s = corrected_s - true_s
        # A late timestamp just before a gap cannot be distinguished from the gap.
        is_checked = np.ones(len(true_s), bool)
        for start_s, _ in (*losses, (500, None)):
            is_checked &= (true_s < start_s - 2.5) | (true_s > start_s)
        assert np.abs(error_s - np.median(error_s))[is_checked].max() < tolerance_s + 0.03 * bool(
            losses
        )
        assert np.array_equal(
            (np.diff(corrected_s) > 0.075)[is_checked[1:]],
            (np.diff(true_s) > 0.075)[is_checked[1:]],
        )


@pytest.mark.parametrize(
    ("jitter_model", "lost_count"),
    [("exact", 4), ("stalls", 16), ("packets", 16), ("whole seconds", 63)],
)
def test_correction_preserves_frequent_short_gaps(jitter_model, lost_count):
    true_s = np.arange(20_000) / 62.5
    true_s = true_s[np.arange(20_000) % 640 < 640 - lost_count]
    corrected_s = correct_times(
        JITTER_MODELS[jitter_model][1](true_s, np.random.default_rng(0)), 5000
    )
    steps_s = np.diff(corrected_s)
    assert steps_s[steps_s > 0.075].sum() == pytest.approx(31 * (lost_count + 1) / 62.5, rel=0.15)


@pytest.mark.parametrize("max_delay_s", [0.1, 0.3, 0.6])
def test_correction_preserves_gap_between_late_bursts(max_delay_s):
    """VSCapture timestamps a Philips monitor's packets on arrival, four at a time."""
    indices = np.r_[: 59 * 64, 65 * 64 : 240 * 64]
    for seed in range(20):
        rng = np.random.default_rng(seed)
        delays_s = (
            rng.uniform(0, max_delay_s, 240)[indices // 64]
            + rng.exponential(0.02, 960)[indices // 16]
        )
        corrected_s = correct_times(
            np.maximum.accumulate((indices // 64 + 1) * 1.024 + delays_s), 1500 + 20 * seed
        )
        assert np.ptp(corrected_s - indices / 62.5) < max_delay_s + 0.2


def test_correction_accepts_random_losses_and_rejects_periodic_gaps():
    timestamps_s = quantize_to_packets(np.arange(32_000) / 62.5, None)
    is_received = np.random.default_rng(0).random(2000) > 0.1
    steps_s = np.diff(correct_times(timestamps_s[is_received.repeat(16)], 10**6))
    assert steps_s[steps_s > 0.075].sum() == pytest.approx(0.256 * (~is_received).sum(), rel=0.1)
    polls_s = np.ceil(timestamps_s / 0.21) * 0.21
    with pytest.raises(InputError, match=r"a gap every few packets.*--rate, about 62\.\d"):
        correct_times(polls_s, 10**6)


def test_step_shorter_than_two_periods_is_not_gap():
    steps_s = np.where(np.arange(4000) % 90 == 89, 0.085, 0.05)
    steps_s[2000] = 0.15
    assert np.flatnonzero(np.diff(correct_times(np.cumsum(steps_s), 1000)) > 0.075).tolist() == [
        1999
    ]
