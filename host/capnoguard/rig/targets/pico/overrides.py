"""User-supplied files for the emulated Pico, as in `--target pico:RPI_PICO.uf2,package`."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from capno.settings import Settings
from capnoguard.board.package import read_package
from capnoguard.board.uf2 import read_uf2
from capnoguard.board.wiring import BUNDLED_BOARDS, Wiring, load_wiring
from capnoguard.errors import InputError

# The settings file that `flash` embeds in a build as a bytes constant.
_SETTINGS_PATTERN = re.compile(rb"capnoguard-settings \d+ [ -~]+\n")


@dataclass(frozen=True)
class PicoOverrides:
    """Replacements for the defaults of the `pico` target.

    Attributes:
        micropython: The flash contents of a UF2. If empty, MicroPython is built from Debian's
            sources.
        package: The files of a package written by `flash --out`, by path.
        wiring: The pin assignment, from a board file or from the package.
    """

    micropython: bytes = b""
    package: dict[str, bytes] = field(default_factory=dict)
    wiring: Wiring | None = None

    @classmethod
    def from_target_name(cls, target: str) -> Self:
        """Load the comma-separated files that follow the colon in `target`."""
        overrides = cls()
        _, _, arguments = target.partition(":")
        for argument in filter(None, arguments.split(",")):
            fields = _load_override(argument)
            if any(getattr(overrides, name) for name in fields):
                raise InputError(
                    f"--target {target}: expected at most one UF2, and one package or board file"
                )
            overrides = replace(overrides, **fields)
        if overrides.wiring and overrides.wiring.values["CHIP"] != "RP2040":
            chip = overrides.wiring.values["CHIP"]
            raise InputError(f"--target {target}: CHIP is {chip}, but only the RP2040 is emulated")
        return overrides

    @property
    def includes_firmware(self) -> bool:
        return self.has_module("capno/firmware")

    def read_settings(self) -> Settings:
        """Return the settings that the firmware was packaged with, or else the defaults."""
        contents = b"".join(self.package.values()) or self.micropython
        match = _SETTINGS_PATTERN.search(contents)
        settings = Settings()
        settings.load(match[0] if match else None)
        return settings

    def has_module(self, module: str) -> bool:
        """Return whether the package contains `module` or, without a package, the UF2 does."""
        if self.package:
            return any(path.endswith(f"/{module}.mpy") for path in self.package)
        return f"\0{module}.py\0".encode() in self.micropython


def _load_override(argument: str) -> dict[str, Any]:
    """Load a board name, board file, package directory or UF2 as `PicoOverrides` fields."""
    if argument in BUNDLED_BOARDS:
        return {"wiring": load_wiring(argument)}
    path = Path(argument).expanduser()
    if path.suffix == ".py":
        return {"wiring": load_wiring(path)}
    if path.is_dir():
        package, wiring = read_package(path)
        return {"package": package, "wiring": wiring}
    if path.is_file():
        return {"micropython": read_uf2(path)}
    raise InputError(
        f"{argument}: no such file; after `pico:`, expected a UF2, a package directory "
        "or a board file"
    )
