"""The EtCO2, rate and rebreathing limit alarms."""

from array import array

from capno.compat import TYPE_CHECKING, const
from capno.core.codes import (
    CAUSE_NONE,
    ETCO2_HIGH,
    ETCO2_LOW,
    MEDIUM,
    RATE_HIGH,
    RATE_LOW,
    REBREATHING,
    UNKNOWN_VALUE,
)

if TYPE_CHECKING:
    from capno.core.alarms.manager import AlarmManager
    from capno.core.breaths.measurement import Breath
    from capno.core.settings import AlarmSettings

_DEFAULT_CYCLE_MS = const(4000)  # for a breath whose rate is unknown
_LIMIT_ALARM_COUNT = const(5)  # the codes from ETCO2_HIGH to REBREATHING


class LimitAlarms:
    """Each alarm has a counter, which rises with time beyond the limit and falls with time within.

    The alarm starts when the counter reaches `limit_delay_s`, and ends when it returns to zero.
    """

    _alarms: "AlarmManager"
    _settings: "AlarmSettings"
    _condition_delays_ms: "array[int]"  # by alarm code, less ETCO2_HIGH

    def __init__(self, alarms: "AlarmManager", settings: "AlarmSettings") -> None:
        self._alarms = alarms
        self._settings = settings
        self._condition_delays_ms = array("i", [0] * _LIMIT_ALARM_COUNT)

    def reset(self) -> None:
        for index in range(_LIMIT_ALARM_COUNT):
            self._condition_delays_ms[index] = 0
            self._alarms.clear_alarm(ETCO2_HIGH + index)

    def check_breath(self, breath: "Breath") -> None:
        """Compare each known measurement of `breath` with its limits."""
        settings = self._settings
        cycle_ms = _DEFAULT_CYCLE_MS
        rate_tenths_bpm = breath.rate_tenths_bpm
        if rate_tenths_bpm > 0:
            cycle_ms = 600000 // rate_tenths_bpm
            self._update_alarm(RATE_HIGH, rate_tenths_bpm > 10 * settings.rate_high_bpm, cycle_ms)
            self._update_alarm(RATE_LOW, rate_tenths_bpm < 10 * settings.rate_low_bpm, cycle_ms)
        etco2_cmmhg = breath.etco2_cmmhg
        if etco2_cmmhg != UNKNOWN_VALUE:
            self._update_alarm(ETCO2_HIGH, etco2_cmmhg > 100 * settings.etco2_high_mmhg, cycle_ms)
            self._update_alarm(ETCO2_LOW, etco2_cmmhg < 100 * settings.etco2_low_mmhg, cycle_ms)
        if breath.inspired_cmmhg != UNKNOWN_VALUE:
            self.check_inspired_co2(breath.inspired_cmmhg, cycle_ms)

    def check_inspired_co2(self, inspired_cmmhg: int, cycle_ms: int) -> None:
        """Compare the trough of a respiratory cycle of `cycle_ms` with the rebreathing limit."""
        is_violated = inspired_cmmhg > 100 * self._settings.inspired_high_mmhg
        self._update_alarm(REBREATHING, is_violated, cycle_ms)

    def _update_alarm(self, alarm: int, is_violated: bool, cycle_ms: int) -> None:
        counter_ms = self._condition_delays_ms[alarm - ETCO2_HIGH]
        if not is_violated and counter_ms == 0:
            return
        delay_ms = self._settings.limit_delay_s * 1000
        step_ms = min(cycle_ms, delay_ms // 2)  # one breath can neither start nor end an alarm
        if is_violated:
            counter_ms += step_ms
        else:
            counter_ms -= step_ms
        counter_ms = max(0, min(counter_ms, delay_ms))
        self._condition_delays_ms[alarm - ETCO2_HIGH] = counter_ms
        if counter_ms == delay_ms:
            self._alarms.set_alarm(alarm, MEDIUM, CAUSE_NONE)
        elif counter_ms == 0:
            self._alarms.clear_alarm(alarm)
