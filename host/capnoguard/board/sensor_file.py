"""Load sensor decoders on the host.

A `sensor` argument is the name of a built-in decoder, or the path of a plugin. The device's name
for a plugin is `custom`.
"""

import ast
import sys
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from capno.sensors import open_sensor
from capno.sensors.sensor import Sensor
from capno.settings import CUSTOM, FIELDS, SENSORS, Settings
from capnoguard.board.user_code import load_module, read_source
from capnoguard.errors import InputError

if TYPE_CHECKING:
    from capno.sensors import SensorDriver

_DEVICE_MODULES = ("capno", "array", "binascii", "math", "micropython", "struct")
# For each class constant of a plugin: the allowed values, and their description.
_PLUGIN_CONSTANTS = {
    "PERIOD_MS": ((10, 25, 50), "10, 25 or 50"),  # an integer number of samples per loop cycle
    "BAUD": (range(1200, 921_601), "an integer from 1200 to 921600"),
    "WARM_UP_LIMIT_MS": (range(1000, 600_001), "an integer from 1000 to 600000"),
}


class DecoderConstants(NamedTuple):
    """A decoder's line speed and sample period, named as in a plugin class."""

    BAUD: int
    PERIOD_MS: int


def get_setting_name(sensor: str | Path) -> str:
    """Return the value of the device's `sensor` setting that selects `sensor`."""
    if sensor in SENSORS:
        return str(sensor)
    if Path(sensor).suffix != ".py":
        raise InputError(
            f"unknown sensor {str(sensor)!r}; "
            f"use one of {', '.join(SENSORS)}, or a decoder's .py file"
        )
    return CUSTOM


def load_decoder(sensor: str | Path) -> DecoderConstants:
    """Return the constants of `sensor`'s decoder.

    A plugin is validated, and becomes the `custom` sensor of any firmware in this process.
    """
    if get_setting_name(sensor) != CUSTOM:
        driver = open_sensor(_build_settings(sensor))
        return DecoderConstants(driver.baud, driver.link.period_ms)
    module = load_module(Path(sensor))
    _validate_plugin_class(sensor, getattr(module, "Decoder", None))
    sys.modules[f"capno.sensors.{CUSTOM}"] = module
    return DecoderConstants(module.Decoder.BAUD, module.Decoder.PERIOD_MS)


def open_driver(sensor: str | Path, pressure_mmhg: int) -> "SensorDriver":
    """Create the driver of `sensor` as the firmware does, for use without a firmware."""
    load_decoder(sensor)
    settings = _build_settings(sensor)
    settings.pressure_mmhg = pressure_mmhg
    return open_sensor(settings)


def get_decoder_sources(sensor: str | Path | None) -> dict[str, str]:
    """Return the source that a plugin adds to the firmware, by device path; otherwise nothing."""
    if sensor is None or get_setting_name(sensor) != CUSTOM:
        return {}
    load_decoder(sensor)
    source = read_source(Path(sensor))
    _validate_imports(sensor, source)
    return {f"capno/sensors/{CUSTOM}.py": source}


def _build_settings(sensor: str | Path) -> Settings:
    settings = Settings()
    settings.sensor = FIELDS["sensor"].index(get_setting_name(sensor))
    return settings


def _validate_imports(path: str | Path, source: str) -> None:
    """Raise InputError if `source` imports, at module level, a module that a board lacks."""
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom):
            module_names = [node.module or "."]
        elif isinstance(node, ast.Import):
            module_names = [alias.name for alias in node.names]
        else:
            continue
        for module_name in module_names:
            if module_name.partition(".")[0] not in _DEVICE_MODULES:
                raise InputError(
                    f"{path}: line {node.lineno}: a board has no {module_name} module; "
                    f"import only {', '.join(_DEVICE_MODULES)}"
                )


def _validate_plugin_class(path: str | Path, decoder_class: object) -> None:
    if not (isinstance(decoder_class, type) and issubclass(decoder_class, Sensor)):
        raise InputError(
            f"{path}: must define `class Decoder(Sensor)`; `capnoguard example sensor` writes one"
        )
    for name, (allowed_values, description) in _PLUGIN_CONSTANTS.items():
        value = getattr(decoder_class, name)
        if type(value) is not int or value not in allowed_values:
            raise InputError(f"{path}: {name} is {value!r}, but must be {description}")
