"""A breath candidate: one rise and fall of the capnogram, with its shape measurements."""

from capno.compat import const
from capno.core.breaths.waveform import (
    FILTERED_MASK,
    FIRST_TICK,
    MEDIAN_LAG_TICKS,
    RAW_MASK,
    TICK_MS,
    WaveformBuffer,
)
from capno.core.timing import MAX_EXHALATION_MS

NO_TICK = const(-10_000)
SPIKE_TICKS = const(5)  # the widest spike
BRIEF_TICKS = const(9)  # a narrower candidate has low quality
UPSTROKE_TICKS = const(30)
MAX_WIDTH_TICKS = MAX_EXHALATION_MS // TICK_MS - 4  # an onset may be detected 0.2 s late
DEFAULT_CYCLE_TICKS = const(80)
CARDIAC_CYCLE_TICKS = const(30)  # 40 a minute, the lower edge of the cardiac rate band

_NARROW_TICKS = const(18)
_HALF_BEAT_TICKS = const(20)  # at 30 a minute
_GLITCH_TICKS = const(7)
_SLOW_RISE_TICKS = const(6)
_INSPIRATION_FALL_PERCENT = const(16)
_STEP_PERCENT = const(80)
_STEP_MARGIN_PERCENT = const(15)

_DEFAULT_PLATEAU_PERCENT = const(50)  # that of a sine wave
_MAX_BASELINE_TICKS = const(60)
_MAX_ONSET_SEARCH_TICKS = const(80)
_ONSET_DIVISOR = const(16)  # the onset is within 1/16 of the amplitude above the trough
_DOWNSTROKE_DIVISOR = const(128)  # a downstroke loses over 1/128 of the amplitude in each tick
_PLATEAU_DECAY_DIVISOR = const(32)
_FALL_TICKS = const(4)
_PLATEAU_LEVEL_PERCENT = const(85)
_DISCONTINUITY_CMMHG = const(200)
_DISCONTINUITY_WINDOW_TICKS = const(14)


class BreathCandidate:
    """CO2 is in hundredths of mmHg. A percentage is of the amplitude unless stated otherwise."""

    # Updated by the segmenter in every tick.
    trough: int
    peak: int
    amplitude: int
    half_tick: int  # when the upstroke passed half the amplitude
    first_peak_tick: int  # of the highest value before the plateau first decayed

    # Updated by `measure`.
    has_fallen: bool  # below half the amplitude
    is_complete: bool  # it has fallen, or has lasted MAX_WIDTH_TICKS
    onset_tick: int
    end_tick: int
    half_offset_ms: int  # how long before `half_tick` half the amplitude was crossed
    width_ticks: int  # the time above half the amplitude
    baseline_ticks: int  # from the previous fall below a third of the amplitude to `half_tick`
    rise_ticks: int  # from a quarter of the amplitude to half
    jump_percent: int  # the rise in 0.1 s around `half_tick`
    fall_percent: int  # the fall in the last 0.2 s
    plateau_percent: int  # the part of the width that is near the peak
    reversal_percent: int  # non-monotonicity: the sum of the rises that follow a dip
    rebound_percent: int  # the largest of those rises, to which noise adds little

    # Updated by `measure_noise`, from the unfiltered samples.
    discontinuity_count: int  # abrupt changes of slope
    dropout_count: int  # returns to the trough

    def __init__(self) -> None:
        self.set_default_shape(0)
        self.clear_times()
        self.first_peak_tick = NO_TICK
        self.has_fallen = False
        self.is_complete = False
        self.half_offset_ms = 0
        self.reversal_percent = 0
        self.rebound_percent = 0
        self.discontinuity_count = 0
        self.dropout_count = 0

    def set_default_shape(self, amplitude: int) -> None:
        """Take the shape of a nominal breath, as a substitute for one that was not observed."""
        self.trough = 0
        self.peak = amplitude
        self.amplitude = amplitude
        self.width_ticks = DEFAULT_CYCLE_TICKS // 2
        self.baseline_ticks = DEFAULT_CYCLE_TICKS // 2
        self.rise_ticks = 0
        self.jump_percent = 0
        self.fall_percent = 0
        self.plateau_percent = _DEFAULT_PLATEAU_PERCENT

    def clear_times(self) -> None:
        """Move the candidate into the distant past, and keep its shape."""
        self.half_tick = NO_TICK
        self.onset_tick = NO_TICK
        self.end_tick = NO_TICK

    def copy_from(self, other: "BreathCandidate") -> None:
        """Copy the measurements of `other` that later candidates are compared with."""
        self.trough = other.trough
        self.peak = other.peak
        self.amplitude = other.amplitude
        self.is_complete = other.is_complete
        self.half_tick = other.half_tick
        self.half_offset_ms = other.half_offset_ms
        self.onset_tick = other.onset_tick
        self.end_tick = other.end_tick
        self.width_ticks = other.width_ticks
        self.baseline_ticks = other.baseline_ticks
        self.rise_ticks = other.rise_ticks
        self.jump_percent = other.jump_percent
        self.fall_percent = other.fall_percent
        self.plateau_percent = other.plateau_percent
        self.rebound_percent = other.rebound_percent

    # Shape predicates.

    def get_gap_ticks(self, earlier: "BreathCandidate") -> int:
        """Return the time from the downstroke of `earlier` to this upstroke."""
        return self.half_tick - earlier.half_tick - earlier.width_ticks

    def is_truncated(self) -> bool:
        """Return whether the waveform started during this candidate."""
        return 0 <= self.half_tick <= FIRST_TICK

    def is_in_cardiac_band(self) -> bool:
        """Return whether its cycle is as short as a heartbeat's."""
        return self.baseline_ticks + self.width_ticks <= CARDIAC_CYCLE_TICKS

    def is_narrow(self) -> bool:
        """Return whether it is under 0.9 s wide, or both phases are as brief as a heartbeat's."""
        if self.width_ticks < _NARROW_TICKS:
            return True
        return self.width_ticks < _HALF_BEAT_TICKS and self.baseline_ticks <= _HALF_BEAT_TICKS

    def is_narrow_pulse(self) -> bool:
        """Return whether it is narrow and has a duty cycle under 40 %, unlike fast breathing."""
        return self.width_ticks < _NARROW_TICKS and 2 * self.baseline_ticks > 3 * self.width_ticks

    def is_glitch(self) -> bool:
        """Return whether it, or the baseline before it, lasts at most 0.35 s."""
        return self.width_ticks <= _GLITCH_TICKS or self.baseline_ticks < _GLITCH_TICKS

    def has_slow_rise(self) -> bool:
        """Return whether it took over 0.3 s from a quarter of its amplitude to half."""
        return self.rise_ticks > _SLOW_RISE_TICKS

    def has_fast_fall(self) -> bool:
        """Return whether CO2 was falling as fast as it does in an inspiration."""
        return self.fall_percent >= _INSPIRATION_FALL_PERCENT

    def is_slow_wave(self) -> bool:
        """Return whether it rises and falls slowly. An obstructed breath only rises slowly."""
        return self.has_slow_rise() and not self.has_fast_fall()

    def is_step(self, breath: "BreathCandidate") -> bool:
        """Return whether it rises almost at once, and distinctly faster than `breath`."""
        return (
            self.jump_percent > _STEP_PERCENT
            and self.jump_percent > breath.jump_percent + _STEP_MARGIN_PERCENT
        )

    # Measurement.

    def measure(self, waveform: WaveformBuffer, has_fallen: bool) -> None:
        """Measure the shape up to the newest tick."""
        now = waveform.tick
        self.has_fallen = has_fallen
        self.width_ticks = now - self.half_tick
        self.is_complete = has_fallen or self.width_ticks >= MAX_WIDTH_TICKS
        self._measure_upstroke(waveform)
        self._measure_plateau(waveform)
        fall = waveform.get_co2(now - _FALL_TICKS) - waveform.get_co2(now)
        self.fall_percent = 100 * fall // self.amplitude
        self.end_tick = self._find_end_tick(waveform)
        self.clamp_end_tick()

    def clamp_end_tick(self) -> None:
        """Keep the end from 2 ticks to MAX_WIDTH_TICKS after the onset."""
        if self.end_tick < self.onset_tick + 2:
            self.end_tick = self.onset_tick + 2
        elif self.end_tick > self.onset_tick + MAX_WIDTH_TICKS:
            self.end_tick = self.onset_tick + MAX_WIDTH_TICKS

    def _measure_upstroke(self, waveform: WaveformBuffer) -> None:
        co2 = waveform.filtered
        half_tick = self.half_tick
        trough = self.trough
        amplitude = self.amplitude

        before_half = co2[(half_tick - 1) & FILTERED_MASK]
        after_half = co2[half_tick & FILTERED_MASK]
        early_jump = after_half - co2[(half_tick - 2) & FILTERED_MASK]
        late_jump = waveform.get_co2(half_tick + 1) - before_half
        self.jump_percent = 100 * max(early_jump, late_jump) // amplitude
        half_level = trough + amplitude // 2
        self.half_offset_ms = 0
        if before_half < half_level < after_half:
            self.half_offset_ms = TICK_MS * (after_half - half_level) // (after_half - before_half)

        quarter_level = trough + amplitude // 4
        quarter_tick = half_tick
        earliest = half_tick - UPSTROKE_TICKS
        while quarter_tick > earliest and co2[(quarter_tick - 1) & FILTERED_MASK] > quarter_level:
            quarter_tick -= 1
        self.rise_ticks = half_tick - quarter_tick

        onset_level = trough + amplitude // _ONSET_DIVISOR
        tick = half_tick - 1
        earliest = max(half_tick - _MAX_ONSET_SEARCH_TICKS, FIRST_TICK)
        while tick > earliest:
            value = co2[tick & FILTERED_MASK]
            if value <= onset_level or value <= co2[(tick - 1) & FILTERED_MASK]:
                break
            tick -= 1
        self.onset_tick = tick

        third_level = trough + amplitude // 3
        tick = quarter_tick - 1
        earliest = quarter_tick - _MAX_BASELINE_TICKS
        while tick > earliest and co2[tick & FILTERED_MASK] <= third_level:
            tick -= 1
        self.baseline_ticks = half_tick - 1 - tick

    def _measure_plateau(self, waveform: WaveformBuffer) -> None:
        co2 = waveform.filtered
        plateau_level = self.trough + self.amplitude * _PLATEAU_LEVEL_PERCENT // 100
        plateau_ticks = 0
        total_rise = 0
        largest_rebound = 0
        first = co2[self.half_tick & FILTERED_MASK]
        previous = first
        dip_level = (
            self.peak
        )  # the bottom of the latest dip; until there is one, no rise exceeds it
        for tick in range(self.half_tick, waveform.tick):
            value = co2[tick & FILTERED_MASK]
            if value >= plateau_level:
                plateau_ticks += 1
            if value > previous:
                total_rise += value - previous
                if value - dip_level > largest_rebound:
                    largest_rebound = value - dip_level
            elif value < previous:
                dip_level = value
            previous = value
        if not self.is_complete:  # assume that it will recover from the current dip
            total_rise += self.peak - previous
            largest_rebound = max(largest_rebound, self.peak - previous)
        self.rebound_percent = 100 * largest_rebound // self.amplitude
        self.plateau_percent = 100 * plateau_ticks // max(self.width_ticks, 1)
        self.reversal_percent = 100 * max(total_rise - (self.peak - first), 0) // self.amplitude

    def _find_end_tick(self, waveform: WaveformBuffer) -> int:
        """Return the tick before the downstroke or, if the plateau decayed, before the decay."""
        co2 = waveform.filtered
        tick = waveform.tick
        if not self.has_fallen:
            level = min(waveform.get_co2(tick), waveform.get_co2(tick - SPIKE_TICKS))
            if self.peak - level > self.amplitude // _PLATEAU_DECAY_DIVISOR:
                return self.first_peak_tick - 1
            return tick
        min_fall = self.amplitude // _DOWNSTROKE_DIVISOR
        while tick > self.first_peak_tick:
            if co2[(tick - 1) & FILTERED_MASK] - co2[tick & FILTERED_MASK] <= min_fall:
                break
            tick -= 1
        if self.peak - co2[tick & FILTERED_MASK] < self.amplitude // 4:
            return tick - 1
        return self.first_peak_tick - 1

    def measure_noise(self, waveform: WaveformBuffer) -> None:
        """Measure impulse noise. Call it while `waveform.raw` still holds the upstroke."""
        now = waveform.tick
        self.discontinuity_count = max(
            self._count_discontinuities(waveform, now),
            self._count_discontinuities(waveform, now - BRIEF_TICKS),
        )
        # Noise that is clipped at zero averages to a plateau, but keeps returning to the trough.
        self.dropout_count = 0
        stop_tick = now - MEDIAN_LAG_TICKS
        for tick in range(stop_tick - SPIKE_TICKS - 1, stop_tick):
            if 4 * (waveform.raw[tick & RAW_MASK] - self.trough) < self.amplitude:
                self.dropout_count += 1

    def _count_discontinuities(self, waveform: WaveformBuffer, last_tick: int) -> int:
        raw = waveform.raw
        limit = _DISCONTINUITY_CMMHG + self.amplitude // 4
        count = 0
        first_tick = last_tick - _DISCONTINUITY_WINDOW_TICKS
        previous = raw[first_tick & RAW_MASK]
        slope = previous - raw[(first_tick - 1) & RAW_MASK]
        for tick in range(first_tick + 1, last_tick + 1):
            value = raw[tick & RAW_MASK]
            if not -limit <= value - previous - slope <= limit:
                count += 1
            slope = value - previous
            previous = value
        return count
