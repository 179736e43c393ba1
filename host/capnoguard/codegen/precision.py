"""Choose the floating-point precision in which the estimator is reproduced.

A scaler rounds differently in float32 and float64, so a value that ties a split threshold can take
a different branch in each. The device receives float32. Reproducing the estimator in float32
therefore gives the correct result for every input on which the two precisions agree.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from m2cgen import ast

from capnoguard.codegen.equivalence import ReferenceFunction, predict_in_precision
from capnoguard.codegen.lowering.feature_usage import FeatureUsage
from capnoguard.codegen.lowering.operands import evaluate_operand, find_operand_features
from capnoguard.codegen.nodes import MapExpr, RoundedExpr
from capnoguard.errors import InputError

SINGLE = np.dtype(np.float32)
DOUBLE = np.dtype(np.float64)
# Rounding alone changes a prediction by less than this fraction of the largest prediction.
_RELATIVE_ROUNDING_ERROR = 4e-6
_MAX_THRESHOLDS_PER_OPERAND = 100
_MAX_VALUES_PER_SIDE = 1000
_MIDPOINT_RELATIVE_ERROR = 4 * np.finfo(float).eps
_MIN_DERIVED_FRACTION = 0.9  # the remainder allows for special thresholds, such as that for NaN


def parse_dtype(dtype: Any) -> np.dtype | None:
    """Return `dtype` as a numpy dtype. Raise `InputError` unless it is float32, float64 or None."""
    if dtype is None:
        return None
    for candidate in SINGLE, DOUBLE:
        if dtype in (candidate.name, candidate.type):
            return candidate
    raise InputError(f"dtype must be 'float32' or 'float64', not {dtype!r}")


def select_dtypes(
    reference: ReferenceFunction,
    usage: FeatureUsage,
    rows: np.ndarray,
    default_dtype: np.dtype | None,
    grids: bool,
) -> list[np.dtype]:
    """Return the precisions in which the estimator may be reproduced, in order of preference.

    `default_dtype` is the caller's own dtype of `rows`, or None if they were read from text. Raise
    `InputError` if the precision changes a prediction on `rows`, and cannot be determined.
    """
    if rows.dtype == SINGLE:
        return [SINGLE]
    if not (usage.comparisons or usage.tables):
        return [DOUBLE]
    differing_indices = _find_differing_rows(reference, rows)
    if not len(differing_indices):
        # The levels of a grid are decimals, and a category ties no threshold.
        return [DOUBLE] if grids or not usage.comparisons else [SINGLE, DOUBLE]
    for dtype in _infer_dtype(usage, rows), default_dtype:
        if dtype is not None:
            return [dtype]
    raise InputError(
        f"the estimator's predictions in float32 and float64 differ on {len(differing_indices):,} "
        f"of the {len(rows):,} rows, starting at row {differing_indices[0] + 1}, and its "
        "thresholds do not show which it was fitted in; pass --dtype float32 or --dtype float64"
    )


def _find_differing_rows(reference: ReferenceFunction, rows: np.ndarray) -> np.ndarray:
    single = predict_in_precision(reference, rows, SINGLE)
    double = predict_in_precision(reference, rows, DOUBLE)
    if np.isnan(single).all() and np.isnan(double).all():
        return np.empty(0, int)  # the conversion reports why the estimator rejects the rows
    max_difference = _RELATIVE_ROUNDING_ERROR * np.nan_to_num(np.abs(double)).max()
    is_equal = np.abs(single - double) <= max_difference  # False for NaN
    return np.flatnonzero(~is_equal.reshape(len(rows), -1).all(axis=1))


def _infer_dtype(usage: FeatureUsage, rows: np.ndarray) -> np.dtype | None:
    """Return the precision in which the model was fitted on `rows`, or None if it is uncertain.

    A threshold or category is a preprocessed training value, or the midpoint of two. A precision is
    certain if it reproduces nearly all of them exactly, including each that the other reproduces,
    and some that the other does not.
    """
    masks: dict[np.dtype, list[bool]] = {SINGLE: [], DOUBLE: []}
    for operand, thresholds in _iterate_thresholds(usage):
        (index,) = find_operand_features(operand)
        sample = thresholds[:: 1 + len(thresholds) // _MAX_THRESHOLDS_PER_OPERAND]
        for dtype, mask in masks.items():
            with np.errstate(over="ignore"):
                values = evaluate_operand(operand, rows[:, index].astype(dtype))
            values = np.unique(values[np.isfinite(values)])
            mask += [_is_midpoint(threshold, values) for threshold in sample]

    for dtype, other_dtype in (SINGLE, DOUBLE), (DOUBLE, SINGLE):
        is_derived = np.array(masks[dtype], bool)
        is_derived_by_other = np.array(masks[other_dtype], bool)
        is_superset = (is_derived >= is_derived_by_other).all()
        has_evidence = (is_derived > is_derived_by_other).any()
        if is_superset and has_evidence and is_derived.mean() >= _MIN_DERIVED_FRACTION:
            return dtype
    return None


def _iterate_thresholds(usage: FeatureUsage) -> Iterator[tuple[ast.Expr, list[float]]]:
    """Yield each single-feature operand with its finite thresholds, or with its categories."""
    operands = []
    for tables in usage.tables.values():
        operands += tables
    for factors, comparisons in usage.comparisons.items():
        if len(factors) > 1:
            continue
        for operand, _, thresholds in comparisons:
            operands.append(operand)
            yield operand, [threshold for threshold in thresholds if np.isfinite(threshold)]

    encoders = {}  # by id, because the outputs of an encoder share its first node
    for node in operands:
        while isinstance(node, MapExpr | RoundedExpr):
            if isinstance(node, MapExpr) and isinstance(node.expr, ast.FeatureRef):
                encoders[id(node)] = node
            node = node.expr
    for encoder in encoders.values():
        yield encoder.expr, list(encoder.mapping)


def _is_midpoint(threshold: float, sorted_values: np.ndarray) -> bool:
    """Return whether `threshold` is one of `sorted_values`, or the mean of two of them."""
    position = np.searchsorted(sorted_values, threshold)
    start = max(0, int(position) - _MAX_VALUES_PER_SIDE)
    values = sorted_values[start : position + _MAX_VALUES_PER_SIDE]
    reflections = 2 * threshold - values
    max_errors = _MIDPOINT_RELATIVE_ERROR * (np.abs(values) + abs(threshold))
    first_matches = np.searchsorted(values, reflections - max_errors, "left")
    last_matches = np.searchsorted(values, reflections + max_errors, "right")
    return bool((first_matches < last_matches).any())
