"""The flattened form of an expression: a weighted sum of monomials, trees, tables and calls."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from m2cgen import ast

from capnoguard.codegen.features import Curve
from capnoguard.codegen.nodes import LogitCalibration, MapExpr


class Variable(NamedTuple):
    """A feature in arithmetic: NaN is replaced with `fill_value`, then `curve` is applied."""

    feature: int
    curve: Curve = ""
    fill_value: float = math.inf  # infinite if the feature is not imputed

    @property
    def is_imputed(self) -> bool:
        return math.isfinite(self.fill_value)


Monomial = tuple[Variable, ...]  # a product of variables; () is the constant term


@dataclass(frozen=True, eq=False)
class Call:
    """A non-linear term.

    `function` is "*", "/", "sigmoid", "interpolate", "calibrate", "log", "exp", "sqrt", "softmax"
    or "component".
    """

    function: str
    arguments: tuple["LinearCombination", ...]
    knots: tuple[np.ndarray, ...] = ()  # the x and y coordinates, for "interpolate"
    index: int = 0  # the class index, for "component"
    calibration: LogitCalibration | None = None  # for "calibrate"


@dataclass(eq=False)
class LinearCombination:
    """A sum of terms, each with its weight. A table is an encoder output for one feature."""

    polynomial: dict[Monomial, float] = field(default_factory=dict)
    trees: list[tuple[ast.Expr, float]] = field(default_factory=list)
    tables: list[tuple[MapExpr, float]] = field(default_factory=list)
    calls: list[tuple[Call, float]] = field(default_factory=list)

    @property
    def constant(self) -> float:
        return self.polynomial.get((), 0.0)

    @property
    def monomials(self) -> list[tuple[Monomial, float]]:
        """The non-constant terms of the polynomial that have a non-zero weight."""
        terms = self.polynomial.items()
        return [(monomial, weight) for monomial, weight in terms if monomial and weight]

    @property
    def is_polynomial(self) -> bool:
        return not (self.trees or self.tables or self.calls)

    @property
    def is_constant(self) -> bool:
        return self.is_polynomial and not self.monomials

    @property
    def single_call(self) -> Call | None:
        """The call, if the combination is exactly one call with weight 1; otherwise None."""
        if len(self.calls) != 1 or self.trees or self.tables or self.monomials or self.constant:
            return None
        call, weight = self.calls[0]
        return call if weight == 1 else None

    def add_scaled(self, other: "LinearCombination", factor: float) -> None:
        """Add `other * factor` to this combination, in place."""
        for monomial, weight in other.polynomial.items():
            self.polynomial[monomial] = self.polynomial.get(monomial, 0) + weight * factor
        self.trees += [(tree, weight * factor) for tree, weight in other.trees]
        self.tables += [(table, weight * factor) for table, weight in other.tables]
        self.calls += [(call, weight * factor) for call, weight in other.calls]

    def scale_by(self, factor: float) -> "LinearCombination":
        """Return a new combination equal to this one times `factor`."""
        result = LinearCombination()
        result.add_scaled(self, factor)
        return result
