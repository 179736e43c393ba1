"""Flatten an AST to a `LinearCombination`, folding scalers and averages into the weights."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from m2cgen import ast
from m2cgen.assemblers import utils

from capnoguard.codegen.features import Curve
from capnoguard.codegen.lowering.linear_combination import Call, LinearCombination, Variable
from capnoguard.codegen.nodes import (
    CalibrateExpr,
    ComponentExpr,
    InterpolateExpr,
    MapExpr,
    VectorLeaf,
    scale_expr,
    sum_exprs,
)
from capnoguard.errors import InputError

_SUPPORTED_POWERS = range(1, 9)
_SUM_OPERATORS = (ast.BinNumOpType.ADD, ast.BinNumOpType.SUB)


def flatten_outputs(outputs: Sequence[ast.Expr], feature_count: int) -> list[LinearCombination]:
    """Flatten each of `outputs`. Raise `InputError` for an unsupported node."""
    flattener = _Flattener(feature_count)
    return [flattener.flatten(output) for output in outputs]


class _Flattener:
    def __init__(self, feature_count: int) -> None:
        self._feature_count = feature_count
        # Keyed by id. The reference to the node prevents its id from being reused.
        self._cache: dict[int, tuple[ast.Expr, LinearCombination]] = {}

    def flatten(self, expr: ast.Expr) -> LinearCombination:
        """Flatten `expr`. Results are cached, so a shared subexpression is lowered only once."""
        if id(expr) not in self._cache:
            result = self._flatten_sum(expr) if _is_sum(expr) else self._flatten_term(expr)
            self._cache[id(expr)] = (expr, result)
        return self._cache[id(expr)][1]

    def _flatten_sum(self, expr: ast.Expr) -> LinearCombination:
        # Iterative, because a long sum can be nested deeper than the recursion limit.
        result = LinearCombination()
        pending = [(expr, 1.0)]
        while pending:
            node, sign = pending.pop()
            if _is_sum(node):
                right_sign = sign if node.op is ast.BinNumOpType.ADD else -sign
                pending += [(node.right, right_sign), (node.left, sign)]
            else:
                result.add_scaled(self.flatten(node), sign)
        return result

    def _flatten_term(self, node: ast.Expr) -> LinearCombination:
        name = type(node).__name__.removesuffix("Expr").lower()
        match node:
            case ast.NumVal():
                if not math.isfinite(node.value):
                    raise InputError(f"the model contains the non-finite constant {node.value}")
                return LinearCombination({(): float(node.value)})
            case ast.FeatureRef():
                if not 0 <= node.index < self._feature_count:
                    raise InputError(
                        f"the model reads the feature index {node.index}; "
                        f"expected 0..{self._feature_count - 1}"
                    )
                return LinearCombination({(Variable(int(node.index)),): 1.0})
            case ast.IdExpr():
                return self.flatten(node.expr)
            case ast.BinNumExpr(op=ast.BinNumOpType.MUL):
                return _multiply(self.flatten(node.left), self.flatten(node.right))
            case ast.BinNumExpr():
                return _divide(self.flatten(node.left), self.flatten(node.right))
            case ast.PowExpr(exp_expr=ast.NumVal(value=power)) if power in _SUPPORTED_POWERS:
                return functools.reduce(_multiply, [self.flatten(node.base_expr)] * int(power))
            case ast.IfExpr() | VectorLeaf() if _is_tree(node):
                return LinearCombination(trees=[(node, 1.0)])
            case ast.IfExpr():
                return self._flatten_conditional(node)
            case MapExpr():
                return self._flatten_map(node)
            case ast.LogExpr():
                return _apply_logarithm(self.flatten(node.expr), "log")
            case ast.Log1pExpr():
                return _apply_logarithm(self.flatten(node.expr), "log1p")
            case ast.SoftmaxExpr():
                return _make_call(name, *map(self.flatten, node.exprs))
            case ComponentExpr():
                return _make_call(name, self.flatten(node.expr), index=node.index)
            case ast.SigmoidExpr() | ast.ExpExpr() | ast.SqrtExpr():
                return _make_call(name, self.flatten(node.expr))
            case InterpolateExpr():
                return _make_call(name, self.flatten(node.expr), knots=(node.knots_x, node.knots_y))
            case CalibrateExpr():
                call = Call(name, (self.flatten(node.expr),), calibration=node.calibration)
                return LinearCombination(calls=[(call, 1.0)])
        raise InputError(f"the operator '{name}' cannot be exported")

    def _flatten_conditional(self, node: ast.IfExpr) -> LinearCombination:
        """Flatten a conditional with non-constant branches, as a sum of indicator products."""
        is_true = ast.IfExpr(node.test, ast.NumVal(1), ast.NumVal(0))
        is_false = ast.IfExpr(node.test, ast.NumVal(0), ast.NumVal(1))
        true_term = utils.mul(is_true, node.body)
        false_term = utils.mul(is_false, node.orelse)
        return self.flatten(utils.add(true_term, false_term))

    def _flatten_map(self, node: MapExpr) -> LinearCombination:
        if node.default is not None:  # an encoder or a missing-value indicator
            return LinearCombination(tables=[(node, 1.0)])
        if not node.mapping:
            return _impute_nan(self.flatten(node.expr), node.missing)
        # An imputer with a numeric marker: add a correction where the value equals the marker.
        corrections = []
        for marker, replacement in node.mapping.items():
            is_marker = MapExpr(node.expr, {marker: 1}, default=0, missing=0)
            corrections.append(scale_expr(is_marker, replacement - marker))
        return self.flatten(sum_exprs([node.expr, *corrections]))


def _impute_nan(combination: LinearCombination, replacement: float) -> LinearCombination:
    """Give the single variable of `combination` the fill value that results in `replacement`."""
    monomials = combination.monomials
    if not (combination.is_polynomial and len(monomials) == 1 and len(monomials[0][0]) == 1):
        raise InputError(
            "SimpleImputer cannot be exported after a step that combines or encodes columns; "
            "move it before that step"
        )
    (variable,), weight = monomials[0]
    if variable.is_imputed:
        return combination
    fill_value = float((replacement - combination.constant) / weight)
    if variable.curve == "log":
        fill_value = math.exp(fill_value)
    elif variable.curve == "log1p":
        fill_value = math.expm1(fill_value)
    imputed_variable = variable._replace(fill_value=fill_value)
    return LinearCombination({(): combination.constant, (imputed_variable,): weight})


def _apply_logarithm(combination: LinearCombination, curve: Curve) -> LinearCombination:
    """Return `curve(combination)`.

    The logarithm of a bare feature becomes a variable, so that `encode` can compute it before the
    value is quantized.
    """
    if combination.is_polynomial and not combination.constant:
        match combination.monomials:
            case [((Variable(curve="") as variable,), 1)]:
                return LinearCombination({(variable._replace(curve=curve),): 1.0})
    argument = LinearCombination({(): 1.0 if curve == "log1p" else 0.0})
    argument.add_scaled(combination, 1)
    return _make_call("log", argument)


def _is_tree(expr: ast.Expr) -> bool:
    if isinstance(expr, ast.IfExpr):
        return _is_tree(expr.body) and _is_tree(expr.orelse)
    return isinstance(expr, ast.NumVal | VectorLeaf)


def _is_sum(expr: ast.Expr) -> bool:
    return isinstance(expr, ast.BinNumExpr) and expr.op in _SUM_OPERATORS


def _make_call(
    function: str,
    *arguments: LinearCombination,
    knots: tuple[np.ndarray, ...] = (),
    index: int = 0,
) -> LinearCombination:
    return LinearCombination(calls=[(Call(function, arguments, knots, index), 1.0)])


def _divide(dividend: LinearCombination, divisor: LinearCombination) -> LinearCombination:
    if divisor.is_constant and divisor.constant:
        return _multiply(dividend, LinearCombination({(): 1 / divisor.constant}))
    return _make_call("/", dividend, divisor)


def _multiply(left: LinearCombination, right: LinearCombination) -> LinearCombination:
    if left.is_constant:
        return right.scale_by(left.constant)
    if right.is_constant:
        return left.scale_by(right.constant)
    has_single_monomial = len(left.monomials) == 1 or len(right.monomials) == 1
    if not (left.is_polynomial and right.is_polynomial and has_single_monomial):
        return _make_call("*", left, right)
    # Expand the product, so that interaction terms can share their multiplications.
    result = LinearCombination()
    for left_monomial, left_weight in left.polynomial.items():
        products = {
            tuple(sorted(left_monomial + right_monomial)): right_weight
            for right_monomial, right_weight in right.polynomial.items()
        }
        result.add_scaled(LinearCombination(products), left_weight)
    return result
