"""The paper's eleven measures of a breath: their names, units and plausible ranges."""

from typing import NamedTuple

import numpy as np

from capno.advisors import PCO2_FIELD
from capno.advisors.dilution import MIN_ALVEOLAR_ETCO2
from capnoguard.data.tables.reader import Column
from capnoguard.models.advisory.datasets import Columns
from capnoguard.models.advisory.estimates import Ranges

# The device's limits, converted from tenths of mmHg.
MIN_PETCO2_MMHG = MIN_ALVEOLAR_ETCO2 / 10
MIN_PACO2_MMHG = PCO2_FIELD[0] / 10
MAX_PACO2_MMHG = PCO2_FIELD[1] / 10
# The paper excludes a patient whose PetCO2 exceeds PaCO2 by this much or more.
EXCLUDED_GRADIENT_MMHG = 4


class Measure(NamedTuple):
    unit: str
    scale: int  # the device's integer is the value multiplied by this
    minimum: float
    maximum: float


MEASURES = {
    "petco2_mmhg": Measure("mmHg", 100, 0, 160),
    "intercept_time_s": Measure("s", 1000, 0, 10),
    "intercept_co2_mmhg": Measure("mmHg", 100, 0, 160),
    "mean_co2_mmhg": Measure("mmHg", 100, 0, 160),
    "phase2_slope_mmhg_s": Measure("mmHg/s", 10, 0, 3000),
    "phase3_slope_mmhg_s": Measure("mmHg/s", 100, -300, 300),
    "inspiratory_time_s": Measure("s", 1000, 0, 30),
    "expiratory_time_s": Measure("s", 1000, 0, 30),
    "expired_co2_ml": Measure("mL", 100, 0, 300),
    "inspired_ml": Measure("mL", 1, 0, 8000),
    "expired_ml": Measure("mL", 1, 0, 8000),
}
# A PetCO2 below 8 is in kPa or is not alveolar gas. The paper's intercept times are 0.2 to 1.5 s,
# and that range is extended by half its width, as for a trained formula.
PUBLISHED_RANGES: Ranges = {"petco2_mmhg": (8, 150), "intercept_time_s": (0, 2.15)}
# In each pair, the first measure cannot exceed the second.
ORDERED_MEASURES = (("mean_co2_mmhg", "petco2_mmhg"), ("intercept_time_s", "expiratory_time_s"))


def make_measure_column(name: str, *, required: bool) -> Column:
    """Return the specification of the table column for the measure `name`."""
    measure = MEASURES[name]
    aliases = ("etco2_mmhg",) if name == "petco2_mmhg" else ()
    return Column(
        name,
        required=required,
        aliases=aliases,
        low=measure.minimum,
        high=measure.maximum,
        allow_blank=True,
    )


def find_impossible_breaths(measures: Columns) -> np.ndarray:
    """Return a mask of the breaths whose `measures` violate `ORDERED_MEASURES`."""
    is_impossible = np.zeros(len(measures["petco2_mmhg"]), bool)
    for smaller_name, larger_name in ORDERED_MEASURES:
        if smaller_name in measures and larger_name in measures:
            is_impossible |= measures[smaller_name] > measures[larger_name]
    return is_impossible


def quantize_measures(measures: Columns) -> Columns:
    """Round each measure to the resolution of the device's integers."""
    quantized = {}
    for name, values in measures.items():
        scale = MEASURES[name].scale
        quantized[name] = np.rint(values * scale) / scale
    return quantized
