"""The plugin interface, `capno.sensors.sensor`, and the choice of a driver."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import capno
from capno.core import codes
from capno.sensors import open_sensor
from capno.sensors.sensor import INVALID, STARTING, WARMING_UP, ZEROING, Sensor
from capno.settings import CUSTOM, FIELDS, Settings

START_COMMAND = b"a start command longer than the core's command buffer"


class Decoder(Sensor):
    """Each byte is a frame: 0 is corrupt, 1 is the response to a command, others are mmHg."""

    BAUD = 9600
    WARM_UP_LIMIT_MS = 3000

    def __init__(self, settings):
        super().__init__((START_COMMAND,))
        self.reported_condition = None
        # These are the driver's attribute names, and must remain free for a plugin.
        self.link = self._link = self.baud = self.zero_command = self.take_command = "plugin"

    def _decode(self, data, length):
        for byte in data[:length]:
            if byte == 0:
                self._rejected += 1
                continue
            self._frames += 1
            self._condition = self.reported_condition
            if byte != 1:
                self._add(100 * byte)
            elif self._step < self._steps:
                self._answered()


def open_plugin_driver(monkeypatch, module):
    monkeypatch.setitem(sys.modules, "capno.sensors.custom", module)
    settings = Settings()
    settings.sensor = FIELDS["sensor"].index(CUSTOM)
    return open_sensor(settings)


@pytest.fixture
def plugin():
    return Decoder(Settings())


@pytest.fixture
def driver(monkeypatch, plugin):
    return open_plugin_driver(monkeypatch, SimpleNamespace(Decoder=lambda settings: plugin))


def run_cycles(driver, data, cycle_count=1):
    """Pass `data` to `driver` in each cycle, and return the name of the last cause."""
    for _ in range(cycle_count):
        driver.receive(bytearray(data), len(data), 50)
    return driver.get_cause_name(driver.link.cause)


def test_init_command_repeats_until_answered(driver):
    for _ in range(2):
        assert run_cycles(driver, b"", 10) == STARTING
        assert driver.link.command_length
        assert driver.take_command() == START_COMMAND
        assert not driver.link.command_length
    run_cycles(driver, b"\x01", 20)
    assert not driver.link.command_length


def test_init_restarts_after_silence(driver):
    run_cycles(driver, b"\x01")
    assert run_cycles(driver, b"", 60) == b"silent"
    assert driver.take_command() == START_COMMAND


def test_condition_invalidates_samples(driver, plugin):
    run_cycles(driver, b"\x01\x26")
    assert driver.link.samples[: driver.link.sample_count].tolist() == [3800]
    plugin.reported_condition = ZEROING
    run_cycles(driver, b"\x26")
    assert driver.link.samples[: driver.link.sample_count].tolist() == [INVALID]
    assert driver.link.cause == codes.CAUSE_ZEROING


def test_custom_causes_keep_their_names(driver, plugin):
    causes = {}
    for number in range(300):
        plugin.reported_condition = b"error_%d" % number
        assert run_cycles(driver, b"\x26") == plugin.reported_condition
        assert codes.FIRST_CUSTOM_CAUSE <= driver.link.cause <= 255
        causes[number] = driver.link.cause
    assert driver.get_cause_name(causes[200]) == b"error_200"
    assert driver.get_cause_name(codes.CAUSE_POWER_LOSS) == b"power_loss"


def test_warm_up_times_out(driver, plugin):
    plugin.reported_condition = WARMING_UP
    assert run_cycles(driver, b"\x26", 59) == WARMING_UP
    assert run_cycles(driver, b"\x26") == b"not_ready_in_time"


@pytest.mark.parametrize(("filler", "expected_cause"), [(b"", b"too_slow"), (b"\x00", b"garbled")])
def test_frame_counts_determine_link_fault(driver, filler, expected_cause):
    for _ in range(20):
        run_cycles(driver, b"\x26")
        cause = run_cycles(driver, filler)
    assert cause == expected_cause


def test_missing_plugin_reports_no_decoder(monkeypatch):
    assert run_cycles(open_plugin_driver(monkeypatch, None), b"\x26") == b"no_decoder"


def test_open_sensor_imports_only_selected_decoder():
    program = (
        "import sys, capno.sensors, capno.settings\n"
        "capno.sensors.open_sensor(capno.settings.Settings())\n"
        "print(*sorted(name for name in sys.modules if '.sensors.' in name))"
    )
    device_directory = Path(capno.__file__).parents[1]
    output = subprocess.check_output([sys.executable, "-c", program], cwd=device_directory)
    assert output.split() == [b"capno.core.sensors.capnostat", b"capno.core.sensors.link"]
