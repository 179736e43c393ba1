"""Sensor drivers: the firmware's interface to a built-in decoder or to a user's plugin."""

from capno.compat import TYPE_CHECKING
from capno.console.names import CAUSE_NAMES
from capno.core.codes import CAUSE_NO_DECODER
from capno.core.sensors.link import MAX_COMMAND_BYTES, SensorLink
from capno.settings import FIELDS

if TYPE_CHECKING:
    from typing import Protocol

    from capno.settings import Settings

    class CoreDecoder(Protocol):
        link: SensorLink

        def receive(self, data: bytearray, length: int, elapsed_ms: int) -> None: ...

    class SensorDriver(Protocol):
        """What `open_sensor` returns. No method allocates."""

        link: SensorLink
        baud: int
        zero_command: bytes  # empty if the sensor has none

        def receive(self, data: bytearray, length: int, elapsed_ms: int) -> None:
            """Run one loop cycle on the first `length` bytes of `data`, and update `link`."""

        def take_command(self) -> "bytes | memoryview":
            """Return and clear the pending command. It is valid until the next `receive`."""

        def get_cause_name(self, cause: int) -> bytes:
            """Return the console spelling of any cause code."""


def open_sensor(settings: "Settings") -> "SensorDriver":
    """Create the driver that `settings.sensor` selects. To save heap, import no other decoder."""
    name = FIELDS["sensor"][settings.sensor]
    decoder: CoreDecoder
    if name == "capnostat":
        from capno.core.sensors import capnostat

        decoder = capnostat.CapnostatDecoder(settings.pressure_mmhg, settings.oxygen_percent)
        return _CoreDriver(decoder, capnostat.BAUD, capnostat.ZERO_COMMAND)
    if name == "masimo":
        from capno.core.sensors import masimo

        decoder = masimo.MasimoDecoder(settings.oxygen_percent)
        return _CoreDriver(decoder, masimo.BAUD, masimo.ZERO_COMMAND)
    if name == "sprintir":
        from capno.core.sensors import sprintir

        decoder = sprintir.SprintirDecoder(settings.pressure_mmhg)
        return _CoreDriver(decoder, sprintir.BAUD, sprintir.ZERO_COMMAND)
    if name == "capnostream":
        from capno.core.sensors import capnostream

        decoder = capnostream.CapnostreamDecoder(settings.pressure_mmhg)
        return _CoreDriver(decoder, capnostream.BAUD, ())
    return _open_plugin(settings)


def _open_plugin(settings: "Settings") -> "SensorDriver":
    try:
        plugin = __import__("capno.sensors.custom", None, None, ["Decoder"])
    except ImportError:
        return _CoreDriver(_MissingDecoder(), baud=9600, zero_command=())
    from capno.sensors.sensor import PluginDriver

    return PluginDriver(plugin.Decoder(settings))


class _CoreDriver:
    """The `SensorDriver` of a decoder from `capno.core.sensors`."""

    def __init__(self, decoder: "CoreDecoder", baud: int, zero_command: tuple[int, ...]) -> None:
        self.link = decoder.link
        self.baud = baud
        self.zero_command = bytes(zero_command)
        self.receive = decoder.receive
        # Slicing allocates, so there is a view for each command length.
        command = memoryview(self.link.command)
        self._command_views = [command[:length] for length in range(MAX_COMMAND_BYTES + 1)]

    def take_command(self) -> memoryview:
        command = self._command_views[self.link.command_length]
        self.link.command_length = 0
        return command

    def get_cause_name(self, cause: int) -> bytes:
        return CAUSE_NAMES[cause]


class _MissingDecoder:
    """Reports a fault when the settings select a plugin and the build has none."""

    def __init__(self) -> None:
        self.link = SensorLink(
            period_ms=50, warm_up_timeout_ms=0, response_timeout_ms=0, init_step_count=0
        )

    def receive(self, data: bytearray, length: int, elapsed_ms: int) -> None:
        self.link.cause = CAUSE_NO_DECODER
