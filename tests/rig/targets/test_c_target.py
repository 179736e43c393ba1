"""The `c` target, through the commands that accept it."""

from pathlib import Path

import numpy as np
import pytest

from capno.settings import SENSORS
from capnoguard import InputError, import_logs, replay
from capnoguard.data.recordings import recording_text
from capnoguard.rig.simulator import Segment, simulate
from capnoguard.rig.targets.c import compiler
from capnoguard.rig.targets.c.target import CTarget
from capnoguard.rig.targets.session import ScheduledCommand

FROZEN_LOG = Path(__file__).parents[2] / "frozen/device-log-v2"


@pytest.fixture(scope="module")
def recording(tool, tmp_path_factory):
    tool("gcc")
    segments = [Segment("breathing", 45), Segment("apnea", 35), Segment("breathing", 20.02)]
    co2_mmhg = simulate(segments).co2_mmhg
    co2_mmhg[2000:2400] = np.nan
    path = tmp_path_factory.mktemp("recording") / "case.csv"
    path.write_text(recording_text(co2_mmhg, 100))
    return path


@pytest.mark.parametrize("sensor", SENSORS)
def test_batched_replay_matches_host(recording, sensor, monkeypatch):
    expected = list(replay(recording, sensor=sensor))
    assert {"breath", "prediction", "alarm"} <= {event["event"] for event in expected}
    exchange = CTarget.exchange
    single_cycles = []
    monkeypatch.setattr(
        CTarget, "exchange", lambda *arguments: single_cycles.append(1) or exchange(*arguments)
    )
    assert list(replay(recording, sensor=sensor, target="c")) == expected
    assert len(single_cycles) < 100


def test_replay_with_commands_and_advisor_matches_host(recording):
    lines = ["patient age_years=60 sleep_apnea=no", "dose id=1 fentanyl_ug=50", "status", "log"]
    commands = [ScheduledCommand(time_s, line) for time_s, line in enumerate(lines, 30)]
    options = {"typed": commands, "advisors": ["paco2"]}
    assert list(replay(recording, target="c", **options)) == list(replay(recording, **options))


def test_log_replay_matches_host(tool):
    tool("gcc")
    path = FROZEN_LOG / "case.csv.gz"
    assert list(replay(path, target="c")) == list(replay(path))


def test_import_matches_host(recording, tmp_path):
    expected = import_logs(recording, tmp_path / "host").patients
    assert import_logs(recording, tmp_path / "c", target="c").patients == expected
    with pytest.raises(InputError, match="target='pico'"):
        import_logs(recording, tmp_path / "pico", target="pico")


@pytest.mark.parametrize("scenario", ["model_out_of_range", "model_damaged", "crash_in_apnea"])
def test_fixture_runs_scenario(tool, hil, scenario):
    tool("gcc")
    assert hil(scenario, "c").events == hil(scenario, "host").events


def test_library_is_compiled_once(recording, monkeypatch):
    expected = list(replay(recording, target="c"))
    monkeypatch.delattr(compiler, "_build_library")
    assert list(replay(recording, target="c")) == expected


def test_missing_compiler_names_package(recording, command, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    status, _, error = command("replay", recording, "--target", "c")
    assert status == 2
    assert "apt-get install gcc" in error


def test_failed_compilation_caches_nothing(recording, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CFLAGS", "--no-such-flag")
    with pytest.raises(InputError, match="no-such-flag"):
        list(replay(recording, target="c"))
    assert not list((tmp_path / "capnoguard/c").iterdir())
