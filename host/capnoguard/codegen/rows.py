"""Convert input rows (a list, array, data frame or sparse matrix) to an array of floats."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from capnoguard.codegen.features import Feature
from capnoguard.errors import InputError

NUMERIC_DTYPE_KINDS = "biuf"  # boolean, signed, unsigned, floating-point


def is_sparse(rows: Any) -> bool:
    return hasattr(rows, "toarray")


def convert_rows(
    rows: Any,
    names: Sequence[str],
    labels: Sequence[Sequence[str]],
    unused_indices: Collection[int] = (),
) -> np.ndarray:
    """Return `rows` as a float array with one column for each of `names`.

    A string becomes its index in the column's `labels`, and a missing value NaN. A non-numeric
    column in `unused_indices` becomes 0. A float32 array stays float32, because a scaler rounds
    differently in that precision. Raise `InputError` for a wrong shape or a non-numeric value.
    """
    try:
        array = np.asarray(rows.toarray() if is_sparse(rows) else rows)
    except ValueError as error:
        raise InputError(f"rows must be a rectangular table ({error})") from error
    if array.ndim != 2 or not len(array) or array.shape[1] != len(names):
        raise InputError(
            f"rows has the shape {array.shape}; expected one or more rows of {len(names)} features"
        )
    if array.dtype == np.float32:
        return array
    if array.dtype.kind in NUMERIC_DTYPE_KINDS:
        return array.astype(float)

    if hasattr(rows, "columns"):
        cells = rows.to_numpy(object, na_value=None)
    else:
        cells = np.asarray(rows, object)
    numbers = np.zeros(array.shape)
    for index, (name, column_labels) in enumerate(zip(names, labels, strict=True)):
        column = _replace_labels(cells[:, index], column_labels)
        try:
            numbers[:, index] = np.array(column, float)
        except (TypeError, ValueError) as error:
            if index not in unused_indices:
                raise InputError(f"feature {name!r} must be numeric ({error})") from error
    return numbers


def convert_feature_rows(
    rows: Any, features: Sequence[Feature], unused_indices: Collection[int] = ()
) -> np.ndarray:
    """Convert `rows` for `features`, selecting a data frame's columns by name if it has all."""
    names = [feature.name for feature in features]
    if set(names) <= set(getattr(rows, "columns", ())):
        rows = rows[names]
    return convert_rows(rows, names, [feature.labels for feature in features], unused_indices)


def check_missing_values(rows: np.ndarray, features: Sequence[Feature]) -> None:
    """Raise `InputError` if `rows` has a NaN in a feature that has no encoding for it."""
    is_unsupported = np.isnan(rows) & [feature.missing is None for feature in features]
    if is_unsupported.any():
        row_index, column_index = np.argwhere(is_unsupported)[0]
        raise InputError(
            f"row {row_index + 1}, feature {features[column_index].name!r}: the value is missing, "
            "and the model has no branch or imputer for NaN; supply the value or remove the row"
        )


def _replace_labels(cells: np.ndarray, labels: Sequence[str]) -> list[Any]:
    """Replace each string with its index in `labels`, or with `len(labels)` if it is unknown."""
    if not labels:
        return list(cells)
    codes = {label: code for code, label in enumerate(labels)}
    return [codes.get(cell, len(labels)) if isinstance(cell, str) else cell for cell in cells]
