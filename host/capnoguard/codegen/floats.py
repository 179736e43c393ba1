"""Map float32 values to integer keys with the same order. The generated C compares these keys."""

from typing import Any

import numpy as np

INFINITY_KEY = 0x7F800000
_SIGN_BIT = 1 << 31


def to_float32(values: Any) -> np.ndarray:
    """Convert `values` to a float32 array. A value that overflows becomes infinity."""
    with np.errstate(over="ignore", under="ignore"):
        return np.asarray(values).astype(np.float32)


def floats_to_keys(values: Any) -> np.ndarray:
    """Return the key of each value. Adjacent floats have adjacent keys; 0.0 and -0.0 have key 0."""
    bits = to_float32(values).view(np.int32).astype(np.int64)
    return np.where(bits < 0, -(bits & (_SIGN_BIT - 1)), bits)


def keys_to_floats(keys: Any) -> np.ndarray:
    """Return the float32 value of each key."""
    keys = np.asarray(keys, np.int64)
    bits = np.where(keys < 0, _SIGN_BIT - keys, keys)
    return bits.astype(np.uint32).view(np.float32)


def find_rounding_limits(keys: np.ndarray, direction: int) -> np.ndarray:
    """Return the lowest (`direction` -1) or highest (1) float64 that rounds to each key."""
    values = keys_to_floats(keys).astype(float)
    neighbors = keys_to_floats(np.clip(keys + direction, -INFINITY_KEY, INFINITY_KEY))
    midpoints = (values + neighbors) / 2
    return np.where(np.isfinite(midpoints), np.nextafter(midpoints, values), values)


def look_up_sorted(
    keys: np.ndarray, table_keys: np.ndarray, table_values: np.ndarray, defaults: np.ndarray
) -> np.ndarray:
    """Look up each of `keys` in a table, using its item of `defaults` if it is absent.

    `table_keys` must be sorted. The result has the dtype of `defaults`.
    """
    if not len(table_keys):
        return defaults
    indices = np.minimum(np.searchsorted(table_keys, keys), len(table_keys) - 1)
    is_found = table_keys[indices] == keys
    return np.where(is_found, table_values[indices], defaults).astype(defaults.dtype)
