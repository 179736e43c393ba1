"""The interface between a file format and the later stages of reading a recording.

From the timestamp stage on, samples travel in blocks. A block is a 2-D float array with one column
per sample, and the rows `LINE_ROW`, `TIME_ROW`, `CO2_ROW` and, optionally, `FLOW_ROW`.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from capnoguard.data.tables.cells import split_name

MIN_RATE_HZ = 20
MAX_RATE_HZ = 10_000
MAX_BLOCK_OVERLAP_S = 0.5  # the clock error allowed between consecutive LabChart blocks

LINE_ROW = 0  # the line number in a table, or NaN
TIME_ROW = 1  # in seconds
CO2_ROW = 2
FLOW_ROW = 3

_CHUNK_SAMPLES = 1 << 17


@dataclass(frozen=True)
class Channel:
    """The description of one signal, or table column, in a file."""

    name: str
    annotations: Sequence[str] = ()  # other text that may state the unit, such as a row of units
    rate_hz: float | None = None  # None for a table's column
    aliases: Sequence[str] = ()  # other names that --column accepts

    def find_units(self, known_units: Collection[str]) -> list[str]:
        """Return each of the normalized `known_units` that the name or an annotation contains."""
        units = []
        for text in (self.name, *self.annotations):
            words = split_name(text)
            word_pairs = [first + second for first, second in pairwise(words)]  # as in `mm Hg`
            units += [word for word in word_pairs + words if word in known_units]
        return units


class Chunk(NamedTuple):
    """Consecutive samples as a file stores them."""

    values: Sequence[np.ndarray]  # one array per requested channel, in the file's unit
    timestamps_s: np.ndarray | float = np.nan
    line_numbers: np.ndarray | float = np.nan


@dataclass(frozen=True)
class Source:
    """An open recording.

    `read_chunks(channel_indices, with_timestamps)` streams channels that share one sample rate.
    """

    name: str  # for messages
    channels: Sequence[Channel]
    read_chunks: Callable[[Sequence[int], bool], Iterator[Chunk]]
    has_timestamps: bool = False  # otherwise each channel is uniformly sampled at its `rate_hz`
    has_exact_timestamps: bool = False  # from the sampling clock, so they have no jitter
    default_index: int | None = None  # the only signal, in a format that names no channel


def split_signals(
    signals: Sequence[np.ndarray], timestamps_s: np.ndarray | None = None
) -> Iterator[Chunk]:
    """Yield signals that are in memory as chunks, cut or padded to the length of the first."""
    for start, stop in split_records(len(signals[0])):
        values = np.full((len(signals), stop - start), np.nan)
        for row, signal in zip(values, signals, strict=True):
            part = signal[start:stop]
            row[: len(part)] = part
        yield Chunk(list(values), np.nan if timestamps_s is None else timestamps_s[start:stop])


def split_records(record_count: int, samples_per_record: int = 1) -> list[tuple[int, int]]:
    """Return (start, stop) ranges of records that each fill about one chunk."""
    records_per_chunk = max(_CHUNK_SAMPLES // max(samples_per_record, 1), 1)
    starts = range(0, record_count, records_per_chunk)
    return [(start, min(start + records_per_chunk, record_count)) for start in starts]
