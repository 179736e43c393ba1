"""Assemble scikit-learn's trees, forests and gradient boosting models."""

from collections.abc import Sequence
from itertools import chain, compress
from typing import Any

import numpy as np
from m2cgen import ast
from m2cgen.assemblers import TreeModelAssembler

from capnoguard.codegen.assemblers.encoders import assemble_encoder
from capnoguard.codegen.assemblers.identification import get_class_name, make_unsupported_error
from capnoguard.codegen.floats import to_float32
from capnoguard.codegen.limits import MAX_DEPTH, MAX_SPLITS, MAX_TREES, check_limit
from capnoguard.codegen.nodes import (
    ColumnRef,
    RoundedExpr,
    VectorLeaf,
    average_exprs,
    build_membership_test,
    build_softmax,
    build_split,
    scale_expr,
    split_components,
    sum_exprs,
)

# The values of a tree's `split_kind`, from scikit-learn 1.10.
_NUMERIC_SPLIT, _BITSET_SPLIT, _HASH_SPLIT = range(3)
_IDENTITY_LINK_LOSSES = ("squared_error", "absolute_error", "huber", "quantile")


class _TreeAssembler(TreeModelAssembler):
    """Extends m2cgen's assembler with categorical splits and the branch for NaN.

    With two classes, a leaf holds only the probability of the second.
    """

    def __init__(self, model: Any, inputs: Sequence[ast.Expr]) -> None:
        super().__init__(model)
        tree = self._tree
        self._inputs = inputs
        self._node_values = tree.value[:, 0]
        if self._is_vector_output:
            self._node_values = self._node_values / self._node_values.sum(axis=1, keepdims=True)
        # Lists are much faster than arrays to index one item at a time.
        self._feature_indices = tree.feature.tolist()
        self._thresholds = tree.threshold.tolist()
        self._left_children = tree.children_left.tolist()
        self._right_children = tree.children_right.tolist()
        self._nan_goes_left = tree.missing_go_to_left.tolist()
        self._split_kinds = getattr(tree, "split_kind", np.zeros(tree.node_count, int)).tolist()

    def _assemble_leaf(self, node_id: int) -> ast.Expr:
        values = self._node_values[node_id]
        if len(values) <= 2:
            return ast.NumVal(values[-1])
        return VectorLeaf(tuple(values.tolist()))

    def _assemble_branch(self, node_id: int) -> ast.Expr:
        operand = self._inputs[self._feature_indices[node_id]]
        left = self._assemble_node(self._left_children[node_id])
        right = self._assemble_node(self._right_children[node_id])
        nan_goes_left = bool(self._nan_goes_left[node_id])
        if self._split_kinds[node_id] == _NUMERIC_SPLIT:
            return build_split(operand, self._thresholds[node_id], left, right, nan_goes_left)
        test = build_membership_test(operand, self._list_left_categories(node_id), nan_goes_left)
        return ast.IfExpr(test, left, right)

    def _list_left_categories(self, node_id: int) -> list[int]:
        split_kind = self._split_kinds[node_id]
        bitset = self._tree._left_cat_bitset[node_id]
        if split_kind == _BITSET_SPLIT:
            return _list_set_bits(bitset)
        if split_kind != _HASH_SPLIT:
            raise make_unsupported_error(self.model, f"split_kind={split_kind} is not supported")
        from sklearn.tree._utils import _py_mix_uint32

        seed = int(bitset[0])
        category_count = self._tree._n_categories[self._feature_indices[node_id]]
        return [code for code in range(category_count) if _py_mix_uint32(seed ^ code) & 1]


def assemble_forest(model: Any, inputs: Sequence[ast.Expr]) -> list[ast.Expr]:
    """Return the outputs of a forest or a single tree.

    m2cgen's forest assembler is not used: it divides by `n_estimators`, which is wrong if trees
    have been removed.
    """
    if getattr(model, "is_categorical_", None) is not None:
        indices = np.flatnonzero(model.is_categorical_).tolist()
        codes = assemble_encoder(model._categorical_encoder, [inputs[index] for index in indices])
        codes_by_index = dict(zip(indices, codes, strict=True))
        inputs = [codes_by_index.get(index, expr) for index, expr in enumerate(inputs)]
    average = average_exprs(_assemble_trees(getattr(model, "estimators_", [model]), inputs))
    class_count = len(getattr(model, "classes_", ()))
    return split_components(average, class_count) if class_count > 2 else [average]


def assemble_gradient_boosting(model: Any, inputs: Sequence[ast.Expr]) -> list[ast.Expr]:
    """Return the outputs of a `GradientBoostingClassifier` or `GradientBoostingRegressor`."""
    if model.init not in (None, "zero"):
        raise make_unsupported_error(
            model, f"init={get_class_name(model.init)} is not supported; use None or 'zero'"
        )
    intercepts = model._raw_predict_init(np.zeros((1, len(inputs)), np.float32))[0]
    trees = _assemble_trees(model.estimators_.ravel(), inputs)
    scaled_trees = [scale_expr(tree, model.learning_rate) for tree in trees]
    return _assemble_boosted_outputs(model, intercepts, scaled_trees)


def assemble_histogram_boosting(model: Any, inputs: Sequence[ast.Expr]) -> list[ast.Expr]:
    """Return the outputs of a `HistGradientBoostingClassifier` or its regressor."""
    predictors = list(chain.from_iterable(model._predictors))
    split_counts = [len(predictor.nodes) // 2 for predictor in predictors]
    max_depth = max(predictor.nodes["depth"].max() for predictor in predictors)
    check_forest_size(split_counts, max_depth)
    if model.is_categorical_ is not None:
        # The model encodes its categorical columns, and moves them before the others.
        categorical_inputs = list(compress(inputs, model.is_categorical_))
        numeric_inputs = list(compress(inputs, ~model.is_categorical_))
        encoder = model._preprocessor.named_transformers_["encoder"]
        inputs = assemble_encoder(encoder, categorical_inputs) + numeric_inputs
    trees = [_assemble_histogram_node(predictor, 0, inputs) for predictor in predictors]
    return _assemble_boosted_outputs(model, model._baseline_prediction.ravel(), trees)


def check_forest_size(split_counts: Sequence[int], max_depth: int) -> None:
    """Raise `InputError` if a forest exceeds a limit. `split_counts` has one item per tree."""
    check_limit(len(split_counts), MAX_TREES, "trees")
    check_limit(sum(split_counts), MAX_SPLITS, "splits")
    check_limit(max_depth, MAX_DEPTH, "levels in one tree")


def _assemble_trees(estimators: Sequence[Any], inputs: Sequence[ast.Expr]) -> list[ast.Expr]:
    trees = [estimator.tree_ for estimator in estimators]
    split_counts = [tree.node_count // 2 for tree in trees]
    check_forest_size(split_counts, max(tree.max_depth for tree in trees))
    if all(_has_default_nan_routing(tree) for tree in trees):
        for column in inputs:
            if isinstance(column, ColumnRef):
                column.has_default_nan_routing = True
    float32_inputs = [RoundedExpr(expr, to_float32) for expr in inputs]
    return [_TreeAssembler(estimator, float32_inputs).assemble() for estimator in estimators]


def _has_default_nan_routing(tree: Any) -> bool:
    """Return whether every split sends NaN to its larger child, as when fitted without NaN."""
    sample_counts = tree.n_node_samples
    is_left_larger = sample_counts[tree.children_left] > sample_counts[tree.children_right]
    is_split = tree.feature >= 0
    return bool((tree.missing_go_to_left == is_left_larger)[is_split].all())


def _assemble_histogram_node(predictor: Any, index: int, inputs: Sequence[ast.Expr]) -> ast.Expr:
    node = predictor.nodes[index]
    if node["is_leaf"]:
        return ast.NumVal(node["value"])
    operand = inputs[node["feature_idx"]]
    nan_goes_left = bool(node["missing_go_to_left"])
    left = _assemble_histogram_node(predictor, node["left"], inputs)
    right = _assemble_histogram_node(predictor, node["right"], inputs)
    if not node["is_categorical"]:
        return build_split(operand, node["num_threshold"], left, right, nan_goes_left)
    left_categories = _list_set_bits(predictor.raw_left_cat_bitsets[node["bitset_idx"]])
    return ast.IfExpr(build_membership_test(operand, left_categories, nan_goes_left), left, right)


def _list_set_bits(words: np.ndarray) -> list[int]:
    bits = np.unpackbits(np.ascontiguousarray(words).view(np.uint8), bitorder="little")
    return np.flatnonzero(bits).tolist()


def _assemble_boosted_outputs(
    model: Any, intercepts: np.ndarray, trees: Sequence[ast.Expr]
) -> list[ast.Expr]:
    """Sum the trees and apply the inverse link. Tree i belongs to output `i % len(intercepts)`."""
    margins = [
        sum_exprs([ast.NumVal(intercept), *trees[index :: len(intercepts)]])
        for index, intercept in enumerate(intercepts)
    ]
    match model.loss:
        case "log_loss" if len(margins) > 1:
            return build_softmax(margins)
        case "log_loss":
            return [ast.SigmoidExpr(margins[0])]
        case "exponential":
            return [ast.SigmoidExpr(scale_expr(margins[0], 2))]
        case "poisson" | "gamma":
            return [ast.ExpExpr(margins[0])]
        case loss if loss in _IDENTITY_LINK_LOSSES:
            return margins
    raise make_unsupported_error(model, f"loss={model.loss!r} is not supported")
