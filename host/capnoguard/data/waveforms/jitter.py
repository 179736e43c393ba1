"""Estimate when each sample was taken from timestamps that are late or shared.

A sensor samples uniformly, but a logger may give a whole packet one timestamp, or timestamp samples
late because it is busy. Both appear as a long step followed by a burst of samples.

A sample's lag is its timestamp minus its index times the sample period. After a delay, the lag
returns to its earlier level. After lost samples, it stays higher, and the step is a gap.

An anchor is a sample whose timestamp is trusted, because it has the least lag nearby. The times of
the other samples are interpolated between anchors.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from capnoguard.data.waveforms.resampling import MAX_STEP_S
from capnoguard.data.waveforms.source import TIME_ROW
from capnoguard.errors import InputError

MAX_DELAY_S = 20  # a lag that does not return within this time is a gap
_MIN_WINDOW_S = 4 * MAX_DELAY_S  # the least data to correct at once, except at the end
_ANCHOR_INTERVAL_S = 2
_COARSE_FIT_COUNT = 3
_BREATH_PERIOD_S = 4
_MIN_PERIODIC_SEGMENTS = 10

# Thresholds, as multiples of the typical interval between bursts.
_CATCH_UP_STEP = 0.95  # a shorter step after a long one shows that the logger is catching up
_MIN_GAP_STEP = 1.8  # a shorter step has no space for a lost sample
_MAX_REGULAR_STEP = 1.5
_MAX_LAG_NOISE = 0.3
_MAX_STEADY_DRIFT = 4


class _Segment(NamedTuple):
    """The samples between two gaps."""

    indices: np.ndarray
    anchor_indices: np.ndarray  # the samples whose timestamps are trusted


def correct_jitter(
    blocks: Iterable[np.ndarray], source_name: str, is_exact: bool = False
) -> Iterator[np.ndarray]:
    """Yield the same samples, in other block sizes, with corrected times.

    The timestamps in `blocks` must never decrease. The last `MAX_DELAY_S` of each window are
    corrected with the next window, because a delay there cannot yet be told from a gap.
    With `is_exact`, the times are unchanged, and the samples are only regrouped into windows.
    """

    def estimate_times(timestamps_s: np.ndarray, is_first_exact: bool) -> np.ndarray:
        if is_exact:
            return timestamps_s
        return _estimate_times(timestamps_s, is_first_exact, source_name)

    window = None
    is_continuation = False
    for block in blocks:
        if window is None:
            window = block
            continue
        timestamps_s = window[TIME_ROW]
        if timestamps_s[-1] - timestamps_s[0] > _MIN_WINDOW_S:
            times_s = estimate_times(timestamps_s, is_continuation)
            overlap_start = int(np.searchsorted(timestamps_s, timestamps_s[-1] - MAX_DELAY_S))
            split = max(overlap_start - 1, 1)
            # The sample at `split` is corrected too, and anchors the next window.
            window[TIME_ROW, : split + 1] = times_s[: split + 1]
            yield window[:, :split]
            window = window[:, split:]
            is_continuation = True
        window = np.hstack([window, block])
    if window is not None:
        window[TIME_ROW] = estimate_times(window[TIME_ROW], is_continuation)
        yield window


def _estimate_times(timestamps_s: np.ndarray, is_first_exact: bool, source_name: str) -> np.ndarray:
    """Return the sampling times of one window. With `is_first_exact`, keep the first one."""
    burst_interval_s = _measure_burst_interval_s(np.diff(timestamps_s))
    if burst_interval_s is None:
        return timestamps_s

    # The period and the gaps each depend on the other, so they are estimated in turn.
    period_s = _estimate_initial_period_s(timestamps_s, burst_interval_s)
    for iteration in range(_COARSE_FIT_COUNT + 1):
        is_final = iteration == _COARSE_FIT_COUNT
        segments = _find_segments(timestamps_s, period_s, burst_interval_s, is_final)
        period_s = _fit_period_s(timestamps_s, segments, period_s)
    if _has_periodic_gaps(timestamps_s, len(segments), period_s, burst_interval_s):
        mean_rate_hz = len(timestamps_s) / np.ptp(timestamps_s)
        raise InputError(
            f"{source_name}: its timestamps show a gap every few packets; "
            f"if no packet was lost, give --rate, about {mean_rate_hz:.3g}"
        )

    if is_first_exact:
        indices, anchor_indices = segments[0]
        segments[0] = _Segment(indices, np.union1d([0], anchor_indices))
    uniform_times_s = np.arange(len(timestamps_s)) * period_s
    lags_s = []
    for indices, anchor_indices in segments:
        anchor_lags_s = timestamps_s[anchor_indices] - uniform_times_s[anchor_indices]
        lags_s.append(np.interp(indices, anchor_indices, anchor_lags_s))
    return np.maximum.accumulate(uniform_times_s + np.concatenate(lags_s))


def _measure_burst_interval_s(steps_s: np.ndarray) -> float | None:
    """Return the typical step between bursts, or None if the timestamps need no correction.

    Where there are no bursts, that step is the sample period.
    """
    long_indices = np.flatnonzero(steps_s > MAX_STEP_S)
    short_steps_s = steps_s[steps_s < MAX_DELAY_S]
    are_distinct = steps_s.all()
    if not short_steps_s.any() or (are_distinct and len(long_indices) == 0):
        return None
    # The steps within a burst are far below the mean. Clipping keeps gaps from raising the mean.
    mean_step_s = np.minimum(short_steps_s, 1).mean()
    interval_s = float(np.median(short_steps_s[short_steps_s > mean_step_s / 4]))

    following_steps_s = np.append(steps_s, interval_s)[long_indices + 1]
    is_catching_up = following_steps_s < _CATCH_UP_STEP * interval_s
    is_too_short_for_gap = steps_s[long_indices] < _MIN_GAP_STEP * interval_s
    if are_distinct and not (is_catching_up | is_too_short_for_gap).any():
        return None  # every long step is a real gap
    return interval_s


def _estimate_initial_period_s(timestamps_s: np.ndarray, burst_interval_s: float) -> float:
    """Return the median of each burst's duration divided by its sample count."""
    steps_s = np.diff(timestamps_s)
    burst_ends = np.flatnonzero(steps_s > burst_interval_s / 2)
    if len(burst_ends) < 2:
        return steps_s.mean()
    return float(np.median(np.diff(timestamps_s[burst_ends]) / np.diff(burst_ends)))


def _fit_period_s(timestamps_s: np.ndarray, segments: list[_Segment], default_s: float) -> float:
    """Return the least-squares slope of the anchors, with a separate intercept per segment."""
    anchors = [segment.anchor_indices for segment in segments]
    centered_indices = np.concatenate([indices - indices.mean() for indices in anchors])
    if not centered_indices.any():
        return default_s
    anchor_times_s = timestamps_s[np.concatenate(anchors)]
    return centered_indices @ anchor_times_s / (centered_indices @ centered_indices)


def _has_periodic_gaps(
    timestamps_s: np.ndarray, segment_count: int, period_s: float, burst_interval_s: float
) -> bool:
    """Return whether the gaps are too frequent and too regular to be trusted as real losses.

    A logger that polls slightly faster than packets arrive has a double interval every few polls.
    """
    duration_s = np.ptp(timestamps_s)
    drift_s = np.ptp(timestamps_s - np.linspace(0, duration_s, len(timestamps_s)))
    is_steady = drift_s < _MAX_STEADY_DRIFT * burst_interval_s
    are_gaps_frequent = segment_count > max(_MIN_PERIODIC_SEGMENTS, duration_s / _BREATH_PERIOD_S)
    return is_steady and are_gaps_frequent and _has_packets(period_s, burst_interval_s)


def _has_packets(period_s: float, burst_interval_s: float) -> bool:
    return burst_interval_s > 2 * period_s


def _find_segments(
    timestamps_s: np.ndarray, period_s: float, burst_interval_s: float, is_final: bool
) -> list[_Segment]:
    """Split the samples at the gaps, and choose each segment's anchors.

    With `is_final`, `period_s` is accurate enough to also exclude anchors that were delayed.
    """
    steps_s = np.diff(timestamps_s, append=np.inf)
    lags_s = timestamps_s - np.arange(len(timestamps_s)) * period_s
    min_future_lags_s = _compute_forward_minimum(lags_s, int(MAX_DELAY_S / period_s) + 1)
    # A smaller rise in the lag is noise, or is less than about one lost sample.
    min_loss_s = max(MAX_STEP_S - period_s, 0.8 * period_s, _MAX_LAG_NOISE * burst_interval_s)

    # The last sample of a burst is the least delayed, so only those are gap or anchor candidates.
    burst_ends = np.flatnonzero(steps_s > period_s / 2)
    lag_rises_s = min_future_lags_s[burst_ends + 1] - lags_s[burst_ends]
    precedes_gap = (steps_s[burst_ends] > MAX_STEP_S) & (lag_rises_s > min_loss_s)
    # The last packet before a gap may be incomplete. That raises its lag, although no sample was
    # lost before it, so it neither follows a gap nor serves as an anchor.
    is_partial_packet = np.zeros(len(burst_ends), bool)
    if _has_packets(period_s, burst_interval_s):
        follows_regular_step = steps_s[burst_ends[:-1]] < _MAX_REGULAR_STEP * burst_interval_s
        is_partial_packet[1:] = precedes_gap[1:] & follows_regular_step
    precedes_gap[:-1] &= ~is_partial_packet[1:]

    delays_s = lags_s[burst_ends] - min_future_lags_s[burst_ends]
    max_delay_s = min_loss_s / 3 if is_final else np.inf
    candidates = burst_ends[~is_partial_packet & (delays_s < max_delay_s)]
    segments = []
    for start, stop in pairwise([0, *(burst_ends[precedes_gap] + 1)]):
        first, last = np.searchsorted(candidates, [start, stop])
        anchor_indices = np.array([stop - 1])
        if first < last:
            anchor_indices = _select_anchors(candidates[first:last], timestamps_s, lags_s)
        segments.append(_Segment(np.arange(start, stop), anchor_indices))
    return segments


def _compute_forward_minimum(values: np.ndarray, window_size: int) -> np.ndarray:
    """Return the minimum of `values[i : i + window_size]` for each i, followed by infinity."""
    import pandas as pd

    reversed_minima = pd.Series(values[::-1]).rolling(window_size, min_periods=1).min()
    return np.append(reversed_minima.to_numpy()[::-1], np.inf)


def _select_anchors(
    candidates: np.ndarray, timestamps_s: np.ndarray, lags_s: np.ndarray
) -> np.ndarray:
    """Return the candidate with the least lag in each anchor interval, in time order."""
    sorted_by_lag = candidates[np.argsort(lags_s[candidates])]
    intervals = timestamps_s[sorted_by_lag] // _ANCHOR_INTERVAL_S
    _, first_positions = np.unique(intervals, return_index=True)
    return sorted_by_lag[first_positions]
