"""Estimate a model's memory and execution cost on a 32-bit MicroPython."""

from dataclasses import dataclass

from capnoguard.codegen.emitters.module_spec import ModuleSpec
from capnoguard.codegen.emitters.rank_encoder import MAX_UNROLLED_PYTHON_THRESHOLDS
from capnoguard.codegen.mpy import is_machine_code
from capnoguard.codegen.trees import measure_depth

# Upper estimates of the heap used by the objects that importing the module creates.
_MODULE_BYTES = 1024
_BYTES_PER_FEATURE = 64
_BYTES_PER_CONSTANT_CHARACTER = 4
_BYTES_PER_FOREST = 320
_BYTES_PER_FOREST_OPERAND = 8
_BYTES_PER_RESULT = 32
_ENCODER_BYTES = 512
_ENCODER_BYTES_PER_FEATURE = 96
_ENCODER_BYTES_PER_THRESHOLD = 6
_ENCODER_BYTES_PER_LABEL = 32
_BYTES_PER_FLOAT = 20  # the object and its reference


@dataclass(frozen=True)
class Cost:
    """The resources that a compiled model needs."""

    code: str  # the type of code in the .mpy file: "viper" or "bytecode"
    flash_bytes: int  # the size of the .mpy file
    heap_bytes: int  # an upper estimate of the heap in use after import
    worst_splits: int  # the sum of the depths of all trees
    worst_operations: int  # the number of arithmetic operations outside the trees

    def fits(self, max_flash: int | None = None, max_ram: int | None = None) -> bool:
        """Return whether the cost is within both budgets, in bytes. None means no limit."""
        fits_flash = max_flash is None or self.flash_bytes <= max_flash
        fits_ram = max_ram is None or self.heap_bytes <= max_ram
        return fits_flash and fits_ram

    def __str__(self) -> str:
        return (
            f"flash {self.flash_bytes:,} B, heap {self.heap_bytes:,} B, worst case "
            f"{self.worst_splits:,} splits and {self.worst_operations:,} other operations"
        )


def estimate_cost(spec: ModuleSpec, mpy: bytes) -> Cost:
    """Return the cost of the module `spec`, given its compiled file `mpy`."""
    split_count = 0
    operation_count = 0
    for step in spec.program.steps:
        if step.operation == "forest":
            split_count += sum(measure_depth(tree) for tree in step.data)
        elif step.operands and step.operation != "part":
            operation_count += max(1, len(step.operands) - 1)
    return Cost(
        code="viper" if is_machine_code(mpy) else "bytecode",
        flash_bytes=len(mpy),
        heap_bytes=len(mpy) + _estimate_object_bytes(spec),  # import copies the file to the heap
        worst_splits=split_count,
        worst_operations=operation_count,
    )


def _estimate_object_bytes(spec: ModuleSpec) -> int:
    """Estimate the heap used by the module's names, tuples and buffers."""
    program = spec.program
    byte_count = _MODULE_BYTES
    byte_count += _BYTES_PER_FEATURE * len(program.features)
    byte_count += _BYTES_PER_CONSTANT_CHARACTER * len(repr((spec.constants, spec.classes)))
    byte_count += _BYTES_PER_RESULT * len(program.results)
    for forest in program.forests:
        byte_count += _BYTES_PER_FOREST + _BYTES_PER_FOREST_OPERAND * len(forest.operands)
    if spec.has_encoder:  # its tables are copied into arrays
        byte_count += _ENCODER_BYTES
        for feature in program.features:
            byte_count += _ENCODER_BYTES_PER_FEATURE
            byte_count += _ENCODER_BYTES_PER_THRESHOLD * len(feature.cuts)
            byte_count += _ENCODER_BYTES_PER_LABEL * len(feature.labels)
        threshold_count = sum(len(feature.cuts) for feature in program.features)
        if spec.optimize == "speed" and threshold_count <= MAX_UNROLLED_PYTHON_THRESHOLDS:
            byte_count += _BYTES_PER_FLOAT * threshold_count
    if spec.float_program:
        byte_count += _BYTES_PER_FLOAT * sum(len(step.data) for step in spec.float_program.steps)
    return byte_count
