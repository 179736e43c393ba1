"""Generate synthetic test inputs (probes) for the equivalence check and the device's self-test.

The generators use `np.random.RandomState`, whose output is the same in every numpy version, so that
exported files are reproducible.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from capnoguard.codegen.features import MISSING, Feature, clamp_rows
from capnoguard.codegen.floats import INFINITY_KEY, floats_to_keys, keys_to_floats, to_float32
from capnoguard.codegen.program import Program, Step
from capnoguard.codegen.quantizer import Quantizer
from capnoguard.codegen.trees import Split, Tree

RANDOM_PROBE_COUNT = 200
_SPECIAL_FLOATS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, -1e-45, 3.4e38, -3.4e38, -1]


def generate_integer_probes(
    program: Program, nominal_low: np.ndarray, nominal_high: np.ndarray
) -> np.ndarray:
    """Return integer rows for testing `score`.

    They are random rows between `nominal_low` and `nominal_high`, random rows over the features'
    full ranges, corners of those ranges, and rows on both sides of each split threshold.
    """
    rng = np.random.RandomState(1)
    low = np.array([feature.low for feature in program.features])
    high = np.array([feature.high for feature in program.features])
    has_sentinel = [feature.has_missing_sentinel for feature in program.features]
    shape = (RANDOM_PROBE_COUNT, len(program.features))

    nominal_rows = _generate_nominal_rows(nominal_low, nominal_high)
    is_low_corner = rng.randint(0, 2, shape, np.int64)
    corner_rows = np.where(is_low_corner, np.where(has_sentinel, MISSING, low), high)
    full_range_rows = rng.randint(low, high + 1, shape, np.int64)
    boundary_rows = _generate_boundary_rows(program, nominal_rows)
    rows = np.vstack([nominal_rows, full_range_rows, corner_rows, low, high, boundary_rows])
    return clamp_rows(program.features, rows)


def generate_float_probes(features: Sequence[Feature], row_count: int) -> np.ndarray:
    """Return float32 rows for testing `encode`.

    They mix values on and between quantization levels, values next to split thresholds, and
    special values such as NaN.
    """
    rng = np.random.RandomState(3)
    columns = []
    for feature in features:
        integers = rng.randint(feature.low - 2, feature.high + 3, row_count)
        step_fractions = rng.choice([0, 0, 0.25, 0.5], row_count)
        ordinary_values = feature.dequantize(integers + step_fractions)
        thresholds = rng.choice(feature.cuts, row_count) if feature.cuts else ordinary_values
        adjacent_keys = floats_to_keys(thresholds) + rng.randint(-1, 2, row_count)
        boundary_values = keys_to_floats(np.clip(adjacent_keys, -INFINITY_KEY, INFINITY_KEY))
        selectors = rng.choice(3, row_count, p=[0.4, 0.4, 0.2])
        special_values = rng.choice(_SPECIAL_FLOATS, row_count)
        columns.append(np.choose(selectors, [ordinary_values, boundary_values, special_values]))
    return to_float32(np.column_stack(columns))


def select_check_rows(program: Program, quantizer: Quantizer) -> tuple[tuple[int, ...], ...]:
    """Return three self-test rows, whose scores are at the 5th, 50th and 95th percentiles.

    The rows are synthetic, so that an exported model contains no patient's data.
    """
    rows = _generate_nominal_rows(*quantizer.training_range)
    scores = program.score(rows).reshape(len(rows), -1)[:, 0]
    sorted_rows = rows[np.argsort(scores, kind="stable")].tolist()
    indices = [len(rows) * percentile // 100 for percentile in (5, 50, 95)]
    return tuple(tuple(sorted_rows[index]) for index in indices)


def _generate_nominal_rows(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    rng = np.random.RandomState(0)
    return rng.randint(low, high + 1, (RANDOM_PROBE_COUNT, len(low)), np.int64)


def _generate_boundary_rows(program: Program, nominal_rows: np.ndarray) -> np.ndarray:
    """Return a pair of rows for each distinct split: one on each side of its threshold."""
    pairs: dict[tuple[Step, int], list[list[int]]] = {}
    for forest in program.forests:
        source_factors = [_find_input_factors(source) for source in forest.operands]
        for index, tree in enumerate(forest.data):
            start_row = nominal_rows[index % len(nominal_rows)].tolist()
            for split, pair in _iterate_boundary_pairs(tree, start_row, source_factors):
                pairs.setdefault((forest.operands[split.source], split.threshold), pair)
    return np.array(list(pairs.values()), np.int64).reshape(-1, len(program.features))


def _iterate_boundary_pairs(
    tree: Tree, start_row: list[int], source_factors: list[list[int]]
) -> Iterator[tuple[Split, list[list[int]]]]:
    """Yield each split with two rows that reach it and differ by 1 across its threshold."""
    pending = [(tree, start_row)]
    while pending:
        node, row = pending.pop()
        if not isinstance(node, Split):
            continue
        if not source_factors[node.source]:
            pending += [(node.left, row), (node.right, row)]
            continue
        varied_index, *other_indices = source_factors[node.source]
        fixed_product = math.prod(row[index] for index in other_indices if index != varied_index)
        boundary = node.threshold // (fixed_product or 1)
        if varied_index in other_indices:  # the feature is squared
            boundary = math.isqrt(abs(boundary))
        left_row = row.copy()
        left_row[varied_index] = boundary
        right_row = row.copy()
        right_row[varied_index] = boundary + 1
        yield node, [left_row, right_row]
        pending += [(node.left, left_row), (node.right, right_row)]


def _find_input_factors(step: Step) -> list[int]:
    """Return the indices of the features whose product is `step`; empty if it is no product."""
    if step.operation == "input":
        return [step.data[0]]
    if step.operation not in ("*", "clamp", "replace"):
        return []
    factors = []
    for operand in step.operands:
        operand_factors = _find_input_factors(operand)
        if not operand_factors:
            return []
        factors += operand_factors
    return factors
