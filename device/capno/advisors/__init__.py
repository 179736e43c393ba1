"""Optional advisory estimates: PaCO2, blood gas and hypoxaemia risk.

An advisor receives no reference to the alarms or the clock, so it cannot change them. Its module
is imported only if its model is installed.

Models are scored only in `on_breath` and `on_second`, where the firmware handles an exception by
disabling the advisors. In `run_command`, a `ValueError` rejects the command instead.
"""

from array import array

from capno.compat import TYPE_CHECKING, const

if TYPE_CHECKING:
    from typing import Any

    from capno.breath_measurements import BreathMeasurements
    from capno.console.events import EventWriter
    from capno.core.prediction.patient import Patient

BREATH_TIMEOUT_S = const(15)  # a longer time without a breath is an apnea
REPORT_PERIOD_S = const(10)
# Plausible arterial CO2, entered or estimated, in tenths of mmHg: (minimum, maximum, decimals).
PCO2_FIELD = (50, 2000, 1)


class Estimator:
    """A generated model module and its input array."""

    def __init__(self, module: "Any", decimals: int) -> None:
        self.module = module
        self.inputs = array("h", [0] * len(module.FEATURES))
        self._decimals = decimals

    def set_input(self, index: int, value: int) -> bool:
        """Set input `index`. Return False instead if `value` is outside the model's range."""
        if self.module.LOWS[index] <= value <= self.module.HIGHS[index]:
            self.inputs[index] = value
            return True
        return False

    def compute_estimate(self) -> int:
        """Return the model's output multiplied by `10 ** decimals`, rounded half up.

        Long division keeps every intermediate value within MicroPython's 31-bit integers.
        """
        scale = self.module.OUTPUT_SCALE
        score = self.module.score(self.inputs)
        value = score // scale
        remainder = score % scale
        for _ in range(self._decimals):
            value = value * 10 + remainder * 10 // scale
            remainder = remainder * 10 % scale
        if 2 * remainder >= scale:
            value += 1
        return value


class Advisor:
    """Base class of the advisors. `Advisors` documents the handlers that a subclass overrides."""

    def __init__(self, name: bytes, module: "Any", events: "EventWriter") -> None:
        self._name = name
        self._is_simulated = bool(module.SIMULATED)
        self._events = events
        self._is_unconfirmed = False
        self._next_report_s = 0

    def on_breath(self, breath: "BreathMeasurements", now_s: int) -> None:
        pass

    def on_second(self, now_s: int) -> None:
        pass

    def run_command(self, name: str, arguments: list[str], now_s: int) -> bool:
        return False

    def on_patient_details_changed(self) -> None:
        pass

    def reset_patient(self) -> None:
        pass

    def set_patient_unconfirmed(self, is_unconfirmed: bool) -> None:
        if is_unconfirmed != self._is_unconfirmed:
            self._is_unconfirmed = is_unconfirmed
            # Report the change at the next second. A negative value (no report) is retained.
            self._next_report_s = min(self._next_report_s, 0)

    def begin_event(self) -> "EventWriter":
        """Begin this advisor's event, and return the writer for the remaining fields."""
        self._events.begin_event(self._name)
        self._events.write_flag(b"simulated", self._is_simulated)
        return self._events

    def report_withheld(self, reason: bytes, missing_input: bytes | None = None) -> None:
        """Write an event that gives the `reason` why there is no estimate."""
        events = self.begin_event()
        events.write_text(b"withheld", reason)
        if missing_input:
            events.write_text(b"needs", missing_input)
        events.end_event(True)


class Advisors:
    """Creates an advisor for each installed advisory model, and forwards each call to them."""

    def __init__(self, models: "dict[str, Any]", events: "EventWriter", patient: "Patient") -> None:
        self._advisors: list[Advisor] = []
        if "paco2" in models:
            from capno.advisors.paco2 import Paco2Advisor

            self._advisors.append(Paco2Advisor(models["paco2"], events))
        if "blood_gas_ph" in models:
            from capno.advisors.blood_gas import BloodGasAdvisor

            self._advisors.append(BloodGasAdvisor(models, events))
        if "hypoxemia" in models:
            from capno.advisors.hypoxemia import HypoxemiaAdvisor

            self._advisors.append(HypoxemiaAdvisor(models["hypoxemia"], events, patient))

    def on_breath(self, breath: "BreathMeasurements", now_s: int) -> None:
        """Process a completed breath."""
        for advisor in self._advisors:
            advisor.on_breath(breath, now_s)

    def on_second(self, now_s: int) -> None:
        """Write the periodic events that are due. Call this once a second."""
        for advisor in self._advisors:
            advisor.on_second(now_s)

    def run_command(self, name: str, arguments: list[str], now_s: int) -> bool:
        """Run a console command. Return False if no advisor implements `name`.

        Raise `ValueError` if `arguments` are invalid.
        """
        for advisor in self._advisors:
            if advisor.run_command(name, arguments, now_s):
                return True
        return False

    def on_patient_details_changed(self) -> None:
        """Read the fields of `patient` again."""
        for advisor in self._advisors:
            advisor.on_patient_details_changed()

    def set_patient_unconfirmed(self, is_unconfirmed: bool) -> None:
        """Withhold estimates that use entered data while it may belong to a previous patient."""
        for advisor in self._advisors:
            advisor.set_patient_unconfirmed(is_unconfirmed)

    def reset_patient(self) -> None:
        """Clear all patient data, and report each estimate as withheld."""
        for advisor in self._advisors:
            advisor.set_patient_unconfirmed(False)
            advisor.reset_patient()
            advisor.report_withheld(b"new_patient")
