"""Boot unix MicroPython like a board: mount littlefs at /, mock `machine`, and run main.py."""

import json
import os
import sys

import micropython
import mock_machine
import vfs

OPTIONS = json.loads(os.getenv("BOARD"))
BLOCK_BYTES = 4096
IOCTL_BLOCK_COUNT = 4
IOCTL_BLOCK_SIZE = 5
IOCTL_ERASE = 6
ERASED_BLOCK = b"\xff" * BLOCK_BYTES


class FlashChip:
    """A block device on an image file. Writes are journalled, so a test can replay any prefix."""

    def __init__(self):
        self.image = open(OPTIONS["image"], "r+b")  # noqa: SIM115
        self.journal = open(OPTIONS["journal"], "ab")  # noqa: SIM115
        self.block_count = self.image.seek(0, 2) // BLOCK_BYTES

    def readblocks(self, block, buffer, offset=0):
        self.image.seek(block * BLOCK_BYTES + offset)
        self.image.readinto(buffer)

    def writeblocks(self, block, data, offset=0):
        address = block * BLOCK_BYTES + offset
        self.journal.write(address.to_bytes(4, "little") + len(data).to_bytes(4, "little") + data)
        self.image.seek(address)
        self.image.write(data)

    def ioctl(self, operation, block):
        if operation == IOCTL_ERASE:
            self.writeblocks(block, ERASED_BLOCK)
        return {IOCTL_BLOCK_COUNT: self.block_count, IOCTL_BLOCK_SIZE: BLOCK_BYTES}.get(
            operation, 0
        )


class ModuleOverlay:
    """A built-in module with some of its names replaced."""

    def __init__(self, base, **replaced):
        for name in dir(base):
            if not name.startswith("__"):
                setattr(self, name, getattr(base, name))
        for name, value in replaced.items():
            setattr(self, name, value)


def power_on():
    mock_machine.connect(OPTIONS)
    chip = FlashChip()
    filesystem = vfs.VfsFat if OPTIONS["fat"] else vfs.VfsLfs2
    settings = {} if OPTIONS["fat"] else {"progsize": 256}
    vfs.umount("/")
    try:
        vfs.mount(filesystem(chip, **settings), "/")
    except OSError:  # a board also reformats, so a corrupt filesystem appears as a blank board
        filesystem.mkfs(chip, **settings)
        vfs.mount(filesystem(chip, **settings), "/")
    sys.path[:] = ["", "/lib"]
    identity = ModuleOverlay(
        sys.implementation, name="micropython", version=tuple(OPTIONS["version"])
    )
    identity._machine = OPTIONS["machine"]
    identity._mpy = sys.implementation._mpy
    sys.modules.update(
        machine=mock_machine,
        time=mock_machine,
        micropython=ModuleOverlay(micropython, kbd_intr=mock_machine.kbd_intr),
        sys=ModuleOverlay(sys, implementation=identity, path=sys.path),
    )
    try:
        with open("/main.py") as file:
            source = file.read()
    except OSError:
        return
    exec(source, {"__name__": "__main__"})


power_on()
