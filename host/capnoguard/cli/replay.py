"""`capnoguard replay`: run recordings through the firmware, and print its events."""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from capnoguard.cli import print_error
from capnoguard.cli.options import (
    add_advisor_option,
    add_gain_option,
    add_recording_options,
    add_sensor_option,
    add_target_options,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        metavar="FILE",
        type=Path,
        nargs="+",
        help="CSV, text, xlsx, EDF, WFDB, .vital, .mat, .acq, or .bin",
    )
    add_recording_options(parser)
    add_gain_option(parser)
    add_sensor_option(
        parser, None, "the protocol, also that of a .bin file (default: the log's, else capnostat)"
    )
    parser.add_argument(
        "--policy",
        help="smart, gate, gate:PROBABILITY or fixed:SECONDS (default: the log's, else smart)",
    )
    add_target_options(parser)
    add_advisor_option(parser)
    parser.add_argument(
        "--send",
        metavar="'SECONDS LINE'",
        type=_parse_scheduled_command,
        action="append",
        default=[],
        help="send this console command at this time",
    )
    parser.add_argument(
        "--no-log",
        dest="use_log",
        action="store_false",
        help="ignore NAME.jsonl beside a recording",
    )
    parser.add_argument(
        "--plot", metavar="FILE.png", type=Path, help="plot the waveform, breaths, risks and alarms"
    )
    parser.add_argument(
        "--json", action="store_true", help="print every event, one JSON object a line"
    )


def run_command(arguments: argparse.Namespace) -> int:
    from capnoguard.rig.replay import replay, replay_many
    from capnoguard.rig.targets.session import ScheduledCommand

    options = {
        "unit": arguments.unit,
        "column": arguments.column,
        "rate_hz": arguments.rate_hz,
        "gain": arguments.gain,
        "sensor": arguments.sensor,
        "target": arguments.target,
        "policy": arguments.policy,
        "advisors": arguments.advisors,
        "use_log": arguments.use_log,
        "plot": arguments.plot,
        "console_port": arguments.console,
        "models": arguments.model,
        "typed": [ScheduledCommand(time_s, line) for time_s, line in arguments.send],
    }
    print_events = _print_events_as_json if arguments.json else _print_events_as_text
    if len(arguments.files) == 1:
        print_events(replay(arguments.files[0], **options), None)
        return 0
    exit_status = 0
    for path, result in replay_many(arguments.files, **options):
        if isinstance(result, Exception):
            print_error(result)
            exit_status = max(exit_status, result.exit_status)
        else:
            print_events(result, path)
    return exit_status


def _parse_scheduled_command(text: str) -> tuple[float, str]:
    """Parse a value of `--send` as (time in seconds, console command)."""
    seconds, _, line = text.strip().partition(" ")
    if not line or not seconds.replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError(
            f"{text!r} must be a time and a command, such as '5 pause'"
        )
    return float(seconds), line


def _print_events_as_json(events: Iterable[dict[str, Any]], path: Path | None) -> None:
    """Print one JSON object per event, with a `file` key if `path` is given."""
    file_field = {"file": str(path)} if path else {}
    sys.stdout.writelines(json.dumps(event | file_field) + "\n" for event in events)


def _print_events_as_text(events: Iterable[dict[str, Any]], path: Path | None) -> None:
    """Print `path` if it is given, the events that have a text form, and the totals."""
    from capnoguard.rig.format_events import format_event

    if path:
        print(path)
    counts: Counter[str] = Counter()
    for event in events:
        if event.get("active", True):  # the end of an alarm is not another alarm
            counts[event["event"]] += 1
        line = format_event(event)
        if line:
            print(line)
    print(
        f"breaths: {counts['breath']}, predictions: {counts['prediction']}, "
        f"alarms: {counts['alarm']}"
    )
