"""The events that describe the device: `boot`, `status`, `settings`, `models` and `wave`."""

from array import array

from capno.breath_measurements import convert_to_optional
from capno.compat import TYPE_CHECKING, const
from capno.console.fields import write_field
from capno.console.names import ALARM_NAMES, PRIORITY_NAMES, STATE_NAMES
from capno.core.codes import INVALID_SAMPLE, STATE_MONITORING
from capno.core.sensors.link import MAX_SAMPLES
from capno.settings import FIELDS

if TYPE_CHECKING:
    from typing import Any

    from capno.runtime import Runtime

PROTOCOL_VERSION = const(1)
_WAVE_INDEX_MODULUS = const(1000000)


class Reports:
    def __init__(
        self, runtime: "Runtime", models: "dict[str, Any]", build_id: str, self_test_passed: bool
    ) -> None:
        self._runtime = runtime
        self._events = runtime.events
        self._models = models
        self._build_id = build_id.encode()
        self._self_test_result = b"passed" if self_test_passed else b"failed"
        self._invalid_samples = array("h", [INVALID_SAMPLE] * MAX_SAMPLES)
        self._wave_index = 0
        self.is_streaming = False

    def write_boot(self, is_unplanned: bool) -> None:
        self._begin_identified_event(b"boot")
        self._events.write_flag(b"unplanned", is_unplanned)
        self._events.end_event()

    def write_status(self) -> None:
        runtime = self._runtime
        events = self._events
        controller = runtime.controller
        state_machine = controller.state_machine
        self._begin_identified_event(b"status")
        events.write_text(b"state", STATE_NAMES[state_machine.state])
        events.write_flag(b"patient_attached", state_machine.is_patient_attached)
        events.write_flag(b"unconfirmed", controller.settings.is_patient_unconfirmed)
        events.write_number(b"apnea_s", max(0, state_machine.apnea_timer.duration_ms) // 100, 1)
        self._write_readings()
        events.write_json(b"alarms", self._format_active_alarms())
        events.write_number(b"paused_s", (controller.alarms.audio_pause_remaining_ms + 999) // 1000)
        events.write_flag(b"streaming", self.is_streaming)
        events.write_number(b"lost_samples", runtime.sensor.link.lost_sample_count)
        uptime_s = "%d.%02d" % (runtime.clock.seconds, runtime.clock.ms // 10)
        events.write_json(b"uptime_s", uptime_s.encode())
        events.end_event()

    def write_settings(self) -> None:
        self._events.begin_event(b"settings")
        for key in sorted(FIELDS):
            write_field(self._events, key, getattr(self._runtime.settings, key), FIELDS[key])
        self._events.end_event()

    def write_models(self) -> None:
        self._events.begin_event(b"models")
        for name in sorted(self._models):
            module = self._models[name]
            digest = getattr(module, "DIGEST", None)
            self._events.write_text(name.encode(), digest.encode() if digest else None)
            if hasattr(module, "DELAYS_MS"):  # retuning changes these, but not the digest
                self._events.write_number(name.encode() + b"_delays", sum(module.DELAYS_MS))
        self._events.end_event()

    def write_wave(self) -> None:
        """Write the samples of this cycle, without allocating."""
        events = self._events
        link = self._runtime.sensor.link
        samples = self._invalid_samples if link.cause else link.samples
        events.begin_event(b"wave")
        events.write_number(b"index", self._wave_index)
        events.write_number(b"period_ms", link.period_ms)
        events.write_numbers(b"co2_mmhg", samples, link.sample_count, 2, INVALID_SAMPLE)
        events.end_event(True)
        self._wave_index = (self._wave_index + link.sample_count) % _WAVE_INDEX_MODULUS

    def _begin_identified_event(self, name: bytes) -> None:
        self._events.begin_event(name)
        self._events.write_number(b"protocol", PROTOCOL_VERSION)
        self._events.write_text(b"build", self._build_id)
        self._events.write_text(b"self_test", self._self_test_result)

    def _write_readings(self) -> None:
        runtime = self._runtime
        events = self._events
        state_machine = runtime.controller.state_machine
        breath = runtime.reporter.last_breath
        is_stale = runtime.sensor.link.cause or state_machine.is_apnea_timed_out
        is_current = state_machine.state == STATE_MONITORING and not is_stale
        events.write_number(b"etco2_mmhg", breath.etco2_cmmhg if is_current else None, 2)
        events.write_number(b"rate_bpm", breath.rate_tenths_bpm if is_current else None, 1)
        probability_permille = convert_to_optional(runtime.controller.probability_permille)
        events.write_number(b"probability", probability_permille, 3)
        if probability_permille is not None and runtime.reporter.is_prediction_simulated:
            events.write_flag(b"simulated", True)

    def _format_active_alarms(self) -> bytes:
        alarms = self._runtime.controller.alarms
        entries = []
        for alarm, priority in enumerate(alarms.priorities):
            if priority:
                entry = b'{"name": "' + ALARM_NAMES[alarm]
                entry += b'", "priority": "' + PRIORITY_NAMES[priority]
                cause_name = self._runtime.reporter.get_cause_name(alarms.causes[alarm])
                if cause_name:
                    entry += b'", "cause": "' + cause_name
                entries.append(entry + b'"}')
        return b"[" + b", ".join(entries) + b"]"
