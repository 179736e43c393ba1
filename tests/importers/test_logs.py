import json
from pathlib import Path

import numpy as np
import pytest

from capnoguard.cli import main
from capnoguard.data.apnea_dataset import read_apnea_dataset
from capnoguard.data.patients import Dose, PatientDetails
from capnoguard.data.recordings import recording_text
from capnoguard.errors import InputError
from capnoguard.importers.logs import import_logs
from capnoguard.importers.summary import format_import_summary
from capnoguard.rig.simulator import Segment, simulate

FROZEN = Path(__file__).parents[1] / "frozen" / "device-log-v1"
BREATHING = Segment("breathing", 50)


def write_case(path, *segments, events=None, missing_s=(0, 0)):
    """Write a recording, and return its true apneas as rows of (start_s, duration_s)."""
    co2_mmhg, exhalations = simulate(segments, rate_hz=50)
    co2_mmhg[round(missing_s[0] * 50) : round(missing_s[1] * 50)] = np.nan
    path.parent.mkdir(exist_ok=True)
    path.write_text(recording_text(co2_mmhg, 50))
    if events is not None:
        lines = (json.dumps({"t": t, "event": name, **fields}) + "\n" for t, name, fields in events)
        path.with_suffix(".jsonl").write_text("".join(lines))
    true_apneas = np.column_stack([exhalations[:-1, 1], exhalations[1:, 0] - exhalations[:-1, 1]])
    return true_apneas[true_apneas[:, 1] >= 10]


def get_apneas(patient):
    return [(run.start_s, run.duration_s) for run in patient.runs if run.state == "apnea"]


@pytest.fixture
def import_case(tmp_path):
    def import_case(*segments, **options):
        write_case(tmp_path / "case.csv", *segments, **options)
        result = import_logs([tmp_path / "case.csv"], tmp_path / "out")
        assert not result.failures
        assert read_apnea_dataset(tmp_path / "out").patients == result.patients
        return result.patients

    return import_case


def test_import_frozen_log(tmp_path):
    assert main(["import", "logs", str(FROZEN), "--out", str(tmp_path)]) == 0
    dataset = read_apnea_dataset(tmp_path)
    (patient,) = dataset.patients
    assert (patient.id, dataset.simulated) == ("case", True)
    assert patient.doses == [
        Dose(-120, {"midazolam_mg": 1, "fentanyl_ug": 25}),
        Dose(12, {"midazolam_mg": 0.5}),
    ]
    assert patient.details == PatientDetails(65, True, 26.8, 3, False)
    np.testing.assert_allclose(get_apneas(patient), [(20, 20)], atol=1)


def test_import_ignores_own_output(tmp_path):
    write_case(tmp_path / "case.csv", BREATHING)
    assert import_logs([tmp_path], tmp_path) == import_logs([tmp_path], tmp_path)


@pytest.mark.parametrize("sensor", ["capnostat", "masimo", "sprintir"])
def test_states_follow_waveform(tmp_path, sensor):
    shallow, slow = Segment("breathing", 30, etco2_mmhg=25), Segment("breathing", 40, rate_bpm=6)
    segments = BREATHING, Segment("apnea", 18), shallow, Segment("apnea", 41), BREATHING, slow
    true_apneas = write_case(tmp_path / "a.csv", *segments)
    (patient,) = import_logs([tmp_path / "a.csv"], tmp_path / "out", sensor=sensor).patients
    states = [run.state for run in patient.runs if run.state != "unknown"]
    assert states == ["normal", "apnea", "hypoventilation", "apnea", "normal", "bradypnea"]
    np.testing.assert_allclose(get_apneas(patient), true_apneas, atol=1.2)
    assert (patient.doses, patient.details) == (None, PatientDetails())


@pytest.mark.parametrize(
    ("segments", "missing_s", "counts"),
    [
        ([Segment("apnea", 22)], (0, 0), "0 prolonged, 0 short, 1 cut off"),
        ([Segment("apnea", 45), BREATHING], (70, 100), "0 prolonged, 0 short, 1 cut off"),
        ([Segment("apnea", 20), BREATHING], (70.8, 100), "0 prolonged, 0 short, 1 cut off"),
        ([Segment("apnea", 45), BREATHING], (45, 75), "0 prolonged, 0 short, 1 cut off"),
        ([BREATHING, BREATHING], (60, 100), "0 prolonged, 0 short, 0 cut off"),
        ([Segment("apnea", 40)], (0, 0), "1 prolonged, 0 short, 0 cut off"),
    ],
)
def test_missing_data_censors_apnea(import_case, segments, missing_s, counts):
    assert counts in format_import_summary(import_case(BREATHING, *segments, missing_s=missing_s))


def test_apnea_before_standby_is_unknown(import_case):
    events = [(90, "state", {"state": "standby"}), (170, "state", {"state": "waiting"})]
    segments = (
        BREATHING,
        Segment("apnea", 120),
        Segment("breathing", 20),
        Segment("apnea", 20),
        BREATHING,
    )
    (patient,) = import_case(*segments, events=events)
    np.testing.assert_allclose(get_apneas(patient), [(190, 20)], atol=2)


def test_new_patient_resets_entries(import_case):
    events = [
        (1, "patient", {"age_years": 80}),
        (2, "dose", {"id": 1, "midazolam_mg": 1}),
        (120, "new_patient", {}),
        (130, "dose", {"id": 1, "midazolam_mg": 1}),
    ]
    low = Segment("breathing", 60, etco2_mmhg=25)
    first, second = import_case(BREATHING, Segment("apnea", 20), BREATHING, low, events=events)
    assert (first.id, first.details.age_years, first.doses, len(get_apneas(first))) == (
        "case#1",
        80,
        [Dose(2, {"midazolam_mg": 1})],
        1,
    )
    assert (second.id, second.details, second.doses) == (
        "case#2",
        PatientDetails(),
        [Dose(130, {"midazolam_mg": 1})],
    )
    assert {run.state for run in second.runs} <= {"unknown", "normal"}  # The baseline is reset.


def test_reentry_after_restart_counts_once(import_case):
    events = [
        (1, "patient", {"age_years": 80, "bmi": 30, "asa": 2}),
        (2, "patient", {"age_years": 80, "bmi": 30, "asa": None}),
        (5, "dose", {"id": 1, "fentanyl_ug": 25}),
        (6, "dose", {"id": 1, "fentanyl_ug": 25}),
        (20, "boot", {}),
        (21, "patient", {"age_years": 81, "bmi": None, "asa": None}),
        (30, "dose", {"id": 1, "fentanyl_ug": 25, "ago_s": 20}),
        (40, "dose", {"id": 2, "fentanyl_ug": 25}),
    ]
    (patient,) = import_case(BREATHING, events=events)
    assert (patient.details, patient.doses) == (
        PatientDetails(81, bmi=30),
        [Dose(5, {"fentanyl_ug": 25}), Dose(40, {"fentanyl_ug": 25})],
    )


def test_withdrawn_dose_is_omitted(import_case):
    events = [
        (1, "dose", {"id": 1, "midazolam_mg": 10}),
        (2, "withdrawn", {"id": 1}),
        (3, "dose", {"id": 1, "midazolam_mg": 10}),
        (4, "dose", {"id": 2, "midazolam_mg": 0, "fentanyl_ug": 0, "propofol_mg": 30}),
        (5, "dose", {"id": 3, "fentanyl_ug": 50}),
        (20, "boot", {}),
        (25, "dose", {"id": 2, "fentanyl_ug": 50, "ago_s": 20}),
        (26, "withdrawn", {"id": 2}),
    ]
    (patient,) = import_case(BREATHING, events=events)
    assert patient.doses == [Dose(4, {"propofol_mg": 30})]


@pytest.mark.slow
def test_failed_import_keeps_dataset(tmp_path, command):
    for name in "abc":
        write_case(tmp_path / f"ward/{name}.csv", BREATHING)
    assert command("import", "logs", "ward", "--out", "out")[0] == 0
    before = read_apnea_dataset(tmp_path / "out")
    (tmp_path / "ward/b.csv").write_text("damaged")
    status, output, errors = command("import", "logs", "ward", "--out", "out")
    assert (status, output) == (2, "") and "its dataset is unchanged" in errors
    status, _, errors = command("import", "logs", "ward/a.csv", "--simulated", "--out", "out")
    assert status == 2 and "simulated data never replaces" in errors
    assert read_apnea_dataset(tmp_path / "out") == before


def test_column_and_rate_options(tmp_path, command):
    co2_mmhg = simulate([BREATHING, Segment("apnea", 20), BREATHING], rate_hz=25).co2_mmhg
    np.savetxt(
        tmp_path / "lab.txt", np.column_stack([np.zeros_like(co2_mmhg), co2_mmhg]), "%.2f", "\t"
    )
    status, output, _ = command(
        "import", "logs", ".", "--column", 2, "--rate", 25, "--unit", "mmHg", "--out", "out"
    )
    assert status == 0 and "1 short" in output


def test_truncated_last_line_is_ignored(tmp_path):
    write_case(tmp_path / "a.csv", BREATHING, events=[(5, "dose", {"fentanyl_ug": 25})])
    for name, partial_line in (
        ("a.csv", "5"),
        ("a.jsonl", '{"t": 49, "event": "dose", "fentanyl_ug": 2'),
    ):
        (tmp_path / name).write_text((tmp_path / name).read_text() + partial_line)
    assert import_logs([tmp_path], tmp_path / "out").patients[0].doses == [
        Dose(5, {"fentanyl_ug": 25})
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"t": 1, "event": "do', "line 1: not one JSON object"),
        ('{"t": NaN, "event": "dose"}', "line 1: an event needs"),
        ('{"t": 1' + "0" * 400 + ', "event": "dose"}', "line 1: an event needs"),
        (
            '{"t": 1, "event": "dose", "midazolam_mg": "one"}',
            "line 1: midazolam_mg must be a number",
        ),
        ('{"t": 1, "event": "dose", "midazolam_mg": 1000}', "line 1: .*midazolam_mg.*1000"),
        ('{"t": 1, "event": "dose", "midazolam_mg": 1, "ago_s": 1e9}', "line 1: .* 7 days"),
        (
            '{"t": 1, "event": "dose", "fentanyl_ug": 25, "propofol_ml": 3}',
            "line 1: unknown drug 'propofol_ml'",
        ),
        ('{"t": 1, "event": "patient", "sex": 1}', "line 1: sex must be male or female"),
        ('{"t": 0, "event": "recording", "format": "capnoguard-log", "version": 3}', "newer"),
    ],
    ids=range(9),
)
def test_invalid_log_reports_line(tmp_path, line, message):
    write_case(tmp_path / "a.csv", BREATHING)
    (tmp_path / "a.jsonl").write_text(line + "\n")
    (failure,) = import_logs([tmp_path], tmp_path / "out").failures
    with pytest.raises(InputError, match=rf"a\.jsonl.*{message}"):
        raise failure
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_import_continues_after_invalid_files(tmp_path, capsys):
    for name in ("may/bed.csv", "june/bed.csv", "june/other.csv"):
        write_case(tmp_path / name, BREATHING, events=[])
    write_case(tmp_path / "may/flat.csv", Segment("apnea", 20))
    (tmp_path / "may/empty.edf").touch()
    (tmp_path / "may/alone.jsonl").touch()
    paths = [
        tmp_path / "may",
        *sorted((tmp_path / "june").iterdir()),
        tmp_path / "may/bed.csv",
        tmp_path / "gone.csv",
    ]
    assert main(["import", "logs", *map(str, paths), "--out", str(tmp_path / "out")]) == 2
    assert [patient.id for patient in read_apnea_dataset(tmp_path / "out").patients] == [
        "june/bed",
        "may/bed",
        "other",
    ]
    printed = capsys.readouterr()
    assert "files left out: 4" in printed.out
    for text in (
        "[7/7]",
        "flat.csv: the firmware finds no breath",
        "alone.jsonl: a log contains no",
        "gone.csv: no such",
    ):
        assert text in printed.err


def test_duplicate_patient_id_is_rejected(tmp_path):
    with pytest.raises(InputError, match="same patient id 'a'"):
        import_logs([tmp_path / "a.csv", tmp_path / "a.csv.gz"], tmp_path / "out")


def test_import_real_capture(real_data, tmp_path):
    (patient,) = import_logs([real_data / "capnostat" / "breathing.bin"], tmp_path).patients
    assert patient.runs[-1].start_s + patient.runs[-1].duration_s == 21
    assert not get_apneas(patient)
