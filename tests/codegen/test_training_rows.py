import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from capnoguard.codegen.estimator_adapter import EstimatorAdapter
from capnoguard.codegen.training_rows import read_training_rows
from capnoguard.errors import InputError


@pytest.fixture
def read_columns(tmp_path):
    def read_columns(text, columns):
        """Read `text` for a model whose `columns` are a list of names, or a count if unnamed."""
        rows = (
            np.eye(columns)
            if isinstance(columns, int)
            else pd.DataFrame(np.eye(len(columns)), columns=columns)
        )
        (tmp_path / "rows.csv").write_text(text)
        names, values = read_training_rows(
            tmp_path / "rows.csv",
            EstimatorAdapter(LinearRegression().fit(rows, np.arange(len(rows)))),
        )
        return dict(zip(names, values.T.tolist(), strict=True))

    return read_columns


def test_unnamed_estimator_selects_numeric_columns(read_columns):
    text = "Export\n;x;flag;note;Y z\n0;1,5;True;a;2\n1;2,5;False;b;3\n"
    assert read_columns(text, 3) == {"x": [1.5, 2.5], "flag": [1, 0], "Y z": [2, 3]}


def test_exact_name_precedes_normalized_name(read_columns):
    text = "t,T,Heart Rate,dose\n1,2,3,4 mg\n"
    assert read_columns(text, ["T", "heart_rate", "t"]) == {"T": [2], "heart_rate": [3], "t": [1]}


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("1,2\n3,4\n", 2, "header with unique column names"),
        ("x,y\n1,2 mg\n", 2, "'2 mg' is not a number"),
        ("x,x\n1,2\n", ["x"], "more than one column is named x"),
        ("t,y\n1,2\n", ["t", "T"], "match the same column"),
        ("x,y\n", ["x", "y"], "no rows"),
    ],
)
def test_read_rejects_invalid_columns(read_columns, text, columns, message):
    with pytest.raises(InputError, match=message):
        read_columns(text, columns)
