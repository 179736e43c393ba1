"""Locate the column names, the units and the first data row in a table of samples.

Instruments write titles and settings above the names, units below them, or no header at all.
"""

import re
from collections.abc import Callable
from itertools import zip_longest
from typing import NamedTuple

from capnoguard.data.tables.cells import is_blank, is_number
from capnoguard.data.tables.datetimes import TIMESTAMP_PATTERN
from capnoguard.data.tables.sheets import Sheet
from capnoguard.data.waveforms.source import Channel

_MIN_CONSECUTIVE_DATA_ROWS = 3
_SAMPLE_COUNT_PATTERN = re.compile(r"(\d{3,})?")  # a cell in a row of sample counts


class Header(NamedTuple):
    """The columns of a table, and the index of the row on which its data begins."""

    channels: list[Channel]
    first_data_row: int


def get_sample_columns(sheet: Sheet) -> list[tuple[str, ...]]:
    """Return the cells of `sheet.sample_rows`, by column."""
    return list(zip_longest(*sheet.sample_rows, fillvalue=""))


def parse_header(sheet: Sheet, is_known_name: Callable[[str], bool]) -> Header:
    """Find the header of `sheet`. If it has none, the channels have empty names."""
    sample_columns = get_sample_columns(sheet)
    value_columns = _find_value_columns(sample_columns)
    data_width = value_columns[-1] + 1
    is_data_row = [_is_data_row(row, value_columns) for row in sheet.head_rows]
    preamble = sheet.head_rows[: _find_data_start(is_data_row)]

    scores = {}
    for index, row in enumerate(preamble):
        known_name_count = sum(map(is_known_name, row))
        has_only_words = not any(cell[:1].isdigit() for cell in row)
        if sheet.delimiter == " ":
            has_valid_width = len(row) == data_width
        else:  # the names in a narrower row could belong to other columns
            has_valid_width = len(row) >= data_width or known_name_count > 1
        if has_valid_width and (known_name_count or has_only_words) and not is_data_row[index]:
            scores[index] = (known_name_count, has_only_words, index)  # the last row wins a tie

    if scores:
        names_index = max(scores, key=scores.__getitem__)
        header_rows, first_data_row = _collect_header_rows(sheet, names_index)
    else:
        header_rows = [[""] * len(sample_columns)]
        first_data_row = _count_title_rows(preamble, value_columns[0])
    return Header(_create_channels(header_rows, sample_columns), first_data_row)


def _is_value(cell: str) -> bool:
    return is_number(cell) or TIMESTAMP_PATTERN.fullmatch(cell) is not None


def _find_value_columns(sample_columns: list[tuple[str, ...]]) -> list[int]:
    """Return the indices of the columns that hold mostly numbers or times, or else `[0]`."""
    indices = []
    for index, cells in enumerate(sample_columns):
        if sum(map(_is_value, cells)) > len(cells) / 2:
            indices.append(index)
    return indices or [0]


def _is_data_row(row: list[str], value_columns: list[int]) -> bool:
    if len(row) <= value_columns[-1]:
        return False
    return all(_is_value(row[index]) or is_blank(row[index]) for index in value_columns)


def _find_data_start(is_data_row: list[bool]) -> int:
    """Return the index of the first run of data rows, or the row count if there is none."""
    for index in range(len(is_data_row)):
        if all(is_data_row[index : index + _MIN_CONSECUTIVE_DATA_ROWS]):
            return index
    return len(is_data_row)


def _count_title_rows(preamble: list[list[str]], first_value_column: int) -> int:
    """Return the number of rows to skip in a table that has no header.

    A row with a value in `first_value_column` is data, so an invalid cell in it is reported.
    """
    title_row_count = 0
    for index, row in enumerate(preamble):
        starts_with_value = len(row) > first_value_column and _is_value(row[first_value_column])
        if row and not starts_with_value:
            title_row_count = index + 1
    return title_row_count


def _collect_header_rows(sheet: Sheet, names_index: int) -> tuple[list[list[str]], int]:
    """Return the row of names with the annotation rows below it, and the index of the next row."""
    rows = sheet.head_rows
    header_rows = [rows[names_index]]
    index = sheet.find_next_row(names_index)
    while index < len(rows):
        next_nonempty_row = next(filter(None, rows[index + 1 :]), [])
        if not _is_annotation_row(rows[index], next_nonempty_row):
            break
        header_rows.append(rows[index])
        index += 1
    return header_rows, index


def _is_annotation_row(row: list[str], next_row: list[str]) -> bool:
    """Return whether `row` is empty, or holds units or each column's sample count."""
    if not row:
        return True
    if not any(map(_is_value, row)):
        return not all(map(is_blank, row))  # a row of `NA` is data
    return _could_be_sample_counts(row) and not _could_be_sample_counts(next_row)


def _could_be_sample_counts(row: list[str]) -> bool:
    return all(map(_SAMPLE_COUNT_PATTERN.fullmatch, row))


def _create_channels(
    header_rows: list[list[str]], sample_columns: list[tuple[str, ...]]
) -> list[Channel]:
    """Create a channel for each name in the first row, annotated with the cells below it."""
    percent_row = []  # a value such as 5.1% states its own unit
    for cells in sample_columns:
        percent_row.append("%" if any(cell.endswith("%") for cell in cells) else "")
    columns = zip_longest(*header_rows, percent_row, fillvalue="")
    channels = [Channel(name, annotations) for name, *annotations in columns]
    return channels[: len(header_rows[0])]
