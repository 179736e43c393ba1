"""Play a waveform to a target through a sensor emulator, one loop cycle at a time."""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from capno.core.timing import LOOP_PERIOD_MS
from capnoguard.board.sensor_file import get_setting_name
from capnoguard.errors import CheckFailed, InputError
from capnoguard.protocol.event_fields import OUTPUTS
from capnoguard.protocol.events import Event
from capnoguard.rig.emulators import CycleSamples, Emulator
from capnoguard.rig.targets.faults import Fault, FaultInjector
from capnoguard.rig.targets.flags import POWER_CYCLE, SCREEN_UNPLUGGED
from capnoguard.rig.targets.screen import ScreenReader
from capnoguard.rig.targets.target import Target

_STARTUP_TIMEOUT_CYCLES = 300
_SENSOR_COMMAND_TIMEOUT_CYCLES = 40  # between two sensor commands of a third-party device
_UART_BUFFER_BYTES = 1024
_MAX_STALL_MS = 60_000
# The setting that receives the value in `POLICY:VALUE`.
_POLICY_PARAMETERS = {"smart": None, "gate": "gate_probability", "fixed": "fixed_s"}


@dataclass(frozen=True)
class ScheduledCommand:
    """The console line `send`, to be sent `at_s` seconds after the first sample."""

    at_s: float
    send: str


def build_setup_command(sensor: str, policy: str | None) -> str:
    """Return the `set` command that selects `sensor` and, unless it is None, `policy`."""
    command = f"set sensor={get_setting_name(sensor)}"
    if policy is not None:
        command += " " + format_policy_settings(policy)
    return command


def format_policy_settings(policy: str) -> str:
    """Return the arguments of the `set` command that select `policy`.

    `policy` is `smart`, `gate`, `gate:PROBABILITY` or `fixed:SECONDS`. Raise `InputError` for any
    other form. The device checks the range of the value.
    """
    name, separator, value = policy.lower().partition(":")
    parameter = _POLICY_PARAMETERS.get(name)
    has_valid_value = parameter is not None and value.replace(".", "", 1).isdecimal()
    if name not in _POLICY_PARAMETERS or (separator and not has_valid_value):
        raise InputError(
            f"policy={policy!r} must be smart, gate, gate:PROBABILITY or fixed:SECONDS"
        )
    settings = f"policy={name}"
    if separator:
        settings += f" {parameter}={value}"
    return settings


class Session:
    """Connects a sensor emulator to a target.

    Attributes:
        time_s: The rig's clock. Time 0 is the first sample of the current `play` call, so
            configuration and sensor initialization happen before it.
        screen: The emulated display.
    """

    def __init__(self, target: Target, emulator: Emulator, flags: int = 0) -> None:
        """`flags` are bits from `targets.flags` that apply to every cycle of `play`."""
        self._target = target
        self._emulator = emulator
        self._flags = flags
        self._partial_line = b""
        self.time_s = 0.0
        self.screen = ScreenReader()

    def start(self, setup_command: str, await_sensor: bool = True) -> list[Event]:
        """Send `setup_command`, and return the other events that the device reports meanwhile.

        If `await_sensor` is true, also run until the device has initialized the sensor. Raise
        `InputError` if the device rejects the command, and `CheckFailed` if it does not respond.
        """
        commands = [setup_command]
        if self._target.emulated:
            # The setup must survive an injected restart. A board's stored settings are preserved.
            commands.append("save")
        console_input = "".join(f"{command}\n" for command in commands).encode()
        pending_count = len(commands)
        events = []
        for _ in range(_STARTUP_TIMEOUT_CYCLES):
            if not pending_count and (self._emulator.started or not await_sensor):
                break
            sensor_data = self._emulator.send([])
            sensor_commands, console_output = self._target.exchange(sensor_data, console_input)
            console_input = b""
            if await_sensor:
                self._emulator.receive(sensor_commands)
            for event in self._parse_events(console_output):
                if event["event"] == "error":
                    raise InputError(f"the device rejected `{setup_command}`: {event['reason']}")
                if event["event"] == "ack":
                    pending_count -= 1
                elif event["event"] != "saved":
                    events.append(event)
            screen_event = self.screen.process_transactions(self._target.screen_writes)
            if screen_event:
                events.append(screen_event)
        if pending_count > 0:
            timeout_s = _STARTUP_TIMEOUT_CYCLES * LOOP_PERIOD_MS / 1000
            raise CheckFailed(
                f"the device did not acknowledge `{setup_command}` within {timeout_s:g} s"
            )
        return events

    def wait_for_sensor_setup(self, indefinitely: bool = False) -> bool:
        """Run until a third-party device has initialized the sensor, or stops sending commands.

        `indefinitely` disables the timeout. Return whether the sensor received any command.
        """
        cycle_count = 0
        last_command_cycle = 0
        while not self._emulator.started:
            cycle_count += 1
            deadline = min(
                last_command_cycle + _SENSOR_COMMAND_TIMEOUT_CYCLES, _STARTUP_TIMEOUT_CYCLES
            )
            if cycle_count > deadline and not indefinitely:
                break
            sensor_commands, _ = self._target.exchange(self._emulator.send([]), b"")
            if sensor_commands:
                self._emulator.receive(sensor_commands)
                last_command_cycle = cycle_count
        return last_command_cycle > 0

    def play(
        self,
        cycles: Iterable[CycleSamples],
        commands: Sequence[ScheduledCommand] = (),
        faults: Sequence[Fault] = (),
        seed: int = 0,
        outputs: bool = False,
    ) -> Iterator[Event]:
        """Run the target, and yield its events. `time_s` is current whenever one is yielded.

        Args:
            cycles: The sensor's samples for each loop cycle.
            commands: Console input.
            faults: Faults to inject.
            seed: The seed for random faults.
            outputs: Also yield an `output` event when a light or the sounder switches.
        """
        target = self._target
        emulator = self._emulator
        emulator.condition = None
        injector = FaultInjector(faults, emulator, seed) if faults else None
        pending_commands = deque(sorted(commands, key=lambda command: command.at_s))
        flags = self._flags
        last_output_bits = 0
        # These three accumulate while the firmware is stalled.
        sensor_data = b""
        console_input = b""
        elapsed_ms = 0
        for index, samples in enumerate(cycles):
            start_s = index * LOOP_PERIOD_MS / 1000
            elapsed_ms += LOOP_PERIOD_MS
            while pending_commands and pending_commands[0].at_s <= start_s:
                console_input += pending_commands.popleft().send.encode() + b"\n"
            if injector:
                injector.advance_to(start_s)
                sensor_data += injector.apply_to_sensor_data(emulator.send(samples))
                sensor_data = sensor_data[:_UART_BUFFER_BYTES]
                console_input += injector.generate_console_noise()
                flags = self._flags | injector.flags
                if injector.stalled and elapsed_ms < _MAX_STALL_MS:
                    continue
            else:
                sensor_data = emulator.send(samples)

            sensor_commands, console_output = target.exchange(
                sensor_data, console_input, flags, elapsed_ms
            )
            sensor_data = b""
            console_input = b""
            elapsed_ms = 0
            self.time_s = (index + 1) * LOOP_PERIOD_MS / 1000

            if sensor_commands:
                emulator.receive(sensor_commands)
            if console_output:
                yield from self._parse_events(console_output)
            if flags & (POWER_CYCLE | SCREEN_UNPLUGGED):
                self.screen.power_off()
            if target.screen_writes:
                screen_event = self.screen.process_transactions(target.screen_writes)
                if screen_event:
                    yield screen_event
            if outputs and target.output_bits != last_output_bits:
                yield from _generate_output_events(last_output_bits, target.output_bits)
                last_output_bits = target.output_bits

    def _parse_events(self, console_output: bytes) -> list[Event]:
        """Parse the complete lines, and buffer a trailing partial line."""
        *lines, self._partial_line = (self._partial_line + console_output).split(b"\n")
        try:
            return [json.loads(line) for line in lines]
        except ValueError as error:
            raise CheckFailed(f"the device's console output is not JSON: {lines!r}") from error


def _generate_output_events(previous_bits: int, current_bits: int) -> Iterator[Event]:
    """Yield an `output` event for each light or sounder that switched."""
    for name, bit in OUTPUTS.items():
        if (previous_bits ^ current_bits) & bit:
            yield {"event": "output", "name": name, "active": bool(current_bits & bit)}
