"""Detect a diluted capnogram, in which EtCO2 no longer represents alveolar CO2.

Shallow breaths, oxygen through the cannula and low cardiac output all lower EtCO2 while arterial
CO2 rises, so an estimate would move in the wrong direction.

CO2 is in tenths of mmHg, and rates are in tenths of a breath per minute. The host calls the two
functions with numpy arrays, so they use `&` and `|` instead of `and` and `or`.
"""

from capno.compat import TYPE_CHECKING, const

if TYPE_CHECKING:
    from typing import Any

    from capno.breath_measurements import BreathMeasurements

MIN_ALVEOLAR_ETCO2 = const(200)
MIN_NORMAL_ETCO2 = const(350)
_NOMINAL_ETCO2 = const(400)


def has_etco2_fallen(etco2: "Any", reference_etco2: "Any", is_slower: "Any" = False) -> "Any":
    """Return whether `etco2` is more than 1/4 below `reference_etco2`.

    If breathing `is_slower`, which should raise EtCO2, the threshold is 1/8.
    """
    is_large_fall = 4 * etco2 < 3 * reference_etco2
    is_small_fall = 8 * etco2 < 7 * reference_etco2
    return is_large_fall | (is_slower & is_small_fall)


def has_rate_fallen(rate: "Any", reference_rate: "Any") -> "Any":
    """Return whether `rate` is more than 1/4 below `reference_rate`."""
    return 4 * rate < 3 * reference_rate


class DilutionDetector:
    """Compares each breath with the patient's reference EtCO2, and sets `is_diluted`.

    A low EtCO2 does not become the reference merely because it persists.
    """

    def __init__(self) -> None:
        self.reset_patient()

    def reset_patient(self) -> None:
        self.is_diluted = False
        self._reference_etco2 = 0
        self._reference_rate = 0
        self._last_etco2 = 0
        self._second_last_etco2 = 0

    def accept_last_etco2(self) -> None:
        """Lower the reference to the last EtCO2, which has been paired with a blood gas."""
        self._reference_etco2 = min(self._reference_etco2, self._last_etco2)
        self.is_diluted = self._last_etco2 < MIN_ALVEOLAR_ETCO2

    def on_breath(self, breath: "BreathMeasurements") -> None:
        """Update the references and `is_diluted`, unless `breath` has no EtCO2."""
        if breath.etco2_cmmhg is None:
            return
        etco2 = (breath.etco2_cmmhg + 5) // 10
        rate = breath.rate_tenths_bpm
        if not rate:
            rate = self._reference_rate
        sustained_etco2 = min(etco2, self._last_etco2, self._second_last_etco2)
        self._second_last_etco2 = self._last_etco2
        self._last_etco2 = etco2

        is_slower = has_rate_fallen(rate, self._reference_rate)
        is_normal = sustained_etco2 >= MIN_NORMAL_ETCO2 and not is_slower
        if is_normal or sustained_etco2 > self._reference_etco2:
            # A high reference can decrease, but not below the nominal EtCO2.
            min_reference = min(self._reference_etco2, _NOMINAL_ETCO2)
            self._reference_etco2 = max(sustained_etco2, min_reference)
            if self._reference_rate:
                self._reference_rate += (rate - self._reference_rate) // 4
            else:
                self._reference_rate = rate
        has_fallen = has_etco2_fallen(etco2, self._reference_etco2, is_slower)
        self.is_diluted = has_fallen or etco2 < MIN_ALVEOLAR_ETCO2
