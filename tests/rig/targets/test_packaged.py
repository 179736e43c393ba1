"""A package's own settings. The firmware runs on CPython here; hil_tests/ uses the Pico."""

import json
from pathlib import Path

import pytest

from capno.settings import SETTINGS_FILE, serialize_settings
from capnoguard.rig.targets.host import HostTarget

SCENARIO = """
patient = [{kind="breathing", duration_s=12}]
console = [{at_s=3, send="settings"}]
expect = [{event="settings", fixed_s=12, %s}, {event="breath", etco2_mmhg=[37, 39]}]
"""


@pytest.fixture
def write_package(monkeypatch):
    """Return a function that writes the directory `package`, with the given raw settings."""

    def write_files(**values):
        settings = serialize_settings(values)
        files = {"build/capno/firmware.mpy": b"", "build/build_info.mpy": b"M\x06" + settings}
        Path("package/build/capno").mkdir(parents=True)
        for name, content in files.items():
            Path("package", name).write_bytes(content)
        index = {"urls": [[name, name] for name in files]}
        Path("package/package.json").write_text(json.dumps(index))

        def boot_on_host(config, overrides):
            target = HostTarget(config)
            target.files[SETTINGS_FILE] = settings
            return target

        monkeypatch.setattr("capnoguard.rig.targets.pico.target.PicoTarget", boot_on_host)

    return write_files


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("", 'sensor="masimo", policy="fixed", pressure_mmhg=600'),
        ('policy="smart"', 'sensor="masimo", policy="smart", pressure_mmhg=600'),
        ('sensor="capnostat"', 'sensor="capnostat", policy="fixed", pressure_mmhg=600'),
        ("pressure_mmhg=760", 'sensor="masimo", policy="fixed", pressure_mmhg=760'),
        ('fault=[{kind="demo_mode", at_s=11.9}]', 'sensor="masimo"'),  # a fault of Masimo's only
    ],
)
def test_package_keeps_settings_unless_overridden(command, write_package, keys, expected):
    write_package(sensor=1, policy=2, fixed_s=12, pressure_mmhg=600)
    Path("case.toml").write_text(keys + '\nallow=["sensor_fault"]' + SCENARIO % expected)
    status, output, errors = command("hil", "case.toml", "--target", "pico:package")
    assert status == 0, output + errors
    report = Path("capnoguard-hil/report.html").read_text(encoding="utf-8")
    assert "<dd>rig</dd>" in report and "fixed_s=12" in report and "apnea_full: " in report


def test_replay_keeps_packaged_settings(command, write_package):
    write_package(sensor=1, policy=2)
    command("simulate", "rate_high", "--out", "case.csv")
    options = ("--target", "pico:package", "--send", "1 settings", "--json")
    events = map(json.loads, command("replay", "case.csv", *options)[1].splitlines())
    (settings,) = [event for event in events if event["event"] == "settings"]
    assert (settings["sensor"], settings["policy"]) == ("masimo", "fixed")


def test_package_with_custom_sensor_needs_decoder(command, write_package):
    write_package(sensor=4)
    status, _, errors = command("hil", "plain_apnea", "--target", "pico:package")
    assert status == 2 and "sensor=custom" in errors and "--sensor FILE.py" in errors
