"""Start a board from the flash content left by a power cut during or after each write."""

import pytest

from capnoguard.board.flash import flash
from capnoguard.board.settings import save_settings
from capnoguard.rig.simulator import Segment
from hil_tests.board.helpers import (
    create_sensor,
    get_alarms,
    get_apnea_alarm_time_s,
    get_settings,
    get_status,
    open_console,
)
from hil_tests.board.mock_board import MockBoard, generate_power_cut_images, read_journal

pytestmark = pytest.mark.slow


@pytest.fixture
def boot_after_each_cut(tool, tmp_path):
    """A generator of running boards: one for each power cut in the writes made on `board`."""

    def generate_boards(initial_image, board, segments):
        board.power_off()
        for image in generate_power_cut_images(initial_image, read_journal(board.journal_path)):
            sensor = create_sensor(segments)
            with MockBoard(tool("micropython"), tmp_path / "cut", image, sensor=sensor) as booted:
                yield booted

    return generate_boards


def test_power_cut_during_flash_leaves_working_monitor(create_board, boot_after_each_cut):
    board = create_board()
    with open_console(board) as console:
        save_settings(console, ["apnea_s=10"])  # shortens each run, and shows that it is kept
    # With two builds on the board, the next flash starts by removing one.
    old_build_id = flash(board.port).build.id
    board.power_off()
    initial_image = board.image_path.read_bytes()
    board = create_board(initial_image)
    new_build_id = flash(board.port, advisors=["paco2"]).build.id

    segments = [Segment("breathing", 4, rate_bpm=30), Segment("apnea", 60)]
    build_ids = []
    for booted in boot_after_each_cut(initial_image, board, segments):
        booted.run_until(14)
        status = get_status(booted)
        assert status["self_test"] == "passed"
        assert "apnea" in [alarm["name"] for alarm in status["alarms"]]
        assert 13.5 <= get_apnea_alarm_time_s(booted) <= 14
        build_ids.append(status["build"])

    old_count = build_ids.count(old_build_id)
    new_count = build_ids.count(new_build_id)
    print(f"{len(build_ids)} power cuts: {old_count} left the old build, {new_count} the new")
    assert build_ids == [old_build_id] * old_count + [new_build_id] * new_count
    assert old_count > 100
    assert new_count > 0


def test_power_cut_during_save_keeps_settings(create_board, flashed_image, boot_after_each_cut):
    board = create_board()
    saved_values = list(range(29, 9, -1))  # enough saves to make littlefs compact its directory
    with open_console(board) as console:
        for value in saved_values:
            save_settings(console, [f"apnea_s={value}"])

    loaded_values = []
    for booted in boot_after_each_cut(flashed_image, board, [Segment("breathing", 5)]):
        assert get_alarms(booted) == {}
        loaded_values.append(get_settings(booted)["apnea_s"])
    assert loaded_values == sorted(loaded_values, reverse=True)  # no value is ever reverted
    assert set(loaded_values) == {30, *saved_values}
