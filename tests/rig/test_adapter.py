"""Test a third-party device through an adapter."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from capnoguard.errors import InputError
from capnoguard.rig.adapter import Adapter
from capnoguard.rig.hil_report import run_scenarios
from capnoguard.rig.scenarios.loading import list_bundled_scenarios, load_scenario
from capnoguard.rig.scenarios.runner import run_scenario
from capnoguard.rig.simulator import Segment


def test_example_adapter_fails_cardiogenic_oscillation(command):
    command("example", "device")
    names = ("plain_apnea", "no_breath_yet", "heartbeat_ripple", "rate_high", "standby")
    status, output, _ = command("hil", *names, "--adapter", "timer_adapter.py")
    assert status == 1 and "2 passed, 1 failed, 2 skipped" in output
    (failure,) = ElementTree.parse("capnoguard-hil/junit.xml").iter("failure")
    assert "expected 0 of event=breath" in failure.get("message")
    assert Path("capnoguard-hil/heartbeat_ripple.png").exists()


class PinAdapter(Adapter):
    """A software device whose alarm pin is active during `active_s`."""

    SENSOR = "masimo"
    active_s = (44.7, 55.5)

    def start(self):
        self.time_s = 0

    def simulate(self, from_sensor):
        self.time_s += 0.05
        return b"", ""

    def poll(self):
        self.alarm("apnea", self.active_s[0] < self.time_s < self.active_s[1])


@pytest.mark.parametrize(
    ("scenario", "attributes", "failure"),
    [
        ("plain_apnea", {}, None),
        ("plain_apnea", {"active_s": (46, 56)}, "expected 1 of name=apnea"),
        ("plain_apnea", {"active_s": (46, 56), "LATE_S": 1.5}, None),
        ("plain_apnea", {"active_s": (35, 56), "EARLY_S": 10}, None),
        ("short_pause", {"active_s": (-1, 2), "SETTLE_S": 3}, None),
        (
            "short_pause",
            {"active_s": (-1, 99), "SETTLE_S": 3},
            "unexpected high alarm apnea at 3.00 s",
        ),
    ],
)
def test_adapter_tolerances(hil, scenario, attributes, failure):
    adapter = type(
        "CustomAdapter", (PinAdapter,), {"REPORTS": ("apnea", "prediction")} | attributes
    )
    if failure:
        with pytest.raises(pytest.fail.Exception, match=failure):
            hil(scenario, adapter=adapter)
    else:
        assert hil(scenario, adapter=adapter).unchecked


@pytest.mark.parametrize(
    ("attributes", "expect", "cause"),
    [
        ({}, [{"event": "breath", "count": 0}], "event=breath.*not in CustomAdapter.REPORTS"),
        ({"REPORTS": ("apnoea",)}, [], "REPORTS contains 'apnoea'"),
        ({"REPORTS": ("rate_low",)}, [], "unknown alarm in REPORTS 'apnea'"),
        ({"simulate": Adapter.simulate}, [], "--target host"),
        ({"LATE_S": 31}, [], "LATE_S=31"),
        ({"COMMANDS": "pause"}, [], "COMMANDS='pause' must be a tuple"),
        ({"COMMANDS": ("pause",)}, [], "defines no `send_command`"),
        ({"COMMANDS": ("set",)}, [], "list its keys in SETTINGS"),
        ({"SETTINGS": ("apnoea_s",)}, [], "SETTINGS 'apnoea_s'"),
        ({"OTHER_SENSORS": ("acme",)}, [], "OTHER_SENSORS 'acme'"),
    ],
)
def test_invalid_adapter_reports_cause(hil, attributes, expect, cause):
    with pytest.raises(InputError, match=cause):
        hil(
            {"patient": [Segment("breathing", 1)], "expect": expect},
            adapter=type("CustomAdapter", (PinAdapter,), attributes),
        )


def test_device_on_two_ports(hil, open_pty, on_cycle):
    class ConsoleAdapter(Adapter):
        SENSOR = "masimo"
        REPORTS = ("apnea", "breath")

        def read_line(self, line):
            self.event({"in": "breath"}[line])

    sensor = open_pty()
    console = open_pty()

    def print_breaths(cycle):
        if cycle == 10:
            console.write(b"in\r\nin\r\n")

    on_cycle(print_breaths)
    scenario = {"patient": [Segment("breathing", 3)], "expect": [{"event": "breath", "count": 2}]}
    hil(scenario, sensor.port, console_port=console.port, adapter=ConsoleAdapter)
    frame_count = 60
    frame_bytes = 21
    assert sensor.read_exactly(frame_count * frame_bytes).startswith(b"\xaa\x55")
    assert sensor.read_available() == b""
    assert console.read_available() == b""


@pytest.mark.slow
def test_hooks_run_most_bundled_scenarios(tmp_path):
    results = run_scenarios(adapter=Path(__file__).with_name("firmware_adapter.py"), out=tmp_path)
    assert results.errors == {}
    assert len(results.outcomes) == len(list_bundled_scenarios())
    assert {name: each.failures for name, each in results.outcomes.items() if each.failures} == {}
    executed = {name for name, outcome in results.outcomes.items() if not outcome.skipped}
    assert len(executed) > 2 / 3 * len(results.outcomes)
    assert executed >= {"audio_pause", "power_dip", "policy_fixed", "standby", "masimo_apnea"}
    for name in results.outcomes.keys() - executed:
        assert "capnoguard's own firmware, for " in results.outcomes[name].skipped


def test_example_adapter_drives_device(command):
    command("example", "device")
    names = ("audio_pause", "sooner_backstop", "hold_keeps_monitoring")
    status, output, _ = command("hil", *names, "--adapter", "timer_adapter.py")
    # A press before the alarm mutes it, which is a real hazard of the example.
    assert status == 1 and "2 passed, 1 failed" in output and "failed  hold_keeps" in output


def test_hooks_are_called_on_time(hil):
    calls = []

    class RecordingAdapter(PinAdapter):
        COMMANDS = ("pause",)
        SETTINGS = ("policy", "fixed_s")

        def record(self, call):
            calls.append((round(self.time_s, 2), call))

        send_command = set_button = record

        def cycle_power(self):
            self.record("power")

    scenario = {
        "patient": [Segment("breathing", 5)],
        "policy": "fixed:20",
        "console": [{"at_s": 1, "send": "PAUSE"}],
        "fault": [
            {"kind": "button", "at_s": 2, "duration_s": 0.5},
            {"kind": "power_cycle", "at_s": 3},
            {"kind": "button", "at_s": 4},
        ],
    }
    hil(scenario, adapter=RecordingAdapter)
    assert calls == [
        (0, "set policy=fixed fixed_s=20"),
        (1, "pause"),
        (2, True),
        (2.5, False),
        (3, "power"),
        (4, True),
        (5, False),
    ]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"console": [{"at_s": 0, "send": "dose id=1 midazolam_mg=2"}]}, "lacks dose in COMMANDS"),
        ({"console": [{"at_s": 0, "send": "set apnea_s=20"}]}, "lacks apnea_s in SETTINGS"),
        ({"policy": "smart"}, "lacks policy in SETTINGS"),
        ({"fault": [{"kind": "button", "at_s": 0}]}, "lacks the method set_button"),
        ({"fault": [{"kind": "power_cycle", "at_s": 0}]}, "lacks the method cycle_power"),
        ({"fault": [{"kind": "crash", "at_s": 0}]}, "own firmware, for the fault crash"),
        ({"sensor": "capnostat", "fault": [{"kind": "booting", "at_s": 0}]}, "masimo .* booting"),
        ({"expect": [{"name": "apnea", "cause": "no_valid_data"}]}, "field cause is not in"),
    ],
)
def test_user_scenario_that_cannot_run_is_error(hil, keys, cause):
    with pytest.raises(InputError, match=cause):
        hil({"patient": [Segment("breathing", 1)]} | keys, adapter=PinAdapter)


def test_user_scenario_that_cannot_run_fails_batch(command):
    command("example", "device")
    Path("dose.toml").write_text(
        'patient = [{kind="breathing", duration_s=5}]\nconsole = [{at_s=1, send="dose id=1"}]'
    )
    status, output, errors = command(
        "hil", "dose.toml", "plain_apnea", "--adapter", "timer_adapter.py"
    )
    assert status == 2 and "1 passed" in output and "dose.toml: cannot run" in errors


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("policy_fixed", "lacks fixed_s, policy in SETTINGS"),
        ("audio_pause", "audio_pause is not in"),
    ],
)
def test_bundled_scenario_is_skipped_if_its_purpose_is_untested(name, reason):
    class ControlledAdapter(PinAdapter):
        REPORTS = ("apnea", "apnea_predicted")
        COMMANDS = ("pause",)

        def send_command(self, line):
            pass

        set_button = send_command

    assert reason in run_scenario(load_scenario(name), adapter=ControlledAdapter).skipped
