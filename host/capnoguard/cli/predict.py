"""`capnoguard predict`: add an estimate to each row of a table."""

import argparse
import sys
from pathlib import Path

from capnoguard.api import predict
from capnoguard.runs import ADVISOR_KINDS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=ADVISOR_KINDS)
    parser.add_argument("table", metavar="TABLE", type=Path, help="CSV or .xlsx")
    parser.add_argument(
        "--model", metavar="RUN", type=Path, help="use this run, not the published formula"
    )


def run_command(arguments: argparse.Namespace) -> int:
    estimates = predict(arguments.kind, arguments.table, model=arguments.model)
    sys.stdout.buffer.write(estimates.csv().encode())
    return 0
