"""Derive the C library's model constants from exported models, by the firmware's own rules."""

from collections.abc import Mapping
from types import ModuleType

from capno.scoring.apnea_model import GeneratedApneaModel, load_apnea_models
from capno.scoring.breath_model import MODEL as BREATH_MODEL
from capno.scoring.breath_model import BreathModel
from capnoguard.codegen.model import Model
from capnoguard.errors import InputError

APNEA_MODEL_NAMES = ("full", "capnogram")  # by model code

ModelConstants = dict[str, int | tuple[int, ...]]


def compute_model_constants(models: Mapping[str, Model]) -> ModelConstants:
    """Return the constants of `library/run_models.pyi`, for `models` by name.

    Raise `InputError` if the firmware would reject a model at boot.
    """
    modules = {name: _import_model(model) for name, model in models.items()}
    full, capnogram = load_apnea_models(modules)
    faults = {
        "apnea_full": full.is_faulty,
        "apnea_capnogram": capnogram.is_faulty,
        BREATH_MODEL: BreathModel(modules.get(BREATH_MODEL)).is_faulty,
    }
    for name, is_faulty in faults.items():
        if is_faulty:
            raise InputError(
                f"the model {name} is missing, or its features or constants differ from those "
                "that the firmware expects; train it again with this version of capnoguard"
            )
    breath_module = modules[BREATH_MODEL]
    return _compute_apnea_constants(modules, full, capnogram) | {
        "BREATH_OUTPUT_SCALE": breath_module.OUTPUT_SCALE,
        "BREATH_CHECK_INPUTS": tuple(value for row, _ in breath_module.CHECKS for value in row),
        "BREATH_CHECK_SCORES": tuple(score for _, score in breath_module.CHECKS),
    }


def _import_model(model: Model) -> ModuleType:
    module = ModuleType(model.name)
    exec(model.generate_python(), module.__dict__)
    return module


def _compute_apnea_constants(
    modules: Mapping[str, ModuleType], full: GeneratedApneaModel, capnogram: GeneratedApneaModel
) -> ModelConstants:
    """Return tables that are indexed by model code, with rows padded to the largest input count."""
    input_counts = (full.input_count, capnogram.input_count)
    row_length = max(input_counts)
    # An absent full model has no inputs, so the values that fill its entries are never used.
    pair = (full if full.input_count else capnogram, capnogram)
    if len(pair[0].delays_ms) != len(capnogram.delays_ms):
        raise InputError("apnea_full and apnea_capnogram must have DELAYS_MS of the same length")

    feature_indices: list[int] = []
    first_check_rows = [0]
    check_inputs: list[int] = []
    check_scores = []
    for name, model in zip(APNEA_MODEL_NAMES, pair, strict=True):
        padding = [0] * (row_length - model.input_count)
        feature_indices += [*model.feature_indices, *padding]
        for row, score in getattr(modules.get(f"apnea_{name}"), "CHECKS", ()):
            check_inputs += [*row, *padding]
            check_scores.append(score)
        first_check_rows.append(len(check_scores))
    return {
        "FULL_MODEL": APNEA_MODEL_NAMES.index("full"),
        "CAPNOGRAM_MODEL": APNEA_MODEL_NAMES.index("capnogram"),
        "MAX_INPUT_COUNT": row_length,
        "FULL_DELAYS_MS": pair[0].delays_ms,
        "CAPNOGRAM_DELAYS_MS": capnogram.delays_ms,
        "INPUT_COUNTS": input_counts,
        "OUTPUT_SCALES": tuple(model.output_scale for model in pair),
        "MIN_AGES_YEARS": tuple(model.population._min_age_years for model in pair),
        "MAX_AGES_YEARS": tuple(model.population._max_age_years for model in pair),
        "DRUG_MASKS": tuple(model.population._drug_mask for model in pair),
        "FEATURE_INDICES": tuple(feature_indices),
        "FIRST_CHECK_ROWS": tuple(first_check_rows),
        "CHECK_INPUTS": tuple(check_inputs),
        "CHECK_SCORES": tuple(check_scores),
    }
