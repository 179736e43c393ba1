"""A flashed board as a real-time target, connected by a sensor port and a console port."""

import contextlib

from capno.console.fields import format_field
from capno.core.timing import LOOP_PERIOD_MS
from capno.settings import FIELDS, SENSORS, Settings
from capnoguard.board.repl import open_maintenance_repl, wait_for_firmware
from capnoguard.board.sensor_file import get_setting_name, load_decoder
from capnoguard.errors import CheckFailed, InputError
from capnoguard.protocol.client import ConsolePort
from capnoguard.protocol.ports import PortLostError
from capnoguard.rig.targets.sensor_port import SensorPort
from capnoguard.rig.targets.target import FirmwareConfig, Target, encode_events


class SerialBoardTarget(Target):
    """Drives a board that runs capnoguard's firmware, with the models it was flashed with."""

    emulated = False

    def __init__(self, sensor_port: str, console_port: str | None, config: FirmwareConfig) -> None:
        baud = load_decoder(config.sensor).BAUD
        with contextlib.ExitStack() as stack:
            self._sensor = stack.enter_context(SensorPort(sensor_port, baud))
            if not console_port:
                raise InputError(
                    f"--target {sensor_port} is the sensor port; "
                    "also give the board's console port with --console"
                )
            self._console = stack.enter_context(ConsolePort(console_port))
            self._reset_board(get_setting_name(config.sensor))
            self._ports = stack.pop_all()

    def exchange(
        self, sensor: bytes, console: bytes, flags: int = 0, elapsed_ms: int = LOOP_PERIOD_MS
    ) -> tuple[bytes, bytes]:
        if flags:
            raise InputError(
                f"flags={flags}: button presses, crashes, power cycles and host stalls "
                "need an emulated target"
            )
        sensor_commands, _ = self._sensor.exchange(sensor, b"", elapsed_ms=elapsed_ms)
        try:
            self._console.write(console)
            events = self._console.read()
        except PortLostError as error:
            raise CheckFailed(
                f"{self._console.port}: the board restarted or was unplugged during the run"
            ) from error
        return sensor_commands, encode_events(events)

    def close(self) -> None:
        """Put the board in standby, so that it does not alarm for the simulated patient."""
        with self._ports, contextlib.suppress(InputError):
            self._console.send("")  # Terminates any partial line.
            self._console.run_command("standby")

    def _reset_board(self, sensor: str) -> None:
        """Restart the board and apply the default settings with `sensor`, without saving them."""
        with open_maintenance_repl(self._console):
            pass  # Leaving the REPL restarts the firmware.
        self_test = wait_for_firmware(self._console).get("self_test")
        if self_test != "passed":
            raise CheckFailed(
                f"{self._console.port}: the firmware reports self_test={self_test!r}, "
                "expected 'passed'; run `capnoguard flash`"
            )
        self._console.run_command("standby")
        # Selecting another sensor first clears the fault raised by the silence since the restart.
        other_sensor_index = 1 if sensor == SENSORS[0] else 0
        defaults = Settings().get_values() | {"sensor": other_sensor_index}
        for key, value in defaults.items():
            self._console.run_command(f"set {key}={format_field(value, FIELDS[key])}")
        self._sensor.exchange(b"", b"")  # Discards the commands sent to the other sensor.
        self._console.run_command(f"set sensor={sensor}")
        self._console.run_command("resume")
