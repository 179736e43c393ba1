"""Assemble LightGBM models."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from m2cgen import ast
from m2cgen.assemblers import LightGBMModelAssembler

from capnoguard.codegen.assemblers.identification import make_unsupported_error
from capnoguard.codegen.assemblers.trees import check_forest_size
from capnoguard.codegen.limits import MAX_DEPTH
from capnoguard.codegen.nodes import (
    MapExpr,
    RoundedExpr,
    build_category_codes,
    build_membership_test,
    build_split,
    split_components,
)

_ZERO_THRESHOLD = float(np.float32(1e-35))  # LightGBM treats smaller magnitudes as 0
_DUMPED_INFINITY = 1e300  # dump_model writes this in place of infinity
_CLASSIFICATION_OBJECTIVES = ("binary", "multiclass")


class _Assembler(LightGBMModelAssembler):
    """Extends m2cgen's assembler with categorical splits and `zero_as_missing`."""

    def __init__(self, dump: dict[str, Any], inputs: Sequence[ast.Expr]) -> None:
        super().__init__(SimpleNamespace(booster_=SimpleNamespace(dump_model=lambda: dump)))
        self._is_classification = self.objective_name.startswith(_CLASSIFICATION_OBJECTIVES)
        self._output_size = dump["num_tree_per_iteration"]
        self._category_codes = [RoundedExpr(expr, np.trunc) for expr in inputs]
        flushed_inputs = [RoundedExpr(expr, _flush_to_zero) for expr in inputs]
        self._operands_by_missing_type: dict[str, Sequence[ast.Expr]] = {
            "NaN": flushed_inputs,
            "None": [MapExpr(expr, {}, missing=0) for expr in flushed_inputs],
            "Zero": [MapExpr(expr, {0: math.nan}) for expr in flushed_inputs],
        }

    def _assemble_tree(self, tree: dict[str, Any]) -> ast.Expr:
        if "leaf_value" in tree:
            return super()._assemble_tree(tree)
        index = tree["split_feature"]
        threshold = tree["threshold"]
        left = self._assemble_tree(tree["left_child"])
        right = self._assemble_tree(tree["right_child"])
        if tree["decision_type"] == "==":
            members = [int(code) for code in str(threshold).split("||")]
            test = build_membership_test(self._category_codes[index], members, nan_is_member=False)
            return ast.IfExpr(test, left, right)
        if threshold >= _DUMPED_INFINITY:
            threshold = math.inf
        operand = self._operands_by_missing_type[tree["missing_type"]][index]
        return build_split(operand, threshold, left, right, nan_goes_left=tree["default_left"])


def assemble_lightgbm(model: Any, inputs: Sequence[ast.Expr]) -> list[ast.Expr]:
    """Return the outputs of a LightGBM estimator or `Booster`."""
    booster = getattr(model, "booster_", model)
    dump = _dump_booster(model, booster)
    if "is_linear=1" in booster.model_to_string(num_iteration=2):
        raise make_unsupported_error(model, "linear_tree=True is not supported")
    objective = dump.get("objective", "custom")
    objective_error = make_unsupported_error(model, f"objective={objective!r} is not supported")
    if objective.startswith(("custom", "cross_entropy_lambda")) or "sqrt" in objective:
        raise objective_error
    try:
        expr = _Assembler(dump, _encode_categorical_inputs(model, booster, inputs)).assemble()
    except ValueError:
        raise objective_error from None

    if isinstance(expr, ast.SoftmaxExpr):
        outputs = split_components(expr, expr.output_size)
    elif isinstance(expr, ast.VectorVal):
        outputs = expr.exprs
    else:
        outputs = [expr]
    return outputs[1:] if len(outputs) == 2 else outputs


def count_lightgbm_classes(booster: Any) -> int:
    """Return the number of classes, or 0 for a regressor."""
    objective = booster.dump_model(num_iteration=1).get("objective", "")
    if not objective.startswith(_CLASSIFICATION_OBJECTIVES):
        return 0
    return max(2, booster.num_model_per_iteration())


def _dump_booster(model: Any, booster: Any) -> dict[str, Any]:
    """Return `booster.dump_model()`. Raise `InputError` if the trees exceed a size limit."""
    try:
        dump = booster.dump_model()
    except RecursionError:
        raise make_unsupported_error(
            model, f"a tree is deeper than the limit of {MAX_DEPTH} levels"
        ) from None
    split_counts = [tree["num_leaves"] - 1 for tree in dump["tree_info"]]
    depths = [_measure_depth(tree["tree_structure"]) for tree in dump["tree_info"]]
    check_forest_size(split_counts, max(depths, default=0))
    return dump


def _flush_to_zero(values: np.ndarray) -> np.ndarray:
    return np.where(abs(values) <= _ZERO_THRESHOLD, 0, values)


def _encode_categorical_inputs(
    model: Any, booster: Any, inputs: Sequence[ast.Expr]
) -> list[ast.Expr]:
    """Replace each pandas categorical column of `inputs` with its category code.

    LightGBM stores the categories of those columns but not their indices, which are therefore taken
    from the rows' dtypes or else from the `categorical_feature` parameter.
    """
    columns = list(inputs)
    category_lists = booster.pandas_categorical
    if not category_lists:
        return columns
    indices = [
        index for index, expr in enumerate(inputs) if getattr(expr, "dtype_categories", None)
    ]
    if len(indices) != len(category_lists):
        indices = _read_categorical_feature_parameter(booster)
    if len(indices) != len(category_lists):
        raise make_unsupported_error(
            model,
            "it does not record which columns were pandas categoricals; pass `convert` a data "
            "frame with the dtypes that it was fitted on",
        )
    for index, categories in zip(indices, category_lists, strict=True):
        columns[index] = build_category_codes(inputs[index], categories)
    return columns


def _read_categorical_feature_parameter(booster: Any) -> list[int]:
    text = booster.model_to_string(num_iteration=1)
    value = text.partition("[categorical_feature: ")[2].partition("]")[0]
    return sorted(int(token) for token in value.split(",") if token.isdigit())


def _measure_depth(tree: dict[str, Any]) -> int:
    max_depth = 0
    pending = [(tree, 0)]
    while pending:
        node, depth = pending.pop()
        max_depth = max(max_depth, depth)
        if "split_index" in node:
            pending += [(node["left_child"], depth + 1), (node["right_child"], depth + 1)]
    return max_depth
