from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config

from capnoguard.errors import InputError
from capnoguard.evaluation.metrics import compute_auroc
from capnoguard.evaluation.regression import fit_logistic, run_hosmer_lemeshow_test
from capnoguard.models.advisory.datasets import write_simulated_table
from capnoguard.models.advisory.reporting import AdvisoryReport
from capnoguard.models.hypoxemia import cohort
from capnoguard.models.hypoxemia.dataset import read_procedures
from capnoguard.models.hypoxemia.equation import CORE_PREDICTORS, PUBLISHED_EQUATION
from capnoguard.models.hypoxemia.fitting import fit_equation
from capnoguard.models.hypoxemia.prediction import predict
from capnoguard.models.hypoxemia.report import add_odds_ratios
from capnoguard.models.hypoxemia.training import train

BLANK_ROW_COUNT = 50


@pytest.fixture(scope="module")
def procedures(tmp_path_factory):
    return read_procedures(cohort.simulate(tmp_path_factory.mktemp("cohort"))).procedures


@pytest.fixture(scope="module")
def outcome_samples(procedures):
    """Return 60 independent samples of the cohort's outcomes, from the published equation."""
    probabilities = PUBLISHED_EQUATION.predict_probability(procedures.predictors)
    random_values = np.random.default_rng(0).random((60, len(probabilities)))
    return (random_values < probabilities).astype(int)


def write_anaemia_cohort(path, seed):
    """Write a cohort in which a low haematocrit causes hypoxaemia, and return its outcomes.

    The column `duration_min` reveals the outcome, and the first rows have no `crp_mg_l`.
    """
    columns = cohort.generate_cohort(seed, 1500)
    is_anaemic = columns["hematocrit_percent"] < 28
    two_of_three = np.arange(1500) % 3 > 0
    columns["hypoxemia"] = np.where(is_anaemic, two_of_three, columns["hypoxemia"])
    columns["crp_mg_l"][:BLANK_ROW_COUNT] = np.nan
    columns["duration_min"] = 20 + 30 * columns["hypoxemia"]
    write_simulated_table(path, path.name, columns)
    return columns["hypoxemia"]


def train_on_anaemia_cohort(directory, **options):
    write_anaemia_cohort(directory / "training.csv", seed=0)
    with parallel_config("sequential"):
        return train(directory / "training.csv", directory / "run", repeats=1, **options)


def test_cohort_matches_paper(procedures):
    assert len(procedures.outcomes) == 6114
    assert procedures.outcomes.mean() == pytest.approx(0.059, abs=0.01)
    expected_prevalences = {
        "age_over_74": 0.217,
        "bmi_25_or_more": 0.254,
        "egfr_30_or_more": 0.977,
        "biliary_stone": 0.373,
    }
    for name, expected in expected_prevalences.items():
        assert procedures.predictors[name].mean() == pytest.approx(expected, abs=0.015), name
    is_high_risk = PUBLISHED_EQUATION.compute_total_points(procedures.predictors) >= 70
    assert is_high_risk.mean() == pytest.approx(1146 / 4255, abs=0.02)


def test_coefficient_intervals_have_95_percent_coverage(procedures, outcome_samples):
    predictors = {name: procedures.predictors[name] for name in CORE_PREDICTORS}
    fits = [fit_logistic(predictors, outcomes) for outcomes in outcome_samples]
    true_values = {"intercept": PUBLISHED_EQUATION.intercept, **PUBLISHED_EQUATION.coefficients}
    is_covered = []
    for name, true_value in true_values.items():
        assert np.mean([fit[name].value for fit in fits]) == pytest.approx(true_value, abs=0.1)
        is_covered += [fit[name].low <= true_value <= fit[name].high for fit in fits]
    assert np.mean(is_covered) == pytest.approx(0.95, abs=0.025)


def test_hosmer_lemeshow_rarely_rejects_correct_model(procedures, outcome_samples):
    is_rejected = []
    for outcomes in outcome_samples:
        equation = fit_equation(replace(procedures, outcomes=outcomes))
        probabilities = equation.predict_probability(procedures.predictors)
        _, _, p_value = run_hosmer_lemeshow_test(outcomes, probabilities)
        is_rejected.append(p_value < 0.05)
    assert np.mean(is_rejected) <= 0.12


def test_hosmer_lemeshow_rejects_miscalibrated_model(procedures, outcome_samples):
    probabilities = np.sqrt(PUBLISHED_EQUATION.predict_probability(procedures.predictors)) / 4
    _, _, p_value = run_hosmer_lemeshow_test(outcome_samples[0], probabilities)
    assert p_value < 1e-6


def test_asa_contrast_equals_cross_product_ratio(procedures):
    report = AdvisoryReport("title", False, [], None)
    add_odds_ratios(report, procedures)
    risks = [procedures.outcomes[procedures.predictors["asa"] == asa].mean() for asa in (2, 3)]
    odds = [risk / (1 - risk) for risk in risks]
    row = next(line for line in report.render_html().splitlines() if "ASA III vs. II" in line)
    assert f">{odds[1] / odds[0]:.3f} (" in row


def test_propofol_without_endoscopy_is_excluded(tmp_path):
    columns = cohort.generate_cohort(0, 3)
    columns["same_session_endoscopy"] = np.array([1, 0, 0])
    columns["same_session_propofol"] = np.array([1, 1, 0])
    path = write_simulated_table(tmp_path, "procedures.csv", columns)
    assert read_procedures(path).procedures.patient_ids.tolist() == ["1", "3"]


def test_folds_are_stratified(procedures):
    folds = procedures.assign_folds(10, seed=0, repeat=0)
    assert np.ptp(np.bincount(folds, procedures.outcomes)) <= 1
    assert np.ptp(np.bincount(folds, procedures.predictors["asa"] >= 3)) <= 2


def test_folds_are_grouped_by_patient(procedures):
    two_per_patient = replace(procedures, patient_ids=np.arange(len(procedures.outcomes)) // 2)
    folds = two_per_patient.assign_folds(10, seed=0, repeat=0)
    np.testing.assert_array_equal(folds[::2], folds[1::2])


def test_ensemble_learns_optional_predictor(tmp_path):
    result = train_on_anaemia_cohort(tmp_path)
    assert result.figures.chosen == "ensemble"
    assert "hematocrit_percent" in str(result)
    assert "duration_min" not in str(result)
    assert len(pd.read_csv(result.run.folder / "predictions.csv")) == 450

    test_path = tmp_path / "test.csv"
    outcomes = write_anaemia_cohort(test_path, seed=1)

    def compute_test_auc(estimates):
        probabilities = estimates.columns["probability"]
        return compute_auroc(outcomes[BLANK_ROW_COUNT:], probabilities[BLANK_ROW_COUNT:])

    trained_estimates = predict(test_path, result.run)
    assert trained_estimates.simulated
    assert compute_test_auc(trained_estimates) > compute_test_auc(predict(test_path)) + 0.1

    table = pd.read_csv(test_path).tail(2)
    table["hematocrit_percent"] = [36, 74]
    table.to_csv(test_path, index=False)
    assert predict(test_path, result.run).columns["high_risk"].tolist().index("") == 1

    report = result.report.read_text()
    for fragment in ("Training set (n = 1050)", "ASA IV vs. III", "Accuracy"):
        assert fragment in report


def test_equation_replaces_ensemble_over_flash_budget(tmp_path):
    result = train_on_anaemia_cohort(tmp_path, max_flash=4000)
    assert result.figures.chosen == "logistic"
    assert "4,000" in str(result)
    assert result.run.details["equation"] is not None


def test_train_rejects_too_few_events(tmp_path):
    cohort.simulate(tmp_path, patients=200)
    with pytest.raises(InputError, match=r"\d+ usable patients with hypoxaemia.*at least 40"):
        train(tmp_path, tmp_path / "run")
