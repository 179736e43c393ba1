"""`capnoguard play`: emulate the sensor on a serial port."""

import argparse

from capnoguard.cli.options import add_recording_options, add_sensor_option, parse_unsigned_integer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="SCENARIO|FILE",
        help="a scenario's name or file, a recording or a capture",
    )
    parser.add_argument(
        "--port", required=True, help="the serial port that is wired to the device's sensor input"
    )
    add_sensor_option(parser, None, "the protocol to send (default: the scenario's)")
    add_recording_options(parser)
    parser.add_argument(
        "--baud", metavar="N", type=parse_unsigned_integer, help="default: the sensor's"
    )
    parser.add_argument(
        "--wait", action="store_true", help="begin only when the device has started the sensor"
    )


def run_command(arguments: argparse.Namespace) -> int:
    from capnoguard.rig.play import play

    result = play(
        arguments.source,
        arguments.port,
        sensor=arguments.sensor,
        unit=arguments.unit,
        column=arguments.column,
        rate_hz=arguments.rate_hz,
        baud=arguments.baud,
        wait=arguments.wait,
    )
    print(
        f"played {result.duration_s:g} s as a {result.sensor}; bytes sent: {result.sent_bytes}, "
        f"received: {result.received_bytes}; zero commands: {result.zero_requests}"
    )
    return 0
