"""Find the smallest breath that a device detects, and the largest oscillation that it ignores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from capnoguard.rig.characterization.device import (
    Device,
    NotMeasurable,
    list_breaths,
    list_event_times,
    make_breaths,
)
from capnoguard.rig.simulator import Segment

BREATH_AMPLITUDES_MMHG = (30, 20, 15, 12, 10, 8, 7, 6, 5, 4, 3, 2, 1)
RIPPLE_AMPLITUDES_MMHG = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30)
HEART_RATES_BPM = (50, 72, 120)
SMALL_BREATH_COUNT = 14  # at 12 a minute, which outlasts an apnea timeout of 60 s
MAX_MISSED_BREATH_COUNT = 1
MAX_RIPPLE_DELAY_S = 1
_NORMAL_BREATHING = Segment("breathing", 20)
_FINAL_APNEA = Segment("apnea", 3)
_MAX_APNEA_TIMEOUT_S = 65
_ALARM_HOLD_S = 10  # The alarm must stay active for this long.


@dataclass(frozen=True)
class Threshold:
    """The result of a sweep towards ever harder amplitudes, which stops at the first failure.

    Attributes:
        condition: What is constant in the sweep.
        passed_mmhg: The last amplitude that passed, or None if the first one failed.
        failed_mmhg: The amplitude that failed, or None if all passed.
        failure: What the device did at `failed_mmhg`.
    """

    condition: str
    passed_mmhg: float | None
    failed_mmhg: float | None
    failure: str


def find_smallest_breath(device: Device, follows_normal_breaths: bool) -> list[Threshold]:
    """Reduce the amplitude until breaths are missed, or the device alarms for an apnea."""
    if not device.is_reported("breath"):
        device.require_reports("apnea")
    lead = [_NORMAL_BREATHING] if follows_normal_breaths else []
    start_s = sum(segment.duration_s for segment in lead)

    def describe_failure(amplitude_mmhg: float) -> str:
        breathing = make_breaths(SMALL_BREATH_COUNT, etco2_mmhg=amplitude_mmhg)
        outcome = device.play([*lead, breathing, _FINAL_APNEA])
        problems = []
        count = len(list_breaths(outcome, start_s))
        if device.is_reported("breath") and count < SMALL_BREATH_COUNT - MAX_MISSED_BREATH_COUNT:
            problems.append(f"{count} of {SMALL_BREATH_COUNT} breaths reported")
        for name in ("apnea", "no_breath_yet"):
            if list_event_times(outcome, event="alarm", name=name, active=True):
                problems.append(f"{name} alarm")
        return ", ".join(problems)

    condition = "From power-on"
    if follows_normal_breaths:
        condition = f"After breaths of {_NORMAL_BREATHING.etco2_mmhg:g} mmHg"
    return [_sweep_amplitudes(condition, BREATH_AMPLITUDES_MMHG, describe_failure)]


def find_tolerated_ripple(device: Device, heart_bpm: float) -> list[Threshold]:
    """Increase a cardiogenic oscillation in an apnea until it delays or ends the alarm."""
    device.require_reports("apnea")
    start_s = _NORMAL_BREATHING.duration_s
    reference = device.play([_NORMAL_BREATHING, Segment("apnea", _MAX_APNEA_TIMEOUT_S)])
    reference_times_s = list_event_times(reference, event="alarm", name="apnea", active=True)
    if not reference_times_s or reference_times_s[0] <= start_s:
        raise NotMeasurable("the device's apnea alarm is absent or false without any oscillation")
    deadline_s = reference_times_s[0] + MAX_RIPPLE_DELAY_S
    duration_s = deadline_s + _ALARM_HOLD_S - start_s

    def describe_failure(amplitude_mmhg: float) -> str:
        apnea = Segment("apnea", duration_s, ripple_mmhg=amplitude_mmhg, heart_bpm=heart_bpm)
        outcome = device.play([_NORMAL_BREATHING, apnea])
        times_s = list_event_times(outcome, event="alarm", name="apnea", active=True)
        if not times_s:
            other_alarms = [
                f"{event['name']} after {time_s - start_s:.0f} s"
                for time_s, event in outcome.events
                if event["event"] == "alarm" and event["active"] and time_s > start_s
            ]
            return "no apnea alarm" + (f", but {other_alarms[0]}" if other_alarms else "")
        if times_s[0] > deadline_s:
            return f"apnea alarm {times_s[0] - reference_times_s[0]:.1f} s late"
        if list_event_times(outcome, event="alarm", name="apnea", active=False):
            return "apnea alarm ended"
        return ""

    condition = f"Heart rate {heart_bpm:g} a minute"
    return [_sweep_amplitudes(condition, RIPPLE_AMPLITUDES_MMHG, describe_failure)]


def _sweep_amplitudes(
    condition: str, amplitudes_mmhg: Sequence[float], describe_failure: Callable[[float], str]
) -> Threshold:
    """Try each amplitude in order. `describe_failure` returns "" for one that passes."""
    passed_mmhg = None
    for amplitude_mmhg in amplitudes_mmhg:
        failure = describe_failure(amplitude_mmhg)
        if failure:
            return Threshold(condition, passed_mmhg, amplitude_mmhg, failure)
        passed_mmhg = amplitude_mmhg
    return Threshold(condition, passed_mmhg, None, "")
