"""The acceptance test of `--against`."""

import json
import re
import shutil
from pathlib import Path

import pytest

from benchmarks.study import shuffle_durations
from capnoguard.errors import InputError
from capnoguard.models.apnea.cohort import simulate_patients
from capnoguard.models.apnea.training import train
from capnoguard.models.apnea.validation import evaluate
from capnoguard.models.driver import GateFailed
from capnoguard.runs import load_run

pytestmark = pytest.mark.usefixtures("disable_plots")


@pytest.fixture(scope="module")
def noise_dataset(write_dataset):
    """Return a dataset whose outcomes are independent of the features."""
    return write_dataset(shuffle_durations(simulate_patients(60, seed=12), seed=0))


@pytest.fixture
def noise_output(command, noise_dataset):
    """Train the run "noise" against a timer, and return the exit status and standard output."""
    options = ("--repeats", 1, "--against", "timer")
    status, output, _ = command("train", "apnea", noise_dataset, "--out", "noise", *options)
    return status, output


@pytest.mark.parametrize(
    "warning_s",
    [0, pytest.param(7, marks=pytest.mark.slow), pytest.param(13, marks=pytest.mark.slow)],
)
def test_retuned_baseline_fails_against_itself(ward_dataset, tmp_path, warning_s):
    options = {"retune": "shipped", "against": "shipped", "warning_s": warning_s, "repeats": 1}
    with pytest.raises(GateFailed, match=r"shipped.*identical probabilities") as failure:
        train(ward_dataset, tmp_path, **options)
    against = failure.value.result.figures.against
    assert against.warning_s.value == pytest.approx(max(5, warning_s), abs=0.3)
    assert against.saving.value == pytest.approx(0, abs=0.02)


def test_too_few_patients_fail(write_dataset, ward_patients, tmp_path):
    with pytest.raises(GateFailed, match=r"too few patients.*need at least 10"):
        evaluate(write_dataset(ward_patients[:9]), tmp_path, against="timer")


def test_noise_run_fails_and_cannot_be_deployed(command, noise_dataset, noise_output):
    status, output = noise_output
    run = load_run("noise")
    against = run.details["against"]
    assert status == 1
    assert against["passed"] is False
    assert against["baseline"] == "timer"
    assert against["statement"] in run.acceptance_warning
    assert output.count("Not shown to be quieter than a timer") == 1
    assert "(baseline minus candidate)" in output
    html = Path("noise/report.html").read_text()
    assert html.index("Not shown to be quieter") < html.index("<h2")
    assert html.count(">timer, ") == 1

    with pytest.raises(InputError, match=r"--retune noise: .*--against"):
        train(noise_dataset, "retuned", retune="noise")

    # Clear the simulated flag, which `flash` would reject first.
    shutil.copytree("noise", "recorded_noise")
    run_json = json.loads(Path("noise/run.json").read_text()) | {"simulated": False}
    Path("recorded_noise/run.json").write_text(json.dumps(run_json))
    status, _, error = command(
        "flash", "--board", "pico", "--model", "recorded_noise", "--out", "p"
    )
    assert status == 2
    assert re.search(r"recorded_noise: .*failed.*--demo", error)

    # The overfitted run would pass if it were tested on its training patients.
    with pytest.raises(GateFailed, match="stored in the run"):
        evaluate(noise_dataset, "evaluation", model="noise", against="timer")


@pytest.mark.slow
def test_informative_run_passes_against_noise_run(
    command, write_dataset, ward_dataset, noise_dataset, noise_output
):
    new_site = write_dataset(simulate_patients(150, seed=13))
    options = ("--out", "good", "--repeats", 1, "--against", "noise")
    assert command("train", "apnea", new_site, noise_dataset, *options)[0] == 0
    run = load_run("good")
    assert run.acceptance_warning is None
    # The baseline's training patients are excluded from the comparison.
    assert run.details["against"]["patients"] == run.details["sites"][str(new_site)]["patients"]

    options = ("--model", "noise", "--out", "evaluation", "--against", "good")
    assert command("evaluate", ward_dataset, *options)[0] == 1
    evaluation = json.loads(Path("evaluation/evaluation.json").read_text())
    assert evaluation["against"]["saving"]["value"] < 0

    with pytest.raises(InputError, match=r"--out good .* --against run"):
        train(ward_dataset, "good", against="good")
