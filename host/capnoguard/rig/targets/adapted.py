"""A third-party device as a target, driven and observed through the user's `Adapter`."""

import contextlib

from capno.core.timing import LOOP_PERIOD_MS
from capnoguard.board.sensor_file import load_decoder
from capnoguard.errors import InputError
from capnoguard.protocol.events import Event
from capnoguard.protocol.ports import PortLostError, close_port, open_port
from capnoguard.rig.adapter import Adapter, has_hook
from capnoguard.rig.targets import is_emulated
from capnoguard.rig.targets.flags import BUTTON, POWER_CYCLE
from capnoguard.rig.targets.sensor_port import SensorPort
from capnoguard.rig.targets.target import Target, encode_events

_MAX_LINE_BYTES = 4096


class AdaptedTarget(Target):
    """Presents an adapter's reports as console events."""

    emulated = False

    def __init__(
        self, adapter_class: type[Adapter], target: str, console_port: str | None, sensor: str
    ) -> None:
        """`target` is the device's sensor port, or `host` if the adapter simulates the device."""
        validate_adapter_ports(adapter_class, target, console_port)
        self._adapter = adapter_class()
        self._adapter.sensor_name = sensor
        self._adapter._output_bits = 0
        self._adapter._alarms = {}
        self._adapter._events = []
        self._console_port = console_port or ""
        self._partial_line = b""
        self._active_alarms: dict[str, Event] = {}
        self._time_ms: int | None = None  # None until `start_clock`
        self._is_button_pressed = False
        self._sensor = None
        self._console = None
        with contextlib.ExitStack() as stack:
            if target != "host":
                self._sensor = stack.enter_context(SensorPort(target, load_decoder(sensor).BAUD))
                if console_port:
                    self._console = open_port(console_port, adapter_class.CONSOLE_BAUD)
                    stack.callback(close_port, self._console)
            stack.callback(self._adapter.close)
            stack.callback(self._set_button, False)  # A scenario may end with the button held.
            self._adapter.start()
            self._resources = stack.pop_all()

    def send_commands(self, text: str) -> None:
        """Pass each line of `text` that is not blank to the adapter, in lower case."""
        for line in text.splitlines():
            if line.strip():
                self._adapter.send_command(line.strip().lower())

    def start_clock(self) -> None:
        """Set the time to 0, and discard earlier events. An alarm that is still active is kept."""
        self._time_ms = 0
        self._adapter._events.clear()

    def exchange(
        self, sensor: bytes, console: bytes, flags: int = 0, elapsed_ms: int = LOOP_PERIOD_MS
    ) -> tuple[bytes, bytes]:
        if flags & POWER_CYCLE:
            self._cycle_power()
        self._set_button(bool(flags & BUTTON))
        self.send_commands(console.decode())
        if self._sensor:
            sensor_commands, _ = self._sensor.exchange(sensor, b"")
            output = self._read_console()
        else:
            sensor_commands, text = self._adapter.simulate(sensor)
            output = text.encode()
        *lines, partial_line = (self._partial_line + output).replace(b"\r", b"\n").split(b"\n")
        self._partial_line = partial_line[-_MAX_LINE_BYTES:]
        if self._time_ms is not None:
            self._time_ms += elapsed_ms
        events = []
        for line in filter(None, lines):
            self._adapter.read_line(line.decode(errors="replace"))
            # Collecting after each line catches an alarm that starts and ends within one cycle.
            events += self._collect_events()
        self._adapter.poll()
        events += self._collect_events()
        self.output_bits = self._adapter._output_bits
        return sensor_commands, encode_events(events)

    def close(self) -> None:
        self._resources.close()

    def _set_button(self, is_pressed: bool) -> None:
        if is_pressed != self._is_button_pressed:
            self._is_button_pressed = is_pressed
            self._adapter.set_button(is_pressed)

    def _cycle_power(self) -> None:
        """Restart the device. As with capnoguard's firmware, its alarms end without an event."""
        self._adapter._alarms.clear()
        self._adapter._output_bits = 0
        self._active_alarms.clear()
        self._partial_line = b""
        self._adapter.cycle_power()

    def _collect_events(self) -> list[Event]:
        """Return the adapter's new events and alarm changes, with the current time."""
        if self._time_ms is None:
            return []
        events = self._adapter._events
        self._adapter._events = []
        if self._time_ms >= 1000 * self._adapter.SETTLE_S:
            events += self._collect_alarm_changes()
        return [{"t": self._time_ms / 1000} | event for event in events]

    def _collect_alarm_changes(self) -> list[Event]:
        changes = []
        for name, alarm in self._adapter._alarms.items():
            if alarm["active"] and alarm != self._active_alarms.get(name):
                self._active_alarms[name] = alarm
                changes.append(alarm)
            elif not alarm["active"] and name in self._active_alarms:
                changes.append(self._active_alarms.pop(name) | {"active": False})
        return changes

    def _read_console(self) -> bytes:
        if not self._console:
            return b""
        try:
            return self._console.serial.read(self._console.serial.in_waiting)
        except OSError as error:
            raise PortLostError(self._console_port) from error


def validate_adapter_ports(
    adapter_class: type[Adapter], target: str, console_port: str | None
) -> None:
    """Raise `InputError` if the adapter has no way to reach or to observe its device."""
    is_simulated = target == "host" and has_hook(adapter_class, "simulate")
    if is_emulated(target) and not is_simulated:
        raise InputError(
            f"{adapter_class.__name__}: --target {target} cannot run this device; "
            "give the port that is wired to its sensor input"
        )
    if target != "host" and not console_port and not has_hook(adapter_class, "poll"):
        raise InputError(
            f"{adapter_class.__name__}: defines no `poll`, so --console must give the port "
            "that the device prints to"
        )
