"""Play a recording with the settings, commands, restarts and sensor faults of its log."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from capno.core.timing import LOOP_PERIOD_MS
from capno.settings import SENSORS
from capnoguard.protocol.case_log import CaseLog
from capnoguard.protocol.events import Event
from capnoguard.rig.emulators import CycleSamples, Emulator, open_emulator
from capnoguard.rig.log_replay.comparison import AlarmComparison
from capnoguard.rig.log_replay.inputs import (
    COMMAND_LATENCY_S,
    build_firmware_config,
    build_initial_command,
    get_restart_faults,
    schedule_commands,
)
from capnoguard.rig.log_replay.recorded_sensor import get_sensor_faults, open_recorded_sensor
from capnoguard.rig.log_replay.report import generate_report
from capnoguard.rig.replay_options import DeviceOptions
from capnoguard.rig.targets import is_emulated, open_target
from capnoguard.rig.targets.faults import Fault
from capnoguard.rig.targets.session import ScheduledCommand, Session

# Takes a sample rate in Hz, and returns the recording as blocks of CO2 in mmHg.
BlockReader = Callable[[int], Iterable[np.ndarray]]

_CYCLE_S = LOOP_PERIOD_MS / 1000
_COMMAND_REPLY_CYCLES = 3
_MODELS_REPLY_CYCLES = 10
_PADDING_BLOCK_SAMPLES = 10_000


def replay_with_log(
    log: CaseLog, read_blocks: BlockReader, options: DeviceOptions
) -> Iterator[Event]:
    """Yield the device's events on the recording's clock, followed by `generate_report`'s."""
    comparison = AlarmComparison(log.alarms)
    with ExitStack() as stack:
        sensor, emulator, faults = _open_sensor(log, options, stack)
        setup_command = build_initial_command(log, sensor, options.policy)
        cycles = _read_cycles(log, read_blocks, emulator)
        config = build_firmware_config(log, sensor, options)
        target = stack.enter_context(open_target(options.target, config, options.console_port))
        session = Session(target, emulator)

        initial_events = session.start(setup_command)
        if log.initial_status:
            initial_events += _apply_initial_status(log.initial_status, session, emulator, faults)
            initial_events = _summarize_initial_state(initial_events)
        commands = schedule_commands(log.commands, overrides_policy=bool(options.policy))
        events = session.play(cycles, [*commands, *options.commands], faults)
        shifted_events = (_shift_event(event, session.time_s) for event in events)
        for event in itertools.chain(initial_events, shifted_events):
            comparison.add_replayed_event(event)
            yield event
        end_s = session.time_s
        model_digests = _request_model_digests(session) if log.model_digests else {}
    yield from generate_report(log, comparison, model_digests, end_s)


def _open_sensor(
    log: CaseLog, options: DeviceOptions, stack: ExitStack
) -> tuple[str, Emulator, list[Fault]]:
    """Return the sensor for the firmware, its emulator, and the logged faults to inject.

    A physical board gets no faults, and an explicit `options.sensor` gets no sensor faults.
    """
    sensor = options.sensor or log.sensor or SENSORS[0]
    emulator = open_emulator(sensor)
    if not is_emulated(options.target):
        return sensor, emulator, []
    faults = get_restart_faults(log)
    if (log.initial_status or log.sensor_causes) and not options.sensor:
        recorded_sensor = open_recorded_sensor(log.path, log.sensor_causes, emulator.RATE_HZ)
        sensor, emulator = stack.enter_context(recorded_sensor)
        faults += get_sensor_faults(log.sensor_causes)
    return sensor, emulator, faults


def _read_cycles(
    log: CaseLog, read_blocks: BlockReader, emulator: Emulator
) -> Iterator[CycleSamples]:
    """Open the recording now, so that a bad file fails early, and return its samples by cycle."""
    recorded_blocks = () if log.has_permanent_sensor_fault else read_blocks(emulator.RATE_HZ)
    log_sample_count = round((log.end_s + COMMAND_LATENCY_S) * emulator.RATE_HZ)
    blocks = _pad_blocks(recorded_blocks, log_sample_count)
    first_block = next(blocks)
    if log.initial_status:
        # `monitor` writes a blank row for time 0. Without that row, each cycle receives the same
        # samples as it did on the device.
        first_block = first_block[1:]
    return emulator.split_into_cycles(itertools.chain([first_block], blocks))


def _pad_blocks(blocks: Iterable[np.ndarray], min_sample_count: int) -> Iterator[np.ndarray]:
    """Yield `blocks`, then invalid samples up to `min_sample_count`.

    A log continues after the last row of its recording if the sensor stopped sending.
    """
    missing_count = min_sample_count
    for block in blocks:
        missing_count -= len(block)
        yield block
    while missing_count > 0:
        yield np.full(min(missing_count, _PADDING_BLOCK_SAMPLES), np.nan)
        missing_count -= _PADDING_BLOCK_SAMPLES


def _apply_initial_status(
    status: Event, session: Session, emulator: Emulator, faults: Sequence[Fault]
) -> list[Event]:
    """Match the logged device's standby state and clock phase, and return the events meanwhile.

    The predictor counts integer seconds since boot, so the fractional part of the uptime can
    change a probability. The device receives no valid sample here.
    """
    initial_faults = [
        replace(fault, at_s=0, duration_s=math.inf) for fault in faults if fault.at_s < 0
    ]

    def run_idle_cycles(cycle_count: int, command: str | None = None) -> list[Event]:
        invalid_samples = np.full(round(cycle_count * _CYCLE_S * emulator.RATE_HZ), np.nan)
        commands = [ScheduledCommand(0, command)] if command else []
        cycles = emulator.split_into_cycles([invalid_samples])
        played = session.play(cycles, commands, initial_faults)
        return [event | {"t": session.time_s} for event in played]

    events = []
    if status.get("state") == "standby":
        events += run_idle_cycles(_COMMAND_REPLY_CYCLES, "standby")
    events += run_idle_cycles(_COMMAND_REPLY_CYCLES, "status")
    reply = next((event for event in events if event["event"] == "status"), None)
    if reply:  # A physical board may reply too late.
        uptime_s = reply["uptime_s"] + session.time_s - reply["t"]
        logged_uptime_s = status.get("uptime_s", 0) - status["t"]
        phase_lag_s = (logged_uptime_s - uptime_s) % 1
        events += run_idle_cycles(round(phase_lag_s / _CYCLE_S))
    return events


def _summarize_initial_state(events: Iterable[Event]) -> list[Event]:
    """Return the last `boot` and `state` events and the active alarms, all at time 0."""
    latest_events = {}
    for event in events:
        if event["event"] in ("boot", "state", "alarm"):
            latest_events[event["event"], event.get("name")] = event
    return [event | {"t": 0.0} for event in latest_events.values() if event.get("active", True)]


def _shift_event(event: Event, time_s: float) -> Event:
    """Convert an event that occurred at `time_s` from the device's clock to the recording's."""
    offset_s = time_s - event["t"]
    shifted = dict(event)
    for key in ("t", "onset_s"):
        if event.get(key) is not None:
            shifted[key] = round(event[key] + offset_s, 2)
    return shifted


def _request_model_digests(session: Session) -> Event:
    """Return the device's `models` event, or an empty dict if it does not reply."""
    events = session.play([[]] * _MODELS_REPLY_CYCLES, [ScheduledCommand(0, "models")])
    return next((event for event in events if event["event"] == "models"), {})
