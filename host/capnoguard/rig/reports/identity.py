"""Identify what a run tested: the target, the build, the models and the date."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from capnoguard import __version__
from capnoguard.board.build import generate_model_sources, import_source
from capnoguard.files import compute_file_digest
from capnoguard.paths import CORE_DIR
from capnoguard.protocol.events import Event
from capnoguard.rig.adapter import TOLERANCE_NAMES, Adapter, load_adapter
from capnoguard.rig.emulators import open_emulator
from capnoguard.rig.targets import (
    check_target,
    is_emulated,
    open_target,
    validate_model_override,
    validate_target,
)
from capnoguard.rig.targets.adapted import validate_adapter_ports
from capnoguard.rig.targets.pico.packaged import read_packaged_settings
from capnoguard.rig.targets.session import ScheduledCommand, Session
from capnoguard.rig.targets.target import FirmwareConfig
from capnoguard.runs import choose_runs

_DIGEST_LENGTH = 16
_QUERIES = ("status", "models", "settings")
_QUERY_TIMEOUT_CYCLES = 100


@dataclass(frozen=True)
class Identity:
    """The device under test.

    Attributes:
        target: The target's name.
        device: What kind of device it is.
        build: The firmware's build identifier.
        models: Each model's digest by name, and `NAME_delays`, the sum of its alarm delays.
        settings: The settings that a scenario starts from, if the device was asked for them.
        tolerances_s: An adapter's tolerances by name, which widen the limits of a scenario.
        date: When the run started, in UTC.
        rig_version: The version of capnoguard that ran it.
    """

    target: str
    device: str
    build: str
    models: dict[str, object] = field(default_factory=dict)
    settings: dict[str, object] = field(default_factory=dict)
    tolerances_s: dict[str, float] = field(default_factory=dict)
    date: datetime = field(default_factory=lambda: datetime.now(UTC))
    rig_version: str = __version__


def identify_device(
    target: str,
    console_port: str | None,
    models: Sequence[Path],
    adapter: str | Path | type[Adapter] | None,
    advisors: Sequence[str] = (),
) -> Identity:
    """Return the device's identity. An unusable target raises one error here, before a batch.

    `advisors` are those that the scenarios add to the firmware.
    """
    validate_target(target, console_port)
    if adapter:
        return _identify_adapted_device(target, console_port, adapter)
    validate_model_override(target, models)
    if not is_emulated(target):
        return _query_device(target, console_port, "a board on a serial port, in real time")
    if read_packaged_settings(target):
        return _query_device(target, console_port, "prebuilt firmware on an emulated Pico")
    check_target(target, console_port, models)
    return Identity(
        target,
        "capnoguard's firmware, emulated",
        f"firmware source SHA-256 {_compute_source_digest()}",
        _read_model_digests(models, advisors),
    )


def compute_short_digest(path: Path) -> str:
    """Return the start of the file's SHA-256 digest."""
    return compute_file_digest(path)[:_DIGEST_LENGTH]


def _identify_adapted_device(
    target: str, console_port: str | None, adapter: str | Path | type[Adapter]
) -> Identity:
    adapter_class = load_adapter(adapter)
    validate_adapter_ports(adapter_class, target, console_port)
    kind = "a software device" if is_emulated(target) else "a device on a serial port"
    device = f"{kind}, through the adapter {adapter_class.__name__}"
    if not isinstance(adapter, type):
        device += f" ({Path(adapter).name}, SHA-256 {compute_short_digest(Path(adapter))})"
    build = str(adapter_class.BUILD) or "not given in the adapter's BUILD"
    tolerances = {name: getattr(adapter_class, name) for name in TOLERANCE_NAMES}
    return Identity(target, device, build, tolerances_s=tolerances)


def _query_device(target: str, console_port: str | None, description: str) -> Identity:
    """Ask firmware that was built elsewhere for its build, its models and its settings."""
    config = FirmwareConfig.from_runs(choose_runs(), "capnostat")
    commands = [ScheduledCommand(0, query) for query in _QUERIES]
    replies: dict[str, Event] = {query: {} for query in _QUERIES}
    with open_target(target, config, console_port) as device:
        session = Session(device, open_emulator(config.sensor))
        for event in session.play([[]] * _QUERY_TIMEOUT_CYCLES, commands):
            fields = {key: value for key, value in event.items() if key not in ("event", "t")}
            replies[event["event"]] = fields
            if replies[_QUERIES[-1]]:
                break
    build = replies["status"].get("build", "not reported")
    return Identity(target, description, build, replies["models"], replies["settings"])


def _compute_source_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(CORE_DIR.rglob("*.py")):
        name = path.relative_to(CORE_DIR).as_posix()
        digest.update(f"{name} {compute_file_digest(path)}\n".encode())
    return digest.hexdigest()[:_DIGEST_LENGTH]


def _read_model_digests(models: Sequence[Path], advisors: Sequence[str]) -> dict[str, object]:
    """Return the fields of the `models` event that the firmware would send with these models."""
    sources = generate_model_sources(choose_runs(models, advisors))
    digests: dict[str, object] = {}
    for name in sorted(sources):
        module = import_source(sources, name)
        digests[name] = module.DIGEST
        if hasattr(module, "DELAYS_MS"):
            digests[f"{name}_delays"] = sum(module.DELAYS_MS)
    return digests
