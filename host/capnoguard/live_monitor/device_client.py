"""Keep a device streaming, send it the user's commands, and track its state for display."""

import contextlib
import math
import re
from collections import deque
from typing import Protocol

from capno.console.reports import PROTOCOL_VERSION
from capno.core.prediction.history import MIN_APNEA_S
from capnoguard.data.device_log import is_finite_number
from capnoguard.errors import InputError
from capnoguard.live_monitor.alarm_history import AlarmHistory
from capnoguard.live_monitor.command_queue import IDEMPOTENT_COMMANDS, CommandQueue
from capnoguard.live_monitor.event_validation import is_valid_event
from capnoguard.live_monitor.recorder import Recorder
from capnoguard.protocol.events import Event
from capnoguard.protocol.ports import PortLostError

ADVISORY_EVENTS = ("paco2", "blood_gas", "hypoxemia")
WAVEFORM_WINDOW_S = 30.0
_EVENTS_OMITTED_FROM_HISTORY = (
    "breath",
    "patient",
    "models",
    "command",
    "pattern",
    *ADVISORY_EVENTS,
)
_HISTORY_LENGTH = 50
_STATUS_INTERVAL_S = 0.25
_STATUS_TIMEOUT_S = 2.0
_FIRST_RESPONSE_TIMEOUT_S = 10.0
_LOG_TIMEOUT_S = 10.0  # a full log takes 7 s to send
# Tolerances for comparing the device's elapsed time with the host's.
_MAX_LATENCY_S = 5.0
_MIN_CLOCK_RATIO = 0.99


class Connection(Protocol):
    """A device's console: a `ConsolePort` or an `EmulatedDevice`."""

    port: str

    def send(self, line: str) -> None: ...
    def read(self) -> list[Event]: ...
    def reconnect(self) -> bool: ...


class DeviceClient:
    """The host's view of one device. Call `poll` frequently; no method blocks.

    Parameters named `now_s` are on the host's monotonic clock, or on an emulator's. An event's
    `t` is on the device's clock.
    """

    def __init__(self, connection: Connection, recorder: Recorder) -> None:
        self.connection = connection
        self.recorder = recorder
        # Empty while the device is not responding, so that stale readings are never displayed.
        self.status: Event = {}
        # The last event of each name, for this patient and since the device last started.
        self.latest_events: dict[str, Event] = {}
        self.history: deque[Event] = deque(maxlen=_HISTORY_LENGTH)
        self.waves: deque[Event] = deque()
        self.message = ""  # for the screen's message line
        self.slow_speed: float | None = None  # of an emulator that is slower than real time

        self._commands = CommandQueue()
        self._doses_by_id: dict[float, Event | None] = {}  # None for a withdrawn dose
        self._alarm_history = AlarmHistory()
        self._case_end_time_s = math.inf  # on the device's clock

        self._is_connected = True
        self._is_streaming = False  # True once the device has acknowledged `stream on`
        self._needs_sync = True  # the settings, patient, models and log must be requested
        self._log_deadline_s = 0.0
        self._first_poll_s: float | None = None
        self._last_request_s = -_STATUS_INTERVAL_S
        self._last_response_s: float | None = None

    @property
    def doses(self) -> list[Event]:
        """The doses that have not been withdrawn, in order of entry."""
        return [dose for dose in self._doses_by_id.values() if dose]

    @property
    def pending_commands(self) -> list[str]:
        """The command lines that the device has not responded to."""
        return self._commands.lines

    def submit_command(self, line: str, now_s: float) -> None:
        """Queue a console command. Only doses and withdrawals are retried after a timeout."""
        self._commands.add_command(line, now_s)

    def poll(self, now_s: float) -> list[Event]:
        """Process received events, send what is due, and return the events.

        Raise `InputError` if the device never responds, or uses a newer protocol.
        """
        if self._first_poll_s is None:
            self._first_poll_s = now_s
        if self.status and self._get_response_age_s(now_s) > _STATUS_TIMEOUT_S:
            self._mark_unresponsive()

        events = []
        try:
            if self._is_connected:
                events = [event for event in self.connection.read() if is_valid_event(event)]
            for event in events:
                self._handle_event(event, now_s)
            if now_s - self._last_request_s >= _STATUS_INTERVAL_S:
                self._request_status(now_s)
            self._send_pending_command(now_s)
        except PortLostError:
            self._is_connected = False
            self._mark_unresponsive()

        has_timed_out = now_s - self._first_poll_s > _FIRST_RESPONSE_TIMEOUT_S
        if self._last_response_s is None and has_timed_out:
            raise InputError(
                f"{self.connection.port}: no response from the firmware within "
                f"{_FIRST_RESPONSE_TIMEOUT_S:.0f} s; check that this is the board's port and not "
                "the sensor's, and run `capnoguard flash`"
            )
        return events

    def close(self) -> None:
        """Stop the waveform stream. The device continues to monitor."""
        with contextlib.suppress(PortLostError):
            self.connection.send("stream off")

    def _get_response_age_s(self, now_s: float) -> float:
        return now_s - (self._last_response_s or 0)

    def _request_status(self, now_s: float) -> None:
        """Request a status, first reconnecting and restarting the stream if necessary."""
        self._last_request_s = now_s
        if not self._is_connected:
            self._is_connected = self.connection.reconnect()
        if self._is_connected:
            self.connection.send("status" if self._is_streaming else "\nstream on\nstatus")

    def _send_pending_command(self, now_s: float) -> None:
        for command in self._commands.remove_expired(now_s):
            self.message = f"NO RESPONSE: {command.line}"
        if self.status:
            line = self._commands.take_line_to_send(now_s)
            if line:
                self.connection.send(line)
        elif self.pending_commands:
            self.message = f"Waiting for the device: {self.pending_commands[0]}"

    def _mark_unresponsive(self) -> None:
        self.status = {}
        self._is_streaming = False
        self._mark_events_lost()

    def _mark_events_lost(self) -> None:
        self._needs_sync = True
        self.recorder.mark_gap()

    def _start_new_case(self) -> None:
        """Clear the patient's state, and start a new recording."""
        self.latest_events.clear()
        self.history.clear()
        self.waves.clear()
        self._doses_by_id.clear()
        self._alarm_history = AlarmHistory()
        self._needs_sync = True
        self._case_end_time_s = math.inf
        self.recorder.start_next_recording()

    def _has_restarted(self, event: Event, now_s: float) -> bool:
        """Return whether `event` shows that the device has restarted since its last status.

        USB rarely reconnects in time for the `boot` event. A restart is therefore also inferred
        when the device's clock has gone back, or has advanced much less than the host's.
        """
        last_status = self.latest_events.get("status")
        if not last_status:
            return False
        if event["event"] == "boot":
            return True
        min_elapsed_s = 0.0
        is_clock_running = last_status["t"] > 0  # `t` is 0 until the sensor's first sample
        if event["event"] == "status" and self._is_streaming and is_clock_running:
            host_elapsed_s = self._get_response_age_s(now_s)
            min_elapsed_s = max(0.0, host_elapsed_s * _MIN_CLOCK_RATIO - _MAX_LATENCY_S)
        return event["t"] - last_status["t"] < min_elapsed_s

    def _detect_case_boundary(self, event: Event, now_s: float) -> None:
        """Start a new case if `event` is the first after a restart or a change of patient."""
        if self._has_restarted(event, now_s):
            self._mark_unresponsive()
            self._start_new_case()
            self.message = (
                "RESTARTED: the device has lost the patient details and doses; "
                "a new recording has started"
            )
        # Events from the same loop cycle as `new_patient`, such as a standby, end the old case.
        if event["t"] > self._case_end_time_s:
            self._start_new_case()
        if event["event"] == "new_patient":
            self._case_end_time_s = event["t"]

    def _handle_event(self, event: Event, now_s: float) -> None:
        """Record `event`, and update the displayed state."""
        event_name = event["event"]
        if event_name == "cannot_start":
            self._last_response_s = now_s
            self.message = (
                "The firmware cannot start and is not monitoring. Run `capnoguard flash`."
            )
            return
        self._detect_case_boundary(event, now_s)

        if event_name in ("dose", "withdrawn") and not self._update_doses(event):
            return
        if event_name == "alarm":
            self._alarm_history.add_alarm(event)
        elif event_name == "dropped":
            self._mark_events_lost()
        elif event_name == "status" and self._last_response_s is None:
            # Tells a replay that the device has history which the recording lacks.
            event["mid_case"] = bool(event.get("patient_attached")) and event["t"] > MIN_APNEA_S
        self.recorder.add_event(event, self._is_streaming, now_s)

        if event_name == "wave":
            self._store_wave(event)
        elif event_name == "status":
            self._handle_status(event, now_s)
        elif event_name in ("ack", "error"):
            self._handle_response(event, now_s)
        elif event_name == "log":
            self._handle_log_entry(event, now_s)
        elif event_name == "log_end":
            self._log_deadline_s = 0.0
        else:
            self._store_event(event)

    def _store_wave(self, wave: Event) -> None:
        self.waves.append(wave)
        while wave["t"] - self.waves[0]["t"] > WAVEFORM_WINDOW_S:
            self.waves.popleft()

    def _store_event(self, event: Event) -> None:
        event_name = event["event"]
        self.latest_events[event_name] = event
        if event_name == "settings" and "settings" not in self.pending_commands:
            return  # requested by this client, and not by the user
        if event_name not in _EVENTS_OMITTED_FROM_HISTORY:
            self.history.append(event)

    def _handle_status(self, status: Event, now_s: float) -> None:
        if status["protocol"] > PROTOCOL_VERSION:
            raise InputError(
                f"{self.connection.port}: the device uses protocol {status['protocol']}, but this "
                f"release supports up to {PROTOCOL_VERSION}; upgrade capnoguard"
            )
        if not status.get("streaming"):
            self._is_streaming = False
        if not self._is_streaming:
            return  # this status may have been queued before the connection was made

        if self._needs_sync:
            self._needs_sync = False
            self.connection.send("settings\npatient\nmodels\nlog")
            self._log_deadline_s = now_s + _LOG_TIMEOUT_S
        elif "patient" not in self.latest_events and now_s >= self._log_deadline_s:
            self._needs_sync = True  # the response was lost
        self.status = status
        self.latest_events["status"] = status
        self._last_response_s = now_s
        self._alarm_history.mark_connected(status["t"])

    def _handle_response(self, response: Event, now_s: float) -> None:
        """Process an `ack` or `error` event."""
        is_accepted = response["event"] == "ack"
        if is_accepted and response.get("command") == "stream":
            self._is_streaming = True
        command = self._commands.remove_answered(response)
        if command is None:
            return
        if not is_accepted:
            self.message = f"REJECTED: {command.sent_line}: {response.get('reason')}"
            return
        self.message = f"Done: {command.sent_line}"
        if response.get("command") in IDEMPOTENT_COMMANDS:
            # The device emits the event only for the first copy of the command, and that event
            # may have been lost, so reconstruct it. `_update_doses` discards a duplicate.
            event_name = "dose" if command.name == "dose" else "withdrawn"
            fields = _parse_numeric_fields(command.sent_line)
            self._handle_event({"t": response["t"], "event": event_name, **fields}, now_s)

    def _update_doses(self, event: Event) -> bool:
        """Apply a `dose` or `withdrawn` event, and return False if it changes nothing."""
        dose_id = event.get("id")
        if dose_id is None:
            return True
        if event["event"] == "dose":
            is_new = dose_id not in self._doses_by_id
            if is_new:
                self._doses_by_id[dose_id] = event
            return is_new
        was_active = self._doses_by_id.get(dose_id) is not None
        self._doses_by_id[dose_id] = None
        return was_active

    def _handle_log_entry(self, entry: Event, now_s: float) -> None:
        """Recover a dose, withdrawal or alarm change that occurred while disconnected."""
        entry_type = entry.get("what")
        if entry_type not in ("dose", "withdrawn"):
            missed_alarm = self._alarm_history.recover_missed_alarm(entry)
            if missed_alarm:
                self._handle_event(missed_alarm, now_s)
            return

        event = {"t": entry["t"], "event": entry_type}
        if entry_type == "dose":
            if not is_finite_number(entry.get("at_s")):
                return
            event["ago_s"] = round(entry["t"] - entry["at_s"])
        fields = _parse_numeric_fields(str(entry.get("detail")))
        if fields:
            self._handle_event(event | fields, now_s)


def _parse_numeric_fields(text: str) -> dict[str, float]:
    """Return the `KEY=NUMBER` pairs in `text`."""
    fields: dict[str, float] = {}
    for key, number in re.findall(r"(\w+)=(\d+\.?\d*|\.\d+)", text):
        fields[key] = int(number) if number.isdecimal() else float(number)
    return fields
