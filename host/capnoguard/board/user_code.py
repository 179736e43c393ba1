"""Load a user-supplied Python file: a sensor decoder, a sensor emulator or a device adapter."""

import contextlib
import sys
import traceback
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from capnoguard.errors import InputError

MAX_SOURCE_BYTES = 1 << 20
_MODULE_PREFIX = "capnoguard_user_"
_Base = TypeVar("_Base")


def read_source(path: Path) -> str:
    """Return the text of a Python file. Raise `InputError` if missing, too large or not UTF-8."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if path.stat().st_size > MAX_SOURCE_BYTES:
        raise InputError(f"{path}: over the limit of {MAX_SOURCE_BYTES >> 20} MB for Python source")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text ({error})") from error


def load_module(path: Path) -> ModuleType:
    """Import a file, which may import its siblings. The result is cached by path and content."""
    return _execute_module(path.resolve(), read_source(path))


def load_subclass(path: Path, base: type[_Base]) -> type[_Base]:
    """Return the only subclass of `base` that the file defines.

    Raise `InputError` if there is none, if there are several, or if it is abstract.
    """
    module = load_module(path)
    classes = {value for value in vars(module).values() if isinstance(value, type)}
    subclasses = [
        cls for cls in classes if issubclass(cls, base) and cls.__module__ == module.__name__
    ]
    if len(subclasses) != 1:
        raise InputError(
            f"{path}: must define one subclass of {base.__name__}, but defines {len(subclasses)}"
        )
    subclass = subclasses[0]
    missing_methods = sorted(getattr(subclass, "__abstractmethods__", ()))
    if missing_methods:
        raise InputError(f"{path}: {subclass.__name__} lacks {', '.join(missing_methods)}")
    return subclass


def locate_user_error(error: BaseException) -> str | None:
    """Return "FILE: line N: CAUSE" for the innermost traceback frame in a user-supplied file.

    Return None if the traceback has no such frame.
    """
    location = None
    for frame, line_number in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").startswith(_MODULE_PREFIX):
            location = f"{frame.f_code.co_filename}: line {line_number}"
    if location is None:
        return None
    if isinstance(error, InputError):
        return f"{location}: {error}"
    return f"{location}: {type(error).__name__}: {error}"


@contextlib.contextmanager
def translate_user_errors() -> Iterator[None]:
    """Convert an exception from a user-supplied file into an `InputError` with its location."""
    try:
        yield
    except Exception as error:
        message = locate_user_error(error)
        if message:
            raise InputError(message) from None
        raise


@lru_cache(maxsize=32)
def _execute_module(path: Path, source: str) -> ModuleType:
    module = ModuleType(_MODULE_PREFIX + path.stem)
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # `dataclass` looks up a class's module there
    sys.path.append(str(path.parent))
    try:
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        raise InputError(locate_user_error(error) or f"{path}: {error}") from error
    finally:
        sys.path.remove(str(path.parent))
    return module
