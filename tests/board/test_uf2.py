import struct

import pytest

from capnoguard.board.uf2 import encode_uf2, read_uf2
from capnoguard.errors import InputError
from capnoguard.rig.targets.pico.storage import build_flash_image

FLASH = bytes(range(256)) * 5
UF2 = encode_uf2(FLASH)
RP2040_FAMILY_ID = 0xE48BFF56


def replace_word(old, new):
    return UF2.replace(struct.pack("<I", old), struct.pack("<I", new))


def test_uf2_round_trip(tmp_path):
    expected_header = (0x0A324655, 0x9E5D5157, 0x2000, 0x10000000, 256, 0, 5, RP2040_FAMILY_ID)
    assert struct.unpack("<8I", UF2[:32]) == expected_header
    (tmp_path / "image.uf2").write_bytes(UF2)
    assert read_uf2(tmp_path / "image.uf2") == FLASH


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "the size is 0 bytes"),
        (bytes(1024), "magic number"),
        (UF2[:1024], "2 of 5 blocks"),
        (replace_word(RP2040_FAMILY_ID, 0xE48BFF59), "family ID 0xe48bff59"),
        (replace_word(0x10000400, 0x20000000), "address 0x20000000"),
        (UF2, "MicroPython"),
    ],
    ids=["empty", "zeros", "truncated", "pico2", "ram_address", "other_program"],
)
def test_invalid_uf2_is_rejected(tmp_path, content, message):
    (tmp_path / "image.uf2").write_bytes(content)
    with pytest.raises(InputError, match=message):
        build_flash_image(read_uf2(tmp_path / "image.uf2"), {})
