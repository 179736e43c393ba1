import struct

import pytest
from littlefs import LittleFS, UserContext

from capnoguard.board.uf2 import FLASH_ADDRESS
from capnoguard.rig.targets.pico.storage import read_file

VOLUME_OFFSET = 4096
BLOCK_COUNT = 16


@pytest.mark.parametrize("byte_count", [200, 256, 257, 324, 600, 5000])
def test_read_file_written_with_micropython_cache_size(byte_count):
    size = 4096 * BLOCK_COUNT
    record = b"\x07\x00MP" + struct.pack("<III", FLASH_ADDRESS, FLASH_ADDRESS + VOLUME_OFFSET, size)
    firmware = (b"MicroPython\0" + record).ljust(VOLUME_OFFSET, b"\xff")
    context = UserContext(size)
    volume = LittleFS(
        context,
        block_size=4096,
        block_count=BLOCK_COUNT,
        prog_size=256,
        read_size=32,
        cache_size=1024,
    )
    content = bytes(index % 251 for index in range(byte_count))
    with volume.open("/failure.txt", "wb") as file:
        file.write(content)
    assert read_file(firmware + context.buffer, "/failure.txt") == content
