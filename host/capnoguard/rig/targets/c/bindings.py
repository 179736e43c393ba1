"""ctypes classes that have the attributes and the methods of the Python core's classes."""

import ctypes
from array import array
from collections.abc import Callable
from typing import Any

from capnoguard.rig.targets.c.compiler import CompiledLibrary

_SCALAR_TYPES: dict[str, Any] = {
    "void": None,
    "bool": ctypes.c_bool,
    "uint8_t": ctypes.c_uint8,
    "int16_t": ctypes.c_int16,
    "int32_t": ctypes.c_int32,
}


class Bindings:
    """Creates each class on first use. `after_call` runs after every call of a method."""

    def __init__(self, library: CompiledLibrary, after_call: Callable[[], None]) -> None:
        self._library = library
        self._after_call = after_call
        self._types = dict(_SCALAR_TYPES)

    def get_type(self, name: str) -> Any:
        """Return the ctypes type of the class or the C scalar type `name`."""
        if name not in self._types:
            self._types[name] = self._create_class(name)
        return self._types[name]

    def _create_class(self, class_name: str) -> type:
        description = self._library.layout[class_name]
        fields: list[tuple[str, Any]] = []
        namespace: dict[str, Any] = {"_fields_": fields}
        for name, storage, type_name, length in description["fields"]:
            if storage == "pointer":
                fields.append((f"{name}_address", ctypes.c_void_p))
                namespace[name] = self._create_reference(f"{name}_address", type_name)
            elif storage == "array":
                fields.append((name, self.get_type(type_name) * length))
            else:
                fields.append((name, self.get_type(type_name)))
        for name, c_name, result in description["methods"]:
            namespace[name] = self._create_method(c_name, result)
        return type(class_name, (ctypes.Structure,), namespace)

    def _create_reference(self, field_name: str, type_name: str) -> property:
        def dereference(instance: ctypes.Structure) -> Any:
            return self.get_type(type_name).from_address(getattr(instance, field_name))

        return property(dereference)

    def _create_method(self, c_name: str, result_type: str) -> Callable[..., Any]:
        def call_method(*arguments: Any) -> Any:
            function = getattr(self._library.functions, c_name)
            function.restype = _SCALAR_TYPES[result_type]
            result = function(*map(_convert_argument, arguments))
            self._after_call()
            return result

        return call_method


def _convert_argument(argument: Any) -> Any:
    if isinstance(argument, ctypes.Structure):
        return ctypes.byref(argument)
    if isinstance(argument, array | bytearray):
        return ctypes.byref(ctypes.c_char.from_buffer(argument))
    return argument
