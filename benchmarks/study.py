"""Measure the apnea models with new seeds, with shuffled outcomes, and after retuning to a site.

Usage: CAPNOGUARD_DATA=... python benchmarks/study.py
"""

import os
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from capno.core.prediction.history import MIN_SCORED_APNEA_S, PROLONGED_APNEA_S
from capnoguard.data.apnea_dataset import format_dataset_files
from capnoguard.data.patients import PatientRecord, StateRun
from capnoguard.files import write_output
from capnoguard.models.apnea.cohort import simulate_patients
from capnoguard.models.apnea.events import Cohort, is_scored_apnea, read_cohort
from capnoguard.models.apnea.results import ApneaMetrics
from capnoguard.models.apnea.training import train
from capnoguard.models.apnea.validation import evaluate
from capnoguard.models.driver import GateFailed

# None of these seeds was used in development.
TRAINING_SEEDS = range(8001, 8006)
SHUFFLE_SEEDS = range(8100, 8120)
SITE_SEED = 8200


def shuffle_durations(patients: Sequence[PatientRecord], seed: int) -> list[PatientRecord]:
    """Permute the durations of the scored apneas across `patients`, making them unpredictable."""
    durations_s = np.random.default_rng(seed).permutation(_collect_durations_s(patients))
    return _replace_durations(patients, durations_s)


def scale_to_prevalence(
    patients: Sequence[PatientRecord], prevalence: float
) -> list[PatientRecord]:
    """Scale each apnea's time beyond 15 s so that the fraction `prevalence` is prolonged."""
    excess_s = _collect_durations_s(patients) - MIN_SCORED_APNEA_S
    prolonged_excess_s = PROLONGED_APNEA_S - MIN_SCORED_APNEA_S
    scaled_excess_s = excess_s * prolonged_excess_s / np.quantile(excess_s, 1 - prevalence)
    return _replace_durations(patients, MIN_SCORED_APNEA_S + scaled_excess_s.astype(int))


def _collect_durations_s(patients: Sequence[PatientRecord]) -> np.ndarray:
    durations_s = []
    for patient in patients:
        durations_s += [run.duration_s for run in patient.runs if is_scored_apnea(run)]
    return np.array(durations_s)


def _replace_durations(
    patients: Sequence[PatientRecord], durations_s: np.ndarray
) -> list[PatientRecord]:
    """Assign `durations_s` to the scored apneas in order. Later states shift; doses do not."""
    remaining_durations_s = iter(durations_s.tolist())
    new_patients = []
    for patient in patients:
        runs = []
        start_s = patient.runs[0].start_s
        for run in patient.runs:
            duration_s = next(remaining_durations_s) if is_scored_apnea(run) else run.duration_s
            runs.append(StateRun(start_s, duration_s, run.state))
            start_s += duration_s
        new_patients.append(replace(patient, runs=runs))
    return new_patients


def _write_dataset(directory: Path, patients: Sequence[PatientRecord]) -> None:
    files = format_dataset_files(patients, simulated=True)
    write_output(directory, "apnea dataset", files, simulated=True)


def _print_metrics(label: str, apnea_metrics: ApneaMetrics) -> None:
    for name, metrics in apnea_metrics.models.items():
        print(
            f"{label}, {name}: AUROC {metrics.auroc.value}, warning {metrics.warning_s.value} s, "
            f"nuisance {metrics.nuisance.value}, smoothed {metrics.smoothed_nuisance.value}"
        )


def measure_new_seeds(dataset: Path, work_directory: Path) -> None:
    for seed in TRAINING_SEEDS:
        result = train(dataset, work_directory / "real", seed=seed, against="timer")
        _print_metrics(f"seed {seed}", result.figures)


def measure_shuffled_outcomes(cohort: Cohort, work_directory: Path) -> None:
    site = work_directory / "site"
    failure_count = 0
    for seed in SHUFFLE_SEEDS:
        _write_dataset(site, shuffle_durations(cohort.patients, seed))
        try:
            train(site, work_directory / "run", against="timer")
        except GateFailed:
            failure_count += 1
    print(f"the acceptance test failed for {failure_count} of {len(SHUFFLE_SEEDS)} shuffles")


def measure_retuning(cohort: Cohort, work_directory: Path) -> None:
    site = work_directory / "site"
    prevalence = cohort.events.prolonged.mean() / 2
    _write_dataset(site, scale_to_prevalence(simulate_patients(150, SITE_SEED), prevalence))
    print("a simulated site with", read_cohort(site).events)
    _print_metrics("bundled run", evaluate(site, work_directory / "evaluation").figures)
    start_s = time.perf_counter()
    _print_metrics("retuned", train(site, work_directory / "run", retune="shipped").figures)
    print(f"retuning took {time.perf_counter() - start_s:.1f} s")


def main() -> None:
    dataset = Path(os.environ["CAPNOGUARD_DATA"]) / "sedation"
    cohort = read_cohort(dataset)
    with tempfile.TemporaryDirectory() as directory:
        measure_new_seeds(dataset, Path(directory))
        measure_shuffled_outcomes(cohort, Path(directory))
        measure_retuning(cohort, Path(directory))


if __name__ == "__main__":
    main()
