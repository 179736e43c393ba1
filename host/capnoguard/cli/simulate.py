"""`capnoguard simulate`: write a scenario's recording, or a simulated dataset."""

import argparse
from pathlib import Path

from capnoguard.api import simulate
from capnoguard.cli.options import parse_unsigned_integer
from capnoguard.runs import MODEL_KINDS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "scenario",
        metavar="SCENARIO",
        help=f"a TOML file, a bundled scenario, or {', '.join(MODEL_KINDS)}",
    )
    parser.add_argument(
        "--out",
        metavar="PATH",
        type=Path,
        required=True,
        help="a scenario's .csv, .csv.gz or .bin; a model's dataset",
    )
    parser.add_argument("--seed", metavar="N", type=parse_unsigned_integer)
    parser.add_argument(
        "--patients", metavar="N", type=parse_unsigned_integer, help="the size of a dataset"
    )


def run_command(arguments: argparse.Namespace) -> int:
    output_path = simulate(
        arguments.scenario, arguments.out, seed=arguments.seed, patients=arguments.patients
    )
    print(f"wrote simulated data to {output_path}")
    return 0
