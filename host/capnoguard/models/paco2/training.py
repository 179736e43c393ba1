"""Train a PaCO2 formula.

The run contains the formula of the first train/test split. Further splits measure how much the
result depends on the split.
"""

from pathlib import Path
from typing import Any

import numpy as np

from capnoguard.errors import InputError
from capnoguard.evaluation.agreement import Agreement
from capnoguard.models import driver
from capnoguard.models.advisory.acceptance import AcceptanceResult, run_acceptance_test
from capnoguard.models.advisory.datasets import resolve_table_path
from capnoguard.models.advisory.evaluation import Baseline
from capnoguard.models.advisory.patients import PatientIndex
from capnoguard.models.advisory.reporting import build_training_result
from capnoguard.models.kind import TrainingOptions, TrainingResult
from capnoguard.models.paco2 import DATASET_FILE
from capnoguard.models.paco2.dataset import BreathDataset, read_breaths
from capnoguard.models.paco2.evaluation import (
    MIN_SCORED_BREATH_COUNT,
    build_patient_index,
    build_prediction_columns,
    build_target,
    check_measures,
)
from capnoguard.models.paco2.export import build_run_details
from capnoguard.models.paco2.prediction import estimate_paco2
from capnoguard.models.paco2.report import build_report
from capnoguard.models.paco2.validation import SplitResult, run_split, select_test_group

MIN_PATIENT_COUNT = 20

Metrics = dict[str, Agreement]  # on the test group, by method


def train(dataset: str | Path, out: str | Path, **options: Any) -> driver.Result[Metrics]:
    """Train on `dataset`, and write the run to the directory `out`. See `driver.train`."""
    return driver.train("paco2", dataset, out, **options)


def train_models(dataset: Path, options: TrainingOptions) -> TrainingResult[Metrics]:
    """Evolve and test a formula. Raise `InputError` if `dataset` is too small."""
    path = resolve_table_path(dataset, DATASET_FILE)
    baseline = Baseline(options.against, "paco2")
    all_breaths = read_breaths(path)
    if baseline.run is not None:
        check_measures(baseline.run, all_breaths, path)
    breaths = all_breaths[~all_breaths.is_excluded]
    _check_dataset_size(breaths, path)
    splits = [run_split(breaths, options.seed, repeat) for repeat in range(options.repeats)]
    split = splits[0]
    test_breath_count = split.is_scored.sum()
    if test_breath_count < MIN_SCORED_BREATH_COUNT:
        raise InputError(
            f"{path}: only {test_breath_count} test breaths have an estimate; "
            f"at least {MIN_SCORED_BREATH_COUNT} are required"
        )
    index = build_patient_index(all_breaths, path)
    acceptance = _test_formula(all_breaths, split, baseline, index, options.seed)
    groups = np.where(split.is_test, "test", "construction")  # the paper's term for training
    return build_training_result(
        report=build_report(breaths, splits, acceptance, options.seed),
        index=index,
        training_patient_ids=breaths.patient_ids[~split.is_test],
        models=[split.device_model],
        details=build_run_details(split.formula, split.ranges),
        metrics=split.compute_agreements(),
        predictions=build_prediction_columns(breaths, split.errors_mmhg, group=groups),
    )


def _check_dataset_size(breaths: BreathDataset, path: Path) -> None:
    patient_count = len(set(breaths.patient_ids))
    if patient_count >= MIN_PATIENT_COUNT:
        return
    message = (
        f"{path}: too little data to train on: {patient_count} usable patients; "
        f"at least {MIN_PATIENT_COUNT} are required"
    )
    for reason, count in breaths.exclusion_counts.items():
        if count:
            message += f"; excluded {count} {reason}"
    raise InputError(message)


def _test_formula(
    all_breaths: BreathDataset,
    split: SplitResult,
    baseline: Baseline,
    index: PatientIndex,
    seed: int,
) -> AcceptanceResult:
    """Run the acceptance test on the test group and on the same fraction of excluded patients.

    The paper's exclusion depends on the measured PaCO2. Without the excluded patients, PetCO2
    would appear to predict even a random PaCO2.
    """
    is_excluded = all_breaths.is_excluded
    is_test = np.empty(len(is_excluded), bool)
    is_test[~is_excluded] = split.is_test
    is_test[is_excluded] = select_test_group(all_breaths[is_excluded], seed, repeat=0)
    breaths = all_breaths[is_test]
    estimates_mmhg = estimate_paco2(split.formula, split.ranges, breaths.measures)
    target = build_target(breaths, estimates_mmhg, baseline, index)
    return run_acceptance_test([target], baseline.name, seed)
