"""Analyze how a flattened model uses each feature: in comparisons, tables or arithmetic."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from m2cgen import ast

from capnoguard.codegen.floats import INFINITY_KEY, find_rounding_limits, keys_to_floats
from capnoguard.codegen.lowering.linear_combination import LinearCombination, Variable
from capnoguard.codegen.lowering.operands import (
    Outcome,
    TransitionFinder,
    find_operand_features,
    normalize_condition,
)
from capnoguard.codegen.quantizer import FloatResolver

ComparisonKey = tuple[int, str, float]  # the operand's id, the operator's symbol, the threshold


class FeatureUsage:
    """The uses of each feature in a model's outputs.

    Attributes:
        variables: By feature index, the forms in which arithmetic reads the feature.
        tables: By feature index, the encoder outputs that depend on the feature.
    """

    def __init__(self, outputs: Sequence[LinearCombination]) -> None:
        self.variables: defaultdict[int, set[Variable]] = defaultdict(set)
        self.tables: defaultdict[int, list[ast.Expr]] = defaultdict(list)
        self.has_xgboost_trees = False
        self._operands_by_id: dict[int, ast.Expr] = {}
        self._thresholds: defaultdict[tuple[int, str], set[float]] = defaultdict(set)
        visited: set[LinearCombination] = set()
        pending = list(outputs)
        while pending:
            combination = pending.pop()
            if combination in visited:
                continue
            visited.add(combination)
            self._record_terms(combination)
            for call, _ in combination.calls:
                pending += call.arguments

    @cached_property
    def comparisons(self) -> dict[tuple[int, ...], list[tuple[ast.Expr, str, list[float]]]]:
        """Each (operand, symbol, thresholds), grouped by the features that the operand reads."""
        groups = defaultdict(list)
        for (operand_id, symbol), thresholds in self._thresholds.items():
            operand = self._operands_by_id[operand_id]
            groups[find_operand_features(operand)].append((operand, symbol, sorted(thresholds)))
        return dict(groups)

    @cached_property
    def product_factors(self) -> set[int]:
        """The indices of the features that are factors of a compared product."""
        indices: set[int] = set()
        for factors in self.comparisons:
            if len(factors) > 1:
                indices.update(factors)
        return indices

    def is_used(self, index: int) -> bool:
        return index in self.variables or self.is_compared(index)

    def is_compared(self, index: int) -> bool:
        """Return whether a split or an encoder reads a feature."""
        return index in self.tables or index in self.product_factors or (index,) in self.comparisons

    def can_represent_nan(self, index: int) -> bool:
        """Return whether the program could support NaN in a feature.

        Arithmetic requires an imputer, and a compared product has no sentinel for NaN.
        """
        if index in self.product_factors:
            return False
        return all(variable.is_imputed for variable in self.variables.get(index, ()))

    def find_outcomes(
        self, factors: tuple[int, ...], finder: TransitionFinder
    ) -> dict[ComparisonKey, Outcome]:
        """Return the outcome of each comparison on the product of the features `factors`."""
        outcomes_by_key = {}
        for operand, symbol, thresholds in self.comparisons.get(factors, ()):
            outcomes = finder.find_outcomes(operand, symbol, thresholds)
            for threshold, outcome in zip(thresholds, outcomes, strict=True):
                outcomes_by_key[id(operand), symbol, threshold] = outcome
        return outcomes_by_key

    def find_tie_breaks(self, index: int) -> np.ndarray:
        """Return the tie breaks of a feature, as `FloatResolver` defines them."""
        get_lowest = partial(find_rounding_limits, direction=-1)
        get_highest = partial(find_rounding_limits, direction=1)
        outcome_lists = []
        for get_values in get_lowest, get_highest, keys_to_floats:
            finder = TransitionFinder(-INFINITY_KEY, INFINITY_KEY, get_values)
            outcome_lists.append(self.find_outcomes((index,), finder).values())
        keys_below = []
        keys_above = []
        for outcomes in zip(*outcome_lists, strict=True):
            match [outcome.transitions for outcome in outcomes]:
                case [(lowest_key,), (highest_key,), (single_key,)] if lowest_key > highest_key:
                    if lowest_key <= single_key:
                        keys_below.append(lowest_key)
                    else:
                        keys_above.append(lowest_key)
        return np.append(
            get_lowest(np.array(keys_below, int)), get_highest(np.array(keys_above, int))
        )

    def _record_terms(self, combination: LinearCombination) -> None:
        for monomial, _ in combination.monomials:
            for variable in monomial:
                self.variables[variable.feature].add(variable)
        for table, _ in combination.tables:
            self.tables[find_operand_features(table)[0]].append(table)
        pending = [tree for tree, _ in combination.trees]
        if any(has_float32_leaves(tree) for tree in pending):
            self.has_xgboost_trees = True
        while pending:
            node = pending.pop()
            if isinstance(node, ast.IfExpr):
                test, if_true, if_false = normalize_condition(node)
                self._operands_by_id[id(test.left)] = test.left
                self._thresholds[id(test.left), test.op.value].add(float(test.right.value))
                pending += (if_true, if_false)


class SplitThresholds:
    """The float32 values of one feature after which a split or encoder changes its result.

    Attributes:
        keys: Those values, as sorted integer keys (see `floats.py`).
        outcomes: The outcome of each comparison on the feature, with keys as positions.
    """

    def __init__(self, usage: FeatureUsage, index: int, resolver: FloatResolver) -> None:
        self.resolver = resolver
        finder = TransitionFinder(-INFINITY_KEY, INFINITY_KEY, resolver.resolve_keys)
        self.outcomes = usage.find_outcomes((index,), finder)
        keys: list[int] = []
        for outcome in self.outcomes.values():
            keys += outcome.transitions
        for table in usage.tables.get(index, ()):
            keys += finder.find_discontinuities(table).tolist()
        self.keys = np.unique(np.array(keys, np.int64))


def has_float32_leaves(tree: ast.Expr) -> bool:
    """Return whether the leaves of `tree` are float32, which identifies an XGBoost tree."""
    while isinstance(tree, ast.IfExpr):
        tree = tree.body
    return isinstance(getattr(tree, "value", None), np.float32)
