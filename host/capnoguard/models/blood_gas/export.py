"""Convert the dead-space baseline and the pairwise model to device models and run files."""

from typing import Any

import numpy as np
from m2cgen import ast
from m2cgen.assemblers import utils

from capnoguard.codegen import Feature, Model
from capnoguard.codegen.formulas import (
    add_range_constants,
    build_linear_expr,
    convert_formula,
    declare_feature,
)
from capnoguard.codegen.nodes import scale_expr, sum_exprs
from capnoguard.models.advisory.estimates import Ranges
from capnoguard.models.blood_gas.dataset import PCO2_INDEX, PH_INDEX, get_scale
from capnoguard.models.blood_gas.estimators import (
    DEAD_SPACE_RANGES,
    SIGMOID_CENTRES_PH,
    SIGMOID_WIDTH_PH,
    PairwiseModel,
    apply_weights,
    estimate_by_dead_space,
)
from capnoguard.models.driver import build_run_files

# The maximum difference between a device model and its floating-point reference.
_PH_TOLERANCE = 0.0005
_PCO2_TOLERANCE_MMHG = 0.04
_FOLD_PH_TOLERANCE = 5e-5
# The fixed-point scales that capno.advisors.blood_gas expects.
_SPREAD_SCALE = 100_000
_MARGIN_SCALE = 10_000

_PH_MEANING = "the arterial pH"
_PCO2_MEANING = "arterial CO2 in mmHg"
_FOLD_MEANING = "a fold model's pH minus the mean over all fold models"


def build_published_files() -> dict[str, str | bytes]:
    """Return the files of the bundled run, by name."""
    origin = {
        "trained_on": "nothing: constant dead space and Henderson-Hasselbalch",
        "simulated": False,
    }
    return build_run_files("blood-gas", build_dead_space_models(), origin, build_run_details(None))


def build_run_details(model: PairwiseModel | None) -> dict[str, Any]:
    """Return the entries of run.json that `predict` needs. None is the dead-space baseline."""
    if model is None:
        return {"method": "dead_space"}
    return {"method": "pairwise", "model": model.to_json()}


def build_dead_space_models() -> list[Model]:
    """Return the device models for pH and PCO2 of the dead-space baseline."""
    features = _declare_features(DEAD_SPACE_RANGES)
    previous_ph, previous_pco2, previous_etco2, etco2 = map(ast.FeatureRef, range(len(features)))
    log10_etco2_ratio = scale_expr(ast.LogExpr(utils.div(etco2, previous_etco2)), 1 / np.log(10))
    ph_model = convert_formula(
        "blood_gas_ph",
        utils.sub(previous_ph, log10_etco2_ratio),
        features,
        lambda rows: estimate_by_dead_space(rows)[:, PH_INDEX],
        _PH_TOLERANCE,
    )
    pco2_model = convert_formula(
        "blood_gas_pco2",
        utils.div(utils.mul(previous_pco2, etco2), previous_etco2),
        features,
        lambda rows: estimate_by_dead_space(rows)[:, PCO2_INDEX],
        _PCO2_TOLERANCE_MMHG,
    )
    ph_model = add_range_constants(ph_model, FOLDS=0)
    return [ph_model.copy_with(meaning=_PH_MEANING), pco2_model.copy_with(meaning=_PCO2_MEANING)]


def build_pairwise_models(model: PairwiseModel) -> list[Model]:
    """Return the device models for pH, for PCO2 and for each fold of `model`."""
    ph_model = _convert_weights("blood_gas_ph", model, model.weights[PH_INDEX], _PH_TOLERANCE)
    predictor_scales = [get_scale(name) for name in model.ranges]
    ph_model = add_range_constants(
        ph_model.copy_with(meaning=_PH_MEANING),
        FOLDS=len(model.fold_weights),
        MARGIN=_encode_margin_weights(model.margin_weights[PH_INDEX], "ph"),
        MEANS=_round_to_integers(model.means * predictor_scales),
        SPREAD_LIMIT=_round_to_integers(model.spread_limit * _SPREAD_SCALE),
        STRETCHES=_round_to_integers(model.stretches * 100),
        ACIDOSIS_STRETCH=_round_to_integers(model.acidosis_stretch * 100),
    )
    pco2_model = _convert_weights(
        "blood_gas_pco2", model, model.weights[PCO2_INDEX], _PCO2_TOLERANCE_MMHG
    )
    pco2_margin = _encode_margin_weights(model.margin_weights[PCO2_INDEX], "pco2_mmhg")
    pco2_model = pco2_model.copy_with(meaning=_PCO2_MEANING, constants={"MARGIN": pco2_margin})

    device_models = [ph_model, pco2_model]
    deviation_weights = model.fold_weights - model.fold_weights.mean(axis=0)
    for number, weights in enumerate(deviation_weights, start=1):
        fold_model = _convert_weights(f"blood_gas_fold{number}", model, weights, _FOLD_PH_TOLERANCE)
        device_models.append(fold_model.copy_with(meaning=_FOLD_MEANING))
    return device_models


def _declare_features(ranges: Ranges) -> list[Feature]:
    return [declare_feature(name, get_scale(name), bounds) for name, bounds in ranges.items()]


def _convert_weights(
    name: str, model: PairwiseModel, weights: np.ndarray, tolerance: float
) -> Model:
    """Convert one output of `model`, whose `weights` have the shape (basis, 1 + predictor)."""
    linear_terms = []
    for basis_weights in weights:
        slopes = basis_weights[1:]
        intercept = basis_weights[0] - slopes @ model.means
        linear_terms.append(build_linear_expr(slopes, intercept))
    terms = [linear_terms[0]]  # the first basis function is the constant 1
    for centre_ph, linear_term in zip(SIGMOID_CENTRES_PH, linear_terms[1:], strict=True):
        terms.append(utils.mul(_build_sigmoid(centre_ph), linear_term))

    def compute_reference(rows: np.ndarray) -> np.ndarray:
        return apply_weights(weights[None], model.means, rows)[:, 0]

    features = _declare_features(model.ranges)
    return convert_formula(name, sum_exprs(terms), features, compute_reference, tolerance)


def _build_sigmoid(centre_ph: float) -> ast.Expr:
    """Return a sigmoid of the previous pH, which is feature 0."""
    offset = utils.sub(ast.FeatureRef(0), ast.NumVal(centre_ph))
    return ast.SigmoidExpr(scale_expr(offset, 1 / SIGMOID_WIDTH_PH))


def _encode_margin_weights(weights: np.ndarray, target: str) -> list[int]:
    """Convert the margin weights (intercept, spread, gas age) of `target` to fixed point."""
    feature_scales = [1, _SPREAD_SCALE, 1]
    return _round_to_integers(weights * get_scale(target) * _MARGIN_SCALE / feature_scales)


def _round_to_integers(values: np.ndarray) -> Any:
    """Return `values` as an int, or as nested lists of int."""
    return np.rint(values).astype(int).tolist()
