"""The boot sequence, the self-test and the watchdog."""

import subprocess
import sys

import pytest

from capno.core.outputs import CYAN, HEARTBEAT, RED, SOUND, YELLOW
from capnoguard.rig.targets.host import HostTarget
from capnoguard.rig.targets.target import FirmwareConfig
from tests.device.harness import DeviceHarness


def test_power_on_turns_on_every_output():
    target = HostTarget(FirmwareConfig({}))
    target.exchange(b"", b"")
    assert target.output_bits == RED | YELLOW | CYAN | SOUND | HEARTBEAT


def test_heartbeat_and_watchdog_stop_with_clock(device):
    def run_cycles(elapsed_ms):
        observed = set()
        for _ in range(20):
            device.target.exchange(b"", b"", elapsed_ms=elapsed_ms)
            observed.add((device.target.output_bits & HEARTBEAT, device.target.watchdog_fed))
        return observed

    assert run_cycles(50) == {(0, True), (HEARTBEAT, True)}
    assert [is_fed for _, is_fed in run_cycles(0)] == [False]


def test_cycle_that_raises_does_not_feed_watchdog(device):
    device.target.firmware.runtime.sensor.receive = lambda *_: 1 // 0
    with pytest.raises(ZeroDivisionError):
        device.send_command("")
    assert not device.target.watchdog_fed


def test_self_test_passes(device):
    assert device.query("status")["self_test"] == "passed"


@pytest.mark.parametrize(
    ("name", "replacement"),
    [
        ("controller.AlarmController.update", lambda *_: None),
        ("controller.AlarmController.update_outputs", lambda *_: RED),
        ("controller.BreathDetector.add_samples", lambda *_: None),
        ("alarms.state_machine.AlarmStateMachine.update_alarms", lambda *_: None),
        ("alarms.state_machine.TIMER_MARGIN_MS", -2000),
        ("alarms.state_machine.TIMER_MARGIN_MS", 5000),
        ("alarms.timer.BreathTimer.start_exhalation", lambda *_: None),
        ("alarms.timer.BreathTimer.end_exhalation", lambda *_: None),
        ("alarms.annunciator.AlarmAnnunciator._update_lights", lambda *_: 0),
    ],
)
def test_self_test_detects_broken_stage(monkeypatch, name, replacement):
    monkeypatch.setattr(f"capno.core.{name}", replacement)
    device = DeviceHarness(files={})
    assert device.query("status")["self_test"] == "failed"
    assert device.get_alarms() == {"self_test_failed": "high"}


def test_screen_code_is_not_imported_without_screen():
    program = """
import sys
from capno.firmware import Firmware
from unittest.mock import Mock
Firmware(Mock(has_screen=False, unplanned_restart=False, read_file=lambda name: None), {}, "test")
sys.exit("capno.bedside" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
