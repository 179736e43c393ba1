"""An emulator of the SSD1306 display controller, which converts I2C transactions to pixels."""

import numpy as np

from capnoguard.errors import CheckFailed

_COLUMN_COUNT = 128
_PAGE_COUNT = 8  # A page is 8 pixel rows.

# Bits of the control byte.
_CONTINUATION_BIT = 0x80
_DATA_BIT = 0x40

# Commands with arguments.
_ADDRESSING_MODE = 0x20
_COLUMN_RANGE = 0x21
_PAGE_RANGE = 0x22
_CHARGE_PUMP = 0x8D
# Contrast, multiplex ratio, offset, clock, precharge, COM pins and VCOMH level are only stored.
_STORED_COMMANDS = (0x81, 0xA8, 0xD3, 0xD5, 0xD9, 0xDA, 0xDB)
_ARGUMENT_COUNTS = {
    _COLUMN_RANGE: 2,
    _PAGE_RANGE: 2,
    _ADDRESSING_MODE: 1,
    _CHARGE_PUMP: 1,
    **dict.fromkeys(_STORED_COMMANDS, 1),
}
_VERTICAL_ADDRESSING = (1,)
_CHARGE_PUMP_ENABLED = (0x14,)

# Commands that switch a mode: (mode, enabled) by opcode.
_MODE_COMMANDS = {
    0xA0: ("reverse_columns", False),
    0xA1: ("reverse_columns", True),
    0xA4: ("all_pixels_on", False),
    0xA5: ("all_pixels_on", True),
    0xA6: ("inverse_video", False),
    0xA7: ("inverse_video", True),
    0xAE: ("display_on", False),
    0xAF: ("display_on", True),
    0xC0: ("reverse_rows", False),
    0xC8: ("reverse_rows", True),
}
# Start column for page addressing, deactivate scrolling, start line 0, and no operation.
_IGNORED_COMMANDS = (*range(0x20), 0x2E, 0x40, 0xE3)


class Ssd1306:
    """Starts in the power-on state: off, with random RAM. Supports only vertical addressing."""

    def __init__(self) -> None:
        rng = np.random.default_rng(0)
        self._ram = rng.integers(256, size=(_COLUMN_COUNT, _PAGE_COUNT), dtype=np.uint8)
        self._modes = {mode: False for mode, _ in _MODE_COMMANDS.values()}
        self._registers: dict[int, tuple[int, ...]] = {
            _COLUMN_RANGE: (0, _COLUMN_COUNT - 1),
            _PAGE_RANGE: (0, _PAGE_COUNT - 1),
        }
        self._partial_command: list[int] = []
        self._write_offset = 0  # within the column and page ranges

    def write(self, transaction: bytes) -> None:
        """Process the bytes that follow the I2C address.

        A control byte selects commands or data, and applies to one byte or to all that remain.
        """
        offset = 0
        while offset < len(transaction):
            control = transaction[offset]
            end = offset + 2 if control & _CONTINUATION_BIT else len(transaction)
            payload = transaction[offset + 1 : end]
            if control & _DATA_BIT:
                self._write_ram(payload)
            else:
                for byte in payload:
                    self._handle_command_byte(byte)
            offset = end

    def get_pixels(self) -> np.ndarray:
        """Return 64 rows of 128 booleans, for the common module with its panel rotated by 180°."""
        pixels = np.unpackbits(self._ram, axis=1, bitorder="little").T.astype(bool)
        is_powered = self._registers.get(_CHARGE_PUMP) == _CHARGE_PUMP_ENABLED
        if not (is_powered and self._modes["display_on"]):
            return np.zeros_like(pixels)
        if self._modes["all_pixels_on"]:
            pixels = np.ones_like(pixels)
        if self._modes["inverse_video"]:
            pixels = ~pixels
        if not self._modes["reverse_rows"]:
            pixels = np.flipud(pixels)
        if not self._modes["reverse_columns"]:
            pixels = np.fliplr(pixels)
        return pixels

    def _handle_command_byte(self, byte: int) -> None:
        self._partial_command.append(byte)
        opcode, *arguments = self._partial_command
        if len(arguments) < _ARGUMENT_COUNTS.get(opcode, 0):
            return
        self._partial_command = []
        if arguments:
            self._registers[opcode] = tuple(arguments)
            if opcode in (_COLUMN_RANGE, _PAGE_RANGE):
                self._write_offset = 0
        elif opcode in _MODE_COMMANDS:
            mode, enabled = _MODE_COMMANDS[opcode]
            self._modes[mode] = enabled
        elif opcode not in _IGNORED_COMMANDS:
            raise CheckFailed(f"the screen received the unsupported command 0x{opcode:02X}")

    def _write_ram(self, data: bytes) -> None:
        if self._registers.get(_ADDRESSING_MODE) != _VERTICAL_ADDRESSING:
            return  # The display is not initialized, so its RAM stays random.
        left, right = self._registers[_COLUMN_RANGE]
        top, bottom = self._registers[_PAGE_RANGE]
        if not (left <= right < _COLUMN_COUNT and top <= bottom < _PAGE_COUNT):
            raise CheckFailed(
                f"the screen received columns {left} to {right} and pages {top} to {bottom}; "
                f"expected columns 0 to {_COLUMN_COUNT - 1} and pages 0 to {_PAGE_COUNT - 1}"
            )
        window = self._ram[left : right + 1, top : bottom + 1]
        indices = (self._write_offset + np.arange(len(data))) % window.size
        window.flat[indices] = np.frombuffer(data, np.uint8)
        self._write_offset += len(data)
