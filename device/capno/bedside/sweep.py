"""The capnogram: a filled waveform with an erase bar that sweeps from left to right."""

from capno.bedside.tiles import PIXELS_OFFSET, SCREEN_WIDTH, Tile
from capno.compat import const

_FULL_SCALE_MMHG = const(60)
_ERASE_BAR_COLUMNS = const(5)
_STRIP_COLUMNS = const(16)
_ALL_STRIPS = const(0xFF)
_PARTIAL_PAGES = b"\x00\x80\xc0\xe0\xf0\xf8\xfc\xfe"  # a page with its lowest 0 to 7 pixels lit


class Sweep:
    """It is sent in strips, so that a cycle redraws only what changed. It does not allocate."""

    def __init__(self) -> None:
        # 0 for no data, or else mmHg plus 1, so that zero CO2 still draws a baseline.
        self._levels = bytearray(SCREEN_WIDTH)
        self._cursor = 0
        self.pending_strips = 0  # a bit for each strip that needs to be sent

    def add_column(self, co2_cmmhg: int | None) -> None:
        cursor = self._cursor
        erased_column = (cursor + _ERASE_BAR_COLUMNS) % SCREEN_WIDTH
        level = 0
        if co2_cmmhg is not None:
            level = 1 + max(0, min((co2_cmmhg + 50) // 100, _FULL_SCALE_MMHG))
        self._levels[cursor] = level
        self._levels[erased_column] = 0
        self.pending_strips |= 1 << (cursor // _STRIP_COLUMNS)
        self.pending_strips |= 1 << (erased_column // _STRIP_COLUMNS)
        self._cursor = (cursor + 1) % SCREEN_WIDTH

    def invalidate(self) -> None:
        self.pending_strips = _ALL_STRIPS

    def render_strip(self, tile: Tile) -> bytearray:
        """Draw the first pending strip at the height of `tile`, and return its transaction."""
        strip = 0
        while not (self.pending_strips >> strip) & 1:
            strip += 1
        self.pending_strips ^= 1 << strip
        left = strip * _STRIP_COLUMNS
        tile.move_to(left)
        transaction = tile.transaction
        page_count = tile.page_count
        row_count = 8 * page_count - 1  # above the baseline
        column_end = PIXELS_OFFSET
        for column in range(left, left + _STRIP_COLUMNS):
            level = self._levels[column]
            height = 1 + (level - 1) * row_count // _FULL_SCALE_MMHG if level else 0
            column_end += page_count
            for page in range(page_count):
                pixels = 0
                if height > 7:
                    pixels = 0xFF
                elif height > 0:
                    pixels = _PARTIAL_PAGES[height]
                transaction[column_end - 1 - page] = pixels
                height -= 8
        return transaction


def create_strip_tile(first_page: int, page_count: int) -> Tile:
    return Tile(0, _STRIP_COLUMNS, first_page, page_count)
