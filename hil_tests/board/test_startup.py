"""The loader and the hardware layer: after any failure, the board either monitors or beeps."""

import itertools

import pytest

from capnoguard.board.flash import flash
from capnoguard.protocol.client import ConsolePort
from hil_tests.board.helpers import (
    APNEA_FROM_10_S,
    BREATHING,
    create_sensor,
    get_alarms,
    get_apnea_alarm_time_s,
    get_status,
    open_console,
    run_mpremote,
    write_files,
)
from hil_tests.board.mock_board import TICKS_PERIOD, create_blank_image

pytestmark = pytest.mark.slow
UNEMULATED_MACHINES = {
    "pico2": "Raspberry Pi Pico2 with RP2350",
    "esp32": "Generic ESP32 module with ESP32",
}
# The self-test passes tuples, so this model fails only when it scores a patient.
MODEL_FAILING_AFTER_SELF_TEST = """
_original_score = score
def score(features):
    if isinstance(features, tuple):
        return _original_score(features)
    {statement}
"""


def create_flashed_image(create_board, **options):
    board = create_board(create_blank_image(), **options)
    flash(board.port)
    board.power_off()
    return board.image_path.read_bytes()


@pytest.mark.parametrize(("wiring", "machine"), UNEMULATED_MACHINES.items())
def test_board_file_drives_its_pins(create_board, wiring, machine):
    image = create_flashed_image(create_board, machine=machine)
    board = create_board(image, wiring=wiring, sensor=create_sensor(APNEA_FROM_10_S))
    board.run_until(47)
    for output_name in ("red", "yellow", "cyan", "sounder"):
        assert board.get_onsets_s(output_name)[0] == 0  # the lamp test
    alarm_time_s = get_apnea_alarm_time_s(board)
    assert 39.5 <= alarm_time_s <= 40
    assert len(board.get_onsets_s("sounder", after_s=alarm_time_s)) == 10
    assert board.get_onsets_s("heartbeat")[:45] == pytest.approx(range(45))
    assert board.boot_count == 1
    assert board.report.baud == 19200
    assert board.report.dropped_bytes == 0


def test_tick_wraparound_does_not_change_outputs(create_board):
    def run_apnea(first_tick):
        board = create_board(sensor=create_sensor(APNEA_FROM_10_S), first_tick=first_tick)
        board.run_until(45)
        assert 39.5 <= get_apnea_alarm_time_s(board) <= 40
        return board.output_changes

    expected_changes = run_apnea(first_tick=0)
    for wrap_time_ms in (25, 7_000, 25_010, 39_900):
        assert run_apnea(TICKS_PERIOD - wrap_time_ms) == expected_changes


def test_loop_cycle_does_not_allocate(create_board):
    heap_sizes = []

    def record_heap_size(time_ms, data):
        if time_ms > 2000:
            heap_sizes.append(board.report.heap_bytes)
        return data

    board = create_board(sensor=create_sensor(APNEA_FROM_10_S, record_heap_size))
    with open_console(board) as console:
        console.run_command("stream on")
        for time_s in range(3, 50):
            board.run_until(time_s)
            console.read()
    assert get_apnea_alarm_time_s(board)
    assert len(heap_sizes) > 900
    allocation_count = sum(after > before for before, after in itertools.pairwise(heap_sizes))
    assert allocation_count == 1  # writing the `attached` file


@pytest.mark.parametrize("statement", ["while True: pass", "raise SystemExit"])
def test_hanging_or_exiting_model_restarts_with_alarm(create_board, append_to_models, statement):
    append_to_models(MODEL_FAILING_AFTER_SELF_TEST.format(statement=statement))
    board = create_board(create_flashed_image(create_board), sensor=create_sensor(APNEA_FROM_10_S))
    board.run_until(60)
    assert board.boot_count == 2  # the second boot loads no models, so it does not fail again
    assert 24.5 <= board.get_onsets_s("sounder", after_s=2)[0] <= 27.1
    assert get_alarms(board)["restart"] == "high"


def test_power_cycle_without_patient_raises_no_alarm(create_board):
    board = create_board(sensor=create_sensor(BREATHING))
    board.run_until(3)
    board.power_off()
    board.power_on()
    assert get_alarms(board) == {}


@pytest.mark.parametrize("path", ["build-a/capno/firmware.mpy", "current"])
def test_corrupt_firmware_beeps_until_flashed(create_board, path):
    board = create_board()
    write_files(board, {f"/capnoguard/{path}": b"corrupt"})
    restart_time_s = board.time_ms / 1000
    board.run_for(12)
    assert len(board.get_onsets_s("sounder", restart_time_s)) >= 11
    assert not board.get_onsets_s("heartbeat", restart_time_s + 0.1)
    assert get_status(board)["event"] == "cannot_start"
    flash(board.port)
    assert get_status(board)["self_test"] == "passed"


def test_ctrl_c_does_not_stop_monitoring(create_board):
    board = create_board(sensor=create_sensor(APNEA_FROM_10_S))
    with ConsolePort(board.port) as console:
        for time_s in range(0, 43, 3):
            console.write(b"\r\x03\x03\r\x01\x04")
            board.run_until(time_s)
    assert board.boot_count == 1
    assert 39.5 <= get_apnea_alarm_time_s(board) <= 40


def test_maintenance_timeout_resumes_monitoring(create_board):
    board = create_board()
    with open_console(board) as console:
        console.send("maintenance")
        board.wait_until(lambda: board.boot_count == 2)
    restart_time_s = board.time_ms / 1000
    board.run_for(35)
    first_heartbeat_s = board.get_onsets_s("heartbeat", restart_time_s + 0.1)[0]
    assert first_heartbeat_s - restart_time_s <= 30.1
    assert "restart" not in get_alarms(board)


def test_mpremote_connects_during_maintenance(create_board, capsys):
    board = create_board()
    with open_console(board) as console:
        console.send("maintenance")
        board.wait_until(lambda: board.boot_count == 2)
        assert console.reconnect()
        console.write(b"\x03")  # the mock board discards input until its REPL has started
        console.transport.read_until(1, b">>> ")
    run_mpremote(board, "cat", ":/capnoguard/current")
    assert capsys.readouterr().out == "build-a"
