"""The correspondence between the device's integers and the estimator's input values."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from capnoguard.codegen.features import MAX_LOG_ERROR, MISSING, Feature, encode_rows
from capnoguard.codegen.floats import floats_to_keys, keys_to_floats, look_up_sorted, to_float32
from capnoguard.codegen.rows import check_missing_values

# A value further than this fraction of a quantization step from its level loses information.
_MAX_LOSSLESS_STEP_FRACTION = 0.01
_MAX_ROUNDING_STEPS = 0.501
_FLOAT32_RELATIVE_ERROR = 2.0**-24


class FloatResolver:
    """Maps each float32 value of one column to the estimator input that it represents.

    The device receives float32, but the estimator may have been fitted on float64. That matters if
    a threshold equals a data value: 0.3, 3 * 0.1 and float32(0.3) can take different branches. A
    float32 value represents the first of these that rounds to it:

    1. a value in the training rows;
    2. a multiple of `1 / decimal_scale`;
    3. a tie break, if a threshold lies among the float64 values that round to it. That is one of
       those values that takes the same branch as in float32, so that every input on which the two
       precisions agree takes the correct branch;
    4. itself.
    """

    def __init__(self, column: np.ndarray, decimal_scale: float | None) -> None:
        self._decimal_scale = decimal_scale
        self.dtype = column.dtype
        self._training_values = _index_by_key(column[np.isfinite(column)])
        self._tie_breaks = _index_by_key(np.empty(0))

    def set_tie_breaks(self, values: np.ndarray) -> None:
        self._tie_breaks = _index_by_key(values)

    def resolve_keys(self, keys: np.ndarray) -> np.ndarray:
        """Return the estimator input for each float32 key."""
        floats = keys_to_floats(keys).astype(self.dtype)
        values = look_up_sorted(keys, *self._tie_breaks, defaults=floats)
        if self._decimal_scale:
            decimals = np.rint(floats.astype(float) * self._decimal_scale) / self._decimal_scale
            values = np.where(to_float32(decimals) == floats, decimals, values).astype(self.dtype)
        return look_up_sorted(keys, *self._training_values, defaults=values)


def _index_by_key(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted, distinct float32 keys of `values`, and the first value with each."""
    keys, first_indices = np.unique(floats_to_keys(values), return_index=True)
    return keys, values[first_indices]


class Quantizer:
    """A choice of features, applied to the training rows.

    Attributes:
        integers: The encoded training rows.
        rows: The training rows as the device can represent them: resolved from float32 where a
            feature has thresholds, and clamped where the bound does not cover out-of-range values.
        is_lossy: For each feature, whether the rows are finer than its quantization step although
            the bound does not cover such values.
    """

    def __init__(
        self, features: Sequence[Feature], rows: np.ndarray, resolvers: Sequence[FloatResolver]
    ) -> None:
        check_missing_values(rows, features)
        self.features = tuple(features)
        self.integers = encode_rows(features, rows)
        self.rows = rows.copy()
        self.is_lossy = np.zeros(len(features), bool)
        self._resolvers = resolvers
        for index, (feature, column) in enumerate(zip(features, self.rows.T, strict=True)):
            is_present = ~np.isnan(column)
            if feature.cuts:
                keys = floats_to_keys(column[is_present])
                column[is_present] = resolvers[index].resolve_keys(keys)
            levels = feature.dequantize(self.integers[:, index])
            if not feature.covers_beyond:
                unclamped = feature.quantize(column)
                is_out_of_range = (unclamped < feature.low) | (unclamped > feature.high)
                column[:] = np.where(is_out_of_range, levels, column)
                column[~is_present] = np.nan
            if not feature.covers_between:
                error_steps = np.abs(column - levels) * feature.scale
                self.is_lossy[index] = (error_steps > _MAX_LOSSLESS_STEP_FRACTION).any()

    @cached_property
    def training_range(self) -> tuple[np.ndarray, np.ndarray]:
        """The minimum and maximum integer of each feature in the training rows, ignoring NaN."""
        integers = np.ma.masked_array(self.integers, np.isnan(self.rows))
        lows = [feature.low for feature in self.features]
        return integers.min(axis=0).filled(lows), integers.max(axis=0).filled(lows)

    def compute_quantization_error(self, index: int) -> float:
        """Return the largest distance of a covered value from its level, after any curve."""
        feature = self.features[index]
        if not (feature.covers_between or self.is_lossy[index]):
            errors = np.abs(self.rows[:, index] - feature.dequantize(self.integers[:, index]))
            return float(np.nanmax(errors, initial=0))
        if feature.curve:
            return 0.5 / feature.scale + MAX_LOG_ERROR

        # `encode` moves an integer to the correct side of each threshold.
        adjustments = feature.quantize(to_float32(feature.cuts)) - feature.integer_thresholds
        max_adjustment = np.abs(adjustments).max(initial=-1) + 1
        error_steps = _MAX_ROUNDING_STEPS + max_adjustment
        if feature.covers_between:
            error_steps += (abs(feature.offset) + (1 << 15)) * _FLOAT32_RELATIVE_ERROR
        return float(error_steps) / feature.scale

    def decode_column(self, index: int, integers: np.ndarray) -> np.ndarray:
        """Return for each integer a training value that encodes to it, or else its level."""
        is_present = ~np.isnan(self.rows[:, index])
        known_integers, first_rows = np.unique(self.integers[is_present, index], return_index=True)
        known_values = self.rows[is_present, index][first_rows]
        levels = self.features[index].dequantize(integers).astype(self.rows.dtype)
        return look_up_sorted(integers, known_integers, known_values, defaults=levels)

    def find_integer_thresholds(self, index: int, threshold_keys: np.ndarray) -> np.ndarray:
        """Return for each threshold the largest integer at or below it, or `low - 1` if none is."""
        feature = self.features[index]
        if feature.cuts and feature.covers_beyond:
            ranks = np.searchsorted(feature.threshold_keys, threshold_keys)
            return feature.integer_thresholds[np.minimum(ranks, len(feature.cuts) - 1)]
        levels = self.decode_column(index, np.arange(feature.low, feature.high + 1))
        level_counts = np.searchsorted(floats_to_keys(levels), threshold_keys, "right")
        return look_up_sorted(
            threshold_keys,
            feature.threshold_keys,
            feature.integer_thresholds,
            defaults=feature.low - 1 + level_counts,
        )

    def decode_rows(self, integer_rows: np.ndarray) -> np.ndarray:
        """Return estimator inputs that encode to `integer_rows`.

        An integer next to a threshold is decoded to the float32 value nearest to that threshold. If
        it has a threshold on both sides, even rows use the upper one and odd rows the lower one.
        """
        rows = np.empty(integer_rows.shape, self.rows.dtype)
        is_odd_row = np.arange(len(integer_rows)) % 2
        for index, (feature, column) in enumerate(zip(self.features, integer_rows.T, strict=True)):
            rows[:, index] = self.decode_column(index, column)
            if feature.cuts:
                keys = floats_to_keys(rows[:, index])
                # An offset of 0 selects the float at a threshold, and 1 the next float above it.
                # The second iteration takes precedence.
                for offset in (1 - is_odd_row, is_odd_row):
                    keys = offset + look_up_sorted(
                        column - offset,
                        feature.integer_thresholds,
                        feature.threshold_keys,
                        defaults=keys - offset,
                    )
                rows[:, index] = self._resolvers[index].resolve_keys(keys)
            if feature.has_missing_sentinel:
                rows[column == MISSING, index] = np.nan
        return rows
