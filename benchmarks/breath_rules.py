"""The ablation of the breath detector's rules: python -m benchmarks.breath_rules

Each rule is disabled in turn, with the bundled classifier. CAPNOGUARD_DATA names the data
directory. docs/breath-detection.md defines the columns.
"""

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from unittest.mock import patch

from benchmarks.breaths import EXTENDED_HOLD_S, count_split_holds, make_detector, score_detector
from benchmarks.simulated_apneas import FAMILIES, simulate_apnea
from capno.core.breaths import rules
from capno.core.breaths.reference import ReferenceBreath
from capno.scoring.breath_model import BreathModel
from capnoguard.breath_model.awake import read_breath_holds
from capnoguard.breath_model.capnobase import read_cases

SEED_COUNT = 20
REJECTION_RULES = (
    "is_below_minimum_amplitude",
    "is_spike",
    "has_impulse_noise",
    "is_drift",
    "is_cardiogenic_oscillation",
    "lacks_inspiration",
    "is_baseline_wander",
    "is_secondary_peak",
)
LOW_CONFIDENCE_RULES = ("has_atypical_shape", "has_low_quality")
WEAK_BREATH_RULES = (
    "has_low_amplitude",
    "has_abrupt_timing_change",
    "has_artifact_shape",
    "is_unfit_as_first_reference",
)


def disable_rule(name: str) -> AbstractContextManager:
    """Return a context in which the rule `name` applies to no candidate."""
    owner = ReferenceBreath if name in WEAK_BREATH_RULES else rules
    return patch.object(owner, name, lambda *_: False)


def main() -> None:
    data_directory = Path(os.environ["CAPNOGUARD_DATA"])
    cases = list(read_cases(data_directory).values())
    holds = read_breath_holds(data_directory)
    apneas = [simulate_apnea(family, seed) for family in FAMILIES for seed in range(SEED_COUNT)]
    ablations: dict[str, AbstractContextManager] = {"Nothing": nullcontext()}
    for name in (*REJECTION_RULES, *LOW_CONFIDENCE_RULES, *WEAK_BREATH_RULES):
        ablations[f"`{name}`"] = disable_rule(name)
    ablations["The classifier"] = patch.object(BreathModel, "predict_percent", lambda *_: 100)

    print(f"{len(cases)} recordings, {len(holds)} breath-holds, {len(apneas)} simulated apneas\n")
    print(
        "| Disabled | Missed | False | Pauses split | Breath-holds split "
        "| Apneas interrupted | Apneas hidden |"
    )
    print("| --- " * 7 + "|")
    for name, ablation in ablations.items():
        with ablation:
            score = score_detector(make_detector(), cases)
            split_hold_count = count_split_holds(make_detector(), holds, EXTENDED_HOLD_S)
            false_breaths = [apnea.find_false_breaths() for apnea in apneas]
        interrupted_count = sum(len(breaths) > 0 for breaths in false_breaths)
        hidden_count = sum(
            any(not breath.is_weak for breath in breaths) for breaths in false_breaths
        )
        print(
            f"| {name} | {score.missed_count} | {score.false_count} | {score.split_pause_count} "
            f"| {split_hold_count} | {interrupted_count} | {hidden_count} |"
        )


if __name__ == "__main__":
    main()
