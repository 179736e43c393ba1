"""Read a table of blood gases and bedside signals, and pair each row with its previous gas."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from capno.advisors.blood_gas import (
    CAPNOGRAM_FIELDS,
    GAS_FIELDS,
    VITAL_FIELDS,
    compute_predictor,
    parse_predictor,
)
from capnoguard.data.tables.cells import normalize_name
from capnoguard.data.tables.reader import Column, Table, read_table
from capnoguard.errors import InputError
from capnoguard.models.advisory.datasets import (
    PATIENT_COLUMN,
    SIMULATED_COLUMN,
    Columns,
    read_patient_ids,
    reject_pco2_in_kpa,
)

SIGNAL_FIELDS = {**GAS_FIELDS, **CAPNOGRAM_FIELDS, **VITAL_FIELDS}
TARGETS = ("ph", "pco2_mmhg")
PH_INDEX = TARGETS.index("ph")
PCO2_INDEX = TARGETS.index("pco2_mmhg")
REQUIRED_SIGNALS = (*TARGETS, "etco2_mmhg")
MAX_PAIR_INTERVAL_H = 24
SAMPLE_TYPES = ("arterial", "capillary")  # the signal `sample_type` is an index into these

# These match a normalized cell, which may be abbreviated, as in `ART.` or `ABG`.
_SAMPLE_TYPE_PATTERNS = (re.compile(r"art|a(bg)?$"), re.compile(r"cap|c(bg)?$"))
_VENOUS_PATTERN = re.compile(r"(central|mixed|peripheral)?ven|mix|v(bg)?$")
_SAMPLE_TYPE_COLUMN = Column(
    "sample_type", "text", required=False, aliases=("specimen",), allow_blank=True
)
_CO2_COLUMN_ALIASES = {"pco2_mmhg": ("paco2_mmhg",), "etco2_mmhg": ("petco2_mmhg",)}
# Single values in kPa can be within the plausible range, but a median in mmHg is never this low.
_MIN_MEDIAN_CO2_MMHG = 12
_DERIVED_PREDICTOR_FIELD = (-32000, 32000, 0)  # fits in the device's 16-bit inputs
_ROUNDING_TOLERANCE_MIN = 1e-6
_NO_GAS = -1

_log = logging.getLogger(__name__)


def get_scale(name: str) -> int:
    """Return the factor that converts the signal or predictor `name` to the device's integer."""
    return 1000 if name in ("ph", "previous_ph") else 10


def get_plausible_range(name: str) -> tuple[float, float]:
    """Return the (minimum, maximum) of the signal or predictor `name`, in its natural unit."""
    signal = name.removeprefix("previous_")
    minimum, maximum, _ = SIGNAL_FIELDS.get(signal, _DERIVED_PREDICTOR_FIELD)
    return minimum / get_scale(name), maximum / get_scale(name)


@dataclass(frozen=True)
class GasPairs:
    """The signals of each row, paired with the signals at the patient's previous gas.

    Values are in the device's integer units (see `get_scale`), and NaN where unknown.
    """

    patient_ids: np.ndarray
    current: Columns
    previous: Columns
    first: Columns = field(default_factory=dict)  # at the patient's first complete gas

    def __len__(self) -> int:
        return len(self.patient_ids)

    def __getitem__(self, rows: np.ndarray) -> "GasPairs":
        current = {name: values[rows] for name, values in self.current.items()}
        previous = {name: values[rows] for name, values in self.previous.items()}
        first = {name: values[rows] for name, values in self.first.items()}
        return GasPairs(self.patient_ids[rows], current, previous, first)

    def pair_with_first_gas(self) -> "GasPairs":
        """Return the same rows, with each patient's first gas as the previous gas."""
        return GasPairs(self.patient_ids, self.current, self.first, self.first)

    def compute_column(self, name: str) -> np.ndarray:
        """Return the signal or predictor `name` in its natural unit, using the device's code."""
        transform, signal = parse_predictor(name)
        return compute_predictor(transform, signal, self.current, self.previous) / get_scale(name)

    def build_matrix(self, names: Iterable[str]) -> np.ndarray:
        """Return a matrix with one column for each of `names`."""
        return np.column_stack([self.compute_column(name) for name in names])


def read_gases(path: Path, extra_required_signals: Sequence[str] = ()) -> tuple[Table, GasPairs]:
    """Read the table `path`, and return it with one pair for each of its rows."""
    table = read_table(path, _build_columns([*REQUIRED_SIGNALS, *extra_required_signals]))
    if "time" in table:
        times_min = table["time"] / 60
    elif "time_h" in table:
        times_min = table["time_h"] * 60
    else:
        raise InputError(
            f"{path}: needs a column time (such as 2024-01-31 14:05) or time_h (hours)"
        )
    current = {}
    for name in SIGNAL_FIELDS:
        if name in table:
            current[name] = np.rint(_read_plausible_values(table, name) * get_scale(name))
    reject_pco2_in_kpa(table, "pco2_mmhg", np.arange(len(table)), current["etco2_mmhg"] / 10)
    if _SAMPLE_TYPE_COLUMN.name in table:
        current["sample_type"], is_venous = _read_sample_types(table)
        for name in TARGETS:
            current[name][is_venous] = np.nan

    # An incomplete or implausible gas still supersedes older gases.
    is_gas = np.isfinite(table["ph"]) | np.isfinite(table["pco2_mmhg"])
    patient_ids = read_patient_ids(table)
    gas_indices = _find_previous_gases(patient_ids, times_min, is_gas, current["ph"])
    has_gas = gas_indices != _NO_GAS
    previous = {
        name: np.where(has_gas, values[gas_indices], np.nan) for name, values in current.items()
    }
    first = _collect_first_gases(patient_ids, times_min, current)
    # Elapsed hours have no common origin, so without dates the row order stands for admission.
    first["admission_order"] = first.pop("time_min" if "time" in table else "row_index")
    ages_min = np.floor(times_min - times_min[gas_indices] + _ROUNDING_TOLERANCE_MIN)
    current["gas_age_min"] = np.where(has_gas, ages_min * get_scale("gas_age_min"), np.nan)
    etco2 = np.nan_to_num(current["etco2_mmhg"])
    current["peak_etco2_mmhg"] = _compute_maximum_since_gas(etco2, gas_indices, times_min)
    return table, GasPairs(patient_ids, current, previous, first)


def select_gas_pairs(rows: GasPairs, path: Path) -> GasPairs:
    """Return the `rows` that are a complete gas with a complete previous gas within 24 h.

    Raise `InputError` if there is none.
    """
    is_selected = rows.compute_column("gas_age_min") <= 60 * MAX_PAIR_INTERVAL_H
    for name in REQUIRED_SIGNALS:
        is_selected &= np.isfinite(rows.current[name]) & np.isfinite(rows.previous[name])
    if not is_selected.any():
        raise InputError(
            f"{path}: too little data: no patient has two consecutive gases within "
            f"{MAX_PAIR_INTERVAL_H} h that both have {', '.join(REQUIRED_SIGNALS)}"
        )
    return rows[is_selected]


def _read_sample_types(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's index into `SAMPLE_TYPES` or NaN, and a mask of the venous gases."""
    type_indices = np.full(len(table), np.nan)
    is_venous = np.zeros(len(table), bool)
    for row_index, cell in enumerate(map(normalize_name, table[_SAMPLE_TYPE_COLUMN.name])):
        is_venous[row_index] = _VENOUS_PATTERN.match(cell) is not None
        for type_index, pattern in enumerate(_SAMPLE_TYPE_PATTERNS):
            if pattern.match(cell):
                type_indices[row_index] = type_index
    if is_venous.any():
        _log.warning(
            "sample_type: %d gases are venous and cannot be used, first on line %d",
            is_venous.sum(),
            table.get_line_number(int(is_venous.argmax())),
        )
    return type_indices, is_venous


def _collect_first_gases(
    patient_ids: np.ndarray, times_min: np.ndarray, signals: Columns
) -> Columns:
    """Return, for each row, the `signals`, `time_min` and `row_index` of the patient's first gas.

    That is the earliest row with every required signal, or the earliest row if there is none.
    """
    is_incomplete = np.isnan([signals[name] for name in REQUIRED_SIGNALS]).any(axis=0)
    _, patient_indices = np.unique(patient_ids, return_inverse=True)
    order = np.lexsort((signals["ph"], times_min, is_incomplete, patient_indices))
    _, first_positions = np.unique(patient_indices[order], return_index=True)
    row_indices = order[first_positions][patient_indices]
    first = {name: values[row_indices] for name, values in signals.items()}
    return {**first, "time_min": times_min[row_indices], "row_index": row_indices}


def _build_columns(required_signals: Sequence[str]) -> list[Column]:
    columns = [
        PATIENT_COLUMN,
        SIMULATED_COLUMN,
        _SAMPLE_TYPE_COLUMN,
        Column("time", "datetime", required=False, aliases=("charttime",)),
        Column("time_h", required=False),
    ]
    for name in SIGNAL_FIELDS:
        aliases = _CO2_COLUMN_ALIASES.get(name, ())
        is_required = name in required_signals
        columns.append(Column(name, required=is_required, aliases=aliases, allow_blank=True))
    return columns


def _read_plausible_values(table: Table, name: str) -> np.ndarray:
    """Return the column `name` with NaN for implausible values.

    Raise `InputError` if the column appears to be in the wrong unit.
    """
    values = table[name]
    is_present = np.isfinite(values)
    minimum, maximum = get_plausible_range(name)
    is_implausible = (values < minimum) | (values > maximum)
    first_implausible = int(is_implausible.argmax())
    description = (
        f"{is_implausible.sum()} of {is_present.sum()} values are outside "
        f"{minimum:g} to {maximum:g}"
    )
    if is_implausible.sum() > is_present.sum() / 2:
        raise table.make_error(first_implausible, name, f"{description}; check the unit")
    if name in _CO2_COLUMN_ALIASES and is_present.any():
        median = np.nanmedian(values)
        if median < _MIN_MEDIAN_CO2_MMHG:
            raise table.make_error(
                int(is_present.argmax()),
                name,
                f"the median is {median:g}, which suggests kPa or percent; "
                f"expected mmHg, with a median of at least {_MIN_MEDIAN_CO2_MMHG}",
            )
    if is_implausible.any():
        first_line = table.get_line_number(first_implausible)
        _log.warning("%s: %s and are ignored, first on line %d", name, description, first_line)
    return np.where(is_implausible, np.nan, values)


def _compute_maximum_since_gas(
    values: np.ndarray, gas_indices: np.ndarray, times_min: np.ndarray
) -> np.ndarray:
    """Return the running maximum over time of non-negative `values`, restarting at each gas."""
    order = np.lexsort((-values, times_min, gas_indices))
    # The offsets raise each gas's rows above all earlier rows, so one pass serves every gas.
    offsets = gas_indices * (values.max() + 1)
    sorted_maximums = np.maximum.accumulate((values + offsets)[order])
    return sorted_maximums[np.argsort(order)] - offsets


def _find_previous_gases(
    patient_ids: np.ndarray, times_min: np.ndarray, is_gas: np.ndarray, ph: np.ndarray
) -> np.ndarray:
    """Return, for each row, the row index of the patient's latest earlier gas, or `_NO_GAS`.

    Of gases with the same time, the one with a missing `ph`, or else the lowest, is the latest.
    """
    _, patient_indices = np.unique(patient_ids, return_inverse=True)
    order = np.lexsort((-ph, times_min, patient_indices))
    sorted_patients = patient_indices[order]
    positions = np.arange(len(order))

    # A group is a run of sorted rows with the same patient and time.
    is_new_patient = np.diff(sorted_patients, prepend=-1) != 0
    is_new_time = np.diff(times_min[order], prepend=np.nan) != 0
    group_starts = np.maximum.accumulate(np.where(is_new_patient | is_new_time, positions, 0))

    last_gas_inclusive = np.maximum.accumulate(np.where(is_gas[order], positions, _NO_GAS))
    last_gas_exclusive = np.concatenate([[_NO_GAS], last_gas_inclusive])
    gas_positions = last_gas_exclusive[group_starts]
    has_gas = (gas_positions != _NO_GAS) & (sorted_patients[gas_positions] == sorted_patients)
    sorted_gas_indices = np.where(has_gas, order[gas_positions], _NO_GAS)
    return sorted_gas_indices[np.argsort(order)]
