"""Select what a scenario's plot shows: its breaths, alarms, faults and expected alarm windows."""

from typing import NamedTuple

import numpy as np

from capnoguard.rig.scenarios.runner import Outcome
from capnoguard.rig.scenarios.stimulus import WAVEFORM_RATE_HZ
from capnoguard.rig.spans import Span, SpanRows, Timeline, get_alarm_spans

_FAULT_COLOR = "#999999"
_EXPECTATION_COLOR = "#2a9d5c"
_RESTART_FAULTS = ("crash", "power_cycle")


class PlotContent(NamedTuple):
    end_s: float
    timeline: Timeline
    rows: SpanRows


def select_plot_content(outcome: Outcome) -> PlotContent:
    """Return the duration, the events and the rows of bars for the plot of `outcome`."""
    end_s = max(1, len(outcome.co2_mmhg) / WAVEFORM_RATE_HZ)
    rows = get_alarm_spans(_insert_restarts(outcome), end_s)
    rows |= _get_expected_windows(outcome, end_s)
    for fault in outcome.scenario.fault:
        fault_end_s = fault.at_s if fault.kind in _RESTART_FAULTS else min(end_s, fault.end_s)
        rows.setdefault(f"fault: {fault.kind}", []).append((fault.at_s, fault_end_s, _FAULT_COLOR))

    # A third-party device may report a breath or a prediction without any fields.
    peak_mmhg = float(np.nanmax(outcome.co2_mmhg, initial=0))
    timeline = []
    for time_s, event in outcome.events:
        if event["event"] == "breath":
            known_fields = {key: value for key, value in event.items() if value is not None}
            defaults = {"onset_s": event["t"], "etco2_mmhg": peak_mmhg}
            timeline.append((time_s, defaults | known_fields))
        elif event["event"] == "prediction" and "probability" in event:
            timeline.append((time_s, event))
    return PlotContent(end_s, timeline, rows)


def _insert_restarts(outcome: Outcome) -> Timeline:
    """Add a `boot` event at each restart. A device's own comes later, or not at all."""
    restarts = [
        (fault.at_s, {"event": "boot"})
        for fault in outcome.scenario.fault
        if fault.kind in _RESTART_FAULTS
    ]
    return sorted([*outcome.events, *restarts], key=lambda timed_event: timed_event[0])


def _get_expected_windows(outcome: Outcome, end_s: float) -> dict[str, list[Span]]:
    """Return the interval in which each expected alarm must start, by row label."""
    rows: dict[str, list[Span]] = {}
    for evaluation in outcome.evaluations:
        expectation = evaluation.expectation
        if not (expectation.requires_alarm and expectation.fields["active"]):
            continue
        windows_s = [
            (each.origin_s + each.limits_s[0], each.origin_s + each.limits_s[1])
            for each in evaluation.measurements
        ]
        spans = rows.setdefault(f"expected: {expectation.fields.get('name', 'alarm')}", [])
        for earliest_s, latest_s in windows_s or [expectation.between_s]:
            spans.append((min(end_s, earliest_s), min(end_s, latest_s), _EXPECTATION_COLOR))
    return rows
