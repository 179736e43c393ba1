"""Estimate PaCO2 for each row of a table of breaths."""

from pathlib import Path

import numpy as np

from capno.advisors.paco2 import is_below_etco2
from capnoguard.data.tables.reader import read_table
from capnoguard.models.advisory.datasets import Columns, resolve_table_path
from capnoguard.models.advisory.estimates import (
    Estimates,
    Ranges,
    find_out_of_range,
    log_withheld_rows,
    translate_run_errors,
)
from capnoguard.models.paco2 import DATASET_FILE
from capnoguard.models.paco2.formula import PUBLISHED_FORMULA, Formula
from capnoguard.models.paco2.measures import (
    EXCLUDED_GRADIENT_MMHG,
    MAX_PACO2_MMHG,
    MIN_PACO2_MMHG,
    MIN_PETCO2_MMHG,
    ORDERED_MEASURES,
    PUBLISHED_RANGES,
    find_impossible_breaths,
    make_measure_column,
)
from capnoguard.runs import Run


def predict(path: str | Path, run: Run | None = None) -> Estimates:
    """Add `paco2_mmhg` to the table `path`, using the formula of `run` or the published one."""
    if run is None:
        formula, ranges = PUBLISHED_FORMULA, PUBLISHED_RANGES
    else:
        formula, ranges = load_formula(run)
    names = dict.fromkeys(["petco2_mmhg", *formula.measure_names])
    columns = [make_measure_column(name, required=True) for name in names]
    table = read_table(resolve_table_path(path, DATASET_FILE), columns)
    measures = {name: table[name] for name in names}

    is_reported = np.ones(len(table), bool)
    for reason, mask in _list_withholding_conditions(formula, ranges, measures):
        log_withheld_rows(table, mask & is_reported, reason)
        is_reported &= ~mask
    paco2_mmhg = estimate_paco2(formula, ranges, measures)
    simulated = run is not None and run.simulated
    return Estimates(table, {"paco2_mmhg": paco2_mmhg.round(6)}, simulated)


def estimate_paco2(formula: Formula, ranges: Ranges, measures: Columns) -> np.ndarray:
    """Return PaCO2 in mmHg, or NaN where the device would withhold it for a first breath."""
    masks = [mask for _, mask in _list_withholding_conditions(formula, ranges, measures)]
    return np.where(np.any(masks, axis=0), np.nan, formula(measures))


def _list_withholding_conditions(
    formula: Formula, ranges: Ranges, measures: Columns
) -> list[tuple[str, np.ndarray]]:
    """Return each reason to withhold an estimate with its row mask, in order of precedence."""
    paco2_mmhg = formula(measures)
    petco2_mmhg = measures["petco2_mmhg"]
    rows = np.column_stack([measures[name] for name in formula.measure_names])
    input_ranges = {name: ranges[name] for name in formula.measure_names}
    limits = ", ".join(f"{name} {low:g} to {high:g}" for name, (low, high) in input_ranges.items())
    orderings = ", or ".join(f"{first} exceeds {second}" for first, second in ORDERED_MEASURES)
    is_plausible = (paco2_mmhg >= MIN_PACO2_MMHG) & (paco2_mmhg <= MAX_PACO2_MMHG)
    return [
        (
            f"petco2_mmhg is below {MIN_PETCO2_MMHG:g}, "
            "so the breath is diluted or the unit is kPa",
            petco2_mmhg < MIN_PETCO2_MMHG,
        ),
        (
            f"a measure is blank or outside its range ({limits})",
            find_out_of_range(rows, input_ranges) | np.isnan(petco2_mmhg),
        ),
        (orderings, find_impossible_breaths(measures)),
        (f"the estimate is outside {MIN_PACO2_MMHG:g} to {MAX_PACO2_MMHG:g} mmHg", ~is_plausible),
        (
            f"the estimate is {EXCLUDED_GRADIENT_MMHG:g} mmHg or more below petco2_mmhg, "
            "so it could hide hypercapnia",
            is_below_etco2(np.rint(10 * paco2_mmhg), np.rint(100 * petco2_mmhg)),
        ),
    ]


def load_formula(run: Run) -> tuple[Formula, Ranges]:
    """Return the formula and input ranges of `run`. Raise `InputError` if they are invalid."""
    with translate_run_errors(run):
        formula = Formula.from_json(run.details["formula"])
        ranges = run.details["ranges"]
        # Evaluating one row detects a malformed chromosome or a missing range.
        trial_row = {name: np.ones(1) for name in ("petco2_mmhg", *formula.measure_names)}
        estimate_paco2(formula, ranges, trial_row)
    return formula, ranges
