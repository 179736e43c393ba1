"""Simulate patients from the paper's Table 1, with outcomes drawn from the published equation."""

from pathlib import Path

import numpy as np

from capnoguard.models.advisory.datasets import Columns, check_patient_count, write_simulated_table
from capnoguard.models.hypoxemia import DATASET_FILE
from capnoguard.models.hypoxemia.equation import PUBLISHED_EQUATION
from capnoguard.models.hypoxemia.predictors import (
    CONDITION_PREVALENCE_PERCENT,
    MAX_PROCEDURE_COUNT,
    OUTCOME_COLUMN,
    extract_predictors,
)

_CORE_PREVALENCE_PERCENT = {"snoring": 8.0, "inotropes": 1.3, "same_session_endoscopy": 18.5}
# Classes I to IV. Table 1 gives only the sum of III and IV, which is 36.2 %.
_ASA_PROBABILITIES = (0.15, 0.488, 0.332, 0.03)
_INDICATION_PROBABILITIES = {"stone": 0.373, "stricture": 0.421, "other": 0.206}
_PROPOFOL_PROBABILITY = 0.996  # for an endoscopy in the same session


def simulate(out: str | Path, *, seed: int = 0, patients: int = 6114) -> Path:
    """Write a simulated dataset to the CSV file or directory `out`, and return the file's path."""
    return write_simulated_table(out, DATASET_FILE, generate_cohort(seed, patients))


def generate_cohort(seed: int, patient_count: int) -> Columns:
    """Return the columns of a dataset with one procedure per patient.

    Table 1 gives no correlations, so predictors are independent unless related by definition.
    """
    check_patient_count(patient_count, MAX_PROCEDURE_COUNT)
    rng = np.random.default_rng(seed)

    def draw_lognormal(median: float, log_sd: float) -> np.ndarray:
        return rng.lognormal(np.log(median), log_sd, patient_count)

    def draw_booleans(probability: float | np.ndarray) -> np.ndarray:
        return rng.random(patient_count) < probability

    hematocrit_percent = rng.normal(36.2, 6, patient_count).clip(15, 60)
    indications = rng.choice(
        list(_INDICATION_PROBABILITIES), patient_count, p=list(_INDICATION_PROBABILITIES.values())
    )
    columns = {
        "patient": np.arange(1, patient_count + 1),
        "age_years": rng.normal(64.3, 13, patient_count).clip(19, 100).round(),
        "bmi": draw_lognormal(22.95, 0.126).round(1),
        "asa": rng.choice([1, 2, 3, 4], patient_count, p=_ASA_PROBABILITIES),
        "egfr": rng.normal(88, 29.2, patient_count).clip(4, 200).round(),
        "biliary_stone": indications == "stone",
        "biliary_stricture": indications == "stricture",
    }
    for name, percent in (_CORE_PREVALENCE_PERCENT | CONDITION_PREVALENCE_PERCENT).items():
        columns[name] = draw_booleans(percent / 100)
    hemoglobin_g_dl = hematocrit_percent / 3 + rng.normal(0, 0.4, patient_count)
    columns["hematocrit_percent"] = hematocrit_percent.round(1)
    columns["hemoglobin_g_dl"] = hemoglobin_g_dl.round(1)
    columns["crp_mg_l"] = draw_lognormal(22, 1.7).clip(0, 500).round(1)
    columns["bilirubin_mg_dl"] = draw_lognormal(1.4, 1.4).clip(0.1, 50).round(1)
    columns["creatinine_mg_dl"] = draw_lognormal(0.72, 0.32).round(2)
    uses_propofol = draw_booleans(_PROPOFOL_PROBABILITY)
    columns["same_session_propofol"] = columns["same_session_endoscopy"] & uses_propofol
    risks = PUBLISHED_EQUATION.predict_probability(extract_predictors(columns))
    columns[OUTCOME_COLUMN.name] = draw_booleans(risks)
    return {name: values.astype(float) for name, values in columns.items()}
