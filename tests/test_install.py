"""Install outside the checkout, without extras, and run the main workflow."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
OLDEST_PYTHON = (3, 11)
WRITE_EDF = """
import edfio, numpy
co2 = 19 + 19 * numpy.sign(numpy.sin(numpy.arange(3000) / 64))
edfio.Edf([edfio.EdfSignal(co2, 100, label="CO2", physical_dimension="mmHg")]).write("case.edf")
"""


def run_process(*arguments, cwd=None):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(
        [str(argument) for argument in arguments],
        cwd=cwd,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def generate_minimum_constraints():
    """Yield a pip constraint for the lowest version of each dependency in pyproject.toml."""
    for line in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
        name, version = re.match(r"([\w-]+)>=([\d.]+)", line).groups()
        padded_version = ".".join([*version.split("."), "0", "0"][:3])
        yield f"{name}=={padded_version}.*\n"


def install_and_run_workflow(python, directory, *pip_arguments):
    run_process(python, "-m", "venv", directory / "venv")
    run_process(directory / "venv/bin/pip", "install", "--no-compile", *pip_arguments)

    def run_capnoguard(line):
        return run_process(directory / "venv/bin/capnoguard", *line.split(), cwd=directory)

    assert "ALARM apnea (high)" in run_capnoguard("demo")
    assert "ALARM apnea (high)" in run_capnoguard("replay capnoguard-demo/demo.csv")
    run_process(directory / "venv/bin/python", "-c", WRITE_EDF, cwd=directory)
    assert "breaths" in run_capnoguard("replay case.edf")
    run_capnoguard("simulate apnea --out study")
    run_capnoguard("train apnea study --out run --repeats 1")
    assert "1 passed" in run_capnoguard("hil capnostat_apnea --model run")
    assert "Wrote build" in run_capnoguard("flash --out package --board esp32 --model run --demo")
    run_capnoguard("export run --out esp32 --arch xtensawin")
    return run_capnoguard


def test_wheel_works_with_newest_dependencies(tmp_path):
    run_process(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    # CI runs on the oldest Python that the package declares, and names the newest.
    install_and_run_workflow(
        os.environ.get("CAPNOGUARD_NEWEST_PYTHON", sys.executable),
        tmp_path,
        *tmp_path.glob("*.whl"),
    )
    shutil.rmtree(tmp_path / "venv")


def test_clone_works_with_oldest_dependencies(tool, pico, tmp_path):
    if not (ROOT / ".git").exists() or sys.version_info[:2] != OLDEST_PYTHON:
        pytest.skip(
            "needs a git clone, and Python 3.11, for which the oldest libraries have wheels"
        )
    tool("git")
    (tmp_path / "constraints.txt").write_text("".join(generate_minimum_constraints()))
    run_capnoguard = install_and_run_workflow(
        sys.executable, tmp_path, "-c", tmp_path / "constraints.txt", f"git+{ROOT.as_uri()}"
    )
    assert "1 passed" in run_capnoguard("hil no_sensor --target pico")
    shutil.rmtree(tmp_path / "venv")
