"""Find the exact inputs at which the model's comparisons change their result.

An operand is the expression on the left of a comparison: a chain of preprocessing operations on one
feature, or on a product of features. The chain is evaluated in the library's own floating-point
arithmetic, rather than inverted, so that no threshold is rounded.
"""

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from m2cgen import ast

from capnoguard.codegen.floats import look_up_sorted
from capnoguard.codegen.nodes import MapExpr, RoundedExpr, UnroundedVal
from capnoguard.errors import InputError

_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_INEQUALITIES = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CURVE_FUNCTIONS = {ast.LogExpr: np.log, ast.Log1pExpr: np.log1p, ast.SqrtExpr: np.sqrt}
_DOMAIN_MINIMUMS = {ast.LogExpr: 0, ast.Log1pExpr: -1, ast.SqrtExpr: 0}


class Outcome(NamedTuple):
    """The result of one comparison, as a function of the input's position."""

    initial_result: bool  # at the lowest position
    transitions: tuple[int, ...]  # the result is inverted after each of these positions
    nan_result: bool


class TransitionFinder:
    """Searches the integer positions `first..last` for changes in a comparison's result.

    `get_values` maps positions to input values, and must be non-decreasing.
    """

    def __init__(
        self, first: int, last: int, get_values: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        self._first = first
        self._last = last
        self._get_values = get_values
        # Keyed by id. The reference to the node prevents its id from being reused.
        self._discontinuity_cache: dict[int, tuple[ast.Expr, np.ndarray]] = {}

    def find_outcomes(
        self, operand: ast.Expr, symbol: str, thresholds: Sequence[float]
    ) -> list[Outcome]:
        """Return the outcome of `operand <symbol> threshold` for each of `thresholds`."""
        compare = _INEQUALITIES[symbol]
        threshold_array = np.array(thresholds, float)

        # The operand is monotonic between discontinuities, so evaluate both ends of each interval.
        discontinuities = self.find_discontinuities(operand)
        starts = np.append(self._first, discontinuities + 1)
        stops = np.append(discontinuities, self._last)
        positions = np.column_stack([starts, stops]).ravel()
        results = compare(self._evaluate_at(operand, positions), threshold_array[:, np.newaxis])

        # Bisect every interval whose ends differ, for all thresholds at once.
        threshold_indices, interval_indices = np.nonzero(results[:, :-1] != results[:, 1:])
        low = positions[interval_indices]
        high = positions[interval_indices + 1]
        low_results = results[threshold_indices, interval_indices]
        while (high - low > 1).any():
            middle = (low + high) >> 1
            middle_values = self._evaluate_at(operand, middle)
            is_unchanged = compare(middle_values, threshold_array[threshold_indices]) == low_results
            low = np.where(is_unchanged, middle, low)
            high = np.where(is_unchanged, high, middle)

        transitions: list[list[int]] = [[] for _ in thresholds]
        for index, position in zip(threshold_indices.tolist(), low.tolist(), strict=True):
            transitions[index].append(position)
        initial_results = results[:, 0].tolist()
        nan_value = evaluate_operand(operand, np.array([np.nan]))
        nan_results = compare(nan_value, threshold_array).tolist()
        return list(map(Outcome, initial_results, map(tuple, transitions), nan_results))

    def find_discontinuities(self, operand: ast.Expr) -> np.ndarray:
        """Return the positions after which a mapping or a domain limit may make `operand` jump."""
        if id(operand) not in self._discontinuity_cache:
            positions = np.unique(np.array(self._list_discontinuities(operand), np.int64))
            self._discontinuity_cache[id(operand)] = (operand, positions)
        return self._discontinuity_cache[id(operand)][1]

    def _list_discontinuities(self, operand: ast.Expr) -> list[int]:
        if _list_factors(operand):
            return []
        inner = _get_inner_operand(operand)
        positions = self.find_discontinuities(inner).tolist()
        critical_values: list[float] = []
        if isinstance(operand, MapExpr):
            critical_values = list(operand.mapping)
        elif type(operand) in _DOMAIN_MINIMUMS:
            critical_values = [_DOMAIN_MINIMUMS[type(operand)]]
        if not critical_values:
            return positions
        for symbol in ("<", "<="):
            for outcome in self.find_outcomes(inner, symbol, critical_values):
                positions += outcome.transitions
        return positions

    def _evaluate_at(self, operand: ast.Expr, positions: np.ndarray) -> np.ndarray:
        return evaluate_operand(operand, self._get_values(positions))


def evaluate_operand(operand: ast.Expr, values: np.ndarray) -> np.ndarray:
    """Evaluate `operand` for `values` of the feature, or product of features, that it reads."""
    with np.errstate(all="ignore"):
        return _evaluate_chain(operand, values).astype(float)


def find_operand_features(operand: ast.Expr) -> tuple[int, ...]:
    """Return the sorted indices of the features whose product `operand` reads."""
    factors = _list_factors(operand)
    if factors:
        return tuple(sorted(factors))
    return find_operand_features(_get_inner_operand(operand))


def normalize_condition(expr: ast.IfExpr) -> tuple[ast.CompExpr, ast.Expr, ast.Expr]:
    """Rewrite `expr` so that its test is `operand <, <=, > or >= constant`.

    Return the test, the true branch and the false branch. Raise `InputError` if neither side of the
    comparison is a constant.
    """
    left = expr.test.left
    right = expr.test.right
    symbol = expr.test.op.value
    if isinstance(right, ast.NumVal) and symbol in _INEQUALITIES:
        return expr.test, expr.body, expr.orelse
    if isinstance(left, ast.NumVal):
        left, right = right, left
        symbol = symbol.translate(str.maketrans("<>", "><"))
    if not isinstance(right, ast.NumVal):
        raise InputError(
            f"the comparison '{symbol}' of two expressions cannot be exact; compare with a constant"
        )
    if symbol in _INEQUALITIES:
        return ast.CompExpr(left, right, ast.CompOpType(symbol)), expr.body, expr.orelse

    # x == c is equivalent to x <= c and not x < c.
    if_equal, if_unequal = (expr.body, expr.orelse) if symbol == "==" else (expr.orelse, expr.body)
    if_at_most = ast.IfExpr(ast.CompExpr(left, right, ast.CompOpType.LT), if_unequal, if_equal)
    return ast.CompExpr(left, right, ast.CompOpType.LTE), if_at_most, if_unequal


def _evaluate_chain(expr: ast.Expr, values: np.ndarray) -> np.ndarray:
    if _list_factors(expr):
        return values
    values = _evaluate_chain(_get_inner_operand(expr), values)
    match expr:
        case RoundedExpr():
            return expr.function(values)
        case MapExpr():
            keys, replacements = np.array(sorted(expr.mapping.items()), float).reshape(-1, 2).T
            defaults = values if expr.default is None else np.full_like(values, expr.default)
            mapped = look_up_sorted(values, keys.astype(values.dtype), replacements, defaults)
            return np.where(np.isnan(values), float(expr.missing), mapped)
        case ast.BinNumExpr(right=UnroundedVal()):
            results = _ARITHMETIC[expr.op.value](values.astype(float), float(expr.right.value))
            return results.astype(values.dtype)
        case ast.BinNumExpr(right=ast.NumVal()):
            return _ARITHMETIC[expr.op.value](values, float(expr.right.value))
        case ast.BinNumExpr():
            return _ARITHMETIC[expr.op.value](float(expr.left.value), values)
    return _CURVE_FUNCTIONS[type(expr)](values)


def _get_inner_operand(expr: ast.Expr) -> ast.Expr:
    """Return the one non-constant argument of `expr`. Raise `InputError` if it has several."""
    match expr:
        case RoundedExpr() | MapExpr() | ast.LogExpr() | ast.Log1pExpr() | ast.SqrtExpr():
            return expr.expr
        case ast.BinNumExpr(right=ast.NumVal()):
            return expr.left
        case ast.BinNumExpr(left=ast.NumVal()) if expr.op is not ast.BinNumOpType.DIV:
            return expr.right
    raise InputError(
        "a comparison can be exact only on one feature or a product of unscaled features; in a "
        "pipeline with trees, remove PCA and put PolynomialFeatures before any scaler or encoder"
    )


def _list_factors(expr: ast.Expr, is_in_product: bool = False) -> list[int]:
    """Return the feature indices if `expr` is a feature or a product of features; otherwise []."""
    if isinstance(expr, ast.FeatureRef):
        return [int(expr.index)]
    if is_in_product and isinstance(expr, MapExpr) and expr.default is None and not expr.mapping:
        # A factor can never be NaN, so an imputer of NaN has no effect on it.
        return _list_factors(expr.expr, is_in_product=True)
    if isinstance(expr, ast.BinNumExpr) and expr.op is ast.BinNumOpType.MUL:
        left_factors = _list_factors(expr.left, is_in_product=True)
        right_factors = _list_factors(expr.right, is_in_product=True)
        if left_factors and right_factors:
            return left_factors + right_factors
    return []
