"""Fixtures for external tools and data. If one is missing the test is skipped, or fails in CI."""

import os
import shutil
from pathlib import Path

import pytest

TOOL_HINTS = {
    "micropython": "micromamba create -p build/micropython -c conda-forge micropython=1.29.0",
    "gcc": "apt-get install gcc",
    "g++": "apt-get install g++",
    "make": "apt-get install make",
    "git": "apt-get install git",
    "arm-none-eabi-gcc": "apt-get install gcc-arm-none-eabi libnewlib-arm-none-eabi",
    "avr-size": "apt-get install gcc-avr",
    "avr-gcc": "apt-get install gcc-avr avr-libc",
    "simavr": "apt-get install simavr",
    "cmake": "apt-get install cmake libstdc++-arm-none-eabi-newlib",
    "chromium": "apt-get install chromium",
    "node": "apt-get install nodejs",
    "npm": "apt-get install npm",
    "apt-get": "a Debian machine or container",
}


@pytest.fixture(scope="session")
def real_data():
    """The directory of the public datasets, which docs/development.md lists."""
    directory = os.environ.get("CAPNOGUARD_DATA")
    if not directory:
        pytest.skip(
            "set CAPNOGUARD_DATA to the real data; docs/development.md says where it comes from"
        )
    return Path(directory)


@pytest.fixture(scope="session")
def tool():
    """A function from a program's name to its path."""

    def find_tool(name):
        return shutil.which(name) or pytest.skip(
            f"{name} is not on PATH; get it with `{TOOL_HINTS[name]}`"
        )

    return find_tool


@pytest.fixture(scope="session")
def pico(tool):
    """The name of the emulated Pico's target. Its MicroPython is built on first use."""
    from capnoguard.board import rp2

    for name in ("node", "npm", *rp2.PROGRAMS):
        tool(name)
    if not list(Path("/usr/lib/arm-none-eabi").rglob("libstdc++.a")):
        pytest.skip(
            f"the Pico's libraries are missing; run `apt-get install {rp2.DEBIAN_PACKAGES}`"
        )
    rp2.get_unmodified_firmware()
    return "pico"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CAPNOGUARD_NO_SKIP"):
        report.outcome = "failed"
    return report


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """A function that runs `capnoguard` in an empty directory: it returns (status, out, err)."""
    from capnoguard.cli import main

    def run_command(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return run_command
