"""Repeated random 7:3 splits. Selection, fitting and thresholds use only the training set."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed

from capnoguard.evaluation.metrics import compute_auroc
from capnoguard.evaluation.regression import find_youden_threshold
from capnoguard.models.advisory.datasets import Columns
from capnoguard.models.hypoxemia.dataset import Procedures
from capnoguard.models.hypoxemia.equation import (
    CORE_PREDICTORS,
    PUBLISHED_EQUATION,
    PUBLISHED_HIGH_RISK_PROBABILITY,
)
from capnoguard.models.hypoxemia.fitting import fit_ensemble, fit_equation

# The models that are compared.
ENSEMBLE = "ensemble"
LOGISTIC = "logistic"
PUBLISHED = "published"
MODEL_NAMES = (ENSEMBLE, LOGISTIC, PUBLISHED)
EVALUATED = "evaluated"  # the run that `evaluate` was given

_FOLD_COUNT = 10
_TEST_FOLDS = (1, 4, 7)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SplitResult:
    """The result of one train/test split. Each dictionary is keyed by model name."""

    is_test: np.ndarray
    probabilities: dict[str, np.ndarray]  # for every procedure
    thresholds: dict[str, float]  # of high risk
    test_aucs: dict[str, float]
    added_predictors: list[str]  # the optional predictors that the ensemble selected


def run_splits(procedures: Procedures, seed: int, repeats: int) -> list[SplitResult]:
    """Train and test the models on `repeats` splits, in parallel."""
    _log.info("fitting %d splits of %d procedures", repeats, len(procedures.outcomes))
    jobs = [delayed(_run_split)(procedures, seed, repeat) for repeat in range(repeats)]
    return Parallel(n_jobs=-1)(jobs)


def build_prediction_columns(procedures: Procedures, splits: Sequence[SplitResult]) -> Columns:
    """Return the columns of predictions.csv, with a row for each test procedure of each split."""
    split_indices, row_indices = np.nonzero([split.is_test for split in splits])
    columns = {
        "split": split_indices,
        "patient": procedures.patient_ids[row_indices],
        "hypoxemia": procedures.outcomes[row_indices],
    }
    for name in MODEL_NAMES:
        test_probabilities = [split.probabilities[name][split.is_test] for split in splits]
        columns[name] = np.concatenate(test_probabilities).round(6)
    return columns


def _run_split(procedures: Procedures, seed: int, repeat: int) -> SplitResult:
    is_test = np.isin(procedures.assign_folds(_FOLD_COUNT, seed, repeat), _TEST_FOLDS)
    training_set = procedures[~is_test]
    ensemble = fit_ensemble(training_set, seed, repeat)
    equation = fit_equation(training_set)
    probabilities = {
        ENSEMBLE: ensemble.predict_probability(procedures),
        LOGISTIC: equation.predict_probability(procedures.predictors),
        PUBLISHED: PUBLISHED_EQUATION.predict_probability(procedures.predictors),
    }
    thresholds = {
        ENSEMBLE: find_youden_threshold(training_set.outcomes, probabilities[ENSEMBLE][~is_test]),
        LOGISTIC: find_youden_threshold(training_set.outcomes, probabilities[LOGISTIC][~is_test]),
        PUBLISHED: PUBLISHED_HIGH_RISK_PROBABILITY,
    }
    test_aucs = {
        name: compute_auroc(procedures.outcomes[is_test], values[is_test])
        for name, values in probabilities.items()
    }
    added_predictors = [name for name in ensemble.medians if name not in CORE_PREDICTORS]
    return SplitResult(is_test, probabilities, thresholds, test_aucs, added_predictors)
