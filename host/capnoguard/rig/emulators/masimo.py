"""Emulator of a Masimo IRMA or ISA."""

import re
from typing import NamedTuple

import numpy as np

from capnoguard.rig.emulators.emulator import Emulator, split_rows

_COMMAND_PATTERN = re.compile(rb"\xaa\x55(...)", re.DOTALL)
# Command codes.
_SET_MODE = 0
_SET_OXYGEN = 4
_ZERO = 6
# Modes.
_SELF_TEST = 0
_SLEEP = 1
_MEASUREMENT = 2
_DEMO = 3
# Pages of slow data.
_GENERAL_PAGE = 3
_REGISTER_PAGE = 4
_SERVICE_PAGE = 6

_SLOW_DATA_BYTES = 6
_ZEROING_BIT = 0x02
_HPA_PER_MMHG = 1.33322
_INVALID_CO2 = 0xFFFF


class _Registers(NamedTuple):
    status: int = 0
    mode: int = _MEASUREMENT
    errors: int = 0
    adapter: int = 0
    validity: int = 0


_CONDITION_REGISTERS = {
    "warming_up": _Registers(mode=_SELF_TEST),
    "demo_mode": _Registers(mode=_DEMO),
    "blocked_line": _Registers(status=0x10, adapter=1),
    "no_adapter": _Registers(status=0x10, adapter=2),
    "zero_required": _Registers(status=0x20, validity=0x40),
    "temperature": _Registers(status=0x20, validity=0x10),
    "pressure_out_of_range": _Registers(status=0x20, validity=0x20),
    "hardware_error": _Registers(status=0x40, errors=2),
}


class MasimoEmulator(Emulator):
    RATE_HZ = 20
    FRAME = re.compile(rb"\xaa\x55([\x00-\x09]).{18}", re.DOTALL)
    FRAME_BYTES = 21
    COUNTER_STEPS = 10
    CONDITIONS = (*_CONDITION_REGISTERS, "zeroing", "invalid_samples")

    def power_on(self) -> None:
        super().power_on()
        self.oxygen_percent: int | None = None  # as set by the device
        self._mode = _MEASUREMENT

    @staticmethod
    def is_intact(frame: bytes) -> bool:
        return sum(frame[2:]) % 256 == 0

    def obey(self, commands: bytes) -> int:
        consumed_count = 0
        for match in _COMMAND_PATTERN.finditer(commands):
            consumed_count = match.end()
            if not self.is_intact(match[0]):
                continue
            code, parameter, _ = match[1]
            if code == _SET_MODE and parameter != _SELF_TEST:
                self._mode = parameter & 3
            elif code == _SET_OXYGEN:
                self.oxygen_percent = parameter
            elif code == _ZERO:
                self.zero_requests += 1
        return consumed_count

    def pack(self, co2_mmhg: np.ndarray, numbers: np.ndarray) -> list[bytes]:
        registers = _CONDITION_REGISTERS.get(self.condition or "", _Registers(mode=self._mode))
        pages = numbers % self.COUNTER_STEPS
        if registers.mode in (_SELF_TEST, _SLEEP):
            pages = np.zeros_like(numbers)
        # The waveform during a fault is undocumented, so it continues to show the patient.
        raw_co2 = np.rint(np.maximum(co2_mmhg, 0) * (10_000 / self.pressure_mmhg))
        raw_co2 = np.where(np.isnan(raw_co2), _INVALID_CO2, raw_co2).astype(int)
        table = np.zeros((len(numbers), self.FRAME_BYTES), np.uint8)
        table[:, :2] = (0xAA, 0x55)
        table[:, 2] = pages
        table[:, 3] = registers.status
        table[:, 4] = raw_co2 >> 8
        table[:, 5] = raw_co2 & 0xFF
        table[:, 14:20] = self._build_slow_data(registers)[pages]
        table[:, 20] = -table[:, 2:].sum(axis=1, dtype=int) & 0xFF
        return split_rows(table)

    def _build_slow_data(self, registers: _Registers) -> np.ndarray:
        """Return the slow data, with a row for each page."""
        pressure_hpa = round(self.pressure_mmhg * _HPA_PER_MMHG)
        service_flags = _ZEROING_BIT if self.condition == "zeroing" else 0
        _, mode, errors, adapter, validity = registers
        slow_data = np.zeros((self.COUNTER_STEPS, _SLOW_DATA_BYTES), np.uint8)
        slow_data[_GENERAL_PAGE] = (0xFF, 0xFF, 0, 0, *pressure_hpa.to_bytes(2))
        slow_data[_REGISTER_PAGE] = (mode, 0, errors, adapter, validity, 0)
        slow_data[_SERVICE_PAGE] = (0, 1, service_flags, 0, 0, 0)
        return slow_data
