"""Recognize full-amplitude breaths at 60 to 150 a minute.

One such breath is as narrow as a spike and as fast as a heartbeat, so the rejection rules would
discard it. A series of them is distinct: no artifact repeatedly moves CO2 all the way between
the inspired and the end-tidal level.
"""

from capno.compat import const
from capno.core.breaths.candidate import BreathCandidate
from capno.core.breaths.reference import ReferenceBreath
from capno.core.breaths.rules import has_raised_trough
from capno.core.breaths.waveform import MEDIAN_LAG_TICKS, RAW_MASK, WaveformBuffer

_MIN_CYCLE_TICKS = const(7)  # 150 a minute, less one tick
_MAX_CYCLE_TICKS = const(21)  # 60 a minute, plus one tick
_MAX_VARIATION_PERCENT = const(260)  # of the range; one rise and one fall make 200
_MIN_SERIES_LENGTH = const(3)  # longer than a burst of noise
_MAX_SERIES_LENGTH = const(5)


class TachypneaDetector:
    _series_length: int  # counts up for each fast cycle, and down for each other candidate
    _cycle: BreathCandidate  # the candidate, with the trough and peak of the unfiltered samples

    def __init__(self) -> None:
        self._series_length = 0
        self._cycle = BreathCandidate()

    def add_candidate(
        self,
        candidate: BreathCandidate,
        previous: BreathCandidate,
        reference: ReferenceBreath,
        waveform: WaveformBuffer,
    ) -> bool:
        """Return whether the complete `candidate` continues a series of fast breaths.

        If it does, correct its trough and peak, which the median filter clips at these rates.
        """
        cycle_ticks = candidate.get_gap_ticks(previous) + candidate.width_ticks  # fall to fall
        if cycle_ticks > 2 * _MAX_CYCLE_TICKS:
            self._series_length = 0
        if not self._is_fast_cycle(candidate, cycle_ticks, reference, waveform):
            self._series_length = max(self._series_length - 2, 0)
            return False
        self._series_length = min(self._series_length + 1, _MAX_SERIES_LENGTH)
        if self._series_length < _MIN_SERIES_LENGTH:
            return False
        candidate.copy_from(self._cycle)
        return True

    def _is_fast_cycle(
        self,
        candidate: BreathCandidate,
        cycle_ticks: int,
        reference: ReferenceBreath,
        waveform: WaveformBuffer,
    ) -> bool:
        if not _MIN_CYCLE_TICKS <= cycle_ticks <= _MAX_CYCLE_TICKS:
            return False
        if not cycle_ticks <= 4 * candidate.width_ticks <= 3 * cycle_ticks + 2:
            return False  # the duty cycle of spikes or dropouts

        last_tick = waveform.tick - MEDIAN_LAG_TICKS
        previous = waveform.raw[(last_tick - cycle_ticks) & RAW_MASK]
        lowest = previous
        highest = previous
        variation = 0
        for tick in range(last_tick - cycle_ticks + 1, last_tick + 1):
            value = waveform.raw[tick & RAW_MASK]
            variation += value - previous if value > previous else previous - value
            if value < lowest:
                lowest = value
            elif value > highest:
                highest = value
            previous = value

        cycle = self._cycle
        cycle.copy_from(candidate)
        cycle.trough = lowest
        cycle.peak = highest
        cycle.amplitude = highest - lowest
        return (
            100 * variation <= _MAX_VARIATION_PERCENT * cycle.amplitude
            and 5 * candidate.amplitude >= 2 * cycle.amplitude  # else a spike set the range
            and not reference.is_small(cycle)
            and not has_raised_trough(cycle, reference)
        )
