import numpy as np
import pandas as pd
import pytest
from dcurves import dca
from sklearn.metrics import brier_score_loss, precision_recall_fscore_support, roc_auc_score

from capnoguard.evaluation.estimates import PatientBootstrap
from capnoguard.evaluation.folds import draw_bootstrap_weights
from capnoguard.evaluation.metrics import (
    compute_auroc,
    compute_net_benefit,
    compute_threshold_metrics,
)

RNG = np.random.default_rng(3)
PROBABILITIES = RNG.random(300).round(2)  # rounded to include ties and values on the thresholds
OUTCOMES = RNG.random(300) < PROBABILITIES
WEIGHTS = draw_bootstrap_weights(RNG.integers(0, 40, 300), seed=0, resamples=5)


def test_auroc_matches_scikit_learn():
    expected = roc_auc_score(OUTCOMES, PROBABILITIES)
    assert compute_auroc(OUTCOMES, PROBABILITIES) == pytest.approx(expected)


def test_weighted_auroc_matches_scikit_learn():
    expected = [roc_auc_score(OUTCOMES, PROBABILITIES, sample_weight=row) for row in WEIGHTS]
    assert compute_auroc(OUTCOMES, PROBABILITIES, WEIGHTS) == pytest.approx(expected)


def test_auroc_of_one_class_is_nan():
    assert np.isnan(compute_auroc(np.ones(3, bool), np.arange(3.0)))
    assert np.isnan(compute_auroc(np.zeros(3, bool), np.arange(3.0)))


def test_bootstrap_mean_matches_weighted_mean():
    patients = np.arange(300) % 40
    squared_errors = (PROBABILITIES - OUTCOMES) ** 2
    bootstrap = PatientBootstrap(patients, seed=4)
    estimate = bootstrap.estimate_mean(patients[:100], squared_errors[None, :100])
    resample_weights = draw_bootstrap_weights(patients, seed=4)[:5, :100]
    expected = [
        brier_score_loss(OUTCOMES[:100], PROBABILITIES[:100], sample_weight=weights)
        for weights in [None, *resample_weights]
    ]
    assert estimate.values[:6] == pytest.approx(expected)


def test_threshold_metrics_match_scikit_learn():
    metrics = compute_threshold_metrics(OUTCOMES, PROBABILITIES, [0.4])
    precisions, recalls, _, _ = precision_recall_fscore_support(OUTCOMES, PROBABILITIES >= 0.4)
    actual = [metrics[name][0] for name in ("NPV", "PPV", "Specificity", "Sensitivity")]
    assert actual == pytest.approx([*precisions, *recalls])


def test_net_benefit_matches_dcurves():
    thresholds = [0.3, 0.35, 0.4, 0.5, 0.7, 0.75, 0.8]
    table = pd.DataFrame({"outcome": OUTCOMES.astype(int), "risk": PROBABILITIES})
    curves = dca(data=table, outcome="outcome", modelnames=["risk"], thresholds=thresholds)
    probabilities_by_model = {"risk": PROBABILITIES, "all": np.ones(300), "none": np.zeros(300)}
    for model, probabilities in probabilities_by_model.items():
        expected = curves[curves.model == model].net_benefit.to_numpy()
        assert compute_net_benefit(OUTCOMES, probabilities, thresholds) == pytest.approx(expected)
