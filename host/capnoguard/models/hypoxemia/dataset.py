"""Read a dataset of ERCP procedures."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capnoguard.data.tables.reader import read_table
from capnoguard.evaluation.folds import assign_patient_folds
from capnoguard.models.advisory.datasets import (
    PATIENT_COLUMN,
    SIMULATED_COLUMN,
    check_row_count,
    is_simulated,
    read_patient_ids,
)
from capnoguard.models.advisory.patients import PatientIndex
from capnoguard.models.hypoxemia.equation import CORE_PREDICTORS
from capnoguard.models.hypoxemia.predictors import (
    CORE_COLUMNS,
    MAX_PROCEDURE_COUNT,
    OPTIONAL_COLUMNS,
    OUTCOME_COLUMN,
    extract_predictors,
    find_eligible_rows,
)


@dataclass(frozen=True)
class Procedures:
    """Each array has one element per procedure."""

    patient_ids: np.ndarray
    outcomes: np.ndarray  # 1 for hypoxaemia, otherwise 0
    predictors: Mapping[str, np.ndarray]  # only the optional predictors can be NaN

    def __getitem__(self, rows: np.ndarray) -> "Procedures":
        predictors = {name: values[rows] for name, values in self.predictors.items()}
        return Procedures(self.patient_ids[rows], self.outcomes[rows], predictors)

    def build_core_matrix(self) -> np.ndarray:
        """Return a matrix with one column for each core predictor."""
        return np.column_stack([self.predictors[name] for name in CORE_PREDICTORS])

    def build_imputed_matrix(self, fill_values: Mapping[str, float]) -> np.ndarray:
        """Return a column for each predictor in `fill_values`, with its fill value for NaN."""
        columns = []
        for name, fill_value in fill_values.items():
            columns.append(np.nan_to_num(self.predictors[name], nan=fill_value))
        return np.column_stack(columns)

    def count_patients_by_outcome(self) -> tuple[int, int]:
        """Return the number of patients who ever had hypoxaemia, and the number who never did."""
        positive_count = len(set(self.patient_ids[self.outcomes == 1]))
        return positive_count, len(set(self.patient_ids)) - positive_count

    def assign_folds(self, fold_count: int, seed: int, repeat: int) -> np.ndarray:
        """Return each row's fold, grouped by patient and stratified by outcome and ASA >= III."""
        strata = 2 * self.outcomes + (self.predictors["asa"] >= 3)
        return assign_patient_folds(self.patient_ids, seed, repeat, fold_count, strata)


class ProcedureDataset(NamedTuple):
    procedures: Procedures
    simulated: bool
    excluded_count: int  # of rows that are ineligible or lack a core predictor
    patient_index: PatientIndex


def read_procedures(path: Path) -> ProcedureDataset:
    """Read the table `path`, without the rows that the models cannot score."""
    columns = [
        *CORE_COLUMNS,
        OUTCOME_COLUMN,
        replace(PATIENT_COLUMN, required=False),
        SIMULATED_COLUMN,
        *OPTIONAL_COLUMNS.values(),
    ]
    table = read_table(path, columns)
    check_row_count(table, path, MAX_PROCEDURE_COUNT)
    if PATIENT_COLUMN.name in table:
        patient_ids = read_patient_ids(table).astype(str)
    else:
        patient_ids = np.arange(1, len(table) + 1)
    outcomes = table[OUTCOME_COLUMN.name].astype(int)
    predictors = extract_predictors(table)
    all_procedures = Procedures(patient_ids, outcomes, predictors)
    is_complete = np.isfinite(all_procedures.build_core_matrix()).all(axis=1)
    is_usable = is_complete & find_eligible_rows(table, predictors)
    return ProcedureDataset(
        procedures=all_procedures[is_usable],
        simulated=is_simulated(table),
        excluded_count=int((~is_usable).sum()),
        patient_index=PatientIndex(
            path, patient_ids, table["age_years"], table["bmi"], table["egfr"]
        ),
    )
