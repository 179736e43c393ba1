"""The `--estimator` and `--inputs` options."""

import joblib
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from capnoguard.errors import InputError
from capnoguard.models.apnea.training import train
from capnoguard.rig.hil_report import run_scenarios
from tests.models.apnea.builders import train_device_models

pytestmark = pytest.mark.usefixtures("disable_plots")


@pytest.mark.slow
def test_integer_model_matches_custom_pipeline(command, ward_dataset):
    inputs = ["age_years", "typical_apnea_s", "since_first_dose_s"]
    scale_columns = make_column_transformer((StandardScaler(), inputs[::-1]))
    pipeline = make_pipeline(scale_columns, LogisticRegression())
    joblib.dump(pipeline, "pipeline.joblib")
    options = ("--estimator", "pipeline.joblib", "--inputs", ",".join(inputs), "--repeats", 1)
    assert command("train", "apnea", ward_dataset, "--out", "run", *options)[0] == 0
    assert command("features", ward_dataset, "--out", "rows.csv")[0] == 0
    assert command("evaluate", ward_dataset, "--model", "run", "--out", "evaluation")[0] == 0

    rows = pd.read_csv("rows.csv").dropna(subset=inputs)
    pipeline.fit(rows[inputs], rows.duration_s >= 30)
    expected = pipeline.predict_proba(rows[inputs])[:, 1]
    predictions = pd.read_csv("evaluation/predictions.csv").query("model == 'full'")
    assert predictions.probability.to_numpy() == pytest.approx(expected, abs=2e-3)
    assert command("hil", "full_model", "--model", "run")[0] == 0


@pytest.mark.slow
def test_overfitting_estimator_meets_target_warning(ward_dataset, tmp_path):
    estimator = DecisionTreeClassifier(max_features=1)
    result = train_device_models(ward_dataset, tmp_path / "run", estimator=estimator)
    assert result.run.models == ("apnea_capnogram",)
    assert result.figures.models["capnogram"].warning_s.value == pytest.approx(10, abs=0.6)

    # The estimator has no random_state, so it must be given the seed.
    repeated = train_device_models(ward_dataset, tmp_path / "repeated", estimator=estimator)
    assert repeated.run.details == result.run.details

    scenarios = ["full_model", "capnostat_apnea"]
    hil_results = run_scenarios(scenarios, out=tmp_path / "hil", models=[result.run.folder])
    assert hil_results.passed
    assert hil_results.outcomes["full_model"].skipped
    assert not hil_results.outcomes["capnostat_apnea"].skipped


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": LinearRegression()}, "predict_proba, got LinearRegression"),
        ({"estimator": KNeighborsClassifier()}, "KNeighborsClassifier"),
        ({"estimator": LogisticRegression(C=-1)}, "--estimator: fit failed.*'C'"),
        ({"estimator": LogisticRegression(), "inputs": ["duration_s"]}, "--inputs.*'duration_s'"),
        ({"estimator": LogisticRegression(), "inputs": ["bmi,bmi"]}, "--inputs.*'bmi'"),
        ({"estimator": LogisticRegression(), "inputs": []}, "--inputs is empty"),
        ({"estimator": LogisticRegression(), "retune": "shipped"}, "--retune .* --estimator"),
        ({"estimator": "absent.joblib"}, "absent.joblib"),
        ({"inputs": ["bmi"]}, "--inputs requires --estimator"),
    ],
)
def test_train_rejects_invalid_estimator_options(ward_dataset, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train(ward_dataset, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
