"""`capnoguard evaluate`: validate a fitted model on new patients."""

import argparse
from functools import partial
from pathlib import Path

from capnoguard.cli.train import add_against_option, print_result
from capnoguard.models import get_model_kind
from capnoguard.models.driver import evaluate
from capnoguard.runs import MODEL_KINDS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "dataset",
        metavar="DATASET",
        nargs="+",
        help=f"a dataset, optionally after its model kind ({', '.join(MODEL_KINDS)}); "
        "apnea takes several",
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        required=True,
        help="directory for the report and predictions",
    )
    parser.add_argument(
        "--model", metavar="RUN", type=Path, help="use this run, not the bundled models"
    )
    add_against_option(parser)


def run_command(arguments: argparse.Namespace) -> int:
    kind, datasets = _split_kind(arguments.dataset)
    job = partial(
        evaluate,
        datasets,
        arguments.out,
        model=arguments.model,
        against=arguments.against,
        kind=kind,
    )
    return print_result(job)


def _split_kind(positionals: list[str]) -> tuple[str | None, list[str]]:
    """Return the model kind, if the first of `positionals` is one, and the datasets.

    The first of several apnea datasets may be a directory that has the name of a kind.
    """
    first, *others = positionals
    if first not in MODEL_KINDS or not others:
        return None, positionals
    if first not in others and Path(first, get_model_kind("apnea").dataset_file).is_file():
        return None, positionals
    return first, others
