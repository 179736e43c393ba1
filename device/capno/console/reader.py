"""Assemble console bytes into command lines, with a bounded amount of work in each cycle."""

from capno.compat import TYPE_CHECKING, const

if TYPE_CHECKING:
    from capno.board import Board
    from capno.console.commands import Commands
    from capno.console.events import EventWriter

_MAX_LINE_BYTES = const(240)
_BYTES_PER_CYCLE = const(96)
_ALLOWED_BYTES = b"abcdefghijklmnopqrstuvwxyz0123456789 _=.+-:"

_CTRL_C = const(0x03)
_BACKSPACE = const(0x08)
_TAB = const(0x09)
_LINE_FEED = const(0x0A)
_CARRIAGE_RETURN = const(0x0D)
_SPACE = const(0x20)
_OPENING_BRACE = const(0x7B)
_DELETE = const(0x7F)


class CommandReader:
    def __init__(self, board: "Board", events: "EventWriter", commands: "Commands") -> None:
        self._board = board
        self._events = events
        self._commands = commands
        self._line = bytearray(_MAX_LINE_BYTES + 1)  # the extra byte marks a line that is too long
        self._length = 0
        self.has_line = False

    def read_bytes(self, byte: int) -> None:
        """Process `byte` and those waiting after it, until a line is complete."""
        for remaining_count in range(_BYTES_PER_CYCLE, -1, -1):
            if byte == _LINE_FEED or byte == _CARRIAGE_RETURN:
                if self._length:
                    self.has_line = True
                    return
            elif byte == _BACKSPACE or byte == _DELETE:
                if 0 < self._length <= _MAX_LINE_BYTES:
                    self._length -= 1
            elif byte == _CTRL_C:  # discards the line, and does not stop the firmware
                self._length = 0
            elif self._length <= _MAX_LINE_BYTES:
                self._line[self._length] = _SPACE if byte == _TAB else byte
                self._length += 1
            byte = self._board.read_console() if remaining_count else -1
            if byte < 0:
                return

    def run_line(self) -> None:
        """Run the complete line as a command, and reply with `ack` or `error`."""
        length = self._length
        self._length = 0
        self.has_line = False
        if self._line[0] == _OPENING_BRACE:
            return  # our own JSON, echoed by the host's terminal: a reply would loop
        command_name = None
        reason = None
        try:
            tokens = self._split_line(length)
            if not tokens:
                return
            command_name = tokens[0].encode()
            self._commands.run_command(tokens[0], tokens[1:])
        except ValueError as error:
            reason = str(error).replace("\\", "/").replace('"', "'").encode()
        except Exception:  # the heap is full, or an optional module failed
            reason = b"the command failed"
        events = self._events
        events.begin_event(b"error" if reason else b"ack")
        events.write_text(b"command", command_name)
        if reason:
            events.write_text(b"reason", reason)
        events.end_event()

    def _split_line(self, length: int) -> list[str]:
        if length > _MAX_LINE_BYTES:
            raise ValueError("the line is longer than %d bytes" % _MAX_LINE_BYTES)
        line = bytes(self._line[:length]).lower()
        if line.strip(_ALLOWED_BYTES):
            raise ValueError("use only letters, digits and _=.+-:")
        return line.decode().split()
