"""The `micropython` target: the firmware on MicroPython's unix port, connected by two ptys.

device/tools/stepped.py runs in the interpreter, and documents the control protocol.
"""

import contextlib
import os
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import serial

from capno.core.timing import LOOP_PERIOD_MS
from capnoguard.board.sensor_file import get_decoder_sources
from capnoguard.errors import CheckFailed, InputError
from capnoguard.paths import TOOLS_DIR
from capnoguard.rig.targets.target import FirmwareConfig, Target

# Enough to compile a large model from source. The `pico` target has a real board's heap size.
_HEAP_SIZE = "16M"
_READ_TIMEOUT_S = 60.0
_EXIT_TIMEOUT_S = 2
_MAX_CONSOLE_BYTES = 255  # per request
_REQUEST = struct.Struct(">HHHB")
_RECORD_HEADER_BYTES = 3
_TRAILER_BYTES = 5
_TRAILER_CHANNEL = 0
_CONSOLE_CHANNEL = 1


def find_micropython() -> str:
    """Return the path of the `micropython` executable, or raise `InputError`."""
    executable = shutil.which("micropython")
    if not executable:
        raise InputError(
            "micropython is not on PATH; install conda-forge's `micropython`, or use --target host"
        )
    return executable


class MicroPythonTarget(Target):
    """Runs the firmware in a MicroPython subprocess, one loop cycle per request."""

    def __init__(self, config: FirmwareConfig) -> None:
        executable = find_micropython()
        self._pending_console_input = b""
        self._directory = tempfile.TemporaryDirectory(prefix="capnoguard-")
        # pyserial opens each pty's slave by name, and the interpreter inherits the master.
        control_master, control_slave = os.openpty()
        sensor_master, sensor_slave = os.openpty()
        try:
            self._control = serial.Serial(os.ttyname(control_slave), timeout=_READ_TIMEOUT_S)
            self._sensor = serial.Serial(os.ttyname(sensor_slave), timeout=_READ_TIMEOUT_S)
            directory = Path(self._directory.name)
            _write_firmware_sources(config, directory)
            self._process = _start_interpreter(
                executable, config, directory, (control_master, sensor_master)
            )
        finally:
            for descriptor in (control_master, control_slave, sensor_master, sensor_slave):
                os.close(descriptor)

    def exchange(
        self, sensor: bytes, console: bytes, flags: int = 0, elapsed_ms: int = LOOP_PERIOD_MS
    ) -> tuple[bytes, bytes]:
        self._pending_console_input += console
        console_input = self._pending_console_input[:_MAX_CONSOLE_BYTES]
        request = _REQUEST.pack(elapsed_ms, len(sensor), flags, len(console_input))
        try:
            self._sensor.write(sensor)
            self._control.write(request + console_input)
            console_output, self.screen_writes, trailer = self._read_reply()
            _, self.output_bits, consumed_count, sensor_count, watchdog_fed = trailer
            sensor_commands = _read_exactly(self._sensor, sensor_count) if sensor_count else b""
        except serial.SerialException as error:
            # The interpreter closes its ports before it flushes its traceback.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_TIMEOUT_S)
            cause = self._stop_interpreter() or error
            raise CheckFailed(f"the firmware stopped: {cause}") from error
        self.watchdog_fed = bool(watchdog_fed)
        self._pending_console_input = self._pending_console_input[consumed_count:]
        return sensor_commands, console_output

    def close(self) -> None:
        self._stop_interpreter()
        self._control.close()
        self._sensor.close()
        self._directory.cleanup()

    def _read_reply(self) -> tuple[bytes, list[bytes], bytes]:
        """Read one reply, and return its console output, I2C transactions and trailer."""
        console_output = b""
        screen_writes = []
        # Reading a trailer's length ahead saves a system call per record, and cannot block,
        # because a trailer follows every record.
        buffer = _read_exactly(self._control, _TRAILER_BYTES)
        while buffer[0] != _TRAILER_CHANNEL:
            record_bytes = _RECORD_HEADER_BYTES + int.from_bytes(buffer[1:_RECORD_HEADER_BYTES])
            buffer += _read_exactly(self._control, record_bytes)
            data = buffer[_RECORD_HEADER_BYTES:record_bytes]
            if buffer[0] == _CONSOLE_CHANNEL:
                console_output += data
            else:
                screen_writes.append(data)
            buffer = buffer[record_bytes:]
        return console_output, screen_writes, buffer

    def _stop_interpreter(self) -> str:
        """Kill the interpreter if it is running, and return its standard output."""
        if self._process.stdout and self._process.stdout.closed:
            return ""
        self._process.kill()
        output, _ = self._process.communicate()
        return output.strip()


def _write_firmware_sources(config: FirmwareConfig, directory: Path) -> None:
    """Copy the firmware, its models and any custom decoder into `directory`."""
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(config.core_dir, directory / "capno", ignore=ignore)
    (directory / "flags.py").symlink_to(Path(__file__).with_name("flags.py"))
    sources = {f"{name}.py": source for name, source in config.models.items()}
    sources |= get_decoder_sources(config.sensor)
    for path, source in sources.items():
        (directory / path).write_text(source, encoding="utf-8")


def _start_interpreter(
    executable: str, config: FirmwareConfig, directory: Path, descriptors: tuple[int, int]
) -> subprocess.Popen[str]:
    """Run stepped.py in `directory`, passing it the control and sensor `descriptors`."""
    script = TOOLS_DIR / "stepped.py"
    arguments = (script, *descriptors, config.screen, config.entry_button, *config.models)
    return subprocess.Popen(
        [executable, "-X", f"heapsize={_HEAP_SIZE}", *map(str, arguments)],
        cwd=directory,
        env=os.environ | {"MICROPYPATH": str(directory)},
        pass_fds=descriptors,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def _read_exactly(port: serial.Serial, byte_count: int) -> bytes:
    data = port.read(byte_count)
    if len(data) < byte_count:
        raise serial.SerialException(f"no response within {_READ_TIMEOUT_S:.0f} s")
    return data
