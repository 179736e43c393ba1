"""Emulate a sensor on a serial port in real time, for any device."""

import dataclasses
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from capnoguard.board.sensor_file import load_decoder
from capnoguard.errors import InputError
from capnoguard.rig.emulators import initialize_emulator
from capnoguard.rig.scenarios.loading import Scenario, load_scenario, make_scenario
from capnoguard.rig.targets.faults import DEVICE_FAULTS
from capnoguard.rig.targets.sensor_port import SensorPort
from capnoguard.rig.targets.session import Session

_MIN_BAUD = 1200
_MAX_BAUD = 921_600
_NON_SENSOR_FAULTS = (*DEVICE_FAULTS, "console_noise")
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PlaybackResult:
    """What `play` exchanged. `zero_requests` counts the device's commands to zero the sensor."""

    sensor: str
    duration_s: float
    sent_bytes: int
    received_bytes: int
    zero_requests: int


def play(
    source: str | Path | Scenario,
    port: str | Path,
    *,
    sensor: str | Path | None = None,
    unit: str | None = None,
    column: str | int | None = None,
    rate_hz: float | None = None,
    baud: int | None = None,
    wait: bool = False,
) -> PlaybackResult:
    """Act as the sensor on a serial port in real time, and respond to the device's commands.

    Args:
        source: A scenario, a recording or a capture.
        port: The serial port that is wired to the device's sensor input.
        sensor: The sensor protocol. By default the scenario's.
        unit: A recording's CO2 unit, as for `replay`.
        column: A recording's CO2 column, as for `replay`.
        rate_hz: A recording's sample rate, as for `replay`.
        baud: The baud rate. By default the sensor's.
        wait: Wait indefinitely for the device to initialize the sensor. Otherwise, if the device
            sends no command, the sensor streams as if it were already initialized.
    """
    read_options = {"unit": unit, "column": column, "rate_hz": rate_hz}
    given_options = {key: value for key, value in read_options.items() if value is not None}
    scenario = _load_source(source, sensor, given_options)
    emulator = scenario.create_emulator()
    unsupported_faults = scenario.find_unsupported_faults(emulator)
    if unsupported_faults:
        raise InputError(
            f"{scenario.path}: the sensor {scenario.sensor} does not support the fault "
            f"{unsupported_faults[0]}"
        )
    if baud is None:
        baud = load_decoder(scenario.sensor).BAUD
    elif baud not in range(_MIN_BAUD, _MAX_BAUD + 1):
        raise InputError(f"baud={baud} must be from {_MIN_BAUD} to {_MAX_BAUD}")
    faults = [fault for fault in scenario.fault if fault.kind not in _NON_SENSOR_FAULTS]
    cycles = scenario.generate_cycles(emulator)

    with SensorPort(str(port), baud) as sensor_port:
        _logger.info(
            "Playing %s on %s as a %s, at %d baud", scenario.name, port, scenario.sensor, baud
        )
        if scenario.console or faults != scenario.fault:
            _logger.info("The scenario's console commands and device faults are omitted")
        session = Session(sensor_port, emulator)
        has_received_command = False
        if all(fault.at_s > 0 for fault in faults):
            has_received_command = session.wait_for_sensor_setup(indefinitely=wait)
        if not (emulator.started or has_received_command or wait):
            _logger.info(
                "Streaming as an initialized sensor; use --wait to let the device initialize it"
            )
            initialize_emulator(emulator, scenario.sensor)
        for _ in session.play(cycles, faults=faults, seed=scenario.seed):
            pass
    return PlaybackResult(
        sensor=scenario.sensor,
        duration_s=session.time_s,
        sent_bytes=sensor_port.sent_bytes,
        received_bytes=sensor_port.received_bytes,
        zero_requests=emulator.zero_requests,
    )


def _load_source(
    source: str | Path | Scenario, sensor: str | Path | None, read_options: Mapping[str, object]
) -> Scenario:
    """Return `source` as a scenario, wrapping a recording or capture in one."""
    if not isinstance(source, Scenario):
        path = Path(source)
        is_bundled_name = not path.suffix and not path.is_file()
        if path.suffix.lower() != ".toml" and not is_bundled_name:
            return make_scenario({"recording": path.name, **read_options}, path, sensor)
        source = load_scenario(source, sensor)
    if read_options:
        raise InputError(
            f"{source.path}: {', '.join(read_options)} applies only to a recording; "
            "a scenario sets its own"
        )
    return dataclasses.replace(source, sensor=str(sensor or source.sensor))
