"""Check the events of a finished run against its scenario."""

from collections.abc import Iterator, Sequence

from capno.core.timing import LOOP_PERIOD_MS
from capnoguard.errors import InputError
from capnoguard.rig.scenarios.evaluation import Evaluation, TimedEvent
from capnoguard.rig.scenarios.loading import Scenario
from capnoguard.rig.targets.faults import DEVICE_FAULTS

# During these faults, a console command or its response may be lost.
_CONSOLE_LOSS_FAULTS = {*DEVICE_FAULTS, "console_noise"} - {"button", "entry_button"}


def find_failures(
    scenario: Scenario,
    events: Sequence[TimedEvent],
    evaluations: Sequence[Evaluation],
    end_s: float,
    zero_request_count: int,
    answers_commands: bool,
) -> list[str]:
    """Return a message for each way in which a run violated `scenario`.

    Raise `InputError` if a fault or command is scheduled after `end_s`.

    Args:
        scenario: The scenario.
        events: The device's events.
        evaluations: The result of each expectation.
        end_s: The run's duration.
        zero_request_count: The number of times that the device told its sensor to zero.
        answers_commands: Whether the device reports `ack` or `error` for each command.
    """
    _validate_schedule(scenario, end_s)
    command_names = _get_command_names(scenario)
    failures = [evaluation.failure for evaluation in evaluations if evaluation.failure]
    failures += _find_unexpected_events(scenario, events, evaluations)
    if zero_request_count > command_names.count("zero"):
        failures.append("the device zeroed its sensor without a `zero` command")
    may_lose_commands = any(fault.kind in _CONSOLE_LOSS_FAULTS for fault in scenario.fault)
    response_count = sum(event["event"] in ("ack", "error") for _, event in events)
    unanswered_count = len(command_names) - response_count
    if answers_commands and unanswered_count > 0 and not failures and not may_lose_commands:
        failures.append(
            f"the run ended before the device had answered {unanswered_count} console commands"
        )
    return failures


def _validate_schedule(scenario: Scenario, end_s: float) -> None:
    times_s = [fault.at_s for fault in scenario.fault]
    times_s += [command.at_s for command in scenario.console]
    latest_s = max(times_s, default=0)
    last_cycle_start_s = end_s - LOOP_PERIOD_MS / 1000
    if latest_s > last_cycle_start_s + 1e-6:
        raise InputError(
            f"{scenario.path}: at_s={latest_s:g} is after the run's last loop cycle, "
            f"which starts at {last_cycle_start_s:g} s"
        )


def _find_unexpected_events(
    scenario: Scenario, events: Sequence[TimedEvent], evaluations: Sequence[Evaluation]
) -> Iterator[str]:
    """Yield a message for each unexpected medium or high alarm, and each rejected command."""
    command_names = _get_command_names(scenario)
    expected_indices = set().union(*(evaluation.event_indices for evaluation in evaluations))
    for index, (time_s, event) in enumerate(events):
        if index in expected_indices:
            continue
        if event["event"] == "alarm":
            if not event["active"] or event["priority"] == "low" or event["name"] in scenario.allow:
                continue
            yield f"unexpected {event['priority']} alarm {event['name']} at {time_s:.2f} s"
        elif event["event"] == "error":
            if scenario.has_console_noise and event["command"] not in command_names:
                continue
            reason = event.get("reason", "no reason given")
            yield f"the device rejected a console command at {time_s:.2f} s: {reason}"


def _get_command_names(scenario: Scenario) -> list[str]:
    """Return the command name of each console line. The device ignores blank and JSON lines."""
    lines = [command.send for command in scenario.console]
    return [line.split()[0].lower() for line in lines if line.strip() and not line.startswith("{")]
