import numpy as np
import pytest

from capno.settings import SENSORS
from capnoguard.rig.conformance.decoder_checks import DecoderHarness


@pytest.mark.parametrize("sensor", SENSORS)
def test_cached_frames_equal_uncached_frames(sensor):
    harness = DecoderHarness(sensor)
    cached = harness.emulator
    uncached = DecoderHarness(sensor).emulator
    co2_cmmhg = np.random.default_rng(0).integers(6000, size=30 * cached.RATE_HZ)
    blocks_mmhg = np.split(co2_cmmhg / 100, [7, 8, 333])
    samples_by_cycle = co2_cmmhg.reshape(-1, harness.samples_per_cycle).tolist()
    conditions = (None, *cached.CONDITIONS[:2])
    for cycle, samples in enumerate(cached.split_into_cycles(blocks_mmhg)):
        for emulator in (cached, uncached):
            emulator.condition = conditions[cycle // 37 % len(conditions)]
            if cycle == 400:
                emulator.power_on()
            if cycle == 450:
                emulator.receive(b"".join(harness.commands))
        assert cached.send(samples) == uncached.send(samples_by_cycle[cycle])
