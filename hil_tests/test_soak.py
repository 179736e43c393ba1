"""Long runs on MicroPython with the heap locked, so that any allocation fails."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from capnoguard.board.build import (
    PICO_MPY_VERSION,
    compile_core,
    compile_models,
    get_manifest_paths,
)
from capnoguard.paths import CORE_DIR
from capnoguard.rig.emulators import open_emulator
from capnoguard.rig.scenarios.loading import load_scenario
from capnoguard.rig.targets.faults import Fault, FaultInjector
from capnoguard.rig.targets.host import HostTarget
from capnoguard.rig.targets.pico.program import run_program
from capnoguard.rig.targets.session import Session, build_setup_command
from capnoguard.rig.targets.target import FirmwareConfig
from capnoguard.runs import choose_runs

pytestmark = pytest.mark.slow

DAY_S = 24 * 3600
CYCLES_PER_SECOND = 20
SEDATION_S = 370  # the duration of the scenario `sedation`
SCRIPT = Path(__file__).with_name("soak_board.py")


def record_tape(scenario_name, faults=()):
    """Return a scenario's sensor bytes, with a length byte before those of each cycle."""
    emulator = open_emulator("capnostat")
    session = Session(HostTarget(FirmwareConfig({})), emulator)
    session.start(build_setup_command("capnostat", "smart"))
    injector = FaultInjector(faults, emulator, 0)
    tape = bytearray()
    cycles = load_scenario(scenario_name).generate_cycles(emulator)
    for cycle_count, samples in enumerate(cycles, 1):
        injector.advance_to(cycle_count / CYCLES_PER_SECOND)
        data = injector.apply_to_sensor_data(emulator.send(samples))
        tape += bytes([len(data)]) + data
    return bytes(tape)


@pytest.fixture
def run_soak(tool, tmp_path):
    """A function that loops `sedation`, with sensor faults, and returns the board's metrics."""
    faults = [Fault("corrupt", 10, 5), Fault("blocked_line", 70, 4), Fault("silence", 130, 4)]
    tape_path = tmp_path / "tape"
    tape_path.write_bytes(record_tape("sedation", faults))
    manifest_paths = get_manifest_paths(choose_runs())
    for name, data in compile_models(manifest_paths).items():
        (tmp_path / name).write_bytes(data)

    def run_soak(duration_s, console_input=""):
        cycle_count = duration_s * CYCLES_PER_SECOND
        command = [tool("micropython"), "-X", "heapsize=4M", SCRIPT, tape_path]
        command += [str(cycle_count), console_input, "0", *manifest_paths]
        environment = os.environ | {"MICROPYPATH": f"{CORE_DIR.parent}:{tmp_path}"}
        return json.loads(subprocess.check_output(command, env=environment))

    return run_soak


def test_24_hours_allocate_nothing(run_soak):
    metrics = run_soak(DAY_S)
    assert (metrics["growth_bytes"], metrics["uptime_s"], metrics["model"]) == (0, DAY_S, "full")
    loop_count = DAY_S // SEDATION_S
    # In each loop, three apneas exceed 30 s by about 45 s in all.
    assert 60 * loop_count < metrics["red_flashes"] < 120 * loop_count
    assert metrics["console_bytes"] > 5000 * loop_count


def test_full_heap_stops_commands_but_not_alarms(run_soak):
    metrics = run_soak(200, "status\nstandby\n")
    assert metrics["state"] == "monitoring"
    assert metrics["red_flashes"] > 25


def test_15_days_of_uptime_fit_31_bits(pico):
    """A larger integer would allocate on the rp2 port. Each idle cycle lasts one hour."""
    idle_hours = 15 * 24
    manifest_paths = get_manifest_paths(choose_runs())
    cycle_count = idle_hours + 50 * CYCLES_PER_SECOND
    arguments = ["soak", "tape", str(cycle_count), "", str(idle_hours), *manifest_paths]
    main_source = f"import gc, sys\ngc.threshold(24000)\nsys.argv[:] = {arguments}\nimport soak"
    files = compile_core(list(manifest_paths), None)
    files |= compile_models(manifest_paths, PICO_MPY_VERSION)
    files["tape"] = record_tape("capnostat_apnea")
    files["soak.py"] = SCRIPT.read_bytes()
    files["main.py"] = main_source.encode()
    metrics = json.loads(run_program(files))
    assert metrics["growth_bytes"] == 0
    assert (metrics["uptime_s"], metrics["model"]) == (15 * DAY_S + 50, "full")
    assert metrics["red_flashes"] > 10
