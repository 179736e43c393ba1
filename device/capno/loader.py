"""The boot routine, shared by the boards and by every target of the rig."""

from capno.compat import TYPE_CHECKING
from capno.firmware import Firmware
from capno.runtime import Runtime

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from capno.board import Board


def boot(
    board: "Board",
    model_names: "Iterable[str]",
    build_id: str,
    import_module: "Callable[[str], Any]" = __import__,
    create_runtime: "Callable[..., Runtime]" = Runtime,
) -> Firmware:
    """Import the models, and return the firmware, ready for its first cycle.

    After a crash or a watchdog reset no model is imported, since one may have caused it. A model
    that fails to import is passed on as None, and raises `model_fault`.
    """
    models: "dict[str, Any]" = {}
    if not board.unplanned_restart:
        for name in model_names:
            try:
                models[name] = import_module(name)
            except Exception:
                models[name] = None
    return Firmware(board, models, build_id, create_runtime)
