"""Select the assembler for an estimator, and assemble meta-estimators such as pipelines."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sklearn
from m2cgen import ast
from m2cgen.assemblers import utils
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from capnoguard.codegen.assemblers import trees
from capnoguard.codegen.assemblers.identification import get_class_name, make_unsupported_error
from capnoguard.codegen.assemblers.lightgbm import assemble_lightgbm
from capnoguard.codegen.assemblers.linear import LINEAR_CLASS_NAMES, assemble_linear
from capnoguard.codegen.assemblers.preprocessing import assemble_steps
from capnoguard.codegen.assemblers.xgboost import assemble_xgboost
from capnoguard.codegen.limits import MAX_CLASSES, MAX_FEATURES, check_limit
from capnoguard.codegen.lowering.feature_usage import FeatureUsage
from capnoguard.codegen.lowering.flattening import flatten_outputs
from capnoguard.codegen.nodes import (
    CalibrateExpr,
    InterpolateExpr,
    LogitCalibration,
    average_exprs,
    scale_expr,
)

Inputs = Sequence[ast.Expr]
Assembler = Callable[[Any, Inputs], list[ast.Expr]]

# From 1.10, a calibrator's input is predict_proba if the estimator has one, and a sigmoid
# calibrator takes its logit. Before, it is decision_function if the estimator has one.
_SKLEARN_VERSION = tuple(int(number) for number in re.findall(r"\d+", sklearn.__version__)[:2])
_CALIBRATES_PROBABILITY = _SKLEARN_VERSION >= (1, 10)


def check_supported(estimator: Any) -> None:
    """Raise `InputError` unless `estimator` has an assembler, is fitted and has one target."""
    if get_class_name(estimator) not in _ASSEMBLERS:
        raise make_unsupported_error(
            estimator,
            "the supported estimators are scikit-learn's trees, forests, gradient boosting and "
            "linear models, XGBoost and LightGBM, alone or in a Pipeline, CalibratedClassifierCV, "
            "soft voting or AveragedLogits",
        )
    if get_class_name(estimator) == "Booster":
        return
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        raise make_unsupported_error(estimator, "it has not been fitted") from None
    if getattr(estimator, "n_outputs_", 1) > 1:
        raise make_unsupported_error(estimator, "it has several outputs; fit one model for each")
    if is_classifier(estimator):
        check_limit(len(estimator.classes_), MAX_CLASSES, "classes")
        if len(estimator.classes_) < 2:
            raise make_unsupported_error(estimator, "it was fitted on only one class")


def assemble_estimator(estimator: Any, inputs: Inputs) -> list[ast.Expr]:
    """Return the output expressions of `estimator`.

    A regressor has one, its prediction. A binary classifier has one, the probability of the second
    class. Any other classifier has one probability per class. Raise `InputError` if the estimator
    is unsupported.
    """
    outputs = _assemble_outputs(estimator, inputs)
    has_classes = hasattr(estimator, "classes_") and is_classifier(estimator)
    if has_classes and not hasattr(estimator, "predict_proba"):
        raise make_unsupported_error(
            estimator, "it has no predict_proba; wrap it in CalibratedClassifierCV"
        )
    return outputs


def _assemble_outputs(estimator: Any, inputs: Inputs) -> list[ast.Expr]:
    """Return the outputs, which are margins for a classifier without `predict_proba`."""
    check_supported(estimator)
    assembler = _ASSEMBLERS[get_class_name(estimator)]
    return assembler(estimator, inputs)


def _assemble_calibrated(model: Any, inputs: Inputs) -> list[ast.Expr]:
    if model.method not in ("sigmoid", "isotonic"):
        raise make_unsupported_error(
            model, f"method={model.method!r} is not supported; use 'sigmoid' or 'isotonic'"
        )
    if len(model.classes_) > 2:
        raise make_unsupported_error(
            model, f"it calibrates {len(model.classes_)} classes, and only two are supported"
        )
    probabilities = [
        _assemble_calibrated_member(member, model.method, inputs)
        for member in model.calibrated_classifiers_
    ]
    if len(probabilities) == 1:
        return probabilities
    return [average_exprs(probabilities)]


def _assemble_calibrated_member(member: Any, method: str, inputs: Inputs) -> ast.Expr:
    (calibrator,) = member.calibrators
    (response,) = _assemble_outputs(member.estimator, inputs)
    if _CALIBRATES_PROBABILITY:
        if method == "sigmoid" and hasattr(member.estimator, "predict_proba"):
            slope = -float(calibrator.a_)
            intercept = -float(calibrator.b_)
            calibration = LogitCalibration(slope, intercept, _get_probability_epsilon(response))
            return CalibrateExpr(response, calibration)
    elif hasattr(member.estimator, "decision_function") and isinstance(response, ast.SigmoidExpr):
        response = response.expr
    if method == "isotonic":
        return InterpolateExpr(response, calibrator.X_thresholds_, calibrator.y_thresholds_)
    log_odds = utils.sub(scale_expr(response, -calibrator.a_), ast.NumVal(calibrator.b_))
    return ast.SigmoidExpr(log_odds)


def _get_probability_epsilon(probability: ast.Expr) -> float:
    """Return the machine epsilon of the dtype of `predict_proba`, which is float32 in XGBoost."""
    is_float32 = False
    if isinstance(probability, ast.SigmoidExpr):
        is_float32 = FeatureUsage(flatten_outputs([probability], MAX_FEATURES)).has_xgboost_trees
    return float(np.finfo(np.float32 if is_float32 else np.float64).eps)


def _assemble_voting(model: Any, inputs: Inputs) -> list[ast.Expr]:
    if getattr(model, "voting", "soft") != "soft":
        raise make_unsupported_error(model, "voting='hard' gives no probability; use 'soft'")
    member_outputs = [assemble_estimator(member, inputs) for member in model.estimators_]
    weights = model._weights_not_none
    return [average_exprs(votes, weights) for votes in zip(*member_outputs, strict=True)]


def _assemble_averaged_logits(model: Any, inputs: Inputs) -> list[ast.Expr]:
    log_odds = []
    for member in model.members:
        outputs = assemble_estimator(member, inputs)
        if len(outputs) > 1 or not isinstance(outputs[0], ast.SigmoidExpr):
            raise make_unsupported_error(
                member, "its output is not a single sigmoid, so it has no exact log-odds"
            )
        log_odds.append(outputs[0].expr)
    return [ast.SigmoidExpr(average_exprs(log_odds))]


def _assemble_pipeline(pipeline: Any, inputs: Inputs) -> list[ast.Expr]:
    return _assemble_outputs(pipeline[-1], assemble_steps(pipeline.steps[:-1], inputs))


def _assemble_frozen(frozen: Any, inputs: Inputs) -> list[ast.Expr]:
    return _assemble_outputs(frozen.estimator, inputs)


def _assemble_search(search: Any, inputs: Inputs) -> list[ast.Expr]:
    return _assemble_outputs(search.best_estimator_, inputs)


def _assemble_booster(booster: Any, inputs: Inputs) -> list[ast.Expr]:
    """Assemble a `Booster`, which is a class name in both XGBoost and LightGBM."""
    if hasattr(booster, "save_raw"):
        return assemble_xgboost(booster, inputs)
    return assemble_lightgbm(booster, inputs)


def _map_family(prefix: str, assembler: Assembler) -> dict[str, Assembler]:
    return {f"{prefix}Classifier": assembler, f"{prefix}Regressor": assembler}


_ASSEMBLERS: dict[str, Assembler] = {
    **dict.fromkeys(LINEAR_CLASS_NAMES, assemble_linear),
    **_map_family("DecisionTree", trees.assemble_forest),
    **_map_family("ExtraTree", trees.assemble_forest),
    **_map_family("RandomForest", trees.assemble_forest),
    **_map_family("ExtraTrees", trees.assemble_forest),
    **_map_family("GradientBoosting", trees.assemble_gradient_boosting),
    **_map_family("HistGradientBoosting", trees.assemble_histogram_boosting),
    **_map_family("XGB", assemble_xgboost),
    **_map_family("XGBRF", assemble_xgboost),
    **_map_family("LGBM", assemble_lightgbm),
    **_map_family("Voting", _assemble_voting),
    "Booster": _assemble_booster,
    "Pipeline": _assemble_pipeline,
    "CalibratedClassifierCV": _assemble_calibrated,
    "AveragedLogits": _assemble_averaged_logits,
    "FrozenEstimator": _assemble_frozen,
    "GridSearchCV": _assemble_search,
    "RandomizedSearchCV": _assemble_search,
}
