"""The interface of a target, and the firmware configuration that it runs."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from capno.core.timing import LOOP_PERIOD_MS
from capnoguard.board.build import generate_model_sources, get_manifest_paths
from capnoguard.errors import InputError
from capnoguard.paths import CORE_DIR
from capnoguard.protocol.events import Event
from capnoguard.rig.targets.model_faults import inject_model_faults
from capnoguard.runs import Run


@dataclass(frozen=True)
class FirmwareConfig:
    """The firmware that a target runs.

    Attributes:
        models: MicroPython source by module name.
        sensor: A bundled sensor's name, or the path of a custom decoder.
        core_dir: The directory of the `capno` package.
        manifests: The manifest of each model without an injected fault. A target may compile
            these as `flash` does, instead of using `models`.
        screen: Whether a screen is connected.
        entry_button: Whether the entry button is connected.
        faulty_manifests: The manifest of each model that has an injected fault.
    """

    models: Mapping[str, str]
    sensor: str = "capnostat"
    core_dir: Path = CORE_DIR
    manifests: Mapping[str, Path] = field(default_factory=dict)
    screen: bool = False
    entry_button: bool = False
    faulty_manifests: Mapping[str, Path] = field(default_factory=dict)

    @classmethod
    def from_runs(
        cls,
        runs: Sequence[Run],
        sensor: str,
        model_faults: Mapping[str, str] = {},
        core_dir: Path = CORE_DIR,
        *,
        screen: bool = False,
        entry_button: bool = False,
    ) -> Self:
        """Create a configuration with the models of `runs`, after injecting `model_faults`."""
        sources = generate_model_sources(runs)
        models = inject_model_faults(sources, model_faults)
        paths = get_manifest_paths(runs)
        manifests = {name: paths[name] for name in paths if models[name] == sources[name]}
        faulty_manifests = {name: paths[name] for name in paths if name not in manifests}
        return cls(models, sensor, core_dir, manifests, screen, entry_button, faulty_manifests)


class UnsupportedConfigError(InputError):
    """The target lacks something that the `FirmwareConfig` requires. A scenario is skipped."""


class Target(ABC):
    """A device that the rig runs one loop cycle (`LOOP_PERIOD_MS`) at a time.

    Attributes:
        emulated: False for physical hardware, which has its own clock and models, and which the
            rig can neither restart nor observe except through serial ports.
        output_bits: The state of the lights and sounder after the last cycle.
        watchdog_fed: Whether the firmware fed the watchdog in the last cycle.
        screen_writes: The I2C transactions that the screen accepted in the last cycle.
    """

    emulated = True
    output_bits = 0
    watchdog_fed = False
    screen_writes: Sequence[bytes] = ()

    @abstractmethod
    def exchange(
        self, sensor: bytes, console: bytes, flags: int = 0, elapsed_ms: int = LOOP_PERIOD_MS
    ) -> tuple[bytes, bytes]:
        """Run one loop cycle, and return the device's sensor commands and console output.

        Args:
            sensor: Bytes from the sensor.
            console: Bytes for the device's console.
            flags: Bits from `targets.flags`.
            elapsed_ms: The time since the previous cycle, which is longer after a stall.
        """

    @abstractmethod
    def close(self) -> None:
        """Release the target's processes and ports."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def encode_events(events: Iterable[Event]) -> bytes:
    """Encode `events` as console output: one JSON object per line."""
    return "".join(json.dumps(event) + "\n" for event in events).encode()
