"""Read EDF and BDF recordings with edfio."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from capnoguard.data.input_files import translate_read_errors
from capnoguard.data.waveforms.source import Channel, Chunk, Source, split_records
from capnoguard.errors import InputError

_FORMAT_NAME = "EDF file"
# The layout of the header: a fixed part, and then each field for all signals in turn.
_FIXED_HEADER_BYTES = 256
_RECORD_COUNT_FIELD = slice(236, 244)
_SIGNAL_COUNT_FIELD = slice(252, 256)
_SIGNAL_HEADER_BYTES = 256
_SAMPLE_COUNT_OFFSET = 216  # per signal
_SAMPLE_COUNT_BYTES = 8

_logger = logging.getLogger(__name__)


def open_edf(path: Path) -> Source:
    """Open an EDF or BDF file. Raise `InputError` if it is truncated or discontinuous."""
    with translate_read_errors(path, _FORMAT_NAME):
        edf = _load_edf(path)
        if edf.reserved[3:5] == "+D" and not edf.is_continuous:
            raise InputError(
                f"{path}: is discontinuous (EDF+D); "
                "export each continuous part, or a CSV file with timestamps"
            )
        channels = [
            Channel(signal.label, [signal.physical_dimension], signal.sampling_frequency)
            for signal in edf.signals
        ]

    def read_chunks(indices: Sequence[int], with_timestamps: bool) -> Iterator[Chunk]:
        signals = [edf.signals[index] for index in indices]
        for start, stop in split_records(edf.num_data_records, signals[0].samples_per_data_record):
            start_s = start * edf.data_record_duration
            stop_s = stop * edf.data_record_duration
            with (
                translate_read_errors(path, _FORMAT_NAME),
                # edfio only warns of an uncalibrated signal.
                warnings.catch_warnings(action="error", category=UserWarning),
            ):
                values = [signal.get_data_slice(start_s, stop_s) for signal in signals]
            yield Chunk(values)

    return Source(str(path), channels, read_chunks)


def _load_edf(path: Path) -> Any:
    """Return the edfio object for the records that the header states, without any padding."""
    import edfio

    is_bdf = path.suffix.lower() == ".bdf"
    header_bytes, record_count, record_samples = _read_sizes(path)
    record_bytes = record_samples * (3 if is_bdf else 2)
    data_bytes = path.stat().st_size - header_bytes
    present_count = data_bytes // record_bytes
    content: Path | bytes = path
    if record_count <= 0:  # the recorder never wrote the count, which is valid
        if data_bytes % record_bytes:
            _logger.warning("%s: its last data record is truncated, and is ignored", path)
    elif present_count < record_count:
        raise EOFError(f"has {present_count:,} of the {record_count:,} data records")
    elif present_count > record_count:
        with path.open("rb") as file:
            content = file.read(header_bytes + record_count * record_bytes)
            is_padding = len(set(file.read())) == 1
        if not is_padding:
            raise ValueError(f"has {present_count:,} data records, but states {record_count:,}")

    read_file = edfio.read_bdf if is_bdf else edfio.read_edf
    with warnings.catch_warnings(action="ignore"):  # edfio warns of the cases above
        return read_file(content, header_encoding="latin-1")


def _read_sizes(path: Path) -> tuple[int, int, int]:
    """Return the header's size in bytes, its record count, and the samples in each record.

    edfio replaces the stated record count with the one that the file's size implies.
    """
    with path.open("rb") as file:
        fixed_header = file.read(_FIXED_HEADER_BYTES)
        signal_count_text = fixed_header[_SIGNAL_COUNT_FIELD].strip()
        if not signal_count_text.isdigit() or int(signal_count_text) == 0:
            raise InputError(f"{path}: corrupt or truncated {_FORMAT_NAME} (invalid header)")
        signal_count = int(signal_count_text)
        signal_headers = file.read(signal_count * _SIGNAL_HEADER_BYTES)
    if len(signal_headers) < signal_count * _SIGNAL_HEADER_BYTES:
        raise EOFError("its header is incomplete")
    record_samples = 0
    for index in range(signal_count):
        start = signal_count * _SAMPLE_COUNT_OFFSET + index * _SAMPLE_COUNT_BYTES
        record_samples += int(signal_headers[start : start + _SAMPLE_COUNT_BYTES])
    header_bytes = _FIXED_HEADER_BYTES + len(signal_headers)
    return header_bytes, int(fixed_header[_RECORD_COUNT_FIELD]), record_samples
