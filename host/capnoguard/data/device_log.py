"""Read a device's event log: JSON Lines, as `monitor` records it and `replay --json` prints it."""

import io
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from capnoguard.data.input_files import read_text_blocks
from capnoguard.errors import InputError
from capnoguard.versioned_json import check_version

LOG_FORMAT = "capnoguard-log"
LOG_VERSION = 2
MAX_LOG_BYTES = 1024 << 20
IDENTIFIER_PATTERN = re.compile(r"\w{1,40}", re.ASCII)


def read_log(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield (line number, event) for each event. Skip blank lines and a truncated last line."""
    line_number = 0
    for block in read_text_blocks(path, MAX_LOG_BYTES):
        for line in io.StringIO(block):
            line_number += 1
            if not line.strip() or _is_truncated(line):
                continue
            location = f"{path}, line {line_number}"
            event = _parse_event(line, location)
            if event["event"] == "recording":
                if event.get("format") != LOG_FORMAT:
                    raise InputError(f"{location}: not a {LOG_FORMAT} file")
                check_version(path, event.get("version"), LOG_VERSION)
            yield line_number, event


def is_finite_number(value: object) -> bool:
    """Return whether `value` is an int or a float, not a bool, within the range of a float."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return abs(value) <= sys.float_info.max


def _is_truncated(line: str) -> bool:
    """Return whether `line` opens an object, but has neither a closing brace nor a line ending."""
    return line.startswith("{") and not line.rstrip(" \t").endswith(("}", "\n"))


def _parse_event(line: str, location: str) -> dict[str, Any]:
    """Parse one line, and convert the event's name to lower case with underscores."""
    try:
        event = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{location}: not one JSON object per line ({error})") from error
    has_name = isinstance(event, dict) and isinstance(event.get("event"), str)
    if not has_name or not is_finite_number(event.get("t")):
        raise InputError(
            f'{location}: an event needs a name in "event" and a time in seconds in "t"'
        )
    name = re.sub(r"[ -]+", "_", event["event"].strip().lower())
    if not IDENTIFIER_PATTERN.fullmatch(name):
        raise InputError(
            f"{location}: {name!a:.60} is not the name of an event; "
            "expected 1 to 40 letters, digits or underscores"
        )
    event["event"] = name
    return event
