"""Load modules by following their imports, and resolve their declarations and constants."""

import ast
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping

from capnoguard.codegen.runtime.translator.source import SourceFile, strip_docstring
from capnoguard.codegen.runtime.translator.symbols import (
    ELEMENT_RANGES,
    ArrayType,
    Attribute,
    Class,
    Constant,
    Function,
    Length,
    Module,
    Scalar,
    Symbol,
    Type,
    check_name,
)

BINARY_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}
_BUILT_IN_IMPORTS = {
    "array": ("array",),
    "typing": ("Protocol", "TYPE_CHECKING"),
    "capno.compat": ("const", "TYPE_CHECKING"),
}
_SCALAR_ANNOTATIONS = {"int": Scalar.INT, "bool": Scalar.BOOL, "None": Scalar.NONE}
_ARRAY_ANNOTATIONS = {"array[int]": "array", "bytearray": "bytearray", "tuple[int, ...]": "tuple"}


class Program:
    """The modules `roots`, and every module that they import.

    Args:
        roots: Module names.
        sources: The modules that may be imported, by name.
        implementations: The name of the class that implements each protocol. C code implements a
            protocol that is not listed.
        macros: The C macro that replaces a constant, by the constant's qualified name.
    """

    def __init__(
        self,
        roots: Iterable[str],
        sources: Mapping[str, SourceFile],
        implementations: Mapping[str, str] = {},
        macros: Mapping[str, str] = {},
    ) -> None:
        self._sources = sources
        self._implementations = implementations
        self._macros = macros
        self._modules_by_path: dict[str, Module] = {}
        self.classes: dict[str, Class] = {}
        for name in roots:
            self._load_module(name)
        self.modules = sorted(self._modules_by_path.values(), key=lambda module: module.name)
        # A protocol with an implementation is only another name for that class.
        self.classes = {
            name: self.classes[name] for name in sorted(self.classes) if name not in implementations
        }
        for module in self.modules:
            for symbol in module.definitions.values():
                if isinstance(symbol, Constant):
                    self._evaluate_constant(symbol)
        for owner in self.classes.values():
            self._declare_members(owner)
        for function in self.iterate_functions():
            self._resolve_signature(function)

    def iterate_functions(self, module: Module | None = None) -> Iterator[Function]:
        """Yield the functions and methods of `module`, or of all modules, in source order."""
        for each in [module] if module else self.modules:
            for symbol in each.definitions.values():
                if isinstance(symbol, Function):
                    yield symbol
                elif isinstance(symbol, Class):
                    yield from symbol.methods.values()

    def find_symbol(self, module: Module, name: str) -> Symbol | None:
        if name not in module.imports:
            return module.definitions.get(name)
        origin, original_name = module.imports[name]
        return origin if original_name is None else self.find_symbol(origin, original_name)

    def evaluate_integer(self, module: Module, node: ast.expr) -> int:
        """Return the value of a constant expression, or raise `SubsetError`."""
        value = None
        match node:
            case ast.Constant(value=int(literal)):
                value = int(literal)
            case ast.Call(func=ast.Name("const"), args=[argument], keywords=[]):
                value = self.evaluate_integer(module, argument)
            case ast.UnaryOp(ast.USub(), operand):
                value = -self.evaluate_integer(module, operand)
            case ast.BinOp(left, binary_operator, right):
                left_value = self.evaluate_integer(module, left)
                right_value = self.evaluate_integer(module, right)
                value = fold_constants(module, node, binary_operator, left_value, right_value)
            case ast.Name(name):
                symbol = self.find_symbol(module, name)
                if isinstance(symbol, Constant):
                    self._evaluate_constant(symbol)
                    value = symbol.value if isinstance(symbol.value, int) else None
        if value is None:
            raise module.source.create_error(
                node, f"`{ast.unparse(node)}` is not an integer constant"
            )
        if value not in ELEMENT_RANGES["int32_t"]:
            raise module.source.create_error(node, f"{value} does not fit in 32 bits")
        return value

    def _load_module(self, name: str) -> Module:
        source = self._sources[name]
        if source.path not in self._modules_by_path:
            module = Module(name, source)
            self._modules_by_path[source.path] = module
            for statement in strip_docstring(source.tree.body):
                self._declare_statement(module, statement)
        return self._modules_by_path[source.path]

    def _declare_statement(self, module: Module, node: ast.stmt) -> None:
        symbol: Constant | Class | Function
        match node:
            case ast.ImportFrom(level=0):
                self._declare_imports(module, node)
                return
            case ast.If(test=ast.Name("TYPE_CHECKING"), orelse=[]):
                for statement in node.body:
                    self._declare_statement(module, statement)
                return
            case ast.Assign(targets=[ast.Name(name)]):
                symbol = Constant(name, module, node)
            case ast.FunctionDef():
                symbol = Function(node.name, module, node, None, not strip_docstring(node.body))
            case ast.ClassDef():
                symbol = self._declare_class(module, node)
            case _:
                raise module.source.create_unsupported_error(node)
        c_name = symbol.name.lstrip("_")
        check_name(module.source, node, c_name)
        if any(name.lstrip("_") == c_name for name in [*module.definitions, *module.imports]):
            raise module.source.create_error(node, f"`{c_name}` is defined twice")
        module.definitions[symbol.name] = symbol

    def _declare_imports(self, module: Module, node: ast.ImportFrom) -> None:
        package = node.module or ""
        for alias in node.names:
            if alias.name in _BUILT_IN_IMPORTS.get(package, ()) and not alias.asname:
                continue
            local_name = alias.asname or alias.name
            if f"{package}.{alias.name}" in self._sources:
                module.imports[local_name] = (self._load_module(f"{package}.{alias.name}"), None)
            elif package in self._sources:
                module.imports[local_name] = (self._load_module(package), alias.name)
            else:
                raise module.source.create_error(
                    node, f"`{package}.{alias.name}` is not part of the portable code"
                )

    def _declare_class(self, module: Module, node: ast.ClassDef) -> Class:
        base_names = [ast.unparse(base) for base in node.bases]
        if base_names not in ([], ["Protocol"]) or node.decorator_list or node.keywords:
            raise module.source.create_error(
                node, f"class `{node.name}` may have no decorator, and no base other than Protocol"
            )
        if node.name in self.classes:
            other_path = self.classes[node.name].module.source.path
            raise module.source.create_error(node, f"{other_path} also defines `{node.name}`")
        self.classes[node.name] = Class(node.name, module, node, is_protocol=bool(base_names))
        return self.classes[node.name]

    def _declare_members(self, owner: Class) -> None:
        module = owner.module
        for node in strip_docstring(owner.node.body):
            match node:
                case ast.AnnAssign(target=ast.Name(name), value=None) if not owner.is_protocol:
                    check_name(module.source, node, name)
                    attribute_type = self._resolve_type(module, node.annotation)
                    owner.attributes[name] = Attribute(node, attribute_type)
                case ast.FunctionDef(name) if name == "__init__" or not name.startswith("__"):
                    method = Function(name, module, node, owner, is_external=owner.is_protocol)
                    method.has_side_effects = owner.is_protocol or method.is_constructor
                    owner.methods[name] = method
                case _:
                    raise module.source.create_unsupported_error(node)
        if not owner.is_protocol and not (owner.attributes and "__init__" in owner.methods):
            raise module.source.create_error(
                owner.node, f"class `{owner.name}` needs an annotated attribute and `__init__`"
            )

    def _resolve_signature(self, function: Function) -> None:
        node = function.node
        module = function.module
        arguments = node.args
        has_special_parameters = any(
            [arguments.posonlyargs, arguments.kwonlyargs, arguments.vararg, arguments.kwarg]
        )
        if has_special_parameters or arguments.defaults or node.decorator_list or not node.returns:
            raise module.source.create_error(
                node,
                f"`{node.name}` needs a return annotation, and may have only plain parameters, "
                "no default value and no decorator",
            )
        for index, argument in enumerate(arguments.args):
            check_name(module.source, argument, argument.arg)
            if function.owner and index == 0:
                function.parameters[argument.arg] = function.owner
            elif argument.annotation:
                function.parameters[argument.arg] = self._resolve_type(module, argument.annotation)
            else:
                raise module.source.create_error(argument, f"`{argument.arg}` has no annotation")
        result = self._resolve_type(module, node.returns)
        if not isinstance(result, Scalar):
            raise module.source.create_error(node, f"`{node.name}` must return int, bool or None")
        function.result = result

    def _resolve_type(self, module: Module, node: ast.expr) -> Type:
        text = ast.unparse(node).strip("'")
        if text in _SCALAR_ANNOTATIONS:
            return _SCALAR_ANNOTATIONS[text]
        if text in _ARRAY_ANNOTATIONS:
            return ArrayType(_ARRAY_ANNOTATIONS[text])
        symbol = self.find_symbol(module, text)
        if not isinstance(symbol, Class):
            raise module.source.create_error(node, f"type `{text}` is outside the portable subset")
        return self.classes[self._implementations.get(symbol.name, symbol.name)]

    def _evaluate_constant(self, constant: Constant) -> None:
        if constant.value is not None or constant.tuple_type:
            return
        module = constant.module
        node = constant.node.value
        if not isinstance(node, ast.Tuple):
            macro = self._macros.get(f"{module.name}.{constant.name}")
            constant.value = macro or self.evaluate_integer(module, node)
            return
        values = [self.evaluate_integer(module, element) for element in node.elts]
        if not values:
            raise module.source.create_error(node, "C has no empty arrays")
        element_type = next(
            name
            for name, limits in ELEMENT_RANGES.items()
            if min(values) in limits and max(values) in limits
        )
        constant.tuple_type = ArrayType("tuple", element_type, Length(len(values)))


def fold_constants(
    module: Module, node: ast.AST, binary_operator: ast.operator, left: int, right: int
) -> int:
    """Apply `binary_operator`. Raise `SubsetError` at `node` if C has no equal result."""
    if type(binary_operator) not in BINARY_OPERATORS:
        raise module.source.create_unsupported_error(node)
    try:
        value = BINARY_OPERATORS[type(binary_operator)](left, right)
    except (ZeroDivisionError, ValueError) as error:
        raise module.source.create_error(node, str(error)) from error
    if value not in ELEMENT_RANGES["int32_t"]:
        raise module.source.create_error(node, f"`{ast.unparse(node)}` does not fit in 32 bits")
    return value
