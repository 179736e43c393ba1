"""Send emulated sensor data through a serial port, in real time."""

import contextlib
import logging
import time

import serial

from capno.core.timing import LOOP_PERIOD_MS
from capnoguard.protocol.ports import PortLostError, close_port, open_port
from capnoguard.rig.targets.target import Target

_MAX_LAG_S = 0.5
_WRITE_TIMEOUT_S = 0.02
_logger = logging.getLogger(__name__)


class SensorPort(Target):
    """A device of which the rig sees only the sensor line. It has no console output."""

    emulated = False

    def __init__(self, port: str, baud: int) -> None:
        self._port_name = port
        self._port = open_port(port, baud)
        self._port.serial.write_timeout = _WRITE_TIMEOUT_S
        self._deadline_s: float | None = None
        self._has_warned = False
        self.sent_bytes = 0
        self.received_bytes = 0

    def exchange(
        self, sensor: bytes, console: bytes, flags: int = 0, elapsed_ms: int = LOOP_PERIOD_MS
    ) -> tuple[bytes, bytes]:
        self._wait_for_deadline(elapsed_ms)
        connection = self._port.serial
        try:
            # A real sensor never blocks, but a write to a pty that has no reader would.
            with contextlib.suppress(serial.SerialTimeoutException):
                self.sent_bytes += connection.write(sensor)
            sensor_commands = connection.read(connection.in_waiting)
        except OSError as error:
            raise PortLostError(self._port_name) from error
        self.received_bytes += len(sensor_commands)
        return sensor_commands, b""

    def close(self) -> None:
        close_port(self._port)

    def _wait_for_deadline(self, elapsed_ms: int) -> None:
        """Sleep until `elapsed_ms` after the previous deadline, so that delays do not add up."""
        now_s = time.monotonic()
        if self._deadline_s is None:
            self._deadline_s = now_s
        else:
            self._deadline_s += elapsed_ms / 1000
        lag_s = now_s - self._deadline_s
        if lag_s > _MAX_LAG_S and not self._has_warned:
            self._has_warned = True
            _logger.warning(
                "Playback is %.1f s behind real time; the device may report a sensor fault", lag_s
            )
        time.sleep(max(0.0, -lag_s))
