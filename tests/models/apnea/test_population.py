"""The drugs and ages that a trained model supports."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from capnoguard.codegen import load
from capnoguard.data.patients import Dose
from capnoguard.errors import InputError
from capnoguard.models.apnea.events import FEATURE_NAMES, read_cohort, write_features
from capnoguard.models.apnea.validation import evaluate
from capnoguard.rig.hil_report import run_scenarios
from tests.models.apnea.builders import train_device_models

pytestmark = pytest.mark.usefixtures("disable_plots")

PROPOFOL_DOSE = Dose(-60, {"propofol_mg": 40})


def add_propofol(patients, count):
    """Return `patients`, with an additional dose of propofol for the first `count`."""
    dosed = [
        replace(patient, doses=[PROPOFOL_DOSE, *patient.doses]) for patient in patients[:count]
    ]
    return dosed + patients[count:]


def replace_age(patient, age_years):
    return replace(patient, details=replace(patient.details, age_years=age_years))


@pytest.fixture(scope="module")
def propofol_dataset(write_dataset, ward_patients):
    return write_dataset(add_propofol(ward_patients, count=20))


def test_bundled_full_model_skips_unsupported_drug(propofol_dataset, tmp_path):
    events = write_features(propofol_dataset, tmp_path / "rows.csv")
    table = pd.read_csv(tmp_path / "rows.csv")
    assert list(table) == ["patient", "start_s", "duration_s", *FEATURE_NAMES]
    assert set(table.propofol_mg) == {0, 40}
    metrics = evaluate(propofol_dataset, tmp_path / "evaluation").figures.models
    assert metrics["full"].apneas == (table.propofol_mg == 0).sum()
    assert metrics["capnogram"].apneas == len(events)


@pytest.mark.slow
def test_train_adds_common_drug(propofol_dataset, tmp_path):
    result = train_device_models(propofol_dataset, tmp_path)
    assert result.figures.models["full"].apneas == len(read_cohort(propofol_dataset).events)
    full_model = load(tmp_path / "apnea_full.json")
    assert full_model.features[-1].name == "propofol_mg"
    assert full_model.constants["DRUGS"][-1] == "propofol_mg"


@pytest.mark.slow
def test_train_omits_rare_drug(write_dataset, ward_patients, tmp_path):
    dataset = write_dataset(add_propofol(ward_patients, count=3))
    result = train_device_models(dataset, tmp_path)
    assert result.figures.models["full"].apneas < len(read_cohort(dataset).events)
    assert "propofol_mg" not in load(tmp_path / "apnea_full.json").constants["DRUGS"]


@pytest.mark.slow
def test_scenario_with_unsupported_drugs_is_skipped(write_dataset, ward_patients, tmp_path):
    dataset = write_dataset([replace(patient, doses=[PROPOFOL_DOSE]) for patient in ward_patients])
    run = train_device_models(dataset, tmp_path / "run").run
    hil_results = run_scenarios(["full_model"], out=tmp_path / "hil", models=str(run.folder))
    assert "midazolam and fentanyl" in hil_results.outcomes["full_model"].skipped


@pytest.mark.slow
def test_run_scores_only_trained_age_range(write_dataset, ward_patients, ward_dataset, tmp_path):
    ages_years = np.random.default_rng(0).integers(3, 15, len(ward_patients))
    children_dataset = write_dataset(list(map(replace_age, ward_patients, ages_years)))
    with pytest.raises(InputError, match="AGE_YEARS"):
        evaluate(children_dataset, tmp_path / "evaluation")
    train_device_models(children_dataset, tmp_path / "run")
    assert load(tmp_path / "run/apnea_capnogram.json").constants["AGE_YEARS"] == (3, 17)
    with pytest.raises(InputError, match="AGE_YEARS"):
        evaluate(ward_dataset, tmp_path / "evaluation", model=tmp_path / "run")


@pytest.mark.slow
def test_children_without_doses_extend_only_capnogram_model(write_dataset, ward_patients, tmp_path):
    children = [replace(replace_age(patient, 6), doses=None) for patient in ward_patients[:15]]
    train_device_models(write_dataset(children + ward_patients[15:]), tmp_path)
    assert load(tmp_path / "apnea_capnogram.json").constants["AGE_YEARS"] == (6, 120)
    assert load(tmp_path / "apnea_full.json").constants["AGE_YEARS"] == (18, 120)
