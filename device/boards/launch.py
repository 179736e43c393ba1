"""Put one build together. main.py calls `launch` of the old build too, after a rollback: keep its signature."""
# ruff: noqa: E402

import gc

gc.threshold(
    24000
)  # without collections between imports, no free piece of the heap is large enough for a buffer

import machine
import micropython

from boards.hardware import HardwareBoard
from capno.compat import TYPE_CHECKING
from capno.loader import boot
from capno.settings import SETTINGS_FILE

if TYPE_CHECKING:
    from typing import Callable

    from capno.firmware import Firmware


def launch(
    home: str,
    sound: "Callable[[int], None]",
    watchdog: machine.WDT,
    unplanned_restart: bool,
    on_trial: bool,
) -> "Firmware":
    """Return the firmware after its first pass, or raise."""
    if hasattr(micropython, "alloc_emergency_exception_buf"):  # other ports have one built in
        micropython.alloc_emergency_exception_buf(
            256
        )  # so that an error with the heap locked still says where
    build = __import__(
        "build_info"
    )  # written by `flash`: the board file's values, BUILD, MODELS and SETTINGS
    board = HardwareBoard(build, home, sound, watchdog, unplanned_restart)
    if build.SETTINGS and board.read_file(SETTINGS_FILE) is None:
        board.write_file(SETTINGS_FILE, build.SETTINGS)  # saved, so that a later build keeps them
    watchdog.feed()
    firmware = boot(board, build.MODELS, build.BUILD)
    if on_trial and not firmware.self_test_passed:
        raise RuntimeError(
            "the self-test failed: a model did not load, or gave a wrong answer to its checks"
        )
    gc.threshold(-1)
    gc.collect()
    firmware.step()
    return firmware
