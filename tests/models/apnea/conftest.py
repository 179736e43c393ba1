import joblib
import pytest

from capnoguard.data.apnea_dataset import format_dataset_files
from capnoguard.files import write_output
from capnoguard.models.apnea.cohort import simulate_patients


@pytest.fixture(autouse=True, scope="module")
def disable_parallelism():
    """Run joblib in this process: starting workers takes longer than these small datasets."""
    with joblib.parallel_config(backend="sequential"):
        yield


@pytest.fixture(scope="session")
def write_dataset(tmp_path_factory):
    """Return a function that writes patients as a dataset and returns its directory."""

    def write(patients, simulated=True):
        directory = tmp_path_factory.mktemp("dataset")
        files = format_dataset_files(patients, simulated=simulated)
        write_output(directory, "apnea dataset", files)
        return directory

    return write


@pytest.fixture(scope="session")
def ward_patients():
    return simulate_patients(60, seed=11)


@pytest.fixture(scope="session")
def ward_dataset(write_dataset, ward_patients):
    return write_dataset(ward_patients)


@pytest.fixture
def disable_plots(monkeypatch):
    """Omit plots from reports: rendering them takes most of the time on a small dataset."""
    monkeypatch.setattr("capnoguard.evaluation.report.Report.add_figure", lambda *_: None)
