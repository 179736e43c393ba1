"""`capnoguard import`: make an apnea dataset from the published study or from recordings."""

import argparse
from pathlib import Path

from capnoguard.cli import print_error
from capnoguard.cli.options import add_gain_option, add_recording_options, add_sensor_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(dest="importer", required=True, metavar="conway|logs")

    def add_importer(name: str, summary: str) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        subparser.add_argument(
            "--out", metavar="DATASET", type=Path, required=True, help="the directory to write"
        )
        return subparser

    conway = add_importer("conway", "the published sedation study of Conway and colleagues")
    conway.add_argument(
        "sources", metavar="RDS", nargs="*", help="its two files or URLs (default: from figshare)"
    )
    logs = add_importer(
        "logs", "recordings, each with the device's log NAME.jsonl beside it if there is one"
    )
    logs.add_argument(
        "files", metavar="FILE", type=Path, nargs="+", help="a recording, or a directory of them"
    )
    add_recording_options(logs)
    add_gain_option(logs)
    add_sensor_option(
        logs, None, "the protocol, also that of a .bin file (default: the log's, or capnostat)"
    )
    logs.add_argument(
        "--simulated", action="store_true", help="mark the dataset as not from real patients"
    )
    logs.add_argument(
        "--target", default="host", help="host (default), or c for the faster compiled C library"
    )


def run_command(arguments: argparse.Namespace) -> int:
    if arguments.importer == "conway":
        return _run_conway_import(arguments)
    return _run_log_import(arguments)


def _run_conway_import(arguments: argparse.Namespace) -> int:
    from capnoguard.importers.conway import import_conway
    from capnoguard.importers.summary import format_import_summary

    patients = import_conway(arguments.out, arguments.sources)
    print(format_import_summary(patients))
    return 0


def _run_log_import(arguments: argparse.Namespace) -> int:
    from capnoguard.importers.logs import import_logs
    from capnoguard.importers.summary import format_import_summary

    result = import_logs(
        arguments.files,
        arguments.out,
        unit=arguments.unit,
        column=arguments.column,
        rate_hz=arguments.rate_hz,
        gain=arguments.gain,
        sensor=arguments.sensor,
        simulated=arguments.simulated,
        target=arguments.target,
    )
    for failure in result.failures:
        print_error(failure)
    if result.written:
        print(format_import_summary(result.patients))
        if result.failures:
            print(f"files left out: {len(result.failures)}")
    elif result.patients:
        print_error(
            f"{arguments.out}: its dataset is unchanged; fix or move the files above, "
            "or choose a new directory to import the rest"
        )
    return max((failure.exit_status for failure in result.failures), default=0)
