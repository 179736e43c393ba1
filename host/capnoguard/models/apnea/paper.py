"""The five models of Conway et al. (2021) and their 18 predictors, for comparison."""

import numpy as np
import sklearn
from sklearn.base import ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from capnoguard.models.apnea import policy
from capnoguard.models.apnea.events import Events

_NUMERIC_PREDICTORS = (
    "previous_state_s",
    "apneas",
    "state_runs",
    "previous_event_s",
    "since_previous_event_s",
    "since_first_dose_s",
    "since_last_dose_s",
    "last_dose_at_s",
    "doses",
    "midazolam_mg",
    "fentanyl_ug",
    "age_years",
    "bmi",
)
_BINARY_PREDICTORS = (
    "previous_state_normal",
    "first_event",
    "female",
    "sleep_apnea",
    "asa_3_or_more",
)
PREDICTORS = _NUMERIC_PREDICTORS + _BINARY_PREDICTORS

FOREST = "paper_random_forest"
_XGBOOST = "paper_xgboost"
_L1_RATIOS = {"paper_logistic": 0.5, "paper_lasso": 1.0, "paper_ridge": 0.0}  # glmnet's alpha
_PENALTY = 0.001  # glmnet's lambda
MODELS = (FOREST, *_L1_RATIOS, _XGBOOST)


def fit_and_predict(
    model_name: str, training: Events, test: Events, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Fit one of `MODELS` to `training`, and return the probabilities and delays of `test`.

    The delays are in seconds, and follow the paper's probability threshold policy.
    """
    with sklearn.config_context(skip_parameter_validation=True, assume_finite=True):
        numeric_scaler = StandardScaler().fit(training.get_feature_values(_NUMERIC_PREDICTORS))
        training_rows = _build_design_matrix(training, numeric_scaler)
        test_rows = _build_design_matrix(test, numeric_scaler)
        if model_name in _L1_RATIOS:  # glmnet standardizes every column
            scaler = StandardScaler().fit(training_rows)
            training_rows = scaler.transform(training_rows)
            test_rows = scaler.transform(test_rows)
        estimator = _create_estimator(model_name, len(training_rows), seed)
        estimator.fit(training_rows, training.prolonged)
        probabilities = estimator.predict_proba(test_rows)[:, 1].astype(float).round(6)
    return probabilities, policy.compute_threshold_delays_s(probabilities)


def _build_design_matrix(events: Events, numeric_scaler: StandardScaler) -> np.ndarray:
    """Return the standardized numeric predictors, the binary ones and the interaction term."""
    numeric = numeric_scaler.transform(events.get_feature_values(_NUMERIC_PREDICTORS))
    binary = events.get_feature_values(_BINARY_PREDICTORS)
    interaction = numeric[:, 0] * numeric[:, 1]  # previous_state_s * apneas
    return np.column_stack([numeric, binary, interaction])


def _create_estimator(model_name: str, row_count: int, seed: int) -> ClassifierMixin:
    if model_name == FOREST:
        return RandomForestClassifier(n_estimators=100, random_state=seed)
    if model_name == _XGBOOST:
        from xgboost import XGBClassifier

        return XGBClassifier(n_jobs=1, random_state=seed)
    l1_ratio = _L1_RATIOS[model_name]
    return LogisticRegression(
        C=1 / (row_count * _PENALTY),
        l1_ratio=l1_ratio,
        solver="saga" if l1_ratio > 0 else "newton-cholesky",
        tol=1e-3,
        max_iter=5000,
        random_state=seed,
    )
