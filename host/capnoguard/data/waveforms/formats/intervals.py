"""Parse the sample interval that LabChart and AcqKnowledge state, such as `0.5 msec`."""

import math
import re

from capnoguard.data.tables.cells import normalize_name, quote_text
from capnoguard.data.waveforms.formats.table_time import SECONDS_PER_UNIT
from capnoguard.errors import InputError

_HZ_PER_UNIT = {"hz": 1.0, "khz": 1e3}
_QUANTITY_PATTERN = re.compile(r"(?P<number>\d*[.,]?\d+(?:[eE][+-]?\d+)?)\s*(?P<unit>\D+)")


def parse_interval_s(text: str, location: str) -> float:
    """Return the seconds per sample for an interval or a rate. `location` begins any error."""
    match = _QUANTITY_PATTERN.fullmatch(text.strip())
    if match:
        number = float(match["number"].replace(",", "."))
        # The micro sign of a Windows code page is decoded as the replacement character.
        unit = normalize_name(match["unit"].replace("\N{REPLACEMENT CHARACTER}", "u"))
        if 0 < number < math.inf and unit in SECONDS_PER_UNIT:
            return number * SECONDS_PER_UNIT[unit]
        if 0 < number < math.inf and unit in _HZ_PER_UNIT:
            return 1 / (number * _HZ_PER_UNIT[unit])
    raise InputError(
        f"{location}: the sample interval is {quote_text(text)}; expected a time such as 0.01 s"
    )
