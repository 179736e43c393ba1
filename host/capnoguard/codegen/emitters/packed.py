"""Emit a forest for `optimize="size"`: a byte table, and a loop that traverses it.

A tree is stored as its length, its leftmost leaf if the leaves are vectors, and its splits in
preorder. A split has these little-endian fields:

    header      The node type in the top two bits, and the slot (see slots.py) in the low bits.
    threshold
    leaf delta  The leftmost leaf of the right child minus that of the left child. It is added when
                the traversal goes right, so the leaves themselves are not stored.
    jump        The offset of the right child. Present only if neither child is a leaf.

If every leaf is 0 or 1, the leaf delta is omitted. The third bit of the header is then set if the
left child is the leaf 1 or, where the left child is a split, if the right child is the leaf 0.
"""

import contextlib
import itertools
from typing import NamedTuple

from capnoguard.codegen.emitters.forest import ForestFunction
from capnoguard.codegen.emitters.languages import CodeBuilder
from capnoguard.codegen.emitters.slots import (
    NAN_SLOT_VALUE,
    NanBitEncoding,
    ThresholdEncoding,
    list_threshold_encodings,
)
from capnoguard.codegen.emitters.table import ByteTable, count_bytes, format_little_endian
from capnoguard.codegen.trees import Split, Tree, list_leaves, list_splits

# The node types, ordered so that each test of the type is a single comparison.
NO_LEAF, RIGHT_LEAF, TWO_LEAVES, LEFT_LEAF = range(4)
_NODE_TYPE_BITS = 2
_MEAN_JUMP_BYTES = 0.3  # about a third of the splits have a jump
# Fine bits cost the most instructions, so they are used only if they save at least 4% of the size.
_FINE_BITS_PENALTY = 1.04


class _PackedSplit(NamedTuple):
    data: bytes
    fine_threshold: int


class PackedForest:
    """The byte table of a forest, in the smallest threshold encoding.

    `allow_direct` is whether `DirectEncoding` may be used.
    """

    def __init__(self, forest: ForestFunction, allow_direct: bool) -> None:
        self._forest = forest
        splits = list_splits(forest.trees)
        self._has_binary_leaves = not forest.vector_size and all(
            max(list_leaves(tree)) <= 1 for tree in forest.trees
        )
        if self._has_binary_leaves:
            deltas = [0]
            self._initial_leaves = [0] * len(forest.trees)
        else:
            deltas = [_compute_leaf_delta(split) for split in splits]
            self._initial_leaves = [_find_leftmost_leaf(tree) for tree in forest.trees]
        self._min_delta = min(0, *deltas)
        self._delta_bytes = count_bytes(max(deltas) - self._min_delta)
        self._leaf_bytes = count_bytes(max(self._initial_leaves)) if forest.vector_size else 0

        encodings = list_threshold_encodings(forest, splits, allow_direct)
        self._encoding = min(encodings, key=lambda option: self._estimate_size(option, len(splits)))
        self._header_bytes = self._count_header_bytes(self._encoding)
        self._type_shift = 8 * self._header_bytes - _NODE_TYPE_BITS
        self._split_bytes = self._count_split_bytes(self._encoding)
        # A split's table offset, shifted by this, is a unique index for its fine bits.
        self._fine_index_shift = self._split_bytes.bit_length() - 1

        # Use the narrowest jump field that holds every jump.
        for jump_bytes in itertools.count(1):
            self._jump_bytes = jump_bytes
            with contextlib.suppress(OverflowError):
                packed_trees = [self._pack_tree(tree) for tree in forest.trees]
                break
        self._lay_out_table(packed_trees)
        table_bytes = len(self._tree_data) + len(self._fine_data)
        self.estimated_bytes = table_bytes + self._encoding.overhead_bytes

    def emit_functions(self, code: CodeBuilder, table: ByteTable) -> None:
        """Append the forest's data to `table`, and add its functions to `code`."""
        forest = self._forest
        start = table.append(bytes(self._tree_data + self._fine_data))
        end = start + len(self._tree_data)
        if self._encoding.fine_bits:
            self._emit_fine_bits_reader(code, fine_data_start=end)
        with code.open_function(
            forest.name, forest.parameters, returns_value=forest.returns_value, reads_table=True
        ):
            self._encoding.emit_slot_setup(code, table)
            forest.emit_prologue(code, sum(self._initial_leaves))
            code.declare_cursor("tree", code.format_table_position(start))
            with code.open_block("while", f"tree != {code.format_table_position(end)}"):
                code.declare_cursor("p", f"tree + {self._length_bytes + self._leaf_bytes}")
                if forest.vector_size:
                    leaf = format_field(code, "tree", self._length_bytes, self._leaf_bytes)
                    code.declare_integer("leaf", leaf)
                code.add_statement(f"tree += {format_field(code, 'tree', 0, self._length_bytes)}")
                with code.open_block("while", code.TRUE):
                    self._emit_traversal_step(code, start)
                if forest.vector_size:
                    forest.emit_vector_addition(code)
            forest.emit_epilogue(code)

    def _emit_fine_bits_reader(self, code: CodeBuilder, fine_data_start: int) -> None:
        """Emit the function that returns the fine bits of the split at a given offset."""
        fine_bits = self._encoding.fine_bits
        name = f"{self._forest.name}_fine"
        with code.open_function(name, {"place": "integer"}, returns_value=True, reads_table=True):
            code.declare_integer("bit", f"(place >> {self._fine_index_shift}) * {fine_bits}")
            low_byte = code.format_table_byte(f"(bit >> 3) + {fine_data_start}")
            high_byte = code.format_table_byte(f"(bit >> 3) + {fine_data_start + 1}")
            word = format_little_endian([low_byte, high_byte])
            code.add_statement(f"return ({word} >> (bit & 7)) & {(1 << fine_bits) - 1}")

    def _emit_traversal_step(self, code: CodeBuilder, table_start: int) -> None:
        """Emit the loop body that advances `p` to the selected child, or breaks at a leaf."""
        shift = self._type_shift
        code.declare_integer("head", format_field(code, "p", 0, self._header_bytes))
        # Most splits on a path have no leaf. Their header is the slot itself, with no mask needed.
        with code.open_block("if", f"head < {RIGHT_LEAF << shift}"):
            with code.open_block("if", self._format_goes_left(code, "head", table_start)):
                code.add_statement(f"p += {self._split_bytes + self._jump_bytes}")
            with code.open_block("else"):
                self._emit_leaf_delta(code)
                jump = format_field(code, "p", self._split_bytes, self._jump_bytes)
                code.add_statement(f"p += {jump}")
            code.add_statement("continue")

        slot_bits = shift - 1 if self._has_binary_leaves else shift
        code.declare_integer("slot", f"head & {(1 << slot_bits) - 1}")
        leaf_bit = f"(head >> {shift - 1}) & 1"
        with code.open_block("if", self._format_goes_left(code, "slot", table_start)):
            self._emit_leaf_exit(code, f"head >= {TWO_LEAVES << shift}", leaf_bit)
        with code.open_block("else"):
            self._emit_leaf_delta(code)
            self._emit_leaf_exit(code, f"head < {LEFT_LEAF << shift}", f"1 - ({leaf_bit})")
        code.add_statement(f"p += {self._split_bytes}")

    def _emit_leaf_delta(self, code: CodeBuilder) -> None:
        if self._has_binary_leaves:
            return
        offset = self._split_bytes - self._delta_bytes
        delta = format_field(code, "p", offset, self._delta_bytes, self._min_delta)
        accumulator = "leaf" if self._forest.vector_size else "total"
        code.add_statement(f"{accumulator} += {delta}")

    def _emit_leaf_exit(self, code: CodeBuilder, is_leaf: str, binary_leaf: str) -> None:
        with code.open_block("if", is_leaf):
            if self._has_binary_leaves:
                code.add_statement(f"total += {binary_leaf}")
            code.add_statement("break")

    def _format_goes_left(self, code: CodeBuilder, slot: str, table_start: int) -> str:
        """Return the condition that the value in `slot` is at most the threshold at `p`."""
        encoding = self._encoding
        value = encoding.format_slot_value(code, slot)
        threshold = format_field(
            code, "p", self._header_bytes, encoding.threshold_bytes, encoding.threshold_base
        )
        if not encoding.fine_bits:
            return f"{value} <= {threshold}"
        split_offset = code.format_cursor_distance("p", table_start)
        fine_threshold = code.format_call(f"{self._forest.name}_fine", split_offset)
        if isinstance(encoding, NanBitEncoding):
            is_nan_going_left = f"{value} == {NAN_SLOT_VALUE} {code.AND} {fine_threshold} != 0"
            return f"{value} <= {threshold} {code.OR} ({is_nan_going_left})"
        fine_value = f"bytes[{slot} + {encoding.slot_count}]"
        tie_break = f"{value} == {threshold} {code.AND} {fine_value} <= {fine_threshold}"
        return f"{value} < {threshold} {code.OR} ({tie_break})"

    def _lay_out_table(self, packed_trees: list[list[_PackedSplit]]) -> None:
        """Concatenate the trees, and pack the fine bits of their thresholds separately."""
        lengths = [self._leaf_bytes + _count_packed_bytes(tree) for tree in packed_trees]
        self._length_bytes = 1  # a tree's length includes this field
        while max(lengths) + self._length_bytes >= 256**self._length_bytes:
            self._length_bytes += 1

        self._tree_data = bytearray()
        fine_thresholds = {}  # by bit offset
        for tree, length, leaf in zip(packed_trees, lengths, self._initial_leaves, strict=True):
            self._tree_data += _pack_field(self._length_bytes + length, self._length_bytes)
            if self._forest.vector_size:
                self._tree_data += _pack_field(leaf, self._leaf_bytes)
            for split in tree:
                fine_index = len(self._tree_data) >> self._fine_index_shift
                fine_thresholds[fine_index * self._encoding.fine_bits] = split.fine_threshold
                self._tree_data += split.data
        self._fine_data = bytearray()
        if self._encoding.fine_bits:
            self._fine_data = _pack_bit_fields(fine_thresholds)

    def _pack_tree(self, tree: Tree) -> list[_PackedSplit]:
        """Return the splits of `tree` in preorder. Raise `OverflowError` if a jump does not fit."""
        if not isinstance(tree, Split):
            return []
        left_splits = self._pack_tree(tree.left)
        right_splits = self._pack_tree(tree.right)
        node_type = get_node_type(tree)
        slot, stored_threshold = self._encoding.encode_split(tree)
        header = slot | (node_type << self._type_shift)
        if self._has_binary_leaves and node_type != NO_LEAF:
            leaf_bit = tree.right == 0 if node_type == RIGHT_LEAF else tree.left == 1
            header |= int(leaf_bit) << (self._type_shift - 1)
        threshold, fine_threshold = divmod(stored_threshold, 1 << self._encoding.fine_bits)
        data = _pack_field(header, self._header_bytes)
        data += _pack_field(threshold, self._encoding.threshold_bytes)
        if not self._has_binary_leaves:
            data += _pack_field(_compute_leaf_delta(tree) - self._min_delta, self._delta_bytes)
        if node_type == NO_LEAF:
            jump = len(data) + self._jump_bytes + _count_packed_bytes(left_splits)
            data += _pack_field(jump, self._jump_bytes)
        return [_PackedSplit(data, fine_threshold), *left_splits, *right_splits]

    def _count_header_bytes(self, encoding: ThresholdEncoding) -> int:
        flag_bits = _NODE_TYPE_BITS + int(self._has_binary_leaves)
        return count_bytes((encoding.slot_count << flag_bits) - 1)

    def _count_split_bytes(self, encoding: ThresholdEncoding) -> int:
        """Return the size of a split without its jump."""
        return self._count_header_bytes(encoding) + encoding.threshold_bytes + self._delta_bytes

    def _estimate_size(self, encoding: ThresholdEncoding, split_count: int) -> float:
        """Estimate the bytes of table and code with `encoding`, for choosing among encodings."""
        split_bytes = self._count_split_bytes(encoding)
        table_bytes_per_fine_field = 1 << (split_bytes.bit_length() - 1)
        fine_overhead = encoding.fine_bits / 8 / table_bytes_per_fine_field
        size = split_count * (split_bytes + _MEAN_JUMP_BYTES) * (1 + fine_overhead)
        size += encoding.overhead_bytes
        return size * _FINE_BITS_PENALTY if encoding.fine_bits else size


def get_node_type(split: Split) -> int:
    """Return the constant that says which children of `split` are leaves."""
    if isinstance(split.left, Split):
        return NO_LEAF if isinstance(split.right, Split) else RIGHT_LEAF
    return LEFT_LEAF if isinstance(split.right, Split) else TWO_LEAVES


def _find_leftmost_leaf(tree: Tree) -> int:
    while isinstance(tree, Split):
        tree = tree.left
    return tree


def _compute_leaf_delta(split: Split) -> int:
    return _find_leftmost_leaf(split.right) - _find_leftmost_leaf(split.left)


def _count_packed_bytes(splits: list[_PackedSplit]) -> int:
    return sum(len(split.data) for split in splits)


def _pack_field(value: int, byte_count: int) -> bytes:
    return value.to_bytes(byte_count, "little")


def _pack_bit_fields(values_by_bit_offset: dict[int, int]) -> bytearray:
    """Pack values of at most 8 bits, padded so that each can be read as two whole bytes."""
    data = bytearray(max(values_by_bit_offset) // 8 + 2)
    for bit_offset, value in values_by_bit_offset.items():
        index, shift = divmod(bit_offset, 8)
        data[index] |= (value << shift) & 0xFF
        data[index + 1] |= (value << shift) >> 8
    return data


def format_field(
    code: CodeBuilder, cursor: str, offset: int, byte_count: int, base: int = 0
) -> str:
    """Return an expression for `base` plus the unsigned field at `offset` from `cursor`."""
    field_bytes = [code.format_cursor_byte(cursor, offset + index) for index in range(byte_count)]
    return format_little_endian(field_bytes, base)
