"""Simulated rows, and one small estimator of each family that the transpiler supports."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, linear_model, tree
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    PolynomialFeatures,
    RobustScaler,
    StandardScaler,
)
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier, XGBRegressor, XGBRFClassifier

from capnoguard.codegen import AveragedLogits

# The lowest and highest integer of a column, and its scale.
COLUMN_KINDS = [
    (0, 1, 1),
    (-32768, 32767, 1),
    (0, 900, 10),
    (-40, 40, 1),
    (0, 9000, 1),
    (-500, -100, 100),
    (1, 4, 1),
]


def generate_rows(seed, count=200, width=7):
    """Return `count` rows of `width` columns, and a noisy target that depends on them."""
    rng = np.random.default_rng(seed)
    kinds = [COLUMN_KINDS[index % len(COLUMN_KINDS)] for index in range(width)]
    rows = np.column_stack(
        [rng.integers(low, high + 1, count) / scale for low, high, scale in kinds]
    )
    standard = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    return rows, standard @ rng.normal(0, 2 / width**0.5, width) + rng.logistic(size=count)


def fit_estimator(estimator, rows, target, seed=0):
    estimator.set_params(
        **{key: seed for key in estimator.get_params() if key.endswith("random_state")}
    )
    return estimator.fit(rows, (target > 0).astype(int) if is_classifier(estimator) else target)


def predict_reference(estimator, rows):
    if not is_classifier(estimator):
        return estimator.predict(rows)
    probabilities = estimator.predict_proba(rows)
    return probabilities[:, 1] if len(estimator.classes_) == 2 else probabilities


def mark_slow_except(values, fast_values):
    """Return `values` as test parameters, marked slow unless they are in `fast_values`."""
    assert set(fast_values) <= set(values)
    return [
        pytest.param(value, marks=() if value in fast_values else pytest.mark.slow)
        for value in values
    ]


def make_logistic():
    return make_pipeline(StandardScaler(), linear_model.LogisticRegression())


def make_small_forest():
    return ensemble.RandomForestClassifier(8, max_depth=5, random_state=0)


def make_small_xgboost():
    return XGBClassifier(n_estimators=12, max_depth=3)


FORESTS = {
    "tree": tree.DecisionTreeClassifier,
    "extra tree": lambda: tree.ExtraTreeClassifier(max_depth=6),
    "deep forest": lambda: ensemble.RandomForestClassifier(10),
    "shallow forest": make_small_forest,
    "weighted forest": lambda: ensemble.RandomForestClassifier(
        10, min_samples_leaf=2, class_weight="balanced"
    ),
    "extra trees": lambda: ensemble.ExtraTreesClassifier(6, min_samples_leaf=2),
    "scaled forest": lambda: make_pipeline(RobustScaler(), MinMaxScaler(), make_small_forest()),
    "forest on interactions": lambda: make_pipeline(
        PolynomialFeatures(2), StandardScaler(), make_small_forest()
    ),
    "searched forest": lambda: GridSearchCV(make_small_forest(), {"max_depth": [2, 3]}, cv=2),
}
SIGMOIDS = {
    "logistic": make_logistic,
    "sgd": lambda: make_pipeline(
        MaxAbsScaler(), linear_model.SGDClassifier("log_loss", alpha=0.01)
    ),
    "logistic on interactions": lambda: make_pipeline(
        StandardScaler(), PolynomialFeatures(2), make_logistic()
    ),
    "chosen columns": lambda: make_pipeline(
        SimpleImputer(),
        make_column_transformer((StandardScaler(), [4, 1]), ("drop", [2]), remainder="passthrough"),
        SelectKBest(k=4),
        make_logistic(),
    ),
    "gradient boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=15),
    "exponential boosting": lambda: ensemble.GradientBoostingClassifier(
        n_estimators=9, loss="exponential"
    ),
    "histogram boosting": lambda: ensemble.HistGradientBoostingClassifier(max_iter=12),
    "xgboost": make_small_xgboost,
    "scaled xgboost": lambda: make_pipeline(StandardScaler(), make_small_xgboost()),
    "xgboost forest": lambda: XGBRFClassifier(n_estimators=6, max_depth=3),
    "calibrated forest": lambda: CalibratedClassifierCV(make_small_forest(), cv=2),
    "calibrated xgboost": lambda: CalibratedClassifierCV(
        make_small_xgboost(), cv=2, ensemble=False
    ),
    "calibrated svm": lambda: CalibratedClassifierCV(
        make_pipeline(StandardScaler(), LinearSVC()), cv=2
    ),
    "isotonic forest": lambda: CalibratedClassifierCV(make_small_forest(), cv=2, method="isotonic"),
    "isotonic logistic": lambda: CalibratedClassifierCV(make_logistic(), cv=2, method="isotonic"),
    "isotonic xgboost": lambda: CalibratedClassifierCV(
        make_small_xgboost(), cv=2, method="isotonic"
    ),
    "soft voting": lambda: ensemble.VotingClassifier(
        [("a", make_small_forest()), ("b", make_logistic())], voting="soft"
    ),
    "averaged logits": lambda: AveragedLogits(
        [make_small_xgboost(), make_logistic(), make_logistic()]
    ),
}
REGRESSORS = {
    "tree regressor": tree.DecisionTreeRegressor,
    "forest regressor": lambda: ensemble.RandomForestRegressor(6, min_samples_leaf=2),
    "extra trees regressor": lambda: ensemble.ExtraTreesRegressor(4, max_depth=6),
    "boosting regressor": lambda: ensemble.GradientBoostingRegressor(n_estimators=12, loss="huber"),
    "histogram regressor": lambda: ensemble.HistGradientBoostingRegressor(max_iter=10),
    "xgboost regressor": lambda: XGBRegressor(n_estimators=10, max_depth=4),
    "linear": linear_model.LinearRegression,
    "quantile": lambda: linear_model.QuantileRegressor(alpha=0),
    "lasso": lambda: make_pipeline(StandardScaler(), linear_model.Lasso(0.2)),
    "ridge on interactions": lambda: make_pipeline(
        PolynomialFeatures(2), StandardScaler(), linear_model.Ridge()
    ),
}
FAMILIES = FORESTS | SIGMOIDS | REGRESSORS


def generate_raw_rows(seed, count=300, spread=1.0, with_missing=True):
    """Return a data frame of continuous, integer and text columns, by default with some NaN.

    A `spread` above 1 widens the distributions and adds unseen categories.
    """
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "normal": rng.normal(0, spread, count),
            "ph": rng.normal(7.35, 0.06 * spread, count),
            "skewed": rng.lognormal(2, 1.1 * spread, count),
            "crp": rng.uniform(0, 290 * spread, count).round(2),
            "count": rng.poisson(2 * spread, count).astype(float),
            "grade": rng.integers(1, 1 + round(4 * spread), count),
            "code": rng.choice([7, 450, 451, 9000, 21000, 300][: round(5 * spread)], count),
            "site": rng.choice(
                ["ward", "ICU", "day case", "theatre", "new"][: round(4 * spread)], count
            ),
        }
    )
    for name in ("normal", "skewed", "count", "site") if with_missing else ():
        frame[name] = frame[name].mask(rng.random(count) < 0.1)
    return frame


def generate_raw_target(seed, target_type):
    frame = generate_raw_rows(seed)
    rng = np.random.default_rng(seed + 1)
    numbers = frame[["normal", "ph", "crp", "count"]].assign(skewed=np.log(frame.skewed))
    signal = ((numbers - numbers.mean()) / numbers.std()).fillna(1).sum(axis=1) / 2 + rng.normal(
        size=len(frame)
    )
    signal += (
        frame.site.isin(["ICU", "ward"]) + frame.grade % 2 + frame.code.isin([7, 451, 21000]) - 1.5
    )
    targets = {
        "binary": (signal > 0) * 1,
        "classes": np.digitize(signal, [-0.7, 0.7]),
        "number": signal,
    }
    return np.asarray(targets.get(target_type, rng.poisson(np.exp(signal / 3)) + 0.5))


def _make_lightgbm(estimator_class=LGBMClassifier, **options):
    return estimator_class(
        n_estimators=6, num_leaves=8, min_data_per_group=5, n_jobs=1, verbose=-1, **options
    )


def _make_xgboost(estimator_class=XGBClassifier, **options):
    return estimator_class(n_estimators=6, max_depth=3, n_jobs=1, **options)


def _make_column_transformer(encoder, *numeric_steps, **options):
    numeric = make_pipeline(*numeric_steps) if numeric_steps else "passthrough"
    return make_column_transformer((encoder, CATEGORIES), (numeric, NUMBERS), **options)


NUMBERS = ["normal", "ph", "skewed", "crp", "count"]
CATEGORIES = ["grade", "code", "site"]
_LOG = FunctionTransformer(np.log1p)
_ONE_HOT = OneHotEncoder(handle_unknown="ignore")
_MULTINOMIAL = linear_model.LogisticRegression(max_iter=500)
_IMPUTE_AND_SCALE = SimpleImputer(), StandardScaler()
# (estimator, target type, columns). The columns are "numbers" (numeric only), "all", or
# "categories" (all, with pandas categorical dtypes).
RAW_FAMILIES = {
    "forest": (ensemble.RandomForestClassifier(6), "binary", "numbers"),
    "forest of three classes": (ensemble.RandomForestClassifier(6), "classes", "numbers"),
    "shallow forest of three classes": (make_small_forest(), "classes", "numbers"),
    "extra trees": (ensemble.ExtraTreesRegressor(3, max_depth=6), "number", "numbers"),
    "imputed boosting": (
        make_pipeline(
            SimpleImputer(add_indicator=True), ensemble.GradientBoostingClassifier(n_estimators=5)
        ),
        "classes",
        "numbers",
    ),
    "histogram categories": (
        ensemble.HistGradientBoostingClassifier(max_iter=6),
        "binary",
        "categories",
    ),
    "histogram poisson": (
        ensemble.HistGradientBoostingRegressor(max_iter=6, loss="poisson"),
        "positive",
        "numbers",
    ),
    "scaled xgboost": (make_pipeline(StandardScaler(), _make_xgboost()), "binary", "numbers"),
    "xgboost categories": (
        _make_xgboost(enable_categorical=True, max_cat_to_onehot=1),
        "classes",
        "categories",
    ),
    "xgboost gamma, 0 missing": (
        _make_xgboost(XGBRegressor, objective="reg:gamma", missing=0),
        "positive",
        "numbers",
    ),
    "sparse one-hot xgboost": (
        make_pipeline(_make_column_transformer(_ONE_HOT, sparse_threshold=1), _make_xgboost()),
        "binary",
        "all",
    ),
    "lightgbm categories": (
        _make_lightgbm(max_cat_to_onehot=1, cat_smooth=1),
        "classes",
        "categories",
    ),
    "lightgbm, 0 missing": (_make_lightgbm(zero_as_missing=True), "binary", "numbers"),
    "lightgbm tweedie": (_make_lightgbm(LGBMRegressor, objective="tweedie"), "positive", "numbers"),
    "ordinal forest": (
        make_pipeline(
            _make_column_transformer(
                OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
            ),
            make_small_forest(),
        ),
        "binary",
        "all",
    ),
    "imputed logistic": (
        make_pipeline(SimpleImputer(add_indicator=True), make_logistic()),
        "binary",
        "numbers",
    ),
    "one-hot multinomial": (
        make_pipeline(_make_column_transformer(_ONE_HOT, *_IMPUTE_AND_SCALE), _MULTINOMIAL),
        "classes",
        "all",
    ),
    "rare categories": (
        make_pipeline(
            _make_column_transformer(
                OneHotEncoder(drop="first", max_categories=3, handle_unknown="infrequent_if_exist"),
                *_IMPUTE_AND_SCALE,
            ),
            linear_model.Ridge(),
        ),
        "number",
        "all",
    ),
    "log1p and pca": (
        make_pipeline(
            SimpleImputer(strategy="median"),
            make_column_transformer((_LOG, [2, 4]), remainder="passthrough"),
            StandardScaler(),
            PCA(3, whiten=True),
            _MULTINOMIAL,
        ),
        "binary",
        "numbers",
    ),
    "poisson regression": (
        make_pipeline(*_IMPUTE_AND_SCALE, linear_model.PoissonRegressor(alpha=0.1)),
        "positive",
        "numbers",
    ),
    "trees beside a linear model": (
        ensemble.VotingClassifier(
            [("a", make_small_forest()), ("b", make_pipeline(*_IMPUTE_AND_SCALE, _MULTINOMIAL))],
            voting="soft",
        ),
        "classes",
        "numbers",
    ),
}


def fit_raw_family(family, seed=0):
    """Return a fitted estimator, its rows, and a function that gives a frame the same dtypes."""
    estimator, target, columns = RAW_FAMILIES[family]
    rows = generate_raw_rows(seed)[NUMBERS if columns == "numbers" else NUMBERS + CATEGORIES]
    types = rows[CATEGORIES].astype("category").dtypes.to_dict() if columns == "categories" else {}

    def apply_dtypes(frame):
        known = {
            name: frame[name].where(frame[name].isin(dtype.categories))
            for name, dtype in types.items()
        }
        return frame[rows.columns].assign(**known).astype(types)

    estimator = clone(estimator)
    estimator.set_params(
        **{key: seed for key in estimator.get_params() if key.endswith("random_state")}
    )
    return (
        estimator.fit(apply_dtypes(rows), generate_raw_target(seed, target)),
        apply_dtypes(rows),
        apply_dtypes,
    )


def generate_edge_values(model, seed, count):
    """Return unseen float32 rows, including special values and values next to split thresholds."""
    rng = np.random.default_rng(seed)
    frame = generate_raw_rows(seed, count, spread=1.3)[[feature.name for feature in model.features]]
    for feature in model.features:
        if feature.name in NUMBERS:
            special = rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42, -1e30, 1e30], count)
            cuts = np.float32(rng.choice(feature.cuts or [1.5], count))
            near = np.nextafter(cuts, cuts + np.float32(rng.choice([-1e9, 0, 1e9], count)))
            kinds = rng.choice(3, count, p=[0.65, 0.05, 0.3])
            frame[feature.name] = (
                np.choose(kinds, [frame[feature.name], special, near])
                .astype(np.float32)
                .astype(float)
            )
    return frame
