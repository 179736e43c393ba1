"""Segment the capnogram into breath candidates, without knowing which of them are breaths.

A candidate starts with a rise, and lasts while CO2 stays above half its amplitude.
"""

from capno.compat import const
from capno.core.breaths.candidate import (
    BRIEF_TICKS,
    MAX_WIDTH_TICKS,
    SPIKE_TICKS,
    UPSTROKE_TICKS,
    BreathCandidate,
)
from capno.core.breaths.waveform import FILTERED_MASK, WaveformBuffer

_START_RISE_CMMHG = const(250)
_FIRST_EVALUATION_TICKS = const(10)  # each later evaluation is at twice the previous width
_PLATEAU_SPIKE_CMMHG = const(400)  # a larger rise of the plateau within SPIKE_TICKS is a spike
_DECAY_DIVISOR = const(16)


class CandidateSegmenter:
    candidate: BreathCandidate
    _waveform: WaveformBuffer
    _is_in_candidate: bool
    _trough: int  # between candidates
    _trough_tick: int
    _next_evaluation_ticks: int  # the width at which the candidate is measured next
    _evaluated_amplitude: int
    _has_decayed: bool

    def __init__(self, waveform: WaveformBuffer) -> None:
        self.candidate = BreathCandidate()
        self._waveform = waveform
        self._next_evaluation_ticks = 0
        self._evaluated_amplitude = 0
        self._has_decayed = False
        self.restart(0)

    def restart(self, co2: int) -> None:
        """Drop any candidate, and search for the next one from the level `co2`."""
        self._is_in_candidate = False
        self._trough = co2
        self._trough_tick = self._waveform.tick

    def add_tick(self, co2: int) -> bool:
        """Process the newest filtered value. Return whether `candidate` is due for evaluation."""
        now = self._waveform.tick
        if self._is_in_candidate:
            return self._extend_candidate(now, co2)
        # A trough expires after one upstroke's duration, so that drift never adds up to a rise.
        if now - self._trough_tick > UPSTROKE_TICKS:
            self._trough = self._waveform.filtered[(now - UPSTROKE_TICKS) & FILTERED_MASK]
        if co2 <= self._trough:
            self._trough = co2
            self._trough_tick = now
        elif co2 - self._trough >= _START_RISE_CMMHG:
            self._start_candidate(now, co2)
        return False

    def _start_candidate(self, now: int, co2: int) -> None:
        self._is_in_candidate = True
        self._has_decayed = False
        self._next_evaluation_ticks = _FIRST_EVALUATION_TICKS
        self.candidate.trough = self._trough
        self.candidate.half_tick = max(self._trough_tick, now - UPSTROKE_TICKS)
        self._raise_peak(now, co2)

    def _extend_candidate(self, now: int, co2: int) -> bool:
        candidate = self.candidate
        if co2 >= candidate.peak:
            earlier = self._waveform.filtered[(now - SPIKE_TICKS) & FILTERED_MASK]
            is_on_plateau = now - candidate.half_tick > BRIEF_TICKS and earlier < candidate.peak
            if not is_on_plateau or co2 - earlier < _PLATEAU_SPIKE_CMMHG:
                self._raise_peak(now, co2)
        elif candidate.peak - co2 > candidate.amplitude // _DECAY_DIVISOR:
            self._has_decayed = True
        if candidate.amplitude > 2 * self._evaluated_amplitude:
            # A breath may have started during a smaller candidate.
            self._next_evaluation_ticks = _FIRST_EVALUATION_TICKS

        has_fallen = 2 * (co2 - candidate.trough) < candidate.amplitude
        width_ticks = now - candidate.half_tick
        is_due = width_ticks >= self._next_evaluation_ticks or width_ticks >= MAX_WIDTH_TICKS
        if not (has_fallen or is_due):
            return False
        if self._next_evaluation_ticks == _FIRST_EVALUATION_TICKS:
            candidate.measure_noise(self._waveform)
        self._next_evaluation_ticks *= 2
        self._evaluated_amplitude = candidate.amplitude
        candidate.measure(self._waveform, has_fallen)
        if candidate.is_complete:
            self.restart(co2)
        return True

    def _raise_peak(self, now: int, co2: int) -> None:
        candidate = self.candidate
        candidate.peak = co2
        candidate.amplitude = co2 - candidate.trough
        if not self._has_decayed or candidate.half_tick > candidate.first_peak_tick:
            candidate.first_peak_tick = now
            self._has_decayed = False
        filtered = self._waveform.filtered
        while 2 * filtered[candidate.half_tick & FILTERED_MASK] < candidate.trough + co2:
            candidate.half_tick += 1
