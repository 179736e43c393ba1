"""Read BIOPAC's AcqKnowledge .acq files with the bioread package."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from capnoguard.data.input_files import translate_read_errors
from capnoguard.data.waveforms.source import Channel, Chunk, Source, split_signals
from capnoguard.errors import InputError, import_extra

_FORMAT_NAME = ".acq file"

_logger = logging.getLogger(__name__)


def open_acq(path: Path) -> Source:
    """Open a compressed or uncompressed .acq file. Raise `InputError` if samples are missing."""
    bioread = import_extra("bioread", "formats", f"{path}: reading an .acq file")
    with translate_read_errors(path, _FORMAT_NAME), _suppress_bioread_log():
        reader = bioread.reader.Reader.read_headers(path)  # returns what it read before any error
        _check_complete(path, reader)
        channels = [
            Channel(signal.name.strip(), [signal.units], signal.samples_per_second)
            for signal in reader.datafile.channels
        ]

    def read_chunks(indices: Sequence[int], with_timestamps: bool) -> Iterator[Chunk]:
        with translate_read_errors(path, _FORMAT_NAME), _suppress_bioread_log():
            datafile = bioread.reader.Reader.read(path, list(indices)).datafile
            signals = [datafile.channels[index].data for index in indices]
        return split_signals(signals)

    return Source(str(path), channels, read_chunks)


def _check_complete(path: Path, reader: Any) -> None:
    """Raise an exception unless the file has its headers and every sample that they state."""
    if reader.datafile is None:
        raise InputError(f"{path}: corrupt or truncated {_FORMAT_NAME} (invalid header)")
    data_end = reader.data_start_offset + reader.data_length
    if reader.is_compressed:
        if not reader.channel_compression_headers:
            raise EOFError("the compressed channels are incomplete")
        last_header = reader.channel_compression_headers[-1]
        data_end = last_header.compressed_data_offset + last_header.compressed_data_len
    file_bytes = path.stat().st_size
    if file_bytes < data_end:
        raise EOFError(f"has {file_bytes:,} bytes, but its samples end at byte {data_end:,}")
    if reader.event_markers is None or reader.read_errors:
        _logger.warning(
            "%s: its markers or journal are truncated or unreadable; every sample is present", path
        )


@contextmanager
def _suppress_bioread_log() -> Iterator[None]:
    """Disable bioread's logger, which prints each error to standard error."""
    logger = logging.getLogger("bioread")
    was_disabled = logger.disabled
    logger.disabled = True
    try:
        yield
    finally:
        logger.disabled = was_disabled
