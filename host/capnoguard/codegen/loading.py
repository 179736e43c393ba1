"""Load a fitted estimator from a file."""

import re
from pathlib import Path
from typing import Any

from capnoguard.errors import InputError, import_extra

MAX_MODEL_BYTES = 256 << 20
_SIGNATURE_BYTES = 64
_XGBOOST_SIGNATURE = re.compile(rb'\s*\{\s*"learner"|\{L\x00')  # JSON or UBJSON
_XGBOOST_UBJSON_TRAILER = re.compile(rb"version\[#L\x00{7}\x03(i.){3}\}\Z", re.DOTALL)
_LIGHTGBM_SIGNATURE = re.compile(rb"tree\r?\n")


def is_manifest(path: Path) -> bool:
    """Return whether `path` is a JSON file other than an XGBoost model."""
    return path.suffix.lower() == ".json" and not _XGBOOST_SIGNATURE.match(_read_signature(path))


def load_estimator(path: Path) -> Any:
    """Load an XGBoost model file, a LightGBM model file or a joblib file.

    The first two are only parsed. A joblib file is unpickled, which executes code from the file.
    Raise `InputError` if the file is missing, too large or invalid.
    """
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    size_bytes = path.stat().st_size
    if size_bytes > MAX_MODEL_BYTES:
        raise InputError(
            f"{path}: the file has {size_bytes:,} bytes; the limit is {MAX_MODEL_BYTES >> 20} MB"
        )
    signature = _read_signature(path)
    if _XGBOOST_SIGNATURE.match(signature):
        return _load_xgboost(path)
    if _LIGHTGBM_SIGNATURE.match(signature):
        return _load_lightgbm(path)
    return _load_joblib(path)


def _read_signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_SIGNATURE_BYTES)


def _load_xgboost(path: Path) -> Any:
    xgboost = import_extra("xgboost", "xgboost", f"{path}: reading it")
    content = bytearray(path.read_bytes())
    # XGBoost reads past the end of a truncated UBJSON buffer.
    is_ubjson = content.startswith(b"{L")
    if is_ubjson and not _XGBOOST_UBJSON_TRAILER.search(content[-_SIGNATURE_BYTES:]):
        raise InputError(f"{path}: the XGBoost model file is truncated")
    try:
        booster = xgboost.Booster(model_file=content)
        wrapper_metadata = booster.attr("scikit_learn")
        if not wrapper_metadata:
            return booster
        # Unlike a Booster, the scikit-learn wrapper predicts with the best iteration.
        is_classifier = "classifier" in wrapper_metadata
        estimator = xgboost.XGBClassifier() if is_classifier else xgboost.XGBRegressor()
        estimator.load_model(content)
        return estimator
    except (ValueError, TypeError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path}: XGBoost cannot read it ({cause})") from error


def _load_lightgbm(path: Path) -> Any:
    lightgbm = import_extra("lightgbm", "lightgbm", f"{path}: reading it")
    text = path.read_text(encoding="utf-8", errors="replace")
    # LightGBM aborts the process on a truncated file.
    if "\nend of trees" not in text:
        raise InputError(f"{path}: the LightGBM model file is truncated")
    # With tree_sizes, it parses the trees in threads, where an error also aborts the process.
    text = re.sub(r"(?m)^tree_sizes=.*\n", "", text)
    try:
        return lightgbm.Booster(model_str=text)
    except (lightgbm.basic.LightGBMError, ValueError) as error:
        raise InputError(f"{path}: LightGBM cannot read it ({error})") from error


def _load_joblib(path: Path) -> Any:
    import joblib

    try:
        return joblib.load(path)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{path}: loading it needs the package {error.name}, which is not installed"
        ) from error
    except Exception as error:  # unpickling can raise any exception
        raise InputError(
            f"{path}: not a joblib file of an estimator ({type(error).__name__}: {error})"
        ) from error
