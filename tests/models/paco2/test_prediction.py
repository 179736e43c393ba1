import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from capnoguard.models.paco2.formula import Formula
from capnoguard.models.paco2.prediction import estimate_paco2

FROZEN_RUN = Path(__file__).parents[2] / "frozen" / "paco2-run-v1"


@pytest.fixture
def run_predict(command, tmp_path):
    """Return a function that runs `predict paco2` on CSV text: (status, stdout, stderr)."""

    def run_on_text(text, *options):
        path = tmp_path / "breaths.csv"
        path.write_text(text)
        return command("predict", "paco2", path, *options)

    return run_on_text


def test_predict_appends_published_estimate(run_predict):
    status, stdout, stderr = run_predict(
        "id,petco2_mmhg,intercept_time_s\n007,40,0.50\n=1+1,30,\nkpa,5.1,0.4\n"
    )
    assert status == 0
    assert stdout == (
        "id,petco2_mmhg,intercept_time_s,paco2_mmhg\n007,40,0.50,41.025\n'=1+1,30,,\nkpa,5.1,0.4,\n"
    )
    assert "1 of 3 rows, first on line 3" in stderr
    assert "line 4: petco2_mmhg is below 20" in stderr


@pytest.mark.parametrize(
    ("row", "expected_estimate", "expected_warning"),
    [
        ("54,0.5", "50.125", ""),
        ("54.4,0.5", "", "4 mmHg or more below petco2_mmhg"),
        ("85,0.3", "", "4 mmHg or more below petco2_mmhg"),
        ("25,3", "", "intercept_time_s 0 to 2.15"),
    ],
)
def test_estimate_outside_evidence_is_withheld(
    run_predict, row, expected_estimate, expected_warning
):
    status, stdout, stderr = run_predict(f"petco2_mmhg,intercept_time_s\n{row}\n")
    assert (status, stdout.splitlines()[1]) == (0, f"{row},{expected_estimate}")
    assert expected_warning in stderr
    assert bool(stderr) == bool(expected_warning)


def test_mean_above_peak_is_withheld():
    formula = Formula(terms=((1, ("mean_co2_mmhg",)),), constant=10)
    measures = {"petco2_mmhg": np.array([36, 36]), "mean_co2_mmhg": np.array([30, 38])}
    estimates = estimate_paco2(formula, {"mean_co2_mmhg": (10, 60)}, measures)
    np.testing.assert_array_equal(estimates, [40, np.nan])


def test_predict_renames_conflicting_input_column(run_predict):
    _, stdout, _ = run_predict("petco2_mmhg,intercept_time_s,paco2_mmhg\n40,1,44\n")
    assert stdout == "petco2_mmhg,intercept_time_s,input_paco2_mmhg,paco2_mmhg\n40,1,44,39.65\n"


@pytest.mark.parametrize(
    ("text", "expected_fragments"),
    [
        ("petco2_mmhg\n40\n", ["no column", "intercept_time_s"]),
        ("petco2_mmhg,intercept_time_s\n40,500\n", ["line 2", "intercept_time_s", "500"]),
    ],
)
def test_predict_rejects_invalid_table(run_predict, text, expected_fragments):
    status, stdout, stderr = run_predict(text)
    assert (status, stdout) == (2, "")
    for fragment in expected_fragments:
        assert fragment in stderr


def test_frozen_run_predicts_only_within_its_range(run_predict):
    _, stdout, _ = run_predict("petco2_mmhg\n36\n90\n", "--model", FROZEN_RUN)
    assert stdout == "petco2_mmhg,paco2_mmhg,simulated_model\n36,40.0,yes\n90,,yes\n"


@pytest.mark.parametrize(
    "invalid_details",
    [{"formula": {"terms": [[1, "petco2_mmhg +"]], "constant": 0}}, {"ranges": {}}],
)
def test_predict_rejects_corrupt_run(run_predict, tmp_path, invalid_details):
    run_directory = shutil.copytree(FROZEN_RUN, tmp_path / "run")
    run_path = run_directory / "run.json"
    document = json.loads(run_path.read_text())
    document["details"] |= invalid_details
    run_path.write_text(json.dumps(document))
    status, _, stderr = run_predict("petco2_mmhg\n36\n", "--model", run_directory)
    assert status == 2
    assert "run.json: corrupt 'details'" in stderr
