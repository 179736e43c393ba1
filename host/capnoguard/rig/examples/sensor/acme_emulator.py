"""The emulator of the fictional sensor. This file runs on the host, in the test rig.

Write it from the manufacturer's specification and not from the decoder, so that each tests the
other.
"""

import math
import re

import numpy as np

from capnoguard.rig.emulators import Emulator

_NO_VALUE = 0x3FFF
_STATUS_BYTES = {"warming_up": 1, "blocked_line": 2}


class AcmeEmulator(Emulator):
    RATE_HZ = 40
    # The faults that a scenario can inject. The base class implements `invalid_samples`.
    CONDITIONS = (*_STATUS_BYTES, "invalid_samples")
    HAS_CHECKSUM = True
    # Needed only to replay a raw capture: a frame's pattern, with its counter as group 1, the
    # frame's size, and the counter's modulus.
    FRAME = re.compile(rb"\xa5([\x00-\x7f])[\x00-\x7f]{4}")
    FRAME_BYTES = 6
    COUNTER_STEPS = 128

    def power_on(self) -> None:
        super().power_on()
        self.started = False

    def obey(self, commands: bytes) -> int:
        """Handle `commands`, and return the number of bytes consumed. `self.reply` responds."""
        if b"\x53" in commands:
            self.started = True
        return len(commands)

    def pack(self, co2_mmhg: np.ndarray, numbers: np.ndarray) -> list[bytes]:
        """Return the bytes of each sample, without changing any state.

        NaN is an invalid sample. `numbers` holds the samples' sequence numbers.
        """
        if not self.started:
            return [b""] * len(numbers)
        status = _STATUS_BYTES.get(self.condition or "", 0)
        frames = []
        for value, number in zip(co2_mmhg.tolist(), numbers.tolist(), strict=True):
            raw_co2 = _NO_VALUE if math.isnan(value) else round(max(0, value) * 100)
            body = (number % 128, status, raw_co2 // 128, raw_co2 % 128)
            frames.append(bytes((0xA5, *body, sum(body) % 128)))
        return frames
