"""Assemble XGBoost models.

m2cgen assembles each tree. The intercept, link function and best iteration are read from the fitted
booster, because m2cgen's code for them predates XGBoost 2.
"""

import itertools
import json
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from m2cgen import ast
from m2cgen.assemblers import XGBoostTreeModelAssembler

from capnoguard.codegen.assemblers.identification import make_unsupported_error
from capnoguard.codegen.assemblers.trees import check_forest_size
from capnoguard.codegen.floats import to_float32
from capnoguard.codegen.nodes import (
    MapExpr,
    RoundedExpr,
    SparseColumns,
    bind_inputs,
    build_category_codes,
    build_membership_test,
    build_softmax,
    find_column,
    scale_expr,
    sum_exprs,
)

_IDENTITY_LINK_OBJECTIVES = re.compile(
    r"reg:(squared|squaredlog|absolute|pseudohuber|quantile)error|rank:\w+"
)


class _TreeAssembler(XGBoostTreeModelAssembler):
    """Extends m2cgen's assembler with categorical splits. The base constructor is not called."""

    def __init__(self, inputs: Sequence[ast.Expr]) -> None:
        self._feature_name_to_idx: dict[str, int] = {}
        self._inputs = inputs
        self._category_codes = [RoundedExpr(expr, np.floor) for expr in inputs]

    def assemble_dump(self, dump: str) -> ast.Expr:
        """Return the expression for one tree, given its JSON dump."""
        return bind_inputs(self._assemble_tree(json.loads(dump)), self._inputs)

    def _assemble_tree(self, tree: dict[str, Any]) -> ast.Expr:
        if not isinstance(tree.get("split_condition"), list):
            return super()._assemble_tree(tree)
        code = self._category_codes[int(tree["split"].lstrip("f"))]
        nan_is_member = tree["missing"] == tree["yes"]
        return ast.IfExpr(
            build_membership_test(code, tree["split_condition"], nan_is_member),
            self._assemble_child_tree(tree, tree["yes"]),
            self._assemble_child_tree(tree, tree["no"]),
        )


def assemble_xgboost(model: Any, inputs: Sequence[ast.Expr]) -> list[ast.Expr]:
    """Return the outputs of an XGBoost estimator or `Booster`.

    As in their `predict` methods, an estimator stops at its best iteration and a `Booster` uses all
    of its trees.
    """
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if json.loads(booster.save_config())["learner"]["gradient_booster"]["name"] == "gblinear":
        raise make_unsupported_error(model, "booster='gblinear' is not supported")
    learner = json.loads(booster.save_raw("json"))["learner"]
    gradient_booster = learner["gradient_booster"]
    ensemble = gradient_booster.get("gbtree", gradient_booster)["model"]  # DART nests a gbtree
    target_count = int(learner["learner_model_param"]["num_target"])
    leaf_sizes = [int(tree["tree_param"]["size_leaf_vector"]) for tree in ensemble["trees"]]
    if target_count > 1 or max(leaf_sizes, default=1) > 1:
        raise make_unsupported_error(
            model, "it has several outputs or vector leaves; fit one model for each output"
        )

    tree_count = ensemble["iteration_indptr"][-1]
    best_iteration = booster.attr("best_iteration")
    if best_iteration is not None and model is not booster:
        tree_count = ensemble["iteration_indptr"][int(best_iteration) + 1]
    stored_categories = ensemble.get("cats", {}).get("enc")
    operands = _build_operands(model, inputs, booster.feature_types, stored_categories)
    assembler = _TreeAssembler(operands)
    trees = [assembler.assemble_dump(dump) for dump in _dump_trees(booster, tree_count)]
    dart_weights = gradient_booster.get("weight_drop") or ensemble.get("weight_drop")
    if dart_weights:
        trees = list(map(scale_expr, trees, dart_weights))
    return _apply_objective(model, learner, trees, tree_classes=ensemble["tree_info"])


def count_xgboost_classes(booster: Any) -> int:
    """Return the number of classes, or 0 for a regressor."""
    learner = json.loads(booster.save_config())["learner"]
    if learner["objective"]["name"] == "binary:logistic":
        return 2
    return int(learner["learner_model_param"]["num_class"])


def _dump_trees(booster: Any, tree_count: int) -> list[str]:
    """Return the first `tree_count` trees as JSON. Raise `InputError` if they exceed a limit."""
    booster = booster.copy()
    booster.feature_names = None  # the dump does not always escape names
    if booster.feature_types:
        # "c" is categorical and "q" quantitative. Other types change the format of the dump.
        booster.feature_types = ["c" if name == "c" else "q" for name in booster.feature_types]
    dumps = booster.get_dump(dump_format="json")[:tree_count]
    split_counts = [dump.count('"split":') for dump in dumps]
    check_forest_size(split_counts, max(map(_measure_depth, dumps), default=0))
    return dumps


def _apply_objective(
    model: Any, learner: dict[str, Any], trees: Sequence[ast.Expr], tree_classes: Sequence[int]
) -> list[ast.Expr]:
    """Sum the trees of each class with its intercept, and apply the objective's inverse link."""
    objective = learner["objective"]["name"]
    parameters = learner["learner_model_param"]
    base_scores = [float(text) for text in parameters["base_score"].strip("[]").split(",")]
    base_score = base_scores[0]

    def build_margin(intercept: float, class_index: int = 0) -> ast.Expr:
        is_selected = [tree_class == class_index for tree_class in tree_classes]
        return sum_exprs([ast.NumVal(intercept), *itertools.compress(trees, is_selected)])

    match objective:
        case "binary:logistic" | "reg:logistic":
            return [ast.SigmoidExpr(build_margin(math.log(base_score / (1 - base_score))))]
        case "multi:softprob" | "multi:softmax":
            # Older versions store one base score for all classes.
            margins = [
                build_margin(base_scores[index % len(base_scores)], index)
                for index in range(int(parameters["num_class"]))
            ]
            probabilities = build_softmax(margins)
            return probabilities[1:] if len(probabilities) == 2 else probabilities
        case "count:poisson" | "reg:gamma" | "reg:tweedie":
            return [ast.ExpExpr(build_margin(math.log(base_score)))]
        case _ if _IDENTITY_LINK_OBJECTIVES.fullmatch(objective):
            return [build_margin(base_score)]
    raise make_unsupported_error(model, f"objective={objective!r} is not supported")


def _build_operands(
    model: Any,
    inputs: Sequence[ast.Expr],
    feature_types: Sequence[str] | None,
    stored_categories: Any,
) -> list[ast.Expr]:
    """Return the values that the trees compare: float32, with category codes and NaN for missing.

    `stored_categories` has the pandas categories of each column. XGBoost stores them from 3.1.
    """
    missing_markers = {}
    if isinstance(inputs, SparseColumns):
        missing_markers[0.0] = math.nan
    marker = getattr(model, "missing", None)
    if marker is not None and not math.isnan(marker):
        missing_markers[float(to_float32(marker))] = math.nan

    operands: list[ast.Expr] = []
    for index, expr in enumerate(inputs):
        if feature_types and feature_types[index] == "c":
            if stored_categories:
                categories = _decode_categories(model, stored_categories[index])
            else:
                categories = getattr(find_column(expr), "dtype_categories", [])
            if categories:
                expr = build_category_codes(expr, categories)
        expr = RoundedExpr(expr, to_float32)
        if missing_markers:
            expr = MapExpr(expr, missing_markers)
        operands.append(expr)
    return operands


def _decode_categories(model: Any, stored: dict[str, Any]) -> list[Any]:
    """Return one column's categories. Strings are stored as concatenated bytes with offsets."""
    if "offsets" not in stored:
        return stored["values"]
    is_utf8 = "utf8_bytes" in stored  # XGBoost 3.5 has this key, and 3.2 has "values"
    data = bytes(byte % 256 for byte in stored["utf8_bytes" if is_utf8 else "values"])
    if not (is_utf8 or data.isascii()):
        raise make_unsupported_error(
            model, "XGBoost truncates category names that are not ASCII; rename them"
        )
    spans = itertools.pairwise(stored["offsets"])
    return [data[start:end].decode() for start, end in spans]


def _measure_depth(dump: str) -> int:
    split_levels = [int(level) for level in re.findall(r'"depth": (\d+)', dump)]
    return max(split_levels, default=-1) + 1
