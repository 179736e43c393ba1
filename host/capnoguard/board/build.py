"""Compile the firmware, its models and a board's wiring into the files to install on a board."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import ModuleType

from capnoguard import codegen
from capnoguard.board.minify import minify_sources
from capnoguard.board.sensor_file import get_decoder_sources
from capnoguard.board.wiring import Wiring
from capnoguard.codegen.mpy import compile_mpy
from capnoguard.errors import InputError
from capnoguard.files import compute_file_digest
from capnoguard.paths import BOARDS_DIR, CORE_DIR, MAIN_FILE
from capnoguard.runs import ADVISOR_KINDS, Run

_LOADER_SOURCE = MAIN_FILE.read_text(encoding="utf-8")
# main.py defines this directory and documents its files.
INSTALL_DIRECTORY: str = re.findall(r'(?m)^INSTALL_DIRECTORY = "(.+)"', _LOADER_SOURCE)[0]
LOADER_SIGNATURE = b"# capnoguard loader"  # the start of main.py in every release
_BOARD_LAYER = ("__init__.py", "console.py", "hardware.py", "launch.py")
_BUILD_ID_LENGTH = 12

# `sys.implementation._mpy` packs the .mpy major version (bits 0 to 7), the minor version (bits 8
# and 9) and the native architecture (bits 10 to 13).
_MAJOR_VERSION_MASK = 0xFF
_MINOR_VERSION_SHIFT = 8
_MINOR_VERSION_MASK = 0x3
_ARCHITECTURE_SHIFT = 10
_ARCHITECTURE_MASK = 0xF
_ARCHITECTURES = {
    1: "x86",
    2: "x64",
    3: "armv6",
    4: "armv6m",
    5: "armv7m",
    6: "armv7em",
    7: "armv7emsp",
    8: "armv7emdp",
    9: "xtensa",
    10: "xtensawin",
    11: "rv32imc",
}
# armv6m and version 6.3, as on any Pico with MicroPython 1.23 or later.
PICO_MPY_VERSION = (4 << _ARCHITECTURE_SHIFT) | (3 << _MINOR_VERSION_SHIFT) | 6


@dataclass(frozen=True)
class Build:
    """The compiled firmware for one board."""

    id: str  # a hash of the whole build
    loader: bytes  # the content of main.py
    files: dict[str, bytes]  # by path relative to the build's directory

    @property
    def directory_name(self) -> str:
        """The name of the build's directory in a package."""
        return f"build-{self.id}"

    @property
    def size_bytes(self) -> int:
        return len(self.loader) + sum(map(len, self.files.values()))

    @property
    def model_bytes(self) -> int:
        """The size of the files at the build's top level, which are the models."""
        return sum(len(data) for name, data in self.files.items() if "/" not in name)

    def get_installed_files(self, pointer_name: str) -> dict[str, bytes]:
        """Return the board's files by path, in a write order that tolerates a power cut.

        `pointer_name` is the file that selects this build: `trial` or `current`.
        """
        root = INSTALL_DIRECTORY.strip("/")
        files = {f"{root}/{self.directory_name}/{name}": data for name, data in self.files.items()}
        files[f"{root}/planned"] = b""
        files[f"{root}/{pointer_name}"] = self.directory_name.encode()
        files["main.py"] = self.loader
        return files


def get_manifest_paths(runs: Sequence[Run]) -> dict[str, Path]:
    """Return the manifest path of each model in `runs`, by model name."""
    paths = {}
    for run in runs:
        for name in run.models:
            paths[name] = run.get_manifest_path(name)
    return paths


def generate_model_sources(runs: Sequence[Run]) -> dict[str, str]:
    """Generate each model's MicroPython source from its manifest, by module name."""
    sources = {}
    for name, path in get_manifest_paths(runs).items():
        digest = compute_file_digest(path) if path.is_file() else ""
        sources[name] = _generate_model_source(path, digest)
    return sources


@lru_cache(maxsize=32)
def _generate_model_source(manifest_path: Path, _digest: str) -> str:
    """Generate one model's source. `_digest` makes the file's content part of the cache key."""
    return codegen.load(manifest_path).generate_python()


def import_source(sources: Mapping[str, str], name: str) -> ModuleType:
    """Execute `sources[name]` as a module, without adding it to `sys.modules`."""
    module = ModuleType(name)
    exec(compile(sources[name], name, "exec"), module.__dict__)
    return module


def compile_core(
    model_names: Sequence[str], sensor: str | Path | None, core_dir: Path = CORE_DIR
) -> dict[str, bytes]:
    """Compile the firmware modules and any custom decoder. Return the .mpy files by path."""
    sources = {}
    for path in _select_core_modules(model_names, core_dir):
        sources[f"capno/{path.relative_to(core_dir).as_posix()}"] = path.read_text(encoding="utf-8")
    for name in _BOARD_LAYER:
        sources[f"boards/{name}"] = (BOARDS_DIR / name).read_text(encoding="utf-8")
    sources |= get_decoder_sources(sensor)
    # The loader is installed as source and has no rollback, so check its syntax here.
    compile_mpy(_LOADER_SOURCE, "main.py")
    sources = minify_sources(sources | {"main.py": _LOADER_SOURCE})
    del sources["main.py"]
    return {
        name.removesuffix(".py") + ".mpy": compile_mpy(source, name)
        for name, source in sources.items()
    }


def _select_core_modules(model_names: Sequence[str], core_dir: Path) -> list[Path]:
    """Return the firmware's source files, omitting each advisor that has no model."""
    advisors = {kind.replace("-", "_") for kind in ADVISOR_KINDS}
    unused_advisors = set()
    for advisor in advisors:
        if not any(name.startswith(advisor) for name in model_names):
            unused_advisors.add(advisor)
    needs_advisor_package = unused_advisors != advisors

    paths = []
    for path in sorted(core_dir.rglob("*.py")):
        is_advisor_module = path.parent.name == "advisors"
        if is_advisor_module and (path.stem in unused_advisors or not needs_advisor_package):
            continue
        paths.append(path)
    return paths


def compile_models(manifests: Mapping[str, Path], board_mpy: int | None = None) -> dict[str, bytes]:
    """Compile each model, and return the .mpy files by name.

    `board_mpy` is the board's `sys.implementation._mpy`. The result is native code if that board
    can load it, and bytecode otherwise or if `board_mpy` is None.
    """
    return {f"{name}.mpy": _compile_model(path, board_mpy) for name, path in manifests.items()}


def _compile_model(manifest_path: Path, board_mpy: int | None) -> bytes:
    if board_mpy is None:
        return codegen.compile_saved_model(manifest_path, None)
    board_major = board_mpy & _MAJOR_VERSION_MASK
    board_minor = (board_mpy >> _MINOR_VERSION_SHIFT) & _MINOR_VERSION_MASK
    architecture = _ARCHITECTURES.get((board_mpy >> _ARCHITECTURE_SHIFT) & _ARCHITECTURE_MASK)

    code = codegen.compile_saved_model(manifest_path, architecture)
    code_major = code[1]  # the second and third bytes of an .mpy file hold its version
    code_minor = code[2] & _MINOR_VERSION_MASK
    if code_major != board_major:
        raise InputError(
            f"the board loads .mpy version {board_major}, but mpy-cross writes version "
            f"{code_major}; install the mpy-cross version that matches the board's MicroPython"
        )
    if code_minor != board_minor:  # only native code depends on the minor version
        return codegen.compile_saved_model(manifest_path, None)
    return code


def assemble_build(
    core: dict[str, bytes],
    models: dict[str, bytes],
    wiring: Wiring,
    settings: bytes = b"",
    frozen: bool = False,
) -> Build:
    """Combine the outputs of `compile_core` and `compile_models` with a board's wiring.

    `settings` is the settings file to create on a board that has none. `frozen` is True if the
    build will be frozen into a MicroPython image.
    """
    files = {
        name: data
        for name, data in core.items()
        if wiring.has_screen or not name.startswith("capno/bedside/")
    }
    files |= models
    files["board"] = wiring.name.encode()

    content = repr((_LOADER_SOURCE, sorted(files.items()), wiring.values, settings))
    build_id = hashlib.sha256(content.encode()).hexdigest()[:_BUILD_ID_LENGTH]

    model_names = tuple(name.removesuffix(".mpy") for name in models)
    constants = wiring.values | {"BUILD": build_id, "MODELS": model_names, "SETTINGS": settings}
    files["build_info.mpy"] = compile_mpy(format_assignments(constants), "build_info.py")

    loader = _replace_constant(_LOADER_SOURCE, "SOUNDER_PIN", wiring.values["SOUNDER_PIN"])
    loader = _replace_constant(loader, "IMAGE_BUILD", build_id if frozen else "")
    return Build(build_id, loader.encode(), files)


def format_assignments(values: Mapping[str, object]) -> str:
    """Return Python source with one `NAME = value` line for each item of `values`."""
    return "".join(f"{name} = {value!r}\n" for name, value in values.items())


def _replace_constant(source: str, name: str, value: int | str) -> str:
    """Replace the value of the module-level constant `name` in `source`."""
    # With a function as the replacement, backslashes in `value` are not treated as escapes.
    return re.sub(rf"(?m)^{name} = \S+", lambda _: f"{name} = {value!r}", source)
