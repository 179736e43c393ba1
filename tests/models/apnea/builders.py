"""Test data for the apnea models."""

from capnoguard.data.patients import PatientRecord, StateRun
from capnoguard.models.apnea.training import train
from capnoguard.models.driver import GateFailed


def build_patient(states, name="a", **fields):
    """Return a `PatientRecord` with consecutive (state, duration_s) pairs."""
    runs = []
    start_s = 0
    for state, duration_s in states:
        runs.append(StateRun(start_s, duration_s, state))
        start_s += duration_s
    return PatientRecord(name, runs, **fields)


def build_patient_with_apneas(durations_s, name="a", **fields):
    """Return a patient with apneas of `durations_s`, between periods of normal breathing."""
    states = [("normal", 60)]
    for duration_s in durations_s:
        states += [("apnea", duration_s), ("normal", 60)]
    return build_patient(states, name, **fields)


def train_device_models(dataset, output_directory, **options):
    """Train with one repeat, and return the result even if the acceptance test fails.

    `against` is set because it skips the paper's models, which take most of the time.
    """
    try:
        return train(dataset, output_directory, repeats=1, against="timer", **options)
    except GateFailed as failure:
        return failure.result
