import pytest

from capnoguard.live_monitor.keys import KeyHandler


@pytest.mark.parametrize(
    ("inputs", "expected_commands"),
    [
        (["s", "\r"], []),
        (["b", "y\r"], ["accept_breaths"]),
        (["b", "\r"], []),
        (["b", "n\r"], []),
        (["by", "\x1b", "\r"], []),
        (["d2", "\x1b", "a"], ["acknowledge"]),
        (["d\r\r"], []),
        (["d13\x7f\r", "\x1b[A", "\r"], ["dose midazolam_mg=1"]),
        (["\x1bOa", "\x1b[1;5d"], []),
        (["d10\r\r", "\r"], []),
        (["d1\r250\r", "y\r"], ["dose midazolam_mg=1 fentanyl_ug=250"]),
        (["d\r5\r", "n\r"], []),
        ([":dose id=4 propofol_mg=300\r", "\r"], []),
        (["d1,500\r1,5\r\r"], ["dose midazolam_mg=1.5"]),
        (["oremi\rremif\r20\r"], ["dose remifentanil_ug=20"]),
        (["p\rm\r\ru\rn\r"], ["patient sex=male asa=unknown sleep_apnea=no"]),
        (["w\r"], []),
        ([":gas ph=7.31\r"], ["gas ph=7.31"]),
    ],
)
def test_keys_produce_commands(inputs, expected_commands):
    key_handler = KeyHandler()
    commands = []
    for text in inputs:
        commands += key_handler.handle_input(text)
    assert commands == expected_commands
    assert key_handler.prompt == ""


def test_standby_key_resumes_without_confirmation():
    assert KeyHandler().handle_input("s", in_standby=True) == ["resume"]


def test_invalid_field_is_asked_again(monitor):
    monitor.run_until(1)
    monitor.press_keys("p65\rF\r270\r")
    assert monitor.key_handler.prompt.startswith("REJECTED: bmi")
    assert "10.0 to 100.0" in monitor.key_handler.prompt
    monitor.press_keys("27,5\r\ry\r")
    monitor.run_until(2)
    assert "age_years=65 bmi=27.5 sex=female sleep_apnea=yes" in monitor.get_unwrapped_screen()


def test_unlisted_drug_is_entered_as_count(monitor):
    monitor.press_keys("oother\r")
    assert "How many other drugs:" in monitor.get_unwrapped_screen()
    monitor.press_keys("1\r")
    monitor.run_until(3)
    assert "Doses: (1) other drugs: 1" in monitor.get_unwrapped_screen()
