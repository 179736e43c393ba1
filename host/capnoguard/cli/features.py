"""`capnoguard features`: write each apnea's model inputs as a table."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "datasets",
        metavar="DATASET",
        type=Path,
        nargs="+",
        help="a directory that holds states.csv",
    )
    parser.add_argument("--out", metavar="ROWS.csv", type=Path, required=True)


def run_command(arguments: argparse.Namespace) -> int:
    from capnoguard.models.apnea.events import write_features

    summary = write_features(arguments.datasets, arguments.out)
    print(f"wrote {arguments.out}: {summary}")
    return 0
