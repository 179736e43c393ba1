import dataclasses
import json
import math
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from capno.model_check import passes_checks
from capnoguard.codegen import convert, load
from capnoguard.errors import InputError
from tests.codegen import samples

FROZEN = Path(__file__).parents[1] / "frozen" / "model-v1.json"
ROWS, TARGET = samples.generate_rows(0)


def import_source(source):
    names = {}
    exec(source, names)
    return SimpleNamespace(**names)


@pytest.fixture(scope="module")
def model():
    return convert(samples.fit_estimator(samples.make_small_xgboost(), ROWS, TARGET), ROWS)


def test_save_load_round_trip(model, tmp_path):
    model.save(
        tmp_path,
        "speed",
        {"study": "simulated"},
        {"DELAYS_MS": [(1, -2), (3, 4)], "LABELS": ("é",)},
    )
    files = load(tmp_path / "model.json").generate_files(predict=True)
    assert files == {
        name: (tmp_path / name).read_text()
        for name in ("model.py", "model.c", "model.h", "model.json")
    }
    assert import_source(files["model.py"]).DELAYS_MS == ((1, -2), (3, 4))


def test_load_version_1():
    model = load(FROZEN)
    assert {step.operation for step in model.program.steps} >= {
        "forest",
        "lookup",
        "quotient",
        "clamp",
        "*",
        "&",
    }
    for optimize in "size", "speed":
        assert passes_checks(import_source(model.generate_files(optimize)["frozen.py"]))
    assert "simulated data" in model.generate_files()["frozen.c"][:200]


def test_load_imports_no_training_library():
    training_packages = "{'sklearn', 'scipy', 'm2cgen', 'joblib'}"
    script = (
        f"import sys; from capnoguard import codegen; "
        f"codegen.load({str(FROZEN)!r}).generate_files(); "
        f"print({training_packages} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 4}, "version"),
        ({"output_scale": 1000}, "digest"),
        ({"program": ["input = 0"]}, "digest"),
        ({"program": ["input = 0", "constant = 99999", "* 0 1"]}, "overflow"),
        ({"program": ["print(1)"]}, r"invalid 'print\(1\)' step"),
        ({"program": []}, r"\$.program"),
        ({"name": "../other"}, "name='../other'"),
        ({"constants": {"A = 1; B": 1}}, "upper-case name"),
        ({"constants": {"CHECKS": 1}}, "upper-case name"),
        ({"checks": []}, r"\$.checks"),
        ({"features": None}, r"\$.features"),
        ({"output_scale": 0}, "output_scale"),
        ({"classes": [1, 2, 3]}, r"classes=\[1, 2, 3\] requires 3"),
    ],
)
def test_load_rejects_invalid_manifest(tmp_path, change, cause):
    path = tmp_path / "frozen.json"
    path.write_text(json.dumps(json.loads(FROZEN.read_text()) | change))
    with pytest.raises(InputError, match=f"frozen.json: .*{cause}"):
        load(path)


def test_self_test_detects_corruption(model):
    module = import_source(model.generate_python())
    assert passes_checks(module)
    flipped = bytes([module.TABLE[0] ^ 1]) + module.TABLE[1:]
    for corruption in (
        {"TABLE": flipped},
        {"CHECKS": ()},
        {"score": lambda _: 0},
        {"score": lambda _: 1 // 0},
    ):
        assert not passes_checks(SimpleNamespace(**vars(module) | corruption))
    assert not passes_checks(None)


def test_load_version_2():
    model = load(FROZEN.with_name("model-v2.json"))
    rows = [
        [0.3, 12.5, 2, "ICU"],
        [math.nan, math.nan, math.nan, "elsewhere"],
        [-1.7, 0.4, 5, "ward"],
    ]
    expected = np.array(
        [[0.48454, 0.23462, 0.28084], [0.48109, 0.23753, 0.28138], [0.14816, 0.65667, 0.19516]]
    )
    assert model.classes == ("high", "low", "mid")
    assert model.predict(rows) == pytest.approx(expected, abs=5e-4)
    for optimize in "size", "speed":
        module = import_source(model.generate_files(optimize)["frozen.py"])
        assert passes_checks(module)
        assert [module.scores(module.encode(row)) for row in rows] == model.score(
            model.integers(rows)
        ).tolist()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"cuts": "2 1"}, "cuts"),
        ({"cuts": "one"}, "'one'"),
        ({"missing": 7}, "missing=7"),
        ({"curve": "os.exit"}, "curve"),
        ({"more": 1}, "more"),
    ],
)
def test_load_rejects_invalid_feature(tmp_path, change, cause):
    manifest = json.loads(FROZEN.with_name("model-v2.json").read_text())
    manifest["features"][0] |= change
    (tmp_path / "frozen.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=f"invalid model manifest.*{cause}"):
        load(tmp_path / "frozen.json")


@pytest.mark.parametrize("text", ["*/ x /*", "a\nimport os", "??/", "é\\", "\r1/0"])
def test_manifest_text_is_escaped_in_comments(model, text):
    files = dataclasses.replace(
        model, meaning=text, notes=(text,), classes=(text, "b")
    ).generate_files()
    assert passes_checks(import_source(files["model.py"]))
    comment, _, code = files["model.h"].partition("*/")
    assert (
        comment.isascii()
        and "/*" not in comment[2:]
        and "??" not in comment
        and code.startswith("\n\n#ifndef")
    )


def test_firmware_module_omits_encoder(model):
    assert b"encode" not in model.compile_mpy() and b"encode" in model.compile_mpy(encode=True)
