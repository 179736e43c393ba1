import numpy as np
import pytest
from m2cgen import ast
from m2cgen.assemblers import utils

from capnoguard.codegen import Feature, convert_expression
from capnoguard.errors import CheckFailed, InputError
from tests.codegen.formulas import FEATURES, generate_formula, generate_formula_rows
from tests.codegen.samples import mark_slow_except

PH, PRESSURE, CHANGE, GRADE = map(ast.FeatureRef, range(4))


@pytest.mark.parametrize("seed", mark_slow_except(range(40), range(8)))
def test_random_formula_within_error_bound(seed):
    expr, reference = generate_formula(np.random.default_rng(seed))
    model = convert_expression(expr, FEATURES, generate_formula_rows(0), reference, tolerance=0.02)
    unseen = generate_formula_rows(1, 5000)
    assert np.abs(model.predict(unseen) - reference(unseen)).max() <= min(model.error_bound, 0.02)


def test_sigmoid_within_bound_for_all_inputs():
    expr = ast.SigmoidExpr(ast.FeatureRef(0))
    rows = np.arange(-32768, 32768)[:, None] / 2048

    def reference(rows):
        return 1 / (1 + np.exp(-rows[:, 0]))

    model = convert_expression(
        expr, [Feature("z", scale=2048)], rows[::999], reference, probability=True
    )
    assert np.abs(model.predict(rows) - reference(rows)).max() <= model.error_bound < 5e-4
    assert (np.diff(model.predict(rows)) >= 0).all()


def test_negative_divisor():
    def reference(rows):
        return rows[:, 2] / (1 - rows[:, 1])

    expr = utils.div(CHANGE, utils.sub(ast.NumVal(1), PRESSURE))
    rows = generate_formula_rows(0)
    model = convert_expression(expr, FEATURES, rows, reference, tolerance=1e-4)
    assert model.predict(rows) == pytest.approx(reference(rows), abs=1e-4)


@pytest.mark.parametrize(
    ("expr", "named"),
    [
        (ast.TanhExpr(PH), "'tanh'"),
        (ast.PowExpr(PH, ast.NumVal(0.3)), "'pow'"),
        (utils.div(PH, CHANGE), "'/'.*divisor"),
        (ast.LogExpr(CHANGE), "'log'"),
        (ast.SqrtExpr(CHANGE), "'sqrt'"),
        (ast.ExpExpr(PRESSURE), "'exp'"),
        (ast.IfExpr(utils.lt(PH, GRADE), PH, GRADE), "'<'"),
        (ast.FeatureRef(4), "feature index 4; expected 0..3"),
        (ast.NumVal(np.nan), "non-finite constant nan"),
    ],
)
def test_convert_rejects_unsupported_expression(expr, named):
    with pytest.raises(InputError, match=named):
        convert_expression(expr, FEATURES, generate_formula_rows(0), lambda rows: rows[:, 0])


def test_reference_mismatch_fails_check():
    with pytest.raises(CheckFailed, match="equivalence check failed at row 1"):
        convert_expression(PH, FEATURES, generate_formula_rows(0), lambda rows: rows[:, 0] + 0.001)
