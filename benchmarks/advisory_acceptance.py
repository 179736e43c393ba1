"""Count the advisory runs that pass their acceptance test, with intact and shuffled outcomes."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import parallel_config

import capnoguard
from capnoguard.runs import ADVISOR_KINDS

PATIENT_COUNTS = {"paco2": 200, "blood-gas": 100, "hypoxemia": 2000}
REPEATS = {"paco2": 1, "blood-gas": 1, "hypoxemia": 3}
OUTCOME_COLUMNS = {
    "paco2": ["measured_paco2_mmhg"],
    "blood-gas": ["ph", "pco2_mmhg"],
    "hypoxemia": ["hypoxemia"],
}


def shuffle_outcomes(kind: str, path: Path, seed: int) -> None:
    """Permute the outcomes in the table `path`. The breaths of one blood gas stay together."""
    table = pd.read_csv(path)
    columns = OUTCOME_COLUMNS[kind]
    rows_per_outcome = len(table) // table["patient"].nunique() if kind == "paco2" else 1
    outcomes = np.random.default_rng(seed).permutation(table[columns][::rows_per_outcome])
    table[columns] = np.repeat(outcomes, rows_per_outcome, axis=0)
    table.to_csv(path, index=False)


def train_on_cohort(kind: str, seed: int, is_shuffled: bool) -> dict:
    """Train on a new simulated cohort, and return the stored result of the acceptance test."""
    with tempfile.TemporaryDirectory() as directory, parallel_config("sequential"):
        path = Path(directory, "cohort.csv")
        capnoguard.simulate(kind, path, seed=seed, patients=PATIENT_COUNTS[kind])
        if is_shuffled:
            shuffle_outcomes(kind, path, seed)
        try:
            result = capnoguard.train(kind, path, Path(directory, "run"), repeats=REPEATS[kind])
        except capnoguard.GateFailed as failure:
            result = failure.result
    return result.run.details["against"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=ADVISOR_KINDS, default=ADVISOR_KINDS)
    parser.add_argument("--cohorts", type=int, default=10, help="number of simulated cohorts")
    parser.add_argument("--first-seed", type=int, default=10)
    arguments = parser.parse_args()
    for kind in arguments.kinds:
        for label, is_shuffled in (("intact", False), ("shuffled", True)):
            pass_count = 0
            for seed in range(arguments.first_seed, arguments.first_seed + arguments.cohorts):
                acceptance = train_on_cohort(kind, seed, is_shuffled)
                pass_count += acceptance["passed"]
                print(f"  {kind}, {label}, seed {seed}: {acceptance['statement']}", flush=True)
            print(f"{kind}, {label}: {pass_count} of {arguments.cohorts} pass", flush=True)


if __name__ == "__main__":
    main()
