"""Compile the C library as a shared library, once for each version of its inputs."""

import ctypes
import hashlib
import json
import logging
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from capno.core.prediction.doses import MAX_DOSES
from capnoguard import codegen
from capnoguard.errors import InputError, translate_os_errors
from capnoguard.paths import get_cache_directory

_TARGET_DIRECTORY = Path(__file__).parent
_COMPILER_NAMES = ("cc", "gcc", "clang")
_FLAGS = ("-std=c11", "-O2", "-shared", "-fPIC", f"-DCAPNOGUARD_MAX_DOSES={MAX_DOSES}")
_LIBRARY_FILE = "capnoguard.so"
_LAYOUT_FILE = "layout.json"
_MAX_ERROR_LINES = 8
_logger = logging.getLogger(__name__)


class CompiledLibrary(NamedTuple):
    functions: ctypes.CDLL
    layout: dict[str, Any]  # see `layout.describe_classes`


def load_library(manifests: Mapping[str, Path], core_directory: Path) -> CompiledLibrary:
    """Load the library with the models of `manifests`, and compile it first if it is not cached.

    The environment variables `CC` and `CFLAGS` select the compiler and add flags. Raise
    `InputError` if there is no compiler, or if it fails.
    """
    command = [*_find_compiler(), *_FLAGS, *shlex.split(os.environ.get("CFLAGS", ""))]
    with translate_os_errors():
        digest = hashlib.sha256(repr([command, platform.machine()]).encode())
        for directory in (core_directory, Path(codegen.__file__).parent, _TARGET_DIRECTORY):
            digest.update(_compute_source_digest(directory))
        for name in sorted(manifests):
            digest.update(manifests[name].read_bytes())
        output_directory = get_cache_directory() / "c" / digest.hexdigest()[:32]
        if not output_directory.is_dir():
            _build_library(command, manifests, core_directory, output_directory)
        return _open_library(output_directory)


def _find_compiler() -> list[str]:
    configured = shlex.split(os.environ.get("CC", ""))
    names = configured[:1] or _COMPILER_NAMES
    for name in names:
        path = shutil.which(name)
        if path:
            return [path, *configured[1:]]
    raise InputError(
        f"--target c needs a C compiler, but {' or '.join(names)} is not on PATH; install one with "
        "`apt-get install gcc` (Debian, Ubuntu) or `xcode-select --install` (macOS), or set CC"
    )


@cache
def _compute_source_digest(directory: Path) -> bytes:
    digest = hashlib.sha256()
    for path in sorted(directory.rglob("*.*")):
        if path.suffix in (".py", ".c", ".jinja"):
            digest.update(path.read_bytes())
    return digest.digest()


def _build_library(
    command: list[str], manifests: Mapping[str, Path], core_directory: Path, output_directory: Path
) -> None:
    # A cached library needs none of these modules, which are slow to import.
    from capnoguard.codegen.runtime.sources import generate_library
    from capnoguard.rig.targets.c.layout import describe_classes

    _logger.info("Compiling the C library, which is then cached")
    models = {name: codegen.load(path) for name, path in manifests.items()}
    library = generate_library(models, core_directory=core_directory)
    sources = {
        Path(path).name: text for path, text in library.files.items() if path.startswith("src/")
    }
    sources["harness.c"] = (_TARGET_DIRECTORY / "harness.c").read_text("utf-8")
    renames = "".join(f"#define {name}_score harness_{name}_score\n" for name in models)
    sources["library_run_models.c"] = renames + sources["library_run_models.c"]

    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output_directory.parent) as temporary_name:
        staging_directory = Path(temporary_name, "build")
        staging_directory.mkdir()
        for name, text in sources.items():
            (staging_directory / name).write_text(text, "utf-8")
        layout = describe_classes(library.program, MAX_DOSES)
        (staging_directory / _LAYOUT_FILE).write_text(json.dumps(layout), "utf-8")
        c_names = [name for name in sources if name.endswith(".c")]
        process = subprocess.run(
            [*command, *c_names, "-o", _LIBRARY_FILE],
            cwd=staging_directory,
            capture_output=True,
            text=True,
        )
        if process.returncode:
            first_lines = "\n".join(process.stderr.splitlines()[:_MAX_ERROR_LINES])
            raise InputError(f"`{shlex.join(command)}` failed on the C library:\n{first_lines}")
        try:
            staging_directory.rename(output_directory)
        except OSError:
            if not output_directory.is_dir():  # otherwise another process built it meanwhile
                raise


@cache
def _open_library(directory: Path) -> CompiledLibrary:
    layout = json.loads((directory / _LAYOUT_FILE).read_text("utf-8"))
    return CompiledLibrary(ctypes.CDLL(str(directory / _LIBRARY_FILE)), layout)
