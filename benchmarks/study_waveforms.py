"""Compare the device's apneas, probabilities and alarm times with the trainer's.

    CAPNOGUARD_DATA=... python benchmarks/study_waveforms.py

It renders the study's respiratory states as waveforms, and replays them with the study's doses. The
waveforms are simulated and clean, so this tests the chain from sensor bytes to alarms, and not the
breath detector's accuracy on real recordings.
"""

import os
import sys
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from capnoguard.data.apnea_dataset import read_apnea_dataset
from capnoguard.data.patients import PatientRecord
from capnoguard.models.apnea.events import find_events
from capnoguard.models.apnea.fitted import FittedRun
from capnoguard.protocol.events import Event
from capnoguard.rig.emulators import open_emulator
from capnoguard.rig.simulator import Segment, simulate
from capnoguard.rig.targets.host import HostTarget
from capnoguard.rig.targets.session import ScheduledCommand, Session, build_setup_command
from capnoguard.rig.targets.target import FirmwareConfig
from capnoguard.runs import choose_runs

LEAD_IN_S = 40  # of normal breathing before the first dose, which gives the baseline EtCO2
TOLERANCE_S = 2
SHAPES = {
    "normal": {"rate_bpm": 14, "etco2_mmhg": 36},
    "hypoventilation": {"rate_bpm": 14, "etco2_mmhg": 22},
    "bradypnea": {"rate_bpm": 6.5, "etco2_mmhg": 36},
    "unknown": {"rate_bpm": 14, "etco2_mmhg": 36},  # then replaced by invalid samples
}


@dataclass(frozen=True)
class Comparison:
    """One of the trainer's apneas. A pair is the trainer's value and the device's, or NaN."""

    start_s: tuple[float, float]
    duration_s: tuple[float, float]
    probability: tuple[float, float]
    sounds_after_s: tuple[float, float]
    device_model: str | None


def render_waveform(patient: PatientRecord, rate_hz: float) -> np.ndarray:
    segments = [Segment("breathing", LEAD_IN_S, **SHAPES["normal"])]
    for run in patient.runs:
        kind = "apnea" if run.state == "apnea" else "breathing"
        segments.append(Segment(kind, run.duration_s, **SHAPES.get(run.state, {})))
    co2_mmhg = simulate(segments, rate_hz=rate_hz).co2_mmhg
    for run in patient.runs:
        if run.state == "unknown":
            start = round((LEAD_IN_S + run.start_s) * rate_hz)
            co2_mmhg[start : start + round(run.duration_s * rate_hz)] = np.nan
    return co2_mmhg


def build_commands(patient: PatientRecord) -> list[ScheduledCommand]:
    """Return the console commands that enter the patient's details and doses."""
    sleep_apnea = "yes" if patient.details.sleep_apnea else "no"
    details = f"patient age_years={patient.details.age_years:g} sleep_apnea={sleep_apnea}"
    commands = [ScheduledCommand(1, details)]
    for index, dose in enumerate(patient.doses or ()):
        amounts = " ".join(f"{drug}={amount:g}" for drug, amount in dose.amounts.items())
        commands.append(ScheduledCommand(LEAD_IN_S + dose.time_s, f"dose id={index} {amounts}"))
    return commands


def replay_patient(patient: PatientRecord, commands: list[ScheduledCommand]) -> list[Event]:
    """Return the device's events, with `t` on the study's time scale."""
    emulator = open_emulator("capnostat")
    session = Session(HostTarget(FirmwareConfig.from_runs(choose_runs(), "capnostat")), emulator)
    session.start(build_setup_command("capnostat", "smart"))
    cycles = emulator.split_into_cycles([render_waveform(patient, emulator.RATE_HZ)])
    return [event | {"t": event["t"] - LEAD_IN_S} for event in session.play(cycles, commands)]


def find_device_apneas(events: list[Event]) -> list[tuple[float, float]]:
    """Return the start and end of each apnea in the device's `pattern` events."""
    patterns = [event for event in events if event["event"] == "pattern"]
    apneas = []
    for current, following in pairwise(patterns):
        if current["pattern"] == "apnea":
            start_s = int(current["t"]) - current["ago_s"]
            apneas.append((start_s, int(following["t"]) - following["ago_s"]))
    return apneas


def compare_patient(patient: PatientRecord, model_name: str) -> tuple[list[Comparison], int]:
    """Return a comparison for each of the trainer's apneas, and the count of other predictions."""
    events = replay_patient(patient, build_commands(patient) if model_name == "full" else [])
    device_apneas = find_device_apneas(events)
    predictions = [event for event in events if event["event"] == "prediction"]
    alarm_times_s = []
    for event in events:
        if event.get("name") in ("apnea_predicted", "apnea") and event["active"]:
            alarm_times_s.append(event["t"])

    model = next(model for model in FittedRun("shipped").models if model.name == model_name)
    expected = model.predict_events(find_events([patient]).events)
    comparisons = []
    for index, start_s in enumerate(expected.events.start_s):
        duration_s = expected.events.duration_s[index]
        delay_s = expected.delays_s[0][index]
        device_start_s, device_end_s = min(
            device_apneas, key=lambda apnea: abs(apnea[0] - start_s), default=(np.nan, np.nan)
        )
        latest_s = start_s + duration_s + TOLERANCE_S
        prediction = next((event for event in predictions if start_s < event["t"] <= latest_s), {})
        alarm_s = next((time_s for time_s in alarm_times_s if start_s < time_s <= latest_s), np.nan)
        comparison = Comparison(
            start_s=(start_s, device_start_s),
            duration_s=(duration_s, device_end_s - device_start_s),
            probability=(expected.probabilities[0][index], prediction.get("probability", np.nan)),
            sounds_after_s=(delay_s if duration_s >= delay_s else np.nan, alarm_s - start_s),
            device_model=prediction.get("model"),
        )
        comparisons.append(comparison)
    matched_count = sum(comparison.device_model is not None for comparison in comparisons)
    return comparisons, len(predictions) - matched_count


def compute_differences(comparisons: list[Comparison], field: str) -> np.ndarray:
    """Return the absolute difference between trainer and device in `field`, for each apnea."""
    pairs = np.array([getattr(comparison, field) for comparison in comparisons])
    return np.abs(pairs[:, 1] - pairs[:, 0])


def print_differences(comparisons: list[Comparison]) -> None:
    for field in ("start_s", "duration_s", "probability", "sounds_after_s"):
        median, p95, maximum = np.nanpercentile(
            compute_differences(comparisons, field), [50, 95, 100]
        )
        print(
            f"  {field:15} differs by {median:.3f} (median), {p95:.3f} (P95), {maximum:.3f} (max)"
        )
    is_prolonged = np.array([comparison.duration_s[0] >= 30 for comparison in comparisons])
    delays_s = np.array([comparison.sounds_after_s for comparison in comparisons])
    for side, side_delays_s in zip(("trainer", "device"), delays_s.T, strict=True):
        warning_s = np.mean(30 - side_delays_s[is_prolonged])
        is_nuisance = np.isfinite(side_delays_s[~is_prolonged])
        print(
            f"  {side:15} warns {warning_s:.2f} s early, "
            f"and alarms for {is_nuisance.sum()} of {len(is_nuisance)} short apneas"
        )


def main() -> int:
    patients = read_apnea_dataset(Path(os.environ["CAPNOGUARD_DATA"]) / "sedation").patients
    exit_status = 0
    for model_name in ("full", "capnogram"):
        results = Parallel(n_jobs=-1)(
            delayed(compare_patient)(patient, model_name) for patient in patients
        )
        comparisons = []
        other_prediction_count = 0
        for patient_comparisons, count in results:
            comparisons += patient_comparisons
            other_prediction_count += count
        is_found = compute_differences(comparisons, "start_s") <= TOLERANCE_S
        is_found &= compute_differences(comparisons, "duration_s") <= TOLERANCE_S
        scored_count = sum(comparison.device_model == model_name for comparison in comparisons)
        print(
            f"{model_name}: {is_found.sum()} of {len(is_found)} apneas found within "
            f"{TOLERANCE_S} s, {scored_count} scored, {other_prediction_count} other predictions"
        )
        print_differences(comparisons)
        if not is_found.all():
            exit_status = 1
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
