"""Read and write UF2, the Pico boot loader's format: 512-byte blocks of addressed flash data."""

import struct
from pathlib import Path
from typing import NamedTuple

from capnoguard.errors import InputError

FLASH_ADDRESS = 0x10000000
MAX_FLASH_BYTES = 16 << 20
_MAX_FILE_BYTES = 2 * MAX_FLASH_BYTES  # each 512-byte block holds one 256-byte page
_PAGE_BYTES = 256
_ERASED_BYTE = b"\xff"
_START_MAGIC = b"UF2\nWQ]\x9e"
_END_MAGIC = b"0o\xb1\n"
_FLAG_HAS_FAMILY_ID = 0x2000
_RP2040_FAMILY_ID = 0xE48BFF56
_BLOCK_LAYOUT = struct.Struct("<8sIIIIII476s4s")


class _Block(NamedTuple):
    start_magic: bytes
    flags: int
    address: int
    payload_bytes: int
    block_index: int
    block_count: int
    family_id: int
    payload: bytes
    end_magic: bytes


def encode_uf2(flash: bytes) -> bytes:
    """Return the UF2 file that writes `flash` to the start of an RP2040's flash memory."""
    offsets = range(0, len(flash), _PAGE_BYTES)
    encoded = bytearray()
    for index, offset in enumerate(offsets):
        block = _Block(
            start_magic=_START_MAGIC,
            flags=_FLAG_HAS_FAMILY_ID,
            address=FLASH_ADDRESS + offset,
            payload_bytes=_PAGE_BYTES,
            block_index=index,
            block_count=len(offsets),
            family_id=_RP2040_FAMILY_ID,
            payload=flash[offset : offset + _PAGE_BYTES],
            end_magic=_END_MAGIC,
        )
        encoded += _BLOCK_LAYOUT.pack(*block)
    return bytes(encoded)


def read_uf2(path: Path) -> bytes:
    """Return the flash content of an RP2040's UF2 file. Raise `InputError` for any other file."""
    file_bytes = path.stat().st_size
    block_count, remainder = divmod(file_bytes, _BLOCK_LAYOUT.size)
    if remainder or not 0 < file_bytes <= _MAX_FILE_BYTES:
        raise InputError(
            f"{path}: invalid UF2 file: the size is {file_bytes} bytes, expected a positive "
            f"multiple of {_BLOCK_LAYOUT.size} up to {_MAX_FILE_BYTES >> 20} MB"
        )
    flash = bytearray()
    for fields in _BLOCK_LAYOUT.iter_unpack(path.read_bytes()):
        block = _Block(*fields)
        _validate_block(path, block, block_count)
        offset = block.address - FLASH_ADDRESS
        payload = block.payload[: block.payload_bytes]
        if offset > len(flash):
            flash += _ERASED_BYTE * (offset - len(flash))
        flash[offset : offset + len(payload)] = payload
    return bytes(flash)


def _validate_block(path: Path, block: _Block, file_block_count: int) -> None:
    if block.start_magic != _START_MAGIC or block.end_magic != _END_MAGIC:
        raise InputError(f"{path}: invalid UF2 file: a block has the wrong magic number")
    if block.family_id != _RP2040_FAMILY_ID:
        raise InputError(
            f"{path}: the UF2 file is for another chip (family ID {block.family_id:#x}); "
            "only the RP2040 (Pico) is emulated"
        )
    if block.block_count > file_block_count:
        raise InputError(
            f"{path}: truncated UF2 file: it has {file_block_count} of {block.block_count} "
            "blocks; download it again"
        )
    if not 0 <= block.address - FLASH_ADDRESS < MAX_FLASH_BYTES:
        raise InputError(
            f"{path}: invalid UF2 file: address {block.address:#x} is outside the flash memory"
        )
