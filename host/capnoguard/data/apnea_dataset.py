"""Read and write an apnea dataset: a directory of respiratory states, doses and patient details."""

import hashlib
import logging
import re
from collections.abc import Container, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

from capno.console.commands import PATIENT_FIELDS
from capno.scoring.drugs import DRUGS, STUDY_DRUGS
from capnoguard.data.patients import (
    DETAIL_TYPES,
    MAX_TIME_S,
    Dose,
    PatientDetails,
    PatientRecord,
    StateRun,
    merge_state_runs,
)
from capnoguard.data.tables.cells import (
    MISSING_VALUE_MARKERS,
    is_blank,
    normalize_name,
    quote_text,
    split_name,
)
from capnoguard.data.tables.reader import Column, Table, collect_name_keys, read_table
from capnoguard.data.tables.writer import format_csv
from capnoguard.errors import InputError
from capnoguard.files import recover_interrupted_write
from capnoguard.versioned_json import format_document, read_document

DATASET_FILE = "dataset.json"
APNEA = "apnea"
UNKNOWN = "unknown"

_FORMAT = "capnoguard-apnea-dataset"
_MAX_VERSION = 2
_STATES = ("normal", "hypoventilation", "bradypnea", APNEA, UNKNOWN)
_TABLE_SUFFIXES = (".csv", ".csv.gz", ".tsv", ".xlsx")
_DOSE_UNIT_PATTERN = re.compile(r"[\W_](mg|[uµμ]g|mcg|ml)(\b|_)", re.IGNORECASE)
_OTHER_DRUGS = "other_drugs"
_IS_FEMALE_BY_SEX = {
    **dict.fromkeys(("female", "f", "woman"), True),
    **dict.fromkeys(("male", "m", "man"), False),
    **dict.fromkeys(("unknown", "other", *MISSING_VALUE_MARKERS), None),
}
_ROUNDING_OFFSET_S = 0.501  # round half up, as the device does, allowing for floating-point error

_PATIENT_COLUMN = Column("patient", "text", aliases=("patient_id", "id"))
_STATE_COLUMNS = (
    _PATIENT_COLUMN,
    Column("start_s", low=0, high=MAX_TIME_S),
    Column("duration_s", low=0, high=MAX_TIME_S),
    Column("state", "text"),
)
_DRUG_COLUMNS = [
    Column(drug, required=False, aliases=[drug.replace("_ug", "_mcg")], allow_blank=True)
    for drug in DRUGS
]
_DOSE_COLUMNS = (_PATIENT_COLUMN, Column("time_s"), *_DRUG_COLUMNS)
_DETAIL_COLUMNS = (
    _PATIENT_COLUMN,
    Column("age_years", required=False, aliases=["age"], allow_blank=True),
    Column("sex", "text", required=False, aliases=["gender"], allow_blank=True),
    Column("bmi", required=False, aliases=["bmi_kg_m2"], allow_blank=True),
    Column("asa", "asa", required=False, aliases=["asa_class"], allow_blank=True),
    Column(
        "sleep_apnea", "yes_no", required=False, aliases=["sleep_apnoea", "osa"], allow_blank=True
    ),
)

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ApneaDataset:
    """The contents of a dataset's directory."""

    patients: list[PatientRecord]  # sorted by id
    digest: str  # SHA-256 of the normalized tables, so it does not depend on the file format
    simulated: bool = False


def read_apnea_dataset(directory: Path) -> ApneaDataset:
    """Read the dataset in `directory`. Raise `InputError` if it is invalid."""
    directory = Path(directory)
    if not directory.is_dir():
        cause = "is a file" if directory.exists() else "no such directory"
        raise InputError(
            f"{directory}: {cause}; an apnea dataset is a directory that holds states.csv"
        )
    recover_interrupted_write(directory)
    simulated = _read_simulated_flag(directory / DATASET_FILE)

    states_path = _find_table(directory, "states")
    if states_path is None:
        raise InputError(f"{directory}: has no states.csv, which an apnea dataset needs")
    runs = _read_state_runs(states_path)
    doses_path = _find_table(directory, "doses")
    doses = _read_doses(doses_path, runs) if doses_path else {}
    details_path = _find_table(directory, "patients")
    details = _read_details(details_path, runs) if details_path else {}

    patients = []
    for patient_id in sorted(runs):
        patient_details = details.get(patient_id, PatientDetails())
        patients.append(
            PatientRecord(patient_id, runs[patient_id], doses.get(patient_id), patient_details)
        )
    return ApneaDataset(patients, _compute_digest(patients), simulated)


def format_dataset_files(
    patients: Sequence[PatientRecord], *, simulated: bool = False
) -> dict[str, str]:
    """Return the text of each file of a dataset, by name. Empty tables are included."""
    drugs = _list_drugs(patients)
    state_rows = []
    dose_rows = []
    detail_rows = []
    for patient in patients:
        for run in patient.runs:
            state_rows.append((patient.id, run.start_s, run.duration_s, run.state))
        for dose in patient.doses or ():
            amounts = [f"{dose.amounts.get(drug, 0):.10g}" for drug in drugs]
            dose_rows.append((patient.id, dose.time_s, *amounts))
        details = map(_format_detail, DETAIL_TYPES, astuple(patient.details))
        detail_rows.append((patient.id, *details))

    # A version 1 reader would silently drop the columns of other drugs.
    version = 1 if drugs == list(STUDY_DRUGS) else 2
    return {
        DATASET_FILE: format_document(_FORMAT, version, {"simulated": simulated}),
        "states.csv": format_csv([column.name for column in _STATE_COLUMNS], state_rows),
        "doses.csv": format_csv(["patient", "time_s", *drugs], dose_rows),
        "patients.csv": format_csv(["patient", *DETAIL_TYPES], detail_rows),
    }


def _compute_digest(patients: Sequence[PatientRecord]) -> str:
    tables = format_dataset_files(patients)
    del tables[DATASET_FILE]
    return hashlib.sha256("".join(tables.values()).encode()).hexdigest()


def _list_drugs(patients: Sequence[PatientRecord]) -> list[str]:
    """Return the published study's drugs and any others that were given, in `DRUGS` order."""
    included = set(STUDY_DRUGS)
    for patient in patients:
        for dose in patient.doses or ():
            included.update(dose.amounts)
    return [drug for drug in DRUGS if drug in included]


def _format_detail(name: str, value: float | None) -> str:
    """Format a patient detail as the device's console spells it."""
    if value is None:
        return ""
    if DETAIL_TYPES[name] is bool:
        return str(PATIENT_FIELDS[name][int(value)])
    return f"{value:.10g}"


def _read_simulated_flag(path: Path) -> bool:
    if not path.exists():
        return False
    return bool(read_document(path, _FORMAT, _MAX_VERSION).get("simulated"))


def _find_table(directory: Path, stem: str) -> Path | None:
    """Return the table named `stem`, in any letter case and supported format, if there is one."""
    names = [stem + suffix for suffix in _TABLE_SUFFIXES]
    paths = sorted(path for path in directory.iterdir() if path.name.lower() in names)
    if len(paths) > 1:
        raise InputError(f"{directory}: holds both {paths[0].name} and {paths[1].name}; keep one")
    return paths[0] if paths else None


def _read_state_runs(path: Path) -> dict[str, list[StateRun]]:
    """Read the states table, and return the merged runs of each patient."""
    table = read_table(path, _STATE_COLUMNS)
    starts_s = _round_seconds(table["start_s"])
    ends_s = _round_seconds(table["start_s"] + table["duration_s"])
    runs: dict[str, list[StateRun]] = {}
    previous_rows: dict[str, int] = {}  # by case-folded patient id
    for row in np.argsort(table["start_s"], kind="stable").tolist():
        patient_id = table["patient"][row]
        state = _parse_state(table, row)
        if not table["duration_s"][row]:
            raise table.make_error(row, "duration_s", "a state cannot last 0 s")
        previous_row = previous_rows.get(patient_id.casefold())
        previous_rows[patient_id.casefold()] = row
        if previous_row is not None:
            _check_same_spelling(table, row, previous_row)
            if starts_s[row] < ends_s[previous_row]:
                cause = (
                    f"patient {quote_text(patient_id)} has a state from {starts_s[row]} s that "
                    f"overlaps the one on line {table.get_line_number(previous_row)}, "
                    f"which lasts until {ends_s[previous_row]} s"
                )
                raise table.make_error(row, "start_s", cause)
        run = StateRun(starts_s[row], ends_s[row] - starts_s[row], state)
        runs.setdefault(patient_id, []).append(run)

    merged = {patient_id: merge_state_runs(runs[patient_id]) for patient_id in runs}
    # A patient has no runs left if all of them round to 0 s.
    return {patient_id: merged[patient_id] for patient_id in merged if merged[patient_id]}


def _round_seconds(times_s: np.ndarray) -> list[int]:
    return np.floor(times_s + _ROUNDING_OFFSET_S).astype(int).tolist()


def _parse_state(table: Table, row: int) -> str:
    text = table["state"][row]
    state = text.lower().replace("pnoea", "pnea")
    if state not in _STATES:
        cause = f"{quote_text(text)} is not one of {', '.join(_STATES)}"
        raise table.make_error(row, "state", cause)
    return state


def _check_same_spelling(table: Table, row: int, previous_row: int) -> None:
    """Reject patient ids that differ only in letter case, which would split one patient in two."""
    patient_id = table["patient"][row]
    previous_id = table["patient"][previous_row]
    if patient_id != previous_id:
        cause = (
            f"{quote_text(patient_id)} is spelled {quote_text(previous_id)} "
            f"on line {table.get_line_number(previous_row)}"
        )
        raise table.make_error(row, "patient", cause)


def _get_patient_id(table: Table, row: int, known_ids: Container[str]) -> str:
    """Return the row's patient id. Raise `InputError` if it is not in `known_ids`."""
    patient_id = table["patient"][row]
    if patient_id not in known_ids:
        cause = f"unknown patient {quote_text(patient_id)}: the states table has no such patient"
        raise table.make_error(row, "patient", cause)
    return patient_id


def _read_doses(path: Path, known_ids: Container[str]) -> dict[str, list[Dose]]:
    """Read the doses table, and return each patient's doses in time order."""
    table = read_table(path, _DOSE_COLUMNS, allow_empty=True)
    drugs = [drug for drug in DRUGS if drug in table]
    if not drugs:
        raise InputError(f"{path}: has no drug column; expected one or more of {', '.join(DRUGS)}")
    other_drug_cells = table.cells[_find_other_drug_columns(path, table)].to_numpy()
    doses: dict[str, list[Dose]] = {}
    for row in np.argsort(table["time_s"], kind="stable").tolist():
        patient_id = _get_patient_id(table, row, known_ids)
        amounts = {drug: table[drug][row] for drug in drugs if not np.isnan(table[drug][row])}
        other_drug_count = sum(map(_is_nonzero_amount, other_drug_cells[row]))
        if other_drug_count:
            amounts[_OTHER_DRUGS] = amounts.get(_OTHER_DRUGS, 0) + other_drug_count
        if not amounts:
            raise table.make_error(row, None, "the dose has no amount of any drug")
        try:
            dose = Dose.from_amounts(table["time_s"][row], **amounts)
        except ValueError as error:
            raise table.make_error(row, None, str(error)) from error
        doses.setdefault(patient_id, []).append(dose)
    return doses


def _is_nonzero_amount(cell: str) -> bool:
    return not is_blank(cell.strip("0., "))


def _find_other_drug_columns(path: Path, table: Table) -> list[int]:
    """Return the indices of the columns for drugs not in `DRUGS`. Warn of every extra column."""
    known_keys = collect_name_keys(_DOSE_COLUMNS)
    indices = []
    for index, name in enumerate(table.header):
        if not name or normalize_name(name) in known_keys:
            continue
        _check_drug_column_name(path, table, name)
        if _DOSE_UNIT_PATTERN.search(name):
            indices.append(index)
            treatment = f"is counted as {_OTHER_DRUGS}"
        else:
            treatment = "is not read; a drug column's name must end in its unit"
        _logger.warning("%s: the column %s %s", path, quote_text(name), treatment)
    return indices


def _check_drug_column_name(path: Path, table: Table, name: str) -> None:
    """Reject an extra column that names a known drug with another unit, or with none."""
    for drug in DRUGS:
        if drug == _OTHER_DRUGS or drug in table:
            continue
        substance, _, _ = drug.rpartition("_")
        if any(word.startswith(substance) for word in split_name(name)):
            raise InputError(
                f"{path}: the column {quote_text(name)} must be named {drug}, and be in that unit"
            )


def _read_details(path: Path, known_ids: Container[str]) -> dict[str, PatientDetails]:
    """Read the patients table, and return each patient's details."""
    table = read_table(path, _DETAIL_COLUMNS, allow_empty=True)
    missing_names = ", ".join(name for name in DETAIL_TYPES if name not in table)
    if missing_names:
        _logger.warning("%s: no column %s, so unknown for every patient", path, missing_names)
    details: dict[str, PatientDetails] = {}
    for row in range(len(table)):
        values = {name: table[name][row] for name in DETAIL_TYPES if name in table}
        sex = values.get("sex", "")
        if sex.lower() not in _IS_FEMALE_BY_SEX:
            cause = f"{quote_text(sex)} is not female, male, other or blank"
            raise table.make_error(row, "sex", cause)
        values["sex"] = _IS_FEMALE_BY_SEX[sex.lower()]
        patient_id = _get_patient_id(table, row, known_ids)
        if patient_id in details:
            raise table.make_error(row, "patient", f"{quote_text(patient_id)} is listed twice")
        try:
            details[patient_id] = PatientDetails.from_values(*map(values.get, DETAIL_TYPES))
        except ValueError as error:
            raise table.make_error(row, None, str(error)) from error
    return details
