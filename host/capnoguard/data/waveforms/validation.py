"""Stage 4: convert the values to mmHg and ml/s, and reject what cannot be a capnogram."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from capno.core.sensors.link import MIN_VALID_CMMHG
from capnoguard.data.waveforms.channels import Co2Selection, FlowSelection
from capnoguard.data.waveforms.source import CO2_ROW, FLOW_ROW, TIME_ROW
from capnoguard.errors import InputError

MAX_CO2_MMHG = 160  # the sensors measure up to 150 mmHg or 20%
_MIN_CO2_MMHG = MIN_VALID_CMMHG / 100  # sensors and monitors mark invalid samples with less
_LOW_AMPLITUDE_MMHG = 7  # kPa or percent, misread as mmHg, stays below this
_LOOKAHEAD_BLOCKS = 2

# Exhalations are detected with hysteresis, at these fractions of the waveform's peak level.
_PEAK_PERCENTILE = 99
_HIGH_FRACTION = 0.7
_LOW_FRACTION = 0.3
_MIN_EXHALATION_S = 0.9  # cardiogenic oscillations, spikes and noise are shorter
_MAX_EXHALATION_S = 8  # a trend stays high for longer
_MIN_EXHALATION_FRACTION = 0.25  # of the time that the waveform is high
_MIN_EXHALATION_COUNT = 3
_MIN_TREND_STEP_S = 0.9  # a trend holds each value for at least a breath
_MIN_TREND_STEP_COUNT = 3


def validate_blocks(
    blocks: Iterable[np.ndarray], co2: Co2Selection, flow: FlowSelection | None
) -> Iterator[np.ndarray]:
    """Return the blocks with CO2 in mmHg, flow in ml/s, and NaN for invalid CO2.

    The first blocks are read at once, so a short file is rejected before any of it is used.
    """
    converted = (_convert_units(block, co2, flow) for block in blocks)
    validated = _check_capnogram(converted, co2)
    return chain([next(validated)], validated)


def _convert_units(block: np.ndarray, co2: Co2Selection, flow: FlowSelection | None) -> np.ndarray:
    """Scale `block` in place, and return it. Raise `InputError` if CO2 is out of range."""
    max_value = MAX_CO2_MMHG / co2.scale_to_mmhg
    is_too_high = block[CO2_ROW] > max_value
    gain = co2.gain or 1
    cause = (
        f"CO2 of {block[CO2_ROW, is_too_high.argmax()] * gain:g} is outside what sensors measure "
        f"(up to {max_value * gain:g} {co2.unit}); "
        "check the column, the unit and --gain, and leave invalid samples blank"
    )
    co2.reject_samples(block, is_too_high, cause)
    block[CO2_ROW] *= co2.scale_to_mmhg
    block[CO2_ROW, block[CO2_ROW] < _MIN_CO2_MMHG] = np.nan
    if flow:
        block[FLOW_ROW:] *= flow.scale_to_ml_s  # a slice, because a format may omit the flow
    return block


def _check_capnogram(blocks: Iterable[np.ndarray], co2: Co2Selection) -> Iterator[np.ndarray]:
    """Yield `blocks`, after a lookahead. At the end, raise any problem that no block disproved."""
    inspector = _CapnogramInspector(co2)
    buffered_blocks: deque[np.ndarray] = deque()
    for block in blocks:
        inspector.inspect_block(block)
        buffered_blocks.append(block)
        if len(buffered_blocks) > _LOOKAHEAD_BLOCKS:
            yield buffered_blocks.popleft()
    if inspector.problem and not inspector.is_confirmed:
        raise InputError(f"{co2.source_name}: {co2.label} {inspector.problem}")
    yield from buffered_blocks


class _CapnogramInspector:
    """Collects evidence on whether the selected channel is a capnogram in the selected unit."""

    def __init__(self, co2: Co2Selection) -> None:
        self._co2 = co2
        self.is_confirmed = False  # one plausible block is enough
        self.problem: str | None = None  # the first that was found

    def inspect_block(self, block: np.ndarray) -> None:
        """Update `is_confirmed` and `problem`. An inconclusive block changes neither."""
        if self.is_confirmed:
            return
        is_valid = np.isfinite(block[CO2_ROW])
        if not is_valid.any():
            return
        times_s = block[TIME_ROW, is_valid]
        co2_mmhg = block[CO2_ROW, is_valid]
        high_durations_s, total_high_s = _measure_high_intervals(times_s, co2_mmhg)
        exhalations_s = high_durations_s[high_durations_s < _MAX_EXHALATION_S]
        has_breaths = exhalations_s.sum() > _MIN_EXHALATION_FRACTION * total_high_s
        is_low = co2_mmhg.max() < _LOW_AMPLITUDE_MMHG
        could_be_trend = not self._co2.is_name_conclusive or (
            not is_low and _is_stepped(times_s, co2_mmhg)
        )

        if could_be_trend and not has_breaths:
            self._record_problem(
                "shows no breaths, so it seems to be a trend and not a waveform; "
                f"choose with --column: {self._co2.channel_list}"
            )
        elif not is_low or self._co2.is_unit_confirmed:
            self.is_confirmed = True
        elif np.count_nonzero(exhalations_s > _MIN_EXHALATION_S) >= _MIN_EXHALATION_COUNT:
            self._record_problem(
                f"has no breath above {co2_mmhg.max():.2g} mmHg, which suggests kPa or percent "
                "read as mmHg, or a fraction; correct the unit or --gain, "
                "or confirm it both in the header and with --unit"
            )

    def _record_problem(self, problem: str) -> None:
        if self.problem is None:
            self.problem = problem


def _measure_high_intervals(times_s: np.ndarray, co2_mmhg: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the duration of each interval of high CO2 that ends, and the total time spent high."""
    peak_mmhg = np.percentile(co2_mmhg, _PEAK_PERCENTILE)
    is_high = co2_mmhg > _HIGH_FRACTION * peak_mmhg
    is_decisive = is_high | (co2_mmhg < _LOW_FRACTION * peak_mmhg)
    is_edge = np.diff(is_high[is_decisive], prepend=False)
    edge_times_s = times_s[is_decisive][is_edge]  # rising and falling in turn
    return np.diff(edge_times_s)[::2], is_high.mean() * np.ptp(times_s)


def _is_stepped(times_s: np.ndarray, co2_mmhg: np.ndarray) -> bool:
    """Return whether the values change only about once per breath, or less often."""
    change_times_s = times_s[1:][np.diff(co2_mmhg) != 0]
    hold_durations_s = np.diff(change_times_s)
    if len(hold_durations_s) < _MIN_TREND_STEP_COUNT:
        return False
    return hold_durations_s.min() > _MIN_TREND_STEP_S
