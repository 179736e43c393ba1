"""The console commands, which the buttons also use.

The command NAME is the method `_handle_NAME`, so these method names are the console protocol. A
handler rejects its command by raising ValueError with the reason, before it changes anything.
"""

from capno.breath_measurements import convert_to_optional
from capno.compat import TYPE_CHECKING, const
from capno.console.dosing import DOSE_FIELDS, WITHDRAW_FIELDS, record_dose, withdraw_dose
from capno.console.fields import NO_YES, parse_fields, write_field
from capno.core.codes import STATE_STANDBY, UNKNOWN_VALUE
from capno.core.controller import BREATHS_ACCEPTED, REJECTED_DURING_APNEA, REJECTED_IN_CARDIAC_BAND
from capno.settings import FIELDS, SENSOR_FIELDS

if TYPE_CHECKING:
    from capno.advisor_supervisor import AdvisorSupervisor
    from capno.board import Board
    from capno.console.fields import Field
    from capno.console.reports import Reports
    from capno.runtime import Runtime
    from capno.storage import Storage

PATIENT_FIELDS: "dict[str, Field]" = {
    "age_years": (0, 120, 0),
    "sex": ("male", "female"),
    "bmi": (100, 1000, 1),
    "asa": (1, 5, 0),
    "sleep_apnea": NO_YES,
}
_PATIENT_ATTRIBUTES = {"sex": "female", "bmi": "bmi_tenths"}  # where they differ from the key
_COMMANDS_WITH_ARGUMENTS = ("patient", "dose", "withdraw", "set", "stream")
_QUERY_COMMANDS = ("status", "settings", "models", "log", "stream")
_MIN_ZERO_GAP_S = const(20)  # without a breath


class Commands:
    def __init__(
        self,
        board: "Board",
        runtime: "Runtime",
        storage: "Storage",
        supervisor: "AdvisorSupervisor",
        reports: "Reports",
    ) -> None:
        self._board = board
        self._runtime = runtime
        self._controller = runtime.controller
        self._events = runtime.events
        self._storage = storage
        self._supervisor = supervisor
        self._reports = reports
        self.is_maintenance_requested = False

    def run_command(self, name: str, arguments: list[str]) -> None:
        """Run a command. Raise ValueError with the reason if it is unknown or rejected."""
        handler = getattr(self, "_handle_" + name, None)
        if not handler:
            self._run_advisor_command(name, arguments)
        elif name in _COMMANDS_WITH_ARGUMENTS:
            handler(arguments)
        elif arguments:
            raise ValueError(name + " takes no arguments")
        else:
            handler()
        is_query = name in _QUERY_COMMANDS or (name == "patient" and not arguments)
        if not is_query:  # the replay of a log repeats these commands
            self._events.begin_event(b"command")
            self._events.write_text(b"line", " ".join([name] + arguments).encode())
            self._events.end_event()

    def _run_advisor_command(self, name: str, arguments: list[str]) -> None:
        advisors = self._supervisor.advisors
        if not (advisors and advisors.run_command(name, arguments, self._runtime.clock.seconds)):
            raise ValueError("unknown command")

    # Queries.

    def _handle_status(self) -> None:
        self._reports.write_status()

    def _handle_settings(self) -> None:
        self._reports.write_settings()

    def _handle_models(self) -> None:
        self._reports.write_models()

    def _handle_log(self) -> None:
        self._runtime.log.start_sending()

    def _handle_stream(self, arguments: list[str]) -> None:
        if arguments not in (["on"], ["off"]):
            raise ValueError("stream takes one argument: on or off")
        self._reports.is_streaming = arguments == ["on"]

    # The patient.

    def _handle_patient(self, arguments: list[str]) -> None:
        cleared_keys = []
        assignments = []
        for argument in arguments:
            key, _, text = argument.partition("=")
            if text == "unknown" and key in PATIENT_FIELDS:
                cleared_keys.append(key)
            else:
                assignments.append(argument)
        values = parse_fields(assignments, PATIENT_FIELDS)

        patient = self._controller.predictor.patient
        self._events.begin_event(b"patient")
        for key in sorted(PATIENT_FIELDS):
            attribute = _PATIENT_ATTRIBUTES.get(key, key)
            if key in values or key in cleared_keys:
                setattr(patient, attribute, values.get(key, UNKNOWN_VALUE))
            value = convert_to_optional(getattr(patient, attribute))
            write_field(self._events, key, value, PATIENT_FIELDS[key])
        self._events.end_event()
        self._controller.check_patient_details()
        if self._supervisor.advisors:
            self._supervisor.advisors.on_patient_details_changed()

    def _handle_dose(self, arguments: list[str]) -> None:
        record_dose(self._runtime, parse_fields(arguments, DOSE_FIELDS))

    def _handle_withdraw(self, arguments: list[str]) -> None:
        withdraw_dose(self._runtime, parse_fields(arguments, WITHDRAW_FIELDS))

    def _handle_same_patient(self) -> None:
        self._controller.settings.confirm_patient()

    def _handle_new_patient(self) -> None:
        self._reset_patient()
        self._controller.state_machine.leave_standby()

    def _handle_end_case(self) -> None:
        self._handle_standby()
        self._reset_patient()

    def _reset_patient(self) -> None:
        self._events.begin_event(b"new_patient")
        self._events.end_event()
        self._controller.reset_patient()
        self._runtime.reporter.last_breath.clear()
        self._runtime.log.clear()
        if self._supervisor.advisors:
            self._supervisor.advisors.reset_patient()

    # Settings.

    def _handle_set(self, arguments: list[str]) -> None:
        runtime = self._runtime
        changes = parse_fields(arguments, FIELDS)
        changes_sensor = False
        for key in SENSOR_FIELDS:
            if key in changes and changes[key] != getattr(runtime.settings, key):
                changes_sensor = True
        if changes_sensor:
            self._require_no_patient("changing the sensor")
        runtime.settings.update(changes)
        for key in sorted(changes):
            if key not in SENSOR_FIELDS:
                setattr(self._controller.settings.fresh, key, changes[key])
            runtime.log.add_entry(b"set", key.encode(), changes[key])
        self._controller.settings.update_effective()
        if changes_sensor:
            runtime.open_sensor()
            self._board.open_sensor(runtime.sensor.baud)

    def _handle_save(self) -> None:
        self._storage.save_settings(self._runtime.settings)

    # Alarm controls.

    def _handle_pause(self) -> None:
        self._controller.pause_audio()

    def _handle_acknowledge(self) -> None:
        self._controller.acknowledge()

    def _handle_accept_breaths(self) -> None:
        result = self._controller.accept_breaths()
        if result == REJECTED_DURING_APNEA:
            raise ValueError("accept_breaths is not allowed during an apnea alarm")
        if result == REJECTED_IN_CARDIAC_BAND:
            raise ValueError("the pulses are in the cardiac rate band, and may not be breaths")
        if result != BREATHS_ACCEPTED:
            raise ValueError("accept_breaths needs an active weak_breaths alarm")

    def _handle_standby(self) -> None:
        self._controller.enter_standby()
        self._runtime.reporter.last_breath.clear()

    def _handle_resume(self) -> None:
        self._controller.alarms.end_audio_pause()
        self._controller.state_machine.leave_standby()

    # Service.

    def _handle_zero(self) -> None:
        zero_command = self._runtime.sensor.zero_command
        if not zero_command:
            raise ValueError("this sensor has no zero command")
        state_machine = self._controller.state_machine
        gap_s = self._runtime.clock.seconds - state_machine.last_breath_s
        if state_machine.state != STATE_STANDBY or gap_s < _MIN_ZERO_GAP_S:
            raise ValueError(
                "zero needs standby, room air, and %d s without a breath" % _MIN_ZERO_GAP_S
            )
        self._board.write_sensor(zero_command)

    def _handle_maintenance(self) -> None:
        self._require_no_patient("maintenance")
        self.is_maintenance_requested = True

    def _require_no_patient(self, action: str) -> None:
        state_machine = self._controller.state_machine
        if state_machine.is_patient_attached:
            raise ValueError("a patient is attached; " + action + " needs standby")
        if state_machine.is_monitoring_required():
            raise ValueError("a high alarm is on; " + action + " needs standby")
