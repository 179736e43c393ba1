"""The firmware's `Runtime`, with the compiled library in place of the Python core."""

from collections.abc import Mapping
from typing import Any

from capno.console.event_log import EventLog
from capno.console.events import EventWriter
from capno.console.reporter import EventReporter
from capno.core.clock import Clock
from capno.core.settings import AlarmSettings
from capno.runtime import Runtime
from capno.sensors import open_sensor
from capno.settings import SENSORS, Settings
from capnoguard.rig.targets.c.compiler import CompiledLibrary
from capnoguard.rig.targets.c.core import CompiledCore

_ALARM_SETTING_NAMES = tuple(vars(AlarmSettings()))


class CompiledRuntime(Runtime):
    """The console, the buttons, the screen and the advisors use this as they use `Runtime`."""

    def __init__(
        self,
        library: CompiledLibrary,
        faulty_names: list[str],
        models: Mapping[str, Any],
        defaults: Settings,
    ) -> None:
        self.clock = Clock()  # for the events; the library's own clock advances in step
        self.events = EventWriter(self.clock)
        self.log = EventLog(self.events)
        self.reporter = EventReporter(self.events, self.log, self.clock)
        self.core = CompiledCore(library, models, faulty_names, self.reporter)
        self.settings = _SharedSettings(self.core.monitor.current)
        self.settings.update(defaults.get_values())
        self.core.monitor.settings.update_effective()
        controller: Any = _CompiledController(self.core, defaults)
        self.controller = controller
        self.open_sensor()

    @property
    def has_compiled_decoder(self) -> bool:
        return self.settings.sensor < len(SENSORS)

    def open_sensor(self) -> None:
        driver_class = _CompiledDriver if self.has_compiled_decoder else _PluginBridge
        sensor: Any = driver_class(self.core, self.settings)
        self.sensor = sensor
        self.reporter.sensor = sensor


class _SharedSettings(Settings):
    """Settings whose alarm fields are those of the library's struct `current`."""

    def __init__(self, current: Any) -> None:
        self._current = current
        super().__init__()

    def __getattr__(self, name: str) -> int:
        return getattr(self._current, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _ALARM_SETTING_NAMES:
            setattr(self._current, name, value)
        else:
            super().__setattr__(name, value)


class _CompiledController:
    """The library's `AlarmController`, whose cycle the sensor driver has already run."""

    def __init__(self, core: CompiledCore, defaults: Settings) -> None:
        self._core = core
        self._controller = core.monitor.controller
        self._defaults = defaults
        self._copied_defaults: dict[str, int] = {}
        # These two are read in every cycle, and `__getattr__` is slow.
        self.alarms = self._controller.alarms
        self.state_machine = self._controller.state_machine
        self._copy_defaults()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._controller, name)

    def update(self, link: Any, elapsed_ms: int, has_backlog: bool) -> None:
        self._core.report_queued_events()
        if vars(self._defaults) != self._copied_defaults:  # after the `save` command
            self._copy_defaults()

    def update_outputs(self, elapsed_ms: int) -> int:
        return self._core.monitor.output_bits

    def _copy_defaults(self) -> None:
        self._copied_defaults = dict(vars(self._defaults))
        for name in _ALARM_SETTING_NAMES:
            setattr(self._core.monitor.defaults, name, self._copied_defaults[name])


class _CompiledDriver:
    """The `SensorDriver` of a decoder in the library. `receive` runs the library's whole cycle."""

    def __init__(self, core: CompiledCore, settings: Settings) -> None:
        python_driver = open_sensor(settings)
        self.baud = python_driver.baud
        self.zero_command = python_driver.zero_command
        self._core = core
        core.use_decoder(settings)
        self.link = core.monitor.input.link
        self.take_command = core.take_sensor_command

    def receive(self, data: bytearray, length: int, elapsed_ms: int) -> None:
        self._core.update(bytes(data[:length]), elapsed_ms)


class _PluginBridge:
    """A sensor plugin exists only in Python, so the library receives its samples and its cause."""

    def __init__(self, core: CompiledCore, settings: Settings) -> None:
        self._driver = open_sensor(settings)
        self._core = core
        self._compiled_link = core.monitor.input.sample_link
        self._compiled_link.period_ms = self._driver.link.period_ms
        core.monitor.input.attach_decoder(self._compiled_link)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._driver, name)

    def receive(self, data: bytearray, length: int, elapsed_ms: int) -> None:
        self._driver.receive(data, length, elapsed_ms)
        link = self._driver.link
        compiled_link = self._compiled_link
        compiled_link.samples[: link.sample_count] = link.samples[: link.sample_count]
        compiled_link.sample_count = link.sample_count
        compiled_link.has_invalid_samples = link.has_invalid_samples
        compiled_link.cause = link.cause
        # A decoder that was selected earlier also receives the bytes, but is no longer attached.
        self._core.update(bytes(data[:length]), elapsed_ms)
