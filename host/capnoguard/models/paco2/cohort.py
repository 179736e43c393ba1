"""Simulate emergency patients, each with five steady breaths and one arterial blood gas.

PaCO2 is the published formula plus noise. The range of intercept times and the mean difference of
3 mmHg between PaCO2 and PetCO2 are from the paper. The other distributions are assumptions.
"""

from pathlib import Path

import numpy as np

from capnoguard.models.advisory.datasets import Columns, check_patient_count, write_simulated_table
from capnoguard.models.paco2 import DATASET_FILE
from capnoguard.models.paco2.dataset import MAX_BREATH_COUNT, PACO2_COLUMN
from capnoguard.models.paco2.formula import PUBLISHED_FORMULA
from capnoguard.models.paco2.measures import quantize_measures
from capnoguard.models.paco2.waveforms import BAROMETRIC_MMHG, STEADY_BREATH_COUNT

NOISE_SD_MMHG = 3.7  # the paper's precision on its test group
_BREATH_TO_BREATH_SD = 0.02  # as a fraction of the patient's value


def simulate(out: str | Path, *, seed: int = 0, patients: int = 600) -> Path:
    """Write a simulated dataset to the CSV file or directory `out`, and return the file's path."""
    return write_simulated_table(out, DATASET_FILE, generate_cohort(seed, patients))


def generate_cohort(
    seed: int,
    patient_count: int,
    breaths_per_patient: int = STEADY_BREATH_COUNT,
    noise_sd_mmhg: float = NOISE_SD_MMHG,
) -> Columns:
    """Return the columns of a dataset with one row per breath."""
    check_patient_count(patient_count, MAX_BREATH_COUNT // STEADY_BREATH_COUNT)
    rng = np.random.default_rng(seed)
    measures = _generate_measures(rng, patient_count, breaths_per_patient)
    estimates_mmhg = PUBLISHED_FORMULA(measures).reshape(patient_count, breaths_per_patient)
    paco2_mmhg = estimates_mmhg.mean(axis=1) + rng.normal(0, noise_sd_mmhg, patient_count)
    return {
        "patient": np.repeat(np.arange(1, patient_count + 1), breaths_per_patient),
        PACO2_COLUMN.name: np.repeat(paco2_mmhg.round(1), breaths_per_patient),
        **measures,
    }


def _generate_measures(
    rng: np.random.Generator, patient_count: int, breaths_per_patient: int
) -> Columns:
    """Return the eleven quantized measures of each breath."""

    def draw_values(median: float, log_sd: float) -> np.ndarray:
        """Draw a log-normal value for each patient, and add noise to it for each breath."""
        patient_values = rng.lognormal(np.log(median), log_sd, patient_count)
        breath_factors = rng.normal(1, _BREATH_TO_BREATH_SD, patient_count * breaths_per_patient)
        return np.repeat(patient_values, breaths_per_patient) * breath_factors

    petco2_mmhg = draw_values(median=33, log_sd=0.19)
    intercept_s = draw_values(median=0.55, log_sd=0.42).clip(0.2, 1.5)
    expired_ml = draw_values(median=560, log_sd=0.27)
    expiratory_s = intercept_s + draw_values(median=1.5, log_sd=0.3)
    phase3_slope_mmhg_s = draw_values(median=2, log_sd=0.45).clip(0, 6)
    phase2_slope_factor = draw_values(median=1.6, log_sd=0.15)
    inspiratory_s = draw_values(median=1.3, log_sd=0.25)
    mixed_expired_to_petco2 = draw_values(median=0.65, log_sd=0.1)
    inspired_to_expired = draw_values(median=1, log_sd=0.03)

    plateau_s = expiratory_s - intercept_s
    intercept_mmhg = np.maximum(petco2_mmhg - phase3_slope_mmhg_s * plateau_s, 0.6 * petco2_mmhg)
    upstroke_area = intercept_mmhg * intercept_s / 2
    plateau_area = (intercept_mmhg + petco2_mmhg) * plateau_s / 2
    measures = {
        "petco2_mmhg": petco2_mmhg,
        "intercept_time_s": intercept_s,
        "intercept_co2_mmhg": intercept_mmhg,
        "mean_co2_mmhg": (upstroke_area + plateau_area) / expiratory_s,
        "phase2_slope_mmhg_s": intercept_mmhg / intercept_s * phase2_slope_factor,
        "phase3_slope_mmhg_s": phase3_slope_mmhg_s,
        "inspiratory_time_s": inspiratory_s,
        "expiratory_time_s": expiratory_s,
        "expired_co2_ml": expired_ml * petco2_mmhg / BAROMETRIC_MMHG * mixed_expired_to_petco2,
        "inspired_ml": expired_ml * inspired_to_expired,
        "expired_ml": expired_ml,
    }
    return quantize_measures(measures)
