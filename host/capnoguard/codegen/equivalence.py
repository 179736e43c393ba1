"""Check the integer program against the estimator, and generated Python against the program."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from capnoguard.codegen.features import Feature, encode_rows
from capnoguard.codegen.float_program import MAX_EXPONENT, FloatProgram
from capnoguard.codegen.floats import to_float32
from capnoguard.codegen.limits import LOG_LINK_HEADROOM
from capnoguard.codegen.probes import (
    RANDOM_PROBE_COUNT,
    generate_float_probes,
    generate_integer_probes,
)
from capnoguard.codegen.program import Program
from capnoguard.codegen.quantizer import Quantizer
from capnoguard.errors import CheckFailed

# Maps rows in natural units to floating-point predictions.
ReferenceFunction = Callable[[np.ndarray], np.ndarray]
# Maps a column's values to a mask of those that the estimator accepts.
DomainFilter = Callable[[np.ndarray], np.ndarray]

_NAN_PROBABILITY = 0.3
_VALUES_PER_BATCH = 1 << 22
_MIN_ROWS_PER_BATCH = 500
_REFERENCE_ROUNDING_EPSILONS = 64  # the allowance for the estimator's own rounding error
# Generated Python is tested on as many rows as take this many splits and steps: about 0.25 s.
_SOURCE_TEST_OPERATIONS = 300_000
_ESTIMATED_SPLITS_PER_TREE = 10
_ENCODER_TEST_VALUES = 2000
_MIN_ENCODER_TEST_ROWS = 8
_MAX_NAMES_IN_MESSAGE = 5
_FLOAT32_EPSILON = float(np.finfo(np.float32).eps)
# A distant probe is a training row with some values moved by up to 10**this times their span.
_MAX_DISTANCE_EXPONENT = 3
_DISTANT_VALUE_PROBABILITY = 0.3
_LIBRARIES = ("sklearn", "xgboost", "lightgbm")


@dataclass(frozen=True)
class EquivalenceResult:
    """The result of a passed equivalence check. The manifest calls it `proof`."""

    rows: int  # the number of training rows tested
    probes: int  # the number of synthetic rows tested
    largest_error: float  # the largest error observed
    error_bound: float  # the worst-case error for any covered input
    ceiling: float | None = None  # the prediction at which a model with a log link saturates


def verify_program(
    program: Program,
    quantizer: Quantizer,
    reference: ReferenceFunction,
    error_bound: float,
    tolerance: float,
    ceiling: float | None = None,
    domain_filters: Sequence[DomainFilter] = (),
    has_arithmetic: bool = True,
) -> EquivalenceResult:
    """Compare `program` with `reference` on the training rows and on synthetic probes.

    `domain_filters` has one function per column, or is empty. `has_arithmetic` is whether the
    estimator computes with the values, so that their dtype affects its rounding error. Raise
    `CheckFailed` if an error exceeds `error_bound` or `tolerance`.
    """
    training_row_count = len(quantizer.rows)
    probes = _generate_reference_probes(program, quantizer, domain_filters)
    rows = np.vstack([quantizer.rows, probes])
    integer_rows = np.vstack([quantizer.integers, encode_rows(quantizer.features, probes)])
    expected, actual = _predict_in_batches(program, reference, rows, integer_rows)
    if ceiling:
        expected = np.minimum(expected, ceiling)

    errors = np.abs(actual - expected).max(axis=1)
    magnitudes = np.abs(expected).max(axis=1)
    epsilon = float(np.finfo(rows.dtype if has_arithmetic else float).eps)
    reference_rounding = _REFERENCE_ROUNDING_EPSILONS * epsilon * max(1, float(magnitudes.max()))
    max_errors = np.full(len(errors), min(error_bound, tolerance))
    if ceiling:  # with a log link, the error is proportional to the prediction
        growth = np.clip(magnitudes / magnitudes[:training_row_count].max(), 1, LOG_LINK_HEADROOM)
        max_errors = np.minimum(error_bound, tolerance * growth)

    is_acceptable = errors <= max_errors + reference_rounding  # False for NaN
    failed_indices = np.flatnonzero(~is_acceptable)
    if len(failed_indices):
        index = failed_indices[0]
        output_index = np.abs(actual[index] - expected[index]).argmax()
        is_training_row = index < training_row_count
        location = f"row {index + 1}" if is_training_row else f"the input {rows[index].tolist()}"
        cause = _diagnose_failure(quantizer, errors.max(), error_bound)
        if rows.dtype == np.float32 and errors.max() > error_bound:
            double = predict_in_precision(reference, rows[failed_indices], np.float64)
            if np.abs(actual[failed_indices] - double).max() <= error_bound:
                cause = "the estimator's own float32 rounding is that large: use --dtype float64"
        raise CheckFailed(
            f"the equivalence check failed at {location}: the original model gives "
            f"{expected[index, output_index]:.9g} and the integer model "
            f"{actual[index, output_index]:.9g} ({len(failed_indices):,} of {len(errors):,} inputs "
            f"differ by more than {min(error_bound, tolerance):.2g}); "
            f"{cause}"
        )
    return EquivalenceResult(
        rows=training_row_count,
        probes=len(probes),
        largest_error=_round_up(errors.max()),
        error_bound=_round_up(error_bound + reference_rounding),
        ceiling=ceiling,
    )


def verify_float_program(
    program: FloatProgram,
    quantizer: Quantizer,
    reference: ReferenceFunction,
    error_bound: float,
    domain_filters: Sequence[DomainFilter],
) -> None:
    """Compare `program` with `reference`, on the training rows and far outside their range.

    The training rows are evaluated in float32, as on the device. Raise `CheckFailed` if an error
    exceeds `error_bound` plus the float32 rounding of the prediction.
    """
    probes = _generate_distant_probes(program, quantizer, domain_filters)
    single = predict_in_precision(reference, probes, np.float32)
    double = predict_in_precision(reference, probes, np.float64)
    with np.errstate(invalid="ignore"):
        is_covered = (np.abs(single - double) <= error_bound).all(axis=1)
    is_covered &= (np.abs(double) < math.exp(MAX_EXPONENT)).all(axis=1)
    rows = np.vstack([quantizer.rows, probes[is_covered]])
    expected = np.reshape(reference(quantizer.rows), (len(quantizer.rows), -1))
    actual = program.predict(to_float32(quantizer.rows))
    if is_covered.any():
        expected = np.vstack([expected, double[is_covered]])
        actual = np.vstack([actual, program.predict(probes[is_covered])])
    _check_predictions("the floating-point model", rows, actual, expected, error_bound)


def predict_in_precision(reference: ReferenceFunction, rows: np.ndarray, dtype: Any) -> np.ndarray:
    """Return the predictions for `rows` cast to `dtype`; all NaN if the estimator rejects them."""
    try:
        with np.errstate(over="ignore"):
            return np.reshape(reference(rows.astype(dtype)), (len(rows), -1))
    except ValueError:
        return np.full((len(rows), 1), np.nan)


def verify_python_source(
    program: Program, source: str, check_rows: Sequence[Sequence[int]]
) -> None:
    """Execute the generated `source` on `check_rows` and on a sample of probes.

    Raise `CheckFailed` unless it returns exactly the same integers as `program`.
    """
    namespace: dict[str, Any] = {}
    exec(source, namespace)
    _verify_score_function(program, namespace.get("score") or namespace["scores"], check_rows)
    if "encode" in namespace:
        _verify_encode_function(program.features, namespace["encode"])


def verify_float_source(
    program: FloatProgram, source: str, rows: np.ndarray, error_bound: float
) -> None:
    """Execute the generated `predict` on `rows`. Raise `CheckFailed` if it is not `program`."""
    namespace: dict[str, Any] = {}
    exec(source, namespace)
    expected = program.predict(rows)
    actual = np.reshape([namespace["predict"](row) for row in rows.tolist()], expected.shape)
    _check_predictions("the generated `predict`", rows, actual, expected, error_bound)


def _check_predictions(
    subject: str, rows: np.ndarray, actual: np.ndarray, expected: np.ndarray, error_bound: float
) -> None:
    rounding_errors = _REFERENCE_ROUNDING_EPSILONS * _FLOAT32_EPSILON * np.abs(expected)
    is_acceptable = np.abs(actual - expected) <= error_bound + rounding_errors  # False for NaN
    if not is_acceptable.all():
        index, output_index = np.argwhere(~is_acceptable)[0]
        raise CheckFailed(
            f"the equivalence check failed at the input {rows[index].tolist()}: {subject} gives "
            f"{actual[index, output_index]:.9g}, expected {expected[index, output_index]:.9g}; if "
            "large terms cancel in float32, center the columns or regularize the model"
        )


def _generate_distant_probes(
    program: FloatProgram, quantizer: Quantizer, domain_filters: Sequence[DomainFilter]
) -> np.ndarray:
    """Return training rows in which some inputs of `program` are far outside their range."""
    rng = np.random.RandomState(4)
    probes = quantizer.rows[rng.randint(len(quantizer.rows), size=RANDOM_PROBE_COUNT)].astype(float)
    lows, highs = quantizer.training_range
    for index in [int(step.data[0]) for step in program.steps if step.operation == "input"]:
        feature = quantizer.features[index]
        span = np.ptp(feature.dequantize([lows[index], highs[index]]))
        distances = span * 10 ** rng.uniform(0, _MAX_DISTANCE_EXPONENT, len(probes))
        values = to_float32(probes[:, index] + distances * rng.choice([-1, 1], len(probes)))
        is_moved = rng.rand(len(probes)) < _DISTANT_VALUE_PROBABILITY
        is_moved &= domain_filters[index](values)
        probes[is_moved, index] = values[is_moved]
    return probes


def _verify_score_function(
    program: Program, score: Callable[[list[int]], Any], check_rows: Sequence[Sequence[int]]
) -> None:
    low = np.min(check_rows, axis=0)
    high = np.max(check_rows, axis=0)
    probes = generate_integer_probes(program, low, high)
    tree_count = sum(len(forest.data) for forest in program.forests)
    operations_per_row = len(program.steps) + _ESTIMATED_SPLITS_PER_TREE * tree_count
    stride = math.ceil(len(probes) * operations_per_row / _SOURCE_TEST_OPERATIONS)
    rows = np.vstack([check_rows, probes[::stride]])
    for row, expected in zip(rows.tolist(), program.score(rows).tolist(), strict=True):
        actual = score(row)
        if actual != expected:
            raise CheckFailed(
                f"the equivalence check failed at features={row}: the generated code gives "
                f"{actual}, expected {expected}"
            )


def _verify_encode_function(
    features: Sequence[Feature], encode: Callable[[list[float]], list[int]]
) -> None:
    row_count = max(_MIN_ENCODER_TEST_ROWS, _ENCODER_TEST_VALUES // len(features))
    rows = generate_float_probes(features, row_count)
    # Generated code stores each scale as float32, so with any other scale it may round differently.
    is_bit_exact = all(float(to_float32(feature.scale)) == feature.scale for feature in features)
    for row, expected in zip(rows.tolist(), encode_rows(features, rows).tolist(), strict=True):
        actual = encode(row)
        if is_bit_exact and actual != expected:
            raise CheckFailed(
                f"the equivalence check failed at values={row}: the generated `encode` gives "
                f"{actual}, expected {expected}"
            )


def _generate_reference_probes(
    program: Program, quantizer: Quantizer, domain_filters: Sequence[DomainFilter]
) -> np.ndarray:
    """Return probes in natural units that the estimator accepts, including some with NaN."""
    probes = quantizer.decode_rows(generate_integer_probes(program, *quantizer.training_range))
    rng = np.random.RandomState(2)
    nan_mask = rng.rand(RANDOM_PROBE_COUNT, probes.shape[1]) < _NAN_PROBABILITY
    nan_mask &= [feature.missing is not None for feature in quantizer.features]
    nan_probes = np.where(nan_mask, np.nan, probes[:RANDOM_PROBE_COUNT])
    probes = np.vstack([probes, nan_probes[nan_mask.any(axis=1)]])
    # Replace each value that the estimator would reject with a training value.
    for index, find_accepted in enumerate(domain_filters):
        column = probes[:, index]
        training_values = np.resize(quantizer.rows[:, index], len(column))
        probes[:, index] = np.where(find_accepted(column), column, training_values)
    return probes


def _predict_in_batches(
    program: Program, reference: ReferenceFunction, rows: np.ndarray, integer_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the predictions of `reference` and of `program`, with one column per output."""
    values_per_row = max(len(program.steps), len(program.features))
    batch_count = math.ceil(len(rows) * values_per_row / _VALUES_PER_BATCH)
    batch_count = min(batch_count, math.ceil(len(rows) / _MIN_ROWS_PER_BATCH))
    predictions = [reference(batch) for batch in np.array_split(rows, batch_count)]
    scores = [program.score(batch) for batch in np.array_split(integer_rows, batch_count)]
    expected = np.concatenate(predictions).astype(float).reshape(len(rows), -1)
    actual = np.concatenate(scores).reshape(expected.shape) / program.output_scale
    return expected, actual


def _diagnose_failure(quantizer: Quantizer, largest_error: float, error_bound: float) -> str:
    """Describe the likely cause of a failed check, and any remedies."""
    remedies = []
    # An error within the bound is due to rounding. A larger one means that the models differ.
    if largest_error <= error_bound:
        remedies.append(f"accept it with a tolerance of {_round_up(1.5 * error_bound):g}")

    features = quantizer.features
    lossy_names = [repr(features[index].name) for index in np.flatnonzero(quantizer.is_lossy)]
    if len(lossy_names) > _MAX_NAMES_IN_MESSAGE:
        lossy_names[_MAX_NAMES_IN_MESSAGE:] = ["..."]
    if lossy_names:
        cause = f"the values of {', '.join(lossy_names)} are finer than their declared scale"
        remedies.append("declare no features, or fit on rows that are rounded to that scale")
    elif not largest_error <= error_bound:
        versions = [
            f"{name} {sys.modules[name].__version__}" for name in _LIBRARIES if name in sys.modules
        ]
        cause = (
            "rounding cannot explain that difference, so the estimator uses an option or a library "
            f"version ({', '.join(versions)}) whose behavior capnoguard does not reproduce"
        )
    elif any(feature.covers_between and feature.offset for feature in features):
        cause = "16-bit quantization of the continuous columns is too coarse for their weights"
    else:
        cause = "this model cannot be computed to that accuracy in 31-bit arithmetic"
    return f"{cause}: {', or '.join(remedies)}" if remedies else cause


def _round_up(value: float) -> float:
    """Round up to two significant digits, so that manifests do not vary between platforms."""
    if not value:
        return 0.0
    exponent = math.floor(math.log10(value)) - 1
    return float(f"{math.ceil(value / 10**exponent)}e{exponent}")
