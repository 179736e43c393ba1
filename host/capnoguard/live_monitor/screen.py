"""Render the live monitor's screen. Text from the device is never interpreted as markup."""

import textwrap

from rich.text import Text

from capnoguard.data.device_log import is_finite_number
from capnoguard.live_monitor.capnogram import render_capnogram
from capnoguard.live_monitor.device_client import ADVISORY_EVENTS, DeviceClient
from capnoguard.live_monitor.keys import HELP_TEXT, KEY_SUMMARY, KeyHandler
from capnoguard.live_monitor.prompts import format_dose
from capnoguard.protocol.events import Event

_Banner = tuple[str, str]  # text and style

_HIGH_STYLE = "bold white on red"
_MEDIUM_STYLE = "bold black on yellow"
_LOW_STYLE = "black on cyan"
_PRIORITY_STYLES = {"high": _HIGH_STYLE, "medium": _MEDIUM_STYLE, "low": _LOW_STYLE}
_STATE_BANNERS = {
    "monitoring": ("No alarm", "black on green"),
    "waiting": ("Waiting for the first breath", _LOW_STYLE),
    "warming_up": ("NOT MONITORING: the sensor is warming up", _LOW_STYLE),
    "standby": ("NOT MONITORING: standby. Press s to resume", _LOW_STYLE),
}
_MIN_HEADER_HEIGHT = 2  # the title and the first banner are always visible
_MIN_FREE_HEIGHT_FOR_PLOT = 6
_MAX_PLOT_HEIGHT = 16
_MAX_LISTED_DOSES = 8


def render_screen(client: DeviceClient, key_handler: KeyHandler, width: int, height: int) -> Text:
    """Return one frame of `width` columns and `height` lines."""
    header = [_render_title(client)]
    for text, style in _get_banners(client):
        header += _wrap_text(text, style, width, indent=" ")
    header += [Text(), _render_readings(client), Text()]
    details = [_render_patient(client), *_render_doses(client, width), *_render_advisories(client)]
    max_footer_height = max(1, height - _MIN_HEADER_HEIGHT)
    footer = _render_footer(client, key_handler, width)[-max_footer_height:]

    # The plot takes up to two thirds of the free lines, and the event history takes the rest.
    free_height = height - len(header) - len(details) - len(footer)
    plot = []
    if free_height >= _MIN_FREE_HEIGHT_FOR_PLOT:
        plot_height = min(_MAX_PLOT_HEIGHT, free_height * 2 // 3)
        plot = render_capnogram(client.waves, client.status, width, plot_height)
    history = _render_history(client, max(0, free_height - len(plot)))

    body = header + plot + details + history
    body_height = max(_MIN_HEADER_HEIGHT, height - len(footer))
    lines = body[:body_height] + footer
    for line in lines:
        line.truncate(width, overflow="crop")
    return Text("\n").join(lines)


def _render_title(client: DeviceClient) -> Text:
    title = Text(_sanitize_text(f"capnoguard  {client.connection.port}  "), "bold")
    title.append("not a medical device  ", "not bold dim")
    if not client.recorder.error:
        title.append(_sanitize_text(f"recording {client.recorder.waveform_path.name}"), "not bold")
    return title


def _get_banners(client: DeviceClient) -> list[_Banner]:
    """Return the banners for the alarms, the device's state and a recording error."""
    status = client.status
    banners = _get_alarm_banners(status.get("alarms", []))
    state = str(status.get("state"))
    if not status:
        text = "NO CONNECTION: look at the device and the patient. Reconnecting"
        banners.append((text, _HIGH_STYLE))
    elif state != "monitoring" or not status["alarms"]:
        banners.append(_STATE_BANNERS.get(state, ("Unknown state", _MEDIUM_STYLE)))
    if client.slow_speed is not None:
        text = f"SLOW PLAYBACK: the emulator is at {client.slow_speed:.0%} of real time"
        banners.append((text, _LOW_STYLE))
    if status.get("unconfirmed"):
        banners.append(("Same patient as before? Press c if so, or n for a new one", _LOW_STYLE))
    if status.get("paused_s"):
        banners.append((f"Audio paused for {status['paused_s']} s", _LOW_STYLE))
    if client.recorder.error:
        banners.append((client.recorder.error, _MEDIUM_STYLE))
    return banners


def _get_alarm_banners(alarms: list[Event]) -> list[_Banner]:
    """Return one banner for each priority that has an active alarm, highest first."""
    banners = []
    for priority, style in _PRIORITY_STYLES.items():
        labels = [_format_alarm(alarm) for alarm in alarms if alarm.get("priority") == priority]
        if labels:
            banners.append((f"{priority.upper()}: {', '.join(labels)}", style))
    return banners


def _format_alarm(alarm: Event) -> str:
    label = _format_name(alarm.get("name")).upper()
    if "cause" in alarm:
        label += f" ({_format_name(alarm['cause'])})"
    return label


def _render_readings(client: DeviceClient) -> Text:
    status = client.status
    probability = status.get("probability")
    risk_percent = None
    risk_unit = "%"
    if probability is not None and is_finite_number(probability):
        risk_percent = probability * 100
        prediction = client.latest_events.get("prediction", {})
        if status.get("simulated") or prediction.get("simulated"):
            risk_unit += " SIMULATED"
        elif "model" in prediction:
            risk_unit += f" ({_format_name(prediction['model'])})"
    return Text.assemble(
        _render_reading("EtCO2", status.get("etco2_mmhg"), "mmHg"),
        _render_reading("Rate", status.get("rate_bpm"), "/min"),
        _render_reading("No breath", status.get("apnea_s"), "s"),
        _render_reading("Risk", risk_percent, risk_unit),
    )


def _render_reading(label: str, value: object, unit: str) -> Text:
    number = f"{value:3.0f}" if isinstance(value, int | float) else " --"
    return Text.assemble(f" {label} ", (number, "bold yellow"), _sanitize_text(f" {unit}  "))


def _render_patient(client: DeviceClient) -> Text:
    patient = client.latest_events.get("patient", {})
    known_details = {key: value for key, value in patient.items() if value is not None}
    summary = _format_fields(known_details) or "no details; press p"
    return Text(_sanitize_text(f" Patient: {summary}"))


def _render_doses(client: DeviceClient, width: int) -> list[Text]:
    """List the most recent doses, with the numbers that the withdrawal dialog asks for."""
    labels = [f"({number}) {format_dose(dose)}" for number, dose in enumerate(client.doses, 1)]
    if not labels:
        return []
    return _wrap_text(f"Doses: {', '.join(labels[-_MAX_LISTED_DOSES:])}", "", width, indent=" ")


def _render_advisories(client: DeviceClient) -> list[Text]:
    """List the latest advisory estimates, unless they may be stale."""
    alarm_names = [alarm.get("name") for alarm in client.status.get("alarms", ())]
    if not client.status or "model_fault" in alarm_names:
        return []
    lines = []
    for event_name in ADVISORY_EVENTS:
        event = client.latest_events.get(event_name)
        if event:
            label = "Advisory SIMULATED" if event.get("simulated") else "Advisory"
            text = f" {label} {_format_name(event_name)}: {_format_fields(event, 'simulated')}"
            lines.append(Text(_sanitize_text(text), "cyan"))
    return lines


def _render_history(client: DeviceClient, height: int) -> list[Text]:
    """Return exactly `height` lines of recent events, newest first."""
    events = list(reversed(client.history))[:height]
    lines = [Text(_sanitize_text(_format_event(event)), "dim") for event in events]
    padding = [Text() for _ in range(height - len(lines))]
    return lines + padding


def _render_footer(client: DeviceClient, key_handler: KeyHandler, width: int) -> list[Text]:
    """Return the help text if it is open, the prompt or last message, and the key summary."""
    message = key_handler.prompt or client.message
    is_warning = message.partition(":")[0].isupper()  # such as "REJECTED: ..."
    if is_warning:
        style = "bold red"
    elif key_handler.prompt:
        style = "bold"
    else:
        style = ""
    lines = []
    if key_handler.is_help_visible:
        lines += [Text(line) for line in HELP_TEXT.splitlines()]
    lines += _wrap_text(message, style, width)
    lines.append(Text(KEY_SUMMARY, "dim"))
    return lines


def _format_event(event: Event) -> str:
    """Format an event as a line of the history, starting with its time as minutes:seconds."""
    time_s = event["t"]
    is_alarm = event["event"] == "alarm"
    if event["event"] == "earlier_alarm" and is_finite_number(event.get("ago_s")):
        time_s -= event["ago_s"]
        is_alarm = True

    if is_alarm:
        change = "began" if event.get("active") else "ended"
        title = f"{_format_name(event.get('name'))} {change}"
        details = _format_fields(event, "name", "active", "ago_s")
    elif event["event"] == "dose":
        title = "dose"
        details = format_dose(event)
        if event.get("ago_s"):
            details += f", {event['ago_s']:.0f} s before"
    else:
        title = _format_name(event["event"])
        details = _format_fields(event, "id", "protocol")
    minutes, seconds = divmod(int(time_s), 60)
    return f" {minutes:3}:{seconds:02}  {title}  {details}"


def _format_fields(event: Event, *omitted_keys: str) -> str:
    omitted_keys += ("t", "event")
    return " ".join(f"{key}={value}" for key, value in event.items() if key not in omitted_keys)


def _format_name(name: object) -> str:
    return str(name).replace("_", " ")


def _wrap_text(text: str, style: str, width: int, indent: str = "") -> list[Text]:
    """Wrap `text` into at least one line, padded so that `style` fills the whole width."""
    lines = textwrap.wrap(
        _sanitize_text(text), max(2, width), initial_indent=indent, subsequent_indent=indent
    )
    return [Text(line.ljust(width), style) for line in lines or [""]]


def _sanitize_text(text: str) -> str:
    """Replace unprintable characters, including terminal escape codes, with "?"."""
    return "".join(character if character.isprintable() else "?" for character in text)
