"""Checks of a decoder inside the complete firmware. Each raises CheckFailed."""

from functools import partial
from typing import Any

from capnoguard.batch import run_batch
from capnoguard.board.user_code import translate_user_errors
from capnoguard.errors import CheckFailed
from capnoguard.protocol.event_fields import ALARMS
from capnoguard.rig.conformance.invariant import check_invariant
from capnoguard.rig.emulators import open_emulator
from capnoguard.rig.scenarios.loading import make_scenario
from capnoguard.rig.scenarios.runner import Outcome, run_scenario

_CASES_PER_BATCH = 50
_NOTICE_CONDITIONS = ("warming_up", "zeroing")
_ALLOWED_ALARMS = [name for name in ALARMS if name != "restart"]
_EXPECT_NO_BREATH = {"event": "breath", "count": 0}
_MAX_FAULT_LATENCY_S = 3
_INIT_TIMEOUT_S = 10
_FAULT_STARTS_S = (2.0, 2.25, 2.5, 2.75, 2.95)  # across the decoder's one-second window
_FAULT_DURATION_S = 5
_RECOVERY_TIMEOUT_S = 6
_LINE_FAULTS = ("unplug", "corrupt", "drop", "repeat", "noise", "sensor_restart")
_FAULT_FREE_S = 16  # at the start of the comparison between targets
_FAULT_INTERVAL_S = 4


def check_random_bytes(sensor: str) -> None:
    start_s = 0.3
    expect_fault = {"name": "sensor_fault", "between_s": [0, start_s + _MAX_FAULT_LATENCY_S]}
    faults = [{"kind": "noise", "at_s": start_s}]
    _run_breathing_scenario(sensor, 600, faults, [expect_fault, _EXPECT_NO_BREATH])


def check_fault_latency(sensor: str) -> None:
    emulator = open_emulator(sensor)
    for kind in ("unplug", "silence", "drop", *emulator.CONDITIONS):
        if kind in emulator.START_UP_CONDITIONS:
            _check_start_up_fault(sensor, kind)
        else:
            for start_s in _FAULT_STARTS_S:
                _check_transient_fault(sensor, kind, start_s)


def check_random_cases(sensor: str, case_count: int) -> None:
    """Check the safety invariant on the seeds from 0 to `case_count` - 1."""
    batches = [
        range(first_seed, min(first_seed + _CASES_PER_BATCH, case_count))
        for first_seed in range(0, case_count, _CASES_PER_BATCH)
    ]
    alarm_due_s = 0.0
    for _, result in run_batch(partial(_check_seeds, sensor), batches):
        if isinstance(result, Exception):
            raise result
        alarm_due_s += result
    if alarm_due_s == 0:
        raise CheckFailed(f"no alarm was due in any of the {case_count} cases; increase cases")


def check_on_micropython(sensor: str, target: str) -> None:
    """Run every fault with the heap locked on `target`, and compare its breaths with CPython's."""
    expected_etco2_mmhg = _measure_fault_free_breaths(sensor, "host")
    actual_etco2_mmhg = _measure_fault_free_breaths(sensor, target)
    if expected_etco2_mmhg and not actual_etco2_mmhg:
        raise CheckFailed(
            f"no breath was detected on {target}; a decoder that allocates crashes, "
            "and `--target micropython` shows the line"
        )
    if not expected_etco2_mmhg or expected_etco2_mmhg != actual_etco2_mmhg:
        raise CheckFailed(
            f"the first breaths have an EtCO2 of {expected_etco2_mmhg} mmHg on the host, "
            f"and of {actual_etco2_mmhg} mmHg on {target}"
        )


def _check_start_up_fault(sensor: str, kind: str) -> None:
    deadline_s = _INIT_TIMEOUT_S + _MAX_FAULT_LATENCY_S
    expectations = [{"name": "sensor_fault", "between_s": [0, deadline_s]}, _EXPECT_NO_BREATH]
    _run_breathing_scenario(sensor, deadline_s + 2, [{"kind": kind, "at_s": 0}], expectations)


def _check_transient_fault(sensor: str, kind: str, start_s: float) -> None:
    alarm = "sensor_notice" if kind in _NOTICE_CONDITIONS else "sensor_fault"
    fault = {"kind": kind, "at_s": start_s, "duration_s": _FAULT_DURATION_S}
    expect_alarm = {"name": alarm, "between_s": [start_s, start_s + _MAX_FAULT_LATENCY_S]}
    duration_s = round(max(_FAULT_STARTS_S)) + _FAULT_DURATION_S + _RECOVERY_TIMEOUT_S
    outcome = _run_breathing_scenario(sensor, duration_s, [fault], [expect_alarm])
    is_active = {}
    for _, event in outcome.events:
        if event["event"] == "alarm":
            is_active[event["name"]] = event["active"]
    if is_active.get("sensor_fault") or is_active.get("sensor_notice"):
        raise CheckFailed(
            f"the alarm for {kind} is still active {_RECOVERY_TIMEOUT_S} s after the fault ended"
        )


def _check_seeds(sensor: str, seeds: range) -> float:
    """Return the total time for which an alarm was due, in seconds."""
    alarm_due_s = 0.0
    for seed in seeds:
        # A traceback does not survive the return from a worker process, so locate errors here.
        with translate_user_errors():
            result = check_invariant(seed, sensor)
        if result.violation:
            raise CheckFailed(result.violation)
        alarm_due_s += result.alarm_due_s
    return alarm_due_s


def _measure_fault_free_breaths(sensor: str, target: str) -> list[float]:
    """Play a patient, and then each fault in turn. Return the EtCO2 of the breaths before them."""
    faults = []
    start_s = _FAULT_FREE_S
    for kind in (*_LINE_FAULTS, *open_emulator(sensor).CONDITIONS):
        faults.append({"kind": kind, "at_s": start_s, "duration_s": 2, "share": 0.05})
        start_s += _FAULT_INTERVAL_S
    outcome = _run_breathing_scenario(sensor, start_s + _FAULT_INTERVAL_S, faults, [], target)
    return [
        event["etco2_mmhg"]
        for time_s, event in outcome.events
        if event["event"] == "breath" and time_s < _FAULT_FREE_S
    ]


def _run_breathing_scenario(
    sensor: str,
    duration_s: float,
    faults: list[dict[str, Any]],
    expectations: list[Any],
    target: str = "host",
) -> Outcome:
    """Play normal breathing with `faults`. Raise CheckFailed if an expectation is not met."""
    document = {
        "patient": [{"kind": "breathing", "duration_s": duration_s}],
        "fault": faults,
        "expect": expectations,
        "allow": _ALLOWED_ALARMS,
    }
    outcome = run_scenario(make_scenario(document, sensor=sensor), target)
    if outcome.failures:
        message = outcome.failures[0]
        if len(faults) == 1:
            message = f"with {faults[0]['kind']} from {faults[0]['at_s']:g} s, {message}"
        raise CheckFailed(message)
    return outcome
