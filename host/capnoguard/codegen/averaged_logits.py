"""An ensemble that averages its members' log-odds."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.pipeline import Pipeline


class AveragedLogits(ClassifierMixin, BaseEstimator):
    """A binary classifier whose log-odds are the mean of those of `members`.

    Each member is a fitted binary classifier with a sigmoid link: logistic regression, gradient
    boosting or XGBoost.
    """

    def __init__(self, members: Sequence[Any]) -> None:
        self.members = members

    def fit(self, rows: Any, labels: Any) -> Self:
        """Replace each member with a copy fitted on `rows` and `labels`."""
        self.members = [clone(member).fit(rows, labels) for member in self.members]
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    @property
    def classes_(self) -> np.ndarray:
        return self.members[0].classes_

    @property
    def n_features_in_(self) -> int:
        return self.members[0].n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.members[0].feature_names_in_

    def decision_function(self, rows: Any) -> np.ndarray:
        log_odds = [_predict_log_odds(member, rows) for member in self.members]
        return np.mean(log_odds, axis=0, dtype=float)

    def predict_proba(self, rows: Any) -> np.ndarray:
        probability = expit(self.decision_function(rows))
        return np.column_stack([1 - probability, probability])

    def predict(self, rows: Any) -> np.ndarray:
        return self.classes_[(self.decision_function(rows) > 0).astype(int)]


def _predict_log_odds(member: Any, rows: Any) -> np.ndarray:
    if hasattr(member, "decision_function"):
        return member.decision_function(rows)
    final_estimator = member[-1] if isinstance(member, Pipeline) else member
    if hasattr(final_estimator, "get_booster"):
        return member.predict(rows, output_margin=True)
    raise TypeError(
        f"member {type(member).__name__} has no log-odds: it must have decision_function or be "
        "an XGBoost classifier"
    )
