"""The waveform that a scenario plays, kept for its plot and its ground truth."""

from collections.abc import Iterator

import numpy as np

from capno.core.timing import LOOP_PERIOD_MS
from capnoguard.rig.emulators import CycleSamples, Emulator
from capnoguard.rig.scenarios.loading import Scenario
from capnoguard.rig.simulator import simulate

WAVEFORM_RATE_HZ = 1000 // LOOP_PERIOD_MS


class Stimulus:
    """A scenario's samples for one run.

    Attributes:
        cycles: The samples of each loop cycle. Iterate over them once.
        exhalations: One row of (onset_s, end_s) for each true exhalation, or None for a recording.
    """

    def __init__(self, scenario: Scenario, emulator: Emulator) -> None:
        self._stride = emulator.RATE_HZ // WAVEFORM_RATE_HZ
        self._blocks: list[np.ndarray] = []
        self.exhalations: np.ndarray | None = None
        if scenario.patient:
            co2_mmhg, self.exhalations = simulate(scenario.patient, scenario.seed, emulator.RATE_HZ)
            self._keep_block(co2_mmhg)
            self.cycles = emulator.split_into_cycles([co2_mmhg])
        else:
            self.cycles = self._keep_blocks(scenario.generate_cycles(emulator))

    def get_waveform(self, end_s: float) -> np.ndarray:
        """Return the CO2 in mmHg at `WAVEFORM_RATE_HZ` until `end_s`. For a capture it is NaN."""
        sample_count = round(end_s * WAVEFORM_RATE_HZ)
        if not self._blocks:
            return np.full(sample_count, np.nan, np.float32)
        return np.concatenate(self._blocks)[:sample_count]

    def _keep_block(self, co2_mmhg: np.ndarray) -> None:
        self._blocks.append(co2_mmhg[:: self._stride].astype(np.float32))

    def _keep_blocks(self, cycles: Iterator[CycleSamples]) -> Iterator[CycleSamples]:
        for samples in cycles:
            if isinstance(samples, tuple):
                block, offset = samples
                if offset == 0:
                    self._keep_block(block)
            yield samples
