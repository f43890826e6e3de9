"""Hundreds of random steps in both modules. After each, everything on screen must belong to the selected scan.

Whose a node is comes from this file's own tags, not from PriorSeg's links. PRIORSEG_SEED and PRIORSEG_STEPS vary it.
"""

import os
import random
import sys
from collections import Counter
from contextlib import redirect_stderr
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
import slicer
from user import User

import priorseg
from priorseg.batch.cohort.sample import write_sample_study
from priorseg.bonescan.phantom import synthetic_bone_scan
from priorseg.cli.main import main
from priorseg.mrml.stored_models import load_model_node

RELEASED = Path(__file__).parents[2] / "released" / "format-1"
ORGANS, MORPHON = "RegionalAppearanceSeg", "MorphonSDMRegistration"
OWNER, MAIN, PLAN = "Test.Owner", "Test.Main", "Test.Plan"
MOST_VOLUMES = 7


class Tab(NamedTuple):
    module: str
    name: str
    inputs: tuple[str, ...]
    apply: str
    result: str
    buttons: tuple[str, ...]  # the first opens Segment Editor, where there is something to edit


TABS = (
    Tab(ORGANS, "segment", ("volume",), "apply", "result", ("edit", "learn", "rtstruct", "m3d")),
    Tab(MORPHON, "bone", ("scan", "posterior"), "segmentScan", "boneResult", ("editSpots", "reject", "report")),
    Tab(MORPHON, "register", ("fixed", "moving"), "register", "registration", ("showWarped", "showCertainty")),
    Tab(MORPHON, "atlas", ("atlasVolume",), "label", "atlasResult", ("editLabels",)),
    Tab(ORGANS, "course", ("day", "plan", "planStructures"), "segmentDay", "dayResult", ("editDay", "exportDay")),
)
BONE, REGISTER, COURSE = TABS[1], TABS[2], TABS[4]
rng = random.Random(int(os.environ.get("PRIORSEG_SEED", 0)))
numbers, tally = count(1), Counter()
nodes = slicer.util.getNodesByClass
tab, user = TABS[0], User(ORGANS)
user.tab(tab.name)


def selected():
    return [getattr(user.ui, f"{name}Selector").currentNode() for name in tab.inputs]


def key():
    return "|".join([tab.name, *(node.GetName() if node else "" for node in selected())])


def study_scan():
    """The id of the study's scan, if that is the selected one. Its nodes are reused, so their names tell."""
    names = [node.GetName() for node in selected() if node] if tab is BONE else []
    return names[0].split()[0] if names and names[0].split()[0] in STUDY else None


def own_results():
    return [node for node in nodes("vtkMRMLNode") if node.GetAttribute(MAIN) and node.GetAttribute(OWNER) == key()]


def pressable(name):
    button = getattr(user.ui, f"{name}Button")
    return button.visible and button.enabled


def drawn():
    contours = nodes("vtkMRMLSegmentationNode") + nodes("vtkMRMLModelNode")
    return [node for node in contours if node.GetAttribute(OWNER) and node.GetDisplayNode().GetVisibility()]


def layers():
    manager = slicer.app.layoutManager()
    widgets = [widget for widget in map(manager.sliceWidget, manager.sliceViewNames()) if widget.visible]
    both = [(w.sliceLogic().GetBackgroundLayer(), w.sliceLogic().GetForegroundLayer()) for w in widgets]
    return [layer.GetVolumeNode() for pair in both for layer in pair if layer.GetVolumeNode()]


def check_study(scan):
    """Against the scan's folder, which holds every decision. A reopened scene has a copy, which does not follow."""
    ui, result = user.ui, user.parameters.boneResult
    assert not drawn(), "another scan's contours lie on the study's"
    if not (ui.flagButton.visible and pressable("reject")):
        return
    tally["checks of a study's scan"] += 1
    saved, review = priorseg.load_findings(f"study/{scan}"), user.logic.review(result)
    assert ui.boneResultGroup.title.startswith(scan) and ui.boneResultAnswer.text == saved.summary()
    assert ui.worklistTable.item(ui.worklistTable.currentRow(), 0).text() == scan
    shown = [node for node in nodes("vtkMRMLSegmentationNode") if node.GetDisplayNode().GetVisibility()]
    assert set(shown) <= {node for view in review.views.values() for node in (view.regions, view.spots)}
    for name, view in review.views.items() if shown else ():
        volume = view.frame.node
        assert np.array_equal(slicer.util.arrayFromVolume(volume)[0], sitk.GetArrayFromImage(saved.scan.views[name]))
        spots = slicer.util.arrayFromSegmentBinaryLabelmap(view.spots, "hot spots", volume)[0] > 0
        assert np.array_equal(spots, sitk.GetArrayFromImage(saved.lesion_image(name)) > 0)
        assert set(layers()) <= set(selected())


def check():
    ui, scan, own = user.ui, selected()[0], own_results()
    assert not any("unexpected" in message.text for message in user.widget.messages.values())
    assert selected() == [getattr(user.parameters, name) for name in tab.inputs], "a selector shows another node"
    if study_scan():
        return check_study(study_scan())
    for node in nodes("vtkMRMLSegmentationNode"):
        assert node.GetName().split()[0] not in STUDY or not node.GetDisplayNode().GetVisibility()
    if tab is COURSE and scan and scan.GetAttribute(PLAN):
        assert scan.GetAttribute(PLAN) == selected()[1].GetName(), "the day is another export's"
    tables = [view.GetTableNode() for view in nodes("vtkMRMLTableViewNode") if view.GetTableNode()]
    for node in drawn() + tables + [volume for volume in layers() if volume.GetAttribute(OWNER)]:
        assert node.GetAttribute(OWNER) == key(), f"'{node.GetName()}' is on screen"
    strangers = [volume for volume in layers() if volume not in selected() and not volume.GetAttribute(OWNER)]
    if strangers:  # the user put them there, and this tab cannot take them as its scan
        assert not drawn(), f"contours lie on '{strangers[0].GetName()}'"
        offered = set(strangers) & set(user.offered(tab.inputs[0]))
        assert scan is None or tab is REGISTER or not offered, f"'{offered.pop().GetName()}' is shown, not {key()}"
    assert getattr(ui, f"{tab.result}Group").visible == bool(own)
    assert set(user.offered(tab.result)) == set(own)
    if tab is BONE and all(selected()):
        assert selected()[0].GetName().split()[0] == selected()[1].GetName().split()[0]
    if not own:
        assert not any(getattr(ui, f"{name}Button").enabled for name in tab.buttons)
        assert not getattr(ui, f"{tab.result}Answer").text and not (tab is BONE and ui.spotTable.rowCount)
        assert not (tab is COURSE and ui.structureTable.rowCount)
        return None
    result = getattr(ui, f"{tab.result}Selector").currentNode()
    tally["checks of a result"] += 1
    if tab is BONE and not pressable("reject"):
        assert "deleted" in user.hint("review") and not ui.spotTable.rowCount
    elif tab is BONE:
        assert ui.boneResultAnswer.text == user.logic.review(result).findings.summary()
        assert ui.earlierSelector.currentNode() or "Lesions:" not in user.hint("compare")
    elif tab is COURSE:
        for row in range(ui.structureTable.rowCount):
            name, _, size = (ui.structureTable.item(row, column).text() for column in range(3))
            voxels = np.count_nonzero(slicer.util.arrayFromSegmentBinaryLabelmap(result, name, scan))
            assert abs(float(size or 0) - voxels * np.prod(scan.GetSpacing()) / 1000) < 0.06
    if not strangers and tab is not REGISTER and pressable(tab.buttons[0]):
        assert [node for node in drawn() if node.GetAttribute(MAIN)] == [result]
    return None


def tagged(action):
    """Do it, and tag what it adds as the selected scan's."""
    before, owner = set(nodes("vtkMRMLStorableNode")), key()
    action()
    added = [node for node in nodes("vtkMRMLStorableNode") if node not in before and not node.GetHideFromEditors()]
    added = [node for node in added if not node.IsA("vtkMRMLTextNode")]  # a course is its plan's
    for node in added:
        node.SetAttribute(OWNER, owner)
    return added


def load(path, name):
    return slicer.util.loadVolume(str(path), {"name": name, "singleFile": True})


def open_scan():
    """As Add Data does, at times of the other tab's kind, and at times with another module open."""
    global user
    if len([node for node in nodes("vtkMRMLVolumeNode") if not node.GetAttribute(OWNER)]) > MOST_VOLUMES:
        return delete_node()
    if tab is COURSE and rng.random() < 0.7:
        return open_export()
    away, number, fits = rng.random() < 0.3, next(numbers), rng.random() < 0.85
    if away:
        slicer.util.selectModule("Models")
    if (tab is BONE) == fits:
        paths = {Path(f"patient{number} {name}.nrrd"): v for name, v in synthetic_bone_scan(number).views.items()}
        for path, view in paths.items():
            sitk.WriteImage(view, path)
        if tab is BONE and not away and rng.random() < 0.5:
            user.answer(*paths)
            user.press("open")
        else:
            for path in rng.sample(list(paths), 2):
                load(path, path.stem)
                user.wait()
        name = f"patient{number} anterior"
    else:
        name = load(RELEASED / f"inputs/day{rng.randint(1, 5)}.nrrd", f"ct{number}").GetName()
    user.wait()
    assert not drawn(), "the last scan's contours lie on the new one"
    user = User(tab.module)
    assert not fits or tab in (REGISTER, COURSE) or selected()[0].GetName() == name
    return None


def open_export():
    name = f"export{next(numbers)}.csv"
    plan, *days = (RELEASED / f"inputs/day{day}" for day in rng.sample(range(1, 6), 3))
    rows = [f"plan,{plan}.nrrd,{plan}_labels.nrrd", *(f"{day.name},{day}.nrrd," for day in days)]
    Path(name).write_text("\n".join(["id,image,labels", *rows]), "utf-8")
    # The button asks for a folder of DICOM, and the Logic takes a table too.
    user.choose("plan", user.logic.openExport(name))
    step_day("nextDay")


def step_day(button):
    before = set(nodes("vtkMRMLVolumeNode"))
    if pressable(button):
        user.press(button)
    for day in set(nodes("vtkMRMLVolumeNode")) - before:
        day.SetAttribute(PLAN, selected()[1].GetName())


def go_on():
    """Work through a course's days or a study's scans."""
    if tab is COURSE and rng.random() < 0.4 and pressable("acceptDay"):
        user.press("acceptDay")
        assert not pressable("acceptDay") or user.widget.messages["acceptDay"].is_problem
    elif tab is COURSE:
        step_day(rng.choice(["previousDay", "nextDay"]))
    elif tab is BONE and pressable("openStudy"):
        user.answer("study")
        user.press("openStudy")
        user.ui.readerEdit.text = "reader"
    elif tab is BONE:
        for _ in range(3):
            buttons = ["nextScan", "previousScan", "accept", "reject", "confirm", "normal", "flag", "undo"] * 3
            if choices := list(filter(pressable, [*buttons[: None if study_scan() else 2], "closeStudy"])):
                user.press(rng.choice(choices))
                user.wait_until_heard()
                check()


def switch_tab():
    """Most likely to one that has had few results."""
    global tab, user
    (tab,) = rng.choices(TABS, [(1 + tally[f"results in {one.name}"]) ** -2 for one in TABS])
    user = User(tab.module)
    user.tab(tab.name)


def select():
    for name in {REGISTER: tab.inputs, COURSE: rng.choice([["plan"], ["day"]])}.get(tab, tab.inputs[:1]):
        if scans := [node for node in user.offered(name) if not node.GetAttribute(OWNER)]:
            user.choose(name, rng.choice(scans))


def select_result():
    if own := own_results():
        user.choose(tab.result, rng.choice(own))


def apply():
    if not pressable(tab.apply):  # do as its hint says
        {COURSE: open_export, REGISTER: select}.get(tab, open_scan)()
        user.wait()
        check()
    if not pressable(tab.apply) or study_scan():
        return
    if added := tagged(lambda: user.press(tab.apply)):
        result = getattr(user.parameters, tab.result)
        assert result in added
        result.SetAttribute(MAIN, "1")
        tally[f"results in {tab.name}"] += 1


def cancel():
    if pressable(tab.apply):
        user.press_and_cancel(tab.apply)


def correct():
    global user
    if not pressable(tab.buttons[0]):
        return
    user.press(tab.buttons[0])
    if tab is not REGISTER:
        editor = slicer.util.getModuleWidget("SegmentEditor").editor
        node, volume = editor.segmentationNode(), editor.sourceVolumeNode()
        assert (study_scan() or node.GetAttribute(OWNER) == key()) and volume in selected()
        segment = editor.currentSegmentID()
        mask = slicer.util.arrayFromSegmentBinaryLabelmap(node, segment, volume).copy()
        mask[:, : mask.shape[1] // 2] = 0
        slicer.util.updateSegmentBinaryLabelmapFromArray(mask, node, segment, volume)
        user.wait(0.4)
        user = User(tab.module)


def compare():
    if tab is COURSE and pressable("compareMatches"):
        tally["comparisons"] += bool(tagged(lambda: user.press("compareMatches")))
    elif tab is BONE and not study_scan() and pressable("reject") and user.offered("earlier"):
        user.unfold("followUp")
        user.choose("earlier", rng.choice(user.offered("earlier")))
        tally["comparisons"] += bool(tagged(lambda: user.press("compare")))


def delete_node():
    kinds = ("vtkMRMLVolumeNode", "vtkMRMLSegmentationNode", "vtkMRMLTableNode", "vtkMRMLTransformNode")
    anywhere = [node for kind in kinds for node in nodes(kind)]
    near = [node for node in anywhere if node.GetAttribute(OWNER) == key() or node in selected()]
    if choices := rng.choice([near, anywhere]):
        print(f"Deleting '{(node := rng.choice(choices)).GetName()}'")
        slicer.mrmlScene.RemoveNode(node)


def close():
    slicer.mrmlScene.Clear()
    user.wait()
    check()
    for name, kind in (("one-patient", "organ"), ("atlas", "atlas")):
        load_model_node(RELEASED / f"models/{name}.priorseg", kind)


def reopen():
    before = key(), len(own_results())
    user.reopen()
    assert (key(), len(own_results())) == before


STEPS = {
    open_scan: 14, select: 22, apply: 20, switch_tab: 20, select_result: 4, correct: 6, compare: 8, cancel: 3,
    delete_node: 6, close: 1, reopen: 2, go_on: 20,
}  # fmt: skip
with redirect_stderr(sys.stdout):  # Slicer would log its progress as errors
    main(["bone", "segment", "--cases", str(write_sample_study(Path("dicom"))), "--out", "study"])
STUDY = {folder.name for folder in Path("study").glob("*-*")}
close()
for number in range(int(os.environ.get("PRIORSEG_STEPS", 300))):
    (step,) = rng.choices(list(STEPS), list(STEPS.values()))
    print(f"Step {number}: {step.__name__} on {key()}")
    step()
    user.wait()
    check()
    tally[step.__name__] += 1
print(dict(tally))
assert all(tally[f"results in {one.name}"] for one in TABS) and tally["checks of a result"] > 30
assert tally["checks of a study's scan"] > 5
