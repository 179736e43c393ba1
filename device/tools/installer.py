"""The functions that `capnoguard flash` runs on a board. They are sent to the REPL, not stored.

capnoguard.board.repl and capnoguard.board.flash call them by name.
"""

import binascii
import hashlib
import os
import sys

import machine

INSTALL_DIRECTORY: str = globals()["INSTALL_DIRECTORY"]  # the host defines it before this file
_DIRECTORY_MODE = 0x4000
_BLOCKS_PER_DIRECTORY = 2  # a littlefs metadata pair

# If the host disconnects, the watchdog restarts the board into its current firmware.
watchdog = machine.WDT(timeout=8000)


def path_exists(path: str) -> bool:
    try:
        os.stat(path)
    except OSError:
        return False
    return True


def is_directory(path: str) -> bool:
    return os.stat(path)[0] == _DIRECTORY_MODE


def read_file(path: str, max_bytes: int = 2000) -> "bytes | None":
    """Return the first `max_bytes` of a file, or None if it does not exist."""
    if not path_exists(path):
        return None
    with open(path, "rb") as file:
        return file.read(max_bytes)


def read_text(path: str) -> str:
    """Return the text of a short file, or "" if it does not exist."""
    return (read_file(path) or b"").decode()


def mark_restart_planned() -> None:
    """Create the marker that keeps the next restart from raising the `restart` alarm."""
    marker_path = INSTALL_DIRECTORY + "planned"
    if path_exists(INSTALL_DIRECTORY[:-1]) and not path_exists(marker_path):
        open(marker_path, "w").close()


def list_tree(directory: str) -> "list[str]":
    """Return all paths under `directory` and the directory itself, children before parents."""
    paths = []
    for entry in os.ilistdir(directory):
        path = directory + "/" + entry[0]
        if entry[1] == _DIRECTORY_MODE:
            paths += list_tree(path)
        else:
            paths.append(path)
    paths.append(directory)
    return paths


def list_inactive_paths() -> "list[str]":
    """Return the files and directories of every build except the current one."""
    if not path_exists(INSTALL_DIRECTORY[:-1]):
        return []
    current_directory = read_text(INSTALL_DIRECTORY + "current")
    paths = []
    for name in os.listdir(INSTALL_DIRECTORY[:-1]):
        if name.startswith("build-") and name != current_directory:
            paths += list_tree(INSTALL_DIRECTORY + name)
    return paths


def count_inactive_blocks(block_bytes: int) -> int:
    """Return the number of blocks that `remove_inactive_builds` would free."""
    max_inline_bytes = block_bytes // 8  # littlefs stores smaller files in their directory's blocks
    block_count = 0
    for path in list_inactive_paths():
        stat = os.stat(path)
        file_bytes = stat[6]
        if stat[0] == _DIRECTORY_MODE:
            block_count += _BLOCKS_PER_DIRECTORY
        elif file_bytes > max_inline_bytes:
            block_count += (file_bytes + block_bytes - 1) // block_bytes
    return block_count


def count_unreported_blocks() -> int:
    """Return the free blocks that `os.statvfs` omits, because it counts each directory twice."""
    if not path_exists(INSTALL_DIRECTORY[:-1]):
        return 0
    directories = [path for path in list_tree(INSTALL_DIRECTORY[:-1]) if is_directory(path)]
    watchdog.feed()
    return _BLOCKS_PER_DIRECTORY * len(directories)


def is_case_insensitive() -> bool:
    """Return whether a file in the root directory can also be opened by its upper-case name."""
    names = os.listdir("/")
    return any(name.upper() not in names and path_exists("/" + name.upper()) for name in names)


def get_board_info() -> "dict[str, object]":
    """Return the fields of the host's `BoardInfo`."""
    current_directory = read_text(INSTALL_DIRECTORY + "current")
    filesystem = os.statvfs("/")
    block_bytes = filesystem[0]
    free_block_count = (
        filesystem[3] + count_unreported_blocks() + count_inactive_blocks(block_bytes)
    )
    return {
        "machine": getattr(sys.implementation, "_machine", ""),
        "mpy_version": getattr(sys.implementation, "_mpy", 0),
        "block_bytes": block_bytes,
        "free_bytes": free_block_count * block_bytes,
        "is_case_insensitive": is_case_insensitive(),
        "main_header": read_file("/main.py", 80),
        "current_directory": current_directory,
        "wiring_name": read_text(INSTALL_DIRECTORY + current_directory + "/board"),
    }


def validate_sounder_pin(pin: int) -> None:
    """Raise if `pin` has no PWM. With such a pin, main.py would fail before it could alarm."""
    machine.PWM(machine.Pin(pin), freq=500, duty_u16=0)


def remove_inactive_builds() -> None:
    if path_exists(INSTALL_DIRECTORY + "trial"):
        os.remove(INSTALL_DIRECTORY + "trial")
    for path in list_inactive_paths():
        watchdog.feed()
        if is_directory(path):
            os.rmdir(path)
        else:
            os.remove(path)


def write_chunk(path: str, mode: str, base64_data: str) -> None:
    """Write (`mode` "wb") or append ("ab") to a file, creating its parent directories."""
    watchdog.feed()
    directory = ""
    for name in path.split("/")[1:-1]:
        directory += "/" + name
        if not path_exists(directory):
            os.mkdir(directory)
    with open(path, mode) as file:
        file.write(binascii.a2b_base64(base64_data))


def compute_digest(path: str) -> bytes:
    """Return the SHA-256 of a file."""
    watchdog.feed()
    sha256 = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(1024):
            sha256.update(chunk)
    return sha256.digest()


mark_restart_planned()
