"""Random formulas in m2cgen's AST, each with a reference implementation in numpy."""

import operator

import numpy as np
from m2cgen import ast
from m2cgen.assemblers import utils
from scipy.special import expit

from capnoguard.codegen import Feature

FEATURES = [
    Feature("ph", scale=1000, low=6500, high=7900),
    Feature("pressure", "mmHg", 10, 50, 1500),
    Feature("change", scale=100, low=-300, high=300),
    Feature("grade", low=1, high=4),
]


def generate_formula_rows(seed, count=100):
    rng = np.random.default_rng(seed)
    return np.column_stack([rng.integers(f.low, f.high + 1, count) / f.scale for f in FEATURES])


def generate_formula(rng, depth=3):
    """Return an expression and its reference function. Every operand stays in its domain."""
    if not depth:
        index = int(rng.integers(len(FEATURES)))
        weight = float(rng.normal())
        weight *= FEATURES[index].scale / FEATURES[index].high * 3
        term = utils.mul(ast.FeatureRef(index), ast.NumVal(weight))
        return term, lambda rows: rows[:, index] * weight
    (a, first) = generate_formula(rng, depth - 1)
    (b, second) = generate_formula(rng, depth - 1)
    positive = utils.add(ast.SigmoidExpr(b), ast.NumVal(0.5))
    symbol = rng.choice(["<", "<=", ">", ">=", "==", "!="])
    compare = getattr(
        operator, {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}[symbol]
    )
    test = ast.CompExpr(ast.NumVal(2), ast.FeatureRef(3), ast.CompOpType(symbol))
    choices = [
        (utils.add(a, b), lambda rows: first(rows) + second(rows)),
        (utils.sub(a, b), lambda rows: first(rows) - second(rows)),
        (utils.mul(a, b), lambda rows: first(rows) * second(rows)),
        (utils.div(a, positive), lambda rows: first(rows) / (expit(second(rows)) + 0.5)),
        (
            utils.mul(a, ast.LogExpr(positive)),
            lambda rows: first(rows) * np.log(expit(second(rows)) + 0.5),
        ),
        (
            utils.sub(ast.SqrtExpr(positive), a),
            lambda rows: np.sqrt(expit(second(rows)) + 0.5) - first(rows),
        ),
        (
            utils.add(a, ast.ExpExpr(positive)),
            lambda rows: first(rows) + np.exp(expit(second(rows)) + 0.5),
        ),
        (
            ast.IfExpr(test, a, b),
            lambda rows: np.where(compare(2, rows[:, 3]), first(rows), second(rows)),
        ),
    ]
    return choices[rng.integers(len(choices))]
