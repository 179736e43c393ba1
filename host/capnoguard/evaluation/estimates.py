"""Metrics with confidence intervals from a bootstrap over patients."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from capnoguard.evaluation import metrics
from capnoguard.evaluation.folds import (
    RESAMPLE_COUNT,
    compute_percentile_interval,
    draw_bootstrap_weights,
)
from capnoguard.evaluation.report import format_with_interval

_STORED_DECIMALS = 3


@dataclass(frozen=True)
class Interval:
    """A metric and its 95% confidence interval, to three decimals. An undefined value is None.

    The field names are keys in `run.json` and `evaluation.json`.
    """

    value: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Estimate:
    """A metric with its bootstrap distribution.

    Estimates from one `PatientBootstrap` use the same resamples, so their difference is paired.
    """

    values: np.ndarray  # index 0 is the original sample; the rest are the resamples

    @property
    def value(self) -> float:
        return float(self.values[0])

    @property
    def interval(self) -> tuple[float, float]:
        return compute_percentile_interval(self.values[1:])

    def __sub__(self, other: Self) -> "Estimate":
        return Estimate(self.values - other.values)

    def to_text(self, decimals: int = 2) -> str:
        """Format the value and its interval, as in "0.66 (0.60 to 0.72)"."""
        return format_with_interval(self.value, self.interval, decimals)

    def to_interval(self) -> Interval:
        """Round the value and its interval for storage."""
        low, high = self.interval
        return Interval(_round_finite(self.value), _round_finite(low), _round_finite(high))


def _round_finite(value: float) -> float | None:
    return round(value, _STORED_DECIMALS) if math.isfinite(value) else None


class PatientBootstrap:
    """A fixed set of bootstrap resamples of `patients`.

    In each method, `patients` has the patient ID of each row, and may cover only some of the
    patients. `probabilities` has shape [repeat, row]; the metric is averaged over the repeats.
    """

    def __init__(
        self, patients: np.ndarray, seed: int, resample_count: int = RESAMPLE_COUNT
    ) -> None:
        self._patient_ids = np.unique(patients)
        resample_weights = draw_bootstrap_weights(self._patient_ids, seed, resample_count)
        original_weights = np.ones_like(resample_weights[0])
        self._patient_weights = np.vstack([original_weights, resample_weights])

    def compute_column_means(self, patients: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the column means of `values` [row, column], with shape [resample, column]."""
        # Column 0 counts the rows. Summing by patient first keeps the matrix product small.
        counts_and_values = np.column_stack([np.ones(len(values)), values])
        patient_sums = np.zeros((len(self._patient_ids), counts_and_values.shape[1]))
        np.add.at(patient_sums, np.searchsorted(self._patient_ids, patients), counts_and_values)
        resample_sums = self._patient_weights @ patient_sums
        return metrics.compute_ratio(resample_sums[:, 1:], resample_sums[:, :1])

    def estimate_mean(self, patients: np.ndarray, values: np.ndarray) -> Estimate:
        """Estimate the mean of `values`, which has shape [repeat, row]."""
        row_means = values.mean(axis=0)
        return Estimate(self.compute_column_means(patients, row_means[:, None])[:, 0])

    def estimate_auroc(
        self, patients: np.ndarray, outcomes: np.ndarray, probabilities: np.ndarray
    ) -> Estimate:
        """Estimate the area under the ROC curve."""
        weights = self._get_row_weights(patients)
        by_repeat = [metrics.compute_auroc(outcomes, repeat, weights) for repeat in probabilities]
        return Estimate(np.mean(by_repeat, axis=0))

    def estimate_threshold_metrics(
        self,
        patients: np.ndarray,
        outcomes: np.ndarray,
        probabilities: np.ndarray,
        threshold: float,
    ) -> dict[str, Estimate]:
        """Estimate sensitivity, specificity, PPV and NPV at `threshold`, by name."""
        weights = self._get_row_weights(patients)
        by_repeat = [
            metrics.compute_threshold_metrics(outcomes, repeat, [threshold], weights)
            for repeat in probabilities
        ]
        estimates = {}
        for name in by_repeat[0]:
            values = [repeat[name][:, 0] for repeat in by_repeat]
            estimates[name] = Estimate(np.mean(values, axis=0))
        return estimates

    def estimate_net_benefit(
        self,
        patients: np.ndarray,
        outcomes: np.ndarray,
        probabilities: np.ndarray,
        thresholds: tuple[float, ...],
    ) -> list[Estimate]:
        """Estimate the net benefit at each of `thresholds`."""
        weights = self._get_row_weights(patients)
        by_repeat = [
            metrics.compute_net_benefit(outcomes, repeat, thresholds, weights)
            for repeat in probabilities
        ]
        return [Estimate(values) for values in np.mean(by_repeat, axis=0).T]

    def _get_row_weights(self, patients: np.ndarray) -> np.ndarray:
        return self._patient_weights[:, np.searchsorted(self._patient_ids, patients)]
