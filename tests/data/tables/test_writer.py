import csv
import io

from capnoguard.data.tables.writer import format_csv


def test_format_csv_escapes_formulas():
    text = format_csv(["=a"], [["=1+1"], [" @x"], ["-2.5"], [-3], ['a,"b"\nc'], ["a\r=1+1"]])
    cells = [cell for (cell,) in csv.reader(io.StringIO(text, newline=""))]
    assert cells == ["'=a", "'=1+1", "' @x", "-2.5", "-3", 'a,"b"\nc', "a\n=1+1"]
