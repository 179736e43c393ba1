"""The two estimators of pH and PCO2: the dead-space baseline and the pairwise model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from capno.advisors import blood_gas as device
from capnoguard.models.advisory.estimates import Ranges, compute_importances
from capnoguard.models.blood_gas.dataset import PH_INDEX, GasPairs, get_plausible_range, get_scale

PREVIOUS_TARGETS = ("previous_ph", "previous_pco2_mmhg")
DEAD_SPACE_RANGES: Ranges = {
    name: get_plausible_range(name)
    for name in (*PREVIOUS_TARGETS, "previous_etco2_mmhg", "etco2_mmhg")
}
ACIDOSIS_PH = device.ACIDOSIS_PH / get_scale("ph")
PH_BAND_COUNT = len(device.PH_BAND_EDGES) + 1
SIGMOID_CENTRES_PH = (7.2, 7.3, 7.45)
SIGMOID_WIDTH_PH = 0.04
_TOP_PREDICTOR_COUNT = 3


def estimate_by_dead_space(rows: np.ndarray) -> np.ndarray:
    """Estimate the targets, assuming constant bicarbonate and alveolar dead-space fraction.

    `rows` has the columns of `DEAD_SPACE_RANGES`. The result has the shape (row, target).
    Bicarbonate cancels from the Henderson-Hasselbalch equation,
    pH = 6.1 + log10(HCO3 / (0.03 PCO2)), when it is applied at both times.
    """
    previous_ph, previous_pco2_mmhg, previous_etco2_mmhg, etco2_mmhg = rows.T
    etco2_ratio = etco2_mmhg / previous_etco2_mmhg
    return np.column_stack([previous_ph - np.log10(etco2_ratio), previous_pco2_mmhg * etco2_ratio])


def find_ph_bands(ph: np.ndarray) -> np.ndarray:
    """Return the index of the calibration band that contains each `ph`."""
    return np.digitize(np.rint(ph * get_scale("ph")), device.PH_BAND_EDGES)


def compute_basis(previous_ph: np.ndarray) -> np.ndarray:
    """Return a constant 1 and each sigmoid of `previous_ph`, with the shape (row, basis)."""
    exponents = (np.array(SIGMOID_CENTRES_PH) - previous_ph[:, None]) / SIGMOID_WIDTH_PH
    return prepend_ones(1 / (1 + np.exp(exponents)))


def prepend_ones(matrix: np.ndarray) -> np.ndarray:
    """Return `matrix` with a first column of ones, for an intercept."""
    return np.insert(matrix, 0, 1, axis=1)


def apply_weights(weights: np.ndarray, means: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Evaluate a pairwise model, and return an array with the shape (row, output).

    `weights` has the shape (output, basis, 1 + predictor). `rows` has the shape (row, predictor),
    and is centred on `means`. The first predictor must be the previous pH.
    """
    basis = compute_basis(rows[:, 0])
    return np.einsum("rb,rp,obp->ro", basis, prepend_ones(rows - means), weights)


@dataclass(frozen=True)
class PairwiseModel:
    """A linear model whose weights vary smoothly with the previous pH.

    A margin is the distance from an estimate to a bound of its prediction interval. The spread is
    the standard deviation of the pH from the cross-validation fold models. The field names are
    stored in run.json.
    """

    predictors: np.ndarray  # names
    means: np.ndarray  # of each predictor
    lows: np.ndarray  # the minimum and maximum of each predictor for which there is an estimate
    highs: np.ndarray
    weights: np.ndarray  # (target, basis, 1 + predictor)
    fold_weights: np.ndarray  # (fold, basis, 1 + predictor), for pH
    spread_limit: np.ndarray  # scalar; an estimate with a larger spread is withheld
    margin_weights: np.ndarray  # (target, margin feature)
    # Factors on the margins: row 0 by the band of the previous pH, and row 1 by the band of the
    # estimated pH. A factor of 0 withholds the estimate.
    stretches: np.ndarray = field(default_factory=lambda: np.ones((2, PH_BAND_COUNT)))
    # Scalar factor on the lower pH margin when the lower bound is below ACIDOSIS_PH.
    acidosis_stretch: np.ndarray = field(default_factory=lambda: np.array(1.0))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "PairwiseModel":
        arrays = {}
        for name, value in stored.items():
            dtype = str if name == "predictors" else float
            arrays[name] = np.array(value, dtype)
        return cls(**arrays)

    def to_json(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in vars(self).items()}

    @property
    def ranges(self) -> Ranges:
        bounds = zip(self.lows, self.highs, strict=True)
        return dict(zip(self.predictors.tolist(), bounds, strict=True))

    def estimate_targets(self, pairs: GasPairs) -> np.ndarray:
        """Return the estimates, with the shape (row, target)."""
        return apply_weights(self.weights, self.means, pairs.build_matrix(self.ranges))

    def compute_spread(self, pairs: GasPairs) -> np.ndarray:
        """Return the standard deviation of the fold models' pH for each row."""
        fold_ph = apply_weights(self.fold_weights, self.means, pairs.build_matrix(self.ranges))
        return fold_ph.std(axis=1)

    def compute_intervals(self, pairs: GasPairs) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper bounds of the 95 % intervals, with the shape (row, target).

        The bounds are NaN where the estimate is too uncertain to report.
        """
        estimates = self.estimate_targets(pairs)
        estimated_ph = estimates[:, PH_INDEX]
        spread = self.compute_spread(pairs)
        gas_factors = self.stretches[0, find_ph_bands(pairs.compute_column("previous_ph"))]
        estimate_factors = self.stretches[1, find_ph_bands(estimated_ph)]
        is_calibrated = (gas_factors != 0) & (estimate_factors != 0)
        is_certain = is_calibrated & (spread <= self.spread_limit)

        base_margins = build_margin_features(pairs, spread) @ self.margin_weights.T
        base_margins[~is_certain] = np.nan
        margins = base_margins * np.maximum(gas_factors, estimate_factors)[:, None]
        lower_bounds = estimates - margins
        upper_bounds = estimates + margins

        lower_ph = lower_bounds[:, PH_INDEX]
        acidosis_ph = estimated_ph - base_margins[:, PH_INDEX] * self.acidosis_stretch
        extended_ph = np.minimum(lower_ph, acidosis_ph)
        lower_bounds[:, PH_INDEX] = np.where(lower_ph < ACIDOSIS_PH, extended_ph, lower_ph)
        return lower_bounds, upper_bounds

    def compute_ph_importances(self, pairs: GasPairs) -> np.ndarray:
        """Return how much pH changes when a predictor is set to its mean, as (row, predictor)."""

        def estimate_ph(rows: np.ndarray) -> np.ndarray:
            return apply_weights(self.weights[[PH_INDEX]], self.means, rows)[:, 0]

        return compute_importances(estimate_ph, pairs.build_matrix(self.ranges), self.means)

    def find_top_predictors(self, pairs: GasPairs) -> np.ndarray:
        """Return the names of the three most important predictors of pH, as (row, rank)."""
        order = np.argsort(-self.compute_ph_importances(pairs), axis=1, kind="stable")
        return self.predictors[order[:, :_TOP_PREDICTOR_COUNT]]


def build_margin_features(pairs: GasPairs, spread: np.ndarray) -> np.ndarray:
    """Return the columns in which a margin is linear: 1, `spread` and the gas's age in minutes."""
    return np.column_stack([np.ones(len(pairs)), spread, pairs.compute_column("gas_age_min")])
