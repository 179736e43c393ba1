"""Run the live monitor against in-process firmware, on a clock that the test advances."""

import io

import rich.console

from capnoguard.data.device_log import read_log
from capnoguard.live_monitor.device_client import DeviceClient
from capnoguard.live_monitor.emulated_device import EmulatedDevice
from capnoguard.live_monitor.keys import KeyHandler
from capnoguard.live_monitor.recorder import Recorder
from capnoguard.live_monitor.screen import render_screen
from capnoguard.protocol.ports import PortLostError
from capnoguard.rig.scenarios.loading import load_scenario

CYCLES_PER_S = 20


class UnreliableConnection:
    """A connection that a test can disconnect, or make drop and inject events."""

    port = "test"

    def __init__(self, device):
        self.device = device
        self.is_connected = True
        self.should_drop = lambda event: False
        self.injected_events = []
        self.sent_lines = []

    def send(self, line):
        if not self.is_connected:
            raise PortLostError(self.port)
        self.sent_lines.append(line)
        self.device.send(line)

    def read(self):
        if not self.is_connected:
            raise PortLostError(self.port)
        events = [event for event in self.device.read() if not self.should_drop(event)]
        events += self.injected_events
        self.injected_events = []
        return events

    def reconnect(self):
        self.device.read()  # the events sent while disconnected are lost
        return self.is_connected


class MonitorHarness:
    """A live monitor that connects `start_s` after the device has started `scenario`."""

    def __init__(self, output_path, scenario="capnostat_apnea", start_s=0, **recorder_options):
        self.now_s = 0.0
        device = EmulatedDevice(str(scenario), lambda: self.now_s)
        self.now_s = start_s
        device.read()
        self.connection = UnreliableConnection(device)
        self.client = DeviceClient(self.connection, Recorder(output_path, **recorder_options))
        self.key_handler = KeyHandler()
        self._output_path = output_path

    def run_until(self, time_s):
        while self.now_s < time_s:
            self.now_s += 1 / CYCLES_PER_S
            self.client.poll(self.now_s)

    def press_keys(self, text):
        for line in self.key_handler.handle_input(text, doses=self.client.doses):
            self.client.submit_command(line, self.now_s)

    def get_screen(self, width=100, height=30):
        terminal = rich.console.Console(file=io.StringIO(), width=width)
        terminal.print(render_screen(self.client, self.key_handler, width, height))
        return terminal.file.getvalue()

    def get_unwrapped_screen(self):
        """Return the text of an 80 x 24 screen, with all whitespace collapsed."""
        return " ".join(self.get_screen(80, 24).split())

    def get_logged_events(self, event_name, suffix=".jsonl"):
        path = self._output_path.with_name(self._output_path.name + suffix)
        return [event for _, event in read_log(path) if event["event"] == event_name]


def record_scenario(source, output_path, from_s=0.0, commands=(), unplugged_s=(0, 0)):
    """Record a whole scenario as `monitor --emulate` does, and return the CSV paths.

    `commands` maps times in seconds to command lines. `unplugged_s` is the start and end of a
    disconnection.
    """
    scenario = load_scenario(source)
    cycle_count = sum(1 for _ in scenario.generate_cycles(scenario.create_emulator()))
    monitor = MonitorHarness(
        output_path, source, from_s, simulated=True, model_faults=scenario.model_faults
    )
    commands_by_time = dict(commands)
    for cycle in range(round(from_s * CYCLES_PER_S), cycle_count):
        now_s = cycle / CYCLES_PER_S
        monitor.now_s = now_s
        monitor.connection.is_connected = not unplugged_s[0] <= now_s < unplugged_s[1]
        if now_s in commands_by_time:
            monitor.client.submit_command(commands_by_time[now_s], now_s)
        monitor.client.poll(now_s)
    monitor.client.recorder.close()
    return [path for path in monitor.client.recorder.paths if path.suffix == ".csv"]
