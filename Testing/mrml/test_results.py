from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import slicer

from priorseg.mrml import cases
from priorseg.mrml.bone_review import BoneReview
from priorseg.mrml.results import ATLAS, BONE_SCAN, ORGANS, REGISTRATION, Origin, prefer, results_for, verdict
from priorseg.mrml.segments import segment_sizes, size_unit
from priorseg.mrml.terminology import term_for
from priorseg.mrml.volumes import own_grid

VALUES = np.arange(4 * 5 * 6, dtype=np.int16).reshape(4, 5, 6)


def result_of(job, *inputs):
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTableNode")
    Origin(job, *inputs).record(node, SimpleNamespace(status="ok", reasons=(), remarks=()))
    return node


def names(job, *inputs):
    return [node.GetName() for node in results_for(job, *map(slicer.util.getNode, inputs))]


def test_a_result_is_found_from_its_own_inputs_alone(make, scene):
    one, other = make.volume(VALUES), make.volume(VALUES)
    first, second, pair = result_of(ORGANS, one), result_of(ORGANS, one), result_of(REGISTRATION, one, other)
    assert results_for(ORGANS, one) == [first, second]
    prefer(first)
    assert results_for(ORGANS, one) == [second, first]
    assert results_for(REGISTRATION, one, other) == [pair]
    assert not results_for(ORGANS, other) + results_for(ATLAS, one) + results_for(REGISTRATION, other, one)
    scene.RemoveNode(other)
    assert not results_for(REGISTRATION, one, None) + results_for(ORGANS, None)


def test_remarks_are_kept_apart_from_doubts(make):
    node = result_of(ORGANS, make.volume(VALUES))
    Origin(ORGANS).record(node, SimpleNamespace(status="ok", reasons=(), remarks=("Noted.",)))
    assert verdict(node) == ("", "No check raised a doubt. Noted.")
    Origin(ORGANS).record(node, SimpleNamespace(status="review", reasons=("Odd.",), remarks=("Noted.",)))
    assert verdict(node) == ("Review this result. Odd.", "Noted.")
    node.RemoveAttribute("PriorSeg.Remarks")  # as in an older scene
    node.SetAttribute("PriorSeg.Reasons", "Odd. Noted.")
    assert verdict(node) == ("Review this result. Odd. Noted.", "")


def test_a_result_is_not_that_of_other_voxels_in_the_same_node(make):
    volume = make.volume(VALUES)
    result = result_of(ORGANS, volume)
    slicer.util.updateVolumeFromArray(volume, VALUES + 1)
    assert not results_for(ORGANS, volume)
    slicer.util.updateVolumeFromArray(volume, VALUES)
    assert results_for(ORGANS, volume) == [result]


def test_a_result_survives_saving_though_slicer_reverses_the_slices(make, reopen):
    result_of(ORGANS, make.volume(VALUES, make.matrix(scales=(1, 1, -1)), "mirrored"))
    reopen()
    assert len(names(ORGANS, "mirrored")) == 1


def test_results_are_found_in_a_scene_that_the_first_release_saved(scene):
    """Its own code made the file from synthetic images; the bulky nodes were then deleted. Never make it again."""
    assert scene.ReadFromMRB(str(Path(__file__).with_name("first_release.mrb")))
    assert (names(ORGANS, "day1"), names(ORGANS, "day2")) == (["day1 prostate"], [])
    assert (names(ATLAS, "day1"), names(ATLAS, "day2")) == ([], ["day2 atlas labels"])
    assert names(REGISTRATION, "day2", "day1") == ["day1 to day2", "day1 to day2_1"]
    for scan in ("earlier", "later"):
        assert names(BONE_SCAN, f"{scan} anterior", f"{scan} posterior") == [f"{scan} anterior regions"]
    assert BoneReview(slicer.util.getNode("later anterior regions")).findings.lesion_count == 4


@pytest.mark.parametrize(("slices", "unit", "element"), [(4, "ml", 0.024), (1, "mm²", 6)])
def test_sizes_follow_a_correction(make, slices, unit, element):
    volume = make.volume(VALUES[:slices], make.matrix(scales=(2, 3, 4)))
    node = make.segmentation(volume, {"organ": VALUES[:slices] < 20})
    assert (segment_sizes(node), size_unit(node)) == ([("organ", pytest.approx(20 * element))], unit)
    slicer.util.updateSegmentBinaryLabelmapFromArray((VALUES[:slices] < 7).astype(np.uint8), node, "organ", volume)
    assert segment_sizes(node) == [("organ", pytest.approx(7 * element))]


def test_labels_are_offered_only_with_their_own_volume(make, scene):
    one, _ = make.volume(VALUES, name="x"), make.volume(VALUES, name="y")
    own, _, unknown = (scene.AddNewNodeByClass("vtkMRMLSegmentationNode", n) for n in ("x.nii.gz", "y.nii.gz", "z"))
    assert cases.volume_of(own) is one
    assert cases.drawn_on(one, "vtkMRMLSegmentationNode") == [own, unknown]


@pytest.mark.parametrize(("size", "bent"), [(0.002, False), (4, True)])
def test_a_warp_far_below_a_voxel_is_no_bend(make, size, bent):
    volume = make.volume(VALUES)
    volume.SetAndObserveTransformNodeID(make.bend(size).GetID())
    assert (own_grid(volume) is None) == bent


def test_a_paired_organ_gets_its_side():
    assert "Kidney~SCT^7771000^Left~" in term_for("Kidney_L").entry
    assert "Vesicle~SCT^24028007^Right~" in term_for("right seminal vesicle").entry
    assert "Kidney~^^~" in term_for("kidneys").entry
