"""A fixed-timer apnea alarm with a mute button, for a Masimo sensor. It uses no capnoguard code.

Run: python timer_alarm.py PORT
"""

import re
import sys

import serial

TICK_MS = 50
APNEA_TIMEOUT_MS = 30_000
MUTE_MS = 120_000
FRAME_PATTERN = re.compile(rb"\xaa\x55(.{19})", re.DOTALL)
MMHG_PER_COUNT = 0.076


class TimerAlarm:
    def __init__(self) -> None:
        self.buffer = b""
        self.is_exhaling = False
        self.apnea_ms = 0
        self.timeout_ms = APNEA_TIMEOUT_MS
        self.mute_remaining_ms = 0

    def set_timeout(self, timeout_s: int) -> None:
        """Set the apnea timeout. A value above the default is ignored."""
        if timeout_s * 1000 <= APNEA_TIMEOUT_MS:
            self.timeout_ms = timeout_s * 1000

    def mute(self) -> None:
        """Silence the sounder. Muting again does not extend the silence."""
        if not self.mute_remaining_ms:
            self.mute_remaining_ms = MUTE_MS

    @property
    def is_sounding(self) -> bool:
        return self.apnea_ms >= self.timeout_ms and not self.mute_remaining_ms

    @property
    def is_light_on(self) -> bool:
        return self.apnea_ms >= self.timeout_ms and self.apnea_ms % 500 < 250

    def tick(self, data: bytes) -> str:
        """Process 50 ms of sensor bytes, and return the lines to print."""
        output = ""
        self.buffer += data
        while frame := FRAME_PATTERN.search(self.buffer):
            self.buffer = self.buffer[frame.end() :]
            payload = frame[1]
            if sum(payload) % 256 != 0:  # bad checksum
                continue
            co2_mmhg = int.from_bytes(payload[2:4]) * MMHG_PER_COUNT
            if self.is_exhaling and co2_mmhg < 2:
                self.is_exhaling = False
                self.apnea_ms = 0
                output += "BREATH\n"
            elif not self.is_exhaling and 3 < co2_mmhg < 150:
                self.is_exhaling = True
                self.apnea_ms = 0
        self.apnea_ms += TICK_MS
        self.mute_remaining_ms = max(0, self.mute_remaining_ms - TICK_MS)
        return output + ("APNEA\n" if self.apnea_ms >= self.timeout_ms else "OK\n")


if __name__ == "__main__":
    port = serial.serial_for_url(sys.argv[1], 9600, timeout=TICK_MS / 1000)
    alarm = TimerAlarm()
    while True:
        print(alarm.tick(port.read(4096)), end="", flush=True)
