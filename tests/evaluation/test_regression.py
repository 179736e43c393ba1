import numpy as np
import pytest

from capnoguard.evaluation.regression import find_youden_threshold, fit_logistic


def test_univariable_odds_ratio_matches_woolf_interval():
    # The four cells of a 2x2 table, and 7 rows in which the predictor is missing.
    counts = [20, 80, 10, 90, 7]
    exposures = np.repeat([1, 1, 0, 0, np.nan], counts)
    outcomes = np.repeat([1, 0, 1, 0, 1], counts)
    coefficient = fit_logistic({"x": exposures}, outcomes)["x"]
    standard_error = np.sqrt(1 / 20 + 1 / 80 + 1 / 10 + 1 / 90)
    assert np.exp(coefficient.value) == pytest.approx(20 * 90 / (80 * 10))
    assert coefficient.high - coefficient.value == pytest.approx(1.96 * standard_error, abs=1e-3)


def test_fit_logistic_returns_none_when_not_estimable():
    outcomes = np.repeat([1.0, 0.0], [37, 170])
    assert fit_logistic({"separating": outcomes}, outcomes) is None
    assert fit_logistic({"constant": np.zeros_like(outcomes)}, outcomes) is None


def test_youden_threshold_lies_between_classes():
    outcomes = np.array([0, 0, 0, 1, 0, 1, 1])
    assert find_youden_threshold(outcomes, np.arange(1, 8) / 10) == pytest.approx(0.35)
