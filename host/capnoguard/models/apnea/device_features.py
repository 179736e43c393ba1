"""Compute the features of a patient record's apneas with the device's own code."""

from array import array
from collections import deque
from collections.abc import Iterator

from capno.console.names import PATTERN_NAMES
from capno.core.codes import PATTERN_UNKNOWN
from capno.core.prediction.doses import DoseHistory
from capno.core.prediction.features import FEATURE_COUNT, compute_features
from capno.core.prediction.history import PatternHistory, is_censored
from capno.core.prediction.patient import Patient
from capno.scoring.drugs import DRUG_NAMES, DRUGS
from capnoguard.data.apnea_dataset import APNEA, UNKNOWN
from capnoguard.data.patients import Dose, PatientDetails, PatientRecord, StateRun

_PATTERN_CODES = {name.decode(): code for code, name in enumerate(PATTERN_NAMES)}


def measure_apneas(record: PatientRecord) -> Iterator[tuple[StateRun, bool, list[int]]]:
    """Yield each apnea of `record`, whether its duration is censored, and its integer features."""
    patient = _encode_details(record.details)
    history = PatternHistory()
    pending_doses = deque(record.doses or ())
    doses = DoseHistory(len(pending_doses))
    features = array("i", [0] * FEATURE_COUNT)
    next_states = [run.state for run in record.runs[1:]] + [UNKNOWN]
    for run, next_state in zip(record.runs, next_states, strict=True):
        history.start_run(_PATTERN_CODES[run.state], run.start_s)
        if run.state != APNEA:
            continue
        while pending_doses and pending_doses[0].time_s <= run.start_s:
            dose = pending_doses.popleft()
            doses.add_dose(doses.dose_count, dose.time_s, _encode_amounts(dose))
        compute_features(history, doses, patient, features)
        touches_gap = history.previous_pattern == PATTERN_UNKNOWN or next_state == UNKNOWN
        yield run, is_censored(run.duration_s, touches_gap), features.tolist()


def _encode_details(details: PatientDetails) -> Patient:
    patient = Patient()
    for name, value in vars(details).items():
        if value is None:
            continue
        if name == "bmi":
            patient.bmi_tenths = round(value * 10)
        else:
            setattr(patient, name, round(value))
    return patient


def _encode_amounts(dose: Dose) -> "array[int]":
    """Return the amount of each drug in `dose`, in units of that drug's last decimal."""
    amounts = array("h")
    for drug in DRUG_NAMES:
        _, _, decimals = DRUGS[drug]
        amounts.append(round(dose.amounts.get(drug, 0) * 10**decimals))
    return amounts
