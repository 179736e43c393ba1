"""Collect the firmware's codes, names and ranges for the templates, so that none is retyped."""

import importlib
import inspect
from typing import Any, NamedTuple

from capno import settings, storage
from capno.console import commands, names
from capno.console.dosing import DOSE_FIELDS
from capno.core import codes, outputs, timing
from capno.core.sensors import link
from capno.scoring.drugs import DRUG_NAMES
from capnoguard.codegen.runtime.library import status

_UNIT_PREFIXES = ("", "tenths of ", "hundredths of ", "thousandths of ")  # by number of decimals


class FieldRange(NamedTuple):
    name: str
    minimum: int
    maximum: int
    description: str


class SensorDescription(NamedTuple):
    name: str
    code: int
    module_name: str
    class_name: str
    parameters: list[str]  # of the decoder's constructor
    baud: int
    zero_command: tuple[int, ...]


def describe_sensors() -> list[SensorDescription]:
    sensors = []
    for code, name in enumerate(settings.SENSORS):
        module = importlib.import_module(f"capno.core.sensors.{name}")
        class_name = f"{name.capitalize()}Decoder"
        parameters = list(inspect.signature(getattr(module, class_name)).parameters)
        zero_command = getattr(module, "ZERO_COMMAND", ())
        sensors.append(
            SensorDescription(
                name, code, module.__name__, class_name, parameters, module.BAUD, zero_command
            )
        )
    return sensors


def collect_firmware_tables() -> dict[str, Any]:
    """Return the template variables that do not depend on the models."""
    cause_codes = {name: code for name, code in vars(codes).items() if name.startswith("CAUSE_")}
    cause_names = sorted(cause_codes, key=cause_codes.__getitem__)
    return {
        "codes": vars(codes) | vars(outputs) | vars(timing) | vars(link) | vars(status),
        "alarm_names": _decode_names(names.ALARM_NAMES),
        "priority_names": _decode_names(names.PRIORITY_NAMES),
        "state_names": _decode_names(names.STATE_NAMES),
        "pattern_names": _decode_names(names.PATTERN_NAMES),
        "cause_names": [name.removeprefix("CAUSE_") for name in cause_names],
        "policy_names": settings.FIELDS["policy"],
        "settings": [
            _describe_field(key, field)
            for key, field in settings.FIELDS.items()
            if key not in settings.SENSOR_FIELDS
        ],
        "default_settings": settings.Settings(),
        "limit_pairs": settings._LIMIT_PAIRS,
        "details": [
            _describe_field(commands._PATIENT_ATTRIBUTES.get(key, key), field)
            for key, field in commands.PATIENT_FIELDS.items()
        ],
        "drugs": [_describe_drug(name) for name in DRUG_NAMES],
        "sensors": describe_sensors(),
        "limits": {
            "MAX_DOSE_ID": DOSE_FIELDS["id"][1],
            "MAX_DOSE_AGO_S": DOSE_FIELDS["ago_s"][1],
            "MIN_PRESSURE_MMHG": settings.FIELDS["pressure_mmhg"][0],
            "MAX_PRESSURE_MMHG": settings.FIELDS["pressure_mmhg"][1],
            "MAX_OXYGEN_PERCENT": settings.FIELDS["oxygen_percent"][1],
            "MIN_REFERENCE_CMMHG": storage._MIN_REFERENCE_CMMHG,
            "MAX_REFERENCE_CMMHG": storage._MAX_REFERENCE_CMMHG,
            "DEFAULT_REFERENCE_CMMHG": storage._DEFAULT_REFERENCE_CMMHG,
            "MIN_ZERO_GAP_S": commands._MIN_ZERO_GAP_S,
        },
    }


def _decode_names(table: tuple[bytes, ...]) -> list[str]:
    return [name.decode() for name in table]


def _describe_field(name: str, field: tuple[Any, ...]) -> FieldRange:
    """Convert an entry of a field table, whose format `capno.console.fields` defines."""
    if isinstance(field[0], str):
        choices = ", ".join(f"{index} {choice}" for index, choice in enumerate(field))
        return FieldRange(name, 0, len(field) - 1, choices)
    minimum, maximum, decimals = field
    description = f"{minimum} to {maximum}"
    if decimals:
        description += f", in {_UNIT_PREFIXES[decimals].removesuffix(' of ')}"
    return FieldRange(name, minimum, maximum, description)


def _describe_drug(name: str) -> FieldRange:
    """Move the unit from the name to the description, because an amount is a scaled integer."""
    _, maximum, decimals = DOSE_FIELDS[name]
    drug, _, unit = name.rpartition("_")
    return FieldRange(drug, 0, maximum, f"0 to {maximum} {_UNIT_PREFIXES[decimals]}{unit}")
