"""The types and the declarations of a program in the portable subset."""

import ast
import re
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from capnoguard.codegen.runtime.translator.source import SourceFile

SYMBOL_PREFIX = "cg_"  # of each type, and of each function with external linkage
ELEMENT_RANGES = {  # narrowest first
    "uint8_t": range(256),
    "int16_t": range(-(2**15), 2**15),
    "int32_t": range(-(2**31) + 1, 2**31),
}
# The keywords of C and C++ that Python allows as names, and the names that the generated code uses.
_RESERVED_NAME_PATTERN = re.compile(
    r"alignas|alignof|asm|auto|bool|case|catch|char|const|constexpr|default|delete|do|double|enum"
    r"|explicit|export|extern|false|float|friend|goto|inline|int|long|mutable|namespace|new"
    r"|nullptr|operator|private|protected|public|register|restrict|short|signed|sizeof|static"
    r"|struct|switch|template|this|throw|true|typedef|typename|typeof|union|unsigned|using|virtual"
    r"|void|volatile|xor|memset|NULL|u?int\d+_t|cg_.*|CG_.*|__.*|.*[^\x00-\x7f].*"
)


class Scalar(Enum):
    INT = "int32_t"
    BOOL = "bool"
    NONE = "void"


class Length(NamedTuple):
    """An array length: `factor`, multiplied by the C macro `macro` if there is one."""

    factor: int
    macro: str = ""

    def __str__(self) -> str:
        if not self.macro:
            return str(self.factor)
        return self.macro if self.factor == 1 else f"{self.factor} * {self.macro}"


class ArrayType:
    """An `array`, a `bytearray` or a constant `tuple`, according to `kind`.

    An annotation gives neither the element type nor the length. They are inferred by union-find:
    all arrays that can reach the same variable are in one set, whose root holds the results.
    """

    def __init__(self, kind: str, element: str | None = None, length: Length | None = None) -> None:
        self.kind = kind
        self.length = length  # None for a reference to an array
        self._element = "uint8_t" if kind == "bytearray" else element
        self._lengths = {length} if length else set()
        self._is_written = False
        self._parent = self

    @property
    def element(self) -> str:
        """The C type of an element. An array that only C code supplies has 16-bit elements."""
        return self._find_root()._element or "int16_t"

    @property
    def possible_lengths(self) -> set[Length]:
        return {self.length} if self.length else self._find_root()._lengths

    @property
    def is_written(self) -> bool:
        return self._find_root()._is_written

    def mark_written(self) -> None:
        self._find_root()._is_written = True

    def unify(self, other: "ArrayType") -> bool:
        """Merge the two sets. Return False if their kinds or element types are incompatible."""
        root = self._find_root()
        other_root = other._find_root()
        elements = [name for name in ELEMENT_RANGES if name in (root._element, other_root._element)]
        if self.kind != other.kind or (len(elements) > 1 and self.kind != "tuple"):
            return False
        other_root._parent = root
        root._element = elements[-1] if elements else None
        root._lengths |= other_root._lengths
        root._is_written |= other_root._is_written
        return True

    def _find_root(self) -> "ArrayType":
        root = self
        while root._parent is not root:
            root = root._parent
        return root


@dataclass(eq=False)
class Module:
    name: str
    source: SourceFile
    imports: dict[str, tuple["Module", str | None]] = field(default_factory=dict)
    definitions: dict[str, "Symbol"] = field(default_factory=dict)


@dataclass(eq=False)
class Constant:
    """A module-level integer or tuple. `value` is a str if a C macro supplies it."""

    name: str
    module: Module
    node: ast.Assign
    value: int | str | None = None
    tuple_type: ArrayType | None = None


@dataclass(eq=False)
class Attribute:
    node: ast.AnnAssign
    type: "Type"
    allocation: ast.Call | None = None  # set if the instance contains the object or array
    is_reassigned: bool = False  # outside `__init__`


@dataclass(eq=False)
class Class:
    name: str
    module: Module
    node: ast.ClassDef
    is_protocol: bool
    attributes: dict[str, Attribute] = field(default_factory=dict)
    methods: dict[str, "Function"] = field(default_factory=dict)

    @property
    def c_name(self) -> str:
        return SYMBOL_PREFIX + self.name


@dataclass(eq=False)
class Function:
    name: str
    module: Module
    node: ast.FunctionDef
    owner: Class | None
    is_external: bool  # it has no body, and C code defines it
    parameters: dict[str, "Type"] = field(default_factory=dict)
    result: Scalar = Scalar.NONE
    callees: dict["Function", ast.Call] = field(default_factory=dict)
    has_side_effects: bool = False

    @property
    def is_constructor(self) -> bool:
        return self.name == "__init__"

    @property
    def is_private(self) -> bool:
        return self.name.startswith("_") and not self.is_constructor

    @property
    def c_name(self) -> str:
        name = self.name.strip("_")
        if self.owner:
            name = f"{self.owner.name}_{name}"
        elif self.is_external:
            return name
        return name if self.is_private else SYMBOL_PREFIX + name


Type = Scalar | ArrayType | Class
Symbol = Constant | Class | Function | Module


def check_name(source: SourceFile, node: ast.AST, name: str) -> None:
    """Raise `SubsetError` if `name` cannot be an identifier in the generated C."""
    if _RESERVED_NAME_PATTERN.fullmatch(name):
        raise source.create_error(node, f"the name `{name}` is reserved or invalid in C or C++")


def describe_type(value_type: Type) -> str:
    if isinstance(value_type, Scalar):
        return value_type.name.lower()
    if isinstance(value_type, Class):
        return value_type.name
    return f"{value_type.kind} of {value_type.element}"


def format_declaration(value_type: Type, name: str, is_read_only: bool = False) -> str:
    """Return the C declaration of a scalar, or of a pointer to an object or array."""
    if isinstance(value_type, Scalar):
        return f"{value_type.value} {name}"
    if isinstance(value_type, Class):
        return f"{'const ' if is_read_only else ''}{value_type.c_name} *{name}"
    is_read_only = is_read_only or not value_type.is_written
    return f"{'const ' if is_read_only else ''}{value_type.element} *{name}"
