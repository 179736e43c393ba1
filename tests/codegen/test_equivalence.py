"""Inject a fault into each stage, and check that the export detects it."""

import pytest
from sklearn.tree import DecisionTreeRegressor

from capnoguard.codegen import convert
from capnoguard.codegen.emitters import packed
from capnoguard.codegen.lowering import comparisons
from capnoguard.codegen.program import MAX_SMALL_INT, Step, StepOverflowError, sum_steps, to_step
from capnoguard.codegen.trees import list_splits, make_split
from capnoguard.errors import CheckFailed
from tests.codegen import samples

ROWS, TARGET = samples.generate_rows(0, 40)


@pytest.mark.parametrize("offset", samples.mark_slow_except([-1, 1], [1]))
def test_threshold_off_by_one_fails_check(monkeypatch, offset):
    rows = ROWS[:, [1, 4]]
    tree = DecisionTreeRegressor(random_state=0).fit(rows, TARGET)
    (forest,) = convert(tree, rows).program.forests
    for faulty in list_splits(forest.data):

        def make_faulty_split(source, threshold, *branches, faulty=faulty):
            return make_split(
                source, threshold + offset * ((source, threshold) == faulty[:2]), *branches
            )

        monkeypatch.setattr(comparisons, "make_split", make_faulty_split)
        with pytest.raises(CheckFailed, match="equivalence check failed"):
            convert(tree, rows)


def test_emitter_fault_writes_nothing(monkeypatch, tmp_path):
    model = convert(samples.fit_estimator(samples.make_small_forest(), ROWS, TARGET), ROWS)
    monkeypatch.setattr(
        packed.PackedForest, "_pack_tree", _inject_threshold_fault(packed.PackedForest._pack_tree)
    )
    with pytest.raises(CheckFailed, match="the generated code gives"):
        model.save(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def _inject_threshold_fault(pack):
    def faulty_pack(self, node):
        return pack(
            self, node._replace(threshold=node.threshold + 1) if isinstance(node, tuple) else node
        )

    return faulty_pack


def test_step_rejects_overflow():
    feature = Step("input", data=(0,))
    assert (feature * 32767).magnitude <= MAX_SMALL_INT
    with pytest.raises(StepOverflowError, match="31 bits"):
        feature * 32768
    with pytest.raises(StepOverflowError, match="31 bits"):
        sum_steps([to_step(MAX_SMALL_INT), 1, -5])


def test_check_rows_exclude_training_rows():
    model = convert(samples.fit_estimator(samples.make_small_forest(), ROWS, TARGET), ROWS)
    assert len({score for _, score in model.checks}) == 3
    assert not set(model.check_rows) & set(map(tuple, model.integers(ROWS).tolist()))
