"""The whole state of the library, and its cycle."""

from capno.core.clock import Clock
from capno.core.codes import (
    ALARM_COUNT,
    CAUSE_NONE,
    CAUSE_POWER_LOSS,
    HIGH,
    OFF,
    SELF_TEST_FAILED,
)
from capno.core.controller import AlarmController
from capno.core.listener import Listener
from capno.core.prediction.predictor import ApneaPredictor
from capno.core.settings import AlarmSettings, PatientSettings
from capnoguard.codegen.runtime.library.apnea_model import CheckedApneaModel
from capnoguard.codegen.runtime.library.breath_model import CheckedBreathModel
from capnoguard.codegen.runtime.library.fields import (
    DEFAULT_REFERENCE_CMMHG,
    MAX_REFERENCE_CMMHG,
    MIN_REFERENCE_CMMHG,
)
from capnoguard.codegen.runtime.library.run_models import (
    CAPNOGRAM_DELAYS_MS,
    CAPNOGRAM_MODEL,
    FULL_DELAYS_MS,
    FULL_MODEL,
)
from capnoguard.codegen.runtime.library.signal_input import SignalInput


class Monitor:
    """The counterpart of the firmware's `Runtime`: it owns the core and its models."""

    output_bits: int
    clock: Clock
    input: SignalInput
    controller: AlarmController
    settings: PatientSettings
    current: AlarmSettings
    defaults: AlarmSettings
    _full_model: CheckedApneaModel
    _capnogram_model: CheckedApneaModel
    _breath_model: CheckedBreathModel
    predictor: ApneaPredictor

    def __init__(self, listener: Listener, sample_period_ms: int, has_models: bool) -> None:
        self.output_bits = 0
        self.clock = Clock()
        self.current = AlarmSettings()
        self.defaults = AlarmSettings()
        self.settings = PatientSettings(self.current, self.defaults)
        self._full_model = CheckedApneaModel(FULL_MODEL, FULL_DELAYS_MS, has_models)
        self._capnogram_model = CheckedApneaModel(CAPNOGRAM_MODEL, CAPNOGRAM_DELAYS_MS, has_models)
        self._breath_model = CheckedBreathModel(has_models)
        self.predictor = ApneaPredictor(self._full_model, self._capnogram_model, listener)
        self.controller = AlarmController(
            self.settings, self.predictor, self._breath_model, self.clock, listener
        )
        self.input = SignalInput(self.controller, self.clock, sample_period_ms)

    def report_self_test(self, has_passed: bool) -> None:
        if not has_passed:
            self.controller.alarms.set_alarm(SELF_TEST_FAILED, HIGH, CAUSE_NONE)

    def report_restart(self, is_power_loss: bool, reference_cmmhg: int) -> None:
        if not MIN_REFERENCE_CMMHG <= reference_cmmhg <= MAX_REFERENCE_CMMHG:
            reference_cmmhg = DEFAULT_REFERENCE_CMMHG
        cause = CAUSE_POWER_LOSS if is_power_loss else CAUSE_NONE
        self.controller.report_restart(cause, reference_cmmhg)

    def update(self, elapsed_ms: int, has_backlog: bool) -> None:
        """Run one cycle. A decoder must have received this cycle's bytes already."""
        controller = self.controller
        self.clock.advance(elapsed_ms)
        self.input.end_cycle(elapsed_ms)
        controller.update(self.input.link, elapsed_ms, has_backlog)
        if controller.state_machine.is_score_due:
            controller.score_apnea()
        self.output_bits = controller.update_outputs(elapsed_ms)

    def get_priority(self, alarm: int) -> int:
        return self.controller.alarms.priorities[alarm] if 0 <= alarm < ALARM_COUNT else OFF

    def get_cause(self, alarm: int) -> int:
        return self.controller.alarms.causes[alarm] if 0 <= alarm < ALARM_COUNT else CAUSE_NONE

    def get_apnea_ms(self) -> int:
        return max(0, self.controller.state_machine.apnea_timer.duration_ms)

    def get_reference_cmmhg(self) -> int:
        reference = self.controller.detector.reference
        return reference.amplitude_cmmhg if reference.is_known else DEFAULT_REFERENCE_CMMHG
