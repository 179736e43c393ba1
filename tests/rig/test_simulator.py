import numpy as np
import pytest

from capnoguard.errors import InputError
from capnoguard.rig.simulator import Segment, simulate


@pytest.mark.parametrize("rate_bpm", [3, 12, 80])
def test_apnea_spans_exhalation_end_to_onset(rate_bpm):
    breathing = Segment("breathing", 41, rate_bpm, variability=0.2)
    co2_mmhg, exhalations = simulate([breathing, Segment("apnea", 20), breathing], rate_hz=20)
    assert len(co2_mmhg) == 102 * 20
    assert exhalations[0, 0] == 0 and (np.diff(exhalations.ravel()) > 0).all()
    assert exhalations[exhalations[:, 0] < 41, 1].max() == 41
    assert exhalations[exhalations[:, 0] > 41, 0].min() == 61


def test_waveform_matches_exhalation_times():
    co2_mmhg, exhalations = simulate([Segment("breathing", 60, 15, 30, 4, noise_mmhg=0)])
    onsets, ends = np.rint(exhalations * 100).astype(int).T
    assert len(onsets) == 15
    assert co2_mmhg[onsets] == pytest.approx(4) and (co2_mmhg[onsets + 2] > 4).all()
    assert co2_mmhg[ends] == pytest.approx(30)


@pytest.mark.parametrize(
    ("kind", "initial_mmhg", "final_mmhg"),
    [("apnea", 38, 2), ("frozen", 38, 38), ("washout", 38, 2 + 36 / np.e), ("step", 2, 2)],
)
def test_apnea_kind_sets_waveform(kind, initial_mmhg, final_mmhg):
    segments = [
        Segment("breathing", 10, noise_mmhg=0),
        Segment(kind, 10, baseline_mmhg=2, noise_mmhg=0),
    ]
    assert simulate(segments).co2_mmhg[[1000, 1800]] == pytest.approx([initial_mmhg, final_mmhg])


def test_artifact_amplitudes():
    def simulate_artifact(**artifact):
        return simulate(
            [Segment("apnea", 60, **{"baseline_mmhg": 10, "noise_mmhg": 0} | artifact)]
        ).co2_mmhg

    assert np.ptp(simulate_artifact(ripple_mmhg=3)) == pytest.approx(3, abs=0.01)
    assert simulate_artifact(drift_mmhg=5)[-1] == pytest.approx(15, abs=0.01)
    assert simulate_artifact(noise_mmhg=1).std() == pytest.approx(1, abs=0.05)
    assert (np.diff(simulate_artifact(spikes_per_min=7)) > 5).sum() == 7
    assert simulate_artifact(bursts_per_min=3).std() > 1


def test_seed_determines_waveform():
    segments = [Segment("breathing", 20, variability=0.2, spikes_per_min=6)]
    assert (simulate(segments, 1).co2_mmhg == simulate(segments, 1).co2_mmhg).all()
    assert (simulate(segments, 1).co2_mmhg != simulate(segments, 2).co2_mmhg).any()


@pytest.mark.parametrize(
    "invalid_keys",
    [
        {"kind": "snoring"},
        {"duration_s": 0},
        {"rate_bpm": "12"},
        {"noise_mmhg": np.nan},
        {"baseline_mmhg": 40},
    ],
)
def test_segment_rejects_invalid_value(invalid_keys):
    with pytest.raises(InputError, match=f"{next(iter(invalid_keys))}="):
        Segment(**{"kind": "breathing", "duration_s": 10} | invalid_keys)


def test_simulate_rejects_excessive_duration():
    with pytest.raises(InputError, match=r"duration_s totals 55\.6 hours"):
        simulate([Segment("apnea", 100_000)] * 2)
