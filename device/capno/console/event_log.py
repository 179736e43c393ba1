"""A ring buffer of the newest alarms, scores and commands. It is in RAM, so it never blocks."""

from capno.compat import TYPE_CHECKING, const

if TYPE_CHECKING:
    from typing import Any

    from capno.console.events import EventWriter

LOG_CAPACITY = const(128)
_FIELD_COUNT = const(4)  # time, subject, detail, and a cause or a value


class EventLog:
    def __init__(self, events: "EventWriter") -> None:
        self._events = events
        self._fields: "list[Any]" = [None] * (LOG_CAPACITY * _FIELD_COUNT)
        self.clear()

    def clear(self) -> None:
        self._entry_count = 0  # including overwritten entries
        self._send_index = 0
        self.is_sending = False

    def add_entry(
        self,
        subject: bytes,
        detail: bytes,
        cause_or_value: bytes | int | None = None,
        ago_s: int = 0,
    ) -> None:
        """Add an entry that is dated `ago_s` before now, overwriting the oldest if necessary."""
        fields = self._fields
        offset = self._entry_count % LOG_CAPACITY * _FIELD_COUNT
        fields[offset] = self._events.get_time_tenths_s() - 10 * ago_s
        fields[offset + 1] = subject
        fields[offset + 2] = detail
        fields[offset + 3] = cause_or_value
        self._entry_count += 1

    def start_sending(self) -> None:
        self._send_index = 0
        self.is_sending = True

    def send_next_entry(self) -> None:
        """Write the next entry, oldest first, as a `log` event; after the last, `log_end`."""
        events = self._events
        oldest_index = max(0, self._entry_count - LOG_CAPACITY)
        index = max(self._send_index, oldest_index)
        self._send_index = index + 1
        if index == self._entry_count:
            self.is_sending = False
            events.begin_event(b"log_end")
            events.write_number(b"overwritten", oldest_index)
        else:
            offset = index % LOG_CAPACITY * _FIELD_COUNT
            cause_or_value = self._fields[offset + 3]
            events.begin_event(b"log")
            events.write_number(b"at_s", self._fields[offset], 1)
            events.write_text(b"what", self._fields[offset + 1])
            events.write_text(b"detail", self._fields[offset + 2])
            if isinstance(cause_or_value, int):
                events.write_number(b"value", cause_or_value)
            elif cause_or_value is not None:
                events.write_text(b"cause", cause_or_value)
        events.end_event()
