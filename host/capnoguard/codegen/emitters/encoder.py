"""Generate `encode` and `outside`, which quantize float32 values using only integer operations."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from capnoguard.codegen.emitters.languages import CCodeBuilder
from capnoguard.codegen.emitters.rendering import render_template
from capnoguard.codegen.emitters.table import ByteTable, format_c_array, format_python_bytes
from capnoguard.codegen.features import (
    INT16_MIN,
    LOG_FRACTION_BITS,
    LOG_TABLE,
    MAX_OFFSET,
    Feature,
)
from capnoguard.codegen.floats import floats_to_keys, to_float32

# Viper reads array items as unsigned, so this is added to each field of a record.
_RECORD_BIAS = MAX_OFFSET
_FLOAT32_MANTISSA_BITS = 24
_FLAG_BITS = {"RANKED": 1, "BETWEEN": 2, "BEYOND": 4, "TAKES_NAN": 8, "LOG": 16, "PLUS_ONE": 32}


class _FeatureRecord(NamedTuple):
    """The encoding parameters of one feature. The templates depend on the order of the fields."""

    flags: int
    low: int
    high: int
    missing: int
    first: int  # the feature's thresholds are thresholds[first:stop]
    stop: int
    factor: int  # the scale is factor / 2**shift
    shift: int
    offset: int


class _EncoderTables(NamedTuple):
    records: list[_FeatureRecord]
    thresholds: list[float]
    edges: list[int]  # parallel to `thresholds`, but ends before those of the ranked features


def generate_python_encoder(
    features: Sequence[Feature], viper: bool, is_public: bool = True
) -> str:
    """Return the Python source of `_encode` and, if `is_public`, of `encode` and `outside`."""
    tables = _build_tables(features)
    biased_records = np.array(tables.records, "<i4") + _RECORD_BIAS
    biased_edges = (np.array(tables.edges, int) - INT16_MIN).astype("<u2")
    # Map the bits of each float to an unsigned integer with the same order.
    bits = to_float32(tables.thresholds).view(np.uint32)
    threshold_keys = np.where(bits >> 31, ~bits, bits | (1 << 31)).astype("<u4")
    labels = {index: feature.labels for index, feature in enumerate(features) if feature.labels}
    return render_template(
        "encode.py.jinja",
        **_get_template_variables(features),
        viper=viper,
        is_public=is_public,
        BIAS=_RECORD_BIAS,
        rows=format_python_bytes(biased_records.tobytes()),
        cuts=format_python_bytes(threshold_keys.tobytes()),
        edges=format_python_bytes(biased_edges.tobytes()),
        labels=ascii(labels),
        log_steps=LOG_TABLE,
    )


def generate_c_encoder(name: str, features: Sequence[Feature]) -> str:
    """Return the C source of `NAME_encode` and `NAME_outside`."""
    tables = _build_tables(features)
    columns: dict[str, Sequence[int]] = {"edge": tables.edges, "log_step": LOG_TABLE}
    for field_name in _FeatureRecord._fields:
        columns[field_name] = [getattr(record, field_name) for record in tables.records]
    byte_table = ByteTable(CCodeBuilder(name), "encoding")

    def format_entry(column: str, index: str = "index") -> str:
        return byte_table.add_lookup(columns[column], index)

    # Rendering fills `byte_table` with the columns that the template uses.
    functions = render_template(
        "encode.c.jinja", **_get_template_variables(features), name=name, entry=format_entry
    )
    sections = []
    if byte_table.data:
        sections.append(format_c_array("uint8_t", f"{name}_encoding", byte_table.data))
    if tables.thresholds:
        threshold_keys = floats_to_keys(tables.thresholds).tolist()
        sections.append(format_c_array("int32_t", f"{name}_cuts", threshold_keys))
    return "\n\n".join([*sections, functions])


def _build_tables(features: Sequence[Feature]) -> _EncoderTables:
    records = {}
    thresholds: list[float] = []
    edges: list[int] = []
    # Ranked features have no edges, so their thresholds come last.
    for index, feature in sorted(enumerate(features), key=lambda item: item[1].ranked):
        mantissa, exponent = math.frexp(float(to_float32(feature.scale)))
        records[index] = _FeatureRecord(
            flags=_pack_flags(feature),
            low=feature.low,
            high=feature.high,
            missing=feature.nan_integer,
            first=len(thresholds),
            stop=len(thresholds) + len(feature.cuts),
            factor=int(mantissa * 2**_FLOAT32_MANTISSA_BITS),
            shift=_FLOAT32_MANTISSA_BITS - exponent,
            offset=feature.offset,
        )
        thresholds += feature.cuts
        edges += feature.edges
    return _EncoderTables([records[index] for index in sorted(records)], thresholds, edges)


def _pack_flags(feature: Feature) -> int:
    flags = {
        "RANKED": feature.ranked,
        "BETWEEN": feature.covers_between,
        "BEYOND": feature.covers_beyond,
        "TAKES_NAN": feature.missing is not None,
        "LOG": feature.curve != "",
        "PLUS_ONE": feature.curve == "log1p",
    }
    return sum(_FLAG_BITS[name] for name, is_set in flags.items() if is_set)


def _get_template_variables(features: Sequence[Feature]) -> dict[str, Any]:
    """Return the variables of both templates. The `has_` variables omit unused code."""
    return {
        **_FLAG_BITS,
        "count": len(features),
        "LOG_BITS": LOG_FRACTION_BITS,
        "LOG_OF_2": LOG_TABLE[0],
        "has_cuts": any(feature.cuts for feature in features),
        "has_edges": any(feature.edges for feature in features),
        "has_ranks": any(feature.ranked for feature in features),
        "has_scales": not all(feature.ranked for feature in features),
        "has_logs": any(feature.curve for feature in features),
        "has_labels": any(feature.labels for feature in features),
    }
