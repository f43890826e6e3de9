"""The Register, Train, Atlas and Modes tabs."""

import numpy as np
import SimpleITK as sitk
import slicer
from user import User

from priorseg.core.measures import dice
from priorseg.loading import load_model
from priorseg.organ.phantom import BLADDER, pelvic_phantom

user = User("MorphonSDMRegistration")
ui, truth = user.ui, sitk.GetArrayFromImage(pelvic_phantom(6).labels) == BLADDER


def bladder_dice(node):
    key = node.GetSegmentation().GetSegmentIdBySegmentName("bladder")
    return dice(slicer.util.arrayFromSegmentBinaryLabelmap(node, key, user.parameters.fixed) > 0, truth)


user.tab("register")
assert not ui.registerButton.enabled and "fixed" in user.hint("register")
user.tab("train")
user.press("daysSample")
user.screenshot("atlas-train")

user.tab("register")
user.press_and_cancel("register")
user.press("register")
assert bladder_dice(user.logic.outputs(user.parameters.registration)["labels"]) > 0.9
user.screenshot("register")
user.press("showCertainty")
user.screenshot("register-certainty")
user.press("showTrust")
assert slicer.util.arrayFromVolume(user.logic.outputs(user.parameters.registration)["trust"]).max() > 0.9
user.screenshot("register-trust")

user.tab("train")
ui.stepsSpin.value = 100
user.press_and_cancel("train")
user.press("train")
user.press("label")
assert bladder_dice(user.parameters.atlasResult) > 0.9
user.screenshot("atlas")

user.reopen()
assert ui.registrationSelector.currentNode().GetName() == "Synthetic day 1 to Synthetic day 6 (elastic)"
# Slicer's own resampling through the saved transform carries the labels as the module did.
labels = user.parameters.movingLabels
labels.SetAndObserveTransformNodeID(user.parameters.registration.GetID())
assert bladder_dice(labels) > 0.9
labels.SetAndObserveTransformNodeID(None)
user.tab("atlas")
user.press("label")
user.answer("pelvis.priorseg")
user.press("atlasSave")
assert load_model("pelvis.priorseg").case_count == 5

user.tab("modes")
for model, picture in ((user.parameters.atlas, "modes-atlas"), (None, "modes-skeleton")):
    user.choose("explored", model)
    ui.deviationsSlider.value = 0
    user.press("showMode")
    mean = slicer.util.arrayFromVolume(user.parameters.modePicture).copy()
    ui.deviationsSlider.value = 3
    user.wait(0.2)
    assert not np.allclose(slicer.util.arrayFromVolume(user.parameters.modePicture), mean)
    user.screenshot(picture)
ui.modeSpin.value = 999
user.wait(0.2)
assert "no mode 999" in user.hint("showMode")

user.tab("train")
user.unfold("study")
user.press("study")
assert len(user.logic.outputs(slicer.util.getNode("Atlas study"))["charts"]) == 3
user.screenshot("atlas-study")

user.tab("atlas")
user.press("atlasShipped")
assert user.parameters.atlas.GetName() == "prostate-mr"
user.screenshot("atlas-shipped")

# A picture that stands in the coronal plane has its head at the top.
for picture in user.logic.addSampleScan():
    user.choose("atlasVolume", picture)
    assert slicer.app.layoutManager().sliceWidget("Red").mrmlSliceNode().GetSliceToRAS().GetElement(2, 1) > 0.99
