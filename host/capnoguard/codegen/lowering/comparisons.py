"""Convert the AST's trees and encoders to integer trees that take the same branch on any input."""

import bisect
import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from m2cgen import ast

from capnoguard.codegen.features import MISSING, MISSING_ABOVE
from capnoguard.codegen.floats import INFINITY_KEY
from capnoguard.codegen.lowering.feature_usage import (
    ComparisonKey,
    FeatureUsage,
    SplitThresholds,
)
from capnoguard.codegen.lowering.operands import (
    Outcome,
    TransitionFinder,
    evaluate_operand,
    find_operand_features,
    normalize_condition,
)
from capnoguard.codegen.program import Step, build_lookup
from capnoguard.codegen.quantizer import Quantizer
from capnoguard.codegen.trees import Tree, build_search_tree, make_split
from capnoguard.errors import InputError

# For a source index, the range of values that can reach the current node.
PathRanges = dict[int, tuple[int, int]]
_MAX_REPLACEMENTS = 2
_MAX_LOOKUP_LENGTH = 256


class _IntegerComparison(NamedTuple):
    """The equivalent of an AST comparison: `(source <= threshold) == is_true_below`."""

    source: int
    threshold: int
    is_true_below: bool


class TreeConverter:
    """Converts nested `IfExpr` nodes to integer trees.

    Attributes:
        sources: The steps that splits compare: first the features, then values derived from them.
        clamped_inputs: Each feature, clamped to its range. Arithmetic needs this because Python
            callers can pass more than 16 bits. Splits do not, as every threshold is in range.
        presence_flags: For each feature, 0 if it is the sentinel for NaN and otherwise 1.
    """

    def __init__(
        self, quantizer: Quantizer, usage: FeatureUsage, thresholds: Sequence[SplitThresholds]
    ) -> None:
        self._quantizer = quantizer
        self._thresholds = thresholds
        self._inputs: list[Step] = []
        self.clamped_inputs: list[Step] = []
        self.presence_flags: list[Step] = []
        self._source_ranges: list[tuple[int, int]] = []
        for index, feature in enumerate(quantizer.features):
            step = Step("input", data=(index,))
            self._inputs.append(step)
            self.clamped_inputs.append(Step("clamp", (step,), (feature.low, feature.high)))
            self.presence_flags.append((step - MISSING).clamp(0, 1))
            low = MISSING if feature.has_missing_sentinel else feature.low
            self._source_ranges.append((low, feature.high))
        self.sources = list(self._inputs)
        self._derived_source_indices: dict[Hashable, int] = {}
        self._get_edges = functools.cache(self._compute_edges)

        self._comparisons: dict[ComparisonKey, _IntegerComparison] = {}
        for factors in usage.comparisons:
            if len(factors) > 1:
                self._comparisons |= self._convert_product_comparisons(factors, usage)
                continue
            (index,) = factors
            for key, outcome in thresholds[index].outcomes.items():
                self._comparisons[key] = self._convert_feature_comparison(index, outcome)

    def convert_tree(self, expr: ast.Expr, path_ranges: PathRanges | None = None) -> Tree:
        """Return `expr` as a `Tree`, without the branches that no in-range input can reach."""
        if not isinstance(expr, ast.IfExpr):
            return float(expr.value) if isinstance(expr, ast.NumVal) else expr.value
        path_ranges = path_ranges or {}
        test, if_true, if_false = normalize_condition(expr)
        key = (id(test.left), test.op.value, float(test.right.value))
        source, threshold, is_true_below = self._comparisons[key]
        left_expr, right_expr = (if_true, if_false) if is_true_below else (if_false, if_true)
        low, high = path_ranges.get(source) or self._source_ranges[source]
        if threshold < low:
            return self.convert_tree(right_expr, path_ranges)
        if threshold >= high:
            return self.convert_tree(left_expr, path_ranges)
        left = self.convert_tree(left_expr, {**path_ranges, source: (low, threshold)})
        right = self.convert_tree(right_expr, {**path_ranges, source: (threshold + 1, high)})
        return make_split(source, threshold, left, right)

    def convert_tables(self, terms: Sequence[tuple[ast.Expr, float]]) -> list[Tree]:
        """Return a weighted sum of encoder outputs as one search tree per feature."""
        terms_by_feature = defaultdict(list)
        for table, weight in terms:
            terms_by_feature[find_operand_features(table)[0]].append((table, weight))
        trees = []
        for index, feature_terms in terms_by_feature.items():
            upper_ends, values = self._list_intervals(index)
            sums = np.nan_to_num(
                sum(evaluate_operand(table, values) * weight for table, weight in feature_terms)
            )
            change_indices = np.flatnonzero(np.diff(sums))
            leaves = sums[[*change_indices, -1]].tolist()
            trees.append(build_search_tree(index, upper_ends[change_indices].tolist(), leaves))
        return trees

    def _list_intervals(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """List the intervals between a feature's thresholds that contain at least one integer.

        Return the largest integer of each, and an estimator input that lies in each.
        """
        feature = self._quantizer.features[index]
        thresholds = self._thresholds[index]
        all_ends = [feature.low - 1, *self._get_edges(index).values(), feature.high]
        all_ends_in_range = np.clip(all_ends, feature.low - 1, feature.high)
        distinct_ends, first_indices = np.unique(all_ends_in_range, return_index=True)
        upper_ends = distinct_ends[1:]
        keys = np.append(thresholds.keys, INFINITY_KEY)[first_indices[1:] - 1]
        values = thresholds.resolver.resolve_keys(keys)
        if feature.has_missing_sentinel:
            upper_ends = np.append(MISSING, upper_ends)
            values = np.append(np.nan, values).astype(values.dtype)
        return upper_ends, values

    def _compute_edges(self, index: int) -> dict[int, int]:
        """Map the float32 key of each threshold on a feature to its integer threshold (edge)."""
        keys = self._thresholds[index].keys
        edges = self._quantizer.find_integer_thresholds(index, keys)
        return dict(zip(keys.tolist(), edges.tolist(), strict=True))

    def _convert_feature_comparison(self, index: int, outcome: Outcome) -> _IntegerComparison:
        feature = self._quantizer.features[index]
        edges_by_key = self._get_edges(index)
        edges = [edges_by_key[key] for key in outcome.transitions]
        if len(edges) > 1:  # two transitions between adjacent integers cancel
            edges = [edge for edge, count in Counter(edges).items() if count % 2]
        initial_result = outcome.initial_result
        if edges and edges[0] < feature.low:
            initial_result = not initial_result
        edges = [edge for edge in edges if feature.low <= edge < feature.high]
        if feature.has_missing_sentinel and outcome.nan_result != initial_result:
            initial_result = outcome.nan_result
            edges.insert(0, MISSING)

        if not edges:
            return _IntegerComparison(index, feature.high, initial_result)
        if len(edges) == 1:
            return _IntegerComparison(index, edges[0], initial_result)
        if len(edges) <= 2 * _MAX_REPLACEMENTS:
            comparison = self._convert_with_replacements(index, edges, initial_result)
            if comparison:
                return comparison
        build_step = functools.partial(self._build_parity_flag, index, edges)
        source = self._register_source((index, tuple(edges)), build_step)
        return _IntegerComparison(source, 0, initial_result)

    def _convert_with_replacements(
        self, index: int, edges: list[int], initial_result: bool
    ) -> _IntegerComparison | None:
        """Reduce a comparison with several transitions to one, by replacing isolated values.

        An isolated value, such as NaN or one category, is moved to the end of the range that has
        the same result. Many splits can share the derived source. Return None if that would take
        more than `_MAX_REPLACEMENTS`.
        """
        feature = self._quantizer.features[index]
        low, high = self._source_ranges[index]
        edges = list(edges)
        isolated_results: dict[int, bool] = {}
        while len(edges) > 1:
            boundaries = [low - 1, *edges, high]
            interval_lengths = np.diff(boundaries).tolist()
            if min(interval_lengths) != 1 or len(isolated_results) == _MAX_REPLACEMENTS:
                return None
            interval = interval_lengths.index(1)
            is_inverted = interval % 2 == 1
            isolated_results[boundaries[interval + 1]] = initial_result != is_inverted
            if interval == 0:
                initial_result = not initial_result
            del edges[max(0, interval - 1) : interval + 1]
        replacements = tuple(
            (value, MISSING if result == initial_result else MISSING_ABOVE)
            for value, result in isolated_results.items()
        )

        def build_step() -> Step:
            step = self._inputs[index]
            # An out-of-range value must behave like the nearest end, even if that is replaced.
            if not edges or feature.low in isolated_results or feature.high in isolated_results:
                step = Step("clamp", (step,), (low, high))
            for replacement in replacements:
                step = Step("replace", (step,), replacement)
            return step

        source = self._register_source((index, replacements, not edges), build_step)
        return _IntegerComparison(source, edges[0] if edges else high, initial_result)

    def _build_parity_flag(self, index: int, edges: list[int]) -> Step:
        """Return a step for the number of `edges` below the feature, modulo 2.

        This implements a split on a set of categories.
        """
        feature = self._quantizer.features[index]
        in_range_edges = [
            edge for edge in self._get_edges(index).values() if feature.low <= edge < feature.high
        ]
        low = min(in_range_edges)
        high = max(in_range_edges) + 1
        if high - low > _MAX_LOOKUP_LENGTH:
            flags = [interval % 2 for interval in range(len(edges) + 1)]
            return Step("forest", (self._inputs[index],), (build_search_tree(0, edges, flags),))

        def build_table_index() -> Step:
            """Return 0 for NaN, and otherwise the position in `low..high`, counting from 1."""
            step = Step("clamp", (self._inputs[index],), (low, high)) + (1 - low)
            if feature.has_missing_sentinel:
                return step * self.presence_flags[index]
            return step

        table = [bisect.bisect_left(edges, value) % 2 for value in (MISSING, *range(low, high + 1))]
        source = self._register_source((index, "table index"), build_table_index)
        return build_lookup(table, self.sources[source])

    def _convert_product_comparisons(
        self, factors: tuple[int, ...], usage: FeatureUsage
    ) -> dict[ComparisonKey, _IntegerComparison]:
        """Convert every comparison on the product of the features `factors`."""
        product = self.clamped_inputs[factors[0]]
        for index in factors[1:]:
            product *= self.clamped_inputs[index]
        source = self._register_source(factors, lambda: product)
        scale = math.prod(self._quantizer.features[index].scale for index in factors)

        def dequantize(integers: np.ndarray) -> np.ndarray:
            return (integers / scale).astype(self._quantizer.rows.dtype)

        finder = TransitionFinder(product.low, product.high, dequantize)
        comparisons = {}
        for key, outcome in usage.find_outcomes(factors, finder).items():
            if len(outcome.transitions) > 1:
                names = [self._quantizer.features[index].name for index in factors]
                raise InputError(
                    f"the product of the features {names} cannot be exported: the model treats "
                    "one of its values as missing"
                )
            threshold = outcome.transitions[0] if outcome.transitions else product.high
            comparisons[key] = _IntegerComparison(source, threshold, outcome.initial_result)
        return comparisons

    def _register_source(self, key: Hashable, build_step: Callable[[], Step]) -> int:
        """Return the index of the derived source `key`, building it on first use."""
        if key not in self._derived_source_indices:
            step = build_step()
            self._derived_source_indices[key] = len(self.sources)
            self.sources.append(step)
            self._source_ranges.append((step.low, step.high))
        return self._derived_source_indices[key]
