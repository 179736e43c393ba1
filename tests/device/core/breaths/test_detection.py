"""True breaths are detected, timed and measured."""

from array import array

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter

from capno.core.breaths.detector import BreathDetector
from capno.core.breaths.waveform import WaveformBuffer
from capno.core.codes import UNKNOWN_VALUE
from capno.scoring.breath_model import BreathModel
from capnoguard.data.breaths import find_breaths
from capnoguard.errors import InputError
from capnoguard.rig.simulator import Segment, simulate

PATIENTS = {
    "nominal": {},
    "diluted": {"etco2_mmhg": 8},
    "hypercapnic": {"etco2_mmhg": 110},
    "rebreathing": {"baseline_mmhg": 20, "etco2_mmhg": 45},
    "obstructed": {"obstruction": 1},
    "oscillation and noise": {"ripple_mmhg": 5, "noise_mmhg": 1},
}


def simulate_and_detect(segments, rate_hz=100):
    """Return the true exhalations and the detected breaths, after 6 s of baseline."""
    lead_in = Segment("apnea", 6, baseline_mmhg=segments[0].baseline_mmhg)
    co2_mmhg, exhalations = simulate([lead_in, *segments, Segment("apnea", 2)], rate_hz=rate_hz)
    return exhalations, find_breaths(co2_mmhg, rate_hz)


def draw_cycles(corners_s, levels_mmhg, cycle_count):
    """Return a piecewise linear capnogram at 100 Hz. The last corner ends the cycle."""
    time_s = np.arange(0, cycle_count * corners_s[-1], 0.01)
    return np.interp(time_s % corners_s[-1], corners_s, levels_mmhg)


@pytest.mark.parametrize("patient", PATIENTS)
@pytest.mark.parametrize("rate_hz", [20, 25, 1000 / 33, 50, 62.5, 100, 300])
def test_detects_breaths_from_3_to_80_bpm(rate_hz, patient):
    for rate_bpm in (3, 6, 12, 30, 50, 80):
        breathing = Segment("breathing", 600 / rate_bpm, rate_bpm, **PATIENTS[patient])
        exhalations, breaths = simulate_and_detect([breathing], rate_hz)
        max_missed_count = 1 if rate_bpm == 80 else 0  # the first could have been an artifact
        assert 0 <= len(exhalations) - len(breaths) <= max_missed_count, rate_bpm
        onsets_s, ends_s = exhalations[-len(breaths) :].T
        assert [breath.onset_s for breath in breaths] == pytest.approx(onsets_s, abs=0.5), rate_bpm
        assert max([breath.end_s for breath in breaths] - ends_s) < 0.1, rate_bpm


@pytest.mark.parametrize("rate_hz", [20, 100])
@pytest.mark.parametrize("rate_bpm", [65, 85, 100, 110, 124, 135, 150])
@pytest.mark.parametrize("response_s", [0.001, 0.04])
def test_measures_tachypnea(rate_bpm, rate_hz, response_s):
    segments = [Segment("breathing", 20), Segment("breathing", 20, rate_bpm, variability=0.03)]
    co2_mmhg, exhalations = simulate(segments)
    co2_mmhg = gaussian_filter1d(co2_mmhg, 100 * response_s)[:: 100 // rate_hz]
    breaths = [breath for breath in find_breaths(co2_mmhg, rate_hz) if breath.onset_s > 23]
    assert len(breaths) == pytest.approx((exhalations[:, 0] > 23).sum(), abs=2)
    assert not any(breath.is_weak for breath in breaths)
    measures = [breath.measures for breath in breaths[:-1]]
    assert np.median([m.rate_tenths_bpm for m in measures]) == pytest.approx(10 * rate_bpm, 0.02)
    assert np.median([m.etco2_cmmhg for m in measures]) > 3300
    assert np.median([m.inspired_cmmhg for m in measures]) < 500


@pytest.mark.parametrize("rate_hz", [20, 100])
def test_confirms_normal_breath_within_1_s(rate_hz):
    exhalations, breaths = simulate_and_detect(
        [Segment("breathing", 300, variability=0.2)], rate_hz
    )
    assert breaths[0].confirmed_s - exhalations[0, 0] < 1.5  # it could have been a narrow pulse
    for (onset_s, end_s), breath in zip(exhalations[1:], breaths[1:], strict=True):
        assert breath.confirmed_s - onset_s < 0.9
        assert end_s - 0.2 < breath.end_s <= end_s


@pytest.mark.parametrize("seed", range(24))
def test_detects_first_breath(seed):
    rng = np.random.default_rng(seed)
    breathing = Segment(
        "breathing", 30, rng.uniform(5, 30), rng.uniform(12, 50), obstruction=rng.uniform(0, 0.6)
    )
    co2_mmhg, exhalations = simulate([Segment("apnea", rng.uniform(0.3, 4)), breathing], seed)
    weight = rng.uniform(0.04, 0.5)  # a sensor with a time constant of up to 0.25 s
    breaths = find_breaths(lfilter([weight], [1, weight - 1], co2_mmhg), 100)
    assert breaths[0].onset_s == pytest.approx(exhalations[0, 0], abs=0.5)


def test_follows_abrupt_changes():
    rates_and_levels = [
        (12, 50, 0),
        (12, 8, 0),
        (6, 60, 0),
        (30, 9, 0),
        (40, 45, 15),
        (10, 24, 15),
        (60, 30, 0),
    ]
    segments = [Segment("breathing", 30, *values) for values in rates_and_levels]
    exhalations, breaths = simulate_and_detect(segments)
    assert len(exhalations) - 1 <= len(breaths) <= len(exhalations)


@pytest.mark.parametrize("baseline_mmhg", [8, 15, 22])
@pytest.mark.parametrize("rate_bpm", [8, 14, 24])
def test_follows_onset_of_rebreathing(rate_bpm, baseline_mmhg):
    rebreathing = Segment("breathing", 60, rate_bpm, 42, baseline_mmhg)
    exhalations, breaths = simulate_and_detect([Segment("breathing", 30, rate_bpm), rebreathing])
    assert len(exhalations) - 1 <= len(breaths) <= len(exhalations)
    assert not any(breath.is_weak for breath in breaths)


@pytest.mark.parametrize("washout_s", [1, 4, 20])
def test_exhalation_ends_at_start_of_washout(washout_s):
    segments = [Segment("breathing", 20), Segment("washout", 30, washout_s=washout_s)]
    _, breaths = simulate_and_detect(segments)
    assert 25.5 < breaths[-1].end_s <= 26.1


def test_exhalation_ends_within_5_s_if_co2_stays_high():
    exhalations, breaths = simulate_and_detect([Segment("breathing", 20), Segment("frozen", 30)])
    assert 4.5 < breaths[-1].end_s - exhalations[-1, 0] <= 5


@pytest.mark.parametrize("rate_bpm", [3, 12, 60, 120])
def test_follows_square_wave(rate_bpm):
    phase = np.arange(20 * 6000 // rate_bpm) * rate_bpm / 6000 % 1
    min_count = 16 if rate_bpm == 120 else 18
    assert min_count <= len(find_breaths(38.0 * (phase > 0.4), 100)) <= 20


def test_confirms_established_square_breaths_early():
    breaths = find_breaths(draw_cycles([0, 3, 3.01, 7, 7.01], [0, 0, 38, 38, 0], 6), 100)
    assert len(breaths) >= 5
    assert all(breath.confirmed_s - breath.onset_s < 1.1 for breath in breaths[2:])


@pytest.mark.parametrize("upstroke_s", [3, 5, 7])
def test_slow_upstroke_is_one_breath(upstroke_s):
    co2_mmhg = draw_cycles([0, 3, 3 + upstroke_s, 11, 11.3, 12], [0, 0, 45, 46, 0, 0], 6)
    onsets_s = [breath.onset_s for breath in find_breaths(co2_mmhg, 100)]
    assert onsets_s == pytest.approx(range(3, 72, 12), abs=0.6)


def test_detects_long_diluted_breaths():
    co2_mmhg = draw_cycles([0, 2, 2.3, 13, 13.2, 20], [0, 0, 9, 10, 0, 0], 3)
    assert len(find_breaths(co2_mmhg, 100)) == 3


def test_recovers_fast_breaths_after_gap():
    co2_mmhg = draw_cycles([0, 0.1, 0.5, 0.6, 0.75], [0, 36, 38, 0, 0], 40)
    co2_mmhg[1000:1020] = np.nan
    assert sum(breath.onset_s > 14.7 for breath in find_breaths(co2_mmhg, 100)) >= 19


@pytest.mark.parametrize("rate_hz", [20, 100])
def test_measures_piecewise_linear_breath(rate_hz):
    time_s = np.arange(0, 30, 1 / rate_hz)
    co2_mmhg = np.interp(time_s % 5, [0, 1, 1.4, 4, 4.2], [2, 2, 34, 39.2, 2])
    assert vars(find_breaths(co2_mmhg, rate_hz)[3].measures) == {
        "etco2_cmmhg": pytest.approx(3920, abs=30),
        "inspired_cmmhg": 200,
        "mean_cmmhg": pytest.approx(3412, rel=0.04),
        "rate_tenths_bpm": 120,
        "inspiratory_ms": pytest.approx(2000, abs=150),
        "expiratory_ms": pytest.approx(3000, abs=150),
        "phase2_cmmhg_s": pytest.approx(8000, rel=0.03),
        "phase3_cmmhg_s": pytest.approx(200, rel=0.03),
        "intercept_ms": pytest.approx(400, abs=50),
        "intercept_cmmhg": pytest.approx(3400, abs=15),
    }


def test_etco2_excludes_spike_on_plateau():
    co2_mmhg = simulate([Segment("breathing", 20)]).co2_mmhg
    co2_mmhg[1150:1170] += 30
    values = [breath.measures.etco2_cmmhg for breath in find_breaths(co2_mmhg, 100)]
    assert values == pytest.approx([3800] * 4, abs=50)


def test_median_filter_matches_numpy():
    values = np.random.default_rng(0).integers(-4, 5, 2000).tolist()
    waveform = WaveformBuffer()
    medians = [waveform.add_tick(value, value) for value in values]
    windows = np.lib.stride_tricks.sliding_window_view([0, 0, 0, 0, *values], 5)
    assert medians == np.median(windows, axis=1).tolist()


class CheckingListener:
    """Asserts that starts and ends alternate, and that the measurements are in range."""

    def __init__(self):
        self.now_ms = 0
        self.is_exhaling = False
        self.onsets_s = []

    def on_breath_start(self, onset_ago_ms, is_weak):
        assert not self.is_exhaling
        self.is_exhaling = True
        self.onsets_s.append((self.now_ms - onset_ago_ms) / 1000)

    def on_breath_end(self, breath, onset_ago_ms, end_ago_ms):
        assert self.is_exhaling
        assert 0 <= end_ago_ms < onset_ago_ms <= end_ago_ms + 5000
        assert all(abs(value) < 2**20 or value == UNKNOWN_VALUE for value in vars(breath).values())
        self.is_exhaling = False

    def on_shallow_cycle(self, trough_cmmhg, cycle_ms):
        assert cycle_ms > 0


def test_result_is_independent_of_batch_size():
    co2_mmhg = simulate([Segment("breathing", 60, variability=0.2)]).co2_mmhg
    samples = array("h", np.rint(co2_mmhg * 100).astype(int).tolist())
    listener = CheckingListener()
    detector = BreathDetector(10, BreathModel(None), listener)
    rng = np.random.default_rng(0)
    offset = 0
    while offset < len(samples):
        batch = samples[offset : offset + rng.integers(1, 65)]
        offset += len(batch)
        listener.now_ms = (offset - 1) * 10
        detector.add_samples(batch, len(batch), 0)
    expected = [breath.onset_s for breath in find_breaths(co2_mmhg, 100, BreathModel(None))]
    assert len(expected) == 12
    assert listener.onsets_s == expected


@pytest.mark.parametrize("lengths", [(1, 2, 8, 30, 120), (1, 2, 3, 4, 5)])
def test_random_waveform_gives_consistent_reports(lengths):
    rng = np.random.default_rng(0)
    corners = np.cumsum(rng.choice(lengths, 8000))
    levels = rng.choice([-32767, 0, 0, 800, 4000, 32767], len(corners))
    samples = array("h", np.interp(np.arange(corners[-1]), corners, levels).astype(int).tolist())
    listener = CheckingListener()
    BreathDetector(50, BreathModel(None), listener).add_samples(samples, len(samples), 0)
    assert len(listener.onsets_s) > 100


def test_find_breaths_rejects_low_sample_rate():
    with pytest.raises(InputError, match=r"rate_hz is 10\b"):
        find_breaths(np.zeros(100), 10)
