"""A simulated patient whose breathing can be changed while it plays."""

from collections.abc import Iterator

import numpy as np

from capno.core.timing import LOOP_PERIOD_MS
from capnoguard.rig.simulator import Segment, simulate
from capnoguard.virtual_board.controls import PatientControl

_BACKGROUND_DURATION_S = 120  # the ripple and the noise repeat with this period
_NOISE_MMHG = 0.1


class LivePatient:
    """Generates a capnogram at `rate_hz`, one breath at a time.

    Attributes:
        settings: A change of the ripple applies at once. Other changes apply from the next
            breath, because an exhalation in progress is completed.
    """

    def __init__(self, rate_hz: int) -> None:
        self.settings = PatientControl()
        self._rate_hz = rate_hz
        ripple = Segment("apnea", _BACKGROUND_DURATION_S, ripple_mmhg=1, noise_mmhg=0)
        self._unit_ripple = simulate([ripple], rate_hz=rate_hz).co2_mmhg
        self._noise_mmhg = np.random.default_rng(0).normal(0, _NOISE_MMHG, len(self._unit_ripple))

    def generate_blocks(self) -> Iterator[np.ndarray]:
        """Yield each loop cycle's samples in mmHg, indefinitely."""
        sample_count = self._rate_hz * LOOP_PERIOD_MS // 1000
        breaths = self._generate_breath_samples()
        indices = np.arange(sample_count)
        while True:
            co2_mmhg = np.fromiter(breaths, float, sample_count)
            co2_mmhg += self.settings.ripple_mmhg * self._unit_ripple[indices]
            co2_mmhg += self._noise_mmhg[indices]
            yield co2_mmhg.clip(0)
            indices = (indices + sample_count) % len(self._unit_ripple)

    def _generate_breath_samples(self) -> Iterator[float]:
        """Yield each exhalation, and then zero until the current settings make another due."""
        while True:
            while not self.settings.breathing:
                yield 0.0
            exhalation_mmhg = self._simulate_exhalation()
            yield from exhalation_mmhg
            elapsed_samples = len(exhalation_mmhg)
            while elapsed_samples < 60 * self._rate_hz / self.settings.rate_bpm:
                elapsed_samples += 1
                yield 0.0

    def _simulate_exhalation(self) -> np.ndarray:
        """Return one breath in mmHg, from its upstroke to the end of its downstroke."""
        settings = self.settings
        period_s = 60 / settings.rate_bpm
        breath = Segment(
            "breathing", period_s, settings.rate_bpm, settings.etco2_mmhg, noise_mmhg=0
        )
        co2_mmhg = np.trim_zeros(simulate([breath], rate_hz=self._rate_hz).co2_mmhg, "b")
        return co2_mmhg * (1 - settings.dilution_percent / 100)
