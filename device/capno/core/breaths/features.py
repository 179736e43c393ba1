"""The inputs of the breath classifier. `capno.scoring.breath_model` has their names, in order."""

from array import array

from capno.compat import const
from capno.core.breaths.candidate import BreathCandidate
from capno.core.breaths.waveform import WaveformBuffer

FEATURE_COUNT = const(21)
MAX_FEATURE_VALUE = const(1000)
_SECOND_TICKS = const(20)


class BreathFeatures:
    values: "array[int]"  # each from -MAX_FEATURE_VALUE to MAX_FEATURE_VALUE
    _count: int

    def __init__(self) -> None:
        self.values = array("h", [0] * FEATURE_COUNT)
        self._count = 0

    def compute_values(
        self,
        waveform: WaveformBuffer,
        candidate: BreathCandidate,
        previous: BreathCandidate,
        last_breath: BreathCandidate,
        reference_cmmhg: int,
        last_cycle_ticks: int,
    ) -> None:
        """Fill `values` for `candidate`. `previous` is the candidate before it, breath or not."""
        amplitude = candidate.amplitude
        trough = candidate.trough
        cycle_ticks = min(candidate.half_tick - last_breath.half_tick, MAX_FEATURE_VALUE)
        co2_1_s_before = waveform.get_co2(candidate.onset_tick - _SECOND_TICKS)
        co2_2_s_before = waveform.get_co2(candidate.onset_tick - 2 * _SECOND_TICKS)
        self._count = 0
        self._add_value(1 if candidate.has_fallen else 0)
        self._add_value(amplitude // 100)
        self._add_value(100 * trough // candidate.peak)
        self._add_value(candidate.width_ticks)
        self._add_value(candidate.baseline_ticks)
        self._add_value(candidate.rise_ticks)
        self._add_value(candidate.jump_percent)
        self._add_value(candidate.plateau_percent)
        self._add_value(candidate.reversal_percent)
        self._add_value(100 * amplitude // reference_cmmhg)
        self._add_value(100 * amplitude // last_breath.amplitude)
        self._add_value(100 * candidate.peak // last_breath.peak)
        self._add_value(100 * (trough - last_breath.trough) // amplitude)
        self._add_value(100 * candidate.width_ticks // last_breath.width_ticks)
        self._add_value(candidate.get_gap_ticks(last_breath))
        self._add_value(100 * cycle_ticks // last_cycle_ticks)
        self._add_value(100 * amplitude // previous.amplitude)
        self._add_value(candidate.half_tick - previous.half_tick)
        self._add_value(100 * (co2_1_s_before - trough) // amplitude)
        self._add_value(100 * (co2_2_s_before - trough) // amplitude)
        self._add_value(candidate.fall_percent)

    def _add_value(self, value: int) -> None:
        if value > MAX_FEATURE_VALUE:
            value = MAX_FEATURE_VALUE
        elif value < -MAX_FEATURE_VALUE:
            value = -MAX_FEATURE_VALUE
        self.values[self._count] = value
        self._count += 1
