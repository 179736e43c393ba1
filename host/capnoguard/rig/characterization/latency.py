"""Measure each alarm's latency from the true start of its condition."""

from dataclasses import dataclass, field, replace
from typing import Any

from capnoguard.rig.characterization.device import Device, NotMeasurable, list_event_times
from capnoguard.rig.emulators import open_emulator
from capnoguard.rig.simulator import Segment
from capnoguard.rig.targets.faults import LINE_FAULTS

INITIAL_RATES_BPM = (8, 12, 20)  # There is one trial for each.
TIMEOUT_S = 65
_ONSET_S = 30  # Each trial starts with normal breathing for this long.
_APNEA = Segment("apnea", TIMEOUT_S)
_BREATHING = Segment("breathing", TIMEOUT_S)


@dataclass(frozen=True)
class LatencyTest:
    """A condition, and the alarm that it should start or end.

    Attributes:
        alarm: The alarm's name.
        condition: A description of the condition.
        segments: The patient after the normal breathing. The last segment is the condition.
        fault: A fault that starts with the condition.
        starts_at_exhalation: Measure from the end of the last normal exhalation, and not from the
            start of the last segment.
        initial: Replacements for the parameters of the normal breathing, or None to omit it.
        active: False to measure the end of the alarm.
    """

    alarm: str
    condition: str
    segments: tuple[Segment, ...]
    fault: str = ""
    starts_at_exhalation: bool = False
    initial: dict[str, Any] | None = field(default_factory=dict)
    active: bool = True


LATENCY_TESTS = (
    LatencyTest("apnea", "Breathing stops", (_APNEA,)),
    LatencyTest("apnea", "CO2 stays high", (replace(_APNEA, kind="frozen"),)),
    LatencyTest("apnea", "CO2 washes out slowly", (replace(_APNEA, kind="washout"),)),
    LatencyTest(
        "apnea", "Breathing resumes, to the alarm's end", (_APNEA, _BREATHING), active=False
    ),
    LatencyTest("apnea_predicted", "Breathing stops", (_APNEA,)),
    LatencyTest("no_breath_yet", "No breath from power-on", (_APNEA,), initial=None),
    LatencyTest(
        "weak_breaths",
        "EtCO2 falls from 38 to 10 mmHg",
        (replace(_BREATHING, etco2_mmhg=10),),
        starts_at_exhalation=True,
    ),
    LatencyTest(
        "etco2_high", "EtCO2 rises from 38 to 70 mmHg", (replace(_BREATHING, etco2_mmhg=70),)
    ),
    LatencyTest(
        "etco2_low",
        "EtCO2 falls from 15 to 7 mmHg",
        (replace(_BREATHING, etco2_mmhg=7),),
        initial={"etco2_mmhg": 15},
    ),
    LatencyTest("rate_high", "The rate rises to 70 a minute", (replace(_BREATHING, rate_bpm=70),)),
    LatencyTest("rate_low", "The rate falls to 4 a minute", (Segment("breathing", 75, 4),)),
    LatencyTest(
        "rebreathing", "Inspired CO2 rises to 12 mmHg", (replace(_BREATHING, baseline_mmhg=12),)
    ),
    LatencyTest("sensor_fault", "The sensor is unplugged", (_BREATHING,), fault="unplug"),
    LatencyTest("sensor_fault", "The line carries noise", (_BREATHING,), fault="noise"),
    LatencyTest(
        "sensor_fault", "The sampling line is blocked", (_BREATHING,), fault="blocked_line"
    ),
)


@dataclass(frozen=True)
class Latency:
    """An alarm's latency in each trial, with None where it did not occur."""

    alarm: str
    condition: str
    trials_s: tuple[float | None, ...]


def measure_latency(device: Device, test: LatencyTest) -> list[Latency]:
    """Run `test` once for each of `INITIAL_RATES_BPM`, or once if it has no normal breathing."""
    alarm = test.alarm
    if alarm == "no_breath_yet" and not device.is_reported(alarm):
        alarm = "apnea"
    device.require_reports(alarm)
    if test.fault and test.fault not in (*LINE_FAULTS, *open_emulator(device.sensor).CONDITIONS):
        raise NotMeasurable(f"the sensor {device.sensor} does not support the fault {test.fault}")
    leads: list[list[Segment]] = [[]]
    if test.initial is not None:
        leads = [
            [Segment("breathing", _ONSET_S, rate_bpm, **test.initial)]
            for rate_bpm in INITIAL_RATES_BPM
        ]
    trials_s = tuple(_run_trial(device, test, alarm, lead) for lead in leads)
    return [Latency(alarm, test.condition, trials_s)]


def _run_trial(device: Device, test: LatencyTest, alarm: str, lead: list[Segment]) -> float | None:
    patient = [*lead, *test.segments]
    onset_s = sum(segment.duration_s for segment in patient[:-1])
    faults = [{"kind": test.fault, "at_s": onset_s}] if test.fault else []
    outcome = device.play(patient, fault=faults)
    if test.starts_at_exhalation:
        assert outcome.exhalations is not None
        onset_s = max(end_s for _, end_s in outcome.exhalations.tolist() if end_s <= onset_s)
    times_s = list_event_times(outcome, event="alarm", name=alarm, active=test.active)
    return next((round(time_s - onset_s, 2) for time_s in times_s if time_s > onset_s), None)
