from pathlib import Path

import pytest

import capnoguard
from capno.core.alarms import annunciator
from capnoguard.rig.adapter import Adapter
from capnoguard.rig.characterization import command as characterization_command
from capnoguard.rig.characterization.accuracy import measure_accuracy
from capnoguard.rig.characterization.device import Device
from capnoguard.rig.characterization.latency import LATENCY_TESTS, measure_latency
from capnoguard.rig.characterization.signals import SIGNAL_PRIORITIES, measure_signals

FIRMWARE = Device("host", None, (), "capnostat", None)


class ThresholdAdapter(Adapter):
    """A 20 s timer that CO2 above 6.5 mmHg resets. Its readings have known errors."""

    SENSOR = "masimo"
    REPORTS = ("apnea", "breath", "etco2_mmhg")
    GAIN = 0.9

    def start(self):
        self.peak_mmhg = 0
        self.apnea_cycles = 0

    def simulate(self, from_sensor):
        co2_mmhg = int.from_bytes(from_sensor[4:6]) * 0.076
        self.apnea_cycles += 1
        if co2_mmhg > 6.5:
            self.peak_mmhg = max(self.peak_mmhg, co2_mmhg)
            self.apnea_cycles = 0
        elif self.peak_mmhg and co2_mmhg < 3:
            self.event("breath", etco2_mmhg=self.GAIN * self.peak_mmhg)
            self.peak_mmhg = 0
        self.alarm("apnea", self.apnea_cycles >= 400)
        return b"", ""


def test_sweeps_recover_known_properties(tmp_path):
    result = capnoguard.characterize(tmp_path, adapter=ThresholdAdapter)
    assert {point.rate_bpm for point in result.accuracy} >= {3, 150}
    for point in result.accuracy:
        assert point.rate_error_bpm is None
        if point.etco2_mmhg == 5:
            assert (point.reported_breath_count, point.etco2_error_mmhg) == (0, None)
        else:
            assert point.reported_breath_count == point.true_breath_count
            # At 20 samples a second, the peak of a fast breath is missed by up to 3 %.
            assert point.etco2_error_mmhg / point.etco2_mmhg == pytest.approx(-0.11, abs=0.03)
    assert {(each.passed_mmhg, each.failed_mmhg) for each in result.smallest_breaths} == {(7, 6)}
    assert {(each.passed_mmhg, each.failed_mmhg) for each in result.tolerated_ripples} == {(6, 8)}
    trials_by_condition = {each.condition: each.trials_s for each in result.latencies}
    assert trials_by_condition["Breathing stops"] == pytest.approx([20.2] * 3, abs=0.06)
    assert trials_by_condition["No breath from power-on"] == (20,)
    assert trials_by_condition["CO2 stays high"] == (None, None, None)

    assert result.signals == []
    assert result.not_measured["Error of rate_bpm"] == "the device does not report rate_bpm"
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "the device does not report sensor_fault" in report
    assert "8 mmHg: no apnea alarm" in report and "does not show compliance" in report


@pytest.mark.parametrize("rate_bpm", [12, 60])
def test_firmware_accuracy(rate_bpm):
    point = next(each for each in measure_accuracy(FIRMWARE, rate_bpm) if each.etco2_mmhg == 40)
    assert point.reported_breath_count == point.true_breath_count
    assert abs(point.rate_error_bpm) < 0.5 and abs(point.etco2_error_mmhg) < 1.5


def test_weak_breath_latency_starts_at_last_normal_exhalation():
    test = next(each for each in LATENCY_TESTS if each.alarm == "weak_breaths")
    (latency,) = measure_latency(FIRMWARE, test)
    assert latency.trials_s == pytest.approx([29.75] * 3, abs=0.25)


@pytest.mark.parametrize("priority", SIGNAL_PRIORITIES)
def test_firmware_signals_are_within_ranges(priority):
    timings = measure_signals(FIRMWARE, priority)
    assert len(timings) >= 4
    assert [timing for timing in timings if not timing.is_within_limits] == []


def test_wrong_burst_timing_fails_command(command, monkeypatch):
    sweeps = [each for each in characterization_command._list_sweeps() if each.argument == "high"]
    monkeypatch.setattr(characterization_command, "_list_sweeps", lambda: sweeps)
    assert command("characterize", "--out", "results")[0] == 0
    monkeypatch.setattr(annunciator, "_BURST_PERIODS_MS", (0, 20200, 11000, 5600))
    status, output, errors = command("characterize", "--out", "results")
    (row,) = [line for line in output.splitlines() if "| NO" in line]
    assert status == 1 and "outside its reference range" in errors
    assert "Silence between bursts" in row and "2.2 s" in row
    assert "outside its reference range" in Path("results/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--target", "pico2"], "unknown target 'pico2'"),
        (["--adapter", "absent.py"], "absent.py: no such file"),
        (["--sensor", "nothing"], "nothing"),
    ],
)
def test_invalid_option_reports_cause(command, arguments, cause):
    status, output, errors = command("characterize", "--out", "results", *arguments)
    assert (status, output, len(errors.splitlines())) == (2, "", 1)
    assert cause in errors and not Path("results").exists()
