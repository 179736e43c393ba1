"""`latency_s`, measured on a device whose alarm times the test chooses."""

import re

import pytest

from capnoguard.errors import InputError
from capnoguard.rig.adapter import Adapter
from capnoguard.rig.scenarios.loading import make_scenario
from capnoguard.rig.scenarios.runner import run_scenario
from capnoguard.rig.simulator import Segment

# The last exhalations end at 10 s and at 60 s. Breathing resumes at 50 s.
TWO_APNEAS = [Segment("breathing", 10), Segment("apnea", 40)] * 2
BREATHING = [Segment("breathing", 60)]


def run_with_alarms(name, intervals_s, expectation, patient=TWO_APNEAS, **keys):
    """Run a device on which the alarm `name` is active during each (start, end) interval."""

    class ScriptedAdapter(Adapter):
        SENSOR = "masimo"
        REPORTS = (name,)
        cycle_count = 0

        def simulate(self, from_sensor):
            self.cycle_count += 1
            return b"", ""

        def poll(self):
            time_s = self.cycle_count / 20
            self.alarm(name, any(start_s <= time_s < end_s for start_s, end_s in intervals_s))

    keys |= {"patient": patient, "expect": [{"name": name} | expectation]}
    return run_scenario(make_scenario(keys), adapter=ScriptedAdapter)


def list_measurements(outcome):
    (evaluation,) = outcome.evaluations
    return [(each.origin_s, each.value_s, each.margin_s) for each in evaluation.measurements]


def test_each_apnea_is_measured():
    intervals_s = [(39.75, 50), (90, 100)]
    outcome = run_with_alarms("apnea", intervals_s, {"latency_s": [29, 30], "count": 2})
    assert outcome.failures == []
    assert list_measurements(outcome) == [(10, 29.75, 0.25), (60, 30, 0)]


@pytest.mark.parametrize(
    ("intervals_s", "failure"),
    [
        ([(40, 50), (90.05, 100)], "latency was 30.05 s from the end of the last .* at 60 s"),
        ([(40, 50)], "none followed the end of the last exhalation at 60 s"),
        ([(30, 50), (90, 100)], "latency was 20.00 s"),
        ([(57, 58), (90, 100)], "latency was 47.00 s"),  # after breathing has resumed
        ([(7, 8), (40, 50), (90, 100)], "unexpected high alarm apnea at 7.00 s"),
        ([(40, 42), (45, 50), (90, 100)], "unexpected high alarm apnea at 45.00 s"),
    ],
)
def test_one_timely_alarm_does_not_excuse_another(intervals_s, failure):
    (message,) = run_with_alarms("apnea", intervals_s, {"latency_s": [25, 30]}).failures
    assert re.search(failure, message)


def test_window_selects_apnea():
    expectation = {"latency_s": [0, 30], "between_s": [0, 50]}
    assert run_with_alarms("apnea", [(40, 50)], expectation).failures == []


def test_missed_window_is_reported_as_latency():
    outcome = run_with_alarms("apnea", [(41, 50)], {"between_s": [39, 40]})
    assert list_measurements(outcome) == [(10, 31, -1)]
    assert "latency was 31.00 s" in outcome.failures[0]


@pytest.mark.parametrize(
    ("name", "expectation", "keys", "origin_s"),
    [
        ("apnea", {"active": False}, {"patient": TWO_APNEAS[:3]}, 50),
        ("sensor_fault", {}, {"fault": [{"kind": "unplug", "at_s": 22}]}, 22),
        ("apnea", {}, {"patient": BREATHING, "fault": [{"kind": "noise", "at_s": 12}]}, 12),
        ("no_breath_yet", {}, {"patient": [Segment("apnea", 60)]}, 0),
        ("rate_high", {"from_s": 17}, {}, 17),
        # The last normal exhalation lasts from 5 to 8 s.
        (
            "weak_breaths",
            {},
            {"patient": [Segment("breathing", 10), *[Segment("breathing", 25, etco2_mmhg=9)] * 2]},
            8,
        ),
    ],
)
def test_latency_origin(name, expectation, keys, origin_s):
    expectation = expectation | {"latency_s": [0, 60]}
    outcome = run_with_alarms(name, [(40, 52)], expectation, allow=[name], **keys)
    event_s = 40 if expectation.get("active", True) else 52
    assert list_measurements(outcome)[0][:2] == pytest.approx((origin_s, event_s - origin_s))


@pytest.mark.parametrize(
    ("name", "expectation", "cause"),
    [
        ("rate_high", {"latency_s": [0, 9]}, "expect 1: latency_s needs .* from_s"),
        ("sensor_fault", {"latency_s": [0, 9]}, "expect 1: latency_s needs .* from_s"),
        ("apnea", {"latency_s": [9, 0]}, r"latency_s=\[9, 0\]"),
        ("apnea", {"latency_s": [0, float("nan")]}, r"latency_s=\[0, nan\]"),
        ("apnea", {"latency_s": 30}, "latency_s: Expected `array"),
        ("apnea", {"latency_s": [0, 9], "count": 0}, "count=0"),
        ("apnea", {"from_s": 3}, "from_s=3 needs latency_s"),
        ("apnea", {"latency_s": [0, 9], "from_s": -1}, "from_s=-1"),
    ],
)
def test_invalid_latency_reports_cause(name, expectation, cause):
    with pytest.raises(InputError, match=cause):
        run_with_alarms(name, [], expectation)
