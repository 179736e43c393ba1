"""Score the risk of hypoxaemia whenever the patient's details change."""

from capno.advisors import REPORT_PERIOD_S, Advisor, Estimator
from capno.breath_measurements import convert_to_optional
from capno.compat import TYPE_CHECKING, const
from capno.console.fields import NO_YES, parse_fields

if TYPE_CHECKING:
    from typing import Any

    from capno.console.events import EventWriter
    from capno.console.fields import Field
    from capno.core.prediction.patient import Patient

MIN_AGE_YEARS = const(19)  # the paper excluded younger patients
_MIN_EGFR_TENTHS = const(30)  # a lower value is probably in mL/s instead of mL/min
PROBABILITY_DECIMALS = const(4)
EGFR_FIELD = (0, 3000, 1)  # in tenths of mL/min/1.73 m2: (minimum, maximum, decimals)
_NO_REPORT = const(-1)


def apply_cutoffs(age_years: "Any", bmi_tenths: "Any", egfr_tenths: "Any") -> "dict[str, Any]":
    """Return the paper's three dichotomized predictors. The host passes numpy arrays."""
    return {
        "age_over_74": age_years > 74,
        "bmi_25_or_more": bmi_tenths >= 250,
        "egfr_30_or_more": egfr_tenths >= 300,
    }


def is_eligible(age_years: "Any", egfr_tenths: "Any", predictors: "dict[str, Any]") -> "Any":
    """Return whether a patient is in the paper's population, with consistent `predictors`.

    Propofol for a same-session endoscopy requires such an endoscopy. The host passes numpy arrays.
    """
    propofol = predictors.get("same_session_propofol", 0)
    is_consistent = (propofol != 1) | (predictors["same_session_endoscopy"] != 0)
    return (age_years >= MIN_AGE_YEARS) & (egfr_tenths >= _MIN_EGFR_TENTHS) & is_consistent


class HypoxemiaAdvisor(Advisor):
    """Implements the `risk` command, and writes `hypoxemia` events."""

    def __init__(self, module: "Any", events: "EventWriter", patient: "Patient") -> None:
        super().__init__(b"hypoxemia", module, events)
        self._estimator = Estimator(module, PROBABILITY_DECIMALS)
        self._patient = patient
        # `risk` accepts eGFR, and each model input that is not derived from `patient` or eGFR.
        self._fields: "dict[str, Field]" = {"egfr": EGFR_FIELD}
        dichotomized = apply_cutoffs(0, 0, 0)
        for index, name in enumerate(module.FEATURES):
            if name in dichotomized or name in ("asa", "female"):
                continue
            maximum = module.HIGHS[index]
            if maximum == 1:
                self._fields[name] = NO_YES
            else:
                self._fields[name] = (module.LOWS[index], maximum, module.DECIMALS[index])
        self.reset_patient()

    def reset_patient(self) -> None:
        self._risk_factors: dict[str, int] = {}
        self._next_report_s = _NO_REPORT
        self._withheld_reason: bytes | None = None
        self._missing_input: bytes | None = None
        self._probability: int | None = None

    def run_command(self, name: str, arguments: list[str], now_s: int) -> bool:
        if name != "risk":
            return False
        self._risk_factors.update(parse_fields(arguments, self._fields))
        self.on_patient_details_changed()
        return True

    def on_patient_details_changed(self) -> None:
        """Set the model's inputs, or the reason to withhold the risk, and schedule an event."""
        self._next_report_s = 0
        self._probability = None
        self._withheld_reason = None
        self._missing_input = None

        sex = convert_to_optional(self._patient.female)
        values: "dict[str, Any]" = {
            "age_years": convert_to_optional(self._patient.age_years),
            "bmi": convert_to_optional(self._patient.bmi_tenths),
            "asa": convert_to_optional(self._patient.asa),
            "sex": sex,  # the console field
            "female": sex,  # the model input
        }
        values.update(self._risk_factors)
        input_names = self._estimator.module.FEATURES
        required_fields = ["age_years", "bmi", "asa"]
        if "female" in input_names:
            required_fields.append("sex")
        for name in required_fields + sorted(self._fields):
            if values.get(name) is None:
                self._withheld_reason = b"missing"
                self._missing_input = name.encode()
                return

        values.update(apply_cutoffs(values["age_years"], values["bmi"], values["egfr"]))
        if not is_eligible(values["age_years"], values["egfr"], values):
            self._withheld_reason = b"out_of_range"
        for index, name in enumerate(input_names):
            if not self._estimator.set_input(index, int(values[name])):
                self._withheld_reason = b"out_of_range"

    def on_second(self, now_s: int) -> None:
        """Write the event if it is due. Raise `ValueError` if the probability is outside 0 to 1.

        The risk is scored once, and its event repeats for a client that connects later.
        """
        if self._next_report_s == _NO_REPORT or now_s < self._next_report_s:
            return
        if self._withheld_reason:
            self._next_report_s = _NO_REPORT
            self.report_withheld(self._withheld_reason, self._missing_input)
            return
        self._next_report_s = now_s + REPORT_PERIOD_S
        if self._is_unconfirmed:
            self.report_withheld(b"unconfirmed")
            return
        if self._probability is None:
            self._probability = self._estimator.compute_estimate()
        if not 0 <= self._probability <= 10**PROBABILITY_DECIMALS:
            raise ValueError
        module = self._estimator.module
        events = self.begin_event()
        events.write_number(b"probability", self._probability, PROBABILITY_DECIMALS)
        events.write_flag(b"high_risk", self._probability >= module.HIGH_RISK)
        if module.POINTS:
            points = 0
            for index in range(len(module.POINTS)):
                points += module.POINTS[index][self._estimator.inputs[index]]
            events.write_number(b"points", points)
        events.end_event(True)
