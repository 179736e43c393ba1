"""Run the device's breath detector over a whole capnogram."""

from array import array
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from capno.breath_measurements import BreathMeasurements
from capno.core.breaths.detector import BreathDetector
from capno.core.breaths.measurement import Breath
from capno.core.codes import INVALID_SAMPLE
from capno.scoring.breath_model import MODEL, BreathModel
from capnoguard.data.waveforms.resampling import resample
from capnoguard.errors import InputError
from capnoguard.runs import BREATH_RUN_KIND, load_bundled_run

if TYPE_CHECKING:
    from capno.core.breaths.interfaces import BreathClassifier

_MIN_RATE_HZ = 20
_MIN_PERIOD_MS = 10
_MAX_CO2_MMHG = 300  # in hundredths, this fits 16 bits


class FoundBreath(NamedTuple):
    onset_s: float
    confirmed_s: float  # when the detector reported it
    end_s: float  # NaN, with no measurements, if the capnogram ended or had a gap first
    measures: BreathMeasurements
    is_weak: bool


def find_breaths(
    co2_mmhg: np.ndarray, rate_hz: float, model: BreathModel | None = None
) -> list[FoundBreath]:
    """Return the breaths in `co2_mmhg`, with times in seconds from its first sample.

    NaN marks a missing sample. `model` defaults to the bundled classifier. Raise `InputError` if
    `rate_hz` is under 20.
    """
    if not rate_hz >= _MIN_RATE_HZ:
        raise InputError(f"rate_hz is {rate_hz:g}, but breath detection needs 20 or more")
    period_ms = max(_MIN_PERIOD_MS, round(1000 / rate_hz))
    if period_ms * rate_hz != 1000 and len(co2_mmhg):
        time_us = np.rint(np.arange(len(co2_mmhg)) * 1e6 / rate_hz)
        co2_mmhg = np.concatenate(list(resample([(time_us, co2_mmhg)], 1000 / period_ms)))
    recorder = BreathRecorder(period_ms, model or BreathModel(_load_bundled_module()))
    recorder.process_capnogram(co2_mmhg)
    return recorder.breaths


@cache
def _load_bundled_module() -> ModuleType:
    module = ModuleType(MODEL)
    exec(load_bundled_run(BREATH_RUN_KIND).read_device_sources()[MODEL], module.__dict__)
    return module


class BreathRecorder:
    """A breath detector, and the listener that collects its breaths."""

    def __init__(self, period_ms: int, model: "BreathClassifier") -> None:
        self.breaths: list[FoundBreath] = []
        self.detector = BreathDetector(period_ms, model, self)
        self._period_ms = period_ms

    def process_capnogram(self, co2_mmhg: np.ndarray) -> None:
        """Pass one whole capnogram to the detector."""
        co2_cmmhg = np.rint(np.clip(co2_mmhg, -_MAX_CO2_MMHG, _MAX_CO2_MMHG) * 100)
        co2_cmmhg[~np.isfinite(co2_mmhg)] = INVALID_SAMPLE
        samples = array("h", co2_cmmhg.astype(np.int16).tobytes())
        # This lag puts the present at the first sample, so each reported age is a negated time.
        lag_ms = (1 - len(samples)) * self._period_ms
        self.detector.add_samples(samples, len(samples), lag_ms)

    def on_breath_start(self, onset_ago_ms: int, is_weak: bool) -> None:
        onset_s = -onset_ago_ms / 1000
        confirmed_s = -self.detector.lag_ms / 1000
        self.breaths.append(
            FoundBreath(onset_s, confirmed_s, np.nan, BreathMeasurements(), is_weak)
        )

    def on_breath_end(self, breath: Breath, onset_ago_ms: int, end_ago_ms: int) -> None:
        self.breaths[-1].measures.copy_from(breath)
        self.breaths[-1] = self.breaths[-1]._replace(end_s=-end_ago_ms / 1000)

    def on_shallow_cycle(self, trough_cmmhg: int, cycle_ms: int) -> None:
        """Ignore the cycle, which is not a breath."""
