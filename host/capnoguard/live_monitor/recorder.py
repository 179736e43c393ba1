"""Write a device's waveform to NAME.csv and its events to NAME.jsonl, one pair for each patient."""

import json
import os
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from capnoguard.data.device_log import LOG_FORMAT, LOG_VERSION, is_finite_number
from capnoguard.errors import InputError
from capnoguard.protocol.events import Event

POLL_RESPONSE_EVENTS = ("status", "ack", "log", "log_end")  # responses to the monitor's requests
_SUFFIXES = (".csv", ".jsonl")
_MAX_BUFFERED_EVENTS = 200
_MAX_EVENT_AGE_S = 1.0  # an event from longer before the recording's start is discarded
_MAX_INITIAL_WAVE_AGE_S = 0.5  # waves up to this long before the first status are recorded
_JITTER_TOLERANCE_S = 0.25
_MIN_BACKLOG_MS = 150  # a wave longer than this holds samples that queued up during a stall
_DRIFT_CORRECTION_GAIN = 0.02
_WAVE_INDEX_MODULUS = 1_000_000
_FSYNC_INTERVAL_S = (
    0.5  # limits the loss in a power cut; writes are unbuffered, so a kill loses none
)


class Recorder:
    """A series of recordings, named `output_path`, `output_path`-2 and so on.

    If a write fails, recording stops and `error` is set. Nothing is raised, because a full disk
    must not end the live view.
    """

    def __init__(
        self, output_path: Path, simulated: bool = False, model_faults: Mapping[str, str] = {}
    ) -> None:
        self.paths: list[Path] = []  # of the completed recordings
        self.error: str | None = None
        self._header_fields: Event = {"simulated": simulated}
        if model_faults:
            self._header_fields["model_faults"] = model_faults

        self._base_path = output_path
        if output_path.suffix in _SUFFIXES:
            self._base_path = output_path.with_suffix("")
        if not self._base_path.name:
            raise InputError(f"--out must include a file name, such as case7, got {output_path}")
        existing_path = _find_existing_file(self._base_path)
        if existing_path:
            raise InputError(f"{existing_path}: already exists; move it or choose another --out")
        self._base_path.parent.mkdir(parents=True, exist_ok=True)
        self._writer = self._create_writer()

    @property
    def waveform_path(self) -> Path:
        """The CSV file of the current recording."""
        return self._writer.paths[0]

    def add_event(self, event: Event, is_live: bool, now_s: float = 0) -> None:
        """Record `event`, which was received at the host's time `now_s`.

        `is_live` is False if the event may have been queued before the connection was made.
        """
        if not self.error:
            with self._capture_write_error():
                self._writer.add_event(event, is_live, now_s)

    def mark_gap(self) -> None:
        """Note that events were lost, so that the next live status is recorded."""
        self._writer.is_status_due = True

    def start_next_recording(self) -> None:
        if not self.error:
            with self._capture_write_error():
                self.close()
                self._writer = self._create_writer()

    def close(self) -> None:
        """Close the current recording, and add its files to `paths` unless it is empty."""
        self._writer.close()
        if self._writer.has_started and self.waveform_path not in self.paths:
            self.paths += self._writer.paths

    @contextmanager
    def _capture_write_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = f"{self.waveform_path}: recording stopped: {error.strerror}"

    def _create_writer(self) -> "_RecordingWriter":
        """Create a recording under the first unused name."""
        base_path = self._base_path
        number = 1
        while _find_existing_file(base_path):
            number += 1
            base_path = self._base_path.with_name(f"{self._base_path.name}-{number}")
        return _RecordingWriter(base_path, self._header_fields)


class _RecordingWriter:
    """The two files of one recording. They share a clock that starts at the first live status."""

    def __init__(self, base_path: Path, header_fields: Event) -> None:
        self.paths = _get_file_paths(base_path)
        self.has_started = False
        self.is_status_due = True
        self._waveform_file = _create_private_file(self.paths[0])
        self._event_file = _create_private_file(self.paths[1])
        self._buffered_events: deque[Event] = deque(maxlen=_MAX_BUFFERED_EVENTS)
        self._clock_offset_s = 0.0  # recording time minus device time
        self._sensor_wait_start_s: float | None = None  # on the host's clock
        self._last_event_s = 0.0
        self._last_fsync_s = 0.0
        self._next_sample_ms = 0
        self._next_wave_index = -1

        header = {
            "t": 0,
            "event": "recording",
            "format": LOG_FORMAT,
            "version": LOG_VERSION,
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            **header_fields,
        }
        _append_lines(self._waveform_file, "time_s,co2_mmhg\n")
        _append_lines(self._event_file, json.dumps(header) + "\n")

    def add_event(self, event: Event, is_live: bool, now_s: float) -> None:
        """Write `event`, or buffer it until the first live status has set the clock."""
        self._account_for_sensor_wait(event["t"], now_s)
        if event["event"] not in POLL_RESPONSE_EVENTS:
            self._buffered_events.append(event)
        elif event["event"] == "status" and is_live and self.is_status_due:
            # A replay needs the device's state at the start, and after each gap.
            self._buffered_events.append(event)
            self.is_status_due = False
            if not self.has_started:
                self._start_clock(event["t"], now_s)
        if self.has_started:
            self._write_buffered_events()
        self._sync_files_if_due()

    def close(self) -> None:
        """Close the files, and delete them if they hold only their headers."""
        self._waveform_file.close()
        self._event_file.close()
        if not self.has_started:
            for path in self.paths:
                path.unlink(missing_ok=True)

    def _start_clock(self, status_time_s: float, now_s: float) -> None:
        """Set time 0 to the first status, or to just before the waves that directly preceded it."""
        self.has_started = True
        start_time_s = status_time_s
        for event in self._buffered_events:
            age_s = status_time_s - event["t"]
            if event["event"] == "wave" and 0 <= age_s <= _MAX_INITIAL_WAVE_AGE_S:
                duration_s = len(event["co2_mmhg"]) * event["period_ms"] / 1000
                start_time_s = min(start_time_s, event["t"] - duration_s)
        self._clock_offset_s = -start_time_s
        if status_time_s == 0:
            self._sensor_wait_start_s = now_s

    def _account_for_sensor_wait(self, device_time_s: float, now_s: float) -> None:
        """Follow the host's clock while the device's is 0, before the sensor's first sample."""
        if self._sensor_wait_start_s is None:
            return
        waited_s = now_s - self._sensor_wait_start_s
        self._clock_offset_s = max(self._clock_offset_s, waited_s - device_time_s)
        if device_time_s > 0:
            self._sensor_wait_start_s = None

    def _write_buffered_events(self) -> None:
        while self._buffered_events:
            event = self._buffered_events.popleft()
            if event["event"] == "wave":
                self._write_wave(event)
            else:
                self._write_event(event)

    def _sync_files_if_due(self) -> None:
        if time.monotonic() - self._last_fsync_s >= _FSYNC_INTERVAL_S:
            self._last_fsync_s = time.monotonic()
            os.fsync(self._waveform_file.fileno())
            os.fsync(self._event_file.fileno())

    def _write_event(self, event: Event) -> None:
        """Append `event` to the log, with its times converted to the recording's clock."""
        time_s = event["t"] + self._clock_offset_s
        if time_s < -_MAX_EVENT_AGE_S:
            return
        self._last_event_s = max(self._last_event_s, time_s)  # keeps the log's times monotonic
        converted = event | {"t": round(self._last_event_s, 2)}
        if is_finite_number(event.get("onset_s")):
            converted["onset_s"] = round(event["onset_s"] + self._clock_offset_s, 2)
        _append_lines(self._event_file, json.dumps(converted) + "\n")

    def _write_wave(self, wave: Event) -> None:
        """Append the samples of a `wave` event, whose `t` is the time of its last sample."""
        samples = wave["co2_mmhg"]
        period_ms = wave["period_ms"]
        first_sample_s = wave["t"] + self._clock_offset_s - (len(samples) - 1) * period_ms / 1000
        # How much later than expected the wave starts. It is negative for an early wave.
        delay_s = first_sample_s - self._next_sample_ms / 1000
        delay_samples = round(delay_s * 1000 / period_ms)
        is_consecutive = wave["index"] == self._next_wave_index
        # After a stall, a long wave is late although no sample is missing.
        is_backlog = len(samples) * period_ms > _MIN_BACKLOG_MS and samples[0] is not None

        rows = []
        if is_consecutive and delay_s <= _JITTER_TOLERANCE_S:
            if all(sample is None for sample in samples):
                # A faulty sensor has no regular sample rate, so follow the board's clock.
                samples = [None] * (len(samples) + delay_samples)
            else:
                # The sensor's and the board's clocks drift apart. Adjust the events' times, so
                # that the samples stay evenly spaced.
                self._clock_offset_s -= delay_s * _DRIFT_CORRECTION_GAIN
        elif not (is_consecutive and is_backlog):
            if delay_s < -_JITTER_TOLERANCE_S:
                return  # the wave overlaps what is already written
            # An empty row marks time 0, and the start of each gap.
            rows.append(_format_row(self._next_sample_ms, None))
            self._next_sample_ms += max(1, delay_samples) * period_ms

        for sample in samples:
            rows.append(_format_row(self._next_sample_ms, sample))
            self._next_sample_ms += period_ms
        self._next_wave_index = (wave["index"] + len(wave["co2_mmhg"])) % _WAVE_INDEX_MODULUS
        _append_lines(self._waveform_file, "".join(rows))


def _format_row(time_ms: int, co2_mmhg: float | None) -> str:
    value = "" if co2_mmhg is None else co2_mmhg
    return f"{time_ms / 1000:.2f},{value}\n"


def _get_file_paths(base_path: Path) -> list[Path]:
    return [base_path.with_name(base_path.name + suffix) for suffix in _SUFFIXES]


def _find_existing_file(base_path: Path) -> Path | None:
    """Return a file or symbolic link that a recording at `base_path` would overwrite, if any."""
    for path in _get_file_paths(base_path):
        if os.path.lexists(path):
            return path
    return None


def _create_private_file(path: Path) -> BinaryIO:
    """Create an unbuffered file that only its owner can read. Raise if `path` exists."""
    return open(path, "xb", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600))


def _append_lines(file: BinaryIO, text: str) -> None:
    """Append all of `text`. If that fails, remove the partial write and raise."""
    data = text.encode()
    original_size = file.tell()
    try:
        while data:
            written_count = file.write(data)
            data = data[written_count:]
    except OSError:
        file.truncate(original_size)
        raise
