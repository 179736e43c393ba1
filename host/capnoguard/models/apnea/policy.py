"""Map probabilities to alarm delays, and fit the delay table of the `smart` policy."""

import numpy as np

from capno.core.prediction.history import MIN_SCORED_APNEA_S, PROLONGED_APNEA_S
from capno.core.prediction.policy import interpolate_delay_ms
from capno.core.timing import MAX_SMART_DELAY_MS

DEFAULT_WARNING_S = 10.0
MAX_DELAY_S = MAX_SMART_DELAY_MS // 1000
PROBABILITY_THRESHOLD = 0.4  # of the `gate` policy
# Candidate widths of the delay ramp, in units of probability. The widest is almost a timer.
# Narrower ramps than these do not reduce nuisance, and their mean warning varies more.
RAMP_WIDTHS = (0.15, 0.3, 0.6, 1.2)

# Manually annotated durations cluster at multiples of 5 s. A 5 s window removes the clustering.
_SMOOTHING_WINDOW_S = 5
_TABLE_PROBABILITIES = np.linspace(0, 1, 51)  # the probability of each entry of a delay table
_BISECTION_STEPS = 24


def compute_threshold_delays_s(probabilities: np.ndarray) -> np.ndarray:
    """Return the delays of the `gate` policy: 15 s at or above the threshold, otherwise 30 s."""
    is_high_risk = probabilities >= PROBABILITY_THRESHOLD
    return np.where(is_high_risk, MIN_SCORED_APNEA_S, PROLONGED_APNEA_S).astype(float)


def compute_smart_delays_s(table_ms: tuple[int, ...], probabilities: np.ndarray) -> np.ndarray:
    """Return the delays of the `smart` policy, interpolated in `table_ms` by the device's code."""
    permilles = np.rint(probabilities * 1000).astype(int)
    unique_permilles, indices = np.unique(permilles, return_inverse=True)
    delays_ms = [interpolate_delay_ms(table_ms, permille) for permille in unique_permilles.tolist()]
    return np.array(delays_ms)[indices] / 1000


def compute_ramp_delays_s(
    probabilities: np.ndarray, start: float | np.ndarray, width: float
) -> np.ndarray:
    """Return delays that fall linearly from 25 s at `start` to 15 s at `start + width`."""
    ramp_fractions = np.clip((probabilities - start) / width, 0, 1)
    return MAX_DELAY_S - (MAX_DELAY_S - MIN_SCORED_APNEA_S) * ramp_fractions


def compute_smoothed_alarms(duration_s: np.ndarray, delay_s: np.ndarray) -> np.ndarray:
    """Return each apnea's alarm probability if its duration is uniform within +/-2.5 s."""
    return np.clip((duration_s - delay_s) / _SMOOTHING_WINDOW_S + 0.5, 0, 1)


def fit_delay_table_ms(
    probabilities: np.ndarray, duration_s: np.ndarray, warning_s: float
) -> tuple[int, ...]:
    """Return the delay table with the lowest smoothed nuisance at a mean warning of `warning_s`.

    The candidates are linear ramps, one for each of `RAMP_WIDTHS`. Two parameters and smoothed
    durations prevent overfitting to the clusters in `duration_s`. `probabilities` must be held
    out by patient, or new patients get less warning than `warning_s`.
    """
    is_prolonged = duration_s >= PROLONGED_APNEA_S

    def count_nuisance_alarms(table_s: np.ndarray) -> float:
        delays_s = np.interp(probabilities, _TABLE_PROBABILITIES, table_s)
        return compute_smoothed_alarms(duration_s, delays_s)[~is_prolonged].sum()

    tables_s = [_fit_ramp(width, probabilities[is_prolonged], warning_s) for width in RAMP_WIDTHS]
    best_table_s = min(tables_s, key=count_nuisance_alarms)
    return tuple(round(delay_s * 100) * 10 for delay_s in best_table_s.tolist())  # 10 ms steps


def _fit_ramp(width: float, probabilities: np.ndarray, warning_s: float) -> np.ndarray:
    """Return the table, in seconds, of the last ramp position that gives at least `warning_s`.

    `probabilities` are those of the prolonged apneas. This uses bisection, not a root finder: the
    mean warning is constant over some ranges, and the result must never be below `warning_s`.
    """
    low_start = -width  # every delay is 15 s
    high_start = 1.0  # every delay is 25 s
    for _ in range(_BISECTION_STEPS):
        start = (low_start + high_start) / 2
        table_s = compute_ramp_delays_s(_TABLE_PROBABILITIES, start, width)
        mean_delay_s = np.interp(probabilities, _TABLE_PROBABILITIES, table_s).mean()
        if PROLONGED_APNEA_S - mean_delay_s >= warning_s:
            low_start = start
        else:
            high_start = start
    return compute_ramp_delays_s(_TABLE_PROBABILITIES, low_start, width)
