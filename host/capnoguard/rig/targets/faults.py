"""Inject timed faults into the sensor, the serial line, the device and the USB host."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

from capnoguard.rig.emulators import Emulator
from capnoguard.rig.targets import flags

LINE_FAULTS = (
    "unplug",
    "silence",
    "corrupt",
    "drop",
    "repeat",
    "noise",
    "sensor_restart",
    "console_noise",
)
# Flags that are set in every loop cycle of the fault.
_LEVEL_FLAGS = {
    "button": flags.BUTTON,
    "entry_button": flags.ENTRY_BUTTON,
    "host_stalled": flags.HOST_STALLED,
    "usb_suspend": flags.USB_SUSPEND,
    "screen_unplugged": flags.SCREEN_UNPLUGGED,
    "screen_stuck": flags.SCREEN_STUCK,
}
# Flags that are set only in the first loop cycle of the fault.
_EDGE_FLAGS = {"crash": flags.CRASH, "power_cycle": flags.POWER_CYCLE}
# These faults need an emulated target.
DEVICE_FAULTS = ("stall", *_EDGE_FLAGS, *_LEVEL_FLAGS)
_NOISE_BYTES_PER_CYCLE = 30


@dataclass(frozen=True)
class Fault:
    """A fault that is active from `at_s` for `duration_s`.

    Attributes:
        kind: One of `LINE_FAULTS`, `DEVICE_FAULTS` or the emulator's `CONDITIONS`.
        share: The fraction of bytes (`corrupt`, `drop`) or loop cycles (`repeat`) affected.
    """

    kind: str
    at_s: float
    duration_s: float = math.inf
    share: float = 0.2

    @property
    def end_s(self) -> float:
        return self.at_s + self.duration_s


class FaultInjector:
    """Applies faults cycle by cycle. A given seed corrupts the same bytes on every target.

    Attributes:
        flags: The bits from `targets.flags` for the current cycle.
        stalled: Whether the firmware's loop is stalled in the current cycle.
    """

    def __init__(self, faults: Sequence[Fault], emulator: Emulator, seed: int) -> None:
        self._faults = faults
        self._emulator = emulator
        self._rng = random.Random(seed)
        self._active: dict[str, Fault] = {}
        self._next_update_s = -math.inf
        self.flags = 0
        self.stalled = False

    def advance_to(self, time_s: float) -> None:
        """Activate the faults that cover `time_s`, and update the emulator and the attributes."""
        if time_s < self._next_update_s:
            return
        active = {fault.kind: fault for fault in self._faults if fault.at_s <= time_s < fault.end_s}
        started = [kind for kind, fault in active.items() if self._active.get(kind) is not fault]
        self._active = active

        if "sensor_restart" in started or "unplug" in active:
            self._emulator.power_on()
        conditions = (kind for kind in active if kind in self._emulator.CONDITIONS)
        self._emulator.condition = next(conditions, None)

        self.flags = sum(_LEVEL_FLAGS.get(kind, 0) for kind in active)
        self.flags += sum(_EDGE_FLAGS.get(kind, 0) for kind in started)
        is_restarting = self.flags & (flags.CRASH | flags.POWER_CYCLE)
        self.stalled = "stall" in active and not is_restarting

        # An edge flag must be cleared in the next cycle, and an unplugged sensor is reset in
        # every cycle. Otherwise nothing changes until a fault starts or ends.
        if not started and "unplug" not in active:
            self._next_update_s = self._find_next_transition(time_s)

    def apply_to_sensor_data(self, data: bytes) -> bytes:
        """Return one cycle's sensor output as the active line faults deliver it."""
        active = self._active
        if "unplug" in active or "silence" in active:
            return b""
        if "noise" in active:
            return self._rng.randbytes(_NOISE_BYTES_PER_CYCLE)
        if "drop" in active:
            fraction = active["drop"].share
            data = bytes(byte for byte in data if self._rng.random() >= fraction)
        if "corrupt" in active:
            data = self._flip_bits(data, active["corrupt"].share)
        if "repeat" in active and self._rng.random() < active["repeat"].share:
            offset = self._rng.randint(0, len(data))
            data += data[offset:]
        return data

    def generate_console_noise(self) -> bytes:
        """Return one cycle's random console input, which is empty without `console_noise`."""
        if "console_noise" in self._active:
            return self._rng.randbytes(_NOISE_BYTES_PER_CYCLE)
        return b""

    def _flip_bits(self, data: bytes, fraction: float) -> bytes:
        """Invert one random bit in `fraction` of the bytes."""
        corrupted = bytearray(data)
        for index in range(len(corrupted)):
            if self._rng.random() < fraction:
                corrupted[index] ^= 1 << self._rng.randrange(8)
        return bytes(corrupted)

    def _find_next_transition(self, time_s: float) -> float:
        """Return the first start or end of a fault after `time_s`, or infinity."""
        transitions_s = [fault.at_s for fault in self._faults]
        transitions_s += [fault.end_s for fault in self._faults]
        return min((at_s for at_s in transitions_s if at_s > time_s), default=math.inf)
