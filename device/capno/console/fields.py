"""Parse and format `key=value` arguments, for console commands and the settings file.

A field table maps each key either to `(minimum, maximum, decimals)`, with the limits in units of
the last decimal, or to a tuple of choices. A number is held as an integer in those units, and a
choice as its index.
"""

from capno.compat import TYPE_CHECKING, const

if TYPE_CHECKING:
    from typing import Any

    from capno.console.events import EventWriter

    Field = tuple[Any, ...]

NO_YES = ("no", "yes")
_MAX_DIGITS = const(9)  # before the decimal point


def parse_fields(arguments: list[str], table: "dict[str, Field]") -> dict[str, int]:
    """Return the value of each argument by key. Raise ValueError for an invalid argument."""
    values = {}
    for argument in arguments:
        key, _, text = argument.partition("=")
        if key not in table:
            raise ValueError("unknown field " + key + "; use " + ", ".join(sorted(table)))
        if key in values:
            raise ValueError(key + " is given twice")
        values[key] = _parse_value(key, text, table[key])
    return values


def format_field(value: int, field: "Field") -> str:
    """Return `value` as `parse_fields` reads it."""
    if isinstance(field[0], str):
        return field[value]
    decimals = field[2]
    if decimals == 0:
        return str(value)
    sign = "-" if value < 0 else ""
    integer_part, fraction = divmod(abs(value), 10**decimals)
    return "%s%d.%0*d" % (sign, integer_part, decimals, fraction)


def write_field(events: "EventWriter", key: str, value: int | None, field: "Field") -> None:
    """Write `value` to the current event as a choice or a number, or as null if it is None."""
    if isinstance(field[0], str):
        events.write_text(key.encode(), None if value is None else field[value].encode())
    else:
        events.write_number(key.encode(), value, field[2])


def _parse_value(key: str, text: str, field: "Field") -> int:
    if isinstance(field[0], str):
        if text in field:
            return field.index(text)
        expected = "one of " + ", ".join(field)
    else:
        minimum, maximum, decimals = field
        value = _parse_decimal(text, decimals)
        if value is not None and minimum <= value <= maximum:
            return value
        limits = (format_field(minimum, field), format_field(maximum, field))
        expected = "a number from %s to %s" % limits
    raise ValueError("%s must be %s, got '%s'" % (key, expected, text))


def _parse_decimal(text: str, decimals: int) -> int | None:
    """Return `text` rounded to units of the last of `decimals`, or None if it is invalid."""
    if decimals == 0 and text.isdigit() and len(text) <= _MAX_DIGITS:
        return int(text)  # the common case avoids the strings below, which are slow to create
    is_negative = text.startswith("-")
    if is_negative:
        text = text[1:]
    integer_part, _, fraction = text.partition(".")
    digits = integer_part + fraction
    if not digits.isdigit() or len(integer_part) > _MAX_DIGITS:
        return None
    padded_fraction = fraction + "0" * (decimals + 1)
    value = (int(integer_part + padded_fraction[: decimals + 1]) + 5) // 10
    if value == 0 and digits.strip("0"):
        return None  # a small amount, such as a dose in the wrong unit, must not round to zero
    return -value if is_negative else value
