"""Generate `encode` and `outside` for a model in which every feature is a rank.

This is the default for trees, and takes much less code than the general encoder. Size mode searches
a table of thresholds in a loop. Speed mode unrolls the binary search, unless that is too large.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from capnoguard.codegen.emitters.languages import CCodeBuilder
from capnoguard.codegen.emitters.rendering import render_template
from capnoguard.codegen.emitters.table import ByteTable, format_c_array, format_python_bytes
from capnoguard.codegen.features import Feature

# MicroPython needs a float object on the heap for each unrolled threshold.
MAX_UNROLLED_PYTHON_THRESHOLDS = 600
_MAX_UNROLLED_C_THRESHOLDS = 10_000
_OFFSET_BITS = 16
_MAX_OFFSET_TABLE_LENGTH = (1 << 16) - 1
# The size of the offset layout's additional code and of its record for one feature.
_OFFSET_CODE_BYTES = 60
_OFFSET_RECORD_BYTES = 7


class _OffsetTables(NamedTuple):
    """The thresholds as 16-bit offsets, which suits those of a model fitted on integers.

    A threshold's key is `bases[feature] + (position << shifts[feature])`. A feature's positions
    are grouped into pages by their high bits, and `offsets` has their low 16 bits.
    """

    bases: list[int]
    shifts: list[int]
    first_pages: list[int]  # for each feature and one more, an index into `page_starts`
    page_starts: list[int]  # for each page and one more, an index into `offsets`
    offsets: list[int]


def has_only_ranks(features: Sequence[Feature]) -> bool:
    """Return whether the rank encoder can encode `features`."""
    return all(feature.ranked and not (feature.low or feature.labels) for feature in features)


def has_subnormal_threshold(features: Sequence[Feature]) -> bool:
    """Return whether a threshold is a subnormal float32, as XGBoost's `x < 0` becomes.

    A Pico's floating-point routines read such a number as zero, so it must be compared as bits.
    """
    smallest_normal = np.finfo(np.float32).smallest_normal
    return any(0 < abs(cut) < smallest_normal for feature in features for cut in feature.cuts)


def generate_python_rank_encoder(features: Sequence[Feature], optimize: str) -> str:
    """Return the Python source of `encode` and `outside`, for bytecode or CPython."""
    starts = _list_starts(features)
    # MicroPython may parse a float literal inexactly, so the thresholds are stored as bytes.
    cuts = np.array([cut for feature in features for cut in feature.cuts], "<f4")
    searches = []
    if optimize == "speed" and len(cuts) <= MAX_UNROLLED_PYTHON_THRESHOLDS:
        searches = [
            _format_python_search(feature, f"x{index}", starts[index])
            for index, feature in enumerate(features)
        ]
    return render_template(
        "ranks.py.jinja",
        count=len(features),
        cuts=format_python_bytes(cuts.tobytes()),
        searches=searches,
        stops=tuple(starts[1:]),
        nan_features=tuple(feature.nan_integer for feature in features),
        nan_rejecting_indices=tuple(_list_nan_rejecting_indices(features)),
    )


def generate_c_rank_encoder(name: str, features: Sequence[Feature], optimize: str) -> str:
    """Return the C source of `NAME_encode` and `NAME_outside`."""
    keys = [key for feature in features for key in feature.threshold_keys.tolist()]
    searches = []
    offset_tables = None
    if not keys or (optimize == "speed" and len(keys) <= _MAX_UNROLLED_C_THRESHOLDS):
        searches = [_format_c_search(feature) for feature in features]
    else:
        offset_tables = _build_offset_tables(features)

    # Rendering fills `byte_table` with the columns that the template uses.
    byte_table = ByteTable(CCodeBuilder(name), "encoding")
    functions = render_template(
        "ranks.c.jinja",
        name=name,
        count=len(features),
        searches=searches,
        tables=offset_tables,
        stops=_list_starts(features)[1:],
        nan_features=[feature.nan_integer for feature in features],
        rejects_nan=[int(feature.missing is None) for feature in features],
        look_up=byte_table.add_lookup,
    )
    arrays: list[tuple[str, str, Sequence[int]]] = [("uint8_t", "encoding", byte_table.data)]
    if offset_tables:
        arrays += [
            ("int32_t", "bases", offset_tables.bases),
            ("uint16_t", "page_starts", offset_tables.page_starts),
            ("uint16_t", "offsets", offset_tables.offsets),
        ]
    elif not searches:
        arrays.append(("int32_t", "cuts", keys))
    sections = [
        format_c_array(c_type, f"{name}_{suffix}", items)
        for c_type, suffix, items in arrays
        if items
    ]
    return "\n\n".join([*sections, functions])


def _list_starts(features: Sequence[Feature]) -> list[int]:
    """Return the index of each feature's first threshold, followed by the total count."""
    return [0, *itertools.accumulate(len(feature.cuts) for feature in features)]


def _list_nan_rejecting_indices(features: Sequence[Feature]) -> list[int]:
    return [index for index, feature in enumerate(features) if feature.missing is None]


def _format_search(
    leaves: Sequence[str], format_branch: Callable[[int, str, str], str], first: int = 0
) -> str:
    """Return a binary search for one of `leaves`, where threshold i follows leaf i.

    `format_branch` takes a threshold's index, and the results up to it and above it.
    """
    if len(leaves) == 1:
        return leaves[0]
    middle = (len(leaves) + 1) // 2
    below = _format_search(leaves[:middle], format_branch, first)
    above = _format_search(leaves[middle:], format_branch, first + middle)
    return format_branch(first + middle - 1, below, above)


def _format_python_search(feature: Feature, variable: str, first_cut: int) -> str:
    leaves = [str(rank) for rank in range(feature.high + 1)]
    # NaN fails every comparison, so only the last leaf needs to test for it.
    if feature.nan_integer != feature.high:
        leaves[-1] = f"({feature.high} if {variable} == {variable} else {feature.nan_integer})"

    def format_branch(index: int, below: str, above: str) -> str:
        return f"({below} if {variable} <= cuts[{index}] else {above})"

    return _format_search(leaves, format_branch, first_cut)


def _format_c_search(feature: Feature) -> str:
    keys = feature.threshold_keys.tolist()

    def format_branch(index: int, below: str, above: str) -> str:
        return f"(key <= {keys[index]} ? {below} : {above})"

    return _format_search([str(rank) for rank in range(feature.high + 1)], format_branch)


def _build_offset_tables(features: Sequence[Feature]) -> _OffsetTables | None:
    """Return the thresholds as 16-bit offsets, or None if whole keys take less space."""
    tables = _OffsetTables([], [], [0], [], [])
    threshold_count = _list_starts(features)[-1]
    overhead_bytes = _OFFSET_CODE_BYTES + _OFFSET_RECORD_BYTES * len(features)
    max_page_count = threshold_count - overhead_bytes // 2
    if threshold_count > _MAX_OFFSET_TABLE_LENGTH:
        return None
    for feature in features:
        keys = feature.threshold_keys
        base = int(keys[0]) if len(keys) else 0
        common_bits = int(np.bitwise_or.reduce(keys - base))
        shift = max(0, (common_bits & -common_bits).bit_length() - 1)  # the trailing zeros
        positions = (keys - base) >> shift
        page_count = (int(positions.max(initial=0)) >> _OFFSET_BITS) + 1
        if len(tables.page_starts) + page_count > max_page_count:
            return None
        page_starts = np.searchsorted(positions >> _OFFSET_BITS, range(page_count))
        tables.bases.append(base)
        tables.shifts.append(shift)
        tables.page_starts.extend((page_starts + len(tables.offsets)).tolist())
        tables.first_pages.append(len(tables.page_starts))
        tables.offsets.extend((positions % (1 << _OFFSET_BITS)).tolist())
    tables.page_starts.append(threshold_count)
    return tables
