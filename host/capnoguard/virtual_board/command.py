"""The `emulate` function, which runs a virtual board in real time and serves its panel."""

import contextlib
import os
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from capnoguard.errors import InputError
from capnoguard.protocol.ports import VIRTUAL_PORT_NAME
from capnoguard.rig.pacing import Pacer
from capnoguard.virtual_board.assembly import assemble_board
from capnoguard.virtual_board.board import VirtualBoard
from capnoguard.virtual_board.server import PanelServer

_MAX_HTTP_PORT = 65535
_SHUTDOWN_POLL_INTERVAL_S = 0.1


class Emulation:
    """A virtual board that runs in background threads until it is closed.

    Attributes:
        url: The address of the front panel.
        console: The console port, for `monitor` and `flash`.
    """

    def __init__(
        self, board: VirtualBoard, description: str, http_port: int, cleanup: contextlib.ExitStack
    ) -> None:
        """Start `board`, and take over `cleanup`, which releases it."""
        self._board = board
        self._pacer = Pacer(time.monotonic)
        self._error: Exception | None = None
        server = cleanup.enter_context(PanelServer(board, self._pacer, description, http_port))
        self._is_stopping = server.is_closing
        self.url = server.url
        self.console = board.port.path
        threading.Thread(
            target=server.serve_forever, args=[_SHUTDOWN_POLL_INTERVAL_S], daemon=True
        ).start()
        cleanup.callback(server.shutdown)
        board_thread = threading.Thread(target=self._run_board, daemon=True)
        board_thread.start()
        cleanup.callback(board_thread.join)
        cleanup.callback(self._is_stopping.set)
        self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.close()
        if self._error and not error_type:
            raise self._error

    def send_control(self, control: str, **fields: object) -> None:
        """Operate the board as the panel does. Raise `InputError` if the control is invalid."""
        self._board.submit_control({"control": control, **fields})

    def wait(self) -> None:
        """Block until the board is closed. If its target fails, raise that error."""
        self._is_stopping.wait()
        if self._error:
            raise self._error

    def close(self) -> None:
        """Stop the board and the server, and remove the console port."""
        self._cleanup.close()

    def _run_board(self) -> None:
        board = self._board
        start_ms = board.time_ms
        try:
            while not self._is_stopping.is_set():
                board.step()
                emulated_s = (board.time_ms - start_ms) / 1000
                self._pacer.record_progress(emulated_s)
                self._is_stopping.wait(emulated_s - self._pacer.get_due_time_s())
        except Exception as error:  # `wait` raises it in the caller's thread
            self._error = error
            self._is_stopping.set()


def emulate(
    scenario: str | Path | None = None,
    *,
    target: str = "host",
    sensor: str | Path | None = None,
    models: Sequence[str | Path] = (),
    advisors: Sequence[str] = (),
    http_port: int = 0,
) -> Emulation:
    """Start a virtual board, and return while it runs. Use the result in a `with` block.

    Args:
        scenario: A scenario to play first. It also selects the sensor, settings and advisors.
        target: `host`, `micropython`, `pico` or `pico:FILES`.
        sensor: The sensor to connect: a bundled one's name, or a decoder's file.
        models: Run directories that replace the bundled models.
        advisors: The kinds of advisory model to add.
        http_port: The panel's TCP port on the loopback interface, or 0 for any free port.
    """
    if not hasattr(os, "openpty"):
        raise InputError("emulate needs pseudo-terminals; on Windows, run it under WSL")
    if not 0 <= http_port <= _MAX_HTTP_PORT:
        raise InputError(f"--http-port must be from 0 to {_MAX_HTTP_PORT}, got {http_port}")
    with contextlib.ExitStack() as cleanup:
        directory = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="capnoguard-"))
        port_path = Path(directory, VIRTUAL_PORT_NAME)
        board = assemble_board(port_path, scenario, target, sensor, models, advisors)
        cleanup.callback(board.close)
        return Emulation(board, f"target {target}", http_port, cleanup)
