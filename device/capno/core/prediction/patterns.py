"""The study's respiratory patterns, derived from breaths. Times are whole seconds since boot."""

from capno.compat import TYPE_CHECKING, const
from capno.core.codes import (
    PATTERN_APNEA,
    PATTERN_BRADYPNEA,
    PATTERN_HYPOVENTILATION,
    PATTERN_NORMAL,
    PATTERN_UNKNOWN,
    UNKNOWN_VALUE,
)
from capno.core.prediction.history import PatternHistory

if TYPE_CHECKING:
    from capno.core.listener import Listener

_BRADYPNEA_TENTHS_BPM = const(80)
_BASELINE_BREATH_COUNT = const(8)  # our choice: the study does not define its baseline EtCO2


class PatternTracker:
    """Reports each change of pattern to `history` and the listener, at strictly increasing times.

    Under 8 breaths a minute is bradypnea. An EtCO2 more than 10 % from the mean of the patient's
    first breaths is hypoventilation.
    """

    history: PatternHistory
    _listener: "Listener"
    _start_s: int  # of the current pattern
    _apnea_end_s: int  # until the breath that ended the apnea is measured; else UNKNOWN_VALUE
    _baseline_breath_count: int
    _baseline_sum_cmmhg: int

    def __init__(self, listener: "Listener") -> None:
        self.history = PatternHistory()
        self._listener = listener
        self.reset(0)

    def reset(self, now_s: int) -> None:
        self.history.reset()
        self._start_s = now_s - 1
        self._apnea_end_s = UNKNOWN_VALUE
        self._baseline_breath_count = 0
        self._baseline_sum_cmmhg = 0

    def add_breath(self, onset_s: int, etco2_cmmhg: int, rate_tenths_bpm: int) -> None:
        """Classify a breath. Either measurement may be UNKNOWN_VALUE."""
        self._apnea_end_s = UNKNOWN_VALUE
        pattern = PATTERN_NORMAL
        if etco2_cmmhg != UNKNOWN_VALUE:
            if self._baseline_breath_count < _BASELINE_BREATH_COUNT:
                self._baseline_breath_count += 1
                self._baseline_sum_cmmhg += etco2_cmmhg
            deviation = abs(etco2_cmmhg * self._baseline_breath_count - self._baseline_sum_cmmhg)
            if deviation * 10 > self._baseline_sum_cmmhg:
                pattern = PATTERN_HYPOVENTILATION
        # The rate of the first breath after an apnea measures the apnea, and not the breathing.
        is_slow = rate_tenths_bpm != UNKNOWN_VALUE and rate_tenths_bpm < _BRADYPNEA_TENTHS_BPM
        if is_slow and self.history.pattern != PATTERN_APNEA:
            pattern = PATTERN_BRADYPNEA
        self._set_pattern(pattern, onset_s)

    def start_apnea(self, onset_s: int) -> None:
        self._flush_apnea_end()
        self._set_pattern(PATTERN_APNEA, onset_s)

    def end_apnea(self, end_s: int) -> None:
        """Note the onset of a breath. The pattern changes when that breath has been measured."""
        if self.history.pattern == PATTERN_APNEA:
            self._apnea_end_s = end_s

    def mark_unknown(self, start_s: int) -> None:
        """Handle a loss of signal, or standby."""
        self._flush_apnea_end()
        self._set_pattern(PATTERN_UNKNOWN, start_s)

    def _flush_apnea_end(self) -> None:
        """End an apnea whose closing breath was never measured."""
        if self._apnea_end_s != UNKNOWN_VALUE:
            self._set_pattern(PATTERN_NORMAL, self._apnea_end_s)
            self._apnea_end_s = UNKNOWN_VALUE

    def _set_pattern(self, pattern: int, start_s: int) -> None:
        if pattern != self.history.pattern:
            self._start_s = max(start_s, self._start_s + 1)
            self.history.start_run(pattern, self._start_s)
            self._listener.on_pattern_change(pattern, self._start_s)
