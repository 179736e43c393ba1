"""Fit the paper's two models: a logistic equation, and an XGBoost and logistic ensemble."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

from capnoguard.codegen import AveragedLogits
from capnoguard.evaluation.folds import iterate_splits
from capnoguard.evaluation.metrics import compute_auroc
from capnoguard.models.hypoxemia.dataset import Procedures
from capnoguard.models.hypoxemia.equation import CORE_PREDICTORS, Equation
from capnoguard.models.hypoxemia.predictors import get_predictor_range

_FOLD_COUNT = 5
_MAX_ADDED_PREDICTOR_COUNT = 12
# The paper gives no hyperparameters, so those below are this project's choices.
_SOLVER = "newton-cholesky"
# Equivalent to a prior with an SD of 5 logits. It keeps a coefficient finite if no patient with a
# rare predictor has the outcome.
_EQUATION_INVERSE_PENALTY = 25
_LASSO_PARAMETERS = {"C": 0.1, "solver": "liblinear", "intercept_scaling": 10, "random_state": 0}
_XGBOOST_PARAMETERS = {
    "n_estimators": 60,
    "max_depth": 2,
    "learning_rate": 0.2,
    "early_stopping_rounds": 8,
    "max_bin": 32,
    "n_jobs": 1,
}


@dataclass(frozen=True)
class Ensemble:
    estimator: AveragedLogits
    medians: Mapping[str, float]  # of each predictor in training, in the estimator's input order

    def predict_probability(self, procedures: Procedures) -> np.ndarray:
        """Return the probability of hypoxaemia, imputing missing values with the medians."""
        return self.estimator.predict_proba(procedures.build_imputed_matrix(self.medians))[:, 1]


def fit_equation(procedures: Procedures) -> Equation:
    """Fit a logistic regression on the eight core predictors."""
    regression = LogisticRegression(solver=_SOLVER, C=_EQUATION_INVERSE_PENALTY)
    regression.fit(procedures.build_core_matrix(), procedures.outcomes)
    coefficients = dict(zip(CORE_PREDICTORS, regression.coef_[0].tolist(), strict=True))
    return Equation(float(regression.intercept_[0]), coefficients)


def fit_ensemble(procedures: Procedures, seed: int, repeat: int = 0) -> Ensemble:
    """Select predictors, then fit XGBoost and a logistic regression on each of five folds."""
    outcomes = procedures.outcomes
    folds = procedures.assign_folds(_FOLD_COUNT, seed, repeat)
    candidate_medians = _compute_candidate_medians(procedures)
    candidates = list(candidate_medians)
    candidate_rows = procedures.build_imputed_matrix(candidate_medians)
    medians = {}
    for index in _select_columns(candidate_rows, outcomes, folds):
        name = candidates[index]
        medians[name] = candidate_medians[name]

    rows = procedures.build_imputed_matrix(medians)
    members = []
    for is_training, is_validation in iterate_splits(folds):
        booster = XGBClassifier(**_XGBOOST_PARAMETERS)
        validation_set = (rows[is_validation], outcomes[is_validation])
        booster.fit(
            rows[is_training], outcomes[is_training], eval_set=[validation_set], verbose=False
        )
        regression = make_pipeline(StandardScaler(), LogisticRegression(solver=_SOLVER))
        regression.fit(rows[is_training], outcomes[is_training])
        members += [booster, regression]
    return Ensemble(AveragedLogits(members), medians)


def _compute_candidate_medians(procedures: Procedures) -> dict[str, float]:
    """Return the median of each core predictor, then of each optional one that is not constant."""
    names = list(CORE_PREDICTORS)
    for name, values in procedures.predictors.items():
        known_values = values[~np.isnan(values)]
        if name not in CORE_PREDICTORS and len(set(known_values)) > 1:
            names.append(name)
    medians = {}
    for name in names:
        median = float(np.nanmedian(procedures.predictors[name]))
        medians[name] = round(median, get_predictor_range(name).decimals)
    return medians


def _select_columns(rows: np.ndarray, outcomes: np.ndarray, folds: np.ndarray) -> list[int]:
    """Return the indices of the core columns and of the top-ranked optional columns.

    The number of optional columns maximizes the cross-validated AUC. The ranking is repeated
    within each training fold, so that the validation fold does not influence it.
    """
    core_columns = list(range(len(CORE_PREDICTORS)))
    rows = StandardScaler().fit_transform(rows)
    max_added_count = min(_MAX_ADDED_PREDICTOR_COUNT, rows.shape[1] - len(core_columns))
    auc_sums = np.zeros(max_added_count + 1)
    for is_training, is_validation in iterate_splits(folds):
        ranked_columns = _rank_optional_columns(rows[is_training], outcomes[is_training])
        for added_count in range(max_added_count + 1):
            inputs = rows[:, core_columns + ranked_columns[:added_count]]
            regression = LogisticRegression(solver=_SOLVER)
            regression.fit(inputs[is_training], outcomes[is_training])
            scores = inputs[is_validation] @ regression.coef_[0]
            auc_sums[added_count] += compute_auroc(outcomes[is_validation], scores)
    best_added_count = auc_sums.argmax()
    return core_columns + _rank_optional_columns(rows, outcomes)[:best_added_count]


def _rank_optional_columns(rows: np.ndarray, outcomes: np.ndarray) -> list[int]:
    """Return the optional columns with a nonzero L1 coefficient, by descending magnitude."""
    lasso = LogisticRegression(**_LASSO_PARAMETERS)
    # scikit-learn 1.8 replaced the parameter `penalty` with `l1_ratio`.
    if lasso.get_params().get("penalty") == "l2":
        lasso.set_params(penalty="l1")
    else:
        lasso.set_params(l1_ratio=1)
    magnitudes = np.abs(lasso.fit(rows, outcomes).coef_[0])
    ranked_columns = []
    for index in np.argsort(-magnitudes, kind="stable").tolist():
        if index >= len(CORE_PREDICTORS) and magnitudes[index] > 0:
            ranked_columns.append(index)
    return ranked_columns
