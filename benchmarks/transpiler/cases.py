"""The models to measure: common model types on simulated rows, and the bundled apnea models."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

from capnoguard.codegen import Model, convert
from capnoguard.data.apnea_dataset import read_apnea_dataset
from capnoguard.models.apnea import compact
from capnoguard.models.apnea.events import find_events

TRAINING_ROWS = 384
TEST_ROWS = 30
# The maximum of each column: five booleans, two ordinal grades, and eleven measurements.
_DISCRETE_MAXIMUMS = [1, 1, 1, 1, 1, 3, 4]
_NARROW_MAXIMUMS = [12, 30, 45, 60, 90, 100, 200, 300, 450, 1000, 2000]
_WIDE_MAXIMUMS = [2000, 2000, 3000, 3000, 4000, 5000, 6000, 8000, 10_000, 20_000, 30_000]


@dataclass(frozen=True)
class Case:
    name: str
    estimator: Any
    model: Model
    rows: np.ndarray  # unseen, and the same for every tool
    expected: np.ndarray
    # Whether we are measured by `predict` on floats, as after a default export. Otherwise the rows
    # are the firmware's integer features, and we are measured by `score`.
    uses_predict: bool = True

    @property
    def is_unrounded(self) -> bool:
        """Whether the rows are floats, rather than integers that a peer may take as int16."""
        return self.rows.dtype.kind == "f"

    @property
    def is_multiclass(self) -> bool:
        return self.expected.ndim > 1


def simulate_rows(row_type: str, row_count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return "narrow", "wide" or "unrounded" rows, and the noisy log-odds of their labels."""
    rng = np.random.default_rng(seed)
    measurement_maximums = _WIDE_MAXIMUMS if row_type == "wide" else _NARROW_MAXIMUMS
    maximums = np.array(_DISCRETE_MAXIMUMS + measurement_maximums)
    values = rng.beta(2, 2.5, (row_count, len(maximums))) * (maximums + 1)
    rows = np.floor(values)
    if row_type == "unrounded":
        measurements = slice(len(_DISCRETE_MAXIMUMS), None)
        rows[:, measurements] = values[:, measurements].astype(np.float32)
    standardized = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    log_odds = standardized @ rng.normal(0, 0.25, len(maximums)) - 0.4
    return rows, log_odds + rng.logistic(size=row_count)


def generate_simulated_cases(seed: int) -> Iterator[Case]:
    for row_type in ("narrow", "wide", "unrounded"):
        rows, log_odds = simulate_rows(row_type, TRAINING_ROWS + TEST_ROWS, seed)
        training_rows = rows[:TRAINING_ROWS]
        test_rows = rows[TRAINING_ROWS:]
        for name, estimator in _create_estimators(row_type, seed).items():
            is_multiclass = name.endswith("3 classes")
            class_boundaries = [-1, 0.5] if is_multiclass else [0]
            estimator.fit(training_rows, np.digitize(log_odds[:TRAINING_ROWS], class_boundaries))
            probabilities = estimator.predict_proba(test_rows)
            yield Case(
                name=f"{name}, {row_type}",
                estimator=estimator,
                model=convert(estimator, training_rows),
                rows=test_rows if row_type == "unrounded" else test_rows.astype(int),
                expected=probabilities if is_multiclass else probabilities[:, 1],
            )


def _create_estimators(row_type: str, seed: int) -> dict[str, Any]:
    lightgbm_options = {"num_leaves": 8, "n_jobs": 1, "verbose": -1, "random_state": seed}
    estimators = {
        "deep forest": RandomForestClassifier(100, random_state=seed),
        "small forest": RandomForestClassifier(
            30, max_depth=5, min_samples_leaf=8, random_state=seed
        ),
        "XGBoost": XGBClassifier(
            n_estimators=50, max_depth=3, learning_rate=0.1, random_state=seed
        ),
        "logistic": make_pipeline(StandardScaler(), LogisticRegression()),
        "LightGBM": LGBMClassifier(n_estimators=50, **lightgbm_options),
    }
    if row_type != "wide":
        estimators["forest of 3 classes"] = RandomForestClassifier(30, random_state=seed)
        estimators["LightGBM of 3 classes"] = LGBMClassifier(n_estimators=20, **lightgbm_options)
    return estimators


def generate_bundled_cases(dataset: Path) -> Iterator[Case]:
    """Refit the apnea models, because a run stores no estimator for the peers to export."""
    events = find_events(read_apnea_dataset(dataset).patients).events
    for config in compact.FOREST_CONFIGS:
        complete_events = events.select_complete(config.inputs)
        forest, _ = config.fit(complete_events, seed=0)
        model = config.convert(forest, complete_events)
        rows = complete_events.get_feature_values(config.inputs)[
            :: len(complete_events) // TEST_ROWS
        ]
        expected = forest.predict(rows)
        scales = np.array([feature.scale for feature in model.features])
        for tree in forest.estimators_:  # so that the peers also read the device's integers
            tree.tree_.threshold[:] *= scales[np.maximum(tree.tree_.feature, 0)]
        yield Case(model.name, forest, model, model.integers(rows), expected, uses_predict=False)
