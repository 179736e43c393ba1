"""Find the time column in a table of samples, and determine its unit."""

from collections.abc import Collection, Sequence
from itertools import product

import numpy as np
import pandas as pd

from capnoguard.data.tables.cells import find_column_indices, normalize_name
from capnoguard.data.tables.datetimes import TIMESTAMP_PATTERN
from capnoguard.data.waveforms.source import Channel
from capnoguard.errors import InputError

SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "millisec", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "usec", "micros", "microsec"), 1e-6),
    "ns": 1e-9,
    **dict.fromkeys(("min", "minutes"), 60.0),
    **dict.fromkeys(("hrs", "hours"), 3600.0),
}
_NAME_STEMS = ("time", "t", "elapsed", "elapsedtime", "timestamp", "datetime", "timehhmmss", "")
# The normalized names of a time column, in order of preference, each with its unit or "".
_UNIT_BY_NAME = {
    stem + unit: unit
    for stem, unit in product(_NAME_STEMS, (*SECONDS_PER_UNIT, ""))
    if stem or unit
}
# The names that identify a header row. A bare unit does not, since it may be in a row of units.
TIME_COLUMN_NAMES = frozenset(_UNIT_BY_NAME.keys() - SECONDS_PER_UNIT.keys())
TIME_UNITS = frozenset(SECONDS_PER_UNIT)

# A Unix time above each threshold is in nanoseconds, microseconds or milliseconds.
_UNIX_TIME_SCALES = ((1e17, 1e-9), (1e14, 1e-6), (1e12, 1e-3))
# Times in minutes would make a 20 Hz recording appear to have 1200 Hz.
_MIN_UNITLESS_STEP_S = 0.00095
_HHMMSS_MINUTE_STEPS = (40, 41)  # such as from 093059 to 093100


def find_time_column(
    channels: Sequence[Channel], sample_columns: Sequence[Sequence[str]], excluded: Collection[int]
) -> int | None:
    """Return the index of the time column, which is not one of `excluded`, or None.

    Prefer a known name, then clock times, then an increasing column that either comes first or has
    a unit of time, such as `Zeit [s]`.
    """
    candidates = find_column_indices([channel.name for channel in channels], _UNIT_BY_NAME)
    for index, cells in enumerate(sample_columns[: len(channels)]):
        if any(map(TIMESTAMP_PATTERN.fullmatch, cells)):
            candidates.append(index)
    for index, cells in enumerate(sample_columns):
        has_time_unit = index < len(channels) and channels[index].find_units({"time", *TIME_UNITS})
        if (index == 0 or has_time_unit) and _increases_like_time(cells):
            candidates.append(index)
    return next((index for index in candidates if index not in excluded), None)


def get_seconds_per_unit(channel: Channel) -> float | None:
    """Return the length in seconds of the time unit that `channel` states, or None."""
    units = channel.find_units(TIME_UNITS)
    if units:
        return SECONDS_PER_UNIT[units[0]]
    unit = _UNIT_BY_NAME.get(normalize_name(channel.name), "")
    return SECONDS_PER_UNIT.get(unit)


def convert_unitless_times(times: np.ndarray, colon_count: int, source_name: str) -> np.ndarray:
    """Convert times that state no unit to seconds. Raise `InputError` if the unit is in doubt.

    `colon_count` is that of the text from which `times` were parsed: 0 for plain numbers.
    """
    finite_times = times[np.isfinite(times)]
    if len(finite_times) == 0:
        return times
    for threshold, seconds_per_unit in _UNIX_TIME_SCALES:
        if finite_times[0] > threshold:
            return times * seconds_per_unit
    if colon_count == 0 and _could_be_hhmmss(finite_times):
        raise InputError(
            f"{source_name}: times may be hhmmss; if they are seconds, name the column time_s, "
            "or else give --rate"
        )
    min_duration_s = (len(finite_times) - 1) * _MIN_UNITLESS_STEP_S
    if colon_count < 2 and 0 < np.ptp(finite_times) < min_duration_s:
        raise InputError(
            f"{source_name}: times may not be seconds; put the unit in the column's name, "
            "as in time_min, or give --rate"
        )
    return times


def _could_be_hhmmss(times: np.ndarray) -> bool:
    """Return whether `times` skip from second 59 to the next multiple of 100."""
    after_skips = times[1:][np.isin(np.diff(times) // 1, _HHMMSS_MINUTE_STEPS)]
    is_minute_start = after_skips % 100 < 1
    is_time_of_day = (after_skips > 1_00_00) & (after_skips < 24_00_00)
    return bool((is_minute_start & is_time_of_day).any())


def _increases_like_time(cells: Sequence[str]) -> bool:
    """Return whether the numbers in `cells` increase, other than as a row counter does."""
    numbers = pd.to_numeric(pd.Series(cells).str.replace(",", "."), errors="coerce")
    steps = np.diff(numbers.dropna())
    return bool((steps >= 0).all() and steps.any() and (steps != 1).any())
