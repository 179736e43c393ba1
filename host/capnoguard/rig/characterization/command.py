"""Run every sweep on a device, and write the report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from capnoguard.batch import run_batch
from capnoguard.errors import CheckFailed, InputError
from capnoguard.files import validate_output, write_output
from capnoguard.rig.adapter import Adapter, select_sensor
from capnoguard.rig.characterization.accuracy import RATES_BPM, measure_accuracy
from capnoguard.rig.characterization.device import Device, NotMeasurable
from capnoguard.rig.characterization.latency import LATENCY_TESTS, measure_latency
from capnoguard.rig.characterization.results import Characterization
from capnoguard.rig.characterization.signals import SIGNAL_PRIORITIES, measure_signals
from capnoguard.rig.characterization.tables import build_tables
from capnoguard.rig.characterization.thresholds import (
    HEART_RATES_BPM,
    find_smallest_breath,
    find_tolerated_ripple,
)
from capnoguard.rig.emulators import open_emulator
from capnoguard.rig.reports.identity import identify_device
from capnoguard.rig.reports.rendering import REPORT_FILE, render_page
from capnoguard.rig.targets import is_emulated
from capnoguard.rig.targets.pico.packaged import get_default_sensor
from capnoguard.runs import list_run_directories

_OUTPUT_KIND = "characterization"


@dataclass(frozen=True)
class _Sweep:
    """One job of the batch: `measure(device, argument)`, whose results extend `attribute`."""

    name: str
    attribute: str
    measure: Callable[[Device, Any], list[Any]]
    argument: Any

    def __str__(self) -> str:
        return self.name


def characterize(
    out: str | Path,
    target: str = "host",
    *,
    console_port: str | None = None,
    models: Sequence[str | Path] = (),
    sensor: str | Path | None = None,
    adapter: str | Path | type[Adapter] | None = None,
) -> Characterization:
    """Measure a device against the simulator's ground truth, and write report.html.

    Args:
        out: The output directory.
        target: host, c, micropython, pico, or the serial port wired to a device's sensor input.
        console_port: That device's console port.
        models: Run directories that replace the bundled ones.
        sensor: The sensor to emulate. By default the adapter's or the package's, else capnostat.
        adapter: The adapter of a third-party device, as a class or a file.
    """
    output_directory = Path(out)
    validate_output(output_directory, _OUTPUT_KIND, [REPORT_FILE])
    run_directories = list_run_directories(models)
    sensor = select_sensor(sensor, adapter) or get_default_sensor(target)
    open_emulator(sensor)  # Reports an invalid sensor before the first sweep.
    identity = identify_device(target, console_port, run_directories, adapter)
    device = Device(target, console_port, run_directories, sensor, adapter)
    result = Characterization(identity, sensor)
    # An adapter may use a port or a pin even when its target is `host`.
    parallel = is_emulated(target) and not adapter
    for sweep, values in run_batch(partial(_run_sweep, device), _list_sweeps(), parallel):
        if isinstance(values, InputError | CheckFailed):
            raise values
        if isinstance(values, NotMeasurable):
            result.not_measured[sweep.name] = str(values)
        else:
            getattr(result, sweep.attribute).extend(values)
    for field in ("rate_bpm", "etco2_mmhg"):
        if result.accuracy and not device.is_reported(field):
            result.not_measured[f"Error of {field}"] = f"the device does not report {field}"
    page = render_page(
        "characterization.html", identity=identity, result=result, tables=build_tables(result)
    )
    write_output(output_directory, _OUTPUT_KIND, {REPORT_FILE: page})
    return result


def _list_sweeps() -> list[_Sweep]:
    sweeps = []
    for rate_bpm in RATES_BPM:
        name = f"Accuracy at {rate_bpm} breaths a minute"
        sweeps.append(_Sweep(name, "accuracy", measure_accuracy, rate_bpm))
    for follows_normal_breaths, start in ((False, "from power-on"), (True, "after normal breaths")):
        name = f"Smallest breath {start}"
        sweeps.append(
            _Sweep(name, "smallest_breaths", find_smallest_breath, follows_normal_breaths)
        )
    for heart_bpm in HEART_RATES_BPM:
        name = f"Tolerated ripple at {heart_bpm} beats a minute"
        sweeps.append(_Sweep(name, "tolerated_ripples", find_tolerated_ripple, heart_bpm))
    for test in LATENCY_TESTS:
        name = f"Latency of {test.alarm}: {test.condition}"
        sweeps.append(_Sweep(name, "latencies", measure_latency, test))
    for priority in SIGNAL_PRIORITIES:
        name = f"Burst timing at {priority} priority"
        sweeps.append(_Sweep(name, "signals", measure_signals, priority))
    return sweeps


def _run_sweep(device: Device, sweep: _Sweep) -> list[Any] | NotMeasurable:
    try:
        return sweep.measure(device, sweep.argument)
    except NotMeasurable as reason:
        return reason
