"""Check the arguments of a public function against its type annotations."""

import dataclasses
import inspect
import numbers
import os
import reprlib
import types
import typing
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from capnoguard.errors import InputError

_UNION_TYPES = (typing.Union, types.UnionType)
# The abstract types include NumPy's scalars.
_NUMBER_TYPES = {int: numbers.Integral, float: numbers.Real}
# Every function that takes `models` also accepts a single run directory.
_ANNOTATION_BY_PARAMETER = {"models": str | Path | Sequence[str | Path]}


def check_arguments(
    function: Callable[..., Any], arguments: Sequence[Any], options: Mapping[str, Any]
) -> inspect.BoundArguments:
    """Bind `arguments` and `options` to the parameters of `function`, and check their types.

    A path-like object becomes a `str` where its own type is not accepted. Raise `InputError` for
    a value of the wrong type and, as Python does, `TypeError` for a missing or unknown argument.
    """
    signature = inspect.signature(function)
    try:
        bound = signature.bind(*arguments, **options)
    except TypeError as error:
        raise TypeError(f"{function.__name__}(): {error}") from None
    for name, value in bound.arguments.items():
        parameter = signature.parameters[name]
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        annotation = _ANNOTATION_BY_PARAMETER.get(name, parameter.annotation)
        if _has_type(value, annotation):
            continue
        if not (isinstance(value, os.PathLike) and _has_type(os.fspath(value), annotation)):
            raise InputError(
                f"{name} is {reprlib.repr(value)}, "
                f"of type {type(value).__name__}; expected {_format_type(annotation)}"
            )
        bound.arguments[name] = os.fspath(value)
    return bound


def _has_type(value: Any, annotation: Any) -> bool:
    """Return whether `value` fits `annotation`. Any value fits an annotation that is no class."""
    origin = typing.get_origin(annotation) or annotation
    type_arguments = typing.get_args(annotation)
    if origin in _UNION_TYPES:
        return any(_has_type(value, member) for member in type_arguments)
    if origin is typing.Literal:
        return value in type_arguments
    if origin in (Any, inspect.Parameter.empty) or not isinstance(origin, type):
        return True
    if origin in _NUMBER_TYPES:
        return isinstance(value, _NUMBER_TYPES[origin]) and not isinstance(value, bool)
    if origin is bool:
        return isinstance(value, numbers.Integral) or type(value).__name__ == "bool"  # NumPy's
    if origin is type:
        return isinstance(value, type) and issubclass(value, type_arguments or object)
    if origin in (Sequence, Iterable, Collection):
        return _is_iterable_of(value, type_arguments[0] if type_arguments else Any)
    if dataclasses.is_dataclass(origin):  # any object that has the same fields
        return all(hasattr(value, field.name) for field in dataclasses.fields(origin))
    return isinstance(value, origin)


def _is_iterable_of(value: Any, item_annotation: Any) -> bool:
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        return False
    if not isinstance(value, Collection):  # checking would consume an iterator
        return True
    items = (os.fspath(item) if isinstance(item, os.PathLike) else item for item in value)
    return all(_has_type(item, item_annotation) for item in items)


def _format_type(annotation: Any) -> str:
    """Return `annotation` without module names, as in `str or a list of (str or Path)`."""
    origin = typing.get_origin(annotation) or annotation
    names = [_format_type(argument) for argument in typing.get_args(annotation)]
    if origin in _UNION_TYPES or origin is typing.Literal:
        return " or ".join(names)
    if origin in (Sequence, Iterable, Collection) and names:
        return f"a list of ({names[0]})" if " " in names[0] else f"a list of {names[0]}"
    if origin is type and names:
        return f"a subclass of {names[0]}"
    return "None" if origin is types.NoneType else getattr(origin, "__name__", repr(origin))
