import json
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from capnoguard.cli import main
from capnoguard.data.patients import Dose, PatientDetails
from capnoguard.errors import InputError
from capnoguard.models.apnea import events
from capnoguard.models.apnea.validation import evaluate
from tests.models.apnea.builders import build_patient, build_patient_with_apneas

pytestmark = pytest.mark.usefixtures("disable_plots")

FROZEN = Path(__file__).parents[2] / "frozen"
FROZEN_RUN = FROZEN / "apnea-run-v1"
FROZEN_EVALUATION = FROZEN / "apnea-evaluation-v1"  # also contains the dataset
DETAILS = PatientDetails(age_years=70, sleep_apnea=False)


def test_evaluate_reproduces_frozen_evaluation(tmp_path, capsys):
    arguments = ["evaluate", FROZEN_EVALUATION, "--model", FROZEN_RUN, "--out", tmp_path]
    assert main([str(argument) for argument in arguments]) == 0
    assert "trained on simulated data" in capsys.readouterr().out

    # The frozen file predates the 25 s limit on the delay.
    frozen_rows = pd.read_csv(FROZEN_EVALUATION / "predictions.csv")
    assert frozen_rows.delay_s.max() > 25
    expected_rows = frozen_rows.assign(delay_s=frozen_rows.delay_s.clip(upper=25))
    assert pd.read_csv(tmp_path / "predictions.csv").equals(expected_rows)

    actual = json.loads((tmp_path / "evaluation.json").read_text())
    expected = json.loads((FROZEN_EVALUATION / "evaluation.json").read_text())
    assert actual.keys() >= expected.keys()
    assert actual["data_digest"] == expected["data_digest"]
    assert actual["patients_seen_in_training"] == 0
    for name, expected_metrics in expected["models"].items():
        for key in ("digest", "auroc", "brier"):
            assert actual["models"][name][key] == expected_metrics[key]


def test_evaluate_detects_renamed_training_patient(real_data, write_dataset, tmp_path):
    cohort = events.read_cohort(real_data / "sedation")
    dataset = write_dataset([replace(cohort.patients[1], id="renamed")])
    assert "trained on 1 of these patients" in str(evaluate(dataset, tmp_path))


@pytest.mark.parametrize("duration_s", [20, 40])
def test_evaluate_single_apnea_has_no_auroc(write_dataset, tmp_path, duration_s):
    result = evaluate(write_dataset([build_patient_with_apneas([duration_s])]), tmp_path)
    assert result.figures.models["capnogram"].auroc.value is None
    assert "n/a" in str(result)
    assert "too few patients" in str(result)
    assert "The full model was not evaluated" in str(result)
    assert len(pd.read_csv(tmp_path / "predictions.csv")) == 1


@pytest.mark.parametrize(("dose_time_s", "has_full_model"), [(60, True), (61, False)])
def test_full_model_requires_dose_by_onset(write_dataset, tmp_path, dose_time_s, has_full_model):
    doses = [Dose(dose_time_s, {"midazolam_mg": 1})]
    patient = build_patient_with_apneas([40], doses=doses, details=DETAILS)  # onset at 60 s
    result = evaluate(write_dataset([patient]), tmp_path)
    assert ("full" in result.figures.models) == has_full_model


def test_report_has_curves_when_one_model_has_single_outcome(write_dataset, tmp_path):
    doses = [Dose(0, {"midazolam_mg": 1, "fentanyl_ug": 25})]
    with_details = build_patient_with_apneas([20], "a", doses=doses, details=DETAILS)
    without_details = build_patient_with_apneas([40], "b")
    evaluate(write_dataset([with_details, without_details]), tmp_path)
    assert "smart, capnogram" in (tmp_path / "report.html").read_text()


def test_evaluate_rejects_dataset_with_only_censored_apnea(write_dataset, tmp_path):
    dataset = write_dataset([build_patient([("normal", 50), ("apnea", 25)])])
    with pytest.raises(InputError, match=f"{dataset.name}: no apnea to score"):
        evaluate(dataset, tmp_path)


def test_evaluate_rejects_too_many_apneas(tmp_path, monkeypatch):
    monkeypatch.setattr(events, "MAX_EVENTS", 5)
    with pytest.raises(InputError, match="limit is 5 "):
        evaluate(FROZEN_EVALUATION, tmp_path)


def test_evaluate_rejects_run_as_output_directory(tmp_path):
    run = shutil.copytree(FROZEN_RUN, tmp_path / "run")
    with pytest.raises(InputError, match=r"--out .*run\.json"):
        evaluate(FROZEN_EVALUATION, run, model=run)


@pytest.mark.parametrize(
    ("file_name", "old", "new", "message"),
    [
        ("run.json", '"version": 1', '"version": 2', "newer than this release"),
        ("run.json", '"trained_on"', '"trained"', "trained_on"),
        ("run.json", '"simulated": true', '"simulated": "no"', "bool.*simulated"),
        ("run.json", '"apnea_full"', '"../apnea_full"', "models"),
        ("run.json", '"apnea_capnogram"', '"apnea_full"', "apnea_capnogram"),
        ("apnea_full.json", "30000", "45000", "DELAYS_MS"),
        ("apnea_full.json", '"SIMULATED"', '"AGE_YEARS"', "AGE_YEARS"),
    ],
)
def test_evaluate_rejects_invalid_run(tmp_path, file_name, old, new, message):
    run = shutil.copytree(FROZEN_RUN, tmp_path / "run")
    path = run / file_name
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"{file_name}.*{message}"):
        evaluate(FROZEN_EVALUATION, tmp_path / "out", model=run)
