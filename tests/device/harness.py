"""The firmware in this process, with a simulated patient and a console."""

import json

from capnoguard.rig.emulators import open_emulator
from capnoguard.rig.simulator import Segment, simulate
from capnoguard.rig.targets.flags import POWER_CYCLE
from capnoguard.rig.targets.host import HostTarget
from capnoguard.rig.targets.session import Session, build_setup_command
from capnoguard.rig.targets.target import FirmwareConfig
from capnoguard.runs import choose_runs

PATIENT_COMMAND = "patient age_years=70 sex=female bmi=29.5 asa=3 sleep_apnea=no"


class DeviceHarness:
    def __init__(self, sensor="capnostat", files=None):
        """Boot the firmware: with `files` in its flash, or else set up for `sensor`."""
        self.target = HostTarget(FirmwareConfig.from_runs(choose_runs(), sensor))
        self.emulator = open_emulator(sensor)
        self.session = Session(self.target, self.emulator)
        if files is None:
            self.session.start(build_setup_command(sensor, "smart"))
        else:
            self.target.files = files
            self.send_command("")

    @property
    def controller(self):
        return self.target.firmware.runtime.controller

    def play_segment(self, kind, duration_s, faults=(), **shape):
        """Play a simulated segment. Return (seconds into it, event), including output changes."""
        segment = Segment(kind, duration_s, **shape)
        co2_mmhg = simulate([segment], rate_hz=self.emulator.RATE_HZ).co2_mmhg
        cycles = self.emulator.split_into_cycles([co2_mmhg])
        events = self.session.play(cycles, faults=faults, outputs=True)
        return [(self.session.time_s, event) for event in events]

    def play_apnea(self, duration_s, breathing_s=18):
        """Play breaths and an apnea. Return the events, timed from the last exhalation's end."""
        segments = [Segment("breathing", breathing_s), Segment("apnea", duration_s)]
        co2_mmhg = simulate(segments, rate_hz=self.emulator.RATE_HZ).co2_mmhg
        events = self.session.play(self.emulator.split_into_cycles([co2_mmhg]))
        return [(self.session.time_s - breathing_s, event) for event in events]

    def send_command(self, line, flags=0, cycle_count=5):
        """Send a console line, run `cycle_count` cycles at zero CO2, and return the events."""
        console_input = (line if isinstance(line, bytes) else line.encode()) + b"\n"
        console_output = b""
        for _ in range(cycle_count):
            sensor_bytes = self.emulator.send([0] * (self.emulator.RATE_HZ // 20))
            sensor_command, output = self.target.exchange(sensor_bytes, console_input, flags)
            self.emulator.receive(sensor_command)
            console_output += output
            console_input = b""
            flags = 0
        return [json.loads(text) for text in console_output.splitlines()]

    def query(self, command):
        """Send `command`, and return the event of the same name."""
        return next(event for event in self.send_command(command) if event["event"] == command)

    def get_alarms(self):
        """Return the priority of each active alarm, by name."""
        return {alarm["name"]: alarm["priority"] for alarm in self.query("status")["alarms"]}

    def cycle_power(self):
        return self.send_command("", POWER_CYCLE)


def get_event_names(events):
    return [event["event"] for event in events if event["event"] != "breath"]


def select_events(timed_events, name):
    return [event for _, event in timed_events if event["event"] == name]


def get_alarm_times_s(timed_events, name, priority=None):
    """Return the times at which the alarm `name` started or changed, optionally to `priority`."""
    times_s = []
    for time_s, event in timed_events:
        is_active = event["event"] == "alarm" and event["name"] == name and event["active"]
        if is_active and priority in (None, event["priority"]):
            times_s.append(time_s)
    return times_s


def get_pulses_ms(timed_events, output_name):
    """Return the (start, end) of each complete pulse of a light or of the sounder."""
    pulses_ms = []
    start_ms = None
    for time_s, event in timed_events:
        if event["event"] != "output" or event["name"] != output_name:
            continue
        if event["active"]:
            start_ms = round(time_s * 1000)
        elif start_ms is not None:
            pulses_ms.append((start_ms, round(time_s * 1000)))
    return pulses_ms
