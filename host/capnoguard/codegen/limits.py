"""Size limits and default error tolerances for exported models."""

from capnoguard.errors import InputError

MAX_FEATURES = 1024
MAX_CLASSES = 64
MAX_CATEGORIES = 1000  # per feature
MAX_THRESHOLDS = 65_534  # distinct split thresholds per feature; a rank must fit 16 bits
MAX_TERMS = 10_000  # columns after preprocessing
MAX_TREES = 5000
MAX_SPLITS = 500_000
MAX_DEPTH = 250  # keeps recursive tree traversals within Python's recursion limit

FOREST_TOLERANCE = 1e-4
SIGMOID_TOLERANCE = 5e-4  # also for a softmax and, relative to the prediction, for a log link
REGRESSION_TOLERANCE = 1e-4  # relative to the span of the predictions on the training rows
# A model with a log link saturates at this multiple of its largest training prediction.
LOG_LINK_HEADROOM = 256
# Lets a device convert a score to permille (score * 1000 / scale) within 31 bits.
MAX_PROBABILITY_SCALE = 1 << 20


def check_limit(count: int, limit: int, description: str) -> None:
    """Raise `InputError` if `count` exceeds `limit`. `description` names what is counted."""
    if count > limit:
        raise InputError(f"the model has {count:,} {description}; the limit is {limit:,}")
