"""Code builders for Python, viper and C, which share their syntax for integer expressions."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import ClassVar, Literal

# The first three are arrays: of int16 inputs, of int32 inputs and of int32 outputs.
ParameterType = Literal["features", "sources", "results", "integer"]


class CodeBuilder(ABC):
    """Accumulates the source lines of a module's functions.

    The `format_` methods return an expression. The other methods add lines.
    """

    TRUE: ClassVar[str]
    AND: ClassVar[str]
    OR: ClassVar[str]

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.preamble: list[str] = []  # buffers and helper functions, which precede the functions
        self._indent_level = 0

    def add_line(self, text: str) -> None:
        self.lines.append("    " * self._indent_level + text)

    @abstractmethod
    def add_statement(self, text: str) -> None:
        """Add a simple statement."""

    @abstractmethod
    def declare_integer(self, name: str, value: object) -> None:
        """Declare and initialize a local integer variable."""

    @abstractmethod
    def open_block(self, keyword: str, condition: str = "") -> AbstractContextManager[None]:
        """Return a context for the body of an `if`, `elif`, `else` or `while`."""

    @abstractmethod
    def open_function(
        self,
        name: str,
        parameters: Mapping[str, ParameterType],
        returns_value: bool,
        reads_table: bool,
    ) -> AbstractContextManager[None]:
        """Return a context for a function's body. A `name` that starts with `_` is private."""

    @abstractmethod
    def format_call(self, name: str, arguments: str, returns_value: bool = True) -> str:
        """Return a call of the generated function `name`."""

    @abstractmethod
    def declare_integer_array(self, name: str, length: int) -> str:
        """Declare an array that needs no heap allocation while scoring, and return its name."""

    @abstractmethod
    def declare_byte_array(self, name: str, function_name: str, length: int) -> None:
        """Declare a byte array for the function `function_name`."""

    @abstractmethod
    def store_byte(self, array: str, index: str, value: str) -> None:
        """Add an assignment to an item of a byte array."""

    @abstractmethod
    def format_item(self, array: str, index: object) -> str:
        """Return an item of an array parameter, for use in a comparison."""

    @abstractmethod
    def format_integer_item(self, array: str, index: object) -> str:
        """Return an item widened for arithmetic, in which numpy's int16 or a 16-bit int wraps."""

    @abstractmethod
    def format_table_byte(self, index: str, table: str = "table") -> str:
        """Return the byte at `index` in a constant table."""

    @abstractmethod
    def declare_cursor(self, name: str, position: str) -> None:
        """Declare a position in the table that supports `+=`: an index, or a pointer in C."""

    @abstractmethod
    def format_table_position(self, offset: int) -> str:
        """Return the cursor value for `offset` in the table."""

    @abstractmethod
    def format_cursor_distance(self, cursor: str, offset: int) -> str:
        """Return the distance in bytes from `offset` in the table to `cursor`."""

    @abstractmethod
    def format_cursor_byte(self, cursor: str, offset: object) -> str:
        """Return the byte at `offset` from `cursor`."""

    @abstractmethod
    def format_conditional(self, condition: str, if_true: str, if_false: str) -> str:
        """Return a conditional expression."""

    @contextmanager
    def _indent_block(self, opening: str, closing: str = "") -> Iterator[None]:
        self.add_line(opening)
        self._indent_level += 1
        yield
        self._indent_level -= 1
        if closing:
            self.add_line(closing)


class PythonCodeBuilder(CodeBuilder):
    """Builds Python that runs on both CPython and MicroPython."""

    TRUE = "True"
    AND = "and"
    OR = "or"

    def add_statement(self, text: str) -> None:
        self.add_line(text)

    def declare_integer(self, name: str, value: object) -> None:
        self.add_line(f"{name} = {value}")

    def open_block(self, keyword: str, condition: str = "") -> AbstractContextManager[None]:
        return self._indent_block(f"{keyword} {condition}".rstrip() + ":")

    @contextmanager
    def open_function(
        self,
        name: str,
        parameters: Mapping[str, ParameterType],
        returns_value: bool,
        reads_table: bool,
    ) -> Iterator[None]:
        self.lines += ["", ""]
        with self._indent_block(self._format_signature(name, parameters, returns_value)):
            if reads_table:
                self.declare_integer("table", self._format_byte_view("TABLE"))
            yield

    def format_call(self, name: str, arguments: str, returns_value: bool = True) -> str:
        return f"{name}({arguments})"

    def declare_integer_array(self, name: str, length: int) -> str:
        self.preamble.append(f"_{name} = [0] * {length}")
        return f"_{name}"

    def declare_byte_array(self, name: str, function_name: str, length: int) -> None:
        self.preamble.append(f"{function_name}_{name} = bytearray({length})")
        self.declare_integer(name, self._format_byte_view(f"{function_name}_{name}"))

    def store_byte(self, array: str, index: str, value: str) -> None:
        self.add_line(f"{array}[{index}] = {value}")

    def format_item(self, array: str, index: object) -> str:
        return f"{array}[{index}]"

    def format_integer_item(self, array: str, index: object) -> str:
        return f"int({array}[{index}])"

    def format_table_byte(self, index: str, table: str = "table") -> str:
        return f"{table}[{index}]"

    def declare_cursor(self, name: str, position: str) -> None:
        self.declare_integer(name, position)

    def format_table_position(self, offset: int) -> str:
        return str(offset)

    def format_cursor_distance(self, cursor: str, offset: int) -> str:
        return f"({cursor} - {offset})"

    def format_cursor_byte(self, cursor: str, offset: object) -> str:
        return self.format_table_byte(f"{cursor} + {offset}" if offset else cursor)

    def format_conditional(self, condition: str, if_true: str, if_false: str) -> str:
        return f"({if_true} if {condition} else {if_false})"

    def _format_signature(
        self, name: str, parameters: Mapping[str, ParameterType], returns_value: bool
    ) -> str:
        return f"def {name}({', '.join(parameters)}):"

    def _format_byte_view(self, name: str) -> str:
        return name


class ViperCodeBuilder(PythonCodeBuilder):
    """Builds MicroPython for the viper emitter, which compiles it to machine code."""

    def format_call(self, name: str, arguments: str, returns_value: bool = True) -> str:
        return f"int({name}({arguments}))" if returns_value else f"{name}({arguments})"

    def format_item(self, array: str, index: object) -> str:
        return self.format_integer_item(array, index)

    def _format_signature(
        self, name: str, parameters: Mapping[str, ParameterType], returns_value: bool
    ) -> str:
        declarations = [
            f"{parameter}: int" if parameter_type == "integer" else parameter
            for parameter, parameter_type in parameters.items()
        ]
        annotation = " -> int" if returns_value else ""
        return f"@micropython.viper\ndef {name}({', '.join(declarations)}){annotation}:"

    def _format_byte_view(self, name: str) -> str:
        return f"ptr8({name})"


class CCodeBuilder(CodeBuilder):
    """Builds C99. All arithmetic is in int32_t, so it is correct where int has 16 bits.

    Every file-scope name is prefixed with `model_name`.
    """

    TRUE = "1"
    AND = "&&"
    OR = "||"
    _C_TYPES: ClassVar[Mapping[ParameterType, str]] = {
        "features": "const int16_t *",
        "sources": "const int32_t *",
        "results": "int32_t *",
        "integer": "int32_t ",
    }

    def __init__(self, model_name: str) -> None:
        super().__init__()
        self._model_name = model_name

    def add_statement(self, text: str) -> None:
        self.add_line(text + ";")

    def declare_integer(self, name: str, value: object) -> None:
        self.add_statement(f"int32_t {name} = {value}")

    def open_block(self, keyword: str, condition: str = "") -> AbstractContextManager[None]:
        keyword = keyword.replace("elif", "else if")
        opening = f"{keyword} ({condition}) {{" if condition else f"{keyword} {{"
        return self._indent_block(opening, "}")

    def open_function(
        self,
        name: str,
        parameters: Mapping[str, ParameterType],
        returns_value: bool,
        reads_table: bool,
    ) -> AbstractContextManager[None]:
        declarations = [
            self._C_TYPES[parameter_type] + parameter
            for parameter, parameter_type in parameters.items()
        ]
        signature = self.format_call(name, ", ".join(declarations))
        linkage = "static " if name.startswith("_") else ""
        return_type = "int32_t" if returns_value else "void"
        opening = f"{linkage}{return_type} {signature} {{"
        self.lines.append("")
        return self._indent_block(opening, "}")

    def format_call(self, name: str, arguments: str, returns_value: bool = True) -> str:
        return f"{self._model_name}_{name.lstrip('_')}({arguments})"

    def declare_integer_array(self, name: str, length: int) -> str:
        self.add_statement(f"int32_t {name}[{length}]")
        return name

    def declare_byte_array(self, name: str, function_name: str, length: int) -> None:
        self.add_statement(f"uint8_t {name}[{length}]")

    def store_byte(self, array: str, index: str, value: str) -> None:
        self.add_statement(f"{array}[{index}] = (uint8_t)({value})")

    def format_item(self, array: str, index: object) -> str:
        return f"{array}[{index}]"

    def format_integer_item(self, array: str, index: object) -> str:
        return f"(int32_t){array}[{index}]"

    def format_table_byte(self, index: str, table: str = "table") -> str:
        return self.format_cursor_byte(f"{self._model_name}_{table}", index)

    def declare_cursor(self, name: str, position: str) -> None:
        self.add_statement(f"const uint8_t *{name} = {position}")

    def format_table_position(self, offset: int) -> str:
        return f"{self._model_name}_table + {offset}"

    def format_cursor_distance(self, cursor: str, offset: int) -> str:
        return f"(int32_t)({cursor} - ({self.format_table_position(offset)}))"

    def format_cursor_byte(self, cursor: str, offset: object) -> str:
        return f"CAPNOGUARD_BYTE({cursor}[{offset}])"

    def format_conditional(self, condition: str, if_true: str, if_false: str) -> str:
        return f"({condition} ? {if_true} : {if_false})"
