from pathlib import Path

import pytest

from capnoguard.errors import InputError
from capnoguard.rig.targets import validate_target


@pytest.mark.parametrize("arguments", [["hil", "plain_apnea"], ["replay", "case.csv"]])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--target", "pico2"], "unknown target 'pico2'"),
        (["--target", "esp32_s3", "--model", "run"], "unknown target 'esp32_s3'"),
        (["--target", "./port", "--console", "link"], "are the same port"),
    ],
)
def test_invalid_target_reports_cause(command, arguments, options, cause):
    Path("case.csv").write_text("time_s,co2_mmhg\n" + "".join(f"{i / 20},0\n" for i in range(99)))
    Path("link").symlink_to("port")
    status, _, errors = command(*arguments, *options)
    assert status == 2 and cause in errors


@pytest.mark.parametrize("name", ["COM3", "com12", r"\\.\COM12", "/dev/ttyUSB0", "loop://"])
def test_port_name_is_accepted(name):
    validate_target(name, "COM4")
    with pytest.raises(InputError, match="same port"):
        validate_target(name, name)


def test_replay_rejects_scenario(command):
    Path("case.TOML").write_text('patient = [{kind="breathing", duration_s=60, etco2_mmhg=30}]')
    status, _, errors = command("replay", "case.TOML")
    assert status == 2 and "is a scenario, not a recording" in errors
