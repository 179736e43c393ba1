"""Read the cells of an .xlsx workbook as text."""

import re
import warnings
import zipfile
from datetime import datetime
from pathlib import Path
from typing import Any

from capnoguard.data.input_files import translate_read_errors
from capnoguard.errors import InputError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
MAX_WORKBOOK_BYTES = 200 << 20  # decompressed
_EXCEL_DAY_ZERO = datetime(1899, 12, 31)
_FORMAT_LITERAL_PATTERN = re.compile(r'"[^"]*"|\\.')  # quoted or escaped text in a number format


def read_workbook(path: Path, max_cells: int) -> dict[str, list[list[str]]]:
    """Return the rows of each visible, non-empty sheet, by title."""
    import openpyxl

    rows_by_title: dict[str, list[list[str]]] = {}
    cell_count = 0
    with (
        translate_read_errors(path, ".xlsx workbook"),
        path.open("rb") as file,
        warnings.catch_warnings(action="ignore"),
    ):
        members = zipfile.ZipFile(file).infolist()
        if sum(member.file_size for member in members) > MAX_WORKBOOK_BYTES:
            raise InputError(
                f"{path}: decompresses to more than the limit of {MAX_WORKBOOK_BYTES >> 20} MB"
            )
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            if sheet.sheet_state != "visible":
                continue
            sheet.reset_dimensions()  # some programs store a size that would truncate the table
            for row in sheet.rows:
                cell_count += max(len(row), 1)
                if cell_count > max_cells:
                    raise InputError(f"{path}: more than the limit of {max_cells:,} cells")
                rows_by_title.setdefault(sheet.title, []).append(list(map(_format_cell, row)))
    return rows_by_title


def _format_cell(cell: Any) -> str:
    """Return an openpyxl cell's value as a spreadsheet displays it, but without rounding."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime) and value.year == 1900:  # a time of day that passed midnight
        return str(value - _EXCEL_DAY_ZERO)
    if type(value) not in (int, float):
        return str(value)
    if "%" in cell.number_format and "%" in _FORMAT_LITERAL_PATTERN.sub("", cell.number_format):
        return f"{value * 100:.14g}%"  # displayed as 5%, stored as 0.05
    return repr(value).removesuffix(".0")  # a patient id of 12 must not become 12.0
