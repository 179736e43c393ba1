"""The report sections and the training result that the advisory models share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, TypeVar

import numpy as np

from capnoguard.codegen import Model
from capnoguard.data.tables.writer import format_csv
from capnoguard.evaluation.report import Report
from capnoguard.models.advisory.acceptance import (
    BASELINE_CONFIDENCE,
    NULL_MODEL_CONFIDENCE,
    TOLERATED_LOSS_FRACTION,
    AcceptanceResult,
)
from capnoguard.models.advisory.datasets import Columns
from capnoguard.models.advisory.estimates import compute_importances
from capnoguard.models.advisory.patients import PatientIndex
from capnoguard.models.kind import TrainingResult

Metrics = TypeVar("Metrics")

_SIMULATED_NOTICE = "SIMULATED DATA: these results and the model are for demonstration only."
_MAX_IMPORTANCE_ROWS = 2000


class AdvisoryReport(Report):
    """An HTML report that starts with the `summary` lines and the acceptance test.

    The attribute `summary` has the lines that the command prints.
    """

    def __init__(
        self,
        title: str,
        simulated: bool,
        summary: Sequence[str],
        acceptance: AcceptanceResult | None,
    ) -> None:
        if simulated:
            title += " (simulated data)"
        super().__init__(title)
        self.simulated = simulated
        self.summary = list(summary)
        if simulated:
            self.summary.insert(0, _SIMULATED_NOTICE)
            self.add_notice(_SIMULATED_NOTICE)
        self.add_bullets(summary)
        self.acceptance = acceptance
        if acceptance is not None:
            self.summary.append(acceptance.statement)
            self._add_acceptance(acceptance)

    def _add_acceptance(self, acceptance: AcceptanceResult) -> None:
        self.add_heading("Acceptance test")
        if acceptance.passed:
            self.add_paragraph(acceptance.statement)
        else:
            self.add_notice(acceptance.statement)
        rows = []
        for comparison in acceptance.comparisons:
            cells = ["n/a", "n/a", "n/a"]
            if comparison.reduction_interval is not None:
                low, high = comparison.reduction_interval
                cells = [
                    f"{comparison.loss:.3g}",
                    f"{comparison.baseline_loss:.3g}",
                    f"{low:.2g} to {high:.2g}",
                ]
            verdict = "passed" if comparison.passed else "failed"
            rows.append(
                [comparison.baseline, comparison.metric, comparison.patients, *cells, verdict]
            )
        header = ["Against", "Metric", "Patients", "Run", "Baseline", "Reduction", "Result"]
        caption = (
            "Lower is better. The reduction is the baseline's value minus the run's, with a paired "
            "interval from a bootstrap over patients. Against chance, the "
            f"{NULL_MODEL_CONFIDENCE:.0%} interval must be above 0. "
            "Against a baseline, the run fails if the "
            f"{BASELINE_CONFIDENCE:.0%} interval is below 0 by more than "
            f"{TOLERATED_LOSS_FRACTION:.0%} of the baseline's value."
        )
        self.add_table(header, rows, caption)

    def add_subgroup_table(
        self,
        header: Sequence[str],
        masks: Columns,
        format_cells: Callable[[np.ndarray], list],
        caption: str,
    ) -> None:
        """Add a table with a row for each subgroup that has at least two members.

        `masks` maps each subgroup's label to the row mask that is passed to `format_cells`.
        """
        rows = []
        for label, mask in masks.items():
            if mask.sum() >= 2:
                rows.append([label, *format_cells(mask)])
        self.add_table(header, rows, caption)

    def add_input_importance(self, model: Model, rows: np.ndarray, quantity: str) -> None:
        """Add a table of the inputs of `model`, sorted by mean importance over `rows`."""
        stride = 1 + len(rows) // _MAX_IMPORTANCE_ROWS
        encoded_rows = model.integers(rows[::stride])
        medians = np.median(encoded_rows, axis=0).astype(int)
        importances = compute_importances(model.score, encoded_rows, medians)
        mean_importances = importances.mean(axis=0) / model.output_scale
        table = []
        for index in np.argsort(-mean_importances, kind="stable"):
            table.append([model.features[index].name, f"{mean_importances[index]:.2g}"])
        self.add_heading("Input importance")
        self.add_table(
            ["Input", f"Mean absolute change in {quantity}"],
            table,
            "The change in the estimate when one input is set to its median.",
        )


def build_training_result(
    *,
    report: AdvisoryReport,
    index: PatientIndex,
    training_patient_ids: np.ndarray,
    models: Sequence[Model],
    details: Mapping[str, Any],
    metrics: Metrics,
    predictions: Columns,
) -> TrainingResult[Metrics]:
    """Assemble the result of training on the dataset of `index`.

    `details` is stored in run.json, and `predictions` in predictions.csv.
    """
    population = "simulated patients" if report.simulated else "patients"
    stored_details = dict(details)
    failure = None
    if report.acceptance is not None:
        stored_details["against"] = asdict(report.acceptance)
        if not report.acceptance.passed:
            failure = report.acceptance.statement
    stored_details["patient_digests"] = index.list_digests(training_patient_ids)
    return TrainingResult(
        models=models,
        trained_on=f"{len(set(training_patient_ids))} {population}",
        simulated=report.simulated,
        data_digest=index.data_digest,
        details=stored_details,
        figures=metrics,
        summary=report.summary,
        report=report,
        predictions_csv=format_predictions_csv(predictions),
        failure=failure,
    )


def format_predictions_csv(predictions: Columns) -> str:
    """Return the text of predictions.csv."""
    columns = [values.tolist() for values in predictions.values()]
    return format_csv(list(predictions), zip(*columns, strict=True))
