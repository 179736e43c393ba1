"""Validate received events. A UART console has no checksum, so a corrupt line may still be JSON."""

from capno.scoring.drugs import DRUGS
from capnoguard.data.device_log import is_finite_number
from capnoguard.protocol.events import Event

_NUMERIC_DOSE_FIELDS = {"id", "ago_s", *DRUGS}


def is_valid_event(event: Event) -> bool:
    """Return whether the fields that the live monitor relies on have the expected types."""
    event_name = event["event"]
    if event_name == "cannot_start":  # sent by the loader, which has no clock
        return True
    if not is_finite_number(event.get("t")):
        return False
    if event_name == "wave":
        return _is_valid_wave(event)
    if event_name == "status":
        return _is_valid_status(event)
    if event_name in ("dose", "withdrawn"):
        return all(is_finite_number(event[key]) for key in event.keys() & _NUMERIC_DOSE_FIELDS)
    return True


def _is_valid_wave(event: Event) -> bool:
    match event:
        case {"index": int(), "period_ms": int(period_ms), "co2_mmhg": list(samples)}:
            values = [sample for sample in samples if sample is not None]
            return period_ms > 0 and all(map(is_finite_number, values))
    return False


def _is_valid_status(event: Event) -> bool:
    match event:
        case {"protocol": int(), "alarms": list(alarms)}:
            return all(isinstance(alarm, dict) for alarm in alarms)
    return False
