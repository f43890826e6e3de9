"""Volumes as Slicer's DICOM module loads them, from the files that the test wrote into `dicom`."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk
import slicer
from DICOMLib import DICOMUtils
from user import User

from priorseg.bonescan.phantom import synthetic_bone_scan
from priorseg.core.measures import dice
from priorseg.io.structures import read_mask
from priorseg.mrml.terminology import term_for
from priorseg.organ.phantom import BLADDER, pelvic_phantom


def load(series):
    loaded = map(slicer.mrmlScene.GetNodeByID, DICOMUtils.loadSeriesByUID([series]))
    user.wait()
    return next(node for node in loaded if node.IsA("vtkMRMLVolumeNode"))


with DICOMUtils.TemporaryDICOMDatabase(str(Path("database").resolve())) as database:
    DICOMUtils.importDicom(str(Path("dicom").resolve()), database)

    # Two detectors and two energy windows, the posterior view first.
    user = User("MorphonSDMRegistration")
    scan = load("1.2.3.7")
    assert user.parameters.scan is scan and 4 in scan.GetImageData().GetDimensions()
    user.press("segmentScan")
    review = user.logic.review(user.parameters.boneResult)
    assert review.result.GetAttribute("PriorSeg.Status") == "ok"
    for name, view in synthetic_bone_scan().views.items():
        assert np.array_equal(review.views[name].frame.pixels(), sitk.GetArrayFromImage(view))
    assert "Secret" in user.ui.boneResultGroup.title
    user.screenshot("dicom-bone")
    answer = user.ui.boneResultAnswer.text
    user.reopen()
    assert user.ui.boneResultAnswer.text == answer

    # One slice lies 0.002 mm off.
    user, day = User("RegionalAppearanceSeg"), pelvic_phantom(6)
    user.tab("segment")
    volumes, contours = user.logic.addSampleDays()
    user.logic.storeModel(user.logic.train(volumes[:1], contours[:1], "bladder"), "bladder model")
    ct = load("1.2.3.4")
    assert user.parameters.volume is ct and not ct.GetParentTransformNode().IsLinear()
    user.press("apply")
    user.unfold("export")
    user.answer("structures")
    user.press("rtstruct")
    written = sitk.GetArrayFromImage(read_mask("structures.dcm", "bladder", day.image))
    assert dice(written > 0, sitk.GetArrayFromImage(day.labels) == BLADDER) > 0.9

    # The DICOM module loads no structure set.
    user.tab("course")
    user.choose("plan", ct)
    user.answer("structures.dcm")
    user.press("openStructures")
    assert user.parameters.planStructures.GetSegmentation().GetSegmentIDs() == ("bladder",)

# Slicer's own lists know each term and side.
terms = slicer.modules.terminologies.logic()
for name in ("Kidney_L", "left lung", "left seminal vesicle", "femur l", "left hippocampus", "Parotid gland Lt"):
    entry = slicer.vtkSlicerTerminologyEntry()
    assert terms.DeserializeTerminologyEntry(term_for(name).entry, entry), name
    assert entry.GetTypeModifierObject().GetCodeMeaning() == "Left", name
