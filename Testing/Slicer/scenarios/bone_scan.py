"""The Bone scan tab: open, segment, review, correct, save, and compare."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
import SimpleITK as sitk
import slicer
from user import User

from priorseg.bonescan.phantom import synthetic_scan_and_labels
from priorseg.findings.tables import region_table
from priorseg.gui.layout import PICTURE_VIEWS

user = User("MorphonSDMRegistration")
ui = user.ui


def review():
    return user.logic.review(user.parameters.boneResult)


def column(title):
    table = ui.spotTable
    index = [table.horizontalHeaderItem(n).text() for n in range(table.columnCount)].index(title)
    return [table.item(row, index).text() for row in range(table.rowCount)]


def cells(table):
    return [table.GetCellText(r, c) for r in range(table.GetNumberOfRows()) for c in range(table.GetNumberOfColumns())]


def paint(segmentation, key, volume, box, value):
    mask = slicer.util.arrayFromSegmentBinaryLabelmap(segmentation, key, volume).copy()
    mask[0][box] = value
    slicer.util.updateSegmentBinaryLabelmapFromArray(mask, segmentation, key, volume)
    user.wait(1.0)


assert not ui.segmentScanButton.enabled and "Open" in user.hint("segmentScan")
user.screenshot("bone-empty")
user.press("boneSample")
user.press_and_cancel("segmentScan")
user.press("segmentScan")
assert user.parameters.boneResult.GetSegmentation().GetNumberOfSegments() >= 31
assert review().findings.lesion_count > 0 and "suspected" in column("Decision")
user.screenshot("bone-result")

total, count = review().findings.index.total, review().findings.lesion_count
ui.spotTable.selectRow(1)
user.key("Z")
user.screenshot("bone-spot")
lesion = next(spot for spot in review().findings.lesions if str(spot.lesion) == column("No.")[1])
view = slicer.app.layoutManager().sliceWidget(PICTURE_VIEWS[lesion.view == "posterior"]).mrmlSliceNode()
centre = slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())[:3, 3]
assert np.allclose(centre, review().position(lesion.view, lesion.x, lesion.y), atol=3)
user.press("reject")
assert review().findings.lesion_count == count - 1 and review().findings.index.total < total
user.key("Up")
user.press("accept")
assert np.isclose(review().findings.index.total, total) and column("Decision")[1] == "accepted"

user.press("zoom")
regions, volume = review().views["posterior"].regions, review().views["posterior"].frame.node
key = regions.GetSegmentation().GetSegmentIdBySegmentName("right femoral shaft")
femur = np.argwhere(slicer.util.arrayFromSegmentBinaryLabelmap(regions, key, volume)[0])
y, x = femur[len(femur) // 2]
user.press("addSpot")
user.click_at(PICTURE_VIEWS[1], review().position("posterior", x, y))
assert review().findings.lesion_count == count + 1 and not ui.addSpotButton.checked
assert ("right femoral shaft", "added") in zip(column("Region"), column("Prob."), strict=True)

# Corrections reach the tables while Segment Editor, not the module, is open.
table = user.logic.outputs(user.parameters.boneResult)["regionTable"]
earlier_cells = cells(table)
user.press("editRegions")
assert slicer.util.selectedModule() == "SegmentEditor"
paint(regions, key, volume, np.s_[: y - 20], 0)
assert cells(table) != earlier_cells
user.screenshot("bone-editor")
user = User("MorphonSDMRegistration")
user.press("undo")
assert (
    cells(table) == earlier_cells
    and slicer.util.arrayFromSegmentBinaryLabelmap(regions, key, volume)[0, : y - 20].any()
)
total = review().findings.index.total
paint(review().views["posterior"].spots, "hot spots", volume, np.s_[y - 10 : y + 30, x - 6 : x + 6], 1)
assert review().findings.index.total > total
doubtful = tuple(replace(spot, share=0.2) for spot in review().findings.spots)
user.widget.panels[0].review._publish(replace(review().findings, spots=doubtful))
user.press("confirm")
assert f"to {review().findings.index.total:.2f}%: its lesions now count in full" in user.hint("review")
summary = ui.boneResultAnswer.text
assert review().findings.reviewed

user.reopen()
assert user.parameters.posterior.GetName() == "Synthetic scan posterior"
assert ui.boneResultAnswer.text == summary and "added" in column("Prob.")
user.screenshot("bone-reopened")
user.answer("report")
user.press("report")
assert all(words in Path("report.html").read_text("utf-8") for words in ("Bone Scan Index", "Synthetic scan"))
user.press("editSpots")
assert slicer.util.getModuleWidget("SegmentEditor").editor.currentSegmentID() == "hot spots"
user = User("MorphonSDMRegistration")

# Pictures as a department exports them, chosen in the wrong order, as the earlier scan.
later = user.parameters.boneResult
for name, image in synthetic_scan_and_labels(0)[0].views.items():
    grey = 255 - np.clip(sitk.GetArrayFromImage(image) * 2.5, 0, 255).astype(np.uint8)
    PIL.Image.fromarray(grey).save(f"7 {name[:-5].rstrip('e')}.png")
user.answer("7 post.png", "7 ant.png")
user.press("open")
assert (user.parameters.scan.GetName(), user.parameters.posterior.GetName()) == ("7 anterior", "7 posterior")
user.press("segmentScan")
user.screenshot("bone-pictures")
opened = review().findings
user.unfold("followUp")
earlier = user.parameters.boneResult
user.choose("scan", slicer.util.getNode("Synthetic scan anterior"))
assert user.offered("boneResult") == [later] and user.offered("earlier") == [earlier]
user.choose("earlier", earlier)
user.press("compare")
changes = slicer.util.getNode("* follow-up")
assert "new" in cells(changes)
user.screenshot("bone-follow-up")
compared = user.hint("compare")
assert "new" in compared
for status in ("review", "ok"):
    changes.SetAttribute("PriorSeg.Status", status)
    user.widget.refresh()
    assert ui.compareDoubts.visible == (status == "review") and not ui.compareHint.styleSheet
compared = user.hint("compare")
user.reopen()
assert user.hint("compare") == compared
ui.spotTable.selectRow(0)
user.press("reject")
assert not user.hint("compare"), "the comparison is of the review as it was"

# The same pictures through Slicer's own loader lie in one plane.
slicer.mrmlScene.Clear()
front, back = (slicer.util.loadVolume(f"7 {name}.png", {"singleFile": True}) for name in ("ant", "post"))
user.wait()
assert (user.parameters.scan, user.parameters.posterior) == (front, back)
user.press("segmentScan")
assert review().findings.scan.pixel_size is None
assert region_table(review().findings) == region_table(opened)
user.screenshot("bone-add-data")
user.press("segmentScan", meanwhile=slicer.mrmlScene.Clear)
assert not slicer.util.getNodesByClass("vtkMRMLSegmentationNode")

# The Data module's tree is empty only while it is hidden, and comes back with its folders as open as they were.
hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
patient = hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), "patient")
for volume in user.logic.addSampleScan():
    hierarchy.SetItemParent(hierarchy.GetItemByDataNode(volume), patient)
tree = slicer.util.findChild(slicer.modules.data.widgetRepresentation(), "SubjectHierarchyTreeView")
for module, rows in (("Data", 3), (user.module, 0), ("Data", 3)):
    slicer.util.selectModule(module)
    assert tree.displayedItemCount() == 1 + rows, tree.displayedItemCount()  # it counts the scene too
assert tree.isExpanded(tree.sortFilterProxyModel().indexFromSubjectHierarchyItem(patient))
