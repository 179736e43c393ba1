"""Prediction interval bounds from the nonconformity scores (error magnitudes) of held-out rows."""

import numpy as np
from scipy.stats import binom

COVERAGE = 0.95
MIN_COVERAGE = 0.9
CONFIDENCE = 0.99


def compute_conformal_bound(scores: np.ndarray) -> float:
    """Return the split conformal bound, which covers a new score with probability `COVERAGE`.

    Return the largest score if there are too few scores for that coverage.
    """
    rank = int(np.ceil((len(scores) + 1) * COVERAGE))
    return np.sort(scores)[min(rank, len(scores)) - 1]


def compute_tolerance_bound(scores: np.ndarray) -> float:
    """Return the conformal bound, raised to cover `MIN_COVERAGE` with probability `CONFIDENCE`.

    Return infinity if there are too few scores for that confidence.
    """
    index = int(binom.ppf(CONFIDENCE, len(scores), MIN_COVERAGE))
    if index >= len(scores):
        return np.inf
    return max(compute_conformal_bound(scores), np.sort(scores)[index])
