"""Queue the user's console commands until the device responds to them."""

import time
from dataclasses import dataclass

from capnoguard.protocol.events import Event

# These carry a dose ID, so the device applies each once however often it is sent. Every other
# command is sent at most once and then expires: a late `standby`, `pause` or `accept_breaths`
# could suppress an alarm for a condition that the user has not seen.
IDEMPOTENT_COMMANDS = ("dose", "withdraw")
_RESPONSE_TIMEOUT_S = 2.0
_MIN_BACKDATING_S = 1.0
_DOSE_ID_MODULUS = 999_000_000  # higher IDs are reserved for doses entered on the device


@dataclass
class PendingCommand:
    """A command that the device has not responded to."""

    line: str
    submitted_s: float
    sent_s: float | None = None
    sent_line: str = ""  # `line` as last sent; a delayed dose has `ago_s` added

    @property
    def name(self) -> str:
        return self.line.split()[0]


class CommandQueue:
    """Pending commands, which are sent one at a time. All times are on the host's clock."""

    def __init__(self) -> None:
        self._commands: list[PendingCommand] = []
        self._last_dose_id = int(time.time() * 10)  # avoids the IDs of earlier sessions

    @property
    def lines(self) -> list[str]:
        """The pending command lines, oldest first."""
        return [command.line for command in self._commands]

    def add_command(self, line: str, now_s: float) -> None:
        """Normalize and queue a command line. A dose without an `id` is given one."""
        line = " ".join(line.lower().split())
        if not line:
            return
        command = PendingCommand(line, now_s)
        if command.name == "dose" and " id=" not in line:
            self._last_dose_id += 1
            command.line += f" id={self._last_dose_id % _DOSE_ID_MODULUS}"
        self._commands.append(command)

    def remove_expired(self, now_s: float) -> list[PendingCommand]:
        """Remove and return the commands that have timed out. Idempotent commands never do."""
        expired = []
        for command in list(self._commands):
            start_s = command.submitted_s if command.sent_s is None else command.sent_s
            if command.name not in IDEMPOTENT_COMMANDS and now_s - start_s > _RESPONSE_TIMEOUT_S:
                self._commands.remove(command)
                expired.append(command)
        return expired

    def remove_answered(self, response: Event) -> PendingCommand | None:
        """Remove and return the sent command that an `ack` or `error` event refers to, if any."""
        name = response.get("command")  # None if the device could not tokenize the line
        for command in self._commands:
            if command.sent_line and name in (command.name, None):
                self._commands.remove(command)
                return command
        return None

    def take_line_to_send(self, now_s: float) -> str | None:
        """Return the oldest command's line and mark it as sent, if it is new or due for a retry."""
        if not self._commands:
            return None
        command = self._commands[0]
        if command.sent_s is not None:
            has_timed_out = now_s - command.sent_s > _RESPONSE_TIMEOUT_S
            if not has_timed_out or command.name not in IDEMPOTENT_COMMANDS:
                return None
        command.sent_s = now_s
        command.sent_line = command.line
        delay_s = now_s - command.submitted_s
        if command.name == "dose" and "ago_s=" not in command.line and delay_s >= _MIN_BACKDATING_S:
            command.sent_line += f" ago_s={delay_s:.0f}"
        return command.sent_line
