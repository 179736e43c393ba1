"""Identify estimators by their exact class, because a subclass may predict differently."""

from capnoguard.errors import InputError

_SUPPORTED_PACKAGES = ("sklearn", "xgboost", "lightgbm", "capnoguard")


def get_package_name(estimator: object) -> str:
    """Return the top-level package that defines the class of `estimator`."""
    return type(estimator).__module__.partition(".")[0]


def get_class_name(estimator: object) -> str:
    """Return the class name, qualified by its module unless it is from a supported package."""
    cls = type(estimator)
    if get_package_name(estimator) in _SUPPORTED_PACKAGES:
        return cls.__name__
    return f"{cls.__module__}.{cls.__name__}"


def make_unsupported_error(estimator: object, cause: str) -> InputError:
    """Return the error to raise for an estimator or pipeline step that cannot be exported."""
    return InputError(f"{get_class_name(estimator)} cannot be exported: {cause}")
