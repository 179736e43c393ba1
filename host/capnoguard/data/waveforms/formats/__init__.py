"""Stage 1: open a recording with the reader for its file format.

To add a format, write a module with a function from a path to a `Source`, and list it in
`_READER_BY_SUFFIX`. Import the format's library inside that function.
"""

from collections.abc import Callable
from pathlib import Path

from capnoguard.data.waveforms.formats.acq import open_acq
from capnoguard.data.waveforms.formats.edf import open_edf
from capnoguard.data.waveforms.formats.mat import open_mat
from capnoguard.data.waveforms.formats.vital import open_vital
from capnoguard.data.waveforms.formats.wfdb import find_wfdb_header, open_wfdb
from capnoguard.data.waveforms.source import Source

_READER_BY_SUFFIX: dict[str, Callable[[Path], Source]] = {
    ".edf": open_edf,
    ".bdf": open_edf,
    ".hea": open_wfdb,
    ".vital": open_vital,
    ".mat": open_mat,
    ".acq": open_acq,
}
SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", *_READER_BY_SUFFIX)


def open_source(path: Path, column: str | int | None) -> Source:
    """Open `path` by its suffix, or else as a table. `column` helps to locate a table's header."""
    path = find_wfdb_header(path) or path
    reader = _READER_BY_SUFFIX.get(path.suffix.lower())
    if reader:
        return reader(path)
    # Imported here, because pandas is slow to import.
    from capnoguard.data.waveforms.formats.table_layouts import open_table

    return open_table(path, column)
