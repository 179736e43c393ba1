import io
from functools import cache

import numpy as np
import pandas as pd
import pytest

from capnoguard.errors import InputError
from capnoguard.models.blood_gas import cohort, validation
from capnoguard.models.blood_gas.calibration import calibrate_model
from capnoguard.models.blood_gas.dataset import PH_INDEX, TARGETS, GasPairs, read_gases
from capnoguard.models.blood_gas.estimators import apply_weights, find_ph_bands
from capnoguard.models.blood_gas.fitting import (
    find_candidate_predictors,
    fit_pairwise_model,
    resample_by_ph,
)
from capnoguard.models.blood_gas.prediction import build_estimate_columns
from capnoguard.models.blood_gas.training import train
from capnoguard.runs import load_run


@pytest.fixture(scope="module")
def simulate_pairs(tmp_path_factory):
    @cache
    def simulate_complete_pairs(seed, patient_count):
        path = cohort.simulate(tmp_path_factory.mktemp("gases"), seed=seed, patients=patient_count)
        _, pairs = read_gases(path)
        pairs = pairs[pairs.compute_column("gas_age_min") <= 480]
        rows = pairs.build_matrix([*TARGETS, *find_candidate_predictors(pairs)])
        return pairs[np.isfinite(rows).all(axis=1)]

    return simulate_complete_pairs


@pytest.fixture(scope="module")
def pairs(simulate_pairs):
    return simulate_pairs(seed=0, patient_count=300)


def fit_default_model(pairs):
    return fit_pairwise_model(pairs, find_candidate_predictors(pairs), seed=0)


def compute_error_95(errors):
    return np.percentile(np.abs(errors), 95, axis=0)


@pytest.mark.slow
def test_pairwise_model_beats_baselines_on_simulated_data(pairs):
    results = validation.cross_validate_model(
        pairs, find_candidate_predictors(pairs), seed=0, repeats=1, abstention=0.25
    )
    pairwise_errors = results.errors["pairwise"]
    error_95 = compute_error_95(pairwise_errors)
    for baseline in ("dead_space", "baudin_refitted"):
        assert (error_95 < 0.95 * compute_error_95(results.errors[baseline])).all()
    assert (compute_error_95(pairwise_errors[results.is_reported]) < error_95).all()


@pytest.mark.slow
@pytest.mark.parametrize("patient_count", [60, 400])
def test_intervals_cover_new_patients_in_every_band(simulate_pairs, patient_count):
    test_pairs = simulate_pairs(seed=1, patient_count=1500)
    model = fit_default_model(simulate_pairs(seed=2, patient_count=patient_count))
    columns = build_estimate_columns(test_pairs, model)
    is_reported = columns["withheld"] == ""
    previous_ph = test_pairs.compute_column("previous_ph")
    ph, pco2_mmhg = test_pairs.build_matrix(TARGETS).T
    covers_ph = (columns["ph_low"] <= ph) & (ph <= columns["ph_high"])
    covers_pco2 = (columns["pco2_low_mmhg"] <= pco2_mmhg) & (pco2_mmhg <= columns["pco2_high_mmhg"])

    for known_ph in (previous_ph, columns["estimated_ph"]):
        bands = find_ph_bands(known_ph)
        for band in set(bands[is_reported]):
            assert covers_ph[is_reported & (bands == band)].mean() >= 0.9
    assert covers_pco2[is_reported].mean() >= 0.93
    assert covers_ph[is_reported].mean() < 0.99
    if patient_count == 400:
        assert 1 - is_reported.mean() == pytest.approx(0.28, abs=0.05)
        assert covers_ph[is_reported & (ph < 7.3)].mean() >= 0.9
    else:
        assert not is_reported[previous_ph < 7.25].any()


def test_cross_validation_holds_out_patients_without_resampling(pairs, monkeypatch):
    model = fit_default_model(pairs)
    training_ids_by_fold = []

    def record_training_ids(training_pairs, *_):
        training_ids_by_fold.append(set(training_pairs.patient_ids))
        return model

    monkeypatch.setattr(validation, "fit_pairwise_model", record_training_ids)
    results = validation.cross_validate_model(pairs, [], seed=0, repeats=1, abstention=0.25)
    assert sorted(results.pairs.compute_column("ph")) == sorted(pairs.compute_column("ph"))
    assert len(training_ids_by_fold) == 5
    for fold, training_ids in enumerate(training_ids_by_fold):
        assert training_ids.isdisjoint(results.pairs.patient_ids[results.columns["fold"] == fold])


def test_later_cohort_follows_dates_and_is_not_trained_on(tmp_path, monkeypatch):
    rows = [
        f"p{day},2024-03-{day:02} {hour:02}:00,7.4,40,35"
        for day in range(10, 0, -1)
        for hour in (8, 9)
    ]
    path = tmp_path / "gases.csv"
    path.write_text("\n".join(["patient,time,ph,pco2_mmhg,etco2_mmhg", *rows]))
    training_ids = set()

    def record_training_ids(training_pairs, *_):
        training_ids.update(training_pairs.patient_ids)

    monkeypatch.setattr(validation, "fit_pairwise_model", record_training_ids)
    results = validation.validate_on_later_cohort(read_gases(path)[1], [], 0, None)
    assert set(results.pairs.patient_ids) == {"p9", "p10"}
    assert training_ids == {f"p{day}" for day in range(1, 9)}


@pytest.mark.parametrize(
    ("error_slope", "expected_abstention"), [(0.05, 0.25), (0.17, 0.38), (1, 0.5)]
)
def test_default_abstention_meets_target_error(pairs, error_slope, expected_abstention):
    model = fit_default_model(pairs)
    spread = model.compute_spread(pairs)
    spread_ranks = spread.argsort().argsort() / len(spread)
    estimates = pairs.build_matrix(TARGETS) + error_slope * spread_ranks[:, None]
    calibrated = calibrate_model(model, pairs, estimates, abstention=None)
    abstention = (spread > calibrated.spread_limit).mean()
    assert abstention == pytest.approx(expected_abstention, abs=0.015)


def test_resampling_increases_fraction_of_rare_ph(pairs):
    original_fraction = (pairs.compute_column("ph") < 7.3).mean()
    resampled_fraction = (resample_by_ph(pairs, seed=0).compute_column("ph") < 7.3).mean()
    assert resampled_fraction > 2 * original_fraction


def test_fit_recovers_interaction_with_previous_ph(pairs):
    # In this data, pH depends on the heart rate only if the previous pH is below 7.38.
    previous_ph = pairs.compute_column("previous_ph")
    slopes = np.where(previous_ph < 7.38, -0.004, 0)
    ph_changes = slopes * pairs.compute_column("change_heart_rate_bpm")
    targets = {
        "ph": np.rint(pairs.previous["ph"] + 1000 * ph_changes),
        "pco2_mmhg": pairs.previous["pco2_mmhg"],
    }
    modified_pairs = GasPairs(pairs.patient_ids, pairs.current | targets, pairs.previous)
    model = fit_default_model(modified_pairs)

    rows = np.tile(model.means, (2, 1))
    rows[:, 0] = [7.3, 7.48]
    rows[:, list(model.ranges).index("change_heart_rate_bpm")] = -30
    estimated_ph = apply_weights(model.weights, model.means, rows)[:, PH_INDEX]
    assert estimated_ph == pytest.approx([7.42, 7.48], abs=0.02)
    affected_pairs = modified_pairs[(previous_ph > 7.33) & (ph_changes > 0.1)]
    assert set(model.find_top_predictors(affected_pairs)[:, 0]) == {"change_heart_rate_bpm"}


def test_simulate_train_and_predict_commands(command, tmp_path):
    status, _, _ = command("simulate", "blood-gas", "--out", "data", "--patients", 60)
    assert status == 0

    status, summary, _ = command("train", "blood-gas", "data", "--out", "run")
    assert status == 0
    for fragment in ("SIMULATED", "Repeating the last gas", "Acceptance test passed"):
        assert fragment in summary
    assert len(summary.splitlines()) <= 10
    assert load_run(tmp_path / "run").simulated
    report = (tmp_path / "run" / "report.html").read_text()
    for fragment in (
        "Mann-Whitney",
        "time lag",
        "Input importance",
        "Pairwise maps",
        "Digest",
        "True pH 7.25 to 7.30",
        "The last 20% of patients (12)",
    ):
        assert fragment in report

    status, stdout, _ = command("predict", "blood-gas", "data", "--model", "run")
    assert status == 0
    rows = pd.read_csv(io.StringIO(stdout))
    reported = rows[rows["withheld"].isna()]
    assert len(reported) > 0
    assert (reported["ph_low"] < reported["estimated_ph"]).all()
    assert (reported["estimated_ph"] < reported["ph_high"]).all()
    assert set(rows["simulated_model"]) == {"yes"}


@pytest.mark.parametrize(
    ("options", "error_pattern"),
    [
        ({"abstention": 0.6}, r"--abstention .*0 to 0\.5, not 0\.6"),
        ({}, "two consecutive gases within 24 h"),
    ],
)
def test_train_rejects_invalid_input(tmp_path, options, error_pattern):
    path = tmp_path / "gases.csv"
    path.write_text("patient,time_h,ph,pco2_mmhg,etco2_mmhg\na,0,7.4,40,35\na,25,7.3,50,45\n")
    with pytest.raises(InputError, match=error_pattern):
        train(path, tmp_path / "run", **options)


def test_small_real_dataset_falls_back_to_baseline(real_data, tmp_path):
    result = train(real_data / "blood-gas" / "pairs.csv", tmp_path / "run")
    assert "at least 300 pairs from 40 patients" in str(result)
    mean_errors = result.figures.mean_errors
    assert mean_errors["last_gas"][PH_INDEX] == pytest.approx(0.023, abs=0.0005)
    assert mean_errors["dead_space"][PH_INDEX] == pytest.approx(0.049, abs=0.0005)
    assert result.run.details["method"] == "dead_space"
