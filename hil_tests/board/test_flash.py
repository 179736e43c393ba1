"""`flash` on the mock board."""

import importlib
import json
import shutil

import pytest

from capnoguard.board import repl as repl_module
from capnoguard.board.flash import flash
from capnoguard.board.package import write_package
from capnoguard.board.repl import Repl, open_maintenance_repl
from capnoguard.board.rp2 import get_micropython_source
from capnoguard.board.sensor_file import load_decoder
from capnoguard.board.settings import save_settings
from capnoguard.cli import main
from capnoguard.errors import CheckFailed, InputError
from capnoguard.paths import BOARDS_DIR, GENERATED_DIR
from capnoguard.protocol import ports
from capnoguard.rig.simulator import Segment
from hil_tests.board.helpers import (
    BREATHING,
    RELEASES,
    create_sensor,
    get_alarms,
    get_settings,
    get_status,
    open_console,
    open_repl,
    read_released_package,
    run_mpremote,
    write_files,
)
from hil_tests.board.mock_board import create_blank_image
from tests.protocol.mock_ports import create_usb_port_info

pytestmark = pytest.mark.slow
# Really filling the heap would make an earlier allocation fail, so this replaces `gc.mem_free`.
REPORT_NEARLY_FULL_HEAP = """
import gc, sys
class MockGc:
    collect = gc.collect
    threshold = gc.threshold
    mem_free = lambda: 4096
sys.modules["boards.launch"].gc = MockGc
"""
PICO_SOURCE = (BOARDS_DIR / "pico.py").read_text()
WRONG_SCORE = "def score(features): return 1"


def assert_running(board, build_id):
    """Assert that the board runs `build_id`, and did not report an unplanned restart."""
    expected = {"build": build_id, "self_test": "passed", "patient_attached": False}
    assert get_status(board).items() >= expected.items()


def test_upgrade_keeps_settings_files_and_previous_build(create_board, capsys):
    board = create_board()
    user_files = {"/notes.txt": b"a", "/boot.py": b"# b", "/capnoguard/notes.txt": b"c"}
    write_files(board, user_files)
    with open_console(board) as console:
        save_settings(console, ["policy=gate"])
    old_build_id = get_status(board)["build"]
    assert main(["flash", "--port", board.port, "--with", "paco2", "--sensor", "masimo"]) == 0
    board.power_off()
    board.power_on()

    new_build_id = get_status(board)["build"]
    assert new_build_id != old_build_id
    assert f"Installed build {new_build_id}" in capsys.readouterr().out
    assert get_settings(board).items() >= {"policy": "gate", "sensor": "masimo"}.items()
    assert "restart" not in get_alarms(board)
    with open_repl(board) as repl:
        assert {path: repl.read_file(path) for path in user_files} == user_files
        paths = repl.call("list_tree", "")
    assert "/capnoguard/build-a/capno/firmware.mpy" in paths
    advisor_directory = "/capnoguard/build-b/capno/advisors/"
    advisors = {path.removeprefix(advisor_directory) for path in paths if "advisors/" in path}
    assert {"__init__.mpy", "paco2.mpy"} <= advisors
    assert not {"blood_gas.mpy", "hypoxemia.mpy"} & advisors


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (WRONG_SCORE, "self-test failed"),
        ("raise MemoryError", "self-test failed"),
        ("import time\nwhile True: time.sleep_ms(500)", "watchdog"),
    ],
)
def test_faulty_model_rolls_back(create_board, append_to_models, source, cause):
    board = create_board()
    old_build_id = get_status(board)["build"]
    append_to_models(source)
    message = f"did not start .*{cause}.*rolled back to build {old_build_id}"
    with pytest.raises(CheckFailed, match=message):
        flash(board.port)
    assert_running(board, old_build_id)


@pytest.mark.parametrize("version", RELEASES)
def test_release_rolls_back_then_upgrades(create_board, append_to_models, tmp_path, version):
    board = create_board(create_blank_image())
    files = read_released_package(version, tmp_path)
    write_files(board, {f"/{path}": data for path, data in files.items()})
    old_build_id = get_status(board)["build"]
    with open_console(board) as console:
        save_settings(console, ["apnea_s=22"])
    append_to_models(WRONG_SCORE)
    with pytest.raises(CheckFailed, match=f"self-test failed.*rolled back to build {old_build_id}"):
        flash(board.port)
    assert_running(board, old_build_id)
    append_to_models("")
    assert_running(board, flash(board.port).build.id)
    assert get_settings(board)["apnea_s"] == 22


@pytest.mark.parametrize("version", RELEASES)
def test_released_loader_starts_new_build(create_board, tmp_path, version):
    """This is the state after a power cut just before an upgrade replaces main.py."""
    board = create_board()
    build_id = get_status(board)["build"]
    write_files(board, {"/main.py": read_released_package(version, tmp_path)["main.py"]})
    assert_running(board, build_id)
    assert_running(board, flash(board.port, advisors=["paco2"]).build.id)


def test_faulty_first_build_is_discarded(create_board, append_to_models):
    board = create_board(create_blank_image())
    append_to_models(WRONG_SCORE)
    with pytest.raises(CheckFailed, match=r"self-test failed.*has no other build"):
        flash(board.port)


def test_corrupt_transfer_keeps_old_build(create_board, monkeypatch):
    board = create_board()
    old_build_id = get_status(board)["build"]
    encode = repl_module.base64.b64encode
    monkeypatch.setattr(repl_module.base64, "b64encode", lambda data: encode(data[::-1]))
    with pytest.raises(CheckFailed, match="SHA-256 mismatch after writing /capnoguard/build-b/"):
        flash(board.port, advisors=["paco2"])
    assert_running(board, old_build_id)


def test_host_disconnection_keeps_old_build(create_board):
    board = create_board()
    old_build_id = get_status(board)["build"]
    with open_console(board) as console, open_maintenance_repl(console) as repl:
        repl.write_file("/capnoguard/build-b/capno/firmware.mpy", b"partial")
        console.close()
    assert board.boot_count == 2
    board.expire_watchdog()
    board.wait_until(lambda: board.boot_count == 3)
    assert_running(board, old_build_id)


def test_flash_reports_lost_port(create_board, monkeypatch):
    board = create_board()
    write_file = Repl.write_file

    def write_then_power_off(*arguments):
        write_file(*arguments)
        board.power_off()

    monkeypatch.setattr(Repl, "write_file", write_then_power_off)
    with pytest.raises(InputError, match=f"{board.port}: the port was disconnected"):
        flash(board.port)


def test_flash_follows_renamed_port(create_board, monkeypatch, tmp_path):
    board = create_board()

    def list_ports():
        """Give the board a new port name at each boot."""
        link = tmp_path / f"ttyACM{board.boot_count}"
        if not link.is_symlink():
            for old_link in tmp_path.glob("ttyACM*"):
                old_link.unlink()
            link.symlink_to(board.port)
        return [create_usb_port_info(link)]

    monkeypatch.setattr(ports.list_ports, "comports", list_ports)
    assert_running(board, flash().build.id)
    assert not (tmp_path / "ttyACM1").is_symlink()


def test_flash_rejects_device_with_patient(create_board):
    board = create_board(sensor=create_sensor(BREATHING))
    board.run_until(8)
    with pytest.raises(InputError, match="monitoring a patient"):
        flash(board.port)
    assert board.boot_count == 1
    assert get_status(board)["state"] == "monitoring"


def test_flash_rejects_device_with_no_breath_yet_alarm(create_board):
    board = create_board(sensor=create_sensor([Segment("apnea", 600)]))
    board.run_until(35)
    with pytest.raises(InputError, match=r"alarm \(no_breath_yet\).*standby"):
        flash(board.port)
    assert get_alarms(board)["no_breath_yet"] == "high"


def test_flash_succeeds_during_sensor_fault_without_patient(create_board):
    board = create_board()
    board.run_until(35)
    assert get_alarms(board)["sensor_fault"] == "high"
    assert_running(board, flash(board.port, advisors=["paco2"]).build.id)


def test_dry_run_changes_nothing(create_board, capsys):
    def get_file_digests():
        with open_repl(board) as repl:
            paths = [path for path in repl.call("list_tree", "") if "." in path]
            return {path: repl.call("compute_digest", path) for path in paths}

    board = create_board()
    build_id = get_status(board)["build"]
    digests = get_file_digests()
    assert main(["flash", "--port", board.port, "--with", "paco2", "--dry-run"]) == 0
    assert "capno/advisors/paco2.mpy" in capsys.readouterr().out
    assert get_file_digests() == digests
    assert_running(board, build_id)


def test_flash_keeps_foreign_main_py(create_board):
    board = create_board(create_blank_image())
    write_files(board, {"/main.py": b"x = 1"})
    with pytest.raises(InputError, match=r"mpremote cp :main\.py"):
        flash(board.port)
    with open_repl(board) as repl:
        assert repl.call("os.listdir", "/") == ["main.py"]
        assert repl.read_file("/main.py") == b"x = 1"


@pytest.mark.parametrize(
    ("image_kb", "board_options", "flash_options", "message"),
    [
        (96, {}, {}, r"needs \d+ KB .* \d+ KB is free"),
        (848, {"version": (1, 22, 2)}, {}, r"micropython 1\.22\.2.* 1\.23 or later"),
        (848, {"machine": "A module with ESP32S3"}, {}, "matches 'A module with ESP32S3'"),
        (
            848,
            {"machine": "Raspberry Pi Pico W with RP2040"},
            {"board": "pico_bedside", "advisors": ["paco2", "blood-gas", "hypoxemia"]},
            r"needs \d+ KB of heap, but the Raspberry Pi Pico W .* has 192 KB; omit a --with",
        ),
        (848, {}, {"board": "esp32"}, "--board esp32 .* Raspberry Pi Pico"),
    ],
)
def test_flash_rejects_unsuitable_board(
    create_board, image_kb, board_options, flash_options, message
):
    board = create_board(create_blank_image(image_kb * 1024), **board_options)
    with pytest.raises(InputError, match=message):
        flash(board.port, **flash_options)
    assert b"capno" not in board.image_path.read_bytes()


def test_nearly_full_heap_fails_trial(create_board, append_to_models):
    append_to_models(REPORT_NEARLY_FULL_HEAP)
    with pytest.raises(CheckFailed, match=r"only 4096 bytes of heap.*rolled back"):
        flash(create_board().port)


def test_flash_rejects_fat_filesystem(create_board):
    board = create_board(create_blank_image(), fat=True)
    write_files(board, {"/boot.py": b""})
    with pytest.raises(InputError, match="filesystem is FAT"):
        flash(board.port)


def test_custom_board_file_is_used_and_required_again(create_board, tmp_path):
    board_file = tmp_path / "custom.py"
    board_file.write_text(PICO_SOURCE.replace("SOUNDER_PIN = 15", "SOUNDER_PIN = 22"))
    board = create_board(wiring=board_file)
    board.run_until(1)
    assert not board.get_onsets_s("sounder")
    flash(board.port, board=board_file)
    assert board.get_onsets_s("sounder")
    with pytest.raises(InputError, match=r"custom\.py.*--board"):
        flash(board.port)


def test_custom_decoder_is_used_and_required_again(create_board, tmp_path):
    assert main(["example", "sensor", "--out", str(tmp_path / "sensor")]) == 0
    decoder_file = tmp_path / "sensor" / "acme.py"
    board = create_board()
    flash(board.port, sensor=decoder_file)
    assert get_settings(board)["sensor"] == "custom"
    assert board.report.baud == load_decoder(decoder_file).BAUD
    with pytest.raises(InputError, match=r"sensor=custom.*--sensor"):
        flash(board.port)


@pytest.mark.parametrize("name", ["SOUNDER_PIN", "RED_PIN"])
def test_invalid_pin_on_unknown_chip_keeps_old_build(create_board, tmp_path, name):
    board_file = tmp_path / "custom.py"
    board_file.write_text(f'{PICO_SOURCE}CHIP = "OTHER"\n{name} = 150\n')
    board = create_board(machine="A board with OTHER")
    old_build_id = get_status(board)["build"]
    with pytest.raises(CheckFailed, match="invalid pin"):
        flash(board.port, board=board_file)
    assert_running(board, old_build_id)


def test_simulated_model_requires_demo(create_board, tmp_path):
    run_directory = shutil.copytree(GENERATED_DIR / "apnea", tmp_path / "run")
    run_file = run_directory / "run.json"
    run_file.write_text(json.dumps(json.loads(run_file.read_text()) | {"simulated": True}))
    board = create_board()
    with pytest.raises(InputError, match="simulated data; add --demo"):
        flash(board.port, models=[run_directory])
    assert board.boot_count == 1
    assert_running(board, flash(board.port, models=[run_directory], demo=True).build.id)


def test_mip_installs_package(create_board, tmp_path):
    assert main(["flash", "--out", str(tmp_path / "package"), "--board", "pico"]) == 0
    index_path = tmp_path / "package" / "package.json"
    board = create_board(create_blank_image())
    board.sleep(1)  # the mock board discards input until its REPL has started
    run_mpremote(board, "mip", "install", "--target", "/", str(index_path), "+", "reset")
    board.wait_until(lambda: board.boot_count == 2)
    assert_running(board, json.loads(index_path.read_text())["version"])


def test_micropython_parses_freeze_manifest(pico, tmp_path, monkeypatch):
    build = write_package(tmp_path / "package", "pico")
    monkeypatch.syspath_prepend(get_micropython_source() / "tools")
    manifestfile = importlib.import_module("manifestfile")
    (tmp_path / "boards").mkdir()
    (tmp_path / "boards" / "manifest.py").touch()
    variables = {"PORT_DIR": str(tmp_path), "MPY_LIB_DIR": None}
    manifest = manifestfile.ManifestFile(manifestfile.MODE_FREEZE, variables)
    manifest.execute(str(tmp_path / "package" / "manifest.py"))
    frozen_paths = {file.target_path for file in manifest.files()}
    assert frozen_paths == {"main.py", *build.files} - {"board"}
