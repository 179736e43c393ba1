"""The encodings of split thresholds for `optimize="size"`. Each forest uses the smallest.

A slot is a value that splits compare with their stored thresholds.

- `DirectEncoding`: each source is a slot, and thresholds are stored in full.
- `ByteEncoding`: before the traversal, each source is copied to one or more slots, each of which
  holds `source - base` clamped to one byte. A threshold then takes one byte.
- `ByteEncoding` with fine bits: slots and thresholds have up to 8 additional low-order bits. Those
  of the thresholds are in a separate table, which is read only if the high bytes are equal.
- `NanBitEncoding`: a `ByteEncoding` in which NaN has its own slot value, and that separate table
  has the branch that it takes. Otherwise a feature needs one set of slots for each branch.
"""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from capnoguard.codegen.emitters.forest import ForestFunction
from capnoguard.codegen.emitters.languages import CodeBuilder
from capnoguard.codegen.emitters.table import ByteTable, count_bytes
from capnoguard.codegen.features import MISSING, MISSING_ABOVE
from capnoguard.codegen.trees import Split

NAN_SLOT_VALUE = 255
_MAX_FINE_BITS = 8
_MAX_DIRECT_THRESHOLD_BYTES = 3
# Size estimates, used only to choose among the encodings.
_TABLE_BYTES_PER_SLOT = 4
_SETUP_CODE_BYTES = 60
_FINE_CODE_BYTES = 70


class _Slot(NamedTuple):
    """The value `(source - base) << shift`, clamped to the slot's width."""

    source: int
    base: int
    shift: int  # expands a narrow range to the full width, so that high bytes are seldom equal


class DirectEncoding:
    """Compares each source with a full-width threshold."""

    fine_bits = 0
    overhead_bytes = 0

    def __init__(self, forest: ForestFunction, splits: Sequence[Split]) -> None:
        thresholds = [split.threshold for split in splits]
        self._source_indices = forest.source_indices
        self.slot_count = max(forest.source_indices) + 1
        self.threshold_base = min(0, *thresholds)
        self.threshold_bytes = max(1, count_bytes(max(thresholds) - self.threshold_base))

    def encode_split(self, split: Split) -> tuple[int, int]:
        """Return the slot index and the stored threshold of `split`."""
        return self._source_indices[split.source], split.threshold - self.threshold_base

    def emit_slot_setup(self, code: CodeBuilder, table: ByteTable) -> None:
        """Emit nothing, because the slots are the function's argument."""

    def format_slot_value(self, code: CodeBuilder, slot: str) -> str:
        return code.format_item("x", slot)


class ByteEncoding:
    """Compares one-byte slots with one-byte thresholds, each extended by `fine_bits` bits."""

    threshold_base = 0
    threshold_bytes = 1

    def __init__(
        self,
        forest: ForestFunction,
        thresholds_by_source: dict[int, list[int]],
        fine_bits: int,
        reserved_count: int = 0,
    ) -> None:
        """Allocate the slots. Their `reserved_count` highest values are left unused."""
        self._forest = forest
        self.fine_bits = fine_bits
        # Every stored threshold is less than this, so a value that is clamped to it goes right.
        self._max_value = (256 << fine_bits) - 1 - reserved_count
        self._slots: list[_Slot] = []
        for source, thresholds in sorted(thresholds_by_source.items()):
            self._slots += self._allocate_slots(source, thresholds)
        self.slot_count = len(self._slots)
        self.overhead_bytes = _TABLE_BYTES_PER_SLOT * self.slot_count + _SETUP_CODE_BYTES
        if fine_bits:
            self.overhead_bytes += _FINE_CODE_BYTES

    def encode_split(self, split: Split) -> tuple[int, int]:
        """Return the slot index and the stored threshold of `split`, including its fine bits."""
        index = bisect.bisect(self._slots, (split.source, split.threshold + 1)) - 1
        slot = self._slots[index]
        return index, ((split.threshold - slot.base + 1) << slot.shift) - 1

    def emit_slot_setup(self, code: CodeBuilder, table: ByteTable) -> None:
        """Emit the loop that fills the array `bytes`: the high bytes, then any fine bits."""
        array_length = 2 * self.slot_count if self.fine_bits else self.slot_count
        code.declare_byte_array("bytes", self._forest.name, array_length)
        code.declare_integer("at", 0)
        with code.open_block("while", f"at < {self.slot_count}"):
            self._emit_slot_value(code, table)
            if self.fine_bits:
                fine_mask = (1 << self.fine_bits) - 1
                code.store_byte("bytes", f"at + {self.slot_count}", f"value & {fine_mask}")
                code.store_byte("bytes", "at", f"value >> {self.fine_bits}")
            else:
                code.store_byte("bytes", "at", "value")
            code.add_statement("at += 1")

    def format_slot_value(self, code: CodeBuilder, slot: str) -> str:
        return f"bytes[{slot}]"

    def _emit_slot_value(self, code: CodeBuilder, table: ByteTable) -> None:
        """Emit the statements that set `value` to the clamped value of slot number `at`."""
        forest = self._forest
        source_indices = [forest.source_indices[slot.source] for slot in self._slots]
        source_index = table.add_lookup(source_indices, "at")
        code.declare_integer("value", code.format_integer_item("x", source_index))
        if any(forest.moves_missing_up):
            flags = [int(forest.moves_missing_up[slot.source]) for slot in self._slots]
            flag = table.add_lookup(flags, "at")
            with code.open_block("if", f"value == {MISSING} {code.AND} {flag} != 0"):
                code.add_statement(f"value = {MISSING_ABOVE}")
        bases = [slot.base for slot in self._slots]
        if any(bases):
            code.add_statement(f"value -= {table.add_lookup(bases, 'at')}")
        is_out_of_range = f"value >> {8 + self.fine_bits}"
        with code.open_block("if", is_out_of_range):
            nearest_limit = code.format_conditional("value < 0", "0", str(self._max_value))
            code.add_statement(f"value = {nearest_limit}")
        if self.fine_bits:
            shifts = [slot.shift for slot in self._slots]
            code.add_statement(f"value <<= {table.add_lookup(shifts, 'at')}")
            with code.open_block("if", is_out_of_range):
                code.add_statement(f"value = {self._max_value}")

    def _allocate_slots(self, source: int, thresholds: list[int]) -> list[_Slot]:
        """Return the fewest slots that cover the sorted `thresholds` of `source`."""
        span = self._max_value
        bases = []
        index = 0
        while index < len(thresholds):
            bases.append(thresholds[index])
            index = bisect.bisect_left(thresholds, thresholds[index] + span)

        # Bases that are multiples of the span take fewer bytes in the table.
        aligned_bases = range(thresholds[0] // span * span, thresholds[-1] + 1, span)
        if len(aligned_bases) == len(bases) and (len(bases) > 1 or aligned_bases[0] == 0):
            bases = list(aligned_bases)
        shift = 0
        if self.fine_bits and len(bases) == 1:
            used_span = thresholds[-1] - bases[0] + 1
            shift = (span // used_span).bit_length() - 1
        return [_Slot(source, base, shift) for base in bases]


class NanBitEncoding(ByteEncoding):
    """Compares one-byte slots with one-byte thresholds, whose fine bit is set if NaN goes left."""

    def __init__(self, forest: ForestFunction, splits: Sequence[Split]) -> None:
        # The sources that read the same feature share the slots of the first.
        indices = forest.source_indices
        self._shared_sources = [indices.index(index) for index in indices]
        shared_splits = [self._share_source(split) for split in splits]
        super().__init__(forest, _group_thresholds(shared_splits), fine_bits=0, reserved_count=1)
        self.fine_bits = 1
        self.overhead_bytes += _FINE_CODE_BYTES

    def encode_split(self, split: Split) -> tuple[int, int]:
        slot, threshold = super().encode_split(self._share_source(split))
        nan_goes_left = not self._forest.moves_missing_up[split.source]
        return slot, threshold << 1 | nan_goes_left

    def emit_slot_setup(self, code: CodeBuilder, table: ByteTable) -> None:
        """Emit the loop that fills the array `bytes`."""
        source_indices = [self._forest.source_indices[slot.source] for slot in self._slots]
        code.declare_byte_array("bytes", self._forest.name, self.slot_count)
        code.declare_integer("at", 0)
        with code.open_block("while", f"at < {self.slot_count}"):
            source_index = table.add_lookup(source_indices, "at")
            code.declare_integer("value", code.format_integer_item("x", source_index))
            with code.open_block("if", f"value == {MISSING}"):
                code.add_statement(f"value = {NAN_SLOT_VALUE}")
            with code.open_block("else"):
                base = table.add_lookup([slot.base for slot in self._slots], "at")
                code.add_statement(f"value -= {base}")
                with code.open_block("if", "value < 0"):
                    code.add_statement("value = 0")
                with code.open_block("elif", f"value > {self._max_value}"):
                    code.add_statement(f"value = {self._max_value}")
            code.store_byte("bytes", "at", "value")
            code.add_statement("at += 1")

    def _share_source(self, split: Split) -> Split:
        return split._replace(source=self._shared_sources[split.source])


ThresholdEncoding = DirectEncoding | ByteEncoding


def list_threshold_encodings(
    forest: ForestFunction, splits: Sequence[Split], allow_direct: bool
) -> list[ThresholdEncoding]:
    """Return every encoding that `forest` can use."""
    encodings: list[ThresholdEncoding] = []
    if allow_direct and not any(forest.moves_missing_up):
        direct = DirectEncoding(forest, splits)
        if direct.threshold_bytes <= _MAX_DIRECT_THRESHOLD_BYTES:
            encodings.append(direct)
    thresholds_by_source = _group_thresholds(splits)
    for fine_bits in range(_MAX_FINE_BITS + 1):
        encodings.append(ByteEncoding(forest, thresholds_by_source, fine_bits))
    if any(forest.moves_missing_up):
        encodings.append(NanBitEncoding(forest, splits))
    return encodings


def _group_thresholds(splits: Sequence[Split]) -> dict[int, list[int]]:
    """Return the sorted, distinct thresholds of each source."""
    thresholds_by_source = defaultdict(list)
    for source, threshold in sorted({(split.source, split.threshold) for split in splits}):
        thresholds_by_source[source].append(threshold)
    return thresholds_by_source
