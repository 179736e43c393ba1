"""`capnoguard demo`: run a simulated sedation, and print its alarms."""

import argparse
from collections.abc import Sequence
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", type=Path, default=Path("capnoguard-demo"))


def run_command(arguments: argparse.Namespace) -> int:
    from capnoguard.demo import PLOT_FILE, RECORDING_FILE, SCREEN_FILE, run_demo
    from capnoguard.rig.format_events import format_event

    demo = run_demo(arguments.out)
    print("A scripted, simulated patient: an illustration, not evidence.")
    print(f"The firmware ran on {demo.interpreter}.\n")
    for event in demo.events:
        line = format_event(event)
        if line:
            print(line)

    print("\nSeconds from the start of each apnea to the alarm, by policy:")
    _print_row("apnea duration", [end_s - start_s for start_s, end_s in demo.apneas])
    for policy, delays_s in demo.sounded_s.items():
        _print_row(policy, delays_s)

    print(f"\nPlot: {arguments.out / PLOT_FILE}")
    print(f"The device's screen during an apnea: {arguments.out / SCREEN_FILE}")
    print(f"Recording, for `capnoguard replay`: {arguments.out / RECORDING_FILE}")
    return 0


def _print_row(label: str, times_s: Sequence[float | None]) -> None:
    cells = ["  quiet" if time_s is None else f"{time_s:7.0f}" for time_s in times_s]
    print(f"{label:14}", *cells)
