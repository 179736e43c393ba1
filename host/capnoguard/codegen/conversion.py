"""Convert an estimator or a formula to an integer model, and run the equivalence check."""

import dataclasses
import logging
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from m2cgen import ast

from capnoguard.codegen import limits
from capnoguard.codegen.equivalence import ReferenceFunction, verify_float_program, verify_program
from capnoguard.codegen.estimator_adapter import EstimatorAdapter
from capnoguard.codegen.features import Feature
from capnoguard.codegen.lowering.comparisons import TreeConverter
from capnoguard.codegen.lowering.feature_usage import FeatureUsage, SplitThresholds
from capnoguard.codegen.lowering.flattening import flatten_outputs
from capnoguard.codegen.lowering.floating_point import lower_to_floats
from capnoguard.codegen.lowering.linear_combination import LinearCombination
from capnoguard.codegen.lowering.lower import LoweringResult, lower_log_link, lower_outputs
from capnoguard.codegen.model import Model, make_identifier
from capnoguard.codegen.nodes import ColumnRef
from capnoguard.codegen.planning import FULL_RANGE_MARGIN, FeaturePlanner, find_declared_thresholds
from capnoguard.codegen.precision import parse_dtype, select_dtypes
from capnoguard.codegen.probes import select_check_rows
from capnoguard.codegen.program import Program, StepOverflowError
from capnoguard.codegen.quantizer import Quantizer
from capnoguard.codegen.rows import convert_rows
from capnoguard.errors import CheckFailed, InputError

# A feature's range extends beyond the training rows by a margin, in multiples of their span. The
# largest margin that meets the tolerance is used.
_MARGINS = (16, 4, 2, 1)
_FALLBACK_MARGIN = 0.25  # only for a model that would otherwise be rejected
# If no margin meets the tolerance, use the largest whose bound is within this factor of the best.
_BOUND_SLACK_FACTOR = 1.5
_MIN_RELATIVE_TOLERANCE = 4e-6
_DENSE_NOTE = (
    "XGBoost was given dense rows, in which 0 is a value. If the model was fitted on a sparse "
    "matrix, in which 0 is missing, export it with --sparse or from sparse rows."
)
_SPARSE_NOTE = "XGBoost was given sparse rows, in which 0 counts as missing."

FeatureArgument = Sequence[Feature] | Sequence[str] | None

_log = logging.getLogger(__name__)


class _Candidate(NamedTuple):
    """The lowered program for one choice of features, and the tolerance that it must meet."""

    lowered: LoweringResult
    quantizer: Quantizer
    trees: TreeConverter
    tolerance: float


def convert(
    estimator: Any,
    rows: Any,
    features: FeatureArgument = None,
    name: str = "model",
    tolerance: float | None = None,
    *,
    grids: bool = False,
    dtype: Any = None,
) -> Model:
    """Convert a fitted estimator or booster to an integer model, and check their equivalence.

    Args:
        rows: The training rows in the estimator's units: an array, data frame or sparse matrix.
        features: `Feature`s that fix the quantization. With only names, or None, the quantization
            is inferred from `rows`.
        name: The name of the generated files, and the prefix of the C functions.
        tolerance: The largest acceptable error, in the units of the prediction.
        grids: Whether a column whose rows have few decimals is assumed always to be so rounded.
        dtype: "float32" or "float64", the precision in which the estimator was given its rows. If
            it matters, the default is what the model shows, or else the dtype of `rows`.

    Raises:
        InputError: The estimator is unsupported, or an argument is invalid.
        CheckFailed: The integer model differs from the estimator on a tested input.
    """
    adapter = EstimatorAdapter(estimator, rows, _select_declared_features(features))
    return convert_adapter(adapter, rows, features, name, tolerance, grids, dtype)


@np.errstate(under="ignore")  # the caller may have made underflow an error
def convert_adapter(
    adapter: EstimatorAdapter,
    rows: Any,
    features: FeatureArgument,
    name: str,
    tolerance: float | None,
    grids: bool,
    dtype: Any,
    is_from_text: bool = False,
) -> Model:
    """Convert an estimator that is already wrapped in `adapter`. See `convert`.

    If `is_from_text` is set, the dtype of `rows` is no evidence of the estimator's precision.
    """
    converter = _Converter.from_adapter(adapter, tolerance)
    feature_names, array = _prepare_rows(adapter, rows, features, converter.usage)
    dtype = parse_dtype(dtype)
    if dtype is not None:
        array = array.astype(dtype)
    declared_features = _select_declared_features(features)
    if declared_features:
        candidate = converter.lower_declared_features(declared_features, array)
        return converter.build_verified_model(name, candidate, adapter.classes)

    dtypes = [array.dtype]
    if dtype is None:
        default_dtype = None if is_from_text else array.dtype
        dtypes = select_dtypes(adapter.predict, converter.usage, array, default_dtype, grids)
    arguments = (adapter, converter, name, feature_names, grids)
    try:
        model = _convert_inferring_features(*arguments, array.astype(dtypes[0]))
    except CheckFailed:
        if len(dtypes) == 1:
            raise
        model = _convert_inferring_features(*arguments, array.astype(dtypes[1]))

    if not converter.usage.has_xgboost_trees:
        return model
    note = _SPARSE_NOTE if adapter.is_sparse else _DENSE_NOTE
    return dataclasses.replace(model, notes=(note,))


def _convert_inferring_features(
    adapter: EstimatorAdapter,
    converter: "_Converter",
    name: str,
    feature_names: list[str],
    grids: bool,
    rows: np.ndarray,
) -> Model:
    """Choose the features, and convert the estimator in the precision of `rows`."""
    usage = converter.usage

    def build_model(
        planners: Sequence[FeaturePlanner], proposals: Iterable[list[Feature]]
    ) -> Model:
        thresholds = [planner.thresholds for planner in planners]
        candidate = converter.select_candidate(proposals, rows, thresholds)
        model = converter.build_verified_model(name, candidate, adapter.classes)
        return model if grids else converter.add_float_program(model, candidate)

    def convert_with_grids(grid_indices: Collection[int]) -> Model:
        planners = _create_planners(adapter, feature_names, rows, usage, grid_indices)
        try:
            return build_model(planners, _propose_features(planners))
        except (CheckFailed, StepOverflowError):
            if not usage.variables and not usage.product_factors:
                raise
            narrowest_features = [planner.plan_feature(_FALLBACK_MARGIN) for planner in planners]
            return build_model(planners, [narrowest_features])

    try:
        return convert_with_grids(range(adapter.feature_count) if grids else ())
    except (CheckFailed, InputError):
        # If 16 bits are too few for the integer score, it may still be possible on a grid. That
        # does not affect `predict`, which reads no feature of a column that is never compared.
        uncompared_indices = [index for index in usage.variables if not usage.is_compared(index)]
        if grids or not uncompared_indices:
            raise
        return convert_with_grids(uncompared_indices)


def lower_estimator(
    estimator: Any, rows: Any, features: Sequence[Feature], tolerance: float | None = None
) -> Program:
    """Return the integer program that `convert` would build, without the equivalence check.

    The program can score rows, as cross-validation needs, but cannot be saved.
    """
    adapter = EstimatorAdapter(estimator, rows, features)
    converter = _Converter.from_adapter(adapter, tolerance)
    _, array = _prepare_rows(adapter, rows, features, converter.usage)
    return converter.lower_declared_features(features, array).lowered.program


def convert_expression(
    expr: ast.Expr,
    features: Sequence[Feature],
    rows: Any,
    reference: ReferenceFunction,
    name: str = "model",
    tolerance: float | None = None,
    probability: bool = False,
) -> Model:
    """Convert a formula in m2cgen's AST, as `convert` does an estimator.

    `reference` evaluates the formula in floating point for an array of rows. `probability` clamps
    the result to 0..1.
    """
    outputs = flatten_outputs([expr], len(features))
    converter = _Converter(outputs, reference, probability, tolerance, columns=())
    names = [feature.name for feature in features]
    labels = [feature.labels for feature in features]
    candidate = converter.lower_declared_features(features, convert_rows(rows, names, labels))
    return converter.build_verified_model(name, candidate, classes=())


class _Converter:
    """Lowers one flattened model for different choices of features.

    `columns` is empty for a formula. If `tolerance` is None, the defaults in `limits` apply.
    """

    def __init__(
        self,
        outputs: Sequence[LinearCombination],
        reference: ReferenceFunction,
        is_probability: bool,
        tolerance: float | None,
        columns: Sequence[ColumnRef],
    ) -> None:
        if tolerance is not None and not 0 < tolerance < math.inf:
            raise InputError(f"tolerance must be finite and greater than 0, not {tolerance}")
        self.usage = FeatureUsage(outputs)
        self._outputs = outputs
        self._reference = reference
        self._is_probability = is_probability
        self._tolerance = tolerance
        self._columns = columns

    @classmethod
    def from_adapter(cls, adapter: EstimatorAdapter, tolerance: float | None) -> Self:
        is_probability = bool(adapter.classes)
        return cls(adapter.outputs, adapter.predict, is_probability, tolerance, adapter.columns)

    def lower_declared_features(self, features: Sequence[Feature], rows: np.ndarray) -> _Candidate:
        """Lower the model with a fixed quantization. Warn if `rows` are finer than it."""
        thresholds = find_declared_thresholds(features, rows, self.usage)
        candidate = self.select_candidate([features], rows, thresholds)
        lossy_indices = np.flatnonzero(candidate.quantizer.is_lossy)
        has_lossy_split = any(len(thresholds[index].keys) for index in lossy_indices)
        if candidate.lowered.program.forests and has_lossy_split:
            _log.warning(
                "the rows are finer than the declared features, so a new value within one "
                "quantization step of a threshold may take the other branch; fit on rounded rows, "
                "or declare no features"
            )
        return candidate

    def select_candidate(
        self,
        proposals: Iterable[Sequence[Feature]],
        rows: np.ndarray,
        thresholds: Sequence[SplitThresholds],
    ) -> _Candidate:
        """Lower each of `proposals` in turn, and return the first that meets the tolerance.

        If none does, return the first whose bound is close to the best. Raise `StepOverflowError`
        if all of them overflow.
        """
        resolvers = [column_thresholds.resolver for column_thresholds in thresholds]
        candidates: list[_Candidate] = []
        last_overflow = StepOverflowError()
        for features in proposals:
            try:
                candidate = self._lower(Quantizer(features, rows, resolvers), thresholds)
            except StepOverflowError as error:
                last_overflow = error
                continue
            if candidate.lowered.nominal_bound <= candidate.tolerance:
                return candidate
            candidates.append(candidate)
        if not candidates:
            raise last_overflow
        best_bound = min(candidate.lowered.nominal_bound for candidate in candidates)
        max_bound = _BOUND_SLACK_FACTOR * best_bound
        return next(
            candidate for candidate in candidates if candidate.lowered.nominal_bound <= max_bound
        )

    def build_verified_model(
        self, name: str, candidate: _Candidate, classes: tuple[Any, ...]
    ) -> Model:
        """Run the equivalence check on `candidate`, and return it as a `Model`."""
        program = candidate.lowered.program
        result = verify_program(
            program,
            candidate.quantizer,
            self._reference,
            error_bound=candidate.lowered.error_bound,
            tolerance=candidate.tolerance,
            ceiling=candidate.lowered.ceiling,
            domain_filters=[column.find_accepted for column in self._columns],
            has_arithmetic=bool(self.usage.variables),
        )
        return Model(
            name=make_identifier(name),
            program=program,
            probability=self._is_probability,
            proof=result,
            check_rows=select_check_rows(program, candidate.quantizer),
            classes=classes,
        )

    def add_float_program(self, model: Model, candidate: _Candidate) -> Model:
        """Return `model` with a verified floating-point program, if its integers can saturate."""
        if not (self.usage.variables or model.can_saturate):
            return model
        quantizer = candidate.quantizer
        program = lower_to_floats(self._outputs, quantizer, candidate.trees, candidate.tolerance)
        domain_filters = [column.find_accepted for column in self._columns]
        verify_float_program(program, quantizer, self._reference, model.error_bound, domain_filters)
        return dataclasses.replace(model, float_program=program)

    def _lower(self, quantizer: Quantizer, thresholds: Sequence[SplitThresholds]) -> _Candidate:
        trees = TreeConverter(quantizer, self.usage, thresholds)
        if self._is_probability:
            return self._lower_classifier(quantizer, trees)
        return self._lower_regressor(quantizer, trees)

    def _lower_classifier(self, quantizer: Quantizer, trees: TreeConverter) -> _Candidate:
        is_forest = all(
            call.function == "component" and call.arguments[0].trees
            for call, _ in self._outputs[0].calls
        )
        default_tolerance = limits.FOREST_TOLERANCE if is_forest else limits.SIGMOID_TOLERANCE
        tolerance = self._tolerance or default_tolerance
        arithmetic_tolerance = tolerance
        # Quantizing a continuous column to 16 bits uses most of the tolerance.
        if any(quantizer.features[index].covers_between for index in self.usage.variables):
            arithmetic_tolerance /= 4
        lowered = lower_outputs(
            self._outputs, quantizer, trees, arithmetic_tolerance, is_probability=True
        )
        return _Candidate(lowered, quantizer, trees, tolerance)

    def _lower_regressor(self, quantizer: Quantizer, trees: TreeConverter) -> _Candidate:
        """Lower a regressor. By default, it aims for a smaller error than the check accepts."""
        predictions = self._reference(quantizer.rows)
        max_prediction = float(np.abs(predictions).max() or 1)
        call = self._outputs[0].single_call
        is_estimator = bool(self._columns)
        if is_estimator and call and call.function == "exp":  # a log link
            tolerance = self._tolerance or limits.SIGMOID_TOLERANCE * max_prediction
            target_error = self._tolerance or limits.REGRESSION_TOLERANCE * min(1, max_prediction)
            relative_tolerance = max(target_error / max_prediction, _MIN_RELATIVE_TOLERANCE)
            lowered = lower_log_link(
                call.arguments[0], quantizer, trees, relative_tolerance, max_prediction
            )
        else:
            span = float(np.ptp(predictions) or max_prediction)
            tolerance = self._tolerance or limits.REGRESSION_TOLERANCE * span
            target_error = self._tolerance or limits.REGRESSION_TOLERANCE * min(1, span)
            lowered = lower_outputs(
                self._outputs, quantizer, trees, target_error, is_probability=False
            )
        return _Candidate(lowered, quantizer, trees, tolerance)


def _select_declared_features(features: FeatureArgument) -> list[Feature]:
    if features is None:
        return []
    return [feature for feature in features if isinstance(feature, Feature)]


def _prepare_rows(
    adapter: EstimatorAdapter, rows: Any, features: FeatureArgument, usage: FeatureUsage
) -> tuple[list[str], np.ndarray]:
    """Return the feature names, and `rows` as a float array in the estimator's column order."""
    rows = adapter.select_columns(rows)
    names = _resolve_feature_names(adapter, rows, features)
    labels = [list(column.label_codes) for column in adapter.columns]
    unused_indices = [index for index in range(adapter.feature_count) if not usage.is_used(index)]
    return names, convert_rows(rows, names, labels, unused_indices)


def _resolve_feature_names(
    adapter: EstimatorAdapter, rows: Any, features: FeatureArgument
) -> list[str]:
    """Take the names from `features`, else from `rows`, else from the estimator, else x0, x1..."""
    fitted_names = adapter.feature_names
    names = []
    if features is not None:
        names = [getattr(feature, "name", str(feature)) for feature in features]
    if not names:
        names = [str(column) for column in getattr(rows, "columns", ())]
    if not names:
        names = fitted_names or [f"x{index}" for index in range(adapter.feature_count)]

    if len(names) != adapter.feature_count:
        raise InputError(
            f"the estimator was fitted on {adapter.feature_count} features, "
            f"but {len(names)} are given"
        )
    if fitted_names and names != fitted_names and sorted(names) == sorted(fitted_names):
        raise InputError(
            f"features must be in the order that the estimator was fitted with: {fitted_names}"
        )
    return names


def _create_planners(
    adapter: EstimatorAdapter,
    names: list[str],
    rows: np.ndarray,
    usage: FeatureUsage,
    grid_indices: Collection[int],
) -> list[FeaturePlanner]:
    indices = [index for index in range(adapter.feature_count) if usage.can_represent_nan(index)]
    nan_indices = adapter.find_columns_accepting_nan(rows[0], indices)
    rows_have_nan = bool(np.isnan(rows).any())
    return [
        FeaturePlanner(
            name=names[index],
            values=rows[:, index],
            column=column,
            usage=usage,
            accepts_nan=index in nan_indices,
            rows_have_nan=rows_have_nan,
            grids=index in grid_indices,
        )
        for index, column in enumerate(adapter.columns)
    ]


def _propose_features(planners: Sequence[FeaturePlanner]) -> Iterator[list[Feature]]:
    """Yield distinct lists of features, from the widest ranges to the narrowest.

    Continuous columns are narrowed first, because that reduces their quantization step. Narrowing
    a column with a decimal scale only frees bits in the sum.
    """
    proposals = []
    for narrow_decimal_columns in (False, True):
        for margin in _MARGINS:
            features = []
            for planner in planners:
                keep_full_range = planner.has_decimal_scale and not narrow_decimal_columns
                column_margin = FULL_RANGE_MARGIN if keep_full_range else margin
                features.append(planner.plan_feature(column_margin))
            if features not in proposals:
                proposals.append(features)
                yield features
