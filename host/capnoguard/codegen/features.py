"""The quantization of measurements to 16-bit integers. The generated `encode` does the same."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from capnoguard.codegen.floats import floats_to_keys, to_float32
from capnoguard.errors import InputError

INT16_MIN = -32768
INT16_MAX = 32767
# The sentinel for NaN, used if no in-range integer takes the same branches as NaN.
MISSING = INT16_MIN
# Replaces the sentinel before a split that sends NaN to the upper branch.
MISSING_ABOVE = INT16_MAX + 1
# A larger offset would imply a quantization step below the resolution of float32.
MAX_OFFSET = 1 << 21
LOG_FRACTION_BITS = 22
# log(1 + 2**-shift) in fixed point, for the shift-and-add logarithm.
LOG_TABLE = tuple(
    round(math.log1p(2.0**-shift) * 2**LOG_FRACTION_BITS) for shift in range(LOG_FRACTION_BITS + 1)
)
MAX_LOG_ERROR = 5e-6
_CURVE_SCALES = [2**bits for bits in range(21)]

Curve = Literal["", "log", "log1p"]


@dataclass(frozen=True)
class Feature:
    """A model input and its quantization: `round(curve(value) * scale) - offset`, clamped.

    Users declare the first five fields. `convert` chooses the keyword-only fields.

    Attributes:
        low, high: The range to which the integer is clamped.
        missing: The integer for NaN, or None if NaN is not supported.
        curve: A function that is applied before scaling.
        ranked: Whether the integer is instead `low` plus the number of `cuts` below the value.
        cuts: The split thresholds of all trees on this feature, as ascending float32 values.
        edges: The integer threshold for each cut. The integer is adjusted so that it is at most
            `edges[i]` if and only if the value is at most `cuts[i]`.
        labels: The strings of a text feature. A string's value is its index; an unknown string has
            the value `len(labels)`.
        covers_between: Whether the error bound holds for values between two quantization levels.
        covers_beyond: Whether the error bound holds for values outside the range.
    """

    name: str
    unit: str = ""
    scale: float = 1
    low: int = INT16_MIN
    high: int = INT16_MAX
    _: KW_ONLY
    missing: int | None = None
    offset: int = 0
    curve: Curve = ""
    ranked: bool = False
    cuts: tuple[float, ...] = field(default=(), repr=False)
    edges: tuple[int, ...] = field(default=(), repr=False)
    labels: tuple[str, ...] = ()
    covers_between: bool = field(default=False, compare=False)
    covers_beyond: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        self._validate_declared_fields()
        # Use built-in numbers, so that numpy types reach neither the manifest nor the digest.
        object.__setattr__(self, "scale", float(self.scale) if self.scale % 1 else int(self.scale))
        object.__setattr__(self, "low", int(self.low))
        object.__setattr__(self, "high", int(self.high))
        self._validate_encoding_fields()
        self._validate_thresholds()

    @property
    def has_missing_sentinel(self) -> bool:
        """Whether NaN is encoded as `MISSING`, outside the range of ordinary values."""
        return self.missing == MISSING and self.low > MISSING

    @property
    def nan_integer(self) -> int:
        """The integer that `encode` returns for NaN, even if NaN is not supported."""
        return self.low if self.missing is None else self.missing

    @cached_property
    def threshold_keys(self) -> np.ndarray:
        """`cuts` as ordered integer keys (see `floats.py`)."""
        return floats_to_keys(self.cuts)

    @cached_property
    def integer_thresholds(self) -> np.ndarray:
        """For each of `cuts`, the largest integer that encodes a value at or below it."""
        if self.ranked:
            return self.low + np.arange(len(self.cuts))
        return np.array(self.edges, np.int64)

    @property
    def non_default_fields(self) -> dict[str, Any]:
        """The keyword-only fields that differ from their defaults."""
        return {
            definition.name: getattr(self, definition.name)
            for definition in dataclasses.fields(self)
            if definition.kw_only and getattr(self, definition.name) != definition.default
        }

    def dequantize(self, integers: Any) -> np.ndarray:
        """Return the quantization level of each of `integers`, in natural units."""
        levels = (np.asarray(integers) + self.offset) / self.scale
        if self.curve == "log":
            return np.exp(levels)
        if self.curve == "log1p":
            return np.expm1(levels)
        return levels

    def quantize(self, values: np.ndarray) -> np.ndarray:
        """Round `values` to the nearest level, without clamping or adjustment for `cuts`."""
        if self.curve:
            logarithms = _compute_fixed_point_log(to_float32(values), self.curve)
            return np.floor(logarithms * self.scale / 2**LOG_FRACTION_BITS + 0.5) - self.offset
        if self.covers_between:
            values = to_float32(values)
        return np.rint(values.astype(float) * self.scale) - self.offset

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Return the device's integer for each of `values`."""
        rank = np.searchsorted(self.threshold_keys, floats_to_keys(values))
        boundaries = np.array([self.low - 1, *self.integer_thresholds, self.high])
        integers = np.clip(self.quantize(values), boundaries[rank] + 1, boundaries[rank + 1])
        return np.where(np.isnan(values), self.nan_integer, integers).astype(np.int64)

    def find_uncovered(self, values: np.ndarray) -> np.ndarray:
        """Return a mask of the `values` for which the error bound does not hold."""
        integers = self.quantize(values)
        uncovered = np.zeros(np.shape(values), bool)
        if not self.covers_between:
            uncovered = to_float32(self.dequantize(integers)) != to_float32(values)
        is_out_of_range = (integers < self.low) | (integers > self.high)
        uncovered = np.where(is_out_of_range, not self.covers_beyond, uncovered)
        return np.where(np.isnan(values), self.missing is None, uncovered)

    def _validate_declared_fields(self) -> None:
        if not (isinstance(self.name, str) and isinstance(self.unit, str)):
            raise self._make_error(f"name and unit={self.unit!r} must be strings")
        if not 1e-35 < self.scale < 1e35:
            raise self._make_error(f"scale={self.scale} must be between 1e-35 and 1e35")
        if not INT16_MIN <= self.low <= self.high <= INT16_MAX or self.low % 1 or self.high % 1:
            raise self._make_error(
                f"low={self.low} and high={self.high} must be 16-bit integers with "
                f"{INT16_MIN} <= low <= high <= {INT16_MAX}"
            )

    def _validate_encoding_fields(self) -> None:
        integer_range = range(self.low, self.high + 1)
        if self.missing not in (None, MISSING) and self.missing not in integer_range:
            raise self._make_error(
                f"missing={self.missing} must be {MISSING} or in {self.low}..{self.high}"
            )
        if abs(self.offset) > MAX_OFFSET:
            raise self._make_error(f"offset={self.offset} must be in {-MAX_OFFSET}..{MAX_OFFSET}")
        if self.curve and self.scale not in _CURVE_SCALES:
            raise self._make_error(
                f"with curve={self.curve!r}, scale={self.scale} must be a power of two "
                f"in 1..{_CURVE_SCALES[-1]}"
            )

    def _validate_thresholds(self) -> None:
        edges = self.integer_thresholds
        if len(edges) != len(self.cuts):
            raise self._make_error(f"cuts has {len(self.cuts)} items, but edges has {len(edges)}")
        if not (np.diff(self.threshold_keys) > 0).all():
            raise self._make_error("cuts must be strictly ascending")
        if not (np.diff([self.low - 1, *edges, self.high]) > 0).all():
            raise self._make_error(
                f"edges must be strictly ascending and in {self.low}..{self.high - 1}"
            )

    def _make_error(self, cause: str) -> InputError:
        return InputError(f"feature {self.name!r}: {cause}")


def encode_rows(features: Sequence[Feature], rows: np.ndarray) -> np.ndarray:
    """Return the device's integers for `rows`, which have one column per feature."""
    columns = [feature.encode(column) for feature, column in zip(features, rows.T, strict=True)]
    return np.column_stack(columns)


def clamp_rows(features: Sequence[Feature], integer_rows: np.ndarray) -> np.ndarray:
    """Clamp each column to its feature's range, preserving the sentinel for NaN."""
    lows = [feature.low for feature in features]
    highs = [feature.high for feature in features]
    has_sentinel = [feature.has_missing_sentinel for feature in features]
    is_missing = (integer_rows <= MISSING) & has_sentinel
    return np.where(is_missing, MISSING, np.clip(integer_rows, lows, highs))


def _compute_fixed_point_log(values: np.ndarray, curve: Curve) -> np.ndarray:
    """Return `curve(values) * 2**LOG_FRACTION_BITS`, bit-exact with the generated `encode`.

    The result is minus infinity outside the domain of `curve`.
    """
    fraction, exponent = np.frexp(np.nan_to_num(values).astype(float))
    mantissa = np.ldexp(fraction, 29)
    exponent = exponent - 29
    if curve == "log1p":
        # Add 1 at a common exponent, dropping the bits that the device drops.
        common_exponent = np.maximum(exponent, -28)
        one = np.floor(np.ldexp(1.0, -common_exponent))
        mantissa = np.trunc(np.ldexp(mantissa, exponent - common_exponent)) + one
        exponent = common_exponent

    # Multiply the normalized mantissa by each 1 + 2**-shift that keeps it below 2**30, and subtract
    # the logarithms of those factors.
    fraction, normalizing_shift = np.frexp(np.maximum(mantissa, 1))
    product = np.ldexp(fraction, 30).astype(np.int64)
    logarithm = (exponent + normalizing_shift).astype(np.int64) * LOG_TABLE[0]
    for shift in range(1, LOG_FRACTION_BITS + 1):
        candidate = product + (product >> shift)
        is_below_limit = candidate < (1 << 30)
        product = np.where(is_below_limit, candidate, product)
        logarithm = np.where(is_below_limit, logarithm - LOG_TABLE[shift], logarithm)
    result = np.where(values == np.inf, np.inf, logarithm)
    return np.where(mantissa > 0, result, -np.inf)
