"""Simulate a patient's capnogram, with the true start and end of every exhalation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from capnoguard.errors import InputError

SEGMENT_KINDS = ("breathing", "apnea", "frozen", "washout", "step")
MAX_DURATION_S = 48 * 3600
MAX_CO2_MMHG = 150
PARAMETER_RANGES = {
    "duration_s": (0.01, MAX_DURATION_S),
    "rate_bpm": (1, 150),
    "etco2_mmhg": (0, MAX_CO2_MMHG),
    "baseline_mmhg": (0, MAX_CO2_MMHG),
    "ripple_mmhg": (0, 50),
    "heart_bpm": (20, 250),
    "spikes_per_min": (0, 600),
    "bursts_per_min": (0, 60),
    "spike_mmhg": (-MAX_CO2_MMHG, MAX_CO2_MMHG),
    "noise_mmhg": (0, 20),
    "drift_mmhg": (-MAX_CO2_MMHG, MAX_CO2_MMHG),
    "washout_s": (0.1, 600),
    "variability": (0, 0.5),
    "obstruction": (0, 1),
    "sag": (0, 1),
    "hump": (0, 1),
    "stirred_mmhg": (0, 50),
    "wander_mmhg": (0, 100),
    "wander_s": (5, 600),
    "puffs_per_min": (0, 30),
    "puff_mmhg": (0, MAX_CO2_MMHG),
}

_EXHALATION_FRACTION = 0.6  # of the breath period
_MAX_EXHALATION_S = 4.0  # Slower breathing lengthens the interval between breaths instead.
_DOWNSTROKE_S = 0.25
_PLATEAU_DECAY_FRACTION = 0.65  # of the interval between two exhalations
_MIN_INTERVAL_S = 0.1
# The secondary peak's height (0 to 1) against its position in the interval between exhalations.
_SECONDARY_PEAK_POSITIONS = (0, 0.15, 0.25, 0.6, 0.8, 1)
_SECONDARY_PEAK_HEIGHTS = (0, 0.25, 0.25, 1, 0.05, 0)
_SPIKE_DURATION_RANGE_S = (0.01, 0.2)
_BURST_DURATION_RANGE_S = (0.3, 1.0)
_PUFF_DURATION_RANGE_S = (0.8, 1.6)


@dataclass(frozen=True)
class Segment:
    """An interval of a simulated capnogram with constant parameters.

    Attributes:
        kind: `breathing`, or one of four kinds without breaths. In `apnea` CO2 returns to the
            baseline with a normal downstroke, in `washout` it decays to it exponentially, in
            `step` it jumps to it, and in `frozen` it stays at its last value.
        duration_s: The length of the segment.
        rate_bpm: The respiratory rate.
        etco2_mmhg: The end-tidal CO2.
        baseline_mmhg: The inspired CO2.
        ripple_mmhg: The peak-to-peak amplitude of a regular cardiogenic oscillation.
        spikes_per_min: The rate of rectangular impulses of 10 to 200 ms.
        noise_mmhg: The standard deviation of Gaussian noise.
        drift_mmhg: The total linear drift over the segment.
        heart_bpm: The heart rate, for `ripple_mmhg` and `stirred_mmhg`.
        bursts_per_min: The rate of bursts of uniform noise of 0.3 to 1 s.
        spike_mmhg: The maximum amplitude of spikes and bursts. Negative values give dropouts.
        washout_s: The time constant of `washout`.
        variability: The maximum relative variation of each breath's period and amplitude.
        obstruction: The breath shape, from rectangular (0) to the shark fin of obstruction (1).
        sag: Plateau decay between the end of exhalation and the next inspiration, as a fraction of
            the breath's amplitude.
        hump: The height of a secondary peak between breaths, as a fraction of their amplitude.
        stirred_mmhg: The peak-to-peak amplitude of an irregular cardiogenic oscillation, which is
            largest at half of `etco2_mmhg` and vanishes at zero and at `etco2_mmhg`.
        wander_mmhg: The peak-to-peak amplitude of sinusoidal baseline wander.
        wander_s: The period of the baseline wander.
        puffs_per_min: The rate of smooth artifacts of 0.8 to 1.6 s that are not breaths.
        puff_mmhg: The amplitude of those artifacts.
    """

    kind: str
    duration_s: float
    rate_bpm: float = 12
    etco2_mmhg: float = 38
    baseline_mmhg: float = 0
    ripple_mmhg: float = 0
    spikes_per_min: float = 0
    noise_mmhg: float = 0.1
    drift_mmhg: float = 0
    heart_bpm: float = 72
    bursts_per_min: float = 0
    spike_mmhg: float = 30
    washout_s: float = 8
    variability: float = 0
    obstruction: float = 0
    sag: float = 0
    hump: float = 0
    stirred_mmhg: float = 0
    wander_mmhg: float = 0
    wander_s: float = 20
    puffs_per_min: float = 0
    puff_mmhg: float = 10

    def __post_init__(self) -> None:
        if self.kind not in SEGMENT_KINDS:
            raise InputError(f"kind={self.kind!r} must be one of {', '.join(SEGMENT_KINDS)}")
        for name, (minimum, maximum) in PARAMETER_RANGES.items():
            value = getattr(self, name)
            is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
            if not (is_number and minimum <= value <= maximum):
                raise InputError(f"{name}={value!r} must be a number from {minimum} to {maximum}")
        if self.kind == "breathing" and self.etco2_mmhg <= self.baseline_mmhg:
            raise InputError(
                f"etco2_mmhg={self.etco2_mmhg} must be above baseline_mmhg={self.baseline_mmhg}"
            )


class Simulation(NamedTuple):
    """A capnogram, and one row of (onset_s, end_s) for each of its exhalations."""

    co2_mmhg: np.ndarray
    exhalations: np.ndarray


def simulate(segments: Sequence[Segment], seed: int = 0, rate_hz: float = 100) -> Simulation:
    """Simulate `segments` in order, sampled at `rate_hz`.

    A breathing segment starts at the onset of an exhalation. If a segment without breaths follows,
    it stops at the end of one. Its rate is adjusted slightly to fit an integer number of breaths.
    """
    boundaries_s = np.cumsum([0, *(segment.duration_s for segment in segments)])
    if boundaries_s[-1] > MAX_DURATION_S:
        raise InputError(
            f"the segments' duration_s totals {boundaries_s[-1] / 3600:.1f} hours; "
            f"the limit is {MAX_DURATION_S // 3600}"
        )
    rng = np.random.default_rng(seed)
    boundary_indices = np.ceil(boundaries_s * rate_hz - 1e-6).astype(int)
    co2_mmhg = np.empty(boundary_indices[-1])
    all_exhalations = [np.empty((0, 2))]
    initial_mmhg = _get_initial_level(segments[0]) if segments else 0.0
    for index, segment in enumerate(segments):
        start, stop = boundary_indices[index : index + 2]
        time_s = np.arange(start, stop) / rate_hz - boundaries_s[index]
        # An extra sample at the exact end gives the initial level of the next segment.
        time_s = np.append(time_s, segment.duration_s).clip(0)
        if segment.kind == "breathing":
            precedes_apnea = index + 1 < len(segments) and segments[index + 1].kind != "breathing"
            exhalations = _schedule_exhalations(segment, precedes_apnea, rng)
            waveform = _generate_breaths(segment, exhalations, time_s, initial_mmhg, rng)
            all_exhalations.append(exhalations + boundaries_s[index])
        else:
            waveform = _generate_apnea(segment, time_s, initial_mmhg)
            waveform += _generate_irregular_oscillation(segment, time_s, waveform, rng)
        waveform += segment.drift_mmhg * time_s / segment.duration_s
        initial_mmhg = waveform[-1]
        artifacts = _generate_artifacts(segment, time_s[:-1], rate_hz, rng)
        co2_mmhg[start:stop] = waveform[:-1] + artifacts
    return Simulation(co2_mmhg.clip(0, MAX_CO2_MMHG), np.concatenate(all_exhalations))


def compute_exhalation_s(rate_bpm: float) -> float:
    """Return the duration of one exhalation at `rate_bpm`."""
    return min(_EXHALATION_FRACTION * 60 / rate_bpm, _MAX_EXHALATION_S)


def _get_initial_level(segment: Segment) -> float:
    """Return the CO2 in mmHg at time 0, if `segment` is the first."""
    if segment.kind in ("frozen", "washout"):
        return segment.etco2_mmhg
    return segment.baseline_mmhg


def _schedule_exhalations(
    segment: Segment, precedes_apnea: bool, rng: np.random.Generator
) -> np.ndarray:
    """Return rows of (onset_s, end_s). If `precedes_apnea`, the last ends with the segment."""
    period_s = 60 / segment.rate_bpm
    exhalation_fraction = min(_EXHALATION_FRACTION, _MAX_EXHALATION_S / period_s)
    omitted_fraction = 1 - exhalation_fraction if precedes_apnea else 0  # of the last period
    breath_count = max(1, round(segment.duration_s / period_s + omitted_fraction))
    periods_s = 1 + segment.variability * rng.uniform(-1, 1, breath_count)
    periods_s *= segment.duration_s / (periods_s.sum() - omitted_fraction * periods_s[-1])
    onsets_s = np.cumsum(periods_s) - periods_s
    ends_s = onsets_s + np.minimum(exhalation_fraction * periods_s, _MAX_EXHALATION_S)
    if precedes_apnea:
        shift_s = segment.duration_s - ends_s[-1]
        onsets_s[1:] += shift_s
        ends_s[1:] += shift_s
        ends_s[-1] = segment.duration_s
    return np.column_stack([onsets_s, ends_s])


def _generate_breaths(
    segment: Segment,
    exhalations: np.ndarray,
    time_s: np.ndarray,
    initial_mmhg: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the CO2 in mmHg of a breathing segment at `time_s`, starting from `initial_mmhg`."""
    onsets_s, ends_s = exhalations.T
    amplitude_factors = 1 + segment.variability * rng.uniform(-1, 1, len(exhalations))
    amplitudes_mmhg = (segment.etco2_mmhg - segment.baseline_mmhg) * amplitude_factors
    intervals_s = np.append(onsets_s[1:], segment.duration_s) - ends_s

    # From here on, each array has one value per sample.
    breath_index = np.searchsorted(onsets_s, time_s, side="right") - 1
    amplitude_mmhg = amplitudes_mmhg[breath_index]
    exhalation_s = (ends_s - onsets_s)[breath_index]
    interval_s = intervals_s[breath_index]
    since_onset_s = time_s - onsets_s[breath_index]
    since_end_s = since_onset_s - exhalation_s

    # Expiratory upstroke and alveolar plateau. Obstruction slows one and steepens the other.
    upstroke_s = np.minimum(0.35 + 0.5 * segment.obstruction, 0.5 * exhalation_s)
    upstroke = _compute_cosine_ramp(since_onset_s / upstroke_s)
    plateau_rise = 0.12 + 0.5 * segment.obstruction
    plateau = 1 - plateau_rise + plateau_rise * np.minimum(since_onset_s / exhalation_s, 1)
    shape = upstroke * plateau

    # Plateau decay and cardiogenic oscillation, between the end of exhalation and inspiration.
    decay_s = _PLATEAU_DECAY_FRACTION * interval_s if segment.sag else 0
    decay = _compute_cosine_ramp(since_end_s / np.maximum(decay_s, _MIN_INTERVAL_S))
    shape *= 1 - segment.sag * decay
    level_mmhg = segment.baseline_mmhg + amplitude_mmhg * shape
    oscillation_mmhg = _generate_irregular_oscillation(segment, time_s, level_mmhg, rng)
    shape += np.where(since_end_s > 0, oscillation_mmhg, 0) / amplitude_mmhg

    # Inspiratory downstroke.
    downstroke_s = np.minimum(_DOWNSTROKE_S, 0.35 * exhalation_s)
    shape *= 1 - _compute_cosine_ramp((since_end_s - decay_s) / downstroke_s)

    if segment.hump:
        position = since_end_s / np.maximum(interval_s, _MIN_INTERVAL_S)
        secondary_peak = np.interp(position, _SECONDARY_PEAK_POSITIONS, _SECONDARY_PEAK_HEIGHTS)
        secondary_peak[interval_s <= _MIN_INTERVAL_S] = 0
        shape = np.maximum(shape, segment.hump * secondary_peak)

    # The level left by the previous segment fades out during the first upstroke.
    residual_mmhg = (initial_mmhg - segment.baseline_mmhg) * (1 - upstroke)
    residual_mmhg[breath_index != 0] = 0
    return segment.baseline_mmhg + amplitude_mmhg * shape + residual_mmhg


def _generate_apnea(segment: Segment, time_s: np.ndarray, initial_mmhg: float) -> np.ndarray:
    """Return the CO2 in mmHg of a segment without breaths, starting from `initial_mmhg`."""
    if segment.kind == "apnea":
        remaining_fraction = 1 - _compute_cosine_ramp(time_s / _DOWNSTROKE_S)
    elif segment.kind == "washout":
        remaining_fraction = np.exp(-time_s / segment.washout_s)
    elif segment.kind == "step":
        remaining_fraction = np.zeros_like(time_s)
    else:
        remaining_fraction = np.ones_like(time_s)
    return segment.baseline_mmhg + (initial_mmhg - segment.baseline_mmhg) * remaining_fraction


def _generate_irregular_oscillation(
    segment: Segment, time_s: np.ndarray, level_mmhg: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the cardiogenic oscillation of `stirred_mmhg`, to be added to `level_mmhg`.

    Each heartbeat moves the boundary between fresh and exhaled gas past the sensor, so the
    oscillation appears only at levels where the two are mixed.
    """
    if not segment.stirred_mmhg:
        return np.zeros_like(time_s)
    heartbeats = _count_heartbeats(segment, time_s)
    beat_heights = rng.uniform(0.6, 1, int(heartbeats.max()) + 1)
    skew = rng.uniform(0.6, 1.5)
    phase = (heartbeats % 1) ** skew
    pulse = beat_heights[heartbeats.astype(int)] * np.sin(np.pi * phase) ** 2
    headroom_mmhg = np.minimum(level_mmhg, max(segment.etco2_mmhg, 1) - level_mmhg).clip(0)
    return np.minimum(segment.stirred_mmhg, 2 * headroom_mmhg) * (pulse - 0.5)


def _count_heartbeats(segment: Segment, time_s: np.ndarray) -> np.ndarray:
    """Return the fractional number of heartbeats at `time_s`, with heart rate variability."""
    return time_s * segment.heart_bpm / 60 + 0.1 * np.sin(0.6 * time_s)


def _generate_artifacts(
    segment: Segment, time_s: np.ndarray, rate_hz: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the sum of the noise and all additive artifacts, in mmHg."""
    artifacts_mmhg = rng.normal(0, segment.noise_mmhg, len(time_s))
    if segment.ripple_mmhg:
        heartbeats = _count_heartbeats(segment, time_s)
        artifacts_mmhg += segment.ripple_mmhg * np.sin(np.pi * heartbeats) ** 2
    if segment.wander_mmhg:
        artifacts_mmhg += segment.wander_mmhg * np.sin(np.pi * time_s / segment.wander_s) ** 2
    _add_puffs(artifacts_mmhg, segment, rate_hz, rng)
    _add_impulses(artifacts_mmhg, segment, rate_hz, rng)
    return artifacts_mmhg


def _add_puffs(
    co2_mmhg: np.ndarray, segment: Segment, rate_hz: float, rng: np.random.Generator
) -> None:
    """Add evenly spaced raised-cosine artifacts to `co2_mmhg`, in place."""
    puff_count = math.ceil(segment.duration_s * segment.puffs_per_min / 60)
    for slot in range(puff_count):
        start = int((slot + 0.5) * len(co2_mmhg) / puff_count)
        sample_count = int(rng.uniform(*_PUFF_DURATION_RANGE_S) * rate_hz)
        window = co2_mmhg[start : start + sample_count]
        window += segment.puff_mmhg * np.sin(np.pi * np.arange(len(window)) / sample_count) ** 2


def _add_impulses(
    co2_mmhg: np.ndarray, segment: Segment, rate_hz: float, rng: np.random.Generator
) -> None:
    """Add spikes and noise bursts to `co2_mmhg`, in place.

    Each starts in the first half of its own time slot, because two adjacent impulses would merge
    into one that is as long as a breath.
    """
    impulses_per_min = segment.spikes_per_min + segment.bursts_per_min
    impulse_count = math.ceil(segment.duration_s * impulses_per_min / 60)
    for slot in range(impulse_count):
        is_burst = rng.uniform(0, impulses_per_min) < segment.bursts_per_min
        start = int((slot + rng.uniform(0.1, 0.5)) * len(co2_mmhg) / impulse_count)
        duration_range_s = _BURST_DURATION_RANGE_S if is_burst else _SPIKE_DURATION_RANGE_S
        sample_count = max(1, int(rng.uniform(*duration_range_s) * rate_hz))
        window = co2_mmhg[start : start + sample_count]
        if is_burst:
            window += segment.spike_mmhg * rng.uniform(-1, 1, len(window))
        else:
            window += segment.spike_mmhg * rng.uniform(0.3, 1)


def _compute_cosine_ramp(fraction: np.ndarray) -> np.ndarray:
    """Return a smooth ramp from 0 to 1 as `fraction` goes from 0 to 1, constant outside."""
    return (1 - np.cos(np.pi * fraction.clip(0, 1))) / 2
