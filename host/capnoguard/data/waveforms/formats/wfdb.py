"""Read PhysioNet's WFDB records with the wfdb package."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from capnoguard.data.input_files import translate_read_errors
from capnoguard.data.waveforms.source import Channel, Chunk, Source, split_records
from capnoguard.errors import import_extra

_FORMAT_NAME = "WFDB record"


def find_wfdb_header(path: Path) -> Path | None:
    """Return the .hea file, if `path` is a record's .dat file or its name without a suffix."""
    if not path.name or path.suffix.lower() not in (".dat", ""):
        return None
    header_path = path.with_suffix(".hea")
    return header_path if header_path.is_file() else None


def open_wfdb(path: Path) -> Source:
    """Open the single-segment or multi-segment record whose header file is `path`."""
    wfdb = import_extra("wfdb", "formats", f"{path}: reading WFDB")
    record_name = str(path.absolute().with_suffix(""))
    with translate_read_errors(path, _FORMAT_NAME):
        header = wfdb.rdheader(record_name, rd_segments=True)
        segments = getattr(header, "segments", [header])
        layout = next(filter(None, segments))  # the first segment describes every channel
        descriptions = zip(layout.sig_name, layout.units, layout.samps_per_frame, strict=True)
        channels = [
            Channel(name or "", [unit], header.fs * samples_per_frame)
            for name, unit, samples_per_frame in descriptions
        ]

    def read_chunks(indices: Sequence[int], with_timestamps: bool) -> Iterator[Chunk]:
        with translate_read_errors(path, _FORMAT_NAME):
            frame_ranges: Sequence[tuple[int, int | None]] = [(0, None)]
            if header.sig_len:  # the header need not state the length
                frame_ranges = split_records(header.sig_len, layout.samps_per_frame[indices[0]])
            for start, stop in frame_ranges:
                record = wfdb.rdrecord(
                    record_name, start, stop, channels=list(indices), smooth_frames=False
                )
                yield Chunk(record.e_p_signal)

    return Source(str(path), channels, read_chunks)
