"""Decoder for the Oridion Capnostream 20.

A message is the header 0x85, a length, a message code, data and an XOR checksum. After the header,
the bytes 0x85 and 0x80 are escaped as 0x80 0x05 and 0x80 0x00.
"""

from capno.compat import const
from capno.core.codes import (
    CAUSE_CHECK_ADAPTER,
    CAUSE_CHECK_CALIBRATION,
    CAUSE_CHECK_SAMPLING_LINE,
    CAUSE_HARDWARE_ERROR,
    CAUSE_NO_STATUS,
    CAUSE_NONE,
    CAUSE_PUMP_OFF,
    CAUSE_STARTING,
    CAUSE_WARMING_UP,
    CAUSE_WRONG_UNIT,
    CAUSE_ZEROING,
    INVALID_SAMPLE,
)
from capno.core.sensors.link import SensorLink

BAUD = const(9600)
_PERIOD_MS = const(50)
_WARM_UP_TIMEOUT_MS = const(60000)
_RESPONSE_TIMEOUT_MS = const(1100)
_STATUS_TIMEOUT_S = const(3)

_HEADER = const(0x85)
_ESCAPE = const(0x80)
_INIT_STEP_COUNT = const(2)
_INIT_COMMAND_CODES = (1, 4)  # enable communication, start streaming

# Message codes and lengths.
_WAVE = const(0)
_NUMERICS = const(1)
_DEVICE_ID = const(4)
_WAVE_LENGTH = const(5)
_NUMERICS_LENGTH = const(28)
# Offsets in `_message`, which starts at the length byte.
_UNIT_OFFSET = const(27)
_NUMERICS_STATUS_OFFSET = const(28)
_MAX_STORED_BYTES = const(29)

# Unit codes.
_UNIT_MMHG = const(1)
_UNIT_KPA = const(2)
_UNIT_PERCENT = const(3)
# A scale converts a raw sample, in 1/256 of a mmHg or of a tenth of a kPa or percent, to 1/4096 of
# a hundredth of mmHg.
_SCALE_UNKNOWN = const(-1)
_SCALE_UNSUPPORTED = const(0)
_SCALE_MMHG = const(1600)
_SCALE_KPA = const(1200)

_INVALID_SAMPLE_BIT = const(0x01)
# Most severe first: bit mask, cause. The low byte is the wave status, and the high byte the
# numerics status.
_STATUS_ROW_COUNT = const(8)
# fmt: off
_STATUS_CAUSES = (
    0x080, CAUSE_HARDWARE_ERROR,
    0x040, CAUSE_CHECK_ADAPTER,
    0x024, CAUSE_CHECK_SAMPLING_LINE,  # blocked, or purging a blockage
    0x002, CAUSE_WARMING_UP,
    0x010, CAUSE_ZEROING,
    0x400, CAUSE_PUMP_OFF,
    0x200, CAUSE_CHECK_SAMPLING_LINE,
    0x100, CAUSE_CHECK_CALIBRATION,
)
# fmt: on
_STATUS_MASK = const(0x7F6)  # all of those masks


class CapnostreamDecoder:
    """Starts the monitor's stream, and decodes its messages into `link`."""

    link: SensorLink
    _pressure_mmhg: int
    _message: bytearray
    _byte_count: int  # of the current message, or -1 between messages
    _checksum: int
    _is_escaped: bool
    _last_counter: int  # of the last wave message, or -1 if unknown
    _scale: int
    _numerics_status: int
    _status_age_s: int

    def __init__(self, pressure_mmhg: int) -> None:
        self.link = SensorLink(
            _PERIOD_MS, _WARM_UP_TIMEOUT_MS, _RESPONSE_TIMEOUT_MS, _INIT_STEP_COUNT
        )
        self._pressure_mmhg = pressure_mmhg
        self._message = bytearray(_MAX_STORED_BYTES)
        self._byte_count = -1
        self._checksum = 0
        self._is_escaped = False
        self._restart()

    def receive(self, data: bytearray, length: int, elapsed_ms: int) -> None:
        """Run one loop cycle on the first `length` bytes of `data`."""
        link = self.link
        link.begin_cycle(length)
        self._decode_bytes(data, length)
        link.advance_timers(elapsed_ms)
        if link.has_timed_out:
            self._restart()
        if link.init_step < _INIT_STEP_COUNT and link.poll_resend_timer(elapsed_ms):
            self._write_init_command()
        if link.is_window_complete and link.init_step == _INIT_STEP_COUNT:
            self._status_age_s = min(self._status_age_s + 1, _STATUS_TIMEOUT_S)
        link.end_cycle()

    def _restart(self) -> None:
        self.link.restart()
        self._last_counter = -1
        self._scale = _SCALE_UNKNOWN
        self._numerics_status = 0
        self._status_age_s = 0

    def _write_init_command(self) -> None:
        link = self.link
        length = 1
        code = _INIT_COMMAND_CODES[link.init_step]
        link.command_length = 0
        link.append_command_byte(_HEADER)
        link.append_command_byte(length)
        link.append_command_byte(code)
        link.append_command_byte(length ^ code)

    def _decode_bytes(self, data: bytearray, length: int) -> None:
        message = self._message
        byte_count = self._byte_count
        checksum = self._checksum
        is_escaped = self._is_escaped
        for offset in range(length):
            byte = data[offset]
            if byte == _HEADER:
                if byte_count >= 0:
                    self.link.rejected_count += 1
                byte_count = 0
                checksum = 0
                is_escaped = False
            elif byte_count < 0 or (is_escaped and byte != 0x00 and byte != 0x05):
                self.link.rejected_count += 1
                byte_count = -1
            elif byte == _ESCAPE:
                is_escaped = True
            else:
                if is_escaped:
                    byte |= _ESCAPE
                    is_escaped = False
                # The data of other messages is not stored, because one holds the patient's name.
                if byte_count < 2 or (byte_count < _MAX_STORED_BYTES and message[1] <= _NUMERICS):
                    message[byte_count] = byte
                checksum ^= byte
                byte_count += 1
                if byte_count == message[0] + 2:
                    byte_count = -1
                    self._handle_message(checksum)
        self._byte_count = byte_count
        self._checksum = checksum
        self._is_escaped = is_escaped

    def _handle_message(self, checksum: int) -> None:
        link = self.link
        length = self._message[0]
        code = self._message[1]
        if checksum != 0 or length == 0:
            link.rejected_count += 1
        elif code == _WAVE and length == _WAVE_LENGTH:
            link.init_step = _INIT_STEP_COUNT
            self._handle_wave()
        elif code == _NUMERICS and length >= _NUMERICS_LENGTH:
            self._handle_numerics()
        elif code == _DEVICE_ID and link.init_step == 0:
            link.frame_count += 1
            link.complete_init_step()

    def _handle_wave(self) -> None:
        link = self.link
        message = self._message
        lost_count = 0
        if self._last_counter >= 0:
            lost_count = (message[2] - self._last_counter - 1) & 0xFF
        if lost_count == 0xFF:  # a duplicate of the previous message
            link.rejected_count += 1
            return
        link.frame_count += 1
        if lost_count > 0:
            link.skip_samples(lost_count)
        self._last_counter = message[2]
        wave_status = message[5]
        link.condition = self._get_condition((self._numerics_status << 8) | wave_status)
        if link.condition != CAUSE_NONE or wave_status & _INVALID_SAMPLE_BIT:
            link.add_sample(INVALID_SAMPLE)
        else:
            raw_co2 = (message[3] << 8) | message[4]
            link.add_sample((raw_co2 * self._scale + 2048) >> 12)

    def _handle_numerics(self) -> None:
        scale = self._get_scale(self._message[_UNIT_OFFSET])
        if scale != self._scale and self.link.condition == CAUSE_NONE:
            # The unit changed. A gap keeps the step in the waveform from being taken for a breath.
            self.link.store_sample(INVALID_SAMPLE)
        self._scale = scale
        self._numerics_status = self._message[_NUMERICS_STATUS_OFFSET]
        self._status_age_s = 0

    def _get_scale(self, unit: int) -> int:
        if unit == _UNIT_MMHG:
            return _SCALE_MMHG
        if unit == _UNIT_KPA:
            return _SCALE_KPA
        if unit == _UNIT_PERCENT:
            return (self._pressure_mmhg * _SCALE_MMHG + 500) // 1000
        return _SCALE_UNSUPPORTED

    def _get_condition(self, status: int) -> int:
        if status & _STATUS_MASK:
            for row in range(_STATUS_ROW_COUNT):
                if status & _STATUS_CAUSES[2 * row]:
                    return _STATUS_CAUSES[2 * row + 1]
        if self._status_age_s == _STATUS_TIMEOUT_S:
            return CAUSE_NO_STATUS
        if self._scale == _SCALE_UNKNOWN:
            return CAUSE_STARTING
        if self._scale == _SCALE_UNSUPPORTED:
            return CAUSE_WRONG_UNIT
        return CAUSE_NONE
