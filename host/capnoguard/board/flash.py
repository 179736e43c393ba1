"""Install a build beside the current one. The loader activates it if it passes its self-test."""

import contextlib
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from capno.settings import CUSTOM, SETTINGS_FILE
from capnoguard.board.build import (
    INSTALL_DIRECTORY,
    LOADER_SIGNATURE,
    Build,
    assemble_build,
    compile_core,
    compile_models,
    get_manifest_paths,
)
from capnoguard.board.heap import validate_heap
from capnoguard.board.repl import BoardInfo, Repl, open_maintenance_repl, wait_for_firmware
from capnoguard.board.run_selection import select_runs
from capnoguard.board.settings import build_settings_file, format_set_arguments, save_settings
from capnoguard.board.wiring import choose_wiring, load_wiring
from capnoguard.errors import CheckFailed, InputError
from capnoguard.protocol.client import ConsolePort
from capnoguard.protocol.ports import find_port

_RESERVED_BLOCK_COUNT = 8  # left free for the settings and failure.txt
_BLOCKS_PER_DIRECTORY = 2  # a littlefs metadata pair
_BLOCK_OVERHEAD_BYTES = 8  # the average size of littlefs's pointers in a data block
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FlashResult:
    """What `flash` installed, or would install after a dry run."""

    port: str
    machine: str  # the board's `sys.implementation._machine`
    micropython: str  # the board's MicroPython version
    board: str  # the name of the board file
    build: Build
    free_bytes: int  # the filesystem's free space before copying


def flash(
    port: str | Path | None = None,
    *,
    board: str | Path | None = None,
    models: Sequence[str | Path] = (),
    advisors: Sequence[str] = (),
    sensor: str | Path | None = None,
    settings: Mapping[str, object] = {},
    demo: bool = False,
    dry_run: bool = False,
) -> FlashResult:
    """Install the firmware on a connected board, and wait until it passes its self-test.

    `port` defaults to the only USB serial port. `board` defaults to the board file used last, or
    to the bundled one for the chip. `models` are run directories, and `advisors` are the kinds of
    advisory model to add. `sensor` and `settings` are saved on the board. `demo` permits models
    that are simulated or failed their acceptance test. `dry_run` validates and copies nothing.

    Raise `InputError` for invalid input or an unsuitable board, and `CheckFailed` if the new
    build does not start.
    """
    set_arguments = format_set_arguments(sensor, settings)
    requested_wiring = load_wiring(board) if board else None
    manifests = get_manifest_paths(select_runs(models, advisors, demo))
    core = compile_core(list(manifests), sensor)

    with ConsolePort(str(port or find_port())) as console:
        with open_maintenance_repl(console) as repl:
            info = repl.get_board_info()
            _log.info("%s: %s, MicroPython %s", console.port, info.machine, repl.version)
            wiring = choose_wiring(requested_wiring, info.machine, info.wiring_name)
            build = assemble_build(core, compile_models(manifests, info.mpy_version), wiring)
            _validate_filesystem(console.port, info)
            validate_heap(build, wiring, info.machine)
            _validate_free_space(console.port, info, build)
            _validate_settings(repl, set_arguments, sensor)
            repl.call("validate_sounder_pin", wiring.values["SOUNDER_PIN"])
            if not dry_run:
                _install_build(repl, build, info.current_directory)
        if not dry_run:
            _verify_build_started(console, build)
            _apply_settings(console, set_arguments)
    return FlashResult(
        console.port, info.machine, repl.version, wiring.name, build, info.free_bytes
    )


def _validate_filesystem(port: str, info: BoardInfo) -> None:
    """Reject a board that has another program's main.py, or a FAT filesystem."""
    if info.main_header and not info.main_header.startswith(LOADER_SIGNATURE):
        raise InputError(
            f"{port}: the board has a main.py that capnoguard did not write; back it up with "
            "`mpremote cp :main.py .`, then remove it with `mpremote rm :main.py`"
        )
    if info.is_case_insensitive:
        raise InputError(
            f"{port}: the board's filesystem is FAT, which a power cut can corrupt; back up its "
            "files, erase its flash and reinstall MicroPython, which formats it as littlefs"
        )


def _validate_free_space(port: str, info: BoardInfo, build: Build) -> None:
    """Reject a build that does not fit on the board beside the current one."""
    directories: set[PurePosixPath] = set()
    for name in build.files:
        directories.update(PurePosixPath(INSTALL_DIRECTORY, "build", name).parents)
    block_count = _RESERVED_BLOCK_COUNT + _BLOCKS_PER_DIRECTORY * len(directories)
    max_inline_bytes = info.block_bytes // 8  # littlefs stores these in their directory's blocks
    for data in (build.loader, *build.files.values()):
        if len(data) > max_inline_bytes:
            block_count += math.ceil(len(data) / (info.block_bytes - _BLOCK_OVERHEAD_BYTES))

    required_bytes = block_count * info.block_bytes
    if required_bytes > info.free_bytes:
        raise InputError(
            f"{port}: the build needs {required_bytes // 1024} KB beside the current one, and "
            f"{info.free_bytes // 1024} KB is free; remove files from the board, "
            "omit a --with option, or train a smaller model with --max-flash"
        )


def _validate_settings(repl: Repl, set_arguments: list[str], sensor: str | Path | None) -> None:
    """Reject settings that conflict with the saved ones, or that select a missing decoder."""
    stored_file = repl.read_file(INSTALL_DIRECTORY + SETTINGS_FILE)
    settings_file = build_settings_file(set_arguments, stored_file)
    if f"sensor={CUSTOM}".encode() in settings_file and not sensor:
        raise InputError(
            f"{repl.port}: the board is set to sensor={CUSTOM}; pass the decoder's file as --sensor"
        )


def _install_build(repl: Repl, build: Build, current_directory: str) -> None:
    """Copy `build` into the inactive build directory, and mark it for a trial start."""
    file_count = len(build.files) + 1
    _log.info("Copying and verifying %d files, %d KB", file_count, build.size_bytes // 1024)
    directory = "build-b" if current_directory == "build-a" else "build-a"
    repl.call("remove_inactive_builds")
    for name, data in build.files.items():
        repl.write_file(f"{INSTALL_DIRECTORY}{directory}/{name}", data)
    repl.call("mark_restart_planned")
    repl.replace_file(INSTALL_DIRECTORY + "trial", directory.encode())
    repl.replace_file("/main.py", build.loader)


def _verify_build_started(console: ConsolePort, build: Build) -> None:
    """Wait for the restart. Raise `CheckFailed` unless `build` runs and passed its self-test."""
    _log.info("Restarting, and waiting for the self-test")
    status = wait_for_firmware(console)
    if status.get("build") == build.id and status.get("self_test") == "passed":
        return

    cause = ""
    with contextlib.suppress(InputError, CheckFailed):  # report the failure even without a cause
        with open_maintenance_repl(console) as repl:
            traceback = repl.read_file(INSTALL_DIRECTORY + "failure.txt") or b""
        traceback_lines = traceback.decode(errors="replace").strip().splitlines()
        if traceback_lines:
            cause = f" ({traceback_lines[-1]})"
        status = wait_for_firmware(console)

    if "build" in status:
        outcome = f"rolled back to build {status['build']}"
    else:
        outcome = "has no other build, and beeps until it is flashed"
    raise CheckFailed(f"{console.port}: build {build.id} did not start{cause}; the board {outcome}")


def _apply_settings(console: ConsolePort, set_arguments: list[str]) -> None:
    """Save the requested settings, if any, on the newly started firmware."""
    if not set_arguments:
        return
    try:
        save_settings(console, set_arguments)
    except InputError as error:
        raise CheckFailed(
            f"the new firmware is running, but its settings were not saved: {error}"
        ) from error
