from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from capnoguard.models.apnea import compact, paper
from capnoguard.models.apnea.cohort import simulate_patients
from capnoguard.models.apnea.cross_validation import Candidate, cross_validate, fit_and_predict
from capnoguard.models.apnea.custom_estimator import CustomEstimator
from capnoguard.models.apnea.events import FEATURE_NAMES, find_events
from capnoguard.models.apnea.fitted import PretrainedModel

CUSTOM_ESTIMATOR = CustomEstimator(LogisticRegression(solver="newton-cholesky"), inputs=None)


@pytest.fixture(scope="module")
def events():
    return find_events(simulate_patients(60, seed=2)).events


@pytest.mark.parametrize("config", compact.FOREST_CONFIGS, ids=lambda config: config.name)
def test_integer_model_matches_forest_and_is_monotonic(events, config):
    forest, _ = config.fit(events, seed=0)
    expected = forest.predict(events.get_feature_values(config.inputs))
    assert config.predict_probabilities(forest, events) == pytest.approx(expected)

    integer_model = PretrainedModel(config.convert(forest, events))
    probabilities = integer_model.predict_probabilities(None, events)
    assert probabilities == pytest.approx(expected, abs=6e-4)

    for name, direction in config.constraints.items():
        encoded_features = events.encoded_features.copy()
        encoded_features[:, FEATURE_NAMES.index(name)] += 40
        increased = replace(events, encoded_features=encoded_features)
        changes = integer_model.predict_probabilities(None, increased) - probabilities
        assert (direction * changes >= 0).all()


def test_forest_is_calibrated_at_low_prevalence(events):
    shortened = replace(events, duration_s=15 + (events.duration_s - 15) // 3)
    prevalence = shortened.prolonged.mean()
    assert prevalence < 0.15
    _, out_of_bag_probabilities = compact.CAPNOGRAM.fit(shortened, seed=0)
    assert out_of_bag_probabilities.mean() == pytest.approx(prevalence, abs=0.03)


@pytest.mark.parametrize(
    "fit_fold",
    [
        pytest.param(partial(fit_and_predict, compact.FULL, 10), id="forest"),
        pytest.param(partial(fit_and_predict, CUSTOM_ESTIMATOR, 10), id="custom"),
        pytest.param(partial(paper.fit_and_predict, "paper_ridge"), id="paper"),
    ],
)
def test_cross_validation_does_not_leak_test_outcomes(events, fit_fold):
    original = cross_validate(Candidate("", events, fit_fold), seed=0, repeats=1)
    in_fold = original.folds[0] == 3
    modified_events = replace(events, duration_s=np.where(in_fold, 99, events.duration_s))
    modified = cross_validate(Candidate("", modified_events, fit_fold), seed=0, repeats=1)
    assert (original.probabilities == modified.probabilities)[0, in_fold].all()
    assert (original.delays_s == modified.delays_s)[0, in_fold].all()
    assert (original.probabilities != modified.probabilities)[0, ~in_fold].any()
