"""The operating state, the timers, and the table that gives the apnea, weak-breath and sensor
alarms their priorities. No other module sets those alarms.

From         When                                                        To
-----------  ----------------------------------------------------------  ----------
warming_up   the sensor is no longer busy, or the device restarted       waiting
waiting      a sensor starts to warm up within 9 s of a clean power-on   warming_up
waiting      a breath                                                    monitoring
any          `enter_standby`                                             standby
standby      `leave_standby`                                             waiting
standby      a breath after a 10 s gap, or after a minute of standby     monitoring

Two timers run in `waiting` and `monitoring`. Any breath resets the apnea timer, and only a breath
that is not weak resets the weak-breath timer. Entering standby resets both. No audio pause, model,
setting or sensor fault resets either.

In each cycle, call `advance`, then report the sensor's status and any breaths, and then call
`update_alarms`.
"""

from capno.compat import TYPE_CHECKING, const
from capno.core.alarms.timer import BreathTimer
from capno.core.codes import (
    APNEA,
    APNEA_PREDICTED,
    CAUSE_NO_VALID_DATA,
    CAUSE_NONE,
    CAUSE_STARTING,
    HIGH,
    LOW,
    MEDIUM,
    NO_BREATH_YET,
    OFF,
    RESTART,
    SENSOR_FAULT,
    SENSOR_NOTICE,
    STATE_MONITORING,
    STATE_STANDBY,
    STATE_WAITING,
    STATE_WARMING_UP,
    WEAK_BREATHS,
    is_busy_cause,
)
from capno.core.settings import POLICY_FIXED
from capno.core.timing import APNEA_TIMEOUT_MS, MIN_APNEA_MS, PREDICTION_MS, TIMER_MARGIN_MS

if TYPE_CHECKING:
    from capno.core.alarms.manager import AlarmManager
    from capno.core.clock import Clock
    from capno.core.listener import Listener
    from capno.core.prediction.patterns import PatternTracker
    from capno.core.settings import AlarmSettings

# Alarm conditions, one bit each.
_HAS_BREATHED = const(1)
_HAS_NOT_BREATHED = const(2)
_EARLY_ALARM_DUE = const(4)
_WEAK_FOR_30_S = const(8)
_WEAK_FOR_60_S = const(16)
_SENSOR_FAULTY = const(32)
_SENSOR_BUSY = const(64)

# An alarm has the highest priority of its rows whose condition holds. The state of the apnea timer
# selects the column.
# fmt: off
_PRIORITY_TABLE = (
    # alarm           condition           stopped  running  timed out
    APNEA,            _HAS_BREATHED,      OFF,     OFF,     HIGH,
    NO_BREATH_YET,    _HAS_NOT_BREATHED,  OFF,     OFF,     HIGH,
    APNEA_PREDICTED,  _EARLY_ALARM_DUE,   OFF,     MEDIUM,  MEDIUM,
    WEAK_BREATHS,     _WEAK_FOR_30_S,     OFF,     MEDIUM,  MEDIUM,
    WEAK_BREATHS,     _WEAK_FOR_60_S,     OFF,     HIGH,    HIGH,
    SENSOR_FAULT,     _SENSOR_FAULTY,     LOW,     MEDIUM,  HIGH,
    SENSOR_NOTICE,    _SENSOR_BUSY,       LOW,     LOW,     LOW,
)
# fmt: on
_TABLE_ALARMS = (APNEA, NO_BREATH_YET, APNEA_PREDICTED, WEAK_BREATHS, SENSOR_FAULT, SENSOR_NOTICE)
_COLUMN_COUNT = const(5)
_CONDITION_COLUMN = const(1)
_STOPPED_COLUMN = const(2)
_RUNNING_COLUMN = const(3)
_TIMED_OUT_COLUMN = const(4)

_WEAK_MEDIUM_MS = const(30000)
_WEAK_HIGH_MS = const(60000)
_SENSOR_BOOT_S = const(9)  # under the lowest `apnea_s`, so that no warm-up can end an alarm
_STARTUP_NOTICE_DELAY_MS = const(2500)  # a normal initialization sequence raises no notice
_STANDBY_GAP_S = const(10)
_STANDBY_GRACE_S = const(60)
_NEVER_S = const(-1000)  # before boot, by more than any gap that matters


class AlarmStateMachine:
    state: int
    apnea_timer: BreathTimer
    is_apnea_timed_out: bool  # latched until a breath or standby
    is_score_due: bool  # the caller must score the apnea, and call `set_early_alarm_delay`
    is_patient_attached: bool  # from the first breath or a restart, until standby
    is_signal_invalid: bool
    last_breath_s: int  # since boot; breaths in standby count too

    _alarms: "AlarmManager"
    _settings: "AlarmSettings"
    _patterns: "PatternTracker"
    _clock: "Clock"
    _listener: "Listener"
    _standby_start_s: int
    _has_breathed: bool  # since the timers were last stopped

    # The current gap between breaths.
    _timeout_cause: int
    _invalid_signal_ms: int
    _is_apnea_recorded: bool  # in the patient's history
    _is_scored: bool
    _early_alarm_delay_ms: int
    _is_early_alarm_due: bool  # latched until a breath or standby

    # The current run of weak breaths.
    _weak_timer: BreathTimer
    _has_weak_breaths: bool
    _had_weak_breaths: bool  # before the last normal breath, which may yet be invalidated
    _weak_high_ms: int

    _sensor_cause: int
    _sensor_unusable_ms: int
    _may_warm_up: bool
    _applied_table_key: int  # the inputs from which the active priorities were derived

    def __init__(
        self,
        alarms: "AlarmManager",
        settings: "AlarmSettings",
        patterns: "PatternTracker",
        clock: "Clock",
        listener: "Listener",
    ) -> None:
        self._alarms = alarms
        self._settings = settings
        self._patterns = patterns
        self._clock = clock
        self._listener = listener
        self.state = STATE_WARMING_UP
        self.apnea_timer = BreathTimer()
        self.is_patient_attached = False
        self.is_signal_invalid = True
        self.last_breath_s = _NEVER_S
        self._standby_start_s = 0
        self._weak_timer = BreathTimer()
        self._has_weak_breaths = False
        self._sensor_cause = CAUSE_NONE
        self._sensor_unusable_ms = 0
        self._may_warm_up = True
        self._applied_table_key = 0
        self._reset_timers()

    def is_timing(self) -> bool:
        """Return whether the timers are running."""
        return self.state == STATE_MONITORING or self.state == STATE_WAITING

    def is_monitoring_required(self) -> bool:
        """Return whether stopping the firmware could leave a patient unmonitored."""
        return self.is_patient_attached or self.is_apnea_timed_out

    # The cycle.

    def advance(self, elapsed_ms: int) -> None:
        """Advance the timers by `elapsed_ms`, unless the state stops them."""
        if self.state == STATE_STANDBY or self.state == STATE_WARMING_UP:
            return
        self.apnea_timer.advance(elapsed_ms)
        self._weak_timer.advance(elapsed_ms)
        duration_ms = self.apnea_timer.duration_ms
        if self.is_signal_invalid:
            limit_ms = max(duration_ms, 0) + APNEA_TIMEOUT_MS
            self._invalid_signal_ms = min(self._invalid_signal_ms + elapsed_ms, limit_ms)
        if duration_ms + TIMER_MARGIN_MS >= MIN_APNEA_MS:
            self._check_apnea_timeout(duration_ms)
            self._check_early_alarm(duration_ms)

    def update_alarms(self) -> None:
        """Derive the priorities of the apnea, weak-breath and sensor alarms from the table."""
        column = _RUNNING_COLUMN
        if self.is_apnea_timed_out:
            column = _TIMED_OUT_COLUMN
        elif self.state == STATE_STANDBY or self.state == STATE_WARMING_UP:
            column = _STOPPED_COLUMN
        conditions = self._get_conditions()
        table_key = self._sensor_cause << 16 | conditions << 8 | column
        if table_key == self._applied_table_key:
            return
        self._applied_table_key = table_key

        for alarm in _TABLE_ALARMS:
            priority = OFF
            for row in range(0, len(_PRIORITY_TABLE), _COLUMN_COUNT):
                is_met = conditions & _PRIORITY_TABLE[row + _CONDITION_COLUMN] != 0
                if _PRIORITY_TABLE[row] == alarm and is_met:
                    priority = max(priority, _PRIORITY_TABLE[row + column])
            self._alarms.set_alarm(alarm, priority, self._get_cause(alarm))

    def _get_conditions(self) -> int:
        conditions = _HAS_BREATHED if self._has_breathed else _HAS_NOT_BREATHED
        if self._is_early_alarm_due:
            conditions |= _EARLY_ALARM_DUE
        if self._has_weak_breaths:
            weak_duration_ms = self._weak_timer.duration_ms + TIMER_MARGIN_MS
            if weak_duration_ms >= _WEAK_MEDIUM_MS:
                conditions |= _WEAK_FOR_30_S
            if weak_duration_ms >= self._weak_high_ms:
                conditions |= _WEAK_FOR_60_S
        cause = self._sensor_cause
        if cause != CAUSE_NONE:
            if not is_busy_cause(cause):
                conditions |= _SENSOR_FAULTY
            elif cause != CAUSE_STARTING or self._sensor_unusable_ms >= _STARTUP_NOTICE_DELAY_MS:
                conditions |= _SENSOR_BUSY
        return conditions

    def _get_cause(self, alarm: int) -> int:
        if alarm == APNEA or alarm == NO_BREATH_YET:
            return self._timeout_cause
        if alarm == SENSOR_FAULT or alarm == SENSOR_NOTICE:
            return self._sensor_cause
        return CAUSE_NONE

    def _check_apnea_timeout(self, duration_ms: int) -> None:
        timeout_ms = min(self._settings.apnea_s * 1000, APNEA_TIMEOUT_MS)
        if not self.is_apnea_timed_out and duration_ms + TIMER_MARGIN_MS >= timeout_ms:
            self.is_apnea_timed_out = True
            if self.is_signal_invalid:
                self._timeout_cause = CAUSE_NO_VALID_DATA

    def _check_early_alarm(self, duration_ms: int) -> None:
        # A gap that was not observed, such as a sensor's zeroing, says nothing about the patient.
        observed_ms = duration_ms - self._invalid_signal_ms
        if not self._has_breathed or observed_ms < MIN_APNEA_MS:
            return
        if not self._is_apnea_recorded:
            self._is_apnea_recorded = True
            self._patterns.start_apnea(self._clock.get_past_second(observed_ms))
        self.is_score_due = duration_ms >= PREDICTION_MS and not self._is_scored
        delay_ms = self._early_alarm_delay_ms
        if self._settings.policy == POLICY_FIXED:
            delay_ms = min(delay_ms, self._settings.fixed_s * 1000)
        if duration_ms >= delay_ms and not self.is_apnea_timed_out:
            self._is_early_alarm_due = True

    # Inputs from the predictor, the breath detector and the sensor.

    def set_early_alarm_delay(self, delay_ms: int) -> None:
        """Set when `apnea_predicted` starts in this apnea. `delay_ms` is clamped to 15 to 30 s."""
        self._is_scored = True
        self.is_score_due = False
        self._early_alarm_delay_ms = max(PREDICTION_MS, min(delay_ms, APNEA_TIMEOUT_MS))
        self._check_early_alarm(self.apnea_timer.duration_ms)
        self.update_alarms()

    def start_exhalation(self, onset_ago_ms: int, is_weak: bool) -> None:
        """Handle a confirmed breath. It enters `monitoring`, unless standby ignores it."""
        now_s = self._clock.seconds
        gap_s = now_s - self.last_breath_s
        self.last_breath_s = now_s
        is_in_grace_period = now_s - self._standby_start_s < _STANDBY_GRACE_S
        if self.state == STATE_STANDBY and gap_s < _STANDBY_GAP_S and is_in_grace_period:
            return

        if is_weak:
            self._has_weak_breaths = True
            if self.is_apnea_timed_out:  # only a normal breath lowers a high priority
                self._weak_high_ms = _WEAK_MEDIUM_MS
                self._weak_timer.duration_ms = max(self._weak_timer.duration_ms, _WEAK_MEDIUM_MS)
        else:
            self._weak_timer.start_exhalation(onset_ago_ms)
            self._end_weak_episode()
        if self._is_apnea_recorded:
            self._patterns.end_apnea(self._clock.get_past_second(onset_ago_ms))
        self.apnea_timer.start_exhalation(onset_ago_ms)
        self._end_apnea_episode()
        self._has_breathed = True
        self.is_patient_attached = True
        self._set_state(STATE_MONITORING)
        if not is_weak and self._alarms.priorities[RESTART] != OFF:
            self._alarms.set_alarm(RESTART, LOW, self._alarms.causes[RESTART])

    def end_exhalation(self, end_ago_ms: int) -> None:
        self.apnea_timer.end_exhalation(end_ago_ms)
        self._weak_timer.end_exhalation(end_ago_ms)

    def invalidate_last_breath(self) -> None:
        """Discard a breath that ended an apnea just before the sensor failed."""
        if self.apnea_timer.invalidate_last_breath():
            self._invalid_signal_ms = self.apnea_timer.duration_ms
        if self._weak_timer.invalidate_last_breath():
            self._has_weak_breaths = self._had_weak_breaths

    def set_sensor_status(self, cause: int, has_samples: bool, elapsed_ms: int) -> None:
        """Handle the sensor's status in this cycle. It may be omitted while the signal is valid."""
        self._sensor_cause = cause
        self.is_signal_invalid = cause != CAUSE_NONE or not has_samples
        if cause == CAUSE_NONE:
            self._may_warm_up = False
            self._sensor_unusable_ms = 0
        elif self._sensor_unusable_ms < _STARTUP_NOTICE_DELAY_MS:
            self._sensor_unusable_ms += elapsed_ms

        if not is_busy_cause(cause):
            if self.state == STATE_WARMING_UP:
                # After a stalled cycle, the sensor may have been ready throughout.
                self.apnea_timer.advance(elapsed_ms)
                self._weak_timer.advance(elapsed_ms)
                self._set_state(STATE_WAITING)
        elif self.state == STATE_WAITING and self._is_warm_up_allowed():
            self._reset_timers()
            self._set_state(STATE_WARMING_UP)

    def _is_warm_up_allowed(self) -> bool:
        return self._may_warm_up and self._clock.seconds < _SENSOR_BOOT_S

    # Inputs from the operator and the boot sequence.

    def report_restart(self, cause: int) -> None:
        """Raise `restart` and skip the warm-up period, because a patient may be attached."""
        self._may_warm_up = False
        self.is_patient_attached = True
        self._alarms.set_alarm(RESTART, HIGH, cause)
        self._set_state(STATE_WAITING)

    def enter_standby(self) -> None:
        self.is_patient_attached = False
        self._standby_start_s = self._clock.seconds
        self._reset_timers()
        self._alarms.clear_alarm(RESTART)
        self._set_state(STATE_STANDBY)
        self.update_alarms()

    def leave_standby(self) -> None:
        if self.state == STATE_STANDBY:
            self._set_state(STATE_WAITING)
            self.update_alarms()

    def accept_weak_breaths(self) -> None:
        """Count the weak breaths so far as normal breaths. The apnea timer is not changed."""
        self._weak_timer.reset()
        self._weak_timer.duration_ms = self.apnea_timer.duration_ms
        self._end_weak_episode()
        self.update_alarms()

    def _reset_timers(self) -> None:
        self.apnea_timer.reset()
        self._weak_timer.reset()
        self._has_breathed = False
        self._end_apnea_episode()
        self._end_weak_episode()

    def _end_apnea_episode(self) -> None:
        self.is_apnea_timed_out = False
        self.is_score_due = False
        self._timeout_cause = CAUSE_NONE
        self._invalid_signal_ms = 0
        self._is_apnea_recorded = False
        self._is_scored = False
        self._early_alarm_delay_ms = APNEA_TIMEOUT_MS
        self._is_early_alarm_due = False

    def _end_weak_episode(self) -> None:
        self._had_weak_breaths = self._has_weak_breaths
        self._has_weak_breaths = False
        self._weak_high_ms = _WEAK_HIGH_MS

    def _set_state(self, state: int) -> None:
        if state != self.state:
            self.state = state
            self._listener.on_state_change(state)
