"""Sensor plugins, and the `check-sensor` command."""

from pathlib import Path

import pytest

from capno.settings import SENSORS
from capnoguard.errors import CheckFailed, InputError
from capnoguard.rig.conformance import firmware_checks
from capnoguard.rig.conformance.sensor_check import check_sensor

ALLOCATING_CALL = ("self._handle_frame(self._frame)", "self._handle_frame(self._frame[:])")


@pytest.fixture
def example_plugin(command, tool):
    """Write acme.py and acme_emulator.py to the working directory."""
    tool("micropython")
    command("example", "sensor")


def replace_in_file(file_name, old, new):
    """Replace the only occurrence of `old`, and return its line number."""
    text = Path(file_name).read_text()
    assert text.count(old) == 1
    Path(file_name).write_text(text.replace(old, new))
    return text[: text.index(old)].count("\n") + 1


@pytest.mark.slow
@pytest.mark.parametrize("sensor", SENSORS)
def test_built_in_sensor_passes(tool, sensor):
    tool("micropython")
    assert not any(check_sensor(sensor, cases=3).failures.values())


def test_example_plugin_passes(command, example_plugin):
    status, output, _ = command("check-sensor", "acme.py", "--cases", 3)
    assert status == 0, output


def test_plugin_runs_bundled_scenario(command, example_plugin):
    assert command("hil", "capnostream_apnea", "--sensor", "acme.py")[0] == 0


def test_plugin_capture_replays(command, example_plugin):
    Path("scenarios").mkdir()
    Path("scenarios/case.toml").write_text(
        'sensor = "../acme.py"\npatient = [{ kind = "breathing", duration_s = 30 }]'
    )
    assert command("simulate", "scenarios/case.toml", "--out", "case.bin")[0] == 0
    assert "breaths: 6," in command("replay", "case.bin", "--sensor", "acme.py")[1]


def test_check_detects_injected_bugs(command, example_plugin):
    replace_in_file("acme.py", "checksum != frame[5] or ", "")
    replace_in_file(
        "acme.py",
        "INVALID if co2_cmmhg == _NO_VALUE else co2_cmmhg",
        "0 if co2_cmmhg == _NO_VALUE else co2_cmmhg - 150",
    )
    replace_in_file("acme.py", *ALLOCATING_CALL)
    line_number = replace_in_file("acme.py", ' if status < len(_CAUSES) else b"unknown_status"', "")
    replace_in_file("acme.py", 'b"check_sampling_line"', "None")
    status, output, _ = command("check-sensor", "acme.py", "--cases", 3)
    assert status == 1
    for expected_text in (
        "failed  reads 0 to 100 mmHg",
        "failed  an invalid sample",
        "failed  no flipped bit",
        "failed  on micropython",
        "failed  each fault is reported",
        f"acme.py: line {line_number}: IndexError",
    ):
        assert expected_text in output


def test_random_cases_detect_false_breaths(example_plugin):
    replace_in_file(
        "acme.py", "self._last_counter = -1", "self._last_counter = -1\n        self._flat = 0"
    )
    replace_in_file(
        "acme.py",
        "        self._add(",
        "        self._flat = self._flat + 1 if co2_cmmhg < 2000 else 0\n"
        "        co2_cmmhg += 3800 * (self._flat > 700 and self._flat % 200 < 100)\n"
        "        self._add(",
    )
    with pytest.raises(CheckFailed, match=r"seed \d+, acme.py: no high-priority"):
        firmware_checks.check_random_cases("acme.py", case_count=20)


def test_micropython_check_detects_allocation(example_plugin):
    replace_in_file("acme.py", *ALLOCATING_CALL)
    with pytest.raises(CheckFailed, match="MemoryError"):
        firmware_checks.check_on_micropython("acme.py", "micropython")


@pytest.mark.parametrize(
    ("file_name", "old", "new", "expected_cause"),
    [
        ("acme.py", "class Decoder", "class Reader", "must define `class Decoder(Sensor)`"),
        ("acme.py", "PERIOD_MS = 25", "PERIOD_MS = 16", "PERIOD_MS is 16"),
        ("acme.py", "_NO_VALUE = 0x3FFF", "import numpy", "line {line}: a board has no numpy"),
        ("acme.py", "_NO_VALUE = 0x3FFF", "_NO_VALUE = oops", "acme.py: line {line}: NameError"),
        ("acme.py", "_NO_VALUE = 0x3FFF", "_NO_VALUE = = 1", "line {line}"),
        ("acme.py", "_NO_VALUE = 0x3FFF", "match 1:\n    case 1: pass", "mpy-cross"),
        ("acme_emulator.py", "RATE_HZ = 40", "RATE_HZ = 20", "RATE_HZ must be 40"),
        ("acme_emulator.py", "def pack(", "def pick(", " pack"),
    ],
)
def test_check_rejects_invalid_plugin(command, example_plugin, file_name, old, new, expected_cause):
    line_number = replace_in_file(file_name, old, new)
    status, output, errors = command("check-sensor", "acme.py")
    assert (status, output, len(errors.splitlines())) == (2, "", 1)
    assert expected_cause.format(line=line_number) in errors


@pytest.mark.parametrize(
    ("arguments", "expected_cause"),
    [({"cases": 0}, "cases is 0"), ({"target": "host"}, "target is 'host'")],
)
def test_check_rejects_invalid_arguments(arguments, expected_cause):
    with pytest.raises(InputError, match=expected_cause):
        check_sensor("capnostat", **arguments)
