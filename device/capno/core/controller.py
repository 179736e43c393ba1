"""The entry point of the core: from a sensor's samples to the output bits."""

from capno.compat import TYPE_CHECKING, const
from capno.core.alarms.annunciator import AlarmAnnunciator
from capno.core.alarms.limits import LimitAlarms
from capno.core.alarms.manager import AlarmManager
from capno.core.alarms.state_machine import AlarmStateMachine
from capno.core.breaths.detector import BreathDetector
from capno.core.codes import (
    CAUSE_AGE,
    CAUSE_APNEA_MODEL,
    CAUSE_BREATH_MODEL,
    CAUSE_INVALID_SAMPLES,
    CAUSE_NONE,
    INVALID_SAMPLE,
    LOW,
    MODEL_FAULT,
    NOT_SCORED,
    OFF,
    RESTART,
    SETTINGS_FAULT,
    STATE_MONITORING,
    STATE_STANDBY,
    STATE_WARMING_UP,
    UNKNOWN_VALUE,
    WEAK_BREATHS,
)
from capno.core.outputs import CYAN, HEARTBEAT
from capno.core.prediction.policy import get_early_alarm_delay_ms
from capno.core.timing import LOOP_PERIOD_MS

if TYPE_CHECKING:
    from capno.core.breaths.interfaces import BreathClassifier
    from capno.core.breaths.measurement import Breath
    from capno.core.clock import Clock
    from capno.core.listener import Listener
    from capno.core.prediction.predictor import ApneaPredictor
    from capno.core.sensors.link import SensorLink
    from capno.core.settings import PatientSettings

# The results of `accept_breaths`.
BREATHS_ACCEPTED = const(0)
REJECTED_DURING_APNEA = const(1)
REJECTED_WITHOUT_WEAK_BREATHS = const(2)
REJECTED_IN_CARDIAC_BAND = const(3)

_PATIENT_CHANGE_TIMEOUT_MS = const(120000)  # long enough to have changed patients
_MAX_SAMPLE_AGE_MS = const(5000)
_DETECTOR_LAG_MS = const(500)  # the longest that the detector takes to see an exhalation end


class AlarmController:
    """In each cycle, advance the clock and call `update`; then `score_apnea` if
    `state_machine.is_score_due`; and then `update_outputs`.
    """

    alarms: AlarmManager
    state_machine: AlarmStateMachine
    annunciator: AlarmAnnunciator
    detector: BreathDetector
    predictor: "ApneaPredictor"
    settings: "PatientSettings"
    has_new_breath: bool  # a breath was reported in this cycle
    probability_permille: int  # that the current apnea lasts 30 s, or UNKNOWN_VALUE
    _limits: LimitAlarms
    _breath_model: "BreathClassifier"
    _clock: "Clock"
    _listener: "Listener"
    _has_breathed_since_patient_change: bool
    _backlog_ms: int  # the duration of the samples that are still in the UART's buffer
    _last_valid_sample_age_ms: int

    def __init__(
        self,
        settings: "PatientSettings",
        predictor: "ApneaPredictor",
        breath_model: "BreathClassifier",
        clock: "Clock",
        listener: "Listener",
    ) -> None:
        self.alarms = AlarmManager(listener)
        self.state_machine = AlarmStateMachine(
            self.alarms, settings.effective, predictor.patterns, clock, listener
        )
        self.annunciator = AlarmAnnunciator(self.alarms)
        self.detector = BreathDetector(LOOP_PERIOD_MS, breath_model, self)
        self.predictor = predictor
        self.settings = settings
        self.has_new_breath = False
        self.probability_permille = UNKNOWN_VALUE
        self._limits = LimitAlarms(self.alarms, settings.effective)
        self._breath_model = breath_model
        self._clock = clock
        self._listener = listener
        self._has_breathed_since_patient_change = False
        self._backlog_ms = 0
        self._last_valid_sample_age_ms = 0
        if predictor.is_faulty:
            self.report_model_fault(CAUSE_APNEA_MODEL)
        elif breath_model.is_faulty:
            self.report_model_fault(CAUSE_BREATH_MODEL)

    def change_sensor(self, period_ms: int) -> None:
        """Prepare for a sensor that sends a sample every `period_ms`."""
        self.detector.set_sample_period(period_ms)
        self.state_machine.is_signal_invalid = True

    # The cycle.

    def update(self, link: "SensorLink", elapsed_ms: int, has_backlog: bool) -> None:
        """Process the samples that `link` received in the last `elapsed_ms`, and set the alarms.

        `has_backlog` means that more of the sensor's bytes are waiting to be read.
        """
        state_machine = self.state_machine
        self.has_new_breath = False
        if self.alarms.audio_pause_remaining_ms > 0:
            self.alarms.advance_audio_pause(elapsed_ms)
        state_machine.advance(elapsed_ms)
        if state_machine.apnea_timer.duration_ms >= _PATIENT_CHANGE_TIMEOUT_MS:
            self._mark_patient_unconfirmed()

        # After a stalled cycle the newest sample is old, and so is any breath that it confirms.
        lag_ms = self._backlog_ms + elapsed_ms - link.sample_count * link.period_ms
        if lag_ms < 0:
            lag_ms = 0
        self._backlog_ms = lag_ms if has_backlog else 0

        if link.cause != CAUSE_NONE or state_machine.is_signal_invalid:
            if not state_machine.is_signal_invalid:
                self._handle_signal_loss()
            state_machine.set_sensor_status(link.cause, link.sample_count > 0, elapsed_ms)
        self._detect_breaths(link, elapsed_ms, lag_ms)
        state_machine.update_alarms()

    def _detect_breaths(self, link: "SensorLink", elapsed_ms: int, lag_ms: int) -> None:
        age_ms = self._last_valid_sample_age_ms + elapsed_ms
        # If the only fault is that samples are missing, those that did arrive are valid.
        is_usable = link.cause == CAUSE_NONE or link.cause == CAUSE_INVALID_SAMPLES
        if is_usable and link.sample_count > 0:
            self.detector.add_samples(link.samples, link.sample_count, lag_ms)
            if link.has_invalid_samples:
                self.state_machine.end_exhalation(age_ms + _DETECTOR_LAG_MS)
            if self._breath_model.is_faulty:
                self.report_model_fault(CAUSE_BREATH_MODEL)
            if link.samples[link.sample_count - 1] != INVALID_SAMPLE:
                self._last_valid_sample_age_ms = lag_ms
                return
        self._last_valid_sample_age_ms = min(age_ms, _MAX_SAMPLE_AGE_MS)

    def _handle_signal_loss(self) -> None:
        """End any exhalation just before the last valid sample, since its true end is not seen."""
        age_ms = self._last_valid_sample_age_ms
        self.detector.interrupt()
        self.state_machine.end_exhalation(age_ms + _DETECTOR_LAG_MS)
        self.state_machine.invalidate_last_breath()
        self.predictor.patterns.mark_unknown(self._clock.get_past_second(age_ms))

    def score_apnea(self) -> None:
        """Score the current apnea, and set the delay of the early alarm.

        An unconfirmed patient is not scored, because the history may be another patient's.
        """
        predictor = self.predictor
        self.probability_permille = UNKNOWN_VALUE
        if not self.settings.is_patient_unconfirmed:
            self.probability_permille = predictor.predict_permille()
        if predictor.is_faulty:
            self.report_model_fault(CAUSE_APNEA_MODEL)
        delay_ms = get_early_alarm_delay_ms(
            self.settings.effective, self.probability_permille, predictor.smart_delay_ms
        )
        self.state_machine.set_early_alarm_delay(delay_ms)

    def update_outputs(self, elapsed_ms: int) -> int:
        """Advance the light and sound patterns, and return the bits of `capno.core.outputs`."""
        output_bits = self.annunciator.update_outputs(elapsed_ms)
        if self._clock.ms < 500:
            output_bits |= HEARTBEAT
        state = self.state_machine.state
        if state == STATE_STANDBY or state == STATE_WARMING_UP:
            output_bits |= CYAN
        return output_bits

    # The breath detector's listener.

    def on_breath_start(self, onset_ago_ms: int, is_weak: bool) -> None:
        was_in_standby = self.state_machine.state == STATE_STANDBY
        self.state_machine.start_exhalation(onset_ago_ms, is_weak)
        if self.state_machine.state == STATE_STANDBY:
            return
        if was_in_standby:
            self.detector.reference.reset()  # breaths in standby may have been another patient's
        self.probability_permille = UNKNOWN_VALUE
        self._has_breathed_since_patient_change = True

    def on_breath_end(self, breath: "Breath", onset_ago_ms: int, end_ago_ms: int) -> None:
        if self.state_machine.state != STATE_MONITORING:
            return
        self.has_new_breath = True
        self.state_machine.end_exhalation(end_ago_ms)
        self._listener.on_breath(breath, onset_ago_ms)
        self._limits.check_breath(breath)
        onset_s = self._clock.get_past_second(onset_ago_ms)
        self.predictor.patterns.add_breath(onset_s, breath.etco2_cmmhg, breath.rate_tenths_bpm)

    def on_shallow_cycle(self, trough_cmmhg: int, cycle_ms: int) -> None:
        if self.state_machine.state != STATE_STANDBY:
            self._limits.check_inspired_co2(trough_cmmhg, cycle_ms)

    # Commands and the boot sequence.

    def report_restart(self, cause: int, reference_cmmhg: int) -> None:
        """Raise `restart`. `reference_cmmhg` keeps an artifact from becoming the reference."""
        self.detector.reference.restore(reference_cmmhg)
        self.state_machine.report_restart(cause)

    def report_model_fault(self, cause: int) -> None:
        """Raise `model_fault`. An apnea model's fault takes precedence, as it changes an alarm."""
        if cause == CAUSE_APNEA_MODEL or self.alarms.priorities[MODEL_FAULT] == OFF:
            self.alarms.set_alarm(MODEL_FAULT, LOW, cause)

    def check_patient_details(self) -> None:
        """Update `not_scored` after a change of `predictor.patient`."""
        if self.predictor.is_age_outside_population():
            self.alarms.set_alarm(NOT_SCORED, LOW, CAUSE_AGE)
        else:
            self.alarms.clear_alarm(NOT_SCORED)

    def pause_audio(self) -> None:
        """Mute the active notices, and pause the audio until `pause_s` or a new or higher alarm."""
        self.alarms.mute_notices()
        self.alarms.start_audio_pause(self.settings.current.pause_s)

    def acknowledge(self) -> None:
        """Clear the latched notices, mute the other notices, and pause any remaining audio."""
        alarms = self.alarms
        alarms.clear_alarm(SETTINGS_FAULT)
        if alarms.priorities[RESTART] == LOW:
            alarms.clear_alarm(RESTART)
        alarms.mute_notices()
        if alarms.auditory_priority != OFF:
            self.pause_audio()

    def accept_breaths(self) -> int:
        """Make the current weak breaths the reference. Return BREATHS_ACCEPTED, or why not."""
        if self.state_machine.is_apnea_timed_out:
            return REJECTED_DURING_APNEA
        if self.alarms.priorities[WEAK_BREATHS] == OFF:
            return REJECTED_WITHOUT_WEAK_BREATHS
        if not self.detector.reference.accept_recent():
            return REJECTED_IN_CARDIAC_BAND
        self.state_machine.accept_weak_breaths()
        return BREATHS_ACCEPTED

    def enter_standby(self) -> None:
        self.state_machine.enter_standby()
        self.probability_permille = UNKNOWN_VALUE
        self._limits.reset()
        self.detector.reset_patient()
        self.predictor.patterns.mark_unknown(self._clock.seconds)
        self._mark_patient_unconfirmed()
        self.alarms.end_audio_pause()

    def reset_patient(self) -> None:
        """Clear the details, doses, history and settings of the patient.

        The timers and their alarms continue, and the reference breath is kept until a normal breath
        replaces it: a command must not end an alarm, or make an artifact count as a breath.
        """
        self.predictor.reset_patient(self._clock.seconds)
        self.settings.reset()
        self.probability_permille = UNKNOWN_VALUE
        self._has_breathed_since_patient_change = False
        self.check_patient_details()
        self.detector.reference.restart_learning()
        self._limits.reset()
        self.alarms.end_audio_pause()

    def _mark_patient_unconfirmed(self) -> None:
        # Details that were entered for a patient who has not breathed yet remain valid.
        if self._has_breathed_since_patient_change:
            self._has_breathed_since_patient_change = False
            self.detector.reference.restart_learning()
            self.settings.mark_patient_unconfirmed()
