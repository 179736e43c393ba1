"""Read a PaCO2 dataset, a table of breaths or of recordings, and apply the exclusion criteria."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from capnoguard.data.tables.cells import is_number, normalize_number
from capnoguard.data.tables.reader import Column, Table, read_table
from capnoguard.errors import InputError
from capnoguard.models.advisory.datasets import (
    PATIENT_COLUMN,
    SIMULATED_COLUMN,
    Columns,
    check_row_count,
    is_simulated,
    read_patient_ids,
    reject_pco2_in_kpa,
)
from capnoguard.models.paco2.measures import (
    EXCLUDED_GRADIENT_MMHG,
    MAX_PACO2_MMHG,
    MEASURES,
    MIN_PETCO2_MMHG,
    find_impossible_breaths,
    make_measure_column,
    quantize_measures,
)
from capnoguard.models.paco2.waveforms import (
    STEADY_BREATH_COUNT,
    measure_breaths,
    select_steady_breaths,
)

PACO2_COLUMN = Column("measured_paco2_mmhg", aliases=("paco2_mmhg",), low=1, high=MAX_PACO2_MMHG)
MAX_BREATH_COUNT = 100_000
_RECORDING_COLUMN = Column("recording", "text", required=False)
# These only describe the patients in the report, so no value is an error.
_AGE_COLUMN = Column("age_years", "text", required=False, aliases=("age",), allow_blank=True)
_SEX_COLUMN = Column("sex", "text", required=False, aliases=("gender",), allow_blank=True)
_ROUNDING_TOLERANCE_MMHG = 1e-9
_MAX_MISSING_FRACTION = 0.1

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BreathDataset:
    """The usable breaths. Each array has one element per breath."""

    patient_ids: np.ndarray
    paco2_mmhg: np.ndarray
    measures: Columns  # quantized as on the device
    ages_years: np.ndarray  # NaN where unknown
    sexes: np.ndarray  # in lower case, and "" where unknown
    is_excluded: np.ndarray  # whether the paper's criterion excludes the breath's patient
    simulated: bool
    exclusion_counts: dict[str, int]  # by reason

    def __getitem__(self, rows: np.ndarray) -> "BreathDataset":
        return replace(
            self,
            patient_ids=self.patient_ids[rows],
            paco2_mmhg=self.paco2_mmhg[rows],
            measures={name: values[rows] for name, values in self.measures.items()},
            ages_years=self.ages_years[rows],
            sexes=self.sexes[rows],
            is_excluded=self.is_excluded[rows],
        )

    def select_varying_measures(self, mask: np.ndarray) -> Columns:
        """Return the measures of the breaths in `mask`, omitting those that are constant."""
        selected = {name: values[mask] for name, values in self.measures.items()}
        return {name: values for name, values in selected.items() if np.ptp(values) > 0}


def read_breaths(path: Path) -> BreathDataset:
    """Read the table `path`, drop unusable breaths, and mark the paper's excluded patients."""
    columns = [PATIENT_COLUMN, PACO2_COLUMN, SIMULATED_COLUMN, _RECORDING_COLUMN]
    columns += [_AGE_COLUMN, _SEX_COLUMN]
    columns += [make_measure_column(name, required=False) for name in MEASURES]
    table = read_table(path, columns)
    check_row_count(table, path, MAX_BREATH_COUNT)
    if "petco2_mmhg" in table:
        row_indices = np.arange(len(table))
        measures = {name: table[name] for name in MEASURES if name in table}
    elif _RECORDING_COLUMN.name in table:
        row_indices, measures = _measure_recordings(table, path)
    else:
        raise InputError(
            f"{path}: needs a column petco2_mmhg, "
            "or a column recording with the path of the capnogram for each blood gas"
        )
    patient_ids = read_patient_ids(table)[row_indices]
    paco2_mmhg = table[PACO2_COLUMN.name][row_indices]
    reject_pco2_in_kpa(table, PACO2_COLUMN.name, row_indices, measures["petco2_mmhg"])
    measures = _drop_sparse_measures(measures)

    is_complete = np.isfinite(list(measures.values())).all(axis=0)
    is_valid = is_complete & (measures["petco2_mmhg"] >= MIN_PETCO2_MMHG)
    is_valid &= ~find_impossible_breaths(measures)
    is_excluded = _find_excluded_patients(
        patient_ids, measures["petco2_mmhg"] - paco2_mmhg, is_valid
    )

    unsteady_count = len(table) - len(set(row_indices))
    excluded_patient_count = len(set(patient_ids[is_excluded]))
    patient_reason = f"patients with PetCO2 at least {EXCLUDED_GRADIENT_MMHG:g} mmHg above PaCO2"
    exclusion_counts = {
        f"recordings without {STEADY_BREATH_COUNT} steady breaths": unsteady_count,
        "breaths that are diluted, or have a missing or impossible measure": int((~is_valid).sum()),
        patient_reason: excluded_patient_count,
    }
    ages_years, sexes = _read_demographics(table)
    breaths = BreathDataset(
        patient_ids=patient_ids,
        paco2_mmhg=paco2_mmhg,
        measures=quantize_measures(measures),
        ages_years=ages_years[row_indices],
        sexes=sexes[row_indices],
        is_excluded=is_excluded,
        simulated=is_simulated(table),
        exclusion_counts=exclusion_counts,
    )
    return breaths[is_valid]


def _read_demographics(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's age in years and sex. An age that is not a plain number is NaN."""
    ages_years = np.full(len(table), np.nan)
    if _AGE_COLUMN.name in table:
        for row_index, cell in enumerate(table[_AGE_COLUMN.name]):
            text = normalize_number(cell)
            if is_number(text) and not text.endswith("%"):
                ages_years[row_index] = float(text.replace(",", "."))
    sexes = np.full(len(table), "", object)
    if _SEX_COLUMN.name in table:
        sexes[:] = [cell.casefold() for cell in table[_SEX_COLUMN.name]]
    return ages_years, sexes


def _drop_sparse_measures(measures: Columns) -> Columns:
    """Return `measures` without the optional ones that too many breaths lack."""
    retained = {}
    for name, values in measures.items():
        missing_fraction = np.isnan(values).mean()
        if missing_fraction > _MAX_MISSING_FRACTION and name != "petco2_mmhg":
            _log.warning(
                "%s is not used: it is missing from %.1f%% of breaths; the maximum is %.0f%%",
                name,
                100 * missing_fraction,
                100 * _MAX_MISSING_FRACTION,
            )
        else:
            retained[name] = values
    return retained


def _find_excluded_patients(
    patient_ids: np.ndarray, differences_mmhg: np.ndarray, is_valid: np.ndarray
) -> np.ndarray:
    """Return a mask of the valid breaths of patients who reach the exclusion threshold.

    `differences_mmhg` is PetCO2 minus PaCO2. It is averaged over each patient's valid breaths.
    """
    _, patient_indices = np.unique(patient_ids, return_inverse=True)
    excess_mmhg = np.where(is_valid, differences_mmhg - EXCLUDED_GRADIENT_MMHG, 0)
    is_patient_excluded = np.bincount(patient_indices, excess_mmhg) > -_ROUNDING_TOLERANCE_MMHG
    return is_patient_excluded[patient_indices] & is_valid


def _measure_recordings(table: Table, path: Path) -> tuple[np.ndarray, Columns]:
    """Return the table row index and the measures of each steady breath in the recordings."""
    recording_paths = [path.parent / name for name in table[_RECORDING_COLUMN.name]]
    for row_index, recording_path in enumerate(recording_paths):
        if not recording_path.is_file():
            cause = f"{recording_path}: no such file"
            raise table.make_error(row_index, _RECORDING_COLUMN.name, cause)
    _log.info("measuring the breaths of %d recordings", len(recording_paths))
    recordings = Parallel(n_jobs=-1)(map(delayed(measure_breaths), recording_paths))

    steady_by_row = {}
    for row_index, breaths in enumerate(recordings):
        steady_breaths = select_steady_breaths(breaths)
        if steady_breaths is not None:
            steady_by_row[row_index] = steady_breaths
    if not steady_by_row:
        raise InputError(
            f"{path}: none of the {len(recordings)} recordings has "
            f"{STEADY_BREATH_COUNT} consecutive steady breaths"
        )

    missing_values = np.full(STEADY_BREATH_COUNT, np.nan)
    measures = {}
    for name in MEASURES:
        if any(name in breaths for breaths in steady_by_row.values()):
            parts = [breaths.get(name, missing_values) for breaths in steady_by_row.values()]
            measures[name] = np.concatenate(parts)
    return np.repeat(list(steady_by_row), STEADY_BREATH_COUNT), measures
