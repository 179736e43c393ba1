"""Read Vital Recorder's .vital files with the vitaldb package."""

import contextlib
import gzip
import io
import struct
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from capnoguard.data.input_files import BLOCK_BYTES, translate_read_errors
from capnoguard.data.tables.cells import quote_text
from capnoguard.data.waveforms.source import Channel, Chunk, Source, split_signals
from capnoguard.errors import InputError, import_extra

_FORMAT_NAME = ".vital file"
_FILE_PREFIX = struct.Struct("<4sIH")  # signature, version, length of the header
_PACKET_PREFIX = struct.Struct("<BI")  # type, length
_DESCRIPTION_PACKET_TYPES = (0, 9)  # a track and a device
_PACKED_FLAG = slice(26, 27)  # in the header
_MAX_PACKET_BYTES = 1_000_000  # unless the file is packed, vitaldb stops silently at a larger one
_WAVEFORM_TRACK_TYPE = 1
_LAST_FLOAT_FORMAT = 2  # the sample formats above this one are integers
_TREND_RATE_HZ = 1  # nominal: a track of single values has no sample rate


def open_vital(path: Path) -> Source:
    """Open a .vital file. Each track has its own timestamps, so only one can be read."""
    vitaldb = import_extra("vitaldb", "formats", f"{path}: reading a .vital file")
    with translate_read_errors(path, _FORMAT_NAME), tempfile.TemporaryDirectory() as directory:
        # vitaldb lists tracks much faster from a copy without samples, and accepts only a path.
        descriptions_path = Path(directory) / "descriptions.vital"
        descriptions_path.write_bytes(gzip.compress(_read_descriptions(path)))
        tracks = _load_tracks(vitaldb, descriptions_path, None)
    channels = [
        Channel(name, [track.unit], track.srate or _TREND_RATE_HZ) for name, track in tracks.items()
    ]

    def read_chunks(indices: Sequence[int], with_timestamps: bool) -> Iterator[Chunk]:
        name = channels[indices[0]].name
        with translate_read_errors(path, _FORMAT_NAME):
            track = _load_tracks(vitaldb, path, [name])[name]
        if track.type != _WAVEFORM_TRACK_TYPE or not track.srate > 0 or not track.recs:
            raise InputError(
                f"{path}: {quote_text(name)} is a trend, or empty; choose a waveform with --column"
            )
        timestamps_s, values = _decode_track(vitaldb, track)
        return split_signals([values], timestamps_s)

    return Source(str(path), channels, read_chunks, has_timestamps=True)


def _read_descriptions(path: Path) -> bytes:
    """Return the decompressed file with only the packets that describe tracks and devices.

    Raise `EOFError` if the file is truncated, which vitaldb treats as its normal end.
    """
    with gzip.open(path) as file:
        prefix = file.read(_FILE_PREFIX.size)
        if len(prefix) < _FILE_PREFIX.size or not prefix.startswith(b"VITA"):
            raise ValueError("invalid file signature")
        header = file.read(_FILE_PREFIX.unpack(prefix)[2])
        is_packed = header[_PACKED_FLAG] == b"\1"
        parts = [prefix, header]
        buffer = b""
        offset = 0  # of the next packet, which may be beyond the end of `buffer`
        while block := file.read(BLOCK_BYTES):
            consumed_bytes = min(offset, len(buffer))
            buffer = buffer[consumed_bytes:] + block
            offset -= consumed_bytes
            last_offset = len(buffer) - _PACKET_PREFIX.size
            while offset <= last_offset:
                packet_type, length = _PACKET_PREFIX.unpack_from(buffer, offset)
                if length > _MAX_PACKET_BYTES and not is_packed:
                    raise ValueError(f"a packet of {length:,} bytes; limit {_MAX_PACKET_BYTES:,}")
                end = offset + _PACKET_PREFIX.size + length
                if packet_type in _DESCRIPTION_PACKET_TYPES:
                    if end > len(buffer):
                        break
                    parts.append(buffer[offset:end])
                offset = end
    if offset != len(buffer):
        raise EOFError("its last packet is incomplete")
    return b"".join(parts)


def _load_tracks(vitaldb: ModuleType, path: Path, names: list[str] | None) -> dict[str, Any]:
    """Return the tracks in `names` with their samples or, for None, every track's header."""
    output = io.StringIO()  # vitaldb prints its errors instead of raising them
    with contextlib.redirect_stdout(output):
        file = vitaldb.VitalFile()
        if not file.load_vital(str(path.absolute()), names, header_only=names is None):
            raise ValueError(output.getvalue().strip() or "invalid file signature")
    return file.trks


def _decode_track(vitaldb: ModuleType, track: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the timestamps in seconds, and the physical values, of a waveform track."""
    packets = sorted(track.recs, key=lambda packet: packet["dt"])
    values = np.concatenate([packet["val"] for packet in packets]).astype(float)
    if track.fmt > _LAST_FLOAT_FORMAT:
        values[values == vitaldb.utils.FMT_NAN[track.fmt]] = np.nan
        values = values * track.gain + track.offset
    timestamps_s = np.concatenate(
        [packet["dt"] + np.arange(len(packet["val"])) / track.srate for packet in packets]
    )
    # A packet with a late timestamp overlaps the next one. Clamp it, so that time never decreases.
    reversed_timestamps_s = np.minimum.accumulate(timestamps_s[::-1])
    return reversed_timestamps_s[::-1], values
