"""Stop the firmware, and access the board's files through MicroPython's raw REPL.

The functions that run on the board are in device/tools/installer.py.
"""

import ast
import base64
import contextlib
import hashlib
import io
import struct
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from mpremote.transport import TransportError

from capnoguard.board.build import INSTALL_DIRECTORY
from capnoguard.errors import CheckFailed, InputError
from capnoguard.paths import TOOLS_DIR
from capnoguard.protocol.client import ConsolePort
from capnoguard.protocol.events import Event
from capnoguard.protocol.ports import PortLostError

_MIN_MICROPYTHON_VERSION = (1, 23)
_DOWNLOAD_URL = "https://micropython.org/download"
_RESTART_TIMEOUT_S = 20.0  # covers a restart and USB enumeration
_ATTEMPT_TIMEOUT_S = 1.0
_EXECUTE_TIMEOUT_S = 10.0
_RECONNECT_INTERVAL_S = 0.05
_RIG_BUILD_ID = "rig"  # reported on the `host` and `micropython` targets
_CHUNK_BYTES = 4096  # one flash block
_TEMPORARY_PATH = INSTALL_DIRECTORY + "scratch"
_CONNECTION_ERRORS = (OSError, TransportError, struct.error)  # struct.error: a short read
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class BoardInfo:
    """The result of the installer's `get_board_info`."""

    machine: str  # `sys.implementation._machine`
    mpy_version: int  # `sys.implementation._mpy`
    block_bytes: int
    free_bytes: int  # including the space of inactive builds
    is_case_insensitive: bool  # True of FAT, and not of littlefs
    main_header: bytes | None  # the first bytes of main.py, if it exists
    current_directory: str  # of the active build, or ""
    wiring_name: str  # the board file of the active build, or ""


class Repl:
    """A raw REPL session, created by `open_maintenance_repl`.

    Its methods raise `CheckFailed` for an exception on the board, and `PortLostError` after a
    disconnection.
    """

    def __init__(self, console: ConsolePort) -> None:
        self._console = console
        self.port = console.port
        self.version = ""  # of MicroPython, set by `load_installer`

    def execute(self, code: str) -> bytes:
        """Execute Python statements on the board, and return their output."""
        timeout_s = _EXECUTE_TIMEOUT_S * self._console.timeout_factor
        try:
            output, traceback = self._console.transport.exec_raw(code, timeout_s)
        except _CONNECTION_ERRORS as error:
            raise PortLostError(self.port) from error
        if traceback:
            exception_line = traceback.decode(errors="replace").strip().splitlines()[-1]
            raise CheckFailed(f"{self.port}: the board raised {exception_line}")
        return output

    def evaluate(self, expression: str) -> Any:
        """Evaluate `expression` on the board. Its value's `repr` must be a Python literal."""
        output = self.execute(f"print(repr({expression}))")
        return ast.literal_eval(output.decode().strip())

    def call(self, function_name: str, *arguments: str | int) -> Any:
        """Call a function on the board, and return its result."""
        return self.evaluate(f"{function_name}({', '.join(map(repr, arguments))})")

    def load_installer(self) -> None:
        """Define the installer's functions on the board, if its MicroPython is supported."""
        self.execute("import sys")
        name, version = self.evaluate("(sys.implementation.name, sys.implementation.version[:3])")
        self.version = _format_version(version)
        if name != "micropython" or version < _MIN_MICROPYTHON_VERSION:
            raise InputError(
                f"{self.port}: the board runs {name} {self.version}, but the firmware needs "
                f"MicroPython {_format_version(_MIN_MICROPYTHON_VERSION)} or later; "
                f"install it from {_DOWNLOAD_URL}"
            )
        source = (TOOLS_DIR / "installer.py").read_text(encoding="utf-8")
        self.execute(f"INSTALL_DIRECTORY = {INSTALL_DIRECTORY!r}\n{source}")

    def get_board_info(self) -> BoardInfo:
        return BoardInfo(**self.call("get_board_info"))

    def read_file(self, path: str) -> bytes | None:
        """Return up to 2000 bytes of a file, or None if it does not exist."""
        return self.call("read_file", path)

    def write_file(self, path: str, data: bytes) -> None:
        """Write a file, and verify its SHA-256 by reading it back."""
        for offset in range(0, max(1, len(data)), _CHUNK_BYTES):  # an empty file needs one write
            chunk = base64.b64encode(data[offset : offset + _CHUNK_BYTES]).decode()
            mode = "ab" if offset else "wb"
            self.call("write_chunk", path, mode, chunk)
        if self.call("compute_digest", path) != hashlib.sha256(data).digest():
            raise CheckFailed(
                f"{self.port}: SHA-256 mismatch after writing {path}; "
                "try another cable, then another board"
            )

    def replace_file(self, path: str, data: bytes) -> None:
        """Replace a file atomically, by renaming a verified temporary file."""
        self.write_file(_TEMPORARY_PATH, data)
        self.call("os.rename", _TEMPORARY_PATH, path)


@contextlib.contextmanager
def open_maintenance_repl(console: ConsolePort) -> Iterator[Repl]:
    """Stop the firmware and yield a REPL session. Restart the board on exit, even after an error.

    Raise `InputError`, and leave the firmware running, if the device may have a patient.
    """
    _enter_raw_repl(console)
    try:
        repl = Repl(console)
        repl.load_installer()
        yield repl
    finally:
        with contextlib.suppress(*_CONNECTION_ERRORS):
            if console.transport.serial.is_open:
                console.transport.exec_raw_no_follow("import machine; machine.reset()")


def wait_for_firmware(console: ConsolePort) -> Event:
    """Wait for a restart. Return the firmware's `status` or the loader's `cannot_start` event."""
    status = _retry_across_restarts(console, lambda: console.request_status(_ATTEMPT_TIMEOUT_S))
    if status is None:
        raise CheckFailed(
            f"{console.port}: no response from the firmware within "
            f"{_RESTART_TIMEOUT_S * console.timeout_factor:.0f} s of the restart"
        )
    return status


def _retry_across_restarts(console: ConsolePort, attempt: Callable[[], _Result]) -> _Result | None:
    """Call `attempt` until its result is truthy, reconnecting whenever the port is lost.

    Return that result, or None after `_RESTART_TIMEOUT_S`. Raise `PortLostError` if the port is
    still disconnected at that time.
    """
    is_connected = True
    deadline_s = time.monotonic() + _RESTART_TIMEOUT_S * console.timeout_factor
    while time.monotonic() < deadline_s:
        if not is_connected:
            is_connected = console.reconnect()
        if not is_connected:
            time.sleep(_RECONNECT_INTERVAL_S)
            continue
        try:
            result = attempt()
        except (PortLostError, OSError):
            is_connected = False
            continue
        if result:
            return result
    if not is_connected:
        raise PortLostError(console.port)
    return None


def _enter_raw_repl(console: ConsolePort) -> None:
    """Enter the raw REPL. Raise `InputError` if MicroPython does not respond.

    A running firmware is first sent `maintenance`. The board then restarts, and its loader waits
    for a Ctrl-C.
    """
    is_stopping = False
    repl_timeout_s = _ATTEMPT_TIMEOUT_S * console.timeout_factor

    def attempt() -> bool:
        nonlocal is_stopping
        if not is_stopping:
            status = console.request_status(_ATTEMPT_TIMEOUT_S)
            if status and status["event"] == "status":
                _prepare_for_maintenance(console, status)
                is_stopping = True
                console.run_command("maintenance")
                return False
        # mpremote prints the received data on failure. A running firmware ignores its Ctrl-C.
        with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(TransportError):
            console.transport.enter_raw_repl(soft_reset=False, timeout_overall=repl_timeout_s)
            return True
        is_stopping = False
        return False

    if not _retry_across_restarts(console, attempt):
        raise InputError(
            f"{console.port}: no response from MicroPython within "
            f"{_RESTART_TIMEOUT_S * console.timeout_factor:.0f} s; "
            "check that this is the board's port and not the sensor's, "
            f"and that MicroPython ({_DOWNLOAD_URL}) is installed"
        )


def _prepare_for_maintenance(console: ConsolePort, status: Event) -> None:
    """Raise `InputError` if the device may have a patient. Otherwise end any high alarm."""
    if status.get("build") == _RIG_BUILD_ID:
        raise InputError(
            f"{console.port}: this virtual board has no flash memory; "
            "start it with `capnoguard emulate --target pico`"
        )
    high_alarms = {alarm["name"] for alarm in status["alarms"] if alarm["priority"] == "high"}
    # A board on a workbench alarms because it has no sensor. `restart` may indicate a patient.
    is_missing_sensor = "sensor_fault" in high_alarms and "restart" not in high_alarms
    if status["patient_attached"]:
        raise _create_in_use_error(console.port, "is monitoring a patient")
    if high_alarms and not is_missing_sensor:
        names = ", ".join(sorted(high_alarms))
        raise _create_in_use_error(console.port, f"has a high-priority alarm ({names})")
    if high_alarms:
        console.run_command("standby")  # the firmware rejects `maintenance` during a high alarm


def _create_in_use_error(port: str, reason: str) -> InputError:
    return InputError(
        f"{port}: the device {reason}, so it was left running; when no patient is attached, put "
        "it in standby: press s in `capnoguard monitor`, or hold its button twice for 3 to 8 s"
    )


def _format_version(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
