"""Check a generated apnea model at boot, and adapt it to the core's `ApneaModel` interface."""

from array import array

from capno.compat import TYPE_CHECKING
from capno.core.prediction.population import TrainingPopulation
from capno.core.timing import APNEA_TIMEOUT_MS, PREDICTION_MS
from capno.model_check import passes_checks
from capno.scoring.drugs import DRUG_NAMES, STUDY_DRUGS
from capno.scoring.feature_table import FEATURE_NAMES

if TYPE_CHECKING:
    from typing import Any

ADULT_AGE_YEARS = (18, 120)


def is_valid_delay_table(delays_ms: "Any") -> bool:
    """Return whether `delays_ms` is a non-increasing tuple of 2 or more delays of 15 to 30 s."""
    if not isinstance(delays_ms, tuple) or len(delays_ms) < 2:
        return False
    max_delay_ms = APNEA_TIMEOUT_MS
    for delay_ms in delays_ms:
        if not isinstance(delay_ms, int) or not PREDICTION_MS <= delay_ms <= max_delay_ms:
            return False
        max_delay_ms = delay_ms
    return True


def read_population(module: "Any", accepts_any_drug: bool) -> TrainingPopulation:
    """Return the population in `module`'s constants: by default, adults given the study's drugs.

    Raise ValueError or TypeError if AGE_YEARS or DRUGS is invalid.
    """
    min_age_years, max_age_years = getattr(module, "AGE_YEARS", ADULT_AGE_YEARS)
    if not 0 <= min_age_years <= max_age_years:
        raise ValueError("AGE_YEARS must be a minimum and a maximum of 0 or more")
    accepted_drugs = DRUG_NAMES if accepts_any_drug else getattr(module, "DRUGS", STUDY_DRUGS)
    drug_mask = 0
    for drug, name in enumerate(DRUG_NAMES):
        if name in accepted_drugs:
            drug_mask |= 1 << drug
    return TrainingPopulation(min_age_years, max_age_years, drug_mask)


class GeneratedApneaModel:
    """The module `apnea_NAME` of `models`. If it is missing or invalid, `input_count` is 0."""

    def __init__(self, models: "dict[str, Any]", name: str, is_required: bool) -> None:
        self.name = name.encode()
        self.input_count = 0
        self.is_simulated = False
        try:
            self._bind(models["apnea_" + name], name == "capnogram")
            self.is_faulty = False
        except Exception:
            self.is_faulty = is_required

    def _bind(self, module: "Any", accepts_any_drug: bool) -> None:
        if not (passes_checks(module) and is_valid_delay_table(module.DELAYS_MS)):
            raise ValueError
        if not isinstance(module.OUTPUT_SCALE, int) or module.OUTPUT_SCALE <= 0:
            raise ValueError
        self._module = module
        self.feature_indices = bytearray(FEATURE_NAMES.index(name) for name in module.FEATURES)
        self.inputs = array("h", [0] * len(module.FEATURES))
        self.population = read_population(module, accepts_any_drug)
        self.output_scale: int = module.OUTPUT_SCALE
        self.delays_ms: tuple[int, ...] = module.DELAYS_MS
        self.is_simulated = bool(module.SIMULATED)
        self.input_count = len(self.inputs)

    def compute_score(self) -> int:
        """Return the score of `inputs`, or -1 if the model raises or returns no integer."""
        try:
            score = self._module.score(self.inputs)
        except Exception:
            return -1
        return score if isinstance(score, int) else -1


def load_apnea_models(models: "dict[str, Any]") -> tuple[GeneratedApneaModel, GeneratedApneaModel]:
    """Return the full model and the capnogram model."""
    # A run that was trained without doses or patient details has no full model.
    is_capnogram_only = getattr(models.get("apnea_capnogram"), "STANDS_ALONE", False)
    is_full_required = "apnea_full" in models or not is_capnogram_only
    return (
        GeneratedApneaModel(models, "full", is_full_required),
        GeneratedApneaModel(models, "capnogram", True),
    )
