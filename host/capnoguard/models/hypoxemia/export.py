"""Convert the equation and the ensemble to device models and run files."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from m2cgen import ast

from capno.advisors.hypoxemia import PROBABILITY_DECIMALS
from capnoguard.codegen import Feature, Model, convert
from capnoguard.codegen.formulas import (
    add_range_constants,
    build_linear_expr,
    convert_formula,
    declare_feature,
)
from capnoguard.models.driver import build_run_files
from capnoguard.models.hypoxemia.equation import (
    PUBLISHED_EQUATION,
    PUBLISHED_HIGH_RISK_PROBABILITY,
    Equation,
)
from capnoguard.models.hypoxemia.fitting import Ensemble
from capnoguard.models.hypoxemia.predictors import get_predictor_range

_MODEL_NAME = "hypoxemia"
_PROBABILITY_TOLERANCE = 1e-4


def build_published_files() -> dict[str, str | bytes]:
    """Return the files of the bundled run, by name."""
    origin = {
        "trained_on": "4,280 ERCP procedures at Severance Hospital, as published",
        "simulated": False,
    }
    model = build_equation_model(PUBLISHED_EQUATION, PUBLISHED_HIGH_RISK_PROBABILITY)
    details = build_run_details(PUBLISHED_EQUATION, PUBLISHED_HIGH_RISK_PROBABILITY)
    return build_run_files(_MODEL_NAME, [model], origin, details)


def build_run_details(equation: Equation | None, high_risk_threshold: float) -> dict[str, Any]:
    """Return the entries of run.json that `predict` needs. `equation` is None for an ensemble."""
    stored_equation = None if equation is None else asdict(equation)
    return {"equation": stored_equation, "high_risk": high_risk_threshold}


def build_equation_model(equation: Equation, high_risk_threshold: float) -> Model:
    """Convert `equation` to a device model that includes the nomogram's points."""

    def compute_reference(rows: np.ndarray) -> np.ndarray:
        return equation.predict_probability(dict(zip(equation.coefficients, rows.T, strict=True)))

    logit = build_linear_expr(equation.coefficients.values(), equation.intercept)
    model = convert_formula(
        _MODEL_NAME,
        ast.SigmoidExpr(logit),
        [_declare_feature(name) for name in equation.coefficients],
        compute_reference,
        _PROBABILITY_TOLERANCE,
        probability=True,
    )
    # The device indexes each tuple by level, so `asa` needs an unused entry for level 0.
    points = []
    for points_by_level in equation.build_point_table().values():
        levels = range(max(points_by_level) + 1)
        points.append(tuple(points_by_level.get(level, 0) for level in levels))
    return _add_advisor_constants(model, high_risk_threshold, points)


def build_ensemble_model(ensemble: Ensemble, rows: np.ndarray, high_risk_threshold: float) -> Model:
    """Convert `ensemble` to a device model, verified on the training `rows`."""
    features = []
    for name, values in zip(ensemble.medians, rows.T, strict=True):
        features.append(_declare_feature(name, values))
    model = convert(ensemble.estimator, rows, features, _MODEL_NAME)
    return _add_advisor_constants(model, high_risk_threshold, points=[])


def _declare_feature(name: str, training_values: np.ndarray | None = None) -> Feature:
    """Declare the predictor `name` with its plausible range.

    A laboratory value is limited to the range of `training_values`, extended by a quarter of its
    width on each side.
    """
    minimum, maximum, decimals = get_predictor_range(name)
    bounds = np.array([minimum, maximum])
    if training_values is not None and decimals > 0:
        margin = np.ptp(training_values) / 4
        bounds = np.array([training_values.min() - margin, training_values.max() + margin])
        bounds = bounds.clip(minimum, maximum).round(decimals)
    low, high = bounds.tolist()
    return declare_feature(name, 10**decimals, (low, high))


def _add_advisor_constants(
    model: Model, high_risk_threshold: float, points: Sequence[tuple[int, ...]]
) -> Model:
    """Return `model` with the constants that capno.advisors.hypoxemia reads."""
    return add_range_constants(
        model.copy_with(meaning="the probability of hypoxaemia during ERCP"),
        DECIMALS=[get_predictor_range(feature.name).decimals for feature in model.features],
        HIGH_RISK=round(high_risk_threshold * 10**PROBABILITY_DECIMALS),
        POINTS=points,
    )
