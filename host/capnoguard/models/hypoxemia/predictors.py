"""The paper's eight core predictors, and the optional predictors known before a procedure."""

from typing import NamedTuple

import numpy as np

from capno.advisors.hypoxemia import EGFR_FIELD, apply_cutoffs, is_eligible
from capnoguard.data.patients import get_detail_range
from capnoguard.data.tables.reader import Column, Table
from capnoguard.models.advisory.datasets import Columns

MAX_PROCEDURE_COUNT = 100_000  # in a training dataset
MAX_ASA_CLASS = 4  # that the models cover
OUTCOME_COLUMN = Column("hypoxemia", "yes_no", aliases=("hypoxaemia",))


class PredictorRange(NamedTuple):
    minimum: int
    maximum: int
    decimals: int


def _make_detail_column(name: str, alias: str) -> Column:
    minimum, maximum = get_detail_range(name)
    return Column(name, aliases=(alias,), low=minimum, high=maximum, allow_blank=True)


_EGFR_COLUMN = Column("egfr", "laboratory", low=0, high=EGFR_FIELD[1] / 10, allow_blank=True)
_CORE_BINARY_NAMES = ("snoring", "inotropes", "biliary_stone", "same_session_endoscopy")
CORE_COLUMNS = (
    _make_detail_column("age_years", alias="age"),
    _make_detail_column("bmi", alias="bmi_kg_m2"),
    Column("asa", "asa", aliases=("asa_class",), low=1, high=6, allow_blank=True, integer=True),
    _EGFR_COLUMN,
    *(Column(name, "yes_no", allow_blank=True) for name in _CORE_BINARY_NAMES),
)

# Only the predictors below can be added to a model. Procedure duration and drug doses are
# predictive, but are unknown beforehand. The prevalences are those in the paper's cohort.
CONDITION_PREVALENCE_PERCENT = {
    "female": 40.7,
    "current_smoker": 15.6,
    "never_drinker": 51.1,
    "nutritional_risk": 12.5,
    "previous_hypoxemia": 3.0,
    "baseline_oxygen": 2.0,
    "malignancy": 50.4,
    "heart_disease": 9.4,
    "cerebrovascular_disease": 4.8,
    "respiratory_disease": 3.9,
    "liver_disease": 7.7,
    "cirrhosis": 5.8,
    "dialysis": 1.4,
    "recent_opioids": 11.4,
    "recent_psychotropics": 2.6,
}
_OPTIONAL_BINARY_NAMES = (
    *CONDITION_PREVALENCE_PERCENT,
    "biliary_stricture",
    "same_session_propofol",
)
_LABORATORY_RANGES = {
    "hemoglobin_g_dl": PredictorRange(2, 25, decimals=1),
    "hematocrit_percent": PredictorRange(5, 75, decimals=1),
    "crp_mg_l": PredictorRange(0, 1000, decimals=1),
    "bilirubin_mg_dl": PredictorRange(0, 80, decimals=1),
    "creatinine_mg_dl": PredictorRange(0, 25, decimals=2),
}


def _build_optional_columns() -> dict[str, Column]:
    columns = {}
    for name in _OPTIONAL_BINARY_NAMES:
        columns[name] = Column(name, "yes_no", required=False, allow_blank=True)
    for name, (minimum, maximum, _) in _LABORATORY_RANGES.items():
        columns[name] = Column(name, required=False, low=minimum, high=maximum, allow_blank=True)
    return columns


OPTIONAL_COLUMNS = _build_optional_columns()


def get_predictor_range(name: str) -> PredictorRange:
    """Return the range and resolution of the predictor `name`."""
    if name in _LABORATORY_RANGES:
        return _LABORATORY_RANGES[name]
    if name == "asa":
        return PredictorRange(1, MAX_ASA_CLASS, decimals=0)
    return PredictorRange(0, 1, decimals=0)


def extract_predictors(table: Table | Columns) -> Columns:
    """Return every predictor in `table`, with NaN where unknown.

    The cutoffs for age, BMI and eGFR are applied to the unrounded values.
    """
    measurements = (table["age_years"], table["bmi"] * 10, table["egfr"] * 10)
    indicators = apply_cutoffs(*measurements)
    predictors = {}
    for name, values in zip(indicators, measurements, strict=True):
        predictors[name] = np.where(np.isnan(values), np.nan, indicators[name])
    if isinstance(table, Table):
        predictors["egfr_30_or_more"][_find_ambiguous_egfr(table)] = np.nan
    for name in ("asa", *_CORE_BINARY_NAMES, *OPTIONAL_COLUMNS):
        if name in table:
            predictors[name] = table[name].astype(float).round(get_predictor_range(name).decimals)
    return predictors


def _find_ambiguous_egfr(table: Table) -> np.ndarray:
    """Return a mask of the censored eGFR values, such as `<60`, whose range includes the cutoff."""
    (column_index,) = table.find_columns([_EGFR_COLUMN])
    signs = table.cells[column_index].str.strip().str[:1]
    is_above_cutoff = apply_cutoffs(0, 0, table["egfr"] * 10)["egfr_30_or_more"]
    is_upper_bound = signs.isin(("<", "≤")).to_numpy()
    is_lower_bound = signs.isin((">", "≥")).to_numpy()
    return np.where(is_above_cutoff, is_upper_bound, is_lower_bound)


def find_eligible_rows(table: Table, predictors: Columns) -> np.ndarray:
    """Return a mask of the patients that the models cover. `predictors` are those of `table`."""
    is_covered = is_eligible(table["age_years"], table["egfr"] * 10, predictors)
    return is_covered & (table["asa"] <= MAX_ASA_CLASS)
