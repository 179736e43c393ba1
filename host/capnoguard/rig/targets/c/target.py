"""Run the firmware in this process, with the compiled C library as its core."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from capno.core.timing import LOOP_PERIOD_MS
from capnoguard.rig.targets.c.compiler import load_library
from capnoguard.rig.targets.c.runtime import CompiledRuntime
from capnoguard.rig.targets.host import HostTarget
from capnoguard.rig.targets.target import FirmwareConfig

_CORE_MODEL_NAMES = ("apnea_full", "apnea_capnogram", "breath_judge")


class CTarget(HostTarget):
    """The decoders, detector, predictor, alarms and output patterns are the exported C.

    The console, buttons, screen, storage and advisors are the firmware's Python, as on `host`.
    """

    def __init__(self, config: FirmwareConfig) -> None:
        super().__init__(config)
        all_manifests = {**config.manifests, **config.faulty_manifests}
        manifests = {
            name: all_manifests[name] for name in _CORE_MODEL_NAMES if name in all_manifests
        }
        faulty_names = [name for name in manifests if name in config.faulty_manifests]
        self._has_advisors = len(config.models) > len(manifests)
        library = load_library(manifests, config.core_dir)
        self.create_runtime = partial(CompiledRuntime, library, faulty_names)

    def can_run_batch(self) -> bool:
        """Return whether a cycle without console or button input needs only the library."""
        if not self.firmware or self.has_screen or self._has_advisors or self._sensor_in:
            return False
        runtime = self._get_runtime()
        return runtime.has_compiled_decoder and runtime.events.has_time_origin

    def run_batch(self, data: bytes, offsets: np.ndarray) -> Iterator[tuple[int, bytes, bytes]]:
        """Run a cycle on each slice of `data` between two `offsets`, until the sensor must reply.

        Yield the number of cycles run so far, the sensor commands and the console output: for each
        cycle that has events, and then for the last cycle.
        """
        runtime = self._get_runtime()
        cycle_count = runtime.core.run_cycles(data, offsets)
        reported_count = 0
        for event in runtime.core.take_queued_events():
            if event.cycle != reported_count:
                if runtime.events.queued_bytes:
                    yield reported_count, b"", self._take_console_output()
                runtime.clock.advance((event.cycle - reported_count) * LOOP_PERIOD_MS)
                reported_count = event.cycle
            runtime.core.report_event(event)
        yield reported_count, b"", self._take_console_output()
        runtime.clock.advance((cycle_count - reported_count) * LOOP_PERIOD_MS)
        self.output_bits = runtime.core.monitor.output_bits
        yield cycle_count, runtime.core.take_sensor_command(), b""

    def _take_console_output(self) -> bytes:
        self._console_out = b""
        self._get_runtime().events.send_queued(self)
        return self._console_out

    def _get_runtime(self) -> CompiledRuntime:
        assert self.firmware and isinstance(self.firmware.runtime, CompiledRuntime)
        return self.firmware.runtime
