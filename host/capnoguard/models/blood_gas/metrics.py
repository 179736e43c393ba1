"""The errors and interval coverage of a validated blood gas model."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from capno.advisors.blood_gas import PH_BAND_EDGES
from capnoguard.evaluation.agreement import Agreement
from capnoguard.evaluation.metrics import compute_ratio
from capnoguard.models.advisory.datasets import Columns
from capnoguard.models.blood_gas.dataset import PCO2_INDEX, PH_INDEX, get_scale
from capnoguard.models.blood_gas.estimators import find_ph_bands
from capnoguard.models.blood_gas.validation import PAIRWISE, ValidationResults

_EDGE_LABELS = [f"{edge / get_scale('ph'):.2f}" for edge in PH_BAND_EDGES]
_BAND_LABELS = [
    f"under {_EDGE_LABELS[0]}",
    *(f"{lower} to {upper}" for lower, upper in pairwise(_EDGE_LABELS)),
    f"from {_EDGE_LABELS[-1]}",
]


class Coverage(NamedTuple):
    """The performance of the prediction intervals in one subgroup."""

    estimates: int  # the number of reported estimates per repeat
    withheld: float  # the fraction of rows that have no estimate
    ph: float  # the fraction of pH intervals that contain the measured value
    pco2: float  # the same for PCO2
    ph_width: float  # the mean width of the pH intervals


class Metrics(NamedTuple):
    """The `figures` of a training or evaluation result, for rows within 8 h of a gas."""

    errors: dict[str, tuple[Agreement, ...]]  # (pH, PCO2) by method, before withholding
    coverage: dict[str, Coverage]  # for "All" and each band of previous, estimated and true pH
    mean_errors: dict[str, tuple[float, ...]]  # absolute, as in `errors`, on the reported rows


def compute_metrics(results: ValidationResults) -> Metrics:
    """Compute the errors of each method and, for a pairwise model, the coverage by subgroup."""
    agreements = {}
    mean_errors = {}
    is_reported = results.is_reported
    for method, errors in results.errors.items():
        errors_by_target = errors[results.has_recent_gas].T
        agreements[method] = tuple(map(Agreement.from_errors, errors_by_target))
        error_sums = np.abs(errors[is_reported]).sum(axis=0)
        mean_errors[method] = tuple(compute_ratio(error_sums, is_reported.sum()).tolist())
    coverage = {}
    if PAIRWISE in agreements:
        for label, mask in _build_coverage_masks(results).items():
            if mask.any():
                coverage[label] = _compute_coverage(results, mask)
    return Metrics(agreements, coverage, mean_errors)


def build_band_masks(label_prefix: str, ph: np.ndarray, mask: np.ndarray) -> Columns:
    """Split the row `mask` by band of `ph`, and return the parts by label."""
    bands = find_ph_bands(ph)
    return {
        f"{label_prefix} pH {label}": mask & (bands == band)
        for band, label in enumerate(_BAND_LABELS)
    }


def _build_coverage_masks(results: ValidationResults) -> Columns:
    is_recent = results.has_recent_gas
    return {
        "All": is_recent,
        **build_band_masks("Previous", results.pairs.compute_column("previous_ph"), is_recent),
        **build_band_masks("Estimated", results.columns[PAIRWISE][:, PH_INDEX], is_recent),
        **build_band_masks("True", results.pairs.compute_column("ph"), is_recent),
    }


def _compute_coverage(results: ValidationResults, mask: np.ndarray) -> Coverage:
    is_reported = mask & results.is_reported
    reported_count = is_reported.sum()
    lower_bounds = results.columns["low"][is_reported]
    upper_bounds = results.columns["high"][is_reported]
    measured = results.measured[is_reported]
    is_covered = (lower_bounds <= measured) & (measured <= upper_bounds)
    ph_widths = (upper_bounds - lower_bounds)[:, PH_INDEX]
    return Coverage(
        estimates=results.count_rows_per_repeat(is_reported),
        withheld=float(1 - reported_count / mask.sum()),
        ph=float(compute_ratio(is_covered[:, PH_INDEX].sum(), reported_count)),
        pco2=float(compute_ratio(is_covered[:, PCO2_INDEX].sum(), reported_count)),
        ph_width=float(compute_ratio(ph_widths.sum(), reported_count)),
    )
