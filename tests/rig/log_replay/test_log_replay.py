"""Replay what `monitor` recorded, and compare the alarms."""

import json
from pathlib import Path

import pytest

from capnoguard.data.device_log import read_log
from capnoguard.errors import InputError
from capnoguard.protocol.events import AlarmChange
from capnoguard.rig.log_replay.comparison import compare_alarms
from capnoguard.rig.replay import replay
from capnoguard.rig.scenarios.loading import list_bundled_scenarios
from tests.live_monitor.recording import record_scenario

FROZEN = Path(__file__).parents[2] / "frozen"
QUICK_SCENARIOS = ("capnostat_apnea", "capnostat_unplugged", "model_missing", "standby")
# In these scenarios the host loses part of the waveform.
GAP_SCENARIOS = ("host_stops_reading", "usb_suspend")


def filter_events(event_type, events):
    return [event for event in events if event["event"] == event_type]


def get_caveats(events):
    return "\n".join(event["text"] for event in filter_events("caveat", events))


def get_alarm_onsets(events):
    """Return (name, priority, time_s) for each start or priority change of an alarm."""
    onsets = []
    priorities = {}
    for event in events:
        if event["event"] == "status":
            alarms = [alarm | {"t": 0} for alarm in event["alarms"]]
        else:
            alarms = filter_events("alarm", [event])
        for alarm in alarms:
            priority = alarm["priority"] if alarm.get("active", True) else None
            if priority and priority != priorities.get(alarm["name"]):
                onsets.append((alarm["name"], priority, alarm["t"]))
            priorities[alarm["name"]] = priority
    return sorted(onsets)


def read_logged_events(recording):
    return [event for _, event in read_log(recording.with_suffix(".jsonl"))]


def write_logged_events(recording, events):
    lines = [json.dumps(event) + "\n" for event in events]
    recording.with_suffix(".jsonl").write_text("".join(lines))


def assert_alarms_reproduced(recording, events):
    assert filter_events("difference", events) == []
    assert filter_events("error", events) == []
    logged_onsets = get_alarm_onsets(read_logged_events(recording))
    screen_fault_count = [name for name, _, _ in logged_onsets].count("screen_fault")
    assert get_alarm_onsets(events) == [
        (name, priority, pytest.approx(time_s, abs=0.201))
        for name, priority, time_s in logged_onsets
        if name != "screen_fault"
    ]
    assert events[-1]["alarms"] == len(logged_onsets)
    assert events[-1]["not_replayed"] == screen_fault_count


def list_scenario_parameters():
    parameters = []
    for path in list_bundled_scenarios():
        marks = [] if path.stem in QUICK_SCENARIOS else [pytest.mark.slow]
        parameters.append(pytest.param(path.stem, marks=marks))
    return parameters


@pytest.mark.parametrize("name", list_scenario_parameters())
def test_replay_reproduces_recorded_scenario(tmp_path, name):
    recordings = record_scenario(name, tmp_path / "case")
    assert recordings
    for index, recording in enumerate(recordings):
        events = list(replay(recording))
        if name in GAP_SCENARIOS and events[-1]["gaps"]:
            assert filter_events("difference", events) == []
        elif index > 0 and filter_events("difference", events):
            # A restart or a new patient started this file, and the earlier state is not in it.
            assert "mid-case" in get_caveats(events)
        else:
            assert_alarms_reproduced(recording, events)


@pytest.mark.parametrize(
    ("unplugged_s", "not_replayed_count"), [((2, 6), 0), ((5, 35), 2), ((40, 47), 1), ((46, 62), 0)]
)
def test_gap_is_reported_as_not_replayed(tmp_path, unplugged_s, not_replayed_count):
    (recording,) = record_scenario("capnostat_apnea", tmp_path / "case", unplugged_s=unplugged_s)
    events = list(replay(recording))
    caveats = get_caveats(events)
    assert f"gap at {unplugged_s[0]} s" in caveats
    assert ("apnea (high) at 44." in caveats) == (not_replayed_count > 0)
    assert events[-1]["gaps"] == 1
    assert events[-1]["not_replayed"] == not_replayed_count


def test_logged_alarm_is_never_copied_to_replay(tmp_path):
    (recording,) = record_scenario("capnostat_apnea", tmp_path / "case", unplugged_s=(2, 6))
    alarm = {"event": "alarm", "name": "rebreathing", "priority": "medium"}
    events = read_logged_events(recording)
    events += [alarm | {"t": 7, "active": True}, alarm | {"t": 8, "active": False}]
    events += [alarm | {"t": 30, "active": True}]
    write_logged_events(recording, sorted(events, key=lambda event: event["t"]))
    events = list(replay(recording))
    assert "rebreathing" not in [name for name, _, _ in get_alarm_onsets(events)]
    assert events[-1]["not_replayed"] == 1
    differences = filter_events("difference", events)
    assert [each["t"] for each in differences if each["name"] == "rebreathing"] == [30]
    assert "disconnection" in get_caveats(events)


@pytest.mark.parametrize("unplugged_s", [(17, 23), (5, 22)])
def test_truncated_log_does_not_hide_apnea_after_gap(tmp_path, unplugged_s):
    (recording,) = record_scenario("capnostat_apnea", tmp_path / "case", unplugged_s=unplugged_s)
    write_logged_events(recording, [e for e in read_logged_events(recording) if e["t"] < 24])
    alarms = filter_events("alarm", replay(recording))
    assert any(alarm["active"] and alarm["priority"] == "high" for alarm in alarms)


def test_mid_case_start_is_reported(tmp_path):
    (recording,) = record_scenario("capnostat_apnea", tmp_path / "case", 19.6)
    events = list(replay(recording))
    assert "mid-case" in get_caveats(events)
    assert all(breath["onset_s"] > 40 for breath in filter_events("breath", events))
    assert "apnea" in [difference["name"] for difference in filter_events("difference", events)]


def test_start_from_power_on_has_no_caveat(tmp_path):
    (recording,) = record_scenario("capnostat_apnea", tmp_path / "case")
    assert get_caveats(replay(recording)) == ""


@pytest.mark.parametrize("target", ["host", pytest.param("micropython", marks=pytest.mark.slow)])
def test_logged_commands_apply_and_policy_overrides(tmp_path, tool, target):
    if target == "micropython":
        tool(target)
    commands = {
        1: "set apnea_s=26 policy=gate gate_probability=0.01",
        2: "patient age_years=80 sleep_apnea=yes",
        3: "dose id=1 midazolam_mg=2 ago_s=200",
        4: "dose id=2 propofol_mg=40",
        5: "withdraw id=2",
    }
    (recording,) = record_scenario("capnostat_apnea", tmp_path / "case", commands=commands)
    events = list(replay(recording, target=target))
    assert_alarms_reproduced(recording, events)
    (logged,) = filter_events("prediction", read_logged_events(recording))
    (replayed,) = filter_events("prediction", events)
    assert replayed["model"] == "full"
    assert replayed["probability"] == logged["probability"]

    (difference,) = filter_events("difference", replay(recording, policy="fixed:22"))
    assert difference["name"] == "apnea_predicted"
    assert difference["replayed_s"] - difference["recorded_s"] == pytest.approx(7, abs=0.2)


def test_command_prints_differences_and_model_digest(tmp_path, command):
    (recording,) = record_scenario("capnostat_apnea", tmp_path / "case")
    assert "Logged alarms: 2; differences: 0" in command("replay", recording)[1]
    events = [event for event in read_logged_events(recording) if event.get("name") != "apnea"]
    filter_events("models", events)[0]["apnea_full"] = "0123456789abcdef"
    write_logged_events(recording, events)
    status, output, _ = command("replay", recording)
    assert status == 0
    assert "apnea (high): never in the log, at 44." in output
    assert "apnea_full was 0123456789abcdef" in output
    assert "differences: 2" in output


def test_compare_alarms_pairs_nearby_times():
    logged = [AlarmChange(time_s, "apnea", "high") for time_s in (10, 14, 60, 99.9)]
    replayed = [AlarmChange(time_s, "apnea", "high") for time_s in (14.2, 65, 84)]
    differences = compare_alarms(logged, replayed, end_s=100)
    pairs = [(each["recorded_s"], each["replayed_s"]) for each in differences]
    assert pairs == [(10, None), (60, 65), (None, 84)]


@pytest.mark.parametrize("version", [1, 2])
def test_frozen_log_is_applied(version):
    events = list(replay(FROZEN / f"device-log-v{version}" / "case.csv.gz"))
    assert [prediction["model"] for prediction in filter_events("prediction", events)] == ["full"]
    assert filter_events("error", events) == []
    assert len(filter_events("withdrawn", events)) == version - 1


def test_version_1_log_replays_with_selected_models():
    recording = FROZEN / "device-log-v1-alarms" / "case.csv.gz"
    probabilities = set()
    for models in ([], [FROZEN / "apnea-run-v1"]):
        events = list(replay(recording, models=models))
        assert events[-1]["alarms"] == 2
        assert "apnea" not in [each["name"] for each in filter_events("difference", events)]
        (prediction,) = filter_events("prediction", events)
        probabilities.add(prediction["probability"])
    assert len(probabilities) == 2


def test_unknown_model_fault_is_rejected(tmp_path):
    (recording,) = record_scenario("capnostat_apnea", tmp_path / "case")
    events = read_logged_events(recording)
    events[0]["model_faults"] = {"apnea": "slow"}
    write_logged_events(recording, events)
    with pytest.raises(InputError, match="model_faults has 'slow' for 'apnea'"):
        next(replay(recording))
