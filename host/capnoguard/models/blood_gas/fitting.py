"""Select the predictors of the pairwise model, and fit its weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.feature_selection import RFE
from sklearn.linear_model import Ridge, ridge_regression
from sklearn.preprocessing import StandardScaler

from capnoguard.evaluation.folds import assign_patient_folds, iterate_splits
from capnoguard.models.blood_gas.calibration import calibrate_model
from capnoguard.models.blood_gas.dataset import (
    PH_INDEX,
    SIGNAL_FIELDS,
    TARGETS,
    GasPairs,
    get_plausible_range,
    get_scale,
)
from capnoguard.models.blood_gas.estimators import (
    PREVIOUS_TARGETS,
    PairwiseModel,
    apply_weights,
    compute_basis,
    find_ph_bands,
    prepend_ones,
)
from capnoguard.models.blood_gas.prediction import find_withheld_reasons

_FOLD_COUNT = 5
_MIN_PREDICTOR_COUNT = 3
_MAX_PREDICTOR_COUNT = 9  # limits the device's time for one estimate
_MIN_PRESENT_FRACTION = 0.9
_RIDGE_PENALTIES = (1.0, 10.0, 100.0)
_RANKING_RIDGE_PENALTY = 10
_MAX_ERROR_TO_BEST_RATIO = 1.01
_RESAMPLING_PH_EDGES = np.arange(7.1, 7.61, 0.1)
_MAX_OVERSAMPLING_FACTOR = 5
_DERIVED_PREDICTORS = (
    "dead_space_pco2_mmhg",
    "etco2_change_percent",
    "previous_etco2_mmhg",
    "gas_age_min",
)


class _Fold(NamedTuple):
    training_pairs: GasPairs  # resampled
    is_test: np.ndarray


class _Trial(NamedTuple):
    """The cross-validation of one predictor count and ridge penalty."""

    predictors: Sequence[str]
    means: np.ndarray
    penalty: float
    fold_weights: np.ndarray  # (fold, target, basis, 1 + predictor)
    held_out_estimates: np.ndarray  # (row, target)


def find_candidate_predictors(pairs: GasPairs) -> list[str]:
    """Return the predictors that are present in at least 90 % of `pairs`."""
    signals = [name for name in SIGNAL_FIELDS if name in pairs.current and name not in TARGETS]
    changes = [f"change_{name}" for name in signals]
    candidates = []
    for name in (*PREVIOUS_TARGETS, *_DERIVED_PREDICTORS, *signals, *changes):
        if np.isfinite(pairs.compute_column(name)).mean() >= _MIN_PRESENT_FRACTION:
            candidates.append(name)
    return candidates


def assign_folds(pairs: GasPairs, seed: int, repeat: int = 0) -> np.ndarray:
    """Return each row's fold, grouped by patient and stratified by the patient's lowest pH."""
    # A patient's stratum is the maximum over their rows, so the band is negated.
    strata = -find_ph_bands(pairs.compute_column("ph"))
    return assign_patient_folds(pairs.patient_ids, seed, repeat, _FOLD_COUNT, strata=strata)


def resample_by_ph(pairs: GasPairs, seed: int) -> GasPairs:
    """Return all `pairs`, plus random duplicates from the pH bins that have few rows.

    Each bin grows to the geometric mean of its size and the largest bin's, and at most fivefold.
    Equal bin sizes would repeat the few extreme rows hundreds of times.
    """
    rng = np.random.default_rng(seed)
    bins = np.digitize(pairs.compute_column("ph"), _RESAMPLING_PH_EDGES)
    counts = np.bincount(bins)
    target_counts = np.minimum(np.sqrt(counts * counts.max()), _MAX_OVERSAMPLING_FACTOR * counts)
    duplicate_counts = target_counts.astype(int) - counts
    row_indices = [np.arange(len(pairs))]
    for bin_index in np.flatnonzero(counts):
        members = np.flatnonzero(bins == bin_index)
        row_indices.append(rng.choice(members, duplicate_counts[bin_index]))
    return pairs[np.concatenate(row_indices)]


def fit_pairwise_model(
    pairs: GasPairs, candidates: Sequence[str], seed: int, abstention: float | None = None
) -> PairwiseModel:
    """Select predictors from `candidates` by cross-validation, then fit and calibrate the model.

    `abstention` is the fraction of estimates to withhold as uncertain; see `calibrate_model`.
    """
    resampled_pairs = resample_by_ph(pairs, seed)
    trials = _run_trials(pairs, _rank_predictors(resampled_pairs, candidates), seed)
    target_scales = _compute_column_scales(_compute_target_changes(resampled_pairs))
    trial = _select_trial(trials, pairs.build_matrix(TARGETS), target_scales)

    ranges = [_compute_input_range(name, pairs.compute_column(name)) for name in trial.predictors]
    lows, highs = np.transpose(ranges)
    uncalibrated_model = PairwiseModel(
        predictors=np.array(trial.predictors),
        means=trial.means,
        lows=lows,
        highs=highs,
        weights=_fit_weights(resampled_pairs, trial.predictors, trial.means, trial.penalty),
        fold_weights=trial.fold_weights[:, PH_INDEX],
        spread_limit=np.array(np.nan),
        margin_weights=np.array(np.nan),
    )
    is_usable = find_withheld_reasons(pairs, None) == ""
    return calibrate_model(
        uncalibrated_model, pairs[is_usable], trial.held_out_estimates[is_usable], abstention
    )


def _run_trials(pairs: GasPairs, ranked_predictors: Sequence[str], seed: int) -> list[_Trial]:
    """Cross-validate each number of top-ranked predictors with each ridge penalty."""
    folds = []
    for is_training, is_test in iterate_splits(assign_folds(pairs, seed)):
        folds.append(_Fold(resample_by_ph(pairs[is_training], seed), is_test))
    max_count = min(len(ranked_predictors), _MAX_PREDICTOR_COUNT)
    trials = []
    for predictor_count in range(_MIN_PREDICTOR_COUNT, max_count + 1):
        for penalty in _RIDGE_PENALTIES:
            trials.append(_run_trial(pairs, folds, ranked_predictors[:predictor_count], penalty))
    return trials


def _run_trial(
    pairs: GasPairs, folds: Sequence[_Fold], predictors: Sequence[str], penalty: float
) -> _Trial:
    means = np.array([_quantize(name, pairs.compute_column(name).mean()) for name in predictors])
    rows = pairs.build_matrix(predictors)
    fold_weights = []
    estimates = np.empty((len(pairs), len(TARGETS)))
    for fold in folds:
        weights = _fit_weights(fold.training_pairs, predictors, means, penalty)
        fold_weights.append(weights)
        estimates[fold.is_test] = apply_weights(weights, means, rows[fold.is_test])
    return _Trial(predictors, means, penalty, np.array(fold_weights), estimates)


def _select_trial(
    trials: Sequence[_Trial], measured: np.ndarray, target_scales: np.ndarray
) -> _Trial:
    """Return the trial with the fewest predictors whose error is within 1 % of the lowest.

    The error is the sum over both targets of the absolute errors divided by `target_scales`.
    """
    errors = []
    for trial in trials:
        errors.append((np.abs(trial.held_out_estimates - measured) / target_scales).sum())
    max_error = _MAX_ERROR_TO_BEST_RATIO * min(errors)
    eligible_indices = [index for index, error in enumerate(errors) if error <= max_error]
    best_index = min(
        eligible_indices, key=lambda index: (len(trials[index].predictors), errors[index])
    )
    return trials[best_index]


def _compute_target_changes(pairs: GasPairs) -> np.ndarray:
    """Return the change in pH and PCO2 since the previous gas, with the shape (row, target)."""
    return pairs.build_matrix(TARGETS) - pairs.build_matrix(PREVIOUS_TARGETS)


def _compute_column_scales(rows: np.ndarray) -> np.ndarray:
    """Return each column's standard deviation, or 1 for a constant column."""
    return StandardScaler().fit(rows).scale_


def _rank_predictors(pairs: GasPairs, candidates: Sequence[str]) -> list[str]:
    """Return the previous pH and PCO2, then `candidates` by recursive feature elimination."""
    rows = pairs.build_matrix(candidates)
    changes = _compute_target_changes(pairs)
    selector = RFE(Ridge(_RANKING_RIDGE_PENALTY), n_features_to_select=1)
    selector.fit(rows / _compute_column_scales(rows), changes / _compute_column_scales(changes))
    ranked_names = [candidates[index] for index in np.argsort(selector.ranking_)]
    other_names = [name for name in ranked_names if name not in PREVIOUS_TARGETS]
    return [*PREVIOUS_TARGETS, *other_names]


def _fit_weights(
    pairs: GasPairs, predictors: Sequence[str], means: np.ndarray, penalty: float
) -> np.ndarray:
    """Return ridge regression weights, with the shape (target, basis, 1 + predictor).

    The regression is on the change since the previous gas, so `penalty` shrinks the estimate
    towards that gas. `predictors` must start with `PREVIOUS_TARGETS`.
    """
    rows = pairs.build_matrix(predictors)
    scales = _compute_column_scales(rows)
    standardized_rows = prepend_ones((rows - means) / scales)
    terms = np.einsum("rb,rp->rbp", compute_basis(rows[:, 0]), standardized_rows)
    design_matrix = terms.reshape(len(rows), -1)
    changes = _compute_target_changes(pairs)
    flat_weights = ridge_regression(design_matrix, changes, penalty, check_input=False)
    weights = flat_weights.reshape(len(TARGETS), *terms.shape[1:]) / np.insert(scales, 0, 1)
    # Add the previous value, so that the weights give the target instead of its change.
    for target_index in range(len(TARGETS)):
        weights[target_index, 0, 0] += means[target_index]
        weights[target_index, 0, 1 + target_index] += 1
    return weights


def _compute_input_range(name: str, values: np.ndarray) -> np.ndarray:
    """Return the range of `values`, extended by 1/4 of its width on each side if plausible."""
    margin = max(np.ptp(values) / 4, 1 / get_scale(name))
    bounds = np.array([values.min() - margin, values.max() + margin])
    return _quantize(name, bounds.clip(*get_plausible_range(name)))


def _quantize(name: str, values: np.ndarray) -> np.ndarray:
    """Round `values` to the device's resolution for the predictor `name`."""
    return np.rint(values * get_scale(name)) / get_scale(name)
