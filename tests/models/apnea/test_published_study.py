"""Tests on the sedation study of Conway et al."""

import ctypes
import subprocess
from functools import partial

import numpy as np
import pytest

from benchmarks import study_waveforms
from benchmarks.study import shuffle_durations
from capnoguard.cli import main
from capnoguard.evaluation.estimates import PatientBootstrap
from capnoguard.models.apnea import compact, paper
from capnoguard.models.apnea.acceptance import AcceptanceTest
from capnoguard.models.apnea.cross_validation import Candidate, cross_validate, fit_and_predict
from capnoguard.models.apnea.events import find_events, read_cohort
from capnoguard.models.apnea.predictions import create_timer_predictions

SEED = 2718  # not used in the development of the models
TARGET_WARNING_S = 10


@pytest.fixture(scope="module")
def cohort(real_data):
    return read_cohort(real_data / "sedation")


@pytest.fixture(scope="module")
def bootstrap(cohort):
    return PatientBootstrap(cohort.events.patients, SEED)


def cross_validate_forest(config, events, repeats):
    fit_fold = partial(fit_and_predict, config, TARGET_WARNING_S)
    return cross_validate(Candidate(config.name, events, fit_fold), SEED, repeats)


@pytest.mark.slow
def test_paper_forest_reproduces_published_auroc(cohort, bootstrap):
    events = cohort.events.select_complete(paper.PREDICTORS)
    candidate = Candidate(paper.FOREST, events, partial(paper.fit_and_predict, paper.FOREST))
    predictions = cross_validate(candidate, SEED, repeats=1)
    assert str(predictions.events) == "384 apneas in 61 patients, 180 prolonged"
    assert 0.62 <= predictions.estimate_auroc(bootstrap).value <= 0.69


def test_timer_nuisance_matches_manual(cohort, bootstrap):
    timer = create_timer_predictions(cohort.events, delay_s=20)
    assert timer.estimate_policy_metrics(bootstrap).nuisance.value == pytest.approx(0.68, abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "min_auroc", "max_smoothed_nuisance"),
    [(compact.FULL, 0.66, 0.40), (compact.CAPNOGRAM, 0.59, 0.45)],
    ids=["full", "capnogram"],
)
def test_device_model_outperforms_timer(
    cohort, bootstrap, config, min_auroc, max_smoothed_nuisance
):
    predictions = cross_validate_forest(config, cohort.events, repeats=10)
    metrics = predictions.compute_metrics(bootstrap)
    assert str(predictions.events) == "400 apneas in 64 patients, 192 prolonged"
    assert predictions.delays_s.max() <= 25
    assert metrics.auroc.value >= min_auroc
    assert metrics.warning_s.value == pytest.approx(TARGET_WARNING_S, abs=0.2)
    assert metrics.nuisance.value <= 0.47
    assert metrics.smoothed_nuisance.value <= max_smoothed_nuisance
    assert AcceptanceTest("timer").evaluate_candidate(predictions, cohort, bootstrap).passed


@pytest.mark.slow
def test_shuffled_durations_fail_acceptance_test(cohort):
    aurocs = []
    pass_count = 0
    for shuffle_seed in range(20):
        shuffled = find_events(shuffle_durations(cohort.patients, shuffle_seed))
        bootstrap = PatientBootstrap(shuffled.events.patients, SEED)
        predictions = cross_validate_forest(compact.FULL, shuffled.events, repeats=1)
        aurocs.append(predictions.estimate_auroc(bootstrap).value)
        result = AcceptanceTest("timer").evaluate_candidate(predictions, shuffled, bootstrap)
        pass_count += result.passed
    assert np.mean(aurocs) == pytest.approx(0.5, abs=0.04)
    assert pass_count <= 1


def test_evaluate_on_training_data_uses_stored_result(real_data, tmp_path, capsys, disable_plots):
    arguments = ["evaluate", str(real_data / "sedation"), "--out", str(tmp_path)]
    assert main([*arguments, "--against", "timer"]) == 0
    output = capsys.readouterr().out
    assert "out-of-fold result stored in the run" in output
    assert "(baseline minus candidate) is 0.18" in output
    assert main([*arguments, "--against", "shipped"]) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("patient_id", "model_name"), [("p005", "capnogram"), ("p004", "full"), ("p087", "full")]
)
def test_firmware_matches_trainer_on_simulated_waveforms(cohort, patient_id, model_name):
    patient = next(patient for patient in cohort.patients if patient.id == patient_id)
    comparisons, unmatched_prediction_count = study_waveforms.compare_patient(patient, model_name)
    assert len(comparisons) > 5
    assert unmatched_prediction_count == 0
    assert {comparison.device_model for comparison in comparisons} == {model_name}
    for field, tolerance in {"start_s": 2, "duration_s": 2, "probability": 0.05}.items():
        assert study_waveforms.compute_differences(comparisons, field).max() <= tolerance


@pytest.mark.slow
@pytest.mark.parametrize("config", compact.FOREST_CONFIGS, ids=lambda config: config.name)
def test_generated_micropython_and_c_match_forest(cohort, config, tool, tmp_path):
    forest, _ = config.fit(cohort.events, seed=0)
    model = config.convert(forest, cohort.events)
    model.save(tmp_path)
    rows = cohort.events.get_encoded_features(config.inputs).astype(np.int16, order="C")

    program = f"from {model.name} import score\nfor row in {rows.tolist()}: print(score(row))"
    output = subprocess.check_output([tool("micropython"), "-c", program], cwd=tmp_path)
    micropython_scores = [int(line) for line in output.split()]

    compile_command = [tool("gcc"), "-shared", "-fPIC", "-o", "model.so", f"{model.name}.c"]
    subprocess.run(compile_command, cwd=tmp_path, check=True)
    score_in_c = ctypes.CDLL(str(tmp_path / "model.so"))[f"{model.name}_score"]
    assert [score_in_c(row.ctypes) for row in rows] == micropython_scores

    expected = forest.predict(cohort.events.get_feature_values(config.inputs))
    assert np.divide(micropython_scores, model.output_scale) == pytest.approx(expected, abs=1e-4)
