"""Simulate ventilated children in intensive care.

The physiological parameters are plausible assumptions. They are not fitted to patient data.
"""

from pathlib import Path

import numpy as np

from capnoguard.models.advisory.datasets import check_patient_count, write_simulated_table
from capnoguard.models.blood_gas import DATASET_FILE

_MAX_PATIENT_COUNT = 20_000
_GAS_COUNT_RANGE = (4, 22)  # per patient; the upper bound is exclusive
_ANATOMIC_DEAD_SPACE_ML_KG = 2.2
_HEALTHY_PCO2_MMHG = 37
_TARGET_PH = 7.38
_CRISIS_PROBABILITY = 0.15  # per interval between gases
# The constants of the Henderson-Hasselbalch equation.
_CARBONIC_ACID_PK = 6.1
_CO2_SOLUBILITY_MMOL_L_MMHG = 0.03


def simulate(out: str | Path, *, seed: int = 0, patients: int = 400) -> Path:
    """Write a simulated dataset to the CSV file or directory `out`, and return the file's path."""
    check_patient_count(patients, _MAX_PATIENT_COUNT)
    rng = np.random.default_rng(seed)
    rows = []
    for patient_id in range(1, patients + 1):
        patient = _SimulatedPatient(rng)
        for _ in range(rng.integers(*_GAS_COUNT_RANGE)):
            measurements, true_ph = patient.draw_gas()
            rows.append({"patient": patient_id, **measurements})
            patient.advance_to_next_gas(true_ph)
    columns = {}
    for name in rows[0]:
        columns[name] = np.array([row[name] for row in rows])
    return write_simulated_table(out, DATASET_FILE, columns)


class _SimulatedPatient:
    """The physiological state and the ventilator settings of one child."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._lung_injury = rng.uniform(0.05, 0.8)  # from 0 (healthy) to 1
        self._base_excess_mmol_l = rng.normal(0, 4.5)
        metabolic_factor = np.exp(rng.normal(0, 0.13))
        self._rate_bpm = rng.uniform(18, 30)
        self._tidal_ml_kg = rng.uniform(6, 8)
        # CO2 production is expressed as PCO2 multiplied by alveolar ventilation.
        self._co2_production = metabolic_factor * (self._ventilation * _HEALTHY_PCO2_MMHG)
        self._resting_heart_rate_bpm = rng.normal(120, 20)
        self._time_h = 0.0

    @property
    def _ventilation(self) -> float:
        """The minute ventilation beyond the anatomic dead space, in mL/kg/min."""
        return self._rate_bpm * (self._tidal_ml_kg - _ANATOMIC_DEAD_SPACE_ML_KG)

    def draw_gas(self) -> tuple[dict[str, float], float]:
        """Return one row of measurements with noise, and the true pH."""
        normal = self._rng.normal
        injury = self._lung_injury
        peep_cmh2o = np.clip(round(4 + 11 * injury + normal(0, 1)), 3, 20)
        peak_cmh2o = peep_cmh2o + self._tidal_ml_kg * (1.3 + 1.8 * injury)
        mean_airway_cmh2o = peep_cmh2o + 0.35 * (peak_cmh2o - peep_cmh2o)
        fio2_percent = np.clip(5 * round((25 + 55 * injury + normal(0, 6)) / 5), 21, 100)
        dead_space_fraction = 0.04 + 0.42 * injury**2 + 0.004 * max(mean_airway_cmh2o - 14, 0)
        perfused_fraction = 1 - dead_space_fraction
        alveolar_ventilation = self._ventilation * perfused_fraction
        pco2_mmhg = np.clip(self._co2_production / alveolar_ventilation, 18, 120)
        buffering_mmol_l = 5 * np.log(pco2_mmhg / 40)  # haemoglobin buffers a rise in CO2
        bicarbonate_mmol_l = max(24 + self._base_excess_mmol_l + buffering_mmol_l, 6)
        dissolved_co2_mmol_l = _CO2_SOLUBILITY_MMOL_L_MMHG * pco2_mmhg
        ph = _CARBONIC_ACID_PK + np.log10(bicarbonate_mmol_l / dissolved_co2_mmol_l)
        measurements = {
            "time_h": round(self._time_h, 2),
            "ph": round(ph + normal(0, 0.008), 3),
            "pco2_mmhg": round(pco2_mmhg + normal(0, 1), 1),
            "etco2_mmhg": round(pco2_mmhg * perfused_fraction * (1 + normal(0, 0.03)), 1),
            "rate_bpm": round(self._rate_bpm),
            "spo2_percent": min(round(100 - 16 * injury**2 + normal(0, 0.8)), 100),
            "fio2_percent": fio2_percent,
            "mean_airway_cmh2o": round(mean_airway_cmh2o + normal(0, 0.5), 1),
            "peep_cmh2o": peep_cmh2o,
            "peak_cmh2o": round(peak_cmh2o + normal(0, 1)),
            "tidal_ml_kg": round(self._tidal_ml_kg + normal(0, 0.3), 1),
            "heart_rate_bpm": round(self._resting_heart_rate_bpm + normal(0, 8)),
        }
        return measurements, ph

    def advance_to_next_gas(self, ph: float) -> None:
        """Apply the treatment that `ph` prompts, and random disease progression."""
        normal = self._rng.normal
        interval_h = float(np.clip(self._rng.lognormal(1.3, 0.7), 0.3, 30))
        self._time_h += interval_h
        time_factor = np.sqrt(interval_h / 4)
        volatility = time_factor
        if self._rng.random() < _CRISIS_PROBABILITY:
            volatility *= 3

        # The clinicians adjust the ventilator towards the target pH.
        correction = np.tanh((_TARGET_PH - ph) / 0.15)
        rate_factor = np.exp(0.13 * correction + normal(0, 0.04 * volatility))
        self._rate_bpm = np.clip(self._rate_bpm * rate_factor, 8, 55)
        tidal_ml_kg = self._tidal_ml_kg + 0.2 * correction + normal(0, 0.15 * volatility)
        self._tidal_ml_kg = np.clip(tidal_ml_kg, 4.5, 10)

        self._lung_injury = np.clip(self._lung_injury + normal(-0.01, 0.06 * volatility), 0, 1)
        self._co2_production *= np.exp(normal(0, 0.04 * volatility))
        bicarbonate_dose = 2.5 / (1 + np.exp((ph - 7.22) / 0.03))  # given in severe acidosis
        renal_compensation = 0.5 * correction * time_factor
        random_change = normal(0, 0.8 * volatility)
        self._base_excess_mmol_l += bicarbonate_dose + renal_compensation + random_change
