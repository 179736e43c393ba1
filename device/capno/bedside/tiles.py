"""Rectangles of an SSD1306's 128 x 64 pixels, each stored as the I2C transaction that draws it.

The screen has eight pages of 8 rows. It is configured to fill a window column by column, with one
byte for each page. Nothing here allocates after construction.
"""

from capno.bedside.font import BLANK, GLYPHS
from capno.compat import const

SCREEN_WIDTH = const(128)
INITIALIZATION = bytes((
    0x00,  # commands follow
    0xD5, 0x80, 0xD9, 0xF1, 0xDB, 0x30,  # clock and voltages
    0x81, 0xFF, 0x8D, 0x14,  # full contrast; charge pump on
    0xA8, 0x3F, 0xDA, 0x12, 0xD3, 0x00, 0x40, 0xA1, 0xC8,  # 64 rows, not shifted, upright
    0x2E, 0xA4, 0xA6, 0x20, 0x01,  # no scrolling, test pattern or inversion; vertical addressing
))  # fmt: skip
# Absorbs any bytes or partial command that a failed transaction left on the bus.
NO_OPERATION = b"\x00\xe3\xe3"
DISPLAY_ON = b"\x00\xaf"
DISPLAY_OFF = b"\x00\xae"

# Sets the window's first and last column and page, and starts the data. Each byte of a command
# follows the control byte 0x80.
_WINDOW_HEADER = b"\x80\x21\x80\x00\x80\x00\x80\x22\x80\x00\x80\x00\x40"
_FIRST_COLUMN_OFFSET = const(3)
_LAST_COLUMN_OFFSET = const(5)
_FIRST_PAGE_OFFSET = const(9)
_LAST_PAGE_OFFSET = const(11)
PIXELS_OFFSET = const(13)

_GLYPH_WIDTH = const(5)
_ASCII_DASH = const(0x2D)
_ASCII_ZERO = const(0x30)
_ASCII_LOWERCASE_A = const(0x61)
_ASCII_CASE_OFFSET = const(0x20)
DIGITS_WIDTH = const(36)  # of a reading, in pixels


class Tile:
    def __init__(self, left: int, width: int, first_page: int, page_count: int) -> None:
        self.width = width
        self.page_count = page_count
        self.transaction = bytearray(_WINDOW_HEADER + bytes(width * page_count))
        self.transaction[_FIRST_PAGE_OFFSET] = first_page
        self.transaction[_LAST_PAGE_OFFSET] = first_page + page_count - 1
        self.move_to(left)

    def move_to(self, left: int) -> None:
        self.transaction[_FIRST_COLUMN_OFFSET] = left
        self.transaction[_LAST_COLUMN_OFFSET] = left + self.width - 1


class TextTile(Tile):
    """A tile that is drawn when it is next sent, and only if its contents have changed."""

    def __init__(self, left: int, width: int, first_page: int, page_count: int) -> None:
        super().__init__(left, width, first_page, page_count)
        self.is_pending = False  # it needs to be sent
        self._has_changed = False
        self._background = 0

    def render(self) -> bytearray:
        """Return the transaction that shows the current contents."""
        transaction = self.transaction
        if self._has_changed:
            background = self._background
            for offset in range(PIXELS_OFFSET, len(transaction)):
                transaction[offset] = background
            self._draw_contents()
        self.is_pending = False
        self._has_changed = False
        return transaction

    def _mark_changed(self, is_inverted: bool) -> None:
        self._background = 0xFF if is_inverted else 0
        self.is_pending = True
        self._has_changed = True

    def _draw_contents(self) -> None:
        raise NotImplementedError

    def _draw_character(self, code: int, x: int, y: int, x_scale: int, y_scale: int) -> None:
        """Draw the ASCII character `code` in capitals. One that the font lacks is a space."""
        if code >= _ASCII_LOWERCASE_A:
            code -= _ASCII_CASE_OFFSET
        transaction = self.transaction
        page_count = self.page_count
        background = self._background
        offset = PIXELS_OFFSET + x * page_count + y // 8
        for column in GLYPHS.get(code, BLANK):
            if y_scale > 1:
                column = _scale_column(column, y_scale)
            column <<= y % 8
            for _ in range(x_scale):
                for page in range(y_scale):
                    transaction[offset + page] = (column >> 8 * page & 0xFF) ^ background
                offset += page_count


class TextLine(TextTile):
    """Centred text: 21 small characters in one page, or 11 large ones in two."""

    def __init__(self, first_page: int, page_count: int) -> None:
        super().__init__(0, SCREEN_WIDTH, first_page, page_count)
        self.text = b""

    def set_text(self, text: bytes, is_inverted: bool = False) -> None:
        if text != self.text or is_inverted != (self._background != 0):
            self.text = text
            self._mark_changed(is_inverted)

    def _draw_contents(self) -> None:
        scale = self.page_count
        min_pitch = _GLYPH_WIDTH * scale + 1
        length = min(len(self.text), SCREEN_WIDTH // min_pitch)
        pitch = (_GLYPH_WIDTH + 1) * scale
        if length * pitch > SCREEN_WIDTH:
            pitch = min_pitch
        left = (SCREEN_WIDTH - length * pitch + 1) // 2
        for index in range(length):
            self._draw_character(self.text[index], left + index * pitch, 1, scale, scale)


class Reading(TextTile):
    """A number three pages tall, or two dashes if it is unknown, beside a two-line label."""

    def __init__(self, left: int, width: int, first_page: int) -> None:
        super().__init__(left, width, first_page, 3)
        self._value: int | None = None
        self._label: tuple[bytes, ...] = ()

    def set_value(
        self, value: int | None, label: tuple[bytes, ...], is_inverted: bool = False
    ) -> None:
        if value != self._value or label is not self._label:
            self._value = value
            self._label = label
            self._mark_changed(is_inverted)

    def _draw_contents(self) -> None:
        if self._value is None:
            self._draw_character(_ASCII_DASH, 1, 2, 3, 3)
            self._draw_character(_ASCII_DASH, 19, 2, 3, 3)
        else:
            self._draw_number(max(0, min(self._value, 999)))
        for line in range(2):
            x = DIGITS_WIDTH
            for code in self._label[line]:
                self._draw_character(code, x, 8 + 8 * line, 1, 1)
                x += _GLYPH_WIDTH + 1
        if self._background:  # a dark top row separates it from the capnogram's baseline
            for x in range(self.width):
                self.transaction[PIXELS_OFFSET + 3 * x] &= 0xFE

    def _draw_number(self, value: int) -> None:
        """Draw `value` right-aligned: two wide digits, or three narrow ones."""
        x_scale = 3 if value < 100 else 2
        pitch = 18 if value < 100 else 11
        x = DIGITS_WIDTH - 2 - _GLYPH_WIDTH * x_scale
        while True:
            self._draw_character(_ASCII_ZERO + value % 10, x, 2, x_scale, 3)
            value //= 10
            if value == 0:
                return
            x -= pitch


def _scale_column(column: int, scale: int) -> int:
    """Return the bits of `column`, each repeated `scale` times."""
    scaled_column = 0
    mask = (1 << scale) - 1
    while column:
        if column & 1:
            scaled_column |= mask
        mask <<= scale
        column >>= 1
    return scaled_column
