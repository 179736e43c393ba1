"""Drive the timer alarm, and convert its output to events.

Run: capnoguard hil --adapter timer_adapter.py
"""

from timer_alarm import TimerAlarm

from capnoguard.rig.adapter import Adapter


class TimerAdapter(Adapter):
    SENSOR = "masimo"
    BUILD = "example 1.0"
    REPORTS = ("apnea", "breath", "output")
    COMMANDS = ("pause",)
    SETTINGS = ("apnea_s",)
    LATE_S = 0.5

    def start(self) -> None:
        """Create the software device. With real hardware, reset it here."""
        self.device = TimerAlarm()

    def simulate(self, from_sensor: bytes) -> tuple[bytes, str]:
        """Run one tick. With real hardware, delete this and give --target PORT --console PORT."""
        return b"", self.device.tick(from_sensor)

    def read_line(self, line: str) -> None:
        if line == "BREATH":
            self.event("breath")
        else:
            self.alarm("apnea", line == "APNEA")

    def poll(self) -> None:
        """Report the sounder and the light. With real hardware, read their pins here."""
        self.output("sound", self.device.is_sounding)
        self.output("red", self.device.is_light_on)

    def send_command(self, line: str) -> None:
        """Handle `pause` and `set apnea_s=SECONDS`, as `COMMANDS` and `SETTINGS` declare."""
        if line == "pause":
            self.device.mute()
        else:
            self.device.set_timeout(int(line.partition("=")[2]))

    def set_button(self, is_pressed: bool) -> None:
        """With real hardware, drive a relay across the button here."""
        if is_pressed:
            self.device.mute()

    def cycle_power(self) -> None:
        """With real hardware, switch its supply here."""
        self.device = TimerAlarm()
