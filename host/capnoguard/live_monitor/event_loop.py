"""The live monitor's main loop, which polls the device and updates a view."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from capnoguard.errors import InputError
from capnoguard.live_monitor.device_client import Connection, DeviceClient
from capnoguard.live_monitor.recorder import POLL_RESPONSE_EVENTS, Recorder
from capnoguard.protocol.events import Event

_POLL_INTERVAL_S = 0.02
_log = logging.getLogger(__name__)

# Receives the new events and the time in seconds, and returns False to end the loop.
_UpdateView = Callable[[list[Event], float], bool]


class EmulationClock(Protocol):
    """The timing methods of `EmulatedDevice`."""

    def get_time_s(self) -> float: ...
    def get_slow_speed(self) -> float | None: ...


@dataclass(frozen=True)
class RecordingResult:
    """What `monitor` recorded."""

    paths: list[Path]  # NAME.csv and NAME.jsonl, for each patient
    unconfirmed: list[str]  # commands that were still awaiting a response at exit


def run_event_loop(
    connection: Connection,
    recorder: Recorder,
    duration_s: float,
    on_event: Callable[[Event], object] | None,
    live_view: bool,
    emulation: EmulationClock | None = None,
) -> RecordingResult:
    """Poll and record the device for `duration_s`, or until the user quits.

    `emulation` is the clock of an emulated device. Raise `InputError` if a write failed, or if
    nothing was recorded.
    """
    client = DeviceClient(connection, recorder)
    view = _open_terminal_view(client) if live_view else _open_callback_view(client, on_event)
    deadline_s = time.monotonic() + duration_s
    try:
        with contextlib.suppress(KeyboardInterrupt), view as update_view:
            _poll_until(deadline_s, client, update_view, emulation)
    finally:
        client.close()
        recorder.close()
        for line in client.pending_commands:
            _log.warning("The device did not acknowledge: %s", line)
        for path in recorder.paths:
            _log.info("Recorded %s", path)
    if recorder.error:
        raise InputError(recorder.error)
    if not recorder.paths:
        raise InputError(f"{connection.port}: no response from the firmware; nothing was recorded")
    return RecordingResult(recorder.paths, client.pending_commands)


def _poll_until(
    deadline_s: float,
    client: DeviceClient,
    update_view: _UpdateView,
    emulation: EmulationClock | None,
) -> None:
    while time.monotonic() < deadline_s:
        # In real time, the polling would overload a slow emulator and its responses would expire.
        now_s = emulation.get_time_s() if emulation else time.monotonic()
        client.slow_speed = emulation.get_slow_speed() if emulation else None
        events = client.poll(now_s)
        if not update_view(events, now_s):
            return
        time.sleep(_POLL_INTERVAL_S)


@contextlib.contextmanager
def _open_callback_view(
    client: DeviceClient, on_event: Callable[[Event], object] | None
) -> Iterator[_UpdateView]:
    """Pass events to `on_event`. With no display to keep up, stop if the recording fails."""
    has_warned = False

    def update_view(events: list[Event], now_s: float) -> bool:
        nonlocal has_warned
        if client.slow_speed is not None and not has_warned:
            has_warned = True
            _log.warning(
                "Slow playback: the emulator is at %.0f%% of real time", 100 * client.slow_speed
            )
        for event in events:
            if on_event and event["event"] not in ("wave", *POLL_RESPONSE_EVENTS):
                on_event(event)
        return not client.recorder.error

    yield update_view


@contextlib.contextmanager
def _open_terminal_view(client: DeviceClient) -> Iterator[_UpdateView]:
    # Imported on demand, because loading rich is slow.
    from capnoguard.live_monitor.terminal_view import TerminalView

    view = TerminalView(client)
    with view.open_terminal():
        yield lambda events, now_s: view.update(now_s)
