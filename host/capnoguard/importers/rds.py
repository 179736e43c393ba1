"""Read an R object from an RDS file or URL."""

import bz2
import gzip
import http.client
import io
import logging
import lzma
import urllib.request
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from capnoguard.data.input_files import translate_read_errors
from capnoguard.errors import InputError, import_extra

MAX_RDS_BYTES = 256 << 20  # applies both before and after decompression
DOWNLOAD_TIMEOUT_S = 30
_CHUNK_BYTES = 1 << 20
_DECOMPRESSOR_BY_MAGIC: Mapping[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"BZ": bz2.open,
    b"\xfd7": lzma.open,
}
_RDS_HEADERS = (b"X\n", b"A\n", b"B\n")  # XDR, ASCII and native binary serialization

_logger = logging.getLogger(__name__)


def read_rds(source: str | Path) -> Any:
    """Return the R object at the path or URL `source`.

    Named lists and data frames become dicts, and their columns become arrays. Raise `InputError`
    if `source` is unreadable, corrupt or larger than `MAX_RDS_BYTES`.
    """
    rdata = import_extra("rdata", "formats", f"{source}: reading RDS")
    raw_content = _read_source(source)
    if not raw_content:
        raise InputError(f"{source}: the file is empty")
    try:
        content = _decompress(source, raw_content)
        if not content.startswith(_RDS_HEADERS):
            raise InputError(f"{source}: not an RDS file; expected the output of R's saveRDS")
        # rdata warns about R classes that it does not convert; none of them is used.
        with warnings.catch_warnings(action="ignore"):
            parsed = rdata.parser.parse_data(content, extension=".rds")
            return rdata.conversion.convert(parsed, constructor_dict={"factor": _decode_factor})
    except InputError:
        raise
    except Exception as error:  # rdata has no specific exception type for a corrupt file
        cause = str(error) or type(error).__name__
        raise InputError(f"{source}: corrupt RDS file ({cause})") from error


def _read_source(source: str | Path) -> bytes:
    if str(source).startswith(("https://", "http://")):
        return _download_file(str(source))
    with translate_read_errors(Path(source), "RDS file"), Path(source).open("rb") as file:
        return _read_within_limit(source, file)


def _download_file(url: str) -> bytes:
    _logger.info("downloading %s", url)
    try:
        with urllib.request.urlopen(url, timeout=DOWNLOAD_TIMEOUT_S) as response:
            content = _read_within_limit(url, response)
            if response.length:  # bytes of Content-Length that were not received
                raise OSError("the connection closed early")
            return content
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise InputError(
            f"{url}: download failed ({error}); download the files manually and pass their paths"
        ) from error


def _decompress(source: str | Path, content: bytes) -> bytes:
    """Decompress `content` if it is compressed. rdata can do this, but has no size limit."""
    open_compressed = _DECOMPRESSOR_BY_MAGIC.get(content[:2])
    if open_compressed is None:
        return content
    return _read_within_limit(source, open_compressed(io.BytesIO(content)))


def _read_within_limit(source: str | Path, file: Any) -> bytes:
    """Read `file` to its end. Raise `InputError` as soon as it exceeds `MAX_RDS_BYTES`."""
    content = bytearray()
    while chunk := file.read(_CHUNK_BYTES):
        content += chunk
        if len(content) > MAX_RDS_BYTES:
            raise InputError(
                f"{source}: the uncompressed size exceeds the limit of {MAX_RDS_BYTES >> 20} MB"
            )
    return bytes(content)


def _decode_factor(codes: np.ndarray, attributes: Mapping[str, Any]) -> np.ndarray:
    """Convert the 1-based codes of an R factor to its labels, with None for NA."""
    labels = np.array([None, *attributes["levels"]], dtype=object)
    return labels[np.ma.filled(codes, 0)]
