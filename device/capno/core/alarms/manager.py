"""The list of active alarms, and which of them may sound."""

from capno.compat import TYPE_CHECKING
from capno.core.codes import ALARM_COUNT, CAUSE_NONE, LOW, OFF

if TYPE_CHECKING:
    from capno.core.listener import Listener


class AlarmManager:
    priorities: bytearray  # by alarm code
    causes: bytearray  # by alarm code
    visual_priority: int  # the highest active priority
    auditory_priority: int  # the same, without muted notices; an audio pause does not change it
    audio_pause_remaining_ms: int
    urgent_raise_count: int  # medium and high alarms started or escalated, modulo 65,536
    _is_muted: bytearray  # by alarm code
    _raised_priority: int
    _listener: "Listener"

    def __init__(self, listener: "Listener") -> None:
        self.priorities = bytearray(ALARM_COUNT)
        self.causes = bytearray(ALARM_COUNT)
        self.visual_priority = OFF
        self.auditory_priority = OFF
        self.audio_pause_remaining_ms = 0
        self.urgent_raise_count = 0
        self._is_muted = bytearray(ALARM_COUNT)
        self._raised_priority = OFF
        self._listener = listener

    def set_alarm(self, alarm: int, priority: int, cause: int) -> None:
        """Set the priority and cause of `alarm`. A new or higher alarm ends an audio pause."""
        if priority == OFF:
            cause = CAUSE_NONE
        previous_priority = self.priorities[alarm]
        if priority == previous_priority and cause == self.causes[alarm]:
            return
        self.priorities[alarm] = priority
        self.causes[alarm] = cause
        self._is_muted[alarm] = False
        self._update_priorities()
        self._listener.on_alarm_change(alarm, priority, previous_priority, cause)
        if priority > previous_priority:
            self._raised_priority = max(self._raised_priority, priority)
            if priority > LOW:
                self.urgent_raise_count = (self.urgent_raise_count + 1) & 0xFFFF
            self.end_audio_pause()

    def clear_alarm(self, alarm: int) -> None:
        self.set_alarm(alarm, OFF, CAUSE_NONE)

    def take_raised_priority(self) -> int:
        """Return the highest priority that an alarm rose to since the previous call."""
        priority = self._raised_priority
        self._raised_priority = OFF
        return priority

    def mute_notices(self) -> None:
        """Mute each active low-priority alarm until its priority or cause changes."""
        for alarm in range(ALARM_COUNT):
            self._is_muted[alarm] = self.priorities[alarm] == LOW
        self._update_priorities()

    def start_audio_pause(self, duration_s: int) -> None:
        """Pause the audio for `duration_s`. A pause in progress is not extended."""
        if self.audio_pause_remaining_ms == 0:
            self.audio_pause_remaining_ms = duration_s * 1000
            self._listener.on_audio_pause_change(True)

    def advance_audio_pause(self, elapsed_ms: int) -> None:
        if self.audio_pause_remaining_ms > elapsed_ms:
            self.audio_pause_remaining_ms -= elapsed_ms
        else:
            self.end_audio_pause()

    def end_audio_pause(self) -> None:
        if self.audio_pause_remaining_ms > 0:
            self.audio_pause_remaining_ms = 0
            self._listener.on_audio_pause_change(False)

    def _update_priorities(self) -> None:
        self.visual_priority = OFF
        self.auditory_priority = OFF
        for alarm in range(ALARM_COUNT):
            priority = self.priorities[alarm]
            if priority > self.visual_priority:
                self.visual_priority = priority
            if priority > self.auditory_priority and not self._is_muted[alarm]:
                self.auditory_priority = priority
