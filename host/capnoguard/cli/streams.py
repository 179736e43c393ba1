"""Standard output and standard error, made so that neither changes a command's result silently.

- A write that fails or is short raises `OSError`. Python's unbuffered streams ignore short writes.
- After a pipe's reader has exited, output is discarded. The command completes, and so returns its
  own exit status.
- A character that the stream's encoding lacks is written as a backslash escape.
"""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO


class _OutputFile(io.RawIOBase):
    """A raw stream that keeps its first error, and discards everything written after it."""

    def __init__(self, raw: Any, name: str, raises_errors: bool) -> None:
        super().__init__()
        self.name = name
        self.error: OSError | None = None
        self._raw = raw  # None if the process started with the descriptor closed
        self._raises_errors = raises_errors

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return self._raw is not None and self._raw.isatty()

    def fileno(self) -> int:
        return super().fileno() if self._raw is None else self._raw.fileno()

    def write(self, data: Any) -> int:
        if self.error is None:
            try:
                return self._write_raw(data)
            except OSError as error:
                self.error = OSError(error.errno, error.strerror, self.name)
                self.raise_error()
        return len(data)

    def raise_error(self) -> None:
        """Raise the error that a write caused, unless it only shows that the reader has exited."""
        if self._raises_errors and self.error and not isinstance(self.error, BrokenPipeError):
            raise self.error

    def _write_raw(self, data: Any) -> int:
        if self._raw is None:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        byte_count: int | None = self._raw.write(data)
        if byte_count is None:  # a non-blocking descriptor is full
            raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
        return byte_count


@contextmanager
def guard_standard_streams() -> Iterator[None]:
    """Replace the process's standard streams. A stream that a caller has redirected is kept."""
    with ExitStack() as stack:
        if sys.stderr is sys.__stderr__:
            # A failure to write a message has nowhere to be reported.
            stream = _wrap_stream(sys.stderr, "standard error", raises_errors=False)
            stack.enter_context(redirect_stderr(stream))
            stack.callback(stream.flush)
        if sys.stdout is sys.__stdout__:
            stream = _wrap_stream(sys.stdout, "standard output", raises_errors=True)
            stack.enter_context(redirect_stdout(stream))
            stack.callback(_flush_ignoring_errors, stream)
        yield


def flush_output() -> None:
    """Flush standard output. Raise `OSError` if any write failed, even if its caller ignored it."""
    sys.stdout.flush()
    file = _get_output_file()
    if file:
        file.raise_error()


def is_output_closed() -> bool:
    """Return whether the reader of standard output, such as `head`, has exited."""
    file = _get_output_file()
    return file is not None and isinstance(file.error, BrokenPipeError)


def _get_output_file() -> _OutputFile | None:
    raw = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    return raw if isinstance(raw, _OutputFile) else None


def _flush_ignoring_errors(stream: TextIO) -> None:
    """Flush what a command printed before it failed. Its own error takes precedence."""
    with suppress(OSError):
        stream.flush()


def _wrap_stream(stream: Any, name: str, raises_errors: bool) -> TextIO:
    """Return a text stream that writes to the same file as `stream`, which may be None."""
    if stream is None:
        return io.TextIOWrapper(
            io.BufferedWriter(_OutputFile(None, name, raises_errors)), "utf-8", "backslashreplace"
        )
    stream.flush()
    raw = getattr(stream.buffer, "raw", stream.buffer)
    return io.TextIOWrapper(
        io.BufferedWriter(_OutputFile(raw, name, raises_errors)),  # retries short writes
        stream.encoding,
        errors="backslashreplace",
        line_buffering=stream.line_buffering or stream.write_through,
    )
