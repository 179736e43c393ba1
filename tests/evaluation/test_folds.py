import numpy as np

from capnoguard.evaluation.folds import (
    assign_patient_folds,
    compute_bootstrap_interval,
    iterate_splits,
)

PATIENTS = np.array([f"p{index}" for index in np.random.default_rng(0).integers(0, 35, 400)])


def test_splits_separate_patients_and_test_each_row_once():
    splits = list(iterate_splits(assign_patient_folds(PATIENTS, seed=1)))
    assert len(splits) == 10
    for training, test in splits:
        assert set(PATIENTS[training]).isdisjoint(PATIENTS[test])
    assert (sum(test for _, test in splits) == 1).all()


def test_folds_depend_on_seed_and_repeat_not_row_order():
    folds = assign_patient_folds(PATIENTS, seed=1)
    assert (assign_patient_folds(PATIENTS[::-1], seed=1) == folds[::-1]).all()
    assert (assign_patient_folds(PATIENTS, seed=2) != folds).any()
    assert (assign_patient_folds(PATIENTS, seed=1, repeat=1) != folds).any()


def test_stratified_folds_are_balanced():
    in_stratum = np.isin(PATIENTS, [f"p{index}" for index in range(10)])
    for repeat in range(5):
        folds = assign_patient_folds(PATIENTS, 1, repeat, fold_count=5, strata=in_stratum)
        for fold in range(5):
            assert len(set(PATIENTS[in_stratum & (folds == fold)])) == 2
        assert len(set(zip(PATIENTS, folds, strict=True))) == 35


def test_bootstrap_interval_ignores_duplicated_rows():
    values = np.random.default_rng(0).normal(size=30)

    def compute_interval(rows_per_patient):
        rows = np.repeat(values, rows_per_patient)
        patients = np.repeat(np.arange(30), rows_per_patient)
        return compute_bootstrap_interval(lambda indices: rows[indices].mean(), patients, seed=0)

    low, high = compute_interval(1)
    assert np.allclose(compute_interval(20), (low, high))
    expected_width = 2 * 1.96 * values.std() / np.sqrt(30)
    assert 0.8 < (high - low) / expected_width < 1.2
