"""Alarm and sensor settings: their ranges, and the format of their file."""

from capno.compat import TYPE_CHECKING, const
from capno.console.fields import format_field, parse_fields
from capno.core.codes import CAUSE_NONE, CAUSE_SETTINGS_CORRUPT, CAUSE_SETTINGS_NEWER_VERSION
from capno.core.settings import AlarmSettings

if TYPE_CHECKING:
    from capno.console.fields import Field

SETTINGS_FILE = "capnoguard.settings"
_FORMAT_NAME = "capnoguard-settings"
_FORMAT_VERSION = const(1)

SENSORS = ("capnostat", "masimo", "sprintir", "capnostream")
CUSTOM = "custom"  # the decoder that `flash --sensor FILE.py` adds

FIELDS: "dict[str, Field]" = {
    "policy": ("smart", "gate", "fixed"),  # in the order of the POLICY_ codes
    "gate_probability": (0, 1000, 3),
    "fixed_s": (10, 30, 0),
    "apnea_s": (10, 30, 0),
    "etco2_low_mmhg": (0, 60, 0),
    "etco2_high_mmhg": (20, 120, 0),
    "rate_low_bpm": (0, 40, 0),
    "rate_high_bpm": (10, 120, 0),
    "inspired_high_mmhg": (2, 40, 0),
    "limit_delay_s": (2, 60, 0),
    "pause_s": (10, 120, 0),
    "sensor": SENSORS + (CUSTOM,),
    "pressure_mmhg": (400, 850, 0),
    "oxygen_percent": (0, 100, 0),
}
SENSOR_FIELDS = ("sensor", "pressure_mmhg", "oxygen_percent")
_LIMIT_PAIRS = (("etco2_low_mmhg", "etco2_high_mmhg"), ("rate_low_bpm", "rate_high_bpm"))


class Settings(AlarmSettings):
    """Has an attribute for each key of FIELDS."""

    def __init__(self) -> None:
        super().__init__()
        self.sensor = 0
        self.pressure_mmhg = 760
        self.oxygen_percent = 16

    def get_values(self) -> dict[str, int]:
        return {key: getattr(self, key) for key in FIELDS}

    def update(self, changes: dict[str, int]) -> None:
        """Apply all of `changes`, or raise ValueError and apply none."""
        values = self.get_values()
        values.update(changes)
        for low_key, high_key in _LIMIT_PAIRS:
            if values[low_key] >= values[high_key]:
                limits = (low_key, values[low_key], high_key, values[high_key])
                raise ValueError("%s=%d must be below %s=%d" % limits)
        for key in changes:
            setattr(self, key, changes[key])

    def load(self, contents: bytes | None) -> int:
        """Apply the `contents` of a settings file, if there is one, and return CAUSE_NONE.

        If the file is corrupt or of a newer version, change nothing and return that cause.
        """
        if contents is None:
            return CAUSE_NONE
        try:
            text, _, checksum = contents.decode().rstrip().rpartition(" ")
            tokens = text.split()
            if checksum != _compute_checksum(text) or tokens[0] != _FORMAT_NAME:
                return CAUSE_SETTINGS_CORRUPT
            if int(tokens[1]) > _FORMAT_VERSION:
                return CAUSE_SETTINGS_NEWER_VERSION
            self.update(parse_fields(tokens[2:], FIELDS))
        except (ValueError, IndexError):
            return CAUSE_SETTINGS_CORRUPT
        return CAUSE_NONE


def serialize_settings(values: dict[str, int]) -> bytes:
    """Return the contents of a settings file that holds `values`."""
    tokens = [_FORMAT_NAME, str(_FORMAT_VERSION)]
    for key in sorted(values):
        tokens.append(key + "=" + format_field(values[key], FIELDS[key]))
    text = " ".join(tokens)
    return ("%s %s\n" % (text, _compute_checksum(text))).encode()


def _compute_checksum(text: str) -> str:
    # Not every MicroPython build has binascii.crc32.
    checksum = 1
    for byte in text.encode():
        checksum = (checksum * 257 + byte) % 4000037
    return str(checksum)
