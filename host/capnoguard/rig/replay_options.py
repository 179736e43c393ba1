"""The options of `replay` that configure the device."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from capnoguard.rig.targets.session import ScheduledCommand


@dataclass(frozen=True)
class DeviceOptions:
    """The validated arguments of `replay`. `sensor`, `policy` and `models` override a log's."""

    sensor: str | None
    policy: str | None
    target: str
    console_port: str | None
    models: Sequence[Path]
    advisors: Sequence[str]
    commands: Sequence[ScheduledCommand]
