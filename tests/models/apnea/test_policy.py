import numpy as np
import pytest

from capno.scoring.apnea_model import is_valid_delay_table
from capnoguard.models.apnea.policy import compute_smart_delays_s, fit_delay_table_ms

EVENT_COUNT = 4000
RNG = np.random.default_rng(1)
PROBABILITIES = RNG.integers(150, 850, EVENT_COUNT) / 1000
IS_PROLONGED = RNG.random(EVENT_COUNT) < PROBABILITIES
DURATION_S = np.where(IS_PROLONGED, 40, RNG.integers(15, 30, EVENT_COUNT))
JITTER_S = RNG.uniform(-2.5, 2.5, EVENT_COUNT)


@pytest.mark.parametrize("warning_s", [5, 7, 10, 14.5, 15])
def test_delay_table_is_valid_and_meets_target_warning(warning_s):
    table_ms = fit_delay_table_ms(PROBABILITIES, DURATION_S, warning_s)
    assert is_valid_delay_table(table_ms)
    assert table_ms[0] <= 25000
    delays_s = compute_smart_delays_s(table_ms, PROBABILITIES)
    assert 30 - delays_s[IS_PROLONGED].mean() == pytest.approx(warning_s, abs=0.01)


def test_delay_table_has_less_nuisance_than_timer():
    table_ms = fit_delay_table_ms(PROBABILITIES, DURATION_S, warning_s=10)
    delays_s = compute_smart_delays_s(table_ms, PROBABILITIES)
    smart_nuisance = (delays_s <= DURATION_S)[~IS_PROLONGED].mean()
    timer_nuisance = (DURATION_S >= 20)[~IS_PROLONGED].mean()
    assert smart_nuisance < timer_nuisance - 0.15


@pytest.mark.parametrize("warning_s", [6, 9.5])
def test_delay_table_ignores_rounding_of_durations(warning_s):
    """A delay just above a multiple of 5 s has less nuisance only on rounded durations."""
    rounded_s = np.where(IS_PROLONGED, 40, np.clip(np.round(DURATION_S / 5) * 5, 15, 25))
    unrounded_s = np.where(IS_PROLONGED, 40, rounded_s + JITTER_S)
    expected = fit_delay_table_ms(PROBABILITIES, unrounded_s, warning_s)
    assert fit_delay_table_ms(PROBABILITIES, rounded_s, warning_s) == expected


def test_constant_probability_meets_target_warning():
    table_ms = fit_delay_table_ms(np.full(EVENT_COUNT, 0.47), DURATION_S, warning_s=10)
    assert compute_smart_delays_s(table_ms, np.array([0.47])) == pytest.approx(20, abs=0.01)
