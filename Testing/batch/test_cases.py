import unicodedata
from datetime import datetime

import openpyxl
import pytest

from priorseg import InputError, read_cases
from priorseg.batch.paths import folder_name

FOLDER = "données 1"
CLEAN = f"id,image,pixel_size\n007,{FOLDER}/a.dcm,2.4\nb 2,{FOLDER}/b.dcm,\n"
FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("2.4", "2,4"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "letter case": CLEAN.replace("id,image,pixel_size", "ID,Image,Pixel Size").replace("a.dcm", "A.DCM"),
    "blank rows": CLEAN.replace("\n", "\r\n\r\n,,\r\n  \r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "title": "Bone scans, 2026; draft\n\nexported,today\n" + CLEAN,
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "backslashes": CLEAN.replace("/", "\\").replace(FOLDER, f".\\{FOLDER}"),
    "another machine's drive": CLEAN.replace(FOLDER, f"D:\\Users\\me\\study\\{FOLDER}").replace("/", "\\"),
    "spaces and quotes": f'id , image, pixel_size,\n "007", "{FOLDER}/a.dcm" , 2.4 mm,\nb 2 ,{FOLDER}/b.dcm\n',
    "other columns": f'notes,image,id,pixel_size\n"a;\nb",{FOLDER}/a.dcm,007,2.4\n,{FOLDER}/b.dcm,b 2,\nend\n',
    "R's empty cells": CLEAN.replace(",\n", ",NA\n"),
    "no-break space": CLEAN.replace("s 1", "s\N{NO-BREAK SPACE}1"),
    "a total": CLEAN + "Total,2,2.4\n",
    "plurals and units": CLEAN.replace("id,image,pixel_size", "ID,Images,PixelSize (mm)"),
    "two tables joined": CLEAN.replace("b 2", "id,image,pixel_size\nb 2"),
    "Excel's guard for zeros": CLEAN.replace("007", '="007"'),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
}


@pytest.mark.parametrize("stored_as", ["NFC", "NFD"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_tables_cases(tmp_path, form, stored_as):
    data = tmp_path / unicodedata.normalize(stored_as, FOLDER)
    data.mkdir()
    for name in ("a.dcm", "b.dcm"):
        (data / name).write_text(name)
    (tmp_path / "cases.csv").write_bytes(FORMS[form].encode())
    found = [(case.id, case.file("image").read_text(), case.pixel_size) for case in read_cases(tmp_path / "cases.csv")]
    assert found == [("007", "a.dcm", 2.4), ("b 2", "b.dcm", None)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["Müller", "è", "Conceição", "Søren", "Šimon", "5 µm €"])
@pytest.mark.parametrize("others", [0, 400])
def test_each_of_excels_encodings_gives_the_same_letters(tmp_path, encoding, name, others):
    rows = "".join(f"{number}\tct{number}.nrrd\r\n" for number in range(others))
    (tmp_path / "cases.txt").write_bytes(f"id\timage\r\n{rows}{name}\ta\r\n".encode(encoding))
    case = read_cases(tmp_path / "cases.txt")[-1]
    assert (case.id, len(case.remarks)) == (name, encoding == "cp1252")


def test_a_name_that_could_be_read_in_two_ways_says_so(tmp_path):
    (tmp_path / "Dvořák.nrrd").touch()
    (tmp_path / "cases.csv").write_bytes("id,image,note\n1,Dvořák.nrrd,ťŤ\n".encode("cp1250"))
    with pytest.raises(InputError, match=r"'Dvoøák\.nrrd' was read as Western European.*CSV UTF-8"):
        read_cases(tmp_path / "cases.csv")[0].file("image")


def test_a_workbook_is_read_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    rows = [["Scans"], [], [None, "ID", "Image", "Pixel size"], [None, 7, "ř.dcm", 2.4], [None, 12.0, "b", "2,5"]]
    for row in [*rows, [None, datetime(2026, 3, 4), "c"], [None, "Total", 3]]:
        sheet.append(row)
    sheet["B4"].number_format = "000"
    book.save(tmp_path / "cases.xlsx")
    found = [(case.id, case.file("image").name, case.pixel_size) for case in read_cases(tmp_path / "cases.xlsx")]
    assert found == [("007", "ř.dcm", 2.4), ("12", "b", 2.5), ("2026-03-04", "c", None)]


def test_only_a_whole_numbers_empty_decimals_are_dropped_from_an_id(tmp_path):
    ids = ["12.0", "007.00", "1.1", "1.10", "1.000", "1,2", "a.0", "1.2.0"]
    (tmp_path / "cases.csv").write_text("id;image\n" + "".join(f"{one};a\n" for one in ids))
    assert [case.id for case in read_cases(tmp_path / "cases.csv")] == ["12", "007", *ids[2:]]


def test_a_column_in_the_singular_counts_unless_it_may_be_a_diagnosis(tmp_path):
    (table := tmp_path / "cases.csv").write_text("id,image,landmark,label\n1,a,b,c\ntotal,d,e,f\n")
    assert [list(case.files) for case in read_cases(table)] == [["image", "landmarks"]] * 2
    assert read_cases(table, ["labels"])[0].file("labels").name == "c"


def test_two_lost_paths_never_land_on_one_file(tmp_path):
    (tmp_path / "ct.nrrd").touch()
    (tmp_path / "cases.csv").write_text("id,image\n1,Q:\\s\\one\\ct.nrrd\n2,Q:\\s\\two\\ct.nrrd\n")
    assert not any(case.file("image").exists() for case in read_cases(tmp_path / "cases.csv"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"id,image\n", "no cases"),
        (b"case,file\n1,a\n", "starts with 'case, file'.*id, image"),
        (b"id,image\nA,a\na,b\n", "line 3 repeats the id"),
        (b"id,image\n,a\n", "line 2 has no id"),
        (b"id,image\nsummary.csv,a\n", "cannot name"),
        (b"id,image,Image\n1,a,b\n", "two columns"),
        (b"id,image,pixel_size\n1,a,2,4\n", "more cells"),
        (b"id,image,pixel_size\n1,a,big\n", "'big'.*not a number"),
        (b'id,image\n1,"a\n2,b\n', "close the quote"),
        (b"\xd0\xcf\x11\xe0", "save it as .xlsx"),
        (b"PK\3\4", "no .xlsx workbook"),
    ],
)
def test_an_unusable_table_names_its_cause(tmp_path, content, cause):
    (tmp_path / "cases.csv").write_bytes(content)
    with pytest.raises(InputError, match=rf"cases\.csv.*{cause}"):
        read_cases(tmp_path / "cases.csv")


def test_ids_stay_inside_the_output_folder_and_apart(tmp_path):
    ids = ["..", ".", "../x", "/etc/x", "C:\\x", "a/b", "a%2Fb", "NUL", "con.txt", "x.", ".priorseg-lock", "a\tb"]
    names = [folder_name(case_id) for case_id in ids]
    assert len(set(names)) == len(ids) and all(map(str.__ne__, names, ids))
    assert all((tmp_path / name).resolve().parent == tmp_path.resolve() for name in names)
    assert folder_name("007 é-1.2") == "007 é-1.2"
