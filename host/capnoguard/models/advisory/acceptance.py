"""The acceptance test of the advisory models.

A run passes if its held-out estimates are significantly better than chance, and are not
significantly worse than those of any baseline by more than a tolerance. Every metric is a loss:
lower is better.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import stats

from capnoguard.evaluation.estimates import Estimate, PatientBootstrap
from capnoguard.evaluation.folds import RESAMPLE_COUNT
from capnoguard.models.advisory.datasets import Columns

NULL_MODEL = "chance"
MIN_PATIENT_COUNT = 5
# Cross-validated estimates share training data, so a bootstrap understates their variance. The
# test against chance compensates with a higher confidence level.
NULL_MODEL_CONFIDENCE = 0.99
BASELINE_CONFIDENCE = 0.95
TOLERATED_LOSS_FRACTION = 0.05  # of a baseline's loss
_MAX_BOOTSTRAP_WEIGHT_COUNT = 20_000_000  # limits memory use
_STORED_DECIMALS = 5


@dataclass(frozen=True)
class Target:
    """Held-out estimates of one quantity. Each array has one element per row.

    An estimate is NaN if it is withheld, or if its model was trained on the row's patient.
    """

    name: str
    patient_ids: np.ndarray
    measured: np.ndarray
    estimates: np.ndarray
    baselines: Columns  # the estimates of each baseline, by label
    is_probability: bool = False
    split_indices: np.ndarray | None = None  # if given, the AUC is the mean over these splits


@dataclass(frozen=True)
class Comparison:
    """One metric of a run against one baseline. The field names are keys in the stored JSON."""

    metric: str
    baseline: str
    passed: bool
    patients: int
    # These are None if there is too little data.
    loss: float | None = None
    baseline_loss: float | None = None
    reduction_interval: tuple[float, float] | None = None  # of `baseline_loss` minus `loss`


@dataclass(frozen=True)
class AcceptanceResult:
    """The result of an acceptance test. The field names are keys in the stored JSON."""

    passed: bool
    statement: str
    baseline: str  # "published" or the path of a run
    comparisons: list[Comparison]


# A loss function takes the bootstrap, the rows and their estimates.
_LossFunction = Callable[[PatientBootstrap, Target, np.ndarray], Estimate]


def run_acceptance_test(targets: Sequence[Target], baseline: str, seed: int) -> AcceptanceResult:
    """Compare each of `targets` with chance and with its baselines.

    `baseline` is recorded in the result, and `seed` selects the bootstrap resamples.
    """
    comparisons = []
    for target in targets:
        metrics: dict[str, _LossFunction] = {f"mean absolute error of {target.name}": _estimate_mae}
        if target.is_probability:
            metrics = {"1 - AUC": _estimate_auc_loss, "Brier score": _estimate_brier_score}
        main_metric = next(iter(metrics))
        comparisons.append(
            _compare_losses(target, NULL_MODEL, main_metric, metrics[main_metric], seed)
        )
        for label in target.baselines:
            for metric, estimate_loss in metrics.items():
                comparisons.append(_compare_losses(target, label, metric, estimate_loss, seed))

    failures = [comparison for comparison in comparisons if not comparison.passed]
    if failures:
        statement = f"Acceptance test failed: {_format_failure(failures[0])}."
    else:
        labels = " or ".join(targets[0].baselines)
        statement = f"Acceptance test passed: better than chance, and not worse than {labels}."
    return AcceptanceResult(not failures, statement, baseline, comparisons)


def _compare_losses(
    target: Target, baseline: str, metric: str, estimate_loss: _LossFunction, seed: int
) -> Comparison:
    """Compare the run with `baseline`, on the rows for which both have an estimate."""
    baseline_estimates = target.estimates if baseline == NULL_MODEL else target.baselines[baseline]
    is_common = np.isfinite(target.estimates) & np.isfinite(baseline_estimates)
    rows = _select_rows(target, is_common)
    patient_count = len(np.unique(rows.patient_ids))
    make_comparison = partial(Comparison, metric, baseline, patients=patient_count)
    if patient_count < MIN_PATIENT_COUNT:
        return make_comparison(passed=False)

    resample_count = min(RESAMPLE_COUNT, _MAX_BOOTSTRAP_WEIGHT_COUNT // patient_count)
    bootstrap = PatientBootstrap(rows.patient_ids, seed, resample_count)
    loss = estimate_loss(bootstrap, rows, rows.estimates)
    if not np.isfinite(loss.value):  # every outcome is the same
        return make_comparison(passed=False)
    if baseline == NULL_MODEL:
        baseline_loss = _estimate_null_loss(bootstrap, rows)
        low, high = _compute_t_interval(baseline_loss - loss, NULL_MODEL_CONFIDENCE, patient_count)
        passed = low > 0
    else:
        baseline_loss = estimate_loss(bootstrap, rows, baseline_estimates[is_common])
        low, high = _compute_t_interval(baseline_loss - loss, BASELINE_CONFIDENCE, patient_count)
        passed = high >= -TOLERATED_LOSS_FRACTION * baseline_loss.value
    return make_comparison(
        passed=passed,
        loss=round(loss.value, _STORED_DECIMALS),
        baseline_loss=round(baseline_loss.value, _STORED_DECIMALS),
        reduction_interval=(low, high),
    )


def _select_rows(target: Target, mask: np.ndarray) -> Target:
    """Return the rows of `target` in `mask`, with integer patient IDs and without baselines."""
    _, patient_indices = np.unique(target.patient_ids[mask], return_inverse=True)
    return replace(
        target,
        patient_ids=patient_indices,
        measured=target.measured[mask],
        estimates=target.estimates[mask],
        baselines={},
        split_indices=None if target.split_indices is None else target.split_indices[mask],
    )


def _compute_t_interval(
    estimate: Estimate, confidence: float, patient_count: int
) -> tuple[float, float]:
    """Return Student's interval from the bootstrap standard error, rounded for storage."""
    standard_error = np.nanstd(estimate.values[1:])
    half_width = float(stats.t.ppf((1 + confidence) / 2, patient_count - 1) * standard_error)
    low = round(estimate.value - half_width, _STORED_DECIMALS)
    high = round(estimate.value + half_width, _STORED_DECIMALS)
    return low, high


def _estimate_mae(bootstrap: PatientBootstrap, rows: Target, estimates: np.ndarray) -> Estimate:
    return bootstrap.estimate_mean(rows.patient_ids, np.abs(estimates - rows.measured)[None])


def _estimate_brier_score(
    bootstrap: PatientBootstrap, rows: Target, estimates: np.ndarray
) -> Estimate:
    return bootstrap.estimate_mean(rows.patient_ids, np.square(estimates - rows.measured)[None])


def _estimate_auc_loss(
    bootstrap: PatientBootstrap, rows: Target, estimates: np.ndarray
) -> Estimate:
    split_indices = np.zeros(len(estimates)) if rows.split_indices is None else rows.split_indices
    aucs = []
    for split_index in np.unique(split_indices):
        mask = split_indices == split_index
        auc = bootstrap.estimate_auroc(
            rows.patient_ids[mask], rows.measured[mask], estimates[mask][None]
        )
        aucs.append(auc.values)
    return Estimate(1 - np.mean(aucs, axis=0))


def _estimate_null_loss(bootstrap: PatientBootstrap, rows: Target) -> Estimate:
    """Estimate the expected loss if the run's estimates were assigned to the rows at random."""
    if rows.is_probability:
        return bootstrap.estimate_mean(rows.patient_ids, np.full((1, len(rows.measured)), 0.5))
    # Prefix sums give each measurement's mean distance to all estimates without an n x n matrix.
    estimates = np.sort(rows.estimates)
    prefix_sums = np.concatenate([[0], np.cumsum(estimates)])
    counts_below = np.searchsorted(estimates, rows.measured)
    counts_above = len(estimates) - counts_below
    distances_below = counts_below * rows.measured - prefix_sums[counts_below]
    distances_above = prefix_sums[-1] - prefix_sums[counts_below] - counts_above * rows.measured
    mean_distances = (distances_below + distances_above) / len(estimates)
    return bootstrap.estimate_mean(rows.patient_ids, mean_distances[None])


def _format_failure(comparison: Comparison) -> str:
    if comparison.patients < MIN_PATIENT_COUNT:
        return (
            f"too little data to compare with {comparison.baseline}: {comparison.patients} "
            f"patients have an estimate and were not used in training; at least "
            f"{MIN_PATIENT_COUNT} are required"
        )
    if comparison.loss is None:
        return f"{comparison.metric} is undefined, because every outcome is the same"
    verdict = "not shown to be better than" if comparison.baseline == NULL_MODEL else "worse than"
    return (
        f"{verdict} {comparison.baseline}; {comparison.metric} is {comparison.loss:.3g}, "
        f"against {comparison.baseline_loss:.3g}, in {comparison.patients} patients"
    )
