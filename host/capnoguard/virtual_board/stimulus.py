"""The virtual board's input in each loop cycle: a live patient or a scenario, and faults."""

import math
from collections import deque
from dataclasses import dataclass

from capno.core.timing import LOOP_PERIOD_MS
from capnoguard.rig.emulators import CycleSamples, Emulator
from capnoguard.rig.scenarios.loading import Scenario
from capnoguard.rig.targets.faults import Fault, FaultInjector
from capnoguard.virtual_board.patient import LivePatient

_SERIAL_LINE_FAULTS = ("unplug", "silence", "corrupt", "drop", "repeat", "noise")
_SCREEN_FAULTS = ("screen_unplugged", "screen_stuck")


@dataclass(frozen=True)
class CycleInput:
    """The input for one loop cycle."""

    co2_mmhg: list[float | None]  # at the sensor, before any fault; None where it is unknown
    sensor: bytes
    console: bytes
    flags: int  # bits from `targets.flags`
    is_stalled: bool


class _Playback:
    """The position in one scenario."""

    def __init__(self, scenario: Scenario, emulator: Emulator) -> None:
        self.name = scenario.name
        self.cycles = scenario.generate_cycles(emulator)
        self.injector = FaultInjector(scenario.fault, emulator, scenario.seed)
        self.commands = deque(sorted(scenario.console, key=lambda command: command.at_s))
        self.condition: str | None = None  # the sensor condition that the injector last set
        self.cycle_count = 0

    @property
    def time_s(self) -> float:
        return self.cycle_count * LOOP_PERIOD_MS / 1000


class Stimulus:
    """Drives a sensor emulator from the live patient, or from a scenario until that ends.

    Attributes:
        fault_kind: The fault that is injected in addition to a scenario's own, or "".
        playback: The scenario that is playing, if any.
    """

    def __init__(self, emulator: Emulator) -> None:
        self.emulator = emulator
        self.patient = LivePatient(emulator.RATE_HZ)
        self.fault_kind = ""
        self.playback: _Playback | None = None
        self._live_cycles = emulator.split_into_cycles(self.patient.generate_blocks())
        self._injector = FaultInjector([], emulator, seed=0)

    def list_faults(self) -> dict[str, tuple[str, ...]]:
        """Return the kinds that `set_fault` accepts, by the part that they affect."""
        return {
            "Serial line": _SERIAL_LINE_FAULTS,
            "Sensor": self.emulator.CONDITIONS,
            "Screen": _SCREEN_FAULTS,
        }

    def set_fault(self, kind: str) -> None:
        """Inject the fault `kind` from the next cycle, or none if it is ""."""
        self.fault_kind = kind
        self._injector = FaultInjector([Fault(kind, at_s=0)] if kind else [], self.emulator, seed=0)

    def play_scenario(self, scenario: Scenario | None) -> None:
        """Start `scenario` from its beginning, or return to the live patient if it is None."""
        self.playback = _Playback(scenario, self.emulator) if scenario else None

    def generate_cycle(self) -> CycleInput:
        """Advance by one loop cycle, and return its input."""
        samples = self._get_next_samples()
        injectors = self._activate_faults()
        sensor_data = self.emulator.send(samples)
        console_input = b""
        flags = 0
        for injector in injectors:
            sensor_data = injector.apply_to_sensor_data(sensor_data)
            console_input += injector.generate_console_noise()
            flags |= injector.flags
        playback = self.playback
        if playback:
            while playback.commands and playback.commands[0].at_s <= playback.time_s:
                console_input += playback.commands.popleft().send.encode() + b"\n"
            playback.cycle_count += 1
        is_stalled = any(injector.stalled for injector in injectors)
        co2_mmhg = self._convert_to_mmhg(samples)
        return CycleInput(co2_mmhg, sensor_data, console_input, flags, is_stalled)

    def _get_next_samples(self) -> CycleSamples:
        if self.playback:
            samples = next(self.playback.cycles, None)
            if samples is not None:
                return samples
            self.playback = None
        return next(self._live_cycles)

    def _activate_faults(self) -> list[FaultInjector]:
        """Update and return the injectors. The user's sensor condition overrides a scenario's."""
        emulator = self.emulator
        playback = self.playback
        self._injector.advance_to(0)
        injectors = [self._injector]
        emulator.condition = None
        if playback:
            # An injector writes `condition` only when one of its faults starts or ends.
            emulator.condition = playback.condition
            playback.injector.advance_to(playback.time_s)
            playback.condition = emulator.condition
            injectors.append(playback.injector)
        if self.fault_kind in emulator.CONDITIONS:
            emulator.condition = self.fault_kind
        return injectors

    def _convert_to_mmhg(self, samples: CycleSamples) -> list[float | None]:
        sample_count = self.emulator.RATE_HZ * LOOP_PERIOD_MS // 1000
        if isinstance(samples, bytes):  # a capture, which only the firmware decodes
            return [None] * sample_count
        if isinstance(samples, list):
            return [None if cmmhg is None else cmmhg / 100 for cmmhg in samples]
        block, offset = samples
        values = block[offset : offset + sample_count].round(1).tolist()
        return [None if math.isnan(value) else value for value in values]
