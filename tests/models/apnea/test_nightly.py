"""Run the nightly retraining script of docs/retraining.md."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.study import shuffle_durations
from capnoguard.codegen import load
from capnoguard.data.recordings import recording_text
from capnoguard.models.apnea.events import read_cohort
from capnoguard.models.apnea.training import train
from capnoguard.models.driver import GateFailed
from capnoguard.rig.simulator import Segment, simulate
from capnoguard.runs import load_run

MANUAL_PAGE = Path(__file__).parents[3] / "docs" / "retraining.md"


def write_recordings(directory):
    """Write four recordings with three apneas each, and their event logs."""
    directory.mkdir()
    dose_event = {"t": 5, "event": "dose", "midazolam_mg": 2}
    for index, durations_s in enumerate(np.random.default_rng(0).integers(17, 45, (4, 3)).tolist()):
        segments = []
        for duration_s in durations_s:
            segments += [Segment("breathing", 40), Segment("apnea", duration_s)]
        co2_mmhg, _ = simulate([*segments, Segment("breathing", 20)], rate_hz=50)
        (directory / f"case{index}.csv").write_text(recording_text(co2_mmhg, 50))
        (directory / f"case{index}.jsonl").write_text(json.dumps(dose_event) + "\n")


@pytest.mark.slow
def test_script_packages_only_accepted_model(
    real_data, write_dataset, tmp_path, monkeypatch, disable_plots
):
    study = real_data / "sedation"
    (script,) = re.findall(r"^```py\n(.*?)^```", MANUAL_PAGE.read_text(), re.MULTILINE | re.DOTALL)

    def run_script(deployed_run):
        monkeypatch.setattr(sys, "argv", ["nightly.py", str(study), "recordings", deployed_run])
        exec(script, {})

    monkeypatch.chdir(tmp_path)
    write_recordings(tmp_path / "recordings")
    # The bundled run was trained on the study, which leaves only four patients to compare on.
    with pytest.raises(SystemExit, match=r"keeping the deployed run.*found 4"):
        run_script("shipped")
    assert not Path("package").exists()

    noise_dataset = write_dataset(shuffle_durations(read_cohort(study).patients, seed=0))
    with pytest.raises(GateFailed, match="a timer"):
        train(noise_dataset, "noise", repeats=1, against="timer")
    run_script("noise")
    details = load_run("run").details
    assert details["against"]["passed"]
    assert details["sites"]["ward"]["apneas"] == 12
    full_model = load("run/apnea_full.json")
    assert "RandomForestClassifier" in full_model.metadata["estimator"]
    packaged_model = next(Path("package").rglob("apnea_full.mpy"))
    assert full_model.digest.encode() in packaged_model.read_bytes()
