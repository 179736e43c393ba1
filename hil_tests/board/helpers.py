"""Simulated sensors and console queries for the board tests."""

import contextlib
import itertools
import os
import sys
import zipfile
from pathlib import Path
from unittest import mock

import mpremote.main

from capnoguard.board.package import read_package
from capnoguard.board.repl import open_maintenance_repl, wait_for_firmware
from capnoguard.protocol.client import ConsolePort
from capnoguard.rig.emulators import EMULATORS
from capnoguard.rig.simulator import Segment, simulate

BREATHING = [Segment("breathing", 20)]
APNEA_FROM_10_S = [Segment("breathing", 10), Segment("apnea", 600)]
RELEASES = ("0.1.0", "0.2.0")


def create_sensor(segments, transform=lambda time_ms, data: data):
    """Return a Capnostat for `MockBoard` that repeats `segments`.

    `transform` may alter each loop cycle's output.
    """
    emulator = EMULATORS["capnostat"]()
    co2_mmhg = simulate(segments, 0, emulator.RATE_HZ).co2_mmhg
    cycles = itertools.cycle(emulator.split_into_cycles([co2_mmhg]))

    def run_cycle(time_ms, commands):
        emulator.receive(commands)
        return transform(time_ms, emulator.send(next(cycles)))

    return run_cycle


def extract_released_package(version, directory):
    """Return the directory that a release's `flash --out DIR --board pico` wrote."""
    with zipfile.ZipFile(Path(__file__).with_name(f"package-{version}.zip")) as archive:
        archive.extractall(directory / version)
    return directory / version


def read_released_package(version, directory):
    """Return the files that a release installs."""
    files, _ = read_package(extract_released_package(version, directory))
    return files


@contextlib.contextmanager
def open_console(board):
    """Open the console, and wait until the firmware or the loader responds."""
    board.wait_until(lambda: os.path.exists(board.port))
    with ConsolePort(board.port) as console:
        wait_for_firmware(console)
        yield console


def get_status(board):
    with open_console(board) as console:
        return wait_for_firmware(console)


def get_alarms(board):
    """Return the priority of each active alarm, by name."""
    return {alarm["name"]: alarm["priority"] for alarm in get_status(board)["alarms"]}


def get_settings(board):
    with open_console(board) as console:
        console.send("settings")
        return console.wait_for_event(lambda event: event["event"] == "settings", 5)


def get_apnea_alarm_time_s(board):
    """Return the time at which the red LED first switched on after the lamp test."""
    return board.get_onsets_s("red", after_s=2)[0]


@contextlib.contextmanager
def open_repl(board):
    """Yield a maintenance REPL session, and then wait for the board to restart."""
    with ConsolePort(board.port) as console, open_maintenance_repl(console) as repl:
        yield repl
        boot_count = board.boot_count
    board.wait_until(lambda: board.boot_count > boot_count)


def write_files(board, files):
    with open_repl(board) as repl:
        for path, data in files.items():
            repl.write_file(path, data)


def run_mpremote(board, *arguments):
    """Run mpremote's command line in this process, where its timeouts use simulated time."""
    argv = ["mpremote", "connect", os.path.realpath(board.port), "resume", *arguments]
    with mock.patch.object(sys, "argv", argv):
        assert not mpremote.main.main()
