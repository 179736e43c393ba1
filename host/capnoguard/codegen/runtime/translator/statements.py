"""Translate the statements of one function."""

import ast

from capnoguard.codegen.runtime.translator.expressions import ExpressionTranslator
from capnoguard.codegen.runtime.translator.operators import INFIX_OPERATORS, Precedence, Value
from capnoguard.codegen.runtime.translator.program import Program
from capnoguard.codegen.runtime.translator.source import strip_docstring
from capnoguard.codegen.runtime.translator.symbols import (
    ArrayType,
    Class,
    Function,
    Scalar,
    Type,
    check_name,
    format_declaration,
)

INDENT = "    "


class BodyTranslator:
    """A variable is declared where it is first assigned, and lasts to the end of that block."""

    def __init__(self, program: Program, function: Function, is_final_pass: bool) -> None:
        self._program = program
        self._function = function
        self._source = function.module.source
        self.expressions = ExpressionTranslator(program, function, is_final_pass)
        # The type is None between a declaration above an `if` and the first assignment.
        self._declared: dict[str, Type | None] = dict(function.parameters)
        self._loop_variables: set[str] = set()

    def translate_body(self) -> list[str]:
        """Return the indented lines between the function's braces."""
        function = self._function
        body = strip_docstring(function.node.body)
        if function.result is not Scalar.NONE and not _always_exits(body):
            raise self._source.create_error(
                function.node, f"`{function.name}` can end without returning a value"
            )
        lines = self._translate_block(body)
        unused_names = [
            name for name in function.parameters if name not in self.expressions.read_names
        ]
        return [f"{INDENT}(void){name};" for name in unused_names] + lines

    def _translate_block(self, body: list[ast.stmt]) -> list[str]:
        outer_names = set(self._declared)
        outer_variables = dict(self.expressions.variables)
        lines: list[str] = []
        for node in body:
            lines += self._source.format_leading_comments(node.lineno)
            statement_lines = self._translate_statement(node)
            if statement_lines and not isinstance(node, ast.If | ast.While | ast.For):
                comment = self._source.format_trailing_comment(node.lineno, node.end_lineno)
                statement_lines[-1] += comment
            lines += statement_lines
        self._declared = {name: self._declared[name] for name in outer_names}
        self.expressions.variables = outer_variables
        return [INDENT + line if line else "" for line in lines]

    def _translate_statement(self, node: ast.stmt) -> list[str]:
        match node:
            case ast.Assign(targets=[target]):
                return [self._translate_assignment(node, target)]
            case ast.AugAssign():
                return [self._translate_augmented_assignment(node)]
            case ast.Expr(value=ast.Call() as call):
                value = self.expressions.translate(call)
                return [f"{'' if value.type is Scalar.NONE else '(void)'}{value.code};"]
            case ast.Return():
                return [self._translate_return(node)]
            case ast.If():
                return self._translate_if(node)
            case ast.While(orelse=[]):
                condition = self.expressions.translate_condition(node.test)
                header = self._format_header(f"while ({condition.code})", node.test)
                return [header, *self._translate_block(node.body), "}"]
            case ast.For(target=ast.Name(name), orelse=[]):
                return self._translate_for(node, name)
            case ast.Break():
                return ["break;"]
            case ast.Continue():
                return ["continue;"]
            case ast.Pass():
                return []
        raise self._source.create_unsupported_error(node)

    def _translate_return(self, node: ast.Return) -> str:
        if node.value is None:
            if self._function.result is not Scalar.NONE:
                raise self._source.create_error(node, "`return` needs a value")
            return "return;"
        value = self.expressions.translate(node.value)
        self.expressions.check_assignable(node, value, self._function.result)
        return f"return {value.code};"

    # Assignments.

    def _translate_assignment(self, node: ast.Assign, target: ast.expr) -> str:
        if isinstance(target, ast.Attribute) and isinstance(node.value, ast.Call):
            _, attribute, member = self.expressions.resolve_attribute(target)
            if attribute.allocation is node.value:
                if not isinstance(attribute.type, Class):
                    return f"memset({member}, 0, sizeof {member});"
                constructor = attribute.type.methods["__init__"]
                instance = Value(f"&{member}", attribute.type)
                return self.expressions.call_function(node.value, constructor, instance).code + ";"
        return self._store_value(node, target, self.expressions.translate(node.value))

    def _translate_augmented_assignment(self, node: ast.AugAssign) -> str:
        current = self.expressions.translate_integer(node.target)
        value = self.expressions.translate_binary(node, node.op, current, node.value)
        statement = self._store_value(node, node.target, value)
        if current.is_wide and type(node.op) in INFIX_OPERATORS:
            symbol, _ = INFIX_OPERATORS[type(node.op)]
            return f"{current.code} {symbol}= {self.expressions.translate(node.value).code};"
        return statement

    def _store_value(self, node: ast.stmt, target: ast.expr, value: Value) -> str:
        if isinstance(target, ast.Name):
            return self._store_variable(target, value)
        self._function.has_side_effects = True
        if isinstance(target, ast.Attribute):
            instance, attribute, member = self.expressions.resolve_attribute(target)
            if attribute.allocation:
                raise self._source.create_error(
                    node, f"`{target.attr}` is allocated by `__init__`, and cannot be reassigned"
                )
            if not (self._function.is_constructor and instance.code == "self"):
                attribute.is_reassigned = True
            self.expressions.check_assignable(node, value, attribute.type)
            self.expressions.check_evaluation_order(node, [instance, value])
            return f"{member} = {value.code};"
        if not isinstance(target, ast.Subscript):
            raise self._source.create_unsupported_error(node)
        array, index = self.expressions.translate_subscript(target)
        assert isinstance(array.type, ArrayType)
        if array.type.kind == "tuple":
            raise self._source.create_error(node, "a tuple cannot be modified")
        array.type.mark_written()
        self.expressions.check_assignable(node, value, Scalar.INT)
        self.expressions.check_evaluation_order(node, [array, index, value])
        code = value.code
        if array.type.element != "int32_t":
            code = f"({array.type.element}){value.format_operand(Precedence.UNARY)}"
        return f"{array.code}[{index.code}] = {code};"

    def _store_variable(self, target: ast.Name, value: Value) -> str:
        name = target.id
        self._check_variable_name(target, name)
        is_declared = name in self._declared
        variable_type = self._declared.get(name) or value.type
        if variable_type is value.type and isinstance(value.type, ArrayType):
            variable_type = ArrayType(value.type.kind)  # a reference has no length of its own
        self.expressions.check_assignable(target, value, variable_type)
        self._declared[name] = variable_type
        self.expressions.variables[name] = variable_type
        return f"{name if is_declared else self._format_variable(name)} = {value.code};"

    def _check_variable_name(self, node: ast.AST, name: str) -> None:
        check_name(self._source, node, name)
        module = self._function.module
        if name in self._loop_variables or name == "self":
            raise self._source.create_error(node, f"`{name}` cannot be reassigned")
        global_names = [*module.definitions, *module.imports]
        if any(name.lstrip("_") == each.lstrip("_") for each in global_names):
            raise self._source.create_error(node, f"`{name}` hides a module-level name")

    def _format_variable(self, name: str) -> str:
        variable_type = self._declared[name]
        assert variable_type
        return format_declaration(variable_type, name, not self._function.has_side_effects)

    # Control flow.

    def _translate_if(self, node: ast.If) -> list[str]:
        assigned_names = sorted(_find_assigned_on_every_path([node]) or ())
        new_names = [
            name
            for name in assigned_names
            if name not in self._declared and self._is_read_after(node, name)
        ]
        self._declared.update(dict.fromkeys(new_names))
        lines = self._translate_branches(node, "if")
        for name in assigned_names:
            variable_type = self._declared.get(name)
            if variable_type:
                self.expressions.variables[name] = variable_type
        return [f"{self._format_variable(name)};" for name in new_names] + lines

    def _translate_branches(self, node: ast.If, keyword: str) -> list[str]:
        condition = self.expressions.translate_condition(node.test)
        lines = [self._format_header(f"{keyword} ({condition.code})", node.test)]
        lines += self._translate_block(node.body)
        match node.orelse:
            case []:
                return [*lines, "}"]
            case [ast.If() as branch] if branch.col_offset == node.col_offset:
                lines += self._source.format_leading_comments(branch.lineno)
                return lines + self._translate_branches(branch, "} else if")
        return [*lines, "} else {", *self._translate_block(node.orelse), "}"]

    def _translate_for(self, node: ast.For, name: str) -> list[str]:
        self._check_variable_name(node, name)
        if name in self._declared:
            raise self._source.create_error(node, f"loop variable `{name}` is already in use")
        match node.iter:
            case ast.Call(ast.Name("range"), arguments, []) if 1 <= len(arguments) <= 3:
                lines = [self._format_header(self._translate_range(node, name), node.iter)]
            case _:
                lines = self._translate_tuple_iteration(node, name)
        self._declared[name] = Scalar.INT
        self.expressions.variables[name] = Scalar.INT
        self._loop_variables.add(name)
        lines += self._translate_block(node.body)
        self._loop_variables.remove(name)
        del self._declared[name], self.expressions.variables[name]
        return [*lines, "}"]

    def _translate_range(self, node: ast.For, name: str) -> str:
        assert isinstance(node.iter, ast.Call)
        arguments = node.iter.args
        start = self.expressions.translate_integer(arguments[0]) if arguments[1:] else Value("0")
        stop_node = arguments[1] if arguments[1:] else arguments[0]
        stop = self.expressions.translate_integer(stop_node)
        step = self.expressions.translate_integer(arguments[2]) if arguments[2:] else None
        if step and not step.constant:
            raise self._source.create_error(node, "the step of `range` must be a non-zero constant")

        declarations = f"int32_t {name} = {start.code}"
        stop_code = stop.format_operand(Precedence.SUM)
        stop_names = {each.id for each in ast.walk(stop_node) if isinstance(each, ast.Name)}
        may_change = stop.reads_state or stop_names & _find_stored_names(node)
        if may_change or stop.has_side_effects:  # Python evaluates it once
            stop_code = f"cg_{name}_stop"
            declarations += f", {stop_code} = {stop.code}"
        comparison = ">" if step and step.constant and step.constant < 0 else "<"
        increment = f"{name} += {step.code}" if step else f"{name}++"
        return f"for ({declarations}; {name} {comparison} {stop_code}; {increment})"

    def _translate_tuple_iteration(self, node: ast.For, name: str) -> list[str]:
        values = self.expressions.translate(node.iter)
        if not (isinstance(values.type, ArrayType) and values.type.kind == "tuple"):
            raise self._source.create_error(node, "`for` needs `range` or a constant tuple")
        if not values.type.length:
            raise self._source.create_error(node, "`for` needs a module-level tuple")
        index = f"cg_{name}_index"
        header = f"for (int32_t {index} = 0; {index} < {values.type.length}; {index}++)"
        element = self.expressions.read_element(values, Value(index))
        return [self._format_header(header, node.iter), f"{INDENT}int32_t {name} = {element.code};"]

    def _format_header(self, code: str, node: ast.expr) -> str:
        return f"{code} {{{self._source.format_trailing_comment(node.lineno, node.end_lineno)}"

    def _is_read_after(self, statement: ast.stmt, name: str) -> bool:
        return any(
            isinstance(node, ast.Name)
            and node.id == name
            and node.lineno > (statement.end_lineno or 0)
            for node in ast.walk(self._function.node)
        )


def _find_stored_names(node: ast.AST) -> set[str]:
    return {
        each.id
        for each in ast.walk(node)
        if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
    }


def _find_assigned_on_every_path(body: list[ast.stmt]) -> set[str] | None:
    """Return the variables that `body` always assigns, or None if no path reaches its end."""
    names: set[str] = set()
    for node in body:
        match node:
            case ast.Return() | ast.Break() | ast.Continue():
                return None
            case ast.While(test=ast.Constant(True)):
                if not any(isinstance(each, ast.Break) for each in ast.walk(node)):
                    return None
            case ast.Assign(targets=[ast.Name(name)]):
                names.add(name)
            case ast.If():
                branches = map(_find_assigned_on_every_path, [node.body, node.orelse])
                continuing = [branch for branch in branches if branch is not None]
                if not continuing:
                    return None
                names |= set.intersection(*continuing)
    return names


def _always_exits(body: list[ast.stmt]) -> bool:
    return _find_assigned_on_every_path(body) is None
