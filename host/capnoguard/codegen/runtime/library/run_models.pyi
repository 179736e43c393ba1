"""Rendered from templates/run_models.py.jinja."""

from array import array

FULL_MODEL: int
CAPNOGRAM_MODEL: int
MAX_INPUT_COUNT: int
CAPNOGRAM_DELAYS_MS: tuple[int, ...]
FULL_DELAYS_MS: tuple[int, ...]
INPUT_COUNTS: tuple[int, ...]
OUTPUT_SCALES: tuple[int, ...]
MIN_AGES_YEARS: tuple[int, ...]
MAX_AGES_YEARS: tuple[int, ...]
DRUG_MASKS: tuple[int, ...]
FEATURE_INDICES: tuple[int, ...]
FIRST_CHECK_ROWS: tuple[int, ...]
CHECK_INPUTS: tuple[int, ...]
CHECK_SCORES: tuple[int, ...]
BREATH_OUTPUT_SCALE: int
BREATH_CHECK_INPUTS: tuple[int, ...]
BREATH_CHECK_SCORES: tuple[int, ...]

def score_apnea_inputs(model: int, inputs: array[int]) -> int: ...
def score_breath_features(features: array[int]) -> int: ...
