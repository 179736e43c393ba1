"""The Python client of pico.js, which emulates an RP2040 and the circuit around it."""

import json
import logging
import os
import shutil
import subprocess
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from capnoguard.board.toolchain import get_cached_directory, run_tool
from capnoguard.board.wiring import Wiring
from capnoguard.errors import CheckFailed, InputError
from capnoguard.files import compute_file_digest
from capnoguard.rig.targets import flags as flag_bits

_EMULATOR_PACKAGE = "rp2040js@1.4.3"
_EMULATOR_SHA256 = "b6c27eb1f67a94339d8363c770dffb9869f538efbf504d9a476d5a7dd8c1bae7"
_FLAG_BY_REQUEST_KEY = {
    name.lower(): bit for name, bit in vars(flag_bits).items() if name.isupper()
}


@dataclass
class StepResult:
    """What the chip did during one `Chip.run` call. This is the reply format of pico.js.

    The three maxima are over the intervals between two sleeps that ended during the call.

    Attributes:
        console: The USB console's output.
        sensor: The bytes sent to the sensor.
        screen: The I2C transactions that the screen accepted.
        output_changes: (time_ms, name, is_on) for each change of a light or the sounder.
        boot_count: The number of resets.
        usb_connected: Whether the host has enumerated the USB port.
        watchdog_fed_ms: The time of the last watchdog feed, if any.
        scratch_value: The last value written to the watchdog's SCRATCH1 register, if any.
        busy_ms: The time that the core was awake.
        max_flash_write_ms: The longest interval that wrote to flash.
        max_cycle_ms: The longest other interval that fed the watchdog.
        max_idle_work_ms: The longest interval that did neither.
        instruction_count: The number of instructions executed.
    """

    console: bytes
    sensor: bytes
    screen: list[bytes]
    output_changes: list[tuple[float, str, bool]]
    boot_count: int
    usb_connected: bool
    watchdog_fed_ms: float | None
    scratch_value: int | None
    busy_ms: float
    max_flash_write_ms: float
    max_cycle_ms: float
    max_idle_work_ms: float
    instruction_count: int


class Chip:
    """An emulated Pico, in a Node.js subprocess.

    Attributes:
        baud: The sensor's baud rate. At any other rate, the chip's UART transfers nothing.
        time_ms: The emulated time since power-on.
    """

    def __init__(self, flash: bytes, wiring: Wiring, baud: int = 19200) -> None:
        module_directory = _get_emulator_directory()
        self.baud = baud
        self.time_ms = 0.0
        self._directory = tempfile.TemporaryDirectory(prefix="capnoguard-")
        self._flash_file = Path(self._directory.name, "flash")
        self._flash_file.write_bytes(flash)
        wiring_json = json.dumps(wiring.values | wiring.get_gpio_numbers())
        self._process = subprocess.Popen(
            ["node", Path(__file__).with_name("pico.js"), self._flash_file, wiring_json],
            env=os.environ | {"NODE_PATH": str(module_directory)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(
        self,
        duration_ms: float,
        sensor: bytes = b"",
        console: bytes = b"",
        flags: int = 0,
        stalled_ms: float = 0,
    ) -> StepResult:
        """Advance the chip's clock by `duration_ms`.

        Args:
            duration_ms: The emulated time to run for.
            sensor: Bytes from the sensor, which arrive at the baud rate.
            console: Bytes for the USB console.
            flags: Bits from `targets.flags`.
            stalled_ms: For this long at the start, only interrupt handlers run.
        """
        self.time_ms += duration_ms
        active_flags = {key: True for key, bit in _FLAG_BY_REQUEST_KEY.items() if flags & bit}
        return self._send_request(
            sensor=sensor.hex(), console=console.hex(), stalled_ms=stalled_ms, **active_flags
        )

    def read_flash(self) -> bytes:
        """Return the current contents of the flash memory."""
        self._send_request(save=True)
        return self._flash_file.read_bytes()

    def close(self) -> None:
        with self._directory, self._process:
            self._process.kill()

    def _send_request(self, **fields: object) -> StepResult:
        """Send one request to pico.js and parse the reply. Raise `CheckFailed` if it exited."""
        process = self._process
        assert process.stdin and process.stdout
        defaults = {
            "until_ms": self.time_ms,
            "baud": self.baud,
            "sensor": "",
            "console": "",
            "stalled_ms": 0,
        }
        process.stdin.write(json.dumps(defaults | fields) + "\n")
        process.stdin.flush()
        line = process.stdout.readline()
        if not line.startswith("{"):
            cause = _extract_error_message(line + process.stdout.read())
            raise CheckFailed(f"the emulated Pico stopped: {cause}")
        reply = json.loads(line)
        reply["console"] = bytes.fromhex(reply["console"])
        reply["sensor"] = bytes.fromhex(reply["sensor"])
        reply["screen"] = [bytes.fromhex(transaction) for transaction in reply["screen"]]
        return StepResult(**reply)


def _extract_error_message(node_output: str) -> str:
    """Return the `...Error: ` line of a Node.js stack trace, or else the first three lines."""
    lines = node_output.splitlines()
    for line in lines:
        if line.partition(": ")[0].endswith("Error"):
            return line
    return " ".join(lines[:3])


def _get_emulator_directory() -> Path:
    """Return the cache directory that contains rp2040js, downloading it on first use."""
    if not shutil.which("node"):
        raise InputError(
            "--target pico needs Node.js 18 or later on PATH; "
            "on Debian, run `apt-get install nodejs npm`"
        )
    return get_cached_directory(_EMULATOR_PACKAGE.replace("@", "-"), _download_emulator)


def _download_emulator(directory: Path) -> None:
    npm = shutil.which("npm")
    if not npm:
        raise InputError(
            f"--target pico needs npm to download {_EMULATOR_PACKAGE}; "
            "on Debian, run `apt-get install npm`"
        )
    logging.getLogger(__name__).info("Downloading the emulator %s with npm", _EMULATOR_PACKAGE)
    run_tool([npm, "pack", "--silent", _EMULATOR_PACKAGE], directory)
    (archive,) = directory.glob("*.tgz")
    digest = compute_file_digest(archive)
    if digest != _EMULATOR_SHA256:
        raise InputError(
            f"{archive.name}: SHA-256 is {digest}, expected {_EMULATOR_SHA256}; "
            "check npm's registry setting"
        )
    with tarfile.open(archive) as tar:
        tar.extractall(directory, filter="data")
    (directory / "package").rename(directory / "rp2040js")
