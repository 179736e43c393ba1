"""A target with the rest of a device around it: power, buttons, outputs and a console port."""

import queue
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from capno.core.outputs import CYAN, HEARTBEAT, RED, SOUND, YELLOW
from capno.core.timing import LOOP_PERIOD_MS
from capnoguard.errors import InputError
from capnoguard.rig.emulators import Emulator
from capnoguard.rig.scenarios.loading import Scenario
from capnoguard.rig.targets import flags
from capnoguard.rig.targets.pico.target import PicoTarget
from capnoguard.rig.targets.screen import ScreenReader
from capnoguard.rig.targets.target import Target
from capnoguard.virtual_board import controls
from capnoguard.virtual_board.button import Button
from capnoguard.virtual_board.event_log import EventLog
from capnoguard.virtual_board.feed import Frame, FrameFeed
from capnoguard.virtual_board.pty_port import UsbPort
from capnoguard.virtual_board.stimulus import Stimulus

# `flash` waits for a response after every 128 bytes, so the Pico's port is served this often.
_PICO_STEP_MS = 5
_MAX_STALL_MS = 60_000
_UART_BUFFER_BYTES = 1024
_OUTPUT_BITS = {
    "red": RED,
    "yellow": YELLOW,
    "cyan": CYAN,
    "heartbeat": HEARTBEAT,
    "sounder": SOUND,
}
_BUTTON_FLAGS = {"main": flags.BUTTON, "entry": flags.ENTRY_BUTTON}
_RESET_FLAGS = flags.CRASH | flags.POWER_CYCLE


class VirtualBoard:
    """A device whose time advances only in `step`.

    Other threads may use only `submit_control`, `release_buttons` and `feed`.

    Attributes:
        scenarios: The scenarios that can be played, by name.
        step_ms: The emulated duration of one `step`.
        time_ms: The emulated time, which continues across resets and while the power is off.
    """

    def __init__(
        self,
        target: Target,
        emulator: Emulator,
        port_path: Path,
        scenarios: Mapping[str, Scenario],
    ) -> None:
        self.scenarios = scenarios
        self.step_ms = _PICO_STEP_MS if isinstance(target, PicoTarget) else LOOP_PERIOD_MS
        self.time_ms = 0
        self.feed = FrameFeed()
        self.log = EventLog()
        self.port = UsbPort(port_path)
        self.screen = ScreenReader()
        self.stimulus = Stimulus(emulator)
        self._target = target
        self._controls: queue.SimpleQueue[controls.Control] = queue.SimpleQueue()
        self._buttons = {name: Button() for name in _BUTTON_FLAGS}
        self._is_powered = True
        self._output_bits = 0
        # The current loop cycle.
        self._flags = 0
        self._is_stalled = False
        self._co2_mmhg: list[float | None] = []
        self._sounder_changes: list[tuple[float, bool]] = []
        # Input that the target has not received yet.
        self._sensor_data = b""
        self._console_input = b""
        self._reset_flags = 0
        self._elapsed_ms = 0
        self.port.update(0, has_reset=False, is_enumerated=True)

    def submit_control(self, message: Mapping[str, object]) -> None:
        """Queue a message of `controls` for the next cycle. Raise `InputError` if it is invalid."""
        control = controls.parse_control(message)
        match control:
            case controls.FaultControl(kind) if kind:
                kinds = sum(self.stimulus.list_faults().values(), ())
                if kind not in kinds:
                    raise InputError(f"fault kind={kind!r} must be one of {', '.join(kinds)}")
            case controls.ScenarioControl(name) if name and name not in self.scenarios:
                names = ", ".join(self.scenarios)
                raise InputError(f"scenario name={name!r} must be one of {names}")
        self._controls.put(control)

    def release_buttons(self) -> None:
        for name in _BUTTON_FLAGS:
            self.submit_control({"control": "button", "name": name, "pressed": False})

    def run_cycle(self) -> None:
        """Advance to the end of the loop cycle."""
        self.step()
        while self.time_ms % LOOP_PERIOD_MS:
            self.step()

    def step(self) -> None:
        """Advance by `step_ms`, and publish a frame at the end of each loop cycle."""
        if self.time_ms % LOOP_PERIOD_MS == 0:
            self._start_cycle()
        self.time_ms += self.step_ms
        self.log.time_s = self.time_ms / 1000
        if self._is_powered:
            self._elapsed_ms += self.step_ms
            if not self._is_stalled or self._elapsed_ms >= _MAX_STALL_MS:
                self._run_target()
        if self.time_ms % LOOP_PERIOD_MS == 0:
            frame = Frame(
                self._get_state(), self._co2_mmhg, self._sounder_changes, self.log.take_entries()
            )
            self._sounder_changes = []
            self.feed.publish(frame)

    def close(self) -> None:
        self.port.disconnect()
        self._target.close()

    def _start_cycle(self) -> None:
        """Apply the queued controls, and collect the cycle's input."""
        while not self._controls.empty():
            self._apply_control(self._controls.get())
        playback = self.stimulus.playback
        cycle = self.stimulus.generate_cycle()
        if playback and not self.stimulus.playback:
            self.log.add_action(f"scenario {playback.name} ended")
        self._co2_mmhg = cycle.co2_mmhg
        self._is_stalled = cycle.is_stalled
        self._flags = cycle.flags & ~_RESET_FLAGS
        for name, button in self._buttons.items():
            button.advance_cycle()
            if button.is_pressed:
                self._flags |= _BUTTON_FLAGS[name]
        if self._is_powered:
            self._reset_flags |= cycle.flags & _RESET_FLAGS
            self._sensor_data = (self._sensor_data + cycle.sensor)[:_UART_BUFFER_BYTES]
            self._console_input += cycle.console

    def _apply_control(self, control: controls.Control) -> None:
        match control:
            case controls.PatientControl():
                self._set_patient(control)
            case controls.ButtonControl(name, is_pressed):
                self._buttons[name].request_level(is_pressed)
            case controls.PowerControl(is_on) if is_on != self._is_powered:
                self._switch_power(is_on)
            case controls.CrashControl() if self._is_powered:
                self._reset_flags |= flags.CRASH
                self.log.add_action("crash")
            case controls.FaultControl(kind):
                self.stimulus.set_fault(kind)
                self.log.add_action(f"fault {kind or 'removed'}")
            case controls.ScenarioControl(name):
                self._play_scenario(name)
            case controls.CommandControl(line) if self._is_powered:
                self._console_input += line.encode() + b"\n"
                self.log.add_command(line)
            case controls.CommandControl(line):
                self.log.add_action(f"not sent, because the power is off: {line}")

    def _set_patient(self, settings: controls.PatientControl) -> None:
        self._play_scenario("")
        if settings.breathing != self.stimulus.patient.settings.breathing:
            self.log.add_action("patient breathes" if settings.breathing else "patient in apnea")
        self.stimulus.patient.settings = settings

    def _play_scenario(self, name: str) -> None:
        if self.stimulus.playback:
            self.log.add_action(f"scenario {self.stimulus.playback.name} stopped")
        self.stimulus.play_scenario(self.scenarios.get(name))
        if name:
            self.log.add_action(f"scenario {name} started")

    def _switch_power(self, is_on: bool) -> None:
        """Switch the supply of the board, its screen and its sensor."""
        self._is_powered = is_on
        self.log.add_action("power on" if is_on else "power off")
        if is_on:
            self._reset_flags = flags.POWER_CYCLE
            self.stimulus.emulator.power_on()
            return
        self._sensor_data = b""
        self._console_input = b""
        self._elapsed_ms = 0
        self._set_outputs(0)
        self.screen.power_off()
        self.log.clear_device_state()
        self.port.disconnect()

    def _run_target(self) -> None:
        """Give the target its pending input, and distribute its output."""
        target = self._target
        cycle_flags = self._flags | self._reset_flags
        console_input = self.port.read()
        if not console_input:  # otherwise the panel's input could split a line from the port
            console_input = self._console_input
            self._console_input = b""
        sensor_commands, console_lines = target.exchange(
            self._sensor_data, console_input, cycle_flags, self._elapsed_ms
        )
        if isinstance(target, PicoTarget):
            self.port.write(target.last_step.console)  # including the REPL's partial lines
            has_reset = target.last_step.boot_count > 0
            is_enumerated = target.last_step.usb_connected
        else:
            self.port.write(console_lines)
            has_reset = self._reset_flags != 0
            is_enumerated = True
        self.port.update(self._elapsed_ms, has_reset, is_enumerated)
        self._sensor_data = b""
        self._reset_flags = 0
        self._elapsed_ms = 0

        self.stimulus.emulator.receive(sensor_commands)
        if has_reset:
            self.log.clear_device_state()
        self.log.add_console_output(console_lines)
        if cycle_flags & (flags.POWER_CYCLE | flags.SCREEN_UNPLUGGED):
            self.screen.power_off()
        self.screen.process_transactions(target.screen_writes)
        self._set_outputs(target.output_bits)

    def _set_outputs(self, output_bits: int) -> None:
        if (output_bits ^ self._output_bits) & SOUND:
            self._sounder_changes.append((self.time_ms / 1000, bool(output_bits & SOUND)))
        self._output_bits = output_bits

    def _get_state(self) -> dict[str, Any]:
        playback = self.stimulus.playback
        held_s = {
            name: button.level_duration_ms / 1000
            for name, button in self._buttons.items()
            if button.is_pressed
        }
        return {
            "time_s": self.time_ms / 1000,
            "power": self._is_powered,
            "outputs": [name for name, bit in _OUTPUT_BITS.items() if self._output_bits & bit],
            "screen": np.packbits(self.screen.get_pixels()).tobytes(),  # by row, from the top left
            "alarms": dict(self.log.alarms),
            "held_s": held_s,
            "patient": self.stimulus.patient.settings,
            "fault": self.stimulus.fault_kind,
            "scenario": {"name": playback.name, "time_s": playback.time_s} if playback else None,
        }
