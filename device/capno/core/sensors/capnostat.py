"""Decoder for the Respironics Capnostat 5 and LoFlo.

A packet is a command byte, a length, data and a checksum. Only the command byte has its top bit
set. The length counts the data and the checksum.
"""

from capno.compat import const
from capno.core.codes import (
    CAUSE_ASLEEP,
    CAUSE_CHECK_ADAPTER,
    CAUSE_CHECK_SAMPLING_LINE,
    CAUSE_CO2_OUT_OF_RANGE,
    CAUSE_HARDWARE_ERROR,
    CAUSE_NO_STATUS,
    CAUSE_NONE,
    CAUSE_NOT_COMPENSATED,
    CAUSE_TEMPERATURE,
    CAUSE_TOO_HOT,
    CAUSE_UNKNOWN_STATUS,
    CAUSE_WARMING_UP,
    CAUSE_WRONG_UNIT,
    CAUSE_ZERO_REQUIRED,
    CAUSE_ZEROING,
    INVALID_SAMPLE,
)
from capno.core.sensors.link import MAX_SAMPLES, SensorLink

BAUD = const(19200)
ZERO_COMMAND = (0x82, 0x01, 0x7D)
_PERIOD_MS = const(10)
_WARM_UP_TIMEOUT_MS = const(150000)
_RESPONSE_TIMEOUT_MS = const(500)
_STATUS_TIMEOUT_S = const(3)

# Command bytes.
_WAVEFORM = const(0x80)
_SETTING = const(0x84)
_NACK = const(0xC8)
_STOP = const(0xC9)
# Setting identifiers.
_PRESSURE_SETTING = const(1)
_UNIT_SETTING = const(7)
_COMPENSATION_SETTING = const(11)
# Identifiers of the optional parameter in a waveform packet.
_STATUS_PARAMETER = const(1)
_HARDWARE_STATUS_PARAMETER = const(7)

_MAX_PACKET_BYTES = const(48)
_SAMPLE_PACKET_BYTES = const(6)  # a waveform packet without a parameter
_SAMPLE_PACKET_LENGTH = const(4)  # its length field
_CO2_OFFSET_CMMHG = const(1000)
_MIN_VALID_HIGH_BYTE = const(4)  # below this, a sample may be under MIN_VALID_CMMHG
_NOT_COMPENSATED_STATUS = const(3)

# The initialization commands, one per row. The sensor echoes the first four, and responds to the
# last with its waveform. The constructor fills in the pressure, the oxygen and the checksums.
_INIT_STEP_COUNT = const(5)
_INIT_ROW_BYTES = const(8)
# fmt: off
_INIT_TEMPLATE = (
    _STOP,     1, 0,                     0, 0, 0, 0, 0,
    _SETTING,  4, _PRESSURE_SETTING,     0, 0, 0, 0, 0,
    _SETTING,  6, _COMPENSATION_SETTING, 0, 0, 0, 0, 0,
    _SETTING,  3, _UNIT_SETTING,         0, 0, 0, 0, 0,
    _WAVEFORM, 2, 0,                     0, 0, 0, 0, 0,
)
# fmt: on
_PRESSURE_OFFSET = const(_INIT_ROW_BYTES + 3)
_OXYGEN_OFFSET = const(2 * _INIT_ROW_BYTES + 3)

# Indexed by the prioritized status code.
_STATUS_CODE_CAUSES = (
    CAUSE_NONE,
    CAUSE_TOO_HOT,
    CAUSE_HARDWARE_ERROR,
    CAUSE_NOT_COMPENSATED,
    CAUSE_ASLEEP,
    CAUSE_ZEROING,
    CAUSE_WARMING_UP,
    CAUSE_ZERO_REQUIRED,
    CAUSE_CO2_OUT_OF_RANGE,
    CAUSE_CHECK_ADAPTER,
    CAUSE_CHECK_SAMPLING_LINE,
)
# Conditions that only the status bits show, most severe first: packet offset, bit mask, cause.
_STATUS_BIT_ROW_COUNT = const(12)
# fmt: off
_STATUS_BIT_CAUSES = (
    8, 0x60, CAUSE_HARDWARE_ERROR,
    9, 0x0D, CAUSE_CHECK_SAMPLING_LINE,
    6, 0x02, CAUSE_CHECK_ADAPTER,
    6, 0x08, CAUSE_CO2_OUT_OF_RANGE,
    6, 0x01, CAUSE_ZERO_REQUIRED,
    6, 0x20, CAUSE_ASLEEP,
    7, 0x40, CAUSE_HARDWARE_ERROR,
    7, 0x10, CAUSE_NOT_COMPENSATED,
    7, 0x08, CAUSE_ZERO_REQUIRED,
    7, 0x02, CAUSE_TEMPERATURE,
    7, 0x04, CAUSE_ZEROING,
    7, 0x21, CAUSE_WARMING_UP,
)
# fmt: on
_FIRST_STATUS_BYTE_MASK = const(0x2B)  # all of the masks at offset 6


class CapnostatDecoder:
    """Initializes the sensor, and decodes its packets into `link`."""

    link: SensorLink
    _init_commands: bytearray
    _packet: bytearray
    _byte_count: int  # in `_packet`
    _expected_counter: int  # of the next waveform packet, or -1 if unknown
    _status_age_s: int
    _hardware_fault_remaining_s: int

    def __init__(self, pressure_mmhg: int, oxygen_percent: int) -> None:
        self.link = SensorLink(
            _PERIOD_MS, _WARM_UP_TIMEOUT_MS, _RESPONSE_TIMEOUT_MS, _INIT_STEP_COUNT
        )
        self._init_commands = bytearray(_INIT_STEP_COUNT * _INIT_ROW_BYTES)
        self._packet = bytearray(_MAX_PACKET_BYTES)
        self._byte_count = 0
        self._hardware_fault_remaining_s = 0
        self._build_init_commands(pressure_mmhg, oxygen_percent)
        self._restart()

    def receive(self, data: bytearray, length: int, elapsed_ms: int) -> None:
        """Run one loop cycle on the first `length` bytes of `data`."""
        link = self.link
        link.begin_cycle(length)
        offset = 0
        while offset < length:
            if self._byte_count == 0 and link.condition == CAUSE_NONE:
                offset = self._decode_sample_packets(data, offset, length)
            if offset < length:
                offset = self._decode_packet(data, offset, length)
        link.advance_timers(elapsed_ms)
        if link.has_timed_out:
            self._restart()
        if link.init_step < _INIT_STEP_COUNT and link.poll_resend_timer(elapsed_ms):
            self._write_init_command()
        if link.is_window_complete:
            self._advance_status_timers()
        link.end_cycle()

    def _build_init_commands(self, pressure_mmhg: int, oxygen_percent: int) -> None:
        commands = self._init_commands
        for index in range(_INIT_STEP_COUNT * _INIT_ROW_BYTES):
            commands[index] = _INIT_TEMPLATE[index]
        commands[_PRESSURE_OFFSET] = pressure_mmhg >> 7
        commands[_PRESSURE_OFFSET + 1] = pressure_mmhg & 0x7F
        commands[_OXYGEN_OFFSET] = oxygen_percent
        for step in range(_INIT_STEP_COUNT):
            start = step * _INIT_ROW_BYTES
            checksum_offset = start + commands[start + 1] + 1
            total = 0
            for index in range(start, checksum_offset):
                total += commands[index]
            commands[checksum_offset] = -total & 0x7F

    def _write_init_command(self) -> None:
        start = self.link.init_step * _INIT_ROW_BYTES
        self.link.command_length = 0
        for index in range(self._init_commands[start + 1] + 2):
            self.link.append_command_byte(self._init_commands[start + index])

    def _restart(self) -> None:
        self.link.restart()
        self._expected_counter = -1
        self._status_age_s = 0

    def _restart_after_error(self, cause: int) -> None:
        """Report `cause`, and restart the initialization sequence after a delay."""
        self._restart()
        self.link.resend_delay_ms = _RESPONSE_TIMEOUT_MS
        self.link.condition = cause

    def _decode_sample_packets(self, data: bytearray, offset: int, length: int) -> int:
        """Decode complete, valid, consecutive packets without a parameter. Return the next offset.

        This fast path handles 96 % of the packets.
        """
        link = self.link
        samples = link.samples
        sample_count = link.sample_count
        if _SAMPLE_PACKET_BYTES * sample_count + length >= _SAMPLE_PACKET_BYTES * MAX_SAMPLES:
            return offset  # `samples` could overflow
        counter = self._expected_counter
        last_offset = length - _SAMPLE_PACKET_BYTES
        while (
            offset <= last_offset
            and data[offset] == _WAVEFORM
            and data[offset + 1] == _SAMPLE_PACKET_LENGTH
            and data[offset + 2] == counter
        ):
            high_byte = data[offset + 3]
            low_byte = data[offset + 4]
            if high_byte < _MIN_VALID_HIGH_BYTE or (high_byte | low_byte) > 0x7F:
                break
            if data[offset + 5] != (-_SAMPLE_PACKET_LENGTH - counter - high_byte - low_byte) & 0x7F:
                break
            samples[sample_count] = (high_byte << 7) + low_byte - _CO2_OFFSET_CMMHG
            sample_count += 1
            counter = (counter + 1) & 0x7F
            offset += _SAMPLE_PACKET_BYTES
        if sample_count != link.sample_count:
            link.commit_samples(sample_count)
            self._expected_counter = counter
        return offset

    def _decode_packet(self, data: bytearray, offset: int, length: int) -> int:
        """Buffer bytes until a packet is complete or `data` ends. Return the next offset."""
        packet = self._packet
        byte_count = self._byte_count
        while offset < length:
            byte = data[offset]
            offset += 1
            if byte > 0x7F:
                if byte_count > 0:
                    self.link.rejected_count += 1
                byte_count = 0
            elif byte_count == 0 or byte_count == _MAX_PACKET_BYTES:
                self.link.rejected_count += 1
                byte_count = 0
                continue
            packet[byte_count] = byte
            byte_count += 1
            if byte_count > 2 and byte_count == packet[1] + 2:
                self._byte_count = 0
                self._handle_packet(byte_count)
                return offset
        self._byte_count = byte_count
        return offset

    def _handle_packet(self, size: int) -> None:
        link = self.link
        packet = self._packet
        total = 0
        for index in range(size):
            total += packet[index]
        if total & 0x7F:
            link.rejected_count += 1
            return
        link.frame_count += 1
        if packet[0] == _NACK and size == 4 and _is_system_fault(packet[2]):
            self._restart_after_error(CAUSE_HARDWARE_ERROR)
        elif packet[0] == _SETTING and size == 5 and packet[2] == _UNIT_SETTING and packet[3] != 0:
            self._restart_after_error(CAUSE_WRONG_UNIT)
        elif link.init_step < _INIT_STEP_COUNT - 1:
            if self._is_command_echo(size):
                link.complete_init_step()
        elif packet[0] == _WAVEFORM and size >= _SAMPLE_PACKET_BYTES:
            link.init_step = _INIT_STEP_COUNT
            self._handle_waveform(size)

    def _is_command_echo(self, size: int) -> bool:
        """Return whether the packet equals the current initialization command."""
        start = self.link.init_step * _INIT_ROW_BYTES
        if size != self._init_commands[start + 1] + 2:
            return False
        index = 0
        while index < size and self._packet[index] == self._init_commands[start + index]:
            index += 1
        return index == size

    def _handle_waveform(self, size: int) -> None:
        link = self.link
        packet = self._packet
        lost_count = 0
        if self._expected_counter >= 0:
            lost_count = (packet[2] - self._expected_counter) & 0x7F
        if lost_count == 0x7F:  # a duplicate of the previous packet
            link.frame_count -= 1
            link.rejected_count += 1
            return
        if lost_count > 0:
            link.skip_samples(lost_count)
        self._expected_counter = (packet[2] + 1) & 0x7F
        if size >= 12 and packet[5] == _STATUS_PARAMETER:
            self._handle_status()
        elif size >= 9 and packet[5] == _HARDWARE_STATUS_PARAMETER and (packet[6] | packet[7]):
            self._hardware_fault_remaining_s = _STATUS_TIMEOUT_S
            link.condition = CAUSE_HARDWARE_ERROR
        raw_co2 = (packet[3] << 7) + packet[4]
        if raw_co2 == 0:
            link.add_sample(INVALID_SAMPLE)
        else:
            link.add_sample(raw_co2 - _CO2_OFFSET_CMMHG)

    def _handle_status(self) -> None:
        status_code = self._packet[10]
        if status_code == _NOT_COMPENSATED_STATUS:
            self._restart()  # the sensor has restarted, and needs its settings again
        self._status_age_s = 0
        if self._hardware_fault_remaining_s > 0:
            self.link.condition = CAUSE_HARDWARE_ERROR
        elif status_code >= len(_STATUS_CODE_CAUSES):
            self.link.condition = CAUSE_UNKNOWN_STATUS
        elif status_code != 0:
            self.link.condition = _STATUS_CODE_CAUSES[status_code]
        else:
            self.link.condition = self._get_status_bit_cause()

    def _get_status_bit_cause(self) -> int:
        packet = self._packet
        if (packet[6] & _FIRST_STATUS_BYTE_MASK) | packet[7] | packet[8] | packet[9]:
            for row in range(_STATUS_BIT_ROW_COUNT):
                start = 3 * row
                if packet[_STATUS_BIT_CAUSES[start]] & _STATUS_BIT_CAUSES[start + 1]:
                    return _STATUS_BIT_CAUSES[start + 2]
        return CAUSE_NONE

    def _advance_status_timers(self) -> None:
        """Advance the timers that count in seconds."""
        if self._hardware_fault_remaining_s > 0:
            self._hardware_fault_remaining_s -= 1
        if self.link.init_step == _INIT_STEP_COUNT:
            self._status_age_s = min(self._status_age_s + 1, _STATUS_TIMEOUT_S)
            if self._status_age_s == _STATUS_TIMEOUT_S:
                self.link.condition = CAUSE_NO_STATUS


def _is_system_fault(nack_code: int) -> bool:
    """Return whether `nack_code` reports a faulty sensor, as opposed to a rejected command."""
    return 6 <= nack_code <= 10 or 20 <= nack_code <= 24
