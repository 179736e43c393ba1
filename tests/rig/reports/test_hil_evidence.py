import json
import re
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

import capnoguard
from capno.core.alarms import state_machine
from capnoguard.rig.reports.plot_layout import lay_out_plot
from capnoguard.rig.scenarios.loading import list_bundled_scenarios, load_scenario, make_scenario
from capnoguard.rig.scenarios.plot_content import select_plot_content
from capnoguard.rig.scenarios.runner import run_scenario
from capnoguard.rig.simulator import Segment, simulate
from capnoguard.rig.spans import get_alarm_spans

ROOT = Path(__file__).parents[3]


def read_report(directory="capnoguard-hil"):
    """Return the report's text, with ` | ` after each table cell."""
    html = Path(directory, "report.html").read_text(encoding="utf-8")
    text = re.sub(r"<[^>]*>", "", re.sub(r"</t[dh]>", " | ", html))
    return " ".join(text.split())


def test_passing_run_leaves_evidence(command):
    start = datetime.now(UTC).replace(microsecond=0, tzinfo=None)
    Path("query.toml").write_text(
        'patient = [{kind="breathing", duration_s=2}]\nconsole = [{at_s=1, send="models"}]'
    )
    assert command("hil", "query.toml", "--out", "query")[0] == 0
    assert command("hil", "plain_apnea")[0] == 0
    report = read_report()
    lines = Path("capnoguard-hil/events.jsonl").read_text().splitlines()
    (alarm,) = [
        event
        for event in map(json.loads, lines)
        if event.get("name") == "apnea" and event["active"]
    ]
    assert alarm["scenario"] == "plain_apnea"
    latency_s = alarm["time_s"] - 15
    assert f"29.5 to 30 s | {latency_s:.2f} s | +{30 - latency_s:.2f} s | passed" in report
    assert load_scenario("plain_apnea").requirement in report
    assert re.search(r"Targethost: .* Buildfirmware source SHA-256 [0-9a-f]{16}", report)
    assert datetime.fromisoformat(re.search(r"Date(\S+ \S+) UTC", report)[1]) >= start
    assert Path("capnoguard-hil/report.html").read_text(encoding="utf-8").count("<svg") == 1

    # The digests are those that the running firmware reports.
    events = map(json.loads, Path("query/events.jsonl").read_text().splitlines())
    models = next(event for event in events if event["event"] == "models")
    for name in ("apnea_full", "apnea_full_delays", "apnea_capnogram", "breath_judge"):
        assert f"{name}: {models[name]}" in report


def test_delayed_apnea_alarm_shows_in_latency(command, monkeypatch):
    def read_latency_s():
        return float(re.search(r"29.5 to 30 s \| ([\d.]+) s", read_report())[1])

    command("hil", "plain_apnea")
    original_latency_s = read_latency_s()
    monkeypatch.setattr(state_machine, "TIMER_MARGIN_MS", state_machine.TIMER_MARGIN_MS - 1000)
    # The self-test would catch the delay too, and fail the run by itself.
    monkeypatch.setattr("capno.firmware.run_self_test", lambda: True)
    status, output, _ = command("hil", "plain_apnea")
    latency_s = read_latency_s()
    assert latency_s == pytest.approx(original_latency_s + 1)
    assert status == 1 and f"the latency was {latency_s:.2f} s" in output
    assert f"{30 - latency_s:.2f} s | failed" in read_report()


def test_report_lists_what_was_not_tested(command):
    command("example", "device")
    Path("broken.toml").write_text("[[patient")
    names = ("masimo_apnea", "power_dip", "broken.toml")
    assert command("hil", *names, "--adapter", "timer_adapter.py")[0] == 2
    report = read_report()
    assert "Failed: 1 passed (1 of them in part), 0 failed, 1 skipped, 1 could not run" in report
    assert "power_dip | restart is not in TimerAdapter.REPORTS" in report
    assert "broken.toml: not valid TOML" in report
    assert re.search(r"Not checked: event=prediction \(prediction is not in", report)
    assert "the field etco2_mmhg is not in TimerAdapter.REPORTS" in report
    assert "Buildexample 1.0" in report and "LATE_S=0.5" in report


def test_user_text_is_escaped(command):
    Path("<b>.toml").write_text(
        'requirement = "<script>1</script> {{ 7 * 7 }}"\ndescription = "<img src=x>"\n'
        'patient = [{kind="breathing", duration_s=2}]'
    )
    command("hil", "<b>.toml")
    html = Path("capnoguard-hil/report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;1&lt;/script&gt; {{ 7 * 7 }}" in html and "&lt;b&gt;.toml" in html
    assert "<script" not in html and "<img" not in html


def test_bundled_scenarios_cite_hazards():
    rows = (ROOT / "docs/hazards.md").read_text().splitlines()
    hazards = [row.split("|")[1].strip() for row in rows if row.startswith("| ")]
    requirements = {f"Controls the hazard: {hazard}." for hazard in hazards}
    for scenario in map(load_scenario, list_bundled_scenarios()):
        assert scenario.requirement in requirements, scenario.name


def test_plot_ends_alarms_at_restart():
    scenario = {
        "patient": [Segment("breathing", 10), Segment("apnea", 50)],
        "fault": [{"kind": "power_cycle", "at_s": 45}, {"kind": "crash", "at_s": 50}],
        "console": [{"at_s": 55, "send": "end_case"}],
    }
    outcome = run_scenario(make_scenario(scenario))
    # `replay` has only the device's `boot` events, while a scenario also knows its faults.
    for rows in (select_plot_content(outcome).rows, get_alarm_spans(outcome.events, 60)):
        ((_, apnea_end_s, _),) = rows["apnea"]
        assert apnea_end_s == pytest.approx(45, abs=0.1)
        restart_spans_s = np.array([span[:2] for span in rows["restart"]])
        assert restart_spans_s == pytest.approx(np.array([[45, 50], [50, 55]]), abs=0.2)


def test_plot_shows_played_waveform(tmp_path):
    patient = [Segment("breathing", 10, variability=0.4)] * 2
    played_mmhg = simulate(patient, rate_hz=100).co2_mmhg[::5]
    scenario = make_scenario({"patient": patient})
    assert run_scenario(scenario).co2_mmhg == pytest.approx(played_mmhg, abs=1e-4)

    rows = [f"{index / 20},{value:.2f}\n" for index, value in enumerate(played_mmhg)]
    (tmp_path / "case.csv").write_text("time_s,co2_mmhg\n" + "".join(rows))
    outcome = run_scenario(make_scenario({"recording": "case.csv"}, tmp_path / "recorded"))
    assert outcome.co2_mmhg[:390] == pytest.approx(played_mmhg[:390], abs=0.01)


def test_plot_size_is_bounded_and_keeps_gaps():
    outcome = run_scenario(make_scenario({"patient": [Segment("breathing", 1)]}))
    outcome.co2_mmhg = np.random.default_rng(0).uniform(0, 40, 20 * 3600)
    outcome.co2_mmhg[20_000:30_000] = np.nan
    path = lay_out_plot(outcome).waveform_path
    assert len(path) < 20_000 and path.count("M") == 2 and "nan" not in path


def test_report_does_not_replace_user_file(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(capnoguard.InputError, match=r"report\.html"):
        capnoguard.hil("plain_apnea", out=tmp_path)
    assert (tmp_path / "report.html").read_text() == "mine"
