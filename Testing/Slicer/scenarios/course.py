"""A physicist's whole job, from an export to corrected structure sets and the report. Its third day is a stranger's."""

import csv
from pathlib import Path

import numpy as np
import pydicom
import qt
import SimpleITK as sitk
import slicer
from user import User

import priorseg
from priorseg.core.measures import dice
from priorseg.organ.phantom import BLADDER, pelvic_phantom

user = User("RegionalAppearanceSeg")
ui = user.ui


def mask(name):
    chosen = user.parameters
    return slicer.util.arrayFromSegmentBinaryLabelmap(chosen.dayResult, name, chosen.day) > 0


def cells(table):
    return [[table.item(row, n).text() for n in range(table.columnCount)] for row in range(table.rowCount)]


def drawn():
    return [n for n in slicer.util.getNodesByClass("vtkMRMLSegmentationNode") if n.GetDisplayNode().GetVisibility()]


def learned():
    return [ui.learnedBox.itemText(n) for n in range(ui.learnedBox.count)]


def assert_on_slices():
    day = user.parameters.day
    for axis, name in enumerate(("Yellow", "Green", "Red")):
        place = slicer.app.layoutManager().sliceWidget(name).mrmlSliceNode().GetSliceToRAS().GetElement(axis, 3)
        index = (place - day.GetOrigin()[axis]) / day.GetSpacing()[axis]
        assert abs(index - round(index)) < 0.01


assert ui.tabs.currentWidget() is ui.courseTab and "Open an export" in user.hint("segmentDay")
user.screenshot("course-empty")
user.answer("export")
user.press("openExport")
assert user.parameters.day.GetName() == "export day1 2026-03-11" and user.parameters.dose and not drawn()
assert user.hint("segmentDay").startswith("Days after the plan: 4. There is a dose.")
user.press_and_cancel("segmentDay")
user.press("segmentDay")  # the first result takes one click
assert [row[:2] for row in cells(ui.structureTable)][:4] == [
    [n, "ok"] for n in ("bladder", "prostate", "rectum", "PTV")
]
assert dice(mask("bladder"), sitk.GetArrayFromImage(pelvic_phantom(2).labels) == BLADDER) > 0.95
assert (mask("PTV") & mask("bladder")).any() and not (mask("prostate") & ~mask("PTV")).any()
assert abs(float(cells(ui.structureTable)[1][4]) - 60) < 0.5 and drawn() == [user.parameters.dayResult]
swatch = ui.structureTable.item(0, 0).data(qt.Qt.DecorationRole)
colour = user.parameters.dayResult.GetSegmentation().GetSegment("bladder").GetColor()
assert swatch.name() == qt.QColor.fromRgbF(*colour).name()
assert_on_slices()
width = user.widget.form.width
user.widget.panels[0].say("acceptDay", "A long message. " * 40)
user.wait(0.5)
assert user.widget.form.width <= width

ui.structureTable.setCurrentCell(2, 0)
user.press("editDay")
editor = slicer.util.getModuleWidget("SegmentEditor").editor
assert editor.currentSegmentID() == "rectum"
prostate, paint = mask("prostate"), editor.effectByName("Paint")
stroke = slicer.vtkOrientedImageData()
user.parameters.dayResult.GetBinaryLabelmapRepresentation("prostate", stroke)
editor.saveStateForUndo()
paint.modifySelectedSegmentByLabelmap(stroke, paint.ModificationModeAdd)
assert mask("rectum")[prostate].all() and np.array_equal(mask("prostate"), prostate) and mask("PTV")[prostate].all()
editor.undo()
corrected = mask("rectum")
corrected[np.nonzero(corrected)[0].max() - 3 :] = False
result, day = user.parameters.dayResult, user.parameters.day
slicer.util.updateSegmentBinaryLabelmapFromArray(corrected.astype(np.uint8), result, "rectum", day)
user = User("RegionalAppearanceSeg")
assert cells(ui.structureTable)[2][1:] == ["edited", f"{corrected.sum() * 6.75 / 1000:.1f}", "", "", ""]
user.press("acceptDay")
assert (
    learned() == [day.GetName()]
    and cells(ui.structureTable)[2][1] == "accepted"
    and all(cells(ui.structureTable)[2][4:])
)
user.answer("first")
user.press("exportDay")
written = priorseg.read_structures("first.dcm", priorseg.read_image("export/series 8"))
assert np.array_equal(written.only([2]).merged(), corrected) and written.members[3].type == "PTV"
assert pydicom.dcmread("first.dcm").StructureSetROISequence[0].ROIGenerationAlgorithm == "SEMIAUTOMATIC"

# A later day with its export: Next, Apply, Accept, Export, and Save in the dialog.
user.press("nextDay")
assert not drawn() and not ui.dayResultGroup.visible
user.press("segmentDay")
user.press("acceptDay")
user.answer("second")
user.press("exportDay")
assert Path("second.dcm").is_file() and len(learned()) == 2

user.unfold("compare")
user.press("compareMatches")
scores = [row for row in cells(ui.scoreTable) if row[0] == "bladder"]
assert [row[1] for row in scores] == ["result", "global", "clustered", "geometric"]
assert all(0.9 < float(row[2]) < 1 for row in scores) and len(drawn()) == 2
user.screenshot("course-compared")
user.press("clearComparison")
assert len(drawn()) == 1 and not ui.scoreTable.visible

exported = user.parameters.reference
user.answer("second.dcm")
user.press("openReference")
user.press("scoreDay")
assert user.parameters.reference is not exported and float(cells(ui.scoreTable)[0][2]) == 1
user.press("clearComparison")

user.press("nextDay")
user.press("segmentDay")
assert "another patient" in user.hint("segmentDay") and not drawn()
user.press("nextDay")
user.press("segmentDay")
assert ui.dayResultAnswer.text == "Day 4 of 4" and not ui.nextDayButton.enabled
user.parameters.day.SetName("CBCT")
user.wait()
assert ui.dayResultAnswer.text == "Day 4 of 4, 2026-03-14"

user.reopen()
assert len(learned()) == 2 and drawn() == [user.parameters.dayResult]
for _ in range(3):
    user.press("previousDay")
assert np.array_equal(mask("rectum"), corrected) and cells(ui.structureTable)[2][1] == "accepted"
user.unfold("course")
user.press("removeDay")
assert len(learned()) == 1 and ui.acceptDayButton.enabled

Path("results").mkdir()
user.answer("results")
user.press("saveCourse")
assert "report.html" in user.hint("course")
assert ui.courseHint.visibleRegion().boundingRect().height() == ui.courseHint.height
assert ("matplotlib" in user.hint("course")) != Path("results/structure1.png").is_file()
with Path("results/course.csv").open() as file:
    rows = list(csv.DictReader(file))
assert len(rows) == 21 and abs(float(rows[2]["volume_ml"]) - corrected.sum() * 6.75 / 1000) < 0.01
assert Path("results/summed_dose.nrrd").is_file() and len(list(Path("results").glob("*/structures.dcm"))) == 3

slicer.mrmlScene.Clear()
user.widget.refresh()
assert not ui.removeDayButton.enabled
Path("notes.priorseg").write_text("no course", "utf-8")
user.answer("notes.priorseg")
user.press("loadCourse")
assert "notes.priorseg" in user.hint("course")
user.answer("results/course.priorseg")
user.press("loadCourse")
assert len(learned()) == 1 and "Load a later scan" in user.hint("segmentDay")
slicer.util.addVolumeFromArray(slicer.util.arrayFromVolume(user.parameters.plan) * 0, name="blank")
user.wait()
user.press("segmentDay")
assert "same value everywhere" in user.hint("segmentDay")

slicer.mrmlScene.Clear()
ui.compareGroup.collapsed = ui.courseGroup.collapsed = True
user.press("sampleCourse")
user.press("segmentDay")
assert ui.structureTable.rowCount == 7 and ui.dayResultAnswer.text == "Day 1 of 3"
user.screenshot("course")

# A second patient, loaded by hand as label maps, and then each of the nodes taken away.
first_plan, first_result = user.parameters.plan, user.parameters.dayResult
for number in (1, 2):
    other = pelvic_phantom(number, patient=2)
    sitk.WriteImage(other.image[::2, ::2], f"b{number}.nrrd")
    sitk.WriteImage(other.labels[::2, ::2], f"b{number}_labels.nrrd")
plan, scan = (slicer.util.loadVolume(f"b{number}.nrrd", {"singleFile": True}) for number in (1, 2))
labels = slicer.util.loadLabelVolume("b1_labels.nrrd")
user.wait()
assert not drawn()
user.choose("plan", plan)
assert (user.parameters.planStructures, user.parameters.dose) == (labels, None) and user.offered("day") == [scan]
user.press("segmentDay")
assert [row[:2] for row in cells(ui.structureTable)] == [[name, "ok"] for name in "123"]
second_result = user.parameters.dayResult
user.choose("plan", first_plan)
user.choose("day", user.offered("day")[0])
assert drawn() == [first_result] and ui.structureTable.columnCount == 6
user.choose("plan", plan)
assert drawn() == [second_result] and ui.structureTable.columnCount == 4
for node in (labels, scan, plan):
    slicer.mrmlScene.RemoveNode(node)
    user.wait()
    assert second_result not in drawn() and user.parameters.dayResult is not second_result
