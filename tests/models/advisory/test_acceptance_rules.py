import numpy as np
import pytest

from capnoguard.models.advisory.acceptance import Target, run_acceptance_test

ROW_COUNT = 200


def run_test(measured, estimates, baseline_estimates, rows_per_patient=1, is_probability=False):
    patient_ids = np.arange(len(measured)) // rows_per_patient
    baselines = {"the baseline": baseline_estimates}
    target = Target("x", patient_ids, measured, estimates, baselines, is_probability)
    return run_acceptance_test([target], "published", seed=0)


@pytest.mark.parametrize(
    ("error_sd", "expected_fragment"),
    [(0.5, "passed"), (1, "passed"), (1.6, "failed: worse than the baseline")],
)
def test_larger_error_than_baseline_fails(error_sd, expected_fragment):
    rng = np.random.default_rng(0)
    measured = rng.normal(40, 6, ROW_COUNT)
    result = run_test(measured, rng.normal(measured, error_sd), rng.normal(measured, 1))
    assert expected_fragment in result.statement
    assert result.passed == (expected_fragment == "passed")


def test_null_loss_is_mean_over_all_pairings():
    measured, estimates = np.random.default_rng(0).integers(30, 50, (2, ROW_COUNT)).astype(float)
    result = run_test(measured, estimates, estimates)
    expected_loss = np.abs(measured[:, None] - estimates).mean()
    assert result.comparisons[0].baseline_loss == pytest.approx(expected_loss, abs=1e-5)
    assert "not shown to be better than chance" in result.statement


@pytest.mark.parametrize("is_probability", [False, True])
def test_repeated_rows_do_not_make_noise_significant(is_probability):
    pass_count = 0
    for seed in range(20):
        measured, estimates = np.random.default_rng(seed).random((2, 40)).repeat(10, axis=1)
        if is_probability:
            measured = measured.round()
        pass_count += run_test(measured, estimates, estimates, 10, is_probability).passed
    assert pass_count <= 1


def test_miscalibrated_probabilities_fail():
    rng = np.random.default_rng(0)
    risks = rng.uniform(0, 0.6, 2 * ROW_COUNT)
    outcomes = (rng.random(len(risks)) < risks).astype(int)
    result = run_test(outcomes, risks / 10, risks, is_probability=True)
    assert "worse than the baseline; Brier score" in result.statement


def test_too_few_common_patients_fail():
    measured = np.arange(ROW_COUNT, dtype=float)
    result = run_test(measured, measured, np.where(measured < 4, measured, np.nan))
    assert "too little data to compare with the baseline: 4 patients" in result.statement
    assert not result.passed
