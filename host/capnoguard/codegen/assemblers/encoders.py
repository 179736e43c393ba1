"""Assemble the pipeline steps that substitute values: imputers and categorical encoders."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from m2cgen import ast

from capnoguard.codegen.limits import MAX_CATEGORIES, check_limit
from capnoguard.codegen.nodes import MapExpr, encode_category, find_column
from capnoguard.codegen.rows import NUMERIC_DTYPE_KINDS, is_sparse


def assemble_imputer(imputer: Any, inputs: Sequence[ast.Expr]) -> list[ast.Expr]:
    """Return the output columns of a `SimpleImputer`, followed by any indicator columns."""
    marker = imputer.missing_values
    outputs = []
    for expr, statistic in zip(inputs, imputer.statistics_, strict=True):
        fill_value = encode_category(expr, statistic)
        if not math.isnan(fill_value):  # the imputer drops a column that had no values
            outputs.append(_replace_missing(expr, marker, fill_value, default=None))
    if imputer.add_indicator:
        for index in imputer.indicator_.features_:
            outputs.append(_replace_missing(inputs[index], marker, 1, default=0))
    return outputs


def assemble_encoder(encoder: Any, inputs: Sequence[ast.Expr]) -> list[ast.Expr]:
    """Return the output columns of a `OneHotEncoder` or `OrdinalEncoder`.

    The encoder is run on each category, which reproduces its handling of dropped, infrequent and
    unknown categories.
    """
    output_counts = getattr(encoder, "_n_features_outs", [1] * len(inputs))
    outputs: list[ast.Expr] = []
    for index, (expr, fitted_categories) in enumerate(
        zip(inputs, encoder.categories_, strict=True)
    ):
        check_limit(len(fitted_categories), MAX_CATEGORIES, "categories in one feature")
        all_categories = fitted_categories.tolist()
        categories = [value for value in all_categories if not _is_none_or_nan(value)]
        missing_value = None if None in all_categories else math.nan
        known_rows = _run_encoder(encoder, index, categories)
        unknown_row = _run_encoder(encoder, index, [_make_unknown_category(categories)])
        missing_row = _run_encoder(encoder, index, [missing_value])

        codes = {encode_category(expr, category): code for code, category in enumerate(categories)}
        column = find_column(expr)
        if column and missing_value is None:
            column.missing_label = None
        if column and unknown_row is None:
            column.allowed_values = list(codes)

        # The table has a row for each category, then one for unknown and one for missing values.
        zero_row = np.zeros((1, sum(output_counts)))
        blocks = [known_rows, unknown_row, missing_row]
        table = np.vstack([zero_row if block is None else block for block in blocks])
        table_row = MapExpr(expr, codes, default=len(categories), missing=len(categories) + 1)
        first_output = len(outputs)
        for values in table.T[first_output : first_output + output_counts[index]]:
            nonzero_values = {int(row): values[row] for row in np.flatnonzero(values)}
            outputs.append(MapExpr(table_row, nonzero_values, default=0))
    return outputs


def _is_none_or_nan(value: Any) -> bool:
    return value is None or value != value


def _replace_missing(
    expr: ast.Expr, marker: Any, replacement: float, default: float | None
) -> ast.Expr:
    """Map `marker` to `replacement`, and other values to `default` unless that is None."""
    # Any marker of another type, such as None or pandas' NA, is equivalent to NaN.
    if isinstance(marker, str | int | float | np.number) and not _is_none_or_nan(marker):
        return MapExpr(expr, {encode_category(expr, marker): replacement}, default)
    column = find_column(expr)
    if column and not column.can_be_missing:
        return expr if default is None else ast.NumVal(default)
    if column and marker is None:
        column.missing_label = None
    return MapExpr(expr, {}, default, missing=replacement)


def _make_unknown_category(categories: Sequence[Any]) -> Any:
    """Return a value of the same type as `categories` that is not among them."""
    if any(isinstance(category, str) for category in categories):
        return "".join(map(str, categories)) + "?"
    return max(categories, default=0) + 1


def _run_encoder(encoder: Any, column_index: int, values: Sequence[Any]) -> np.ndarray | None:
    """Return the encoder's output rows for `values` in one column; None if it rejects them."""
    if not values:
        return None
    valid_row = [categories[0] for categories in encoder.categories_]
    rows = np.array([valid_row] * len(values), object)
    rows[:, column_index] = values
    is_numeric = all(array.dtype.kind in NUMERIC_DTYPE_KINDS for array in encoder.categories_)
    try:
        with warnings.catch_warnings(action="ignore"):
            output = encoder.transform(rows.astype(float) if is_numeric else rows)
    except ValueError:
        return None
    return np.asarray(output.toarray() if is_sparse(output) else output, float)
