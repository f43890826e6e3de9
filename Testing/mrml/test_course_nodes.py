import weakref

import numpy as np
import pytest
import SimpleITK as sitk
import slicer

import priorseg
from priorseg.io.notes import FRAME_OF_REFERENCE
from priorseg.mrml import course_outputs, courses, visits
from priorseg.mrml.results import is_accepted
from priorseg.mrml.scene import SLICE, linked
from priorseg.mrml.segments import structures_from
from priorseg.mrml.stored_models import model_from
from priorseg.mrml.volumes import add_volume, image_from


def test_an_export_is_stepped_through_corrected_and_saved(scene, make, write_export, tmp_path):
    plan, remarks = visits.open_export(write_export(tmp_path / "export", [1, 2, 3], drawn=[1], step=2))
    node = courses.start(plan, linked(plan, "structures"))
    assert courses.course_of(plan, linked(plan, "structures")) is node and not remarks
    day = visits.day_volume(plan, visits.days_of(plan)[0])
    assert visits.days_of(plan)[0] is day and visits.days_of(plan)[1].id == "day2"

    result = courses.segment_day(day, node, dose=linked(plan, "dose"))
    assert courses.figures_of(result)["prostate"]["mean"] == pytest.approx(60, abs=0.5)
    scores = course_outputs.compare(result, linked(day, "structures"))
    assert scores.GetNumberOfRows() == 7 and float(scores.GetCellText(0, 2)) > 0.9

    corrected = make.mask(result, "PTV", day)
    corrected[np.nonzero(corrected)[0].max()] = False
    slicer.util.updateSegmentBinaryLabelmapFromArray(corrected.astype(np.uint8), result, "PTV", day)
    assert courses.figures_of(result)["PTV"]["status"] == "edited"
    outdated = weakref.ref(model_from(node, "course"))
    courses.accept(result)
    assert outdated() is None
    assert is_accepted(result) and courses.learned_days(node) == [day.GetName()]

    folder = course_outputs.save_course(node, tmp_path / "out").parent / day.GetName()
    written = priorseg.read_structures(folder / "structures.dcm", priorseg.read_image(tmp_path / "export/series 8"))
    assert np.array_equal(written.only([3]).merged(), corrected) and written.members[3].type == "PTV"
    assert ",2026-03-11," in (folder.parent / "course.csv").read_text("utf-8")
    assert priorseg.load_result(folder).volumes[4] == pytest.approx(corrected.sum() * 0.027)

    courses.forget(node, day.GetName())
    assert not is_accepted(result) and courses.learned_days(node) == []
    linked(plan, "structures").RemoveSegment("PTV")
    assert courses.course_of(plan, linked(plan, "structures")) is None


def test_a_dose_in_another_frame_is_refused_and_days_of_one_name_stay_apart(scene, make, write_export, tmp_path):
    plan, _ = visits.open_export(write_export(tmp_path / "export", [1, 2, 3], drawn=[1, 2], step=2))
    node = courses.start(plan, linked(plan, "structures"))
    first, second = (visits.day_volume(plan, day) for day in visits.days_of(plan))
    for day in (first, second, first):
        day.SetName("CBCT")
        courses.learn(node, day, linked(day, "structures"))
    assert courses.learned_days(node) == ["CBCT (2)", "CBCT"]

    foreign = image_from(linked(plan, "dose"))[0]
    foreign.SetMetaData(FRAME_OF_REFERENCE, "1.2.3.999")
    visits.add_dose(foreign, plan)
    with pytest.raises(priorseg.InputError, match="not calculated on the planning scan"):
        courses.segment_day(first, node, dose=linked(plan, "dose"))
    linked(plan, "dose").SetAndObserveTransformNodeID(make.linear(np.eye(4)).GetID())
    assert linked(courses.segment_day(first, node, dose=linked(plan, "dose")), "doseOnPlan")


def test_a_structure_set_is_opened_on_its_own_scan_wherever_that_was_moved(scene, make, write_export, tmp_path):
    plan, _ = visits.open_export(write_export(tmp_path / "export", [1, 2], drawn=[1], step=2))
    expected = make.mask(linked(plan, "structures"), "PTV", plan)
    shift = np.eye(4)
    shift[:3, 3] = 30
    plan.SetAndObserveTransformNodeID(make.linear(shift).GetID())
    opened = visits.open_structures(tmp_path / "export/RS9.dcm", plan)
    assert np.array_equal(structures_from(opened, image_from(plan)[1], "PTV").merged(), expected)
    with pytest.raises(priorseg.InputError, match="drawn on another series"):
        visits.open_structures(tmp_path / "export/RS8.dcm", plan)


def test_scans_from_before_an_export_are_not_its_days(scene, write_export, tmp_path):
    scan = sitk.Image([4, 4, 4], sitk.sitkInt16)
    add_volume("the last patient", scan)
    plan, _ = visits.open_export(write_export(tmp_path / "export", [1, 2], step=2))
    today = add_volume("today", scan)
    assert visits.days_of(plan)[1:] == [today]


def test_a_cone_beam_is_shown_in_a_window_about_its_own_soft_tissue(scene):
    values = np.full((20, 40, 40), -1000, np.int16)
    values[:, 8:32, 8:32] = np.linspace(-300, -100, 24)
    display = visits.add_contoured("shaded", sitk.GetImageFromArray(values), None).GetDisplayNode()
    assert display.GetWindow() == pytest.approx(400) and display.GetLevel() == pytest.approx(-200, abs=20)


def test_a_dose_from_the_dicom_module_is_in_gy_and_is_no_day(scene, write_export, tmp_path):
    plan, _ = visits.open_export(write_export(tmp_path / "export", [1, 2], step=2))
    in_gy = image_from(linked(plan, "dose"))[0]
    loaded = add_volume("Unnamed Series", in_gy * 1000)
    loaded.SetAttribute(SLICE, str(tmp_path / "export/RD.dcm"))
    tree = scene.GetSubjectHierarchyNode()
    tree.SetItemAttribute(tree.CreateItem(tree.GetSceneItemID(), loaded), "DICOM.Modality", "RTDOSE")
    assert loaded not in visits.days_of(plan)
    assert np.allclose(sitk.GetArrayFromImage(courses._dose_image(loaded)), sitk.GetArrayFromImage(in_gy))


@pytest.fixture
def by_hand(write_series, tmp_path):
    """by_hand(name, **tags): a small volume that was loaded from a DICOM series with these tags."""

    def load(name, **tags):
        scan = sitk.Image([4, 4, 4], sitk.sitkInt16)
        volume = add_volume(name, scan)
        volume.AddDefaultStorageNode(str(write_series(tmp_path / name, scan, **tags)[0]))
        return volume

    return load


def test_a_scan_with_another_patients_id_is_neither_segmented_nor_learned(scene, by_hand, write_export, tmp_path):
    plan, _ = visits.open_export(write_export(tmp_path / "export", [1, 2], step=2))
    node = courses.start(plan, linked(plan, "structures"))
    (tmp_path / "export").rename(tmp_path / "archived")
    stranger = by_hand("stranger", PatientID="OTHER")
    with pytest.raises(priorseg.InputError, match="'stranger' has another patient's ID"):
        courses.segment_day(stranger, node)
    with pytest.raises(priorseg.InputError, match="'stranger' has another patient's ID"):
        courses.learn(node, stranger, linked(plan, "structures"))
    for own in (by_hand("same", PatientID="secret-id"), by_hand("nameless", PatientID="")):
        with pytest.raises(priorseg.InputError, match="same value everywhere"):
            courses.segment_day(own, node)


def test_days_loaded_by_hand_follow_their_dates(scene, by_hand):
    plan, undated = by_hand("plan", SeriesDate="20260301"), add_volume("undated", sitk.Image([4, 4, 4], sitk.sitkInt16))
    third = by_hand("third", SeriesDate="20260302", AcquisitionDate="20260312")
    second = by_hand("second", AcquisitionDate="20260311", AcquisitionTime="1500")
    first = by_hand("first", AcquisitionDate="20260311", AcquisitionTime="0900")
    assert visits.days_of(plan) == [first, second, third, undated]
    assert (visits.date_of(first), visits.date_of(undated)) == ("2026-03-11", "")
