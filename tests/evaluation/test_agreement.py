import numpy as np
import pytest

from capnoguard.evaluation.agreement import Agreement, compute_fraction_within, run_precision_f_test


def test_agreement_of_known_errors():
    agreement = Agreement.from_errors(np.array([-1.0, 1, 3]))
    assert (agreement.bias, agreement.precision, agreement.error_95) == pytest.approx((1, 2, 2.8))


def test_fraction_within_includes_limit():
    assert compute_fraction_within(np.array([7.44 - 7.40, 0.041]), 0.04) == 0.5


def test_f_test_matches_paco2_paper():
    errors = np.random.default_rng(0).normal(size=161)
    variance_ratio, p_value = run_precision_f_test(errors, errors * 1.614**0.5)
    assert variance_ratio == pytest.approx(1.614)
    assert 0.001 < p_value < 0.01


def test_f_test_of_equal_variances():
    errors = np.random.default_rng(0).normal(size=161)
    assert run_precision_f_test(errors, errors) == pytest.approx((1, 1))
