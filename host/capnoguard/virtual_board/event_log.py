"""Convert the firmware's console output to the panel's event log and list of active alarms."""

from dataclasses import dataclass

from capnoguard.protocol.client import parse_event
from capnoguard.protocol.events import Event

_NEVER_LOGGED = ("wave", "breath")
# `monitor` requests these continually, so they are logged only in response to the panel.
_RESPONSES = ("ack", "status", "settings", "patient", "models", "log", "log_end")


@dataclass(frozen=True)
class LogEntry:
    """One line of the log. `style` is an alarm's priority, "panel" for a user's action, or ""."""

    time_s: float
    text: str
    style: str = ""


class EventLog:
    """Listens to the console without sending to it, so that another program can use the port.

    Attributes:
        alarms: The priority of each active alarm, by name.
        time_s: The time that new entries get.
    """

    def __init__(self) -> None:
        self.alarms: dict[str, str] = {}
        self.time_s = 0.0
        self._entries: list[LogEntry] = []
        self._pending_command = ""  # the name of the panel's unanswered command

    def add_action(self, text: str) -> None:
        """Log something that the user did."""
        self._entries.append(LogEntry(self.time_s, text, "panel"))

    def add_command(self, line: str) -> None:
        """Log a command from the panel, and include its response in the log."""
        self.add_action(f"> {line}")
        self._pending_command = line.strip().lower().partition(" ")[0]

    def add_console_output(self, lines: bytes) -> None:
        """Log the events in complete `lines`. Other text, such as the REPL's, is skipped."""
        for line in lines.splitlines():
            event = parse_event(line)
            if event:
                self.add_event(event)

    def add_event(self, event: Event) -> None:
        event_name = event["event"]
        if event_name in _NEVER_LOGGED or (event_name in _RESPONSES and not self._pending_command):
            return
        if event_name in ("ack", "error") and event.get("command") == self._pending_command:
            self._pending_command = ""
        if event_name == "alarm":
            self._add_alarm(event)
            return
        fields = [f"{key}={event[key]}" for key in event if key not in ("t", "event", "inputs")]
        self._entries.append(LogEntry(self.time_s, " ".join([event_name, *fields])))

    def clear_device_state(self) -> None:
        """Discard what the firmware loses at a reset."""
        self.alarms = {}
        self._pending_command = ""

    def take_entries(self) -> list[LogEntry]:
        """Return the entries that were added since the previous call."""
        entries = self._entries
        self._entries = []
        return entries

    def _add_alarm(self, event: Event) -> None:
        name = str(event.get("name"))
        if not event.get("active"):
            self.alarms.pop(name, None)
            self._entries.append(LogEntry(self.time_s, f"ended {name}"))
            return
        priority = str(event.get("priority"))
        self.alarms[name] = priority
        cause = f": {event['cause']}" if "cause" in event else ""
        self._entries.append(LogEntry(self.time_s, f"ALARM {name} ({priority}){cause}", priority))
