"""`capnoguard export runtime`."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from capnoguard import InputError, export_runtime
from capnoguard.codegen import load
from capnoguard.paths import GENERATED_DIR


def copy_apnea_run(directory, **changes):
    shutil.copytree(GENERATED_DIR / "apnea", directory)
    path = directory / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return directory


def change_constants(manifest_path, **changes):
    model = load(manifest_path)
    files = model.generate_files(constants={**model.constants, **changes})
    manifest_path.write_text(files[manifest_path.name])


def test_export_matches_shipped_library(command):
    status, output, _ = command("export", "runtime", "--out", "library")
    assert status == 0
    assert "apnea_full" in output
    shipped = GENERATED_DIR / "runtime"
    expected = {path.relative_to(shipped): path.read_text() for path in shipped.rglob("[!.]*.*")}
    exported = {
        path.relative_to("library"): path.read_text() for path in Path("library").rglob("[!.]*.*")
    }
    assert exported == expected, "generated/runtime is out of date; run `make generate`"


def test_export_of_simulated_capnogram_only_run(tool, tmp_path, caplog):
    run = copy_apnea_run(tmp_path / "run", models=["apnea_capnogram"], simulated=True)
    change_constants(run / "apnea_capnogram.json", STANDS_ALONE=1, SIMULATED=1)
    library = tmp_path / "library"
    export_runtime(library, models=run)
    assert "simulated data" in caplog.text
    header = (library / "src/capnoguard.h").read_text()
    assert "WARNING: a model was trained on simulated data" in header
    assert "CAPNOGUARD_MODELS_SIMULATED 1" in header

    sources = [*library.glob("src/*.c"), library / "examples/host/print_alarms.c"]
    command = [tool("gcc"), f"-I{library / 'src'}", *sources, "-o", tmp_path / "example"]
    subprocess.run(command, check=True)
    lines = subprocess.check_output([tmp_path / "example"], text=True).splitlines()
    changes = [line.partition(": ")[2] for line in lines]
    assert changes == ["alarm 2 has priority 2", "alarm 0 has priority 3"]  # and no model fault


def test_export_rejects_model_that_firmware_rejects(tmp_path):
    run = copy_apnea_run(tmp_path / "run")
    change_constants(run / "apnea_full.json", DELAYS_MS=(15000, 90000))
    with pytest.raises(InputError, match="apnea_full"):
        export_runtime(tmp_path / "library", models=run)
    assert not (tmp_path / "library").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["runtime", "--model", "absent"], "absent: not a run"),
        (["runtime", "--model", GENERATED_DIR / "paco2"], "kind paco2"),
        (["runtime", "--arch", "armv6m"], "--arch"),
        (["runtime", "--no-encode"], "--no-encode"),
        (["apnea", "--model", GENERATED_DIR / "apnea"], "--model"),
    ],
)
def test_export_rejects_arguments(command, arguments, cause):
    status, _, error = command("export", *arguments, "--out", "library")
    assert status == 2
    assert cause in error
    assert not Path("library").exists()
