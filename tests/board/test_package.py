"""`flash --out`, and reading a package back."""

import json
import shutil

import pytest

from capnoguard.board.package import read_package, write_package
from capnoguard.errors import InputError
from capnoguard.paths import GENERATED_DIR


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--set apnea_s=45", "apnea_s must be"),
        ("--set apnea=20", "unknown field apnea"),
        ("--set apnea_s=20 --set APNEA_S=25", "twice"),
        ("--set etco2_low_mmhg=50 etco2_high_mmhg=40", "must be below"),
        ("--set sensor=masimo", "--set sensor=masimo"),
        ("--sensor other", "'other'"),
        ("--board named.py", "BUTTON_PIN is 'D5'"),
        ("--board esp32 --out all.uf2", "CHIP is ESP32"),
    ],
)
def test_package_rejects_invalid_options(command, tmp_path, arguments, message):
    (tmp_path / "named.py").write_text('from boards.pico import *\nBUTTON_PIN = "D5"\n')
    exit_status, _, error = command(
        "flash", "--out", "package", "--board", "pico", *arguments.split()
    )
    assert exit_status == 2
    assert message in error
    assert [path.name for path in tmp_path.iterdir()] == ["named.py"]


def test_package_rejects_model_that_fails_self_test(tmp_path):
    run_directory = shutil.copytree(GENERATED_DIR / "apnea", tmp_path / "run")
    wrong_manifest = json.loads((GENERATED_DIR / "paco2" / "paco2.json").read_text())
    wrong_manifest["name"] = "apnea_capnogram"
    (run_directory / "apnea_capnogram.json").write_text(json.dumps(wrong_manifest))
    with pytest.raises(InputError, match=r"run: the model fails the firmware's self-test"):
        write_package(tmp_path / "package", "pico", models=[run_directory])


def test_package_omits_unused_modules(tmp_path):
    def list_optional_directories():
        files, _ = read_package(tmp_path)
        return [
            name for name in ("advisors", "bedside") if any(f"/{name}/" in path for path in files)
        ]

    write_package(tmp_path, "pico_bedside", advisors=["paco2"])
    assert list_optional_directories() == ["advisors", "bedside"]
    write_package(tmp_path, "pico")
    assert list_optional_directories() == []


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("absent.uf2", "absent.uf2"),
        (".", "not a complete package"),
        ("esp32", "RP2040"),
        ("pico,pico", "pico,pico"),
    ],
)
def test_pico_target_rejects_invalid_files(command, files, message):
    exit_status, _, error = command("hil", "capnostat_apnea", "--target", f"pico:{files}")
    assert exit_status == 2
    assert message in error


def test_package_must_fit_heap(tmp_path):
    advisors = ["paco2", "blood-gas", "hypoxemia"]
    write_package(tmp_path / "screen", "pico_w_bedside")
    write_package(tmp_path / "both", "pico_bedside", advisors=advisors)
    with pytest.raises(InputError, match="the pico_w_bedside has 192 KB; omit a --with"):
        write_package(tmp_path / "rejected", "pico_w_bedside", advisors=advisors)
    board_file = tmp_path / "small.py"
    board_file.write_text("from boards.esp32 import *\nHEAP_BYTES = 102400\n")
    with pytest.raises(InputError, match=r"small\.py has 100 KB; train smaller models"):
        write_package(tmp_path / "rejected", board_file)
    assert not (tmp_path / "rejected").exists()
