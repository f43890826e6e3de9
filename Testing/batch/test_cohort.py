import csv
import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

import priorseg
from priorseg.batch.cohort.columns import days_in
from priorseg.batch.cohort.enrolment import enrolled
from priorseg.batch.cohort.sample import synthetic_visits, write_sample_study, write_scan_file
from priorseg.cli.main import main


def batch(cases, out, **settings):
    with ThreadPoolExecutor(1) as here:
        return {one.id: one for one in priorseg.run_batch(priorseg.BoneJob(**settings), cases, out, executor=here)}


def rows(path, key="id"):
    found = list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))
    return {row[key]: row for row in found} if key else found


def numbers(findings):
    return {findings.region_of(spot): spot.lesion for spot in findings.lesions if spot.view == "anterior"}


def assert_agree(folder, scan):
    """The findings, result.json, the report and every table have one index."""
    findings = priorseg.load_findings(folder / scan)
    totals = [
        json.loads((folder / scan / "result.json").read_text())["bone_scan_index"],
        float(rows(folder / "summary.csv")[scan]["bone_scan_index"]),
        *(
            sum(float(row["bone_scan_index"]) for row in rows(folder / table, None) if row["id"] == scan)
            for table in ("regions.csv", "lesions.csv")
        ),
    ]
    assert totals == pytest.approx([findings.index.total] * 4, abs=1e-4)
    assert findings.summary() in (folder / scan / "report.html").read_text("utf-8")
    assert f"{scan}: {findings.index.total:.2f}%" in (folder / "index.html").read_text("utf-8")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    batch(write_sample_study(folder / "input"), folder / "results")
    return folder


@pytest.fixture
def study(made, tmp_path):
    return shutil.copytree(made / "results", tmp_path / "results")


@pytest.fixture
def table(made, tmp_path):
    def write(header, *lines):
        text = [header, *(line.replace("@", f"{made}/input/") for line in lines)]
        (tmp_path / "cases.csv").write_text("\n".join(text), "utf-8")
        return tmp_path / "cases.csv"

    return write


def test_lesions_keep_their_numbers_and_progression_is_called(study):
    seen = [numbers(priorseg.load_findings(study / f"A-{visit}")) for visit in (1, 2, 3, 4)]
    assert [len(one) for one in seen] == [1, 1, 3, 4]
    assert all(one.items() <= seen[-1].items() for one in seen) and sorted(seen[-1].values()) == [1, 2, 3, 4]
    calls = {
        k: (r["progression"], r["progression_day"], r["status"])
        for k, r in rows(study / "patients.csv", "patient").items()
    }
    assert calls == {"A": ("confirmed", "168", "ok"), "B": ("not evaluable", "", "ok"), "C": ("none", "", "ok")}
    assert [row["new_lesions"] for row in rows(study / "summary.csv").values()] == ["", "0", "2", "1", "", "", "0"]
    for name in ("summary.csv", "regions.csv", "lesions.csv"):
        assert rows(study / name)["A-3"].items() >= {"patient": "A", "day": "168", "PSA": "31"}.items()
    assert all(
        "PSA: 31" in (study / page).read_text("utf-8") for page in ("A-3/report.html", "patients/A.html", "index.html")
    )
    page = (study / "index.html").read_text("utf-8")
    assert page.index("A-4/report.html") < page.index("A-3/report.html") < page.index("B-1/report.html")


def test_decisions_reach_every_output_and_are_undone_after_reopening(study):
    cohort = priorseg.open_cohort(study)
    first = cohort.findings("A-3")
    rib, labels = numbers(first)["right ribs"], first.views["anterior"].region_labels.copy()
    labels[:330] = 0
    edits = [
        lambda found: found.with_decision(rib, False),
        lambda found: found.with_spot_at("anterior", 130, 60),
        lambda found: found.with_labels("anterior", labels),
        lambda found: found.with_number(1, rib),
        lambda found: found.without_lesions(),
    ]
    states = [first]
    for edit in edits:
        states.append(cohort.save("A-3", edit(states[-1]), "AB"))
    assert_agree(study, "A-3")
    assert rows(study / "summary.csv")["A-3"].items() >= {"reading": "done", "reader": "AB", "lesions": "0"}.items()
    assert rows(study / "patients.csv", "patient")["A"]["progression"] == "unconfirmed"
    cohort = priorseg.open_cohort(study)
    for state in states[-2::-1]:
        undone = cohort.undo("A-3", "CD")
        assert (undone.index.by_lesion, undone.summary()) == (pytest.approx(state.index.by_lesion), state.summary())
    assert_agree(study, "A-3")
    assert rows(study / "summary.csv")["A-3"]["reading"] == "unread"
    log = rows(study / "decisions.csv", None)
    assert [row["reader"] for row in log] == ["AB"] * 5 + ["CD"] * 5
    assert (log[0]["decision"], log[0]["lesion"], log[-1]["decision"]) == ("rejected", str(rib), "undid: rejected")
    with pytest.raises(priorseg.InputError, match="no decision"):
        cohort.undo("A-3", "CD")


def test_an_added_lesion_takes_its_number_from_the_other_visits_or_a_free_one(study):
    cohort = priorseg.open_cohort(study)
    findings = cohort.findings("A-3")
    rib = numbers(findings)["right ribs"]
    spot = next(one for one in findings.lesions if one.lesion == rib)
    for view in findings.views:
        findings = findings.with_outline(rib, np.zeros((1024, 256)), view)
    findings = cohort.save("A-3", findings, "AB")
    findings = cohort.save("A-3", findings.with_spot_at(spot.view, spot.x, spot.y), "AB")
    assert findings.spot_at(spot.view, spot.x, spot.y).lesion == rib
    findings = cohort.save("A-3", findings.with_spot_at("anterior", 130, 60), "AB")
    assert findings.spot_at("anterior", 130, 60).lesion not in {one.lesion for one in cohort.findings("A-4").lesions}


def test_a_stop_at_any_point_of_a_save_is_mended(study, monkeypatch):
    rename, outcomes = Path.replace, set()
    for allowed in (0, 1, 4, 8, 10, 11):
        cohort = priorseg.open_cohort(study)
        findings, calls = cohort.findings("B-1"), iter(range(99))

        def failing(path, target, calls=calls, allowed=allowed):
            if next(calls) >= allowed:
                raise KeyboardInterrupt
            return rename(path, target)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Path, "replace", failing)
            cohort.save("B-1", findings.with_spot_at("anterior", 128, 300 + 25 * allowed), "AB")
        outcomes.add(priorseg.open_cohort(study).findings("B-1").lesion_count - findings.lesion_count)
        assert_agree(study, "B-1")
    assert outcomes == {0, 1}


def test_running_again_keeps_every_review_and_redoes_the_rest(made, study, table):
    cohort = priorseg.open_cohort(study)
    cohort.save("C-1", cohort.findings("C-1").with_decision(1, False), "AB")
    result = priorseg.load_result(study / "B-1")
    result.save(study / "B-1", result.findings.with_spot_at("anterior", 128, 300))
    assert main(["bone", "cohort", str(study)]) == 0
    assert_agree(study, "B-1")
    before = (study / "summary.csv").read_text("utf-8")
    assert all(one.resumed for one in batch(made / "input/cases.csv", study).values())
    assert (study / "summary.csv").read_text("utf-8") == before

    cases = table("id,image,patient", "B-1,@A-1.dcm,B", "C-1,@C-1.dcm,C", "C-2,@C-2.dcm,C")
    outcomes = batch(cases, study, weights="Spiers")
    assert [(one.status, one.resumed) for one in outcomes.values()] == [("review", True), ("ok", True), ("ok", False)]
    assert main(["bone", "cohort", str(study)]) == 0
    summary = rows(study / "summary.csv")
    assert list(summary) == list(outcomes) and "input has changed" in summary["B-1"]["reasons"]
    assert "weights" in rows(study / "patients.csv", "patient")["C"]["reasons"]
    assert [path.name for path in (study / "patients").glob("*.html")] == ["C.html"]
    assert_agree(study, "C-1")
    assert (
        numbers(priorseg.load_findings(study / "C-1")).items() < numbers(priorseg.load_findings(study / "C-2")).items()
    )


def test_a_second_readers_decision_is_not_overwritten(study):
    first, second = priorseg.open_cohort(study), priorseg.open_cohort(study)
    stale = second.findings("C-1")
    first.save("C-1", first.findings("C-1").with_decision(1, False), "AB")
    with pytest.raises(priorseg.InputError, match="changed meanwhile"):
        second.save("C-1", stale.confirmed(), "CD")
    with pytest.raises(priorseg.InputError, match="not those of scan B-1"):
        second.save("B-1", stale, "CD")
    second.save("B-1", second.findings("B-1").with_mark("unusable"), "CD")
    summary = rows(study / "summary.csv")
    assert (summary["C-1"]["lesions"], summary["B-1"]["bone_scan_index"]) == ("1", "")


def test_a_damaged_folder_fails_alone_and_a_foreign_one_is_refused(study, tmp_path, capsys):
    (study / "A-2/findings.json").write_text("{")
    shutil.copytree(study / "B-1", study / "added")
    assert main(["bone", "cohort", str(study)]) == 1
    assert [row["status"] for row in rows(study / "summary.csv").values()] == ["ok", "failed", *["ok"] * 6]
    assert main(["bone", "cohort", str(study / "A-1")]) == main(["bone", "cohort", str(tmp_path)]) == 2
    assert "holds no bone scans" in capsys.readouterr().err


def test_a_folder_of_dicom_gives_study_numbers_and_days_that_last(tmp_path, write_dicom):
    export, out = tmp_path / "export", tmp_path / "out"
    one, other = list(synthetic_visits(4, [1, 1, 2])), next(synthetic_visits(5, [0]))
    write_scan_file(export / "Secret/2.dcm", one[1], "SECRET-1", date(2019, 3, 1))
    write_scan_file(export / "Secret/3.dcm", one[2], "SECRET-1", date(2019, 6, 9))
    shutil.copy(export / "Secret/3.dcm", export / "copy")
    write_dicom(export / "Secret/spot", one[0][0, :256])
    write_dicom(export / "Secret/broken", np.stack([other[0]] * 2), PatientID="SECRET-3", StudyDate="20190301")
    batch(export, out)
    before = rows(out / "summary.csv")
    patient = next(row["patient"] for row in before.values() if row["status"] == "ok")
    assert sorted((row["status"], row["day"]) for row in before.values()) == [
        ("failed", "0"),
        ("ok", "0"),
        ("ok", "100"),
    ]
    known = numbers(priorseg.load_findings(out / f"{patient}-2"))

    write_scan_file(export / "Secret/1.dcm", one[0], "SECRET-1", date(2019, 2, 19))
    write_scan_file(export / "else.dcm", other, "SECRET-2", date(2019, 3, 1))
    assert [scan for scan, one in batch(export, out).items() if one.resumed] == [f"{patient}-1", f"{patient}-2"]
    days = {scan: row["day"] for scan, row in rows(out / "summary.csv").items() if row["patient"] in (patient, "P003")}
    assert days == {f"{patient}-3": "0", f"{patient}-1": "10", f"{patient}-2": "110", "P003-1": "0"}
    assert numbers(priorseg.load_findings(out / f"{patient}-3")).items() < known.items()
    assert known == numbers(priorseg.load_findings(out / f"{patient}-2"))
    for file in filter(Path.is_file, out.rglob("*")):
        assert not any(word in file.read_bytes().lower() for word in (b"secret", b"synthetic", b"2019-0", b"201903"))

    key = ["bone", "key", str(out), "--dicom", str(export), "--out"]
    assert (main([*key, str(out / "key.csv")]), main([*key, str(export / "copy")])) == (2, 2)
    assert main([*key, str(tmp_path / "key.csv")]) == 0
    assert rows(tmp_path / "key.csv")["P003-1"].items() >= {"patient_id": "SECRET-2", "date": "2019-03-01"}.items()
    (export / "else.dcm").unlink()
    with pytest.raises(priorseg.InputError, match="P003-1 of this cohort is not in"):
        batch(export, out)


def test_two_people_are_told_by_their_headers_or_else_their_skeletons(made, table, tmp_path):
    for scan in ("A-1", "C-1"):
        sitk.WriteImage(
            sitk.GetImageFromArray(pydicom.dcmread(made / f"input/{scan}.dcm").pixel_array), tmp_path / f"{scan}.nrrd"
        )
    lines = "1;@A-1.dcm;x;-1,5;a", "2;@C-1.dcm;X;2;b", "3;A-1.nrrd;<y>;;c", "4;C-1.nrrd;<y>;;=d"
    batch(table("id;image;Patient ID;z;status", *lines), tmp_path / "out")
    found = rows(tmp_path / "out/patients.csv", "patient")
    assert "headers name different" in found["x"]["reasons"] and "skeleton in 4" in found["<y>"]["reasons"]
    assert "has a date" in found["<y>"]["reasons"] and "<y>" not in (tmp_path / "out/index.html").read_text("utf-8")
    own = [(row["z"], row["table_status"]) for row in rows(tmp_path / "out/summary.csv").values()]
    assert own == [("-1.5", "a"), ("2", "b"), ("", "c"), ("", "'=d")]
    cohort = priorseg.open_cohort(tmp_path / "out")
    assert {cohort.state_of(scan) for scan in cohort.scans.values()} == {"flagged"}


def test_one_id_is_doubted_if_its_birth_dates_differ_and_not_if_one_is_missing(made, tmp_path):
    (tmp_path / "export").mkdir()
    for scan, born in (("A-1", "19400101"), ("A-2", "19520101"), ("C-1", "19400101"), ("C-2", "")):
        source = pydicom.dcmread(made / f"input/{scan}.dcm")
        source.PatientBirthDate = born
        source.save_as(tmp_path / "export" / scan)
    batch(tmp_path / "export", tmp_path / "out")
    reasons = sorted(row["reasons"] for row in rows(tmp_path / "out/patients.csv", None))
    assert reasons[0] == "" and "headers name different people" in reasons[1]


def test_a_comparison_takes_its_days_and_its_people_from_the_headers(made, study, tmp_path, capsys):
    for scan in ("A-1", "A-3", "C-2"):
        assert main(["bone", "segment", str(made / f"input/{scan}.dcm"), "--out", str(tmp_path / scan)]) == 0
    assert "Bone scan A-1" in (tmp_path / "A-1/report.html").read_text("utf-8")
    for folder in (tmp_path, study):

        def compare(*scans, folder=folder):
            main(["bone", "compare", *(str(folder / scan) for scan in scans), "--out", str(tmp_path / "change")])
            return "".join(capsys.readouterr())

        assert "168 days older" in compare("A-3", "A-1")
        assert "headers name different people" in compare("A-1", "C-2")
        assert "in 168 days" in compare("A-1", "A-3")
        assert "A-1 to A-3" in (tmp_path / "change/report.html").read_text("utf-8")


STUDY_TABLE = "id,image,patient,date,PSA\n12,a,7,20240301,4.5\n13,b,7,20240415,12\n14,c,x,,\n15,d,x,,0.25\n"


@pytest.mark.parametrize(
    "text",
    [
        re.sub(r"(?<![.\d])(\d+)(?=[,\n])", r"\1.0", STUDY_TABLE),  # as pandas saves columns with gaps
        STUDY_TABLE.replace("12,a,7", "12.0,a,7.00"),
        STUDY_TABLE.replace(",", ";").replace(".", ",").replace("20240301", "01.03.2024").replace(";12", ";12,0"),
        STUDY_TABLE.replace(",", "\t").replace("patient", "Patient ID").replace("d\tx", "d\tX"),
        STUDY_TABLE.replace("20240301", "3/1/2024").replace("20240415", "4/15/2024").replace(",,", ",NA,"),
    ],
)
def test_each_form_of_a_table_gives_the_same_patients_days_and_columns(tmp_path, text):
    (tmp_path / "cases.csv").write_text(text)
    cases = priorseg.read_cases(tmp_path / "cases.csv")
    found = [(one.id, one.patient, one.day, one.columns["PSA"]) for one in enrolled(cases, tmp_path).entries]
    assert found == [("12", "7", 0, "4.5"), ("13", "7", 45, "12"), ("14", "x", None, ""), ("15", "x", None, "0.25")]
    assert [case.columns["patient"] for case in cases] == list("77xx")  # which a course goes by


@pytest.mark.parametrize(
    ("cells", "gaps"),
    [
        (["2024-01-31", "2024-03-01 10:30", "20240302", "3.3.2024", "4 Mar 2024"], [0, 30, 31, 32, 33]),
        (["2024.03.01", "02MAR2024", "3 March 2024", "Mar 4, 2024", "Tuesday, March 5, 2024"], [0, 1, 2, 3, 4]),
        (["01/02/2024", "13/02/2024"], [0, 12]),
        (["01/02/2024", "01/14/24"], [0, 12]),
        (["01/02/2024", "03/04/2024", "soon", ""], [None] * 4),
    ],
)
def test_dates_are_read_only_where_they_are_clear(cells, gaps):
    days = days_in([{"Scan date": cell} for cell in cells])
    assert [day and day - days[0] for day in days] == gaps


def test_captures_go_to_the_patients_own_study(made, study, tmp_path):
    source = pydicom.dcmread(made / "input/A-4.dcm")
    source.SpecificCharacterSet, source.PatientName = "ISO_IR 100", "Åberg^Sören"
    (tmp_path / "dicom").mkdir()
    source.save_as(tmp_path / "dicom/one")
    export = ["bone", "export", "--dicom", str(tmp_path / "dicom"), "--out"]
    assert (
        main([*export, str(study / "pacs"), str(study)])
        == main([*export, str(tmp_path / "x"), str(study / "A-3")])
        == 2
    )
    assert main([*export, str(tmp_path / "pacs"), str(study)]) == 0
    files = sorted((tmp_path / "pacs").rglob("*.dcm"))
    assert [f"{file.parent.name}/{file.name}" for file in files] == ["A-4/report-1.dcm", "A-4/views.dcm"]
    for capture in map(pydicom.dcmread, files):
        assert (capture.PatientName, capture.StudyInstanceUID) == ("Åberg^Sören", source.StudyInstanceUID)
        assert capture.SourceImageSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID
        assert capture.SeriesInstanceUID != source.SeriesInstanceUID and "NOT REVIEWED" in capture.SeriesDescription
    assert (capture.pixel_array[..., 0] > capture.pixel_array[..., 1] + 100.0).sum() > 500  # red outlines
    for file in files if shutil.which("dciodvfy") else ():
        said = subprocess.run(["dciodvfy", file], capture_output=True, text=True, errors="replace", check=False).stderr
        assert "SCImage" in said and "Error" not in said
