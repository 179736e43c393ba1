"""Writers for synthetic files in the formats of laboratory software, each holding `CO2`."""

import gzip
import struct
import zlib
from datetime import datetime, timedelta

import edfio
import numpy as np
from scipy.io import savemat

from tests.data.waveforms.layouts import DURATION_S, synthesize_co2

RATE_HZ = 50
TIME_S = np.arange(DURATION_S * RATE_HZ) / RATE_HZ
CO2 = synthesize_co2(TIME_S)
BELT = np.round(np.sin(TIME_S), 3)


def format_labchart_block(
    clock_s=0,
    row="{t:.4f}\t0.5\t{co2}\t130.1",
    rate_hz=RATE_HZ,
    first_time_s=0,
    duration_s=DURATION_S,
    unit="mmHg",
):
    """Return one block, recorded from `clock_s`. `row` formats the fields `t`, `at` and `co2`."""
    lines = [
        f"Interval=\t{1 / rate_hz:g} s",
        f"ExcelDateTime=\t{45352.5 + clock_s / 86400:.16e}\t03/01/24 12:00:00.000000",
        "TimeFormat=\tStartOfBlock",
        "DateFormat=\t",
        "ChannelTitle=\tScanner trigger\tCO2\tO2",
        f"Range=\t2.000 V\t50.0 {unit}\t180.0 mmHg",
        f"UnitName=\t*\t{unit}\tmmHg",
        "TopValue=\t*\t56.00\t180.00",
        "BottomValue=\t*\t-0.10\t-1.00",
    ]
    times_s = np.arange(duration_s * rate_hz) / rate_hz
    for time_s, co2 in zip(times_s.tolist(), synthesize_co2(times_s).tolist(), strict=True):
        timestamp = datetime(2024, 3, 1, 12) + timedelta(seconds=clock_s + time_s)
        lines.append(row.format(t=first_time_s + time_s, at=timestamp, co2=co2))
    return "".join(f"{line}\n" for line in lines)


def format_acqknowledge_text(
    table_header="CH1\tCH16\t\n3000\t3000\t\n", row="{belt}\t{co2}\t", unit="mmHg", scale=1
):
    header = (
        f"C:\\study\\a.acq\n20 msec/sample\n2 channels\nBelt, RSP100C\nVolts\nCO2100C\n{unit}\n"
    )
    samples = zip(TIME_S / 60, BELT, CO2 * scale, strict=True)
    rows = [row.format(minutes=time, belt=belt, co2=co2) + "\n" for time, belt, co2 in samples]
    return header + table_header + "".join(rows)


def write_edf(path):
    is_bdf = path.suffix == ".bdf"
    file_class, signal_class = (
        (edfio.Bdf, edfio.BdfSignal) if is_bdf else (edfio.Edf, edfio.EdfSignal)
    )
    signal = signal_class(CO2, RATE_HZ, label="CO2", physical_dimension="mmHg")
    file_class([signal]).write(path)


def write_vital(path, packed=False):
    import vitaldb

    file = vitaldb.VitalFile()
    for name, values in (("Monitor/RESP", BELT), ("Monitor/CO2", CO2)):
        rows = values.astype("f4").reshape(-1, RATE_HZ)
        packets = [{"dt": 1.7e9 + second, "val": row} for second, row in enumerate(rows)]
        file.add_track(name, packets, srate=RATE_HZ, unit="mmHg")
    file.to_vital(str(path), packed=packed)


def write_wfdb(path):
    """Write the header, and the signal file `path`."""
    np.c_[np.rint(CO2 * 100), np.zeros(len(CO2))].astype("<i2").tofile(path)
    signals = f"{path.name} 16 100/mmHg 16 0 0 0 0 CO2\n{path.name} 16 200/mV 16 0 0 0 0 II\n"
    path.with_suffix(".hea").write_text(f"{path.stem} 2 {RATE_HZ} {len(CO2)}\n{signals}")


def write_gzip_csv(path):
    rows = "".join(f"{time_s},{co2}\n" for time_s, co2 in zip(TIME_S, CO2, strict=True))
    path.write_bytes(gzip.compress(f"time_s,co2_mmhg\n{rows}".encode()))


def write_workbook(path):
    import openpyxl

    workbook = openpyxl.Workbook()
    for row in [("time_s", "co2_mmhg"), *zip(TIME_S.tolist(), CO2.tolist(), strict=True)]:
        workbook.active.append(row)
    workbook.save(path)


def write_acqknowledge_mat(path, **options):
    variables = {
        "data": np.c_[BELT, CO2],
        "labels": np.array(["Belt", "CO2 "]),
        "units": np.array(["Volts", "mmHg "]),
        "isi": 1000 / RATE_HZ,
        "isi_units": "ms",
    }
    savemat(path, variables, **options)


def write_labchart_mat(path, is_integer=False, second_unit_number=2):
    """Write three blocks, at 0, 62 and 70 s. The CO2 channel is empty in the second."""
    count = len(CO2)
    variables = {
        "data": np.r_[BELT, CO2, BELT[:100], BELT, CO2],
        "datastart": np.array(
            [[1, 2 * count + 1, 2 * count + 101], [count + 1, -1, 3 * count + 101]]
        ),
        "dataend": np.array(
            [[count, 2 * count + 100, 3 * count + 100], [2 * count, -1, 4 * count + 100]]
        ),
        "titles": np.array(["Belt", "CO2 "]),
        "samplerate": np.array([[50.0, 50, 50], [50, 0, 50]]),
        "unittext": np.array(["V   ", "mmHg", "%   "]),
        "unittextmap": np.array([[1.0, 1, 1], [2, -1, second_unit_number]]),
        "blocktimes": 739312.5 + np.array([0, 62, 70]) / 86400,
    }
    if is_integer:
        variables["data"] = np.rint(variables["data"] * 100 - 700).astype("i2")
        variables["scaleoffset"] = np.full((2, 3), 700.0)
        variables["scaleunits"] = np.full((2, 3), 0.01)
    savemat(path, variables, format="4")


def write_hdf5_mat(path):
    """Write a MAT file of version 7.3, with nested structs as in CapnoBase."""
    import h5py

    with h5py.File(path, "w", userblock_size=512) as file:
        file["signal/co2/y"] = CO2[np.newaxis]
        file["signal/pleth/y"] = BELT[np.newaxis]
        file["param/samplingrate/co2"] = [[50.0]]
        file["meta/note"] = np.array([[ord("a")]] * 30, "u2")
        file["meta/note"].attrs["MATLAB_class"] = np.bytes_("char")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_acq(path, is_compressed=False):
    """Write revision 41 of the format: a float belt at 100 Hz, and integer CO2 at 50 Hz."""
    belt = np.repeat(BELT, 2).astype("<f8")
    counts = np.rint((CO2 - 2) * 100).astype("<i2")
    graph_header = bytearray(1944)
    struct.pack_into("<hiihhhd", graph_header, 0, 0, 41, len(graph_header), 2, 0, 0, 10.0)
    struct.pack_into("<i", graph_header, 1936, is_compressed)
    parts = [graph_header]
    for name, unit, samples, divider in (
        (b"Belt", b"Volts", belt, 1),
        (b"CO2", b"mmHg", counts, 2),
    ):
        header = bytearray(254)
        struct.pack_into("<ih40s", header, 0, len(header), 0, name)
        struct.pack_into("<20sidd", header, 68, unit, len(samples), 0.01, 2.0)
        struct.pack_into("<h", header, 250, divider)
        parts.append(header)
    parts.append(struct.pack("<6h", 4, 0, 8, 1, 2, 2))  # no foreign data; the sample types
    if not is_compressed:
        frames = np.rec.fromarrays([belt[::2], counts, belt[1::2]], formats="<f8,<i2,<f8")
        parts.append(frames.tobytes())
    parts.append(bytes(8 + 84))  # no markers
    parts.append(b"\x44\x33\x22\x11" + bytes(6))  # an empty journal
    if is_compressed:
        parts.append(bytes(38))
        for samples in (belt, counts):
            data = zlib.compress(samples.tobytes())
            parts += [bytes(52), struct.pack("<ii", samples.nbytes, len(data)), data]
    path.write_bytes(b"".join(parts))
