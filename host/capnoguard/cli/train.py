"""`capnoguard train`: fit, cross-validate and transpile a model."""

import argparse
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path

from capnoguard.cli.options import parse_unsigned_integer
from capnoguard.models.driver import GateFailed, train
from capnoguard.models.kind import TrainingOptions
from capnoguard.runs import MODEL_KINDS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=MODEL_KINDS)
    parser.add_argument(
        "dataset",
        metavar="DATASET",
        type=Path,
        nargs="+",
        help="apnea takes several, such as one for each site",
    )
    parser.add_argument(
        "--out",
        metavar="RUN",
        type=Path,
        required=True,
        help="directory for the models and the report",
    )
    parser.add_argument("--seed", metavar="N", type=parse_unsigned_integer, default=0)
    parser.add_argument(
        "--repeats",
        metavar="N",
        type=parse_unsigned_integer,
        help="number of cross-validation repeats",
    )
    parser.add_argument(
        "--max-flash",
        metavar="BYTES",
        type=parse_unsigned_integer,
        help="select the best model within this flash size",
    )
    parser.add_argument(
        "--max-ram",
        metavar="BYTES",
        type=parse_unsigned_integer,
        help="select the best model within this heap size",
    )
    parser.add_argument(
        "--warning-s",
        metavar="SECONDS",
        type=float,
        help="apnea: the smart policy's mean warning time (default: 10)",
    )
    parser.add_argument(
        "--estimator",
        metavar="FILE.joblib",
        type=Path,
        help="apnea: your classifier; loading it runs its code",
    )
    parser.add_argument(
        "--inputs",
        metavar="NAME",
        nargs="+",
        help="apnea: the estimator's inputs, as `features` names them",
    )
    parser.add_argument(
        "--retune",
        metavar="RUN|shipped",
        help="apnea: keep this run's models, and refit only their delays",
    )
    add_against_option(parser)
    parser.add_argument(
        "--abstention",
        metavar="FRACTION",
        type=float,
        help="blood-gas: fraction of estimates to withhold (default: 0.25, or up to 0.5 "
        "if 95%% of pH errors would not be within 0.1)",
    )


def add_against_option(parser: argparse.ArgumentParser) -> None:
    """Add `--against`, the baseline of the acceptance test."""
    parser.add_argument(
        "--against",
        metavar="published|timer|RUN",
        help="exit 1 unless the model passes its acceptance test against this baseline; published "
        "(or shipped) is the bundled model, and timer applies only to apnea",
    )


def run_command(arguments: argparse.Namespace) -> int:
    options = {field.name: getattr(arguments, field.name) for field in fields(TrainingOptions)}
    return print_result(lambda: train(arguments.kind, arguments.dataset, arguments.out, **options))


def print_result(job: Callable[[], object]) -> int:
    """Run `job`, print its result even if its acceptance test fails, and return the exit status."""
    try:
        print(job())
    except GateFailed as failure:
        print(failure.result)
        return failure.exit_status
    return 0
