"""The source of CO2 samples: the caller, or a sensor's decoder."""

from capno.core.breaths.waveform import TICK_MS
from capno.core.clock import Clock
from capno.core.codes import CAUSE_NONE, CAUSE_TOO_SLOW
from capno.core.controller import AlarmController
from capno.core.self_test import check_alarm_path
from capno.core.sensors.link import SensorLink
from capnoguard.codegen.runtime.library.fields import (
    MAX_OXYGEN_PERCENT,
    MAX_PRESSURE_MMHG,
    MIN_PRESSURE_MMHG,
)
from capnoguard.codegen.runtime.library.status import (
    STATUS_INVALID_ARGUMENT,
    STATUS_NEEDS_STANDBY,
    STATUS_OK,
)

_WARM_UP_TIMEOUT_MS = 150000  # the longest of the built-in decoders'
_RESPONSE_TIMEOUT_MS = 500


class SignalInput:
    """The caller's samples get the same validation and link monitoring as a decoder's."""

    link: SensorLink  # the one in use
    sample_link: SensorLink  # for the caller's samples
    _controller: AlarmController
    _clock: Clock
    _has_decoder: bool
    _is_period_valid: bool
    _has_samples: bool  # in this cycle

    def __init__(self, controller: AlarmController, clock: Clock, period_ms: int) -> None:
        self._is_period_valid = 1 <= period_ms <= TICK_MS
        if not self._is_period_valid:
            period_ms = TICK_MS
        self.sample_link = SensorLink(period_ms, _WARM_UP_TIMEOUT_MS, _RESPONSE_TIMEOUT_MS, 0)
        self.link = self.sample_link
        self._controller = controller
        self._clock = clock
        self._has_decoder = False
        self._has_samples = False
        self.set_condition(CAUSE_NONE)
        controller.change_sensor(period_ms)

    def run_self_test(self) -> bool:
        """Return whether the alarm path works. The monitor must be initialized again afterwards."""
        return check_alarm_path(self._controller, self._clock, self.link)

    def set_condition(self, cause: int) -> None:
        self.sample_link.condition = cause if self._is_period_valid else CAUSE_TOO_SLOW

    def add_sample(self, co2_cmmhg: int) -> None:
        if self._has_decoder:
            return
        link = self.sample_link
        if not self._has_samples:
            self._has_samples = True
            link.begin_cycle(1)
        link.frame_count += 1
        link.add_sample(co2_cmmhg)

    def end_cycle(self, elapsed_ms: int) -> None:
        """Complete `link` for this cycle, unless a decoder has done so."""
        if self._has_decoder:
            return
        link = self.sample_link
        if not self._has_samples:
            link.begin_cycle(0)
        self._has_samples = False
        link.advance_timers(elapsed_ms)
        link.end_cycle()

    def check_sensor_change(self, pressure_mmhg: int, oxygen_percent: int) -> int:
        """Return STATUS_OK if a decoder with these parameters may be attached now."""
        if not MIN_PRESSURE_MMHG <= pressure_mmhg <= MAX_PRESSURE_MMHG:
            return STATUS_INVALID_ARGUMENT
        if not 0 <= oxygen_percent <= MAX_OXYGEN_PERCENT:
            return STATUS_INVALID_ARGUMENT
        if self._controller.state_machine.is_monitoring_required():
            return STATUS_NEEDS_STANDBY
        return STATUS_OK

    def attach_decoder(self, link: SensorLink) -> None:
        self.link = link
        self._has_decoder = True
        self._controller.change_sensor(link.period_ms)

    def take_command(self, command: bytearray) -> int:
        """Move the decoder's pending command to `command`, and return its length."""
        length = self.link.command_length
        for index in range(length):
            command[index] = self.link.command[index]
        self.link.command_length = 0
        return length
