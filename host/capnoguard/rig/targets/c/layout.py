"""Describe the translated classes as JSON, from which `bindings` creates their ctypes classes."""

from typing import Any

from capnoguard.codegen.runtime.translator.program import Program
from capnoguard.codegen.runtime.translator.symbols import ArrayType, Attribute, Class


def describe_classes(program: Program, max_doses: int) -> dict[str, Any]:
    """Return the `fields` and the public `methods` of each class, by class name.

    A field is [name, storage, type, length], where the storage is "value", "array" or "pointer".
    A method is [name, C name, result type].
    """
    return {
        name: {
            "fields": [
                [attribute_name, *_describe_attribute(attribute, max_doses)]
                for attribute_name, attribute in owner.attributes.items()
            ],
            "methods": [
                [method.name, method.c_name, method.result.value]
                for method in owner.methods.values()
                if not method.name.startswith("_")
            ],
        }
        for name, owner in program.classes.items()
        if not owner.is_protocol
    }


def _describe_attribute(attribute: Attribute, max_doses: int) -> tuple[str, str, int]:
    attribute_type = attribute.type
    if isinstance(attribute_type, Class):
        return "value" if attribute.allocation else "pointer", attribute_type.name, 1
    if not isinstance(attribute_type, ArrayType):
        return "value", attribute_type.value, 1
    length = attribute_type.length
    if length is None:
        return "pointer", attribute_type.element, 1
    return "array", attribute_type.element, length.factor * (max_doses if length.macro else 1)
