"""The parts of a forest's function that are common to both optimization modes."""

import itertools
from collections.abc import Sequence

import numpy as np

from capnoguard.codegen.emitters.languages import CodeBuilder, ParameterType
from capnoguard.codegen.emitters.table import ByteTable
from capnoguard.codegen.features import MISSING, MISSING_ABOVE
from capnoguard.codegen.program import Step
from capnoguard.codegen.trees import Split, Tree, list_leaves


class ForestFunction:
    """The generated function for one forest step: its parameters and its accumulation of leaves.

    With scalar leaves, the function returns their sum. With vector leaves, each leaf is replaced by
    its index in a table of distinct vectors, and the function writes the sums to `totals`.

    Attributes:
        reads_features: Whether the parameter `x` is the model's features, rather than an array of
            the step's operands.
        source_indices: For each source, its index in `x`.
        moves_missing_up: For each source, whether the function must replace `MISSING` with
            `MISSING_ABOVE` when it reads it.
    """

    def __init__(self, step: Step, name: str) -> None:
        self.name = name
        self.vector_size = step.vector_size
        is_moved = [_moves_missing_up(source) for source in step.operands]
        base_sources = [
            source.operands[0] if moved else source
            for source, moved in zip(step.operands, is_moved, strict=True)
        ]
        self.reads_features = all(source.operation == "input" for source in base_sources)
        if self.reads_features:
            self.source_indices = [source.data[0] for source in base_sources]
            self.moves_missing_up = is_moved
        else:
            self.source_indices = list(range(len(step.operands)))
            self.moves_missing_up = [False] * len(step.operands)

        self.trees: Sequence[Tree] = step.data
        self._vectors: list[tuple[int, ...]] = []
        if self.vector_size:
            distinct_vectors = set().union(*map(list_leaves, step.data))
            self._vectors = sorted(distinct_vectors, reverse=True)
            vector_indices = {vector: index for index, vector in enumerate(self._vectors)}
            self.trees = [_replace_leaves(tree, vector_indices) for tree in step.data]
        # If vector i is the one-hot vector for class i, a leaf is a vote and no table is needed.
        one_hot_vectors = [tuple(row) for row in np.eye(self.vector_size, dtype=int).tolist()]
        self._leaves_are_votes = self._vectors == one_hot_vectors

    @property
    def parameters(self) -> dict[str, ParameterType]:
        parameters: dict[str, ParameterType] = {
            "x": "features" if self.reads_features else "sources"
        }
        if self.vector_size:
            parameters["totals"] = "results"
        return parameters

    @property
    def returns_value(self) -> bool:
        return not self.vector_size

    def format_source(self, code: CodeBuilder, source: int) -> str:
        """Return an expression for the value of `source`."""
        item = code.format_item("x", self.source_indices[source])
        if self.moves_missing_up[source]:
            return code.format_conditional(f"{item} == {MISSING}", str(MISSING_ABOVE), item)
        return item

    def emit_vector_adder(self, code: CodeBuilder, table: ByteTable) -> None:
        """Emit the helper function that adds a vector leaf to `totals`, if one is needed."""
        if not self.vector_size or self._leaves_are_votes:
            return
        parameters: dict[str, ParameterType] = {"leaf": "integer", "totals": "results"}
        components = list(itertools.chain.from_iterable(self._vectors))
        with code.open_function(
            f"{self.name}_add", parameters, returns_value=False, reads_table=True
        ):
            code.declare_integer("k", 0)
            code.add_statement(f"leaf *= {self.vector_size}")
            with code.open_block("while", f"k < {self.vector_size}"):
                component = table.add_lookup(components, "leaf")
                code.add_statement(f"totals[k] = {code.format_item('totals', 'k')} + {component}")
                code.add_statement("leaf += 1")
                code.add_statement("k += 1")

    def emit_prologue(self, code: CodeBuilder, initial_total: int = 0) -> None:
        """Emit the initialization of `total` or `totals`."""
        if not self.vector_size:
            code.declare_integer("total", initial_total)
        for index in range(self.vector_size):
            code.add_statement(f"totals[{index}] = 0")

    def emit_vector_addition(self, code: CodeBuilder) -> None:
        """Emit the addition to `totals` of the vector whose index is in the variable `leaf`."""
        if self._leaves_are_votes:
            code.add_statement(f"totals[leaf] = {code.format_item('totals', 'leaf')} + 1")
        else:
            call = code.format_call(f"{self.name}_add", "leaf, totals", returns_value=False)
            code.add_statement(call)

    def emit_epilogue(self, code: CodeBuilder) -> None:
        if self.returns_value:
            code.add_statement("return total")


def _moves_missing_up(step: Step) -> bool:
    return step.operation == "replace" and step.data == (MISSING, MISSING_ABOVE)


def _replace_leaves(tree: Tree, replacements: dict[tuple[int, ...], int]) -> Tree:
    if not isinstance(tree, Split):
        return replacements[tree]
    left = _replace_leaves(tree.left, replacements)
    right = _replace_leaves(tree.right, replacements)
    return tree._replace(left=left, right=right)
