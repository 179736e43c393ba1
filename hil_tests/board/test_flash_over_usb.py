"""`flash` over the USB of MicroPython's rp2 port, on the emulated Pico.

Timeouts have their production values, and are measured in emulated time.
"""

import pytest

from capnoguard.board.flash import flash
from capnoguard.board.rp2 import get_unmodified_firmware
from capnoguard.board.settings import save_settings
from capnoguard.errors import CheckFailed
from capnoguard.rig.targets.pico.storage import build_flash_image
from capnoguard.rig.targets.screen import read_pixels
from hil_tests.board.helpers import (
    RELEASES,
    extract_released_package,
    get_settings,
    get_status,
    open_console,
)
from hil_tests.board.usb_pico import UsbPico, VirtualPico

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("pico")]
ARMV6M = 4  # the architecture's number in an .mpy header


def test_first_flash_and_rollback(tmp_path, append_to_models):
    with UsbPico(tmp_path, build_flash_image(get_unmodified_firmware(), {})) as board:
        result = flash(board.port)
        assert result.machine == "Raspberry Pi Pico with RP2040"
        assert result.board == "pico"
        assert result.build.files["apnea_full.mpy"][2] >> 2 == ARMV6M

        append_to_models("def score(features): return 1")
        message = f"did not start .*self-test failed.*rolled back to build {result.build.id}"
        with pytest.raises(CheckFailed, match=message):
            flash(board.port)
        status = get_status(board)
        assert (status["build"], status["self_test"]) == (result.build.id, "passed")


@pytest.mark.parametrize("version", RELEASES)
def test_upgrade_from_release_keeps_settings(tmp_path, version):
    settings = {"sensor": "masimo", "policy": "gate", "apnea_s": 22, "pressure_mmhg": 640}
    with VirtualPico(tmp_path, extract_released_package(version, tmp_path)) as board:
        old_build_id = get_status(board)["build"]
        with open_console(board) as console:
            save_settings(console, [f"{key}={value}" for key, value in settings.items()])
        new_build_id = flash(board.port, board="pico_bedside", settings={"pause_s": 60}).build.id
        assert old_build_id != new_build_id
        assert get_status(board)["build"] == new_build_id
        assert get_settings(board).items() >= (settings | {"pause_s": 60}).items()

        # The new build draws on the panel's screen, which the old build did not have.
        screen = board.board.screen
        board.wait_until(lambda: read_pixels(screen.get_pixels())["headline"], timeout_s=5)
