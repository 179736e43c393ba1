"""Open a table of samples with the reader for its layout: an instrument's, or a generic table."""

from pathlib import Path

from capnoguard.data.tables.cells import normalize_name
from capnoguard.data.tables.sheets import DELIMITERS, open_sheet
from capnoguard.data.waveforms.channel_names import NameMatch, classify_name
from capnoguard.data.waveforms.formats.acqknowledge import open_acqknowledge_text
from capnoguard.data.waveforms.formats.bids import read_sidecar_channels
from capnoguard.data.waveforms.formats.labchart import open_labchart_text
from capnoguard.data.waveforms.formats.table import MAX_RECORDING_BYTES, SampleReader
from capnoguard.data.waveforms.formats.table_header import parse_header
from capnoguard.data.waveforms.formats.table_time import TIME_COLUMN_NAMES, TIME_UNITS
from capnoguard.data.waveforms.formats.vscapture import open_vscapture
from capnoguard.data.waveforms.source import Source
from capnoguard.errors import InputError

# Each function returns None for a sheet that does not have its layout.
_LAYOUT_READERS = (open_labchart_text, open_acqknowledge_text, open_vscapture)


def open_table(path: Path, column: str | int | None) -> Source:
    """Open a table of samples. `column`, the user's `--column`, helps to find the header."""
    known_keys = {*TIME_COLUMN_NAMES, normalize_name(str(column or ""))} - {*TIME_UNITS, ""}

    def is_known_name(name: str) -> bool:
        if name[:1].isdigit():
            return False
        return normalize_name(name) in known_keys or classify_name(name) != NameMatch.NONE

    sheet = open_sheet(path, is_known_name, MAX_RECORDING_BYTES, DELIMITERS + " ")
    for open_layout in _LAYOUT_READERS:
        source = open_layout(sheet)
        if source:
            return source

    header = parse_header(sheet, is_known_name)
    sidecar_channels = read_sidecar_channels(path)
    column_count = max(map(len, sheet.sample_rows))
    if len(sidecar_channels) > column_count:
        raise InputError(
            f"{path}: has {column_count} columns, "
            f"but Columns in its sidecar lists {len(sidecar_channels)}"
        )
    channels = sidecar_channels or header.channels
    reader = SampleReader(sheet, channels, header.first_data_row)
    return Source(sheet.name, channels, reader.read_chunks, has_timestamps=not sidecar_channels)
