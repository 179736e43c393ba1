"""An expected event of a scenario, validated so that a mistake cannot make it pass trivially."""

import functools
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from capno.core.timing import LOOP_PERIOD_MS
from capnoguard.errors import InputError
from capnoguard.paths import CORE_DIR
from capnoguard.protocol.event_fields import EVENT_FIELDS, FieldType, FirmwareLiteral
from capnoguard.protocol.events import Event

_TOKEN_PATTERN = re.compile(r"[a-z][a-z0-9_]*")
# Skips a docstring, or captures a string literal or the name of a command handler.
_SOURCE_STRING_PATTERN = re.compile(r'(?s)""".*?"""|"([^"\n]*)"|def _handle_(\w+)')
_ROUNDING_MARGIN = 1e-6
# The keys of an `expect` table that are not fields of the event.
ATTRIBUTE_KEYS = ("between_s", "count", "latency_s", "from_s")


@dataclass(frozen=True)
class Expectation:
    """An event that must occur `count` times within `between_s` and `latency_s`.

    Attributes:
        fields: The expected values of the event's fields. A pair of numbers is a closed range.
        between_s: The earliest and latest time on the rig's clock.
        count: The exact number of matching events, or None for at least one.
        latency_s: The minimum and maximum time from the true start of the event's condition.
        from_s: That start on the rig's clock, or None to derive it from the patient and faults.
    """

    fields: dict[str, Any]
    between_s: tuple[float, float] = (0, math.inf)
    count: int | None = None
    latency_s: tuple[float, float] | None = None
    from_s: float | None = None

    def __post_init__(self) -> None:
        earliest_s, latest_s = self.between_s
        window = f"between_s=[{earliest_s:g}, {latest_s:g}]"
        if not 0 <= earliest_s <= latest_s:
            raise InputError(f"{window} must be [earliest, latest], from 0")
        if self.count == 0 and not contains_cycle(earliest_s, latest_s + _ROUNDING_MARGIN):
            raise InputError(
                f"{window} contains no multiple of the {LOOP_PERIOD_MS} ms loop period, "
                "so count=0 could not fail"
            )
        if self.count is not None and self.count < 0:
            raise InputError(f"count={self.count} must not be negative")
        self._validate_latency()
        validate_choice("event", self.fields.get("event"), EVENT_FIELDS)
        field_types: dict[str, FieldType] = {"event": str, "t": float} | EVENT_FIELDS[self.event]
        for key, value in self.fields.items():
            validate_choice("key", key, [*field_types, *ATTRIBUTE_KEYS])
            _validate_field(key, value, field_types[key])

    def _validate_latency(self) -> None:
        if self.from_s is not None and not 0 <= self.from_s < math.inf:
            raise InputError(f"from_s={self.from_s:g} must be 0 or more")
        if self.latency_s is None:
            if self.from_s is not None:
                raise InputError(f"from_s={self.from_s:g} needs latency_s")
            return
        minimum_s, maximum_s = self.latency_s
        limits = f"latency_s=[{minimum_s:g}, {maximum_s:g}]"
        if not 0 <= minimum_s <= maximum_s < math.inf:
            raise InputError(f"{limits} must be a finite [minimum, maximum], from 0")
        if self.count == 0:
            raise InputError(f"{limits} measures an event, so count=0 must use between_s instead")

    @property
    def event(self) -> str:
        return self.fields["event"]

    @property
    def requires_alarm(self) -> bool:
        """Whether this expects an `alarm` event to occur, rather than to be absent."""
        return self.event == "alarm" and self.count != 0

    def format_fields(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.fields.items())

    def __str__(self) -> str:
        text = self.format_fields()
        earliest_s, latest_s = self.between_s
        if earliest_s > 0 or latest_s < math.inf:
            text += f" between {earliest_s:g} and {latest_s:g} s"
        if self.latency_s:
            text += f" with a latency of {self.latency_s[0]:g} to {self.latency_s[1]:g} s"
        return text

    def is_in_window(self, time_s: float) -> bool:
        earliest_s, latest_s = self.between_s
        return earliest_s <= time_s <= latest_s

    def matches_fields(self, event: Event) -> bool:
        return all(_matches_value(event.get(key), value) for key, value in self.fields.items())

    def validate_spelling(self, extra_text: str) -> None:
        """Reject `count=0` for text that is in neither the firmware's source nor `extra_text`.

        A misspelled value makes any other expectation fail, but this one would always pass.
        """
        if self.count != 0:
            return
        for key, value in self.fields.items():
            if EVENT_FIELDS[self.event].get(key) is not FirmwareLiteral:
                continue
            if not _split_tokens(value) <= _read_firmware_tokens() | _split_tokens(extra_text):
                raise InputError(
                    f"the device never reports {key}={value!r}, so count=0 could not fail"
                )


def validate_choice(name: str, value: Any, choices: Iterable[str]) -> None:
    """Raise `InputError` unless `value` is in `choices`. `name` describes it in the message."""
    choices = list(choices)
    if value not in choices:
        raise InputError(f"unknown {name} {value!r}; use one of {', '.join(choices)}")


def contains_cycle(start_s: float, stop_s: float) -> bool:
    """Return whether a loop cycle starts in the half-open interval [`start_s`, `stop_s`)."""
    if not start_s < math.inf:
        return False
    first_cycle = math.ceil(start_s * 1000 / LOOP_PERIOD_MS - _ROUNDING_MARGIN)
    return first_cycle * LOOP_PERIOD_MS / 1000 < stop_s


def _matches_value(actual: Any, expected: Any) -> bool:
    if _is_range(expected):
        return _is_number(actual) and expected[0] <= actual <= expected[1]
    return actual == expected


def _validate_field(key: str, value: Any, field_type: FieldType) -> None:
    if isinstance(field_type, tuple):
        validate_choice(key, value, field_type)
    elif field_type is list:
        raise InputError(
            f"{key} is a list, which a scenario cannot match; inspect the events in pytest"
        )
    elif field_type is float:
        is_ordered_range = _is_range(value) and value[0] <= value[1]
        if not (is_ordered_range or _is_number(value)):
            raise InputError(f"{key}={value!r} must be a number or [minimum, maximum]")
    elif field_type is bool:
        if not isinstance(value, bool):
            raise InputError(f"{key}={value!r} must be true or false")
    elif not isinstance(value, str):
        raise InputError(f"{key}={value!r} must be a string")


def _split_tokens(text: str) -> set[str]:
    return set(_TOKEN_PATTERN.findall(text.lower()))


@functools.cache
def _read_firmware_tokens() -> frozenset[str]:
    """Return the words in the firmware's string literals, and its command names."""
    tokens: set[str] = set()
    for path in CORE_DIR.rglob("*.py"):
        for literal, command in _SOURCE_STRING_PATTERN.findall(path.read_text(encoding="utf-8")):
            tokens |= _split_tokens(literal or command)
    return frozenset(tokens)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and not math.isnan(value)


def _is_range(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and all(map(_is_number, value))
