import shutil
from pathlib import Path

import pytest

from capnoguard.data.apnea_dataset import format_dataset_files, read_apnea_dataset
from capnoguard.data.patients import Dose, PatientDetails, PatientRecord, StateRun
from capnoguard.errors import InputError

FROZEN = Path(__file__).parents[1] / "frozen" / "apnea-dataset-v1"


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(FROZEN, tmp_path / "study")


def test_version_1_round_trip():
    dataset = read_apnea_dataset(FROZEN)
    assert dataset.simulated
    assert dataset.patients[0] == PatientRecord(
        "a",
        [StateRun(0, 60, "normal"), StateRun(60, 22, "apnea"), StateRun(82, 40, "hypoventilation")],
        [Dose(0, {"midazolam_mg": 1.5, "fentanyl_ug": 25})],
        PatientDetails(65, True, 26.8, 3, False),
    )
    assert (dataset.patients[1].doses, dataset.patients[1].details.bmi) == (None, None)
    assert format_dataset_files(dataset.patients, simulated=True) == {
        path.name: path.read_text() for path in FROZEN.iterdir()
    }


def test_digest_depends_on_content_not_format(directory):
    header, *rows = (
        (directory / "states.csv")
        .read_text()
        .replace(",", ";")
        .replace("apnea", "Apnoea")
        .splitlines()
    )
    (directory / "states.csv").unlink()
    (directory / "States.CSV").write_text("\r\n".join([header, *reversed(rows)]))
    assert read_apnea_dataset(directory).digest == read_apnea_dataset(FROZEN).digest
    (directory / "doses.csv").unlink()
    assert read_apnea_dataset(directory).digest != read_apnea_dataset(FROZEN).digest


def test_read_missing_details_and_roman_asa_class(directory, caplog):
    (directory / "patients.csv").write_text("patient,age,asa,sleep_apnea\na,65,III,no\n")
    assert read_apnea_dataset(directory).patients[0].details == PatientDetails(
        65, None, None, 3, False
    )
    assert "no column sex, bmi" in caplog.text


def test_read_other_drugs_and_blank_amounts(directory, caplog):
    header = "patient;time_s;Fentanyl (mcg);Propofol (mg);esketamine_mg;nurse\n"
    (directory / "doses.csv").write_text(header + "a;0;25;;;x\na;30;;12,5;0,0;x\na;50;;;5;y\n")
    dataset = read_apnea_dataset(directory)
    amounts = [dose.amounts for dose in dataset.patients[0].doses]
    assert amounts == [{"fentanyl_ug": 25}, {"propofol_mg": 12.5}, {"other_drugs": 1}]
    assert (
        "'esketamine_mg' is counted as other_drugs" in caplog.text
        and "'nurse' is not read" in caplog.text
    )
    version_2 = FROZEN.with_name("apnea-dataset-v2")
    assert format_dataset_files(dataset.patients, simulated=True) == {
        path.name: path.read_text() for path in version_2.iterdir()
    }
    assert read_apnea_dataset(version_2) == dataset


def test_read_merges_adjacent_states_and_fills_gaps(tmp_path):
    rows = "a,0,9.8,normal\na,9.8,20.1,apnea\na,29.9,15.2,apnea\na,50,10,normal\n"
    (tmp_path / "states.csv").write_text("patient,start_s,duration_s,state\n" + rows)
    dataset = read_apnea_dataset(tmp_path)
    runs = [
        StateRun(0, 10, "normal"),
        StateRun(10, 35, "apnea"),
        StateRun(45, 5, "unknown"),
        StateRun(50, 10, "normal"),
    ]
    assert (dataset.patients, dataset.simulated) == (
        [PatientRecord("a", runs, None, PatientDetails())],
        False,
    )


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        (
            "states.csv",
            "a,60,22",
            "a,59,22",
            "line 3, column start_s: .* overlaps the one on line 2",
        ),
        ("states.csv", "a,60,22", "a,60,0", "line 3, .* cannot last 0 s"),
        ("states.csv", "a,60,22", "A,60,22", "line 3, .* is spelled 'a' on line 2"),
        ("states.csv", "apnea", "asleep", "line 3, column state: 'asleep' is not one of"),
        ("doses.csv", "a,0", "c,0", "line 2, column patient: unknown patient 'c'"),
        ("doses.csv", "1.5,25", "1500,25", "line 2: midazolam_mg of 1500 .* check the unit"),
        ("doses.csv", "1.5,25", "1.5,0.025", "line 2: fentanyl_ug of 0.025 .* check the unit"),
        ("doses.csv", "1.5,25", ",", "line 2: the dose has no amount"),
        ("doses.csv", "fentanyl_ug", "fentanyl_mg", "'fentanyl_mg' must be named fentanyl_ug"),
        ("doses.csv", "fentanyl_ug", "Propofol", "'Propofol' must be named propofol_mg"),
        ("doses.csv", "midazolam_mg,fentanyl_ug", "drug,dose_mg", "no drug column"),
        ("patients.csv", "b,70", "a,70", "line 3, .* listed twice"),
        ("patients.csv", "b,70", "c,70", "line 3, .* unknown patient"),
        ("patients.csv", "female", "1", "line 2, column sex"),
        ("patients.csv", "26.8,3", "26.8,2.5", "line 2: asa of 2.5"),
        ("patients.csv", "26.8", "268", "line 2: bmi of 268"),
        ("dataset.json", '"version": 1', '"version": 3', "version 3 is newer"),
    ],
)
def test_read_rejects_invalid_row(directory, name, old, new, message):
    (directory / name).write_text((directory / name).read_text().replace(old, new))
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_apnea_dataset(directory)


def test_read_requires_one_states_table(directory):
    with pytest.raises(InputError, match="is a file; an apnea dataset is a directory"):
        read_apnea_dataset(directory / "states.csv")
    with pytest.raises(InputError, match=r"has no states\.csv"):
        read_apnea_dataset(directory.parent)
    (directory / "states.xlsx").touch()
    with pytest.raises(InputError, match="keep one"):
        read_apnea_dataset(directory)


def test_read_published_study(real_data):
    patients = read_apnea_dataset(real_data / "sedation").patients
    durations_s = [
        run.duration_s for patient in patients for run in patient.runs if run.state == "apnea"
    ]
    assert (
        len(patients),
        sum(s >= 15 for s in durations_s),
        sum(s >= 30 for s in durations_s),
    ) == (
        102,
        400,
        192,
    )
