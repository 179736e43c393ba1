"""JSON lines for the console, written without allocation into a queue that never blocks."""

from io import BytesIO

from capno.compat import TYPE_CHECKING, const

if TYPE_CHECKING:
    from array import array

    from capno.board import Board
    from capno.core.clock import Clock

_QUEUE_BYTES = const(1792)
_TELEMETRY_QUEUE_BYTES = const(768)  # waves and breaths are dropped above this, to keep alarms
_MAX_LINE_BYTES = const(768)
_CHUNK_BYTES = const(128)
_NUMBER_BYTES = const(11)  # a decimal point and the digits of any 32-bit integer
_ASCII_ZERO = const(0x30)
_ASCII_POINT = const(0x2E)


class EventWriter:
    """Call `begin_event`, write the fields, and call `end_event`. An unended event is discarded."""

    def __init__(self, clock: "Clock") -> None:
        self._clock = clock
        self.has_time_origin = False  # the first sample; until then, `t` is 0
        self._origin_s = 0
        self._origin_ms = 0
        # BytesIO copies at C speed, whereas slicing a bytearray would allocate.
        self._queue = BytesIO()
        self._queue.seek(_QUEUE_BYTES + _MAX_LINE_BYTES)
        self._queue.write(b" ")  # allocates the whole capacity now
        self._chunk = bytearray(_CHUNK_BYTES)
        self._digits = bytearray(_NUMBER_BYTES)
        self._digit_suffixes = [memoryview(self._digits)[start:] for start in range(_NUMBER_BYTES)]
        self._sent_bytes = 0
        self._dropped_count = 0
        self.queued_bytes = 0

    def set_time_origin(self, ago_ms: int) -> None:
        """Count `t` from `ago_ms` before now."""
        self.has_time_origin = True
        self._origin_s = self._clock.seconds
        self._origin_ms = self._clock.ms - ago_ms

    def get_time_tenths_s(self) -> int:
        """Return the current `t`, in tenths of a second."""
        if not self.has_time_origin:
            return 0
        seconds = self._clock.seconds - self._origin_s
        return seconds * 10 + (self._clock.ms - self._origin_ms) // 100

    def begin_event(self, name: bytes) -> None:
        self._queue.seek(self.queued_bytes)
        self._queue.write(b'{"t": ')
        self._append_time(0)
        self.write_text(b"event", name)

    def write_text(self, key: bytes, value: bytes | None) -> None:
        """Write a string or null. `value` must not need JSON escaping."""
        queue = self._append_key(key)
        if value is None:
            queue.write(b"null")
        else:
            queue.write(b'"')
            queue.write(value)
            queue.write(b'"')

    def write_flag(self, key: bytes, value: bool) -> None:
        self._append_key(key).write(b"true" if value else b"false")

    def write_number(self, key: bytes, value: int | None, decimals: int = 0) -> None:
        """Write `value / 10 ** decimals`, or null."""
        self._append_key(key)
        self._append_number(value, decimals)

    def write_past_time(self, key: bytes, ago_ms: int) -> None:
        """Write the time `ago_ms` before now, on the scale of `t`."""
        self._append_key(key)
        self._append_time(ago_ms)

    def write_numbers(
        self, key: bytes, values: "array[int]", count: int, decimals: int, null_value: int | None
    ) -> None:
        """Write the first `count` of `values` as a list, with null in place of `null_value`."""
        queue = self._append_key(key)
        queue.write(b"[")
        for index in range(count):
            if index:
                queue.write(b", ")
            self._append_number(None if values[index] == null_value else values[index], decimals)
        queue.write(b"]")

    def write_json(self, key: bytes, json: bytes) -> None:
        self._append_key(key).write(json)

    def end_event(self, is_telemetry: bool = False) -> None:
        """Queue the event, or drop it if the queue is full. Telemetry is dropped first."""
        max_bytes = _TELEMETRY_QUEUE_BYTES if is_telemetry else _QUEUE_BYTES
        if self.queued_bytes > max_bytes:
            self._dropped_count += 1
        else:
            self._queue.write(b"}\n")
            self.queued_bytes = self._queue.tell()

    def send_queued(self, board: "Board") -> None:
        """Write as much of the queue as the board's console accepts without blocking."""
        while self._sent_bytes < self.queued_bytes:
            self._queue.seek(self._sent_bytes)
            self._queue.readinto(self._chunk)
            chunk_bytes = min(self.queued_bytes - self._sent_bytes, _CHUNK_BYTES)
            written_bytes = board.write_console(self._chunk, chunk_bytes)
            self._sent_bytes += written_bytes
            if written_bytes < chunk_bytes:
                return
        self._sent_bytes = 0
        self.queued_bytes = 0
        if self._dropped_count:
            self.begin_event(b"dropped")
            self.write_number(b"lines", self._dropped_count)
            self.end_event()
            self._dropped_count = 0

    def _append_key(self, key: bytes) -> BytesIO:
        queue = self._queue
        queue.write(b', "')
        queue.write(key)
        queue.write(b'": ')
        return queue

    def _append_time(self, ago_ms: int) -> None:
        ms = self._clock.ms - self._origin_ms - ago_ms
        seconds = self._clock.seconds - self._origin_s + ms // 1000
        if not self.has_time_origin or seconds < 0:
            seconds = 0
            ms = 0
        # Written in two parts, because hundredths of a second overflow 31 bits in four months.
        if seconds > 9:
            self._append_number(seconds // 10, 0)
        self._append_number(seconds % 10 * 100 + ms % 1000 // 10, 2)

    def _append_number(self, value: int | None, decimals: int) -> None:
        if value is None:
            self._queue.write(b"null")
            return
        if value < 0:
            self._queue.write(b"-")
            value = -value
        digits = self._digits
        start = _NUMBER_BYTES
        while value or decimals >= 0:
            start -= 1
            digits[start] = _ASCII_ZERO + value % 10
            value //= 10
            decimals -= 1
            if decimals == 0:
                start -= 1
                digits[start] = _ASCII_POINT
        self._queue.write(self._digit_suffixes[start])
