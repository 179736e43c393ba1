"""`capnoguard flash`: install the firmware on a board, or write it as a package."""

import argparse
from pathlib import Path
from typing import Any

from capnoguard.cli.options import add_advisor_option, add_sensor_option
from capnoguard.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    destination = parser.add_mutually_exclusive_group()
    destination.add_argument(
        "--port", help="the board's serial port (default: the only USB serial port)"
    )
    destination.add_argument(
        "--out",
        metavar="DIR|FILE.uf2",
        type=Path,
        help="write a directory for mip, or a Pico's complete image, instead",
    )
    parser.add_argument(
        "--board",
        metavar="NAME",
        help="pico, pico_w, pico2 or esp32; one of those with _bedside, for the screen; "
        "or a board file (default: detected from the chip)",
    )
    parser.add_argument(
        "--model",
        metavar="RUN",
        type=Path,
        action="append",
        default=[],
        help="use this run; once for each kind",
    )
    add_advisor_option(parser)
    add_sensor_option(parser, None, "the sensor to save (default: keep the board's setting)")
    parser.add_argument(
        "--set",
        metavar="KEY=VALUE",
        nargs="+",
        action="extend",
        default=[],
        help="save settings, such as apnea_s=20",
    )
    parser.add_argument(
        "--demo",
        action="store_true",
        help="accept simulated models, and those that failed an acceptance test",
    )
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="run every check and restart the board; copy nothing",
    )


def run_command(arguments: argparse.Namespace) -> int:
    build_options = {
        "models": arguments.model,
        "advisors": arguments.advisors,
        "demo": arguments.demo,
        "sensor": arguments.sensor,
        "settings": _parse_settings(arguments.set),
    }
    if arguments.out:
        _write_package(arguments, build_options)
    else:
        _flash_board(arguments, build_options)
    return 0


def _parse_settings(assignments: list[str]) -> dict[str, str]:
    """Convert `KEY=VALUE` arguments to a dictionary, in lower case."""
    settings = {}
    for assignment in assignments:
        key, _, value = assignment.lower().partition("=")
        if key in settings:
            raise InputError(f"--set names {key} twice; give each setting once")
        settings[key] = value
    return settings


def _write_package(arguments: argparse.Namespace, build_options: dict[str, Any]) -> None:
    from capnoguard.board.package import write_package

    if not arguments.board:
        raise InputError("--out needs --board, because there is no connected board to detect")
    if arguments.dry_run:
        raise InputError("--dry-run needs a connected board, so it cannot be used with --out")
    build = write_package(arguments.out, arguments.board, **build_options)
    size_kb = build.size_bytes // 1024
    print(f"Wrote build {build.id} ({size_kb} KB) for {arguments.board} to {arguments.out}")


def _flash_board(arguments: argparse.Namespace, build_options: dict[str, Any]) -> None:
    from capnoguard.board.flash import flash

    result = flash(
        arguments.port, board=arguments.board, dry_run=arguments.dry_run, **build_options
    )
    size_kb = result.build.size_bytes // 1024
    description = f"build {result.build.id} ({size_kb} KB, wired as {result.board})"
    if not arguments.dry_run:
        print(f"Installed {description} on {result.port}; it passed its self-test")
        return
    free_kb = result.free_bytes // 1024
    print(f"Would install {description} on {result.port}, which has {free_kb} KB free:")
    for name, content in result.build.files.items():
        print(f"{len(content):8} {name}")
