"""A generated module's constant byte table, and the expressions that read it."""

import math
from collections.abc import Sequence

from capnoguard.codegen.emitters.languages import CodeBuilder

_BYTES_PER_LINE = 28
_WORDS_PER_LINE = 9


class ByteTable:
    """Accumulates the constant data that generated functions read from the array `name`."""

    def __init__(self, code: CodeBuilder, name: str = "table") -> None:
        self.data = bytearray()
        self._code = code
        self._name = name

    def add_lookup(self, entries: Sequence[int], index_variable: str) -> str:
        """Store `entries` compactly, and return an expression for `entries[index_variable]`."""
        if len(entries) > 1 and list(entries) == list(range(len(entries))):
            return index_variable
        low = min(entries)
        high = max(entries)
        base = low if low < 0 or low == high else 0
        byte_count = count_bytes(high - base)
        divisor = math.gcd(*entries)
        if divisor > 1 and count_bytes((high - base) // divisor) < byte_count:
            quotient = self.add_lookup([entry // divisor for entry in entries], index_variable)
            return f"({quotient} * {divisor})"

        # Byte k of all entries is stored contiguously, so the index needs no multiplication.
        byte_expressions = []
        for byte_index in range(byte_count):
            plane = bytes(((entry - base) >> (8 * byte_index)) & 0xFF for entry in entries)
            offset = self._find_or_append(plane)
            index = f"{index_variable} + {offset}" if offset else index_variable
            byte_expressions.append(self._code.format_table_byte(index, self._name))
        return format_little_endian(byte_expressions, base)

    def append(self, data: bytes) -> int:
        """Append `data`, and return its offset."""
        offset = len(self.data)
        self.data += data
        return offset

    def _find_or_append(self, data: bytes) -> int:
        offset = self.data.find(data)
        return offset if offset >= 0 else self.append(data)


def count_bytes(max_value: int) -> int:
    """Return the number of bytes for an unsigned integer up to `max_value`; 0 if that is 0."""
    return (max_value.bit_length() + 7) // 8


def format_little_endian(byte_expressions: Sequence[str], base: int = 0) -> str:
    """Return an expression for `base` plus the integer with these bytes, lowest first."""
    terms = []
    for index, expression in enumerate(byte_expressions):
        terms.append(f"({expression} << {8 * index})" if index else expression)
    if base or not terms:
        terms.append(str(base))
    return f"({' + '.join(terms)})" if len(terms) > 1 else terms[0]


def format_python_bytes(data: bytes) -> str:
    """Return a parenthesized, multi-line bytes literal."""
    lines = []
    for chunk in _split_chunks(data, _BYTES_PER_LINE) or [b""]:
        escapes = "".join(f"\\x{byte:02x}" for byte in chunk)
        lines.append(f'    b"{escapes}"')
    return "\n".join(["(", *lines, ")"])


def format_c_array(c_type: str, name: str, items: Sequence[int]) -> str:
    """Return the definition of a static constant array that stays in flash."""
    items_per_line = _BYTES_PER_LINE if c_type == "uint8_t" else _WORDS_PER_LINE
    lines = [f"static const {c_type} {name}[{len(items)}] CAPNOGUARD_FLASH = {{"]
    for chunk in _split_chunks(items, items_per_line):
        lines.append(f"    {','.join(map(str, chunk))},")
    return "\n".join([*lines, "};"])


def _split_chunks(items: Sequence[int], length: int) -> list[Sequence[int]]:
    return [items[start : start + length] for start in range(0, len(items), length)]
