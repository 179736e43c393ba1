"""Types for the JSON events that a device writes to its console."""

from typing import Any, NamedTuple

Event = dict[str, Any]
OFF = "off"  # the priority of an inactive alarm


class AlarmChange(NamedTuple):
    """An alarm's activation, priority change or deactivation."""

    time_s: float
    name: str
    priority: str  # the new priority, or OFF

    @classmethod
    def from_event(cls, event: Event) -> "AlarmChange":
        """Convert an `alarm` event, or an entry of a status's `alarms` with a `t` added."""
        is_active = event.get("active", True)
        priority = str(event.get("priority")) if is_active else OFF
        return cls(event["t"], str(event.get("name")), priority)
