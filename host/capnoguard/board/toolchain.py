"""Run external build tools, and cache their output."""

import logging
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from capnoguard.errors import InputError
from capnoguard.files import lock_directory
from capnoguard.paths import get_cache_directory

_CMAKE_PROGRESS = re.compile(r"\[ *(\d+)%\] Building")
_PROGRESS_STEP_PERCENT = 20
_ERROR_LINE_COUNT = 12
_log = logging.getLogger(__name__)


def get_cached_directory(name: str, populate: Callable[[Path], None]) -> Path:
    """Return the cache directory `name`, calling `populate` to create its content on first use.

    `populate` fills a staging directory, which is then renamed, so a partial result is never
    visible. Concurrent callers wait on a lock.
    """
    directory = get_cache_directory() / name
    if directory.is_dir():
        return directory
    work_directory = get_cache_directory() / f".{name}"
    work_directory.mkdir(parents=True, exist_ok=True)
    with lock_directory(work_directory):
        if not directory.is_dir():  # another process may have created it in the meantime
            staging_directory = work_directory / "new"
            shutil.rmtree(staging_directory, ignore_errors=True)
            staging_directory.mkdir()
            populate(staging_directory)
            staging_directory.rename(directory)
    return directory


def run_tool(command: list[str | Path], directory: Path) -> str:
    """Run `command` in `directory`, log any CMake progress, and return the combined output.

    Raise `InputError` with the last lines of output if the exit status is not 0.
    """
    environment = {name: value for name, value in os.environ.items() if name != "MAKEFLAGS"}
    lines = []
    logged_percent = 0
    with subprocess.Popen(
        command,
        cwd=directory,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        assert process.stdout is not None
        for line in process.stdout:
            lines.append(line)
            progress = _CMAKE_PROGRESS.match(line)
            if progress and int(progress[1]) >= logged_percent + _PROGRESS_STEP_PERCENT:
                logged_percent = int(progress[1])
                _log.info("  %d %%", logged_percent)
    if process.returncode:
        last_lines = "".join(lines[-_ERROR_LINE_COUNT:]).rstrip()
        raise InputError(
            f"{Path(command[0]).name} failed in {directory} "
            f"with exit status {process.returncode}:\n{last_lines}"
        )
    return "".join(lines)
