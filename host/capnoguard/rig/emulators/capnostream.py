"""Emulator of an Oridion Capnostream 20 that has already detected its host's baud rate."""

import re
from functools import reduce
from operator import xor

import numpy as np

from capnoguard.rig.emulators.emulator import Emulator, split_rows

_ESCAPED_BYTE_PATTERN = rb"(?:\x80[\x00\x05]|[^\x80\x85])"
_COMMAND_PATTERN = re.compile(rb"\x85\x01(.)(.)", re.DOTALL)
# Command codes.
_ENABLE = 1
_DISABLE = 2
_START = 4
_STOP = 5
# Message codes.
_WAVE = 0
_NUMERICS = 1
_DEVICE_ID = 4

_WAVE_LENGTH = 5
_INVALID_SAMPLE_BIT = 0x01
_UNIT_CODES = {"mmHg": 1, "kPa": 2, "percent": 3}
_MMHG_PER_TENTH_KPA = 0.750062
# The status byte of each wave message, and that of each numerics message.
_CONDITION_STATUSES = {
    "warming_up": (0x02, 0),
    "blocked_line": (0x04, 0),
    "zeroing": (0x10, 0),
    "purging": (0x20, 0),
    "no_adapter": (0x40, 0),
    "hardware_error": (0x80, 0),
    "check_calibration": (0, 1),
    "pump_off": (0, 4),
}


def _frame_message(body: bytes) -> bytes:
    """Escape `body`, and prepend the header."""
    return b"\x85" + body.replace(b"\x80", b"\x80\x00").replace(b"\x85", b"\x80\x05")


def _unescape_bytes(data: bytes) -> bytes:
    return data.replace(b"\x80\x05", b"\x85").replace(b"\x80\x00", b"\x80")


def _encode_message(code: int, data: bytes) -> bytes:
    body = bytes((len(data) + 1, code)) + data
    return _frame_message(body + bytes((reduce(xor, body),)))


class CapnostreamEmulator(Emulator):
    RATE_HZ = 20
    FRAME = re.compile(rb"\x85\x05\x00(%s)%s{4}" % (_ESCAPED_BYTE_PATTERN, _ESCAPED_BYTE_PATTERN))
    FRAME_BYTES = 8
    COUNTER_STEPS = 256
    CONDITIONS = (*_CONDITION_STATUSES, "invalid_samples", "no_status")

    def __init__(self) -> None:
        self.unit = "mmHg"  # or kPa or percent; the user selects it on the monitor's own screen
        super().__init__()

    def power_on(self) -> None:
        super().power_on()
        self.started = False
        self._is_enabled = False

    @staticmethod
    def is_intact(frame: bytes) -> bool:
        return reduce(xor, _unescape_bytes(frame[1:])) == 0

    @staticmethod
    def get_counter(frame: re.Match[bytes]) -> int:
        return _unescape_bytes(frame[1])[0]

    def obey(self, commands: bytes) -> int:
        consumed_count = 0
        for match in _COMMAND_PATTERN.finditer(commands):
            consumed_count = match.end()
            if self.is_intact(match[0]):
                self._execute_command(match[1][0])
        return consumed_count

    def _execute_command(self, code: int) -> None:
        if code == _ENABLE:
            self._is_enabled = True
            self.reply(_encode_message(_DEVICE_ID, b"V00.00 01/01/2007 B200000000  "))
        elif code == _START and self._is_enabled:
            self.started = True
            self.sample_number = 0
        elif code == _STOP:
            self.started = False
        elif code == _DISABLE:
            self.started = False
            self._is_enabled = False

    def pack(self, co2_mmhg: np.ndarray, numbers: np.ndarray) -> list[bytes]:
        if not self.started:
            return [b""] * len(numbers)
        wave_status, numerics_status = _CONDITION_STATUSES.get(self.condition or "", (0, 0))
        messages = self._encode_wave_messages(co2_mmhg, numbers, wave_status)
        if self.condition != "no_status":
            # The monitor's own EtCO2, inspired CO2, rate, SpO2 and pulse are marked invalid.
            measurements = bytes(4) + b"\xff" * 5 + bytes(16)
            numerics = _encode_message(
                _NUMERICS, measurements + bytes((_UNIT_CODES[self.unit], numerics_status))
            )
            for index in range(-numbers[0] % self.RATE_HZ, len(messages), self.RATE_HZ):
                messages[index] = numerics + messages[index]
        return messages

    def _encode_wave_messages(
        self, co2_mmhg: np.ndarray, numbers: np.ndarray, status: int
    ) -> list[bytes]:
        # A sample counts 1/256 of a mmHg, of a tenth of a kPa, or of a tenth of a percent.
        mmhg_per_unit = {
            "mmHg": 1,
            "kPa": _MMHG_PER_TENTH_KPA,
            "percent": self.pressure_mmhg / 1000,
        }
        raw_co2 = np.rint(np.nan_to_num(co2_mmhg) * (256 / mmhg_per_unit[self.unit]))
        raw_co2 = raw_co2.clip(0, 0xFFFF).astype(int)
        table = np.zeros((len(numbers), _WAVE_LENGTH + 2), np.uint8)
        table[:, 0] = _WAVE_LENGTH
        table[:, 1] = _WAVE
        table[:, 2] = numbers & 0xFF
        table[:, 3] = raw_co2 >> 8
        table[:, 4] = raw_co2 & 0xFF
        table[:, 5] = np.where(np.isnan(co2_mmhg), status | _INVALID_SAMPLE_BIT, status)
        table[:, 6] = np.bitwise_xor.reduce(table, axis=1)
        return [_frame_message(body) for body in split_rows(table)]
