"""The names and units that identify a CO2 channel, in the form that `normalize_name` returns."""

import re
from enum import IntEnum

from capnoguard.data.tables.cells import normalize_name, split_name

# Percent and ppm are fractions of 760 mmHg.
MMHG_PER_UNIT = {"mmHg": 1.0, "kPa": 7.50062, "percent": 7.6, "ppm": 7.6e-4}
CO2_UNIT_BY_KEY = {
    **{normalize_name(unit): unit for unit in MMHG_PER_UNIT},
    "torr": "mmHg",
    "pct": "percent",
}
NON_CO2_UNITS = ("v", "mv", "uv", "volt", "volts", "cmh2o", "hpa", "mbar", "counts")

_CO2_NAMES = {"co2", "pco2", "fco2", "feco2"}
_CO2_NAMES |= {"cap", "capno", "capnogram", "capnograph", "capnography"}
_END_TIDAL_NAMES = {"etco2", "petco2", "fetco2"}
_WAVEFORM_WORDS = {"wave", "waveform", "wav"}
_TREND_WORDS = {"et", "tidal", "fi", "insp", "inspired", "rr", "rate", "trend", "tc", "mean"}
_BIOPAC_MODULE_PATTERN = re.compile("CO2100C", re.IGNORECASE)  # its default channel name
_UNIT_PATTERN = re.compile("|".join([*CO2_UNIT_BY_KEY, "vol"]))


class NameMatch(IntEnum):
    """How strongly a name indicates the CO2 waveform. A lower value is a better match."""

    WAVEFORM = 0  # CO2 Wave
    EXACT = 1  # CO2
    PARTIAL = 2  # Resp CO2
    TREND = 3  # EtCO2, which is one value per breath
    NONE = 4  # Pleth


def classify_name(name: str) -> NameMatch:
    """Return how strongly the channel name `name` indicates the CO2 waveform."""
    base_name = remove_unit(name)
    words = {*split_name(_BIOPAC_MODULE_PATTERN.sub(" co2 ", name)), base_name}
    if not words & (_CO2_NAMES | _END_TIDAL_NAMES):
        return NameMatch.NONE
    if words & _WAVEFORM_WORDS:
        return NameMatch.WAVEFORM
    if words & (_TREND_WORDS | _END_TIDAL_NAMES):
        return NameMatch.TREND
    if base_name in _CO2_NAMES:
        return NameMatch.EXACT
    return NameMatch.PARTIAL


def remove_unit(name: str) -> str:
    """Return the normalized `name` without its CO2 unit: `CO2 (vol%)` gives `co2`."""
    return _UNIT_PATTERN.sub("", normalize_name(name))
