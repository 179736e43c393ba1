"""Estimate each row's pH and PCO2 from the patient's previous gas, never from the row's own."""

from pathlib import Path

import numpy as np

from capno.advisors.blood_gas import (
    ACIDOSIS_PH,
    MAX_GAS_AGE_MIN,
    is_above_peak,
    is_diluted,
    is_impossible,
    parse_predictor,
    was_diluted,
)
from capno.advisors.dilution import MIN_NORMAL_ETCO2, has_etco2_fallen
from capnoguard.models.advisory.datasets import Columns, resolve_table_path
from capnoguard.models.advisory.estimates import Estimates, find_out_of_range, translate_run_errors
from capnoguard.models.blood_gas import DATASET_FILE
from capnoguard.models.blood_gas.dataset import (
    PCO2_INDEX,
    PH_INDEX,
    REQUIRED_SIGNALS,
    SIGNAL_FIELDS,
    TARGETS,
    GasPairs,
    get_plausible_range,
    get_scale,
    read_gases,
)
from capnoguard.models.blood_gas.estimators import (
    DEAD_SPACE_RANGES,
    PairwiseModel,
    estimate_by_dead_space,
)
from capnoguard.runs import Run

_TARGET_RANGES = {name: get_plausible_range(name) for name in TARGETS}


def predict(path: str | Path, run: Run | None = None) -> Estimates:
    """Add estimates to the table `path`, using the model of `run` or the dead-space baseline."""
    model = None if run is None else load_model(run)
    table, pairs = read_gases(resolve_table_path(path, DATASET_FILE), list_signals(model))
    simulated = run is not None and run.simulated
    return Estimates(table, build_estimate_columns(pairs, model), simulated)


def load_model(run: Run) -> PairwiseModel | None:
    """Return the model of `run`, or None for the dead-space baseline.

    Raise `InputError` if the stored model is invalid.
    """
    with translate_run_errors(run):
        if run.details["method"] == "dead_space":
            return None
        model = PairwiseModel.from_json(run.details["model"])
        # Evaluating one row detects an unknown predictor or an array of the wrong shape.
        signals = {name: np.ones(1) for name in (*SIGNAL_FIELDS, "gas_age_min", "peak_etco2_mmhg")}
        signals["ph"] = np.array([ACIDOSIS_PH], float)
        build_estimate_columns(GasPairs(np.zeros(1), signals, signals), model)
    return model


def list_signals(model: PairwiseModel | None) -> list[str]:
    """Return the signals from which `model` derives its predictors."""
    if model is None:
        return []
    return [parse_predictor(name)[1] for name in model.ranges]


def build_estimate_columns(pairs: GasPairs, model: PairwiseModel | None) -> Columns:
    """Return the columns that `predict` adds. A `model` of None is the dead-space baseline."""
    reasons = find_withheld_reasons(pairs, model)
    is_withheld = reasons != ""
    estimates = estimate_targets(pairs, model)
    estimates[is_withheld] = np.nan
    columns = {
        "estimated_ph": estimates[:, PH_INDEX].round(4),
        "estimated_pco2_mmhg": estimates[:, PCO2_INDEX].round(2),
    }
    if model is not None:
        lower_bounds, upper_bounds = model.compute_intervals(pairs)
        lower_bounds[is_withheld] = np.nan
        upper_bounds[is_withheld] = np.nan
        columns["ph_low"] = lower_bounds[:, PH_INDEX].round(4)
        columns["ph_high"] = upper_bounds[:, PH_INDEX].round(4)
        columns["pco2_low_mmhg"] = lower_bounds[:, PCO2_INDEX].round(2)
        columns["pco2_high_mmhg"] = upper_bounds[:, PCO2_INDEX].round(2)
        for rank, names in enumerate(model.find_top_predictors(pairs).T, start=1):
            columns[f"top{rank}"] = np.where(is_withheld, "", names)
    columns["gas_age_min"] = pairs.compute_column("gas_age_min")
    columns["withheld"] = reasons
    return columns


def find_withheld_reasons(pairs: GasPairs, model: PairwiseModel | None) -> np.ndarray:
    """Return each row's reason for having no estimate, as the device reports it, or ""."""
    has_impossible_pressure = np.zeros(len(pairs), bool)
    if model is None:
        ranges = DEAD_SPACE_RANGES
        is_uncertain = np.zeros(len(pairs), bool)
    else:
        ranges = model.ranges
        lower_bounds, _ = model.compute_intervals(pairs)
        is_uncertain = np.isnan(lower_bounds[:, PH_INDEX])
        has_impossible_pressure |= is_above_peak(pairs.current)
    rows = pairs.build_matrix(ranges)
    gas_age_min = pairs.compute_column("gas_age_min")
    is_gas_incomplete = np.isnan([pairs.previous[name] for name in REQUIRED_SIGNALS]).any(axis=0)
    etco2 = pairs.current["etco2_mmhg"]
    has_fallen_from_peak = has_etco2_fallen(etco2, pairs.current["peak_etco2_mmhg"])
    is_gas_impossible = is_impossible(*(pairs.previous[name] for name in REQUIRED_SIGNALS))
    estimates = estimate_targets(pairs, model)
    is_estimate_out_of_range = find_out_of_range(estimates, _TARGET_RANGES)
    estimates[is_estimate_out_of_range] = np.nan
    ph, pco2 = np.rint(estimates * [get_scale(name) for name in TARGETS]).T

    # The first condition that holds determines the reason.
    conditions = [
        ("no_gas", np.isnan(gas_age_min)),
        ("gas_too_old", gas_age_min > MAX_GAS_AGE_MIN),
        ("gas_unusable", is_gas_incomplete),
        ("diluted", is_diluted(pairs.current, pairs.previous)),
        ("diluted", has_fallen_from_peak & (etco2 < MIN_NORMAL_ETCO2)),
        ("gas_unusable", is_gas_impossible | was_diluted(pairs.current, pairs.previous)),
        ("out_of_range", has_impossible_pressure),
        ("missing", np.isnan(rows).any(axis=1) | np.isnan(etco2)),
        ("out_of_range", find_out_of_range(rows, ranges)),
        ("uncertain", is_uncertain),
        ("out_of_range", is_estimate_out_of_range | is_impossible(ph, pco2, etco2)),
    ]
    reasons = [reason for reason, _ in conditions]
    masks = [mask for _, mask in conditions]
    return np.select(masks, reasons, default="")


def estimate_targets(pairs: GasPairs, model: PairwiseModel | None) -> np.ndarray:
    """Return the estimates before withholding, with the shape (row, target)."""
    if model is None:
        return estimate_by_dead_space(pairs.build_matrix(DEAD_SPACE_RANGES))
    return model.estimate_targets(pairs)
