"""An exported apnea model, checked at start-up."""

from array import array

from capno.core.prediction.population import TrainingPopulation
from capnoguard.codegen.runtime.library.run_models import (
    CHECK_INPUTS,
    CHECK_SCORES,
    DRUG_MASKS,
    FEATURE_INDICES,
    FIRST_CHECK_ROWS,
    INPUT_COUNTS,
    MAX_AGES_YEARS,
    MAX_INPUT_COUNT,
    MIN_AGES_YEARS,
    OUTPUT_SCALES,
    score_apnea_inputs,
)


class CheckedApneaModel:
    """Implements `capno.core.prediction.model.ApneaModel`, which describes the attributes."""

    model: int  # FULL_MODEL or CAPNOGRAM_MODEL
    is_faulty: bool
    input_count: int
    feature_indices: bytearray
    inputs: "array[int]"
    population: TrainingPopulation
    output_scale: int
    delays_ms: tuple[int, ...]

    def __init__(self, model: int, delays_ms: tuple[int, ...], is_enabled: bool) -> None:
        self.model = model
        self.input_count = INPUT_COUNTS[model]
        self.feature_indices = bytearray(MAX_INPUT_COUNT)
        self.inputs = array("h", [0] * MAX_INPUT_COUNT)
        self.population = TrainingPopulation(
            MIN_AGES_YEARS[model], MAX_AGES_YEARS[model], DRUG_MASKS[model]
        )
        self.output_scale = OUTPUT_SCALES[model]
        self.delays_ms = delays_ms
        for index in range(MAX_INPUT_COUNT):
            self.feature_indices[index] = FEATURE_INDICES[model * MAX_INPUT_COUNT + index]
        self.is_faulty = not (is_enabled and self._passes_checks())
        if self.is_faulty:
            self.input_count = 0

    def compute_score(self) -> int:
        return score_apnea_inputs(self.model, self.inputs)

    def _passes_checks(self) -> bool:
        """Return whether each check vector gives the score that it gave at export."""
        for row in range(FIRST_CHECK_ROWS[self.model], FIRST_CHECK_ROWS[self.model + 1]):
            for index in range(MAX_INPUT_COUNT):
                self.inputs[index] = CHECK_INPUTS[row * MAX_INPUT_COUNT + index]
            if self.compute_score() != CHECK_SCORES[row]:
                return False
        return True
