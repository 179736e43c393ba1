"""Estimate the heap that a build uses, and reject a build that does not fit its board."""

from capnoguard.board.build import Build
from capnoguard.board.wiring import Wiring, load_wiring
from capnoguard.errors import InputError

# MicroPython loads every module into the heap. These values, in heap bytes for each byte of .mpy
# file, include the objects that the modules create. They were fitted on the emulated Pico, and
# hil_tests/board/test_heap.py compares the estimate with a measurement.
_FIRMWARE_FACTOR = 1.5
_MODEL_FACTOR = 1.1
_BASE_BYTES = 12 * 1024  # the loader, the filesystem and the serial buffers
_SCREEN_BUFFER_BYTES = 4608
_WORKING_HEAP_BYTES = 12 * 1024  # for commands, and for loading another sensor's decoder
_PICO_W_MACHINE = "Raspberry Pi Pico W with RP2040"


def estimate_heap_bytes(build: Build, wiring: Wiring) -> int:
    """Return the heap that `build` occupies on a 32-bit chip, once it has started."""
    firmware_bytes = sum(len(data) for name, data in build.files.items() if "/" in name)
    heap_bytes = _BASE_BYTES + _FIRMWARE_FACTOR * firmware_bytes + _MODEL_FACTOR * build.model_bytes
    if wiring.has_screen:
        heap_bytes += _SCREEN_BUFFER_BYTES
    return round(heap_bytes)


def validate_heap(build: Build, wiring: Wiring, machine: str = "") -> None:
    """Raise `InputError` if `build` leaves too little of a board's heap, where its size is known.

    `machine` is a connected board's `sys.implementation._machine`.
    """
    if machine == _PICO_W_MACHINE:  # its board file may be the Pico's, which has the same pins
        heap_bytes = load_wiring("pico_w").heap_bytes
    else:
        heap_bytes = wiring.heap_bytes
    required_bytes = estimate_heap_bytes(build, wiring) + _WORKING_HEAP_BYTES
    if heap_bytes is None or required_bytes <= heap_bytes:
        return

    remedies = []
    if any(name.startswith("capno/advisors/") for name in build.files):
        remedies.append("omit a --with option")
    if wiring.has_screen:
        remedies.append("use a --board without the screen")
    remedies.append(f"train smaller models (now {build.model_bytes // 1024} KB) with --max-flash")
    raise InputError(
        f"the build needs {required_bytes // 1024} KB of heap, but the {machine or wiring.name} "
        f"has {heap_bytes // 1024} KB; {', or '.join(remedies)}"
    )
