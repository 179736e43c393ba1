import subprocess
import sys

import pytest

import capnoguard
from capnoguard.data.tables.reader import read_table
from capnoguard.errors import InputError
from capnoguard.models.advisory.datasets import PATIENT_COLUMN, check_row_count, read_patient_ids


def make_patient_table(directory, patient_ids):
    path = directory / "patients.csv"
    rows = [f"{patient_id},1" for patient_id in patient_ids]
    path.write_text("\n".join(["patient,value", *rows]), encoding="utf-8")
    return read_table(path, [PATIENT_COLUMN])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Bed 4", "bed4"),
        ("007", "7"),
        ("Mc Lean", "\uff2dcLean"),
        ("31", "31.0"),
        ("B-20", "b_020"),
    ],
)
def test_ambiguous_patient_ids_are_rejected(tmp_path, first, second):
    table = make_patient_table(tmp_path, [first, second])
    with pytest.raises(InputError, match=f"line 3.*'{second}'.*'{first}' on line 2"):
        read_patient_ids(table)


def test_similar_patient_ids_stay_distinct(tmp_path):
    patient_ids = ["1-12", "11-2", "112", "10", "100", "1", "0", "a0", "a"]
    assert read_patient_ids(make_patient_table(tmp_path, patient_ids)).tolist() == patient_ids


def test_row_limit_is_inclusive(tmp_path):
    table = make_patient_table(tmp_path, ["a", "b", "c"])
    check_row_count(table, tmp_path, max_row_count=3)
    with pytest.raises(InputError, match=r"3 rows.*maximum is 2"):
        check_row_count(table, tmp_path, max_row_count=2)


@pytest.mark.parametrize("kind", ["paco2", "blood-gas", "hypoxemia"])
@pytest.mark.parametrize("patient_count", [0, 100_001])
def test_simulate_rejects_patient_count(tmp_path, kind, patient_count):
    with pytest.raises(InputError, match=f"patients .*not {patient_count:,}"):
        capnoguard.simulate(kind, tmp_path / "cohort.csv", patients=patient_count)


def test_prediction_does_not_import_training_libraries():
    script = """
import sys
import capnoguard.models.blood_gas.prediction
import capnoguard.models.hypoxemia.prediction
import capnoguard.models.paco2.prediction
print(*sys.modules)
"""
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "numpy" in modules
    assert modules.isdisjoint({"sklearn", "scipy", "m2cgen", "joblib", "matplotlib"})
