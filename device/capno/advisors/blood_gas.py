"""Estimate pH and PCO2 from the last entered blood gas and the current bedside signals.

pH is in thousandths, and every other signal is in tenths of its unit. The parameters `current`
and `previous` map signal names to their values now and when the gas was drawn. The host calls the
public functions with numpy arrays as values, so they use `&` and `|` instead of `and` and `or`.
"""

from capno.advisors import BREATH_TIMEOUT_S, PCO2_FIELD, REPORT_PERIOD_S, Advisor, Estimator
from capno.advisors.dilution import (
    MIN_ALVEOLAR_ETCO2,
    DilutionDetector,
    has_etco2_fallen,
    has_rate_fallen,
)
from capno.compat import TYPE_CHECKING, const
from capno.console.fields import parse_fields

if TYPE_CHECKING:
    from typing import Any

    from capno.breath_measurements import BreathMeasurements
    from capno.console.events import EventWriter
    from capno.console.fields import Field

MAX_GAS_AGE_MIN = const(480)
ACIDOSIS_PH = const(7350)
PH_BAND_EDGES = (7250, 7300, ACIDOSIS_PH, 7450, 7500)  # intervals are calibrated within each band
_MAX_VITAL_AGE_S = const(3600)
_DRAW_TIME_TOLERANCE_S = const(120)  # `age_min` is entered in whole minutes
_SPREAD_DECIMALS = const(5)
_MAX_FOLD_DEVIATION = const(30000)  # its square fits in a 31-bit integer
_MARGIN_SCALE = const(10000)  # of the generated MARGIN coefficients
_MAX_ETCO2_EXCESS = const(100)  # of EtCO2 over PCO2
_MAX_KPA_PCO2 = const(150)  # with an alveolar EtCO2, a lower PCO2 is in kPa
_MIN_PH = const(6500)
_MAX_PH = const(8000)
_MAX_PEAK_PRESSURE = const(800)
_MIN_BICARBONATE_MMOL_L = const(2)
_MAX_BICARBONATE_MMOL_L = const(60)
_DOUBLING_PH = const(300)  # at a constant PCO2, this rise in pH doubles bicarbonate
_BICARBONATE_DIVISOR = const(39810)  # 10 * _DOUBLING_PH / (0.03 * 10 ** (6.5 - 6.1))

# The plausible (minimum, maximum, decimals) of each signal. The paper does not publish its limits.
GAS_FIELDS: "dict[str, Field]" = {"ph": (_MIN_PH, _MAX_PH, 3), "pco2_mmhg": PCO2_FIELD}
CAPNOGRAM_FIELDS: "dict[str, Field]" = {"etco2_mmhg": (50, 1500, 1), "rate_bpm": (20, 1500, 1)}
VITAL_FIELDS: "dict[str, Field]" = {
    "spo2_percent": (300, 1000, 1),
    "fio2_percent": (200, 1000, 1),
    "mean_airway_cmh2o": (0, 600, 1),
    "peep_cmh2o": (0, 400, 1),
    "peak_cmh2o": (0, _MAX_PEAK_PRESSURE, 1),
    "tidal_ml_kg": (10, 300, 1),
    "heart_rate_bpm": (200, 3000, 1),
}

# The transforms that derive a predictor from a signal.
_CURRENT = const(0)
_PREVIOUS = const(1)
_CHANGE = const(2)
_PERCENT_CHANGE = const(3)
_DEAD_SPACE = const(4)  # the previous PCO2, scaled by the ratio of current to previous EtCO2


def parse_predictor(name: str) -> tuple[int, str]:
    """Return the transform and the source signal of the predictor `name`."""
    if name == "dead_space_pco2_mmhg":
        return _DEAD_SPACE, "etco2_mmhg"
    if name == "etco2_change_percent":
        return _PERCENT_CHANGE, "etco2_mmhg"
    prefix, _, signal = name.partition("_")
    if prefix == "previous":
        return _PREVIOUS, signal
    if prefix == "change":
        return _CHANGE, signal
    return _CURRENT, name


def compute_predictor(
    transform: int, signal: str, current: "dict[str, Any]", previous: "dict[str, Any]"
) -> "Any":
    """Apply `transform` to `signal`. Quotients are rounded half up."""
    if transform == _CURRENT:
        return current[signal]
    previous_value = previous[signal]
    if transform == _PREVIOUS:
        return previous_value
    if transform == _DEAD_SPACE:
        return (current[signal] * previous["pco2_mmhg"] + previous_value // 2) // previous_value
    change = current[signal] - previous_value
    if transform == _CHANGE:
        return change
    return (change * 1000 + previous_value // 2) // previous_value


def is_diluted(current: "dict[str, Any]", previous: "dict[str, Any]") -> "Any":
    """Return whether the current EtCO2 is too low to be alveolar, or has fallen since the gas."""
    is_slower = False
    if current.get("rate_bpm") is not None and "rate_bpm" in previous:
        is_slower = has_rate_fallen(current["rate_bpm"], previous["rate_bpm"])
    etco2 = current["etco2_mmhg"]
    return (etco2 < MIN_ALVEOLAR_ETCO2) | has_etco2_fallen(etco2, previous["etco2_mmhg"], is_slower)


def was_diluted(current: "dict[str, Any]", previous: "dict[str, Any]") -> "Any":
    """Return whether the capnogram was diluted when the gas was drawn.

    It was if EtCO2 was too low to be alveolar, or was below 2/3 of PCO2 and has since recovered.
    """
    etco2 = previous["etco2_mmhg"]
    had_large_gradient = 3 * etco2 < 2 * previous["pco2_mmhg"]
    has_recovered = has_etco2_fallen(etco2, current["etco2_mmhg"])
    return (etco2 < MIN_ALVEOLAR_ETCO2) | (had_large_gradient & has_recovered)


def is_in_kpa(pco2: "Any", etco2: "Any") -> "Any":
    """Return whether `pco2` is too low to be in mmHg, for a patient whose EtCO2 is `etco2`."""
    is_low = (pco2 < _MAX_KPA_PCO2) & (etco2 >= MIN_ALVEOLAR_ETCO2)
    return (pco2 < PCO2_FIELD[0]) | is_low | (4 * pco2 < etco2)


def is_impossible(ph: "Any", pco2: "Any", etco2: "Any") -> "Any":
    """Return whether `pco2` is far below `etco2`, or implies an impossible bicarbonate with `ph`.

    The Henderson-Hasselbalch equation is interpolated linearly between doublings, to within 7 %.
    `ph` must be within its range in `GAS_FIELDS`.
    """
    offset = ph - _MIN_PH
    ph_factor = (_DOUBLING_PH + offset % _DOUBLING_PH) * 2 ** (offset // _DOUBLING_PH)
    bicarbonate_mmol_l = pco2 * ph_factor // _BICARBONATE_DIVISOR
    return (
        (pco2 < etco2 - _MAX_ETCO2_EXCESS)
        | (bicarbonate_mmol_l < _MIN_BICARBONATE_MMOL_L)
        | (bicarbonate_mmol_l > _MAX_BICARBONATE_MMOL_L)
    )


def is_above_peak(signals: "dict[str, Any]") -> "Any":
    """Return whether PEEP or the mean airway pressure exceeds the peak pressure."""
    peak = signals.get("peak_cmh2o", _MAX_PEAK_PRESSURE)
    return (signals.get("peep_cmh2o", 0) > peak) | (signals.get("mean_airway_cmh2o", 0) > peak)


class BloodGasAdvisor(Advisor):
    """Implements the `gas` and `vitals` commands, and writes `blood_gas` events.

    A trained (pairwise) model includes one model for each cross-validation fold. The spread of
    their outputs measures uncertainty. The default (dead-space) model has none, and no intervals.
    """

    def __init__(self, models: "dict[str, Any]", events: "EventWriter") -> None:
        module = models["blood_gas_ph"]
        super().__init__(b"blood_gas", module, events)
        # All the estimators share one input array.
        self._ph = Estimator(module, 3)
        self._pco2 = Estimator(models["blood_gas_pco2"], 1)
        self._pco2.inputs = self._ph.inputs
        self._folds: list[Estimator] = []
        for fold_number in range(1, module.FOLDS + 1):
            fold = Estimator(models["blood_gas_fold" + str(fold_number)], _SPREAD_DECIMALS)
            fold.inputs = self._ph.inputs
            self._folds.append(fold)
        self._predictors = [parse_predictor(name) for name in module.FEATURES]
        self._predictor_names = [name.encode() for name in module.FEATURES]
        self._signal_names = [signal.encode() for _, signal in self._predictors]
        self._importances = [0] * len(self._predictors)
        self._dilution = DilutionDetector()
        self.reset_patient()

    def reset_patient(self) -> None:
        self._current: "dict[str, Any]" = {"etco2_mmhg": None, "rate_bpm": None, "gas_age_min": 0}
        self._previous: "dict[str, Any]" = {}
        self._vital_times_s: dict[str, int] = {}
        self._last_breath_s = -BREATH_TIMEOUT_S
        self._gas_time_s = 0
        self._next_report_s = 0
        self._is_gas_rejected = False  # whether the latest `gas` command was invalid
        self._dilution.reset_patient()

    def on_breath(self, breath: "BreathMeasurements", now_s: int) -> None:
        diluted_before = self._dilution.is_diluted
        self._dilution.on_breath(breath)
        follows_apnea = now_s - self._last_breath_s >= BREATH_TIMEOUT_S
        if follows_apnea or self._dilution.is_diluted != diluted_before:
            # Restart the moving averages.
            self._current["etco2_mmhg"] = None
            self._current["rate_bpm"] = None
        self._last_breath_s = now_s
        if breath.etco2_cmmhg is not None:
            self._update_average("etco2_mmhg", (breath.etco2_cmmhg + 5) // 10)
        if breath.rate_tenths_bpm is not None:
            self._update_average("rate_bpm", breath.rate_tenths_bpm)

    def on_second(self, now_s: int) -> None:
        if not self._previous or now_s < self._next_report_s:
            return
        self._next_report_s = now_s + REPORT_PERIOD_S
        reason = self._find_withheld_reason(now_s)
        if reason:
            self.report_withheld(reason)
            return
        age_min = (now_s - self._gas_time_s) // 60
        self._current["gas_age_min"] = age_min * 10
        for index in range(len(self._predictors)):
            transform, signal = self._predictors[index]
            needs_measurement = transform != _PREVIOUS and signal != "gas_age_min"
            if needs_measurement and not self._is_recent(signal, now_s):
                self.report_withheld(b"missing", self._signal_names[index])
                return
            value = compute_predictor(transform, signal, self._current, self._previous)
            if not self._ph.set_input(index, value):
                self.report_withheld(b"out_of_range")
                return
        self._report_estimate(age_min)

    def run_command(self, name: str, arguments: list[str], now_s: int) -> bool:
        if name == "vitals":
            self._store_vitals(parse_fields(arguments, VITAL_FIELDS), now_s)
        elif name == "gas":
            self._store_gas(arguments, now_s)
        else:
            return False
        self._next_report_s = now_s
        return True

    def _update_average(self, signal: str, value: int) -> None:
        """Update the exponential moving average of `signal`, with a weight of 1/4 for `value`."""
        average = self._current[signal]
        if average is None:
            average = value
        elif value > average:
            # Each step is rounded away from zero, so that a constant value is reached exactly.
            average += (value - average + 3) // 4
        else:
            average += (value - average) // 4
        self._current[signal] = average

    def _is_recent(self, signal: str, now_s: int) -> bool:
        """Return whether `signal` has a current value that has not expired."""
        if signal in CAPNOGRAM_FIELDS:
            is_breathing = now_s - self._last_breath_s < BREATH_TIMEOUT_S
            return is_breathing and self._current[signal] is not None
        if signal not in self._vital_times_s:
            return False
        return now_s - self._vital_times_s[signal] <= _MAX_VITAL_AGE_S

    def _store_vitals(self, values: dict[str, int], now_s: int) -> None:
        """Store the vital signs among `values` as current."""
        for signal in values:
            if signal in VITAL_FIELDS:
                self._current[signal] = values[signal]
                self._vital_times_s[signal] = now_s

    def _store_gas(self, arguments: list[str], now_s: int) -> None:
        """Run the `gas` command. Raise `ValueError` if it is invalid or predates the stored gas.

        An invalid command suggests that a newer gas exists, so it also suspends the stored gas.
        """
        was_gas_rejected = self._is_gas_rejected
        self._is_gas_rejected = True  # until validation is complete
        self._next_report_s = now_s

        fields: "dict[str, Field]" = {"age_min": (0, MAX_GAS_AGE_MIN, 0)}
        for group in (GAS_FIELDS, CAPNOGRAM_FIELDS, VITAL_FIELDS):
            fields.update(group)
        # Unlike PCO2_FIELD, this range includes values in kPa, so that their error can say so.
        fields["pco2_mmhg"] = (10, 2000, 1)
        entered = parse_fields(arguments, fields)
        age_min = entered.pop("age_min", 0)
        gas_time_s = now_s - 60 * age_min

        if self._previous and gas_time_s < self._gas_time_s - _DRAW_TIME_TOLERANCE_S:
            # The same pH and PCO2 with an earlier time correct the time of the stored gas.
            for signal in GAS_FIELDS:
                if entered.get(signal) != self._previous[signal]:
                    self._is_gas_rejected = was_gas_rejected
                    raise ValueError(
                        "a newer gas is in use; to correct its time, "
                        "type its ph and pco2_mmhg again"
                    )

        gas = entered.copy()
        if age_min == 0:
            for signal in self._current:
                if signal not in gas and self._is_recent(signal, now_s):
                    gas[signal] = self._current[signal]
        required_signals = ["ph", "pco2_mmhg", "etco2_mmhg"]
        for transform, signal in self._predictors:
            if transform != _CURRENT:
                required_signals.append(signal)
        for signal in required_signals:
            if signal not in gas or not fields[signal][0] <= gas[signal] <= fields[signal][1]:
                raise ValueError("give " + signal + " as it was when the blood was drawn")
        if is_in_kpa(gas["pco2_mmhg"], gas["etco2_mmhg"]):
            raise ValueError("pco2_mmhg seems to be in kPa")

        self._previous = gas
        self._gas_time_s = gas_time_s
        self._is_gas_rejected = False
        if age_min == 0:
            self._store_vitals(entered, now_s)
            self._dilution.accept_last_etco2()

    def _find_withheld_reason(self, now_s: int) -> bytes | None:
        """Return the first reason to withhold that is independent of the model, or None."""
        if self._is_unconfirmed:
            return b"unconfirmed"
        if now_s - self._gas_time_s > 60 * MAX_GAS_AGE_MIN:
            return b"gas_too_old"
        if self._is_gas_rejected:
            return b"gas_unusable"
        if not self._is_recent("etco2_mmhg", now_s):
            return b"no_breaths"
        if self._dilution.is_diluted or is_diluted(self._current, self._previous):
            return b"diluted"
        gas = self._previous
        is_gas_impossible = is_impossible(gas["ph"], gas["pco2_mmhg"], gas["etco2_mmhg"])
        if is_gas_impossible or was_diluted(self._current, gas):
            return b"gas_unusable"
        if self._folds and is_above_peak(self._current):
            return b"out_of_range"
        return None

    def _report_estimate(self, age_min: int) -> None:
        """Score the inputs. Write the estimate, or withhold it if uncertain or implausible."""
        module = self._ph.module
        spread = 0
        if self._folds:
            spread = self._compute_spread()
            if spread > module.SPREAD_LIMIT:
                self.report_withheld(b"uncertain")
                return
        ph = self._ph.compute_estimate()
        pco2 = self._pco2.compute_estimate()
        is_in_range = _MIN_PH <= ph <= _MAX_PH and PCO2_FIELD[0] <= pco2 <= PCO2_FIELD[1]
        if not is_in_range or is_impossible(ph, pco2, self._current["etco2_mmhg"]):
            self.report_withheld(b"out_of_range")
            return
        factor_percent = self._get_margin_factor(ph)
        if factor_percent == 0:
            self.report_withheld(b"uncertain")
            return

        events = self.begin_event()
        events.write_text(b"method", b"pairwise" if self._folds else b"dead_space")
        events.write_number(b"gas_age_min", age_min)
        events.write_number(b"ph", ph, 3)
        events.write_number(b"pco2_mmhg", pco2, 1)
        if self._folds:
            ph_margin = _compute_margin(self._ph, spread, age_min, factor_percent)
            ph_low = ph - ph_margin
            if ph_low < ACIDOSIS_PH:
                acidosis_percent = getattr(module, "ACIDOSIS_STRETCH", 0)
                acidosis_margin = _compute_margin(self._ph, spread, age_min, acidosis_percent)
                ph_low = min(ph_low, ph - acidosis_margin)
            events.write_number(b"ph_low", ph_low, 3)
            events.write_number(b"ph_high", ph + ph_margin, 3)
            pco2_margin = _compute_margin(self._pco2, spread, age_min, factor_percent)
            events.write_number(b"pco2_low_mmhg", pco2 - pco2_margin, 1)
            events.write_number(b"pco2_high_mmhg", pco2 + pco2_margin, 1)
            self._write_top_predictors(events)
        events.end_event(True)

    def _get_margin_factor(self, ph: int) -> int:
        """Return the factor on the interval margins for the estimate `ph`, in percent.

        Return 0 if the pH band of the gas or of the estimate had too few rows for calibration.
        """
        factors = getattr(self._ph.module, "STRETCHES", None)
        if not factors:
            return 100
        gas_factor = factors[0][_find_ph_band(self._previous["ph"])]
        estimate_factor = factors[1][_find_ph_band(ph)]
        if gas_factor == 0 or estimate_factor == 0:
            return 0
        return max(gas_factor, estimate_factor)

    def _compute_spread(self) -> int:
        """Return the standard deviation of the fold models' pH, in units of 0.00001.

        Each fold model outputs its deviation from the mean of the fold models.
        """
        variance = 0
        for fold in self._folds:
            deviation = min(abs(fold.compute_estimate()), _MAX_FOLD_DEVIATION)
            variance += deviation * deviation // len(self._folds)
        # Integer square root by Newton's method.
        root = _MAX_FOLD_DEVIATION
        while root * root > variance:
            root = (root + variance // root) // 2
        return root

    def _write_top_predictors(self, events: "EventWriter") -> None:
        """Write the three predictors that change pH most when set to their training means."""
        module = self._ph.module
        inputs = self._ph.inputs
        importances = self._importances
        score = module.score(inputs)
        for index in range(len(inputs)):
            value = inputs[index]
            inputs[index] = module.MEANS[index]
            importances[index] = abs(module.score(inputs) - score)
            inputs[index] = value
        for key in (b"top1", b"top2", b"top3"):
            index = importances.index(max(importances))
            importances[index] = -1
            events.write_text(key, self._predictor_names[index])


def _find_ph_band(ph: int) -> int:
    """Return the index of the band of `PH_BAND_EDGES` that contains `ph`."""
    band = 0
    for edge in PH_BAND_EDGES:
        if ph >= edge:
            band += 1
    return band


def _compute_margin(estimator: Estimator, spread: int, age_min: int, factor_percent: int) -> int:
    """Return the distance from the estimate to an interval bound, in the estimate's units."""
    intercept, spread_weight, age_weight = estimator.module.MARGIN
    margin = intercept + spread_weight * spread + age_weight * age_min
    return (margin // 100 * factor_percent + _MARGIN_SCALE // 2) // _MARGIN_SCALE
