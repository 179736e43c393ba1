"""The messages that operate a virtual board. Each is a JSON object, identified by `control`."""

from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec

from capnoguard.errors import InputError

_MAX_LINE_LENGTH = 240  # of the firmware's console

ButtonName = Literal["main", "entry"]


class _Control(msgspec.Struct, tag_field="control", forbid_unknown_fields=True):
    pass


class PatientControl(_Control, tag="patient"):
    """Set every parameter of the live patient, and stop any scenario."""

    breathing: bool = True
    rate_bpm: Annotated[float, msgspec.Meta(ge=3, le=150)] = 14
    etco2_mmhg: Annotated[float, msgspec.Meta(ge=5, le=100)] = 38
    ripple_mmhg: Annotated[float, msgspec.Meta(ge=0, le=15)] = 0
    dilution_percent: Annotated[float, msgspec.Meta(ge=0, le=100)] = 0


class ButtonControl(_Control, tag="button"):
    name: ButtonName
    pressed: bool


class PowerControl(_Control, tag="power"):
    on: bool


class CrashControl(_Control, tag="crash"):
    """Restart the board as its watchdog does."""


class FaultControl(_Control, tag="fault"):
    """Inject the fault `kind` until the next such message. An empty `kind` is no fault."""

    kind: str


class ScenarioControl(_Control, tag="scenario"):
    """Play the scenario `name`. An empty `name` returns to the live patient."""

    name: str


class CommandControl(_Control, tag="command"):
    """Send one line to the firmware's console."""

    line: Annotated[str, msgspec.Meta(max_length=_MAX_LINE_LENGTH, pattern=r"\A[ -~]+\Z")]


Control = (
    PatientControl
    | ButtonControl
    | PowerControl
    | CrashControl
    | FaultControl
    | ScenarioControl
    | CommandControl
)


def parse_control(message: Mapping[str, object]) -> Control:
    """Convert a decoded JSON object to a control. Raise `InputError` if it is invalid."""
    try:
        return msgspec.convert(message, Control)
    except msgspec.ValidationError as error:
        raise InputError(f"invalid control: {error}") from error
