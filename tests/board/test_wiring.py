import pytest

from capnoguard.board.wiring import BUNDLED_BOARDS, choose_wiring, load_wiring
from capnoguard.errors import InputError
from capnoguard.paths import BOARDS_DIR

PICO_SOURCE = (BOARDS_DIR / "pico.py").read_text()


@pytest.mark.parametrize(
    ("machine", "board"),
    [
        ("Raspberry Pi Pico with RP2040", "pico"),
        ("Raspberry Pi Pico2 with RP2350-RISCV", "pico2"),
        ("Generic ESP32 module with SPIRAM with ESP32", "esp32"),
    ],
)
def test_board_file_is_chosen_by_chip(machine, board):
    assert choose_wiring(None, machine, "").name == board


def test_unknown_chip_is_rejected():
    with pytest.raises(InputError, match=r"no bundled board file matches .* with ESP32S3"):
        choose_wiring(None, "Generic ESP32S3 module with ESP32S3", "")


def test_load_accepts_bom_and_crlf(tmp_path):
    (tmp_path / "custom.py").write_bytes(PICO_SOURCE.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_wiring(str(tmp_path / "custom.py")).values == load_wiring("pico").values


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("RED_PIN = 10", "RED_PIN = 15", "RED_PIN and SOUNDER_PIN are both pin 15"),
        ("RED_PIN = 10", "", "RED_PIN not set"),
        ("RED_PIN = 10", "RED_PIN = True", "line 7: expected NAME"),
        ("RED_PIN = 10", "REDPIN = 10", "line 7: expected NAME"),
        ("RED_PIN = 10", "RED_PIN = print(1)", "line 7: expected NAME"),
        ("RED_PIN = 10", "RED_PIN =", "invalid Python syntax"),
        ("RED_PIN = 10", "RED_PIN = 30", r"RED_PIN cannot be 30 \(use 0 to 29\)"),
        ("RED_PIN = 10", 'RED_PIN = "GP41"', "RED_PIN cannot be 41"),
        ("RED_PIN = 10", 'RED_PIN = "GP15"', "both pin 15"),
        ("SENSOR_UART = 1", "SENSOR_UART = 2", "SENSOR_UART cannot be 2"),
        ("SENSOR_UART = 1", "SENSOR_UART = 0", r"SENSOR_TX_PIN cannot be 4 \(use 0, 12, 16, 28\)"),
        ("SENSOR_RX_PIN = 5", "SENSOR_RX_PIN = 6", "SENSOR_RX_PIN cannot be 6"),
        (
            "RED_PIN = 10",
            "RED_PIN = 10\nENTRY_BUTTON_PIN = 2",
            "SCREEN_I2C, SCREEN_SDA_PIN, SCREEN_SCL_PIN not set",
        ),
        (
            "RED_PIN = 10",
            "from boards.pico_bedside import *\nSCREEN_I2C = 1",
            "SCREEN_SDA_PIN cannot be 16",
        ),
        (
            "SOUNDER_PIN = 15",
            "from boards.esp32 import *\nBUTTON_PIN = 34",
            "BUTTON_PIN cannot be 34",
        ),
        ("SOUNDER_PIN = 15", "from boards.esp32 import *\nRED_PIN = 6", "RED_PIN cannot be 6"),
        (
            "SOUNDER_PIN = 15",
            "from boards.esp32 import *\nSENSOR_UART = 0",
            "SENSOR_UART cannot be 0",
        ),
    ],
)
def test_load_rejects_invalid_board_file(tmp_path, old, new, message):
    (tmp_path / "custom.py").write_text(PICO_SOURCE.replace(old, new))
    with pytest.raises(InputError, match=message):
        load_wiring(str(tmp_path / "custom.py"))


@pytest.mark.parametrize("name", BUNDLED_BOARDS)
def test_upgrade_keeps_installed_board_file(name):
    machine = f"A board with {load_wiring(name).values['CHIP']}"
    assert choose_wiring(None, machine, name).name == name
