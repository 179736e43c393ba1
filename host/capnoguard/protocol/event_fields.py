"""Every event that a scenario may expect, with the types of its fields.

Scenarios are validated against this table, because a misspelt field would match no event.
"""

from collections.abc import Mapping
from typing import Any

from capno.console.commands import PATIENT_FIELDS
from capno.console.dosing import DOSE_FIELDS
from capno.console.names import ALARM_NAMES
from capno.core import outputs
from capno.settings import FIELDS as SETTINGS_FIELDS


class FirmwareLiteral:
    """The type of a string that is a literal in the firmware's source, such as a cause."""


# float, bool, list, FirmwareLiteral, str for any string, or a tuple of the possible strings.
FieldType = type | tuple[str, ...]

ALARMS = tuple(name.decode() for name in ALARM_NAMES)
PRIORITIES = ("low", "medium", "high")
OUTPUTS = {
    "red": outputs.RED,
    "yellow": outputs.YELLOW,
    "cyan": outputs.CYAN,
    "sound": outputs.SOUND,
}


def _declare_fields(field_type: FieldType, names: str) -> dict[str, FieldType]:
    """Return `field_type` for each of the space-separated `names`."""
    return dict.fromkeys(names.split(), field_type)


def _convert_field_table(table: Mapping[str, tuple[Any, ...]]) -> dict[str, FieldType]:
    """Return the type of each field in one of the firmware's field tables."""
    return {name: field if isinstance(field[0], str) else float for name, field in table.items()}


_STATE: dict[str, FieldType] = {"state": ("warming_up", "waiting", "monitoring", "standby")}
_IDENTITY: dict[str, FieldType] = {
    "protocol": float,
    "build": str,
    "self_test": ("passed", "failed"),
}
_ADVISORY: dict[str, FieldType] = {"simulated": bool, "withheld": FirmwareLiteral, "needs": str}

EVENT_FIELDS: dict[str, dict[str, FieldType]] = {
    "alarm": {"name": ALARMS, "active": bool, "priority": PRIORITIES, "cause": FirmwareLiteral},
    "audio_pause": {"active": bool},
    "boot": _IDENTITY | {"unplanned": bool},
    "state": _STATE,
    "breath": _declare_fields(
        float, "onset_s etco2_mmhg inspired_mmhg rate_bpm inspiratory_s expiratory_s"
    )
    | _declare_fields(float, "phase2_mmhg_s phase3_mmhg_s intercept_s intercept_mmhg"),
    "prediction": {
        "probability": float,
        "model": ("full", "capnogram"),
        "simulated": bool,
        "inputs": list,
    },
    "wave": {"index": float, "period_ms": float, "co2_mmhg": list},
    "dropped": {"lines": float},
    # Replies to commands.
    "ack": {"command": FirmwareLiteral},
    "error": {"command": FirmwareLiteral, "reason": str},
    "status": _IDENTITY
    | _STATE
    | _declare_fields(
        float, "uptime_s apnea_s etco2_mmhg rate_bpm probability paused_s lost_samples"
    )
    | _declare_fields(bool, "unconfirmed patient_attached simulated streaming")
    | {"alarms": list},
    "patient": _convert_field_table(PATIENT_FIELDS),
    "dose": _convert_field_table(DOSE_FIELDS),
    "withdrawn": {"id": float},
    "new_patient": {},
    "settings": _convert_field_table(SETTINGS_FIELDS),
    "saved": {},
    "log": _declare_fields(float, "at_s value")
    | _declare_fields(FirmwareLiteral, "what detail cause"),
    "log_end": {"overwritten": float},
    "command": {"line": str},
    "models": {},
    "pattern": {"pattern": FirmwareLiteral, "ago_s": float},
    # From advisors.
    "paco2": _ADVISORY | {"paco2_mmhg": float},
    "blood_gas": _ADVISORY
    | {"method": ("pairwise", "dead_space")}
    | _declare_fields(float, "gas_age_min ph ph_low ph_high pco2_mmhg pco2_low_mmhg pco2_high_mmhg")
    | _declare_fields(str, "top1 top2 top3"),
    "hypoxemia": _ADVISORY | {"probability": float, "high_risk": bool, "points": float},
    # Observed by the rig, and not sent by the device.
    "output": {"name": tuple(OUTPUTS), "active": bool},
    "screen": _declare_fields(FirmwareLiteral, "headline detail choice")
    | _declare_fields(float, "etco2_mmhg rate_bpm apnea_s risk_percent"),
}
