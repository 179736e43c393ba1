"""One interface to scikit-learn estimators and to XGBoost and LightGBM boosters."""

import importlib.util
import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from scipy.special import softmax
from sklearn.base import is_classifier

from capnoguard.codegen import limits
from capnoguard.codegen.assemblers.estimators import assemble_estimator, check_supported
from capnoguard.codegen.assemblers.identification import get_class_name, get_package_name
from capnoguard.codegen.assemblers.lightgbm import count_lightgbm_classes
from capnoguard.codegen.assemblers.xgboost import count_xgboost_classes
from capnoguard.codegen.features import Feature
from capnoguard.codegen.lowering.flattening import flatten_outputs
from capnoguard.codegen.nodes import ColumnRef, SparseColumns
from capnoguard.codegen.rows import is_sparse
from capnoguard.errors import InputError, import_extra

_LIGHTGBM_DEFAULT_FIRST_NAME = "Column_0"


class EstimatorAdapter:
    """A fitted estimator, with its columns, classes, flattened AST and reference predictions.

    Attributes:
        feature_names: None if the estimator was fitted without column names.
        classes: Empty for a regressor.
        outputs: The flattened expression of each result; see `assemble_estimator`.
    """

    def __init__(
        self,
        estimator: Any,
        rows: Any = None,
        declared_features: Sequence[Feature] = (),
        sparse: bool = False,
    ) -> None:
        """Assemble `estimator`. `rows` is used only to detect sparse and categorical input."""
        check_supported(estimator)
        self._estimator = estimator
        self._booster_package = None
        if get_class_name(estimator) == "Booster":
            self._booster_package = get_package_name(estimator)
        self.is_sparse = sparse or is_sparse(rows)
        self.feature_count = self._count_features()
        limits.check_limit(self.feature_count, limits.MAX_FEATURES, "features")
        self.feature_names = self._get_feature_names()
        self.classes = self._get_classes()

        self.columns = [ColumnRef(index) for index in range(self.feature_count)]
        for column, feature in zip(self.columns, declared_features, strict=False):
            column.can_be_missing = feature.missing is not None
        dtypes = getattr(self.select_columns(rows), "dtypes", ())
        for column, dtype in zip(self.columns, dtypes, strict=False):
            if hasattr(dtype, "categories"):
                column.dtype_categories = dtype.categories.tolist()

        inputs = SparseColumns(self.columns) if self.is_sparse else self.columns
        self.outputs = flatten_outputs(assemble_estimator(estimator, inputs), self.feature_count)

    def select_columns(self, rows: Any) -> Any:
        """Return the estimator's columns of a data frame, in order. Other input is unchanged."""
        if not (self.feature_names and hasattr(rows, "columns")):
            return rows
        labels_by_name = {str(label): label for label in rows.columns}
        names = self.match_header(list(labels_by_name))
        for name in names:
            if name not in labels_by_name:
                raise InputError(
                    f"rows has no column {name!r}, which the estimator was fitted with"
                )
        return rows[[labels_by_name[name] for name in names]]

    def match_header(self, header: Sequence[str]) -> list[str]:
        """Return `feature_names` as `header` spells them. LightGBM replaces spaces with `_`."""
        spellings = {name.replace(" ", "_"): name for name in header}
        spellings |= {name: name for name in header}
        return [spellings.get(name, name) for name in self.feature_names or ()]

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """Return the estimator's predictions, with one column for each of `outputs`."""
        inputs = self._build_estimator_input(rows)
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            if self._booster_package == "xgboost":
                predictions = self._predict_with_xgboost_booster(inputs)
            elif self.classes and not self._booster_package:
                predictions = self._estimator.predict_proba(inputs)
            else:
                predictions = self._estimator.predict(inputs)
        predictions = np.asarray(predictions, float).reshape(len(rows), -1)
        return predictions[:, -1:] if len(self.classes) == 2 else predictions

    def find_columns_accepting_nan(self, row: np.ndarray, indices: list[int]) -> set[int]:
        """Return those of `indices` at which a NaN in `row` still gives a finite prediction."""
        if not indices:
            return set()
        nan_masks = np.eye(self.feature_count, dtype=bool)[indices]
        rows = np.where(nan_masks, np.nan, row).astype(row.dtype)
        return set(itertools.compress(indices, self._find_predictable_rows(rows)))

    def _count_features(self) -> int:
        if self._booster_package == "xgboost":
            return self._estimator.num_features()
        if self._booster_package:
            return self._estimator.num_feature()
        return self._estimator.n_features_in_

    def _get_feature_names(self) -> list[str] | None:
        if self._booster_package == "xgboost":
            names = self._estimator.feature_names
        elif self._booster_package:
            names = self._estimator.feature_name()
        else:
            names = getattr(self._estimator, "feature_names_in_", None)
        if names is None or names[0] == _LIGHTGBM_DEFAULT_FIRST_NAME:
            return None
        return [str(name) for name in names]

    def _get_classes(self) -> tuple[Any, ...]:
        if self._booster_package == "xgboost":
            return tuple(range(count_xgboost_classes(self._estimator)))
        if self._booster_package:
            return tuple(range(count_lightgbm_classes(self._estimator)))
        if is_classifier(self._estimator):
            return tuple(np.asarray(self._estimator.classes_).tolist())
        return ()

    def _predict_with_xgboost_booster(self, inputs: Any) -> np.ndarray:
        booster = self._estimator
        if "multi:" not in booster.save_config():
            return booster.inplace_predict(inputs, predict_type="value", validate_features=False)
        # The objective multi:softmax predicts a class index, so start from the margins.
        margins = booster.inplace_predict(inputs, predict_type="margin", validate_features=False)
        return softmax(margins.astype(float), axis=1)

    def _find_predictable_rows(self, rows: np.ndarray) -> list[bool]:
        """Return for each row whether the estimator accepts it and gives a finite prediction."""
        try:
            return np.isfinite(self.predict(rows)).all(axis=1).tolist()
        except (ValueError, TypeError):
            if len(rows) == 1:
                return [False]
            return [self._find_predictable_rows(row[np.newaxis])[0] for row in rows]

    def _build_estimator_input(self, rows: np.ndarray) -> Any:
        """Convert numeric `rows` to the container and types that the estimator was fitted with."""
        if self.is_sparse:
            return csr_matrix(rows)
        arrays = [
            _decode_labels(column, values)
            for column, values in zip(self.columns, rows.T, strict=True)
        ]
        has_categories = any(column.categories for column in self.columns)
        # A pipeline that was fitted on a data frame may select its columns by name.
        if has_categories or (self.feature_names and importlib.util.find_spec("pandas")):
            return self._build_data_frame(arrays)
        if any(column.label_codes for column in self.columns):
            return np.array(arrays, object).T
        return rows

    def _build_data_frame(self, arrays: Sequence[np.ndarray]) -> Any:
        pandas = import_extra("pandas", "all", "a model with pandas categoricals")
        names = self.feature_names or range(self.feature_count)
        series_by_name = {}
        for name, column, values in zip(names, self.columns, arrays, strict=True):
            if column.categories:
                codes = pandas.Index(column.categories).get_indexer(values)
                series_by_name[name] = pandas.Categorical.from_codes(codes, column.categories)
            elif column.label_codes:
                series_by_name[name] = pandas.Series(values, dtype=object)
            else:
                series_by_name[name] = values
        return pandas.DataFrame(series_by_name)


def _decode_labels(column: ColumnRef, values: np.ndarray) -> np.ndarray:
    """Replace the codes of a text column with its strings. A numeric column is unchanged."""
    labels = list(column.label_codes)
    if not labels:
        return values
    unknown_label = "".join(labels) + "?"  # longer than every label, so equal to none
    choices = np.array([*labels, unknown_label, column.missing_label], object)
    indices = np.where(np.isin(values, range(len(labels))), values, len(labels))
    indices = np.where(np.isnan(values), len(labels) + 1, indices)
    return choices[indices.astype(int)]
