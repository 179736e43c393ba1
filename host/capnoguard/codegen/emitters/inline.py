"""Emit a forest for `optimize="speed"`: each split is a comparison in the code."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence

from capnoguard.codegen.emitters.forest import ForestFunction
from capnoguard.codegen.emitters.languages import CCodeBuilder, CodeBuilder
from capnoguard.codegen.trees import Split, Tree, list_splits

_MAX_NESTING = 32  # C compilers limit nesting, and MicroPython's compiler recurses per level
_SPLITS_PER_HELPER = 128
_TREES_PER_STATEMENT = 8  # reduces loads and stores of the total
_NOINLINE_LINES = ["#ifdef __GNUC__", "__attribute__((noinline))", "#endif"]


def emit_inline_forest(code: CodeBuilder, forest: ForestFunction) -> None:
    """Add the function of `forest` to `code`."""
    with code.open_function(
        forest.name, forest.parameters, returns_value=forest.returns_value, reads_table=False
    ):
        if isinstance(code, CCodeBuilder):
            _emit_c_body(code, forest)
        else:
            _emit_python_body(code, forest)
        forest.emit_epilogue(code)


def _emit_python_body(code: CodeBuilder, forest: ForestFunction) -> None:
    """Emit each tree as a conditional expression over locals, which takes the fewest bytecodes."""
    # Declare the most used sources first: viper keeps the first locals in registers, and bytecode
    # has short opcodes for them.
    use_counts = Counter(split.source for split in list_splits(forest.trees))
    for source, _ in use_counts.most_common():
        code.declare_integer(f"x{source}", forest.format_source(code, source))
    subtree_numbers = itertools.count()

    def emit_tree(node: Tree, nesting: int = 0) -> str:
        """Return `node` as an expression, assigning deeply nested subtrees to variables."""
        if not isinstance(node, Split):
            return str(node)
        if nesting == _MAX_NESTING:
            name = f"deep{next(subtree_numbers)}"
            code.declare_integer(name, emit_tree(node))
            return name
        left = emit_tree(node.left, nesting + 1)
        right = emit_tree(node.right, nesting + 1)
        return code.format_conditional(f"x{node.source} <= {node.threshold}", left, right)

    forest.emit_prologue(code)
    if forest.vector_size:
        for tree in forest.trees:
            code.declare_integer("leaf", emit_tree(tree))
            forest.emit_vector_addition(code)
        return
    for start in range(0, len(forest.trees), _TREES_PER_STATEMENT):
        terms = [emit_tree(tree) for tree in forest.trees[start : start + _TREES_PER_STATEMENT]]
        code.add_statement("total = (" + "\n        + ".join(["total", *terms]) + ")")


def _emit_c_body(code: CCodeBuilder, forest: ForestFunction) -> None:
    """Emit the trees in helper functions of a few trees each.

    As one function, 100 deep trees take GCC a minute to compile and need nearly twice the flash.
    """
    helper_numbers = itertools.count()

    def emit_helper(trees: Sequence[Tree]) -> str:
        """Emit a function that adds the leaves of `trees` to its argument, and return its name."""
        name = f"{forest.name}_part{next(helper_numbers)}"
        body = [f"    {emit_tree(tree)}" for tree in trees]
        signature = code.format_call(name, "int32_t total, const int32_t *v")
        code.preamble += ["", *_NOINLINE_LINES, f"static int32_t {signature} {{"]
        code.preamble += [*body, "    return total;", "}"]
        return name

    def emit_tree(node: Tree, nesting: int = 0) -> str:
        """Return `node` as a statement, moving deeply nested subtrees to helper functions."""
        if not isinstance(node, Split):
            return f"total += {node};" if node else ""
        if nesting == _MAX_NESTING:
            return f"total = {code.format_call(emit_helper([node]), 'total, v')};"
        left = emit_tree(node.left, nesting + 1)
        right = emit_tree(node.right, nesting + 1)
        if not left:
            return f"if (v[{node.source}] > {node.threshold}) {{ {right} }}"
        statement = f"if (v[{node.source}] <= {node.threshold}) {{ {left} }}"
        return f"{statement} else {{ {right} }}" if right else statement

    if forest.reads_features:
        # Widen the features: Thumb loads a word in one instruction, but a signed halfword in two.
        sources = [forest.format_source(code, index) for index in range(len(forest.source_indices))]
        code.add_statement(f"const int32_t v[] = {{{', '.join(sources)}}}")
    else:
        code.add_statement("const int32_t *v = x")
    forest.emit_prologue(code)
    if forest.vector_size:
        code.declare_integer("leaf", 0)
        for tree in forest.trees:
            code.add_statement(f"leaf = {code.format_call(emit_helper([tree]), '0, v')}")
            forest.emit_vector_addition(code)
        return
    for group in _group_trees(forest.trees):
        code.add_statement(f"total = {code.format_call(emit_helper(group), 'total, v')}")


def _group_trees(trees: Sequence[Tree]) -> list[list[Tree]]:
    """Partition consecutive trees into groups of about `_SPLITS_PER_HELPER` splits."""
    groups = defaultdict(list)
    split_count = 0
    for tree in trees:
        split_count += len(list_splits([tree]))
        groups[split_count // _SPLITS_PER_HELPER].append(tree)
    return list(groups.values())
