"""Locations of the device code, the bundled models and the build cache."""

import os
from pathlib import Path

import capno


def _find_resource_root() -> Path:
    """Return the directory that holds device/ and generated/, in a wheel or in a checkout."""
    package_directory = Path(__file__).resolve().parent
    wheel_resources = package_directory / "bundled"
    if wheel_resources.is_dir():
        return wheel_resources
    return package_directory.parents[1]


_RESOURCE_ROOT = _find_resource_root()

CORE_DIR = Path(capno.__file__).resolve().parent
BOARDS_DIR = _RESOURCE_ROOT / "device" / "boards"
TOOLS_DIR = _RESOURCE_ROOT / "device" / "tools"  # run on MicroPython, but never installed
MAIN_FILE = _RESOURCE_ROOT / "device" / "main.py"
GENERATED_DIR = _RESOURCE_ROOT / "generated"


def get_cache_directory() -> Path:
    """Return capnoguard's directory under `XDG_CACHE_HOME`, or under ~/.cache."""
    cache_root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache_root) / "capnoguard"
