"""Cases in which unmodified m2cgen is wrong or crashes.

Each must match the estimator, or be rejected with an error that names the cause.
"""

import numpy as np
import pytest
from sklearn import ensemble, linear_model
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor

from capnoguard import codegen
from capnoguard.errors import InputError
from tests.codegen import samples
from tests.codegen.samples import fit_estimator, generate_rows, predict_reference

ROWS, TARGET = generate_rows(0)
LABELS = (TARGET > 0).astype(int)


def make_stump(**options):
    return XGBClassifier(
        **{"n_estimators": 1, "base_score": 0.5, "min_child_weight": 0, "learning_rate": 1}
        | options
    )


def assert_matches(estimator, rows, tolerance=5e-4):
    """Assert that the generated Python matches the estimator in both optimization modes."""
    rows = np.asarray(rows)
    model = codegen.convert(estimator, rows)
    for optimize in "size", "speed":
        module = {}
        exec(model.generate_files(optimize)["model.py"], module)
        scores = [(module.get("score") or module["scores"])(module["encode"](row)) for row in rows]
        assert np.array(scores) / module["OUTPUT_SCALE"] == pytest.approx(
            predict_reference(estimator, rows), abs=tolerance
        )


def assert_rejected(estimator, rows, cause):
    with pytest.raises(InputError, match=cause):
        codegen.convert(estimator, rows)


def test_float32_threshold_of_scikit_learn():
    assert_matches(DecisionTreeClassifier().fit([[0.2], [0.4]], [0, 1]), [[0.2], [0.3], [0.4]], 0)


def test_float32_threshold_of_xgboost():
    assert_matches(make_stump().fit([[0], [1 / 3]], [0, 1]), [[0], [1 / 3]])


@pytest.mark.parametrize("precision", [np.float32, np.float64])
@pytest.mark.parametrize("family", ["xgboost", "scaled xgboost", "histogram boosting"])
def test_thresholds_that_equal_training_values(family, precision):
    rows = (ROWS * [1, 1, 1, 0.1, 0.1, 1, 0.1]).astype(precision)
    assert_matches(fit_estimator(samples.FAMILIES[family](), rows, TARGET), rows)


def test_features_standardised_beforehand():
    rows = (ROWS - ROWS.mean(axis=0)) / ROWS.std(axis=0)
    assert_matches(fit_estimator(samples.make_small_xgboost(), rows, TARGET), rows)


def test_nan_input():
    assert_matches(DecisionTreeClassifier().fit([[0], [0], [1]], [0, 0, 1]), [[0], [np.nan]], 0)


def test_base_score_changed_after_fitting():
    model = XGBClassifier(n_estimators=1).fit([[1]] * 4, [0, 0, 0, 1])
    model.base_score = 0.5
    assert_matches(model, [[1]])
    assert codegen.convert(model, [[1]]).predict([[1]]) == pytest.approx(0.25, abs=5e-4)


@pytest.mark.slow
def test_xgboost_regressor_with_defaults():
    assert_matches(XGBRegressor().fit(ROWS, TARGET), ROWS, 1e-4)


def test_early_stopping():
    model = XGBClassifier(early_stopping_rounds=10)
    model.fit(ROWS[:150], LABELS[:150], eval_set=[(ROWS[150:], LABELS[150:])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    assert_matches(model, ROWS)
    assert_matches(
        fit_estimator(ensemble.HistGradientBoostingClassifier(early_stopping=True), ROWS, TARGET),
        ROWS,
    )
    assert_matches(
        fit_estimator(ensemble.GradientBoostingClassifier(n_iter_no_change=3), ROWS, TARGET), ROWS
    )


def test_zero_as_missing():
    assert_matches(make_stump(missing=0).fit([[0], [1], [2]], [1, 0, 1]), [[0], [1], [2]])


def test_dart():
    assert_matches(
        fit_estimator(XGBClassifier(n_estimators=6, booster="dart", rate_drop=0.5), ROWS, TARGET),
        ROWS,
    )


def test_link_function():
    assert_matches(XGBRegressor(n_estimators=2, objective="count:poisson").fit(ROWS, LABELS), ROWS)


def test_logistic_regression_probability():
    assert_matches(linear_model.LogisticRegression().fit([[0], [1]], [0, 1]), [[0], [1]])


@pytest.mark.parametrize(
    "estimator", [DecisionTreeRegressor(), linear_model.Ridge(), XGBRegressor(n_estimators=1)]
)
def test_several_outputs(estimator):
    assert_rejected(estimator.fit([[0], [1]], [[1, 10], [2, 20]]), [[0], [1]], "several outputs")


def test_pruned_forest():
    forest = fit_estimator(samples.make_small_forest(), ROWS, TARGET)
    del forest.estimators_[3:]
    assert_matches(forest, ROWS, 1e-4)


@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.GradientBoostingClassifier(n_estimators=5),
        ensemble.HistGradientBoostingClassifier(max_iter=5),
        samples.make_logistic(),
        CalibratedClassifierCV(samples.make_logistic()),
        XGBClassifier(),
    ],
)
@pytest.mark.slow
def test_estimators_unsupported_by_m2cgen(estimator):
    assert_matches(fit_estimator(estimator, ROWS, TARGET), ROWS)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        TunedThresholdClassifierCV(samples.make_logistic(), cv=2, thresholds=3),
        ensemble.AdaBoostClassifier(n_estimators=2),
        GaussianNB(),
        MLPClassifier(2, max_iter=2),
    ],
)
def test_unsupported_estimators_are_rejected(estimator):
    assert_rejected(
        fit_estimator(estimator, ROWS, TARGET),
        ROWS,
        f"{type(estimator).__name__} cannot be exported",
    )


def test_multiclass():
    assert_matches(XGBClassifier(n_estimators=1).fit(ROWS, np.arange(len(ROWS)) % 3), ROWS)


def test_infinite_threshold():
    assert_matches(
        DecisionTreeClassifier().fit([[0], [1], [np.nan], [np.nan]], [0, 0, 1, 1]),
        [[0], [1], [32767]],
        0,
    )


@pytest.mark.slow
def test_600_trees():
    assert_matches(
        fit_estimator(XGBClassifier(n_estimators=600, max_depth=2), ROWS, TARGET), ROWS[:40]
    )
    assert_matches(
        fit_estimator(ensemble.RandomForestClassifier(600, max_depth=2), ROWS, TARGET),
        ROWS[:40],
        1e-4,
    )


@pytest.mark.slow
def test_500_linear_terms():
    rows, target = generate_rows(0, 60, 500)
    assert_matches(fit_estimator(samples.make_logistic(), rows, target), rows)


@pytest.mark.parametrize("count", [101, 250])
def test_very_deep_tree(count):
    rows = np.arange(count)[:, None]
    assert_matches(DecisionTreeClassifier().fit(rows, np.arange(count) % 2), rows, 0)


def test_star_import():
    names = {}
    exec("from capnoguard.codegen import *", names)
    assert names["convert"] is codegen.convert


# m2cgen also generates C that is invalid C++; see hil_tests/test_generated_code.py.
