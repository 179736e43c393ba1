"""A virtual board and its server, whose clocks advance only when a test says so."""

import contextlib
import threading

from capnoguard.rig.pacing import Pacer
from capnoguard.rig.targets.screen import read_pixels
from capnoguard.virtual_board.assembly import assemble_board
from capnoguard.virtual_board.server import PanelServer

CYCLES_PER_S = 20


class BoardHarness:
    def __init__(self, directory, *arguments, **options):
        self.board = assemble_board(directory / "console", *arguments, **options)
        self.clock_s = 0.0
        self.pacer = Pacer(lambda: self.clock_s)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.board.close()

    def send(self, control, **fields):
        self.board.submit_control({"control": control, **fields})

    def run_for(self, duration_s):
        for _ in range(round(duration_s * CYCLES_PER_S)):
            self.board.run_cycle()

    def get_update(self):
        """Return what a page receives when it connects."""
        return self.board.feed.wait_for_update(0, timeout_s=0)

    def get_state(self):
        return self.get_update()["state"]

    def get_log(self):
        return [entry.text for entry in self.get_update()["log"]]

    def read_screen(self):
        return read_pixels(self.board.screen.get_pixels())

    @contextlib.contextmanager
    def serve(self, http_port=0):
        with PanelServer(self.board, self.pacer, "target host", http_port) as server:
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            try:
                yield server
            finally:
                server.shutdown()
