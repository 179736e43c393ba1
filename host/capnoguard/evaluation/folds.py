"""Cross-validation folds and bootstrap resamples, grouped by patient.

Grouping keeps a patient's rows on one side of every split, and makes the width of a confidence
interval depend on the number of patients rather than the number of rows.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

FOLD_COUNT = 10
RESAMPLE_COUNT = 1000


def assign_patient_folds(
    patients: ArrayLike,
    seed: int,
    repeat: int = 0,
    fold_count: int = FOLD_COUNT,
    strata: ArrayLike | None = None,
) -> np.ndarray:
    """Return the fold index of each row. The result does not depend on the order of the rows.

    Patients are shuffled by `seed` and `repeat`, then assigned to the folds round-robin.

    Args:
        patients: The patient ID of each row.
        strata: The class of each row, to balance across the folds. A patient's class is the
            highest class among their rows.
    """
    patient_ids, patient_indices = np.unique(np.asarray(patients), return_inverse=True)
    ranks = np.random.default_rng([seed, repeat]).permutation(len(patient_ids))
    if strata is not None:
        patient_strata = np.full(len(patient_ids), -np.inf)
        np.maximum.at(patient_strata, patient_indices, np.asarray(strata, dtype=float))
        ranks = np.argsort(np.lexsort((ranks, patient_strata)))
    return (ranks % fold_count)[patient_indices]


def iterate_splits(fold_of_row: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the boolean training mask and test mask of each fold."""
    for fold in np.unique(fold_of_row):
        yield fold_of_row != fold, fold_of_row == fold


def draw_bootstrap_weights(
    patients: ArrayLike, seed: int, resamples: int = RESAMPLE_COUNT
) -> np.ndarray:
    """Return how many times each row's patient is drawn, with shape [resample, row].

    The same patients and `seed` give the same resamples, which allows paired comparisons.
    """
    patient_ids, patient_indices = np.unique(np.asarray(patients), return_inverse=True)
    patient_count = len(patient_ids)
    probabilities = np.full(patient_count, 1 / patient_count)
    draw_counts = np.random.default_rng(seed).multinomial(patient_count, probabilities, resamples)
    return draw_counts.astype(np.int16)[:, patient_indices]


def compute_percentile_interval(resampled: ArrayLike) -> tuple[float, float]:
    """Return the 2.5th and 97.5th percentiles of the finite values, or NaNs if there are none."""
    values = np.asarray(resampled, dtype=float)
    finite_values = values[np.isfinite(values)]
    if len(finite_values) == 0:
        return np.nan, np.nan
    low, high = np.percentile(finite_values, [2.5, 97.5])
    return float(low), float(high)


def compute_bootstrap_interval(
    statistic: Callable[[np.ndarray], float],
    patients: ArrayLike,
    seed: int,
    resamples: int = RESAMPLE_COUNT,
) -> tuple[float, float]:
    """Return the 95% interval of `statistic`, which is called with each resample's row indices."""
    values = []
    for draw_counts in draw_bootstrap_weights(patients, seed, resamples):
        row_indices = np.repeat(np.arange(len(draw_counts)), draw_counts)
        values.append(statistic(row_indices))
    return compute_percentile_interval(values)
