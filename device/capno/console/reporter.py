"""The core's listener: it turns numeric events into console events and log entries."""

from capno.breath_measurements import BreathMeasurements
from capno.compat import TYPE_CHECKING
from capno.console.names import ALARM_NAMES, CAUSE_NAMES, PATTERN_NAMES, PRIORITY_NAMES, STATE_NAMES
from capno.core.codes import CAUSE_NONE, FIRST_CUSTOM_CAUSE, OFF

if TYPE_CHECKING:
    from typing import Any

    from capno.console.event_log import EventLog
    from capno.console.events import EventWriter
    from capno.core.breaths.measurement import Breath
    from capno.core.clock import Clock


class EventReporter:
    """Implements `capno.core.listener.Listener`, without allocating."""

    def __init__(self, events: "EventWriter", log: "EventLog", clock: "Clock") -> None:
        self._events = events
        self._log = log
        self._clock = clock
        self.sensor: "Any" = None  # the driver, which names a plugin's own causes
        self.last_breath = BreathMeasurements()
        self.is_prediction_simulated = False  # whether its model was trained on simulated data

    def get_cause_name(self, cause: int) -> bytes | None:
        """Return the console spelling of `cause`, or None for CAUSE_NONE."""
        if cause == CAUSE_NONE:
            return None
        if cause >= FIRST_CUSTOM_CAUSE:
            return self.sensor.get_cause_name(cause)
        return CAUSE_NAMES[cause]

    def on_alarm_change(
        self, alarm: int, priority: int, previous_priority: int, cause: int
    ) -> None:
        events = self._events
        cause_name = self.get_cause_name(cause)
        events.begin_event(b"alarm")
        events.write_text(b"name", ALARM_NAMES[alarm])
        events.write_text(b"priority", PRIORITY_NAMES[priority or previous_priority])
        events.write_flag(b"active", priority != OFF)
        if cause_name:
            events.write_text(b"cause", cause_name)
        events.end_event()
        self._log.add_entry(ALARM_NAMES[alarm], PRIORITY_NAMES[priority], cause_name)

    def on_audio_pause_change(self, is_paused: bool) -> None:
        self._events.begin_event(b"audio_pause")
        self._events.write_flag(b"active", is_paused)
        self._events.end_event()
        self._log.add_entry(b"audio_pause", b"on" if is_paused else b"off")

    def on_state_change(self, state: int) -> None:
        self._events.begin_event(b"state")
        self._events.write_text(b"state", STATE_NAMES[state])
        self._events.end_event()
        self._log.add_entry(b"state", STATE_NAMES[state])

    def on_breath(self, breath: "Breath", onset_ago_ms: int) -> None:
        events = self._events
        measurements = self.last_breath
        measurements.copy_from(breath)
        events.begin_event(b"breath")
        events.write_past_time(b"onset_s", onset_ago_ms)
        events.write_number(b"etco2_mmhg", measurements.etco2_cmmhg, 2)
        events.write_number(b"inspired_mmhg", measurements.inspired_cmmhg, 2)
        events.write_number(b"rate_bpm", measurements.rate_tenths_bpm, 1)
        events.write_number(b"inspiratory_s", measurements.inspiratory_ms, 3)
        events.write_number(b"expiratory_s", measurements.expiratory_ms, 3)
        events.write_number(b"phase2_mmhg_s", measurements.phase2_cmmhg_s, 2)
        events.write_number(b"phase3_mmhg_s", measurements.phase3_cmmhg_s, 2)
        events.write_number(b"intercept_s", measurements.intercept_ms, 3)
        events.write_number(b"intercept_mmhg", measurements.intercept_cmmhg, 2)
        events.end_event(True)

    def on_pattern_change(self, pattern: int, start_s: int) -> None:
        self._events.begin_event(b"pattern")
        self._events.write_text(b"pattern", PATTERN_NAMES[pattern])
        self._events.write_number(b"ago_s", self._clock.seconds - start_s)
        self._events.end_event()

    def on_prediction(self, model: "Any", probability_permille: int) -> None:
        """Report a score. `model` is a `GeneratedApneaModel`."""
        events = self._events
        self.is_prediction_simulated = model.is_simulated
        events.begin_event(b"prediction")
        events.write_number(b"probability", probability_permille, 3)
        events.write_text(b"model", model.name)
        events.write_numbers(b"inputs", model.inputs, model.input_count, 0, None)
        if model.is_simulated:
            events.write_flag(b"simulated", True)
        events.end_event()
        self._log.add_entry(b"prediction_permille", model.name, probability_permille)
