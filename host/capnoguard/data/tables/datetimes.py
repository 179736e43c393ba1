"""Parse dates, clock times and durations. An invalid cell raises `ValueError` with the cause."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache

import dateutil.parser

# dateutil is slow. So the seconds are split off, and the rest, which repeats, is parsed once.
TIMESTAMP_PATTERN = re.compile(
    r"""
    ['[]*
    (?P<date> [^:]{0,30}? [ T_] )?
    (?P<minute>
        (?(date)(?!)) \d{1,4} (?= :\d\d? (?:[.,]\d+)? []']* $ )  # MM of a bare MM:SS
        | \d{1,4} : [0-5]?\d                                     # HH:MM
    )
    (?: : (?P<seconds> [0-6]?\d ) (?: (?: [.,] | :(?=\d{3}) ) (?P<fraction> \d+ ) )? )?
    (?P<am_pm> \s? [AaPp] \.? [Mm] \.? )?
    (?P<zone> \s? (?: Z | UTC | GMT | [+-]\d\d (?: :?\d\d )? ) )?
    (?P<trailing_date> [ ] \d+/\d+/\d+ )?
    []']*
    """,
    re.VERBOSE,
)
_DURATION_PATTERN = re.compile(r"(?:(?P<days>\d+) days?,? )?(?:(?P<hours>\d+):)?(?P<minutes>\d+)")
# A date that begins with the day and the month, in either order.
_DAY_MONTH_PATTERN = re.compile(
    r"(?<![\d./-])(?P<first>\d{1,2})(?P<separator>[./-])(?P<second>\d{1,2})(?P=separator)\d\d"
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_OTHER_DEFAULT_DATE = datetime(1971, 3, 3, tzinfo=UTC)  # another year, month and day than _EPOCH
_MINUTE_S = 60
_HOUR_S = 3600
_DAY_S = 86400
_YEAR_S = 365 * _DAY_S
# A clock without hours, or at the end of summer time; a 12-hour clock; a 24-hour clock.
_CLOCK_WRAP_PERIODS_S = (_HOUR_S, 12 * _HOUR_S, _DAY_S)
_INVALID_DATETIME = "is not a date and time such as 2024-01-31 14:05"


class ElapsedTimeParser:
    """Converts consecutive timestamps to seconds since the start of the first one's minute."""

    def __init__(self) -> None:
        self._minute_text = ""  # the previous timestamp, without its seconds
        self._minute_s = 0.0

    def parse_seconds(self, cell: str) -> float:
        """Parse the next timestamp, continuing across midnight and other clock wraparounds."""
        match = TIMESTAMP_PATTERN.fullmatch(cell)
        if not match:
            raise ValueError("is not a time such as 0:01:30.25 or 2024-01-31 14:05")
        date, minute, seconds, fraction, am_pm, zone, trailing_date = match.groups("")
        minute_text = date + minute + am_pm + zone + trailing_date
        if minute_text != self._minute_text:
            self._minute_s += _measure_step_s(self._minute_text or minute_text, minute_text)
            self._minute_text = minute_text
        return self._minute_s + float(f"0{seconds}.{fraction}")


class DatetimeParser:
    """Converts the cells of one column to seconds since 1970. A time without a zone is UTC."""

    def __init__(self, cells: Iterable[str]) -> None:
        """Infer from all the column's `cells` whether the day or the month comes first."""
        self._is_day_first = False
        self._is_month_first = False
        for cell in cells:
            match = _DAY_MONTH_PATTERN.search(cell)
            if match:
                self._is_day_first |= match["separator"] == "." or int(match["first"]) > 12
                self._is_month_first |= int(match["second"]) > 12
        self._has_zones: bool | None = None

    def parse_seconds(self, cell: str) -> float:
        """Parse a complete date with an optional time of day."""
        if self._is_day_first == self._is_month_first and _DAY_MONTH_PATTERN.search(cell):
            raise ValueError("could have its day or its month first: write it as YYYY-MM-DD HH:MM")
        match = TIMESTAMP_PATTERN.fullmatch(cell if ":" in cell else f"{cell} 0:00")
        if not match:
            raise ValueError(_INVALID_DATETIME)
        date, minute, seconds, fraction, am_pm, zone, trailing_date = match.groups("")
        if self._has_zones is None:
            self._has_zones = bool(zone)
        if self._has_zones != bool(zone):
            raise ValueError("mixes times with and without a time zone")

        date_s = self._parse_date_s(date + trailing_date)
        time_of_day_s = _parse_text_s(minute + am_pm, False) + float(f"0{seconds}.{fraction}")
        if time_of_day_s > _DAY_S:
            raise ValueError(_INVALID_DATETIME)
        zone_offset_s = _parse_text_s(f"0:00{zone}", False)
        return date_s + time_of_day_s + zone_offset_s

    def _parse_date_s(self, text: str) -> float:
        date_s = _parse_text_s(text, self._is_day_first)
        # dateutil fills in missing fields from a default. A complete date does not depend on it.
        is_complete = date_s == _parse_text_s(text, self._is_day_first, _OTHER_DEFAULT_DATE)
        is_midnight = date_s % _DAY_S == 0
        has_four_digit_year = re.search(r"\d{4}", text)
        if not (is_complete and is_midnight and has_four_digit_year):
            raise ValueError(_INVALID_DATETIME)
        return date_s


def _measure_step_s(previous: str, current: str) -> float:
    """Return the seconds between two timestamps that have been truncated to the minute.

    A date such as 05/01 is read in whichever order gives the shorter step.
    """
    previous_s = _parse_text_s(previous, True)
    current_s = _parse_text_s(current, True)
    month_first_step_s = _parse_text_s(current, False) - _parse_text_s(previous, False)
    step_s = min(current_s - previous_s, month_first_step_s, key=abs)
    if _MINUTE_S - step_s in _CLOCK_WRAP_PERIODS_S:
        return _MINUTE_S
    lacks_date = min(previous_s, current_s) < _DAY_S
    if lacks_date and not -12 * _HOUR_S < step_s < _YEAR_S:
        return step_s % _DAY_S  # midnight has passed, or only one of the two has a date
    return step_s


@lru_cache(maxsize=1 << 14)
def _parse_text_s(text: str, day_first: bool, default: datetime = _EPOCH) -> float:
    """Return seconds since 1970 for a date and time, or for a duration after `default`."""
    duration = _DURATION_PATTERN.fullmatch(text)
    if duration:
        days, hours, minutes = map(int, duration.groups("0"))
        return default.timestamp() + days * _DAY_S + hours * _HOUR_S + minutes * _MINUTE_S
    if not _DAY_MONTH_PATTERN.search(text):
        day_first = False  # dateutil would otherwise swap the day and month of an ISO date
    spaced_text = re.sub(r"_|(?<!:\d\d),", " ", text)
    try:
        return dateutil.parser.parse(spaced_text, default=default, dayfirst=day_first).timestamp()
    except (ValueError, OverflowError) as error:
        raise ValueError(_INVALID_DATETIME) from error
