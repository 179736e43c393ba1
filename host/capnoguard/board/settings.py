"""Validate the settings given to `flash`, and save them in a package or on a running board."""

from collections.abc import Mapping
from pathlib import Path

from capno.console.fields import parse_fields
from capno.settings import FIELDS, Settings, serialize_settings
from capnoguard.board.sensor_file import get_setting_name
from capnoguard.errors import InputError
from capnoguard.protocol.client import ConsolePort

_ALARM_LIMIT_PREFIXES = ("etco2_", "rate_")
_SAVE_TIMEOUT_S = 20


def format_set_arguments(sensor: str | Path | None, settings: Mapping[str, object]) -> list[str]:
    """Return `settings` and `sensor` as `KEY=VALUE` arguments for the console's `set` command."""
    if "sensor" in settings:
        raise InputError(f"--set sensor={settings['sensor']}: select the sensor with --sensor")
    values = dict(settings)
    if sensor:
        values["sensor"] = get_setting_name(sensor)
    return [f"{key}={value}".lower() for key, value in values.items()]


def build_settings_file(set_arguments: list[str], stored_file: bytes | None = None) -> bytes:
    """Return the file that the device would save after `set` with `set_arguments`.

    The other settings come from `stored_file`, or are the defaults. Raise `InputError` if the
    firmware's parser rejects an argument.
    """
    settings = Settings()
    if stored_file:
        settings.load(stored_file)
    try:
        settings.update(parse_fields(set_arguments, FIELDS))
    except ValueError as error:
        raise InputError(f"--set: {error}") from error
    return serialize_settings(settings.get_values())


def save_settings(console: ConsolePort, set_arguments: list[str]) -> None:
    """Apply and save settings on a running device. Raise `InputError` on failure."""
    # All settings do not fit one console line. The alarm limits must share a line, because each
    # low limit is validated against its high limit.
    limits = [item for item in set_arguments if item.startswith(_ALARM_LIMIT_PREFIXES)]
    others = [item for item in set_arguments if item not in limits]
    for arguments in (limits, others):
        if arguments:
            console.run_command(" ".join(["set", *arguments]))
    console.send("save")
    if not console.wait_for_event(lambda event: event["event"] == "saved", _SAVE_TIMEOUT_S):
        raise InputError(f"{console.port}: no `saved` event within {_SAVE_TIMEOUT_S} s")
