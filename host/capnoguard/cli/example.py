"""`capnoguard example`: write an example decoder or adapter."""

import argparse
from pathlib import Path

from capnoguard.rig.example import EXAMPLES, write_example


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name",
        choices=EXAMPLES,
        help="a custom sensor decoder, or an adapter for a third-party device",
    )
    parser.add_argument(
        "--out", metavar="DIR", type=Path, default=Path(), help="default: the current directory"
    )


def run_command(arguments: argparse.Namespace) -> int:
    print("wrote", *write_example(arguments.name, arguments.out))
    return 0
