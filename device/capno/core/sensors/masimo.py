"""Decoder for the Masimo IRMA and ISA.

The sensor sends a 21-byte frame every 50 ms without being asked: 0xAA 0x55, a page number, a status
byte, five waveforms, six bytes of slow data and a checksum. The page number cycles from 0 to 9, and
selects the meaning of the slow data.
"""

from capno.compat import const
from capno.core.codes import (
    CAUSE_ASLEEP,
    CAUSE_CHECK_ADAPTER,
    CAUSE_CO2_OUT_OF_RANGE,
    CAUSE_DEMO_MODE,
    CAUSE_HARDWARE_ERROR,
    CAUSE_NONE,
    CAUSE_PRESSURE_OUT_OF_RANGE,
    CAUSE_STARTING,
    CAUSE_TEMPERATURE,
    CAUSE_UNKNOWN_STATUS,
    CAUSE_WARMING_UP,
    CAUSE_ZERO_REQUIRED,
    CAUSE_ZEROING,
    INVALID_SAMPLE,
)
from capno.core.sensors.link import SensorLink

BAUD = const(9600)
ZERO_COMMAND = (0xAA, 0x55, 0x06, 0xFF, 0xFB)
_PERIOD_MS = const(50)
_WARM_UP_TIMEOUT_MS = const(30000)
_RESPONSE_TIMEOUT_MS = const(500)
_DISCONNECTED_MS = const(1000)  # without a frame; another sensor may be connected afterwards

_FIRST_SYNC_BYTE = const(0xAA)
_SECOND_SYNC_BYTE = const(0x55)
_FRAME_BYTES = const(21)
_VALID_FRAME_SUM = const(0xFF)  # modulo 256, including the sync bytes
_SLOW_DATA_OFFSET = const(14)
_PAGE_COUNT = const(10)
_GENERAL_PAGE = const(3)
_REGISTER_PAGE = const(4)
_SERVICE_PAGE = const(6)
_REQUIRED_PAGE_BITS = const(1 << _GENERAL_PAGE | 1 << _REGISTER_PAGE | 1 << _SERVICE_PAGE)
_STUCK_REPEAT_COUNT = const(5)  # fewer repeats of a page number are duplicate frames

_CHECK_ADAPTER_BIT = const(0x10)
_SENSOR_ERROR_BIT = const(0x40)
_ZEROING_BIT = const(0x02)
_MODE_MASK = const(0x07)
_MODE_CAUSES = (CAUSE_WARMING_UP, CAUSE_ASLEEP, CAUSE_NONE, CAUSE_DEMO_MODE)
# The data-valid register, most severe first: bit mask, cause.
_VALIDITY_ROW_COUNT = const(4)
# fmt: off
_VALIDITY_CAUSES = (
    0x40, CAUSE_ZERO_REQUIRED,
    0x01, CAUSE_CO2_OUT_OF_RANGE,
    0x10, CAUSE_TEMPERATURE,
    0x20, CAUSE_PRESSURE_OUT_OF_RANGE,
)
# fmt: on
_MAX_RAW_CO2 = const(2500)  # hundredths of a percent
_MIN_PRESSURE_HPA = const(500)
_MAX_PRESSURE_HPA = const(1300)

_SET_MODE = const(0)
_MEASUREMENT_MODE = const(2)
_SET_OXYGEN = const(4)
_OXYGEN_INTERVAL_S = const(30)  # the sensor acknowledges no command, so this one is repeated


class MasimoDecoder:
    """Decodes the sensor's frames into `link`. The sensor measures the ambient pressure itself."""

    link: SensorLink
    _oxygen_percent: int
    _oxygen_delay_s: int  # until the next oxygen command
    _frame: bytearray
    _byte_count: int  # in `_frame`
    _byte_sum: int  # of those bytes
    _last_page: int  # or -1 before the first frame
    _repeat_count: int  # of `_last_page`
    _received_page_bits: int
    _pressure_hpa: int
    _register_cause: int
    _is_zeroing: bool

    def __init__(self, oxygen_percent: int) -> None:
        self.link = SensorLink(_PERIOD_MS, _WARM_UP_TIMEOUT_MS, _RESPONSE_TIMEOUT_MS, 0)
        self._oxygen_percent = oxygen_percent
        self._oxygen_delay_s = 0
        self._frame = bytearray(_FRAME_BYTES)
        self._byte_count = 0
        self._byte_sum = 0
        self._last_page = -1
        self._repeat_count = 0
        self._received_page_bits = 0
        self._pressure_hpa = 0
        self._register_cause = CAUSE_NONE
        self._is_zeroing = False

    def receive(self, data: bytearray, length: int, elapsed_ms: int) -> None:
        """Run one loop cycle on the first `length` bytes of `data`."""
        link = self.link
        link.begin_cycle(length)
        self._decode_bytes(data, length)
        link.advance_timers(elapsed_ms)
        if link.is_window_complete:
            self._write_periodic_command()
        link.end_cycle()

    def _decode_bytes(self, data: bytearray, length: int) -> None:
        frame = self._frame
        byte_count = self._byte_count
        byte_sum = self._byte_sum
        for offset in range(length):
            byte = data[offset]
            frame[byte_count] = byte
            byte_sum += byte
            byte_count += 1
            if byte_count < _FRAME_BYTES:
                continue
            if (
                frame[0] == _FIRST_SYNC_BYTE
                and frame[1] == _SECOND_SYNC_BYTE
                and frame[2] < _PAGE_COUNT
                and (byte_sum & 0xFF) == _VALID_FRAME_SUM
            ):
                self._handle_frame()
                byte_count = 0
                byte_sum = 0
            else:
                self._resynchronize()
                byte_count = self._byte_count
                byte_sum = self._byte_sum
        self._byte_count = byte_count
        self._byte_sum = byte_sum

    def _resynchronize(self) -> None:
        """Discard a rejected frame up to its next sync byte, where the true frame may start."""
        frame = self._frame
        self.link.rejected_count += 1
        start = 1
        while start < _FRAME_BYTES and frame[start] != _FIRST_SYNC_BYTE:
            start += 1
        byte_sum = 0
        for offset in range(start, _FRAME_BYTES):
            byte_sum += frame[offset]
            frame[offset - start] = frame[offset]
        self._byte_count = _FRAME_BYTES - start
        self._byte_sum = byte_sum

    def _handle_frame(self) -> None:
        link = self.link
        frame = self._frame
        page = frame[2]
        link.frame_count += 1
        if link.frame_age_ms >= _DISCONNECTED_MS:
            self._received_page_bits = 0
        if page == self._last_page:
            self._repeat_count = min(self._repeat_count + 1, _STUCK_REPEAT_COUNT)
            if self._repeat_count < _STUCK_REPEAT_COUNT:
                return
            self._received_page_bits = 0
        else:
            self._repeat_count = 0
            lost_count = (page + _PAGE_COUNT - self._last_page - 1) % _PAGE_COUNT
            if self._last_page >= 0 and lost_count > 0:
                link.skip_samples(lost_count)
        self._last_page = page
        self._read_slow_data(page)
        link.condition = self._get_condition(frame[3])
        raw_co2 = (frame[4] << 8) | frame[5]
        if link.condition != CAUSE_NONE:
            self._oxygen_delay_s = 0  # the sensor may have restarted
            link.add_sample(INVALID_SAMPLE)
        elif raw_co2 > _MAX_RAW_CO2:
            link.add_sample(INVALID_SAMPLE)
        else:
            link.add_sample((raw_co2 * self._pressure_hpa * 3 + 200) // 400)  # 1 hPa is 3/4 mmHg

    def _read_slow_data(self, page: int) -> None:
        frame = self._frame
        self._received_page_bits |= 1 << page
        if page == _GENERAL_PAGE:
            self._pressure_hpa = (frame[_SLOW_DATA_OFFSET + 4] << 8) | frame[_SLOW_DATA_OFFSET + 5]
        elif page == _REGISTER_PAGE:
            self._register_cause = self._get_register_cause()
        elif page == _SERVICE_PAGE:
            self._is_zeroing = (frame[_SLOW_DATA_OFFSET + 2] & _ZEROING_BIT) != 0

    def _get_register_cause(self) -> int:
        mode = self._frame[_SLOW_DATA_OFFSET] & _MODE_MASK
        if mode >= len(_MODE_CAUSES):
            return CAUSE_UNKNOWN_STATUS
        if mode != _MEASUREMENT_MODE:
            return _MODE_CAUSES[mode]
        validity = self._frame[_SLOW_DATA_OFFSET + 4]
        for row in range(_VALIDITY_ROW_COUNT):
            if validity & _VALIDITY_CAUSES[2 * row]:
                return _VALIDITY_CAUSES[2 * row + 1]
        return CAUSE_NONE

    def _get_condition(self, status: int) -> int:
        if status & _SENSOR_ERROR_BIT:
            return CAUSE_HARDWARE_ERROR
        if status & _CHECK_ADAPTER_BIT:
            return CAUSE_CHECK_ADAPTER
        if self._register_cause != CAUSE_NONE and self._received_page_bits & (1 << _REGISTER_PAGE):
            return self._register_cause
        if self._repeat_count > 0:  # the page number is constant in self-test and in sleep mode
            return CAUSE_WARMING_UP
        if (self._received_page_bits & _REQUIRED_PAGE_BITS) != _REQUIRED_PAGE_BITS:
            return CAUSE_STARTING
        if self._is_zeroing:
            return CAUSE_ZEROING
        if _MIN_PRESSURE_HPA <= self._pressure_hpa <= _MAX_PRESSURE_HPA:
            return CAUSE_NONE
        return CAUSE_PRESSURE_OUT_OF_RANGE

    def _write_periodic_command(self) -> None:
        """Wake the sensor, or send the oxygen concentration if it is due. Runs once a second."""
        if self._repeat_count > 0 or self.link.condition == CAUSE_ASLEEP:
            self._write_command(_SET_MODE, _MEASUREMENT_MODE)
        elif self._oxygen_delay_s > 0:
            self._oxygen_delay_s -= 1
        elif self.link.condition == CAUSE_NONE:
            self._oxygen_delay_s = _OXYGEN_INTERVAL_S
            self._write_command(_SET_OXYGEN, self._oxygen_percent)

    def _write_command(self, code: int, parameter: int) -> None:
        link = self.link
        link.command_length = 0
        link.append_command_byte(_FIRST_SYNC_BYTE)
        link.append_command_byte(_SECOND_SYNC_BYTE)
        link.append_command_byte(code)
        link.append_command_byte(parameter)
        link.append_command_byte(-(code + parameter) & 0xFF)
