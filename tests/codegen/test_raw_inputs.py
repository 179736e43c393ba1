"""Models fitted on raw columns: each input matches the estimator, or is reported by `outside`."""

import logging

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn import ensemble, linear_model
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, PolynomialFeatures

from capnoguard.codegen import Feature, convert, load
from capnoguard.errors import InputError
from tests.codegen import samples
from tests.codegen.samples import fit_estimator, predict_reference

TREE_FAMILIES = list(samples.RAW_FAMILIES)[: list(samples.RAW_FAMILIES).index("imputed logistic")]
FAST_FAMILIES = [
    "shallow forest of three classes",
    "histogram categories",
    "xgboost categories",
    "lightgbm categories",
    "one-hot multinomial",
    "log1p and pca",
]
FAMILY_PARAMETERS = samples.mark_slow_except(samples.RAW_FAMILIES, FAST_FAMILIES)


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize("family", FAMILY_PARAMETERS)
def test_rows_beyond_training_range(family, tmp_path):
    estimator, rows, apply_dtypes = samples.fit_raw_family(family)
    convert(estimator, rows, dtype="float64").save(tmp_path)
    model = load(tmp_path / "model.json")
    unseen = samples.generate_raw_rows(1, 3000, spread=1.3)
    outside = model.outside(unseen).any(axis=1)
    # The log-normal column has a long tail, which can exceed the range of a linear model.
    assert outside.mean() < (1e-9 if family in TREE_FAMILIES else 0.02)
    expected = predict_reference(estimator, apply_dtypes(unseen))[~outside]
    errors = np.abs(model.predict(unseen)[~outside] - expected)
    assert errors.max() <= model.error_bound
    assert (errors < 5e-4 * np.maximum(1, np.abs(expected))).all()


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize("family", FAMILY_PARAMETERS)
def test_special_and_boundary_values(family):
    estimator, rows, apply_dtypes = samples.fit_raw_family(family, seed=2)
    model = convert(estimator, rows)
    values = samples.generate_edge_values(model, 3, 2000)
    outside = model.outside(values).any(axis=1)
    assert outside.mean() < (1e-9 if family in TREE_FAMILIES else 0.5)
    values = values[~outside]
    # scikit-learn rejects infinities.
    values[samples.NUMBERS] = values[samples.NUMBERS].clip(-1e30, 1e30)
    is_distinct = np.ones(len(values), bool)
    for name in samples.NUMBERS:  # the device cannot tell these from the float64 training values
        known_values = np.append(rows[name], values[name].round(2 if name == "crp" else 0))
        is_ambiguous = values[name].isin(np.float32(known_values).astype(float))
        is_distinct &= (~is_ambiguous | values[name].isin(known_values)).to_numpy()
    values = values[is_distinct]
    expected = predict_reference(estimator, apply_dtypes(values))
    single_values = apply_dtypes(values).astype(dict.fromkeys(samples.NUMBERS, "float32"))
    differences = np.abs(predict_reference(estimator, single_values) - expected)
    is_covered = (differences <= model.error_bound).reshape(len(values), -1).all(axis=1)
    assert is_covered.sum() > 300
    scores = model.score(model.integers(values))
    for actual in model.predict(values), scores / model.output_scale:
        assert np.abs(actual - expected)[is_covered].max() <= model.error_bound


def test_forest_threshold_boundaries():
    rows = np.random.default_rng(0).normal(size=(1500, 2))
    forest = ensemble.RandomForestClassifier(3, random_state=0).fit(rows, np.arange(1500) % 2)
    thresholds = np.float32(np.concatenate([tree.tree_.threshold for tree in forest.estimators_]))
    near = np.concatenate(
        [thresholds, *(np.nextafter(thresholds, np.float32(direction)) for direction in (-9, 9))]
    )
    values = np.column_stack([near, np.roll(near, 1)])
    model = convert(forest, rows)
    assert model.predict(values) == pytest.approx(forest.predict_proba(values)[:, 1], abs=1e-12)


@pytest.mark.parametrize("step", [0.00017, 1 / 3])
def test_midpoint_of_training_values(step):
    """Such a value and LightGBM's threshold round to the same float32, which decides the branch."""
    counts = np.repeat(np.arange(40_000, 40_400, 2), 3)
    rows = np.round(counts * step, 5 if step < 0.01 else 15)[:, None]
    estimator = LGBMRegressor(n_estimators=5, min_data_in_bin=1, n_jobs=1, verbose=-1).fit(
        rows, np.sin(counts / 9)
    )
    unseen = np.round((rows[:-3] + rows[3:]) / 2, 5) if step < 0.01 else (rows[:-3] + rows[3:]) / 2
    model = convert(estimator, rows)
    assert model.features[0].ranked
    assert model.predict(unseen) == pytest.approx(estimator.predict(np.float32(unseen)), abs=1e-4)


@pytest.mark.parametrize("family", ["xgboost", "histogram boosting", "deep forest", "logistic"])
def test_finer_value_matches_or_is_outside(family):
    rows, target = samples.generate_rows(0)
    estimator = fit_estimator(samples.FAMILIES[family](), rows, target)
    rng = np.random.default_rng(1)
    model = convert(estimator, rows, grids=True)
    values = samples.generate_rows(1, 2000)[0]
    values += rng.uniform(-1, 1, values.shape) * (rng.random(values.shape) < 0.15)
    covered = ~model.outside(values).any(axis=1)
    errors = np.abs(model.predict(values) - predict_reference(estimator, values))
    assert errors[covered].max() <= model.error_bound
    assert covered.all() if "boost" in family else 0.2 < covered.mean() < 1
    assert not model.outside(rows).any()


def test_range_is_widened_and_clamping_is_reported(caplog):
    rng = np.random.default_rng(5)
    rows = np.column_stack([rng.uniform(0, 3.1, 200).round(4), rng.integers(0, 29000, 200)])
    estimator = linear_model.LinearRegression().fit(rows, rows @ [1, 1e-4])
    assert convert(estimator, rows).predict([[1e3, 0]]) == pytest.approx([1e3])
    model = convert(estimator, rows, grids=True)
    assert model.predict([[7.5, 70000]]) == pytest.approx([14.5], abs=model.error_bound)
    assert not caplog.records
    assert model.outside([[7.5, 70000], [1e3, 0], [np.nan, -np.inf]]).tolist() == [
        [0, 0],
        [1, 0],
        [1, 1],
    ]
    with caplog.at_level(logging.WARNING):
        model.predict([[1e3, 0]])
    assert "does not cover 1 of the rows" in caplog.text


def test_decimal_forest_supports_nan_only_if_in_rows():
    rows, target = samples.generate_rows(0)
    forest = fit_estimator(samples.make_small_forest(), rows, target)
    blank = np.where(np.eye(7), np.nan, rows[:7])
    model = convert(forest, rows, grids=True)
    declared = [Feature(feature.name, scale=feature.scale) for feature in model.features]
    assert (
        model.program.format_listing() == convert(forest, rows, declared).program.format_listing()
    )
    assert model.outside(blank).any()
    model = convert(forest, np.vstack([rows, blank[:1]]), grids=True)
    assert model.predict(blank) == pytest.approx(predict_reference(forest, blank), abs=1e-4)


def test_unknown_category_is_outside():
    frame = samples.generate_raw_rows(0, with_missing=False)[["grade", "site"]].assign(
        patient="text"
    )
    columns = make_column_transformer((OneHotEncoder(), ["grade", "site"]))
    estimator = make_pipeline(columns, linear_model.LogisticRegression()).fit(
        frame, samples.generate_raw_target(0, "binary")
    )
    model = convert(estimator, frame)
    assert model.predict(frame) == pytest.approx(predict_reference(estimator, frame), abs=5e-4)
    unseen = pd.DataFrame({"grade": [2, 5, 2], "site": ["ICU", "ICU", "home"], "patient": "other"})
    assert model.outside(unseen).tolist() == [[0, 0, 0], [1, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    "steps",
    [
        [SimpleImputer(missing_values=0, add_indicator=True)],
        [SimpleImputer(strategy="constant", fill_value=-999)],
        [FunctionTransformer(np.sqrt)],
        [make_column_transformer((FunctionTransformer(np.log1p), [0, 1]), ("passthrough", [0]))],
        [SimpleImputer(), PolynomialFeatures()],
    ],
)
@pytest.mark.parametrize("family", ["logistic", "shallow forest"])
def test_preprocessing_steps(steps, family):
    rows, unseen = (
        samples.generate_raw_rows(seed, with_missing=False)[["count", "grade"]].to_numpy()
        for seed in (0, 1)
    )
    estimator = fit_estimator(
        make_pipeline(*steps, samples.FAMILIES[family]()),
        rows,
        samples.generate_raw_target(0, "number"),
    )
    grids = isinstance(steps[-1], PolynomialFeatures) and family == "shallow forest"
    assert convert(estimator, rows, grids=grids).predict(unseen) == pytest.approx(
        predict_reference(estimator, unseen), abs=5e-4
    )


def test_log_link_reports_saturation(caplog):
    rows = np.arange(40.0)[:, None]
    estimator = linear_model.GammaRegressor(alpha=0).fit(rows, np.exp(rows[:, 0] / 10))
    assert convert(estimator, rows).predict([[200]]) == pytest.approx(estimator.predict([[200]]))
    model = convert(estimator, rows, grids=True)
    assert model.predict([[-20], [80]]) == pytest.approx(estimator.predict([[-20], [80]]), rel=2e-4)
    assert model.score([[200]]).tolist() == [model.program.result.high]
    assert f"saturates at {model.program.result.high}, which means" in model.summary
    model.predict([[200]])
    assert "saturates" in caplog.text


def test_convert_rejects_continuous_products():
    rows = np.random.default_rng(0).normal(size=(100, 2))
    with pytest.raises(InputError, match="'x0': trees compare a product"):
        convert(
            fit_estimator(samples.FAMILIES["forest on interactions"](), rows, rows.prod(axis=1)),
            rows,
        )
