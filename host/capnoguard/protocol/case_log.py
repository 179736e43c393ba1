"""Parse a device log into the inputs that the device received and the alarms that it raised."""

import heapq
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from capno.console.commands import PATIENT_FIELDS
from capno.scoring.drugs import DRUGS
from capno.settings import FIELDS, SENSOR_FIELDS, SENSORS
from capnoguard.data.device_log import IDENTIFIER_PATTERN, is_finite_number, read_log
from capnoguard.data.patients import MAX_TIME_S
from capnoguard.errors import InputError
from capnoguard.protocol.event_fields import PRIORITIES
from capnoguard.protocol.events import OFF, AlarmChange, Event
from capnoguard.protocol.patient_entries import PatientEntries

LOG_SUFFIX = ".jsonl"
_SENSOR_ALARMS = ("sensor_fault", "sensor_notice")
# These commands affect no alarm, and repeating them would modify a physical board.
_EXCLUDED_COMMANDS = ("save", "zero", "maintenance")
_COMMAND_PATTERN = re.compile(r"[\w =.+:-]{1,240}", re.ASCII)
# `monitor` requests the status and settings at the start. The replies arrive within this time.
_INITIAL_REPLY_TIMEOUT_S = 2
_STARTUP_FAULT_DELAY_S = 3  # A device that is warming up reports a sensor fault within this time.
_FIRST_GENERATED_DOSE_ID = 998_000_000  # for doses that were logged without an id


class LoggedCommand(NamedTuple):
    """A console command, and the time at which the device reported it."""

    time_s: float
    line: str

    @property
    def name(self) -> str:
        return self.line.split()[0]


@dataclass
class CaseLog:
    """The contents of a device log. Times are in seconds from the start of its recording.

    Attributes:
        path: The log file.
        simulated: Whether the log is marked as not coming from a real patient.
        initial_status: The `status` event at the start of the recording, or an empty dict.
        initial_settings: The settings at the start, without those of the sensor, as text by name.
        sensor: The bundled sensor that the device used, if known.
        model_digests: The `models` event's values by model name, if the log has one.
        model_faults: The model faults injected into an emulated device.
        commands: The commands to repeat in a replay, in order.
        patients: The doses and details of each patient. `new_patient` starts another.
        restarts: (time_s, is_crash) for each restart.
        sensor_causes: (time_s, cause) for each change of the sensor fault, with None for no fault.
        alarms: Each start, priority change and end of an alarm.
        reconnection_times_s: The times at which `monitor` regained a lost connection.
        end_s: The time of the last event.
    """

    path: Path
    simulated: bool = False
    initial_status: Event = field(default_factory=dict)
    initial_settings: dict[str, str] = field(default_factory=dict)
    sensor: str | None = None
    model_digests: dict[str, Any] | None = None
    model_faults: dict[str, str] = field(default_factory=dict)
    commands: list[LoggedCommand] = field(default_factory=list)
    patients: list[PatientEntries] = field(default_factory=lambda: [PatientEntries()])
    restarts: list[tuple[float, bool]] = field(default_factory=list)
    sensor_causes: list[tuple[float, str | None]] = field(default_factory=list)
    alarms: list[AlarmChange] = field(default_factory=list)
    reconnection_times_s: list[float] = field(default_factory=list)
    end_s: float = 0

    @property
    def has_permanent_sensor_fault(self) -> bool:
        """Whether the sensor was faulty from start to end, so that there are no samples."""
        if not self.sensor_causes or not all(cause for _, cause in self.sensor_causes):
            return False
        first_fault_s, _ = self.sensor_causes[0]
        if self.initial_status.get("state") == "warming_up":
            return first_fault_s <= _STARTUP_FAULT_DELAY_S
        return first_fault_s <= 0


def find_log(recording: Path) -> Path | None:
    """Return the NAME.jsonl beside NAME.csv or NAME.csv.gz, or None if there is none."""
    uncompressed = recording.with_suffix("") if recording.suffix.lower() == ".gz" else recording
    if uncompressed.suffix.lower() == LOG_SUFFIX and recording.exists():
        raise InputError(
            f"{recording}: a log contains no waveform; "
            f"give its recording, such as {uncompressed.stem}.csv"
        )
    for suffix in (LOG_SUFFIX, LOG_SUFFIX.upper(), LOG_SUFFIX + ".gz"):
        log_path = uncompressed.with_name(uncompressed.stem + suffix)
        if log_path.exists():
            return log_path
    return None


def read_case_log(path: Path) -> CaseLog | None:
    """Parse the log at `path`. Raise `InputError`, with the line number, for an invalid event.

    Return None for an empty file, which `replay NAME.csv --json > NAME.jsonl` creates.
    """
    if path.is_file() and path.stat().st_size == 0:
        return None
    parser = _LogParser(path)
    earlier_alarms = sorted(_read_earlier_alarms(path), key=_get_entry_time)
    for line_number, event in heapq.merge(read_log(path), earlier_alarms, key=_get_entry_time):
        try:
            parser.handle_event(event, line_number)
        except ValueError as error:
            raise InputError(f"{path}, line {line_number}: {error}") from error
    return parser.finish()


def _read_earlier_alarms(path: Path) -> Iterator[tuple[int, Event]]:
    """Yield each `earlier_alarm` as an `alarm` event at the time when it occurred."""
    for line_number, event in read_log(path):
        if event["event"] != "earlier_alarm":
            continue
        ago_s = event.get("ago_s")
        if not is_finite_number(ago_s):
            raise InputError(
                f"{path}, line {line_number}: ago_s must be a number of seconds, not {ago_s!r:.40}"
            )
        yield line_number, event | {"event": "alarm", "t": round(event["t"] - ago_s, 2)}


def _get_entry_time(entry: tuple[int, Event]) -> float:
    _, event = entry
    return event["t"]


class _LogParser:
    """Builds a `CaseLog` from events in time order.

    The device reports each accepted command in a `command` event. Version 1 logs lack those, and
    a disconnection loses them, so commands are also inferred from the events that they cause.
    """

    def __init__(self, path: Path) -> None:
        self._log = CaseLog(path)
        self._reported_commands: list[LoggedCommand] = []
        # Details, doses, settings, and state changes found after a disconnection. Each is used
        # unless it was also reported.
        self._inferred_entries: list[LoggedCommand] = []
        # Standby, audio pauses and patient changes. These are used only if none was reported.
        self._inferred_actions: list[LoggedCommand] = []
        self._priority_by_alarm: dict[str, str] = {}
        self._cause_by_sensor_alarm: dict[str, str | None] = {}
        self._device_details: dict[str, str] = {}
        self._is_in_standby = False

    def handle_event(self, event: Event, line_number: int) -> None:
        """Update the log with `event`. Raise `ValueError` if it is invalid."""
        log = self._log
        time_s = event["t"]
        if abs(time_s) > MAX_TIME_S:
            raise ValueError(f"t={time_s:g} is more than {MAX_TIME_S // 86400} days from the start")
        log.end_s = max(log.end_s, time_s)
        patient = log.patients[-1]
        match event["event"]:
            case "recording":
                self._handle_header(event)
            case "status":
                self._handle_status(event)
            case "alarm":
                self._handle_alarm(event)
            case "models" if log.model_digests is None:
                log.model_digests = {key: event[key] for key in event if key not in ("t", "event")}
            case "boot":
                patient.handle_restart()
                if time_s > 0:
                    log.restarts.append((time_s, bool(event.get("unplanned"))))
            case "command":
                self._reported_commands.append(_build_command(time_s, str(event.get("line"))))
            case "settings":
                self._handle_settings(event)
            case "patient":
                patient.update_details(event, line_number)
                self._infer_patient_command(event)
            case "dose":
                patient.add_dose(event, line_number)
                self._infer_dose_command(event)
            case "withdrawn":
                patient.withdraw_dose(event)
                arguments = _format_fields(event, ["id"])
                self._inferred_entries.append(_build_command(time_s, "withdraw", arguments))
            case "new_patient":
                log.patients.append(PatientEntries())
                self._device_details = {}
                self._inferred_actions.append(LoggedCommand(time_s, "new_patient"))
            case "audio_pause" if event.get("active"):
                self._inferred_actions.append(LoggedCommand(time_s, "pause"))
            case "state":
                self._infer_standby_command(event, self._inferred_actions)

    def finish(self) -> CaseLog:
        """Merge the reported and inferred commands, and return the log."""
        commands = list(self._reported_commands or self._inferred_actions)
        reported = {(command.time_s, command.name) for command in self._reported_commands}
        for command in self._inferred_entries:
            if (command.time_s, command.name) not in reported:
                commands.append(command)
        commands.sort(key=lambda command: command.time_s)
        self._log.commands = [each for each in commands if each.name not in _EXCLUDED_COMMANDS]
        return self._log

    def _handle_header(self, event: Event) -> None:
        faults = event.get("model_faults", {})
        if not isinstance(faults, dict) or not all(isinstance(f, str) for f in faults.values()):
            raise ValueError(f"model_faults must map models to fault names, not {faults!r:.60}")
        self._log.model_faults = faults
        self._log.simulated |= bool(event.get("simulated"))

    def _handle_settings(self, event: Event) -> None:
        # The sensor's settings are omitted, because the recorded samples already reflect them.
        settings = _format_fields(event, (key for key in FIELDS if key not in SENSOR_FIELDS))
        command = _build_command(event["t"], "set", settings)
        if self._log.initial_settings or event["t"] > _INITIAL_REPLY_TIMEOUT_S:
            self._inferred_entries.append(command)
        else:
            self._log.initial_settings = settings
        if self._log.sensor is None and event.get("sensor") in SENSORS:
            self._log.sensor = event["sensor"]

    def _infer_patient_command(self, event: Event) -> None:
        details = _format_fields(event, PATIENT_FIELDS)
        previous = self._device_details or dict.fromkeys(PATIENT_FIELDS, "unknown")
        changed = {key: value for key, value in details.items() if value != previous.get(key)}
        if changed:
            self._inferred_entries.append(_build_command(event["t"], "patient", changed))
        self._device_details = details

    def _infer_dose_command(self, event: Event) -> None:
        dose = {key: value for key, value in event.items() if value is not None}
        dose.setdefault("id", _FIRST_GENERATED_DOSE_ID + len(self._inferred_entries))
        arguments = _format_fields(dose, ["id", "ago_s", *DRUGS])
        self._inferred_entries.append(_build_command(event["t"], "dose", arguments))

    def _infer_standby_command(self, event: Event, commands: list[LoggedCommand]) -> None:
        """Append `standby` or `resume` to `commands` if the event's `state` implies one."""
        is_in_standby = event.get("state") == "standby"
        if is_in_standby != self._is_in_standby:
            commands.append(LoggedCommand(event["t"], "standby" if is_in_standby else "resume"))
        self._is_in_standby = is_in_standby

    def _handle_status(self, status: Event) -> None:
        """Record the initial status, or apply the changes that a status after a gap reveals."""
        _validate_status(status)
        time_s = status["t"]
        if not self._log.initial_status and time_s <= _INITIAL_REPLY_TIMEOUT_S:
            self._set_initial_status(status)
            time_s = 0
        else:
            self._log.reconnection_times_s.append(time_s)
            self._infer_standby_command(status, self._inferred_entries)
        active_alarms = {str(alarm.get("name")): alarm for alarm in status.get("alarms", [])}
        for name in [*(self._priority_by_alarm | active_alarms)]:
            alarm = active_alarms.get(name, {"name": name, "active": False})
            self._handle_alarm(alarm | {"t": time_s})

    def _set_initial_status(self, status: Event) -> None:
        """Store `status`, and discard the earlier events that it summarizes."""
        self._log.initial_status = status
        self._is_in_standby = status.get("state") == "standby"
        self._log.alarms.clear()
        self._log.restarts.clear()
        self._log.sensor_causes.clear()
        self._reported_commands.clear()
        self._inferred_actions.clear()
        self._priority_by_alarm.clear()
        self._cause_by_sensor_alarm.clear()

    def _handle_alarm(self, event: Event) -> None:
        change = AlarmChange.from_event(event)
        if not IDENTIFIER_PATTERN.fullmatch(str(event.get("name") or "")):
            raise ValueError(f"name={event.get('name')!a:.60} is not an alarm name")
        if change.priority not in (OFF, *PRIORITIES):
            raise ValueError(
                f"priority={change.priority!a:.60} must be one of {', '.join(PRIORITIES)}"
            )
        if change.priority != self._priority_by_alarm.get(change.name, OFF):
            self._priority_by_alarm[change.name] = change.priority
            self._log.alarms.append(change)
        if change.name in _SENSOR_ALARMS:
            self._record_sensor_cause(change, str(event.get("cause", "unknown")))

    def _record_sensor_cause(self, change: AlarmChange, reported_cause: str) -> None:
        cause = None if change.priority == OFF else reported_cause
        if cause and not IDENTIFIER_PATTERN.fullmatch(cause):
            raise ValueError(f"cause={cause!a:.60} is not the cause of a sensor alarm")
        self._cause_by_sensor_alarm[change.name] = cause
        if not cause:  # The other sensor alarm may still be active.
            cause = next(filter(None, self._cause_by_sensor_alarm.values()), None)
        self._log.sensor_causes.append((change.time_s, cause))


def _validate_status(status: Event) -> None:
    alarms = status.get("alarms", [])
    if not isinstance(alarms, list) or not all(isinstance(alarm, dict) for alarm in alarms):
        raise ValueError(f"alarms must be a list of objects, not {alarms!r:.40}")
    for key in ("apnea_s", "uptime_s"):
        value = status.get(key, 0)
        if not is_finite_number(value) or value < 0:
            raise ValueError(f"{key} must be a number of seconds from 0, not {value!r:.40}")


def _build_command(time_s: float, name: str, arguments: Mapping[str, str] = {}) -> LoggedCommand:
    """Join `name` and KEY=VALUE arguments. Raise `ValueError` unless that is one console line."""
    tokens = [name, *(f"{key}={value}" for key, value in arguments.items())]
    line = " ".join(tokens).strip().lower()
    if not _COMMAND_PATTERN.fullmatch(line):
        raise ValueError(f"{line!r:.80} is not a console command")
    return LoggedCommand(time_s, line)


def _format_fields(event: Event, keys: Iterable[str]) -> dict[str, str]:
    """Return those of `keys` that `event` has, with their values in console syntax."""
    return {key: _format_value(event[key]) for key in keys if key in event}


def _format_value(value: object) -> str:
    if value is None:
        return "unknown"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float) and is_finite_number(value):
        return f"{value:.3f}".rstrip("0").rstrip(".")
    return str(value).lower()
