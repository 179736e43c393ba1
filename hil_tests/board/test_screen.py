"""A missing or stuck screen fails a trial start, and never stops the current build."""

import pytest

from capnoguard.board import flash as flash_module
from capnoguard.board.flash import flash
from capnoguard.errors import CheckFailed
from hil_tests.board.helpers import (
    APNEA_FROM_10_S,
    create_sensor,
    get_alarms,
    get_apnea_alarm_time_s,
    get_status,
)
from hil_tests.board.mock_board import create_blank_image

pytestmark = pytest.mark.slow
ESP32 = "Generic ESP32 module with ESP32"


def test_absent_screen_fails_trial(create_board):
    board = create_board(screen="absent")
    old_build_id = get_status(board)["build"]
    message = f"screen failed to open: no I2C response.*rolled back to build {old_build_id}"
    with pytest.raises(CheckFailed, match=message):
        flash(board.port, board="pico_bedside")


def test_screen_module_that_cannot_load_fails_trial(create_board, monkeypatch):
    compile_core = flash_module.compile_core
    corrupt_files = {"capno/bedside/screen.mpy": b"corrupt"}
    monkeypatch.setattr(
        flash_module, "compile_core", lambda *arguments: compile_core(*arguments) | corrupt_files
    )
    with pytest.raises(CheckFailed, match=r"screen failed to open: its modules.*rolled back"):
        flash(create_board().port, board="pico_bedside")


def test_later_screen_failure_on_esp32_only_raises_screen_fault(create_board):
    board = create_board(create_blank_image(), machine=ESP32)
    flash(board.port, board="esp32_bedside")
    assert "screen_fault" not in get_alarms(board)
    board.power_off()
    image = board.image_path.read_bytes()

    for failure in ("stuck", "invalid_bus"):
        sensor = create_sensor(APNEA_FROM_10_S)
        board = create_board(image, machine=ESP32, wiring="esp32", sensor=sensor, screen=failure)
        board.run_until(42)
        assert board.boot_count == 1
        assert 39.5 <= get_apnea_alarm_time_s(board) <= 40
        assert get_alarms(board)["screen_fault"] == "low"
        assert len(board.get_onsets_s("heartbeat")) >= 42
        board.power_off()
