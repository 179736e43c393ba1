import tracemalloc

import edfio
import numpy as np
import pytest

from capnoguard.data import input_files
from capnoguard.data.recordings import read_recording, recording_text, stream_recording
from capnoguard.errors import InputError
from tests.data.waveforms.layouts import synthesize_co2


def format_samples(time_s, co2, header="time_s,co2_mmhg", row="{:.6f},{:.2f}"):
    return "\n".join([header, *map(row.format, time_s, co2)]) + "\n"


TIME_S = np.arange(2000) / 100
CO2 = synthesize_co2(TIME_S)
CLEAN_CSV = format_samples(TIME_S, CO2, row="{:.2f},{:.2f}")


@pytest.fixture
def stream_text(tmp_path):
    """A function that saves text as a recording, and returns its resampled CO2."""

    def read_samples(text, rate_hz=100, unit=None):
        (tmp_path / "case.csv").write_text(text)
        return np.concatenate(list(stream_recording(tmp_path / "case.csv", rate_hz, unit)))

    return read_samples


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_CSV,
        CLEAN_CSV.rstrip(),
        CLEAN_CSV + "20.",
        f"```\n{CLEAN_CSV}```\n",
        CLEAN_CSV.replace(",", ";").replace(".", ","),
        CLEAN_CSV.replace(",", "\t").replace(".", ","),
        CLEAN_CSV.replace("\n", ",\r\n") + ",,\r\n",
        "# Exported at 37 °C\nTime (s), CO₂ [mmHg]\n# bed 3\n" + CLEAN_CSV.partition("\n")[2],
        format_samples(TIME_S * 1000, CO2, "Time,CO2\nms,mmHg"),
        format_samples(TIME_S + 1.8e9, CO2, "timestamp,co2_mmhg"),
        format_samples(TIME_S, CO2, "time,co2_mmhg", "10:15:{:05.2f},{}"),
        format_samples(TIME_S, CO2, "time,co2_mmhg", "2024-01-31T10:15:{:06.3f}Z,{}"),
        format_samples(
            TIME_S, CO2 / 7.50062, "etco2_kpa,CO2 (kPa),time_s,note", '5,{1:.5f},{0:.2f},"a, b"'
        ),
        format_samples(TIME_S, CO2 / 7.6, "time_s,CO2 %", "{:.2f},{:.5f}"),
        format_samples(TIME_S, CO2, "time_s,co2_mmhg,ecg", "{0:.2f},{1},1\n{0:.2f}5,,2"),
    ],
    ids=range(15),
)
def test_stream_reads_csv_variants(stream_text, text):
    np.testing.assert_allclose(stream_text(text), CO2, atol=1e-3)


@pytest.mark.parametrize(
    ("text", "unit", "message"),
    [
        ("", None, "the file is empty"),
        ("time_s,co2_mmhg\n", None, "no samples"),
        ("time_s,co2_mmhg\n0,1\n", None, "one sample"),
        (CLEAN_CSV.replace("co2_mmhg", "o2_mmhg"), "mmHg", "no column is named as CO2"),
        (CLEAN_CSV.replace("co2_mmhg", "co2"), None, "does not name the unit"),
        (CLEAN_CSV, "kPa", "is in mmHg, but --unit says kPa"),
        (CLEAN_CSV.replace("mmhg", "mmhg\ns,kPa"), None, "'co2_mmhg' is both in kPa and in mmHg"),
        (CLEAN_CSV.replace("mmhg", "kpa"), None, r"line \d+: CO2 of .* outside .* kPa"),
        (format_samples(TIME_S, CO2 / 7.5), None, "suggests kPa or percent"),
        (format_samples(TIME_S * 10, CO2), None, "10 Hz, but a waveform needs 20"),
        (format_samples(TIME_S / 60, CO2, "time,co2_mmhg"), None, "may not be seconds"),
        (format_samples(TIME_S / 200, CO2), None, "to 10,000 Hz"),
        (CLEAN_CSV + "3.00,1\n", None, "line 2002: the time goes backwards"),
        (CLEAN_CSV + "1e300,1\n", None, "line 2002: more than the limit of 7 days"),
        (
            CLEAN_CSV + "20.00,#DIV/0!\n",
            None,
            "line 2002, column co2_mmhg: '#DIV/0!' is not a number",
        ),
        (CLEAN_CSV + "#REF!,1\n", None, "line 2002, column time_s"),
        (CLEAN_CSV + "20.00,inf\n", None, "line 2002: CO2 of inf"),
        (CLEAN_CSV.replace(".", ","), None, "line 2: more cells than the 2 columns"),
    ],
    ids=range(18),
)
def test_stream_rejects_invalid_file(stream_text, text, unit, message):
    with pytest.raises(InputError, match=rf"case\.csv.*{message}"):
        stream_text(text, unit=unit)


def test_stream_accepts_low_co2_without_breaths_or_with_confirmed_unit(stream_text):
    assert (
        stream_text(format_samples(TIME_S, 2.5 + 2.5 * np.sin(2 * np.pi * 1.1 * TIME_S))).max() == 5
    )
    assert (
        stream_text(format_samples(TIME_S, np.random.default_rng(0).normal(3.6, 0.3, 2000))).max()
        < 5
    )
    assert stream_text(format_samples(TIME_S, synthesize_co2(TIME_S, 5)), unit="mmHg").max() == 5


@pytest.mark.parametrize("rate_hz", [20, 100, 250])
@pytest.mark.parametrize(
    "filler", ["{:.2f},\n", "{:.2f},-10\n", "{:.2f},-32768\n", "{:.2f},NaN\n", "{:.2f}\n", ""]
)
def test_stream_preserves_missing_data(stream_text, filler, rate_hz):
    lines = CLEAN_CSV.splitlines(keepends=True)
    lines[301:801] = map(filler.format, TIME_S[300:800])
    samples = stream_text("".join(lines), rate_hz)
    time_s = np.arange(len(samples)) / rate_hz
    assert np.isnan(samples[(time_s >= 3) & (time_s <= 7.99)]).all()
    outside = (time_s < 2.96) | (time_s > 8.03)
    np.testing.assert_allclose(samples[outside], synthesize_co2(time_s[outside]), atol=0.2)


def test_downsampling_preserves_one_missing_sample(stream_text):
    assert (
        np.isnan(
            stream_text(format_samples(TIME_S, np.where(TIME_S == 5.02, np.nan, CO2)), 20)
        ).sum()
        == 1
    )


@pytest.mark.parametrize("rate_hz", [20, 100])
@pytest.mark.parametrize(
    "source_hz", [20, 25, 62.5, 125, 300, pytest.param(1000, marks=pytest.mark.slow)]
)
def test_resampling_is_accurate_for_any_block_size(stream_text, monkeypatch, source_hz, rate_hz):
    time_s = np.arange(20 * source_hz) / source_hz
    time_s[1:] += np.random.default_rng(0).uniform(-0.1, 0.1, len(time_s) - 1) / source_hz
    text = format_samples(time_s, synthesize_co2(time_s))
    samples = stream_text(text, rate_hz)
    np.testing.assert_allclose(samples, synthesize_co2(np.arange(len(samples)) / rate_hz), atol=0.5)
    assert abs(len(samples) / rate_hz - 20) < 0.06
    monkeypatch.setattr(input_files, "BLOCK_BYTES", 997)
    np.testing.assert_allclose(stream_text(text, rate_hz), samples, atol=1e-9)


def test_downsampling_does_not_alias_mains_hum(stream_text):
    time_s = np.arange(20_000) / 1000
    assert (
        np.ptp(
            stream_text(format_samples(time_s, 10 + 10 * np.sin(2 * np.pi * 60.2 * time_s)), 20)[1:]
        )
        < 0.5
    )


@pytest.mark.slow
def test_stream_uses_constant_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(input_files, "BLOCK_BYTES", 1 << 17)

    def measure_peak_bytes(text):
        (tmp_path / "case.csv").write_text(text)
        tracemalloc.start()
        count = sum(map(len, stream_recording(tmp_path / "case.csv", 100)))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return count, peak

    _, short_peak = measure_peak_bytes(recording_text(np.tile(CO2, 40), 100) + "3000.00,0\n")
    count, long_peak = measure_peak_bytes(recording_text(np.tile(CO2, 200), 100) + "100000.00,0\n")
    assert count == 10_000_001
    assert long_peak < 1.5 * short_peak


@pytest.mark.parametrize("rate_hz", [20, 62.5, 100, 300])
def test_recording_text_round_trip(tmp_path, rate_hz):
    co2 = np.where((TIME_S > 5) & (TIME_S < 6), np.nan, CO2)
    (tmp_path / "case.csv").write_text(recording_text(co2, rate_hz))
    recording = read_recording(tmp_path / "case.csv")
    assert (recording.rate_hz, recording.flow_ml_s) == (rate_hz, None)
    np.testing.assert_allclose(recording.co2_mmhg, co2)


def test_read_converts_flow_unit(tmp_path):
    (tmp_path / "case.csv").write_text(
        format_samples(TIME_S, CO2, "time_s,co2_mmhg,Flow (L/min)", "{:.2f},{},-6")
    )
    np.testing.assert_allclose(read_recording(tmp_path / "case.csv").flow_ml_s, np.full(2000, -100))


def write_edf(path, label="CO2", dimension="kPa"):
    signals = [
        edfio.EdfSignal(np.linspace(4, 5, 20), 1, label="EtCO2", physical_dimension="kPa"),
        edfio.EdfSignal(CO2 / 7.50062, 100, label=label, physical_dimension=dimension),
        edfio.EdfSignal(np.sin(TIME_S), 100, label="Airflow", physical_dimension="L/s"),
    ]
    edfio.Edf(signals, annotations=[]).write(path)
    return path


@pytest.mark.parametrize(
    ("label", "dimension", "unit"), [("CO2", "kPa", None), ("Resp CO2", "", "kPa")]
)
def test_read_edf(tmp_path, label, dimension, unit):
    recording = read_recording(write_edf(tmp_path / "case.EDF", label, dimension), unit)
    np.testing.assert_allclose(recording.co2_mmhg, CO2, atol=0.01)
    np.testing.assert_allclose(recording.flow_ml_s, 1000 * np.sin(TIME_S), atol=0.1)


@pytest.mark.parametrize(
    ("corrupt_bytes", "message"),
    [
        (lambda data: b"", "truncated EDF"),
        (lambda data: data[:-100], "truncated EDF"),
        (lambda data: data.replace(b"kPa", b"mV "), "not a unit of CO2"),
        (lambda data: data.replace(b"CO2", b"ECG"), "no column is named as CO2"),
        (lambda data: data.replace(b"CO2     ", b"ECG     ").replace(b"EtECG", b"EtCO2"), "1 Hz"),
        (
            lambda data: data.replace(b"EDF+C", b"EDF+D").replace(b"+19\x14", b"+59\x14"),
            "discontinuous",
        ),
    ],
)
def test_read_rejects_invalid_edf(tmp_path, corrupt_bytes, message):
    path = write_edf(tmp_path / "case.edf")
    path.write_bytes(corrupt_bytes(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        read_recording(path)


@pytest.mark.slow
def test_stream_reads_capnobase_exactly(real_data):
    paths = sorted((real_data / "capnobase").glob("*.csv.gz"))
    assert len(paths) == 66
    for path in paths:
        expected = np.loadtxt(path, delimiter=",", skiprows=1)[:, 1] * 7.50062
        np.testing.assert_array_equal(np.concatenate(list(stream_recording(path, 100))), expected)
