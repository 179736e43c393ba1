"""Run a scenario on an emulated target in real time, with a console for the live monitor."""

import itertools
import weakref
from collections.abc import Callable

from capno.core.timing import LOOP_PERIOD_MS
from capnoguard.errors import InputError
from capnoguard.protocol.events import Event
from capnoguard.rig.pacing import Pacer
from capnoguard.rig.scenarios.loading import load_scenario
from capnoguard.rig.targets import EMULATED_TARGETS, is_emulated, open_target
from capnoguard.rig.targets.session import Session
from capnoguard.rig.targets.target import Target

_END_OF_CYCLE_LINE = b'{"event": "end_of_cycle"}\n'
_MAX_READ_DURATION_S = 0.05  # so that the monitor draws and reads keys while the emulator lags


class _InteractiveTarget(Target):
    """A wrapper that adds console input to a target, and marks the end of each loop cycle.

    The marker event lets `EmulatedDevice.read` suspend the session between two cycles.
    """

    def __init__(self, target: Target) -> None:
        self._target = target
        self.pending_input = b""

    def exchange(
        self, sensor: bytes, console: bytes, flags: int = 0, elapsed_ms: int = LOOP_PERIOD_MS
    ) -> tuple[bytes, bytes]:
        console += self.pending_input
        self.pending_input = b""
        sensor_output, console_output = self._target.exchange(sensor, console, flags, elapsed_ms)
        return sensor_output, console_output + _END_OF_CYCLE_LINE

    def close(self) -> None:
        self._target.close()


class EmulatedDevice:
    """A `Connection` to emulated firmware. The scenario's waveform repeats indefinitely.

    `clock` returns the time in seconds that paces the emulation.
    """

    def __init__(
        self, scenario_source: str, clock: Callable[[], float], target: str = "host"
    ) -> None:
        if not is_emulated(target):
            raise InputError(
                f"with --emulate, --target must be one of {', '.join(EMULATED_TARGETS)}, "
                f"got {target!r}"
            )
        scenario = load_scenario(scenario_source)
        self.port = f"emulated: {scenario.name}"
        self.model_faults = scenario.model_faults
        self._target = _InteractiveTarget(open_target(target, scenario.create_firmware_config()))
        weakref.finalize(self, self._target.close)
        emulator = scenario.create_emulator()
        cycles = itertools.cycle(scenario.generate_cycles(emulator))
        self._session = Session(self._target, emulator)
        scenario.start_session(self._session)
        # Start the stream before the scenario, so that a recording includes the first sample.
        self._session.start("stream on", await_sensor=False)
        self._events = self._session.play(cycles, scenario.console, scenario.fault, scenario.seed)
        self._clock = clock
        self._pacer = Pacer(clock)

    def get_time_s(self) -> float:
        """Return the emulated time, which is slower than `clock` on a slow computer."""
        return min(self._session.time_s, self._pacer.get_due_time_s())

    def get_slow_speed(self) -> float | None:
        """Return the speed as a fraction of real time, or None if the emulation keeps up."""
        return self._pacer.get_slow_speed()

    def send(self, line: str) -> None:
        self._target.pending_input += line.encode() + b"\n"

    def read(self) -> list[Event]:
        """Run the firmware towards the clock's current time, and return its events."""
        events: list[Event] = []
        due_time_s = self._pacer.get_due_time_s()
        deadline_s = self._clock() + _MAX_READ_DURATION_S
        while self._session.time_s < due_time_s:
            for event in self._events:
                if event["event"] == "end_of_cycle":
                    break
                events.append(event)
            if self._clock() >= deadline_s:
                break
        self._pacer.record_progress(self._session.time_s)
        return events

    def reconnect(self) -> bool:
        return True
