"""Convert a PaCO2 formula to a device model and to the files of a run."""

from functools import partial
from typing import Any

import numpy as np
from m2cgen import ast

from capnoguard.codegen import Model
from capnoguard.codegen.formulas import add_range_constants, convert_formula, declare_feature
from capnoguard.errors import InputError
from capnoguard.models.advisory.estimates import Ranges
from capnoguard.models.driver import build_run_files
from capnoguard.models.paco2.chromosomes import BINARY_OPERATORS, OPERATORS
from capnoguard.models.paco2.formula import PUBLISHED_FORMULA, Formula
from capnoguard.models.paco2.measures import MEASURES, PUBLISHED_RANGES

_TOLERANCE_MMHG = 0.01
_UNARY_NODE_TYPES = {"log": ast.LogExpr, "exp": ast.ExpExpr, "sqrt": ast.SqrtExpr}


def build_published_files() -> dict[str, str | bytes]:
    """Return the files of the bundled run, by name."""
    origin = {
        "trained_on": "83 emergency patients, by Engoren et al., Chest 2005;127:579-584",
        "simulated": False,
    }
    model = build_device_model(PUBLISHED_FORMULA, PUBLISHED_RANGES)
    details = build_run_details(PUBLISHED_FORMULA, PUBLISHED_RANGES)
    return build_run_files("paco2", [model], origin, details)


def build_run_details(formula: Formula, ranges: Ranges) -> dict[str, Any]:
    """Return the entries of run.json that `predict` needs."""
    return {
        "formula": formula.to_json(),
        "ranges": {name: ranges[name] for name in formula.measure_names},
    }


def build_device_model(formula: Formula, ranges: Ranges) -> Model:
    """Convert `formula` to an integer model, verified against it over `ranges`.

    Raise `InputError` if the device cannot compute one of the formula's operators.
    """
    names = formula.measure_names
    features = []
    for name in names:
        measure = MEASURES[name]
        features.append(declare_feature(name, measure.scale, ranges[name], measure.unit))
    feature_nodes = {name: ast.FeatureRef(index) for index, name in enumerate(names)}
    node_builders = {gene: partial(_build_node, gene) for gene in OPERATORS}
    expression = formula.build_expression(feature_nodes, ast.NumVal, node_builders)

    def compute_reference(rows: np.ndarray) -> np.ndarray:
        return formula(dict(zip(names, rows.T, strict=True)))

    model = convert_formula("paco2", expression, features, compute_reference, _TOLERANCE_MMHG)
    return add_range_constants(model.copy_with(meaning="arterial CO2 in mmHg"))


def _build_node(operator: str, *operands: Any) -> ast.Expr:
    """Return the m2cgen node that applies `operator` to `operands`, folding constants."""
    if all(isinstance(operand, ast.NumVal) for operand in operands):
        values = [operand.value for operand in operands]
        return ast.NumVal(OPERATORS[operator](*values))
    if operator in BINARY_OPERATORS:
        left, right = operands
        return ast.BinNumExpr(left, right, ast.BinNumOpType(operator))
    if operator in _UNARY_NODE_TYPES:
        return _UNARY_NODE_TYPES[operator](*operands)
    raise InputError(f"the operator '{operator}' cannot be exported: m2cgen does not support it")
