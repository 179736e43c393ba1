"""The light and sound patterns, modelled on IEC 60601-1-8."""

from capno.compat import TYPE_CHECKING, const
from capno.core.codes import HIGH, LOW, MEDIUM, OFF
from capno.core.outputs import CYAN, RED, SOUND, YELLOW

if TYPE_CHECKING:
    from capno.core.alarms.manager import AlarmManager

# The times within a burst at which the sound turns on, off, on, and so on.
# fmt: off
_BURST_EDGES_MS = (
    0, 200,  # low priority
    0, 200, 400, 600, 800, 1000,  # medium priority
    0, 150, 250, 400, 500, 650, 1000, 1150, 1250, 1400,  # high priority
    2000, 2150, 2250, 2400, 2500, 2650, 3000, 3150, 3250, 3400,
)
# fmt: on
# By priority.
_FIRST_EDGE_INDICES = (0, 0, 2, 8)
_EDGE_COUNTS = (0, 2, 6, 20)
_BURST_PERIODS_MS = (0, 20200, 11000, 8400)

_RED_PERIOD_MS = const(500)
_YELLOW_PERIOD_MS = const(2000)
_LAMP_TEST_MS = const(1000)
_TEST_BEEP_MS = const(200)
_CONFIRMATION_TONE_MS = const(600)  # three times as long as any alarm pulse
_MAX_STEP_MS = const(75)  # a stalled loop stretches a pattern, but skips no pulse


class AlarmAnnunciator:
    _alarms: "AlarmManager"
    _lamp_test_ms: int
    _tone_remaining_ms: int
    _light_priority: int
    _light_phase_ms: int
    _burst_priority: int
    _burst_phase_ms: int
    _passed_edge_count: int

    def __init__(self, alarms: "AlarmManager") -> None:
        self._alarms = alarms
        self._lamp_test_ms = 0
        self._tone_remaining_ms = 0
        self._light_priority = OFF
        self._light_phase_ms = 0
        self._start_burst(OFF)

    def start_confirmation_tone(self) -> None:
        """Replace the current burst with one long tone. A medium or high alarm interrupts it."""
        self._tone_remaining_ms = _CONFIRMATION_TONE_MS
        self._start_burst(OFF)

    def update_outputs(self, elapsed_ms: int) -> int:
        """Advance the patterns by `elapsed_ms`, and return the bits of the lights and sounder."""
        alarms = self._alarms
        if self._lamp_test_ms < _LAMP_TEST_MS:
            self._lamp_test_ms += elapsed_ms
            if alarms.visual_priority < MEDIUM:
                if self._lamp_test_ms <= _TEST_BEEP_MS:
                    return RED | YELLOW | CYAN | SOUND
                return RED | YELLOW | CYAN
        if not (
            alarms.visual_priority
            or alarms.audio_pause_remaining_ms
            or self._light_priority
            or self._burst_priority
            or self._tone_remaining_ms
        ):
            return 0
        step_ms = min(elapsed_ms, _MAX_STEP_MS)
        output_bits = self._update_lights(step_ms)
        if alarms.audio_pause_remaining_ms > 0:
            output_bits |= CYAN
        if self._update_sound(step_ms):
            output_bits |= SOUND
        return output_bits

    def _update_lights(self, step_ms: int) -> int:
        priority = self._alarms.visual_priority
        if priority == self._light_priority:
            self._light_phase_ms = (self._light_phase_ms + step_ms) % _YELLOW_PERIOD_MS
        else:
            self._light_priority = priority
            self._light_phase_ms = 0
        if priority == HIGH and self._light_phase_ms % _RED_PERIOD_MS < _RED_PERIOD_MS // 2:
            return RED
        if priority == MEDIUM and self._light_phase_ms < _YELLOW_PERIOD_MS // 2:
            return YELLOW
        if priority == LOW:
            return CYAN
        return 0

    def _update_sound(self, step_ms: int) -> bool:
        """Return whether the sounder is on."""
        alarms = self._alarms
        if alarms.auditory_priority > LOW:
            self._tone_remaining_ms = 0
        if self._tone_remaining_ms > 0:
            self._tone_remaining_ms = max(0, self._tone_remaining_ms - step_ms)
            return True

        self._burst_phase_ms += step_ms
        raised_priority = alarms.take_raised_priority()
        if alarms.audio_pause_remaining_ms > 0:
            self._start_burst(OFF)
        elif self._is_new_burst_due(raised_priority):
            self._start_burst(alarms.auditory_priority)

        priority = self._burst_priority
        if self._passed_edge_count < _EDGE_COUNTS[priority]:
            edge_index = _FIRST_EDGE_INDICES[priority] + self._passed_edge_count
            if self._burst_phase_ms >= _BURST_EDGES_MS[edge_index]:
                self._passed_edge_count += 1
        return self._passed_edge_count % 2 == 1

    def _is_new_burst_due(self, raised_priority: int) -> bool:
        priority = self._burst_priority
        if self._alarms.auditory_priority > priority:
            return True
        if self._passed_edge_count < _EDGE_COUNTS[priority]:
            return False  # a burst is completed, so that the shortest alarm is heard
        return (
            self._alarms.auditory_priority != priority
            or raised_priority >= priority
            or self._burst_phase_ms >= _BURST_PERIODS_MS[priority]
        )

    def _start_burst(self, priority: int) -> None:
        self._burst_priority = priority
        self._burst_phase_ms = 0
        self._passed_edge_count = 0
