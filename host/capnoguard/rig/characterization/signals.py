"""Measure the timing of the firmware's sound bursts and lights.

The ranges are those that device manuals and other implementations attribute to IEC 60601-1-8. They
were not checked against its text, and the outputs are pins and not sound, so this is no evidence
of compliance.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from capnoguard.rig.characterization.device import Device, NotMeasurable, list_event_times
from capnoguard.rig.scenarios.runner import Outcome
from capnoguard.rig.simulator import Segment

_Pulse = tuple[float, float]  # (start_s, end_s)
_Limits = tuple[float, float]

_MAX_GAP_IN_BURST_S = 2
_LIGHT_SETTLING_S = 0.5  # A light may already be on when the alarm starts.
_UNVERIFIED = " (range unverified)"
# The scenario that raises an alarm of each priority, and nothing else that is audible.
_SCENARIOS: dict[str, dict[str, Any]] = {
    "high": {"patient": [Segment("apnea", 70)]},
    "medium": {"patient": [Segment("breathing", 70, baseline_mmhg=20, etco2_mmhg=55)]},
    "low": {
        "patient": [Segment("breathing", 70)],
        "console": [{"at_s": 3, "send": "patient age_years=6"}],
    },
}
SIGNAL_PRIORITIES = tuple(_SCENARIOS)
_LIGHT_BY_PRIORITY = {"high": "red", "medium": "yellow", "low": "cyan"}
_PULSE_COUNTS = {"high": (10, 10), "medium": (3, 3), "low": (1, 2)}
_PULSE_MS = {"high": (75, 200), "medium": (125, 250), "low": (125, 250)}
_GAP_MS = {"high": (50, 125), "medium": (125, 250)}
_BURST_INTERVAL_S = {"high": (2.5, 15), "medium": (2.5, 30), "low": (15, math.inf)}
_FLASH_HZ = {"high": (1.4, 2.8), "medium": (0.4, 0.8)}
_DUTY_PERCENT = (20, 60)
# The pulses of a high-priority burst, numbered from 1, by the kind of gap that follows them.
_DEFAULT_GAP_PULSES = (1, 2, 4, 6, 7, 9)
_GROUP_GAP_PULSES = (3, 8)
_HALF_BURST_GAP_PULSES = (5,)
_HALF_BURST_GAP_MS = (350, 1300)


@dataclass(frozen=True)
class SignalTiming:
    """The smallest and largest measurement of one quantity, or None if it never occurred."""

    priority: str
    quantity: str
    unit: str
    measured: tuple[float, float] | None
    limits: tuple[float, float]

    @property
    def is_within_limits(self) -> bool:
        if self.measured is None:
            return False
        return self.limits[0] <= self.measured[0] and self.measured[1] <= self.limits[1]


def measure_signals(device: Device, priority: str) -> list[SignalTiming]:
    """Raise an alarm of `priority`, and measure its bursts and its light."""
    if device.adapter:
        raise NotMeasurable("applies only to capnoguard's firmware")
    device.require_reports("output")
    outcome = device.play(**_SCENARIOS[priority])
    alarm_times_s = list_event_times(outcome, event="alarm", priority=priority, active=True)
    # A sensor's start-up notice comes before the scenario's alarm.
    start_s = max(alarm_times_s, default=0)
    if start_s == 0:
        raise NotMeasurable(f"the device's settings gave no {priority}-priority alarm")
    return [
        *_measure_sound(outcome, priority, start_s),
        *_measure_light(outcome, priority, start_s),
    ]


def _measure_sound(outcome: Outcome, priority: str, start_s: float) -> list[SignalTiming]:
    bursts = _group_bursts(_list_pulses(outcome, "sound", start_s))
    intervals_s = [following[0][0] - burst[-1][1] for burst, following in pairwise(bursts)]
    # The end of the run may truncate the last burst. The first may have started before the
    # alarm's event was sent.
    bursts = bursts[1:-1]
    pulses_ms = [1000 * (end_s - begin_s) for burst in bursts for begin_s, end_s in burst]
    pulse_note = _UNVERIFIED if priority == "low" else ""
    timings = [
        _summarize(priority, "Pulses in a burst", "", map(len, bursts), _PULSE_COUNTS[priority]),
        _summarize(priority, f"Pulse length{pulse_note}", "ms", pulses_ms, _PULSE_MS[priority]),
    ]
    if priority in _GAP_MS:
        gaps_ms = _list_gaps_ms(bursts, _DEFAULT_GAP_PULSES)
        timings.append(_summarize(priority, "Gap between pulses", "ms", gaps_ms, _GAP_MS[priority]))
        if priority == "high" and gaps_ms:
            timings += _measure_long_gaps(bursts, pulses_ms, gaps_ms)
    limits_s = _BURST_INTERVAL_S[priority]
    timings.append(_summarize(priority, "Silence between bursts", "s", intervals_s, limits_s))
    return timings


def _measure_long_gaps(
    bursts: list[list[_Pulse]], pulses_ms: list[float], gaps_ms: list[float]
) -> list[SignalTiming]:
    """Measure the gaps that divide a high-priority burst into groups of 3, 2, 3 and 2."""
    minimum_ms = round(2 * min(gaps_ms) + min(pulses_ms))
    maximum_ms = round(2 * max(gaps_ms) + max(pulses_ms))
    group_gaps_ms = _list_gaps_ms(bursts, _GROUP_GAP_PULSES)
    half_gaps_ms = _list_gaps_ms(bursts, _HALF_BURST_GAP_PULSES)
    group_quantity = "Gap after pulses 3 and 8: two gaps and a pulse"
    return [
        _summarize("high", group_quantity, "ms", group_gaps_ms, (minimum_ms, maximum_ms)),
        _summarize("high", "Gap after pulse 5", "ms", half_gaps_ms, _HALF_BURST_GAP_MS),
    ]


def _measure_light(outcome: Outcome, priority: str, start_s: float) -> list[SignalTiming]:
    light = _LIGHT_BY_PRIORITY[priority]
    label = f"{light.capitalize()} light"
    settled_s = start_s + _LIGHT_SETTLING_S
    if priority not in _FLASH_HZ:
        on_s = max(list_event_times(outcome, event="output", name=light, active=True), default=0)
        off_s = max(list_event_times(outcome, event="output", name=light, active=False), default=0)
        is_steady = off_s < on_s <= settled_s
        return [_summarize(priority, f"{label} on", "%", [100] if is_steady else [], (100, 100))]
    rates_hz = []
    duties_percent = []
    for (on_s, off_s), (next_on_s, _) in pairwise(_list_pulses(outcome, light, settled_s)):
        rates_hz.append(1 / (next_on_s - on_s))
        duties_percent.append(100 * (off_s - on_s) / (next_on_s - on_s))
    return [
        _summarize(priority, f"{label} flash rate", "Hz", rates_hz, _FLASH_HZ[priority]),
        _summarize(priority, f"{label} on{_UNVERIFIED}", "%", duties_percent, _DUTY_PERCENT),
    ]


def _list_pulses(outcome: Outcome, output: str, start_s: float) -> list[_Pulse]:
    """Return the complete intervals from `start_s` in which `output` was on."""
    on_times_s = list_event_times(outcome, event="output", name=output, active=True)
    off_times_s = list_event_times(outcome, event="output", name=output, active=False)
    return [pulse for pulse in zip(on_times_s, off_times_s, strict=False) if pulse[0] >= start_s]


def _group_bursts(pulses: list[_Pulse]) -> list[list[_Pulse]]:
    bursts: list[list[_Pulse]] = []
    previous_end_s = -math.inf
    for start_s, end_s in pulses:
        if start_s - previous_end_s > _MAX_GAP_IN_BURST_S:
            bursts.append([])
        bursts[-1].append((start_s, end_s))
        previous_end_s = end_s
    return bursts


def _list_gaps_ms(bursts: list[list[_Pulse]], pulse_numbers: tuple[int, ...]) -> list[float]:
    """Return the silence after each pulse whose number in its burst is in `pulse_numbers`."""
    gaps_ms = []
    for burst in bursts:
        for number, ((_, end_s), (next_start_s, _)) in enumerate(pairwise(burst), 1):
            if number in pulse_numbers:
                gaps_ms.append(1000 * (next_start_s - end_s))
    return gaps_ms


def _summarize(
    priority: str, quantity: str, unit: str, values: Iterable[float], limits: _Limits
) -> SignalTiming:
    rounded = [round(value, 2) for value in values]
    measured = (min(rounded), max(rounded)) if rounded else None
    return SignalTiming(priority, quantity, unit, measured, limits)
