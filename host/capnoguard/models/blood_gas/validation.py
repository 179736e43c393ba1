"""Held-out estimates: nested cross-validation by patient, and validation on a later cohort."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LinearRegression

from capno.advisors.blood_gas import MAX_GAS_AGE_MIN
from capnoguard.evaluation.folds import iterate_splits
from capnoguard.models.advisory.datasets import Columns
from capnoguard.models.blood_gas.dataset import TARGETS, GasPairs
from capnoguard.models.blood_gas.estimators import (
    PREVIOUS_TARGETS,
    PairwiseModel,
)
from capnoguard.models.blood_gas.fitting import assign_folds, fit_pairwise_model
from capnoguard.models.blood_gas.prediction import estimate_targets, find_withheld_reasons

# The estimation methods that are compared.
PAIRWISE = "pairwise"
DEAD_SPACE = "dead_space"
BAUDIN = "baudin_refitted"
LAST_GAS = "last_gas"  # repeats the previous pH and PCO2
FROM_FIRST_GAS = "from_first_gas"  # the run's method, given the patient's first gas instead

LATER_COHORT_FRACTION = 0.2
_BAUDIN_PREDICTORS = ("etco2_mmhg", "fio2_percent", "mean_airway_cmh2o")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ValidationResults:
    """Held-out estimates, with one row for each pair in each repeat.

    `columns` has "repeat", "fold", "withheld", and each method's estimates before withholding,
    with the shape (row, target), as well as `FROM_FIRST_GAS`.
    A pairwise model adds "spread" and the bounds "low" and "high".
    """

    pairs: GasPairs
    columns: Columns

    @property
    def measured(self) -> np.ndarray:
        """The measured values, with the shape (row, target)."""
        return self.pairs.build_matrix(TARGETS)

    @property
    def errors(self) -> Columns:
        """Estimated minus measured values, by method."""
        all_methods = (PAIRWISE, DEAD_SPACE, LAST_GAS, BAUDIN)
        methods = [method for method in all_methods if method in self.columns]
        return {method: self.columns[method] - self.measured for method in methods}

    @property
    def selected_method(self) -> str:
        """The method that the run contains."""
        return PAIRWISE if PAIRWISE in self.columns else DEAD_SPACE

    @property
    def has_recent_gas(self) -> np.ndarray:
        """A mask of the rows whose previous gas is recent enough for the device."""
        return self.pairs.compute_column("gas_age_min") <= MAX_GAS_AGE_MIN

    @property
    def is_reported(self) -> np.ndarray:
        """A mask of the rows whose estimate is not withheld."""
        return self.columns["withheld"] == ""

    @property
    def is_first_repeat(self) -> np.ndarray:
        return self.columns["repeat"] == 0

    def count_rows_per_repeat(self, mask: np.ndarray) -> int:
        """Return the mean number of rows in `mask` per repeat, rounded."""
        repeat_count = self.columns["repeat"].max() + 1
        return round(mask.sum() / repeat_count)


def apply_model(pairs: GasPairs, model: PairwiseModel | None) -> ValidationResults:
    """Estimate `pairs` with a fitted `model`. None is the dead-space baseline."""
    return ValidationResults(pairs, _predict_fold(pairs, model, repeat=0, fold=0))


def validate_on_later_cohort(
    pairs: GasPairs, candidates: Sequence[str], seed: int, abstention: float | None
) -> ValidationResults | None:
    """Train on the earlier patients, and estimate the last `LATER_COHORT_FRACTION` of them.

    Return None if the later patients have none, or more than half, of the usable pairs.
    """
    admission_orders = pairs.first["admission_order"]
    _, first_rows = np.unique(pairs.patient_ids, return_index=True)
    cutoff = np.quantile(admission_orders[first_rows], 1 - LATER_COHORT_FRACTION)
    is_later = admission_orders > cutoff
    is_usable = find_withheld_reasons(pairs, None) == ""
    if not 0 < is_later[is_usable].mean() <= 0.5:
        return None
    model = fit_pairwise_model(pairs[~is_later], candidates, seed, abstention)
    return apply_model(pairs[is_later], model)


def cross_validate_model(
    pairs: GasPairs, candidates: Sequence[str], seed: int, repeats: int, abstention: float | None
) -> ValidationResults:
    """Estimate every pair `repeats` times, with models trained on the other folds' patients."""
    has_baudin_predictors = set(_BAUDIN_PREDICTORS) <= set(candidates)
    fold_columns = []
    row_indices = []
    for repeat in range(repeats):
        _log.info("nested cross-validation, repeat %d of %d", repeat + 1, repeats)
        splits = iterate_splits(assign_folds(pairs, seed, repeat))
        for fold, (is_training, is_test) in enumerate(splits):
            training_pairs = pairs[is_training]
            test_pairs = pairs[is_test]
            model = fit_pairwise_model(training_pairs, candidates, seed, abstention)
            columns = _predict_fold(test_pairs, model, repeat, fold)
            if has_baudin_predictors:
                columns[BAUDIN] = _predict_baudin(training_pairs, test_pairs)
            fold_columns.append(columns)
            row_indices.append(np.flatnonzero(is_test))
    all_columns = {}
    for name in fold_columns[0]:
        all_columns[name] = np.concatenate([columns[name] for columns in fold_columns])
    return ValidationResults(pairs[np.concatenate(row_indices)], all_columns)


def _predict_fold(pairs: GasPairs, model: PairwiseModel | None, repeat: int, fold: int) -> Columns:
    """Return the `ValidationResults.columns` of one test fold."""
    columns = {
        "repeat": np.full(len(pairs), repeat),
        "fold": np.full(len(pairs), fold),
        DEAD_SPACE: estimate_targets(pairs, None),
        "withheld": find_withheld_reasons(pairs, model),
    }
    if model is not None:
        columns[PAIRWISE] = model.estimate_targets(pairs)
        columns["low"], columns["high"] = model.compute_intervals(pairs)
        columns["spread"] = model.compute_spread(pairs)
    columns[LAST_GAS] = pairs.build_matrix(PREVIOUS_TARGETS)
    columns[FROM_FIRST_GAS] = estimate_targets(pairs.pair_with_first_gas(), model)
    return columns


def _predict_baudin(training_pairs: GasPairs, test_pairs: GasPairs) -> np.ndarray:
    """Fit Baudin's linear regression, and return its estimates for `test_pairs`."""
    regression = LinearRegression().fit(
        training_pairs.build_matrix(_BAUDIN_PREDICTORS), training_pairs.build_matrix(TARGETS)
    )
    return regression.predict(test_pairs.build_matrix(_BAUDIN_PREDICTORS))
