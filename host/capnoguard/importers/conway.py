"""Import the sedation study of Conway et al. from the authors' RDS files.

The data is published at doi:10.6084/m9.figshare.14320874.v3.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from capnoguard.data.apnea_dataset import format_dataset_files
from capnoguard.data.patients import Dose, PatientDetails, PatientRecord, StateRun, merge_state_runs
from capnoguard.data.tables.cells import parse_numbers, quote_text
from capnoguard.errors import InputError
from capnoguard.files import validate_output, write_output
from capnoguard.importers.rds import read_rds

PUBLISHED_SOURCES = (
    "https://ndownloader.figshare.com/files/27273737",
    "https://ndownloader.figshare.com/files/27274202",
)
_MISSING_STATE_CODE = -1
_STATE_BY_CODE = {
    _MISSING_STATE_CODE: "unknown",
    0: "normal",
    1: "hypoventilation",
    2: "hypoventilation",
    3: "bradypnea",
    4: "normal",
    5: "apnea",
    6: "bradypnea",
    7: "bradypnea",
    8: "hypoventilation",
    9: "normal",
}
_DETAIL_COLUMNS = ("Age", "Female=1", "BMI", "ASA Class", "OSA=1")
_MAX_AGE_YEARS = 90  # higher ages are capped, because they could identify a patient


def import_conway(out: str | Path, sources: Sequence[str | Path] = ()) -> list[PatientRecord]:
    """Write the study to the directory `out` as an apnea dataset, and return its patients.

    `sources` has the paths or URLs of the states file and the patients file, in either order.
    If it is empty, the published files are downloaded.
    """
    if len(sources) not in (0, 2):
        raise InputError(
            "expected both RDS files of the study (states and patients), or none to download "
            f"them; got {len(sources)}"
        )
    validate_output(Path(out), "apnea dataset", format_dataset_files([]))

    rds_files = [(source, read_rds(source)) for source in sources or PUBLISHED_SOURCES]
    rds_files.sort(key=lambda rds_file: _is_patient_table(rds_file[1]))
    states_source, state_tables = rds_files[0]
    patients_source, patient_table = rds_files[1]
    if not _is_list_of_tables(state_tables):
        raise InputError(
            f"{states_source}: not the study's states file; "
            "expected a named list with one table for each patient"
        )

    record_ids = [str(record_id) for record_id in state_tables]
    details_by_id = _read_details(str(patients_source), patient_table, record_ids)
    patients = []
    for number, (record_id, table) in enumerate(state_tables.items(), 1):
        location = f"{states_source}, patient {quote_text(str(record_id))}"
        details = details_by_id[str(record_id)]
        patients.append(_read_patient(location, f"p{number:03d}", table, details))
    write_output(Path(out), "apnea dataset", format_dataset_files(patients))
    return patients


def _is_patient_table(content: object) -> bool:
    return isinstance(content, Mapping) and "record_id" in content


def _is_list_of_tables(content: object) -> bool:
    if not isinstance(content, Mapping) or not content:
        return False
    return all(isinstance(table, Mapping) for table in content.values())


def _read_patient(
    location: str, patient_id: str, table: Mapping[str, Any], details: PatientDetails
) -> PatientRecord:
    """Convert one patient's table, which has one row per second. `location` prefixes errors.

    The `Time` column is ignored: it is sometimes text, and the authors do not use it.
    """
    state_codes = _read_numeric_column(location, table, "state")
    midazolam_mg = _read_numeric_column(location, table, "Midazolam")
    fentanyl_ug = _read_numeric_column(location, table, "Fentanyl")
    runs = _parse_state_runs(location, state_codes)
    doses = _parse_doses(location, midazolam_mg, fentanyl_ug)
    return PatientRecord(patient_id, merge_state_runs(runs), doses or None, details)


def _parse_state_runs(location: str, state_codes: np.ndarray) -> list[StateRun]:
    """Run-length encode one state code per second."""
    state_codes = np.where(np.isnan(state_codes), _MISSING_STATE_CODE, state_codes)
    change_times_s = np.flatnonzero(state_codes[1:] != state_codes[:-1]) + 1
    runs = []
    for start_s, end_s in pairwise([0, *change_times_s.tolist(), len(state_codes)]):
        code = state_codes[start_s]
        if code not in _STATE_BY_CODE:
            raise InputError(
                f"{location}, row {start_s + 1}: state {code:g} is invalid; expected 0 to 9"
            )
        runs.append(StateRun(start_s, end_s - start_s, _STATE_BY_CODE[code]))
    return runs


def _parse_doses(location: str, midazolam_mg: np.ndarray, fentanyl_ug: np.ndarray) -> list[Dose]:
    """Return a dose for each second in which either drug has a nonzero amount."""
    amounts = np.nan_to_num(np.column_stack([midazolam_mg, fentanyl_ug]))
    doses = []
    for time_s in np.flatnonzero(amounts.any(axis=1)).tolist():
        midazolam, fentanyl = amounts[time_s]
        try:
            doses.append(Dose.from_amounts(time_s, midazolam_mg=midazolam, fentanyl_ug=fentanyl))
        except ValueError as error:
            raise InputError(f"{location}, row {time_s + 1}: {error}") from error
    return doses


def _read_details(source: str, table: Any, record_ids: Sequence[str]) -> dict[str, PatientDetails]:
    """Return the details of each of `record_ids` from the patient table."""
    if not _is_patient_table(table):
        raise InputError(
            f"{source}: not the study's patients file; expected a table with a record_id column"
        )
    table_ids = [text.removesuffix(".0") for text in _convert_to_strings(table["record_id"])]
    columns = [_read_numeric_column(source, table, name) for name in _DETAIL_COLUMNS]
    details_by_id = {}
    for record_id in record_ids:
        row_count = table_ids.count(record_id)
        if row_count != 1:
            raise InputError(
                f"{source}: {row_count} rows for patient {quote_text(record_id)}; expected 1"
            )
        row_index = table_ids.index(record_id)
        age_years, female, bmi, asa, sleep_apnea = (float(column[row_index]) for column in columns)
        try:
            details_by_id[record_id] = PatientDetails.from_values(
                np.minimum(age_years, _MAX_AGE_YEARS), female, round(bmi, 1), asa, sleep_apnea
            )
        except ValueError as error:
            raise InputError(f"{source}, row {row_index + 1}: {error}") from error
    return details_by_id


def _read_numeric_column(location: str, table: Mapping[str, Any], name: str) -> np.ndarray:
    """Return an R numeric, logical, factor or character column as floats, with NaN for NA."""
    column = table.get(name)
    if not isinstance(column, np.ndarray) or column.ndim != 1 or len(column) == 0:
        raise InputError(f"{location}: column {name} is missing or empty")
    if column.dtype.kind in "bif":  # boolean, integer or float
        return np.ma.filled(column.astype(float), np.nan)
    create_error = partial(_create_cell_error, location, name)
    return parse_numbers(_convert_to_strings(column), create_error, ".")


def _create_cell_error(location: str, column_name: str, row_index: int, cause: str) -> InputError:
    return InputError(f"{location}, row {row_index + 1}, column {column_name}: {cause}")


def _convert_to_strings(column: np.ndarray) -> list[str]:
    return ["" if value is None else str(value) for value in column.tolist()]
