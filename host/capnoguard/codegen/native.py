"""Build a model's C as a MicroPython native module, using MicroPython's makefile and linker."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import mpy_cross

from capnoguard.codegen.emitters.module_spec import ModuleSpec
from capnoguard.codegen.emitters.sources import generate_c_source, generate_native_python_source
from capnoguard.errors import InputError, import_extra

# make cannot handle paths with spaces, so files are given by relative path and tools through
# environment variables.
_MAKEFILE = """\
MPY_DIR = micropython
MOD = {name}
SRC = _binding.c _model.c _constants.py
ARCH = {arch}
include $(MPY_DIR)/py/dynruntime.mk
PYTHON = "$$PYTHON_PATH"
MPY_CROSS = "$$MPY_CROSS_PATH"
CFLAGS += -DFEATURE_COUNT={feature_count} -DRESULT_COUNT={result_count}
CFLAGS += -DSCORE={name}_score -DSCORES={name}_scores
"""


def build_native_module(spec: ModuleSpec, arch: str, micropython_directory: Path) -> bytes:
    """Return a native `.mpy` file for `arch`, with the same interface as NAME.py.

    `micropython_directory` is a MicroPython source tree, version 1.23 or later. Raise `InputError`
    if a build tool is missing or the build fails.
    """
    if not (micropython_directory / "py" / "dynruntime.mk").is_file():
        raise InputError(
            f"{micropython_directory}: not a MicroPython source tree (py/dynruntime.mk is missing)"
        )
    if not shutil.which("make"):
        raise InputError("a native module needs make and the board's C compiler on PATH")
    import_extra("elftools", "native", "linking a native module")

    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        (directory / "micropython").symlink_to(micropython_directory.resolve())
        _write_build_files(directory, spec, arch)
        tool_paths = {"PYTHON_PATH": sys.executable, "MPY_CROSS_PATH": mpy_cross.mpy_cross}
        environment = os.environ | tool_paths
        process = subprocess.run(
            ["make", "-s"], cwd=directory, env=environment, capture_output=True, text=True
        )
        if process.returncode:
            last_lines = "\n".join((process.stdout + process.stderr).splitlines()[-4:])
            raise InputError(f"the native module failed to build for --arch {arch}:\n{last_lines}")
        return (directory / f"{spec.name}.mpy").read_bytes()


def _write_build_files(directory: Path, spec: ModuleSpec, arch: str) -> None:
    """Write the makefile and sources. The score function is in C, and the rest in Python."""
    shutil.copy(Path(__file__).with_name("native_module.c"), directory / "_binding.c")
    score_spec = spec._replace(has_encoder=False, has_predict=False, float_program=None)
    (directory / "_model.c").write_text(generate_c_source(score_spec))
    (directory / "_constants.py").write_text(generate_native_python_source(spec))
    makefile = _MAKEFILE.format(
        name=spec.name,
        arch=arch,
        feature_count=len(spec.program.features),
        result_count=len(spec.program.results),
    )
    (directory / "Makefile").write_text(makefile)
