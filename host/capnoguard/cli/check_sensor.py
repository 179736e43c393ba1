"""`capnoguard check-sensor`: run the conformance checks on a sensor decoder."""

import argparse

from capnoguard.cli.options import parse_unsigned_integer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sensor", metavar="FILE.py|NAME", help="a decoder, with FILE_emulator.py beside it"
    )
    parser.add_argument(
        "--cases",
        metavar="N",
        type=parse_unsigned_integer,
        default=200,
        help="number of random test cases (default: 200)",
    )
    parser.add_argument("--target", help="micropython (default, if it is installed) or pico")


def run_command(arguments: argparse.Namespace) -> int:
    from capnoguard.rig.conformance.sensor_check import check_sensor

    report = check_sensor(arguments.sensor, cases=arguments.cases, target=arguments.target)
    for check_name, failure in report.failures.items():
        if failure:
            print(f"failed  {check_name}\n          {failure}")
        else:
            print(f"passed  {check_name}")
    return 0 if report.passed else 1
