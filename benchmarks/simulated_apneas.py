"""Families of randomized apneas, each with an artifact that could be mistaken for breathing.

The rule ablation and the tests share them. A seed selects the amplitudes, the rates, the sensor's
response and its sample rate.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.ndimage import gaussian_filter1d

from capnoguard.data.breaths import FoundBreath, find_breaths
from capnoguard.rig.simulator import Segment, simulate

RATE_HZ = 100
APNEA_S = 70
_TIME_S = np.arange(APNEA_S * RATE_HZ) / RATE_HZ

Generator = np.random.Generator
# The breathing before the apnea, and the apnea as a segment or as samples at RATE_HZ.
Patient = tuple[list[Segment], Segment | np.ndarray]


class SimulatedApnea(NamedTuple):
    co2_mmhg: np.ndarray
    rate_hz: int
    start_s: float

    def find_false_breaths(self) -> list[FoundBreath]:
        """Return the breaths that the detector reports during the apnea."""
        breaths = find_breaths(self.co2_mmhg, self.rate_hz)
        return [breath for breath in breaths if breath.onset_s >= self.start_s - 0.1]


def draw_breathing(rng: Generator, etco2_mmhg: float, duration_s: float = 20) -> Segment:
    """Return breaths at a random resting rate."""
    rate_bpm = rng.uniform(7, 28)
    return Segment("breathing", duration_s, rate_bpm, etco2_mmhg, variability=rng.uniform(0, 0.15))


def draw_fade(rng: Generator) -> list[Segment]:
    """Return breaths that fade from 38 mmHg to between 8 and 14, over 2 to 10 minutes."""
    rate_bpm = rng.uniform(8, 24)
    step_s = rng.uniform(12, 60)
    levels_mmhg = np.linspace(38, rng.uniform(8, 14), 10)
    return [Segment("breathing", step_s, rate_bpm, level_mmhg) for level_mmhg in levels_mmhg]


def draw_puffs(rng: Generator) -> Segment:
    return Segment("apnea", APNEA_S, puffs_per_min=rng.uniform(5, 20), puff_mmhg=rng.uniform(6, 16))


def draw_apnea(rng: Generator, **artifact: float) -> Segment:
    """Return an apnea in which CO2 falls to zero, washes out or stays high."""
    kind = str(rng.choice(["apnea", "washout", "frozen"]))
    return Segment(kind, APNEA_S, washout_s=rng.uniform(1, 30), **artifact)


def draw_modulated_oscillation(rng: Generator, etco2_mmhg: float) -> np.ndarray:
    """Return cardiogenic oscillation on a raised baseline that wanders at a breathing rate."""
    cardiac = rng.uniform(0.03, 0.08) * np.sin(2 * np.pi * rng.uniform(0.8, 1.8) * _TIME_S)
    phase = 2 * np.pi * (_TIME_S / rng.uniform(2.5, 7) + rng.random())
    wander = rng.uniform(0.03, 0.1) * np.sin(phase)
    return etco2_mmhg * (rng.uniform(0.15, 0.3) + cardiac + wander).clip(0)


def draw_slow_waves(rng: Generator, etco2_mmhg: float) -> np.ndarray:
    """Return irregular waves of 25 to 62 % of `etco2_mmhg`, on a raised baseline."""
    knots_s = np.cumsum([0, *rng.uniform(1.2, 5, 2 * APNEA_S - 1)])
    heights = np.zeros(len(knots_s))
    heights[1::2] = rng.uniform(0.25, 0.62, APNEA_S)
    return etco2_mmhg * PchipInterpolator(knots_s, rng.uniform(0.2, 0.45) + heights)(_TIME_S)


def draw_square_pulses(rng: Generator) -> np.ndarray:
    """Return steps up and back, such as a loose connector makes."""
    is_high = (_TIME_S + 1) % rng.uniform(6, 12) > rng.uniform(3, 5.5)
    return rng.uniform(8, 60) * is_high


def draw_repeated_bumps(rng: Generator) -> np.ndarray:
    """Return bumps with the shape of breaths, but under a third of their amplitude."""
    knots_s = np.cumsum([1, 0.3, rng.uniform(1, 3), 0.3])
    return rng.uniform(5, 11) * np.interp(_TIME_S % rng.uniform(5, 10), knots_s, [0, 1, 1, 0])


def draw_small_bump(rng: Generator) -> np.ndarray:
    """Return one bump of under half a normal breath, well after the last breath."""
    knots_s = np.cumsum([rng.uniform(7, 20), *rng.uniform(0.2, 2, 3)])
    return rng.uniform(3, 17) * np.interp(_TIME_S, knots_s, [0, 1, 1, 0])


def draw_slow_bump(rng: Generator) -> np.ndarray:
    """Return one bump of up to 60 % of a normal breath that rises slowly, soon after the last."""
    knots_s = np.cumsum([rng.uniform(1, 4), *rng.uniform(1.6, 3, 3)])
    return rng.uniform(8, 23) * np.interp(_TIME_S, knots_s, [0, 1, 1, 0])


def _after_breathing(draw_artifact: Callable[[Generator], Segment | np.ndarray]) -> Callable:
    return lambda rng: ([draw_breathing(rng, 38)], draw_artifact(rng))


def _draw_oscillation(rng: Generator, max_mmhg: float, min_bpm: float) -> dict[str, float]:
    return {"ripple_mmhg": rng.uniform(3, max_mmhg), "heart_bpm": rng.uniform(min_bpm, 160)}


FAMILIES: dict[str, Callable[[Generator], Patient]] = {
    "small oscillation": _after_breathing(
        lambda rng: draw_apnea(rng, **_draw_oscillation(rng, 6, 40))
    ),
    "large oscillation": _after_breathing(
        lambda rng: draw_apnea(rng, **_draw_oscillation(rng, 19, 45))
    ),
    "uneven oscillation": _after_breathing(
        lambda rng: draw_apnea(rng, stirred_mmhg=rng.uniform(4, 19), heart_bpm=rng.uniform(45, 160))
    ),
    "modulated oscillation": _after_breathing(lambda rng: draw_modulated_oscillation(rng, 38)),
    "slow waves": _after_breathing(lambda rng: draw_slow_waves(rng, 38)),
    "wander": _after_breathing(
        lambda rng: draw_apnea(rng, wander_mmhg=rng.uniform(5, 38), wander_s=rng.uniform(6, 30))
    ),
    "spikes": _after_breathing(
        lambda rng: draw_apnea(
            rng, spikes_per_min=rng.uniform(2, 40), spike_mmhg=rng.uniform(-80, 80)
        )
    ),
    "noise bursts": _after_breathing(
        lambda rng: draw_apnea(
            rng, bursts_per_min=rng.uniform(2, 10), spike_mmhg=rng.uniform(5, 60)
        )
    ),
    "square pulses": _after_breathing(draw_square_pulses),
    "puffs": _after_breathing(draw_puffs),
    "faint puffs": _after_breathing(
        lambda rng: Segment("apnea", APNEA_S, puffs_per_min=15, puff_mmhg=rng.uniform(2, 4))
    ),
    "repeated bumps": _after_breathing(draw_repeated_bumps),
    "one small bump": _after_breathing(draw_small_bump),
    "one slow bump": _after_breathing(draw_slow_bump),
    "wander from the start": lambda rng: (
        [],
        Segment("apnea", APNEA_S, wander_mmhg=rng.uniform(3, 12), wander_s=rng.uniform(10, 20)),
    ),
    "puffs from the start": lambda rng: ([], draw_puffs(rng)),
    "oscillation from the start": lambda rng: (
        [],
        Segment("apnea", APNEA_S, **_draw_oscillation(rng, 12, 45)),
    ),
    "modulated oscillation from the start": lambda rng: ([], draw_modulated_oscillation(rng, 31)),
    "puffs after diluted breaths": lambda rng: (
        [draw_breathing(rng, rng.uniform(9, 22), 40)],
        draw_puffs(rng),
    ),
    "puffs after a fade": lambda rng: (draw_fade(rng), draw_puffs(rng)),
    "oscillation after a fade": lambda rng: (
        draw_fade(rng),
        Segment("apnea", APNEA_S, ripple_mmhg=rng.uniform(5, 13), heart_bpm=rng.uniform(34, 90)),
    ),
}


def simulate_apnea(family: str, seed: int) -> SimulatedApnea:
    """Return one apnea of `family`. An odd `seed` gives a 20 Hz sensor."""
    rng = np.random.default_rng(seed)
    breathing, apnea = FAMILIES[family](rng)
    if isinstance(apnea, Segment):
        co2_mmhg = simulate([*breathing, apnea], seed).co2_mmhg
    elif breathing:
        before = simulate([*breathing, Segment("apnea", 0.01)], seed).co2_mmhg
        downstroke = (before[-1] - apnea[0]) * np.exp(-_TIME_S / 0.12)
        co2_mmhg = np.append(before, apnea + downstroke)
    else:
        co2_mmhg = apnea
    # Electrical artifacts arise after the gas has mixed, so the sensor does not smooth them.
    is_electrical = family in ("spikes", "noise bursts", "square pulses")
    if not is_electrical and rng.random() < 0.5:
        co2_mmhg = gaussian_filter1d(co2_mmhg, rng.uniform(0.02, 0.1) * RATE_HZ)
    rate_hz = 20 if seed % 2 else RATE_HZ
    start_s = sum(segment.duration_s for segment in breathing)
    return SimulatedApnea(co2_mmhg[:: RATE_HZ // rate_hz], rate_hz, start_s)
