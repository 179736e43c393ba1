"""Run any MicroPython program on the emulated Pico, to test or to measure it."""

from collections.abc import Mapping

from capnoguard.board.rp2 import get_unmodified_firmware
from capnoguard.board.wiring import load_wiring
from capnoguard.errors import CheckFailed
from capnoguard.rig.targets.pico.chip import Chip
from capnoguard.rig.targets.pico.storage import build_flash_image

# pico.js returns the instruction count, modulo 2**30, from the watchdog's SCRATCH0 register.
_INSTRUCTION_COUNTER_SOURCE = b"""
from machine import mem32
_register = 0x4005800C
_last = [0]
def lap():
    now = mem32[_register]
    count = now - _last[0] & 0x3FFFFFFF
    _last[0] = mem32[_register]
    return count
"""
# Output printed before USB enumeration would be lost.
_LAUNCHER_SOURCE = b"import time; time.sleep_ms(50); import _main"
_REPL_PROMPT = b"for more information.\r\n>>> "
_STEP_MS = 100


def run_program(files: Mapping[str, bytes], timeout_s: float = 60) -> str:
    """Run `files["main.py"]`, and return its output.

    The program can call `_rig.lap()` for the number of instructions since the previous call.
    Raise `CheckFailed` if it raises an exception or exceeds `timeout_s` of emulated time.
    """
    installed_files = {
        **files,
        "_rig.py": _INSTRUCTION_COUNTER_SOURCE,
        "_main.py": files["main.py"],
        "main.py": _LAUNCHER_SOURCE,
    }
    flash = build_flash_image(get_unmodified_firmware(), installed_files)
    console_output = b""
    with Chip(flash, load_wiring("pico")) as chip:
        while not console_output.endswith(_REPL_PROMPT):
            if chip.time_ms > timeout_s * 1000:
                raise CheckFailed(
                    f"the program did not end within timeout_s={timeout_s:g} on the emulated Pico"
                )
            console_output += chip.run(_STEP_MS).console
    text = console_output.decode(errors="replace").replace("\r\n", "\n")
    program_output, _, _ = text.rpartition("MicroPython v")  # Removes the REPL banner.
    if "Traceback (most recent call last)" in program_output:
        raise CheckFailed(f"the program failed on the emulated Pico: {program_output.strip()}")
    return program_output
