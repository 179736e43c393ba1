"""Parse table cells as column names or as numbers. An ambiguous number is an error."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

import numpy as np

MISSING_VALUE_MARKERS = frozenset({"", "-", "--", "---", "na", "n/a", "#n/a", "nan", "null"})

_MAX_QUOTED_CHARS = 40
# Maps the minus sign, fixed-width spaces and full-width forms to ASCII. NFKC normalization is not
# used for numbers, because it would convert 10² to 102.
_FULL_WIDTH_OFFSET = 0xFEE0
_TYPOGRAPHIC_TO_ASCII = {
    **str.maketrans("\u2212\xa0\u2009\u202f", "-   "),
    **{code + _FULL_WIDTH_OFFSET: code for code in range(ord("!"), ord("~") + 1)},
}
_NUMBER_PATTERN = re.compile(
    r"(?P<number>[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?) *(?P<percent_sign>%?)"
)
_AMBIGUOUS_MARK_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234: decimal or thousands
# Numbers whose thousands separator is unambiguous. The one group that matches is the separator.
_GROUPED_NUMBER_PATTERN = re.compile(
    r"[+-]?[1-9]\d{0,2}(?:"
    r"( )\d{3}(?: \d{3})*(?:[.,]\d+)?"  # 1 234 or 1 234,5
    r"|(?:(\.)\d{3})+,\d+"  # 1.234,5
    r"|(?:(,)\d{3})+\.\d+"  # 1,234.5
    r")"
)

ErrorFactory = Callable[[int, str], Exception]  # (index of the cell, cause) -> the error to raise


def quote_text(text: str) -> str:
    """Return `repr(text)` for an error message, truncating `text` to 40 characters."""
    if len(text) > _MAX_QUOTED_CHARS:
        text = text[:_MAX_QUOTED_CHARS] + "..."
    return repr(text)


def split_name(name: str) -> list[str]:
    """Split a column name into lower-case words: `CO₂ (%)` gives `["co2", "percent"]`."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    folded = folded.replace("%", " percent ").replace("\N{GREEK SMALL LETTER MU}", "u")
    return re.findall(r"[^\W\d_]+\d*|\d+", folded)


def normalize_name(name: str) -> str:
    """Return a key for comparing column names: `CO₂ (mmHg)` and `co2_mmhg` give `co2mmhg`."""
    return "".join(split_name(name))


def find_column_indices(header: Sequence[str], names: Iterable[str]) -> list[int]:
    """Return every index in `header` of the first of `names` that it contains."""
    header_keys = [normalize_name(name) for name in header]
    for name in names:
        key = normalize_name(name)
        if key in header_keys:
            return [index for index, header_key in enumerate(header_keys) if header_key == key]
    return []


def is_blank(cell: str) -> bool:
    """Return whether `cell` is empty or a missing-value marker, such as `NA`."""
    return cell.strip().lower() in MISSING_VALUE_MARKERS


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number, with either decimal mark and an optional `%`."""
    return _NUMBER_PATTERN.fullmatch(normalize_number(cell)) is not None


def normalize_number(cell: str) -> str:
    """Convert typographic characters to ASCII, and remove unambiguous thousands separators."""
    text = cell.translate(_TYPOGRAPHIC_TO_ASCII).strip()
    match = _GROUPED_NUMBER_PATTERN.fullmatch(text)
    if match:
        separator = "".join(match.groups(""))
        return text.replace(separator, "")
    return text


def detect_decimal_mark(cells: Iterable[str], default: str) -> str:
    """Return the decimal mark of the first number that shows it unambiguously, or `default`."""
    for cell in cells:
        has_mark = "." in cell or "," in cell
        if has_mark and is_number(cell) and not _AMBIGUOUS_MARK_PATTERN.fullmatch(cell.strip()):
            return "," if "," in normalize_number(cell) else "."
    return default


def parse_numbers(
    cells: Sequence[str], make_error: ErrorFactory, decimal_mark: str, percent_scale: float = np.nan
) -> np.ndarray:
    """Parse `cells` as floats, with NaN for a blank. Raise `make_error(...)` for an invalid cell.

    `percent_scale` is the value of `1%`. By default a percent sign is invalid.
    """
    other_mark = "." if decimal_mark == "," else ","
    values = _parse_simple_numbers(cells, other_mark)
    if values is not None:
        return values

    def parse_number(cell: str) -> float:
        match = _NUMBER_PATTERN.fullmatch(normalize_number(cell))
        if not match:
            raise ValueError("is not a number")
        value = float(match["number"].replace(",", "."))
        if match["percent_sign"]:
            value *= percent_scale
        if not np.isfinite(value):
            raise ValueError("is not a number")
        if other_mark in match["number"]:
            raise ValueError(
                f"is ambiguous: write decimals with {decimal_mark!r} throughout, "
                "and no thousands separator"
            )
        return value

    return parse_cells(cells, make_error, parse_number)


def parse_cells(
    cells: Iterable[str], make_error: ErrorFactory, parse: Callable[[str], float]
) -> np.ndarray:
    """Apply `parse` to each cell, with NaN for a blank.

    If `parse` raises `ValueError`, its message becomes the cause passed to `make_error`.
    """
    values = []
    for index, cell in enumerate(map(str.strip, cells)):
        if cell.lower() in MISSING_VALUE_MARKERS:
            values.append(np.nan)
            continue
        try:
            values.append(parse(cell))
        except ValueError as error:
            raise make_error(index, f"{quote_text(cell)} {error}") from error
    return np.array(values, float)


def _parse_simple_numbers(cells: Sequence[str], other_mark: str) -> np.ndarray | None:
    """Parse `cells` quickly with `float`. Return None if any of them needs the full parser."""
    all_text = "".join(cells)
    if other_mark in all_text or "_" in all_text:  # `float` would accept 1_000
        return None
    try:
        values = np.array([float(cell.replace(",", ".") or "nan") for cell in cells])
    except ValueError:
        return None
    return None if np.isinf(values).any() else values
