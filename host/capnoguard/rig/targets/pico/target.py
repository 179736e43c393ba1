"""The `pico` target: the files that `flash` installs, booted from littlefs by the real main.py."""

from collections.abc import Mapping

from capno.core import outputs
from capno.core.timing import LOOP_PERIOD_MS
from capno.settings import CUSTOM
from capnoguard.board.build import (
    INSTALL_DIRECTORY,
    PICO_MPY_VERSION,
    assemble_build,
    compile_core,
    compile_models,
)
from capnoguard.board.rp2 import get_unmodified_firmware
from capnoguard.board.sensor_file import get_setting_name, load_decoder
from capnoguard.board.wiring import Wiring, load_wiring
from capnoguard.codegen.mpy import compile_mpy
from capnoguard.errors import CheckFailed
from capnoguard.rig.targets.pico.chip import Chip
from capnoguard.rig.targets.pico.overrides import PicoOverrides
from capnoguard.rig.targets.pico.storage import build_flash_image, read_file
from capnoguard.rig.targets.target import FirmwareConfig, Target, UnsupportedConfigError

_BIT_BY_OUTPUT_NAME = {
    "red": outputs.RED,
    "yellow": outputs.YELLOW,
    "cyan": outputs.CYAN,
    "sounder": outputs.SOUND,
    "heartbeat": outputs.HEARTBEAT,
}
_BOOT_TIMEOUT_MS = 12_000
# The offset of the watchdog feed within each of the rig's cycles. It leaves time for the sensor's
# bytes to arrive before the firmware runs, and for the console output to be sent afterwards.
_WATCHDOG_PHASE_MS = 27


class PicoTarget(Target):
    """Runs the firmware on an emulated RP2040, where a boot or a flash write takes its real time.

    Attributes:
        chip: The emulated chip.
        last_step: The chip's measurements for the last cycle.
    """

    def __init__(
        self,
        config: FirmwareConfig,
        overrides: PicoOverrides | None = None,
        extra_files: Mapping[str, bytes] = {},
    ) -> None:
        overrides = overrides or PicoOverrides()
        wiring = _select_wiring(config, overrides)
        _validate_config(config, overrides, wiring)
        files = overrides.package if overrides.includes_firmware else _build_files(config, wiring)
        micropython = overrides.micropython or get_unmodified_firmware()
        flash = build_flash_image(micropython, {**files, **extra_files})
        self.chip = Chip(flash, wiring, load_decoder(config.sensor).BAUD)
        self._sensor_commands = b""
        self._console_output = b""
        self._pending_screen_writes: list[bytes] = []
        try:
            self._wait_for_boot()
        except BaseException:
            self.close()
            raise

    def exchange(
        self, sensor: bytes, console: bytes, flags: int = 0, elapsed_ms: int = LOOP_PERIOD_MS
    ) -> tuple[bytes, bytes]:
        stalled_ms = max(0, elapsed_ms - LOOP_PERIOD_MS)
        self._run_chip(elapsed_ms, sensor, console, flags, stalled_ms)
        sensor_commands = self._sensor_commands
        self._sensor_commands = b""
        self.screen_writes = self._pending_screen_writes
        self._pending_screen_writes = []
        complete_lines, newline, self._console_output = self._console_output.rpartition(b"\n")
        return sensor_commands, complete_lines + newline

    def close(self) -> None:
        self.chip.close()

    def _run_chip(
        self,
        duration_ms: float,
        sensor: bytes = b"",
        console: bytes = b"",
        flags: int = 0,
        stalled_ms: int = 0,
    ) -> None:
        """Call `Chip.run`, and buffer its output."""
        step = self.chip.run(duration_ms, sensor, console, flags, stalled_ms)
        self.last_step = step
        self._sensor_commands += step.sensor
        self._console_output += step.console
        if step.boot_count:
            # A reset closes the USB port, so the host discards any partial line.
            line_end = self._console_output.rfind(b"\n") + 1
            self._console_output = self._console_output[:line_end]
        for _, name, is_on in step.output_changes:
            if is_on:
                self.output_bits |= _BIT_BY_OUTPUT_NAME[name]
            else:
                self.output_bits &= ~_BIT_BY_OUTPUT_NAME[name]
        self.watchdog_fed = step.watchdog_fed_ms is not None
        self._pending_screen_writes += step.screen

    def _wait_for_boot(self) -> None:
        """Run until the firmware's loop starts, then align the rig's cycles with it."""
        while not (b'"boot"' in self._console_output and self.last_step.watchdog_fed_ms):
            if self.chip.time_ms > _BOOT_TIMEOUT_MS:
                raise CheckFailed(
                    f"the firmware did not start on the emulated Pico: {self._read_boot_error()}"
                )
            self._run_chip(LOOP_PERIOD_MS)
        cycle_start_ms = self.last_step.watchdog_fed_ms - _WATCHDOG_PHASE_MS
        self._run_chip((cycle_start_ms - self.chip.time_ms) % LOOP_PERIOD_MS)

    def _read_boot_error(self) -> str:
        """Return the last line of the traceback saved by main.py, or else of the console."""
        traceback = read_file(self.chip.read_flash(), INSTALL_DIRECTORY + "failure.txt")
        lines = (traceback or self._console_output).decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else "no console output"


def _select_wiring(config: FirmwareConfig, overrides: PicoOverrides) -> Wiring:
    """Return the user's wiring, or else the bundled wiring that suits `config`."""
    if overrides.wiring:
        return overrides.wiring
    needs_screen = config.screen or overrides.has_module("capno/bedside/__init__")
    wiring = load_wiring("pico_bedside" if needs_screen else "pico")
    if config.screen and not config.entry_button:
        wiring.values.pop("ENTRY_BUTTON_PIN")
    return wiring


def _build_files(config: FirmwareConfig, wiring: Wiring) -> dict[str, bytes]:
    """Compile the firmware as `flash` does, and return the installed files by path."""
    models = compile_models(config.manifests, PICO_MPY_VERSION)
    for name, source in config.models.items():
        if name not in config.manifests:  # The model has an injected fault.
            models[f"{name}.mpy"] = compile_mpy(source, f"{name}.py")
    core = compile_core(list(config.models), config.sensor, config.core_dir)
    return assemble_build(core, models, wiring).get_installed_files("current")


def _validate_config(config: FirmwareConfig, overrides: PicoOverrides, wiring: Wiring) -> None:
    """Raise `UnsupportedConfigError` if the wiring or prebuilt firmware cannot run `config`."""
    if config.screen and not wiring.has_screen:
        raise UnsupportedConfigError("the board file defines no screen")
    if config.entry_button and "ENTRY_BUTTON_PIN" not in wiring.values:
        raise UnsupportedConfigError("the board file defines no ENTRY_BUTTON_PIN")
    if not overrides.includes_firmware:
        return
    required_modules = list(config.models)
    if get_setting_name(config.sensor) == CUSTOM:
        required_modules.append(f"capno/sensors/{CUSTOM}")
    missing_modules = [module for module in required_modules if not overrides.has_module(module)]
    if missing_modules:
        raise UnsupportedConfigError(f"the firmware was built without {', '.join(missing_modules)}")
    if config.models.keys() - config.manifests.keys():
        raise UnsupportedConfigError("model_faults cannot be injected into prebuilt firmware")
