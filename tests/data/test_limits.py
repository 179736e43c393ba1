"""Inputs beyond each limit are rejected by a process with limited memory and CPU time."""

import gzip
import subprocess
import sys
import zipfile

import pytest

READER_SCRIPT = """
import resource, sys
from pathlib import Path
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from capnoguard.data.device_log import read_log
from capnoguard.data.recordings import read_recording
from capnoguard.data.tables.reader import Table
from capnoguard.importers.rds import read_rds
readers = {
    "table": lambda path: Table(path, str.isalpha),
    "recording": read_recording,
    "log": lambda path: list(read_log(path)),
    "rds": read_rds,
}
readers[sys.argv[1]](Path(sys.argv[2]))
"""
HEADER = b"time_s,co2_mmhg\n"


def make_gzip_writer(prefix, filler):
    """Return a function that writes a gzip file which decompresses to 4 GB."""
    return lambda path: path.write_bytes(
        gzip.compress(prefix) + gzip.compress(filler * ((1 << 20) // len(filler))) * 4096
    )


def write_huge_file(path):
    with path.open("wb") as file:
        file.write(HEADER + b"0,1\n" * 1000)
        file.truncate(5 << 30)  # sparse, so it uses no disk space


def write_oversized_workbook(path):
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book,
        book.open("xl/a.xml", "w") as part,
    ):
        for _ in range(201):
            part.write(bytes(1 << 20))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reader", "name", "write", "message"),
    [
        ("recording", "a.csv.gz", make_gzip_writer(HEADER, b"\n"), "200 times its size"),
        ("recording", "a.csv.gz", make_gzip_writer(HEADER, b"1"), "line longer than the limit"),
        ("table", "a.csv.gz", make_gzip_writer(HEADER, b"1,1\n"), "limit of 1,000,000 rows"),
        (
            "log",
            "a.jsonl.gz",
            make_gzip_writer(b"", b'{"t": 0, "event": "x"}\n'),
            "200 times its size",
        ),
        ("rds", "a.rds", make_gzip_writer(b"X\n", b"\0"), "limit of 256 MB"),
        ("recording", "a.csv", write_huge_file, "limit of 4,096 MB"),
        ("table", "a.csv", write_huge_file, "limit of 200 MB"),
        ("table", "a.xlsx", write_oversized_workbook, "limit of 200 MB"),
        (
            "table",
            "a.csv",
            lambda path: path.write_bytes(b"a,b,c,d,e\n" + b"10,20,30,40,50\n" * 1_000_001),
            "limit of 1,000,000 rows",
        ),
        (
            "recording",
            "a.csv",
            lambda path: path.write_bytes(HEADER + b"0,1\n.01,1\n.02,1\n6e5,1\n"),
            "limit of 20,000,000 samples",
        ),
    ],
)
def test_oversized_input_is_rejected_within_resource_limits(tmp_path, reader, name, write, message):
    write(tmp_path / name)
    result = subprocess.run(
        [sys.executable, "-c", READER_SCRIPT, reader, tmp_path / name],
        capture_output=True,
        text=True,
    )
    last_line = result.stderr.splitlines()[-1]
    assert last_line.startswith(f"capnoguard.errors.InputError: {tmp_path / name}")
    assert message in last_line
