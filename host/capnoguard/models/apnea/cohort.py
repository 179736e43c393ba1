"""Simulate sedated patients, to try the trainer without real data.

Every distribution and effect size here is invented.
"""

from pathlib import Path

import numpy as np

from capnoguard.data.apnea_dataset import format_dataset_files
from capnoguard.data.patients import Dose, PatientDetails, PatientRecord, StateRun, merge_state_runs
from capnoguard.errors import InputError
from capnoguard.files import write_output

MAX_PATIENTS = 5000  # keeps the number of apneas below `events.MAX_EVENTS`

_FENTANYL_UG_PER_BOLUS = 25  # a bolus also has 1 mg of midazolam
_DRUG_ONSET_TIME_CONSTANT_S = 90
_DRUG_DECAY_TIME_CONSTANT_S = 900
_BREATHING_STATES = ("normal", "hypoventilation", "bradypnea")
_BREATHING_STATE_PROBABILITIES = (0.55, 0.4, 0.05)


def simulate(out: str | Path, *, seed: int = 0, patients: int = 100) -> None:
    """Write an apnea dataset with `patients` simulated patients to the directory `out`."""
    if not 1 <= patients <= MAX_PATIENTS:
        raise InputError(f"--patients must be from 1 to {MAX_PATIENTS}, got {patients}")
    files = format_dataset_files(simulate_patients(patients, seed), simulated=True)
    write_output(Path(out), "apnea dataset", files, simulated=True)


def simulate_patients(count: int, seed: int) -> list[PatientRecord]:
    """Return `count` simulated patients. Each depends only on `seed` and their index."""
    return [
        _simulate_patient(f"s{index + 1:05d}", np.random.default_rng([seed, index]))
        for index in range(count)
    ]


def _simulate_patient(patient_id: str, rng: np.random.Generator) -> PatientRecord:
    """Simulate one procedure.

    Apneas become more frequent and longer with the drug effect and with the patient's
    susceptibility, which depends on age, sleep apnea and an unobserved random term.
    """
    age_years = round(np.clip(rng.normal(70, 12), 20, 90))
    sleep_apnea = bool(rng.random() < 0.25)
    bmi = round(float(np.clip(rng.normal(28, 5), 17, 50)), 1)
    female = bool(rng.random() < 0.4)
    asa_class = int(rng.integers(1, 5))
    details = PatientDetails(age_years, female, bmi, asa_class, sleep_apnea)

    procedure_s = int(rng.integers(1200, 4200))
    later_dose_times_s = np.sort(rng.integers(180, procedure_s, rng.poisson(0.8)))
    dose_times_s = np.array([0, *later_dose_times_s])
    bolus_counts = rng.integers(1, 3, len(dose_times_s))
    doses = [
        Dose.from_amounts(time_s, midazolam_mg=count, fentanyl_ug=_FENTANYL_UG_PER_BOLUS * count)
        for time_s, count in zip(dose_times_s, bolus_counts, strict=True)
    ]
    susceptibility = rng.normal() + 0.5 * sleep_apnea + (age_years - 70) / 40

    runs: list[StateRun] = []
    time_s = 0
    while time_s < procedure_s:
        sedation_depth = susceptibility + _compute_drug_effect(time_s, dose_times_s, bolus_counts)
        is_breathing = bool(runs) and runs[-1].state != "apnea"
        state, duration_s = _draw_next_state(sedation_depth, is_breathing, rng)
        runs.append(StateRun(time_s, min(round(duration_s), procedure_s - time_s), state))
        time_s += runs[-1].duration_s
    return PatientRecord(patient_id, merge_state_runs(runs), doses, details)


def _compute_drug_effect(time_s: int, dose_times_s: np.ndarray, bolus_counts: np.ndarray) -> float:
    """Return the sum of the doses' biexponential effects at `time_s`."""
    elapsed_s = np.maximum(time_s - dose_times_s, 0)
    decay = np.exp(-elapsed_s / _DRUG_DECAY_TIME_CONSTANT_S)
    onset = np.exp(-elapsed_s / _DRUG_ONSET_TIME_CONSTANT_S)
    return float(1.2 * bolus_counts @ (decay - onset))


def _draw_next_state(
    sedation_depth: float, is_breathing: bool, rng: np.random.Generator
) -> tuple[str, float]:
    """Return a random state and its duration in seconds. An apnea follows only breathing."""
    apnea_probability = 1 / (1 + np.exp(2 - sedation_depth))
    if is_breathing and rng.random() < apnea_probability:
        return "apnea", 10 + rng.lognormal(2.1 + 0.3 * sedation_depth, 0.7)
    state = str(rng.choice(_BREATHING_STATES, p=_BREATHING_STATE_PROBABILITIES))
    return state, 8 + rng.lognormal(4.5 - 0.3 * sedation_depth, 0.9)
