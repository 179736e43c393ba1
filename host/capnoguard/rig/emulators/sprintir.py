"""Emulator of a GSS SprintIR-W with the 20 % range."""

import logging
import re

import numpy as np

from capnoguard.rig.emulators.emulator import SEA_LEVEL_MMHG, Emulator

# The command letters of the settings.
_MODE = b"K"
_OUTPUT_FIELDS = b"M"
_FILTER_LENGTH = b"A"
_COMPENSATION = b"S"
_AUTOMATIC_ZERO = b"@"
# Bits of the output fields setting.
_FILTERED_FIELD = 4
_UNFILTERED_FIELD = 2

_STREAMING_MODE = 1
_DEFAULT_FILTER_LENGTH = 16
_NO_COMPENSATION = 8192
_MAX_DIGITS = 5
_INVALID_READING = 99999
_SEA_LEVEL_MBAR = 1013
_LOSS_PER_MBAR = 0.0014  # the data sheet's linear fall of the reading with ambient pressure
_SLOW_RATE_DIVISOR = 10  # in the `too_slow` condition


class SprintirEmulator(Emulator):
    RATE_HZ = 20
    FRAME = re.compile(rb"(?: [A-Za-y] \d{5}){0,4} z \d{5}(?: [A-Za-y] \d{5}){0,4}\r\n")
    FRAME_BYTES = 18
    HAS_CHECKSUM = False
    START_UP_CONDITIONS = ("small_range",)
    CONDITIONS = ("too_slow", "small_range", "invalid_samples")

    def __init__(self) -> None:
        self.multiplier = 10
        # These are non-volatile.
        self.settings = {
            _MODE: _STREAMING_MODE,
            _OUTPUT_FIELDS: _FILTERED_FIELD,
            _FILTER_LENGTH: _DEFAULT_FILTER_LENGTH,
            _COMPENSATION: _NO_COMPENSATION,
        }
        super().__init__()

    def power_on(self) -> None:
        super().power_on()
        self.started = False  # it streams already, but without the fields that the device needs
        self.automatic_zero = True
        self._filter_states = [0.0]  # before each sample of the last `pack`, and after the last
        self._filter_start_number = 0  # the sequence number of the first of those samples

    def configure_from_capture(self, prefix: bytes) -> str | None:
        if not re.search(rb" z \d{5}", prefix):
            if re.search(rb" Z \d{5}", prefix):
                return "the filtered field Z is too slow for breaths, so record z (send `M 6`)"
            return None
        multiplier_response = re.search(rb" \. (\d{1,5})\r\n", prefix)
        if multiplier_response:
            self.multiplier = int(multiplier_response[1])
        else:
            logging.getLogger(__name__).info(
                "The capture holds no multiplier; using 10, that of a sensor with the 20 % range"
            )
        return None

    def obey(self, commands: bytes) -> int:
        *lines, incomplete_line = commands.split(b"\r\n")
        for line in lines:
            letter, _, argument = line.partition(b" ")
            self.reply(self._execute_command(letter, argument) + b"\r\n")
        return len(commands) - len(incomplete_line)

    def _execute_command(self, letter: bytes, argument: bytes) -> bytes:
        """Execute a command, and return the response without its line ending."""
        if letter == b".":
            multiplier = 1 if self.condition == "small_range" else self.multiplier
            return _format_field(letter, multiplier)
        if letter in (b"G", b"U", b"X"):  # zero in air, in nitrogen, or in a known gas
            self.zero_requests += 1
            return _format_field(letter, 33000)
        if letter in (b"a", b"s"):  # read a setting
            return _format_field(letter, self.settings[letter.upper()])
        if letter == b"Z":
            return self._poll_fields(_FILTERED_FIELD)
        if letter == b"z":
            return self._poll_fields(_UNFILTERED_FIELD)
        if letter == b"Q":
            return self._poll_fields(self.settings[_OUTPUT_FIELDS])
        return self._write_setting(letter, argument)

    def _write_setting(self, letter: bytes, argument: bytes) -> bytes:
        is_known_letter = letter in self.settings or letter == _AUTOMATIC_ZERO
        if not (is_known_letter and argument.isdigit() and len(argument) <= _MAX_DIGITS):
            return b" ?"
        value = int(argument)
        if letter == _AUTOMATIC_ZERO:
            self.automatic_zero = value != 0
            return b" @ " + argument
        self.settings[letter] = value
        if letter == _MODE:
            self.started = value == _STREAMING_MODE
        return _format_field(letter, value)

    def _poll_fields(self, field_bits: int) -> bytes:
        (reading,) = self._convert_to_readings(np.array([self.get_current_co2_mmhg()]))
        return _format_line(field_bits, self._get_filter_state(), reading)

    def pack(self, co2_mmhg: np.ndarray, numbers: np.ndarray) -> list[bytes]:
        filter_length = self.settings[_FILTER_LENGTH] or _DEFAULT_FILTER_LENGTH
        field_bits = self.settings[_OUTPUT_FIELDS]
        is_sent = np.full(len(numbers), self.settings[_MODE] == _STREAMING_MODE)
        if self.condition == "too_slow":
            is_sent &= (numbers + 1) % _SLOW_RATE_DIVISOR == 0
        filtered = self._get_filter_state()
        self._filter_states = [filtered]
        self._filter_start_number = self.sample_number
        lines = [b""] * len(numbers)
        for index, reading in enumerate(self._convert_to_readings(co2_mmhg)):
            filtered += (reading - filtered) / filter_length
            self._filter_states.append(filtered)
            if is_sent[index]:
                lines[index] = _format_line(field_bits, filtered, reading) + b"\r\n"
        return lines

    def _get_filter_state(self) -> float:
        index = self.sample_number - self._filter_start_number
        return self._filter_states[min(index, len(self._filter_states) - 1)]

    def _convert_to_readings(self, co2_mmhg: np.ndarray) -> list[float]:
        """Convert mmHg to the sensor's output units, including its pressure error."""
        pressure_drop_mbar = _SEA_LEVEL_MBAR * (1 - self.pressure_mmhg / SEA_LEVEL_MMHG)
        compensation = self.settings[_COMPENSATION] / _NO_COMPENSATION
        gain = compensation / (1 + _LOSS_PER_MBAR * pressure_drop_mbar)
        units_per_mmhg = 1e6 / self.pressure_mmhg * gain / self.multiplier
        readings = np.rint(np.maximum(co2_mmhg, 0) * units_per_mmhg)
        return np.fmin(readings, _INVALID_READING).tolist()


def _format_field(letter: bytes, value: float) -> bytes:
    return b" %s %05d" % (letter, value)


def _format_line(field_bits: int, filtered: float, reading: float) -> bytes:
    line = b""
    if field_bits & _FILTERED_FIELD:
        line += _format_field(b"Z", filtered)
    if field_bits & _UNFILTERED_FIELD:
        line += _format_field(b"z", reading)
    return line
