"""`capnoguard hil`: check the firmware, or another device, against scenarios."""

import argparse
from collections import Counter
from pathlib import Path

from capnoguard.cli import print_error
from capnoguard.cli.options import add_adapter_option, add_sensor_option, add_target_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "scenarios",
        metavar="SCENARIO",
        nargs="*",
        help="TOML files, directories of them, or names; default: all bundled scenarios",
    )
    add_target_options(parser)
    add_sensor_option(parser, None, "overrides each scenario's sensor")
    add_adapter_option(parser)
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        default=Path("capnoguard-hil"),
        help="directory for report.html, events.jsonl, junit.xml and plots of failures",
    )
    parser.add_argument(
        "--list", action="store_true", help="describe the scenarios, and run nothing"
    )


def run_command(arguments: argparse.Namespace) -> int:
    from capnoguard.rig.hil_report import find_scenarios, is_for_other_sensor, run_scenarios
    from capnoguard.rig.scenarios.loading import load_scenario

    if arguments.list:
        for source in find_scenarios(arguments.scenarios):
            scenario = load_scenario(source, arguments.sensor)
            if arguments.scenarios or not is_for_other_sensor(scenario, arguments.sensor, None):
                print(f"{scenario.name:32} {scenario.description}")
        return 0
    results = run_scenarios(
        arguments.scenarios,
        arguments.target,
        arguments.out,
        console_port=arguments.console,
        models=arguments.model,
        sensor=arguments.sensor,
        adapter=arguments.adapter,
    )
    status_counts: Counter[str] = Counter()
    for source, outcome in results.outcomes.items():
        notes = list(outcome.failures)
        notes += [f"not checked: {omission}" for omission in outcome.omissions]
        if outcome.skipped:
            notes = [outcome.skipped]
        status_counts[outcome.status] += 1
        print(f"{outcome.status:8}{source}", *notes, sep="\n          ")

    errors = results.errors.values()
    for message in dict.fromkeys(map(str, errors)):  # scenarios may share one error
        print_error(message)
    if status_counts:
        counts = [f"{status_counts[name]} {name}" for name in ("passed", "failed", "skipped")]
        if errors:
            counts.append(f"{len(errors)} could not run")
        print(f"{', '.join(counts)} on {arguments.target}; results in {arguments.out}")
    exit_statuses = [error.exit_status for error in errors]
    exit_statuses.append(0 if results.passed else 1)
    return max(exit_statuses)
