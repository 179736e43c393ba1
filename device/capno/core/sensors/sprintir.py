"""Decoder for the GSS SprintIR-W and SprintIR-6S.

The sensor sends ASCII lines of fields, each a letter and a number, such as ` Z 00842 z 00765`.
There is no checksum, so only the syntax can be validated.
"""

from capno.compat import const
from capno.core.codes import CAUSE_NONE, CAUSE_RANGE_TOO_SMALL, INVALID_SAMPLE
from capno.core.sensors.link import SensorLink

BAUD = const(9600)
_PERIOD_MS = const(50)
_WARM_UP_TIMEOUT_MS = const(10000)
_RESPONSE_TIMEOUT_MS = const(500)

# ASCII codes.
_LF = const(0x0A)
_CR = const(0x0D)
_SPACE = const(0x20)
_DIGIT_0 = const(0x30)
_DIGIT_9 = const(0x39)
_MULTIPLIER = const(0x2E)  # .
_AUTO_ZERO = const(0x40)  # @
_ZERO_IN_AIR = const(0x47)  # G
_MODE = const(0x4B)  # K
_OUTPUT_FIELDS = const(0x4D)  # M
_COMPENSATION = const(0x53)  # S
_UNFILTERED_CO2 = const(0x7A)  # z

ZERO_COMMAND = (_ZERO_IN_AIR, _CR, _LF)

# Initialization: stop streaming, query the multiplier, select the filtered and unfiltered CO2
# fields, disable automatic zeroing, set the pressure compensation, start streaming.
_INIT_STEP_COUNT = const(6)
_INIT_LETTERS = (_MODE, _MULTIPLIER, _OUTPUT_FIELDS, _AUTO_ZERO, _COMPENSATION, _MODE)
_INIT_ARGUMENTS = (2, 0, 6, 0, 0, 1)

_SEA_LEVEL_MMHG = const(760)
_NO_COMPENSATION = const(8192)
_COMPENSATION_PER_1000_MMHG = const(15287)  # the reading falls by 0.14 % per mbar below sea level

_MIN_LINE_BYTES = const(5)
_MAX_LINE_BYTES = const(48)
_MAX_DIGITS = const(5)
_MAX_PPM = const(200000)


class SprintirDecoder:
    """Configures the sensor, and decodes its lines into `link`."""

    link: SensorLink
    _pressure_mmhg: int
    _compensation: int
    _multiplier: int  # ppm per unit of a reading
    _line: bytearray
    _byte_count: int  # in `_line`
    _last_letter: int  # of the last field in the line
    _last_value: int
    _co2_reading: int  # the line's unfiltered CO2 field, or -1 if it has none

    def __init__(self, pressure_mmhg: int) -> None:
        self.link = SensorLink(
            _PERIOD_MS, _WARM_UP_TIMEOUT_MS, _RESPONSE_TIMEOUT_MS, _INIT_STEP_COUNT
        )
        self._pressure_mmhg = pressure_mmhg
        # The sensor stores its compensation, so it is sent even at sea level.
        correction = (_SEA_LEVEL_MMHG - pressure_mmhg) * _COMPENSATION_PER_1000_MMHG
        self._compensation = (1000 * _NO_COMPENSATION + correction) // 1000
        self._multiplier = 0
        self._line = bytearray(_MAX_LINE_BYTES)
        self._byte_count = 0
        self._last_letter = 0
        self._last_value = 0
        self._co2_reading = -1

    def receive(self, data: bytearray, length: int, elapsed_ms: int) -> None:
        """Run one loop cycle on the first `length` bytes of `data`."""
        link = self.link
        link.begin_cycle(length)
        self._decode_bytes(data, length)
        link.advance_timers(elapsed_ms)
        if link.has_timed_out:
            link.restart()
        if link.init_step < _INIT_STEP_COUNT and link.poll_resend_timer(elapsed_ms):
            self._write_init_command()
        link.end_cycle()

    def _get_init_argument(self) -> int:
        if _INIT_LETTERS[self.link.init_step] == _COMPENSATION:
            return self._compensation
        return _INIT_ARGUMENTS[self.link.init_step]

    def _write_init_command(self) -> None:
        link = self.link
        letter = _INIT_LETTERS[link.init_step]
        link.command_length = 0
        link.append_command_byte(letter)
        if letter != _MULTIPLIER:
            argument = self._get_init_argument()
            link.append_command_byte(_SPACE)
            self._append_decimal(argument)
        link.append_command_byte(_CR)
        link.append_command_byte(_LF)

    def _append_decimal(self, value: int) -> None:
        divisor = 1
        while divisor * 10 <= value:
            divisor *= 10
        while divisor > 0:
            self.link.append_command_byte(_DIGIT_0 + value // divisor % 10)
            divisor //= 10

    def _decode_bytes(self, data: bytearray, length: int) -> None:
        line = self._line
        byte_count = self._byte_count
        for offset in range(length):
            byte = data[offset]
            if byte == _LF:
                self._handle_line(byte_count)
                byte_count = 0
            elif byte_count < _MAX_LINE_BYTES:
                line[byte_count] = byte
                byte_count += 1
        self._byte_count = byte_count

    def _handle_line(self, size: int) -> None:
        link = self.link
        is_valid = self._parse_line(size)
        if link.init_step < _INIT_STEP_COUNT:
            if is_valid:
                link.frame_count += 1
                self._handle_response()
            else:
                link.rejected_count += 1
        elif not is_valid:
            link.skip_samples(1)
        elif self._co2_reading >= 0:
            link.frame_count += 1
            ppm = self._co2_reading * self._multiplier
            if ppm > _MAX_PPM:
                link.add_sample(INVALID_SAMPLE)
            else:
                link.add_sample((ppm * self._pressure_mmhg + 5000) // 10000)

    def _parse_line(self, size: int) -> bool:
        """Store the last field and the CO2 reading of `_line`. Return False on a syntax error."""
        line = self._line
        end = size - 1
        self._co2_reading = -1
        if size < _MIN_LINE_BYTES or size >= _MAX_LINE_BYTES or line[end] != _CR:
            return False
        offset = 0
        while offset < end:
            if offset + 3 >= end or line[offset] != _SPACE or line[offset + 2] != _SPACE:
                return False
            letter = line[offset + 1]
            offset += 3
            digit_count = 0
            value = 0
            while digit_count < _MAX_DIGITS and _DIGIT_0 <= line[offset] <= _DIGIT_9:
                value = value * 10 + line[offset] - _DIGIT_0
                digit_count += 1
                offset += 1
            if digit_count == 0:
                return False
            if letter == _UNFILTERED_CO2:
                if digit_count != _MAX_DIGITS:
                    return False
                self._co2_reading = value
            self._last_letter = letter
            self._last_value = value
        return True

    def _handle_response(self) -> None:
        """Advance the initialization sequence if the line responds to the current command."""
        link = self.link
        if self._last_letter != _INIT_LETTERS[link.init_step]:
            return
        if self._last_letter == _MULTIPLIER:
            if self._last_value != 10 and self._last_value != 100:
                link.condition = CAUSE_RANGE_TOO_SMALL  # multiplier 1 saturates at 15 mmHg
                return
            self._multiplier = self._last_value
        elif self._last_value != self._get_init_argument():
            return
        link.complete_init_step()
        if link.init_step == _INIT_STEP_COUNT:
            link.condition = CAUSE_NONE
