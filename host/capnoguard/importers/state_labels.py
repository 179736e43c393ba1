"""Label a waveform with the breathing states that the firmware reports for it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from capno.core.timing import LOOP_PERIOD_MS
from capnoguard.data.apnea_dataset import APNEA, UNKNOWN
from capnoguard.data.patients import StateRun, merge_state_runs
from capnoguard.rig.emulators import CycleSamples, Emulator
from capnoguard.rig.targets import open_target
from capnoguard.rig.targets.c.batch_session import create_session
from capnoguard.rig.targets.session import ScheduledCommand, Session, build_setup_command
from capnoguard.rig.targets.target import FirmwareConfig
from capnoguard.runs import choose_runs

# A failing sensor can produce one false breath, of at most this length, before its fault shows.
_MAX_FALSE_BREATH_S = 2
# Cycles without samples, in which the device executes a command that ends the recording.
_FLUSH_CYCLES: list[CycleSamples] = [[]] * 4


class _StateChange(NamedTuple):
    start_s: int
    state: str


def label_states(
    cycles: Iterator[CycleSamples],
    emulator: Emulator,
    sensor: str,
    commands: Sequence[ScheduledCommand],
    target_name: str = "host",
) -> list[list[StateRun]]:
    """Replay `cycles`, and return each patient's state runs, in seconds from the first sample."""
    with open_target(target_name, FirmwareConfig.from_runs(choose_runs(), sensor)) as target:
        return _label_session(create_session(target, emulator), cycles, sensor, commands)


def _label_session(
    session: Session,
    cycles: Iterator[CycleSamples],
    sensor: str,
    commands: Sequence[ScheduledCommand],
) -> list[list[StateRun]]:
    session.start(build_setup_command(sensor, "smart"))
    changes_by_patient = [[_StateChange(0, UNKNOWN)]]
    last_sensor_alarm_s = 0
    for event in session.play(chain(cycles, _FLUSH_CYCLES), commands):
        now_s = round(session.time_s)
        match event:
            case {"event": "alarm", "name": "sensor_fault" | "sensor_notice"}:
                last_sensor_alarm_s = now_s
            case {"event": "pattern", "pattern": state, "ago_s": ago_s}:
                # The apnea timer runs through a sensor fault, but that time is labelled unknown.
                earliest_s = last_sensor_alarm_s if state == APNEA else 0
                changes_by_patient[-1].append(_StateChange(max(now_s - ago_s, earliest_s), state))
            case {"event": "new_patient"}:
                changes_by_patient.append([_StateChange(now_s, UNKNOWN)])
            case {"event": "state", "state": "standby"}:
                _discard_apnea_before_standby(changes_by_patient, now_s)
    end_s = round(session.time_s - len(_FLUSH_CYCLES) * LOOP_PERIOD_MS / 1000)

    # Standby makes the device report an apnea that ended with a breath it is still measuring.
    for event in session.play(_FLUSH_CYCLES, [ScheduledCommand(0, "standby")]):
        if event["event"] == "pattern":
            changes_by_patient[-1].append(_StateChange(end_s - event["ago_s"], event["pattern"]))

    next_starts_s = [changes[0].start_s for changes in changes_by_patient[1:]]
    return [
        _convert_to_runs(changes, min(next_start_s, end_s))
        for changes, next_start_s in zip(changes_by_patient, [*next_starts_s, end_s], strict=True)
    ]


def _discard_apnea_before_standby(changes_by_patient: list[list[_StateChange]], now_s: int) -> None:
    """Relabel an apnea that ends in standby as unknown, since the cannula was probably removed."""
    changes = changes_by_patient[-1]
    # `end_case` starts the next patient just before it enters standby.
    if len(changes_by_patient) > 1 and now_s - changes[0].start_s <= 1:
        changes = changes_by_patient[-2]
    if [change.state for change in changes[-2:]] == [APNEA, UNKNOWN]:
        changes.pop()
    if changes[-1].state == APNEA:
        changes[-1] = _StateChange(changes[-1].start_s, UNKNOWN)


def _convert_to_runs(changes: Sequence[_StateChange], end_s: int) -> list[StateRun]:
    """Convert one patient's state changes to runs that end at `end_s`."""
    first_s = changes[0].start_s
    starts_s = [min(max(change.start_s, first_s), end_s) for change in changes]
    stops_s = [*starts_s[1:], end_s]
    runs = merge_state_runs(
        StateRun(start_s, stop_s - start_s, change.state)
        for change, start_s, stop_s in zip(changes, starts_s, stops_s, strict=True)
    )
    for index in range(1, len(runs) - 1):
        previous, run, following = runs[index - 1 : index + 2]
        is_between_apnea_and_fault = previous.state == APNEA and following.state == UNKNOWN
        if is_between_apnea_and_fault and run.duration_s <= _MAX_FALSE_BREATH_S:
            runs[index] = replace(run, state=UNKNOWN)
    return merge_state_runs(runs)
