"""Read and write JSON documents that begin with a format name and a format version."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from capnoguard.errors import InputError

MAX_DOCUMENT_BYTES = 64 << 20


def format_document(format_name: str, version: int, body: Mapping[str, Any]) -> str:
    """Return JSON text with the keys `format` and `version`, followed by those of `body`."""
    document = {"format": format_name, "version": version, **body}
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def read_document(path: Path, format_name: str, max_version: int) -> dict[str, Any]:
    """Read a document of `format_name`. Raise `InputError` if it is invalid or too new."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MB")
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error})") from error
    if not isinstance(document, dict) or document.get("format") != format_name:
        raise InputError(f'{path}: not a {format_name} file; expected "format": "{format_name}"')
    check_version(path, document.get("version"), max_version)
    return document


def check_version(path: object, version: object, max_version: int) -> None:
    """Raise `InputError` unless `version` is an integer from 1 to `max_version`."""
    if not isinstance(version, int) or version < 1:
        raise InputError(
            f"{path}: version is {version!r}; expected an integer from 1 to {max_version}"
        )
    if version > max_version:
        raise InputError(
            f"{path}: format version {version} is newer than this release reads "
            f"(up to {max_version}); upgrade capnoguard"
        )
