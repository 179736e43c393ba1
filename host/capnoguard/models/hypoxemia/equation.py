"""A logistic equation on the paper's eight predictors, and the published coefficients."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from capnoguard.models.hypoxemia.predictors import get_predictor_range

MAX_PREDICTOR_POINTS = 100  # for the predictor with the largest effect


def get_levels(name: str) -> range:
    """Return the possible values of the core predictor `name`."""
    minimum, maximum, _ = get_predictor_range(name)
    return range(minimum, maximum + 1)


@dataclass(frozen=True)
class Equation:
    """A logistic regression, and the point scores of its nomogram."""

    intercept: float
    coefficients: Mapping[str, float]

    @property
    def logit_per_point(self) -> float:
        """The change in the logit that one nomogram point represents."""
        effect_ranges = []
        for name, coefficient in self.coefficients.items():
            effect_ranges.append(abs(coefficient) * (len(get_levels(name)) - 1))
        return max(effect_ranges) / MAX_PREDICTOR_POINTS

    @property
    def min_logit(self) -> float:
        """The logit of a patient with 0 points."""
        return self.intercept + sum(self._compute_min_effect(name) for name in self.coefficients)

    def predict_probability(self, predictors: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return each patient's probability of hypoxaemia."""
        effects = [weight * predictors[name] for name, weight in self.coefficients.items()]
        logits = self.intercept + sum(effects)
        return 1 / (1 + np.exp(-logits))

    def compute_total_points(self, predictors: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return each patient's total nomogram points."""
        points = [self._compute_points(name, predictors[name]) for name in self.coefficients]
        return np.sum(points, axis=0)

    def build_point_table(self) -> dict[str, dict[int, int]]:
        """Return the points by predictor and level. The level with the lowest risk scores 0."""
        table = {}
        for name in self.coefficients:
            levels = get_levels(name)
            table[name] = {level: int(self._compute_points(name, level)) for level in levels}
        return table

    def _compute_points(self, name: str, level: int | np.ndarray) -> np.ndarray:
        effect = self.coefficients[name] * np.asarray(level)
        return np.rint((effect - self._compute_min_effect(name)) / self.logit_per_point)

    def _compute_min_effect(self, name: str) -> float:
        return min(self.coefficients[name] * level for level in get_levels(name))


PUBLISHED_EQUATION = Equation(
    intercept=-3.5346,
    coefficients={
        "age_over_74": 0.3667,
        "bmi_25_or_more": 0.7274,
        "asa": 0.2386,
        "snoring": 2.0060,
        "egfr_30_or_more": -0.9450,
        "inotropes": 1.4166,
        "biliary_stone": 0.4314,
        "same_session_endoscopy": 0.7844,
    },
)
CORE_PREDICTORS = tuple(PUBLISHED_EQUATION.coefficients)
# Above every probability with 69 points and below every one with 70, so that this threshold and
# the threshold of 70 points select the same patients.
PUBLISHED_HIGH_RISK_PROBABILITY = 0.0548
