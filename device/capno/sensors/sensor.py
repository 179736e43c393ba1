"""The base class of sensor plugins, which adapts a plugin to `capno.core.sensors.link`.

A plugin's attributes share a namespace with those of `Sensor`, so every name that is not part of
the plugin interface starts with `_capno_`.
"""

from capno.compat import const
from capno.console.names import CAUSE_NAMES
from capno.core.codes import (
    CAUSE_NONE,
    CAUSE_STARTING,
    CAUSE_WARMING_UP,
    CAUSE_ZEROING,
    FIRST_CUSTOM_CAUSE,
    INVALID_SAMPLE,
)
from capno.core.sensors.link import SensorLink

INVALID = INVALID_SAMPLE

# These conditions raise only a notice, until their timeout expires.
STARTING = CAUSE_NAMES[CAUSE_STARTING]
WARMING_UP = CAUSE_NAMES[CAUSE_WARMING_UP]
ZEROING = CAUSE_NAMES[CAUSE_ZEROING]

_MAX_CUSTOM_CAUSES = const(128)


class Sensor:
    """A plugin subclasses this as `Decoder`, sets the class constants and implements `_decode`."""

    BAUD = 0
    PERIOD_MS = 50
    WARM_UP_LIMIT_MS = 10000
    ANSWER_MS = 500  # the response timeout of an initialization command
    ZERO_COMMAND = b""

    def __init__(self, dialogue: tuple[bytes, ...]) -> None:
        """Set the initialization commands. Each is repeated until `_answered` is called."""
        self._capno_link = SensorLink(
            self.PERIOD_MS, self.WARM_UP_LIMIT_MS, self.ANSWER_MS, len(dialogue)
        )
        self._capno_causes = _CauseTable()
        self._capno_condition: bytes | None = STARTING  # the last one copied to the link
        self._dialogue = dialogue
        self._steps = len(dialogue)
        self._step = 0  # index of the current initialization command; `_steps` after the last
        self._frames = 0  # well-formed frames in the current one-second window
        self._rejected = 0  # framing and checksum errors in that window
        self._condition: bytes | None = STARTING  # what the sensor reports; None while it measures
        self.cause: bytes | None = STARTING  # the result of the latest cycle; None if it was valid
        self.command: bytes | None = None  # assign bytes to send them to the sensor
        self._restart()

    def receive(self, data: bytearray, length: int, elapsed_ms: int) -> None:
        """Run one loop cycle on the first `length` bytes of `data`."""
        link = self._capno_link
        link.begin_cycle(length)
        if length > 0:
            self._decode(data, length)
        self._capno_update_link()
        link.advance_timers(elapsed_ms)
        if link.has_timed_out:
            self._restart()
            self._capno_update_link()
        if self._step < self._steps and link.poll_resend_timer(elapsed_ms):
            self.command = self._dialogue[self._step]
        if link.is_window_complete:
            self._each_second()
            self._capno_update_link()
        link.end_cycle()
        self._frames = link.frame_count
        self._rejected = link.rejected_count
        self.cause = self._capno_causes.names[link.cause] or None

    def _decode(self, data: bytearray, length: int) -> None:
        """Parse the first `length` bytes of `data`, which may end inside a frame.

        Count well-formed frames in `_frames` and others in `_rejected`, set `_condition`, and
        pass each sample to `_add`. Do not allocate.
        """
        raise NotImplementedError

    def _each_second(self) -> None:
        """Override to do periodic work."""

    def _restart(self) -> None:
        """Restart the initialization sequence. Extend to reset the plugin's own state."""
        self._capno_link.restart()
        self._step = self._capno_link.init_step
        self._condition = STARTING
        self._capno_condition = STARTING

    def _answered(self) -> None:
        """Record the response to the current initialization command."""
        self._capno_update_link()
        self._capno_link.complete_init_step()
        self._step = self._capno_link.init_step

    def _add(self, value: int) -> None:
        """Validate and store a sample: hundredths of mmHg, or INVALID."""
        if self._condition is not self._capno_condition:
            self._capno_update_link()
        self._capno_link.add_sample(value)

    def _skip(self, lost: int) -> None:
        """Account for `lost` samples that never arrived."""
        self._capno_update_link()
        self._capno_link.skip_samples(lost)
        self._rejected = self._capno_link.rejected_count

    def _store(self, value: int) -> None:
        """Store a sample without validation or gap filling."""
        self._capno_link.store_sample(value)

    def _capno_update_link(self) -> None:
        """Copy the attributes that a plugin assigns to the link.

        Properties would avoid the copy, but double a plugin's execution time on MicroPython.
        """
        link = self._capno_link
        link.frame_count = self._frames
        link.rejected_count = self._rejected
        link.init_step = self._step
        if self._condition is not self._capno_condition:
            self._capno_condition = self._condition
            link.condition = self._capno_causes.register_cause(self._condition)


class PluginDriver:
    """The `capno.sensors.SensorDriver` of a plugin."""

    def __init__(self, plugin: Sensor) -> None:
        self.link = plugin._capno_link
        self.baud = plugin.BAUD
        self.zero_command = plugin.ZERO_COMMAND or b""
        self._plugin = plugin

    def receive(self, data: bytearray, length: int, elapsed_ms: int) -> None:
        plugin = self._plugin
        plugin.receive(data, length, elapsed_ms)
        # A plugin that overrides `receive` can replace the link's cause.
        self.link.cause = plugin._capno_causes.register_cause(plugin.cause)
        if plugin.command:
            self.link.command_length = len(plugin.command)

    def take_command(self) -> bytes:
        command = self._plugin.command or b""
        self._plugin.command = None
        self.link.command_length = 0
        return command

    def get_cause_name(self, cause: int) -> bytes:
        return self._plugin._capno_causes.names[cause]


class _CauseTable:
    """Assigns numeric codes to a plugin's cause names, without allocating."""

    def __init__(self) -> None:
        self.names = list(CAUSE_NAMES) + [b""] * _MAX_CUSTOM_CAUSES  # indexed by code
        self._next_slot = 0

    def register_cause(self, name: bytes | None) -> int:
        """Return the code of `name`. A new name takes a free code, or else the oldest one."""
        if not name:
            return CAUSE_NONE
        if name in self.names:
            return self.names.index(name)
        cause = FIRST_CUSTOM_CAUSE + self._next_slot
        self._next_slot = (self._next_slot + 1) % _MAX_CUSTOM_CAUSES
        self.names[cause] = name
        return cause
