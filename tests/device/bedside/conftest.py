import pytest

from capnoguard.rig.emulators import open_emulator
from capnoguard.rig.simulator import Segment, simulate
from capnoguard.rig.targets.faults import Fault
from capnoguard.rig.targets.host import HostTarget
from capnoguard.rig.targets.screen import read_pixels
from capnoguard.rig.targets.session import ScheduledCommand, Session, build_setup_command
from capnoguard.rig.targets.target import FirmwareConfig
from capnoguard.runs import choose_runs

MAX_MENU_ITEMS = 12


class PanelHarness:
    """Reads the screen's pixels and presses the entry button, while a patient breathes."""

    def __init__(self):
        runs = choose_runs()
        config = FirmwareConfig.from_runs(runs, "capnostat", screen=True, entry_button=True)
        self.emulator = open_emulator("capnostat")
        self.session = Session(HostTarget(config), self.emulator)
        self.events = self.session.start(build_setup_command("capnostat", "smart"))
        self.set_patient({"kind": "breathing"})

    def set_patient(self, patient):
        """Set the segment that continues across calls of `run_for`."""
        self._breathing_cycles = self._simulate_cycles(Segment(duration_s=400, **patient))

    def _simulate_cycles(self, segment):
        return self.emulator.split_into_cycles([simulate([segment]).co2_mmhg])

    def run_for(self, duration_s, *faults, command="", patient=None):
        """Run the firmware, and return the screen. `patient` has the keys of another segment."""
        if patient:
            cycles = self._simulate_cycles(Segment(duration_s=duration_s, **patient))
        else:
            cycles = (next(self._breathing_cycles) for _ in range(round(duration_s * 20)))
        commands = [ScheduledCommand(0, command)] if command else []
        self.events += self.session.play(cycles, commands, faults)
        return self.read_screen()

    def read_screen(self):
        return read_pixels(self.session.screen.get_pixels())

    def press_button(self, duration_s, *faults):
        return self.run_for(duration_s + 0.5, Fault("entry_button", 0, duration_s), *faults)

    def select_items(self, *labels):
        """Tap to each of `labels` in turn and hold to select it. Return the screen."""
        for label in labels:
            for _ in range(MAX_MENU_ITEMS):
                if self.read_screen()["choice"] == label:
                    break
                self.press_button(0.1)
            assert self.read_screen()["choice"] == label
            self.press_button(1.2)
        return self.read_screen()

    def get_events(self, name):
        return [event for event in self.events if event["event"] == name]


@pytest.fixture
def panel():
    panel = PanelHarness()
    panel.run_for(15)
    return panel
