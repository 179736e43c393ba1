"""Emit a forest for `optimize="size"` whose leaves are small integers, such as votes for a class.

A tree is stored as its length in two bytes, then its splits in preorder. Every split has the same
size:

    header      The node type (see packed.py) in the top two bits, and the slot in the others.
    threshold
    payload     If neither child is a leaf, the distance to the right child, in splits. Otherwise
                the left leaf in the low four bits, and the right leaf in the high four.
"""

from capnoguard.codegen.emitters.forest import ForestFunction
from capnoguard.codegen.emitters.languages import CodeBuilder
from capnoguard.codegen.emitters.packed import (
    LEFT_LEAF,
    NO_LEAF,
    RIGHT_LEAF,
    TWO_LEAVES,
    format_field,
    get_node_type,
)
from capnoguard.codegen.emitters.slots import ThresholdEncoding, list_threshold_encodings
from capnoguard.codegen.emitters.table import ByteTable
from capnoguard.codegen.trees import Split, Tree, list_leaves, list_splits

_SLOT_BITS = 6
_LEAF_BITS = 4
_LENGTH_BYTES = 2


class VoteForest:
    """The byte table of a forest. Construction raises `OverflowError` if a field does not fit.

    Attributes:
        estimated_bytes: The size of the table and of the encoding's code.
    """

    def __init__(self, forest: ForestFunction, allow_direct: bool) -> None:
        self._forest = forest
        if any(max(list_leaves(tree)) >> _LEAF_BITS for tree in forest.trees):
            raise OverflowError(f"a leaf has more than {_LEAF_BITS} bits")
        splits = list_splits(forest.trees)
        encodings = [
            encoding
            for encoding in list_threshold_encodings(forest, splits, allow_direct)
            if not encoding.fine_bits and encoding.slot_count <= 1 << _SLOT_BITS
        ]
        if not encodings:
            raise OverflowError(f"a slot index has more than {_SLOT_BITS} bits")

        def estimate_size(encoding: ThresholdEncoding) -> int:
            return len(splits) * _count_split_bytes(encoding) + encoding.overhead_bytes

        self._encoding = min(encodings, key=estimate_size)
        self._split_bytes = _count_split_bytes(self._encoding)
        self._data = bytearray()
        for tree in forest.trees:
            tree_data = self._pack_tree(tree)
            self._data += (_LENGTH_BYTES + len(tree_data)).to_bytes(_LENGTH_BYTES, "little")
            self._data += tree_data
        self.estimated_bytes = len(self._data) + self._encoding.overhead_bytes

    def emit_functions(self, code: CodeBuilder, table: ByteTable) -> None:
        """Append the forest's data to `table`, and add its function to `code`."""
        forest = self._forest
        start = table.append(bytes(self._data))
        end = start + len(self._data)
        with code.open_function(
            forest.name, forest.parameters, returns_value=forest.returns_value, reads_table=True
        ):
            self._encoding.emit_slot_setup(code, table)
            forest.emit_prologue(code)
            code.declare_integer("leaf", 0)
            code.declare_cursor("tree", code.format_table_position(start))
            with code.open_block("while", f"tree != {code.format_table_position(end)}"):
                code.declare_cursor("p", f"tree + {_LENGTH_BYTES}")
                code.add_statement(f"tree += {format_field(code, 'tree', 0, _LENGTH_BYTES)}")
                with code.open_block("while", code.TRUE):
                    self._emit_traversal_step(code)
                if forest.vector_size:
                    forest.emit_vector_addition(code)
                else:
                    code.add_statement("total += leaf")
            forest.emit_epilogue(code)

    def _emit_traversal_step(self, code: CodeBuilder) -> None:
        """Emit the loop body that advances `p` to the selected child, or sets `leaf` and breaks."""
        encoding = self._encoding
        threshold = format_field(code, "p", 1, encoding.threshold_bytes, encoding.threshold_base)
        payload = code.format_cursor_byte("p", self._split_bytes - 1)
        code.declare_integer("head", code.format_cursor_byte("p", 0))
        with code.open_block("if", f"head < {RIGHT_LEAF << _SLOT_BITS}"):
            value = encoding.format_slot_value(code, "head")
            with code.open_block("if", f"{value} > {threshold}"):
                code.add_statement(f"p += {payload} * {self._split_bytes}")
                code.add_statement("continue")
        with code.open_block("else"):
            value = encoding.format_slot_value(code, f"head & {(1 << _SLOT_BITS) - 1}")
            with code.open_block("if", f"{value} > {threshold}"):  # noqa: SIM117
                with code.open_block("if", f"head < {LEFT_LEAF << _SLOT_BITS}"):
                    code.add_statement(f"leaf = {payload} >> {_LEAF_BITS}")
                    code.add_statement("break")
            with code.open_block("elif", f"head >= {TWO_LEAVES << _SLOT_BITS}"):
                code.add_statement(f"leaf = {payload} & {(1 << _LEAF_BITS) - 1}")
                code.add_statement("break")
        code.add_statement(f"p += {self._split_bytes}")

    def _pack_tree(self, tree: Tree) -> bytes:
        if not isinstance(tree, Split):
            return b""
        left_data = self._pack_tree(tree.left)
        right_data = self._pack_tree(tree.right)
        node_type = get_node_type(tree)
        payload = 0
        if node_type == NO_LEAF:
            payload = 1 + len(left_data) // self._split_bytes
        if not isinstance(tree.left, Split):
            payload |= tree.left
        if not isinstance(tree.right, Split):
            payload |= tree.right << _LEAF_BITS
        slot, threshold = self._encoding.encode_split(tree)
        data = (slot | node_type << _SLOT_BITS).to_bytes(1, "little")
        data += threshold.to_bytes(self._encoding.threshold_bytes, "little")
        return data + payload.to_bytes(1, "little") + left_data + right_data


def _count_split_bytes(encoding: ThresholdEncoding) -> int:
    return 1 + encoding.threshold_bytes + 1
