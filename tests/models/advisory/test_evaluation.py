"""`evaluate` and the acceptance test. benchmarks/advisory_acceptance.py has the full-size check."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config

import capnoguard
from capnoguard.runs import ADVISOR_KINDS

FROZEN = Path(__file__).parents[2] / "frozen"
PATIENT_COUNTS = {"paco2": 120, "blood-gas": 50, "hypoxemia": 1000}
OUTCOME_COLUMNS = {
    "paco2": ["measured_paco2_mmhg"],
    "blood-gas": ["ph", "pco2_mmhg"],
    "hypoxemia": ["hypoxemia"],
}


def simulate_table(kind, path, seed=0):
    return pd.read_csv(capnoguard.simulate(kind, path, seed=seed, patients=PATIENT_COUNTS[kind]))


def read_table_row(report, label):
    """Return the cells of the first table row in the HTML `report` whose header is `label`."""
    row = next(line for line in report.splitlines() if f'"row">{label}</th>' in line)
    return re.findall(r"<td[^>]*>(.*?)</td>", row)


@pytest.fixture(scope="module")
def paco2_run(tmp_path_factory):
    """A run, with its training data beside it in training.csv."""
    directory = tmp_path_factory.mktemp("paco2")
    simulate_table("paco2", directory / "training.csv")
    return capnoguard.train("paco2", directory / "training.csv", directory / "run").run.folder


@pytest.mark.slow
@pytest.mark.parametrize("kind", ADVISOR_KINDS)
def test_shuffled_outcomes_fail_and_need_demo(command, tmp_path, kind):
    table = simulate_table(kind, tmp_path / "simulated.csv").drop(columns="simulated")
    if kind == "paco2":
        table = table.drop_duplicates("patient")
    columns = OUTCOME_COLUMNS[kind]
    table[columns] = np.random.default_rng(0).permutation(table[columns])
    table.to_csv("shuffled.csv", index=False)
    with parallel_config("sequential"):
        status, stdout, _ = command("train", kind, "shuffled.csv", "--out", "run", "--repeats", 1)
    assert status == 1
    assert "Acceptance test failed: not shown to be better than chance" in stdout
    with pytest.raises(capnoguard.InputError, match=r"failed.*--demo"):
        capnoguard.write_package("package", "pico", models=["run"])


@pytest.mark.parametrize("kind", ADVISOR_KINDS)
def test_evaluate_applies_bundled_model_as_predict_does(command, tmp_path, kind):
    # The dataset's directory has the name of its kind, which must not confuse the parser.
    capnoguard.simulate(kind, kind, patients=PATIENT_COUNTS[kind])
    status, stdout, _ = command("evaluate", kind, kind, "--out", "out", "--against", "published")
    assert status == 0
    assert stdout.startswith("SIMULATED")
    document = json.loads(Path("out/evaluation.json").read_text())
    assert (document["kind"], document["against"]["passed"]) == (kind, True)

    evaluated = pd.read_csv("out/predictions.csv")
    if kind == "blood-gas":
        evaluated = evaluated[evaluated["withheld"].isna()]
    evaluated_name, predicted_name = {
        "paco2": ("evaluated_mmhg", "paco2_mmhg"),
        "blood-gas": ("dead_space_ph", "estimated_ph"),
        "hypoxemia": ("evaluated", "probability"),
    }[kind]
    predicted = pd.Series(capnoguard.predict(kind, kind).columns[predicted_name]).dropna()
    assert list(evaluated[evaluated_name].dropna()) == pytest.approx(list(predicted), abs=1e-3)


@pytest.mark.parametrize("kind", ["paco2", "hypoxemia"])
def test_worse_stored_run_fails_only_with_against(tmp_path, kind):
    path = tmp_path / "data.csv"
    table = simulate_table(kind, path)
    if kind == "paco2":  # remove the noise, so that the published formula is exact
        table["measured_paco2_mmhg"] = (
            0.65 * table["petco2_mmhg"] - 2.75 * table["intercept_time_s"] + 16.4
        )
        table.to_csv(path, index=False)
    run = FROZEN / f"{kind}-run-v1"
    assert "failed: worse than the published" in str(
        capnoguard.evaluate(path, tmp_path / "out", model=run)
    )
    with pytest.raises(capnoguard.GateFailed, match="worse than the published"):
        capnoguard.evaluate(path, tmp_path / "out", model=run, against="published")


def test_training_patients_are_excluded_from_acceptance_test(paco2_run, tmp_path):
    training_path = paco2_run.parent / "training.csv"
    result = capnoguard.evaluate(
        training_path, tmp_path / "a", model=paco2_run, against="published"
    )
    assert "result stored in the run" in str(result)

    training_count = len(capnoguard.load_run(paco2_run).details["patient_digests"])
    pd.read_csv(training_path)[::-1].to_csv(tmp_path / "reversed.csv", index=False)
    result = capnoguard.evaluate(tmp_path / "reversed.csv", tmp_path / "b", model=paco2_run)
    assert f"trained on {training_count} of these patients" in str(result)
    patient_count = read_table_row(result.report.read_text(), "chance")[1]
    assert int(patient_count) <= PATIENT_COUNTS["paco2"] - training_count


def test_train_against_run_compares_on_new_patients(paco2_run, tmp_path):
    simulate_table("paco2", tmp_path / "new.csv", seed=1)  # the same IDs, for other patients
    result = capnoguard.train("paco2", tmp_path / "new.csv", tmp_path / "run", against=paco2_run)
    against_chance, _, against_run = result.run.details["against"]["comparisons"]
    assert against_run["baseline"] == f"the run {paco2_run}"
    assert against_run["patients"] >= against_chance["patients"] - 2


def test_blood_gas_report_has_the_papers_analyses(tmp_path):
    # EtCO2 is constant, so each estimate repeats the previous pH.
    rows = ["patient,time_h,ph,pco2_mmhg,etco2_mmhg,sample_type"]
    for patient, sample_type, ph_values in (
        ("a", "arterial", (7.4, 7.4, 7.4, 7.4)),
        ("b", "capillary", (7.4, 7.2, 7.2, 7.2)),
    ):
        for time_h, ph in enumerate(ph_values):
            rows.append(f"{patient},{time_h},{ph},40,35,{sample_type}")
    (tmp_path / "gases.csv").write_text("\n".join(rows))
    result = capnoguard.evaluate(tmp_path, tmp_path / "out")
    assert result.figures.mean_errors["last_gas"] == pytest.approx((0.2 / 6, 0))
    report = result.report.read_text()
    assert read_table_row(report, "Below 7.30") == ["2", "1", "0", "0.67"]
    assert read_table_row(report, "From the previous gas")[:3] == ["6", "0.150", "83%"]
    assert read_table_row(report, "From the first gas")[:3] == ["6", "0.200", "50%"]
    assert read_table_row(report, "Arterial")[:2] == ["3", "0.000"]
    assert read_table_row(report, "Capillary")[:2] == ["3", "0.180"]


@pytest.mark.parametrize(
    ("arguments", "error_pattern"),
    [
        (["data.csv"], "model kind is unknown"),
        (["paco2", "data.csv", "data.csv"], "takes one dataset, got 2"),
        (["paco2", "data.csv"], "lacks intercept_time_s"),
        (["paco2", "data.csv", "--against", "timer"], "timer: not a run"),
        (["paco2", "data.csv", "--model", FROZEN / "hypoxemia-run-v1"], "expected kind paco2"),
        (["data.csv", "--model", FROZEN / "paco2-run-v1"], "estimate for 1 of 1 usable"),
    ],
)
def test_evaluate_rejects_invalid_arguments(command, arguments, error_pattern):
    Path("data.csv").write_text("patient,paco2_mmhg,petco2_mmhg\na,40,36\n")
    status, _, stderr = command("evaluate", *arguments, "--out", "out")
    assert status == 2
    assert re.search(error_pattern, stderr)
    assert not Path("out").exists()
