"""The console client, which sends command lines to a device and receives its JSON events."""

import json
import os
import time
from collections.abc import Callable
from typing import Self

from capnoguard.errors import InputError
from capnoguard.protocol.events import Event
from capnoguard.protocol.ports import (
    PortLostError,
    close_port,
    get_timeout_factor,
    list_usb_ports,
    open_port,
)

_MAX_LINE_BYTES = 4096
_POLL_INTERVAL_S = 0.01
_REPL_PROMPT = b">>> "


class ConsolePort:
    """An open console port. Its I/O methods raise `PortLostError` after a disconnection."""

    def __init__(self, port: str) -> None:
        self.port = port
        self.timeout_factor = get_timeout_factor(port)
        self.transport = open_port(port)
        serial_numbers = list_usb_ports()
        resolved_port = os.path.realpath(port)
        self._usb_serial_number = serial_numbers.get(port) or serial_numbers.get(resolved_port)
        self._partial_line = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        close_port(self.transport)

    def reconnect(self) -> bool:
        """Make one attempt to reopen the same board's port, and return whether it succeeded."""
        self.close()
        self._partial_line = b""
        port = self._find_current_port()
        if port is None:
            return False
        try:
            self.transport = open_port(port)
        except InputError:
            return False
        return True

    def send(self, line: str) -> None:
        """Send a command line without waiting for the response."""
        self.write(line.encode() + b"\n")

    def write(self, data: bytes) -> None:
        try:
            self.transport.serial.write(data)
        except OSError as error:
            raise PortLostError(self.port) from error

    def read(self) -> list[Event]:
        """Return the received events without blocking. Lines that are not events are skipped."""
        port = self.transport.serial
        if not port.is_open:
            raise PortLostError(self.port)
        try:
            data = port.read(port.in_waiting)
        except OSError as error:
            raise PortLostError(self.port) from error
        *lines, partial_line = (self._partial_line + data).split(b"\n")
        self._partial_line = partial_line[-_MAX_LINE_BYTES:]
        return [event for event in map(parse_event, lines) if event is not None]

    def wait_for_event(self, predicate: Callable[[Event], bool], timeout_s: float) -> Event | None:
        """Return the first event that satisfies `predicate`, discarding the others.

        Return None after `timeout_s`, or as soon as a REPL prompt shows that no firmware runs.
        """
        deadline_s = time.monotonic() + timeout_s * self.timeout_factor
        while time.monotonic() < deadline_s:
            for event in self.read():
                if predicate(event):
                    return event
            if self._partial_line.endswith(_REPL_PROMPT):
                self._partial_line = b""
                return None
            time.sleep(_POLL_INTERVAL_S)
        return None

    def request_status(self, timeout_s: float) -> Event | None:
        """Return the firmware's `status`, the loader's `cannot_start`, or None on a timeout."""
        self.send("\nstatus")  # the newline terminates a partial line from an earlier program
        return self.wait_for_event(
            lambda event: event["event"] in ("status", "cannot_start"), timeout_s
        )

    def run_command(self, line: str, timeout_s: float = 5.0) -> None:
        """Send a command. Raise `InputError` unless it is acknowledged within `timeout_s`."""
        command_name = line.split()[0]

        def is_response(event: Event) -> bool:
            return event["event"] in ("ack", "error") and event.get("command") == command_name

        self.send(line)
        response = self.wait_for_event(is_response, timeout_s)
        if response is None:
            timeout_s *= self.timeout_factor
            raise InputError(f"{self.port}: no response to `{line}` within {timeout_s:g} s")
        if response["event"] == "error":
            raise InputError(f"{self.port}: the device rejected `{line}`: {response.get('reason')}")

    def _find_current_port(self) -> str | None:
        """Return the board's port name, or None if the board is absent.

        After a restart the board may have a new port name, and another board may have its old
        one, so it is identified by its USB serial number where possible.
        """
        if not self._usb_serial_number:
            return self.port
        ports = [
            port
            for port, serial_number in list_usb_ports().items()
            if serial_number == self._usb_serial_number
        ]
        if len(ports) > 1:  # some adapters all have the same serial number
            return self.port
        return ports[0] if ports else None


def parse_event(line: bytes) -> Event | None:
    """Return the event in `line`, or None for other text such as a boot message."""
    try:
        event = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if isinstance(event, dict) and isinstance(event.get("event"), str):
        return event
    return None
