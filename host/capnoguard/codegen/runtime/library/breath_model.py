"""The exported breath classifier, checked at start-up and at each score."""

from array import array

from capno.core.breaths.features import FEATURE_COUNT
from capnoguard.codegen.runtime.library.run_models import (
    BREATH_CHECK_INPUTS,
    BREATH_CHECK_SCORES,
    BREATH_OUTPUT_SCALE,
    score_breath_features,
)


class CheckedBreathModel:
    """After any failure `is_faulty` stays set, and the fixed rules decide alone."""

    is_faulty: bool
    _check_features: "array[int]"

    def __init__(self, is_enabled: bool) -> None:
        self._check_features = array("h", [0] * FEATURE_COUNT)
        self.is_faulty = not (is_enabled and self._passes_checks())

    def predict_percent(self, features: "array[int]") -> int:
        """Return the probability that the candidate is a breath, or 100 if the model is faulty."""
        if not self.is_faulty:
            score = score_breath_features(features)
            if 0 <= score <= BREATH_OUTPUT_SCALE:
                return score * 100 // BREATH_OUTPUT_SCALE
            self.is_faulty = True
        return 100

    def _passes_checks(self) -> bool:
        for row in range(len(BREATH_CHECK_SCORES)):
            for index in range(FEATURE_COUNT):
                self._check_features[index] = BREATH_CHECK_INPUTS[row * FEATURE_COUNT + index]
            if score_breath_features(self._check_features) != BREATH_CHECK_SCORES[row]:
                return False
        return True
