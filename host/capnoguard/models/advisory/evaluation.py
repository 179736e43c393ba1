"""The parts of `evaluate` and `--against` that the advisory models share."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from capnoguard import codegen
from capnoguard.models.advisory.acceptance import AcceptanceResult, Target, run_acceptance_test
from capnoguard.models.advisory.datasets import Columns
from capnoguard.models.advisory.patients import PatientIndex
from capnoguard.models.advisory.reporting import AdvisoryReport, format_predictions_csv
from capnoguard.models.kind import EvaluationResult
from capnoguard.runs import BUNDLED_RUN_NAMES, Run, load_run

Metrics = TypeVar("Metrics")

BOOTSTRAP_SEED = 0  # `evaluate` has no --seed
_PUBLISHED = "published"


class Baseline:
    """The value of `--against`. The published formula is a baseline whatever that value is."""

    def __init__(self, against: str | Path | None, kind: str) -> None:
        self.is_requested = against is not None
        self.name = _PUBLISHED
        self.run: Run | None = None
        if against is not None and against not in BUNDLED_RUN_NAMES:
            self.name = str(against)
            self.run = load_run(against, kind)

    def compute_estimates(
        self, index: PatientIndex, patient_ids: np.ndarray, estimate: Callable[[Run], np.ndarray]
    ) -> Columns:
        """Return `estimate(run)` by label, with NaN for the run's training patients.

        The result is empty if the baseline is not a run.
        """
        if self.run is None:
            return {}
        estimates = estimate(self.run).copy()
        estimates[index.find_training_rows(self.run, patient_ids)] = np.nan
        return {f"the run {self.name}": estimates}


class RunEvaluation:
    """The acceptance test of a fitted `run` on a dataset, and the assembly of the result."""

    def __init__(
        self, run: Run, baseline: Baseline, index: PatientIndex, targets: Sequence[Target]
    ) -> None:
        """Run the acceptance test. All `targets` must have the same rows."""
        self._run = run
        self._baseline = baseline
        self._index = index
        patient_ids = targets[0].patient_ids
        self._is_training_row = index.find_training_rows(run, patient_ids)
        self._training_patient_count = len(np.unique(patient_ids[self._is_training_row]))
        self._acceptance = self._load_stored_acceptance() or self._test_new_patients(targets)

    def create_report(self, title: str, simulated: bool, summary: Sequence[str]) -> AdvisoryReport:
        """Start the report. `simulated` is whether the dataset is."""
        lines = list(summary)
        if self._training_patient_count:
            lines.append(
                "This is not an independent validation: the run was trained on "
                f"{self._training_patient_count} of these patients."
            )
        return AdvisoryReport(title, simulated or self._run.simulated, lines, self._acceptance)

    def build_result(
        self, report: AdvisoryReport, metrics: Metrics, predictions: Columns
    ) -> EvaluationResult[Metrics]:
        """Assemble the result. A failed test is an error only if `--against` requested it."""
        is_failure = self._baseline.is_requested and not self._acceptance.passed
        manifest_paths = [self._run.get_manifest_path(name) for name in self._run.models]
        return EvaluationResult(
            run=self._run,
            models=[codegen.load(path) for path in manifest_paths if path.is_file()],
            simulated=report.simulated,
            data_digest=self._index.data_digest,
            training_patient_count=self._training_patient_count,
            details={
                "metrics": _convert_to_json(metrics),
                "against": asdict(self._acceptance),
            },
            figures=metrics,
            summary=report.summary,
            report=report,
            predictions_csv=format_predictions_csv(predictions),
            failure=self._acceptance.statement if is_failure else None,
        )

    def _test_new_patients(self, targets: Sequence[Target]) -> AcceptanceResult:
        held_out_targets = []
        for target in targets:
            estimates = np.where(self._is_training_row, np.nan, target.estimates)
            held_out_targets.append(replace(target, estimates=estimates))
        return run_acceptance_test(held_out_targets, self._baseline.name, BOOTSTRAP_SEED)

    def _load_stored_acceptance(self) -> AcceptanceResult | None:
        """Return the run's own held-out result, if the dataset and the baseline are the same."""
        if "against" not in self._run.details or not self._index.is_training_data(self._run):
            return None
        stored = self._run.parse_details(AcceptanceResult, "against")
        # The run at a path may have been replaced since training.
        if stored.baseline != _PUBLISHED or self._baseline.run is not None:
            return None
        statement = f"{stored.statement} This is the held-out result stored in the run."
        return replace(stored, statement=statement)


def _convert_to_json(value: Any) -> Any:
    """Convert records to dictionaries, and non-finite numbers to None."""
    if is_dataclass(value):
        value = vars(value)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: _convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
