import pytest

from capno.core.prediction.doses import MAX_DOSES
from capno.scoring.drugs import DRUGS
from tests.device.harness import DeviceHarness, get_event_names, select_events


def predict_after_commands(*commands):
    """Return the model and the probability of the first apnea after `commands`."""
    device = DeviceHarness()
    device.play_segment("breathing", 20)
    for command in ("patient age_years=80 sleep_apnea=yes", *commands):
        assert "ack" in get_event_names(device.send_command(command))
    device.play_segment("breathing", 20)
    (prediction,) = select_events(device.play_segment("apnea", 17), "prediction")
    return prediction["model"], prediction["probability"]


def test_resent_dose_counts_once(device):
    device.play_segment("breathing", 5)
    command = "dose id=4 midazolam_mg=1.5"
    assert get_event_names(device.send_command(command)) == ["dose", "command", "ack"]
    assert get_event_names(device.send_command(command)) == ["command", "ack"]
    assert "id=4" in device.send_command("dose id=4 midazolam_mg=2")[-1]["reason"]


def test_dose_is_rejected_at_capacity(device):
    for dose_id in range(MAX_DOSES):
        assert "dose" in get_event_names(device.send_command(f"dose id={dose_id} fentanyl_ug=500"))
    assert "at most 100" in device.send_command("dose id=500 fentanyl_ug=1")[-1]["reason"]


def test_withdrawn_dose_has_no_effect_even_if_resent():
    correct_dose = "dose id=1 midazolam_mg=0.5 ago_s=200"
    wrong_dose = "dose id=2 fentanyl_ug=400 ago_s=900"
    expected = predict_after_commands(correct_dose)
    assert predict_after_commands(correct_dose, wrong_dose) != expected
    assert predict_after_commands(correct_dose, wrong_dose, "withdraw id=2", wrong_dose) == expected


def test_withdrawal_is_reported_and_logged_once(device):
    device.play_segment("breathing", 5)
    device.send_command("dose id=8 propofol_mg=30")
    assert get_event_names(device.send_command("withdraw id=8")) == ["withdrawn", "command", "ack"]
    assert get_event_names(device.send_command("withdraw id=8")) == ["command", "ack"]
    for command in ("withdraw id=9", "withdraw"):
        assert "needs the id" in device.send_command(command)[-1]["reason"]
    events = device.send_command("log", cycle_count=20)
    log = [(event["what"], event["detail"]) for event in events if event["event"] == "log"]
    assert log[-2:] == [("dose", "id=8 propofol_mg=30.0"), ("withdrawn", "id=8")]


@pytest.mark.parametrize(
    ("drug", "expected_model"), [("fentanyl_ug", "full"), ("propofol_mg", "capnogram")]
)
def test_bundled_full_model_needs_study_drugs(drug, expected_model):
    model, _ = predict_after_commands("dose id=1 midazolam_mg=1", f"dose id=2 {drug}=40")
    assert model == expected_model


def test_dose_event_names_each_drug_given(device):
    device.play_segment("breathing", 5)
    for dose_id, drug in enumerate(DRUGS):
        events = device.send_command(f"dose id={dose_id} {drug}=9")
        (event,) = [event for event in events if event["event"] == "dose"]
        amounts = {key: value for key, value in event.items() if key in DRUGS}
        assert amounts == {"midazolam_mg": 0, "fentanyl_ug": 0, drug: 9}
