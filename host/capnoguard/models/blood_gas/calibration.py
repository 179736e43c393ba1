"""Calibrate the pairwise model's abstention and intervals by cross-conformal prediction."""

from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from capnoguard.evaluation.agreement import Agreement
from capnoguard.evaluation.conformal import compute_conformal_bound, compute_tolerance_bound
from capnoguard.models.blood_gas.dataset import PH_INDEX, TARGETS, GasPairs
from capnoguard.models.blood_gas.estimators import (
    ACIDOSIS_PH,
    PH_BAND_COUNT,
    PairwiseModel,
    build_margin_features,
    find_ph_bands,
)

# The paper withheld 25 % of its estimates. Its criterion was a 95th percentile of the absolute pH
# error of at most 0.1, without withholding more than half.
DEFAULT_ABSTENTION = 0.25
MAX_ABSTENTION = 0.5
TARGET_PH_ERROR_95 = 0.1
_EPSILON = 1e-9  # prevents division by zero
_SEVERE_ACIDOSIS_BANDS = (0, 1)  # pH below 7.30


def calibrate_model(
    model: PairwiseModel, pairs: GasPairs, held_out_estimates: np.ndarray, abstention: float | None
) -> PairwiseModel:
    """Return `model` with its spread limit, margin weights and margin factors set.

    `held_out_estimates` has the shape (row, target), and comes from fold models that were not
    trained on the row's patient. The fraction `abstention` of `pairs` with the largest spread is
    withheld, and the intervals are calibrated on the rest. None selects the smallest fraction,
    from `DEFAULT_ABSTENTION` to `MAX_ABSTENTION`, that meets `TARGET_PH_ERROR_95`.
    """
    spread = model.compute_spread(pairs)
    if abstention is None:
        ph_errors = held_out_estimates[:, PH_INDEX] - pairs.compute_column("ph")
        abstention = find_required_abstention(spread, ph_errors, DEFAULT_ABSTENTION)
    if abstention is None:
        abstention = MAX_ABSTENTION
    spread_limit = np.quantile(spread, 1 - abstention)
    is_reported = spread <= spread_limit
    pairs = pairs[is_reported]
    estimates = held_out_estimates[is_reported]
    errors = estimates - pairs.build_matrix(TARGETS)

    margin_features = build_margin_features(pairs, spread[is_reported])
    margin_weights = _fit_margin_weights(margin_features, np.abs(errors))
    # A score is a signed pH error as a multiple of its margin.
    scores = errors[:, PH_INDEX] / (margin_features @ margin_weights[PH_INDEX] + _EPSILON)
    band_factors = [
        _compute_band_factors(scores, pairs.compute_column("previous_ph")),
        _compute_band_factors(scores, estimates[:, PH_INDEX]),
    ]
    model = replace(
        model,
        spread_limit=np.array(spread_limit),
        margin_weights=margin_weights,
        stretches=np.array(band_factors),
    )
    acidosis_factor = _compute_acidosis_factor(model, pairs, scores)
    return replace(model, acidosis_stretch=np.array(acidosis_factor))


def find_required_abstention(
    spread: np.ndarray, ph_errors: np.ndarray, min_abstention: float = 0
) -> float | None:
    """Return the smallest fraction to withhold by `spread` that meets `TARGET_PH_ERROR_95`.

    The fractions from `min_abstention` to `MAX_ABSTENTION` are tried in steps of 0.01. Return None
    if none of them is enough.
    """
    for percent in range(round(100 * min_abstention), round(100 * MAX_ABSTENTION) + 1):
        is_reported = spread <= np.quantile(spread, 1 - percent / 100)
        if Agreement.from_errors(ph_errors[is_reported]).error_95 <= TARGET_PH_ERROR_95:
            return percent / 100
    return None


def _fit_margin_weights(features: np.ndarray, absolute_errors: np.ndarray) -> np.ndarray:
    """Return weights, as (target, feature), whose margins cover 95 % of `absolute_errors`."""
    weight_rows = []
    for target_errors in absolute_errors.T:
        target_weights, _ = nnls(features, target_errors)
        target_weights[0] += target_errors.mean() / 10 + _EPSILON  # keeps every margin positive
        weight_rows.append(target_weights)
    weights = np.array(weight_rows)
    scores = absolute_errors / (features @ weights.T)
    bounds = np.array([compute_conformal_bound(target_scores) for target_scores in scores.T])
    return weights * bounds[:, None]


def _compute_band_factors(scores: np.ndarray, ph: np.ndarray) -> np.ndarray:
    """Return the margin factor for each band of `ph`: at least 1, or 0 for too few `scores`."""
    bands = find_ph_bands(ph)
    factors = np.zeros(PH_BAND_COUNT)
    for band in range(PH_BAND_COUNT):
        bound = compute_tolerance_bound(np.abs(scores[bands == band]))
        if np.isfinite(bound):
            factors[band] = max(bound, 1)
    return factors


def _compute_acidosis_factor(model: PairwiseModel, pairs: GasPairs, scores: np.ndarray) -> float:
    """Return the factor on the lower pH margin that covers the rows with severe acidosis.

    The true pH is unknown at prediction time, so the factor applies to every interval whose lower
    bound is below `ACIDOSIS_PH`.
    """
    lower_bounds, _ = model.compute_intervals(pairs)
    may_be_acidotic = lower_bounds[:, PH_INDEX] < ACIDOSIS_PH
    true_bands = find_ph_bands(pairs.compute_column("ph"))
    factors = []
    for band in _SEVERE_ACIDOSIS_BANDS:
        band_scores = scores[may_be_acidotic & (true_bands == band)]
        # The appended score gives an empty band a factor of 1.
        factors.append(compute_conformal_bound(np.append(band_scores, 1)))
    return max(factors)
