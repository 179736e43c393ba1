"""The C library gives the Python core's events, and builds and runs on small chips."""

import ast
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from capno.core.outputs import HEARTBEAT, RED, YELLOW
from capnoguard import export_runtime, hil
from capnoguard.codegen.runtime.translator import expressions
from capnoguard.rig.scenarios.loading import list_bundled_scenarios
from hil_tests.c_library import chips, compare
from hil_tests.runners.compiled_c import STRICT

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
EXTERNAL_BREATHS = "-DCAPNOGUARD_EXTERNAL_BREATHS=1"
UNO_FLASH_BYTES = 32256  # without the bootloader
ARDUINO_CORE_FLASH_BYTES = 2048  # an allowance for what the sketch's stand-in omits
ARDUINO_CORE_RAM_BYTES = 256


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    directory = tmp_path_factory.mktemp("c_library")
    export_runtime(directory)
    return directory


@pytest.fixture(scope="module")
def recorded_apnea():
    return chips.record_apnea()


def find_first_time_s(output_bits, light):
    """Return when `light` first turns on after the lamp test."""
    cycles = range(chips.CYCLES_PER_S, len(output_bits))
    return next(cycle + 1 for cycle in cycles if output_bits[cycle] & light) / chips.CYCLES_PER_S


def test_events_match_under_sanitizers(tool, real_data):
    """Use a sample of the recordings and cases. docs/c-library.md has the full comparison."""
    tool("gcc")
    options = ["--sanitize", "--scenarios", "--recordings", "--stride=30", "--cases=5"]
    command = [sys.executable, "-m", compare.__name__, *options]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    assert process.stdout.count("are identical") == 3


def test_comparison_detects_translator_fault(tool, monkeypatch, tmp_path):
    tool("gcc")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CFLAGS", "-O0")
    apply_operator = expressions.apply_operator

    def round_toward_zero(operator, left, right, result):
        value = apply_operator(operator, left, right, result)
        if isinstance(operator, ast.FloorDiv):
            return expressions.replace(value, code=f"(({left.code}) / ({right.code}))")
        return value

    monkeypatch.setattr(expressions, "apply_operator", round_toward_zero)
    players = (partial(compare.play_scenario, path) for path in list_bundled_scenarios())
    assert any(map(compare.find_difference, players))


@pytest.mark.parametrize("flags", [[], [EXTERNAL_BREATHS]], ids=["default", "external breaths"])
def test_interface(tool, library, tmp_path, flags):
    command = [tool("gcc"), "-std=c99", *STRICT, *compare.SANITIZER_FLAGS.split(), *flags]
    command += [f"-I{library / 'src'}", *library.glob("src/*.c")]
    command += [ROOT / "hil_tests/c_library/interface_checks.c", "-o", tmp_path / "checks"]
    subprocess.run(command, check=True)
    subprocess.run([tmp_path / "checks"], check=True, env={"ASAN_OPTIONS": "detect_leaks=0"})


def test_cortex_m0_alarms_on_time_within_budget(tool, library, tmp_path, recorded_apnea):
    tool("arm-none-eabi-gcc")
    inputs, expected_bits = recorded_apnea
    run = chips.run_bare_metal_example(library, tmp_path, inputs)
    assert run.output_bits == expected_bits
    assert 28 < find_first_time_s(run.output_bits, RED) - chips.BREATHING_S <= 30
    assert run.flash_bytes <= 32 * 1024
    assert run.ram_bytes <= 6 * 1024
    breathing_counts = run.instructions_by_cycle[1 : 1 + chips.BREATHING_S * chips.CYCLES_PER_S]
    assert sum(breathing_counts) / chips.BREATHING_S <= 50_000

    symbols = subprocess.check_output(["arm-none-eabi-nm", tmp_path / "bare_metal.elf"], text=True)
    rows = [line.split()[-2:] for line in symbols.splitlines()]
    assert not [name for _, name in rows if "alloc" in name or name.startswith("__aeabi_f")]
    variables = {name for kind, name in rows if kind in "bBdD" and not name.startswith("_")}
    assert variables == {"state", "decoder", "next_input"}  # all the example's own


def test_avr_alarms_on_time(tool, library, tmp_path, recorded_apnea):
    tool("simavr")
    inputs, expected_bits = recorded_apnea
    run = chips.run_sketch(library, tmp_path, "SensorAlarm", "atmega2560", inputs)
    assert run.output_bits == [bits & ~HEARTBEAT for bits in expected_bits]


def test_predictor_and_alarms_fit_uno(tool, library, tmp_path):
    tool("simavr")
    levels = chips.create_exhalation_levels()
    run = chips.run_sketch(
        library, tmp_path, "OwnDetector", "atmega328p", levels, [EXTERNAL_BREATHS]
    )
    assert 15 <= find_first_time_s(run.output_bits, YELLOW) - chips.BREATHING_S <= 25
    assert 29.8 <= find_first_time_s(run.output_bits, RED) - chips.BREATHING_S <= 30
    assert run.flash_bytes + ARDUINO_CORE_FLASH_BYTES <= UNO_FLASH_BYTES
    assert run.ram_bytes + ARDUINO_CORE_RAM_BYTES <= 2048


def test_rig_example_runs_half_of_bundled_scenarios(tool, tmp_path):
    directory = tmp_path / "alarm"
    export_runtime(directory)
    subprocess.run([tool("cmake"), "-S", directory, "-B", directory / "build"], check=True)
    subprocess.run(["cmake", "--build", directory / "build", "-t", "rig_device"], check=True)
    results = hil(out=tmp_path / "results", adapter=directory / "examples/rig/c_adapter.py")
    outcomes = list(results.outcomes.values())
    assert [outcome.failures for outcome in outcomes if outcome.failures] == []
    assert sum(not outcome.skipped for outcome in outcomes) >= len(outcomes) / 2
