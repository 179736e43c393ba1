"""A random test case: a patient, a device configuration, faults, button presses and commands."""

import math
import random
from collections.abc import Iterator, Sequence

from capno.settings import SENSORS
from capnoguard.rig.conformance.random_patient import RandomPatient, RecordedOscillation
from capnoguard.rig.emulators import CycleSamples, open_emulator
from capnoguard.rig.targets.faults import DEVICE_FAULTS, LINE_FAULTS, Fault
from capnoguard.rig.targets.model_faults import MODEL_FAULTS
from capnoguard.rig.targets.session import ScheduledCommand, Session, build_setup_command
from capnoguard.rig.targets.target import FirmwareConfig, Target
from capnoguard.runs import choose_runs

SENSOR_CHANGE_COMMAND = "set pressure_mmhg=700"
_COMMANDS = (
    "status",
    "settings",
    "models",
    "log",
    "stream on",
    "stream off",
    "save",
    "zero",
    "maintenance",
    "pause",
    "acknowledge",
    "accept_breaths",
    "standby",
    "resume",
    "resume",
    "new_patient",
    "same_patient",
    "end_case",
    "set apnea_s=99",
    "set policy=fixed fixed_s=30",
    "set policy=gate gate_probability=1",
    SENSOR_CHANGE_COMMAND,
    "patient age_years=30 sex=female bmi=21 asa=1 sleep_apnea=no",
    "patient age_years=3",
    "dose id=1 midazolam_mg=1",
    "dose id=2 propofol_mg=40",
    "withdraw id=1",
)
_MAX_STALL_S = 1.8  # a longer stall triggers the watchdog
_MAX_FAULT_S = 45


class RandomCase:
    """The inputs of one run. `seed` determines all of them."""

    def __init__(
        self, seed: int, sensor: str | None = None, oscillations: Sequence[RecordedOscillation] = ()
    ) -> None:
        rng = random.Random(seed)
        self._rng = rng
        self.seed = seed
        self.sensor = sensor or rng.choice(SENSORS)
        emulator = open_emulator(self.sensor)
        self.sensor_conditions = emulator.CONDITIONS
        self.start_up_conditions = emulator.START_UP_CONDITIONS
        self.patient = RandomPatient(rng, emulator.RATE_HZ, oscillations)
        self.faults: list[Fault] = []
        self.commands: list[ScheduledCommand] = []
        for _ in range(rng.choice([0, 1, 2, 4])):
            self._add_fault()
        for _ in range(rng.choice([0, 1, 1, 2, 3])):
            self._add_button_gesture()
        self._add_commands()
        self.model_faults = {}
        for model in ("apnea", "breath"):
            if rng.random() < 0.2:
                self.model_faults[model] = rng.choice(list(MODEL_FAULTS))
        has_screen = rng.random() < 0.3
        self.firmware_config = FirmwareConfig.from_runs(
            choose_runs(),
            self.sensor,
            self.model_faults,
            screen=has_screen,
            entry_button=has_screen,
        )
        self._policy = rng.choice(["smart", "gate", "fixed:30"])
        # In half of the cases, this is after the end.
        self.uptime_jump_s = rng.uniform(0, 2 * self.patient.duration_s)

    def start(self, target: Target) -> tuple[Session, Iterator[CycleSamples]]:
        """Configure `target`, and return its session and the cycles to play."""
        emulator = open_emulator(self.sensor)
        session = Session(target, emulator)
        is_fault_free_at_start = all(fault.at_s > 0 for fault in self.faults)
        session.start(build_setup_command(self.sensor, self._policy), is_fault_free_at_start)
        return session, emulator.split_into_cycles([self.patient.co2_mmhg])

    def _choose_time_s(self) -> float:
        return self._rng.uniform(0, self.patient.duration_s)

    def _choose_alarm_time_s(self) -> float:
        """Return a time at which an alarm is likely to be active or about to start."""
        apnea = self._rng.choice(self.patient.apneas)
        return min(apnea.start_s + self._rng.uniform(10, 50), apnea.end_s)

    def _add_fault(self) -> None:
        rng = self._rng
        device_faults = [kind for kind in DEVICE_FAULTS if kind != "button"]
        kind = rng.choice(
            [*LINE_FAULTS, *device_faults, *self.sensor_conditions, "power_cycle", "entry_button"]
        )
        at_s = 0 if rng.random() < 0.1 else self._choose_time_s()
        if kind == "entry_button":
            duration_s = rng.choice([0.05, 0.2, rng.uniform(0.1, 9), math.inf])
            gap_s = rng.choice([0.05, 0.3, 1.5])
            self._add_presses(kind, at_s, duration_s, gap_s, rng.randint(1, 6))
            return
        duration_s = rng.uniform(0.05, _MAX_STALL_S if kind == "stall" else _MAX_FAULT_S)
        self.faults.append(Fault(kind, at_s, duration_s, rng.choice([0.002, 0.02, 0.3])))
        if kind == "power_cycle" and "warming_up" in self.sensor_conditions and rng.random() < 0.5:
            # The sensor loses its power too.
            self.faults.append(Fault("sensor_restart", at_s, 1))
            self.faults.append(Fault("warming_up", at_s, duration_s))

    def _add_button_gesture(self) -> None:
        rng = self._rng
        at_s = rng.choice([self._choose_time_s(), self._choose_alarm_time_s()])
        gestures = {  # the duration of each press, the gap between presses, and their number
            "press": (rng.uniform(0.1, 1), 0, 1),
            "hold": (rng.uniform(2, 10), 0, 1),
            "repeated presses": (rng.uniform(0.1, 1), rng.uniform(0.5, 50), rng.randint(2, 6)),
            "double hold": (rng.uniform(2, 9), rng.uniform(0.2, 14), 2),
            "bouncing": (rng.choice([0.05, 0.2, 3.5]), rng.choice([0.05, 0.3]), rng.randint(5, 60)),
            "stuck": (rng.choice([rng.uniform(10, 60), math.inf]), 0, 1),
        }
        (name,) = rng.choices(list(gestures), weights=[3, 3, 2, 1, 1, 1])
        self._add_presses("button", at_s, *gestures[name])

    def _add_presses(
        self, button: str, at_s: float, duration_s: float, gap_s: float, count: int
    ) -> None:
        for _ in range(count):
            if at_s <= self.patient.duration_s:
                self.faults.append(Fault(button, at_s, duration_s))
            at_s += duration_s + gap_s

    def _add_commands(self) -> None:
        rng = self._rng
        for _ in range(rng.choice([0, 2, 6])):
            self.commands.append(ScheduledCommand(self._choose_time_s(), rng.choice(_COMMANDS)))
        if rng.random() < 0.15:
            self.commands.append(ScheduledCommand(self._choose_alarm_time_s(), "accept_breaths"))
        if rng.random() < 0.05:  # a sensor fault in standby
            standby_s = self._choose_time_s()
            self.commands.append(ScheduledCommand(standby_s, "standby"))
            fault_s = standby_s + rng.uniform(0, 10)
            self.faults.append(Fault("unplug", fault_s, rng.uniform(5, _MAX_FAULT_S)))
