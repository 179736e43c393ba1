"""Select and open a target: an interpreter, emulated chip or board that runs the firmware."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from capnoguard.errors import InputError
from capnoguard.rig.targets.pico.overrides import PicoOverrides
from capnoguard.rig.targets.target import FirmwareConfig, Target
from capnoguard.runs import choose_runs

EMULATED_TARGETS = ("host", "micropython", "pico", "c")
_PORT_PATTERN = re.compile(r"(?i)[/\\]|^COM\d+$")  # a path, a pyserial URL or a Windows port


def is_emulated(name: str) -> bool:
    """Return whether the target `name` runs without a physical board."""
    return name in EMULATED_TARGETS or name.startswith("pico:")


def open_target(name: str, config: FirmwareConfig, console_port: str | None = None) -> Target:
    """Start the firmware described by `config` on a target.

    Args:
        name: One of `EMULATED_TARGETS`, `pico:FILES`, or the serial port that is wired to a
            board's sensor input.
        config: The models, sensor and peripherals.
        console_port: The board's console port. Only a physical board needs it.
    """
    # Each implementation is imported on demand, to keep the start-up time short.
    if name == "host":
        from capnoguard.rig.targets.host import HostTarget

        return HostTarget(config)
    if name == "micropython":
        from capnoguard.rig.targets.micropython import MicroPythonTarget

        return MicroPythonTarget(config)
    if name == "c":
        from capnoguard.rig.targets.c.target import CTarget

        return CTarget(config)
    if is_emulated(name):
        from capnoguard.rig.targets.pico.target import PicoTarget

        return PicoTarget(config, PicoOverrides.from_target_name(name))
    validate_target(name, console_port)
    from capnoguard.rig.targets.serial_board import SerialBoardTarget

    return SerialBoardTarget(name, console_port, config)


def validate_target(name: str, console_port: str | None = None) -> None:
    """Raise `InputError` unless `name` is emulated, or is a port other than `console_port`."""
    if is_emulated(name):
        return
    if not _PORT_PATTERN.search(name) and not os.path.exists(name):
        raise InputError(
            f"unknown target {name!r}; use {', '.join(EMULATED_TARGETS)} or a serial port. "
            "The only emulated board is the RP2040 Pico"
        )
    if console_port and os.path.realpath(name) == os.path.realpath(console_port):
        raise InputError(
            f"--target {name} and --console {console_port} are the same port; --target is the "
            "one that is wired to the device's sensor input, and --console is its own"
        )


def validate_model_override(name: str, models: Sequence[object]) -> None:
    """Raise `InputError` if `models` is not empty and the target `name` has prebuilt firmware."""
    if not models:
        return
    validate_target(name)
    if not is_emulated(name) or PicoOverrides.from_target_name(name).includes_firmware:
        raise InputError(
            f"--target {name} runs the models that it was flashed with; "
            "pass --model and --with to `capnoguard flash` instead"
        )


def check_target(name: str, console_port: str | None, models: Sequence[Path]) -> None:
    """Open and close a target before a batch, so that an unusable one raises a single error."""
    validate_model_override(name, models)
    config = FirmwareConfig.from_runs(choose_runs(models), "capnostat")
    open_target(name, config, console_port).close()
