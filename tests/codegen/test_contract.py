"""With default options, generated code matches the library wherever its two precisions agree."""

import ctypes
import json
import subprocess
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from lightgbm import LGBMClassifier
from sklearn import ensemble, linear_model, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, PolynomialFeatures, StandardScaler

from capnoguard.codegen import convert, load
from capnoguard.errors import CheckFailed, InputError
from tests.codegen import samples
from tests.codegen.samples import fit_estimator, predict_reference

FAMILIES = {
    "forest": samples.make_small_forest,
    "scaled forest": lambda: make_pipeline(MinMaxScaler(), ensemble.RandomForestClassifier(8)),
    "scaled xgboost": samples.FAMILIES["scaled xgboost"],
    "histogram regressor": samples.FAMILIES["histogram regressor"],
    "lightgbm": lambda: LGBMClassifier(n_estimators=8, num_leaves=8, n_jobs=1, verbose=-1),
    "calibrated forest": samples.FAMILIES["calibrated forest"],
    "logistic": samples.make_logistic,
    "imputed ridge": lambda: make_pipeline(SimpleImputer(), StandardScaler(), linear_model.Ridge()),
    "soft voting": samples.FAMILIES["soft voting"],
}
REJECTS_NAN = ("logistic", "soft voting")
CASES = [f"{family}, {dtype}" for family in FAMILIES for dtype in ("float32", "float64")]
FAST_CASES = ["scaled xgboost, float32", "histogram regressor, float64", "logistic, float64"]
HAS_CATEGORICAL_TREES = hasattr(tree.DecisionTreeClassifier(), "categorical_features")


def generate_frame(rng, row_count):
    """Return unrounded rows. `rescaled` is discrete, but on no decimal grid."""
    return pd.DataFrame(
        {
            "age": rng.normal(60, 15, row_count),
            "etco2": rng.normal(38, 3, row_count),
            "offset": rng.normal(0, 2, row_count),
            "rescaled": (rng.integers(0, 300, row_count) - 141.3) / 997,
            "continuous": rng.lognormal(0, 1, row_count),
        }
    )


def generate_training_data(seed, dtype):
    rng = np.random.default_rng(seed)
    frame = generate_frame(rng, 250).round({"age": 0, "etco2": 1, "offset": 1})
    target = ((frame - frame.mean()) / frame.std()).sum(axis=1) + rng.normal(size=len(frame))
    return frame.astype(dtype), target.to_numpy()


def generate_inputs(seed, training_frame, accepts_nan):
    """Return float64 rows with finer, distant and missing values, and with threshold ties.

    Every threshold is a training value or the midpoint of two, so the ties do not depend on what
    the export found.
    """
    rng = np.random.default_rng(seed + 1)
    frame = generate_frame(rng, 1500)
    for name in frame:
        values = np.unique(training_frame[name]).astype(float)
        indices = rng.integers(0, len(values), len(frame))
        neighbors = np.minimum(indices + rng.integers(0, 3, len(frame)), len(values) - 1)
        ties = (values[indices] + values[neighbors]) / 2
        directions = rng.choice([-np.inf, np.inf], len(frame))
        choices = [
            frame[name],
            ties,
            np.nextafter(ties, directions),
            np.float32(ties),
            np.nextafter(np.float32(ties), np.float32(directions)),
            frame[name] * rng.uniform(-40, 40, len(frame)),
            np.nan if accepts_nan else frame[name],
        ]
        probabilities = [0.4, 0.15, 0.1, 0.1, 0.1, 0.08, 0.07]
        frame[name] = np.choose(rng.choice(len(choices), len(frame), p=probabilities), choices)
    return frame


@pytest.fixture
def export(command):
    """Return a function that exports an estimator with the command, as `out/m.*`."""

    def run(estimator, frame, *options):
        joblib.dump(estimator, "m.joblib")
        frame.to_csv("rows.csv", index=False)
        status, _, errors = command(
            "export", "m.joblib", "--data", "rows.csv", "--out", "out", *options
        )
        return status, errors

    return run


def predict_in_python(rows):
    """Return the results of `predict`, and of `score` after `encode`."""
    module = {}
    exec(Path("out/m.py").read_text(), module)
    predictions = [module["predict"](row) for row in rows]
    scores = [module["score"](module["encode"](row)) for row in rows]
    return np.array(predictions), np.array(scores) / module["OUTPUT_SCALE"]


def predict_in_c(compiler, rows):
    subprocess.run([compiler, "-shared", "-fPIC", "out/m.c", "-o", "m.so"], check=True)
    predict = ctypes.CDLL(Path("m.so").resolve()).m_predict
    predict.restype = ctypes.c_float
    return np.array([predict((ctypes.c_float * len(row))(*row)) for row in rows])


@pytest.mark.parametrize("case", samples.mark_slow_except(CASES, FAST_CASES))
def test_default_export_matches_library(export, tool, case):
    family, dtype = case.split(", ")
    seed = CASES.index(case)
    frame, target = generate_training_data(seed, dtype)
    estimator = fit_estimator(FAMILIES[family](), frame, target, seed)
    status, errors = export(estimator, frame)
    assert status == 0, errors
    error_bound = load("out/m.json").error_bound

    inputs = generate_inputs(seed, frame, family not in REJECTS_NAN)
    single = predict_reference(estimator, inputs.astype("float32"))
    double = predict_reference(estimator, inputs)
    is_covered = np.abs(single - double) <= 1e-6 * np.maximum(1, np.abs(double))
    training_predictions = predict_reference(estimator, frame)
    other_frame = pd.read_csv("rows.csv").astype("float32" if dtype == "float64" else "float64")
    if np.abs(predict_reference(estimator, other_frame) - training_predictions).max() > error_bound:
        is_covered &= ~find_rows_near_training_precision(inputs, frame)
    assert is_covered.sum() > 200

    rows = [*inputs[is_covered].to_numpy().tolist(), *frame.to_numpy().tolist()]
    expected = np.append(double[is_covered], training_predictions)
    for actual in *predict_in_python(rows), predict_in_c(tool("gcc"), rows):
        assert np.abs(actual - expected).max() <= error_bound


def find_rows_near_training_precision(inputs, frame):
    """Find the rows with a value that float32 cannot tell from a training value or its grid."""
    is_near = np.zeros(len(inputs), bool)
    for name in frame.select_dtypes("float64"):
        known_values = np.append(frame[name], inputs[name].round(0 if name == "age" else 1))
        is_same_float32 = np.isin(np.float32(inputs[name]), np.float32(known_values))
        is_near |= is_same_float32 & ~inputs[name].isin(known_values).to_numpy()
    return is_near


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_uncertain_precision_requires_dtype(export, dtype):
    frame, target = generate_training_data(0, dtype)
    estimator = fit_estimator(FAMILIES["scaled xgboost"](), frame, target)
    # Without most of the training values, the thresholds do not show the precision.
    status, errors = export(estimator, frame[:40])
    assert status == 2
    assert "--dtype float32 or --dtype float64" in errors
    assert not Path("out").exists()
    assert export(estimator, frame[:40], "--dtype", dtype)[0] == 0
    expected = predict_reference(estimator, frame[:40])
    assert load("out/m.json").predict(frame[:40]) == pytest.approx(expected, abs=5e-4)


def test_convert_infers_float32_from_upcast_rows():
    frame, target = generate_training_data(1, "float32")
    estimator = fit_estimator(FAMILIES["scaled xgboost"](), frame, target)
    assert convert(estimator, frame.astype(float)).digest == convert(estimator, frame).digest
    assert convert(estimator, frame, dtype="float64").digest != convert(estimator, frame).digest
    with pytest.raises(InputError, match=r"dtype must be .*'float16'"):
        convert(estimator, frame, dtype="float16")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_decimal_categories_show_precision(export, dtype):
    frame = pd.DataFrame({"dose": [0.1, 0.2, 0.7] * 20}, dtype=dtype)
    estimator = make_pipeline(OneHotEncoder(handle_unknown="ignore"), linear_model.Ridge())
    estimator.fit(frame, np.arange(60) % 3)
    assert export(estimator, frame)[0] == 0
    assert load("out/m.json").predict(frame) == pytest.approx(estimator.predict(frame), abs=1e-3)


def test_empty_string_is_imputed(export):
    frame = pd.DataFrame({"route": pd.Series(["oral", "", "iv", "iv"] * 10, dtype=object)})
    frame["dose"] = range(40)
    imputer = SimpleImputer(missing_values="", strategy="most_frequent")
    columns = make_column_transformer(
        (make_pipeline(imputer, OneHotEncoder()), ["route"]), remainder="passthrough"
    )
    estimator = make_pipeline(columns, linear_model.LogisticRegression())
    assert export(estimator.fit(frame, frame.route == "oral"), frame)[0] == 0
    predictions, _ = predict_in_python(frame.to_numpy().tolist())
    assert predictions == pytest.approx(predict_reference(estimator, frame), abs=5e-4)


def test_tree_on_integer_categorical():
    frame = samples.generate_raw_rows(0)[["code", "ph"]].astype({"code": "category"})
    target = samples.generate_raw_target(0, "number")
    estimator = tree.DecisionTreeRegressor(max_depth=6, random_state=0).fit(frame, target)
    expected = estimator.predict(frame)
    assert convert(estimator, frame).predict(frame) == pytest.approx(expected, abs=1e-3)


if HAS_CATEGORICAL_TREES:  # not a skip, which fails in CI

    @pytest.mark.parametrize("family", ["tree regressor", "shallow forest", "extra trees"])
    def test_categorical_splits(export, family):
        names = ["code", "site", "normal"]
        frame = samples.generate_raw_rows(0)[names]
        estimator = samples.FAMILIES[family]().set_params(categorical_features=names[:2])
        fit_estimator(estimator, frame, samples.generate_raw_target(0, "number"))
        assert export(estimator, frame)[0] == 0
        unseen = samples.generate_raw_rows(1, spread=1.3)[names]
        predictions, _ = predict_in_python(unseen.to_numpy().tolist())
        assert predictions == pytest.approx(predict_reference(estimator, unseen), abs=1e-3)


@pytest.mark.parametrize("family", ["deep forest", "tree", "logistic", "xgboost", "soft voting"])
@pytest.mark.parametrize("sign", samples.mark_slow_except([1, -1], []))
def test_sigmoid_calibration(family, sign):
    """From scikit-learn 1.10, the curve is steepest at the probabilities 0 and 1."""
    frame, target = generate_training_data(2, "float64")
    estimator = CalibratedClassifierCV(samples.FAMILIES[family](), cv=2, ensemble=False)
    fit_estimator(estimator, frame, target)
    estimator.calibrated_classifiers_[0].calibrators[0].a_ *= sign
    model = convert(estimator, frame)
    unseen = generate_frame(np.random.default_rng(3), 500)
    errors = np.abs(model.predict(unseen) - predict_reference(estimator, unseen))
    assert errors.max() <= min(model.error_bound, 5e-4)


def test_failed_check_names_library_version():
    frame, target = generate_training_data(0, "float64")
    estimator = fit_estimator(samples.make_small_forest(), frame, target)
    predict_proba = estimator.predict_proba
    estimator.predict_proba = lambda rows: predict_proba(rows) ** 2
    with pytest.raises(CheckFailed, match=f"library version .*sklearn {sklearn.__version__}"):
        convert(estimator, frame)


def test_product_in_trees_requires_grids(export):
    frame, target = generate_training_data(0, "float64")
    frame = frame[["age", "etco2"]]
    estimator = make_pipeline(PolynomialFeatures(), samples.make_small_forest())
    status, errors = export(fit_estimator(estimator, frame, target), frame)
    assert status == 2
    assert "--grids" in errors
    assert export(estimator, frame, "--grids")[0] == 0
    assert [feature.scale for feature in load("out/m.json").features] == [1, 10]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("__import__ 0", "invalid '__import__' step"),
        ("input = 99", "invalid 'input' step"),
        ("integer = 0 1", "invalid 'integer' step"),
        ("sum = inf", "invalid 'sum' step"),
        ("sum = 1", "digest"),
    ],
)
def test_load_rejects_invalid_float_program(tmp_path, step, cause):
    frame, target = generate_training_data(0, "float64")
    convert(fit_estimator(samples.make_logistic(), frame, target), frame).save(tmp_path)
    manifest = json.loads((tmp_path / "model.json").read_text())
    assert manifest["version"] == 3
    manifest["float_program"]["steps"][0] = step
    (tmp_path / "model.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=cause):
        load(tmp_path / "model.json")
