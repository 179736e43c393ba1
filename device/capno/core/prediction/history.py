"""Statistics of the patient's respiratory patterns. Times are whole seconds.

The firmware supplies the patterns that it derives from breaths, and the trainer a dataset's.
"""

from capno.compat import const
from capno.core.codes import PATTERN_APNEA, PATTERN_UNKNOWN, UNKNOWN_VALUE
from capno.core.timing import APNEA_TIMEOUT_MS, MIN_APNEA_MS, PREDICTION_MS

MIN_APNEA_S = MIN_APNEA_MS // 1000
MIN_SCORED_APNEA_S = PREDICTION_MS // 1000
PROLONGED_APNEA_S = APNEA_TIMEOUT_MS // 1000

# The mean duration is shrunk towards a prior of two typical apneas, and long apneas are capped, so
# that no single apnea dominates it.
_PRIOR_APNEA_COUNT = const(2)
_PRIOR_DURATION_S = const(27)
_MAX_COUNTED_DURATION_S = const(60)


def is_censored(duration_s: int, touches_gap: bool) -> bool:
    """Return whether an apnea may have been prolonged although `duration_s` is under 30 s.

    `touches_gap` means that the pattern just before or just after the apnea is unknown.
    """
    return touches_gap and duration_s < PROLONGED_APNEA_S


class PatternHistory:
    """A "run" is a period of one pattern, and an "event" is an apnea of 15 s or more."""

    pattern: int
    start_s: int  # of the current run
    previous_pattern: int
    previous_duration_s: int
    run_count: int
    apnea_count: int
    last_apnea_end_s: int  # or UNKNOWN_VALUE
    last_event_end_s: int
    last_event_duration_s: int  # 0 before the first event
    _duration_count: int
    _duration_sum_s: int

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.pattern = PATTERN_UNKNOWN
        self.start_s = 0
        self.previous_pattern = PATTERN_UNKNOWN
        self.previous_duration_s = 0
        self.run_count = 0
        self.apnea_count = 0
        self.last_apnea_end_s = UNKNOWN_VALUE
        self.last_event_end_s = 0
        self.last_event_duration_s = 0
        self._duration_count = _PRIOR_APNEA_COUNT
        self._duration_sum_s = _PRIOR_APNEA_COUNT * _PRIOR_DURATION_S

    def start_run(self, pattern: int, start_s: int) -> None:
        """End the current run at `start_s`, and start one of `pattern`."""
        duration_s = 0
        if self.run_count > 0:
            duration_s = start_s - self.start_s
        if self.pattern == PATTERN_APNEA and duration_s >= MIN_APNEA_S:
            self._record_apnea(start_s, duration_s, pattern)
        self.previous_pattern = self.pattern
        self.previous_duration_s = duration_s
        self.pattern = pattern
        self.start_s = start_s
        self.run_count += 1
        if pattern == PATTERN_APNEA:
            self.apnea_count += 1

    def get_mean_apnea_tenths_s(self) -> int:
        """Return the shrunken mean duration of the patient's apneas, in tenths of a second."""
        return self._duration_sum_s * 10 // self._duration_count

    def _record_apnea(self, end_s: int, duration_s: int, next_pattern: int) -> None:
        self.last_apnea_end_s = end_s
        if duration_s >= MIN_SCORED_APNEA_S:
            self.last_event_end_s = end_s
            self.last_event_duration_s = duration_s
        touches_gap = self.previous_pattern == PATTERN_UNKNOWN or next_pattern == PATTERN_UNKNOWN
        if not is_censored(duration_s, touches_gap):
            self._duration_count += 1
            self._duration_sum_s += min(duration_s, _MAX_COUNTED_DURATION_S)
