import random

import pytest

from capno.console.dosing import DOSE_FIELDS
from capno.console.event_log import LOG_CAPACITY
from capno.settings import FIELDS
from capnoguard import codegen
from capnoguard.rig.targets.faults import Fault
from capnoguard.runs import load_bundled_run
from tests.device.harness import PATIENT_COMMAND, get_event_names, select_events


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("patient age_years=121", "age_years must be a number from 0 to 120, got '121'"),
        ("patient bmi=2,5", "only letters"),
        ("patient bmi=", "bmi must be a number from 10.0 to 100.0, got ''"),
        ("patient bmi=1e2", "bmi must be a number from 10.0 to 100.0, got '1e2'"),
        ("patient asa=2 asa=3", "asa is given twice"),
        ("patient sex=x", "sex must be one of male, female, got 'x'"),
        ("patient height=180", "unknown field height"),
        ("dose midazolam_mg=1", "needs an id"),
        ("dose id=1", "midazolam_mg or fentanyl_ug"),
        ("dose id=1 midazolam_mg=2000", "from 0.000 to 20.000, got '2000'"),
        ("dose id=1 midazolam_mg=-1", "got '-1'"),
        ("dose id=1 midazolam_mg=1 fentanyl_ug=0.05", "fentanyl_ug must be"),
        ("set apnea_s=31", "apnea_s must be a number from 10 to 30"),
        ("set pause_s=121", "pause_s must be a number from 10 to 120"),
        ("set policy=gate rate_low_bpm=30 rate_high_bpm=20", "rate_low_bpm=30 must be below"),
        ("standby now", "standby takes no arguments"),
        ("stream", "on or off"),
        ("reboot", "unknown command"),
        ("set " + "x" * 300, "longer than 240"),
        ('set "\\', "only letters"),
        (b"st\xffandby", "only letters"),
    ],
)
def test_invalid_command_changes_nothing(device, line, reason):
    def get_state():
        return [device.query(command) | {"t": 0} for command in ("settings", "patient")]

    device.play_segment("breathing", 5)
    expected_state = get_state()
    (reply,) = device.send_command(line)
    assert reply["event"] == "error"
    assert reason in reply["reason"]
    assert get_state() == expected_state


def test_line_editing_and_letter_case(device):
    device.send_command("rubbish\x03  Patient\tAGE_YEARS=7x\x7f1  bmi=24.96\r")
    assert device.query("patient").items() >= {"age_years": 71, "bmi": 25.0, "sex": None}.items()
    device.send_command("patient bmi=unknown")
    assert device.query("patient").items() >= {"age_years": 71, "bmi": None}.items()


def test_echoed_json_gets_no_reply(device):
    device.play_segment("breathing", 5)
    assert device.send_command('{"t": 0.00, "event": "error", "command": null}') == []


def test_random_commands_raise_no_internal_error(device):
    rng = random.Random(0)
    tokens = [*FIELDS, *DOSE_FIELDS, *"===.-019", "9" * 11]
    tokens += ["patient", "dose", "set", "stream", "log", "bmi", "on", "unknown"]
    reasons = set()
    for _ in range(3000):
        line = ""
        for _ in range(rng.randint(1, 6)):
            line += rng.choice(tokens) + rng.choice(["", " "])
        reasons.update(event.get("reason") for event in device.send_command(line, cycle_count=1))
    assert "unknown command" in reasons
    assert "the command failed" not in reasons


def test_log_keeps_newest_entries(device):
    for permille in range(200):
        device.send_command(
            f"set pressure_mmhg=760 gate_probability=0.{permille:03}", cycle_count=2
        )
    events = device.send_command("log", cycle_count=200)
    values = [event["value"] for event in events if event.get("detail") == "gate_probability"]
    assert get_event_names(events).count("log") == LOG_CAPACITY
    assert values == list(range(200 - len(values), 200))
    assert next(event for event in events if event["event"] == "log_end")["overwritten"] > 0


def test_log_dates_dose_by_ago_s_while_streaming(device):
    device.play_segment("breathing", 10)
    device.send_command("dose id=1 fentanyl_ug=25 ago_s=60\nstream on")
    events = device.send_command("log", cycle_count=20)
    (entry,) = [event for event in events if event.get("what") == "dose"]
    assert (round(entry["at_s"]), entry["detail"]) == (-50, "id=1 fentanyl_ug=25")


def test_wave_has_every_sample_and_null_for_invalid_ones(device):
    device.play_segment("breathing", 5)
    device.send_command("stream on")
    faults = [Fault("invalid_samples", 1, 0.5)]
    events = device.play_segment("frozen", 4, faults, etco2_mmhg=12.34, noise_mmhg=0)
    samples = []
    for wave in select_events(events, "wave"):
        samples += wave["co2_mmhg"]
    assert samples == [12.34] * 105 + [None] * 45 + [12.34] * 250  # the first 50 ms are held


def test_zero_needs_standby_and_no_breaths(device):
    device.play_segment("breathing", 10)
    device.send_command("standby")
    assert "20 s without a breath" in device.send_command("zero")[-1]["reason"]
    device.play_segment("apnea", 20)
    assert "ack" in get_event_names(device.send_command("zero"))
    assert device.emulator.zero_requests == 1


def test_prediction_inputs_reproduce_probability(device):
    device.send_command(PATIENT_COMMAND)
    device.send_command("dose id=1 midazolam_mg=2")
    for _ in range(5):
        device.play_segment("breathing", 20)
        events = device.play_segment("apnea", 20)
    (prediction,) = select_events(events, "prediction")
    assert prediction["model"] == "full"
    model = codegen.load(load_bundled_run("apnea").folder / "apnea_full.json")
    probability = model.score([prediction["inputs"]])[0] / model.output_scale
    assert probability == pytest.approx(prediction["probability"], abs=0.0005)
