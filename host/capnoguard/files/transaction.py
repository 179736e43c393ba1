"""Replace a set of files in a directory as one transaction.

1. Stage: write the new files to a staging directory on the same file system, and sync them.
2. Commit: rename the staging directory to `.capnoguard-pending`.
3. Apply: move all the old files out, then move the new files in.

A kill before the commit leaves the old files. After it, `resume_commit` completes step 3. The order
of the moves ensures that no program ever finds old and new files together.
"""

import os
import shutil
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path

LOCK_FILE = ".capnoguard-lock"
PENDING_DIRECTORY = ".capnoguard-pending"

# The subdirectories of a staged or pending transaction.
_NEW = "new"  # the files to move in
_STALE = "stale"  # an empty file for each file to remove
_OLD = "old"  # the files that have been moved out

_PRIVATE_SUFFIXES = (".csv", ".csv.gz")  # tables hold patient data
_PRIVATE_MODE = 0o600
_DEFAULT_MODE = 0o666  # before the umask


def lock_directory(directory: Path) -> AbstractContextManager[object]:
    """Return a context manager that holds an exclusive, inter-process lock on `directory`."""
    from filelock import FileLock  # slow to import, and commands that only read do not need it

    return FileLock(directory / LOCK_FILE)


def stage_files(
    staging: Path, directory: Path, contents: Mapping[str, bytes], stale_names: Collection[str] = ()
) -> None:
    """Create `staging`, a transaction that writes `contents` and removes `stale_names`."""
    staging.mkdir(mode=0o700)
    for name, content in contents.items():
        _create_file(staging / _NEW / name, content, _choose_mode(directory / name))
    for name in stale_names:
        _create_file(staging / _STALE / name, b"", _PRIVATE_MODE)


def commit_files(staging: Path, directory: Path) -> None:
    """Apply the staged transaction to `directory`. On an `OSError`, restore the old files."""
    new_names = _list_files(staging / _NEW)
    if len(new_names) == 1 and not _list_files(staging / _STALE):
        _move_file(staging / _NEW / new_names[0], directory / new_names[0])  # already atomic
        return

    pending = directory / PENDING_DIRECTORY
    os.replace(staging, pending)
    completed_moves = []
    try:
        for source, destination in _plan_moves(directory):
            _move_file(source, destination)
            completed_moves.append((source, destination))
    except OSError:
        for source, destination in reversed(completed_moves):
            os.replace(destination, source)
        os.replace(pending, staging)
        raise
    _clean_up_transaction(directory)


def is_pending(directory: Path) -> bool:
    """Return whether `directory` has a transaction that is committed but not yet complete."""
    return (directory / PENDING_DIRECTORY).is_dir()


def list_pending_names(directory: Path) -> list[str]:
    """Return the names that the pending transaction has yet to write, and those it removes."""
    pending = directory / PENDING_DIRECTORY
    return _list_files(pending / _NEW) + _list_files(pending / _STALE)


def resume_commit(directory: Path) -> None:
    """Complete the pending transaction, at whichever step it was interrupted."""
    for source, destination in _plan_moves(directory):
        _move_file(source, destination)
    _clean_up_transaction(directory)


def _plan_moves(directory: Path) -> list[tuple[Path, Path]]:
    """Return the (source, destination) of each remaining move: old files out, then new files in."""
    pending = directory / PENDING_DIRECTORY
    moves = []
    for name in list_pending_names(directory):
        if os.path.lexists(directory / name):
            moves.append((directory / name, pending / _OLD / name))
    for name in _list_files(pending / _NEW):
        moves.append((pending / _NEW / name, directory / name))
    return moves


def _clean_up_transaction(directory: Path) -> None:
    """Remove the subdirectories that the transaction emptied, and the pending directory."""
    pending = directory / PENDING_DIRECTORY
    for name in _list_files(pending / _STALE):
        with suppress(OSError):  # the subdirectory is not empty
            for parent in Path(name).parents[:-1]:
                (directory / parent).rmdir()
    shutil.rmtree(pending)


def _choose_mode(destination: Path) -> int:
    """Return the permissions of a new file. Other users get no more access than to the old one."""
    if destination.name.lower().endswith(_PRIVATE_SUFFIXES):
        return _PRIVATE_MODE
    if destination.exists():
        return _DEFAULT_MODE & (destination.stat().st_mode | _PRIVATE_MODE)
    return _DEFAULT_MODE


def _create_file(path: Path, content: bytes, mode: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _move_file(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    os.replace(source, destination)


def _list_files(directory: Path) -> list[str]:
    """Return the sorted relative paths of all files under `directory`, which may be absent."""
    paths = [path for path in directory.rglob("*") if not path.is_dir()]
    return sorted(path.relative_to(directory).as_posix() for path in paths)
