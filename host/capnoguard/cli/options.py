"""Options that several commands share."""

import argparse
from pathlib import Path

from capno.settings import SENSORS
from capnoguard.runs import ADVISOR_KINDS

_MAX_UNSIGNED_INTEGER = 2**32 - 1


def add_target_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that choose where the firmware runs, and with which models."""
    parser.add_argument(
        "--target",
        default="host",
        help="host (default), c, micropython, pico, "
        "or the serial port wired to a board's sensor input",
    )
    parser.add_argument("--console", metavar="PORT", help="a board's console port")
    parser.add_argument(
        "--model",
        metavar="RUN",
        type=Path,
        action="append",
        default=[],
        help="use this run, not the bundled model",
    )


def add_recording_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that supply what a recording does not state."""
    parser.add_argument(
        "--unit",
        choices=("mmHg", "kPa", "percent", "ppm"),
        help="the CO2 unit, if the recording does not state it",
    )
    parser.add_argument(
        "--column",
        metavar="NAME|NUMBER",
        help="the CO2 column or signal, by name or by number from 1",
    )
    parser.add_argument(
        "--rate",
        metavar="HZ",
        dest="rate_hz",
        type=float,
        help="the sample rate; any timestamps are ignored",
    )


def add_gain_option(parser: argparse.ArgumentParser) -> None:
    """Add `--gain`, for a recording in volts or counts."""
    parser.add_argument(
        "--gain",
        metavar="FACTOR",
        type=float,
        help="multiply the file's values, which are then read in --unit",
    )


def add_sensor_option(parser: argparse.ArgumentParser, default: str | None, purpose: str) -> None:
    """Add `--sensor`. `purpose` ends its help text."""
    parser.add_argument(
        "--sensor",
        metavar="NAME|FILE.py",
        default=default,
        help=f"{', '.join(SENSORS)}, or your own decoder: {purpose}",
    )


def add_adapter_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--adapter", metavar="FILE.py", type=Path, help="an adapter for a third-party device"
    )


def add_advisor_option(parser: argparse.ArgumentParser) -> None:
    """Add `--with`, which may be repeated."""
    parser.add_argument(
        "--with",
        dest="advisors",
        choices=ADVISOR_KINDS,
        action="append",
        default=[],
        help="add an advisory estimate",
    )


def parse_unsigned_integer(text: str) -> int:
    """Parse an option's value as an unsigned 32-bit integer."""
    if not text.isdecimal() or int(text) > _MAX_UNSIGNED_INTEGER:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not an integer from 0 to {_MAX_UNSIGNED_INTEGER}"
        )
    return int(text)
