"""`capnoguard emulate`: run a virtual board, with a front panel in the browser."""

import argparse
import contextlib
import json
import signal
from pathlib import Path

from capnoguard.cli.options import add_advisor_option, add_sensor_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "scenario",
        nargs="?",
        metavar="SCENARIO",
        help="play this scenario first (default: a breathing patient that you control)",
    )
    parser.add_argument(
        "--target",
        default="host",
        help="host (default), micropython, or pico, whose port also accepts `flash`; "
        "pico:PACKAGE starts from a package",
    )
    add_sensor_option(parser, None, "the sensor to connect (default: the scenario's, or capnostat)")
    parser.add_argument(
        "--model",
        metavar="RUN",
        type=Path,
        action="append",
        default=[],
        help="use this run, not the bundled model",
    )
    add_advisor_option(parser)
    parser.add_argument(
        "--http-port",
        metavar="NUMBER",
        type=int,
        default=0,
        help="the panel's TCP port on 127.0.0.1 (default: any free port)",
    )
    parser.add_argument(
        "--json", action="store_true", help="print the URL and the console port as one JSON line"
    )


def run_command(arguments: argparse.Namespace) -> int:
    from capnoguard.virtual_board.command import emulate

    emulation = emulate(
        arguments.scenario,
        target=arguments.target,
        sensor=arguments.sensor,
        models=arguments.model,
        advisors=arguments.advisors,
        http_port=arguments.http_port,
    )
    # Ctrl-C and SIGTERM are the normal ways to end this command.
    with contextlib.suppress(KeyboardInterrupt), emulation:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if arguments.json:
            print(json.dumps({"url": emulation.url, "console": emulation.console}), flush=True)
        else:
            print(f"Front panel:  {emulation.url}")
            print(f"Console port: {emulation.console}")
            print("Press Ctrl-C to stop.", flush=True)
        emulation.wait()
    return 0
