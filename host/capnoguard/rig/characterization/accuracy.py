"""Measure breath detection and the errors of rate and EtCO2, on a grid of both."""

import math
from dataclasses import dataclass

from capnoguard.protocol.events import Event
from capnoguard.rig.characterization.device import Device, list_breaths, make_breaths
from capnoguard.rig.simulator import Segment

RATES_BPM = (3, 6, 12, 20, 40, 60, 90, 120, 150)
ETCO2_LEVELS_MMHG = (5, 10, 20, 40, 70, 100)
MIN_BREATH_COUNT = 8
MIN_DURATION_S = 30
SETTLING_BREATH_COUNT = 3  # The errors exclude these first reports.
_MARGIN_S = 3  # without breaths, before the first one and after the last


@dataclass(frozen=True)
class AccuracyPoint:
    """The result at one true rate and EtCO2.

    Each error is the reported minus the true value, for the breath where its magnitude is largest.
    It is None if the device reported no value.
    """

    rate_bpm: float
    etco2_mmhg: float
    true_breath_count: int
    reported_breath_count: int
    rate_error_bpm: float | None
    etco2_error_mmhg: float | None


def measure_accuracy(device: Device, rate_bpm: float) -> list[AccuracyPoint]:
    """Return a point for each of `ETCO2_LEVELS_MMHG` at `rate_bpm`."""
    device.require_reports("breath")
    breath_count = max(MIN_BREATH_COUNT, math.ceil(MIN_DURATION_S * rate_bpm / 60))
    margin = Segment("apnea", _MARGIN_S)
    points = []
    for etco2_mmhg in ETCO2_LEVELS_MMHG:
        breathing = make_breaths(breath_count, rate_bpm, etco2_mmhg=etco2_mmhg)
        breaths = list_breaths(device.play([margin, breathing, margin]))
        settled_breaths = breaths[SETTLING_BREATH_COUNT:]
        point = AccuracyPoint(
            rate_bpm,
            etco2_mmhg,
            breath_count,
            len(breaths),
            _find_largest_error(settled_breaths, "rate_bpm", rate_bpm),
            _find_largest_error(settled_breaths, "etco2_mmhg", etco2_mmhg),
        )
        points.append(point)
    return points


def _find_largest_error(breaths: list[Event], key: str, true_value: float) -> float | None:
    errors = [breath[key] - true_value for breath in breaths if breath.get(key) is not None]
    return max(errors, key=abs, default=None)
