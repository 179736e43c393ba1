import csv
import io
import math
from pathlib import Path

import numpy as np
import pytest

from capnoguard.errors import InputError
from capnoguard.models.blood_gas.dataset import read_gases
from capnoguard.models.blood_gas.prediction import predict
from capnoguard.runs import load_run

HEADER = "patient,time_h,ph,pco2_mmhg,etco2_mmhg"
FROZEN_RUN = Path(__file__).parents[2] / "frozen" / "blood-gas-run-v1"


@pytest.fixture
def write_table(tmp_path):
    def write_rows(*rows, header=HEADER):
        path = tmp_path / "gases.csv"
        path.write_text("\n".join([header, *rows]))
        return path

    return write_rows


def predict_rows(path, run=None):
    return list(csv.DictReader(io.StringIO(predict(path, run).csv())))


def test_rows_pair_with_latest_earlier_gas_of_same_patient(write_table):
    path = write_table(
        "a,5,7.35,40,35",
        "b,2,7.20,40,35",
        "a,1,7.31,40,35",
        "a,3,,,36",
        "a,5,,,37",
        "a,6,,,38",
        "b,9,,,30",
    )
    _, pairs = read_gases(path)
    np.testing.assert_array_equal(
        pairs.compute_column("previous_ph"), [7.31, np.nan, np.nan, 7.31, 7.31, 7.35, 7.2]
    )
    np.testing.assert_array_equal(
        pairs.compute_column("gas_age_min"), [240, np.nan, np.nan, 120, 240, 60, 420]
    )
    np.testing.assert_array_equal(pairs.compute_column("change_etco2_mmhg")[3:], [1, 2, 3, -5])


def test_implausible_gas_is_unusable(write_table):
    rows = predict_rows(write_table("a,0,7.4,40,35", "a,1,74,40,35", "a,2,7.3,40,35", "a,3,,,35"))
    assert [row["withheld"] for row in rows] == ["no_gas", "", "gas_unusable", ""]
    assert [row["estimated_ph"] for row in rows] == ["", "7.4", "", "7.3"]


@pytest.mark.parametrize(
    ("header", "rows", "error_pattern"),
    [
        (f"{HEADER},fio2_percent", ["a,0,7.4,40,35,0.4"], r"fio2_percent.*outside 20 to 100"),
        (HEADER, ["a,0,7.4,5.3,35", "a,1,7.3,6.8,35"], r"pco2_mmhg.*median is 6\.05.*kPa"),
        (HEADER, ["a,0,7.4,44,38", "b,0,7.4,41,37", "c,0,7.2,8.8,61"], r"line 4.*8\.8.*kPa"),
        (HEADER, ["a,0,7.4,44,38", "b,0,7.4,41,37", "c,0,7.5,3.9,"], r"line 4.*3\.9.*kPa"),
        (HEADER, ["a,0,7.4,44,38", "b,0,7.4,41,37", "c,0,6.9,17,105"], r"line 4.*17.*kPa"),
        ("patient,ph,pco2_mmhg,etco2_mmhg", ["a,7.4,40,35"], r"column time .*time_h"),
        (HEADER, ["Bed 4,0,7.4,40,35", "bed4,1,7.2,60,35"], r"'bed4'.*'Bed 4'"),
    ],
)
def test_predict_rejects_invalid_table(write_table, header, rows, error_pattern):
    with pytest.raises(InputError, match=error_pattern):
        predict(write_table(*rows, header=header))


def test_default_model_follows_henderson_hasselbalch(write_table):
    _, row = predict_rows(write_table("a,0,7.35,50,40", "a,1,7.0,99,48"))
    dead_space_fraction = (50 - 40) / 50
    bicarbonate_mmol_l = 0.03 * 50 * 10 ** (7.35 - 6.1)
    expected_pco2_mmhg = 48 / (1 - dead_space_fraction)
    expected_ph = 6.1 + math.log10(bicarbonate_mmol_l / (0.03 * expected_pco2_mmhg))
    assert float(row["estimated_pco2_mmhg"]) == expected_pco2_mmhg
    assert float(row["estimated_ph"]) == pytest.approx(expected_ph, abs=1e-4)


def test_estimate_requires_recent_gas_and_etco2(write_table):
    path = write_table("a,0,7.35,50,40", "a,8,,,40", "a,8.02,,,40", "a,2,,,", "a,3,,,6")
    rows = predict_rows(path)
    assert [row["withheld"] for row in rows] == ["no_gas", "", "gas_too_old", "missing", "diluted"]
    assert [row["estimated_ph"] for row in rows] == ["", "7.35", "", "", ""]


@pytest.mark.parametrize(
    ("rows", "expected_reason"),
    [
        (["a,1,7.21,66,,14", "a,2,,,40,14"], "gas_unusable"),
        (["a,1,7.21,,40,14", "a,2,,,40,14"], "gas_unusable"),
        (["a,1,,66,40,14", "a,2,,,40,14"], "gas_unusable"),
        (["a,1,7.36,47,23,14", "a,2,,,40,14"], "gas_unusable"),
        (["a,1,7.36,29,40,14", "a,2,,,40,14"], "gas_unusable"),  # PCO2 is far below EtCO2
        (["a,1,7.70,90,40,14", "a,2,,,40,14"], "gas_unusable"),  # bicarbonate is 107 mmol/L
        (["a,1,7.36,32,40,14", "a,2,,,70,14"], "out_of_range"),  # the estimate would be 56 mmHg
        (["a,1,7.36,32,40,14", "a,2,,,40,14"], ""),
        (["a,2,,,18,14"], "diluted"),
        (["a,2,,,29,"], "diluted"),
        (["a,2,,,34,8"], "diluted"),
        (["a,1,,,55,14", "a,2,,,33,14"], "diluted"),
        (["a,2,,,34,18"], ""),
        (["a,1,,,55,14", "a,2,,,38,14"], ""),
        (["a,3,,,55,14", "b,0,7.4,60,55,14", "b,1,,,55,14", "a,2,,,33,14"], ""),
    ],
)
def test_unusable_gas_or_dilution_withholds_estimate(write_table, rows, expected_reason):
    path = write_table("a,0,7.36,46,40,14", *rows, header=f"{HEADER},rate_bpm")
    last_row = predict_rows(path)[-1]
    assert last_row["withheld"] == expected_reason
    assert (last_row["estimated_ph"] == "") == (expected_reason != "")


@pytest.mark.parametrize(
    "gases", [("a,0,7.2,60,44", "a,0,7.4,44,44"), ("a,0,7.4,44,44", "a,0,7.2,60,44")]
)
def test_simultaneous_gases_use_lowest_ph(write_table, gases):
    assert predict_rows(write_table(*gases, "a,1,,,44"))[-1]["estimated_ph"] == "7.2"


@pytest.mark.parametrize(
    ("sample_type", "expected_reason"),
    [("ART.", ""), ("Capillary", ""), ("", ""), ("blood", ""), ("Central venous", "gas_unusable")],
)
def test_venous_gas_is_unusable(write_table, sample_type, expected_reason):
    path = write_table(f"a,0,7.3,50,40,{sample_type}", "a,1,,,42,", header=f"{HEADER},sample_type")
    assert predict_rows(path)[-1]["withheld"] == expected_reason


@pytest.mark.parametrize(("peep_cmh2o", "expected_reason"), [(8, ""), (28, "out_of_range")])
def test_trained_model_requires_peep_below_peak(write_table, peep_cmh2o, expected_reason):
    header = f"{HEADER},peep_cmh2o,peak_cmh2o"
    path = write_table("a,0,7.30,50,40,8,22", f"a,1,,,42,{peep_cmh2o},22", header=header)
    assert predict_rows(path, load_run(FROZEN_RUN))[-1]["withheld"] == expected_reason


def test_first_gas_is_earliest_complete_gas(write_table):
    path = write_table("a,5,7.35,40,35", "b,2,7.2,40,35", "a,0,7.1,,35", "a,1,7.31,40,35")
    _, pairs = read_gases(path)
    first_ph = pairs.pair_with_first_gas().compute_column("previous_ph")
    np.testing.assert_array_equal(first_ph, [7.31, 7.2, 7.31, 7.31])


def test_frozen_run_predicts(write_table):
    path = write_table("a,0,7.30,50,40", "a,1,,,42", "a,2,,,60")
    _, row, uncertain_row = predict_rows(path, load_run(FROZEN_RUN))
    assert list(row.items())[5:] == [
        ("estimated_ph", "7.275"),
        ("estimated_pco2_mmhg", "53.0"),
        ("ph_low", "7.223"),
        ("ph_high", "7.327"),
        ("pco2_low_mmhg", "49.0"),
        ("pco2_high_mmhg", "57.0"),
        ("top1", "previous_ph"),
        ("top2", "change_etco2_mmhg"),
        ("top3", "previous_pco2_mmhg"),
        ("gas_age_min", "60.0"),
        ("withheld", ""),
        ("simulated_model", "yes"),
    ]
    assert uncertain_row["withheld"] == "uncertain"
    for name in ("estimated_ph", "ph_low", "top1"):
        assert uncertain_row[name] == ""
