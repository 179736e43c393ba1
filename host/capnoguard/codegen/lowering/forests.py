"""Lower a weighted sum of trees to one forest step, with the fewest leaf bits that suffice."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from capnoguard.codegen.limits import MAX_PROBABILITY_SCALE
from capnoguard.codegen.lowering.arithmetic import FixedPoint, floor_power_of_two
from capnoguard.codegen.lowering.comparisons import TreeConverter
from capnoguard.codegen.lowering.feature_usage import has_float32_leaves
from capnoguard.codegen.lowering.linear_combination import LinearCombination
from capnoguard.codegen.program import Step, sum_steps
from capnoguard.codegen.trees import Leaf, Split, Tree, list_leaves, list_splits, map_tree

_MAX_FOREST_SUM = 1 << 28
_FLOAT32_EPSILON = 2**-23


def lower_forest(
    converter: TreeConverter,
    combination: LinearCombination,
    constant: float,
    tolerance: float,
    needs_binary_scale: bool,
) -> list[FixedPoint]:
    """Return `constant` plus the sum of the trees and tables of `combination`.

    The result has one item, or one per class if the leaves are vectors.
    """
    trees = [(converter.convert_tree(expr), weight) for expr, weight in combination.trees]
    trees += [(tree, 1.0) for tree in converter.convert_tables(combination.tables)]
    leaf_arrays = [np.array(list_leaves(tree)) * weight for tree, weight in trees]
    magnitude = abs(constant) + sum(float(np.abs(leaves).max()) for leaves in leaf_arrays)

    # Each leaf is stored relative to its tree's minimum, which needs fewer bits.
    minimums = [float(leaves.min()) for leaves in leaf_arrays]
    relative_leaves = [leaves - low for leaves, low in zip(leaf_arrays, minimums, strict=True)]
    constant += sum(minimums)
    first_weight = 1 if needs_binary_scale else abs(trees[0][1])
    scales = _list_candidate_scales(first_weight, magnitude)
    scale, error = _select_scale(scales, relative_leaves, constant, tolerance)
    if any(has_float32_leaves(expr) for expr, _ in combination.trees):
        error += math.sqrt(len(trees) + 1) * magnitude * _FLOAT32_EPSILON  # XGBoost sums in float32

    # A tree that has been pruned to a single leaf is added to the constant.
    vector_shape = leaf_arrays[0].shape[1:]
    offsets = np.full(vector_shape or 1, round(constant * scale))
    integer_trees = []
    for (tree, weight), minimum in zip(trees, minimums, strict=True):
        integer_tree = map_tree(tree, functools.partial(_quantize_leaf, weight, minimum, scale))
        if isinstance(integer_tree, Split):
            integer_trees.append(integer_tree)
        else:
            offsets += integer_tree

    sums: list[Step | int] = [0] * len(offsets)
    if integer_trees:
        forest = _build_forest_step(integer_trees, converter.sources)
        sums = [forest]
        if vector_shape:
            sums = [Step("part", (forest,), (index,)) for index in range(len(offsets))]
    return [
        FixedPoint(sum_steps([tree_sum, offset]), scale, error)
        for tree_sum, offset in zip(sums, offsets.tolist(), strict=True)
    ]


def _list_candidate_scales(tree_weight: float, magnitude: float) -> list[float]:
    """Return the scales to try, in order.

    For an average of n trees they start with n, 3n, 7n, so that a pure leaf (probability 0 or 1)
    is exact in one bit. Powers of two follow.
    """
    scales: list[float] = []
    tree_count = round(1 / tree_weight) if tree_weight else 0
    if tree_count > 1:
        multiples = [tree_count * (2**bits - 1) for bits in range(1, 21)]
        scales += [scale for scale in multiples if scale <= MAX_PROBABILITY_SCALE]
    scales += [2**bits for bits in range(61)]
    max_scale = floor_power_of_two(_MAX_FOREST_SUM / (magnitude or 1))
    return [scale for scale in scales if scale < max_scale] + [max_scale]


def _select_scale(
    scales: Sequence[float], leaf_arrays: Sequence[np.ndarray], constant: float, tolerance: float
) -> tuple[float, float]:
    """Return the first of `scales` that meets `tolerance`, or else the last, and its error."""
    leaves = np.concatenate(leaf_arrays)
    tree_starts = np.cumsum([0, *map(len, leaf_arrays[:-1])])
    for scale in scales:
        leaf_errors = np.abs(leaves * scale - np.rint(leaves * scale))
        tree_errors = np.maximum.reduceat(leaf_errors, tree_starts)
        constant_error = abs(constant * scale - round(constant * scale))
        error = float(tree_errors.sum(axis=0).max() + constant_error) / scale
        if error <= tolerance:
            break
    return scale, error


def _build_forest_step(trees: Sequence[Tree], sources: Sequence[Step]) -> Step:
    """Return a forest step whose operands are only the `sources` that `trees` use."""
    used_sources = sorted({split.source for split in list_splits(trees)})
    new_indices = {source: index for index, source in enumerate(used_sources)}
    renumbered_trees = tuple(
        map_tree(tree, map_leaf=lambda leaf: leaf, map_source=new_indices.__getitem__)
        for tree in trees
    )
    return Step("forest", tuple(sources[source] for source in used_sources), renumbered_trees)


def _quantize_leaf(weight: float, minimum: float, scale: float, leaf: Leaf) -> Leaf:
    if isinstance(leaf, tuple):
        return tuple(round((value * weight - minimum) * scale) for value in leaf)
    return round((leaf * weight - minimum) * scale)
