import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from capno.core.codes import UNKNOWN_VALUE
from capno.core.prediction.policy import convert_to_permille
from capno.core.prediction.predictor import ApneaPredictor
from capno.scoring.apnea_model import load_apnea_models
from capno.scoring.drugs import DRUG_NAMES
from capnoguard.paths import CORE_DIR
from capnoguard.runs import load_bundled_run


def create_module(**overrides):
    """Return a generated model's stand-in, whose probability in thousandths is its first input."""
    constants = {
        "score": lambda inputs: inputs[0],
        "FEATURES": ("breathing_gap_s",),
        "OUTPUT_SCALE": 1000,
        "CHECKS": (((7,), 7),),
        "DELAYS_MS": (30000, 25000, 15000),
        "SIMULATED": 0,
    }
    return SimpleNamespace(**constants | overrides)


def create_failing_module(score):
    """Return a module that passes its check vector, and gives `score` for any other input."""
    return create_module(score=lambda inputs: 7 if inputs[0] == 7 else score)


class PredictorHarness:
    """A predictor in an apnea that began at 100 s."""

    def __init__(self, **modules):
        self._listener = Mock()
        models = load_apnea_models({f"apnea_{name}": module for name, module in modules.items()})
        self.predictor = ApneaPredictor(*models, self._listener)
        self.predictor.patterns.start_apnea(100)

    def add_dose(self, time_s, drug_name):
        amounts = [1000 if name == drug_name else 0 for name in DRUG_NAMES]
        self.predictor.doses.add_dose(time_s, time_s, amounts)

    def predict(self):
        """Return the model's name, the probability and the delay, or None without a score."""
        probability_permille = self.predictor.predict_permille()
        if probability_permille == UNKNOWN_VALUE:
            return None
        model, _ = self._listener.on_prediction.call_args.args
        return model.name, probability_permille, self.predictor.smart_delay_ms


def test_full_model_is_used_when_its_inputs_are_known():
    full_module = create_module(FEATURES=("since_first_dose_s", "age_years"))
    harness = PredictorHarness(full=full_module, capnogram=create_module())
    harness.predictor.patient.age_years = 70
    harness.add_dose(101, "midazolam_mg")  # after the onset
    assert harness.predict() == (b"capnogram", 600, 23000)
    harness.add_dose(20, "midazolam_mg")
    assert harness.predict() == (b"full", 80, 25000)  # the table gives 29,200 ms

    harness.predictor.reset_patient(200)
    assert harness.predict() is None
    harness.predictor.patterns.start_apnea(300)
    assert harness.predict() == (b"capnogram", 600, 23000)


@pytest.mark.parametrize(
    ("constants", "drug_name", "expected_model"),
    [
        ({}, "fentanyl_ug", b"full"),
        ({}, "propofol_mg", b"capnogram"),
        ({}, "other_drugs", b"capnogram"),
        ({"DRUGS": ("propofol_mg",)}, "propofol_mg", b"full"),
        ({"DRUGS": ("propofol_mg",)}, "fentanyl_ug", b"capnogram"),
    ],
)
def test_untrained_drug_selects_capnogram_model(constants, drug_name, expected_model):
    harness = PredictorHarness(full=create_module(**constants), capnogram=create_module())
    harness.add_dose(20, drug_name)
    assert harness.predict()[0] == expected_model
    harness.predictor.doses.withdraw_dose(0)
    assert harness.predict()[0] == b"full"


@pytest.mark.parametrize(
    ("constants", "scored_ages", "unscored_ages"),
    [({}, (18, 120), (0, 3, 17)), ({"AGE_YEARS": (2, 17)}, (2, 17), (1, 18))],
)
def test_age_outside_population_is_not_scored(constants, scored_ages, unscored_ages):
    module = create_module(**constants)
    harness = PredictorHarness(full=module, capnogram=module)
    for age_years in (UNKNOWN_VALUE, *scored_ages, *unscored_ages):
        harness.predictor.patient.age_years = age_years
        assert harness.predictor.is_age_outside_population() == (age_years in unscored_ages)
        assert (harness.predict() is None) == (age_years in unscored_ages)
    assert not harness.predictor.is_faulty


@pytest.mark.parametrize(
    "module",
    [
        None,
        create_module(CHECKS=(((7,), 8),)),
        create_module(FEATURES=("shoe_size",)),
        create_module(DELAYS_MS=(31000, 15000)),
        create_module(DELAYS_MS=(15000, 30000)),
        create_module(DELAYS_MS=()),
        create_module(AGE_YEARS=("18", "120")),
        create_module(OUTPUT_SCALE=0),
        create_module(OUTPUT_SCALE=0, score=lambda inputs: 7 if inputs[0] == 7 else 0),
        create_module(OUTPUT_SCALE="1000"),
        create_module(score=lambda inputs: 7 // (600 - inputs[0]) + 7),
        *map(create_failing_module, (-1, 1001, 0.5, None)),
    ],
)
def test_broken_model_is_faulty(module):
    harness = PredictorHarness(full=module, capnogram=create_module())
    assert harness.predict() is None
    assert harness.predictor.is_faulty


def test_full_model_is_optional_only_if_run_has_none():
    assert PredictorHarness(capnogram=create_module()).predictor.is_faulty
    assert PredictorHarness(capnogram=create_module(STANDS_ALONE=1)).predict()


def test_convert_to_permille_rounds():
    for score in range(3932):
        assert convert_to_permille(score, 3931) == int(score * 1000 / 3931 + 0.5)


def test_micropython_predictions_match_with_heap_locked(tool):
    search_path = f"{CORE_DIR.parent}:{load_bundled_run('apnea').folder}"
    environment = os.environ | {
        "MICROPYPATH": search_path,
        "PYTHONPATH": search_path,
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    script = Path(__file__).with_name("long_sedation.py")
    actual = subprocess.check_output([tool("micropython"), script], env=environment, text=True)
    assert actual == subprocess.check_output([sys.executable, script], env=environment, text=True)
    assert len(set(actual.split())) > 50
