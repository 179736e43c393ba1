"""A timer of the time without a breath."""

from capno.compat import const
from capno.core.timing import MAX_EXHALATION_MS, MIN_APNEA_MS

_STATUS_LAG_MS = const(1200)  # a sensor reports a fault up to 1 s after its waveform goes wrong
_MAX_DURATION_MS = const(86400000)  # the timer saturates here


class BreathTimer:
    """Starts when an exhalation ends, and no later than 5 s after the exhalation began."""

    duration_ms: int  # negative during an exhalation
    _is_exhaling: bool
    _previous_duration_ms: int  # the value that the last breath reset
    _last_breath_age_ms: int  # counted up to _STATUS_LAG_MS

    def __init__(self) -> None:
        self._previous_duration_ms = 0
        self.reset()

    def reset(self) -> None:
        self.duration_ms = 0
        self._is_exhaling = False
        self._last_breath_age_ms = _STATUS_LAG_MS

    def advance(self, elapsed_ms: int) -> None:
        if self.duration_ms < _MAX_DURATION_MS:
            self.duration_ms += elapsed_ms
        if self._last_breath_age_ms < _STATUS_LAG_MS:
            self._last_breath_age_ms += elapsed_ms

    def start_exhalation(self, onset_ago_ms: int) -> None:
        # Two breaths that are confirmed in one cycle end the same apnea.
        if self._last_breath_age_ms > 0:
            self._previous_duration_ms = self.duration_ms
        self._last_breath_age_ms = 0
        self._is_exhaling = True
        self.duration_ms = onset_ago_ms - MAX_EXHALATION_MS

    def end_exhalation(self, end_ago_ms: int) -> None:
        if self._is_exhaling:
            self._is_exhaling = False
            self.duration_ms = max(self.duration_ms, end_ago_ms)

    def invalidate_last_breath(self) -> bool:
        """Restore the duration if a breath ended an apnea less than 1200 ms ago.

        Call it when the sensor fails, because the failure may have produced that breath. Return
        whether the duration was restored.
        """
        if self._last_breath_age_ms >= _STATUS_LAG_MS or self._previous_duration_ms < MIN_APNEA_MS:
            return False
        self.duration_ms = self._previous_duration_ms + self._last_breath_age_ms
        return True
