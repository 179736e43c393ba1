"""Stage 3: give each sample its time in seconds, and measure the sample rate."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from capnoguard.data.waveforms.channels import Co2Selection
from capnoguard.data.waveforms.jitter import correct_jitter
from capnoguard.data.waveforms.resampling import MAX_STEP_S
from capnoguard.data.waveforms.source import CO2_ROW, MAX_RATE_HZ, MIN_RATE_HZ, TIME_ROW, Chunk
from capnoguard.errors import InputError

MAX_DURATION_DAYS = 7
_MAX_DURATION_S = MAX_DURATION_DAYS * 86400
_MAX_SHARED_TIMESTAMP_S = 5
_MIN_SPARSE_SAMPLES = 20
# Allowances for clock error in a recording whose nominal rate is at one of the limits.
_MIN_MEASURED_RATE_HZ = MIN_RATE_HZ / 1.05
_MAX_MEASURED_RATE_HZ = MAX_RATE_HZ * 1.01
_MAX_BURST_SAMPLES = 2 * MAX_RATE_HZ  # allows for timestamps in whole seconds
_MAX_STEP_TO_MEDIAN = 2.5  # a longer step is left out of the mean rate
_INTEGER_RATE_TOLERANCE = 0.002  # the relative error that rounded timestamps can explain


def convert_times(
    chunks: Iterable[Chunk], fixed_rate_hz: float | None, co2: Co2Selection, is_exact: bool = False
) -> tuple[float, Iterator[np.ndarray]]:
    """Return the sample rate in Hz, and blocks whose times never decrease.

    The times come from `fixed_rate_hz` if it is given, and otherwise from the timestamps, which
    are corrected for jitter unless `is_exact`.
    """
    blocks = _assemble_blocks(chunks, fixed_rate_hz)
    blocks = _check_timestamps(blocks, co2)
    blocks = correct_jitter(blocks, co2.source_name, is_exact)
    first_block = next(blocks, None)
    if first_block is None:
        raise InputError(f"{co2.source_name}: has a header but no samples")
    return _measure_rate_hz(first_block[TIME_ROW], co2), chain([first_block], blocks)


def _assemble_blocks(chunks: Iterable[Chunk], fixed_rate_hz: float | None) -> Iterator[np.ndarray]:
    """Yield blocks of the rows that are CO2 samples, timed in seconds since the first one."""
    row_count = 0
    origin_s = None
    previous_timestamp_s = np.nan
    is_sparse = False
    for chunk in chunks:
        rows = np.broadcast_arrays(chunk.line_numbers, chunk.timestamps_s, *chunk.values)
        block = np.array(rows, float)
        if fixed_rate_hz:
            block[TIME_ROW] = np.arange(row_count, row_count + block.shape[1]) / fixed_rate_hz
        row_count += block.shape[1]

        is_blank = np.isnan(block[CO2_ROW])
        lacks_timestamp = np.isnan(block[TIME_ROW])
        is_sparse = is_sparse or _is_sparse(is_blank)
        if is_sparse or lacks_timestamp.any():
            block[TIME_ROW] = _fill_forward(block[TIME_ROW], previous_timestamp_s)
            is_padding = is_blank & (is_sparse | lacks_timestamp)
            block = block[:, ~np.isnan(block[TIME_ROW]) & ~is_padding]
        if block.size == 0:
            continue

        if origin_s is None:
            origin_s = np.nan_to_num(block[TIME_ROW, 0])
        previous_timestamp_s = block[TIME_ROW, -1]
        block[TIME_ROW] -= origin_s
        yield block


def _is_sparse(is_blank: np.ndarray) -> bool:
    """Return whether CO2 is never on adjacent rows, as in a table that has faster channels."""
    has_adjacent_values = (~is_blank[1:] & ~is_blank[:-1]).any()
    value_count = int(np.count_nonzero(~is_blank))
    return value_count >= _MIN_SPARSE_SAMPLES and not has_adjacent_values


def _fill_forward(timestamps_s: np.ndarray, previous_s: float) -> np.ndarray:
    """Replace each NaN with the previous timestamp. Some loggers write one per packet."""
    padded_s = np.append(previous_s, timestamps_s)
    valid_indices = np.where(np.isnan(padded_s), 0, np.arange(len(padded_s)))
    return padded_s[np.maximum.accumulate(valid_indices)][1:]


def _check_timestamps(blocks: Iterable[np.ndarray], co2: Co2Selection) -> Iterator[np.ndarray]:
    """Yield `blocks` unchanged. Raise `InputError` for timestamps that cannot be corrected."""
    previous_s = 0.0
    for block in blocks:
        is_in_range = abs(block[TIME_ROW]) <= _MAX_DURATION_S
        co2.reject_samples(
            block, ~is_in_range, f"more than the limit of {MAX_DURATION_DAYS} days after the start"
        )
        steps_s = np.diff(block[TIME_ROW], prepend=previous_s)
        co2.reject_samples(
            block, steps_s < 0, "the time goes backwards; split the file here, or give --rate"
        )
        if len(steps_s) > _MAX_MEASURED_RATE_HZ * steps_s.sum() + _MAX_BURST_SAMPLES:
            raise InputError(
                f"{co2.source_name}: its timestamps imply a rate above the limit of "
                f"{MAX_RATE_HZ:,} Hz; give --rate"
            )
        has_shared_timestamps = not steps_s[1:].all()
        if has_shared_timestamps and steps_s.any():
            resolution_s = np.median(steps_s[steps_s > 0])
            if resolution_s > _MAX_SHARED_TIMESTAMP_S:
                raise InputError(
                    f"{co2.source_name}: its timestamps, in steps of {resolution_s:g} s, are too "
                    f"coarse to show the rate (limit {_MAX_SHARED_TIMESTAMP_S} s); give --rate"
                )
        previous_s = block[TIME_ROW, -1]
        yield block


def _measure_rate_hz(times_s: np.ndarray, co2: Co2Selection) -> float:
    """Return the mean rate between gaps, as an integer if it is close to one."""
    steps_s = np.diff(times_s)
    if len(steps_s) == 0:
        raise InputError(f"{co2.source_name}: has only one sample; a recording needs two or more")
    if not steps_s.any():
        raise InputError(f"{co2.source_name}: the time never advances; give --rate")
    median_step_s = np.median(steps_s[steps_s > 0])
    max_step_s = np.clip(MAX_STEP_S, median_step_s, _MAX_STEP_TO_MEDIAN * median_step_s)
    rate_hz = 1 / float(steps_s[steps_s <= max_step_s].mean())
    if not _MIN_MEASURED_RATE_HZ <= rate_hz <= _MAX_MEASURED_RATE_HZ:
        raise InputError(
            f"{co2.source_name}: {co2.label} is sampled at {rate_hz:,.4g} Hz, but a waveform needs "
            f"{MIN_RATE_HZ} to {MAX_RATE_HZ:,} Hz. Name the unit of time, as in time_ms, or give "
            f"--rate; if it is a trend, choose with --column: {co2.channel_list}"
        )
    if abs(round(rate_hz) / rate_hz - 1) < _INTEGER_RATE_TOLERANCE:
        return float(round(rate_hz))
    return round(rate_hz, 2)
