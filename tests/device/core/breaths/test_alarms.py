"""The alarms that depend on the breath detector, through the whole firmware."""

import numpy as np
import pytest

from benchmarks.alarm_burden import find_alarms, measure_burden
from benchmarks.simulated_apneas import simulate_apnea
from capnoguard.breath_model.capnobase import Case
from capnoguard.data.recordings import recording_text
from capnoguard.rig.replay import replay
from capnoguard.rig.simulator import Segment, simulate
from capnoguard.rig.targets.session import ScheduledCommand


@pytest.mark.parametrize(
    "family",
    [
        "puffs from the start",
        "oscillation from the start",
        "puffs after a fade",
        "oscillation after a fade",
        "slow waves",
    ],
)
def test_artifact_raises_lasting_alarm_within_30_s(family):
    apnea = simulate_apnea(family, seed=200)
    alarms = find_alarms(apnea.co2_mmhg)
    alarms = [alarm for alarm in alarms if alarm.name in ("apnea", "no_breath_yet", "weak_breaths")]
    for time_s in np.arange(apnea.start_s + 31, len(apnea.co2_mmhg) / 100 - 1):
        assert any(alarm.start_s <= time_s <= alarm.end_s for alarm in alarms), time_s


def test_modulated_oscillation_raises_apnea_within_30_s():
    apnea = simulate_apnea("modulated oscillation", seed=200)
    (alarm,) = (alarm for alarm in find_alarms(apnea.co2_mmhg) if alarm.name == "apnea")
    assert alarm.start_s <= apnea.start_s + 30
    assert alarm.end_s == len(apnea.co2_mmhg) / 100


@pytest.mark.parametrize(("rate_bpm", "etco2_mmhg"), [(22, 10), (30, 13)])
def test_regular_diluted_breaths_raise_no_alarm(rate_bpm, etco2_mmhg):
    assert not find_alarms(simulate([Segment("breathing", 90, rate_bpm, etco2_mmhg)]).co2_mmhg)


@pytest.mark.parametrize("sensor", ["capnostat", "masimo"])
@pytest.mark.parametrize(
    ("limit_bpm", "rate_bpm", "expected"),
    [
        (90, 96, {"rate_high"}),
        (120, 126, {"rate_high"}),
        (120, 150, {"rate_high"}),
        (120, 114, set()),
    ],
)
def test_rate_limit_fires_only_above_limit(tmp_path, sensor, limit_bpm, rate_bpm, expected):
    patient = simulate([Segment("breathing", 15, 20), Segment("breathing", 40, rate_bpm)])
    path = tmp_path / "tachypnea.csv"
    path.write_text(recording_text(patient.co2_mmhg, 100))
    command = ScheduledCommand(1, f"set rate_high_bpm={limit_bpm}")
    events = replay(path, sensor=sensor, typed=[command])
    assert {event["name"] for event in events if event["event"] == "alarm"} == expected


def test_burden_counts_escalated_alarm_once():
    segments = [Segment("breathing", 20), Segment("breathing", 100, etco2_mmhg=10)]
    case = Case("simulated", simulate(segments).co2_mmhg, np.empty(0))
    burden = measure_burden([case], None)
    assert burden.alarms_per_hour == {"weak_breaths": pytest.approx(30)}
    assert burden.active_s_per_hour["weak_breaths"] == pytest.approx(72 * 30, abs=30)
