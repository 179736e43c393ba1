"""The generated breath classifier, guarded so that its failure cannot stop the breath detector."""

from capno.compat import TYPE_CHECKING
from capno.model_check import passes_checks

if TYPE_CHECKING:
    from array import array
    from typing import Any

MODEL = "breath_judge"
# In the order of `capno.core.breaths.features`. Stored runs contain these spellings.
FEATURE_NAMES = (
    "has_fallen",
    "size_mmhg",
    "trough_to_peak_percent",
    "width_ticks",
    "lull_ticks",
    "rise_ticks",
    "jump_percent",
    "top_percent",
    "ragged_percent",
    "size_to_usual_percent",
    "size_to_last_breath_percent",
    "peak_to_last_breath_percent",
    "trough_above_last_breath_percent",
    "width_to_last_breath_percent",
    "since_last_breath_ticks",
    "cycle_to_last_cycle_percent",
    "size_to_last_swing_percent",
    "since_last_swing_ticks",
    "level_1_s_before_percent",
    "level_2_s_before_percent",
    "fall_percent",
)


class BreathModel:
    """After any failure `is_faulty` stays set, and the fixed rules decide alone."""

    def __init__(self, module: "Any") -> None:
        self._module = module
        has_expected_features = getattr(module, "FEATURES", None) == FEATURE_NAMES
        self.is_faulty = not (has_expected_features and passes_checks(module))

    def predict_percent(self, features: "array[int]") -> int:
        """Return the probability that the candidate is a breath, or 100 if the model is faulty."""
        if not self.is_faulty:
            try:
                percent = self._module.score(features) * 100 // self._module.OUTPUT_SCALE
                if 0 <= percent <= 100:
                    return percent
            except Exception:
                pass
            self.is_faulty = True
        return 100
