import re

import numpy as np
import pandas as pd
import pytest

import capnoguard
from capnoguard.codegen import load
from capnoguard.errors import CheckFailed, InputError
from capnoguard.models.advisory.datasets import write_simulated_table
from capnoguard.models.paco2 import cohort
from capnoguard.models.paco2.export import build_device_model
from capnoguard.models.paco2.formula import Formula
from capnoguard.models.paco2.prediction import predict
from capnoguard.models.paco2.training import train

RANGES = {"petco2_mmhg": (10, 70), "intercept_time_s": (0.1, 2)}


@pytest.fixture(scope="module")
def dataset_path(tmp_path_factory):
    return cohort.simulate(tmp_path_factory.mktemp("dataset"), patients=115)


@pytest.fixture(scope="module")
def result(dataset_path, tmp_path_factory):
    return train(dataset_path.parent, tmp_path_factory.mktemp("run"), repeats=2)


def write_petco2_dataset(path, petco2_mmhg, paco2_mmhg):
    columns = {
        "patient": np.arange(1, len(petco2_mmhg) + 1),
        "petco2_mmhg": petco2_mmhg,
        "paco2_mmhg": paco2_mmhg,
    }
    return write_simulated_table(path, path.name, columns)


def test_summary_has_formula_and_statistics(result):
    for fragment in ("PaCO2 = ", "F = ", "Over 2 splits"):
        assert fragment in str(result)


def test_report_describes_patients(tmp_path):
    table = pd.DataFrame(cohort.generate_cohort(0, 60, breaths_per_patient=2, noise_sd_mmhg=0))
    table = table[table["petco2_mmhg"].between(20, 45)]
    table["Age"] = np.where(table["patient"] == 1, "90+", "64,5")
    table["Sex"] = "F"
    table.to_csv(tmp_path / "breaths.csv", index=False)
    report = capnoguard.evaluate(tmp_path / "breaths.csv", tmp_path / "out").report.read_text()
    assert re.search(r"Age, years</th><td[^>]*>64\.5 \(0\.0\)", report)
    assert re.search(rf"Sex: f</th><td[^>]*>{table['patient'].nunique()} \(100%\)", report)


def test_run_is_marked_simulated(result):
    assert result.run.simulated
    assert str(result).startswith("SIMULATED")
    assert "SIMULATED" in result.report.read_text()
    assert load(result.run.folder / "paco2.json").constants["SIMULATED"] == 1


def test_split_is_by_patient(result):
    predictions = pd.read_csv(result.run.folder / "predictions.csv")
    training_ids = set(predictions["patient"][predictions["group"] == "construction"])
    test_ids = set(predictions["patient"][predictions["group"] == "test"])
    assert training_ids.isdisjoint(test_ids)
    assert 0.25 < len(test_ids) / len(training_ids | test_ids) < 0.32


def test_device_model_matches_predict(result, dataset_path):
    estimates = predict(dataset_path, result.run)
    model = load(result.run.folder / "paco2.json")
    rows = np.column_stack([estimates.table[feature.name] for feature in model.features])
    assert np.nanmax(np.abs(model.predict(rows) - estimates.columns["paco2_mmhg"])) <= 0.01


@pytest.mark.slow
def test_train_replaces_formula_with_unsupported_operator(tmp_path):
    petco2_mmhg = cohort.generate_cohort(0, 60, breaths_per_patient=1)["petco2_mmhg"]
    paco2_mmhg = petco2_mmhg + 6 + 3 * np.sin(petco2_mmhg)
    path = write_petco2_dataset(tmp_path / "sine.csv", petco2_mmhg, paco2_mmhg)
    result = train(path, tmp_path / "run")
    assert "operator 'sin'" in str(result)
    for _, chromosome in Formula.from_json(result.run.details["formula"]).terms:
        assert "sin" not in chromosome


@pytest.mark.parametrize(
    "genes", ["intercept_time_s /", "intercept_time_s log *", "sqrt", "10 / exp", "5 cos *"]
)
def test_supported_operator_is_exported(genes):
    formula = Formula(terms=((0.1, ("petco2_mmhg", *genes.split())),), constant=20)
    measures = {"petco2_mmhg": np.array([20, 41.5]), "intercept_time_s": np.array([0.25, 1.3])}
    rows = np.column_stack([measures[name] for name in formula.measure_names])
    device_estimates = build_device_model(formula, RANGES).predict(rows)
    assert device_estimates == pytest.approx(formula(measures), abs=0.01)


@pytest.mark.parametrize(
    ("petco2_mmhg", "paco2_mmhg", "error_pattern"),
    [
        ([19, *range(30, 39)], range(40, 50), "9 usable patients; at least 20.*excluded 1 breaths"),
        ([35] * 20, range(40, 60), r"\(petco2_mmhg\) is constant"),
        ([35] * 19 + [68], [40] * 19 + [9.8], r"line 21.*9\.8.*kPa"),
        (range(25, 45), [50] * 20, "paco2_mmhg is 50 in every"),
    ],
)
def test_train_rejects_insufficient_data(tmp_path, petco2_mmhg, paco2_mmhg, error_pattern):
    path = write_petco2_dataset(tmp_path / "breaths.csv", petco2_mmhg, paco2_mmhg)
    with pytest.raises(InputError, match=error_pattern):
        train(path, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_train_rejects_model_over_flash_budget(tmp_path):
    path = cohort.simulate(tmp_path / "breaths.csv", patients=30)
    with pytest.raises(CheckFailed, match=r"flash.*\b10\b"):
        train(path, tmp_path / "run", max_flash=10)
    assert not (tmp_path / "run").exists()
