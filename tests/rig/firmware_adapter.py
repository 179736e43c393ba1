"""capnoguard's firmware as if it were a third-party device, behind an adapter with every hook."""

import json

from capno.settings import FIELDS
from capnoguard import Adapter
from capnoguard.protocol.event_fields import ALARMS, EVENT_FIELDS, OUTPUTS
from capnoguard.rig.targets.flags import BUTTON, POWER_CYCLE
from capnoguard.rig.targets.host import HostTarget
from capnoguard.rig.targets.target import FirmwareConfig
from capnoguard.runs import choose_runs

EVENTS = ("audio_pause", "state", "breath", "prediction", "ack", "error", "dose", "patient")
FIELD_NAMES = ("cause", "command", "model", "etco2_mmhg", "rate_bpm")


class FirmwareAdapter(Adapter):
    OTHER_SENSORS = ("masimo", "sprintir", "capnostream")
    REPORTS = (*ALARMS, *EVENTS, *FIELD_NAMES, "output")
    COMMANDS = (
        *("pause", "standby", "resume", "end_case", "new_patient", "accept_breaths"),
        *("patient", "dose", "zero", "maintenance"),
    )
    SETTINGS = tuple(FIELDS)

    def start(self):
        self.device = HostTarget(FirmwareConfig.from_runs(choose_runs(), self.sensor_name))
        self.device.exchange(b"", f"set sensor={self.sensor_name}\nsave\n".encode())
        # Give the device time to save. Its first commands to the sensor must not be lost.
        self.sensor_commands = b"".join(self.device.exchange(b"", b"")[0] for _ in range(4))
        self.console_input = b""
        self.flags = 0

    def simulate(self, from_sensor):
        commands, output = self.device.exchange(from_sensor, self.console_input, self.flags)
        commands = self.sensor_commands + commands
        self.sensor_commands = self.console_input = b""
        self.flags &= ~POWER_CYCLE
        return commands, output.decode()

    def read_line(self, line):
        event = json.loads(line)
        kind = event["event"]
        if kind == "alarm":
            self.alarm(event["name"], event["active"], event["priority"], cause=event.get("cause"))
        elif kind in EVENTS:
            self.event(kind, **{key: event[key] for key in EVENT_FIELDS[kind] if key in event})

    def poll(self):
        for name, bit in OUTPUTS.items():
            self.output(name, self.device.output_bits & bit)

    def send_command(self, line):
        self.console_input += line.encode() + b"\n"

    def set_button(self, is_pressed):
        self.flags = BUTTON if is_pressed else 0

    def cycle_power(self):
        self.flags |= POWER_CYCLE
