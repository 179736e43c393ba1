"""Test the firmware on MicroPython's rp2 port. `capnoguard hil --target pico` runs more."""

import itertools
import shutil

import pytest

from benchmarks.device import Workload, measure_restart
from capnoguard.board import build
from capnoguard.errors import CheckFailed
from capnoguard.paths import BOARDS_DIR
from capnoguard.rig.emulators import open_emulator
from capnoguard.rig.scenarios.loading import list_bundled_scenarios, load_scenario, make_scenario
from capnoguard.rig.scenarios.runner import run_scenario
from capnoguard.rig.simulator import Segment, simulate
from capnoguard.rig.targets import flags
from capnoguard.rig.targets.faults import DEVICE_FAULTS, Fault
from capnoguard.rig.targets.pico.overrides import PicoOverrides
from capnoguard.rig.targets.pico.program import run_program
from capnoguard.rig.targets.pico.target import PicoTarget
from capnoguard.rig.targets.session import ScheduledCommand, Session, build_setup_command
from capnoguard.rig.targets.target import FirmwareConfig, UnsupportedConfigError
from capnoguard.runs import choose_runs

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("pico")]

DEVICE_FAULT_SCENARIOS = [
    scenario.name
    for scenario in map(load_scenario, list_bundled_scenarios())
    if any(fault.kind in DEVICE_FAULTS for fault in scenario.fault)
]
SHORT_APNEA = {
    "patient": [{"kind": "breathing", "duration_s": 10}, {"kind": "apnea", "duration_s": 11}],
    "console": [{"at_s": 1, "send": "settings"}],
    "expect": [
        {"event": "output", "name": "red", "between_s": [19.5, 20.1]},
        {"name": "apnea"},
        {"event": "settings", "sensor": "masimo", "policy": "gate"},  # as packaged
    ],
}


def play_on_pico(config, segments, commands=(), faults=()):
    """Return the events, with the rig's time as `at_s`, and each cycle's `StepResult`."""
    emulator = open_emulator(config.sensor)
    with PicoTarget(config) as target:
        session = Session(target, emulator)
        session.start(build_setup_command(config.sensor, "smart"))
        steps = []

        def generate_cycles():
            for samples in emulator.split_into_cycles([simulate(segments).co2_mmhg]):
                yield samples
                steps.append(target.last_step)

        events = session.play(generate_cycles(), commands, faults, outputs=True)
        timed_events = [event | {"at_s": session.time_s} for event in events]
        return timed_events, steps


def filter_events(events, **fields):
    return [event for event in events if event.items() >= fields.items()]


@pytest.mark.parametrize("name", DEVICE_FAULT_SCENARIOS)
def test_hardware_fault_scenario(hil, name):
    hil(name, "pico")


@pytest.mark.parametrize("sensor", ["masimo", "sprintir", "capnostream"])
def test_sensor_values_match_host(hil, sensor):
    """Check the baud rate and 31-bit arithmetic. The other tests cover the Capnostat."""
    segments = [{"kind": "breathing", "duration_s": 15}, {"kind": "apnea", "duration_s": 16}]
    scenario = {
        "patient": segments,
        "sensor": sensor,
        "expect": [{"event": "prediction"}],
        "allow": ["apnea_predicted"],
    }

    def collect_values(target):
        events = [event for _, event in hil(scenario, target).events]
        values = [event["etco2_mmhg"] for event in filter_events(events, event="breath")]
        return values + [
            event["probability"] for event in filter_events(events, event="prediction")
        ]

    assert collect_values("pico") == pytest.approx(collect_values("host"), abs=0.02)


def test_blocking_console_causes_reset_in_suspend(tmp_path, monkeypatch):
    boards = shutil.copytree(BOARDS_DIR, tmp_path / "boards")
    source = (boards / "hardware.py").read_text()
    assert source.count("UsbConsole()") == 1
    (boards / "hardware.py").write_text(source.replace("UsbConsole()", "UartConsole()"))
    monkeypatch.setattr(build, "BOARDS_DIR", boards)
    emulator = open_emulator("capnostat")
    with PicoTarget(FirmwareConfig.from_runs(choose_runs(), "capnostat")) as target:
        session = Session(target, emulator)
        session.start(build_setup_command("capnostat", "smart"))
        cycles = emulator.split_into_cycles([simulate([Segment("breathing", 4)]).co2_mmhg])
        list(session.play(itertools.islice(cycles, 20), [ScheduledCommand(0, "stream on")]))
        suspended_steps = (
            target.chip.run(50, emulator.send(samples), flags=flags.USB_SUSPEND)
            for samples in cycles
        )
        assert any(step.boot_count for step in suspended_steps)


@pytest.mark.parametrize("cause", [flags.CRASH, flags.POWER_CYCLE])
def test_restart_alarm_latency(cause):
    assert measure_restart(cause, Workload()).sound_s < 0.5


def test_stall_triggers_watchdog_and_alarm():
    events, _ = play_on_pico(
        FirmwareConfig.from_runs(choose_runs(), "capnostat"),
        [Segment("breathing", 8)],
        faults=[Fault("stall", 2, 2.2)],
    )
    assert filter_events(events, name="sound", active=True, event="output")[-1]["at_s"] > 4
    assert filter_events(events, name="restart", priority="high", active=True)


def test_flash_write_loses_no_samples():
    """Interrupts are off while flash is erased: micropython/micropython#17236 and #7488."""
    commands = [
        *(ScheduledCommand(2 + 1.5 * count, "save") for count in range(10)),
        ScheduledCommand(19, "status"),
    ]
    events, steps = play_on_pico(
        FirmwareConfig.from_runs(choose_runs(), "capnostat"),
        [Segment("breathing", 20, rate_bpm=40)],
        commands,
    )
    (status,) = filter_events(events, event="status")
    assert len(filter_events(events, event="saved")) >= 8
    assert max(step.max_flash_write_ms for step in steps) > 45  # A block was erased.
    assert status["lost_samples"] == 0  # The UART's FIFO just covers a typical erase.
    assert not filter_events(events, event="alarm") and not filter_events(events, event="boot")


def test_boot_failure_sounds_during_suspend(monkeypatch):
    config = FirmwareConfig.from_runs(choose_runs(), "capnostat")
    monkeypatch.setattr(build, "_BOARD_LAYER", ("__init__.py", "launch.py"))
    with pytest.raises(CheckFailed, match=r"did not start.*no module named 'boards.hardware'"):
        PicoTarget(config)
    monkeypatch.setattr(PicoTarget, "_wait_for_boot", lambda self: None)
    with PicoTarget(config) as target:
        assert b"cannot_start" in target.chip.run(2000, console=b"status\n").console
        step = target.chip.run(20_000, flags=flags.USB_SUSPEND)
    beeps = [name for _, name, is_on in step.output_changes if is_on and name == "sounder"]
    assert step.boot_count == 0
    assert len(beeps) == 20


def test_package_for_custom_board(command, tmp_path):
    pins = "SENSOR_UART = 0\nSENSOR_TX_PIN = 0\nSENSOR_RX_PIN = 1\nRED_PIN = 20\nSOUNDER_PIN = 22\n"
    (tmp_path / "custom.py").write_text("from boards.pico import *\n" + pins)
    arguments = "flash --out custom --board custom.py --sensor masimo --set apnea_s=10 policy=gate"
    status, _, _ = command(*arguments.split())
    assert status == 0
    with PicoTarget(
        FirmwareConfig.from_runs(choose_runs(), "masimo"),
        PicoOverrides.from_target_name("pico:custom"),
    ) as target:
        assert b'"sensor": "masimo"' in target.chip.run(500, console=b"settings\n").console
    assert (
        run_scenario(make_scenario(SHORT_APNEA, tmp_path / "short"), "pico:custom").failures == []
    )
    with pytest.raises(UnsupportedConfigError, match="built without paco2"):
        PicoTarget(
            FirmwareConfig.from_runs(choose_runs([], ["paco2"]), "masimo"),
            PicoOverrides.from_target_name("pico:custom"),
        )


def test_uf2_overrides_installed_build(command, tmp_path):
    arguments = "flash --out all.uf2 --board pico --sensor masimo --set apnea_s=10 policy=gate"
    status, _, _ = command(*arguments.split())
    assert status == 0
    scenario = make_scenario(SHORT_APNEA, tmp_path / "short")
    first, second = (run_scenario(scenario, "pico:all.uf2") for _ in range(2))
    assert (first.failures, first.events) == ([], second.events)
    earlier = {
        "capnoguard/current": b"build-a",
        "capnoguard/build-a/boards/launch.py": b"raise SystemExit",
    }
    with PicoTarget(
        scenario.create_firmware_config(), PicoOverrides.from_target_name("pico:all.uf2"), earlier
    ) as target:
        assert b'"self_test": "passed"' in target.exchange(b"", b"")[1]


def test_float_precision_and_small_int_limit():
    program = b"""
import math, micropython
print(float(2**24) + 1 == float(2**24), int(-3.7), math.exp(2), math.atan2(1, 2))
largest = 1073741822
micropython.heap_lock()
try:
    largest += 1
    print(largest)
    largest += 1
finally:
    micropython.heap_unlock()
"""
    with pytest.raises(
        CheckFailed, match=r"(?s)True -3 7.38905\d 0.463647\d\n1073741823\n.*MemoryError"
    ):
        run_program({"main.py": program})


def test_instruction_count_is_deterministic():
    program = b"""
from _rig import lap
def count_instructions(iterations):
    lap()
    for _ in range(iterations):
        pass
    return lap()
print(count_instructions(1000), count_instructions(2000))
"""
    printed = run_program({"main.py": program})
    once, twice = map(int, printed.split())
    assert twice == pytest.approx(2 * once, rel=0.01)
    assert run_program({"main.py": program}) == printed
