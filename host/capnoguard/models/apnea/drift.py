"""Detect a site whose mean warning differs from the target that the delays were fitted to."""

import math
import shlex
from pathlib import Path
from typing import NamedTuple

from capnoguard.evaluation.estimates import PatientBootstrap
from capnoguard.models.apnea.cross_validation import check_sample_size
from capnoguard.models.apnea.predictions import Predictions

_MIN_DRIFT_S = 1.0


class Drift(NamedTuple):
    is_significant: bool  # there is enough data, and the 95% interval excludes the target
    notice: str


def detect_drift(
    site: Path,
    predictions: Predictions,
    bootstrap: PatientBootstrap,
    target_warning_s: float,
    run_argument: str | Path,
) -> Drift | None:
    """Return the drift of `site`, or None if its mean warning is undefined or within 1 s of target.

    The notice suggests a command with `--retune run_argument` if the site has enough data.
    """
    warning_s = predictions.estimate_policy_metrics(bootstrap).warning_s
    if math.isnan(warning_s.value) or abs(warning_s.value - target_warning_s) < _MIN_DRIFT_S:
        return None
    low_s, high_s = warning_s.interval
    problem = check_sample_size(predictions.events)
    if problem:
        is_significant = False
        advice = f"Retuning needs more data; {problem}."
    else:
        is_significant = not low_s <= target_warning_s <= high_s
        arguments = shlex.join([str(site), "--retune", str(run_argument), "--out", "retuned"])
        advice = f"To refit the delays, run: capnoguard train apnea {arguments}"
    finding = "has drifted" if is_significant else "may have drifted"
    notice = (
        f"The mean warning {finding} at {site}: it is {warning_s.value:.1f} s (95% interval "
        f"{low_s:.1f} to {high_s:.1f}), and the target is {target_warning_s:g} s. {advice}"
    )
    return Drift(is_significant, notice)
