"""Compare every event of the `c` target with the `host` target's.

    python -m hil_tests.c_library.compare --sanitize --scenarios --recordings --cases 10000

`--recordings` needs CAPNOGUARD_DATA. The exit status is 1 at the first difference.
"""

import argparse
import itertools
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from capnoguard.rig.conformance.random_case import RandomCase
from capnoguard.rig.replay import replay
from capnoguard.rig.scenarios.loading import list_bundled_scenarios, load_scenario
from capnoguard.rig.scenarios.runner import run_scenario
from capnoguard.rig.targets import open_target

SANITIZER_FLAGS = "-fsanitize=address,undefined -fno-sanitize-recover=all"
RECORDING_DIRECTORIES = ("capnobase", "capnobase-more", "awake", "other-capnograms")


def play_scenario(path, target_name):
    outcome = run_scenario(load_scenario(path), target_name)
    assert not outcome.skipped, outcome.skipped
    return outcome.events


def play_recording(path, target_name):
    return list(replay(path, target=target_name))


def play_case(case, target_name):
    with open_target(target_name, case.firmware_config) as target:
        session, cycles = case.start(target)
        return list(session.play(cycles, case.commands, case.faults, case.seed, outputs=True))


def find_difference(play):
    """Return the first pair of events that differ between the two targets, or None."""
    expected = play("host")
    assert expected, "the host target reported no event"
    pairs = itertools.zip_longest(expected, play("c"))
    return next((pair for pair in pairs if pair[0] != pair[1]), None)


def list_recordings():
    data_directory = Path(os.environ["CAPNOGUARD_DATA"])
    paths = [data_directory / "capnostat/breathing.bin"]
    for name in RECORDING_DIRECTORIES:
        paths += sorted((data_directory / name).glob("*.csv.gz"))
    return paths


def create_sanitizer_environment():
    """AddressSanitizer must be loaded before Python, whose own leaks are not of interest."""
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    return os.environ | {
        "CC": "gcc",
        "CFLAGS": f"-O0 {SANITIZER_FLAGS}",
        "LD_PRELOAD": runtime,
        "ASAN_OPTIONS": "detect_leaks=0",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sanitize", action="store_true", help="use AddressSanitizer and UBSan")
    parser.add_argument("--scenarios", action="store_true", help="run the bundled scenarios")
    parser.add_argument("--recordings", action="store_true", help="replay the real recordings")
    parser.add_argument("--stride", type=int, default=1, help="take every Nth recording")
    parser.add_argument("--cases", type=int, default=0, help="the number of invariant cases")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    if options.sanitize:
        arguments = [argument for argument in sys.argv[1:] if argument != "--sanitize"]
        command = [sys.executable, "-m", __spec__.name, *arguments]
        return subprocess.run(command, env=create_sanitizer_environment()).returncode

    scenarios = list_bundled_scenarios() if options.scenarios else []
    recordings = list_recordings()[:: options.stride] if options.recordings else []
    seeds = range(options.first_seed, options.first_seed + options.cases)
    groups = [
        ("scenarios", scenarios, lambda path: partial(play_scenario, path)),
        ("recordings", recordings, lambda path: partial(play_recording, path)),
        ("invariant cases", seeds, lambda seed: partial(play_case, RandomCase(seed))),
    ]
    for group_name, inputs, create_player in groups:
        for each in inputs:
            difference = find_difference(create_player(each))
            if difference:
                print(f"{group_name}, {each}:\n  host: {difference[0]}\n  c:    {difference[1]}")
                return 1
        print(f"{len(inputs)} {group_name} are identical", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
