"""Assemble a virtual board from the options of `emulate`."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from capno.settings import SENSORS
from capnoguard.board.wiring import load_wiring
from capnoguard.errors import InputError
from capnoguard.rig.scenarios.loading import Scenario, list_bundled_scenarios, load_scenario
from capnoguard.rig.targets import (
    EMULATED_TARGETS,
    is_emulated,
    open_target,
    validate_model_override,
)
from capnoguard.rig.targets.pico.overrides import PicoOverrides
from capnoguard.rig.targets.pico.target import PicoTarget
from capnoguard.rig.targets.session import Session
from capnoguard.rig.targets.target import FirmwareConfig, Target
from capnoguard.virtual_board.board import VirtualBoard


def assemble_board(
    port_path: Path,
    scenario_source: str | Path | None = None,
    target_name: str = "host",
    sensor: str | Path | None = None,
    models: Sequence[str | Path] = (),
    advisors: Sequence[str] = (),
) -> VirtualBoard:
    """Start and configure the firmware, with its console at `port_path`.

    See `emulate` for the other parameters. The caller steps and closes the board.
    """
    if not is_emulated(target_name):
        raise InputError(
            f"--target must be one of {', '.join(EMULATED_TARGETS)}, got {target_name!r}"
        )
    validate_model_override(target_name, [*models, *advisors])
    setup = _load_setup(scenario_source, sensor, advisors)
    emulator = setup.create_emulator()
    scenarios = _find_compatible_scenarios(setup)
    if scenario_source:
        scenarios[setup.name] = setup
    overrides = PicoOverrides.from_target_name(target_name)
    keeps_settings = overrides.includes_firmware and not scenario_source
    if keeps_settings:
        config = FirmwareConfig({}, setup.sensor)
    else:
        config = setup.create_firmware_config([Path(model) for model in models])

    with contextlib.ExitStack() as cleanup:
        target = cleanup.enter_context(_open_target_with_screen(target_name, config, overrides))
        board = VirtualBoard(target, emulator, port_path, scenarios)
        cleanup.callback(board.port.disconnect)
        if not keeps_settings:
            session = Session(target, emulator)
            session.screen = board.screen
            for event in setup.start_session(session):
                board.log.add_event(event)
        if scenario_source:
            board.submit_control({"control": "scenario", "name": setup.name})
        board.run_cycle()  # publishes the first frame, and reports an unreadable recording
        cleanup.pop_all()
    return board


def _load_setup(
    source: str | Path | None, sensor: str | Path | None, advisors: Sequence[str]
) -> Scenario:
    """Return the scenario that configures the board. Without `source`, it has no patient."""
    if not source:
        return Scenario(Path("live"), sensor=str(sensor or SENSORS[0]), advisors=list(advisors))
    scenario = load_scenario(source, sensor)
    if sensor and str(sensor) != scenario.sensor:
        raise InputError(
            f"--sensor is {sensor}, but the scenario {scenario.name} uses {scenario.sensor}"
        )
    return dataclasses.replace(scenario, advisors=sorted({*scenario.advisors, *advisors}))


def _find_compatible_scenarios(setup: Scenario) -> dict[str, Scenario]:
    """Return the bundled scenarios that need no other sensor, settings or models than `setup`."""
    scenarios = {}
    for path in list_bundled_scenarios():
        scenario = load_scenario(path)
        has_same_setup = all(
            getattr(scenario, key) == getattr(setup, key)
            for key in ("sensor", "policy", "pressure_mmhg", "model_faults")
        )
        if has_same_setup and set(scenario.advisors) <= set(setup.advisors):
            scenarios[scenario.name] = scenario
    return scenarios


def _open_target_with_screen(name: str, config: FirmwareConfig, overrides: PicoOverrides) -> Target:
    """Open a target, with the screen and the entry button unless its own pins lack them."""
    if not overrides.wiring:
        return open_target(name, dataclasses.replace(config, screen=True, entry_button=True))
    bedside_wiring = load_wiring("pico_bedside")
    if overrides.package and overrides.wiring.pins.items() <= bedside_wiring.pins.items():
        # The package ignores the additional parts, but a build that replaces it can use them.
        overrides = dataclasses.replace(overrides, wiring=bedside_wiring)
    return PicoTarget(config, overrides)
