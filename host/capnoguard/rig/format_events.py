"""Format device and replay events as lines of text."""

from capnoguard.protocol.events import OFF, Event

_HIDDEN_EVENTS = ("breath", "wave", "ack", "state", "boot", "output", "pattern", "command")


def format_event(event: Event) -> str:
    """Return one line for `event`, or "" for a routine event such as a breath."""
    match event["event"]:
        case event_type if event_type in _HIDDEN_EVENTS:
            return ""
        case "caveat":
            return f"Note: {event['text']}"
        case "compared":
            return _format_comparison(event)
        case "alarm":
            text = _format_alarm(event)
        case "prediction":
            text = _format_prediction(event)
        case "difference":
            text = _format_difference(event)
        case _:
            fields = [f"{key}={event[key]}" for key in event if key not in ("t", "event")]
            text = " ".join([event["event"], *fields])
    return f"{event['t']:8.2f} s  {text}"


def _format_alarm(event: Event) -> str:
    if not event["active"]:
        return f"ended {event['name']}"
    cause = f": {event['cause']}" if "cause" in event else ""
    return f"ALARM {event['name']} ({event['priority']}){cause}"


def _format_prediction(event: Event) -> str:
    note = ", trained on simulated data" if event.get("simulated") else ""
    return f"{event['probability']:.0%} risk of lasting 30 s ({event['model']} model{note})"


def _format_difference(event: Event) -> str:
    change = "ended" if event["priority"] == OFF else f"({event['priority']})"
    recorded = _format_time(event["recorded_s"])
    replayed = _format_time(event["replayed_s"])
    return f"DIFFERS {event['name']} {change}: {recorded} in the log, {replayed} in this replay"


def _format_time(time_s: float | None) -> str:
    return "never" if time_s is None else f"at {time_s:.2f} s"


def _format_comparison(event: Event) -> str:
    text = f"Applied {event['log']}. Logged alarms: {event['alarms']}"
    if event["gaps"]:
        text += f"; recording gaps: {event['gaps']}"
    if event["not_replayed"]:
        text += f"; alarms not replayed: {event['not_replayed']}"
    return f"{text}; differences: {event['differences']}"
