"""Estimate arterial CO2 from the shape of each breath."""

from capno.advisors import BREATH_TIMEOUT_S, PCO2_FIELD, Advisor, Estimator
from capno.advisors.dilution import DilutionDetector
from capno.compat import TYPE_CHECKING, const

if TYPE_CHECKING:
    from typing import Any

    from capno.breath_measurements import BreathMeasurements
    from capno.console.events import EventWriter

_NO_BREATH = const(-1)
# The paper excluded patients whose EtCO2 exceeded PaCO2 by this much or more.
_EXCLUDED_GRADIENT_CMMHG = const(400)

# Model input name: (attribute of BreathMeasurements, divisor that makes it fit in 16 bits).
BREATH_MEASURES = {
    "petco2_mmhg": ("etco2_cmmhg", 1),
    "intercept_time_s": ("intercept_ms", 1),
    "intercept_co2_mmhg": ("intercept_cmmhg", 1),
    "mean_co2_mmhg": ("mean_cmmhg", 1),
    "phase2_slope_mmhg_s": ("phase2_cmmhg_s", 10),
    "phase3_slope_mmhg_s": ("phase3_cmmhg_s", 1),
    "inspiratory_time_s": ("inspiratory_ms", 1),
    "expiratory_time_s": ("expiratory_ms", 1),
}


def get_measure(breath: "BreathMeasurements", name: str) -> int | None:
    """Return the model input `name` for `breath`, or None if it was not measured."""
    attribute, divisor = BREATH_MEASURES[name]
    value = getattr(breath, attribute)
    if value is None:
        return None
    return value // divisor


def is_below_etco2(paco2_tenths_mmhg: "Any", etco2_cmmhg: "Any") -> "Any":
    """Return whether an estimate is so far below EtCO2 that it would hide hypercapnia.

    The estimate is rounded, so its lowest possible value is tested. The host passes numpy arrays.
    """
    return 10 * paco2_tenths_mmhg - 5 <= etco2_cmmhg - _EXCLUDED_GRADIENT_CMMHG


class Paco2Advisor(Advisor):
    """Writes a `paco2` event for each breath, and one when breathing stops."""

    def __init__(self, module: "Any", events: "EventWriter") -> None:
        super().__init__(b"paco2", module, events)
        self._estimator = Estimator(module, 1)
        self._last_breath_s = _NO_BREATH
        self._dilution = DilutionDetector()

    def reset_patient(self) -> None:
        self._dilution.reset_patient()

    def on_breath(self, breath: "BreathMeasurements", now_s: int) -> None:
        self._last_breath_s = now_s
        self._dilution.on_breath(breath)
        if self._dilution.is_diluted:
            self.report_withheld(b"diluted")
            return
        names = self._estimator.module.FEATURES
        for index in range(len(names)):
            if names[index] not in BREATH_MEASURES:
                self.report_withheld(b"needs_flow")
                return
            value = get_measure(breath, names[index])
            if value is None or breath.etco2_cmmhg is None:
                self.report_withheld(b"unmeasured")
                return
            if not self._estimator.set_input(index, value):
                self.report_withheld(b"out_of_range")
                return
        paco2_tenths_mmhg = self._estimator.compute_estimate()
        if not PCO2_FIELD[0] <= paco2_tenths_mmhg <= PCO2_FIELD[1]:
            self.report_withheld(b"out_of_range")
            return
        if is_below_etco2(paco2_tenths_mmhg, breath.etco2_cmmhg):
            self.report_withheld(b"below_etco2")
            return
        events = self.begin_event()
        events.write_number(b"paco2_mmhg", paco2_tenths_mmhg, 1)
        events.end_event(True)

    def on_second(self, now_s: int) -> None:
        if self._last_breath_s != _NO_BREATH and now_s - self._last_breath_s >= BREATH_TIMEOUT_S:
            self._last_breath_s = _NO_BREATH
            self.report_withheld(b"no_breaths")
