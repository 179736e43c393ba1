"""Drift detection and `--retune`."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.study import scale_to_prevalence
from capnoguard.codegen import load
from capnoguard.errors import InputError
from capnoguard.models.apnea.cohort import simulate_patients
from capnoguard.models.apnea.training import train
from capnoguard.models.apnea.validation import evaluate
from capnoguard.runs import load_bundled_run, load_run

pytestmark = pytest.mark.usefixtures("disable_plots")


def load_model(run, name):
    return load(run.folder / f"apnea_{name}.json")


@pytest.mark.slow
def test_retune_corrects_reported_drift(write_dataset, tmp_path):
    site = write_dataset(scale_to_prevalence(simulate_patients(400, seed=5), 0.24))
    before = evaluate(site, tmp_path / "before")
    assert before.figures.drifted == [str(site)]
    assert 5 <= before.figures.models["full"].warning_s.value < 9
    assert f"run: capnoguard train apnea {site} --retune shipped" in str(before)

    retuned = train(site, tmp_path / "run", retune="shipped", repeats=1)
    assert retuned.figures.drifted == []
    assert retuned.run.simulated
    for name, metrics in retuned.figures.models.items():
        assert metrics.warning_s.value == pytest.approx(10, abs=0.2)
        old_model = load_model(load_bundled_run("apnea"), name)
        new_model = load_model(retuned.run, name)
        assert new_model.digest == old_model.digest
        assert new_model.constants["DELAYS_MS"] != old_model.constants["DELAYS_MS"]

    retuned_twice = train(site, tmp_path / "twice", retune=tmp_path / "run", repeats=1)
    assert retuned_twice.figures == retuned.figures
    assert retuned_twice.run.details == retuned.run.details
    after = evaluate(site, tmp_path / "after", model=tmp_path / "run")
    assert "not an independent validation" in str(after)


def test_drift_notice_omits_retune_for_small_site(write_dataset, tmp_path):
    summary = str(evaluate(write_dataset(simulate_patients(2, seed=4)), tmp_path))
    assert "may have drifted" in summary
    assert "needs more data; too few patients" in summary
    assert "--retune" not in summary


def test_retune_without_doses_keeps_full_model_delays(write_dataset, ward_patients, tmp_path):
    dataset = write_dataset([replace(patient, doses=None) for patient in ward_patients])
    result = train(dataset, tmp_path, retune="shipped", repeats=1)
    assert "The full model keeps its delays" in str(result)
    expected = load_model(load_bundled_run("apnea"), "full").constants["DELAYS_MS"]
    assert load_model(result.run, "full").constants["DELAYS_MS"] == expected


def test_retune_with_acceptance_test_rejects_source_as_output(ward_dataset, tmp_path):
    source_run = train(ward_dataset, tmp_path, retune="shipped", repeats=1).run
    with pytest.raises(InputError, match=r"--out .* --retune run"):
        train(ward_dataset, tmp_path, retune=tmp_path, against="timer", warning_s=5, repeats=1)
    assert load_run(tmp_path) == source_run


@pytest.mark.slow
def test_retune_accepts_numpy_integers(ward_dataset, tmp_path):
    result = train(ward_dataset, tmp_path, retune="shipped", seed=np.int64(3), repeats=np.int32(1))
    assert result.run.details["seed"] == 3
