"""Stage 5: interpolate samples onto a uniform grid, block by block, without bridging gaps."""

from collections.abc import Iterable, Iterator

import numpy as np

from capnoguard.data.waveforms.source import TIME_ROW

MAX_STEP_US = 75_000  # 1.5 periods at the minimum sample rate; a longer step is a gap
MAX_STEP_S = MAX_STEP_US / 1e6
_MAX_OUTPUT_SAMPLES = 1 << 16  # per block, which bounds the memory that a long gap needs


def resample_row(blocks: Iterable[np.ndarray], row: int, rate_hz: float) -> Iterator[np.ndarray]:
    """Yield one row of `blocks` at `rate_hz`, starting at the time of the first sample."""

    def extract_samples() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        origin_s = None
        for block in blocks:
            if origin_s is None:
                origin_s = block[TIME_ROW, 0]
            yield np.rint((block[TIME_ROW] - origin_s) * 1e6), block[row]

    return resample(extract_samples(), rate_hz)


def resample(
    blocks: Iterable[tuple[np.ndarray, np.ndarray]], rate_hz: float
) -> Iterator[np.ndarray]:
    """Yield the values at times 0, 1 / `rate_hz`, and so on, with NaN where data is missing.

    Each of `blocks` is (times in integer microseconds since the first sample, values).
    """
    period_us = 1e6 / rate_hz
    times_us = np.empty(0)
    values = np.empty(0)
    output_count = 0

    def generate_until(end_us: float) -> Iterator[np.ndarray]:
        nonlocal output_count
        end_count = int(end_us // period_us) + 1
        while output_count < end_count:
            stop = min(end_count, output_count + _MAX_OUTPUT_SAMPLES)
            grid_us = np.rint(np.arange(output_count, stop) * period_us)
            output_count = stop
            yield _interpolate_values(grid_us, times_us, values, period_us)

    for new_times_us, new_values in blocks:
        times_us = np.concatenate([times_us, new_times_us])
        values = np.concatenate([values, new_values])
        times_us, values = _mark_gaps(times_us, values)
        # The last period of output needs samples from the next block.
        yield from generate_until(times_us[-1] - period_us)
        last_output_us = (output_count - 1) * period_us
        first_needed = max(int(np.searchsorted(times_us, last_output_us)) - 1, 0)
        times_us = times_us[first_needed:]
        values = values[first_needed:]
    if len(times_us):
        yield from generate_until(times_us[-1] + 0.5)  # the times were rounded to 1 us


def _mark_gaps(times_us: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Insert a NaN sample 1 us into each gap, so that nothing is interpolated across it."""
    after_gaps = np.flatnonzero(np.diff(times_us) > MAX_STEP_US) + 1
    marked_times_us = np.insert(times_us, after_gaps, times_us[after_gaps - 1] + 1)
    return marked_times_us, np.insert(values, after_gaps, np.nan)


def _interpolate_values(
    grid_us: np.ndarray, times_us: np.ndarray, values: np.ndarray, period_us: float
) -> np.ndarray:
    """Return the values at `grid_us`: interpolated, or averaged where the input is denser.

    Averaging over each output period keeps mains hum from aliasing to the frequency of breaths.
    A period that contains a missing sample is NaN.
    """
    interpolated = np.interp(grid_us, times_us, values)
    if np.diff(times_us).min(initial=period_us) >= period_us:
        return interpolated

    starts_us = np.clip(grid_us - period_us / 2, times_us[0], times_us[-1])
    ends_us = np.clip(grid_us + period_us / 2, times_us[0], times_us[-1])
    trapezoid_areas = np.nan_to_num(values[1:] + values[:-1]) * np.diff(times_us) / 2
    integral = np.concatenate([[0], np.cumsum(trapezoid_areas)])
    areas = np.interp(ends_us, times_us, integral) - np.interp(starts_us, times_us, integral)
    means = areas / np.maximum(ends_us - starts_us, 1)

    first = np.searchsorted(times_us, starts_us)
    stop = np.searchsorted(times_us, ends_us)
    missing_before = np.concatenate([[0], np.cumsum(np.isnan(values))])
    has_missing = missing_before[stop] > missing_before[first]
    # The mean also depends on the sample just outside each end of the period.
    is_mean_valid = missing_before[stop + 1] == missing_before[np.maximum(first - 1, 0)]
    has_many_samples = stop - first > 2
    result = np.where(has_many_samples & is_mean_valid, means, interpolated)
    result[has_missing] = np.nan
    return result
