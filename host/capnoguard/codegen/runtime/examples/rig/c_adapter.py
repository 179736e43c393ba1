"""An adapter for device.c. First build the library with CMake, in its subdirectory `build`."""

import subprocess
from pathlib import Path

from capno.console.fields import parse_fields
from capno.console.names import ALARM_NAMES, CAUSE_NAMES, PRIORITY_NAMES, STATE_NAMES
from capno.core.sensors.link import MAX_READ_BYTES
from capno.settings import FIELDS, SENSOR_FIELDS
from capnoguard import Adapter
from capnoguard.protocol.event_fields import ALARMS, OUTPUTS

PROGRAM = Path(__file__).resolve().parents[2] / "build" / "rig_device"
MODEL_NAMES = ("full", "capnogram")


class CLibraryAdapter(Adapter):
    BUILD = "the C library's rig example"
    OTHER_SENSORS = ("masimo", "sprintir", "capnostream")
    REPORTS = (
        *ALARMS,
        *("audio_pause", "state", "breath", "prediction", "output", "error"),
        *("cause", "command", "etco2_mmhg", "model", "probability"),
    )
    COMMANDS = (
        *("pause", "acknowledge", "accept_breaths", "standby", "resume"),
        *("same_patient", "new_patient", "end_case"),
    )
    # In the order of capnoguard_setting_t.
    SETTINGS = tuple(key for key in FIELDS if key not in SENSOR_FIELDS)

    def start(self) -> None:
        self.stored_cmmhg = 0  # the device's non-volatile memory
        self.start_process()

    def start_process(self) -> None:
        self.unread_bytes = b""
        self.process = subprocess.Popen(
            [str(PROGRAM), self.sensor_name, str(self.stored_cmmhg)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def close(self) -> None:
        self.process.communicate()

    def cycle_power(self) -> None:
        self.close()
        self.start_process()

    def send_request(self, request: str) -> None:
        print(request, file=self.process.stdin, flush=True)

    def set_button(self, is_pressed: bool) -> None:
        if is_pressed:
            self.send_request("acknowledge")

    def send_command(self, line: str) -> None:
        name, *arguments = line.split()
        if name != "set":
            self.send_request(name)
            return
        try:
            values = parse_fields(arguments, FIELDS)
        except ValueError as error:
            self.event("error", command=name, reason=str(error))
            return
        for key, value in values.items():
            self.send_request(f"set {self.SETTINGS.index(key)} {value}")

    def simulate(self, from_sensor: bytes) -> tuple[bytes, str]:
        received = self.unread_bytes + from_sensor
        self.unread_bytes = received[MAX_READ_BYTES:]
        self.send_request(f"cycle {received[:MAX_READ_BYTES].hex() or '-'}")
        event_lines = ""
        for line in self.process.stdout or ():
            if line.startswith("end "):
                _, output_bits, stored_cmmhg, command_hex = line.rstrip("\n").split(" ")
                self.stored_cmmhg = int(stored_cmmhg)
                for name, bit in OUTPUTS.items():
                    self.output(name, bool(int(output_bits) & bit))
                return bytes.fromhex(command_hex), event_lines
            event_lines += line
        raise RuntimeError(f"{PROGRAM} exited with status {self.process.wait()}")

    def read_line(self, line: str) -> None:
        kind, *tokens = line.split()
        codes = [int(token) for token in tokens]
        if kind == "alarm":
            alarm, priority, previous_priority, cause = codes
            self.alarm(
                ALARM_NAMES[alarm].decode(),
                priority != 0,
                PRIORITY_NAMES[priority or previous_priority].decode(),
                cause=CAUSE_NAMES[cause].decode() or None,
            )
        elif kind == "audio_pause":
            self.event(kind, active=bool(codes[0]))
        elif kind == "state":
            self.event(kind, state=STATE_NAMES[codes[0]].decode())
        elif kind == "breath":
            self.event(kind, etco2_mmhg=codes[0] / 100)
        elif kind == "prediction":
            self.event(kind, model=MODEL_NAMES[codes[0]], probability=codes[1] / 1000)
        else:
            self.event("error", command=None, reason="the library rejected a command")
