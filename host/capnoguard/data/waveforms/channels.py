"""Stage 2: select the CO2 channel and any flow channel, and determine their units."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from capnoguard.data.tables.cells import normalize_name, quote_text
from capnoguard.data.waveforms.channel_names import (
    CO2_UNIT_BY_KEY,
    MMHG_PER_UNIT,
    NON_CO2_UNITS,
    NameMatch,
    classify_name,
    remove_unit,
)
from capnoguard.data.waveforms.source import LINE_ROW, MIN_RATE_HZ, TIME_ROW, Channel, Source
from capnoguard.errors import InputError

_MAX_LISTED_CHANNELS = 60
_ML_S_PER_FLOW_UNIT = {
    "mls": 1.0,
    "ls": 1000.0,
    "lmin": 1000 / 60,
    "lpm": 1000 / 60,
    "mlmin": 1 / 60,
}


@dataclass(frozen=True)
class Co2Selection:
    """The channel that was selected as CO2, and what the later stages need to know about it."""

    source_name: str
    index: int
    label: str  # for messages, such as "column 2 'co2_mmhg'"
    channel_list: str  # the choices for --column, for messages
    unit: str
    gain: float | None  # --gain
    scale_to_mmhg: float  # the factor from a stored value to mmHg, including any gain
    is_unit_confirmed: bool  # both the file and --unit state it
    is_name_conclusive: bool  # the channel is accepted as a waveform even if it shows no breath

    def reject_samples(self, block: np.ndarray, is_invalid: np.ndarray, cause: str) -> None:
        """Raise `InputError` at the first sample in `block` for which `is_invalid` is true."""
        if not is_invalid.any():
            return
        sample = block[:, is_invalid.argmax()]
        if np.isnan(sample[LINE_ROW]):
            location = f"{self.label} at {sample[TIME_ROW]:.2f} s"
        else:
            location = f"line {sample[LINE_ROW]:.0f}"
        raise InputError(f"{self.source_name}, {location}: {cause}")


class FlowSelection(NamedTuple):
    """The channel that was selected as respiratory flow."""

    channel_index: int
    scale_to_ml_s: float


def select_co2_channel(
    source: Source, column: str | int | None, unit: str | None, gain: float | None = None
) -> Co2Selection:
    """Select the CO2 channel. `column`, `unit` and `gain` are the user's options of those names.

    Raise `InputError` unless exactly one channel and one unit fit.
    """
    channels = source.channels
    labels = [_format_label(index, channel) for index, channel in enumerate(channels)]
    if column is not None:
        indices = _find_requested_channels(channels, str(column))
    elif source.default_index is not None:
        indices = [source.default_index]
    else:
        indices = _find_best_channels(channels)

    if len(indices) > 1:
        candidates = ", ".join(labels[index] for index in indices)
        raise InputError(
            f"{source.name}: more than one column could be the CO2; "
            f"choose with --column NAME or NUMBER: {candidates}"
        )
    channel_list = ", ".join(labels[:_MAX_LISTED_CHANNELS])
    if not indices:
        cause = "no column is named as CO2"
        if column is not None:
            cause = f"has no column {quote_text(str(column))}"
        raise InputError(
            f"{source.name}: {cause}; choose with --column NAME or NUMBER: {channel_list}"
        )

    (index,) = indices
    channel = channels[index]
    label = f"column {labels[index]}"
    is_requested = column is not None
    given_unit = _parse_unit_option(unit)
    if gain is not None and given_unit:
        co2_unit = given_unit  # the file's unit is that of the values before the gain
    else:
        co2_unit = _determine_unit(channel, given_unit, is_requested, f"{source.name}: {label}")
    return Co2Selection(
        source_name=source.name,
        index=index,
        label=label,
        channel_list=channel_list,
        unit=co2_unit,
        gain=gain,
        scale_to_mmhg=MMHG_PER_UNIT[co2_unit] * (gain or 1),
        is_unit_confirmed=_find_co2_units(channel) == [given_unit],
        is_name_conclusive=_is_name_conclusive(channel, channels, is_requested),
    )


def select_flow_channel(source: Source, co2: Co2Selection) -> FlowSelection | None:
    """Select the first respiratory flow channel that has the sample rate of the CO2, if any."""
    for index, channel in enumerate(source.channels):
        key = normalize_name(channel.name)
        units = channel.find_units(_ML_S_PER_FLOW_UNIT)
        is_table_column = not channel.rate_hz
        if not units:
            if is_table_column and key == "flow":
                raise InputError(
                    f"{source.name}: the column {quote_text(channel.name)} must state its unit, "
                    "as in flow_ml_s"
                )
            continue
        if is_table_column:  # excludes other flows, such as oxygen_flow_l_min
            is_respiratory_flow = key.removesuffix(units[0]) in ("flow", "airflow")
        else:
            is_respiratory_flow = "flow" in key
        if is_respiratory_flow and channel.rate_hz == source.channels[co2.index].rate_hz:
            return FlowSelection(index, _ML_S_PER_FLOW_UNIT[units[0]])
    return None


def _format_label(index: int, channel: Channel) -> str:
    if not channel.name:
        return str(index + 1)
    return f"{index + 1} {quote_text(channel.name)}"


def _find_best_channels(channels: Sequence[Channel]) -> list[int]:
    """Return the indices of the channels that are equally most likely to be the CO2 waveform."""
    if len(channels) == 1 and not channels[0].name:
        return [0]
    ranks = {
        index: _rank_channel(channel)
        for index, channel in enumerate(channels)
        if classify_name(channel.name) != NameMatch.NONE
    }
    best_rank = min(ranks.values(), default=None)
    indices = [index for index, rank in ranks.items() if rank == best_rank]
    if _is_one_signal([channels[index] for index in indices]):
        return indices[:1]
    return indices


def _rank_channel(channel: Channel) -> tuple[bool, bool, NameMatch, float]:
    """Return a sort key that is lowest for the channel most likely to be the CO2 waveform."""
    rate_hz = channel.rate_hz or np.inf
    is_too_slow = rate_hz < MIN_RATE_HZ
    is_uncalibrated = bool(
        channel.find_units(NON_CO2_UNITS) and not channel.find_units(CO2_UNIT_BY_KEY)
    )
    return is_too_slow, is_uncalibrated, classify_name(channel.name), -rate_hz


def _is_one_signal(channels: Sequence[Channel]) -> bool:
    """Return whether `channels` hold one signal in different units, such as PCO2 and FCO2."""
    base_names = {remove_unit(channel.name).lstrip("pf") for channel in channels}
    units = set()
    for channel in channels:
        units.update(channel.find_units(CO2_UNIT_BY_KEY)[:1])
    return len(base_names) == 1 and len(units) == len(channels)


def _find_requested_channels(channels: Sequence[Channel], column: str) -> list[int]:
    """Return the indices that match `--column`: a number from 1, or a name."""
    if column.isdecimal():
        return [index for index in range(len(channels)) if str(index + 1) == column]
    # From the strictest comparison to the loosest.
    for get_key in (str.strip, normalize_name, remove_unit, _remove_device_prefix):
        key = get_key(column)
        indices = [index for index, channel in enumerate(channels) if get_key(channel.name) == key]
        if key and indices:
            return indices
    key = normalize_name(column)
    return [
        index
        for index, channel in enumerate(channels)
        if key in map(normalize_name, channel.aliases)
    ]


def _remove_device_prefix(name: str) -> str:
    """Return the normalized `name` without its device: `Primus/CO2` gives `co2`."""
    return normalize_name(name.rpartition("/")[2])


def _is_name_conclusive(selected: Channel, channels: Sequence[Channel], is_requested: bool) -> bool:
    """Return whether the name, or the user's choice, shows that `selected` is not a trend."""
    match = classify_name(selected.name)
    if is_requested:
        return match != NameMatch.TREND
    if match == NameMatch.EXACT:
        return sum(classify_name(channel.name) < NameMatch.TREND for channel in channels) == 1
    return match == NameMatch.WAVEFORM


def _parse_unit_option(unit_option: str | None) -> str | None:
    if unit_option is None:
        return None
    unit = CO2_UNIT_BY_KEY.get(normalize_name(unit_option))
    if unit is None:
        raise InputError(
            f"--unit is {quote_text(unit_option)}; expected one of {', '.join(MMHG_PER_UNIT)}"
        )
    return unit


def _find_co2_units(channel: Channel) -> list[str]:
    return sorted({CO2_UNIT_BY_KEY[key] for key in channel.find_units(CO2_UNIT_BY_KEY)})


def _determine_unit(
    channel: Channel, given_unit: str | None, is_requested: bool, location: str
) -> str:
    """Return the CO2 unit that the file or `--unit` states. Raise `InputError` on a conflict."""
    file_units = _find_co2_units(channel)
    if len(file_units) > 1:
        raise InputError(f"{location} is both in {file_units[0]} and in {file_units[1]}")
    if file_units:
        if given_unit not in (None, file_units[0]):
            raise InputError(f"{location} is in {file_units[0]}, but --unit says {given_unit}")
        return file_units[0]

    other_units = channel.find_units(NON_CO2_UNITS)
    if other_units and not (given_unit and is_requested):
        raise InputError(
            f"{location} is in {other_units[0]!r}, not a unit of CO2; give --gain and --unit "
            "to convert it, or --column and --unit if the file is wrong"
        )
    if given_unit is None:
        raise InputError(f"{location} does not name the unit of CO2; give --unit")
    return given_unit
