"""Emulator of a Respironics Capnostat 5 or LoFlo."""

import re
from collections.abc import Iterator

import numpy as np

from capnoguard.rig.emulators.emulator import Emulator, split_rows

_COMMAND_PATTERN = re.compile(rb"[\x80-\xff][\x00-\x7f]*")
_UNIT_RESPONSE_PATTERN = re.compile(rb"\x84\x03\x07(\x00\x72|\x01\x71|\x02\x70)")

# Command bytes.
_WAVEFORM = 0x80
_ZERO = 0x82
_SETTING = 0x84
_NACK = 0xC8
_STOP = 0xC9
_REVISION = 0xCA
_CLEAR_NO_BREATH = 0xCC
_RESET = 0xF8
# NACK codes.
_BOOTING = 0
_INVALID_COMMAND = 1
_CHECKSUM_ERROR = 2
# Setting identifiers, and the values of the unit setting.
_PRESSURE = 1
_UNIT = 7
_COMPENSATION = 11
_MMHG = b"\x00"
_KPA = b"\x01"
_PERCENT = b"\x02"
_FACTORY_SETTINGS = {
    _PRESSURE: b"\x05\x78",
    4: b"\x02\x5e",  # gas temperature
    5: b"\x0a",  # EtCO2 period
    6: b"\x14",  # no-breath timeout
    _UNIT: _MMHG,
    8: b"\x00",  # sleep mode
    9: b"\x01",  # zero gas
    _COMPENSATION: b"\x10\x00\x00\x00",
}
_MMHG_PER_KPA = 7.50062
_CO2_OFFSET = 1000
_MAX_PACKET_BYTES = 12  # of a waveform packet
_PADDING = 0xFF  # occurs in no waveform packet

# A status is four bytes of flags and the prioritized status code.
_STATUS_PARAMETER = 1
_NORMAL_STATUS = (0x14, 0, 0, 0, 0)
_NOT_COMPENSATED_STATUS = (0x10, 0x10, 0, 0, 0x03)
_CONDITION_STATUSES = {
    "warming_up": (0x10, 0x01, 0, 0, 0x06),
    "zeroing": (0, 0x04, 0, 0, 0x05),
    "blocked_line": (0, 0, 0, 0x04, 0x0A),
    "no_adapter": (0x02, 0, 0, 0, 0x09),
    "zero_required": (0, 0x08, 0, 0, 0x07),
    "hardware_error": (0, 0, 0x20, 0, 0x02),
}
# The sensor's own EtCO2, respiratory rate and inspired CO2, which are left at zero.
_MEASUREMENT_PARAMETERS = ((2, 0, 0), (3, 0, 0), (4, 0, 0))


def encode_packet(command: int, *data: int) -> bytes:
    """Return a packet with its length and checksum."""
    body = bytes((command, len(data) + 1, *data))
    return body + bytes((-sum(body) % 128,))


def _encode_waveform_packets(samples: np.ndarray, parameter: tuple[int, ...]) -> np.ndarray:
    """Return a packet for each row of `samples`: counter, high 7 bits and low 7 bits of CO2."""
    template = encode_packet(_WAVEFORM, 0, 0, 0, *parameter)
    table = np.tile(np.frombuffer(template, np.uint8), (len(samples), 1))
    table[:, 2:5] = samples
    table[:, -1] = (template[-1] - samples.sum(axis=1)) & 0x7F
    return table


class CapnostatEmulator(Emulator):
    RATE_HZ = 100
    FRAME = re.compile(rb"\x80[\x04-\x20]([\x00-\x7f])[\x00-\x7f]{3,31}")
    FRAME_BYTES = 6
    COUNTER_STEPS = 128
    START_UP_CONDITIONS = ("booting", "wrong_unit")
    CONDITIONS = (*_CONDITION_STATUSES, *START_UP_CONDITIONS, "invalid_samples", "no_status")

    def power_on(self) -> None:
        super().power_on()
        self.started = False
        self._settings: dict[int, bytes] = {}  # only those that the device has set

    @staticmethod
    def is_intact(frame: bytes) -> bool:
        size = frame[1] + 2
        return len(frame) >= size and sum(frame[:size]) % 128 == 0

    def configure_from_capture(self, prefix: bytes) -> str | None:
        unit_responses = _UNIT_RESPONSE_PATTERN.findall(prefix)
        if unit_responses and not unit_responses[-1].startswith(_MMHG):
            return "the sensor was set to kPa or percent; record it in mmHg"
        return None

    def obey(self, commands: bytes) -> int:
        for match in _COMMAND_PATTERN.finditer(commands):
            packet = match[0]
            if len(packet) >= 2 and len(packet) >= packet[1] + 2:
                self.reply(self._execute_command(packet[: packet[1] + 2]))
            elif match.end() == len(commands):
                return match.start()  # the rest of this packet may still arrive
        return len(commands)

    def _execute_command(self, packet: bytes) -> bytes:
        """Execute the command in `packet`, and return the response."""
        command = packet[0]
        data = packet[2:-1]
        if self.condition == "booting":
            return encode_packet(_NACK, _BOOTING)
        if sum(packet) % 128:
            return encode_packet(_NACK, _CHECKSUM_ERROR)
        if command == _WAVEFORM:
            self.started = True
            self.sample_number = 0
            return b""
        if command == _RESET:
            self.power_on()
            return b""
        if command == _STOP:
            self.started = False
            return packet
        if command == _CLEAR_NO_BREATH:
            return packet
        if command == _ZERO:
            self.zero_requests += 1
            return encode_packet(_ZERO, 0)
        if command == _REVISION:
            return encode_packet(_REVISION, 0, *b"emulated")
        if command == _SETTING and data:
            return self._access_setting(data[0], data[1:])
        return encode_packet(_NACK, _INVALID_COMMAND)

    def _access_setting(self, identifier: int, value: bytes) -> bytes:
        """Store `value` unless it is empty, and return a response with the current value."""
        if identifier not in _FACTORY_SETTINGS:
            return encode_packet(_SETTING, 0)
        if value:
            if identifier == _UNIT and self.condition == "wrong_unit":
                value = _KPA
            self._settings[identifier] = value
        current_value = self._settings.get(identifier, _FACTORY_SETTINGS[identifier])
        return encode_packet(_SETTING, identifier, *current_value)

    def pack(self, co2_mmhg: np.ndarray, numbers: np.ndarray) -> list[bytes]:
        if not self.started:
            return [b""] * len(numbers)
        packets = [b""] * len(numbers)
        for selection, table in self._encode_packet_tables(co2_mmhg, numbers):
            packets[selection] = split_rows(table)
        return packets

    def pack_stream(self, co2_mmhg: np.ndarray, numbers: np.ndarray) -> tuple[bytes, np.ndarray]:
        padded_packets = np.full((len(numbers), _MAX_PACKET_BYTES), _PADDING, np.uint8)
        lengths = np.zeros(len(numbers), np.int32)
        if self.started:
            for selection, table in self._encode_packet_tables(co2_mmhg, numbers):
                padded_packets[selection, : table.shape[1]] = table
                lengths[selection] = table.shape[1]
        return padded_packets.tobytes().translate(None, bytes([_PADDING])), lengths

    def _encode_packet_tables(
        self, co2_mmhg: np.ndarray, numbers: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the packets of all samples, and then those that replace some, with a parameter."""
        raw_co2 = np.rint(co2_mmhg * (100 / self._get_mmhg_per_unit())) + _CO2_OFFSET
        is_invalid = np.isnan(raw_co2) | (self.condition in _CONDITION_STATUSES)
        raw_co2 = np.where(is_invalid, 0, raw_co2).astype(int)
        samples = np.column_stack([numbers & 0x7F, raw_co2 >> 7, raw_co2 & 0x7F])
        yield slice(None), _encode_waveform_packets(samples, ())
        # As on a real sensor, each parameter is sent once a second, so the status can lag behind
        # the waveform.
        parameters = (self._get_status_parameter(), *_MEASUREMENT_PARAMETERS)
        for index, parameter in enumerate(parameters):
            selection = slice((index - numbers[0]) % self.RATE_HZ, None, self.RATE_HZ)
            if selection.start < len(samples):
                yield selection, _encode_waveform_packets(samples[selection], parameter)

    def _get_mmhg_per_unit(self) -> float:
        unit = self._settings.get(_UNIT, _MMHG)
        if unit == _KPA:
            return _MMHG_PER_KPA
        if unit == _PERCENT:
            return self.pressure_mmhg / 100
        return 1

    def _get_status_parameter(self) -> tuple[int, ...]:
        if self.condition == "no_status":
            return ()
        if _PRESSURE not in self._settings or _COMPENSATION not in self._settings:
            return (_STATUS_PARAMETER, *_NOT_COMPENSATED_STATUS)
        return (_STATUS_PARAMETER, *_CONDITION_STATUSES.get(self.condition or "", _NORMAL_STATUS))
