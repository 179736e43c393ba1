"""Measure the coverage of trained models' pH intervals on new simulated patients, by pH band."""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import capnoguard
from capnoguard.models.blood_gas.dataset import GasPairs, read_gases
from capnoguard.models.blood_gas.metrics import build_band_masks

TEST_SEED = 1000
TEST_PATIENT_COUNT = 3000


class Totals(NamedTuple):
    """The results of one model on one subgroup."""

    row_count: int
    reported_count: int
    covered_count: int
    width_sum: float


def compute_totals(pairs: GasPairs, columns: Mapping[str, np.ndarray]) -> dict[str, Totals]:
    """Compare the `columns` from `predict` with the measured pH, by subgroup."""
    true_ph = pairs.compute_column("ph")
    has_recent_gas = ~np.isin(columns["withheld"], ("no_gas", "gas_too_old"))
    is_eligible = has_recent_gas & np.isfinite(true_ph)
    masks = {"All": is_eligible}
    for prefix, ph in (
        ("Previous", pairs.compute_column("previous_ph")),
        ("Estimated", columns["estimated_ph"]),
        ("True", true_ph),
    ):
        masks |= build_band_masks(prefix, ph, is_eligible & np.isfinite(ph))

    is_covered = (columns["ph_low"] <= true_ph) & (true_ph <= columns["ph_high"])
    widths = columns["ph_high"] - columns["ph_low"]
    totals = {}
    for label, mask in masks.items():
        is_reported = mask & (columns["withheld"] == "")
        totals[label] = Totals(
            row_count=mask.sum(),
            reported_count=is_reported.sum(),
            covered_count=is_covered[is_reported].sum(),
            width_sum=widths[is_reported].sum(),
        )
    return totals


def format_row(label: str, totals_by_model: Sequence[Totals]) -> str:
    """Return the output line for one subgroup, pooled over the models."""
    pooled = Totals(*np.sum(totals_by_model, axis=0))
    if pooled.reported_count == 0:
        return f"{label:26}{'all':>8}"
    withheld = ""
    if not label.startswith("Estimated"):  # a withheld row has no estimated pH
        withheld = f"{1 - pooled.reported_count / pooled.row_count:.1%}"
    worst_coverage = min(
        totals.covered_count / totals.reported_count
        for totals in totals_by_model
        if totals.reported_count
    )
    coverage = pooled.covered_count / pooled.reported_count
    mean_width = pooled.width_sum / pooled.reported_count
    return (
        f"{label:26}{withheld:>8}{pooled.reported_count:11.0f}"
        f"{coverage:10.1%}{worst_coverage:13.1%}{mean_width:12.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=400, help="training patients per model")
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=range(21, 29), help="one seed per model"
    )
    arguments = parser.parse_args()

    totals_by_label = defaultdict(list)
    with tempfile.TemporaryDirectory() as directory:
        test_path = capnoguard.simulate(
            "blood-gas", Path(directory, "test.csv"), seed=TEST_SEED, patients=TEST_PATIENT_COUNT
        )
        _, test_pairs = read_gases(test_path)
        for seed in arguments.seeds:
            training_path = capnoguard.simulate(
                "blood-gas", Path(directory, "training"), seed=seed, patients=arguments.patients
            )
            result = capnoguard.train("blood-gas", training_path, Path(directory, "run"), seed=seed)
            estimates = capnoguard.predict("blood-gas", test_path, model=result.run)
            for label, totals in compute_totals(test_pairs, estimates.columns).items():
                totals_by_label[label].append(totals)

    print(f"{'group':26}withheld  estimates  coverage  worst model  mean width")
    for label, totals_by_model in totals_by_label.items():
        print(format_row(label, totals_by_model))


if __name__ == "__main__":
    main()
