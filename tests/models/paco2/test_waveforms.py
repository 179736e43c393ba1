import numpy as np
import pytest
from joblib import parallel_config

from capnoguard.errors import InputError
from capnoguard.models.paco2.dataset import read_breaths
from capnoguard.models.paco2.measures import MEASURES
from capnoguard.models.paco2.waveforms import measure_breaths, select_steady_breaths


def write_recording(path, tidal_volumes_ml=(500,) * 10, flow_sign=1):
    """Write breaths of 4 s at 100 Hz. With a `flow_sign` of None there is no flow column.

    Each has 0.2 s of dead space, a 0.4 s upstroke to 32 mmHg, a plateau that rises by 2 mmHg/s,
    and 1.5 s of inspiration.
    """
    time_s = np.arange(400 * len(tidal_volumes_ml)) / 100
    breath_indices, phase_s = np.divmod(time_s + 3, 4)
    co2_mmhg = np.interp(phase_s, [0, 0.2, 0.6, 2.5, 2.7, 4], [0, 0, 32, 35.8, 0, 0])
    columns = {"time_s": time_s, "co2_mmhg": co2_mmhg}
    if flow_sign is not None:
        volume_ml = np.array([tidal_volumes_ml[0], *tidal_volumes_ml])[breath_indices.astype(int)]
        flow_ml_s = np.where(phase_s < 2.5, volume_ml / 2.5, -volume_ml / 1.5)
        columns["flow_ml_s"] = flow_sign * flow_ml_s
    rows = np.column_stack(list(columns.values()))
    np.savetxt(path, rows, fmt="%.3f", delimiter=",", header=",".join(columns), comments="")
    return path


@pytest.fixture
def read_text_as_dataset(tmp_path):
    def read_text(text):
        path = tmp_path / "dataset.csv"
        path.write_text(text)
        with parallel_config("sequential"):
            breaths = read_breaths(path)
        return breaths[~breaths.is_excluded]

    return read_text


@pytest.mark.parametrize("flow_sign", [1, -1])
def test_measures_of_known_waveform(tmp_path, flow_sign):
    path = write_recording(tmp_path / "recording.csv", flow_sign=flow_sign)
    breaths = select_steady_breaths(measure_breaths(path))
    area_mmhg_s = 0.4 * 16 + 1.9 * 33.9
    expected_measures = {
        "petco2_mmhg": 35.8,
        "intercept_time_s": 0.4,  # 0.6 s after the start of flow, which CO2 does not show
        "intercept_co2_mmhg": 32,
        "mean_co2_mmhg": area_mmhg_s / 2.3,
        "phase2_slope_mmhg_s": 80,
        "phase3_slope_mmhg_s": 2,
        "inspiratory_time_s": 1.7,
        "expiratory_time_s": 2.3,
        "expired_co2_ml": area_mmhg_s * 200 / 760,
        "inspired_ml": 500,
        "expired_ml": 500,
    }
    assert list(expected_measures) == list(MEASURES)
    for name, expected in expected_measures.items():
        tolerance = 0.15 if name.endswith("time_s") else 0.04 * expected
        assert breaths[name] == pytest.approx([expected] * 5, abs=tolerance), name


def test_steady_breaths_are_selected_by_alveolar_volume(tmp_path):
    volumes_ml = (300, 700, 400, 600, 610, 590, 605, 600, 800, 400)
    path = write_recording(tmp_path / "recording.csv", volumes_ml)
    breaths = select_steady_breaths(measure_breaths(path))
    assert breaths["expired_ml"] == pytest.approx(volumes_ml[3:8], abs=4)


def test_alternating_volumes_are_not_steady(tmp_path):
    path = write_recording(tmp_path / "recording.csv", (500, 560) * 5)
    assert select_steady_breaths(measure_breaths(path)) is None


def test_dataset_of_recordings_applies_exclusions(tmp_path, read_text_as_dataset):
    write_recording(tmp_path / "steady.csv", flow_sign=None)
    write_recording(tmp_path / "short.csv", (500,) * 3, flow_sign=None)
    dataset = read_text_as_dataset(
        "patient,paco2_mmhg,recording\na,40,steady.csv\nb,30,steady.csv\nc,40,short.csv\n"
    )
    assert list(dataset.patient_ids) == ["a"] * 5
    assert len(dataset.measures) == 8
    assert list(dataset.exclusion_counts.values()) == [1, 0, 1]


@pytest.mark.parametrize(
    ("text", "error_pattern"),
    [
        ("patient,paco2_mmhg,recording\na,40,absent.csv\n", r"line 2.*absent\.csv: no such file"),
        ("patient,paco2_mmhg,recording\na,40,short.csv\n", "has 5 consecutive steady breaths"),
        ("patient,paco2_mmhg\na,40\n", "column petco2_mmhg, or a column recording"),
    ],
)
def test_dataset_without_breaths_is_rejected(tmp_path, read_text_as_dataset, text, error_pattern):
    write_recording(tmp_path / "short.csv", (500,) * 3, flow_sign=None)
    with pytest.raises(InputError, match=error_pattern):
        read_text_as_dataset(text)


def test_exclusion_thresholds(read_text_as_dataset):
    dataset = read_text_as_dataset(
        "patient,paco2_mmhg,petco2_mmhg\nincluded,36.2,40.1\nexcluded,36.1,40.1\ndiluted,40,19\n"
    )
    assert list(dataset.patient_ids) == ["included"]


def test_sparse_measure_is_dropped(read_text_as_dataset):
    dataset = read_text_as_dataset(
        "patient,paco2_mmhg,petco2_mmhg,expired_ml\na,40,36,500\nb,41,37,\n"
    )
    assert list(dataset.measures) == ["petco2_mmhg"]
    assert list(dataset.patient_ids) == ["a", "b"]
