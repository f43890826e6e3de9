import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from pydicom import Dataset

from priorseg.bonescan.phantom import synthetic_bone_scan
from priorseg.core.errors import InputError
from priorseg.core.measures import dice
from priorseg.findings.segmentation import segment_bone_scan
from priorseg.mrml import skeletons
from priorseg.mrml.bone_review import BoneReview, compare
from priorseg.mrml.bone_scans import add_bone_scan, posteriors_for, scan_from, scans_in_scene
from priorseg.mrml.modes import show_mode
from priorseg.mrml.samples import add_synthetic_bone_scan
from priorseg.mrml.scene import links


@pytest.fixture(scope="module")
def plain():
    return segment_bone_scan(synthetic_bone_scan(3))


@pytest.fixture
def frames(plain):
    return np.stack([sitk.GetArrayFromImage(view) for view in plain.scan.views.values()])


def segment(volume, posterior=None):
    return skeletons.segment(volume, posterior, None, "sdm+elastic", None, None)


def region(result, view, name):
    label = next(one.label for one in result.regions if one.name == name)
    return sitk.GetArrayFromImage(result.views[view].regions) == label


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_two_frames_get_their_own_views_regions_in_either_order(make, plain, frames, order):
    volume = make.volume(frames[list(order)], make.matrix((10, 20, 30), (2.3, 2.3, 1)))
    found = make.mask(segment(volume), "left humerus", volume)
    for frame, view in zip(order, plain.views, strict=True):
        assert dice(found[frame], region(plain, view, "left humerus")) > 0.97


def test_opened_views_stand_as_the_patient_does(make, plain):
    nodes = add_bone_scan(plain.scan, "scan")
    outputs = links(segment(*nodes))
    for view, node in zip(plain.views, nodes, strict=True):
        hand, skull = (
            make.world(node, np.argwhere(make.mask(outputs[f"{view}Regions"], name, node)).mean(0)[::-1])
            for name in ("left hand", "skull")
        )
        assert hand[0] < skull[0] - 100  # RAS: x falls to the patient's left
        assert hand[2] < skull[2] - 500


def test_each_transform_carries_the_atlas_onto_its_view(make, plain):
    nodes = add_bone_scan(plain.scan, "scan")
    outputs = links(segment(*nodes))
    for view in plain.views:
        atlas = outputs[f"{view}Atlas"]
        atlas.SetAndObserveTransformNodeID(outputs[f"{view}Transform"].GetID())
        warped = slicer.util.arrayFromVolume(outputs[f"{view}Warped"])
        assert np.corrcoef(make.shown(atlas, outputs[f"{view}Warped"]).ravel(), warped.ravel())[0, 1] > 0.995


def test_a_review_survives_saving_and_follows_corrections(make, reopen):
    review = BoneReview(segment(*add_synthetic_bone_scan()))
    assert review.findings.lesion_count == 3
    review.reject(review.findings.lesions[0].number)
    total = review.findings.index.total
    reopen()
    review = BoneReview(slicer.util.getNode("Synthetic scan anterior regions"))
    assert (review.findings.lesion_count, review.findings.index.total) == (2, pytest.approx(total))

    view, spot = review.views["anterior"], next(s for s in review.findings.lesions if s.view == "anterior")
    drawn = make.mask(view.spots, "hot spots", view.frame.node)
    assert drawn[0, spot.y, spot.x]
    drawn[0, spot.y - 20 : spot.y + 20, spot.x - 10 : spot.x + 10] = False
    y, x = np.argwhere(make.mask(view.regions, "skull", view.frame.node)[0]).mean(0).astype(int)
    drawn[0, y : y + 6, x : x + 5] = True
    slicer.util.updateSegmentBinaryLabelmapFromArray(drawn.astype(np.uint8), view.spots, "hot spots", view.frame.node)
    view.regions.RemoveSegment("left foot")
    review.update()
    assert [one.view for one in review.findings.lesions if one.lesion == spot.lesion] == ["posterior"]
    assert len(review.findings.spot_at("anterior", x, y).pixels) == 30
    table = links(review.result)["regionTable"].GetTable()
    names, areas = table.GetColumnByName("name"), table.GetColumnByName("anterior area")
    assert areas.GetValue(names.LookupValue("left foot")) == 0 < areas.GetValue(names.LookupValue("right foot"))


def test_follow_up_finds_the_new_lesions():
    earlier, later = segment(*add_bone_scan(synthetic_bone_scan(0), "earlier")), segment(*add_synthetic_bone_scan(0))
    table = compare(earlier, later)
    assert [table.GetCellText(row, 0) for row in range(table.GetNumberOfRows())] == ["new"] * 3
    front, back = (links(table)[f"{view}Difference"].GetDisplayNode() for view in ("anterior", "posterior"))
    assert front.GetWindow() == back.GetWindow()


def test_a_changed_scan_is_not_reviewed_as_if_it_were_the_same(plain):
    nodes = add_bone_scan(plain.scan, "scan")
    result = segment(*nodes)
    slicer.util.arrayFromVolume(nodes[1])[:] //= 2
    with pytest.raises(InputError, match="posterior view of this result was changed"):
        BoneReview(result)


def test_views_are_paired_by_name_and_never_across_patients(make, frames):
    names = ("14_ant", "14_post", "15_ant", "16_post")
    nodes = [make.volume(frames[n % 2][None], name=name) for n, name in enumerate(names)]
    assert scans_in_scene() == {nodes[0]: nodes[1], nodes[2]: None, nodes[3]: None}
    assert posteriors_for(nodes[2]) == [nodes[3]]
    assert list(scan_from(nodes[1])[0].views) == ["posterior"]


def test_dicom_tags_name_the_frames_of_a_volume_that_slicer_loaded(write_dicom, tmp_path, frames):
    detectors = [Dataset(), Dataset()]
    detectors[0].StartAngle, detectors[1].StartAngle = 0, 180
    tags = {"DetectorInformationSequence": detectors, "DetectorVector": [1, 2], "PixelSpacing": [2.3, 2.3]}
    write_dicom(tmp_path / "scan.dcm", frames[::-1], Modality="NM", **tags)
    node = slicer.modules.volumes.logic().AddArchetypeVolume(str(tmp_path / "scan.dcm"), "scan", 4)
    scan, held = scan_from(node)
    assert (scan.views_known, scan.pixel_size) == (True, pytest.approx(2.3))
    assert np.array_equal(held["anterior"].pixels(), frames[0])


def test_a_stack_of_slices_is_refused(make):
    with pytest.raises(InputError, match="has 5 slices"):
        segment(make.volume(np.ones((5, 20, 20), np.int16)))


def test_the_mode_picture_is_updated_in_place(scene):
    picture = show_mode(None, 1, 0)
    mean, count = slicer.util.arrayFromVolume(picture).copy(), scene.GetNumberOfNodes()
    assert show_mode(None, 1, 3, picture) is picture
    assert scene.GetNumberOfNodes() == count
    assert not np.allclose(slicer.util.arrayFromVolume(picture), mean)
