"""The files in rds/ have two invented patients, saved by R in the format of the authors' files."""

import functools
import http.server
import re
import resource
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import rdata

from capnoguard.cli import main
from capnoguard.data.apnea_dataset import read_apnea_dataset
from capnoguard.data.patients import Dose, PatientDetails, PatientRecord, StateRun
from capnoguard.errors import InputError
from capnoguard.importers import conway

SAMPLES = Path(__file__).parent / "rds"
STATES, PATIENTS = SAMPLES / "states.rds", SAMPLES / "patients.rds"
EXPECTED = [
    PatientRecord(
        "p001",
        [
            StateRun(0, 10, "normal"),
            StateRun(10, 4, "hypoventilation"),
            StateRun(14, 31, "apnea"),
            StateRun(45, 5, "unknown"),
            StateRun(50, 10, "bradypnea"),
        ],
        [Dose(0, {"midazolam_mg": 1.5, "fentanyl_ug": 25}), Dose(40, {"fentanyl_ug": 50})],
        PatientDetails(61, True, 26.8, 2, False),
    ),
    PatientRecord(
        "p002",
        [StateRun(0, 5, "normal"), StateRun(5, 16, "apnea"), StateRun(21, 9, "hypoventilation")],
        [Dose(0, {"midazolam_mg": 2})],
        PatientDetails(90, False, None, 4, True),
    ),
]


class Handler(http.server.SimpleHTTPRequestHandler):
    """Serve the sample files, a redirect and a truncated response."""

    def do_GET(self):
        if self.path == "/redirect":
            self.send_response(302)
            self.send_header("Location", "/states.rds")
            self.end_headers()
        elif self.path == "/truncated":
            self.send_response(200)
            self.send_header("Content-Length", "9999")
            self.end_headers()
            self.wfile.write(STATES.read_bytes()[:50])
        else:
            super().do_GET()


@pytest.fixture
def server_url(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(Handler, directory=SAMPLES)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(autouse=True)
def disable_published_urls(monkeypatch):
    monkeypatch.setattr(conway, "PUBLISHED_SOURCES", ())


def read_output_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("[!.]*")}


def build_state_tables(record_id="B7", **overrides):
    """Return the content of a states file with one patient. An override of None omits a column."""
    columns = {"state": [0, 5], "Midazolam": [1, np.nan], "Fentanyl": [np.nan, np.nan]} | overrides
    table = {name: np.array(values, float) for name, values in columns.items() if values}
    return {record_id: table}


@pytest.mark.parametrize("sources", [(STATES, PATIENTS), (PATIENTS, STATES)])
def test_import_accepts_files_in_either_order(tmp_path, capsys, sources):
    assert main(["import", "conway", *map(str, sources), "--out", str(tmp_path)]) == 0
    assert read_apnea_dataset(tmp_path).patients == EXPECTED
    assert "2 (1 prolonged, 1 short" in capsys.readouterr().out
    # Neither the original record IDs nor unused columns are copied.
    for content in read_output_files(tmp_path).values():
        assert b"B7" not in content
        assert b"private" not in content


def test_import_downloads_by_default(tmp_path, monkeypatch, server_url):
    urls = (f"{server_url}/redirect", f"{server_url}/patients.rds")
    monkeypatch.setattr(conway, "PUBLISHED_SOURCES", urls)
    assert conway.import_conway(tmp_path) == EXPECTED


@pytest.mark.parametrize(
    ("url_path", "message"),
    [("absent", "404"), ("truncated", "closed early"), ("", "not an RDS file")],
)
def test_failed_download_writes_nothing(tmp_path, server_url, url_path, message):
    with pytest.raises(InputError, match=message):
        conway.import_conway(tmp_path / "out", [f"{server_url}/{url_path}", PATIENTS])
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no such file"),
        (b"", "the file is empty"),
        (b"patient,state\n", "not an RDS file"),
        (STATES.read_bytes()[:-20], "corrupt RDS file"),
        (PATIENTS.read_bytes(), "not the study's states"),
        (build_state_tables("C1"), "0 rows for patient 'C1'"),
        (build_state_tables(state=None), "patient 'B7': column state"),
        (build_state_tables(state=[0, 12]), "row 2: state 12"),
        (build_state_tables(Fentanyl=[0.05, np.nan]), r"row 1: fentanyl_ug.*0\.05"),
    ],
    ids=range(9),
)
def test_import_rejects_invalid_file(tmp_path, capsys, content, message):
    path = tmp_path / "states.rds"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content is not None:
        rdata.write_rds(path, content)
    assert main(["import", "conway", str(path), str(PATIENTS), "--out", str(tmp_path / "out")]) == 2
    (error_line,) = capsys.readouterr().err.splitlines()
    assert re.search(message, error_line)


def test_import_does_not_overwrite_user_file(tmp_path):
    (tmp_path / "doses.csv").write_text("user data")
    with pytest.raises(InputError, match=r"doses\.csv.*not written by capnoguard"):
        conway.import_conway(tmp_path, [STATES, PATIENTS])
    assert read_output_files(tmp_path) == {"doses.csv": b"user data"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setup_code", "max_file_bytes", "expected_status"),
    [
        pytest.param("", 100, 2, id="full disk"),
        # fsync is called after the new files are staged and before they replace the old ones.
        pytest.param(
            "os.fsync = lambda _: os.kill(os.getpid(), 9)", 1 << 30, -signal.SIGKILL, id="killed"
        ),
    ],
)
def test_failed_write_keeps_previous_dataset(tmp_path, setup_code, max_file_bytes, expected_status):
    output_directory = tmp_path / "out"
    rdata.write_rds(tmp_path / "previous.rds", build_state_tables())
    conway.import_conway(output_directory, [tmp_path / "previous.rds", PATIENTS])
    previous_files = read_output_files(output_directory)

    script = f"import os, sys\nfrom capnoguard.cli import main\n{setup_code}\nsys.exit(main())"
    arguments = ["import", "conway", STATES, PATIENTS, "--out", output_directory]
    limits = (max_file_bytes, max_file_bytes)
    process = subprocess.run(
        [sys.executable, "-Bc", script, *arguments],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limits),
        capture_output=True,
    )
    assert process.returncode == expected_status
    assert read_output_files(output_directory) == previous_files

    conway.import_conway(output_directory, [STATES, PATIENTS])
    assert read_apnea_dataset(output_directory).patients == EXPECTED
