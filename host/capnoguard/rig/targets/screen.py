"""Recognize the text on the device's screen from its pixels, without reading firmware state."""

import functools
import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from capno.bedside.font import GLYPHS
from capnoguard.rig.targets.ssd1306 import Ssd1306

_TEXT_REGIONS = {"headline": np.s_[0:16], "detail": np.s_[16:24], "choice": np.s_[24:40]}
# For each numeric reading: the region of its digits, and that of the first line of its label.
_READING_REGIONS = (
    (np.s_[41:64, 0:36], np.s_[48:56, 36:67]),
    (np.s_[41:64, 67:103], np.s_[48:56, 103:128]),
)
_FIELD_BY_LABEL = {
    "ETCO2": "etco2_mmhg",
    "RATE": "rate_bpm",
    "APNEA": "apnea_s",
    "RISK": "risk_percent",
}
_FONT_SCALES = ((1, 1), (2, 2), (3, 3), (3, 2))  # (vertical, horizontal)
_FONT_HEIGHT_PIXELS = 8
_MIN_SPACE_PIXELS = 6  # at scale 1
_BORDER_PIXELS = 4
_PIXEL_RGB = (225, 245, 255)

# Vertical scale, cropped shape, and cropped pixels.
_GlyphKey = tuple[int, tuple[int, ...], bytes]


class ScreenReader:
    """Feeds an emulated display, and reports changes in its text as `screen` events."""

    def __init__(self) -> None:
        self._display = Ssd1306()
        self._last_fields = read_pixels(self.get_pixels())

    def process_transactions(self, transactions: Sequence[bytes]) -> dict[str, Any] | None:
        """Apply one cycle's I2C transactions, and return a `screen` event if the text changed."""
        if not transactions:
            return None
        for transaction in transactions:
            self._display.write(transaction)
        fields = read_pixels(self.get_pixels())
        if fields == self._last_fields:
            return None
        self._last_fields = fields
        return {"event": "screen"} | fields

    def power_off(self) -> None:
        """Reset the display to its power-on state."""
        self._display = Ssd1306()

    def get_pixels(self) -> np.ndarray:
        return self._display.get_pixels()


def read_pixels(pixels: np.ndarray) -> dict[str, Any]:
    """Return the fields of a `screen` event for a 64 x 128 boolean image.

    A line without recognizable text is "", and a reading that is not displayed is None.
    """
    fields: dict[str, Any] = {
        name: _recognize_text(pixels[region]) for name, region in _TEXT_REGIONS.items()
    }
    if not fields["headline"]:
        # The region shows the waveform, whose peak can be mistaken for a period.
        fields["detail"] = ""
    fields |= dict.fromkeys(_FIELD_BY_LABEL.values())
    for digit_region, label_region in _READING_REGIONS:
        digits = _recognize_text(pixels[digit_region])
        label = _recognize_text(pixels[label_region])
        if digits.isdecimal() and label in _FIELD_BY_LABEL:
            fields[_FIELD_BY_LABEL[label]] = int(digits)
    return fields


def render_screen_png(pixels: np.ndarray, scale: int = 4) -> bytes:
    """Render `pixels` as a PNG with a dark border, enlarged `scale` times."""
    from matplotlib.image import imsave

    enlarged = np.kron(np.pad(pixels, _BORDER_PIXELS), np.ones((scale, scale), dtype=np.uint8))
    png = io.BytesIO()
    imsave(png, enlarged[..., None] * np.array(_PIXEL_RGB, dtype=np.uint8), format="png")
    return png.getvalue()


def _recognize_text(region: np.ndarray) -> str:
    return _recognize_line(region.tobytes(), region.shape[0])


@functools.lru_cache(maxsize=256)
def _recognize_line(pixels: bytes, row_count: int) -> str:
    """Split a line at its blank columns and match each glyph. Return "" if any is unknown."""
    region = np.frombuffer(pixels, dtype=bool).reshape(row_count, -1)
    if region[-1].all():  # inverse video
        region = ~region
    scale = round(row_count / _FONT_HEIGHT_PIXELS)
    occupied_columns = region.any(axis=0).tobytes()
    text = ""
    previous_end = None
    for match in re.finditer(b"\x01+", occupied_columns):
        start, end = match.span()
        character = _build_glyph_table().get(_make_glyph_key(region[:, start:end], scale))
        if character is None:
            return ""
        if previous_end is not None and start - previous_end >= _MIN_SPACE_PIXELS * scale:
            text += " "
        text += character
        previous_end = end
    return text


@functools.cache
def _build_glyph_table() -> dict[_GlyphKey, str]:
    """Return the character for each glyph of the font, at each scale."""
    characters = {}
    for code_point, columns in GLYPHS.items():
        column_bytes = np.frombuffer(columns, np.uint8)[None]
        glyph = np.unpackbits(column_bytes, axis=0, bitorder="little").astype(bool)
        for vertical_scale, horizontal_scale in _FONT_SCALES:
            scaled = glyph.repeat(vertical_scale, axis=0).repeat(horizontal_scale, axis=1)
            characters[_make_glyph_key(scaled, vertical_scale)] = chr(code_point)
    return characters


def _make_glyph_key(pixels: np.ndarray, vertical_scale: int) -> _GlyphKey:
    """Crop a glyph to its bounding box, and return it in hashable form."""
    rows, columns = pixels.nonzero()
    cropped = pixels[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    return vertical_scale, cropped.shape, cropped.tobytes()
