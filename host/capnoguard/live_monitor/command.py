"""The `monitor` function, which connects the live monitor to a board or an emulated device."""

import math
import time
from collections.abc import Callable
from pathlib import Path

from capnoguard.errors import InputError
from capnoguard.live_monitor.event_loop import RecordingResult, run_event_loop
from capnoguard.live_monitor.recorder import Recorder
from capnoguard.protocol.client import ConsolePort
from capnoguard.protocol.events import Event
from capnoguard.protocol.ports import find_port


def monitor(
    out: str | Path | None = None,
    *,
    port: str | None = None,
    emulate: str | Path | None = None,
    target: str = "host",
    seconds: float = math.inf,
    on_event: Callable[[Event], object] | None = None,
    live_view: bool = False,
) -> RecordingResult:
    """Record a device to `out`.csv and `out`.jsonl, for `seconds` or until the user quits.

    The device is the board on `port`, or the firmware running the scenario `emulate` on `target`.
    `on_event` is called with each event, except waveform data and responses to polling. With
    `live_view`, the terminal shows the device and accepts keys, and `on_event` is not called.
    """
    if not seconds >= 1:  # also rejects NaN
        raise InputError(f"--seconds must be at least 1, got {seconds:g}")
    if port and emulate:
        raise InputError("specify --port or --emulate, not both")
    if target != "host" and not emulate:
        raise InputError(f"--target {target} requires --emulate; for a board, specify --port")
    output_path = Path(out or time.strftime("capnoguard-%Y%m%d-%H%M%S"))

    if emulate:
        # Imported on demand, because loading the rig is slow.
        from capnoguard.live_monitor.emulated_device import EmulatedDevice

        device = EmulatedDevice(str(emulate), time.monotonic, target)
        recorder = Recorder(output_path, simulated=True, model_faults=device.model_faults)
        return run_event_loop(device, recorder, seconds, on_event, live_view, emulation=device)
    with ConsolePort(port or find_port()) as console:
        return run_event_loop(console, Recorder(output_path), seconds, on_event, live_view)
