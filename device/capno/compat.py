"""Names that let one source run on MicroPython and CPython."""

try:
    from micropython import heap_lock, heap_unlock
except ImportError:  # CPython has no heap lock; `int()` is a fast no-op
    heap_lock = heap_unlock = int

__all__ = ["TYPE_CHECKING", "const", "heap_lock", "heap_unlock"]

TYPE_CHECKING = False


def const(value: int) -> int:
    """Return `value`. MicroPython's compiler folds `const(...)`, so only CPython calls this."""
    return value
