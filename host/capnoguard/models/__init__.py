"""The four model kinds: training, prediction and simulated cohorts."""

import importlib

from capnoguard.errors import InputError
from capnoguard.models.kind import ModelKind
from capnoguard.runs import MODEL_KINDS


def get_model_kind(name: str) -> ModelKind:
    """Return the `ModelKind` called `name`. Raise `InputError` if there is none."""
    if name not in MODEL_KINDS:
        raise InputError(f"unknown model kind {name!r}; expected one of {', '.join(MODEL_KINDS)}")
    package = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
    model_kind: ModelKind = package.KIND
    return model_kind
