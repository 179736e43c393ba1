"""The firmware gives the same events on MicroPython as on CPython, and the rig detects faults."""

import shutil

import pytest

from capnoguard.paths import CORE_DIR
from capnoguard.rig.conformance.random_case import RandomCase
from capnoguard.rig.emulators import open_emulator
from capnoguard.rig.replay import replay
from capnoguard.rig.scenarios.loading import list_bundled_scenarios, load_scenario
from capnoguard.rig.scenarios.runner import run_scenario
from capnoguard.rig.simulator import Segment, simulate
from capnoguard.rig.targets import open_target
from capnoguard.rig.targets.flags import LOCK_HEAP
from capnoguard.rig.targets.session import Session, build_setup_command
from capnoguard.rig.targets.target import FirmwareConfig
from capnoguard.runs import choose_runs

pytestmark = pytest.mark.slow


@pytest.fixture
def micropython(tool):
    tool("micropython")
    return "micropython"


@pytest.mark.parametrize("path", list_bundled_scenarios(), ids=lambda path: path.stem)
def test_scenario_events_match_with_heap_locked(hil, path, micropython):
    assert hil(path, micropython, flags=LOCK_HEAP).events == hil(path, "host").events


def test_random_case_events_match(micropython):
    def play_case(target_name, case):
        with open_target(target_name, case.firmware_config) as target:
            session, cycles = case.start(target)
            return list(session.play(cycles, case.commands, case.faults, case.seed, outputs=True))

    for case in map(RandomCase, range(40)):
        assert play_case(micropython, case) == play_case("host", case), case.seed


def test_real_capture_events_match(real_data, micropython):
    capture = real_data / "capnostat/breathing.bin"
    assert list(replay(capture, target=micropython)) == list(replay(capture))


@pytest.mark.parametrize(
    ("file_name", "original", "mutation", "scenario_name"),
    [
        pytest.param(
            "alarms/state_machine.py",
            "min(self._settings.apnea_s * 1000, APNEA_TIMEOUT_MS)",
            "35000",
            "capnostat_apnea",
            id="apnea timeout of 35 s",
        ),
        pytest.param(
            "controller.py",
            "self.state_machine.invalidate_last_breath()",
            "self.alarms.clear_alarm(0)",
            "fault_during_alarm",
            id="sensor fault clears apnea",
        ),
        pytest.param(
            "sensors/capnostat.py",
            "if total & 0x7F:",
            "if False:",
            "capnostat_flipped_bits",
            id="capnostat checksum ignored",
        ),
        pytest.param(
            "sensors/masimo.py",
            "(byte_sum & 0xFF) == _VALID_FRAME_SUM",
            "True",
            "masimo_flipped_bits",
            id="masimo checksum ignored",
        ),
    ],
)
def test_mutation_fails_scenario(
    micropython, tmp_path, file_name, original, mutation, scenario_name
):
    core_dir = shutil.copytree(CORE_DIR, tmp_path / "capno")
    path = core_dir / "core" / file_name
    source = path.read_text()
    assert source.count(original) == 1
    path.write_text(source.replace(original, mutation))
    failures = run_scenario(load_scenario(scenario_name), micropython, core_dir=core_dir).failures
    assert failures
    assert not any("stopped" in failure for failure in failures)


def test_events_match_after_15_days_of_uptime(micropython):
    def play_after_idle(idle_minutes):
        emulator = open_emulator("capnostat")
        segments = [Segment("breathing", 30), Segment("apnea", 35), Segment("breathing", 10)]
        config = FirmwareConfig.from_runs(choose_runs(), "capnostat")
        with open_target(micropython, config) as target:
            session = Session(target, emulator, LOCK_HEAP)
            session.start(build_setup_command("capnostat", "smart"))
            list(session.play(emulator.split_into_cycles([simulate(segments[:1]).co2_mmhg])))
            for _ in range(idle_minutes):  # with the sensor unplugged, and alarms active
                target.exchange(b"", b"", LOCK_HEAP, elapsed_ms=60_000)
            target.exchange(b"", b"new_patient\n")
            events = list(session.play(emulator.split_into_cycles([simulate(segments).co2_mmhg])))
        for event in events:
            for key in event.keys() & {"t", "onset_s"}:
                event[key] = round(event[key] - 60 * idle_minutes, 2)
        return events

    expected = play_after_idle(5)
    assert {"prediction", "breath", "alarm"} <= {event["event"] for event in expected}
    assert play_after_idle(15 * 24 * 60) == expected
