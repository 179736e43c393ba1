"""Evaluate a scenario's expectations against the events of a run, and measure their timing."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from capnoguard.protocol.events import Event
from capnoguard.rig.scenarios.conditions import LAST_EXHALATION, Condition, GroundTruth
from capnoguard.rig.scenarios.expectation import Expectation

TimedEvent = tuple[float, Event]  # The time is on the rig's clock, in seconds.
_TIME_DECIMALS = 6  # Rounding keeps a floating-point error from crossing a limit.


@dataclass(frozen=True)
class Measurement:
    """The time of one expected event, relative to `origin_s`.

    Attributes:
        origin: What happened at `origin_s`. If it is "", `origin_s` is 0 and the value is a time
            on the rig's clock, and not a latency.
        origin_s: The true start of the condition, on the rig's clock.
        limits_s: The minimum and maximum value.
        value_s: The measured value, or None if the event did not occur.
    """

    origin: str
    origin_s: float
    limits_s: tuple[float, float]
    value_s: float | None

    @property
    def margin_s(self) -> float | None:
        """The distance to the nearer limit, negative outside them. A minimum of 0 is no limit."""
        if self.value_s is None:
            return None
        minimum_s, maximum_s = self.limits_s
        margin_s = maximum_s - self.value_s
        if minimum_s > 0:
            margin_s = min(margin_s, self.value_s - minimum_s)
        return round(margin_s, _TIME_DECIMALS)

    @property
    def is_within_limits(self) -> bool:
        return self.margin_s is not None and self.margin_s >= 0


@dataclass
class Evaluation:
    """The result of one expectation.

    Attributes:
        expectation: The expectation, with any tolerances of an adapter.
        match_count: The number of events that satisfy it.
        measurements: With `latency_s`, one for each condition. With only `between_s`, one for the
            first event in that window, or else for the nearest one outside it.
        event_indices: The indices of the events that it accounts for.
        failure: Why it is not met, or "".
    """

    expectation: Expectation
    match_count: int = 0
    measurements: list[Measurement] = field(default_factory=list)
    event_indices: set[int] = field(default_factory=set)
    failure: str = ""


def evaluate_expectations(
    expectations: Sequence[Expectation],
    events: Sequence[TimedEvent],
    truth: GroundTruth,
    end_s: float,
) -> list[Evaluation]:
    """Evaluate each expectation for a run that lasted until `end_s`."""
    indices_by_kind = defaultdict(list)
    for index, (_, event) in enumerate(events):
        indices_by_kind[event["event"]].append(index)
    evaluations = []
    for expectation in expectations:
        times_by_index = {
            index: events[index][0]
            for index in indices_by_kind[expectation.event]
            if expectation.matches_fields(events[index][1])
        }
        conditions = truth.find_conditions(expectation)
        if expectation.latency_s:
            evaluation = _evaluate_latency(expectation, times_by_index, conditions, end_s)
        else:
            evaluation = _evaluate_window(expectation, times_by_index, conditions)
        evaluation.failure = _describe_failure(evaluation, end_s)
        evaluations.append(evaluation)
    return evaluations


def _evaluate_latency(
    expectation: Expectation,
    times_by_index: dict[int, float],
    conditions: Sequence[Condition],
    end_s: float,
) -> Evaluation:
    """Attribute each event to the latest condition before it, and measure each one's first."""
    assert expectation.latency_s
    evaluation = Evaluation(expectation)
    first_by_condition: dict[Condition, Measurement] = {}
    for index, time_s in times_by_index.items():
        condition = _find_latest_condition(conditions, time_s)
        if condition is None or not expectation.is_in_window(time_s):
            continue
        latency_s = round(time_s - condition.start_s, _TIME_DECIMALS)
        measurement = Measurement(
            condition.origin, condition.start_s, expectation.latency_s, latency_s
        )
        evaluation.match_count += measurement.is_within_limits
        if measurement.is_within_limits or condition not in first_by_condition:
            evaluation.event_indices.add(index)
        first_by_condition.setdefault(condition, measurement)

    for condition in conditions:
        missed = Measurement(condition.origin, condition.start_s, expectation.latency_s, None)
        if condition in first_by_condition:
            evaluation.measurements.append(first_by_condition[condition])
        elif _is_apnea_alarm_due(expectation, condition, end_s):
            evaluation.measurements.append(missed)
    if not evaluation.measurements:
        first = conditions[0]
        missed = Measurement(first.origin, first.start_s, expectation.latency_s, None)
        evaluation.measurements.append(missed)
    return evaluation


def _is_apnea_alarm_due(expectation: Expectation, condition: Condition, end_s: float) -> bool:
    """Return whether `condition` is an apnea that outlasts the maximum latency of `apnea`.

    An alarm for one apnea must not satisfy the expectation while another apnea is missed.
    """
    assert expectation.latency_s
    is_apnea_alarm = expectation.event == "alarm" and expectation.fields.get("name") == "apnea"
    if not is_apnea_alarm or "cause" in expectation.fields or condition.origin != LAST_EXHALATION:
        return False
    deadline_s = condition.start_s + expectation.latency_s[1]
    return deadline_s <= min(condition.end_s, end_s) and expectation.is_in_window(deadline_s)


def _evaluate_window(
    expectation: Expectation, times_by_index: dict[int, float], conditions: Sequence[Condition]
) -> Evaluation:
    """Count the events in `between_s`. For an alarm, express the window as a latency."""
    indices = {
        index for index, time_s in times_by_index.items() if expectation.is_in_window(time_s)
    }
    evaluation = Evaluation(expectation, len(indices), event_indices=indices)
    earliest_s, latest_s = expectation.between_s
    if latest_s == math.inf or expectation.count == 0:
        return evaluation

    def get_distance_s(time_s: float) -> float:
        return max(earliest_s - time_s, time_s - latest_s, 0)

    time_s = min(times_by_index.values(), key=get_distance_s, default=None)
    condition = None
    if expectation.event == "alarm":
        condition = _find_latest_condition(conditions, latest_s if time_s is None else time_s)
    if condition is None or condition.start_s > latest_s:
        condition = Condition(0, math.inf, "")
    minimum_s = max(0, round(earliest_s - condition.start_s, _TIME_DECIMALS))
    maximum_s = round(latest_s - condition.start_s, _TIME_DECIMALS)
    value_s = None if time_s is None else round(time_s - condition.start_s, _TIME_DECIMALS)
    evaluation.measurements.append(
        Measurement(condition.origin, condition.start_s, (minimum_s, maximum_s), value_s)
    )
    return evaluation


def _find_latest_condition(conditions: Sequence[Condition], time_s: float) -> Condition | None:
    """Return the last of the sorted `conditions` that starts at or before `time_s`."""
    count = bisect_right(conditions, time_s, key=lambda condition: condition.start_s)
    return conditions[count - 1] if count else None


def _describe_failure(evaluation: Evaluation, end_s: float) -> str:
    """Return why the expectation is not met, or "" if it is."""
    expectation = evaluation.expectation
    if expectation.between_s[0] > end_s:
        return f"the run ended at {end_s:g} s, before the window of {expectation}"
    violations = [
        _describe_measurement(measurement)
        for measurement in evaluation.measurements
        if not measurement.is_within_limits and (expectation.latency_s or measurement.value_s)
    ]
    if expectation.count is None:
        is_count_met = evaluation.match_count > 0
        expected_count = "at least 1"
    else:
        is_count_met = evaluation.match_count == expectation.count
        expected_count = str(expectation.count)
    if not is_count_met:
        summary = f"expected {expected_count} of {expectation}, but saw {evaluation.match_count}"
        return "; ".join([summary, *violations])
    if violations:
        return f"expected {expectation}, but " + "; ".join(violations)
    return ""


def _describe_measurement(measurement: Measurement) -> str:
    if not measurement.origin:
        return f"the nearest was at {measurement.value_s:.2f} s"
    origin = f"{measurement.origin} at {measurement.origin_s:g} s"
    if measurement.value_s is None:
        return f"none followed {origin}"
    return f"the latency was {measurement.value_s:.2f} s from {origin}"
