"""`capnoguard characterize`: measure a device against the simulator's ground truth."""

import argparse
from pathlib import Path

from capnoguard.cli import print_error
from capnoguard.cli.options import add_adapter_option, add_sensor_option, add_target_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", metavar="DIR", type=Path, required=True, help="directory for report.html"
    )
    add_target_options(parser)
    add_sensor_option(parser, None, "the sensor to emulate")
    add_adapter_option(parser)


def run_command(arguments: argparse.Namespace) -> int:
    from capnoguard.rig.characterization.command import characterize
    from capnoguard.rig.characterization.tables import build_tables, format_markdown

    result = characterize(
        arguments.out,
        arguments.target,
        console_port=arguments.console,
        models=arguments.model,
        sensor=arguments.sensor,
        adapter=arguments.adapter,
    )
    print(format_markdown(build_tables(result)))
    print(f"Measured on simulated waveforms; the methods are in {arguments.out / 'report.html'}")
    if not result.passed:
        print_error("a burst or light timing is outside its reference range")
        return 1
    return 0
