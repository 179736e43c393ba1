"""Metrics of predicted probabilities against binary outcomes. An undefined metric is NaN.

`weights` may be the [resample, row] matrix of `folds.draw_bootstrap_weights`, which gives one
result for each resample. scikit-learn's metrics accept only one weight vector per call; the tests
use them as the reference.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class _ConfusionMatrix(NamedTuple):
    """Weighted counts. The last axis of each array is the threshold."""

    true_positives: np.ndarray
    false_positives: np.ndarray
    true_negatives: np.ndarray
    false_negatives: np.ndarray


def compute_ratio(numerator: ArrayLike, denominator: ArrayLike) -> Any:
    """Divide element-wise. Division by zero gives NaN or infinity without a warning."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.true_divide(numerator, denominator)


def compute_auroc(
    outcomes: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None
) -> Any:
    """Return the probability that a positive row scores above a negative row. Ties count half."""
    is_positive = np.asarray(outcomes, dtype=bool)
    if weights is None:
        weights = np.ones(len(is_positive))
    negative_indices = np.flatnonzero(~is_positive)[np.argsort(scores[~is_positive])]
    negative_scores = scores[negative_indices]
    positive_scores = scores[is_positive]
    positive_weights = weights[..., is_positive]

    # cumulative_weights[..., n] is the total weight of the n lowest-scoring negative rows.
    cumulative_weights = np.zeros((*weights.shape[:-1], len(negative_indices) + 1))
    np.cumsum(weights[..., negative_indices], axis=-1, out=cumulative_weights[..., 1:])
    below = cumulative_weights[..., np.searchsorted(negative_scores, positive_scores, "left")]
    up_to = cumulative_weights[..., np.searchsorted(negative_scores, positive_scores, "right")]

    concordant_pairs = (positive_weights * (below + up_to)).sum(axis=-1) / 2
    all_pairs = positive_weights.sum(axis=-1) * cumulative_weights[..., -1]
    return compute_ratio(concordant_pairs, all_pairs)


def compute_mean_fold_auroc(
    outcomes: np.ndarray, scores: np.ndarray, folds: np.ndarray
) -> tuple[float, float]:
    """Return the mean of the per-fold AUROCs and its standard error.

    `scores` and `folds` have shape [repeat, row]. Folds with only one outcome are skipped.
    """
    aurocs = []
    for repeat_scores, repeat_folds in zip(scores, folds, strict=True):
        for fold in np.unique(repeat_folds):
            in_fold = repeat_folds == fold
            auroc = compute_auroc(outcomes[in_fold], repeat_scores[in_fold])
            if np.isfinite(auroc):
                aurocs.append(auroc)
    if len(aurocs) < 2:
        return np.nan, np.nan
    # Repeats reuse the same rows, so they do not reduce the standard error.
    folds_per_repeat = len(aurocs) / len(folds)
    return float(np.mean(aurocs)), np.std(aurocs, ddof=1) / np.sqrt(folds_per_repeat)


def compute_threshold_metrics(
    outcomes: np.ndarray,
    probabilities: np.ndarray,
    thresholds: ArrayLike,
    weights: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """Return sensitivity, specificity, PPV and NPV at each threshold, by name.

    A probability at or above the threshold is a positive prediction.
    """
    true_positives, false_positives, true_negatives, false_negatives = _compute_confusion_matrix(
        outcomes, probabilities, thresholds, weights
    )
    return {
        "Sensitivity": compute_ratio(true_positives, true_positives + false_negatives),
        "Specificity": compute_ratio(true_negatives, true_negatives + false_positives),
        "PPV": compute_ratio(true_positives, true_positives + false_positives),
        "NPV": compute_ratio(true_negatives, true_negatives + false_negatives),
    }


def compute_accuracy(
    outcomes: np.ndarray,
    probabilities: np.ndarray,
    thresholds: ArrayLike,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Return the fraction of rows that are classified correctly at each threshold."""
    counts = _compute_confusion_matrix(outcomes, probabilities, thresholds, weights)
    return compute_ratio(counts.true_positives + counts.true_negatives, sum(counts))


def compute_net_benefit(
    outcomes: np.ndarray,
    probabilities: np.ndarray,
    thresholds: ArrayLike,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Return the net benefit of decision curve analysis (Vickers) at each threshold.

    Probabilities of 1 give the treat-all strategy, and probabilities of 0 give treat-none.
    """
    counts = _compute_confusion_matrix(outcomes, probabilities, thresholds, weights)
    odds = np.asarray(thresholds) / (1 - np.asarray(thresholds))
    return (counts.true_positives - counts.false_positives * odds) / sum(counts)


def _compute_confusion_matrix(
    outcomes: np.ndarray,
    probabilities: np.ndarray,
    thresholds: ArrayLike,
    weights: np.ndarray | None,
) -> _ConfusionMatrix:
    if weights is None:
        weights = np.ones(len(outcomes))
    actual = np.asarray(outcomes, dtype=bool)[:, None]
    predicted = probabilities[:, None] >= np.asarray(thresholds)
    return _ConfusionMatrix(
        true_positives=weights @ (predicted & actual).astype(float),
        false_positives=weights @ (predicted & ~actual).astype(float),
        true_negatives=weights @ (~predicted & ~actual).astype(float),
        false_negatives=weights @ (~predicted & actual).astype(float),
    )
