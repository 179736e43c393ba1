import pytest

from tests.live_monitor.recording import MonitorHarness


@pytest.fixture
def monitor(tmp_path):
    """A monitor of a patient who breathes for 15 s and then stops, recording to case.csv."""
    return MonitorHarness(tmp_path / "case")
