"""Measure a complete breath from the recent capnogram."""

from capno.compat import TYPE_CHECKING, const
from capno.core.breaths.candidate import CARDIAC_CYCLE_TICKS, MAX_WIDTH_TICKS, BreathCandidate
from capno.core.breaths.waveform import FILTERED_MASK, FIRST_TICK, TICK_MS
from capno.core.codes import UNKNOWN_VALUE

if TYPE_CHECKING:
    from array import array

_MAX_CYCLE_TICKS = const(2400)
_MEAN_POINT_COUNT = const(8)
_MIN_PLATEAU_TICKS = const(4)
_MAX_SLOPE_CMMHG_S = const(100_000)


class Breath:
    """The measurements of the newest breath. CO2 is in hundredths of mmHg (cmmhg).

    A measurement that the waveform does not show is UNKNOWN_VALUE.
    """

    etco2_cmmhg: int
    inspired_cmmhg: int
    mean_cmmhg: int  # from the onset to the end
    rate_tenths_bpm: int
    inspiratory_ms: int
    expiratory_ms: int
    phase2_cmmhg_s: int
    phase3_cmmhg_s: int
    intercept_ms: int  # from the onset to the intersection of the phase II and phase III lines
    intercept_cmmhg: int

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Set every measurement to UNKNOWN_VALUE."""
        self.etco2_cmmhg = UNKNOWN_VALUE
        self.inspired_cmmhg = UNKNOWN_VALUE
        self.mean_cmmhg = UNKNOWN_VALUE
        self.rate_tenths_bpm = UNKNOWN_VALUE
        self.inspiratory_ms = UNKNOWN_VALUE
        self.expiratory_ms = UNKNOWN_VALUE
        self.phase2_cmmhg_s = UNKNOWN_VALUE
        self.phase3_cmmhg_s = UNKNOWN_VALUE
        self.intercept_ms = UNKNOWN_VALUE
        self.intercept_cmmhg = UNKNOWN_VALUE


def measure_breath(
    breath: Breath, co2: "array[int]", candidate: BreathCandidate, last_breath: BreathCandidate
) -> None:
    """Fill `breath` with the measurements of `candidate`. `co2` is the filtered ring buffer."""
    breath.clear()
    breath.etco2_cmmhg = candidate.peak
    if candidate.onset_tick > FIRST_TICK:  # otherwise it began before the waveform did
        breath.inspired_cmmhg = max(candidate.trough, 0)
        breath.expiratory_ms = (candidate.end_tick - candidate.onset_tick) * TICK_MS
        breath.mean_cmmhg = _compute_mean(co2, candidate)
        _measure_slopes(breath, co2, candidate)
    if last_breath.onset_tick > FIRST_TICK:
        _measure_cycle(breath, candidate, last_breath)


def _measure_cycle(
    breath: Breath, candidate: BreathCandidate, last_breath: BreathCandidate
) -> None:
    cycle_ticks = candidate.onset_tick - last_breath.onset_tick
    if not 0 < cycle_ticks <= _MAX_CYCLE_TICKS:
        return
    cycle_ms = cycle_ticks * TICK_MS
    if cycle_ticks <= CARDIAC_CYCLE_TICKS:
        # One tick is up to an eighth of a fast cycle, so time it between interpolated upstrokes.
        cycle_ms = (candidate.half_tick - last_breath.half_tick) * TICK_MS
        cycle_ms += last_breath.half_offset_ms - candidate.half_offset_ms
    breath.rate_tenths_bpm = 600_000 // cycle_ms
    if last_breath.end_tick - last_breath.onset_tick < MAX_WIDTH_TICKS:
        breath.inspiratory_ms = max(candidate.onset_tick - last_breath.end_tick, 0) * TICK_MS


def _compute_mean(co2: "array[int]", candidate: BreathCandidate) -> int:
    """Return the mean CO2 at the midpoints of equal parts of the exhalation."""
    duration_ticks = candidate.end_tick - candidate.onset_tick
    total = 0
    for index in range(_MEAN_POINT_COUNT):
        offset = (duration_ticks * (2 * index + 1) + _MEAN_POINT_COUNT) // (2 * _MEAN_POINT_COUNT)
        total += co2[(candidate.onset_tick + offset) & FILTERED_MASK]
    return total // _MEAN_POINT_COUNT


def _measure_slopes(breath: Breath, co2: "array[int]", candidate: BreathCandidate) -> None:
    """Fit a line to the upstroke (phase II) and one to the plateau (phase III)."""
    onset_tick = candidate.onset_tick
    end_tick = candidate.end_tick
    quarter = candidate.amplitude // 4
    half_level = candidate.trough + 2 * quarter
    quarter_ms = _find_crossing_ms(co2, candidate, candidate.trough + quarter)
    half_ms = _find_crossing_ms(co2, candidate, half_level)
    if quarter_ms < 0 or half_ms <= quarter_ms:
        return
    phase2 = min(quarter * 1000 // (half_ms - quarter_ms), _MAX_SLOPE_CMMHG_S)
    breath.phase2_cmmhg_s = phase2

    # The plateau is the later half of what follows the upstroke, which excludes the transition.
    # Its slope is the difference between the means of its own two halves.
    plateau_tick = (onset_tick + half_ms // TICK_MS + end_tick) // 2
    span_ticks = (end_tick - plateau_tick) // 2
    if 2 * span_ticks < _MIN_PLATEAU_TICKS:
        return
    stride = 1 + span_ticks // 8
    early_sum = 0
    late_sum = 0
    count = 0
    tick = plateau_tick
    while tick < plateau_tick + span_ticks:
        early_sum += co2[tick & FILTERED_MASK]
        late_sum += co2[(tick + span_ticks) & FILTERED_MASK]
        count += 1
        tick += stride
    phase3 = (late_sum - early_sum) * 1000 // (count * span_ticks * TICK_MS)
    breath.phase3_cmmhg_s = phase3
    if phase2 <= 2 * abs(phase3):
        return  # the lines are too close to parallel

    early_ms = (plateau_tick - onset_tick) * TICK_MS + (count - 1) * stride * TICK_MS // 2
    plateau_at_half = early_sum // count - phase3 * (early_ms - half_ms) // 1000
    after_half_ms = (plateau_at_half - half_level) * 1000 // (phase2 - phase3)
    if 0 <= half_ms + after_half_ms <= breath.expiratory_ms:
        breath.intercept_ms = half_ms + after_half_ms
        breath.intercept_cmmhg = plateau_at_half + phase3 * after_half_ms // 1000


def _find_crossing_ms(co2: "array[int]", candidate: BreathCandidate, level: int) -> int:
    """Return how long after the onset CO2 first rose through `level`, or -1 if it did not."""
    previous = co2[candidate.onset_tick & FILTERED_MASK]
    for tick in range(candidate.onset_tick + 1, candidate.end_tick + 1):
        value = co2[tick & FILTERED_MASK]
        if previous < level <= value:
            overshoot_ms = (value - level) * TICK_MS // (value - previous)
            return (tick - candidate.onset_tick) * TICK_MS - overshoot_ms
        previous = value
    return -1
