"""The device's two default models: small random forests with monotonic constraints."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import sklearn
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

from capnoguard import codegen
from capnoguard.evaluation.folds import draw_bootstrap_weights
from capnoguard.models.apnea.events import Events
from capnoguard.models.apnea.fitted import build_feature_specs

# The values of scikit-learn's `monotonic_cst`.
INCREASING = 1
DECREASING = -1
UNCONSTRAINED = 0

_LABEL_SLOPE = 6  # logits per unit of log duration
_CONVERSION_TOLERANCE = 5e-5  # maximum probability error of the integer model against the forest
_MIN_LEAF_ROWS = 5
_MIN_LEAF_FRACTION = 0.01
_QUANTIZATION_STEPS = 256
# (tree count, depth), largest first. The smaller sizes are for tight memory budgets.
_FOREST_SIZES = ((48, 4), (32, 4), (32, 3), (24, 3), (16, 3), (12, 2), (8, 2), (8, 1))


@dataclass(frozen=True)
class ForestConfig:
    """The hyperparameters of a forest. Implements `cross_validation.Learner`."""

    name: str
    constraints: Mapping[str, int]  # each input's monotonic constraint on the probability
    inputs_per_split: int
    tree_count: int
    depth: int

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(self.constraints)

    def list_size_variants(self) -> list["ForestConfig"]:
        """Return this configuration at each standard size up to its own, largest first."""
        return [
            replace(self, tree_count=tree_count, depth=depth)
            for tree_count, depth in _FOREST_SIZES
            if tree_count <= self.tree_count and depth <= self.depth
        ]

    def fit(self, events: Events, seed: int) -> tuple[RandomForestRegressor, np.ndarray]:
        """Return the fitted forest and each event's out-of-bag probability.

        Each tree is fitted to a bootstrap sample of patients. The trees are fitted one by one
        because scikit-learn's forest can only resample rows.
        """
        rows = np.asfortranarray(events.get_feature_values(self.inputs), dtype=np.float32)
        event_weights = _compute_event_weights(events)
        labels = _compute_soft_labels(events, event_weights)
        draw_counts = draw_bootstrap_weights(events.patients, seed, self.tree_count)
        tree_parameters = {
            "max_depth": self.depth,
            "max_features": self.inputs_per_split,
            "min_samples_leaf": max(_MIN_LEAF_ROWS, int(_MIN_LEAF_FRACTION * len(events))),
            "monotonic_cst": list(self.constraints.values()),
            "random_state": np.random.RandomState(seed),
        }
        forest = RandomForestRegressor(self.tree_count)
        forest.n_features_in_ = len(self.inputs)
        forest.n_outputs_ = 1
        forest.estimators_ = []
        with sklearn.config_context(skip_parameter_validation=True, assume_finite=True):
            for sample_weights in draw_counts * event_weights:
                tree = DecisionTreeRegressor(**tree_parameters)
                tree.fit(rows, labels, sample_weights, check_input=False)
                forest.estimators_.append(tree)

        is_out_of_bag = draw_counts == 0
        # In a very small forest every tree may draw the same patient. Use all trees for them.
        is_always_drawn = ~is_out_of_bag.any(axis=0)
        is_out_of_bag[:, is_always_drawn] = True
        tree_predictions = self._predict_per_tree(forest, events)
        return forest, np.average(tree_predictions, axis=0, weights=is_out_of_bag)

    def predict_probabilities(self, forest: RandomForestRegressor, events: Events) -> np.ndarray:
        return self._predict_per_tree(forest, events).mean(axis=0)

    def convert(self, forest: RandomForestRegressor, events: Events) -> "codegen.Model":
        """Convert `forest` to an integer model, using `events` as the sample rows."""
        rows = events.get_feature_values(self.inputs)
        features = build_feature_specs(self.inputs)
        model = codegen.convert(forest, rows, features, f"apnea_{self.name}", _CONVERSION_TOLERANCE)
        return model.copy_with(metadata={"trees": self.tree_count, "depth": self.depth})

    def _predict_per_tree(self, forest: RandomForestRegressor, events: Events) -> np.ndarray:
        """Return the predictions with shape [tree, event]."""
        rows = np.ascontiguousarray(events.get_feature_values(self.inputs), dtype=np.float32)
        return np.array([tree.tree_.predict(rows)[:, 0] for tree in forest.estimators_])


# No input is a count of states or apneas: counts grow with the monitoring time, and differ
# between breath detectors.
CAPNOGRAM = ForestConfig(
    name="capnogram",
    constraints={"typical_apnea_s": INCREASING, "breathing_gap_s": DECREASING},
    inputs_per_split=2,
    tree_count=24,
    depth=3,
)
FULL = ForestConfig(
    name="full",
    constraints={
        **CAPNOGRAM.constraints,
        "since_first_dose_s": UNCONSTRAINED,
        "drug_effect_mg": INCREASING,
        "age_years": INCREASING,
        "sleep_apnea": INCREASING,
    },
    inputs_per_split=4,
    tree_count=48,
    depth=4,
)
FOREST_CONFIGS = (FULL, CAPNOGRAM)


def _compute_event_weights(events: Events) -> np.ndarray:
    """Weight each of a patient's n apneas by 1 / sqrt(n), because they are correlated."""
    _, patient_indices, counts = np.unique(events.patients, return_inverse=True, return_counts=True)
    return _quantize_fractions(1 / np.sqrt(counts[patient_indices]))


def _compute_soft_labels(events: Events, weights: np.ndarray) -> np.ndarray:
    """Return labels between 0 and 1 that are a logistic function of log duration.

    Unlike binary labels, these are similar for 29 s and 30 s. The function is shifted until the
    weighted mean label equals the prevalence of prolonged apneas, so that the forest's output is
    still a probability.
    """
    logits = _LABEL_SLOPE * np.log(events.duration_s)
    prevalence = events.prolonged.mean()

    def compute_mean_error(offset: float) -> float:
        return np.average(expit(logits - offset), weights=weights) - prevalence

    offset = brentq(compute_mean_error, -100, 200)
    return _quantize_fractions(expit(logits - offset))


def _quantize_fractions(fractions: np.ndarray) -> np.ndarray:
    """Round to multiples of 1/256, excluding 0 and 1.

    Sums of these values are exact in floating point, so ties between candidate splits are
    resolved identically on every machine.
    """
    steps = np.round(fractions * _QUANTIZATION_STEPS)
    return np.clip(steps, 1, _QUANTIZATION_STEPS - 1) / _QUANTIZATION_STEPS
