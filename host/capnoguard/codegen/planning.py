"""Choose the quantization of each column, from its training values and its use in the model.

A column has a decimal scale (1, 10, 100, ...) if multiplying its training values by that scale
gives 16-bit integers. The manual calls that a grid. The scale is used only with the `grids` option,
or for categories, where the estimator accepts no finer value.

    Use of the column     With a decimal scale         Without one
    comparisons only      round(value * scale)         rank among the split thresholds
    arithmetic            the same, given headroom     16 bits over a range around the rows
    its logarithm only    16 bits over a range around the logarithms of the rows
"""

import dataclasses
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from capnoguard.codegen import limits
from capnoguard.codegen.features import INT16_MAX, INT16_MIN, MAX_OFFSET, MISSING, Curve, Feature
from capnoguard.codegen.floats import keys_to_floats
from capnoguard.codegen.lowering.feature_usage import FeatureUsage, SplitThresholds
from capnoguard.codegen.nodes import ColumnRef
from capnoguard.codegen.quantizer import FloatResolver, Quantizer
from capnoguard.errors import InputError

_DECIMAL_SCALES = [10**decimals for decimals in range(10)]
_MAX_DECIMAL_SCALE = 10**6
# Arithmetic uses a decimal scale only if int16 can hold this multiple of the largest value.
_HEADROOM_FACTOR = 2
_MAX_CURVE_MARGIN = 2
_MAX_CURVE_SCALE = 2**20
_SCALE_SIGNIFICANT_BITS = 8  # few, so that float32 represents the scale exactly
# With this margin, a feature with a decimal scale keeps the full int16 range.
FULL_RANGE_MARGIN = 64


class FeaturePlanner:
    """Chooses the `Feature` for one column.

    Attributes:
        is_arithmetic: Whether the model computes with the column, rather than only comparing it.
        thresholds: The split thresholds on the column.
    """

    def __init__(
        self,
        name: str,
        values: np.ndarray,
        column: ColumnRef,
        usage: FeatureUsage,
        accepts_nan: bool,
        rows_have_nan: bool,
        grids: bool,
    ) -> None:
        """Analyze the training `values` of `column`.

        `accepts_nan` is whether the estimator accepts NaN in this column, and `rows_have_nan`
        whether any column of the training rows contains one.
        """
        self._name = name
        self._values = values
        self._column = column
        self._accepts_nan = accepts_nan
        self._expects_nan = rows_have_nan or not (grids and column.has_default_nan_routing)
        self._finite_values = values[np.isfinite(values)].astype(float)
        if not len(self._finite_values):
            self._finite_values = np.zeros(1)

        variables = usage.variables.get(column.index, set())
        is_factor = column.index in usage.product_factors
        self.is_arithmetic = bool(variables) or is_factor
        self._is_categorical = column.index in usage.tables
        curves = {variable.curve for variable in variables}
        self._curve: Curve = ""
        if len(curves) == 1 and not usage.is_compared(column.index):
            self._curve = curves.pop()

        detected_scale = _detect_decimal_scale(self._finite_values)
        has_only_categories = bool(column.label_codes or column.allowed_values)
        may_use_scale = (grids or has_only_categories) and not self._curve
        needs_headroom = bool(variables) and not is_factor
        self._decimal_scale = None
        if (
            detected_scale
            and may_use_scale
            and _fits_int16(self._finite_values, detected_scale, needs_headroom)
        ):
            self._decimal_scale = detected_scale
        if is_factor and not self._decimal_scale:
            raise InputError(
                f"feature {name!r}: trees compare a product of it, which is exact only for rounded "
                "values; fit on at most 4 significant digits, and export with --grids (grids=True)"
            )

        resolver = FloatResolver(values, detected_scale)
        if resolver.dtype == np.float64:
            resolver.set_tie_breaks(usage.find_tie_breaks(column.index))
        self.thresholds = SplitThresholds(usage, column.index, resolver)
        limits.check_limit(
            len(self.thresholds.keys), limits.MAX_THRESHOLDS, f"distinct thresholds on {name!r}"
        )

    @property
    def has_decimal_scale(self) -> bool:
        return self._decimal_scale is not None

    def plan_feature(self, margin: float) -> Feature:
        """Return the feature for this column.

        If the column is used in arithmetic, its range is that of the training values, extended on
        each side by `margin` times their span.
        """
        if not self.is_arithmetic:
            return self._comparison_feature
        if self.has_decimal_scale:
            feature = self._plan_decimal_arithmetic(margin)
        else:
            feature = self._plan_continuous_arithmetic(margin)
        return dataclasses.replace(feature, missing=MISSING if self._accepts_nan else None)

    @cached_property
    def _comparison_feature(self) -> Feature:
        if self.has_decimal_scale:
            return self._plan_decimal_comparison()
        return self._plan_ranked_comparison()

    def _create_decimal_feature(self) -> Feature:
        """Return a feature with the decimal scale and the widest valid range."""
        assert self._decimal_scale
        labels = tuple(self._column.label_codes)
        low, high = (0, len(labels)) if labels else (INT16_MIN, INT16_MAX)
        allowed_values = self._column.allowed_values
        if allowed_values:  # so that `outside` counts a value that the estimator rejects
            allowed_range = np.array([min(allowed_values), max(allowed_values)])
            clamped_range = np.clip(allowed_range * self._decimal_scale, low, high)
            low, high = clamped_range.astype(int).tolist()
        return Feature(self._name, "", self._decimal_scale, low, high, labels=labels)

    def _plan_decimal_comparison(self) -> Feature:
        """Plan a compared column that has a decimal scale.

        The encoding is exact for finer values too if an integer lies between each two thresholds.
        """
        feature = self._create_decimal_feature()
        keys = self.thresholds.keys
        rows = np.nan_to_num(self._values[:, np.newaxis], nan=self._finite_values[0])
        edges = Quantizer([feature], rows, [self.thresholds.resolver]).find_integer_thresholds(
            0, keys
        )
        missing = self._choose_nan_integer(feature, edges)
        if missing == MISSING and not self._expects_nan:
            # The sentinel would slow every score, and remove -32768 from the feature's range.
            missing = None
        low = feature.low
        if missing == MISSING:
            low = max(low, MISSING + 1)

        is_in_range = (low <= edges) & (edges < feature.high)
        all_in_range = bool(is_in_range.all())
        feature = dataclasses.replace(
            feature,
            low=low,
            missing=missing,
            covers_beyond=all_in_range and not self._column.allowed_values,
        )
        are_edges_distinct = (np.diff(edges[is_in_range]) > 0).all()
        if not are_edges_distinct:
            return feature
        return dataclasses.replace(
            feature,
            cuts=_keys_to_cuts(keys[is_in_range]),
            edges=tuple(edges[is_in_range].tolist()),
            covers_between=all_in_range,
        )

    def _plan_ranked_comparison(self) -> Feature:
        """Plan a compared column as its rank among the split thresholds."""
        cuts = _keys_to_cuts(self.thresholds.keys)
        low = 0 if len(cuts) <= INT16_MAX else MISSING + 1
        feature = Feature(self._name, low=low, high=low + len(cuts), ranked=True, cuts=cuts)
        missing = self._choose_nan_integer(feature, feature.integer_thresholds)
        return dataclasses.replace(
            feature, missing=missing, covers_between=True, covers_beyond=True
        )

    def _choose_nan_integer(self, feature: Feature, edges: np.ndarray) -> int | None:
        """Return the integer for NaN, or None if the estimator rejects NaN.

        Prefer an in-range integer that takes the same branch as NaN at every split, because it
        needs no extra code. Otherwise return the sentinel `MISSING`.
        """
        if not self._accepts_nan:
            return None
        if self._is_categorical:
            return MISSING
        edges_by_key = dict(zip(self.thresholds.keys.tolist(), edges.tolist(), strict=True))
        low = max(feature.low, MISSING + 1)
        high = feature.high
        for outcome in self.thresholds.outcomes.values():
            nan_is_below = outcome.nan_result == outcome.initial_result
            if len(outcome.transitions) > 1:
                return MISSING
            if not outcome.transitions:
                if not nan_is_below:
                    return MISSING
            elif nan_is_below:
                high = min(high, edges_by_key[outcome.transitions[0]])
            else:
                low = max(low, edges_by_key[outcome.transitions[0]] + 1)
        if low > high:
            return MISSING
        return min(max(0, low), high)  # the candidate nearest to 0

    def _plan_decimal_arithmetic(self, margin: float) -> Feature:
        """Plan an arithmetic column that has a decimal scale."""
        feature = self._create_decimal_feature()
        min_integer = round(self._finite_values.min() * feature.scale)
        max_integer = round(self._finite_values.max() * feature.scale)
        is_narrowed = margin < FULL_RANGE_MARGIN
        extension = 1 << 16
        if is_narrowed:
            extension = math.ceil(margin * (max_integer - min_integer)) + 1
        # -32768 is the sentinel for NaN, and its square does not fit 31 bits.
        low_limit = INT16_MIN + 1 if self._accepts_nan or is_narrowed else INT16_MIN
        low_limit = math.ceil(max(self._get_domain_minimum() * feature.scale, low_limit))
        low = max(min_integer - extension, low_limit)
        high = min(max_integer + extension, INT16_MAX)
        return dataclasses.replace(feature, low=low, high=high)

    def _plan_continuous_arithmetic(self, margin: float) -> Feature:
        """Plan an arithmetic column by spreading 16 bits over its range."""
        start, end = self._compute_continuous_range(margin)
        scale = self._choose_continuous_scale(start, end)
        offset = round((start + end) / 2 * scale)
        low = math.ceil(max(self._get_domain_minimum() * scale - offset, -INT16_MAX))
        feature = Feature(
            self._name, "", scale, low, offset=offset, curve=self._curve, covers_between=True
        )

        nearest_integers = feature.quantize(keys_to_floats(self.thresholds.keys))
        is_in_range = (low <= nearest_integers) & (nearest_integers < INT16_MAX)
        # Make the edges strictly ascending and less than INT16_MAX, with minimal changes.
        ranks = np.arange(is_in_range.sum())
        edges = np.maximum.accumulate(nearest_integers[is_in_range].astype(int) - ranks) + ranks
        edges = np.minimum(edges, INT16_MAX - len(ranks) + ranks)
        cuts = _keys_to_cuts(self.thresholds.keys[is_in_range])
        return dataclasses.replace(feature, cuts=cuts, edges=tuple(edges.tolist()))

    def _compute_continuous_range(self, margin: float) -> tuple[float, float]:
        """Return the minimum and maximum to represent, after any curve."""
        values = self._finite_values
        if self._curve:
            values = getattr(np, self._curve)(values)
            margin = min(margin, _MAX_CURVE_MARGIN)
        span = np.ptp(values) or abs(values[0]) or 1
        extension = margin * span
        start = values.min() - extension
        end = values.max() + extension
        # A non-negative quantity has its long tail above, so shift the range upwards.
        if values.min() >= 0 and start + extension / 2 < 0:
            start += extension / 2
            end += extension / 2
        return max(start, self._get_domain_minimum()), end

    def _choose_continuous_scale(self, start: float, end: float) -> float:
        # Reserve integers for thresholds that are less than one quantization step apart.
        threshold_count = len(self.thresholds.keys)
        reserved_count = 2 * threshold_count
        if reserved_count > INT16_MAX:
            raise InputError(
                f"feature {self._name!r} has {threshold_count:,} split thresholds; the limit is "
                f"{INT16_MAX // 2:,} for a feature that is also used in arithmetic"
            )
        level_count = 2 * INT16_MAX - 4 - reserved_count
        scale = min(level_count / (end - start), MAX_OFFSET / max(-start, end))
        significant_bits = 1 if self._curve else _SCALE_SIGNIFICANT_BITS
        resolution = 2.0 ** (math.frexp(scale)[1] - significant_bits)
        scale = math.floor(scale / resolution) * resolution
        return min(scale, _MAX_CURVE_SCALE) if self._curve else scale

    def _get_domain_minimum(self) -> float:
        """Return the smallest value to allow if the program computes a logarithm or square root."""
        if self._curve or self._column.exclusive_minimum == -math.inf:
            return -math.inf
        min_value = self._finite_values.min()
        is_zero_allowed = self._column.exclusive_minimum < 0
        return min(min_value, 0 if is_zero_allowed else min_value / 2)


def find_declared_thresholds(
    features: Sequence[Feature], rows: np.ndarray, usage: FeatureUsage
) -> list[SplitThresholds]:
    """Return the split thresholds on each of the user-declared `features`."""
    thresholds = []
    for index, feature in enumerate(features):
        is_decimal = not (feature.ranked or feature.offset or feature.curve)
        resolver = FloatResolver(rows[:, index], feature.scale if is_decimal else None)
        thresholds.append(SplitThresholds(usage, index, resolver))
    return thresholds


def _detect_decimal_scale(values: np.ndarray) -> int | None:
    """Return the smallest power of ten that makes `values` integers, within float32 precision."""
    for scale in _DECIMAL_SCALES:
        integers = np.rint(values * scale)
        if scale > 1 and np.abs(integers).max() > MAX_OFFSET:
            break
        if np.allclose(integers / scale, values, rtol=2e-7, atol=1e-12 * np.abs(values).max()):
            return scale
    return None


def _fits_int16(values: np.ndarray, scale: int, needs_headroom: bool) -> bool:
    min_integer = round(values.min() * scale)
    max_integer = round(values.max() * scale)
    if scale > _MAX_DECIMAL_SCALE or min_integer < INT16_MIN or max_integer > INT16_MAX:
        return False
    is_near_min = -min_integer > INT16_MAX // _HEADROOM_FACTOR
    is_near_max = max_integer > INT16_MAX // _HEADROOM_FACTOR
    # Integers near both limits are taken to be raw 16-bit sensor readings, which cannot overflow.
    if scale == 1 and is_near_min and is_near_max:
        return True
    return not (needs_headroom and (is_near_min or is_near_max))


def _keys_to_cuts(keys: np.ndarray) -> tuple[float, ...]:
    return tuple(keys_to_floats(keys).tolist())
