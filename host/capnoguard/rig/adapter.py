"""The base class for adapters, which drive a third-party device and report its events."""

from pathlib import Path
from typing import Any

from capno.settings import FIELDS, SENSORS
from capnoguard.board.user_code import load_subclass
from capnoguard.errors import InputError
from capnoguard.protocol.event_fields import ALARMS, EVENT_FIELDS, OUTPUTS, PRIORITIES
from capnoguard.protocol.events import Event
from capnoguard.rig.scenarios.expectation import validate_choice

TOLERANCE_NAMES = ("EARLY_S", "LATE_S", "SETTLE_S")
_HIGH_PRIORITY_ALARMS = ("apnea", "no_breath_yet")
_MAX_TOLERANCE_S = 30


class Adapter:
    """Subclass this, and call `alarm`, `event` and `output` from `read_line` or `poll`.

    Each scenario gets a new instance. `send_command`, `set_button` and `cycle_power` are optional,
    and a scenario that needs a missing one is not run. They must return promptly, because the
    sensor's data stops meanwhile.

    Attributes:
        SENSOR: The device's sensor: a bundled name, or a decoder file beside the adapter's file.
        OTHER_SENSORS: Other bundled sensors that it supports, for the scenarios that name them.
        BUILD: The device's firmware version, for the report.
        COMMANDS: The console commands that `send_command` handles, apart from `set`.
        SETTINGS: The keys that `send_command` handles in a `set` command.
        REPORTS: The alarms, other events and fields that the device reports. Only these are
            checked.
        CONSOLE_BAUD: The baud rate of the device's text output.
        EARLY_S: How much earlier than a scenario specifies an alarm may occur.
        LATE_S: How much later than a scenario specifies an alarm may occur.
        SETTLE_S: Alarms are ignored until this time, as they may predate the scenario.
        sensor_name: The sensor that the rig emulates in this scenario. It is set before `start`.
    """

    SENSOR: str | Path = "capnostat"
    OTHER_SENSORS: tuple[str, ...] = ()
    BUILD = ""
    COMMANDS: tuple[str, ...] = ()
    SETTINGS: tuple[str, ...] = ()
    REPORTS: tuple[str, ...] = ("apnea",)
    CONSOLE_BAUD = 115200
    EARLY_S: float = 0
    LATE_S: float = 0
    SETTLE_S: float = 0

    # `AdaptedTarget` sets these, so that a subclass need not call `super().__init__()`.
    sensor_name: str
    _output_bits: int
    _alarms: dict[str, Event]
    _events: list[Event]

    def start(self) -> None:
        """Reset the device, and return when it is ready."""

    def read_line(self, line: str) -> None:
        """Handle one line of the device's text output."""

    def poll(self) -> None:
        """Read any other output, such as a pin. The rig calls this every 50 ms."""

    def simulate(self, from_sensor: bytes) -> tuple[bytes, str]:
        """Advance a software device by 50 ms, and return its sensor commands and text output."""
        raise NotImplementedError

    def send_command(self, line: str) -> None:
        """Make the device do what the capnoguard console command `line` asks."""
        raise NotImplementedError

    def set_button(self, is_pressed: bool) -> None:
        """Press or release the button that pauses the audio."""
        raise NotImplementedError

    def cycle_power(self) -> None:
        """Switch the device off and on again. The rig then regards its alarms as inactive."""
        raise NotImplementedError

    def close(self) -> None:
        """Release the device. The rig calls this when the scenario ends, even after an error."""

    def alarm(self, name: str, active: bool, priority: str | None = None, **fields: Any) -> None:
        """Report the state of an alarm. Repeating a state has no effect.

        The default `priority` is high for `apnea` and `no_breath_yet`, and otherwise medium.
        """
        reported_alarms = [each for each in self.REPORTS if each in ALARMS]
        validate_choice("alarm in REPORTS", name, reported_alarms)
        if not priority:
            priority = "high" if name in _HIGH_PRIORITY_ALARMS else "medium"
        validate_choice("priority", priority, PRIORITIES)
        self._alarms[name] = {
            "event": "alarm",
            "name": name,
            "priority": priority,
            "active": bool(active),
            **fields,
        }

    def output(self, name: str, active: bool) -> None:
        """Report the state of `red`, `yellow`, `cyan` or `sound`. Repeating it has no effect."""
        validate_choice("event in REPORTS", "output", self.REPORTS)
        validate_choice("output", name, OUTPUTS)
        if active:
            self._output_bits |= OUTPUTS[name]
        else:
            self._output_bits &= ~OUTPUTS[name]

    def event(self, kind: str, **fields: Any) -> None:
        """Report an event other than an alarm, such as `breath`."""
        reported_events = [each for each in self.REPORTS if each in EVENT_FIELDS]
        validate_choice("event in REPORTS", kind, reported_events)
        for key in fields:
            validate_choice(f"field of {kind}", key, EVENT_FIELDS[kind])
        self._events.append({"event": kind, **fields})


def load_adapter(adapter: str | Path | type[Adapter]) -> type[Adapter]:
    """Return the validated class for `adapter`, which is a subclass or a file that defines one."""
    adapter_class = adapter if isinstance(adapter, type) else load_subclass(Path(adapter), Adapter)
    for name in ("REPORTS", "COMMANDS", "SETTINGS", "OTHER_SENSORS"):
        value = getattr(adapter_class, name)
        if isinstance(value, str):
            raise InputError(f"{adapter}: {name}={value!r} must be a tuple, such as ({value!r},)")
    reports = adapter_class.REPORTS
    known_names = {*ALARMS, *EVENT_FIELDS}.union(*EVENT_FIELDS.values())
    for name in reports:
        if name not in known_names:
            raise InputError(
                f"{adapter}: REPORTS contains {name!r}, which is not an alarm, event or field"
            )
    if set(reports).isdisjoint(ALARMS):
        raise InputError(f"{adapter}: REPORTS must contain an alarm, one of {', '.join(ALARMS)}")
    for name in TOLERANCE_NAMES:
        seconds = getattr(adapter_class, name)
        if not 0 <= seconds <= _MAX_TOLERANCE_S:
            raise InputError(f"{adapter}: {name}={seconds} must be from 0 to {_MAX_TOLERANCE_S}")
    _validate_controls(adapter_class)
    return adapter_class


def has_hook(adapter_class: type[Adapter], name: str) -> bool:
    """Return whether `adapter_class` overrides the method `name`."""
    return getattr(adapter_class, name) is not getattr(Adapter, name)


def _validate_controls(adapter_class: type[Adapter]) -> None:
    class_name = adapter_class.__name__
    for key in adapter_class.SETTINGS:
        validate_choice(f"key in {class_name}.SETTINGS", key, FIELDS)
    for sensor in adapter_class.OTHER_SENSORS:
        validate_choice(f"sensor in {class_name}.OTHER_SENSORS", sensor, SENSORS)
    if "set" in adapter_class.COMMANDS:
        raise InputError(f"{class_name}: COMMANDS contains 'set'; list its keys in SETTINGS")
    declares_commands = adapter_class.COMMANDS or adapter_class.SETTINGS
    if declares_commands and not has_hook(adapter_class, "send_command"):
        raise InputError(f"{class_name}: has COMMANDS or SETTINGS, but defines no `send_command`")


def select_sensor(
    sensor: str | Path | None,
    adapter: str | Path | type[Adapter] | None,
    scenario_sensor: str | None = None,
) -> str | None:
    """Return the sensor that replaces a scenario's: `sensor`, else the adapter's, else None.

    The adapter's is `scenario_sensor` if that is in its `OTHER_SENSORS`.
    """
    if sensor:
        return str(sensor)
    if not adapter:
        return None
    adapter_class = load_adapter(adapter)
    if scenario_sensor in adapter_class.OTHER_SENSORS:
        return scenario_sensor
    adapter_sensor = str(adapter_class.SENSOR)
    if adapter_sensor.endswith(".py") and not isinstance(adapter, type):
        return str(Path(adapter).parent / adapter_sensor)
    return adapter_sensor
