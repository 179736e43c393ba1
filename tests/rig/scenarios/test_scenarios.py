from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from capno.console.names import ALARM_NAMES
from capno.settings import SENSORS
from capnoguard.errors import InputError
from capnoguard.protocol.event_fields import EVENT_FIELDS
from capnoguard.rig.scenarios.loading import list_bundled_scenarios, load_scenario, make_scenario
from capnoguard.rig.simulator import Segment, simulate

PATIENT = (
    'patient = [{ kind = "breathing", duration_s = 15 }, { kind = "apnea", duration_s = 35 }]\n'
)
# No scenario key can cause these alarms.
ALARMS_WITHOUT_SCENARIO = {"settings_fault", "self_test_failed"}
APNEA = PATIENT + 'allow = ["apnea_predicted"]\n'


def expect_absent(fields):
    """Return a scenario that expects no event with `fields`."""
    return PATIENT + f"expect = [{{ {fields}, count = 0 }}]"


def test_bundled_scenarios_cover_every_alarm():
    expected = set()
    for scenario in map(load_scenario, list_bundled_scenarios()):
        expected |= {each.fields.get("name") for each in scenario.expect if each.requires_alarm}
    assert {name.decode() for name in ALARM_NAMES} - expected <= ALARMS_WITHOUT_SCENARIO


@pytest.mark.parametrize(
    ("text", "failure"),
    [
        (
            APNEA + 'expect = [{ name = "apnea", between_s = [20, 40] }]',
            "expected at least 1 of name=apnea",
        ),
        (APNEA + 'expect = [{ name = "apnea", count = 2 }]', "but saw 1"),
        (
            APNEA + 'expect = [{ name = "apnea" }, { event = "breath", etco2_mmhg = [50, 60] }]',
            "event=breath",
        ),
        (
            APNEA
            + 'expect = [{ name = "apnea" }, '
            + '{ name = "rate_low", count = 0, between_s = [60, 70] }]',
            "ended at 50 s",
        ),
        (
            APNEA + 'console = [{ at_s = 1, send = "set apnea_s=2,5" }]',
            "rejected a console command at 1.1",
        ),
        (
            'patient = [{ kind = "breathing", duration_s = 5 }]\n'
            'console = [{ at_s = 4.95, send = "nonsense" }]',
            "before the device had answered 1",
        ),
        (APNEA, "unexpected high alarm apnea at 44."),
    ],
)
def test_failure_is_printed_and_reported(command, text, failure):
    Path("a <b> & $c$.toml").write_text(text)
    status, output, _ = command("hil", "a <b> & $c$.toml", "--out", "results")
    assert status == 1 and failure in output
    (case,) = ElementTree.parse("results/junit.xml").iter("testcase")
    assert case.get("name") == "a <b> & $c$" and failure in case.find("failure").get("message")
    assert Path("results/a <b> & $c$.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("recording", ["case.csv", "case.bin"])
@pytest.mark.slow
def test_directory_runs_despite_invalid_file(command, recording):
    command("simulate", "capnostat_apnea", "--out", f"custom/{recording}")
    text = f'recording = "{recording}"\nallow = ["apnea_predicted"]\n'
    text += '[[expect]]\nname = "apnea"\nbetween_s = [44.5, 45]\n'
    Path("custom/good.toml").write_text("\ufeff" + text, newline="\r\n")
    Path("custom/late.toml").write_text(text.replace("44.5, 45", "1, 2"))
    Path("custom/bad.toml").write_text("[[patient")
    status, output, errors = command("hil", "custom")
    assert status == 2 and "1 passed, 1 failed" in output and "bad.toml: not valid TOML" in errors
    suite = ElementTree.parse("capnoguard-hil/junit.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "1"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs either"),
        ("version = 4\n" + PATIENT, "upgrade capnoguard"),
        ('sensr = "masimo"\n' + PATIENT, "unknown key 'sensr'"),
        ('sensor = "mh-z19"\n' + PATIENT, "unknown sensor"),
        ('policy = "fixed:99"\n' + PATIENT, "from 10 to 30"),
        ('patient = "asleep"', "list of tables"),
        ('patient = [{ kind = "apnea" }]', "patient 1: Object missing required field `duration_s`"),
        (
            'patient = [{ kind = "apnea", duration_s = "long" }]',
            "patient 1: duration_s: Expected `float`, got `str`",
        ),
        ('patient = [{ kind = "apnea", duration_s = 1e9 }]', "patient 1: duration_s=1000000000.0"),
        (PATIENT + 'fault = [{ kind = "too_slow", at_s = 1 }]', "unknown fault 'too_slow'"),
        (PATIENT + 'fault = [{ kind = "unplug", at_s = nan }]', "at_s=nan"),
        (PATIENT + 'fault = [{ kind = "unplug", at_s = 99 }]', "at_s=99 is after"),
        (PATIENT + 'expect = [{ name = "apnoea", count = 0 }]', "unknown name 'apnoea'"),
        (PATIENT + 'expect = [{ event = "breth", count = 0 }]', "unknown event 'breth'"),
        (PATIENT + 'expect = [{ name = "apnea", between = [1, 2] }]', "unknown key 'between'"),
        (PATIENT + 'expect = [{ name = "apnea", between_s = 30 }]', "between_s: Expected `array`"),
        (PATIENT + 'model_faults = { apnea = ["raises"] }', "Expected `str`, got `array`"),
        (PATIENT + 'model_faults = { apnea = "sulks" }', "unknown model fault"),
        (PATIENT + "pressure_mmhg = 101", "pressure_mmhg: Expected `int` >= 400"),
        (PATIENT + 'unit = "kPa"', "only to a recording"),
        (expect_absent('event = "prediction", risk = [0, 1]'), "unknown key 'risk'"),
        (expect_absent('event = "breath", cause = "silent"'), "unknown key 'cause'"),
        (
            expect_absent('event = "output", name = "red", priority = "high"'),
            "unknown key 'priority'",
        ),
        (expect_absent('event = "breath", rate_bpm = "12"'), "rate_bpm='12'"),
        (expect_absent('event = "breath", rate_bpm = nan'), "rate_bpm=nan"),
        (expect_absent('event = "breath", rate_bpm = [20, 5]'), "rate_bpm=[20, 5]"),
        (expect_absent('event = "breath", rate_bpm = [5, 10, 20]'), "rate_bpm=[5, 10, 20]"),
        (expect_absent('name = "apnea", active = "true"'), "active='true'"),
        (expect_absent('event = "state", state = "Standby"'), "unknown state"),
        (expect_absent('name = "sensor_fault", cause = "garbeld"'), "cause='garbeld'"),
        (expect_absent('event = "ack", command = "puase"'), "command='puase'"),
        (expect_absent('event = "wave", co2_mmhg = [0, 50]'), "co2_mmhg is a list"),
        (expect_absent('event = "paco2"'), 'needs advisors = ["paco2"]'),
        (expect_absent('event = "screen"'), "needs screen = true"),
        (expect_absent('name = "apnea", between_s = [-9, -1]'), "between_s=[-9, -1]"),
        (expect_absent('name = "apnea", between_s = [1.01, 1.02]'), "between_s=[1.01, 1.02]"),
        (PATIENT + 'expect = [{ name = "apnea", count = true }]', "count: Expected `int | null`"),
        (PATIENT + 'fault = [{ kind = "unplug", at_s = 1, duration_s = 0 }]', "duration_s=0"),
        (PATIENT + 'fault = [{ kind = "unplug", at_s = 49.99 }]', "at_s=49.99 is after"),
        (PATIENT + 'fault = [{ kind = "drop", at_s = 1, share = 20 }]', "share=20"),
        (PATIENT + 'fault = [{ kind = "entry_button", at_s = 1 }]', "needs screen = true"),
        (
            PATIENT + 'fault = [{ kind = "zeroing", at_s = 1 }, { kind = "no_adapter", at_s = 9 }]',
            "fault 2: kind='no_adapter' at_s=9 is masked by fault 1",
        ),
        ('recording = "absent.csv"', "absent.csv"),
    ],
)
def test_invalid_scenario_reports_cause(command, text, cause):
    Path("custom.toml").write_text(text)
    status, output, errors = command("hil", "custom.toml")
    assert (status, output, len(errors.splitlines())) == (2, "", 1)
    assert cause in errors


@pytest.mark.slow
def test_recording_options_apply_to_run_and_plot(command):
    co2_kpa = simulate([Segment("breathing", 20)], rate_hz=25).co2_mmhg / 7.5
    Path("bare.csv").write_text("".join(f"7,{value:.3f}\n" for value in co2_kpa))
    keys = 'recording = "bare.csv"\nunit = "kPa"\ncolumn = 2\nrate_hz = 25\n'
    Path("custom.toml").write_text(
        keys + 'expect = [{ event = "breath", etco2_mmhg = [36, 39], count = 9 }]'
    )
    assert (
        "but saw 4" in command("hil", "custom.toml")[1]
        and Path("capnoguard-hil/custom.png").exists()
    )


@pytest.mark.slow
def test_stale_failure_plot_is_removed(command):
    Path("custom.toml").write_text(APNEA)
    assert command("hil", "custom.toml")[0] == 1 and Path("capnoguard-hil/custom.png").exists()
    Path("custom.toml").write_text(APNEA + 'expect = [{ name = "apnea" }]')
    assert command("hil", "custom.toml")[0] == 0 and not Path("capnoguard-hil/custom.png").exists()


@pytest.mark.parametrize("version", [1, 2, 3])
def test_frozen_scenario_passes(hil, version):
    assert hil(f"../../frozen/scenario-{version}.toml").events


@pytest.mark.slow
def test_event_fields_cover_device_events(hil):
    lines = [
        "status",
        "settings",
        "patient",
        "dose id=1 midazolam_mg=1",
        "withdraw id=1",
        "save",
        "stream on",
        "log",
    ]
    console_scenario = {
        "patient": [Segment("breathing", 20)],
        "console": [
            {"at_s": 1 + index, "send": line}
            for index, line in enumerate([*lines, "pause", "new_patient"])
        ],
    }
    for scenario in (
        console_scenario,
        *(path for path in list_bundled_scenarios() if path.stem.startswith(("advisory", "host"))),
    ):
        for _, event in hil(scenario).events:
            assert event.keys() <= {"t", "event", *EVENT_FIELDS[event["event"]]}, event


@pytest.mark.parametrize("apnea_s", np.array([12, 35.0]))
def test_fixture_accepts_dict(hil, apnea_s):
    patient = [Segment("breathing", 15), {"kind": "apnea", "duration_s": apnea_s}]
    hil(
        {
            "patient": patient,
            "allow": ["apnea_predicted"],
            "expect": [{"name": "apnea", "count": int(apnea_s > 30)}],
        }
    )
    with pytest.raises(InputError, match="unknown key 'nam'"):
        hil({"patient": patient, "expect": [{"nam": "apnea", "count": 0}]})


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("pressure_mmhg", [480, 632, 790])
@pytest.mark.slow
def test_etco2_is_independent_of_pressure(hil, sensor, pressure_mmhg):
    keys = {"patient": [Segment("breathing", 20, etco2_mmhg=40)], "sensor": sensor}

    def measure_etco2(scenario):
        events = hil(scenario).events
        return [event["etco2_mmhg"] for _, event in events if event["event"] == "breath"]

    at_altitude = measure_etco2(keys | {"pressure_mmhg": pressure_mmhg})
    assert len(at_altitude) >= 3
    assert at_altitude == pytest.approx(measure_etco2(keys), abs=0.2)


def test_model_option_selects_run(hil, request, monkeypatch):
    def get_probabilities():
        return [
            event["probability"]
            for _, event in hil("masimo_apnea").events
            if event["event"] == "prediction"
        ]

    bundled_probabilities = get_probabilities()
    monkeypatch.setattr(
        request.config.option, "hil_model", [str(Path(__file__).parents[2] / "frozen/apnea-run-v1")]
    )
    assert get_probabilities() != bundled_probabilities


def test_absent_expectation_accepts_command_names():
    expect = [{"event": "ack", "command": "withdraw", "count": 0}]
    expect += [{"event": "ack", "command": "resume", "count": 0}]
    scenario = make_scenario({"patient": [Segment("breathing", 1)], "expect": expect})
    assert [each.fields["command"] for each in scenario.expect] == ["withdraw", "resume"]


def test_fixture_failure_names_plot(hil, tmp_path):
    (tmp_path / "custom.toml").write_text(APNEA)
    with pytest.raises(pytest.fail.Exception, match=r"unexpected high alarm.*\n.*custom\.png"):
        hil(tmp_path / "custom.toml")
