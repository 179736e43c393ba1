"""Convert closed-form formulas, which have declared input ranges instead of training rows."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from m2cgen import ast

from capnoguard.codegen.conversion import convert_expression
from capnoguard.codegen.features import Feature
from capnoguard.codegen.model import Model
from capnoguard.codegen.nodes import scale_expr, sum_exprs

_TEST_ROW_COUNT = 2000


def declare_feature(name: str, scale: int, value_range: Iterable[float], unit: str = "") -> Feature:
    """Return a `Feature` for `value_range`, the minimum and maximum in natural units."""
    low, high = (round(limit * scale) for limit in value_range)
    return Feature(name, unit, scale, low, high)


def build_linear_expr(weights: Iterable[float], constant: float) -> ast.Expr:
    """Return the expression `sum(weights[i] * feature[i]) + constant`."""
    terms = [scale_expr(ast.FeatureRef(index), weight) for index, weight in enumerate(weights)]
    return sum_exprs([*terms, ast.NumVal(constant)])


def convert_formula(
    name: str,
    expression: ast.Expr,
    features: Sequence[Feature],
    reference: Callable,
    tolerance: float,
    **options: Any,
) -> Model:
    """Convert `expression`, and check it against `reference` on uniformly random rows."""
    rng = np.random.RandomState(0)  # the legacy generator is reproducible across numpy versions
    columns = [
        rng.randint(feature.low, feature.high + 1, _TEST_ROW_COUNT, np.int64) / feature.scale
        for feature in features
    ]
    rows = np.column_stack(columns)
    return convert_expression(expression, features, rows, reference, name, tolerance, **options)


def add_range_constants(model: Model, **constants: Any) -> Model:
    """Return `model` with the constants LOWS and HIGHS, for the device's input range checks."""
    lows = tuple(feature.low for feature in model.features)
    highs = tuple(feature.high for feature in model.features)
    return model.copy_with(constants={"SIMULATED": 0, "LOWS": lows, "HIGHS": highs, **constants})
