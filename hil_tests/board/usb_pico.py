"""Emulated Picos whose USB port is a pty, and which run in lockstep with the host's clock."""

import os

from capnoguard.board.wiring import load_wiring
from capnoguard.rig.targets.pico.chip import Chip
from capnoguard.virtual_board.assembly import assemble_board
from capnoguard.virtual_board.pty_port import UsbPort
from tests.protocol.simulated_clock import SimulatedClock

_MAX_STEP_MS = 5


class UsbPico(SimulatedClock):
    """A bare chip with any flash contents. Its `port` disappears at each restart."""

    def __init__(self, directory, flash_image):
        super().__init__()
        self._usb = UsbPort(directory / "console")
        self._chip = Chip(flash_image, load_wiring("pico"))
        self.port = self._usb.path

    def __enter__(self):
        self.wait_until(lambda: os.path.exists(self.port))
        return super().__enter__()

    def __exit__(self, *_):
        super().__exit__()
        self._usb.disconnect()
        self._chip.close()

    def advance(self, max_ms, reading_fd=None):
        duration_ms = min(max_ms, _MAX_STEP_MS)
        self.host_time_ms += duration_ms
        step = self._chip.run(duration_ms, console=self._usb.read())
        self._usb.write(step.console)
        self._usb.update(duration_ms, step.boot_count > 0, step.usb_connected)


class VirtualPico(SimulatedClock):
    """The board of `capnoguard emulate --target pico:PACKAGE`, without a patient."""

    def __init__(self, directory, package_directory):
        super().__init__()
        self.board = assemble_board(directory / "console", target_name=f"pico:{package_directory}")
        self.board.submit_control({"control": "patient", "breathing": False})
        self.port = self.board.port.path

    def __exit__(self, *_):
        super().__exit__()
        self.board.close()

    def advance(self, max_ms, reading_fd=None):
        self.board.step()
        self.host_time_ms += self.board.step_ms
