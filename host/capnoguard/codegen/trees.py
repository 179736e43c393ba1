"""Decision trees with integer thresholds: construction, serialization and batch evaluation."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np


class Split(NamedTuple):
    """An internal node: `left` if the value of `source` is at most `threshold`, else `right`.

    `source` is an index into the values that the forest compares.
    """

    source: int
    threshold: int
    left: "Tree"
    right: "Tree"


# A number, or a tuple of one number per class. Floats during lowering, and integers in a program.
Leaf: TypeAlias = Any
Tree: TypeAlias = Split | Leaf

_TRAVERSALS_PER_BATCH = 1 << 15  # keeps the working arrays in the processor's cache
_LEVELS_PER_COMPACTION = 3
_UNREACHABLE_THRESHOLD = 1 << 62


def make_split(source: int, threshold: int, left: Tree, right: Tree) -> Tree:
    """Return a `Split`, or just `left` if both children are equal."""
    return left if left == right else Split(source, threshold, left, right)


def build_search_tree(source: int, thresholds: Sequence[int], leaves: Sequence[Leaf]) -> Tree:
    """Return a balanced tree that gives `leaves[i]` for a value above exactly i `thresholds`."""
    if not thresholds:
        return leaves[0]
    middle = len(thresholds) // 2
    left = build_search_tree(source, thresholds[:middle], leaves[: middle + 1])
    right = build_search_tree(source, thresholds[middle + 1 :], leaves[middle + 1 :])
    return Split(source, thresholds[middle], left, right)


def iterate_preorder(tree: Tree) -> Iterator[Tree]:
    pending = [tree]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, Split):
            pending += (node.right, node.left)


def list_splits(trees: Sequence[Tree]) -> list[Split]:
    """Return the internal nodes of all `trees`, in preorder."""
    splits = []
    for tree in trees:
        splits += [node for node in iterate_preorder(tree) if isinstance(node, Split)]
    return splits


def list_leaves(tree: Tree) -> list[Leaf]:
    """Return the leaves of `tree`, from left to right."""
    return [node for node in iterate_preorder(tree) if not isinstance(node, Split)]


def measure_depth(tree: Tree) -> int:
    """Return the number of splits on the longest path."""
    if not isinstance(tree, Split):
        return 0
    return 1 + max(measure_depth(tree.left), measure_depth(tree.right))


def map_tree(
    tree: Tree, map_leaf: Callable[[Leaf], Leaf], map_source: Callable[[int], int] = int
) -> Tree:
    """Return a copy of `tree` with its leaves and sources mapped, merging equal children."""
    if not isinstance(tree, Split):
        return map_leaf(tree)
    left = map_tree(tree.left, map_leaf, map_source)
    right = map_tree(tree.right, map_leaf, map_source)
    return make_split(map_source(tree.source), tree.threshold, left, right)


def format_tree(tree: Tree) -> str:
    """Serialize `tree` in preorder: `source:threshold` for a split, `1` or `1,2,3` for a leaf."""
    tokens = []
    for node in iterate_preorder(tree):
        if isinstance(node, Split):
            tokens.append(f"{node.source}:{node.threshold}")
        elif isinstance(node, tuple):
            tokens.append(",".join(map(str, node)))
        else:
            tokens.append(str(node))
    return " ".join(tokens)


def parse_tree(text: str) -> Tree:
    """Parse the output of `format_tree`."""
    stack: list[Tree] = []
    for token in reversed(text.split()):
        if ":" in token:
            source, threshold = token.split(":")
            stack.append(Split(int(source), int(threshold), left=stack.pop(), right=stack.pop()))
        elif "," in token:
            stack.append(tuple(map(int, token.split(","))))
        else:
            stack.append(int(token))
    (tree,) = stack
    return tree


def evaluate_forest(trees: Sequence[Tree], source_values: np.ndarray) -> np.ndarray:
    """Return for each input row the sum of the leaves that it reaches in `trees`.

    `source_values` has the shape (source count, row count).
    """
    source_count, row_count = source_values.shape
    flat_values = source_values.T.ravel()
    leaf_shape = np.shape(list_leaves(trees[0])[0])
    totals = np.zeros((row_count, *leaf_shape), np.int64)
    rows_per_batch = min(row_count, _TRAVERSALS_PER_BATCH) or 1
    trees_per_batch = _TRAVERSALS_PER_BATCH // rows_per_batch
    for first_tree in range(0, len(trees), trees_per_batch):
        forest = _ArrayForest(trees[first_tree : first_tree + trees_per_batch])
        for start in range(0, row_count, rows_per_batch):
            stop = min(start + rows_per_batch, row_count)
            row_offsets = np.arange(start, stop) * source_count
            totals[start:stop] += forest.sum_leaves(flat_values, row_offsets)
    return totals


class _ArrayForest:
    """Trees stored as arrays, for vectorized traversal.

    Nodes are in breadth-first order, so node i is the root of tree i, and a right child directly
    follows its sibling. A leaf is its own left child, with a threshold that no value exceeds.
    """

    def __init__(self, trees: Sequence[Tree]) -> None:
        self._tree_count = len(trees)
        placeholder_leaf = list_leaves(trees[0])[0]
        nodes = list(trees)
        records = []
        leaves = []
        for index, node in enumerate(nodes):  # `nodes` grows during the loop
            if isinstance(node, Split):
                records.append((node.source, node.threshold, len(nodes)))
                leaves.append(placeholder_leaf)
                nodes += (node.left, node.right)
            else:
                records.append((0, _UNREACHABLE_THRESHOLD, index))
                leaves.append(node)
        self._sources, self._thresholds, self._left_children = np.array(records, np.int64).T.copy()
        self._leaves = np.array(leaves, np.int64)

    def sum_leaves(self, flat_values: np.ndarray, row_offsets: np.ndarray) -> np.ndarray:
        """Traverse every tree for the rows that start at `row_offsets` in `flat_values`."""
        nodes = np.repeat(np.arange(self._tree_count), len(row_offsets))
        offsets = np.tile(row_offsets, self._tree_count)
        final_nodes = nodes.copy()
        active_indices = np.arange(len(nodes))
        while len(active_indices):
            # A leaf leads to itself, so finished traversals need not be removed at every level.
            for _ in range(_LEVELS_PER_COMPACTION):
                goes_right = flat_values[offsets + self._sources[nodes]] > self._thresholds[nodes]
                nodes = self._left_children[nodes] + goes_right
            final_nodes[active_indices] = nodes
            unfinished = np.flatnonzero(self._left_children[nodes] != nodes)
            nodes = nodes[unfinished]
            offsets = offsets[unfinished]
            active_indices = active_indices[unfinished]
        return self._leaves[final_nodes.reshape(self._tree_count, -1)].sum(axis=0)
