"""Node types that extend m2cgen's AST, and functions that build expressions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from m2cgen import ast
from m2cgen.assemblers import utils
from scipy.special import expit, logit

from capnoguard.errors import InputError


class ColumnRef(ast.FeatureRef):
    """An input column. The assemblers record in it which values the estimator accepts.

    Attributes:
        has_default_nan_routing: Whether scikit-learn's trees saw no NaN during fitting, and so send
            NaN to the child with more samples.
        label_codes: The numeric code of each string value.
        missing_label: The value that the estimator expects for a missing string.
        categories: The categories, if the estimator requires a pandas categorical.
        dtype_categories: The categories, if the column of the training rows is a categorical.
        allowed_values: The only values that the estimator accepts, if it rejects unknown ones.
        exclusive_minimum: The lower limit of the domain of a logarithm or square root.
    """

    def __init__(self, index: int, can_be_missing: bool = True) -> None:
        super().__init__(index)
        self.can_be_missing = can_be_missing
        self.has_default_nan_routing = False
        self.label_codes: dict[str, int] = {}
        self.missing_label: float | None = math.nan
        self.categories: list[Any] | None = None
        self.dtype_categories: list[Any] = []
        self.allowed_values: list[float] | None = None
        self.exclusive_minimum = -math.inf

    def find_accepted(self, values: np.ndarray) -> np.ndarray:
        """Return a mask of the `values` that are NaN or in the estimator's domain."""
        accepted = (values > self.exclusive_minimum) & np.isfinite(values)
        if self.allowed_values is not None:
            accepted &= np.isin(values, self.allowed_values)
        return accepted | np.isnan(values)


class SparseColumns(list[ast.Expr]):
    """Columns of a sparse matrix, in which XGBoost treats an implicit 0 as a missing value."""


class UnroundedVal(ast.NumVal):
    """A constant that a library applies to a float32 array in float64, rounding only the result."""


@dataclass(eq=False)
class RoundedExpr(ast.NumExpr):
    """A monotonic `function` that a library applies before a comparison, such as a float32 cast."""

    expr: ast.Expr
    function: Callable[[np.ndarray], np.ndarray]


@dataclass(eq=False)
class MapExpr(ast.NumExpr):
    """A value substitution, as made by an encoder or imputer.

    NaN becomes `missing`. A value that is not in `mapping` becomes `default`, or is unchanged if
    `default` is None.
    """

    expr: ast.Expr
    mapping: Mapping[float, float]
    default: float | None = None
    missing: float = math.nan


@dataclass(eq=False)
class VectorLeaf(ast.NumExpr):
    """A leaf with one value per class. Unlike m2cgen's `VectorVal`, it can be a term of a sum."""

    value: tuple[float, ...]


@dataclass(eq=False)
class ComponentExpr(ast.NumExpr):
    """Component `index` of a softmax, or of a sum of trees with `VectorLeaf` leaves."""

    expr: ast.Expr
    index: int


@dataclass(eq=False)
class InterpolateExpr(ast.NumExpr):
    """A non-decreasing piecewise linear function, constant outside its knots (isotonic fit)."""

    expr: ast.Expr
    knots_x: np.ndarray
    knots_y: np.ndarray


class LogitCalibration(NamedTuple):
    """The function `sigmoid(slope * logit(clip(p, epsilon, 1 - epsilon)) + intercept)`."""

    slope: float
    intercept: float
    epsilon: float

    @property
    def max_log_odds(self) -> float:
        return math.log((1 - self.epsilon) / self.epsilon)

    def apply(self, probabilities: np.ndarray) -> np.ndarray:
        clipped = np.clip(probabilities, self.epsilon, 1 - self.epsilon)
        return expit(self.slope * logit(clipped) + self.intercept)


@dataclass(eq=False)
class CalibrateExpr(ast.NumExpr):
    """The sigmoid calibration of the probability `expr`, as from scikit-learn 1.10."""

    expr: ast.Expr
    calibration: LogitCalibration


def sum_exprs(terms: Sequence[ast.Expr]) -> ast.Expr:
    """Return the sum of `terms` as a balanced tree.

    m2cgen nests one level per term, which exceeds the recursion limit near 500 terms.
    """
    if not terms:
        return ast.NumVal(0)
    if len(terms) == 1:
        return terms[0]
    middle = len(terms) // 2
    return utils.add(sum_exprs(terms[:middle]), sum_exprs(terms[middle:]))


def scale_expr(expr: ast.Expr, factor: float) -> ast.Expr:
    """Return the expression `expr * factor`."""
    return utils.mul(expr, ast.NumVal(factor))


def average_exprs(terms: Sequence[ast.Expr], weights: Sequence[float] | None = None) -> ast.Expr:
    """Return the mean of `terms`, weighted by `weights` if given."""
    if weights is None:
        return scale_expr(sum_exprs(terms), 1 / len(terms))
    weighted_terms = [
        scale_expr(term, weight / sum(weights)) for term, weight in zip(terms, weights, strict=True)
    ]
    return sum_exprs(weighted_terms)


def bind_inputs(expr: ast.Expr, inputs: Sequence[ast.Expr]) -> ast.Expr:
    """Replace in place each `FeatureRef` of a tree or linear model with its item of `inputs`."""
    pending = [expr]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.IfExpr):
            pending += [node.test, node.body, node.orelse]
        elif isinstance(node, ast.CompExpr | ast.BinNumExpr):
            if isinstance(node.left, ast.FeatureRef):
                node.left = inputs[node.left.index]
            else:
                pending += [node.left, node.right]
    return expr


def split_components(vector: ast.Expr, count: int) -> list[ast.Expr]:
    """Return one expression for each of the `count` components of `vector`."""
    return [ComponentExpr(vector, index) for index in range(count)]


def build_softmax(margins: Sequence[ast.Expr]) -> list[ast.Expr]:
    """Return the probability of each class, given its margin (raw score)."""
    return split_components(ast.SoftmaxExpr(margins), len(margins))


def build_split(
    operand: ast.Expr, threshold: float, left: ast.Expr, right: ast.Expr, nan_goes_left: bool
) -> ast.Expr:
    """Return the expression `left if operand <= threshold else right`, with a branch for NaN."""
    # Every comparison with NaN is false, so the branch for NaN must be the else branch.
    if nan_goes_left:
        test = ast.CompExpr(operand, ast.NumVal(threshold), ast.CompOpType.GT)
        return ast.IfExpr(test, right, left)
    test = ast.CompExpr(operand, ast.NumVal(threshold), ast.CompOpType.LTE)
    return ast.IfExpr(test, left, right)


def build_membership_test(
    code: ast.Expr, members: Sequence[float], nan_is_member: bool
) -> ast.CompExpr:
    """Return the test `code in members`, for a categorical split."""
    indicator = MapExpr(code, dict.fromkeys(members, 1), default=0, missing=nan_is_member)
    return ast.CompExpr(indicator, ast.NumVal(0.5), ast.CompOpType.GT)


def find_column(expr: ast.Expr) -> ColumnRef | None:
    """Return the column if `expr` is an input column, optionally imputed; otherwise None."""
    while isinstance(expr, MapExpr) and expr.default is None:
        expr = expr.expr
    return expr if isinstance(expr, ColumnRef) else None


def encode_category(expr: ast.Expr, category: Any) -> float:
    """Return the numeric value of `expr` for `category`. A new string gets the next free code."""
    if category is None:
        return math.nan
    if not isinstance(category, str):
        return float(category)
    column = find_column(expr)
    if column is None:
        raise InputError(
            f"the category {category!r} cannot be exported: a string must come directly from an "
            "input column, not from another pipeline step"
        )
    return column.label_codes.setdefault(str(category), len(column.label_codes))


def build_category_codes(expr: ast.Expr, categories: Sequence[Any]) -> ast.Expr:
    """Return an expression for the pandas categorical code of `expr`; NaN if it is unknown."""
    column = find_column(expr)
    if column:
        column.categories = list(categories)
    codes = {encode_category(expr, category): code for code, category in enumerate(categories)}
    return MapExpr(expr, codes, default=math.nan)
