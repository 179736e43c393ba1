"""`capnoguard monitor`: watch and record a device."""

import argparse
import json
import math
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from capnoguard.cli.streams import is_output_closed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    device_options = parser.add_mutually_exclusive_group()
    device_options.add_argument(
        "--port", help="the board's serial port (default: the only USB serial port)"
    )
    device_options.add_argument(
        "--emulate",
        nargs="?",
        const="sedation",
        metavar="SCENARIO",
        help="watch the firmware run a scenario on this computer instead (default: %(const)s)",
    )
    parser.add_argument(
        "--target", default="host", help="where --emulate runs: host (default), micropython or pico"
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="NAME",
        help="record to NAME.csv and NAME.jsonl (default: named after the start time)",
    )
    parser.add_argument(
        "--seconds",
        type=float,
        default=math.inf,
        help="stop after this long (default: when you quit)",
    )


def run_command(arguments: argparse.Namespace) -> int:
    from capnoguard.live_monitor.command import monitor

    with suppress(_OutputClosed):
        monitor(
            arguments.out,
            port=arguments.port,
            emulate=arguments.emulate,
            target=arguments.target,
            seconds=arguments.seconds,
            on_event=_print_event,
            live_view=sys.stdin.isatty() and sys.stdout.isatty(),
        )
    return 0


class _OutputClosed(Exception):
    """The reader of standard output has exited, which ends monitoring as quitting does."""


def _print_event(event: dict[str, Any]) -> None:
    print(json.dumps(event), flush=True)
    if is_output_closed():
        raise _OutputClosed
