import json
import re

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.sparse import csr_matrix
from xgboost import XGBClassifier

from capnoguard.codegen import convert, load
from capnoguard.files import write_output
from capnoguard.paths import GENERATED_DIR
from capnoguard.runs import MODEL_KINDS, load_run
from tests.codegen import samples

ROWS, TARGET = samples.generate_rows(0)
FRAME = pd.DataFrame(
    ROWS, columns=["female", "offset", "EtCO₂ (mmHg)", "it's", "time s", "a*/b", "ASA"]
)


@pytest.fixture
def export(command):
    """Return a function that runs the command in a directory with forest.joblib and rows.csv."""
    joblib.dump(samples.fit_estimator(samples.make_small_forest(), FRAME, TARGET), "forest.joblib")
    FRAME.to_csv("rows.csv", index=False)

    def run(arguments, source="forest.joblib"):
        status, output, messages = command("export", source, "--out", "out", *arguments.split())
        return status, output + messages

    return run


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("[!.]*.*"))


def test_export_writes_model_files(export, tmp_path):
    status, output = export("--data rows.csv")
    assert status == 0
    assert list_files(tmp_path / "out") == [
        "forest.c",
        "forest.h",
        "forest.json",
        "forest.mpy",
        "forest.py",
    ]
    assert f"flash {(tmp_path / 'out/forest.mpy').stat().st_size:,} B, heap" in output
    manifest = json.loads((tmp_path / "out/forest.json").read_text())
    assert [feature["name"] for feature in manifest["features"]] == list(FRAME)
    assert manifest["proof"]["largest_error"] <= manifest["error_bound"] < 1e-4
    for suffix in "py", "c", "h":
        opening = (tmp_path / f"out/forest.{suffix}").read_text()[:2000]
        assert all(text in opening for text in (manifest["digest"], "time s", "any float32 value"))


def test_export_writes_optional_outputs(export, tmp_path):
    assert export("--data rows.csv --name Café-2 --optimize speed --arch armv6m --stock")[0] == 0
    assert {"Cafe_2.mpy", "viper/Cafe_2.py", "stock/Cafe_2.c", "stock/Cafe_2.py"} < set(
        list_files(tmp_path / "out")
    )
    assert load("out/Cafe_2.json").optimize == "speed"


def test_second_export_removes_stale_files(export, tmp_path):
    export("--data rows.csv --name other")
    export("--data rows.csv")
    plain = list_files(tmp_path / "out")
    export("--data rows.csv --arch armv6m --stock")
    (tmp_path / "out/stock/forest.c").write_text("edited")
    export("--data rows.csv")
    assert list_files(tmp_path / "out") == [*plain, "stock/forest.c"]


def test_export_protects_other_runs_and_drops_stale_reports(export, tmp_path):
    run = {path.name: path.read_bytes() for path in (GENERATED_DIR / "paco2").glob("[!.]*")}
    write_output(tmp_path / "out", "paco2 run", run | {"report.html": "of this run"})
    assert export("--arch armv6m", "paco2")[0] == 0
    assert {"report.html", "viper/paco2.py"} < set(list_files(tmp_path / "out"))
    before = list_files(tmp_path / "out")
    for status, output in (export("", "apnea"), export("--name paco2 --data rows.csv")):
        assert status == 2
        assert "paco2 run" in output
    assert list_files(tmp_path / "out") == before

    write_output(
        tmp_path / "out",
        "paco2 run",
        run | {"report.html": "of another", "run.json": run["run.json"] + b" "},
    )
    assert export("", "paco2")[0] == 0
    assert {name.split(".")[0] for name in list_files(tmp_path / "out")} == {"paco2", "run"}


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_export_bundled_run_by_kind(export, tmp_path, kind):
    assert export("", kind)[0] == 0
    for name in load_run(GENERATED_DIR / kind).models:
        assert load(f"out/{name}.json").digest == load(GENERATED_DIR / kind / f"{name}.json").digest
        assert ("_delay_ms(" in (tmp_path / f"out/{name}.h").read_text()) == (kind == "apnea")


def test_header_names_classes(export, tmp_path):
    joblib.dump(
        samples.make_small_forest().fit(FRAME, np.where(TARGET > 0, "sick */", "well")),
        "forest.joblib",
    )
    output = export("--data rows.csv")[1]
    for text in output, (tmp_path / "out/forest.h").read_text():
        assert 'probability of class "well", not "sick \\u002a/"' in " ".join(
            text.replace("\n *", "").split()
        )


@pytest.mark.parametrize("file", ["m.json", "m.ubj", "early.json", "m.txt"])
def test_export_booster_file_without_unpickling(export, tmp_path, monkeypatch, file):
    monkeypatch.delattr(joblib, "load")
    frame = samples.generate_raw_rows(0)[["normal", "count", "grade", "site"]].rename(
        columns={"normal": "heart rate"}
    )
    frame.to_csv("rows.csv", index=False)
    frame = frame.astype({"grade": "category", "site": "category"})
    labels = samples.generate_raw_target(0, "classes")
    if file == "m.txt":
        booster = lightgbm.train(
            {"objective": "multiclass", "num_class": 3, "verbose": -1},
            lightgbm.Dataset(frame, labels),
            4,
        )
        expected = booster.predict(frame)
    elif file == "early.json":
        booster = XGBClassifier(early_stopping_rounds=3, enable_categorical=True, n_jobs=1)
        expected = booster.fit(
            frame[:200], labels[:200], eval_set=[(frame[200:], labels[200:])], verbose=0
        ).predict_proba(frame)
    else:
        matrix = xgboost.DMatrix(frame, labels > 0, enable_categorical=True)
        booster = xgboost.train({"objective": "binary:logistic", "nthread": 1}, matrix, 4)
        expected = booster.predict(matrix)
    booster.save_model(file)
    assert export("--data rows.csv --name m", file)[0] == 0
    assert load("out/m.json").predict(frame) == pytest.approx(expected, abs=5e-4)
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:900])
    status, output = export("--data rows.csv --name m", file)
    assert status == 2
    assert re.search(f"{file}: .*(truncated|cannot read)", output)


def test_export_reports_xgboost_zero_handling(export):
    sparse = csr_matrix(ROWS)
    estimator = samples.fit_estimator(samples.make_small_xgboost(), sparse, TARGET)
    joblib.dump(estimator, "forest.joblib")
    assert np.abs(estimator.predict_proba(sparse) - estimator.predict_proba(ROWS)).max() > 0.05
    for option, reading, rows in (
        ("", "dense rows", ROWS),
        ("--sparse", "sparse rows, in which 0 counts", sparse),
    ):
        assert reading in export(f"--data rows.csv {option}")[1]
        assert load("out/forest.json").predict(ROWS) == pytest.approx(
            estimator.predict_proba(rows)[:, 1], abs=5e-4
        )
    assert (
        convert(estimator, sparse).program.format_listing()
        == load("out/forest.json").program.format_listing()
    )


def test_no_encode_rejects_ranked_feature(export, tmp_path):
    assert export("--data rows.csv --no-encode")[0] == 0
    assert not any(
        "encode" in (tmp_path / f"out/forest.{suffix}").read_text() for suffix in ("py", "c", "h")
    )
    status, output = export("--data rows.csv --no-encode --no-grids")
    assert status == 2
    assert "--no-encode cannot be used" in output


def test_export_reads_default_pandas_header(export):
    joblib.dump(samples.fit_estimator(samples.make_small_forest(), ROWS, TARGET), "forest.joblib")
    pd.DataFrame(ROWS).to_csv("rows.csv")
    assert export("--data rows.csv")[0] == 0
    assert load("out/forest.json").proof.rows == len(ROWS)


def test_export_selects_columns_by_name(export):
    export("--data rows.csv")
    digest = load("out/forest.json").digest
    FRAME.iloc[:, ::-1].assign(label=[1, None] * 100, note="text").to_csv(
        "saved.csv", sep=";", decimal=","
    )
    assert export("--data saved.csv")[0] == 0
    assert load("out/forest.json").digest == digest


def test_export_run_without_unpickling(export, tmp_path, monkeypatch):
    monkeypatch.delattr(joblib, "load")
    run = load_run(GENERATED_DIR / "apnea")
    assert export("--optimize speed", run.folder)[0] == 0
    assert load_run(tmp_path / "out").models == run.models
    for name in run.models:
        bundled = load(run.folder / f"{name}.json")
        exported = load(f"out/{name}.json")
        assert exported.optimize == "speed"
        assert exported.copy_with(bundled.optimize).generate_files() == bundled.generate_files()


def test_apnea_header_states_firmware_rounding(export, tmp_path):
    assert export("", "apnea")[0] == 0
    header = " ".join((tmp_path / "out/apnea_full.h").read_text().replace("\n *", "").split())
    assert "rounds some of them down" in header
    assert "round(value" not in header


@pytest.mark.parametrize("budget", ["--max-flash", "--max-ram"])
def test_export_over_budget_writes_nothing(export, tmp_path, budget):
    status, output = export(f"--data rows.csv {budget} 500")
    assert status == 1
    assert f"{budget} 500" in output
    assert not (tmp_path / "out").exists()
    assert export(f"--data rows.csv {budget} 50000")[0] == 0


def test_export_keeps_user_file(export, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/forest.c").write_text("mine")
    status, output = export("--data rows.csv")
    assert status == 2
    assert "forest.c" in output
    assert list_files(tmp_path / "out") == ["forest.c"]
    assert (tmp_path / "out/forest.c").read_text() == "mine"


@pytest.mark.parametrize(
    ("source", "arguments", "cause"),
    [
        ("absent.joblib", "--data rows.csv", "absent.joblib: no such file"),
        ("empty", "--data rows.csv", "empty: not a joblib file"),
        ("rows.csv", "--data rows.csv", "rows.csv: not a joblib file"),
        ("dict.joblib", "--data rows.csv", "dict.joblib: builtins.dict cannot be exported"),
        ("unnamed.joblib", "--data rows.csv", "rows.csv: has 7 numeric columns"),
        ("forest.joblib", "", "needs --data"),
        ("forest.joblib", "--data absent.csv", "absent.csv"),
        ("forest.joblib", "--data empty", "empty"),
        ("forest.joblib", "--data short.csv", "ASA"),
        ("linear.joblib", "--data blank.csv", "row 2, feature 'ASA': the value is missing"),
        ("forest.joblib", "--data word.csv", "word.csv.*line 3"),
        ("forest.joblib", "--data rows.csv --arch z80", "--arch must be .*z80"),
        ("forest.joblib", "--data rows.csv --tolerance 0", "tolerance must be .*, not 0"),
        (
            "forest.joblib",
            "--data rows.csv --arch x64 --micropython .",
            "not a MicroPython source tree",
        ),
        (".", "", "not a run"),
        (GENERATED_DIR / "apnea", "--name other", "--name must be one of .*, not 'other'"),
    ],
)
def test_export_rejects_bad_input(export, tmp_path, source, arguments, cause):
    (tmp_path / "empty").touch()
    joblib.dump({}, "dict.joblib")
    joblib.dump(
        samples.fit_estimator(samples.make_small_forest(), ROWS[:, :3], TARGET), "unnamed.joblib"
    )
    joblib.dump(samples.fit_estimator(samples.make_logistic(), FRAME, TARGET), "linear.joblib")
    FRAME.assign(ASA=[1, "two"] * 100).to_csv("word.csv", index=False)
    FRAME.drop(columns="ASA").to_csv("short.csv", index=False)
    FRAME.assign(ASA=[1, None] * 100).to_csv("blank.csv", index=False)
    status, output = export(arguments, source)
    assert status == 2
    assert re.search(cause, output)
    assert not (tmp_path / "out").exists()
