import json
import shutil
import tracemalloc
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from matplotlib.image import imread

from capno.settings import SENSORS
from capnoguard.data import input_files
from capnoguard.data.recordings import recording_text
from capnoguard.errors import InputError
from capnoguard.rig import plot
from capnoguard.rig.emulators.capnostat import CapnostatEmulator
from capnoguard.rig.replay import replay
from capnoguard.rig.simulator import Segment, simulate
from capnoguard.runs import load_bundled_run


def parse_events(output):
    return [json.loads(line) for line in output.splitlines()]


def get_alarm_times(events):
    return {
        event["name"]: event["t"]
        for event in events
        if event["event"] == "alarm" and event["active"]
    }


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".bin"])
def test_replay_reports_apnea_within_30_s(command, sensor, suffix):
    assert command("simulate", f"{sensor}_apnea", "--out", f"case{suffix}")[0] == 0
    status, output, _ = command("replay", f"case{suffix}", "--sensor", sensor, "--json")
    events = parse_events(output)
    assert status == 0
    (prediction,) = [event for event in events if event["event"] == "prediction"]
    assert prediction["t"] == pytest.approx(30, abs=0.5)
    (alarm,) = [event for event in events if event.get("name") == "apnea" and event["active"]]
    apnea_onset_s = 15
    assert 29.5 <= alarm["t"] - apnea_onset_s <= 30


def test_real_capture_has_five_breaths(real_data):
    events = list(replay(real_data / "capnostat/breathing.bin"))
    breaths = [event for event in events if event["event"] == "breath"]
    assert [breath["onset_s"] for breath in breaths] == [0.82, 4.22, 8.57, 12.87, 17.52]
    # The first breath began before the capture, so it is reported when the second confirms it.
    assert [round(breath["t"]) for breath in breaths] == [6, 7, 12, 16, 21]
    assert not get_alarm_times(events)


@pytest.mark.slow
def test_real_recordings_have_no_sensor_fault(real_data):
    paths = sorted((real_data / "capnobase").glob("*.csv.gz"))
    assert len(paths) == 66
    for path in paths:
        events = list(replay(path))
        assert any(event["event"] == "breath" for event in events), path
        assert "sensor_fault" not in get_alarm_times(events), path


@pytest.mark.parametrize("corruption", ["lose every tenth packet", "corrupt five seconds"])
def test_corrupt_capture_keeps_timing(command, corruption):
    command("simulate", "capnostat_apnea", "--out", "intact.bin")
    packets = [b"\x80" + packet for packet in Path("intact.bin").read_bytes().split(b"\x80")[1:]]
    if corruption == "lose every tenth packet":
        del packets[1609::10]
    else:
        packets[2000:2500] = [b"\x55" * len(packet) for packet in packets[2000:2500]]
    Path("corrupt.bin").write_bytes(b"".join(packets))
    assert get_alarm_times(replay(Path("corrupt.bin")))["apnea"] == pytest.approx(44.85, abs=0.2)


def test_gap_raises_sensor_fault(tmp_path):
    co2_mmhg = simulate([Segment("breathing", 50)]).co2_mmhg
    co2_mmhg[1000:2600] = float("nan")
    (tmp_path / "gap.csv").write_text(recording_text(co2_mmhg, 100))
    assert get_alarm_times(replay(tmp_path / "gap.csv")) == {
        "sensor_fault": pytest.approx(11.5, abs=1.5)
    }


@pytest.mark.parametrize("sensor", SENSORS)
def test_isolated_blanks_lose_no_breath(tmp_path, sensor):
    co2_mmhg = simulate([Segment("breathing", 60)]).co2_mmhg
    co2_mmhg[70::70] = float("nan")
    (tmp_path / "blanks.csv").write_text(recording_text(co2_mmhg, 100))
    events = list(replay(tmp_path / "blanks.csv", sensor=sensor))
    assert sum(event["event"] == "breath" for event in events) == 12
    assert not get_alarm_times(events)


@pytest.mark.slow
def test_memory_is_independent_of_duration(tmp_path, monkeypatch):
    monkeypatch.setattr(input_files, "BLOCK_BYTES", 1 << 15)

    def measure_peak_bytes(minutes):
        path = tmp_path / f"{minutes}.csv"
        path.write_text(
            recording_text(simulate([Segment("breathing", 60 * minutes)]).co2_mmhg, 100)
        )
        tracemalloc.start()
        assert sum(1 for _ in replay(path, sensor="masimo")) > 11 * minutes
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert measure_peak_bytes(8) * 1.2 > measure_peak_bytes(16)


def test_replay_uses_sensor_protocol(tmp_path, monkeypatch):
    path = tmp_path / "case.csv"
    path.write_text(recording_text(simulate([Segment("breathing", 30)]).co2_mmhg, 100))
    assert any(event["event"] == "breath" for event in replay(path))
    encode_frames = CapnostatEmulator.pack

    def encode_as_zeros(*arguments):
        return [bytes(len(frame)) for frame in encode_frames(*arguments)]

    monkeypatch.setattr(CapnostatEmulator, "pack", encode_as_zeros)
    events = list(replay(path))
    assert not any(event["event"] == "breath" for event in events)
    assert "sensor_fault" in get_alarm_times(events)


def test_log_is_applied_unless_disabled(command):
    command("simulate", "capnostat_apnea", "--out", "case.csv")
    details = {"age_years": 70, "sex": "male", "bmi": 30, "asa": 3, "sleep_apnea": "no"}
    log = [
        {"t": 1, "event": "patient", **details},
        {"t": 2, "event": "dose", "id": 1, "midazolam_mg": 2},
    ]
    Path("case.jsonl").write_text("".join(json.dumps(event) + "\n" for event in log))
    output = command("replay", "case.csv")[1]
    assert "(full model)" in output and "DIFFERS apnea (high)" in output
    output = command("replay", "case.csv", "--no-log")[1]
    assert "(capnogram model)" in output and "DIFFERS" not in output


def find_alarm_columns(path):
    """Return the image columns that have the high-priority color, as fractions of the width."""
    pixels = np.rint(imread(path)[..., :3] * 255)
    return (
        np.flatnonzero((pixels == (0xD6, 0x27, 0x28)).all(axis=2)[:-60].any(axis=0))
        / pixels.shape[1]
    )


@pytest.mark.parametrize("name", ["case.csv", "case.bin"])
def test_plot_shows_waveform_and_keeps_events(command, monkeypatch, name):
    command("simulate", "capnostat_apnea", "--out", name)
    draw = Mock(wraps=plot.draw_capnogram)
    monkeypatch.setattr(plot, "draw_capnogram", draw)
    assert list(replay(name, plot="case.png")) == list(replay(name))
    co2_mmhg = draw.call_args.args[1]
    assert np.nanmax(co2_mmhg[: 15 * 20]) > 30 and np.max(co2_mmhg[16 * 20 : 59 * 20]) < 3
    assert len(find_alarm_columns("case.png")) > 100


def test_short_alarm_is_visible_in_overview(tmp_path):
    alarm = {"event": "alarm", "name": "apnea", "priority": "high"}
    events = [alarm | {"t": 43200, "active": True}, alarm | {"t": 43202, "active": False}]
    (tmp_path / "day.png").write_bytes(
        plot.draw_replay("$day", np.zeros(86400 * 20, "f4"), 20, events)
    )
    assert find_alarm_columns(tmp_path / "day.png").mean() == pytest.approx(0.53, abs=0.03)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sensor": "foo"}, "sensor.*'foo'"),
        ({"unit": "bar"}, "unit.*bar"),
        ({"advisors": ["x"]}, r"advisors.*\['x'\]"),
        ({"models": "none"}, "none"),
        ({"column": 0}, "column.*0"),
        ({"path": "a" * 300}, "a{300}: File name too long"),
    ],
)
def test_replay_rejects_invalid_option(command, options, cause):
    command("simulate", "capnostat_apnea", "--out", "case.csv")
    with pytest.raises(InputError, match=cause):
        list(replay(**{"path": "case.csv"} | options))


def test_send_option_reaches_device(command):
    command("simulate", "capnostat_apnea", "--out", "case.csv")
    details = "1 patient age_years=70 sex=male bmi=30 asa=3 sleep_apnea=no"
    dose = "2 dose id=1 midazolam_mg=2"
    _, output, _ = command("replay", "case.csv", "--send", details, "--send", dose)
    assert "(full model)" in output


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.csv"], "absent.csv"),
        (["absent.bin"], "absent.bin: no such file"),
        (["empty.csv"], "empty.csv"),
        (["empty.bin"], "empty.bin: is empty"),
        (["text.csv"], "text.csv"),
        (["text.bin"], "no samples from this sensor"),
        (["masimo.bin"], "looks like --sensor masimo"),
        (["masimo.bin", "--sensor", "masimo", "--unit", "kPa"], "omit --unit"),
        (["."], "directory"),
        (["case.csv", "--policy", "fixed:45"], "from 10 to 30"),
        (["case.csv", "--policy", "fixed:20\nstandby"], r"policy='fixed:20\nstandby'"),
        (["case.csv", "--policy", "clever"], "policy='clever'"),
        (["case.csv", "--target", "qemo"], "use host, micropython, pico, c or a serial port"),
        (["case.csv", "masimo.bin", "--target", "qemo"], "unknown target"),
        (["case.csv", "--target", "./port0", "--with", "paco2"], "flashed with"),
        (["case.csv", "--sensor", "foo"], "foo"),
        (["case.csv", "--column", "pleth"], "has no column 'pleth'"),
        (["case.csv", "--rate", "2"], "--rate must be from 20"),
        (["case.csv", "--plot", "case.pdf"], "--plot case.pdf"),
        (["case.csv", "--plot", "text.csv/case.png"], "text.csv"),
        (["case.csv", "masimo.bin", "--plot", "case.png"], "--plot takes one recording"),
        (["case.csv", "--model", "."], "not a run"),
        (["case.csv", "--model", "newer"], "upgrade capnoguard"),
    ],
)
def test_invalid_input_reports_cause(command, arguments, cause):
    command("simulate", "masimo_apnea", "--out", "masimo.bin")
    command("simulate", "masimo_apnea", "--out", "case.csv")
    for suffix in (".csv", ".bin"):
        Path("empty" + suffix).touch()
        Path("text" + suffix).write_text("Dear reader,\nthis is no recording.\n")
    run_file = shutil.copytree(load_bundled_run("apnea").folder, Path("newer")) / "run.json"
    run_file.write_text(json.dumps(json.loads(run_file.read_text()) | {"version": 2}))
    status, output, errors = command("replay", *arguments)
    assert (status, output, len(errors.splitlines())) == (2, "", 1)
    assert cause in errors


@pytest.mark.slow
def test_batch_continues_after_invalid_file(command):
    command("simulate", "capnostat_apnea", "--out", "a.csv")
    command("simulate", "short_pause", "--out", "c.csv")
    status, output, errors = command("replay", "a.csv", "b.csv", "c.csv", "--json")
    assert status == 2 and "capnoguard: b.csv" in errors and "[3/3]" in errors
    assert "c.csv: CO2 from column 2 'co2_mmhg', in mmHg, at 100 Hz" in errors
    assert parse_events(output) == [
        event | {"file": name} for name in ("a.csv", "c.csv") for event in replay(Path(name))
    ]
