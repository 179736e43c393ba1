"""Recover from a device's log the alarm changes that were missed during a disconnection."""

import math
from collections import deque

from capno.console.event_log import LOG_CAPACITY
from capno.console.names import ALARM_NAMES, PRIORITY_NAMES
from capnoguard.data.device_log import is_finite_number
from capnoguard.protocol.events import OFF, AlarmChange, Event

_TIME_TOLERANCE_S = 0.15  # the device's log has a resolution of 0.1 s


class AlarmHistory:
    """The alarm changes of one recording. All times are on the device's clock."""

    def __init__(self) -> None:
        self._changes: deque[AlarmChange] = deque(maxlen=2 * LOG_CAPACITY)
        self._start_s = math.inf

    def mark_connected(self, time_s: float) -> None:
        """Note a time of connection. Log entries from before the earliest one are ignored."""
        self._start_s = min(self._start_s, time_s)

    def add_alarm(self, event: Event) -> None:
        """Store a received `alarm` event, so that its log entry is not reported as missed."""
        self._changes.append(AlarmChange.from_event(event))

    def recover_missed_alarm(self, log_entry: Event) -> Event | None:
        """Return an `earlier_alarm` event if `log_entry` is an alarm change not yet known."""
        change = AlarmChange(
            time_s=log_entry.get("at_s", math.nan),
            name=str(log_entry.get("what")),
            priority=str(log_entry.get("detail")),
        )
        if not is_finite_number(change.time_s) or change.time_s <= self._start_s:
            return None
        if change.name.encode() not in ALARM_NAMES:
            return None
        if change.priority.encode() not in PRIORITY_NAMES or self._is_known(change):
            return None
        self._changes.append(change)

        event = {
            "t": log_entry["t"],
            "event": "earlier_alarm",
            "name": change.name,
            "priority": change.priority,
            "active": change.priority != OFF,
        }
        if "cause" in log_entry:
            event["cause"] = log_entry["cause"]
        event["ago_s"] = round(log_entry["t"] - change.time_s, 2)
        return event

    def _is_known(self, change: AlarmChange) -> bool:
        for known in self._changes:
            is_same_change = known.name == change.name and known.priority == change.priority
            if is_same_change and abs(known.time_s - change.time_s) <= _TIME_TOLERANCE_S:
                return True
        return False
