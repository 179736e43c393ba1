"""Run a recording through the firmware."""

import logging
import math
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from capno.core.timing import LOOP_PERIOD_MS
from capno.settings import SENSORS
from capnoguard.argument_types import check_arguments
from capnoguard.batch import run_batch
from capnoguard.data.recordings import stream_recording
from capnoguard.errors import CheckFailed, InputError, translate_os_errors
from capnoguard.files import validate_output, write_file
from capnoguard.protocol.case_log import CaseLog, find_log, read_case_log
from capnoguard.protocol.events import Event
from capnoguard.rig.emulators import CycleSamples, Emulator, open_emulator
from capnoguard.rig.emulators.captures import is_capture, read_capture_cycles
from capnoguard.rig.log_replay.playback import replay_with_log
from capnoguard.rig.replay_options import DeviceOptions
from capnoguard.rig.targets import check_target, is_emulated, open_target, validate_model_override
from capnoguard.rig.targets.c.batch_session import create_session
from capnoguard.rig.targets.pico.packaged import close_packaged_sensor, get_default_sensor
from capnoguard.rig.targets.session import ScheduledCommand, build_setup_command
from capnoguard.rig.targets.target import FirmwareConfig
from capnoguard.runs import ADVISOR_KINDS, choose_runs, list_run_directories

_PLOT_RATE_HZ = 1000 // LOOP_PERIOD_MS


def replay(
    path: str | Path,
    *,
    unit: str | None = None,
    column: str | int | None = None,
    rate_hz: float | None = None,
    gain: float | None = None,
    sensor: str | Path | None = None,
    target: str = "host",
    console_port: str | None = None,
    policy: str | None = None,
    models: Sequence[str | Path] = (),
    advisors: Sequence[str] = (),
    typed: Sequence[ScheduledCommand] = (),
    use_log: bool = True,
    plot: str | Path | None = None,
) -> Iterator[Event]:
    """Yield the device's events for a recording. Bad input raises `InputError` during iteration.

    Args:
        path: A recording, or a .bin capture of a sensor's bytes.
        unit: The CO2 unit, if the file names none: mmHg, kPa, percent or ppm.
        column: The CO2 column or channel, by name or by number from 1.
        rate_hz: The sample rate. The file's timestamps are then ignored.
        gain: A factor for the file's values, which are then read in `unit`.
        sensor: A bundled protocol or a custom decoder file. By default the log's, else capnostat.
        target: host, c, micropython, pico, or the serial port wired to a board's sensor input.
        console_port: That board's console port.
        policy: smart, gate, gate:PROBABILITY or fixed:SECONDS. By default the log's, else smart.
        models: Run directories that replace the bundled ones.
        advisors: Advisory estimates to add: paco2, blood-gas or hypoxemia.
        typed: Console commands to send, each with a time `at_s` and a line `send`.
        use_log: Apply NAME.jsonl if it is beside the recording, and compare its alarms.
        plot: A .png file to write after the last event.
    """
    path = Path(path)
    with translate_os_errors(path):
        _validate_options(sensor, policy, advisors)
        run_directories = list_run_directories(models)
        validate_model_override(target, [*run_directories, *advisors])
        options = DeviceOptions(
            sensor=str(sensor) if sensor else None,
            policy=policy,
            target=target,
            console_port=console_port,
            models=run_directories,
            advisors=advisors,
            commands=typed,
        )
        recording = _Recording(path, unit, column, rate_hz, gain, keep_samples=bool(plot))
        log = _load_log(path) if use_log else None
        if log:
            events = replay_with_log(log, recording.read_blocks, options)
        else:
            events = _replay_without_log(recording, options)
        if plot:
            events = _write_plot_after(events, recording, options.sensor, Path(plot))
        yield from events


def replay_many(
    paths: Sequence[str | Path], **options: Any
) -> Iterator[tuple[Path, list[Event] | InputError | CheckFailed]]:
    """Call `replay` with `options` for each file, and yield its path with its events or error.

    Emulated targets run in parallel.
    """
    options = check_arguments(replay, [""], options).kwargs
    if options.get("plot") is not None:
        raise InputError(f"--plot takes one recording, but {len(paths)} were given")
    _validate_options(options.get("sensor"), options.get("policy"), options.get("advisors", ()))
    run_directories = list_run_directories(options.get("models", ()))
    target = options.get("target", "host")
    check_target(target, options.get("console_port"), run_directories)
    files = [Path(path) for path in paths]
    return run_batch(partial(_collect_events, options), files, parallel=is_emulated(target))


def read_recording_cycles(
    path: Path,
    emulator: Emulator,
    unit: str | None = None,
    column: str | int | None = None,
    rate_hz: float | None = None,
    gain: float | None = None,
) -> Iterator[CycleSamples]:
    """Open a recording or a capture, and return its samples by loop cycle."""
    return _Recording(path, unit, column, rate_hz, gain).read_cycles(emulator)


class _Recording:
    """A recording or capture file with its read options.

    If `keep_samples` is true, `plot_blocks` collects what is read, decimated to `_PLOT_RATE_HZ`.
    """

    def __init__(
        self,
        path: Path,
        unit: str | None,
        column: str | int | None,
        rate_hz: float | None,
        gain: float | None,
        keep_samples: bool = False,
    ) -> None:
        if path.suffix.lower() == ".toml":
            raise InputError(
                f"{path}: is a scenario, not a recording; run it with `capnoguard hil`, "
                "or write its recording with `capnoguard simulate`"
            )
        self.path = path
        self.plot_blocks: list[np.ndarray] = []
        self._read_options = (unit, column, rate_hz, gain)
        self._keep_samples = keep_samples

    def read_blocks(self, rate_hz: int) -> Iterator[np.ndarray]:
        """Return blocks of CO2 in mmHg, resampled to `rate_hz`."""
        blocks = stream_recording(self.path, rate_hz, *self._read_options)
        return self._collect_plot_blocks(blocks, rate_hz) if self._keep_samples else blocks

    def read_cycles(self, emulator: Emulator) -> Iterator[CycleSamples]:
        if not is_capture(self.path):
            return emulator.split_into_cycles(self.read_blocks(emulator.RATE_HZ))
        unit, *other_options = self._read_options
        if unit not in (None, "mmHg") or any(option is not None for option in other_options):
            raise InputError(
                f"{self.path}: the firmware decodes a capture itself; "
                "omit --unit, --column, --rate and --gain"
            )
        return read_capture_cycles(self.path, emulator)

    def _collect_plot_blocks(
        self, blocks: Iterable[np.ndarray], rate_hz: int
    ) -> Iterator[np.ndarray]:
        offset = 0
        for block in blocks:
            first = math.ceil(offset * _PLOT_RATE_HZ / rate_hz)
            stop = math.ceil((offset + len(block)) * _PLOT_RATE_HZ / rate_hz)
            indices = np.arange(first, stop) * rate_hz // _PLOT_RATE_HZ - offset
            self.plot_blocks.append(block[indices].astype(np.float32))
            offset += len(block)
            yield block


def _validate_options(
    sensor: str | Path | None, policy: str | None, advisors: Sequence[str]
) -> None:
    build_setup_command(str(sensor or SENSORS[0]), policy or "smart")
    if isinstance(advisors, str) or not set(advisors) <= set(ADVISOR_KINDS):
        raise InputError(f"advisors must be a list of {', '.join(ADVISOR_KINDS)}, not {advisors!r}")


def _load_log(recording: Path) -> CaseLog | None:
    """Return the log beside `recording`, or None if there is none to apply."""
    if not recording.is_file() or is_capture(recording):
        return None
    log_path = find_log(recording)
    if log_path is None:
        return None
    log = read_case_log(log_path)
    if log is None:
        logging.getLogger(__name__).info("%s: is empty, so no log is applied", log_path)
    return log


def _replay_without_log(recording: _Recording, options: DeviceOptions) -> Iterator[Event]:
    sensor = options.sensor or get_default_sensor(options.target)
    emulator = open_emulator(sensor)
    config = FirmwareConfig.from_runs(choose_runs(options.models, options.advisors), sensor)
    cycles = recording.read_cycles(emulator)
    with open_target(options.target, config, options.console_port) as target:
        session = create_session(target, emulator)
        yield from close_packaged_sensor(session, options.target)
        yield from session.start(build_setup_command(sensor, options.policy or None))
        yield from session.play(cycles, options.commands)


def _collect_events(options: dict[str, Any], path: Path) -> list[Event]:
    return list(replay(path, **options))


def _write_plot_after(
    events: Iterable[Event], recording: _Recording, sensor: str | None, output_path: Path
) -> Iterator[Event]:
    """Yield `events`, then plot them with the recording's waveform."""
    from capnoguard.rig.plot import draw_replay

    if output_path.suffix.lower() != ".png":
        raise InputError(f"--plot {output_path}: the file name must end in .png")
    validate_output(output_path.parent, "plot", [output_path.name])
    all_events = []
    for event in events:
        all_events.append(event)
        yield event
    if is_capture(recording.path):
        co2_mmhg = _decode_capture(recording.path, sensor)
    else:
        # Nothing was read if the sensor was faulty throughout.
        co2_mmhg = np.concatenate(recording.plot_blocks or [np.empty(0)])
    png = draw_replay(recording.path.name, co2_mmhg, _PLOT_RATE_HZ, all_events)
    write_file(output_path, "plot", png)


def _decode_capture(path: Path, sensor: str | None) -> np.ndarray:
    """Return a capture's CO2 in mmHg at `_PLOT_RATE_HZ`, from the firmware's `wave` events."""
    co2_mmhg = array("f")
    for event in replay(path, sensor=sensor, typed=[ScheduledCommand(0, "stream on")]):
        if event["event"] == "wave" and event["co2_mmhg"]:
            missing_count = round(event["t"] * _PLOT_RATE_HZ) - 1 - len(co2_mmhg)
            co2_mmhg.extend([np.nan] * missing_count)
            last_sample = event["co2_mmhg"][-1]
            co2_mmhg.append(np.nan if last_sample is None else last_sample)
    return np.array(co2_mmhg)
