"""Compare the alarms of a replay with those in the device log."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from capnoguard.protocol.events import OFF, AlarmChange, Event
from capnoguard.rig.log_replay.recorded_decoder import NOT_RECORDED, RECORDING_GAP_MS

TOLERANCE_S = 0.2
_MAX_POLICY_SHIFT_S = 15  # the most that another policy can move an alarm
_HARDWARE_ALARMS = ("screen_fault",)  # The replay has no screen.
_END_MARGIN_S = 0.3  # The log or the replay may stop just before a change that the other has.


@dataclass
class RecordingGap:
    """An interval that cannot be replayed, from the loss of the waveform to the next breath.

    Until that breath, the replay does not know the time of the patient's last one.
    """

    start_s: float
    end_s: float = math.inf

    def contains(self, time_s: float) -> bool:
        return self.start_s <= time_s <= self.end_s + TOLERANCE_S


class AlarmComparison:
    """Collects a replay's alarms and recording gaps, to compare the alarms outside the gaps."""

    def __init__(self, logged_changes: Sequence[AlarmChange]) -> None:
        self.gaps: list[RecordingGap] = []
        self._logged_changes = logged_changes
        self._replayed_changes: list[AlarmChange] = []
        self._priority_by_alarm: dict[str, str] = {}

    def add_replayed_event(self, event: Event) -> None:
        is_in_gap = bool(self.gaps) and self.gaps[-1].end_s == math.inf
        if event["event"] == "breath" and is_in_gap:
            self.gaps[-1].end_s = event["t"]
        if event["event"] != "alarm":
            return
        change = AlarmChange.from_event(event)
        reports_gap = change.priority != OFF and event.get("cause") == NOT_RECORDED.decode()
        if reports_gap and not is_in_gap:
            self.gaps.append(RecordingGap(max(0, change.time_s - RECORDING_GAP_MS / 1000)))
        if change.priority != self._priority_by_alarm.get(change.name):
            self._priority_by_alarm[change.name] = change.priority
            self._replayed_changes.append(change)

    def find_differences(self, end_s: float) -> list[Event]:
        """Return a `difference` event for each mismatch that `is_comparable`."""
        differences = compare_alarms(self._logged_changes, self._replayed_changes, end_s)
        return [each for each in differences if self.is_comparable(each["name"], each["t"])]

    def is_comparable(self, alarm_name: str, time_s: float) -> bool:
        """Return whether the replay has the inputs that decide this alarm at `time_s`."""
        is_in_gap = any(gap.contains(time_s) for gap in self.gaps)
        return not is_in_gap and alarm_name not in _HARDWARE_ALARMS


def compare_alarms(
    logged: Sequence[AlarmChange], replayed: Sequence[AlarmChange], end_s: float
) -> list[Event]:
    """Return a `difference` event for each change without a counterpart within `TOLERANCE_S`.

    An event has the alarm's `name`, its `priority` (`off` for its end), and `recorded_s` and
    `replayed_s`, of which one is None if that side has no such change nearby.
    """
    differences = []
    transitions = dict.fromkeys((change.name, change.priority) for change in (*logged, *replayed))
    for name, priority in transitions:
        logged_times_s = _select_times(logged, name, priority)
        replayed_times_s = _select_times(replayed, name, priority)
        for recorded_s, replayed_s in _find_mismatches(logged_times_s, replayed_times_s):
            time_s = min(each for each in (recorded_s, replayed_s) if each is not None)
            if time_s < end_s - _END_MARGIN_S:
                differences.append(
                    {
                        "t": time_s,
                        "event": "difference",
                        "name": name,
                        "priority": priority,
                        "recorded_s": recorded_s,
                        "replayed_s": replayed_s,
                    }
                )
    return sorted(differences, key=lambda difference: difference["t"])


def _select_times(changes: Sequence[AlarmChange], name: str, priority: str) -> list[float]:
    return [each.time_s for each in changes if each.name == name and each.priority == priority]


def _find_mismatches(
    logged_times_s: list[float], replayed_times_s: list[float]
) -> Iterator[tuple[float | None, float | None]]:
    """Remove the times that agree, and pair the others where a policy could explain the shift."""
    only_logged_s = []
    only_replayed_s = []
    for logged_s, replayed_s in _pair_times(logged_times_s, replayed_times_s, TOLERANCE_S + 1e-6):
        if logged_s is not None and replayed_s is None:
            only_logged_s.append(logged_s)
        if replayed_s is not None and logged_s is None:
            only_replayed_s.append(replayed_s)
    return _pair_times(only_logged_s, only_replayed_s, _MAX_POLICY_SHIFT_S + TOLERANCE_S)


def _pair_times(
    left_times_s: list[float], right_times_s: list[float], tolerance_s: float
) -> Iterator[tuple[float | None, float | None]]:
    """Yield pairs of times that are within `tolerance_s`, and each other time paired with None."""
    left = deque(sorted(left_times_s))
    right = deque(sorted(right_times_s))
    while left or right:
        if left and right and abs(left[0] - right[0]) <= tolerance_s:
            yield left.popleft(), right.popleft()
        elif left and (not right or left[0] < right[0]):
            yield left.popleft(), None
        else:
            yield None, right.popleft()
