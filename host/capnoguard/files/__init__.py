"""Write outputs completely or not at all, and never over the user's files.

An output is a set of files with a kind, such as "apnea dataset" or "paco2 run". A directory holds
at most one output of each kind. A new output replaces only the previous one of its kind. Files
that the user added or edited are never replaced or removed.

`manifest` records which files capnoguard wrote, and `transaction` replaces them.
"""

import os
import re
import tempfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from capnoguard.errors import InputError
from capnoguard.files import transaction
from capnoguard.files.manifest import (
    MANIFEST_FILE,
    UNKNOWN_ORIGIN,
    Origin,
    OutputManifest,
    compute_file_digest,
)
from capnoguard.files.transaction import lock_directory

__all__ = [
    "compute_file_digest",
    "escape_undecodable_bytes",
    "lock_directory",
    "recover_interrupted_write",
    "validate_output",
    "write_file",
    "write_output",
]

_UNDECODABLE_BYTE_PATTERN = re.compile(r"[\udc80-\udcff]")


def validate_output(
    directory: Path, kind: str, names: Iterable[str], *, simulated: bool = False
) -> None:
    """Raise `InputError` if `write_output` would reject these names. Call it before long work."""
    _check_is_directory_or_absent(directory)
    recover_interrupted_write(directory)
    _check_replaceable(OutputManifest(directory), Origin(kind, simulated), dict.fromkeys(names))


def write_output(
    directory: Path,
    kind: str,
    files: Mapping[str, str | bytes],
    *,
    simulated: bool = False,
    keep: Collection[str] = (),
) -> None:
    """Replace the output of `kind` in `directory` with `files`, which maps names to contents.

    Other files of the previous output are removed, unless `keep` names them. Raise `InputError`
    if the write would replace a user's file, another kind of output, or real with simulated data.
    """
    _write_files(directory, Origin(kind, simulated), files, keep)


def write_file(path: Path, kind: str, content: str | bytes, *, simulated: bool = False) -> None:
    """Write a single-file output. A directory may hold any number of these, of any kind."""
    _write_files(path.parent, Origin(kind, simulated), {path.name: content}, keep=None)


def recover_interrupted_write(directory: Path) -> None:
    """Complete a write that was killed. Call it before reading an output of several files."""
    if transaction.is_pending(directory):
        with lock_directory(directory):
            _complete_pending_write(directory)


def escape_undecodable_bytes(text: str) -> str:
    r"""Return `text` with each byte of a file name that is not UTF-8 written as in `caf\xe9`.

    Python represents such a byte as a lone surrogate, which no encoding accepts.
    """
    return _UNDECODABLE_BYTE_PATTERN.sub(lambda match: rf"\x{ord(match[0]) & 0xFF:02x}", text)


def _write_files(
    directory: Path, origin: Origin, files: Mapping[str, str | bytes], keep: Collection[str] | None
) -> None:
    """Write `files` in one transaction. If `keep` is None, remove no other file."""
    _check_is_directory_or_absent(directory)
    contents = {name: _encode_content(content) for name, content in files.items()}
    # Check once before locking, so that a rejected write creates no directory or lock file.
    _check_replaceable(OutputManifest(directory), origin, contents)
    directory.mkdir(parents=True, exist_ok=True)
    directory = directory.resolve()

    with (
        lock_directory(directory),
        tempfile.TemporaryDirectory(prefix=".capnoguard-", dir=directory) as temporary_name,
    ):
        _complete_pending_write(directory)
        manifest = OutputManifest(directory)
        stale_names: set[str] = set()
        if keep is not None:
            stale_names = manifest.list_names(origin.kind) - {*contents, *keep}
        _check_replaceable(manifest, origin, {**contents, **dict.fromkeys(stale_names)})

        manifest_staging = Path(temporary_name) / "manifest"
        output_staging = Path(temporary_name) / "output"
        new_manifest = {MANIFEST_FILE: manifest.encode_with(origin, contents)}
        transaction.stage_files(output_staging, directory, contents, stale_names)
        transaction.stage_files(manifest_staging, directory, new_manifest)
        # The new manifest lists the old and the new digests, so it is valid in either state.
        transaction.commit_files(manifest_staging, directory)
        transaction.commit_files(output_staging, directory)


def _encode_content(content: str | bytes) -> bytes:
    # A report may quote a file name that is not UTF-8.
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def _complete_pending_write(directory: Path) -> None:
    """Apply the pending transaction, unless the user has since changed one of its files."""
    if transaction.is_pending(directory):
        names = transaction.list_pending_names(directory)
        _check_replaceable(OutputManifest(directory), UNKNOWN_ORIGIN, dict.fromkeys(names))
        transaction.resume_commit(directory)


def _check_is_directory_or_absent(path: Path) -> None:
    if os.path.lexists(path) and not path.is_dir():
        raise InputError(f"{path}: is a file, but the output needs a directory")


def _check_replaceable(
    manifest: OutputManifest, new_origin: Origin, contents: Mapping[str, bytes | None]
) -> None:
    """Raise `InputError` if one of the files must not be replaced. None is an unknown content."""
    for name, content in contents.items():
        path = manifest.directory / name
        for parent in Path(name).parents:
            _check_is_directory_or_absent(manifest.directory / parent)
        if not os.path.lexists(path):
            continue
        old_origin = manifest.get_origin(name)
        if old_origin is None and _has_content(path, content):
            continue
        conflict = _describe_conflict(old_origin, new_origin)
        if conflict:
            raise InputError(f"{path}: {conflict}; move it or choose another output")


def _has_content(path: Path, content: bytes | None) -> bool:
    if content is None or not path.is_file():
        return False
    return path.stat().st_size == len(content) and path.read_bytes() == content


def _describe_conflict(old: Origin | None, new: Origin) -> str | None:
    """Return why a file of origin `new` must not replace one of origin `old`, or None."""
    if old is None:
        return "exists, and was not written by capnoguard or has been edited since"
    if old.kind and new.kind and old.kind != new.kind:
        return f"belongs to another kind of output ({old.kind}, not {new.kind})"
    if old.kind and new.simulated and not old.simulated:
        return (
            f"belongs to an output from real data ({old.kind}), which simulated data never replaces"
        )
    return None
