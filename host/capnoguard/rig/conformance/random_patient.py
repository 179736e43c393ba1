"""A random simulated patient: periods of breathing, each followed by an apnea with an artifact."""

import enum
import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from capnoguard.rig.simulator import Segment, simulate

OSCILLATION_RATE_HZ = 100
# A recorded cardiogenic oscillation to repeat, in mmHg at OSCILLATION_RATE_HZ, and the EtCO2 of the
# patient that it is from.
RecordedOscillation = tuple[np.ndarray, float]

_MAX_EXHALATION_S = 5
_LONG_APNEA_PROBABILITY = 0.25
_LONG_APNEA_S = (165, 210)  # long enough for an audio pause of an `apnea` alarm to expire
_MAX_DISTINCT_RATE_BPM = 30  # faster breaths have a rate like that of a cardiogenic oscillation


class Artifact(enum.Enum):
    """What a device must know in order to reject an apnea's artifact."""

    SMALL = enum.auto()  # nothing: it cannot be a breath of any patient
    DISTINCT = enum.auto()  # the amplitude of this patient's breaths
    AMBIGUOUS = enum.auto()  # the same, and even then it may be weak breathing


class Apnea(NamedTuple):
    start_s: float
    end_s: float
    artifact: Artifact
    is_cardiogenic: bool
    amplitude_mmhg: float  # of a cardiogenic artifact


class TrueBreath(NamedTuple):
    onset_s: float
    end_s: float
    timer_start_s: float  # the latest time at which the apnea timer may start


class RandomPatient:
    """The waveform `co2_mmhg`, with its ground truth in `breaths` and `apneas`."""

    def __init__(
        self, rng: random.Random, rate_hz: int, oscillations: Sequence[RecordedOscillation]
    ) -> None:
        self._rng = rng
        self._oscillations = oscillations
        self._overlays: list[tuple[Apnea, np.ndarray]] = []
        self.amplitude_mmhg = rng.uniform(9, 65)
        self.segments: list[Segment] = []
        self.apneas: list[Apnea] = []
        self._add_segments()
        self.co2_mmhg, exhalations = simulate(self.segments, rng.getrandbits(32), rate_hz)
        self._apply_overlays(rate_hz)
        self.breaths = self._build_breaths(exhalations)

    @property
    def duration_s(self) -> float:
        return sum(segment.duration_s for segment in self.segments)

    def _add_segments(self) -> None:
        rng = self._rng
        baseline_mmhg = rng.choice([0, 0, 0, rng.uniform(0, 12)])
        period_count = rng.randint(1, 3)
        long_apnea_index = None
        if rng.random() < _LONG_APNEA_PROBABILITY:
            long_apnea_index = rng.randrange(period_count)
        for index in range(period_count):
            common_fields: dict[str, Any] = {
                "baseline_mmhg": baseline_mmhg,
                "etco2_mmhg": baseline_mmhg + self.amplitude_mmhg,
                "noise_mmhg": rng.uniform(0, 0.4),
                "heart_bpm": rng.uniform(45, 150),
            }
            rate_bpm = rng.choice([rng.uniform(3, 20), rng.uniform(10, 80)])
            if index > 0 or rng.random() < 0.9:
                duration_s = rng.uniform(4, 25)
                self.segments.append(
                    Segment("breathing", duration_s, rate_bpm, variability=0.15, **common_fields)
                )
            apnea_s = rng.uniform(12, 75)
            if index == long_apnea_index:
                apnea_s = rng.uniform(*_LONG_APNEA_S)
            self._add_apnea(apnea_s, rate_bpm, common_fields)

    def _add_apnea(self, duration_s: float, rate_bpm: float, common_fields: dict[str, Any]) -> None:
        """Add an apnea after breaths at `rate_bpm`. Before any breath, its artifact is small."""
        rng = self._rng
        kind = rng.choice(["apnea", "apnea", "frozen", "washout"])
        selector = rng.random() if self.segments else 0
        overlay_mmhg = None
        fields: dict[str, Any] = {}
        if selector < 0.35:
            artifact = Artifact.SMALL
            fields = self._choose_small_artifact()
        elif selector > 0.75 and self._oscillations:
            kind = "apnea"
            artifact, overlay_mmhg = self._choose_recorded_oscillation()
        else:
            artifact, kind, fields = self._choose_large_artifact(kind)
        if artifact is Artifact.DISTINCT and rate_bpm >= _MAX_DISTINCT_RATE_BPM:
            artifact = Artifact.AMBIGUOUS
        is_cardiogenic = "puff_mmhg" not in fields and "wander_mmhg" not in fields
        amplitude_mmhg = fields.get("ripple_mmhg", 0) + fields.get("stirred_mmhg", 0)
        if overlay_mmhg is not None:
            amplitude_mmhg = float(np.ptp(overlay_mmhg))
        end_s = self.duration_s + duration_s
        apnea = Apnea(self.duration_s, end_s, artifact, is_cardiogenic, amplitude_mmhg)
        self.apneas.append(apnea)
        if overlay_mmhg is not None:
            self._overlays.append((apnea, overlay_mmhg + common_fields["baseline_mmhg"]))
        self.segments.append(
            Segment(kind, duration_s, washout_s=rng.uniform(2, 20), **common_fields, **fields)
        )

    def _choose_small_artifact(self) -> dict[str, Any]:
        rng = self._rng
        return {
            "ripple_mmhg": rng.choice([0, rng.uniform(0, 6)]),
            "spikes_per_min": rng.choice([0, 0, rng.uniform(0, 20)]),
            "drift_mmhg": rng.choice([0, 0, rng.uniform(0, 8)]),
        }

    def _choose_large_artifact(self, kind: str) -> tuple[Artifact, str, dict[str, Any]]:
        """Return the artifact's class, the segment kind that it needs, and its segment fields."""
        rng = self._rng
        quarter_mmhg = self.amplitude_mmhg / 4
        oscillation_mmhg = rng.uniform(0, min(30, self.amplitude_mmhg / 2))
        puffs = {"puffs_per_min": rng.uniform(2, 20), "puff_mmhg": quarter_mmhg}
        wander = {
            "wander_mmhg": rng.uniform(0, self.amplitude_mmhg),
            "wander_s": rng.uniform(8, 40),
        }
        return rng.choice(
            [
                (Artifact.DISTINCT, kind, {"ripple_mmhg": rng.uniform(0, min(9, quarter_mmhg))}),
                (Artifact.AMBIGUOUS, kind, {"ripple_mmhg": oscillation_mmhg}),
                (Artifact.AMBIGUOUS, "washout", {"stirred_mmhg": oscillation_mmhg}),
                (Artifact.AMBIGUOUS, "apnea", puffs),
                (Artifact.AMBIGUOUS, kind, wander),
            ]
        )

    def _choose_recorded_oscillation(self) -> tuple[Artifact, np.ndarray]:
        """Return a recorded oscillation's class, and its samples scaled to this patient."""
        recorded_mmhg, etco2_mmhg = self._rng.choice(self._oscillations)
        scaled_mmhg = recorded_mmhg * self._rng.uniform(0.8, 1.2) * self.amplitude_mmhg / etco2_mmhg
        has_raised_baseline = scaled_mmhg.min() > np.ptp(scaled_mmhg) / 3
        return Artifact.DISTINCT if has_raised_baseline else Artifact.AMBIGUOUS, scaled_mmhg

    def _apply_overlays(self, rate_hz: int) -> None:
        time_s = np.arange(len(self.co2_mmhg)) / rate_hz
        for apnea, overlay_mmhg in self._overlays:
            is_inside = (time_s >= apnea.start_s) & (time_s < apnea.end_s)
            indices = ((time_s[is_inside] - apnea.start_s) * OSCILLATION_RATE_HZ).astype(int)
            repeated_mmhg = overlay_mmhg[indices % len(overlay_mmhg)]
            self.co2_mmhg[is_inside] = np.maximum(self.co2_mmhg[is_inside], repeated_mmhg)

    def _build_breaths(self, exhalations: np.ndarray) -> list[TrueBreath]:
        hidden_ends_s = self._find_hidden_exhalation_ends()
        breaths = []
        for onset_s, end_s in exhalations.tolist():
            is_end_hidden = any(abs(end_s - hidden_s) < 1e-3 for hidden_s in hidden_ends_s)
            timer_start_s = onset_s + _MAX_EXHALATION_S if is_end_hidden else end_s
            breaths.append(TrueBreath(onset_s, end_s, timer_start_s))
        return breaths

    def _find_hidden_exhalation_ends(self) -> list[float]:
        """Return the start times of the apneas in which CO2 does not fall to near the baseline."""
        threshold_mmhg = self.amplitude_mmhg / 3
        apnea_segments = [segment for segment in self.segments if segment.kind != "breathing"]
        starts_s = []
        for apnea, segment in zip(self.apneas, apnea_segments, strict=True):
            if segment.kind != "apnea" or segment.ripple_mmhg > threshold_mmhg:
                starts_s.append(apnea.start_s)
        for apnea, overlay_mmhg in self._overlays:
            if overlay_mmhg.max() > threshold_mmhg:
                starts_s.append(apnea.start_s)
        return starts_s
