"""Breaths from the caller's own detector.

With CAPNOGUARD_EXTERNAL_BREATHS, this module replaces `capno.core.breaths.detector`,
`breath_model` and `signal_input`, whose class names it therefore uses.
"""

from array import array

from capno.core.breaths.measurement import Breath
from capno.core.clock import Clock
from capno.core.codes import APNEA, CAUSE_NONE, HIGH, OFF, UNKNOWN_VALUE
from capno.core.controller import AlarmController
from capno.core.outputs import RED, SOUND
from capno.core.sensors.link import MIN_VALID_CMMHG, SensorLink
from capno.core.timing import APNEA_TIMEOUT_MS, LOOP_PERIOD_MS, MIN_APNEA_MS
from capnoguard.codegen.runtime.library.status import (
    STATUS_INVALID_ARGUMENT,
    STATUS_OK,
    STATUS_SENSOR_NOT_READY,
)

_MAX_CO2_CMMHG = 25000
_MAX_RATE_TENTHS_BPM = 3000


class CheckedBreathModel:
    """There is no classifier, so it is never faulty."""

    is_faulty: bool

    def __init__(self, is_enabled: bool) -> None:
        self.is_faulty = False


class ExternalReference:
    """The caller decides which breaths are weak, so there is no reference breath to maintain."""

    is_known: bool
    amplitude_cmmhg: int

    def __init__(self) -> None:
        self.is_known = False
        self.amplitude_cmmhg = 0

    def reset(self) -> None:
        pass

    def restore(self, amplitude_cmmhg: int) -> None:
        pass

    def restart_learning(self) -> None:
        pass

    def accept_recent(self) -> bool:
        return True


class BreathDetector:
    """The interface that the controller calls, without the detection and its buffers."""

    reference: ExternalReference

    def __init__(
        self, period_ms: int, model: CheckedBreathModel, listener: AlarmController
    ) -> None:
        self.reference = ExternalReference()

    def set_sample_period(self, period_ms: int) -> None:
        pass

    def reset_patient(self) -> None:
        pass

    def interrupt(self) -> None:
        pass

    def add_samples(self, samples: "array[int]", count: int, lag_ms: int) -> None:
        pass


class SignalInput:
    """The signal counts as valid unless the caller sets a condition."""

    link: SensorLink  # always holds one valid sample, which nothing measures
    _controller: AlarmController
    _clock: Clock
    _breath: Breath
    _is_exhaling: bool

    def __init__(self, controller: AlarmController, clock: Clock, period_ms: int) -> None:
        self.link = SensorLink(LOOP_PERIOD_MS, 0, 0, 0)
        self._breath = Breath()
        self._controller = controller
        self._clock = clock
        self._is_exhaling = False
        self.link.sample_count = 1
        self.set_condition(CAUSE_NONE)

    def run_self_test(self) -> bool:
        """Return whether `apnea` is annunciated 30 s after a breath, and not a second sooner.

        The monitor must be initialized again afterwards.
        """
        controller = self._controller
        controller.update(self.link, 0, False)
        self.start_breath(0, False)
        self.end_breath(0, 0, UNKNOWN_VALUE, UNKNOWN_VALUE, UNKNOWN_VALUE)
        for _ in range(APNEA_TIMEOUT_MS // 1000):
            if controller.alarms.priorities[APNEA] != OFF:
                return False
            self._clock.advance(1000)
            controller.update(self.link, 1000, False)
        is_annunciated = controller.update_outputs(0) & (RED | SOUND) == RED | SOUND
        return controller.alarms.priorities[APNEA] == HIGH and is_annunciated

    def set_condition(self, cause: int) -> None:
        self.link.cause = cause
        if cause != CAUSE_NONE:
            self._is_exhaling = False

    def end_cycle(self, elapsed_ms: int) -> None:
        pass

    def start_breath(self, onset_ago_ms: int, is_weak: bool) -> int:
        if not 0 <= onset_ago_ms <= MIN_APNEA_MS:
            return STATUS_INVALID_ARGUMENT
        if self.link.cause != CAUSE_NONE:
            return STATUS_SENSOR_NOT_READY
        self._is_exhaling = True
        self._controller.on_breath_start(onset_ago_ms, is_weak)
        return STATUS_OK

    def end_breath(
        self,
        onset_ago_ms: int,
        end_ago_ms: int,
        etco2_cmmhg: int,
        inspired_cmmhg: int,
        rate_tenths_bpm: int,
    ) -> int:
        if self.link.cause != CAUSE_NONE:
            return STATUS_SENSOR_NOT_READY
        if not (
            self._is_exhaling
            and 0 <= end_ago_ms <= onset_ago_ms <= APNEA_TIMEOUT_MS
            and _is_unknown_or_in_range(etco2_cmmhg, MIN_VALID_CMMHG, _MAX_CO2_CMMHG)
            and _is_unknown_or_in_range(inspired_cmmhg, MIN_VALID_CMMHG, _MAX_CO2_CMMHG)
            and _is_unknown_or_in_range(rate_tenths_bpm, 1, _MAX_RATE_TENTHS_BPM)
        ):
            return STATUS_INVALID_ARGUMENT
        self._is_exhaling = False
        self._breath.etco2_cmmhg = etco2_cmmhg
        self._breath.inspired_cmmhg = inspired_cmmhg
        self._breath.rate_tenths_bpm = rate_tenths_bpm
        self._controller.on_breath_end(self._breath, onset_ago_ms, end_ago_ms)
        return STATUS_OK


def _is_unknown_or_in_range(value: int, minimum: int, maximum: int) -> bool:
    return value == UNKNOWN_VALUE or minimum <= value <= maximum
