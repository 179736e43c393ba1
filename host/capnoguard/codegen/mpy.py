"""Compile MicroPython source with mpy-cross."""

import functools
import subprocess
import tempfile
from pathlib import Path

import mpy_cross

from capnoguard.errors import InputError

_ARM_ARCHITECTURES = ("armv6m", "armv7m", "armv7em", "armv7emsp", "armv7emdp")
ARCHITECTURES = (*_ARM_ARCHITECTURES, "xtensa", "xtensawin", "rv32imc", "x86", "x64")
_BASE_HEAP_BYTES = 4 << 20
_HEAP_BYTES_PER_SOURCE_BYTE = 100


@functools.lru_cache(maxsize=256)
def compile_mpy(source: str, filename: str, arch: str | None = None) -> bytes:
    """Compile `source` and return the `.mpy` file's contents.

    `filename` is the name shown in tracebacks. `arch` is required only for source that contains
    viper or native code. Raise `InputError` if mpy-cross reports an error.
    """
    heap_bytes = _BASE_HEAP_BYTES + _HEAP_BYTES_PER_SOURCE_BYTE * len(source)
    options = ["-s", filename, "-X", f"heapsize={heap_bytes}"]
    if arch:
        options.append(f"-march={arch}")
    with tempfile.TemporaryDirectory() as directory:
        source_path = Path(directory, "module.py")
        output_path = Path(directory, "module.mpy")
        source_path.write_text(source, encoding="utf-8")
        arguments = [*options, "-o", str(output_path), str(source_path)]
        process = mpy_cross.run(*arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        messages = process.communicate()[0].decode(errors="replace").splitlines()
        # Some releases report an out-of-range jump, emit it anyway, and exit with status 0.
        if process.returncode or messages:
            cause = " ".join(line.strip() for line in messages[-2:])
            cause = cause.replace(str(source_path), filename).strip()
            raise InputError(f"{filename}: mpy-cross cannot compile it: {cause}")
        return output_path.read_bytes()


def is_machine_code(mpy: bytes) -> bool:
    """Return whether the architecture field in the header of an `.mpy` file is set."""
    return mpy[2] >> 2 != 0
