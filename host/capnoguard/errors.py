"""The exceptions that capnoguard raises deliberately.

Each message is shown to the user as it is, so it names the file, the location and the cause.
"""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

# Distributions whose name differs from the name of the module that they install.
_DISTRIBUTION_BY_MODULE = {"elftools": "pyelftools", "distributed": "dask[distributed]"}


class InputError(Exception):
    """An argument or an input file is invalid, or a file cannot be read or written."""

    exit_status = 2


class CheckFailed(Exception):
    """The input was valid, but an equivalence check, budget or expectation failed."""

    exit_status = 1


@contextmanager
def translate_os_errors(default_path: object = None) -> Iterator[None]:
    """Raise `InputError` for an `OSError`, naming the error's file or else `default_path`."""
    try:
        yield
    except OSError as error:
        path = error.filename or default_path
        if path is None:
            raise InputError(str(error)) from error
        raise InputError(f"{path}: {error.strerror or error}") from error


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import the optional dependency `module`.

    If it is missing, raise `InputError`, which names `purpose` and the `extra` to install.
    """
    try:
        return importlib.import_module(module)
    except ImportError as error:
        distribution = _DISTRIBUTION_BY_MODULE.get(module, module)
        raise InputError(
            f"{purpose} needs the package {module}: install capnoguard with its `{extra}` extra, "
            f"or run `pip install {distribution}`"
        ) from error
