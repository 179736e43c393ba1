"""Faults reported in other MicroPython projects. Each docstring cites the public reports.

Every test here also covers micropython/micropython#6851 and #9979, because the mock UART blocks
indefinitely on a read of more bytes than have arrived. #18581, a boot.py that never returns, cannot
occur, because no boot.py is installed.
"""

import pytest

from hil_tests.board.helpers import (
    APNEA_FROM_10_S,
    BREATHING,
    create_sensor,
    get_alarms,
    get_apnea_alarm_time_s,
    get_status,
)

pytestmark = pytest.mark.slow
CTRL_C = 3


def test_stall_loses_no_sensor_data(create_board):
    """pycom/pycom-micropython-sigfox#129, bbcmicrobit/micropython#472, micropython#6999."""
    board = create_board(sensor=create_sensor(BREATHING))
    board.run_until(6)
    board.stall_ms = 1900
    board.run_for(8)
    assert board.boot_count == 1
    assert board.report.dropped_bytes == 0
    assert get_status(board)["lost_samples"] == 0
    assert not board.get_onsets_s("sounder", after_s=2)


def test_uart_overflow_is_counted_and_does_not_delay_alarm(create_board):
    """bbcmicrobit/micropython#504."""
    board = create_board(sensor=create_sensor(APNEA_FROM_10_S), uart_buffer_bytes=256)
    board.run_until(12)
    board.stall_ms = 1000
    board.run_until(42)
    assert board.report.dropped_bytes > 300
    assert 50 <= get_status(board)["lost_samples"] <= 70
    assert 39.5 <= get_apnea_alarm_time_s(board) <= 40


def test_ctrl_c_byte_from_sensor_is_data(create_board):
    """pulkin/micropython#115."""
    sent_bytes = bytearray()

    def record_output(time_ms, data):
        sent_bytes.extend(data)
        return data

    board = create_board(sensor=create_sensor(BREATHING, record_output))
    board.run_until(20)
    assert sent_bytes.count(CTRL_C) > 20
    expected = {"lost_samples": 0, "state": "monitoring", "alarms": []}
    assert get_status(board).items() >= expected.items()


def test_silent_sensor_alarms_and_recovers(create_board):
    """kevinkk525/pms5003_micropython#4."""
    sensor = create_sensor(BREATHING)

    def start_after_20_s(time_ms, commands):
        return sensor(time_ms, commands) if time_ms > 20_000 else b""

    board = create_board(sensor=start_after_20_s)
    board.run_until(35)
    assert board.get_onsets_s("sounder", after_s=1)[0] <= 3
    assert get_status(board).items() >= {"state": "monitoring", "alarms": []}.items()


def test_periodic_byte_loss_raises_sensor_fault(create_board):
    """micropython/micropython#4153."""

    def drop_every_sixteenth_byte(time_ms, data):
        if time_ms <= 8000:
            return data
        return bytes(byte for index, byte in enumerate(data) if index % 16 != 8)

    board = create_board(sensor=create_sensor(APNEA_FROM_10_S, drop_every_sixteenth_byte))
    board.run_until(42)
    assert 8 < board.get_onsets_s("sounder", after_s=2)[0] <= 11
    assert get_apnea_alarm_time_s(board) <= 40
    assert get_alarms(board)["sensor_fault"] == "high"


def test_delayed_bytes_lose_no_samples(create_board):
    """micropython/micropython#8446."""
    delayed_bytes = bytearray()

    def delay_second_half(time_ms, data):
        middle = len(data) // 2
        output = bytes(delayed_bytes) + data[:middle]
        delayed_bytes[:] = data[middle:]
        return output

    board = create_board(sensor=create_sensor(APNEA_FROM_10_S, delay_second_half))
    board.run_until(42)
    assert 39.5 <= get_apnea_alarm_time_s(board) <= 40.05
    assert get_status(board)["lost_samples"] == 0
