"""Format tables as CSV."""

import csv
import io
from collections.abc import Iterable, Sequence

from capnoguard.data.tables.cells import is_blank, is_number

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def format_csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """Return CSV text in which a spreadsheet runs no cell as a formula. None is an empty cell."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(map(_escape_cell, header))
    writer.writerows(map(_escape_cell, row) for row in rows)
    return output.getvalue()


def _escape_cell(cell: object) -> object:
    """Prefix text with an apostrophe if a spreadsheet would read it as a formula."""
    if not isinstance(cell, str):
        return cell
    text = cell.replace("\r\n", "\n").replace("\r", "\n")  # csv may leave a lone \r unquoted
    if text.lstrip().startswith(_FORMULA_PREFIXES) and not is_number(text) and not is_blank(text):
        return "'" + text
    return text
