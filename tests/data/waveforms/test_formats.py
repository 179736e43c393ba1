import gzip
import json
import logging

import edfio
import numpy as np
import openpyxl
import pytest

from capnoguard.data import input_files
from capnoguard.data.recordings import read_recording, stream_recording
from capnoguard.errors import InputError
from tests.data.waveforms.layouts import DURATION_S, LAYOUTS, format_table, synthesize_co2

TIME_S = np.arange(DURATION_S * 50) / 50
CO2 = synthesize_co2(TIME_S)


def assert_reads_waveform(path, unit=None, **options):
    samples = np.concatenate(list(stream_recording(path, 50, unit, **options)))
    assert abs(len(samples) - len(CO2)) <= 3
    np.testing.assert_allclose(samples[:2995], CO2[:2995], atol=2)  # 15 ms of the steepest slope


@pytest.mark.parametrize("name", LAYOUTS)
def test_read_table_layout(tmp_path, monkeypatch, name):
    create_text, options = LAYOUTS[name]
    text = create_text()
    (tmp_path / "case.txt").write_text(text, "utf-8")
    assert_reads_waveform(tmp_path / "case.txt", **options)
    monkeypatch.setattr(input_files, "BLOCK_BYTES", 30_001)
    (tmp_path / "case.txt").write_text(text, "utf-16")
    assert_reads_waveform(tmp_path / "case.txt", **options)


def test_stream_logs_selected_channel_once(tmp_path, caplog):
    (tmp_path / "case.csv").write_text(LAYOUTS["whole seconds past noon"][0](), "utf-8")
    with caplog.at_level(logging.INFO):
        assert_reads_waveform(tmp_path / "case.csv")
    assert caplog.messages == [
        f"{tmp_path / 'case.csv'}: CO2 from column 4 'CO₂ Wave', in mmHg, at 20 Hz"
    ]


def test_stream_logs_missing_time(tmp_path, caplog):
    rows = format_table(["time_s,co2_mmhg"], "{t},{co2}").splitlines()
    (tmp_path / "case.csv").write_text("\n".join(rows[:500] + rows[650:]))
    with caplog.at_level(logging.INFO):
        list(stream_recording(tmp_path / "case.csv", 100))
    assert "case.csv: 3 s had no valid CO2" in caplog.messages[-1]


def format_trend_row(t, **_):
    return f"{t},{36 + t // 5 % 3}"


@pytest.mark.parametrize(
    ("header", "row", "options", "message"),
    [
        (
            ["time_s,A/CO2,B/CO2"],
            "{t},{co2},{co2}",
            {},
            "more than one .* --column .*: 2 'A/CO2', 3 'B/CO2'$",
        ),
        (["time_s,co2,co2"], "{t},{co2},{co2}", {"column": "co2"}, "more than one"),
        (["time_s,pleth,gas"], "{t},{n},{co2}", {}, "--column .*: 1 'time_s', 2 'pleth', 3 'gas'"),
        (["CO2", "mmHg"], "{t},{co2}", {}, "no column is named as CO2.*--column"),
        (["time_s,co2_mmhg"], "{t},{co2}", {"column": 3}, "has no column '3'"),
        (["co2_mmhg,pleth"], "{co2},{n}", {}, "no time column.*--rate"),
        (["sample,co2_mmhg"], "{i},{co2}", {}, "no time column.*--rate"),
        (["time,co2_mmhg"], "{i},{co2}", {}, "1 Hz.*--rate"),
        (
            ["time,co2_mmhg"],
            lambda t, co2, **_: f"{93030 + t + 40 * (t >= 30)},{co2}",
            {},
            "may be hhmmss",
        ),
        (["time,co2_mmhg"], "{at:%F %H:%M},{co2}", {}, "time never advances.*--rate"),
        (
            ["time,co2_mmhg"],
            lambda t, co2, **_: f"2024-03-04 09:{t // 20:02.0f},{co2}",
            {},
            "too coarse.*--rate",
        ),
        (["co2_mmhg"], "{co2}", {"file_rate_hz": 0}, "--rate must be"),
        (["co2_mmhg"], "{co2}", {"file_rate_hz": float("nan")}, "--rate must be"),
        (
            ["time_s,etco2_mmhg"],
            "{t},38",
            {},
            "seems to be a trend.*--column: 1 'time_s', 2 'etco2_mmhg'",
        ),
        (["time_s,co2_mmhg,etco2_mmhg"], "{t},{co2},38", {"column": 3}, "seems to be a trend"),
        (
            ["time_s,etco2_mmhg"],
            lambda t, **_: f"{t},{38 * (t < 40 or 45 < t < 48)}",
            {},
            "seems to be a trend",
        ),
        (["time_s,co2_mmhg"], format_trend_row, {}, "seems to be a trend"),
        (["time_s,CO2 (V)"], "{t},{co2}", {"unit": "mmHg"}, "not a unit of CO2"),
        (["time_s,CO2 (%)"], lambda t, co2, **_: f"{t},{co2 / 760:.4f}", {}, "a fraction"),
        (["time_s,co2_mmhg"], "{t},{co2}%", {}, "both in"),
        (
            ["ChannelTitle=\tO2\tCO2\tNote"],
            "{t}\t{n}\t{co2}\tok",
            {"unit": "mmHg"},
            "line 1: the sample interval is ''",
        ),
        (["co2_mmhg"], "{co2}\n", {"file_rate_hz": 50}, "every other line is empty"),
    ],
)
def test_read_rejects_ambiguous_input(tmp_path, header, row, options, message):
    (tmp_path / "case.csv").write_text(format_table(header, row))
    with pytest.raises(InputError, match=message):
        read_recording(tmp_path / "case.csv", **options)


@pytest.mark.parametrize(
    ("header", "row", "blank"), [("co2_mmhg", "{co2}", ""), ("co2_mmhg,pleth", "{co2},{n}", ",")]
)
def test_blank_row_without_timestamps_is_missing_sample(tmp_path, header, row, blank):
    rows = format_table([header], row).splitlines()
    rows[501:601] = [blank] * 100
    (tmp_path / "case.csv").write_text("\n".join(rows))
    expected = np.where((TIME_S >= 10) & (TIME_S < 12), np.nan, CO2)
    np.testing.assert_allclose(
        read_recording(tmp_path / "case.csv", file_rate_hz=50).co2_mmhg, expected
    )


@pytest.mark.parametrize(
    ("number_format", "scale", "clock"),
    [("0.0%", 760, "[h]:mm:ss"), ('0.0"%"', 7.6, "h:mm:ss"), ("General", 7.6, "mm:ss.0")],
)
def test_read_workbook_in_percent(tmp_path, number_format, scale, clock):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Time", "CO2 %"])
    for row, (seconds, mmhg) in enumerate(zip(TIME_S.tolist(), CO2.tolist(), strict=True), 2):
        workbook.active.append([(seconds + 86_390) / 86_400, mmhg / scale])
        workbook.active.cell(row, 1).number_format = clock
        workbook.active.cell(row, 2).number_format = number_format
    workbook.save(tmp_path / "case.xlsx")
    assert_reads_waveform(tmp_path / "case.xlsx")


def test_read_bids_sidecar(tmp_path):
    (tmp_path / "a_physio.tsv.gz").write_bytes(
        gzip.compress(format_table([], "{co2}\t{n}", peak=5).encode())
    )
    sidecar = {
        "SamplingFrequency": 50,
        "Columns": ["respiratory_CO2", "cardiac"],
        "respiratory_CO2": {"Units": "%"},
    }
    (tmp_path / "a_physio.json").write_text(json.dumps(sidecar))
    assert_reads_waveform(tmp_path / "a_physio.tsv.gz")
    (tmp_path / "a_physio.json").write_text(json.dumps(sidecar | {"SamplingFrequency": 0}))
    with pytest.raises(InputError, match=r"a_physio\.json.*SamplingFrequency is 0"):
        read_recording(tmp_path / "a_physio.tsv.gz")


@pytest.mark.parametrize("trend_hz", [1, 50, 100])
def test_read_edf_with_trend_and_unknown_length(tmp_path, trend_hz):
    unit = {"physical_dimension": "mmHg", "physical_range": (0, 80)}
    trend = edfio.EdfSignal(np.full(DURATION_S * trend_hz, 37.0), trend_hz, label="EtCO2", **unit)
    data = edfio.Edf([trend, edfio.EdfSignal(CO2, 50, label="Capno", **unit)]).to_bytes()
    (tmp_path / "case.edf").write_bytes(data[:236] + b"-1".ljust(8) + data[244:] + b"cut")
    assert_reads_waveform(tmp_path / "case.edf")


@pytest.mark.parametrize("name", ["case.hea", "case.dat", "case"])
def test_read_wfdb_with_several_samples_per_frame(tmp_path, name):
    frames = np.c_[np.zeros(len(CO2) // 2), np.rint(CO2 * 100).reshape(-1, 2)].astype("<i2")
    frames.tofile(tmp_path / "case.dat")
    signals = "case.dat 16 200/mV 16 0 0 0 0 II\ncase.dat 16x2 100/mmHg 16 0 0 0 0 CO2\n"
    (tmp_path / "case.hea").write_text(f"case 2 25 {len(frames)}\n{signals}")
    assert_reads_waveform(tmp_path / name)


def test_read_wfdb_with_segment_missing_co2(tmp_path):
    raw = np.rint(CO2 * 100).astype("<i2")
    for name, label, part in (
        ("a", "CO2", raw[:1000]),
        ("b", "II", raw[1000:1500]),
        ("c", "CO2", raw[1500:]),
    ):
        part.tofile(tmp_path / f"{name}.dat")
        (tmp_path / f"{name}.hea").write_text(
            f"{name} 1 50 {len(part)}\n{name}.dat 16 100/mmHg 16 0 0 0 0 {label}\n"
        )
    (tmp_path / "all.hea").write_text(
        "all 2 50 0\n~ 0 100/mmHg 16 0 0 0 0 II\n~ 0 100/mmHg 16 0 0 0 0 CO2\n"
    )
    (tmp_path / "case.hea").write_text("case/4 2 50 3000\nall 0\na 1000\nb 500\nc 1500\n")
    expected = np.where((TIME_S >= 20) & (TIME_S < 30), np.nan, CO2)
    np.testing.assert_allclose(read_recording(tmp_path / "case.hea").co2_mmhg, expected)


def test_read_vital_with_late_and_lost_packets(tmp_path):
    import vitaldb

    starts = [start for start in range(0, len(CO2), 25) if start != 2500]
    packets = [
        {"dt": 4e9 + start / 50 + 0.2 * (start == 500), "val": CO2[start : start + 25].astype("f4")}
        for start in starts
    ]
    file = vitaldb.VitalFile()
    file.add_track("Vent/ETCO2", [{"dt": 4e9, "val": 37.0}], unit="mmHg")
    file.add_track("Vent/CO2", packets, srate=50, unit="mmHg")
    file.to_vital(str(tmp_path / "case.vital"), packed=False)
    expected = np.where((TIME_S >= 50) & (TIME_S < 50.5), np.nan, CO2)
    samples = read_recording(tmp_path / "case.vital").co2_mmhg
    assert np.isnan(samples[2500:2525]).all() and np.isnan(samples).sum() <= 27
    assert np.nanmax(np.abs(samples[:2995] - expected[:2995])) < 0.1
    with pytest.raises(InputError, match="is a trend"):
        read_recording(tmp_path / "case.vital", column="ETCO2")


@pytest.mark.parametrize(
    "suffix", [".edf", ".bdf", ".hea", ".vital", ".mat", ".acq", ".xlsx", ".csv"]
)
@pytest.mark.parametrize("content", [b"", b"Dear reader,\n", bytes(range(256))])
def test_read_rejects_wrong_file_format(tmp_path, capsys, suffix, content):
    (tmp_path / f"case{suffix}").write_bytes(content)
    cause = "(corrupt|truncated)"
    if suffix == ".csv":
        cause = "(the file is empty|no column is named as CO2|is a binary file)"
    with pytest.raises(InputError, match=rf"case\{suffix}: {cause}"):
        read_recording(tmp_path / f"case{suffix}")
    assert capsys.readouterr() == ("", "")
