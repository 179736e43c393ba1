"""Measure the breaths of a recording with the device's detector, and select five steady ones."""

from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from capno.advisors.paco2 import BREATH_MEASURES, get_measure
from capnoguard.data.breaths import find_breaths
from capnoguard.data.recordings import read_recording
from capnoguard.models.advisory.datasets import Columns
from capnoguard.models.paco2.measures import MEASURES

STEADY_BREATH_COUNT = 5
BAROMETRIC_MMHG = 760
_MAX_STEADY_DEPTH_RATIO = 1.1  # of the deepest breath to the shallowest
_DEPTH = "depth"


def measure_breaths(path: Path) -> Columns:
    """Return the measures and the `depth` of each breath in a recording, with NaN where unknown.

    Depth is the alveolar tidal volume or, without a flow channel, the area under the capnogram.
    """
    recording = read_recording(path)
    detected_breaths = find_breaths(recording.co2_mmhg, recording.rate_hz)
    breaths = [breath for breath in detected_breaths if np.isfinite(breath.end_s)]
    measures = {}
    for name in BREATH_MEASURES:
        device_values = [get_measure(breath.measures, name) for breath in breaths]
        measures[name] = np.array(device_values, dtype=float) / MEASURES[name].scale
    if recording.flow_ml_s is None:
        measures[_DEPTH] = measures["mean_co2_mmhg"] * measures["expiratory_time_s"]
        return measures
    midpoints_s = np.array([(breath.onset_s + breath.end_s) / 2 for breath in breaths])
    midpoint_indices = (midpoints_s * recording.rate_hz).astype(int)
    sample_volumes_ml = recording.flow_ml_s / recording.rate_hz
    return measures | _measure_volumes(recording.co2_mmhg, sample_volumes_ml, midpoint_indices)


def select_steady_breaths(breaths: Columns) -> Columns | None:
    """Return the measures of the five consecutive, fully measured breaths most similar in depth.

    Return None if there are no such breaths whose depths are within 10 % of each other.
    """
    depths = breaths[_DEPTH]
    if len(depths) < STEADY_BREATH_COUNT:
        return None
    is_complete = np.isfinite(list(breaths.values())).all(axis=0) & (depths > 0)
    windows = sliding_window_view(np.where(is_complete, depths, np.nan), STEADY_BREATH_COUNT)
    depth_ratios = np.nan_to_num(windows.max(axis=1) / windows.min(axis=1), nan=np.inf)
    start = int(depth_ratios.argmin())
    if depth_ratios[start] > _MAX_STEADY_DEPTH_RATIO:
        return None
    window = slice(start, start + STEADY_BREATH_COUNT)
    return {name: values[window] for name, values in breaths.items() if name != _DEPTH}


def _measure_volumes(
    co2_mmhg: np.ndarray, sample_volumes_ml: np.ndarray, midpoint_indices: np.ndarray
) -> Columns:
    """Integrate flow between the volume minimum and maximum around each expiration.

    `sample_volumes_ml` is the volume moved during each sample, with either sign for expiration.
    `midpoint_indices` has the sample index of the middle of each expiration. The first and last
    breaths, and those next to a gap in the flow, get NaN.
    """
    expiration_sign = np.sign(np.nansum(sample_volumes_ml[midpoint_indices]))
    sample_volumes_ml = sample_volumes_ml * expiration_sign
    volume_ml = np.nancumsum(sample_volumes_ml)
    breath_count = len(midpoint_indices)
    names = ("expired_co2_ml", "inspired_ml", "expired_ml", _DEPTH)
    volumes = {name: np.full(breath_count, np.nan) for name in names}
    for index in range(1, breath_count - 1):
        previous, current, following = midpoint_indices[index - 1 : index + 2]
        has_gap = not np.isfinite(sample_volumes_ml[previous:following]).all()
        if has_gap or not previous < current < following:
            continue
        start = previous + int(volume_ml[previous:current].argmin())
        end = current + int(volume_ml[current:following].argmax())
        expired_ml = sample_volumes_ml[start + 1 : end + 1]
        expired_co2_mmhg = co2_mmhg[start + 1 : end + 1]
        # Fowler's method: with a symmetric upstroke, the dead space ends at half the peak CO2.
        is_alveolar = expired_co2_mmhg >= expired_co2_mmhg.max() / 2
        volumes["expired_co2_ml"][index] = expired_ml @ expired_co2_mmhg / BAROMETRIC_MMHG
        volumes["inspired_ml"][index] = volume_ml[previous : start + 1].max() - volume_ml[start]
        volumes["expired_ml"][index] = volume_ml[end] - volume_ml[start]
        volumes[_DEPTH][index] = expired_ml @ is_alveolar
    return volumes
