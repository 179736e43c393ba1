"""Open users' files: decode text in blocks, enforce size limits and translate read errors."""

import gzip
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import webencodings

from capnoguard.errors import InputError

BLOCK_BYTES = 1 << 20
MAX_LINE_CHARS = 1 << 18
MAX_COMPRESSION_RATIO = 200  # real tables have ratios of about 5 to 30
_RATIO_EXEMPT_CHARS = 4 << 20  # the ratio is not checked up to this size
_GZIP_MAGIC = b"\x1f\x8b"
_BINARY_FORMAT_BY_SIGNATURE = {
    b"MATLAB 5.0 MAT-file": "a MAT file, whose name must end in .mat",
    b"MATLAB 7.3 MAT-file": "a MAT file, whose name must end in .mat",
    b"VITA\x03": "a Vital Recorder file, whose name must end in .vital",
    b"\xffBIOSEMI": "a BDF file, whose name must end in .bdf",
    b"PK\x03\x04": "a ZIP archive, or a workbook whose name must end in .xlsx",
    b"\xd0\xcf\x11\xe0": "an Office 97-2003 or encrypted document",
    b"\x89HDF": "HDF5",
    b"%PDF-": "PDF",
}
_BINARY_PROBE_CHARS = 1 << 16
_NUL_IN_FIRST_LINE_PATTERN = re.compile(r"[^\r\n]{0,1000}\x00")
_CONTROL_PATTERN = re.compile(r"[\x01-\x08\x0e-\x19\x1c-\x1f]")
_MAX_CONTROL_FRACTION = 0.02  # random bytes have 0.1; a serial log may have a few from noise
# A carriage return at the very end of a block is left, because the next block may begin with \n.
_CARRIAGE_RETURN = re.compile(r"\r(?:\n|(?!\r?\Z))")


@contextmanager
def translate_read_errors(path: Path, format_name: str) -> Iterator[None]:
    """Raise `InputError` if `path` is not a file, or for any exception while it is read.

    Every exception type is caught, because the format libraries define none for corrupt files.
    """
    if path.is_dir():
        raise InputError(f"{path}: is a directory; expected a file")
    if not path.exists():
        raise InputError(f"{path}: no such file")
    try:
        yield
    except InputError:
        raise
    except EOFError as error:
        raise InputError(f"{path}: truncated {format_name} ({error})") from error
    except Exception as error:
        detail = str(error) or type(error).__name__
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"{path}: cannot be read ({detail})") from error
        raise InputError(f"{path}: corrupt or truncated {format_name} ({detail})") from error


def read_text_blocks(path: Path, max_bytes: int) -> Iterator[str]:
    """Yield a text file in blocks of complete lines, with each line ending converted to \\n.

    The last block is whatever follows the last line ending, and may be empty.
    """
    partial_line = ""
    for decoded in _decode_file(path, max_bytes):
        text = partial_line + decoded.replace("\0", "")  # a power failure can leave NUL bytes
        if "\r" in text:
            text = _CARRIAGE_RETURN.sub("\n", text.replace("\r\n", "\n"))
        lines, line_ending, partial_line = text.rpartition("\n")
        if len(partial_line) > MAX_LINE_CHARS:
            raise InputError(
                f"{path}: has a line longer than the limit of {MAX_LINE_CHARS:,} characters"
            )
        yield lines + line_ending
    yield partial_line.replace("\r", "\n")


def _check_signature(path: Path, first_bytes: bytes) -> None:
    """Raise `InputError` if `first_bytes` identify a binary format."""
    for signature, description in _BINARY_FORMAT_BY_SIGNATURE.items():
        if first_bytes.startswith(signature):
            raise InputError(f"{path}: is a binary file, not text ({description})")


def _check_is_text(path: Path, first_text: str) -> None:
    """Raise `InputError` if `first_text`, the start of the decoded file, is binary data."""
    if _NUL_IN_FIRST_LINE_PATTERN.match(first_text):
        evidence = "has NUL bytes"
    elif len(_CONTROL_PATTERN.findall(first_text)) > _MAX_CONTROL_FRACTION * len(first_text):
        evidence = "has control characters"
    else:
        return
    raise InputError(
        f"{path}: is a binary file, not text ({evidence}); save it as CSV UTF-8 or .xlsx"
    )


def _decode_file(path: Path, max_bytes: int) -> Iterator[str]:
    """Yield a file's text, decompressed. It is UTF-8, unless a byte-order mark says UTF-16."""
    with translate_read_errors(path, "gzip file"), path.open("rb") as file:
        is_gzip = file.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC)
        stream = gzip.GzipFile(fileobj=file) if is_gzip else file
        _check_signature(path, stream.peek(1))
        byte_blocks = iter(lambda: stream.read(BLOCK_BYTES), b"")
        text_blocks, _ = webencodings.iter_decode(byte_blocks, "utf-8", "replace")
        char_count = 0
        for text in text_blocks:
            if char_count == 0:
                _check_is_text(path, text[:_BINARY_PROBE_CHARS])
            char_count += len(text)
            if max(char_count, path.stat().st_size) > max_bytes:
                raise InputError(f"{path}: larger than the limit of {max_bytes >> 20:,} MB")
            is_ratio_checked = file.seekable() and char_count > _RATIO_EXEMPT_CHARS
            if is_ratio_checked and char_count > MAX_COMPRESSION_RATIO * file.tell():
                raise InputError(
                    f"{path}: decompresses to more than the limit of "
                    f"{MAX_COMPRESSION_RATIO} times its size"
                )
            yield text
