import csv
import io
import itertools
import math
from pathlib import Path

import numpy as np
import pytest

from capnoguard.codegen import load
from capnoguard.models.hypoxemia.equation import (
    CORE_PREDICTORS,
    PUBLISHED_EQUATION,
    PUBLISHED_HIGH_RISK_PROBABILITY,
    get_levels,
)
from capnoguard.models.hypoxemia.prediction import predict
from capnoguard.runs import load_bundled_run, load_run

HEADER = "age_years,bmi,asa,snoring,egfr,inotropes,biliary_stone,same_session_endoscopy"
FROZEN_RUN = Path(__file__).parents[2] / "frozen" / "hypoxemia-run-v1"
MIN_LOGIT = -3.5346 + 0.2386 - 0.9450  # the intercept, ASA class 1 and eGFR of 30 or more


@pytest.fixture
def predict_row(tmp_path):
    def predict_from_text(row, run=None):
        path = tmp_path / "procedures.csv"
        path.write_text(f"{HEADER}\n{row}\n", encoding="utf-8")
        return next(csv.DictReader(io.StringIO(predict(path, run).csv())))

    return predict_from_text


@pytest.mark.parametrize(
    ("row", "added_logit", "expected_points"),
    [
        ("74,24.99,1,no,30,no,no,no", 0, 0),
        ("75,24.99,1,no,30,no,no,no", 0.3667, 18),
        ("74,25,1,0,30,0,0,0", 0.7274, 36),
        ("74,24.99,4,no,30,no,no,no", 3 * 0.2386, 36),
        ("74,24.99,1,yes,30,no,no,no", 2.0060, 100),
        ("74,24.99,1,no,29.99,no,no,no", 0.9450, 47),
        ("74,24.99,1,no,30,TRUE,no,no", 1.4166, 71),
        ("74,24.99,1,no,30,no,1,no", 0.4314, 22),
        ("74,24.99,1,no,30,no,no,yes", 0.7844, 39),
        ("74,24.99,4E,no,>60,no,no,no", 3 * 0.2386, 36),
        ("19,24.99,1,no,>=30,no,no,no", 0, 0),
        ("74,24.99,IE,no,<30,no,no,no", 0.9450, 47),
    ],
)
def test_published_equation_at_cutoffs(predict_row, row, added_logit, expected_points):
    result = predict_row(row)
    expected_probability = 1 / (1 + math.exp(-MIN_LOGIT - added_logit))
    assert float(result["probability"]) == pytest.approx(expected_probability, abs=1e-8)
    assert result["points"] == str(expected_points)
    assert result["high_risk"] == ("yes" if expected_points >= 70 else "no")


@pytest.mark.parametrize(
    "row",
    [
        "60,,2,no,80,no,no,no",
        "60,22,2,,80,no,no,no",
        "60,22,5,no,80,no,no,no",
        "18,22,2,no,80,no,no,no",
        "60,22,2,no,<45,no,no,no",
        "60,22,2,no,≤30,no,no,no",
        "60,22,2,no,> 15,no,no,no",
        "60,22,2,no,1.4,no,no,no",  # in mL/s
    ],
)
def test_incomplete_or_ineligible_row_has_no_risk(predict_row, row):
    result = predict_row(row)
    assert result["probability"] == result["high_risk"] == result["points"] == ""


def test_high_risk_threshold_equals_70_points_on_host_and_device():
    all_rows = np.array(list(itertools.product(*map(get_levels, CORE_PREDICTORS))))
    predictors = dict(zip(CORE_PREDICTORS, all_rows.T, strict=True))
    host_probabilities = PUBLISHED_EQUATION.predict_probability(predictors)
    device_model = load(load_bundled_run("hypoxemia").folder / "hypoxemia.json")
    device_probabilities = device_model.predict(all_rows)
    assert device_probabilities == pytest.approx(host_probabilities, abs=1e-4)
    has_70_points = PUBLISHED_EQUATION.compute_total_points(predictors) >= 70
    for probabilities in (host_probabilities, device_probabilities.round(4)):
        is_high_risk = probabilities >= PUBLISHED_HIGH_RISK_PROBABILITY
        np.testing.assert_array_equal(is_high_risk, has_70_points)


def test_frozen_run_predicts(predict_row):
    result = predict_row("60,22,2,yes,80,no,no,no", load_run(FROZEN_RUN))
    assert list(result.items())[8:] == [
        ("probability", "0.5"),
        ("high_risk", "yes"),
        ("points", "110"),
        ("simulated_model", "yes"),
    ]
