"""The conformance suite behind `check-sensor`. The built-in decoders pass it too."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from capnoguard.board.sensor_file import get_decoder_sources
from capnoguard.board.user_code import locate_user_error
from capnoguard.codegen.mpy import compile_mpy
from capnoguard.errors import CheckFailed, InputError
from capnoguard.rig.conformance import firmware_checks
from capnoguard.rig.conformance.decoder_checks import DECODER_CHECKS
from capnoguard.rig.emulators import open_emulator
from capnoguard.rig.targets import check_target, is_emulated

MAX_CASES = 100_000


@dataclass(frozen=True)
class SensorReport:
    failures: dict[str, str | None]  # by requirement: the reason for its failure, or None

    @property
    def passed(self) -> bool:
        return not any(self.failures.values())


def check_sensor(
    sensor: str | Path, *, cases: int = 200, target: str | None = None
) -> SensorReport:
    """Run every conformance check on `sensor`, a built-in name or the path of a plugin.

    `cases` is the number of random cases for the safety invariant. `target` runs the allocation
    check; it defaults to `micropython` if that is installed, and otherwise to `pico`.
    """
    sensor = str(sensor)
    if not target:
        target = "micropython" if shutil.which("micropython") else "pico"
    _validate_arguments(sensor, cases, target)
    checks = _build_checks(cases, target)
    failures = {}
    for number, (requirement, check) in enumerate(checks.items(), 1):
        logging.getLogger(__name__).info("[%d/%d] %s", number, len(checks), requirement)
        failures[requirement] = _run_check(check, sensor)
    return SensorReport(failures)


def _validate_arguments(sensor: str, cases: int, target: str) -> None:
    """Raise InputError for anything that would prevent the checks from running."""
    if not 1 <= cases <= MAX_CASES:
        raise InputError(f"cases is {cases}, but must be from 1 to {MAX_CASES:,}")
    if target in ("host", "c") or not is_emulated(target):
        raise InputError(
            f"target is {target!r}, but must be micropython or pico, "
            "because the allocation check needs an emulated MicroPython"
        )
    open_emulator(sensor)
    for source in get_decoder_sources(sensor).values():
        compile_mpy(source, Path(sensor).name)
    check_target(target, None, ())


def _build_checks(case_count: int, target: str) -> dict[str, Callable[[str], None]]:
    """Return each check, by the requirement that it verifies."""
    return {
        **DECODER_CHECKS,
        "ten minutes of random bytes are a fault, and never a breath": (
            firmware_checks.check_random_bytes
        ),
        "each fault is reported within 3 s, whenever it starts, and then clears": (
            firmware_checks.check_fault_latency
        ),
        f"on {case_count:,} random patients, 30 s without a breath sounds the alarm": partial(
            firmware_checks.check_random_cases, case_count=case_count
        ),
        f"on {target} it allocates nothing and finds the same breaths": partial(
            firmware_checks.check_on_micropython, target=target
        ),
    }


def _run_check(check: Callable[[str], None], sensor: str) -> str | None:
    """Return the reason why `check` failed, or None if it passed."""
    try:
        check(sensor)
    except (CheckFailed, InputError) as error:
        return str(error)
    except Exception as error:
        # A plugin's bug can also raise outside its file, for example if it adds a float sample.
        return locate_user_error(error) or f"{type(error).__name__}: {error}"
    return None
