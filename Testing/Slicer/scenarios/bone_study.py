"""A study in the Bone scan tab: from a folder of DICOM through the worklist, by keys, to its tables and its export."""

import csv
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
import slicer
from user import User

import priorseg
from priorseg.batch.cohort.sample import write_sample_study
from priorseg.gui.layout import PICTURE_VIEWS

user = User("MorphonSDMRegistration")
ui = user.ui
ui.readerEdit.text = ""  # Slicer remembers the last
write_sample_study(Path("export"))
for name in ("study", "pacs"):
    Path(name).mkdir()


def column(table, title):
    index = [table.horizontalHeaderItem(n).text() for n in range(table.columnCount)].index(title)
    return [table.item(row, index).text() for row in range(table.rowCount)]


def review():
    return user.logic.review(user.parameters.boneResult)


def summary():
    return {row["id"]: row for row in csv.DictReader(Path("study/summary.csv").read_text("utf-8").splitlines())}


def numbers_on(view):
    renderer = slicer.app.layoutManager().sliceWidget(view).sliceView().renderWindow().GetRenderers().GetFirstRenderer()
    return sorted(
        actor.GetInput() for actor in renderer.GetViewProps() if actor.IsA("vtkTextActor") and actor.GetInput()
    )


def assert_shows(scan):
    """The panel, the views and the segments are this scan's, as its folder has it."""
    user.wait()
    saved = priorseg.load_findings(f"study/{scan}")
    assert review().scan == scan and ui.boneResultGroup.title.startswith(scan)
    assert ui.boneResultAnswer.text == saved.summary() and f"{saved.index.total:.2f}%" in ui.indexLabel.text
    assert column(ui.worklistTable, "Scan")[ui.worklistTable.currentRow()] == scan
    for tag, (name, nodes) in zip(PICTURE_VIEWS, review().views.items(), strict=True):
        volume = slicer.app.layoutManager().sliceWidget(tag).sliceLogic().GetBackgroundLayer().GetVolumeNode()
        assert volume.GetName() == f"{scan} {name}"
        assert np.array_equal(slicer.util.arrayFromVolume(volume)[0], sitk.GetArrayFromImage(saved.scan.views[name]))
        for node, key, expected in (
            (nodes.regions, "skull", saved.views[name].region_labels == 1),
            (nodes.spots, "hot spots", sitk.GetArrayFromImage(saved.lesion_image(name)) > 0),
        ):
            assert np.array_equal(slicer.util.arrayFromSegmentBinaryLabelmap(node, key, volume)[0] > 0, expected)
        assert set(numbers_on(tag)) >= {str(spot.lesion) for spot in saved.lesions if spot.view == name}
        assert set(numbers_on(tag)) <= set(column(ui.spotTable, "No."))


def go_to(scan):
    ui.worklistTable.selectRow(column(ui.worklistTable, "Scan").index(scan))
    user.wait_until_heard()
    assert_shows(scan)


user.answer("export", then="study")
user.press("dicomStudy")
scans = column(ui.worklistTable, "Scan")
assert len(scans) == 7 and set(column(ui.worklistTable, "State")) == {"unread"}
by_count = {column(ui.worklistTable, "Patient").count(name): name for name in column(ui.worklistTable, "Patient")}
progressing, normal, stable = (by_count[count] for count in (4, 1, 2))
assert_shows(scans[0])
assert ui.worklistGroup.title == "Study study" and ui.worklistGroup.visible

# Nothing is decided without a reader, whose name may hold the keys' letters.
user.press("confirm")
assert "reader" in user.hint("review") and not priorseg.load_findings(f"study/{scans[0]}").decisions
ui.readerEdit.setFocus()
for key in ("A", "N", "Return"):
    user.key(key)
assert ui.readerEdit.text == "an"
assert_shows(scans[0])

nodes = slicer.mrmlScene.GetNumberOfNodes()
go_to(f"{progressing}-3")
assert sum("(new)" in region for region in column(ui.spotTable, "Region")) == 2
course = user.widget.panels[0]._view.text
assert "confirmed on day 252" in course.plainText
user.screenshot("study-patient")
for key in "AAR":
    user.key(key)
assert column(ui.spotTable, "Decision") == ["accepted", "accepted", "rejected"]
assert "not yet confirmed" in course.plainText
assert_shows(f"{progressing}-3")
user.key("Space")
assert_shows(f"{progressing}-4")
user.key("U")
user.key("U")
assert_shows(f"{progressing}-3")
assert column(ui.spotTable, "Decision")[2] == "suspected" and "confirmed on day 252" in course.plainText

go_to(f"{normal}-1")
user.screenshot("study-normal")
assert "BSI" in course.plainText and not course.horizontalScrollBar().maximum
user.key("Space")
assert review().scan != f"{normal}-1"
go_to(f"{stable}-1")
user.key("F")
assert_shows(f"{stable}-2")
display = review().views["anterior"].frame.node.GetDisplayNode()
window = display.GetWindow()
for key in ("Minus", "I", "G"):
    user.key(key)
assert display.GetWindow() > window and display.GetColorNode().GetName() == "Grey"
assert not review().views["anterior"].regions.GetDisplayNode().GetVisibility2D()
user.screenshot("study-plain")
for key in ("Plus", "I", "G"):
    user.key(key)

# What is drawn in Segment Editor is saved too, and stays with its scan.
total, view = review().findings.index.total, review().views["anterior"]
user.press("editSpots")
mask = slicer.util.arrayFromSegmentBinaryLabelmap(view.spots, "hot spots", view.frame.node).copy()
y, x = np.argwhere(review().findings.views["anterior"].region_labels == 1).mean(0).astype(int)
mask[0, y : y + 9, x : x + 9] = 1
editor = slicer.util.getModuleWidget("SegmentEditor").editor
editor.saveStateForUndo()
slicer.util.updateSegmentBinaryLabelmapFromArray(mask, view.spots, "hot spots", view.frame.node)
view.regions.RemoveSegment("left foot")
user.wait(1.0)
assert priorseg.load_findings(f"study/{stable}-2").index.total > total
user = User("MorphonSDMRegistration")
assert_shows(f"{stable}-2")
user.key("Left")
editor.undo()
user.wait(0.5)
assert_shows(f"{stable}-1")
assert slicer.util.arrayFromSegmentBinaryLabelmap(view.regions, "left foot", view.frame.node).any()
assert not review().findings.decisions[1:] and slicer.mrmlScene.GetNumberOfNodes() <= nodes + 2  # the editor's own

user.wait(2.5)
states = dict(zip(scans, column(ui.worklistTable, "State"), strict=True))
assert {scan: row["reading"] for scan, row in summary().items()} == states
assert (states[f"{normal}-1"], states[f"{stable}-1"], summary()[f"{normal}-1"]["reader"]) == ("done", "flagged", "an")
ui.filterBox.currentText = "Flagged"
user.wait()
assert column(ui.worklistTable, "Scan") == [f"{stable}-1"]
ui.filterBox.currentText = "All"

# A deleted node costs nothing, and another scan can be opened beside the study.
slicer.mrmlScene.RemoveNode(view.spots)
user.wait()
go_to(f"{normal}-1")
other = user.logic.addSampleScan()[0]
user.wait()
assert user.parameters.scan is other and not ui.boneResultGroup.visible and not numbers_on(PICTURE_VIEWS[0])
go_to(f"{progressing}-1")

user.answer("export", then="pacs")
user.press("studyCaptures")
assert pydicom.dcmread(f"pacs/{normal}-1/views.dcm").PatientID == "SYNTHETIC-B"
user.answer("export", then="key.csv")
user.press("studyKey")
assert f"{normal}-1,{normal},SYNTHETIC-B" in Path("key.csv").read_text("utf-8")

# Closing the scene closes the study, with its tables written. A saved scene holds a copy that is no longer the study's.
user.key("N")
user.reopen()
assert summary()[f"{progressing}-1"]["lesions"] == "0" and ui.openStudyButton.visible and not ui.flagButton.visible
slicer.mrmlScene.Clear()
user.answer("study")
user.press("openStudy")
assert_shows(next(scan for scan, row in summary().items() if row["reading"] != "done"))
user.press("closeStudy")
assert not slicer.util.getNodesByClass("vtkMRMLSegmentationNode") + slicer.util.getNodesByClass("vtkMRMLVolumeNode")
user.press("sampleStudy")
assert column(ui.worklistTable, "Scan")[0] == "A-1"
ui.worklistTable.selectRow(3)
user.wait(0.4)
user.screenshot("bone-study")
