"""Emulators of the sensors' serial protocols.

They share no code with the device's decoders, so that each side tests the other.
"""

from pathlib import Path

from capno.core.timing import LOOP_PERIOD_MS
from capno.settings import CUSTOM
from capnoguard.board.sensor_file import get_setting_name, load_decoder, open_driver
from capnoguard.board.user_code import load_subclass
from capnoguard.errors import InputError
from capnoguard.rig.emulators.capnostat import CapnostatEmulator
from capnoguard.rig.emulators.capnostream import CapnostreamEmulator
from capnoguard.rig.emulators.emulator import CycleSamples, Emulator, split_rows
from capnoguard.rig.emulators.masimo import MasimoEmulator
from capnoguard.rig.emulators.sprintir import SprintirEmulator

__all__ = [
    "EMULATORS",
    "CycleSamples",
    "Emulator",
    "initialize_emulator",
    "open_emulator",
    "split_rows",
]

EMULATORS: dict[str, type[Emulator]] = {
    "capnostat": CapnostatEmulator,
    "masimo": MasimoEmulator,
    "sprintir": SprintirEmulator,
    "capnostream": CapnostreamEmulator,
}
_INIT_TIMEOUT_S = 15


def open_emulator(sensor: str | Path) -> Emulator:
    """Create the emulator of a built-in sensor, or load NAME_emulator.py for a plugin NAME.py."""
    name = get_setting_name(sensor)
    if name != CUSTOM:
        return EMULATORS[name]()
    path = Path(sensor).with_stem(f"{Path(sensor).stem}_emulator")
    emulator_class = load_subclass(path, Emulator)  # type: ignore[type-abstract]
    period_ms = load_decoder(sensor).PERIOD_MS
    expected_rate_hz = 1000 // period_ms
    rate_hz = getattr(emulator_class, "RATE_HZ", None)
    if rate_hz != expected_rate_hz:
        raise InputError(
            f"{path}: RATE_HZ must be {expected_rate_hz} to match PERIOD_MS = {period_ms} "
            f"in {sensor}, but is {rate_hz!r}"
        )
    return emulator_class()


def initialize_emulator(emulator: Emulator, sensor: str | Path) -> None:
    """Run the decoder's initialization sequence on `emulator`, for a receiver that sends none."""
    driver = open_driver(sensor, emulator.pressure_mmhg)
    for _ in range(_INIT_TIMEOUT_S * 1000 // LOOP_PERIOD_MS):
        if emulator.started:
            return
        data = bytearray(emulator.send([]))
        driver.receive(data, len(data), LOOP_PERIOD_MS)
        emulator.receive(bytes(driver.take_command()))
    raise InputError(
        f"{sensor}: the decoder's initialization commands did not start its emulator "
        f"within {_INIT_TIMEOUT_S} s"
    )
