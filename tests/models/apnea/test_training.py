from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from capnoguard.codegen import load
from capnoguard.data.patients import PatientDetails
from capnoguard.errors import CheckFailed, InputError
from capnoguard.models.apnea import paper
from capnoguard.models.apnea.cohort import simulate_patients
from capnoguard.models.apnea.events import read_cohort
from capnoguard.models.apnea.training import train
from capnoguard.runs import load_bundled_run, load_run
from tests.models.apnea.builders import build_patient_with_apneas, train_device_models

OPTIONS = {"seed": 4, "warning_s": 8}


@pytest.fixture(scope="module")
def patients():
    return simulate_patients(30, seed=1)


@pytest.fixture(scope="module")
def dataset(write_dataset, patients):
    """Return a dataset whose patient IDs start with "=", like spreadsheet formulas."""
    return write_dataset([replace(patient, id=f"={patient.id}") for patient in patients])


@pytest.fixture(scope="module")
def result(dataset, tmp_path_factory):
    return train(dataset, tmp_path_factory.mktemp("run"), repeats=1, **OPTIONS)


def read_output_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("[!.]*")}


def compute_reference_metrics(rows):
    """Return the AUROC, mean warning and nuisance of rows from predictions.csv."""
    is_prolonged = rows.duration_s >= 30
    auroc = roc_auc_score(is_prolonged, rows.probability)
    warning_s = 30 - rows.delay_s[is_prolonged].mean()
    nuisance = (rows.duration_s >= rows.delay_s)[~is_prolonged].mean()
    return auroc, warning_s, nuisance


def assert_metrics_match_predictions_csv(result, repeats):
    table = pd.read_csv(result.run.folder / "predictions.csv")
    assert ",".join(table) == "model,repeat,fold,patient,start_s,duration_s,probability,delay_s"
    assert table.patient.str.startswith("'=").all()
    stored_metrics = result.run.details["cross_validated"]
    assert list(stored_metrics) == ["full", "capnogram", *paper.MODELS]
    for model_name, stored in stored_metrics.items():
        by_repeat = []
        for repeat in range(repeats):
            rows = table[(table["model"] == model_name) & (table["repeat"] == repeat)]
            assert len(rows[["patient", "fold"]].drop_duplicates()) == stored["patients"]
            by_repeat.append(compute_reference_metrics(rows))
        expected = [stored[key]["value"] for key in ("auroc", "warning_s", "nuisance")]
        assert np.mean(by_repeat, axis=0) == pytest.approx(expected, abs=6e-4)
    assert stored_metrics["full"]["warning_s"]["value"] == pytest.approx(8, abs=1)


def test_stored_metrics_match_predictions_csv(result):
    assert_metrics_match_predictions_csv(result, repeats=1)


def test_train_marks_simulated_data_in_every_output(result):
    assert result.run.simulated
    assert load(result.run.folder / "apnea_full.json").constants["SIMULATED"] == 1
    assert "data is simulated" in str(result)
    assert "data is simulated" in result.report.read_text()


@pytest.mark.slow
def test_parallel_repeats_match_sequential_repeats(dataset, tmp_path):
    sequential = train(dataset, tmp_path / "sequential", repeats=2, **OPTIONS)
    assert_metrics_match_predictions_csv(sequential, repeats=2)
    with joblib.parallel_config(backend="loky"):
        train(dataset, tmp_path / "parallel", repeats=2, **OPTIONS)
    assert read_output_files(tmp_path / "parallel") == read_output_files(tmp_path / "sequential")


@pytest.mark.slow
def test_train_on_states_only_gives_usable_capnogram_model(
    command, write_dataset, patients, tmp_path, disable_plots
):
    # Start from an export of both models, to check that the old full model is removed.
    assert command("export", load_bundled_run("apnea").folder, "--out", "run")[0] == 0
    states_only = [replace(patient, doses=None, details=PatientDetails()) for patient in patients]
    result = train(write_dataset(states_only, simulated=False), "run", repeats=1)
    assert "The full model was not fitted" in str(result)
    assert load_run("run").models == ("apnea_capnogram",)
    expected_files = {f"apnea_capnogram.{suffix}" for suffix in ("py", "c", "h", "json")}
    assert {path.name for path in (tmp_path / "run").glob("apnea_*")} == expected_files

    assert command("simulate", "sedation", "--out", "co2.csv")[0] == 0
    status, events, _ = command("replay", "co2.csv", "--model", "run", "--json")
    assert status == 0
    assert '"prediction"' in events
    assert "model_fault" not in events


@pytest.mark.slow
def test_flash_budget_selects_smaller_forest(dataset, result, tmp_path, disable_plots):
    budget_bytes = load(result.run.folder / "apnea_full.json").cost().flash_bytes - 800
    train_device_models(dataset, tmp_path, seed=4, max_flash=budget_bytes)
    flash_bytes = load(tmp_path / "apnea_full.json").cost().flash_bytes
    assert budget_bytes / 2 < flash_bytes <= budget_bytes


def test_train_rejects_unreachable_ram_budget(dataset, tmp_path):
    with pytest.raises(CheckFailed, match=r"budget of 100 \(--max-ram\)"):
        train(dataset, tmp_path, max_ram=100)


@pytest.mark.parametrize(
    ("durations_by_patient_s", "message"),
    [
        ([[]] * 20, "too few patients .* found 0,"),
        ([[20, 40]] * 9, "too few patients .* found 9,"),
        ([[20, 29]] * 20, "none of the 40 apneas is prolonged"),
        ([[30]] * 20, "none of the 20 apneas is short"),
        ([[20]] * 20 + [[40]] * 9, "too few prolonged .* found 9,"),
        ([[20]] * 20 + [[40] * 12], "too few patients with a prolonged .* found 1,"),
    ],
)
def test_train_rejects_insufficient_data(write_dataset, tmp_path, durations_by_patient_s, message):
    patients = [
        build_patient_with_apneas(durations_s, f"p{index}")
        for index, durations_s in enumerate(durations_by_patient_s)
    ]
    with pytest.raises(InputError, match=message):
        train(write_dataset(patients), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"warning_s": 15.5}, r"--warning-s .* 15\.5"),
        ({"warning_s": np.nan}, "--warning-s .* nan"),
        ({"repeats": 0}, "--repeats .* 0$"),
        ({"repeats": 101}, "--repeats .* 101"),
        ({"seed": -1}, "--seed .* -1"),
        ({"against": "nowhere"}, "nowhere.*not a run"),
        ({"abstention": 0.2}, "--abstention .*train apnea"),
    ],
)
def test_train_rejects_invalid_option(dataset, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train(dataset, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_train_reports_each_site(write_dataset, dataset, tmp_path, disable_plots):
    other_patients = simulate_patients(15, seed=14)
    # Use the same patient IDs as `dataset`.
    other_patients = [replace(patient, id=f"={patient.id}") for patient in other_patients]
    sites = [dataset, write_dataset(other_patients, simulated=False)]
    result = train_device_models(sites, tmp_path)
    patient_counts = [read_cohort(site).events.patient_count for site in sites]
    assert [metrics.patients for metrics in result.figures.sites.values()] == patient_counts
    assert result.figures.models["full"].patients == sum(patient_counts)
    assert result.run.simulated


def test_train_rejects_patient_in_two_datasets(write_dataset, dataset, patients, tmp_path):
    copies = [replace(patient, id=f"copy {patient.id}") for patient in patients[:5]]
    with pytest.raises(InputError, match=r"=s0000\d and .*/copy s0000\d have identical states"):
        train([dataset, write_dataset(copies)], tmp_path)
