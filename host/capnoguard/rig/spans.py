"""Convert alarm events to the time spans that plots draw as bars."""

from collections.abc import Mapping, Sequence

from capnoguard.protocol.events import Event

Timeline = Sequence[tuple[float, Event]]  # (time_s, event)
Span = tuple[float, float, str]  # (start_s, end_s, color)
SpanRows = Mapping[str, list[Span]]  # by row label

PRIORITY_COLORS = {"high": "#d62728", "medium": "#f2a900", "low": "#17becf"}
_MAX_BOOT_REPORT_S = 1  # from an alarm that the firmware raises as it boots to the `boot` event


def get_alarm_spans(timeline: Timeline, end_s: float) -> dict[str, list[Span]]:
    """Return each alarm's active intervals by name.

    An alarm lasts until its next event, a `boot` event, or `end_s`. A device that restarts sends
    no event for the alarms that it loses.
    """
    spans_by_name: dict[str, list[Span]] = {}
    active_alarms: dict[str, tuple[float, Event]] = {}

    def end_alarm(name: str, time_s: float) -> None:
        start_s, alarm = active_alarms.pop(name)
        span = (start_s, max(start_s, time_s), PRIORITY_COLORS[alarm["priority"]])
        spans_by_name[name].append(span)

    for time_s, event in timeline:
        if event["event"] == "boot":
            for name, (start_s, alarm) in list(active_alarms.items()):
                has_boot_timestamp = alarm.get("t") == event.get("t")
                is_raised_by_boot = has_boot_timestamp and time_s - start_s < _MAX_BOOT_REPORT_S
                if not is_raised_by_boot:
                    end_alarm(name, time_s)
        elif event["event"] == "alarm":
            spans_by_name.setdefault(event["name"], [])
            if event["name"] in active_alarms:
                end_alarm(event["name"], time_s)
            if event["active"]:
                active_alarms[event["name"]] = (time_s, event)
    for name in list(active_alarms):
        end_alarm(name, end_s)
    return spans_by_name
