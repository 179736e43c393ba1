"""The sensor and settings of prebuilt firmware, as in `--target pico:package`."""

from capno.settings import CUSTOM, SENSORS, Settings
from capnoguard.errors import InputError
from capnoguard.protocol.events import Event
from capnoguard.rig.targets.pico.overrides import PicoOverrides
from capnoguard.rig.targets.session import Session, build_setup_command


def read_packaged_settings(target: str) -> Settings | None:
    """Return the settings of the package or image in `target`, or None if it names neither."""
    if not target.startswith("pico:"):
        return None
    overrides = PicoOverrides.from_target_name(target)
    return overrides.read_settings() if overrides.includes_firmware else None


def read_packaged_sensor(target: str) -> str | None:
    """Return the bundled sensor that `target` was packaged for, or None if there is none."""
    settings = read_packaged_settings(target)
    if settings is None or settings.sensor >= len(SENSORS):
        return None
    return SENSORS[settings.sensor]


def get_default_sensor(target: str) -> str:
    """Return the sensor to emulate for `target` when neither an option nor a scenario names one.

    Raise `InputError` for a package with a custom decoder, whose emulator the package lacks.
    """
    settings = read_packaged_settings(target) or Settings()
    if settings.sensor >= len(SENSORS):
        raise InputError(
            f"--target {target} was packaged with sensor={CUSTOM}; "
            "give its decoder with --sensor FILE.py"
        )
    return SENSORS[settings.sensor]


def close_packaged_sensor(session: Session, target: str) -> list[Event]:
    """Make the session's setup open the sensor anew, and return the events meanwhile.

    The emulated sensor sends no samples while the chip boots. Firmware that was packaged for a
    sensor that streams unasked would count that silence towards a sensor fault.
    """
    settings = read_packaged_settings(target)
    if settings is None or settings.sensor == 0:
        return []
    return session.start(build_setup_command(SENSORS[0], None), await_sensor=False)
