"""Build MicroPython's rp2 port for a Pico, from source packages downloaded from Debian."""

import logging
import os
import re
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path

from capnoguard.board.toolchain import get_cached_directory, run_tool
from capnoguard.errors import InputError
from capnoguard.files import compute_file_digest, lock_directory
from capnoguard.paths import get_cache_directory

VERSION = "1.25.0"
PROGRAMS = ("apt-get", "arm-none-eabi-gcc", "cmake", "gcc", "make")
DEBIAN_PACKAGES = (
    "cmake gcc make gcc-arm-none-eabi libnewlib-arm-none-eabi libstdc++-arm-none-eabi-newlib"
)
_DEBIAN_SUITE = "trixie"
_DEBIAN_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
# The SHA-256 of each source archive, by PACKAGE_VERSION. Mbed TLS receives security updates
# within 3.6, so it is verified only by apt's signature check.
_ARCHIVE_DIGESTS = {
    f"micropython_{VERSION}": "7b25be99a502f070b2de81dafc08da7051d992325d6e67daa9045a918fffdbea",
    "pico-sdk_2.1.1": "179c5531e75ac7f82d0679e70b6e8881f871738dc0ef17baf3b4ff4679291c41",
    "tinyusb_0.18.0": "ab8cf93573e975958cfa2c5d1d93a13f49ab66b005efa0a44b3368f3e25dd36d",
    "mbedtls_3.6": None,
}
# The Pico's default manifest without four drivers from micropython-lib, which Debian lacks.
_FREEZE_MANIFEST = (
    'freeze("$(PORT_DIR)/modules")\ninclude("$(MPY_DIR)/extmod/asyncio")\nfreeze("frozen")\n'
)
_UF2_HINT = "pass the emulator a UF2 file with --target pico:RPI_PICO.uf2"
_log = logging.getLogger(__name__)


def get_micropython_source() -> Path:
    """Return the cached MicroPython source tree, with the libraries that the rp2 port needs."""
    return get_cached_directory(f"micropython-{VERSION}", _fetch_sources)


def get_unmodified_firmware() -> bytes:
    """Return the cached flash image of MicroPython without capnoguard."""

    def build_image(directory: Path) -> None:
        (directory / "firmware.bin").write_bytes(build_firmware({}))

    directory = get_cached_directory(f"rp2-{VERSION}", build_image)
    return (directory / "firmware.bin").read_bytes()


def build_firmware(frozen_files: Mapping[str, bytes]) -> bytes:
    """Return a flash image of MicroPython with the `.py` and `.mpy` files `frozen_files` in it.

    Object files are cached, so later builds are incremental.
    """
    _require_programs()
    source_directory = get_micropython_source()
    work_directory = get_cache_directory() / f"rp2-{VERSION}-objects"
    work_directory.mkdir(exist_ok=True)
    output_directory = work_directory / "out"
    make: list[str | Path] = ["make", "-s", f"-j{os.cpu_count() or 1}", "-C"]

    with lock_directory(work_directory):
        _write_frozen_files(work_directory, frozen_files)
        _log.info("Building MicroPython %s for the Pico; a first build takes a minute", VERSION)
        python_option = f"PYTHON={sys.executable}"
        run_tool([*make, source_directory / "mpy-cross", python_option], work_directory)
        if not (output_directory / "Makefile").exists():
            _configure_build(source_directory, work_directory)
        # make compares timestamps, so it would not notice that a frozen file was removed.
        shutil.rmtree(output_directory / "frozen_mpy", ignore_errors=True)
        (output_directory / "frozen_content.c").unlink(missing_ok=True)
        run_tool([*make, "out"], work_directory)
        return (output_directory / "firmware.bin").read_bytes()


def _write_frozen_files(work_directory: Path, frozen_files: Mapping[str, bytes]) -> None:
    """Replace the files to freeze, and write the manifest that refers to them."""
    frozen_directory = work_directory / "frozen"
    shutil.rmtree(frozen_directory, ignore_errors=True)
    frozen_directory.mkdir()
    for name, data in frozen_files.items():
        path = frozen_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    (work_directory / "manifest.py").write_text(_FREEZE_MANIFEST)


def _configure_build(source_directory: Path, work_directory: Path) -> None:
    """Run CMake to generate the makefiles in `work_directory`/out."""
    variables = {
        "MICROPY_BOARD": "RPI_PICO",
        "MICROPY_FROZEN_MANIFEST": work_directory / "manifest.py",
        "PICO_NO_PICOTOOL": 1,
        "PICO_BUILD_DOCS": 0,
        "Python3_EXECUTABLE": sys.executable,
    }
    options = [f"-D{name}={value}" for name, value in variables.items()]
    port_directory = source_directory / "ports" / "rp2"
    run_tool(["cmake", "-S", port_directory, "-B", "out", *options], work_directory)


def _require_programs() -> None:
    missing_programs = [program for program in PROGRAMS if not shutil.which(program)]
    if missing_programs:
        raise InputError(
            f"{', '.join(missing_programs)} not found on PATH; to build MicroPython, run "
            f"`apt-get install {DEBIAN_PACKAGES}` on Debian 12 or later, or {_UF2_HINT}"
        )


def _fetch_sources(source_directory: Path) -> None:
    """Download and verify the source archives, and extract them into `source_directory`."""
    _require_programs()
    _log.info("Downloading the sources of MicroPython %s from Debian, 16 MB", VERSION)
    with tempfile.TemporaryDirectory(prefix="capnoguard-") as temporary_name:
        download_directory = Path(temporary_name)
        _download_archives(download_directory)
        for archive_name in _ARCHIVE_DIGESTS:
            with tarfile.open(_find_verified_archive(download_directory, archive_name)) as archive:
                archive.extractall(download_directory / archive_name, filter="data")
            (extracted_directory,) = (download_directory / archive_name).iterdir()
            package = _get_package_name(archive_name)
            destination = source_directory
            if package != "micropython":
                destination = source_directory / "lib" / package
            shutil.copytree(extracted_directory, destination, dirs_exist_ok=True)
    # The build requires this file, although nothing from micropython-lib is used.
    placeholder = source_directory / "lib" / "micropython-lib" / "README.md"
    placeholder.parent.mkdir(exist_ok=True)
    placeholder.touch()


def _find_verified_archive(directory: Path, archive_name: str) -> Path:
    """Return a downloaded archive. Raise `InputError` if it is missing or has another SHA-256."""
    paths = directory.glob(f"{archive_name}*.orig.tar.*")
    archives = [path for path in paths if path.suffix != ".asc"]
    if not archives:
        raise InputError(f"Debian {_DEBIAN_SUITE} has no {archive_name}; check apt's mirror")
    expected_digest = _ARCHIVE_DIGESTS[archive_name]
    digest = compute_file_digest(archives[0])
    if expected_digest is not None and digest != expected_digest:
        raise InputError(
            f"{archives[0].name}: SHA-256 is {digest}, expected {expected_digest}; "
            "check apt's mirror"
        )
    return archives[0]


def _download_archives(directory: Path) -> None:
    """Download the source packages from this machine's Debian mirror.

    apt keeps its state in `directory`, so this needs no root and does not change the system.
    """
    uris = run_tool(["apt-get", "update", "--print-uris"], directory)
    mirror = re.search(r"'(\S+/debian)/dists/", uris)
    if not mirror:
        raise InputError(f"apt has no Debian mirror configured; {_UF2_HINT}")
    source_line = f"deb-src [signed-by={_DEBIAN_KEYRING}] {mirror[1]} {_DEBIAN_SUITE} main\n"
    (directory / "sources.list").write_text(source_line)
    (directory / "lists" / "partial").mkdir(parents=True)
    (directory / "empty").mkdir()
    apt = [
        "apt-get",
        "-qq",
        f"-oDir::Etc::sourcelist={directory / 'sources.list'}",
        f"-oDir::Etc::sourceparts={directory / 'empty'}",
        f"-oDir::State::lists={directory / 'lists'}",
        f"-oDir::Cache={directory}",
    ]
    packages = map(_get_package_name, _ARCHIVE_DIGESTS)
    run_tool([*apt, "update"], directory)
    run_tool([*apt, "source", "--download-only", *packages], directory)


def _get_package_name(archive_name: str) -> str:
    return archive_name.partition("_")[0]
