"""Pseudo-terminals that act as a board's serial port."""

import contextlib
import os
import select
from pathlib import Path

_MAX_READ_BYTES = 4096
_DRAIN_MS = 100  # a pty discards unread data when closed, so the host gets this long to read it


class PtyPort:
    """A raw pty, linked at `path`. Like a USB port, the link disappears when it is closed."""

    def __init__(self, path: str | Path) -> None:
        import tty  # not available on Windows

        self.path = str(path)
        self.board_fd, self.host_fd = os.openpty()
        tty.setraw(self.host_fd)
        os.symlink(os.ttyname(self.host_fd), self.path)

    def flush(self) -> None:
        """Complete the kernel's delivery of written data, which is otherwise asynchronous."""
        _is_readable(self.host_fd)

    def close(self) -> None:
        Path(self.path).unlink(missing_ok=True)
        os.close(self.board_fd)
        os.close(self.host_fd)


class UsbPort:
    """The board's end of a USB console, which disconnects at each reset. No method blocks."""

    def __init__(self, path: str | Path) -> None:
        self.path = str(path)
        self._pty: PtyPort | None = None
        self._drain_remaining_ms: float | None = None  # set between a reset and the disconnection

    def read(self) -> bytes:
        """Return the bytes that the host has sent."""
        if self._pty is None or self._drain_remaining_ms is not None:
            return b""
        if not _is_readable(self._pty.board_fd):
            return b""
        return os.read(self._pty.board_fd, _MAX_READ_BYTES)

    def write(self, data: bytes) -> None:
        """Send `data` to the host. It is discarded if the host is not reading."""
        if self._pty is None or self._drain_remaining_ms is not None or not data:
            return
        with contextlib.suppress(BlockingIOError):
            os.write(self._pty.board_fd, data)
        self._pty.flush()

    def update(self, elapsed_ms: float, has_reset: bool, is_enumerated: bool) -> None:
        """Connect or disconnect the port, after the board has run for `elapsed_ms`."""
        if self._pty is None:
            if is_enumerated:
                self._pty = PtyPort(self.path)
                os.set_blocking(self._pty.board_fd, False)
        elif self._drain_remaining_ms is not None:
            self._drain_remaining_ms -= elapsed_ms
            if self._drain_remaining_ms <= 0:
                self.disconnect()
        elif has_reset:
            self._drain_remaining_ms = _DRAIN_MS

    def disconnect(self) -> None:
        """Remove the port immediately, as a loss of power does."""
        if self._pty:
            self._pty.close()
        self._pty = None
        self._drain_remaining_ms = None


def _is_readable(descriptor: int) -> bool:
    readable, _, _ = select.select([descriptor], [], [], 0)
    return bool(readable)
