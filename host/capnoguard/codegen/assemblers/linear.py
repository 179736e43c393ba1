"""Assemble scikit-learn's linear models."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from m2cgen import ast
from m2cgen.assemblers import SUPPORTED_MODELS, SklearnLinearModelAssembler
from sklearn.base import is_classifier

from capnoguard.codegen.assemblers.identification import make_unsupported_error
from capnoguard.codegen.nodes import bind_inputs, build_softmax, sum_exprs

LINEAR_CLASS_NAMES = [
    name.removeprefix("sklearn_")
    for name, assembler in SUPPORTED_MODELS.items()
    if name.startswith("sklearn_") and issubclass(assembler, SklearnLinearModelAssembler)
]
LINEAR_CLASS_NAMES.append("QuantileRegressor")  # newer than m2cgen
_TERMS_PER_CHUNK = 200  # m2cgen's linear assembler recurses once per term


def assemble_linear(model: Any, inputs: Sequence[ast.Expr]) -> list[ast.Expr]:
    """Return the outputs of a linear model, including its inverse link function."""
    weight_rows = np.reshape(model.coef_, (-1, len(inputs)))
    if len(weight_rows) > 1 and not is_classifier(model):
        raise make_unsupported_error(model, "it has several outputs; fit one model for each")
    intercepts = np.broadcast_to(np.ravel(model.intercept_), len(weight_rows))
    margins = [
        _assemble_margin(weights, intercept, inputs)
        for weights, intercept in zip(weight_rows, intercepts, strict=True)
    ]
    if hasattr(model, "_base_loss") and type(model._base_loss.link).__name__ == "LogLink":
        return [ast.ExpExpr(margins[0])]
    if not hasattr(model, "predict_proba"):
        return margins
    if getattr(model, "loss", "log_loss") != "log_loss":
        raise make_unsupported_error(model, f"loss={model.loss!r} is not supported; use 'log_loss'")
    if len(margins) == 1:
        return [ast.SigmoidExpr(margins[0])]
    if _is_one_vs_rest(model):
        raise make_unsupported_error(
            model, "one-vs-rest is not supported; use a multinomial LogisticRegression"
        )
    return build_softmax(margins)


def _is_one_vs_rest(model: Any) -> bool:
    if hasattr(model, "loss"):  # SGDClassifier
        return True
    return model.solver == "liblinear" or getattr(model, "multi_class", None) == "ovr"


def _assemble_margin(weights: np.ndarray, intercept: float, inputs: Sequence[ast.Expr]) -> ast.Expr:
    """Return the expression `weights @ inputs + intercept`."""
    partial_sums = []
    for start in range(0, len(inputs), _TERMS_PER_CHUNK):
        chunk = slice(start, start + _TERMS_PER_CHUNK)
        chunk_intercept = intercept if start == 0 else 0
        chunk_model = SimpleNamespace(coef_=weights[chunk], intercept_=chunk_intercept)
        expr = SklearnLinearModelAssembler(chunk_model).assemble()
        partial_sums.append(bind_inputs(expr, inputs[chunk]))
    return sum_exprs(partial_sums)
