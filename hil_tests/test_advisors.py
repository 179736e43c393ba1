"""Compare each advisor's events with `predict`, and between CPython and MicroPython."""

import csv
import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import capnoguard
from capno.advisors.blood_gas import VITAL_FIELDS
from capno.advisors.paco2 import BREATH_MEASURES, Paco2Advisor, get_measure
from capnoguard.data.tables.writer import format_csv
from capnoguard.files import write_output
from capnoguard.models.blood_gas import export as blood_gas_export
from capnoguard.models.blood_gas.dataset import SIGNAL_FIELDS, TARGETS, read_gases
from capnoguard.models.blood_gas.estimators import PairwiseModel
from capnoguard.models.blood_gas.fitting import find_candidate_predictors, fit_pairwise_model
from capnoguard.models.driver import build_run_files
from capnoguard.models.hypoxemia import export as hypoxemia_export
from capnoguard.models.hypoxemia.cohort import generate_cohort
from capnoguard.models.hypoxemia.dataset import Procedures
from capnoguard.models.hypoxemia.fitting import fit_ensemble
from capnoguard.models.hypoxemia.predictors import extract_predictors
from capnoguard.models.paco2 import export as paco2_export
from capnoguard.models.paco2.formula import Formula
from capnoguard.models.paco2.measures import MEASURES
from capnoguard.rig.scenarios.loading import Scenario, load_scenario
from capnoguard.rig.scenarios.runner import run_scenario
from capnoguard.rig.simulator import Segment
from capnoguard.rig.targets.flags import LOCK_HEAP
from capnoguard.rig.targets.session import ScheduledCommand
from capnoguard.runs import ADVISOR_KINDS, load_bundled_run, load_run

GAS_WITH_VITALS = (
    "gas ph=7.35 pco2_mmhg=42 spo2_percent=96 fio2_percent=40 mean_airway_cmh2o=12 peep_cmh2o=7 "
    "peak_cmh2o=20 tidal_ml_kg=7 heart_rate_bpm=120"
)
FIRST_GAS_S = 20
GAS_PERIOD_S = 1.5
PATIENT_PERIOD_S = 2.5
ESTIMATE_TOLERANCES = {"estimated_ph": 0.001, "estimated_pco2_mmhg": 0.1}
BOUND_TOLERANCES = {"ph_low": 0.002, "ph_high": 0.002, "pco2_low_mmhg": 0.2, "pco2_high_mmhg": 0.2}

with_both_sources = pytest.mark.parametrize("source", ["published", "trained"])


def write_run(directory, kind, models, details):
    files = build_run_files(kind, models, {"simulated": True}, details)
    write_output(directory, f"{kind} run", files, simulated=True)
    return load_run(directory)


def write_paco2_run(directory, genes):
    formula = Formula(terms=((0.7, ("petco2_mmhg",)), (0.5, tuple(genes.split()))), constant=9.0)
    ranges = {name: (0.1, 3) if name.endswith("_s") else (10, 70) for name in formula.measure_names}
    model = paco2_export.build_device_model(formula, ranges)
    return write_run(directory, "paco2", [model], paco2_export.build_run_details(formula, ranges))


def write_blood_gas_run(directory):
    path = capnoguard.simulate("blood-gas", directory.parent / "gases.csv", patients=150)
    _, pairs = read_gases(path)
    pairs = pairs[pairs.compute_column("gas_age_min") <= 480]
    candidates = find_candidate_predictors(pairs)
    pairs = pairs[np.isfinite(pairs.build_matrix([*TARGETS, *candidates])).all(axis=1)]
    model = fit_pairwise_model(pairs, candidates, seed=0)
    device_models = blood_gas_export.build_pairwise_models(model)
    details = blood_gas_export.build_run_details(model)
    return write_run(directory, "blood-gas", device_models, details)


def write_hypoxemia_run(directory):
    columns = generate_cohort(seed=0, patient_count=1500)
    is_anaemic_female = (columns["hematocrit_percent"] < 27) & (columns["female"] == 1)
    outcomes = np.where(is_anaemic_female, 1, columns["hypoxemia"]).astype(int)
    procedures = Procedures(columns["patient"], outcomes, extract_predictors(columns))
    ensemble = fit_ensemble(procedures, seed=0)
    rows = procedures.build_imputed_matrix(ensemble.medians)
    model = hypoxemia_export.build_ensemble_model(ensemble, rows, high_risk_threshold=0.1)
    details = hypoxemia_export.build_run_details(None, high_risk_threshold=0.1)
    return write_run(directory, "hypoxemia", [model], details)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Return the runs by source and kind."""
    directory = tmp_path_factory.mktemp("runs")
    return {
        "published": {kind: load_bundled_run(kind) for kind in ADVISOR_KINDS},
        "trained": {
            "paco2": write_paco2_run(directory / "paco2", "mean_co2_mmhg log intercept_time_s /"),
            "blood-gas": write_blood_gas_run(directory / "blood-gas"),
            "hypoxemia": write_hypoxemia_run(directory / "hypoxemia"),
        },
    }


def make_scenario(segments, commands=()):
    return Scenario(Path("advisor"), patient=segments, console=list(commands))


def select_events(timed_events, name):
    return [event for _, event in timed_events if event["event"] == name]


def get_last_event_before(timed_events, end_s):
    return [event for time_s, event in timed_events if time_s < end_s][-1]


def format_arguments(values):
    return " ".join(f"{name}={value}" for name, value in values.items())


def run_on_both_targets(run, scenario):
    """Return the advisor's (time, event) pairs, asserting that host and MicroPython agree."""
    timed_events = run_scenario(scenario, "host", models=[run.folder]).events
    micropython = run_scenario(scenario, "micropython", models=[run.folder], flags=LOCK_HEAP)
    assert micropython.events == timed_events, micropython.failures
    advisor_events = []
    for time_s, event in timed_events:
        assert event["event"] != "error"
        assert event.get("name") != "model_fault"
        if event["event"] == run.kind.replace("-", "_"):
            assert event["simulated"] == run.simulated
            advisor_events.append((time_s, event))
    assert advisor_events
    return advisor_events


def predict_rows(run, rows, path):
    """Write the dictionaries `rows` to `path`, and return the rows that `predict` prints."""
    path.write_text(format_csv(list(rows[0]), [row.values() for row in rows]))
    estimates = capnoguard.predict(run.kind, path, model=run)
    return list(csv.DictReader(io.StringIO(estimates.csv())))


@with_both_sources
def test_paco2_matches_predict(tool, runs, source, tmp_path, monkeypatch):
    tool("micropython")
    rows = []
    original_on_breath = Paco2Advisor.on_breath

    def record_breath(advisor, breath, now_s):
        row = {}
        for name in BREATH_MEASURES:
            value = get_measure(breath, name)
            row[name] = None if value is None else value / MEASURES[name].scale
        rows.append(row)
        original_on_breath(advisor, breath, now_s)

    monkeypatch.setattr(Paco2Advisor, "on_breath", record_breath)
    segments = [
        Segment("breathing", 15, 16, etco2_mmhg, obstruction=obstruction, variability=0.1)
        for etco2_mmhg, obstruction in [(25, 0), (38, 0.3), (55, 0.6)]
    ]
    run = runs[source]["paco2"]
    timed_events = run_on_both_targets(run, make_scenario(segments))
    actual_mmhg = [event.get("paco2_mmhg", np.nan) for _, event in timed_events]
    expected_rows = predict_rows(run, rows, tmp_path / "rows.csv")
    expected_mmhg = [float(row["paco2_mmhg"] or "nan") for row in expected_rows]
    assert np.isfinite(expected_mmhg).sum() >= 8
    assert actual_mmhg == pytest.approx(expected_mmhg, abs=0.06, nan_ok=True)


def test_paco2_formula_with_volume_is_withheld(tmp_path):
    run = write_paco2_run(tmp_path, "expired_co2_ml")
    outcome = run_scenario(make_scenario([Segment("breathing", 12)]), models=[run.folder])
    assert {event["withheld"] for event in select_events(outcome.events, "paco2")} == {"needs_flow"}


def build_blood_gas_case(directory):
    """Return a scenario that enters 40 different gases, and the equivalent rows for `predict`.

    Each gas has two rows: one when it was drawn, and one when it is entered.
    """
    path = capnoguard.simulate("blood-gas", directory / "new.csv", seed=1, patients=40)
    with path.open() as file:
        last_row_by_patient = {row["patient"]: row for row in csv.DictReader(file)}
    segments = [Segment("breathing", 85, 24, 36, noise_mmhg=0)]
    breath = select_events(run_scenario(make_scenario(segments)).events, "breath")[-1]
    capnogram = {"etco2_mmhg": breath["etco2_mmhg"], "rate_bpm": breath["rate_bpm"]}

    commands = []
    rows = []
    for index, row in enumerate(last_row_by_patient.values()):
        gas = {name: row[name] for name in SIGNAL_FIELDS}
        gas["etco2_mmhg"] = 30 + index // 3
        pco2_to_etco2 = float(row["pco2_mmhg"]) / float(row["etco2_mmhg"])
        gas["pco2_mmhg"] = round(pco2_to_etco2 * gas["etco2_mmhg"], 1)
        vitals = {name: row[name] for name in VITAL_FIELDS}
        vitals["spo2_percent"] = int(row["spo2_percent"]) - index % 3
        age_min = 430 - 11 * index
        time_s = FIRST_GAS_S + GAS_PERIOD_S * index
        gas_line = f"gas age_min={age_min} {format_arguments(gas)}"
        commands.append(ScheduledCommand(time_s, f"vitals {format_arguments(vitals)}"))
        commands.append(ScheduledCommand(time_s + 0.1, gas_line))
        gas_row = {"patient": index, "time_h": 0, **gas}
        current_values = {"time_h": age_min / 60, "ph": None, "pco2_mmhg": None}
        rows += [gas_row, gas_row | current_values | capnogram | vitals]
    return make_scenario(segments, commands), rows


def assert_top_predictors_match(run, table_path, events, expected_rows):
    """Compare ranks by importance, because nearly equal predictors can change order."""
    model = PairwiseModel.from_json(run.details["model"])
    _, pairs = read_gases(table_path)
    all_importances = model.compute_ph_importances(pairs)[1::2]
    for event, row, values in zip(events, expected_rows, all_importances, strict=True):
        if not row["withheld"]:
            importances = dict(zip(model.ranges, values, strict=True))
            for rank in ("top1", "top2", "top3"):
                assert importances[event[rank]] == pytest.approx(importances[row[rank]], abs=0.001)


@with_both_sources
def test_blood_gas_matches_predict(tool, runs, source, tmp_path):
    tool("micropython")
    run = runs[source]["blood-gas"]
    scenario, rows = build_blood_gas_case(tmp_path)
    timed_events = run_on_both_targets(run, scenario)
    table_path = tmp_path / "rows.csv"
    expected_rows = predict_rows(run, rows, table_path)[1::2]
    events = [
        get_last_event_before(timed_events, FIRST_GAS_S + GAS_PERIOD_S * (index + 1))
        for index in range(len(expected_rows))
    ]
    expected_reasons = [row["withheld"] for row in expected_rows]
    assert expected_reasons.count("") >= 15
    assert [event.get("withheld", "") for event in events] == expected_reasons

    tolerances = dict(ESTIMATE_TOLERANCES)
    if source == "trained":
        assert "uncertain" in expected_reasons
        assert_top_predictors_match(run, table_path, events, expected_rows)
        tolerances |= BOUND_TOLERANCES
    for event, row in zip(events, expected_rows, strict=True):
        if not row["withheld"]:
            for name, tolerance in tolerances.items():
                actual = event[name.removeprefix("estimated_")]
                assert actual == pytest.approx(float(row[name]), abs=tolerance)


def build_hypoxemia_case(run):
    """Return a scenario that enters 20 patients in turn, and the equivalent rows for `predict`."""
    patient_count = 20
    columns = generate_cohort(seed=1, patient_count=patient_count)
    model_source = run.read_device_sources()["hypoxemia"]
    risk_fields = ["egfr"]
    for name in columns:
        if f"'{name}'" in model_source and name not in ("asa", "female"):
            risk_fields.append(name)

    commands = []
    rows = []
    for index in range(patient_count):
        row = {name: f"{values[index]:g}" for name, values in columns.items()}
        rows.append(row)
        details = {name: row[name] for name in ("age_years", "bmi", "asa")}
        details["sex"] = "female" if row["female"] == "1" else "male"
        lines = [f"patient {format_arguments(details)}"]
        for name in risk_fields:
            value = row[name]
            if columns[name].max() <= 1:
                value = "yes" if value == "1" else "no"
            lines.append(f"risk {name}={value}")
        for line_index, line in enumerate(lines):
            commands.append(ScheduledCommand(PATIENT_PERIOD_S * index + 0.05 * line_index, line))
    segments = [Segment("breathing", PATIENT_PERIOD_S * patient_count)]
    return make_scenario(segments, commands), rows


@with_both_sources
def test_hypoxemia_matches_predict(tool, runs, source, tmp_path):
    tool("micropython")
    run = runs[source]["hypoxemia"]
    scenario, rows = build_hypoxemia_case(run)
    timed_events = run_on_both_targets(run, scenario)
    for index, row in enumerate(predict_rows(run, rows, tmp_path / "rows.csv")):
        event = get_last_event_before(timed_events, PATIENT_PERIOD_S * (index + 1))
        assert event["probability"] == pytest.approx(float(row["probability"]), abs=2e-4)
        assert event["high_risk"] == (row["high_risk"] == "yes")
        assert str(event.get("points", "")) == row.get("points", "")


def collect_alarm_events(scenario):
    """Return the alarm and prediction events with their times, except for `model_fault`."""
    timed_events = []
    for time_s, event in run_scenario(scenario).events:
        if event["event"] in ("alarm", "prediction") and event.get("name") != "model_fault":
            timed_events.append((time_s, event))
    return timed_events


@pytest.mark.parametrize("fault", ["raises", "out_of_range", "returns_zero", "damaged", "missing"])
@pytest.mark.parametrize("advisor", ["paco2", "blood_gas", "hypoxemia"])
def test_advisor_fault_does_not_change_alarms(advisor, fault):
    risk_line = "risk snoring=yes egfr=80 inotropes=no biliary_stone=no same_session_endoscopy=no"
    commands = [
        ScheduledCommand(1, "patient age_years=80 bmi=30 asa=3"),
        ScheduledCommand(12, "gas ph=7.35 pco2_mmhg=44"),
        ScheduledCommand(24, risk_line),
    ]
    scenario = replace(load_scenario("advisory_raises"), policy="smart", console=commands)
    expected_events = collect_alarm_events(replace(scenario, advisors=[], model_faults={}))
    assert "apnea" in [event.get("name") for _, event in expected_events]
    faulty_scenario = replace(scenario, advisors=list(ADVISOR_KINDS), model_faults={advisor: fault})
    assert collect_alarm_events(faulty_scenario) == expected_events


@pytest.mark.slow
def test_trained_blood_gas_on_pico_matches_host(runs, pico):
    """The Pico has 31-bit small integers, unlike the other targets."""
    segments = [Segment("breathing", 15, 24, 36, noise_mmhg=0)]
    scenario = make_scenario(segments, [ScheduledCommand(12, GAS_WITH_VITALS)])
    models = [runs["trained"]["blood-gas"].folder]
    host_event = select_events(run_scenario(scenario, "host", models=models).events, "blood_gas")[0]
    pico_event = select_events(run_scenario(scenario, pico, models=models).events, "blood_gas")[0]
    for name, tolerance in {"ph": 0.002, "pco2_mmhg": 0.2, **BOUND_TOLERANCES}.items():
        assert pico_event[name] == pytest.approx(host_event[name], abs=tolerance)


def test_blood_gas_is_withheld_without_vitals_or_breaths(runs):
    commands = [
        ScheduledCommand(8, f"{GAS_WITH_VITALS} age_min=5 etco2_mmhg=36 rate_bpm=24"),
        ScheduledCommand(10, GAS_WITH_VITALS),
    ]
    scenario = make_scenario([Segment("breathing", 15, 24, 36), Segment("apnea", 30)], commands)
    outcome = run_scenario(scenario, models=[runs["trained"]["blood-gas"].folder])
    reasons = [event.get("withheld") for event in select_events(outcome.events, "blood_gas")]
    assert list(dict.fromkeys(reasons)) == ["missing", None, "no_breaths"]
