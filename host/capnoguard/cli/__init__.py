"""The `capnoguard` command line.

Each subcommand is a module here with two functions: `add_arguments(parser)`, and
`run_command(arguments)`, which returns the exit status.
"""

import argparse
import importlib
import logging
import sys
from collections.abc import Sequence
from types import ModuleType

from capnoguard import __version__
from capnoguard.batch import use_cluster
from capnoguard.board.user_code import translate_user_errors
from capnoguard.cli.streams import flush_output, guard_standard_streams
from capnoguard.errors import CheckFailed, InputError, translate_os_errors

_INTERRUPTED_EXIT_STATUS = 130  # 128 + SIGINT

# The module and the summary of each subcommand.
COMMANDS = {
    "demo": ("demo", "play a simulated sedation through the firmware and plot it"),
    "simulate": ("simulate", "write a scenario's recording, or a simulated dataset"),
    "replay": ("replay", "run recordings through the firmware and print its events"),
    "import": ("import_", "make an apnea dataset from the published study or from recordings"),
    "features": ("features", "write each apnea's model inputs as a table"),
    "train": ("train", "fit, cross-validate and transpile a model"),
    "evaluate": ("evaluate", "validate a fitted model on new patients"),
    "predict": ("predict", "add an estimate to each row of a table"),
    "export": ("export", "transpile a run or a fitted estimator to MicroPython and C"),
    "flash": ("flash", "install the firmware on a board"),
    "monitor": ("monitor", "watch and record a device"),
    "emulate": ("emulate", "run a virtual board, with a front panel in the browser"),
    "hil": ("hil", "check the firmware, or any other device, against scenarios"),
    "characterize": ("characterize", "measure a device's accuracy and alarm latencies"),
    "play": ("play", "emulate the sensor on a serial port"),
    "check-sensor": ("check_sensor", "test a custom sensor decoder"),
    "example": ("example", "write an example to start from"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv` (default: `sys.argv`), and return the exit status."""
    with guard_standard_streams():
        return _run_command_line(list(sys.argv[1:] if argv is None else argv))


def _run_command_line(tokens: list[str]) -> int:
    """Run a command, and turn an error into one message and an exit status."""
    logger = logging.getLogger("capnoguard")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.INFO)
    try:
        with translate_os_errors():
            exit_status = _dispatch_command(_parse_arguments(tokens))
            flush_output()
        return exit_status
    except (CheckFailed, InputError) as error:
        print_error(error)
        return error.exit_status
    except KeyboardInterrupt:
        print_error("interrupted")
        return _INTERRUPTED_EXIT_STATUS
    finally:
        logger.handlers = []


def print_error(message: object) -> None:
    """Print `message` to standard error, after the program's name."""
    print(f"capnoguard: {message}", file=sys.stderr)


def _import_command(name: str) -> ModuleType:
    module_name, _ = COMMANDS[name]
    return importlib.import_module(f"{__name__}.{module_name}")


def _parse_arguments(tokens: list[str]) -> argparse.Namespace:
    """Parse `tokens`. Only the chosen subcommand is imported, which keeps `--help` fast."""
    parser = argparse.ArgumentParser(
        prog="capnoguard", description="A smart apnea alarm. Not a medical device."
    )
    parser.add_argument("--version", action="version", version=f"capnoguard {__version__}")
    parser.add_argument(
        "--cluster", metavar="ADDRESS", help="run parallel work on this Dask scheduler"
    )
    chosen_name = next((token for token in tokens if token in COMMANDS), None)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, summary) in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if name == chosen_name:
            _import_command(name).add_arguments(subparser)
    try:
        return parser.parse_args(tokens)
    finally:
        flush_output()  # argparse exits after --help, and ignores write errors


def _dispatch_command(arguments: argparse.Namespace) -> int:
    """Run the subcommand, passing it only its own arguments."""
    command = _import_command(vars(arguments).pop("command"))
    cluster_address = vars(arguments).pop("cluster")
    with use_cluster(cluster_address), translate_user_errors():
        exit_status: int = command.run_command(arguments)
    return exit_status
