import csv
from datetime import date

import openpyxl
import pytest

from priorseg import InputError, read_cases, read_landmarks
from priorseg.batch.cohort.columns import days_in
from priorseg.cli.bone_findings import _read_boxes
from priorseg.io.tables import read_table


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('x,y\n"1,020",20.5', [1020, 20.5]),
        ('x,y\n"1,020",700', [1020, 700]),
        ("x,y\n1.020,700", [1.02, 700]),
        ("x;y\n1.020;20,5", [1020, 20.5]),
        ("x;y\n1,020;20,5", [1.02, 20.5]),
        ("x;y\n2,398;2,398", [2.398, 2.398]),
        ("x;y\n1.030,25;-1 030,25", [1030.25, -1030.25]),
        ("x\ty\n1,030.25\t\N{MINUS SIGN}0,398 mm", [1030.25, -0.398]),
        ("x;y\n1.020;700", None),
    ],
)
def test_decimals_are_told_from_thousands_or_the_number_is_refused(tmp_path, text, expected):
    (tmp_path / "t.csv").write_bytes(text.encode())
    (row,) = read_table(tmp_path / "t.csv", [("x", "y")])
    if expected:
        assert [row.number("x"), row.number("y")] == expected
    else:
        with pytest.raises(InputError, match=r"line 2: '1\.020' in column x could have decimals or thousands"):
            row.number("x")


def study_in(path):
    cases = read_cases(path)
    days = days_in([case.columns for case in cases])
    return [
        (case.id, case.file("image").name, case.pixel_size, case.columns["patient"], case.columns["PSA"], day - days[0])
        for case, day in zip(cases, days, strict=True)
    ]


TABLES = {
    "study": (
        [
            ["id", "image", "pixel_size", "patient", "date", "PSA"],
            [12, "é, 1.dcm", 2.398, 7, date(2024, 3, 4), 4.5],
            [13, "b;2.dcm", None, 7, date(2024, 3, 31), None],
        ],
        study_in,
        [("12", "é, 1.dcm", 2.398, "7", "4.5", 0), ("13", "b;2.dcm", None, "7", "", 27)],
    ),
    "landmarks": (
        [["label", "x", "y", "z"], ["apex", 4, -5.125, -1030.25], ["base", 1.5, 0, -1000]],
        lambda path: read_landmarks(path).tolist(),
        [[1.5, 0, -1000], [4, -5.125, -1030.25]],
    ),
    "boxes": (
        [["id", "view", "x", "y", "width", "height"], [12, "anterior", 120, 1010, 7.5, 9]],
        lambda path: [(b.view, b.x, b.y, b.width, b.height) for b in _read_boxes(path, ["12"], "abnormal")["12"]],
        [("anterior", 120, 1010, 7.5, 9)],
    ),
}


def text(encoding="utf-8", separator=",", mark=".", dates="%Y-%m-%d", *, whole=int, empty="", index=False, **dialect):
    def shown(cell):
        if isinstance(cell, int | float):
            return str(whole(cell) if isinstance(cell, int) else cell).replace(".", mark)
        return cell.strftime(dates) if isinstance(cell, date) else cell or empty

    def write(rows, path):
        with path.open("w", encoding=encoding, newline="") as file:
            lines = ([number or ""] * index + list(map(shown, row)) for number, row in enumerate(rows))
            csv.writer(file, delimiter=separator, **dialect).writerows(lines)

    return write


def workbook(rows, path):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)


PROGRAMS = {
    "American Excel": text("cp1252", dates="%m/%d/%Y"),
    "British Excel, CSV UTF-8": text("utf-8-sig", dates="%d/%m/%Y"),
    "German Excel": text("cp1252", ";", ",", "%d.%m.%Y"),
    "Dutch Excel, Unicode text": text("utf-16", "\t", ",", "%d-%m-%Y"),
    "French LibreOffice": text(mark=",", dates="%d/%m/%y"),
    "Excel's workbook": workbook,
    "pandas": text(dates="%Y-%m-%d 00:00:00", whole=float, index=True, lineterminator="\n"),
    "R's write.csv2": text(separator=";", mark=",", empty="NA", index=True, quoting=csv.QUOTE_ALL),
}


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("table", TABLES)
def test_each_table_means_the_same_whichever_program_saved_it(tmp_path, table, program):
    rows, read, expected = TABLES[table]
    for name in ("é, 1.dcm", "b;2.dcm"):
        (tmp_path / name).touch()
    PROGRAMS[program](rows, tmp_path / "table")
    assert read(tmp_path / "table") == expected
