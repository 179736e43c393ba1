"""The decoder of a fictional sensor. This file runs on the board, in MicroPython.

After it receives the byte 0x53, the sensor sends a frame every 25 ms: 0xA5, a counter, a status,
CO2 in hundredths of mmHg (high 7 bits, then low 7 bits), and the sum of those four bytes modulo
128. Only 0xA5 has its top bit set.
"""

from capno.compat import TYPE_CHECKING
from capno.sensors.sensor import INVALID, WARMING_UP, Sensor

if TYPE_CHECKING:
    from capno.settings import Settings

_HEADER = 0xA5
_START_COMMAND = b"\x53"
_FRAME_BYTES = 6
_NO_VALUE = 0x3FFF
_CAUSES = (None, WARMING_UP, b"check_sampling_line")  # indexed by the status byte


class Decoder(Sensor):
    BAUD = 9600
    PERIOD_MS = 25  # 10, 25 or 50
    WARM_UP_LIMIT_MS = 20000  # a longer warm-up is a fault
    ZERO_COMMAND = b""  # this sensor has none

    def __init__(self, settings: "Settings") -> None:
        """Allocate every buffer here. `settings` has pressure_mmhg and oxygen_percent."""
        # Each initialization command is repeated until the decoder calls `_answered`.
        super().__init__((_START_COMMAND,))
        self._frame = bytearray(_FRAME_BYTES)
        self._byte_count = 0
        self._last_counter = -1

    def _decode(self, data: bytearray, length: int) -> None:
        """Parse the first `length` bytes of `data`, which may end inside a frame.

        Do not allocate: use no slice, list or float.
        """
        for offset in range(length):
            byte = data[offset]
            if byte == _HEADER:
                self._byte_count = 0
            elif byte > 0x7F or self._byte_count == 0:
                self._byte_count = 0
                self._rejected += 1
                continue
            self._frame[self._byte_count] = byte
            self._byte_count += 1
            if self._byte_count == _FRAME_BYTES:
                self._byte_count = 0
                self._handle_frame(self._frame)

    def _handle_frame(self, frame: bytearray) -> None:
        counter = frame[1]
        status = frame[2]
        checksum = (frame[1] + frame[2] + frame[3] + frame[4]) & 0x7F
        # From `_rejected` and `_frames`, the base class detects a garbled or slow link.
        if checksum != frame[5] or counter == self._last_counter:
            self._rejected += 1
            return
        self._frames += 1
        lost_count = (counter - self._last_counter - 1) & 0x7F
        if self._step < self._steps:  # an initialization command awaits its response
            self._answered()
        elif lost_count > 0:
            self._skip(lost_count)
        self._last_counter = counter
        # Any condition except None invalidates the samples, and becomes the cause of an alarm.
        self._condition = _CAUSES[status] if status < len(_CAUSES) else b"unknown_status"
        co2_cmmhg = (frame[3] << 7) | frame[4]
        self._add(INVALID if co2_cmmhg == _NO_VALUE else co2_cmmhg)
