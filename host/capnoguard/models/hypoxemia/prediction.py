"""Estimate the risk of hypoxaemia for each row of a table of patients."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from capno.advisors.hypoxemia import MIN_AGE_YEARS
from capnoguard import codegen
from capnoguard.data.tables.reader import Table, read_table
from capnoguard.models.advisory.datasets import resolve_table_path
from capnoguard.models.advisory.estimates import (
    Estimates,
    find_out_of_range,
    log_withheld_rows,
    translate_run_errors,
)
from capnoguard.models.hypoxemia import DATASET_FILE
from capnoguard.models.hypoxemia.equation import (
    CORE_PREDICTORS,
    PUBLISHED_EQUATION,
    PUBLISHED_HIGH_RISK_PROBABILITY,
    Equation,
)
from capnoguard.models.hypoxemia.predictors import (
    CORE_COLUMNS,
    MAX_ASA_CLASS,
    OPTIONAL_COLUMNS,
    extract_predictors,
    find_eligible_rows,
)
from capnoguard.runs import Run

RiskModel = Equation | codegen.Model  # the equation, or the ensemble as the device runs it


def predict(path: str | Path, run: Run | None = None) -> Estimates:
    """Add `probability` and `high_risk` to the table `path`.

    The model is that of `run`, or the published equation. An equation also adds `points`.
    """
    model, high_risk_threshold = load_model(run)
    names = list_predictors(model)
    table = _read_patients(resolve_table_path(path, DATASET_FILE), names)
    predictors = extract_predictors(table)
    rows = np.column_stack([predictors[name] for name in names])
    probabilities = estimate_probabilities(model, predictors)

    is_complete = np.isfinite(rows).all(axis=1)
    is_eligible = find_eligible_rows(table, predictors)
    is_usable = is_eligible & np.isfinite(probabilities)
    log_withheld_rows(
        table,
        ~is_complete,
        "a predictor is blank, or a censored egfr could be on either side of 30",
    )
    log_withheld_rows(
        table,
        is_complete & ~is_eligible,
        f"age_years must be at least {MIN_AGE_YEARS}, asa from 1 to {MAX_ASA_CLASS} and egfr at "
        "least 3 (in mL/min, not mL/s), and same_session_propofol requires same_session_endoscopy",
    )
    log_withheld_rows(
        table,
        is_complete & is_eligible & ~is_usable,
        "a laboratory value is outside the range of the model's training data; check the unit",
    )

    high_risk = np.where(probabilities >= high_risk_threshold, "yes", "no")
    columns = {
        "probability": np.where(is_usable, probabilities.round(8), np.nan),
        "high_risk": np.where(is_usable, high_risk, ""),
    }
    if isinstance(model, Equation):
        points = np.nan_to_num(model.compute_total_points(predictors)).astype(int)
        columns["points"] = np.where(is_usable, points.astype(str), "")
    return Estimates(table, columns, simulated=run is not None and run.simulated)


def list_predictors(model: RiskModel) -> list[str]:
    """Return the names of the inputs of `model`."""
    if isinstance(model, Equation):
        return list(CORE_PREDICTORS)
    return [feature.name for feature in model.features]


def estimate_probabilities(model: RiskModel, predictors: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return each row's probability, or NaN if an input is unknown or outside the model's range."""
    if isinstance(model, Equation):
        return model.predict_probability(predictors)
    ranges = {
        feature.name: (feature.low / feature.scale, feature.high / feature.scale)
        for feature in model.features
    }
    rows = np.column_stack([predictors[name] for name in ranges])
    is_withheld = find_out_of_range(rows, ranges)
    # The ensemble rejects NaN, so withheld rows get a placeholder and their result is dropped.
    rows[is_withheld] = [minimum for minimum, _ in ranges.values()]
    return np.where(is_withheld, np.nan, model.predict(rows))


def load_model(run: Run | None) -> tuple[RiskModel, float]:
    """Return the equation or ensemble, and its high-risk probability threshold."""
    if run is None:
        return PUBLISHED_EQUATION, PUBLISHED_HIGH_RISK_PROBABILITY
    with translate_run_errors(run):
        threshold = float(run.details["high_risk"])
        stored = run.details["equation"]
        if not stored:
            return codegen.load(run.get_manifest_path("hypoxemia")), threshold
        coefficients = {name: float(stored["coefficients"][name]) for name in CORE_PREDICTORS}
        return Equation(float(stored["intercept"]), coefficients), threshold


def _read_patients(path: Path, predictor_names: Sequence[str]) -> Table:
    """Read the core columns, and require the optional columns in `predictor_names`."""
    columns = list(CORE_COLUMNS)
    for name in predictor_names:
        if name in OPTIONAL_COLUMNS:
            columns.append(replace(OPTIONAL_COLUMNS[name], required=True))
    return read_table(path, columns)
