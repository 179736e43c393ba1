"""Assemble pipeline steps.

The expressions repeat scikit-learn's operations in the same order, so that rounding is identical
and a value equal to a split threshold takes the same branch.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from m2cgen import ast
from m2cgen.assemblers import utils

from capnoguard.codegen.assemblers.encoders import assemble_encoder, assemble_imputer
from capnoguard.codegen.assemblers.identification import get_class_name, make_unsupported_error
from capnoguard.codegen.limits import MAX_TERMS, check_limit
from capnoguard.codegen.nodes import SparseColumns, UnroundedVal, find_column, sum_exprs

Columns = Sequence[ast.Expr]

# The node type and the exclusive lower limit of the domain, for each supported function.
_FUNCTIONS: dict[np.ufunc, tuple[type[ast.Expr], float]] = {
    np.log1p: (ast.Log1pExpr, -1),
    np.log: (ast.LogExpr, 0),
    np.sqrt: (ast.SqrtExpr, -1e-300),
}


def assemble_steps(steps: Sequence[tuple[str, Any]], inputs: Columns) -> Columns:
    """Return the output columns of a pipeline's named `steps`."""
    for _, step in steps:
        inputs = _assemble_step(step, inputs)
    return inputs


def _assemble_step(step: Any, inputs: Columns) -> Columns:
    """Return the output columns of `step`, as `SparseColumns` if it returns a sparse matrix."""
    columns = _assemble_columns(step, inputs)
    check_limit(len(columns), MAX_TERMS, "columns after preprocessing")
    match get_class_name(step):
        case "Pipeline" | "PCA" | "TruncatedSVD":
            return columns
        case "ColumnTransformer":
            is_sparse = step.sparse_output_
        case "OneHotEncoder":
            is_sparse = step.sparse_output
        case _:
            is_sparse = isinstance(inputs, SparseColumns)
    return SparseColumns(columns) if is_sparse else columns


def _assemble_columns(step: Any, inputs: Columns) -> Columns:
    if step in (None, "passthrough"):
        return inputs
    if getattr(step, "clip", False):
        raise make_unsupported_error(
            step, "clip=True is not supported; declare a Feature with low and high instead"
        )
    match get_class_name(step):
        case "FunctionTransformer" if step.func is None:
            return inputs  # a fitted ColumnTransformer represents "passthrough" in this way
        case "FunctionTransformer" if step.func in _FUNCTIONS and not step.kw_args:
            return _assemble_function(step.func, inputs)
        case "SimpleImputer":
            return assemble_imputer(step, inputs)
        case "OneHotEncoder" | "OrdinalEncoder":
            return assemble_encoder(step, inputs)
        case "PCA":
            centered = _apply_elementwise(utils.sub, inputs, step.mean_)
            projected = _project_columns(centered, step.components_)
            deviations = np.sqrt(step.explained_variance_) if step.whiten else None
            return _apply_elementwise(utils.div, projected, deviations)
        case "TruncatedSVD":
            return _project_columns(inputs, step.components_)
        case "Pipeline":
            return assemble_steps(step.steps, inputs)
        case "StandardScaler":
            # Unlike the other scalers, it rounds its constants to the dtype of its input.
            means = step.mean_ if step.with_mean else None
            centered = _apply_elementwise(utils.sub, inputs, means, ast.NumVal)
            return _apply_elementwise(utils.div, centered, step.scale_, ast.NumVal)
        case "RobustScaler":
            centered = _apply_elementwise(utils.sub, inputs, step.center_)
            return _apply_elementwise(utils.div, centered, step.scale_)
        case "MaxAbsScaler":
            return _apply_elementwise(utils.div, inputs, step.scale_)
        case "MinMaxScaler":
            scaled = _apply_elementwise(utils.mul, inputs, step.scale_)
            return _apply_elementwise(utils.add, scaled, step.min_)
        case "PolynomialFeatures":
            return _assemble_polynomial_features(step, inputs)
        case "ColumnTransformer":
            return _assemble_column_transformer(step, inputs)
        case _ if type(step).__module__.startswith("sklearn.feature_selection"):
            return [inputs[index] for index in step.get_support(indices=True)]
    raise make_unsupported_error(
        step,
        "the supported pipeline steps are scalers, SimpleImputer, OneHotEncoder, OrdinalEncoder, "
        "PCA, TruncatedSVD, PolynomialFeatures, ColumnTransformer, feature selectors, and a "
        "FunctionTransformer of numpy's log1p, log or sqrt",
    )


def _assemble_function(function: np.ufunc, inputs: Columns) -> Columns:
    """Apply `function` to each column, and record its domain in the input columns."""
    node_type, exclusive_minimum = _FUNCTIONS[function]
    for expr in inputs:
        column = find_column(expr)
        if column:
            column.exclusive_minimum = max(column.exclusive_minimum, exclusive_minimum)
    return [node_type(expr) for expr in inputs]


def _assemble_polynomial_features(step: Any, inputs: Columns) -> Columns:
    check_limit(step.n_output_features_, MAX_TERMS, "interaction terms")
    outputs = []
    for powers in step.powers_:
        factors = [inputs[index] for index in np.repeat(range(len(inputs)), powers)]
        outputs.append(functools.reduce(utils.mul, factors) if factors else ast.NumVal(1))
    return outputs


def _assemble_column_transformer(transformer: Any, inputs: Columns) -> Columns:
    weights = transformer.transformer_weights or {}
    outputs: list[ast.Expr] = []
    for name, step, _ in transformer.transformers_:
        selected = [inputs[index] for index in transformer._transformer_to_input_indices[name]]
        if not selected or step == "drop":
            continue
        columns = _assemble_step(step, selected)
        if weights.get(name) is not None:
            columns = _apply_elementwise(utils.mul, columns, np.full(len(columns), weights[name]))
        outputs += columns
    return outputs


def _project_columns(inputs: Columns, components: np.ndarray) -> Columns:
    """Return the dot product of `inputs` with each row of `components`."""
    return [sum_exprs(_apply_elementwise(utils.mul, inputs, row)) for row in components]


def _apply_elementwise(
    operation: Callable[..., ast.Expr],
    inputs: Columns,
    constants: np.ndarray | None,
    constant_type: type[ast.NumVal] = UnroundedVal,
) -> Columns:
    """Return `operation(inputs[i], constants[i])` for each i; `inputs` if `constants` is None."""
    if constants is None:
        return inputs
    return [
        operation(expr, constant_type(constant))
        for expr, constant in zip(inputs, constants, strict=True)
    ]
