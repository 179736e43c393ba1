"""Read CO2 recordings, validated and in mmHg, and format them as CSV. A missing sample is NaN.

`capnoguard.data.waveforms` holds the stages of reading, which this module runs in order.
"""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capnoguard.data.waveforms import formats
from capnoguard.data.waveforms.channels import Co2Selection, select_co2_channel, select_flow_channel
from capnoguard.data.waveforms.resampling import resample_row
from capnoguard.data.waveforms.source import CO2_ROW, FLOW_ROW, MAX_RATE_HZ, MIN_RATE_HZ, TIME_ROW
from capnoguard.data.waveforms.timestamps import convert_times
from capnoguard.data.waveforms.validation import validate_blocks
from capnoguard.errors import InputError

RECORDING_SUFFIXES = formats.SUFFIXES
MAX_SAMPLES_IN_MEMORY = 20_000_000
_MIN_REPORTED_MISSING_S = 1
_MIN_TIME_DECIMALS = 2
_MAX_TIME_DECIMALS = 6
_FORMAT_BATCH_ROWS = 100_000

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recording:
    """A complete recording, uniformly sampled at `rate_hz`."""

    rate_hz: float
    co2_mmhg: np.ndarray
    flow_ml_s: np.ndarray | None = None


class _ValidatedStream(NamedTuple):
    """A recording that has passed every stage but resampling."""

    co2: Co2Selection
    rate_hz: float
    blocks: Iterator[np.ndarray]


def stream_recording(
    path: str | Path,
    rate_hz: float,
    unit: str | None = None,
    column: str | int | None = None,
    file_rate_hz: float | None = None,
    gain: float | None = None,
) -> Iterator[np.ndarray]:
    """Return an iterator over arrays of CO2 in mmHg, resampled to `rate_hz`, in constant memory.

    `unit`, `column`, `file_rate_hz` and `gain` are the options `--unit`, `--column`, `--rate` and
    `--gain`. An error near the start of the file raises `InputError` at once; a later one, during
    iteration.
    """
    stream = _open_recording(Path(path), unit, column, file_rate_hz, gain, with_flow=False)
    return _resample_and_log(stream, rate_hz)


def read_recording(
    path: str | Path,
    unit: str | None = None,
    column: str | int | None = None,
    file_rate_hz: float | None = None,
    gain: float | None = None,
) -> Recording:
    """Read a complete recording, with any flow, on a uniform grid at the file's own rate.

    The options are those of `stream_recording`. Raise `InputError` if the file is invalid.
    """
    stream = _open_recording(Path(path), unit, column, file_rate_hz, gain, with_flow=True)
    blocks: list[np.ndarray] = []
    input_count = 0
    for block in stream.blocks:
        blocks.append(block)
        input_count += block.shape[1]
        output_count = (block[TIME_ROW, -1] - blocks[0][TIME_ROW, 0]) * stream.rate_hz
        if max(input_count, output_count) > MAX_SAMPLES_IN_MEMORY:
            raise InputError(
                f"{path}: more than the limit of {MAX_SAMPLES_IN_MEMORY:,} samples; split it"
            )
    co2_mmhg = np.concatenate(list(resample_row(blocks, CO2_ROW, stream.rate_hz)))
    flow_ml_s = None
    if len(blocks[0]) > FLOW_ROW:
        flow_ml_s = np.concatenate(list(resample_row(blocks, FLOW_ROW, stream.rate_hz)))
    return Recording(stream.rate_hz, co2_mmhg, flow_ml_s)


def recording_text(co2_mmhg: np.ndarray, rate_hz: float) -> str:
    """Format a waveform as CSV with the columns `time_s,co2_mmhg`. NaN becomes an empty cell."""
    row_format = f"%.{_choose_time_decimals(rate_hz)}f,%.2f\n"
    rows = np.column_stack([np.arange(len(co2_mmhg)) / rate_hz, co2_mmhg])
    parts = ["time_s,co2_mmhg\n"]
    for start in range(0, len(rows), _FORMAT_BATCH_ROWS):
        batch = rows[start : start + _FORMAT_BATCH_ROWS]
        batch_format = row_format * len(batch)  # much faster than formatting each row
        text = batch_format % tuple(batch.ravel().tolist())
        parts.append(text.replace("nan", ""))
    return "".join(parts)


def _open_recording(
    path: Path,
    unit: str | None,
    column: str | int | None,
    file_rate_hz: float | None,
    gain: float | None,
    with_flow: bool,
) -> _ValidatedStream:
    """Open the file, select the channels, convert the times and validate the values."""
    if file_rate_hz is not None and not MIN_RATE_HZ <= file_rate_hz <= MAX_RATE_HZ:
        raise InputError(
            f"--rate must be from {MIN_RATE_HZ} to {MAX_RATE_HZ:,} Hz, not {file_rate_hz:g}"
        )
    if gain is not None and not 0 < gain < math.inf:
        raise InputError(f"--gain must be a finite number above 0, not {gain:g}")
    source = formats.open_source(path, column)

    co2 = select_co2_channel(source, column, unit, gain)
    flow = select_flow_channel(source, co2) if with_flow else None
    channel_indices = [co2.index]
    if flow:
        channel_indices.append(flow.channel_index)

    fixed_rate_hz = file_rate_hz
    if fixed_rate_hz is None and not source.has_timestamps:
        fixed_rate_hz = source.channels[co2.index].rate_hz
    chunks = source.read_chunks(channel_indices, fixed_rate_hz is None)
    rate_hz, blocks = convert_times(chunks, fixed_rate_hz, co2, source.has_exact_timestamps)

    return _ValidatedStream(co2, rate_hz, validate_blocks(blocks, co2, flow))


def _resample_and_log(stream: _ValidatedStream, rate_hz: float) -> Iterator[np.ndarray]:
    """Yield the resampled CO2. Log the selected channel first, and the missing time last."""
    co2 = stream.co2
    label = co2.label if co2.gain is None else f"{co2.label} times {co2.gain:g}"
    _logger.info(
        "%s: CO2 from %s, in %s, at %g Hz", co2.source_name, label, co2.unit, stream.rate_hz
    )
    missing_s = 0.0
    for co2_mmhg in resample_row(stream.blocks, CO2_ROW, rate_hz):
        missing_s += np.isnan(co2_mmhg).sum() / rate_hz
        yield co2_mmhg
    if missing_s >= _MIN_REPORTED_MISSING_S:
        _logger.info(
            "%s: %.0f s had no valid CO2, in recording gaps or blank cells",
            co2.source_name,
            missing_s,
        )


def _choose_time_decimals(rate_hz: float) -> int:
    """Return the fewest decimal places that represent the sample times exactly, up to a limit."""
    for decimals in range(_MIN_TIME_DECIMALS, _MAX_TIME_DECIMALS):
        if 10**decimals % rate_hz == 0:
            return decimals
    return _MAX_TIME_DECIMALS
