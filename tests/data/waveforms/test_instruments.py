import gzip
import json
import re
from datetime import datetime, timedelta

import numpy as np
import pytest
from scipy.io import savemat

from capnoguard.data import input_files
from capnoguard.data.recordings import read_recording, stream_recording
from capnoguard.errors import InputError
from tests.data.waveforms import instrument_files as files
from tests.data.waveforms.instrument_files import BELT, CO2, format_labchart_block
from tests.data.waveforms.layouts import format_table, synthesize_co2

MAT_OPTIONS = {"unit": "mmHg", "file_rate_hz": 50}


def read_samples(path, **options):
    return np.concatenate(list(stream_recording(path, 50, **options)))


def read_text(tmp_path, text, encoding="utf-8", **options):
    (tmp_path / "case.txt").write_text(text, encoding)
    return read_samples(tmp_path / "case.txt", **options)


def assert_two_blocks(samples, gap_s, tolerance=0.02):
    """Assert that `samples` are `CO2`, a gap and `CO2` again, apart from the ends of each."""
    second_start = len(CO2) + gap_s * 50
    assert abs(len(samples) - second_start - len(CO2)) <= 1
    assert np.isnan(samples[len(CO2) + 1 : second_start - 1]).all()
    for start in (0, second_start):
        np.testing.assert_allclose(samples[start + 2 : start + 2998], CO2[2:2998], atol=tolerance)


@pytest.mark.parametrize(
    "row",
    [
        "{t:.4f}\t0.5\t{co2}\t130.1",
        "0.5\t{co2}\t130.1",
        "{t:.4f}\t0.5\t{co2}\tNaN",
        "{t:.4f}\t0.5\t{co2}\t",
        "0.5\t{co2}\t",
        "{t:.4f}\t0.5\t{co2}\t130.1\t#* 12 \t#2 mask on",
        "{t:.4f}\t{at:%d.%m.%Y}\t0.5\t{co2}\t130.1",
        "{at:%X.%f}\t0.5\t{co2}\t130.1",
        "{at:%m/%d/%Y}\t{at:%X.%f}\t0.5\t{co2}\t130.1",
    ],
)
def test_labchart_blocks_keep_gap(tmp_path, row):
    text = format_labchart_block(0, row) + format_labchart_block(69, row)
    assert_two_blocks(read_text(tmp_path, text), gap_s=9)


def test_labchart_blocks_with_decimal_commas_and_empty_lines(tmp_path):
    text = format_labchart_block() + "\n" + format_labchart_block(65)
    assert_two_blocks(read_text(tmp_path, text.replace(".", ",").replace("\n", "\r\n")), gap_s=5)


@pytest.mark.parametrize("offset", [0, 20, 120, 400])
def test_labchart_header_spans_text_blocks(tmp_path, monkeypatch, offset):
    first_block = format_labchart_block()
    monkeypatch.setattr(input_files, "BLOCK_BYTES", (len(first_block) + offset) // 3)
    assert_two_blocks(read_text(tmp_path, first_block + format_labchart_block(61)), gap_s=1)


@pytest.mark.parametrize("row", ["{t:.4f}\t0.5\t{co2}\t130.1", "0.5\t{co2}\t130.1"])
def test_labchart_blocks_with_different_rates(tmp_path, row):
    text = format_labchart_block(0, row) + format_labchart_block(62, row, rate_hz=200)
    assert_two_blocks(read_text(tmp_path, text), gap_s=2, tolerance=0.1)


@pytest.mark.parametrize("second_clock_s", [467, 67])  # since the block, or the selection, began
def test_labchart_selection_begins_within_block(tmp_path, second_clock_s):
    text = format_labchart_block(first_time_s=400) + format_labchart_block(second_clock_s)
    assert_two_blocks(read_text(tmp_path, text), gap_s=7)


@pytest.mark.parametrize(
    ("old", "new"),
    [("0.02 s", "20 ms"), ("0.02 s", "20000 µs"), ("UnitName=\t*\tmmHg\tmmHg\n", "")],
)
def test_labchart_header_states_interval_and_unit(tmp_path, old, new):
    text = format_labchart_block(row="0.5\t{co2}\t130.1").replace(old, new)
    np.testing.assert_allclose(read_text(tmp_path, text, "cp1252"), CO2, atol=0.01)


def test_labchart_rejects_cut_in_header(tmp_path):
    with pytest.raises(InputError, match="line 3010: truncated in a block's header"):
        read_text(tmp_path, format_labchart_block() + format_labchart_block(70)[:40])


def test_labchart_rate_option_joins_blocks(tmp_path):
    samples = read_text(tmp_path, format_labchart_block() * 2, file_rate_hz=50)
    np.testing.assert_allclose(samples, np.tile(CO2, 2))


@pytest.mark.parametrize(
    ("second_block", "message"),
    [
        ({"clock_s": 30}, "line 3010: the gap before this block is unknown.*--rate"),
        ({"clock_s": 70, "unit": "%"}, "line 3010: .*'CO2' in 'mmHg' changes to 'CO2' in '%'"),
        ({"clock_s": 70, "row": "{t}\t0.5\tleak\t1"}, "line 3019, column CO2: 'leak'"),
    ],
)
def test_labchart_rejects_inconsistent_block(tmp_path, second_block, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, format_labchart_block() + format_labchart_block(**second_block))


@pytest.mark.parametrize(
    ("table_header", "row"),
    [
        ("CH1\tCH16\t\n3000\t3000\t\n", "{belt}\t{co2}\t"),
        ("CH1,CH16,\n1500,3000,\n", "{belt},{co2},"),
        ("min\tCH1\tCH16\t\n\t3000\t3000\t\n", "{minutes:g}\t{belt}\t{co2}\t"),
        ("min,CH1,CH16,\n,3000 samples,3000 samples,\n", "{minutes:g},{belt},{co2},"),
        ("CH1\tCH16\n", "{belt}\t{co2}"),
        ("", "{belt}\t{co2}"),
        ("", "{minutes:g}\t{belt}\t{co2}"),
    ],
)
def test_acqknowledge_header_states_name_unit_and_interval(tmp_path, caplog, table_header, row):
    samples = read_text(tmp_path, files.format_acqknowledge_text(table_header, row))
    np.testing.assert_allclose(samples[:2999], CO2[:2999], atol=0.02)
    assert "truncated" not in caplog.text


def test_acqknowledge_volts_need_gain(tmp_path):
    text = files.format_acqknowledge_text(unit="Volts", scale=1 / 7.6)
    with pytest.raises(InputError, match=r"'CO2100C' is in 'volts'.*--gain"):
        read_text(tmp_path, text, unit="percent")
    np.testing.assert_allclose(read_text(tmp_path, text, unit="percent", gain=1), CO2)


def test_acqknowledge_text_detects_truncation(tmp_path, caplog):
    lines = files.format_acqknowledge_text().splitlines(keepends=True)
    excerpt = "".join(lines[:2009])
    np.testing.assert_allclose(read_text(tmp_path, excerpt), CO2[:2000])
    assert "truncated; has 2,000 of the 3,000 samples" in caplog.text
    with pytest.raises(InputError, match="truncated; has 2,000 of the 3,000 samples"):
        read_text(tmp_path, excerpt + "0.")


@pytest.mark.parametrize("decimal_mark", [".", ","])
def test_vscapture_needs_only_unit(tmp_path, decimal_mark):
    def format_row(at, co2, **_):
        return (
            f"{at:%d.%m.%Y %X},"
            + f"{co2 / 7.6:.3f}".rstrip("0").rstrip(".").replace(".", decimal_mark)
            + ","
        )

    samples = read_text(tmp_path, format_table([], format_row), "utf-8-sig", unit="percent")
    np.testing.assert_allclose(samples[:2995], CO2[:2995], atol=0.1)


@pytest.mark.parametrize("row", ["{time},{ticks},{count},", "{time},{ticks},{time},{count},"])
@pytest.mark.parametrize("first_ticks", [1_500_000_000, 2**32 - 2048 * 100 + 1000])
def test_vscapture_philips_clock_shows_lost_packet(tmp_path, row, first_ticks):
    lines = []
    for index, co2 in enumerate(synthesize_co2(np.arange(3750) / 62.5)):
        packet = index // 16
        arrival = datetime(2024, 3, 4, 9) + timedelta(
            seconds=packet // 4 * 1.024 + index % 64 / 1e4
        )
        ticks = (first_ticks + 2048 * packet) % 2**32
        if packet != 125:  # from 32 s
            time = f"{arrival:%d-%m-%Y %X.%f}"
            lines.append(row.format(time=time, ticks=ticks, count=round(co2 * 100)) + "\n")
    samples = read_text(tmp_path, "".join(lines), unit="mmHg", gain=0.01)[:2995]
    assert np.flatnonzero(np.isnan(samples)).tolist() == list(range(1599, 1613))
    assert np.nanmax(abs(samples - CO2[:2995])) < 0.1


def write_bids_dataset(root, sidecars):
    """Write one run and `sidecars`, which maps relative paths to JSON. Return the run's path."""
    path = root / "sub-01/ses-a/func/sub-01_ses-a_task-hold_run-1_physio.tsv.gz"
    path.parent.mkdir(parents=True)
    path.write_bytes(gzip.compress(format_table([], "{n}\t{co2}").encode()))
    for name, content in sidecars.items():
        (root / name).write_text(json.dumps(content))
    return path


BIDS_SIDECAR = {"SamplingFrequency": 50, "Columns": ["belt", "co2"], "co2": {"Units": "mmHg"}}
OTHER_RATE = {"SamplingFrequency": 25}


@pytest.mark.parametrize(
    "sidecars",
    [
        {"physio.json": BIDS_SIDECAR},
        {"task-hold_physio.json": BIDS_SIDECAR, "task-rest_physio.json": OTHER_RATE},
        {"task-hold_physio.json": BIDS_SIDECAR, "sub-01/task-hold_bold.json": OTHER_RATE},
        {"physio.json": BIDS_SIDECAR | OTHER_RATE, "task-hold_physio.json": BIDS_SIDECAR},
        {
            "task-hold_physio.json": BIDS_SIDECAR | OTHER_RATE,
            "sub-01/ses-a/sub-01_ses-a_physio.json": {"SamplingFrequency": 50},
        },
    ],
)
def test_bids_sidecars_are_inherited(tmp_path, monkeypatch, sidecars):
    path = write_bids_dataset(tmp_path, sidecars)
    monkeypatch.chdir(path.parent)
    np.testing.assert_allclose(read_samples(path.name), CO2)


@pytest.mark.parametrize(
    ("sidecars", "message"),
    [
        ({"../physio.json": BIDS_SIDECAR}, "no column is named as CO2"),
        (
            {"task-hold_physio.json": BIDS_SIDECAR, "run-1_physio.json": OTHER_RATE},
            "both apply, and differ in SamplingFrequency",
        ),
        ({"physio.json": {"Columns": ["belt", "co2"]}}, "physio.json: .* no SamplingFrequency"),
        ({"physio.json": BIDS_SIDECAR | {"Columns": "co2"}}, "Columns must be a list"),
        (
            {"physio.json": BIDS_SIDECAR | {"Columns": ["time", "belt", "co2"]}},
            "has 2 columns, but Columns in its sidecar lists 3",
        ),
    ],
)
def test_bids_rejects_invalid_sidecars(tmp_path, sidecars, message):
    with pytest.raises(InputError, match=message):
        read_recording(write_bids_dataset(tmp_path / "dataset", sidecars))


@pytest.mark.parametrize("name", ["case.edf", "case.bdf"])
@pytest.mark.parametrize("padding", [b"end", bytes(30), bytes(1024), b" " * 300])
def test_edf_padding_is_ignored(tmp_path, name, padding):
    path = tmp_path / name
    files.write_edf(path)
    path.write_bytes(path.read_bytes() + padding)
    np.testing.assert_allclose(read_samples(path), CO2, atol=0.01)


def test_edf_rejects_records_beyond_stated_count(tmp_path):
    path = tmp_path / "case.edf"
    files.write_edf(path)
    content = path.read_bytes()
    path.write_bytes(content[:236] + b"20".ljust(8) + content[244:])
    with pytest.raises(InputError, match="has 60 data records, but states 20"):
        read_recording(path)


@pytest.mark.parametrize(
    ("variables", "column"),
    [
        ({"co2": CO2, "belt": BELT, "fs": 50, "note": "a note of more than twenty letters"}, None),
        ({"trace": CO2[:, np.newaxis].astype("f4")}, "trace"),
        ({"data": np.c_[BELT, CO2]}, 2),
        ({"data": np.c_[BELT, CO2].T}, "data(2,:)"),
        ({"signal": {"co2": {"y": CO2}, "pleth": {"y": BELT}}}, "co2"),
        ({"runs": np.array([BELT[:30], CO2], object)}, "runs{2}"),
    ],
)
def test_mat_arrays(tmp_path, variables, column):
    savemat(tmp_path / "case.mat", variables, do_compression=True)
    samples = read_samples(tmp_path / "case.mat", column=column, **MAT_OPTIONS)
    np.testing.assert_allclose(samples, CO2, atol=1e-4)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"co2": CO2}, "'co2' has no sample rate; give --rate"),
        ({"a": CO2, "b": BELT}, "--column .*: 1 'a', 2 'b'"),
        ({"fs": 50}, "has no numeric array"),
    ],
)
def test_mat_names_missing_option(tmp_path, variables, message):
    savemat(tmp_path / "case.mat", variables)
    with pytest.raises(InputError, match=message):
        read_recording(tmp_path / "case.mat", unit="mmHg")


@pytest.mark.parametrize("is_integer", [False, True])
def test_labchart_mat_keeps_gap(tmp_path, is_integer):
    files.write_labchart_mat(tmp_path / "case.mat", is_integer)
    assert_two_blocks(read_samples(tmp_path / "case.mat"), gap_s=10)


def test_labchart_mat_rejects_change_of_unit(tmp_path):
    files.write_labchart_mat(tmp_path / "case.mat", second_unit_number=3)
    with pytest.raises(InputError, match="unit of 'CO2' changes between blocks"):
        read_recording(tmp_path / "case.mat", unit="mmHg", gain=1)


# By file name: the writer, and the options needed to read the file.
BINARY_FILES = {
    "case.edf": (files.write_edf, {}),
    "case.bdf": (files.write_edf, {}),
    "case.vital": (files.write_vital, {}),
    "packed.vital": (lambda path: files.write_vital(path, packed=True), {}),
    "case.dat": (files.write_wfdb, {}),
    "case.csv.gz": (files.write_gzip_csv, {}),
    "case.xlsx": (files.write_workbook, {}),
    "version4.mat": (lambda path: files.write_acqknowledge_mat(path, format="4"), {}),
    "version6.mat": (files.write_acqknowledge_mat, {}),
    "version7.mat": (lambda path: files.write_acqknowledge_mat(path, do_compression=True), {}),
    "hdf5.mat": (files.write_hdf5_mat, MAT_OPTIONS),
    "case.acq": (files.write_acq, {}),
    "compressed.acq": (lambda path: files.write_acq(path, is_compressed=True), {}),
}


@pytest.mark.parametrize("name", BINARY_FILES)
def test_binary_format_is_read_whole_and_rejected_when_cut(tmp_path, capsys, caplog, name):
    write_file, options = BINARY_FILES[name]
    path = tmp_path / name
    write_file(path)
    np.testing.assert_allclose(read_samples(path, **options), CO2, atol=0.01)
    assert "truncated" not in caplog.text

    content = path.read_bytes()
    trailer_bytes = 102 if name == "case.acq" else 0
    data_end = len(content) - trailer_bytes
    for length in [*np.random.default_rng(0).integers(30, data_end, 10), data_end - 1]:
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=rf"{re.escape(path.stem)}\..*truncated"):
            read_samples(path, **options)
    assert capsys.readouterr() == ("", "")


def test_acq_cut_after_samples_is_read_and_reported(tmp_path, caplog):
    path = tmp_path / "case.acq"
    files.write_acq(path)
    path.write_bytes(path.read_bytes()[:-50])
    np.testing.assert_allclose(read_samples(path), CO2, atol=0.01)
    assert "markers or journal are truncated" in caplog.text


@pytest.mark.parametrize("block_bytes", [7, 1 << 20])
def test_vital_rejects_incomplete_packet_in_complete_gzip(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr("capnoguard.data.waveforms.formats.vital.BLOCK_BYTES", block_bytes)
    path = tmp_path / "case.vital"
    files.write_vital(path)
    np.testing.assert_allclose(read_samples(path), CO2, atol=0.01)
    path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes())[:-300]))
    with pytest.raises(InputError, match=r"truncated \.vital file \(its last packet"):
        read_recording(path)


@pytest.mark.parametrize(
    ("write_file", "detail"),
    [
        (files.write_acqknowledge_mat, "a MAT file"),
        (files.write_vital, "a Vital Recorder file"),
        (files.write_workbook, "a ZIP archive"),
        (files.write_acq, "has NUL bytes"),
        (files.write_edf, "has NUL bytes|has control characters"),
        (lambda path: path.write_bytes(b"a\n" + bytes(range(1, 256)) * 9), "control characters"),
    ],
)
def test_binary_file_with_text_suffix_is_named(tmp_path, write_file, detail):
    write_file(tmp_path / "case.txt")
    with pytest.raises(InputError, match=rf"case\.txt: is a binary file, not text .*({detail})"):
        read_recording(tmp_path / "case.txt")


@pytest.mark.parametrize(
    ("name", "scale", "options"),
    [
        ("co2", 100, {"gain": 0.01, "unit": "mmHg"}),
        ("CO2 (V)", 1 / 76, {"gain": 10, "unit": "percent"}),
        ("CO2 (%)", 1 / 7.13, {"gain": 7.13, "unit": "mmHg"}),
        ("co2_mmhg", 10, {"gain": 0.1}),
    ],
)
def test_gain_scales_values(tmp_path, name, scale, options):
    text = format_table([f"time_s,{name}"], lambda t, co2, **_: f"{t},{co2 * scale}")
    np.testing.assert_allclose(read_text(tmp_path, text, **options), CO2, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gain": 0, "unit": "mmHg"}, "--gain must be .* not 0"),
        ({"gain": -1, "unit": "mmHg"}, "--gain must be .* not -1"),
        ({"gain": np.nan, "unit": "mmHg"}, "--gain must be .* not nan"),
        ({"gain": 10}, "is in 'v'.*--unit"),
        ({"gain": 10, "unit": "mmHg"}, r"outside what sensors measure \(up to 160 mmHg\).*--gain"),
        ({"gain": 0.1, "unit": "mmHg"}, "no breath above 3.8 mmHg.*--gain"),
    ],
)
def test_gain_rejects_implausible_result(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, format_table(["time_s,CO2 (V)"], "{t},{co2}"), **options)


def test_gain_option_reaches_replay_and_import(command, tmp_path):
    rows = format_table(["time_s,co2"], lambda t, co2, **_: f"{t},{co2 * 100:.0f}")
    (tmp_path / "counts.csv").write_text(rows)
    options = ("--gain", "0.01", "--unit", "mmHg")
    status, output, errors = command("replay", "counts.csv", *options)
    assert (status, output.splitlines()[-1]) == (0, "breaths: 12, predictions: 0, alarms: 0")
    assert "column 2 'co2' times 0.01, in mmHg" in errors
    assert command("import", "logs", "counts.csv", "--out", "dataset", *options)[0] == 0
    assert ",normal" in (tmp_path / "dataset/states.csv").read_text()
    (tmp_path / "capture.bin").write_bytes(bytes(100))
    status, _, errors = command("replay", "capture.bin", *options)
    assert status == 2 and "--gain" in errors
