"""The sensor plugin with which `replay` reproduces a recorded decoder's samples and faults.

A frame is three bytes: 0x80 plus a cause index, then 14 bits of CO2. Cause index 0 is no fault, and
index N is `CAUSES[N - 1]`. The rig appends the values of PERIOD_MS and CAUSES to this source.
"""

from capno.compat import TYPE_CHECKING
from capno.sensors.sensor import INVALID, STARTING, Sensor

if TYPE_CHECKING:
    from capno.settings import Settings

OFFSET_CMMHG = 1000  # added to each sample; a raw value of 0 is an invalid sample
# A device reports any fault sooner than this, so a longer run of invalid samples without a cause is
# a gap in the recording.
RECORDING_GAP_MS = 3500
NOT_RECORDED = b"not_recorded"


class Decoder(Sensor):
    BAUD = 115200
    CAUSES: tuple[bytes, ...] = ()

    def __init__(self, settings: "Settings") -> None:
        super().__init__(())
        self._condition = None
        self._causes = [None] + list(self.CAUSES)  # noqa: RUF005 (MicroPython syntax)
        self._recorded_cause: bytes | None = None
        self._shift_register = 0  # a leading 1, then the CO2 bits received so far
        self._gap_ms = 0
        self._has_started = False

    def receive(self, data: bytearray, length: int, elapsed_ms: int) -> None:
        """Decode `data`, and replace the link's cause with the recorded one."""
        super().receive(data, length, elapsed_ms)
        if self._recorded_cause:
            self._gap_ms = 0
            self._has_started = True
            self.cause = self._recorded_cause
        elif self._gap_ms > RECORDING_GAP_MS:
            self.cause = NOT_RECORDED
        elif self._has_started:
            self.cause = None
        else:
            self.cause = STARTING

    def _decode(self, data: bytearray, length: int) -> None:
        for offset in range(length):
            byte = data[offset]
            if byte & 0x80:
                self._recorded_cause = self._causes[byte & 0x7F]
                self._shift_register = 1
                continue
            self._shift_register = (self._shift_register << 7) | byte
            if self._shift_register >> 14:
                self._handle_sample(self._shift_register & 0x3FFF)
                self._shift_register = 0

    def _handle_sample(self, raw_co2: int) -> None:
        self._frames += 1
        if raw_co2 == 0:
            self._gap_ms += self.PERIOD_MS
            self._store(INVALID)
        else:
            self._has_started = True
            self._gap_ms = 0
            self._store(raw_co2 - OFFSET_CMMHG)
