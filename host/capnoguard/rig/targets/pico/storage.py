"""Build and read a Pico's flash image: MicroPython, followed by its littlefs volume."""

import re
import struct
from collections.abc import Mapping
from pathlib import PurePosixPath

from littlefs import LittleFS, LittleFSError, UserContext

from capnoguard.board.uf2 import FLASH_ADDRESS, MAX_FLASH_BYTES
from capnoguard.errors import InputError

_BLOCK_BYTES = 4096
# A block device record in the Pico SDK's binary information: type 7 and tag "MP", followed by the
# address of its name, its address and its size.
_BLOCK_DEVICE_RECORD = re.compile(rb"\x07\x00MP(.{12})", re.DOTALL)


def build_flash_image(firmware: bytes, files: Mapping[str, bytes]) -> bytes:
    """Return the complete flash contents: `firmware`, and a new volume that contains `files`."""
    offset, size = _find_volume(firmware)
    context = UserContext(size)
    volume = _mount_volume(context)
    try:
        for name, data in files.items():
            path = PurePosixPath("/", name)
            volume.makedirs(str(path.parent), exist_ok=True)
            with volume.open(str(path), "wb") as file:
                file.write(data)
    except LittleFSError as error:
        raise InputError(
            f"the files do not fit in the board's {size // 1024} KB of storage ({error})"
        ) from error
    return firmware[:offset].ljust(offset, b"\xff") + context.buffer


def read_file(flash: bytes, path: str) -> bytes | None:
    """Return the contents of `path` in the volume of `flash`, or None if it cannot be read."""
    offset, size = _find_volume(flash)
    context = UserContext(buffer=bytearray(flash[offset : offset + size]))
    try:
        # An open file holds no reference to its volume, which must outlive the read.
        volume = _mount_volume(context)
        with volume.open(path, "rb") as file:
            return file.read()
    except (LittleFSError, OSError):
        return None


def _mount_volume(context: UserContext) -> LittleFS:
    """Mount the volume, formatting it if mounting fails, as MicroPython's _boot.py does."""
    return LittleFS(
        context,
        block_size=_BLOCK_BYTES,
        block_count=len(context.buffer) // _BLOCK_BYTES,
        prog_size=256,
        read_size=32,
        cache_size=256,
    )


def _find_volume(firmware: bytes) -> tuple[int, int]:
    """Return the flash offset and the size in bytes of the volume that `firmware` declares."""
    for record in _BLOCK_DEVICE_RECORD.finditer(firmware):
        name_address, address, size = struct.unpack("<III", record[1])
        offset = address - FLASH_ADDRESS
        is_micropython = firmware.startswith(b"MicroPython\0", name_address - FLASH_ADDRESS)
        if is_micropython and 0 < offset < offset + size <= MAX_FLASH_BYTES:
            return offset, size
    raise InputError(
        "the UF2 does not contain MicroPython; "
        "download the Pico's from https://micropython.org/download"
    )
