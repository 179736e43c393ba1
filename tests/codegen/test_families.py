"""Each supported estimator matches its library on rows that were not used for the export."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn import datasets, ensemble, linear_model
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBRegressor

from capnoguard.codegen import AveragedLogits, Feature, convert, limits, lower_estimator
from capnoguard.errors import CheckFailed, InputError
from tests.codegen import samples
from tests.codegen.samples import fit_estimator, generate_rows, predict_reference

ROWS, TARGET = generate_rows(0)
UNSEEN = generate_rows(1, 1000)[0]
FAST_FAMILIES = [
    "scaled forest",
    "forest on interactions",
    "chosen columns",
    "gradient boosting",
    "xgboost",
    "calibrated svm",
    "isotonic logistic",
    "soft voting",
    "averaged logits",
    "histogram regressor",
    "ridge on interactions",
]


def measure_max_error(model, estimator, rows):
    return np.abs(model.predict(rows) - predict_reference(estimator, rows)).max()


@pytest.mark.parametrize("family", samples.mark_slow_except(samples.FAMILIES, FAST_FAMILIES))
def test_family_matches_estimator(family):
    estimator = fit_estimator(samples.FAMILIES[family](), ROWS, TARGET)
    model = convert(estimator, ROWS, grids=family == "forest on interactions", dtype="float64")
    error = measure_max_error(model, estimator, UNSEEN)
    assert error <= model.error_bound
    # A linear prediction over all of int16 needs all 31 bits, so its tolerance is relative.
    span = 1 if model.probability or model.program.forests else np.ptp(estimator.predict(ROWS))
    assert error < (5e-4 if family in samples.SIGMOIDS else 1e-4 * span)
    if model.probability:
        scores = model.score(model.integers(UNSEEN))
        assert 0 <= scores.min() <= scores.max() <= model.output_scale <= 1 << 20


@pytest.mark.slow
@pytest.mark.parametrize("family", ["deep forest", "xgboost", "logistic", "linear"])
def test_64_features_over_int16_range(family):
    estimator = fit_estimator(samples.FAMILIES[family](), *generate_rows(2, 400, 64))
    model = convert(estimator, generate_rows(2, 400, 64)[0], grids=True)
    assert all(feature.low <= -32767 and feature.high == 32767 for feature in model.features)
    full_range_rows = np.random.default_rng(3).integers(-32768, 32768, (500, 64)) / [
        f.scale for f in model.features
    ]
    assert measure_max_error(model, estimator, full_range_rows) <= model.error_bound < 1e-3


def test_cancelling_terms_do_not_saturate():
    estimator = fit_estimator(linear_model.LogisticRegression(), ROWS[:, [0, 6]], TARGET)
    estimator.coef_ = np.array([[1.2345, -1.2344]])
    rows = np.array([[k, k + step] for k in range(-32000, 32000, 500) for step in (-1, 0, 2)])
    assert (
        measure_max_error(convert(estimator, ROWS[:, [0, 6]], grids=True), estimator, rows) < 5e-4
    )


@pytest.mark.parametrize("size", [1e-6, 1e6, 1e12])
@pytest.mark.parametrize("family", ["forest regressor", "xgboost regressor", "linear"])
def test_regressor_target_magnitude(family, size):
    estimator = fit_estimator(samples.FAMILIES[family](), ROWS, (TARGET + 20) * size)
    model = convert(estimator, ROWS)
    assert (
        measure_max_error(model, estimator, UNSEEN)
        <= model.error_bound
        < 1e-3 * np.ptp(TARGET) * size
    )


@pytest.mark.parametrize("family", ["shallow forest", "logistic"])
def test_out_of_range_input_is_clamped(family):
    estimator = fit_estimator(samples.FAMILIES[family](), ROWS[:, 3:5], TARGET)
    model = convert(
        estimator, ROWS[:, 3:5], [Feature("a", low=-10, high=10), Feature("b", low=0, high=5000)]
    )
    assert measure_max_error(model, estimator, np.array([[-10, 5000]])) < 5e-4
    assert (
        model.score([[-11, 5001], [-(10**6), 10**6]]).tolist()
        == model.score([[-10, 5000]] * 2).tolist()
    )


def test_decimal_scale_is_inferred():
    rows = np.column_stack([ROWS, ROWS[:, 4] * 16, ROWS[:, 6] / 3])
    model = convert(
        fit_estimator(linear_model.LinearRegression(), rows, TARGET),
        rows,
        tolerance=0.01,
        grids=True,
    )
    assert [feature.scale for feature in model.features[:7]] == [1, 1, 10, 1, 1, 100, 1]
    assert [feature.covers_between for feature in model.features] == [False] * 7 + [True] * 2


@pytest.mark.parametrize(
    "family",
    [
        "deep forest",
        "scaled forest",
        "gradient boosting",
        "histogram boosting",
        "xgboost",
        "isotonic forest",
    ],
)
@pytest.mark.slow
def test_continuous_rows_match_estimator(family):
    rows, target = datasets.make_classification(1500, 6, flip_y=0.3, random_state=0)
    estimator = fit_estimator(samples.FAMILIES[family](), rows, target)
    assert measure_max_error(convert(estimator, rows), estimator, rows) < 5e-4


def test_convert_rejects_coarse_declared_features():
    rows = np.random.default_rng(0).normal(size=(2000, 2))
    features = [Feature(name, scale=1000) for name in "ab"]
    forest = ensemble.RandomForestClassifier(1, random_state=0).fit(rows, np.arange(2000) % 2)
    with pytest.raises(
        CheckFailed, match=r"'a', 'b' are finer than their declared scale: declare no features"
    ):
        convert(forest, rows, features)
    assert measure_max_error(convert(forest, rows), forest, rows) == 0


def test_suggested_tolerance_passes():
    estimator = fit_estimator(
        samples.FAMILIES["xgboost regressor"](), ROWS, TARGET + 1e5
    )  # summed in single precision
    with pytest.raises(CheckFailed, match="accept it with a tolerance of") as error_info:
        convert(estimator, ROWS)
    tolerance = float(str(error_info.value).split()[-1])
    assert (
        measure_max_error(convert(estimator, ROWS, tolerance=tolerance), estimator, UNSEEN)
        < tolerance
    )


def test_data_frame_columns_selected_by_name():
    frame = pd.DataFrame(ROWS, columns=list("abcdefg"))
    pipeline = make_pipeline(
        make_column_transformer((StandardScaler(), ["e", "c"])), samples.make_small_xgboost()
    )
    model = convert(
        fit_estimator(pipeline, frame, TARGET), frame[list("gfedcba")].assign(other="text")
    )
    assert [feature.name for feature in model.features] == list("abcdefg")
    assert measure_max_error(model, pipeline, frame) < 5e-4
    assert model.predict(frame[list("gfedcba")]).tolist() == model.predict(frame).tolist()
    with pytest.raises(InputError, match="no column 'a'"):
        convert(pipeline, frame.drop(columns="a"))
    with pytest.raises(InputError, match="in the order"):
        convert(pipeline, ROWS, [Feature(name) for name in "gfedcba"])


def test_lower_estimator_matches_convert():
    forest = fit_estimator(samples.make_small_forest(), ROWS, TARGET)
    model = convert(forest, ROWS, grids=True)
    assert (
        lower_estimator(forest, ROWS, model.features).format_listing()
        == model.program.format_listing()
    )


def test_larger_tolerance_reduces_size():
    forest = fit_estimator(samples.make_small_forest(), ROWS, TARGET)
    fine, coarse = (convert(forest, ROWS, tolerance=tolerance) for tolerance in (1e-5, 1e-2))
    assert (
        measure_max_error(fine, forest, UNSEEN)
        < 1e-5
        < measure_max_error(coarse, forest, UNSEEN)
        < 1e-2
    )
    assert coarse.cost().flash_bytes < fine.cost().flash_bytes


class CustomTree(DecisionTreeClassifier):
    pass


@pytest.mark.parametrize(
    ("estimator", "named"),
    [
        (CustomTree(), "CustomTree"),
        (make_pipeline(StandardScaler(), LinearSVC()), "no predict_proba"),
        (
            make_pipeline(FunctionTransformer(np.abs), samples.make_small_forest()),
            "FunctionTransformer",
        ),
        (
            make_pipeline(StandardScaler(), PolynomialFeatures(), samples.make_small_forest()),
            "PolynomialFeatures",
        ),
        (make_pipeline(PCA(2), samples.make_small_forest()), "PCA"),
        (LGBMRegressor(n_estimators=2, linear_tree=True, verbose=-1), "linear_tree"),
        (XGBRegressor(n_estimators=2, booster="gblinear"), "gblinear"),
        (
            ensemble.GradientBoostingClassifier(n_estimators=2, init=samples.make_small_forest()),
            "init=",
        ),
        (linear_model.SGDClassifier("modified_huber"), "modified_huber"),
        (AveragedLogits([samples.make_small_forest()]), "RandomForestClassifier.*log-odds"),
    ],
)
def test_convert_rejects_unsupported_estimator(estimator, named):
    with pytest.raises(InputError, match=named):
        convert(fit_estimator(estimator, ROWS, TARGET), ROWS)


def test_convert_rejects_bad_arguments():
    forest = fit_estimator(samples.make_small_forest(), ROWS, TARGET)
    with pytest.raises(InputError, match="not been fitted"):
        convert(samples.make_small_forest(), ROWS)
    for rows in ROWS[:, :3], ROWS[0], ROWS[:0]:
        with pytest.raises(InputError, match="rows of 7 features"):
            convert(forest, rows)
    with pytest.raises(InputError, match="'x1' must be numeric"):
        convert(forest, ROWS).predict([[1, "text", 1, 1, 1, 1, 1]])
    with pytest.raises(InputError, match="integer_rows must contain only integers"):
        convert(forest, ROWS).score(ROWS)
    with pytest.raises(InputError, match="high=40000"):
        Feature("time", high=40000)


def test_convert_rejects_oversized_model():
    forest = fit_estimator(ensemble.RandomForestClassifier(1), *generate_rows(0, 2000))
    for copies, cause in (
        (limits.MAX_TREES + 1, "5,001 trees"),
        (limits.MAX_TREES, "splits; the limit is 500,000"),
    ):
        forest.estimators_ = forest.estimators_[:1] * copies
        with pytest.raises(InputError, match=cause):
            convert(forest, ROWS)
    chain = np.arange(300.0)[:, None]
    with pytest.raises(InputError, match="levels in one tree"):
        convert(DecisionTreeClassifier().fit(chain, np.arange(300) % 2), chain)
