"""Run one scenario on a target."""

import dataclasses
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from capno.scoring.drugs import DRUGS, STUDY_DRUGS
from capnoguard import codegen
from capnoguard.board.user_code import translate_user_errors
from capnoguard.errors import CheckFailed, InputError
from capnoguard.paths import CORE_DIR
from capnoguard.rig.adapter import Adapter, load_adapter, select_sensor
from capnoguard.rig.emulators import Emulator
from capnoguard.rig.scenarios.adaptation import Omission, adapt_scenario, build_adapter_setup
from capnoguard.rig.scenarios.checks import find_failures
from capnoguard.rig.scenarios.conditions import GroundTruth
from capnoguard.rig.scenarios.evaluation import Evaluation, TimedEvent, evaluate_expectations
from capnoguard.rig.scenarios.expectation import Expectation
from capnoguard.rig.scenarios.loading import Scenario
from capnoguard.rig.scenarios.stimulus import Stimulus
from capnoguard.rig.targets import (
    is_emulated,
    open_target,
    validate_model_override,
    validate_target,
)
from capnoguard.rig.targets.adapted import AdaptedTarget
from capnoguard.rig.targets.pico.packaged import (
    close_packaged_sensor,
    get_default_sensor,
    read_packaged_settings,
)
from capnoguard.rig.targets.session import Session
from capnoguard.rig.targets.target import Target, UnsupportedConfigError
from capnoguard.runs import choose_runs, list_run_directories


@dataclass
class Outcome:
    """The result of one scenario.

    Attributes:
        scenario: The scenario as it was run.
        target: The target's name.
        events: (time_s, event) for each event, with the time on the rig's clock.
        failures: A message for each violation. It is empty if the scenario passed.
        skipped: The reason why the scenario was not run, or "".
        wall_s: The elapsed real time.
        omissions: Each expectation that an adapter does not fully report, with the reason.
        evaluations: The result and the measured times of each expectation that was checked.
        co2_mmhg: The waveform that was played, at `WAVEFORM_RATE_HZ`, without the faults.
        exhalations: Rows of (onset_s, end_s) for a simulated patient's exhalations, or None.
    """

    scenario: Scenario
    target: str
    events: list[TimedEvent] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    skipped: str = ""
    wall_s: float = 0.0
    omissions: list[Omission] = field(default_factory=list)
    evaluations: list[Evaluation] = field(default_factory=list)
    co2_mmhg: np.ndarray = field(default_factory=lambda: np.empty(0), compare=False)
    exhalations: np.ndarray | None = field(default=None, compare=False)

    @property
    def unchecked(self) -> list[Expectation]:
        """The expectations of `omissions`."""
        return [omission.expectation for omission in self.omissions]

    @property
    def status(self) -> str:
        """`passed`, `failed` or `skipped`."""
        if self.failures:
            return "failed"
        return "skipped" if self.skipped else "passed"


def run_scenario(scenario: Scenario, target: str = "host", **options: Any) -> Outcome:
    """Call `try_scenario`, but raise `InputError` if a scenario that is not bundled cannot run.

    The bundled scenarios cover every sensor and feature, so any one device skips some. A user's
    scenario states a requirement for this device, and skipping it would pass the run untested.
    """
    outcome = try_scenario(scenario, target, **options)
    if outcome.skipped and not scenario.is_bundled:
        raise InputError(f"{scenario.path}: cannot run on {target}: {outcome.skipped}")
    return outcome


def try_scenario(
    scenario: Scenario,
    target: str = "host",
    *,
    console_port: str | None = None,
    models: Sequence[Path] = (),
    sensor: str | Path | None = None,
    adapter: str | Path | type[Adapter] | None = None,
    core_dir: Path = CORE_DIR,
    flags: int = 0,
) -> Outcome:
    """Run `scenario`, and check the device's events against it. If it cannot run, skip it.

    Args:
        scenario: The scenario.
        target: host, c, micropython, pico, or the serial port wired to a device's sensor input.
        console_port: That device's console port.
        models: Run directories that replace the bundled ones.
        sensor: A sensor that replaces the scenario's.
        adapter: The adapter of a third-party device, as a class or a file.
        core_dir: The firmware's `capno` directory, for the `micropython` and `pico` targets.
        flags: Bits from `targets.flags` to set in every loop cycle.
    """
    if adapter and models:
        raise InputError("--model applies only to capnoguard's firmware; omit it with --adapter")
    validate_target(target, console_port)
    validate_model_override(target, models)
    scenario = _apply_device_settings(scenario, target, sensor, adapter)
    emulator = scenario.create_emulator()
    stimulus = Stimulus(scenario, emulator)
    truth = GroundTruth(scenario, stimulus.exhalations)
    truth.validate_latencies()
    outcome = Outcome(scenario, target, exhalations=stimulus.exhalations)
    adapter_class = load_adapter(adapter) if adapter else None
    unsupported_faults = scenario.find_unsupported_faults(emulator)
    if unsupported_faults:
        outcome.skipped = (
            f"the sensor {scenario.sensor} does not support the fault {unsupported_faults[0]}"
        )
    elif adapter_class:
        adaptation = adapt_scenario(scenario, adapter_class, truth)
        outcome.scenario, outcome.omissions, outcome.skipped = adaptation
    else:
        outcome.skipped = _get_skip_reason(scenario, target, models)
    if outcome.skipped:
        return outcome

    start_s = time.perf_counter()
    with translate_user_errors():
        device: Target
        try:
            if adapter_class:
                device = AdaptedTarget(adapter_class, target, console_port, scenario.sensor)
            else:
                config = scenario.create_firmware_config(list_run_directories(models), core_dir)
                device = open_target(target, config, console_port)
        except UnsupportedConfigError as error:
            outcome.skipped = str(error)
            return outcome
        session = Session(device, emulator, flags)
        with device:
            if adapter_class and isinstance(device, AdaptedTarget):
                device.send_commands(build_adapter_setup(scenario, adapter_class))
            _play_scenario(outcome, device, session, stimulus)
    outcome.co2_mmhg = stimulus.get_waveform(session.time_s)
    if not outcome.failures:
        _check_events(outcome, truth, session.time_s, emulator, adapter_class)
    outcome.wall_s = time.perf_counter() - start_s
    return outcome


def _apply_device_settings(
    scenario: Scenario,
    target: str,
    sensor: str | Path | None,
    adapter: str | Path | type[Adapter] | None,
) -> Scenario:
    """Return `scenario` with the sensor and the ambient pressure that suit the device."""
    selected_sensor = select_sensor(sensor, adapter, scenario.explicit_sensor)
    if selected_sensor:
        scenario = dataclasses.replace(scenario, sensor=selected_sensor)
    packaged_settings = read_packaged_settings(target)
    if packaged_settings is None:
        return scenario
    if not selected_sensor and not scenario.has_explicit_sensor:
        scenario = dataclasses.replace(scenario, sensor=get_default_sensor(target))
    pressure_mmhg = scenario.pressure_mmhg or packaged_settings.pressure_mmhg
    return dataclasses.replace(scenario, pressure_mmhg=pressure_mmhg)


def _play_scenario(outcome: Outcome, device: Target, session: Session, stimulus: Stimulus) -> None:
    """Add the events of `outcome.scenario` to `outcome`, and a failure if the device stops."""
    scenario = outcome.scenario
    try:
        if isinstance(device, AdaptedTarget):
            if not scenario.has_power_on_fault:
                session.wait_for_sensor_setup()
            device.start_clock()
        else:
            setup_events = close_packaged_sensor(session, outcome.target)
            setup_events += scenario.start_session(session)
            outcome.events += [(0.0, event) for event in setup_events]
        events = session.play(
            stimulus.cycles, scenario.console, scenario.fault, scenario.seed, outputs=True
        )
        for event in events:
            outcome.events.append((session.time_s, event))
    except CheckFailed as error:
        outcome.failures.append(f"at {session.time_s:.2f} s, {error}")


def _check_events(
    outcome: Outcome,
    truth: GroundTruth,
    end_s: float,
    emulator: Emulator,
    adapter_class: type[Adapter] | None,
) -> None:
    """Add the evaluations and the failures of a complete run to `outcome`."""
    scenario = outcome.scenario
    answers_commands = adapter_class is None or {"ack", "error"} <= set(adapter_class.REPORTS)
    outcome.evaluations = evaluate_expectations(scenario.expect, outcome.events, truth, end_s)
    outcome.failures = find_failures(
        scenario,
        outcome.events,
        outcome.evaluations,
        end_s,
        emulator.zero_requests,
        answers_commands,
    )


def _get_skip_reason(scenario: Scenario, target: str, models: Sequence[Path]) -> str:
    """Return why capnoguard's firmware cannot run `scenario` here, or "" if it can."""
    emulation_needs = scenario.list_emulation_needs()
    if emulation_needs and not is_emulated(target):
        return f"needs an emulated target, for {', '.join(emulation_needs)}"
    expects_full_model = any(
        each.fields.get("model") == "full" and each.count != 0 for each in scenario.expect
    )
    if models and expects_full_model and not _has_study_drug_model(models):
        return "needs a full model that takes doses of midazolam and fentanyl"
    return ""


def _has_study_drug_model(models: Sequence[Path]) -> bool:
    """Return whether the apnea run has a full model with dose inputs for the study's drugs."""
    run = next(run for run in choose_runs(models) if run.kind == "apnea")
    if "apnea_full" not in run.models:
        return False
    model = codegen.load(run.get_manifest_path("apnea_full"))
    names = [feature.name for feature in model.features]
    has_dose_input = any(name in DRUGS or "dose" in name or "drug" in name for name in names)
    return has_dose_input and set(model.constants.get("DRUGS", STUDY_DRUGS)) >= set(STUDY_DRUGS)
