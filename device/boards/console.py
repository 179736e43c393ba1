"""Non-blocking console I/O for a board.

A write to MicroPython's stdout can block indefinitely, so a loop cycle only buffers its output.
The buffer is sent between cycles, one chunk at a time, when the transmit queue has space for it.
"""

import select
import sys
import time
from io import BytesIO

import machine

from capno.compat import TYPE_CHECKING, const

if TYPE_CHECKING:
    from typing import Any

_BUFFER_BYTES = const(768)
# Registers of the USB controller of the RP2040 and RP2350.
_FRAME_NUMBER = 0x50110048  # SOF_RD
# The control words of the two buffers of endpoint 2 IN, which is MicroPython's console.
_BUFFER_CONTROL = (0x50100090, 0x50100092)
_PACKET_PENDING = const(0x400)


class UartConsole:
    """A console on a UART.

    A UART always polls as writable, and blocks while its queue (128 bytes on an ESP32) is full.
    Chunks are therefore paced by time.
    """

    CHUNK_BYTES = 100
    CHUNK_INTERVAL_MS = 10  # a chunk takes 8.7 ms at 115200 baud

    def __init__(self) -> None:
        self._input = sys.stdin.buffer
        self._output: Any = sys.stdout.buffer
        self._input_poller = _create_poller(sys.stdin, select.POLLIN)
        self._output_poller = _create_poller(sys.stdout, select.POLLOUT)
        self._byte = bytearray(1)
        self._chunk = bytearray(self.CHUNK_BYTES)
        self._buffer: Any = BytesIO()
        self._buffer.write(bytes(_BUFFER_BYTES))  # preallocate
        self._sent_count = 0
        self._buffered_count = 0

    def read(self) -> int:
        """Return one received byte, or -1 if there is none."""
        if any(self._input_poller.ipoll(0)) and self._input.readinto(self._byte):
            return self._byte[0]
        return -1

    def write(self, buffer: bytearray, count: int) -> int:
        """Buffer up to `count` bytes for sending, and return the number accepted."""
        count = min(count, _BUFFER_BYTES - self._buffered_count)
        self._buffer.seek(self._buffered_count)
        self._buffer.write(buffer, count)
        self._buffered_count += count
        return count

    def sleep_until(self, deadline_tick: "Any") -> None:
        """Send buffered output while there is time, and sleep until `deadline_tick`."""
        while (
            self._buffered_count
            and time.ticks_diff(deadline_tick, time.ticks_ms()) > self.CHUNK_INTERVAL_MS
            and self._can_send_chunk()
        ):
            self._send_chunk()
            if self._buffered_count:
                self._sleep(self.CHUNK_INTERVAL_MS)
        self._sleep(time.ticks_diff(deadline_tick, time.ticks_ms()))

    def _can_send_chunk(self) -> bool:
        return any(self._output_poller.ipoll(0))

    def _sleep(self, duration_ms: int) -> None:
        if duration_ms > 0:
            time.sleep_ms(duration_ms)

    def _send_chunk(self) -> None:
        count = min(self._buffered_count - self._sent_count, self.CHUNK_BYTES)
        self._buffer.seek(self._sent_count)
        self._buffer.readinto(self._chunk, count)
        self._output.write(self._chunk, count)
        self._sent_count += count
        if self._sent_count == self._buffered_count:
            self._sent_count = 0
            self._buffered_count = 0


class UsbConsole(UartConsole):
    """A console on the native USB of an RP2040 or RP2350, whose transmit queue holds 256 bytes.

    Polling guarantees space for one byte only. Since MicroPython 1.24 the port also polls as
    writable while the host is suspended or unplugged, and a write to the full queue then blocks.
    This class therefore reads the USB controller's registers. The queue is empty if the host sent
    frames during the last sleep and no packet is pending. If the host suspends right after that
    check, one chunk stays queued, which leaves space for the first chunk after it resumes.
    """

    CHUNK_BYTES = 128
    CHUNK_INTERVAL_MS = 2  # an active host starts a frame every millisecond
    _is_host_active = False

    def _can_send_chunk(self) -> bool:
        # Polling also lets the USB stack start the next packet.
        if not self._is_host_active or not any(self._output_poller.ipoll(0)):
            return False
        control_bits = machine.mem16[_BUFFER_CONTROL[0]] | machine.mem16[_BUFFER_CONTROL[1]]
        return not control_bits & _PACKET_PENDING

    def _sleep(self, duration_ms: int) -> None:
        frame_number = machine.mem32[_FRAME_NUMBER]
        if duration_ms > 0:
            time.sleep_ms(duration_ms)
        self._is_host_active = machine.mem32[_FRAME_NUMBER] != frame_number


def _create_poller(stream: "Any", event_mask: int) -> "Any":
    poller = select.poll()
    poller.register(stream, event_mask)
    poller.ipoll(0)  # the first call allocates, so make it before the loop starts
    return poller
