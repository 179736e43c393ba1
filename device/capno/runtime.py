"""The portable core, connected to its models, its sensor driver and the console's events."""

from capno.compat import TYPE_CHECKING
from capno.console.event_log import EventLog
from capno.console.events import EventWriter
from capno.console.reporter import EventReporter
from capno.core.clock import Clock
from capno.core.controller import AlarmController
from capno.core.prediction.predictor import ApneaPredictor
from capno.core.self_test import check_alarm_path
from capno.core.sensors.link import SensorLink
from capno.core.settings import AlarmSettings, PatientSettings
from capno.scoring.apnea_model import load_apnea_models
from capno.scoring.breath_model import MODEL, BreathModel
from capno.sensors import open_sensor
from capno.settings import Settings

if TYPE_CHECKING:
    from typing import Any

    from capno.core.listener import Listener


def create_controller(
    models: "dict[str, Any]",
    settings: AlarmSettings,
    defaults: AlarmSettings,
    clock: Clock,
    listener: "Listener",
) -> AlarmController:
    """Return a controller that uses `models`, the generated modules by name."""
    full_model, capnogram_model = load_apnea_models(models)
    predictor = ApneaPredictor(full_model, capnogram_model, listener)
    breath_model = BreathModel(models.get(MODEL))
    patient_settings = PatientSettings(settings, defaults)
    return AlarmController(patient_settings, predictor, breath_model, clock, listener)


def run_self_test() -> bool:
    """Return whether a second instance of the core passes the power-on self-test.

    The instance has no models: those have check vectors of their own.
    """
    listener: "Any" = _NullListener()
    clock = Clock()
    controller = create_controller({}, AlarmSettings(), AlarmSettings(), clock, listener)
    return check_alarm_path(controller, clock, SensorLink(0, 0, 0, 0))


class _NullListener:
    """Discards the self-test's events."""

    def __getattr__(self, name: str) -> "Any":
        return _discard_event


def _discard_event(*arguments: "Any") -> None:
    pass


class Runtime:
    """The objects that the loop, the commands and the screen share."""

    def __init__(self, models: "dict[str, Any]", defaults: Settings) -> None:
        self.clock = Clock()
        self.events = EventWriter(self.clock)
        self.log = EventLog(self.events)
        self.reporter = EventReporter(self.events, self.log, self.clock)
        self.settings = Settings()
        self.settings.update(defaults.get_values())
        self.controller = create_controller(
            models, self.settings, defaults, self.clock, self.reporter
        )
        self.open_sensor()

    def open_sensor(self) -> None:
        """Start the driver of the sensor that `settings` selects."""
        self.sensor = open_sensor(self.settings)
        self.reporter.sensor = self.sensor
        self.controller.change_sensor(self.sensor.link.period_ms)
