"""Read and write advisory datasets. A dataset is a table file, or a directory that contains one."""

import re
from collections.abc import Mapping
from pathlib import Path
from unicodedata import normalize

import numpy as np

from capno.advisors.blood_gas import is_in_kpa
from capnoguard.data.tables.reader import Column, Table
from capnoguard.data.tables.writer import format_csv
from capnoguard.errors import InputError
from capnoguard.files import write_file

Columns = dict[str, np.ndarray]

PATIENT_COLUMN = Column("patient", "text", aliases=("patient_id", "subject_id", "subject"))
# Simulated data is marked by a column, not a separate file, so the mark survives copying.
SIMULATED_COLUMN = Column("simulated", "yes_no", required=False, allow_blank=True)

_MIN_PCO2_KPA = 1  # a lower value, such as a placeholder of 0, is not a PCO2 in any unit
# One letter, or an integer without its leading zeros.
_IDENTIFIER_TOKEN = re.compile(r"[^\W\d_]|[1-9]\d*|0(?!\d)")


def resolve_table_path(dataset: str | Path, file_name: str) -> Path:
    """Return `dataset / file_name` if `dataset` is a directory, and otherwise `dataset`."""
    if Path(dataset).is_dir():
        return Path(dataset, file_name)
    return Path(dataset)


def check_row_count(table: Table, path: Path, max_row_count: int) -> None:
    """Raise `InputError` if `table`, read from `path`, has more than `max_row_count` rows."""
    if len(table) > max_row_count:
        raise InputError(f"{path}: has {len(table):,} rows; the maximum is {max_row_count:,}")


def read_patient_ids(table: Table) -> np.ndarray:
    """Return the patient identifier of each row.

    Raise `InputError` if two identifiers differ only in letter case, punctuation or leading
    zeros, because they may refer to one patient.
    """
    patient_ids = table[PATIENT_COLUMN.name].tolist()
    first_spellings: dict[tuple[str, ...], str] = {}
    for patient_id in dict.fromkeys(patient_ids):
        # A spreadsheet may save the identifier 31 as "31.0".
        normalized = normalize("NFKC", patient_id).casefold().removesuffix(".0")
        tokens = tuple(_IDENTIFIER_TOKEN.findall(normalized))
        first_spelling = first_spellings.setdefault(tokens, patient_id)
        if first_spelling != patient_id:
            first_line = table.get_line_number(patient_ids.index(first_spelling))
            raise table.make_error(
                patient_ids.index(patient_id),
                PATIENT_COLUMN.name,
                f"{patient_id!r} may be the same patient as {first_spelling!r} on line "
                f"{first_line}; use one spelling per patient, and identifiers that differ in more "
                "than letter case, punctuation or leading zeros",
            )
    return table[PATIENT_COLUMN.name]


def reject_pco2_in_kpa(
    table: Table, column_name: str, row_indices: np.ndarray, etco2_mmhg: np.ndarray
) -> None:
    """Raise `InputError` if a blood gas in the column `column_name` is too low to be in mmHg.

    `etco2_mmhg` has the EtCO2 of each of the table's rows in `row_indices`.
    """
    pco2_mmhg = table[column_name][row_indices]
    is_kpa = is_in_kpa(10 * pco2_mmhg, 10 * etco2_mmhg) & (pco2_mmhg >= _MIN_PCO2_KPA)
    if is_kpa.any():
        index = int(is_kpa.argmax())
        cause = (
            f"{pco2_mmhg[index]:g} is too low to be in mmHg, and suggests kPa; multiply kPa by 7.5"
        )
        raise table.make_error(int(row_indices[index]), column_name, cause)


def is_simulated(table: Table) -> bool:
    """Return whether any row has "yes" in the column `simulated`."""
    if SIMULATED_COLUMN.name not in table:
        return False
    return bool((table[SIMULATED_COLUMN.name] == 1).any())


def check_patient_count(patient_count: int, max_patient_count: int) -> None:
    """Raise `InputError` unless the size of a simulated cohort is from 1 to the maximum."""
    if not 1 <= patient_count <= max_patient_count:
        raise InputError(f"patients must be from 1 to {max_patient_count:,}, not {patient_count:,}")


def write_simulated_table(
    output_path: str | Path, file_name: str, columns: Mapping[str, np.ndarray]
) -> Path:
    """Write `columns` and the column `simulated` as CSV, and return the file's path.

    Unless `output_path` ends in .csv, it is the directory in which to write `file_name`.
    """
    path = Path(output_path)
    if path.suffix.lower() != ".csv":
        path /= file_name
    rows = []
    for values in zip(*columns.values(), strict=True):
        cells = [f"{value:.10g}" for value in values]
        rows.append([*cells, "yes"])
    text = format_csv([*columns, SIMULATED_COLUMN.name], rows)
    write_file(path, f"table of {Path(file_name).stem}", text, simulated=True)
    return path
