import gzip
from datetime import UTC, datetime

import numpy as np
import openpyxl
import pytest

from capnoguard.data.tables.reader import Column, read_table
from capnoguard.errors import InputError

COLUMNS = [
    Column("name", "text"),
    Column("dose_mg", low=-5, high=5000),
    Column("snoring", "yes_no"),
]
CLEAN_CSV = "name,dose_mg,snoring\nZoë,1234.5,yes\nBo,-2,no\n"


@pytest.fixture
def read_content(tmp_path):
    """A function that saves text or bytes as a table, and reads it."""

    def save_and_read(content, columns=COLUMNS):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, columns)

    return save_and_read


def save_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_CSV,
        "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
        CLEAN_CSV.replace("\n", "\r").rstrip(),
        CLEAN_CSV.replace(",", "\t"),
        "```csv\n" + CLEAN_CSV.replace("snoring\n", "snoring\n---,---,---\n") + "```\n",
        CLEAN_CSV.replace(",", " , "),
        CLEAN_CSV.replace("\n", ",\n") + ",,,\n \n",
        CLEAN_CSV.replace("Zoë", "Zoe\u0308").replace("-2", "\u2212\uff12"),
        CLEAN_CSV.replace("1234.5", '"1,234.5"'),
        CLEAN_CSV.replace("1234.5", '"1234,5"'),
        "sep=;\nname;dose_mg;snoring\nZoë;1.234,5;TRUE\nBo;-2;FALSE\n",
        "name;dose_mg;snoring\nZoë;1\u00a0234,5;1\n\nBo;-2E+00;0\n",
        'Ward 3; "draft\n# name\n\nSnoring,Notes,"Dose\n(mg)",NAME \n'
        'Y,"one,\ntwo",1234.5,Zoë\nN,,-2,Bo\n',
        gzip.compress(CLEAN_CSV.encode(), mtime=0),
        CLEAN_CSV.encode("utf-16"),
    ],
)
def test_read_csv_variants(read_content, content):
    table = read_content(content)
    assert [table[column.name].tolist() for column in COLUMNS] == [
        ["Zoë", "Bo"],
        [1234.5, -2],
        [1, 0],
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("name,dose_mg,snoring\n", "header but no rows"),
        (
            CLEAN_CSV.replace("dose_mg", "dose_ug"),
            "line 1: no column dose_mg; the header has 'name', 'dose_ug'",
        ),
        ("name,dose_mg,snoring,Dose (mg)\nBo,1,no,2\n", "more than one column is named dose_mg"),
        (CLEAN_CSV.replace("-2", "about 2"), "line 3, column dose_mg: 'about 2' is not a number"),
        (CLEAN_CSV.replace("-2", "1e999"), "line 3, .* not a number"),
        (CLEAN_CSV.replace("-2", "1_0"), "line 3, .* not a number"),
        (CLEAN_CSV.replace("-2", "10²"), "line 3, .* not a number"),
        (CLEAN_CSV.replace("-2", ""), "line 3, column dose_mg: a blank cell"),
        (CLEAN_CSV.replace("-2", "-6"), "line 3, .* below the lowest"),
        (CLEAN_CSV.replace("-2", "5001"), "line 3, .* above the highest"),
        (CLEAN_CSV.replace("no\n", "maybe\n"), "line 3, column snoring: 'maybe' is neither"),
        (CLEAN_CSV.replace("1234.5", '"1,234"'), "line 2, .* ambiguous"),
        ("name;dose_mg;snoring\nBo;1.234;no\n", "line 2, .* ambiguous"),
        (CLEAN_CSV.replace("1234.5", "1234,5"), "line 2: more cells than the 3 columns"),
        (CLEAN_CSV.replace("Zoë", '"Zoë'), "line 2: a quote opens"),
        (CLEAN_CSV.replace("Zoë", '"Zoë').replace("Bo", '"Bo'), "line 2: a quote opens"),
        (CLEAN_CSV + "Total,1232.5,1\n", "line 4: 'Total' marks a summary row"),
        (CLEAN_CSV + "Checked on Monday\n", "line 4, .* is a note"),
        (CLEAN_CSV.replace("snoring\n", "snoring\n-,mg,-\n"), "line 2, .* holds units"),
        (CLEAN_CSV.encode("cp1252"), "line 2: not UTF-8"),
        (CLEAN_CSV.encode("utf-16-le"), "has NUL bytes"),
        (gzip.compress(CLEAN_CSV.encode(), mtime=0)[:-9], "truncated gzip"),
    ],
)
def test_read_rejects_invalid_file(read_content, content, message):
    with pytest.raises(InputError, match=rf"table\.csv.*{message}"):
        read_content(content)


def test_read_optional_columns_and_original_text(read_content):
    columns = [Column("a", aliases=["alpha"], allow_blank=True), Column("b", required=False)]
    table = read_content("id,Alpha\nx,1.50\ny,n/a\n", columns)
    np.testing.assert_array_equal(table["a"], [1.5, np.nan])
    assert "b" not in table
    assert (table.header, table.cells.values.tolist()) == (
        ["id", "Alpha"],
        [["x", "1.50"], ["y", "n/a"]],
    )
    assert read_content("id;a\n1,2;1.234,5\nx;0,5\n", columns).cells.values.tolist() == [
        ["1,2", "1234.5"],
        ["x", "0.5"],
    ]


def test_read_clinical_notation(read_content):
    columns = [
        Column("asa", "asa"),
        Column("egfr", "laboratory"),
        Column("hct_percent"),
        Column("fio2"),
    ]
    rows = ["2E,>90,41%,40%", "IIIe,< 15,41,0.4", "ASA 4,≥60,41 %,0.4", "i,>=60,41,0.4"]
    table = read_content("\n".join(["asa,egfr,hct_percent,fio2", *rows]), columns)
    assert table["asa"].tolist() == [2, 3, 4, 1]
    assert table["egfr"] == pytest.approx([90, 15, 60, 60])
    assert np.sign(table["egfr"] - [90, 15, 60, 60]).tolist() == [1, -1, 0, 0]
    assert (set(table["hct_percent"]), set(table["fio2"])) == ({41}, {0.4})


def test_error_line_counts_quoted_line_breaks(read_content):
    with pytest.raises(InputError, match="line 5, column dose_mg"):
        read_content('name,dose_mg,snoring\n"Bo\nJo",1,no\n\nAl,x,no\n')


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-31T14:05",
        "2024-01-31 15:05:00+01:00",
        "2024/1/31 14:05",
        "31.01.2024 14:05",
        "31/01/2024 14:05",
        "1/31/2024 2:05 PM",
        "31 Jan 2024 14:05",
        "14:05 31/01/2024",
        "2024-1-31 14:5:0",
        "2024-01-30 22:05-16:00",
    ],
)
def test_read_date_formats(read_content, text):
    assert (
        read_content(f"at\n{text}\n", [Column("at", "datetime")])["at"]
        == datetime(2024, 1, 31, 14, 5, 0, 0, UTC).timestamp()
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("01/02/2024 10:00", "day or its month"),
        ("2024-01-01\n2024-01-01T10:00Z", "zone"),
        *(
            (text, "not a date")
            for text in ("45322.5", "Jan 2024", "2024-01-31 10 PM", "2024-01-31 25:00")
        ),
    ],
)
def test_read_rejects_ambiguous_date(read_content, text, message):
    with pytest.raises(InputError, match=message):
        read_content(f"at\n{text}\n", [Column("at", "datetime")])


def test_read_workbook_selects_sheet(tmp_path):
    rows = [
        [],
        [None, "name", "dose_mg", "snoring"],
        [None, 12.0, 1.234, True],
        [None, "Bo", "oops", False],
    ]
    table = read_table(
        save_workbook(tmp_path / "a.xlsx", notes=[["Read me"]], data=rows[:3]), COLUMNS
    )
    assert [table[column.name].tolist() for column in COLUMNS] == [["12"], [1.234], [1]]
    with pytest.raises(InputError, match="sheet 'data', line 4, column dose_mg"):
        read_table(save_workbook(tmp_path / "b.xlsx", data=rows), COLUMNS)
    with pytest.raises(InputError, match="could each be the table"):
        read_table(save_workbook(tmp_path / "c.xlsx", may=rows[:3], june=rows[:3]), COLUMNS)
