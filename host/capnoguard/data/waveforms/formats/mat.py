"""Read MATLAB's MAT files: the exports of LabChart and AcqKnowledge, or any arrays of samples."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from capnoguard.data.input_files import translate_read_errors
from capnoguard.data.tables.cells import quote_text
from capnoguard.data.waveforms.formats.mat_variables import load_variables
from capnoguard.data.waveforms.source import (
    MAX_BLOCK_OVERLAP_S,
    Channel,
    Chunk,
    Source,
    split_signals,
)
from capnoguard.errors import InputError

_FORMAT_NAME = "MAT file"
_LABCHART_NAMES = {"data", "datastart", "dataend", "titles", "samplerate", "blocktimes"}
_ACQKNOWLEDGE_NAMES = {"data", "labels", "units", "isi", "isi_units"}
_MIN_SIGNAL_SAMPLES = 20  # a shorter array holds parameters
_MAX_MATRIX_SIGNALS = 256
_DAY_S = 86400

_Variables = Mapping[str, np.ndarray]


def open_mat(path: Path) -> Source:
    """Open a MAT file, which is loaded into memory."""
    with translate_read_errors(path, _FORMAT_NAME):
        variables = load_variables(path)
        if variables.keys() >= _LABCHART_NAMES:
            return _open_labchart_export(path, variables)
        if variables.keys() >= _ACQKNOWLEDGE_NAMES:
            return _open_acqknowledge_export(path, variables)
        return _open_arrays(path, variables)


def _get_texts(variables: _Variables, name: str) -> list[str]:
    return [str(text).strip(" \0") for text in np.ravel(variables.get(name, []))]


def _create_source(path: Path, channels: list[Channel], signals: list[np.ndarray]) -> Source:
    def read_chunks(indices: Sequence[int], with_timestamps: bool) -> Iterator[Chunk]:
        if with_timestamps:
            name = quote_text(channels[indices[0]].name)
            raise InputError(f"{path}: the array {name} has no sample rate; give --rate, in Hz")
        return split_signals([signals[index] for index in indices])

    return Source(str(path), channels, read_chunks)


def _open_arrays(path: Path, variables: _Variables) -> Source:
    """Make a channel of each vector, and of each column of a matrix (each row, if it is wide)."""
    channels = []
    signals = []
    for name, array in variables.items():
        if array.dtype.kind == "U" or array.ndim != 2 or max(array.shape) < _MIN_SIGNAL_SAMPLES:
            continue
        is_tall = array.shape[0] >= array.shape[1]
        rows = array.T if is_tall else array
        if len(rows) > _MAX_MATRIX_SIGNALS:
            continue
        for number, signal in enumerate(rows, start=1):
            subscript = f"(:,{number})" if is_tall else f"({number},:)"
            signal_name = name if len(rows) == 1 else name + subscript
            channels.append(Channel(signal_name, aliases=re.findall(r"[A-Za-z]\w*", name)))
            signals.append(signal)
    if not channels:
        raise InputError(f"{path}: has no numeric array of {_MIN_SIGNAL_SAMPLES} or more samples")
    return _create_source(path, channels, signals)


def _open_acqknowledge_export(path: Path, variables: _Variables) -> Source:
    """Open the matrix `data`, which has one column per label, and one row every `isi`."""
    from capnoguard.data.waveforms.formats.intervals import parse_interval_s  # imports pandas

    interval = f"{float(variables['isi'].item())!r} {_get_texts(variables, 'isi_units')[0]}"
    rate_hz = 1 / parse_interval_s(interval, f"{path}, isi")
    signals = list(variables["data"].T)
    labels = _get_texts(variables, "labels")
    units = _get_texts(variables, "units")
    if not len(signals) == len(labels) == len(units):
        raise ValueError(f"{len(signals)} data columns, {len(labels)} labels, {len(units)} units")
    channels = [Channel(label, [unit], rate_hz) for label, unit in zip(labels, units, strict=True)]
    return _create_source(path, channels, signals)


def _open_labchart_export(path: Path, variables: _Variables) -> Source:
    """Open the vector `data`, whose parts are described by matrices of channels by blocks."""
    unit_texts = _get_texts(variables, "unittext")
    channels = []
    for index, title in enumerate(_get_texts(variables, "titles")):
        blocks = _list_labchart_blocks(variables, index)
        # If the blocks differ in their CO2 units, selecting the channel fails and names both.
        unit_numbers = variables["unittextmap"][index, blocks] if unit_texts else []
        units = sorted({unit_texts[int(number) - 1] for number in unit_numbers if number > 0})
        rate_hz = float(variables["samplerate"][index].max())
        channels.append(Channel(title, units, rate_hz or None))

    def read_chunks(indices: Sequence[int], with_timestamps: bool) -> Iterator[Chunk]:
        channel = channels[indices[0]]  # each channel has its own blocks, so only one is read
        if len(channel.annotations) > 1:
            raise InputError(
                f"{path}: the unit of {quote_text(channel.name)} changes between blocks "
                f"({', '.join(channel.annotations)}); export each block separately"
            )
        with translate_read_errors(path, _FORMAT_NAME):
            yield from _read_labchart_channel(variables, indices[0])

    return Source(str(path), channels, read_chunks, has_timestamps=True, has_exact_timestamps=True)


def _list_labchart_blocks(variables: _Variables, channel_index: int) -> np.ndarray:
    """Return the indices of the blocks in which a channel has samples."""
    return np.flatnonzero(variables["datastart"][channel_index] > 0)


def _read_labchart_channel(variables: _Variables, channel_index: int) -> Iterator[Chunk]:
    data = variables["data"].ravel()
    clock_days = variables["blocktimes"].ravel()
    end_s = -np.inf
    for block in _list_labchart_blocks(variables, channel_index):
        cell = (channel_index, block)
        first_number = int(variables["datastart"][cell])  # MATLAB counts from 1
        last_number = int(variables["dataend"][cell])
        if last_number > len(data):
            raise EOFError(f"data has {len(data):,} values, but dataend is {last_number:,}")
        values = data[first_number - 1 : last_number]
        if "scaleunits" in variables:  # exported as 16-bit integers
            values = (values + float(variables["scaleoffset"][cell])) * variables["scaleunits"][
                cell
            ]
        rate_hz = float(variables["samplerate"][cell])
        start_s = (clock_days[block] - clock_days[0]) * _DAY_S
        if start_s > end_s - MAX_BLOCK_OVERLAP_S:  # otherwise a later stage rejects the times
            start_s = max(start_s, end_s)
        end_s = start_s + len(values) / rate_hz
        yield from split_signals([values], start_s + np.arange(len(values)) / rate_hz)
