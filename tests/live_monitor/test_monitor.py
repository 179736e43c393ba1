"""The `monitor` command and function, on an emulated device."""

import contextlib
import itertools
import json

import mpremote.console
import pytest

from capnoguard.data.device_log import read_log
from capnoguard.live_monitor import event_loop
from capnoguard.live_monitor.command import monitor as run_monitor
from capnoguard.live_monitor.emulated_device import EmulatedDevice
from capnoguard.live_monitor.keys import KeyHandler
from capnoguard.live_monitor.recorder import Recorder
from capnoguard.live_monitor.screen import render_screen
from capnoguard.rig.targets.host import HostTarget
from tests.protocol.simulated_clock import SimulatedClock


def test_monitor_prints_and_records_events(command, tmp_path):
    with SimulatedClock():
        exit_status, output, _ = command("monitor", "--emulate", "--seconds", 2, "--out", "case")
    assert exit_status == 0
    event_names = {json.loads(line)["event"] for line in output.splitlines()}
    assert "patient" in event_names
    assert not event_names & {"wave", "status", "ack"}
    _, header = next(read_log(tmp_path / "case.jsonl"))
    assert header["simulated"] is True


def test_live_view_sends_keys_and_quits(tmp_path, monkeypatch, capsys):
    clock = SimulatedClock()
    key_presses = [(1, b"d2\r\r"), (3, b"q")]  # with their times in seconds
    mode_changes = []

    class MockKeyboard:
        def enter(self):
            mode_changes.append("raw")

        def exit(self):
            mode_changes.append("restored")

        def readchar(self):
            if key_presses and clock.get_time_s() >= key_presses[0][0]:
                return key_presses.pop(0)[1]
            return None

    monkeypatch.setattr(mpremote.console, "Console", MockKeyboard)
    monkeypatch.setenv("FORCE_COLOR", "1")  # makes rich treat the captured output as a terminal
    monkeypatch.setenv("TERM", "xterm")
    with clock:
        result = run_monitor(
            tmp_path / "case", emulate="capnostat_apnea", seconds=9, live_view=True
        )
    assert clock.get_time_s() == pytest.approx(3, abs=0.1)
    assert mode_changes == ["raw", "restored"]
    assert "Doses: (1) midazolam 2 mg" in capsys.readouterr().out
    assert result.paths == [tmp_path / "case.csv", tmp_path / "case.jsonl"]
    assert result.unconfirmed == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--emulate --seconds 0.5", "--seconds must be at least 1, got 0.5"),
        ("--port absent --target micropython", "--target micropython requires --emulate"),
        ("--emulate --target absent", "got 'absent'"),
    ],
)
def test_monitor_rejects_invalid_options(command, tmp_path, arguments, message):
    exit_status, _, error = command("monitor", *arguments.split())
    assert exit_status == 2
    assert message in error
    assert not list(tmp_path.iterdir())


def test_slow_emulator_is_labelled_and_stays_responsive(tmp_path, monkeypatch):
    frames = []
    with SimulatedClock() as clock:
        device = EmulatedDevice("capnostat_apnea", clock.get_time_s)
        run_cycle = HostTarget.exchange

        def run_slow_cycle(*arguments):
            clock.sleep(0.48)  # with the monitor's own 20 ms, a tenth of real time
            return run_cycle(*arguments)

        class RecordingView(contextlib.nullcontext):
            def __init__(self, client):
                super().__init__(self.update)
                self._client = client

            def update(self, events, now_s):
                screen = render_screen(self._client, KeyHandler(), 80, 24).plain
                frames.append((clock.get_time_s(), screen))
                if len(frames) == 150:
                    self._client.submit_command("pause", now_s)
                return True

        monkeypatch.setattr(HostTarget, "exchange", run_slow_cycle)
        monkeypatch.setattr(event_loop, "_open_terminal_view", RecordingView)
        event_loop.run_event_loop(device, Recorder(tmp_path / "slow"), 90, None, True, device)
    times_s, screens = zip(*frames, strict=True)
    assert max(later - earlier for earlier, later in itertools.pairwise(times_s)) < 0.51
    assert "SLOW PLAYBACK: the emulator is at 10% of real time" in screens[-1]
    assert "Done: pause" in screens[-1]
    assert not any("NO CONNECTION" in screen for screen in screens[20:])
