import os

import numpy as np
import PIL.Image
import pydicom
import pytest
import SimpleITK as sitk

from priorseg import InputError, read_bone_scan
from priorseg.bonescan.view_names import view_in_name

FRONT, BACK = np.random.default_rng(0).poisson(30, (2, 64, 16)).astype(np.uint16)
NM = {"Modality": "NM", "PixelSpacing": [2.4, 2.4]}


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return dataset


def detectors(*tags):
    return {"DetectorVector": [1, 2], "DetectorInformationSequence": [item(**each) for each in tags]}


def coded(**tags):
    return {"ViewCodeSequence": [item(**tags)]}


def is_right(scan):
    views = [sitk.GetArrayFromImage(image) for image in (scan.anterior, scan.posterior)]
    return scan.views_known and np.array_equal(views, [FRONT, BACK])


AXIAL = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
PER_DETECTOR = {
    "angles": [{"StartAngle": 180, "ImageOrientationPatient": None}, {"StartAngle": 0}],
    "orientations": [{"ImageOrientationPatient": [x, 0, 0.004, 0, 0, -1]} for x in (1, -1)],
    "free text": [coded(CodeMeaning=" RT ANT  LT"), coded(CodeMeaning="LT  POST ")],
    "short codes": [coded(CodeValue="AN") | AXIAL, coded(CodeValue="PO") | AXIAL],
    "standard codes": [coded(CodeMeaning="antero-posterior"), coded(CodeMeaning="postero-anterior")],
    "emission codes": [coded(CodeValue="G-5215"), coded(CodeValue="399001007")],
    "one named": [{}, {"ViewPosition": "POSTERIOR"}],
    "one orientation for both": [{"StartAngle": a, "ImageOrientationPatient": [1, 0, 0, 0, 0, -1]} for a in (180, 360)],
}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("form", PER_DETECTOR)
def test_views_come_from_the_tags_in_either_order(tmp_path, write_dicom, form, order):
    tags = detectors(*PER_DETECTOR[form][::order])
    scan = read_bone_scan(write_dicom(tmp_path / "scan", np.array([FRONT, BACK][::order]), **NM, **tags))
    assert is_right(scan)
    assert scan.counts and scan.pixel_size == pytest.approx(2.4)
    assert not scan.anterior.GetMetaDataKeys()


def test_a_converters_file_has_named_views_and_no_pixel_size(tmp_path, write_dicom):
    tags = {"ViewPosition": ["POST", "ANT"], "PixelSpacing": [1, 1], "SpacingBetweenSlices": 0, **AXIAL}
    scan = read_bone_scan(write_dicom(tmp_path / "a.dcm", np.array([BACK, FRONT]), **tags))
    assert is_right(scan) and scan.pixel_size is None


def test_the_first_energy_window_is_taken(tmp_path, write_dicom):
    tags = detectors(*PER_DETECTOR["angles"]) | {"DetectorVector": [2, 1, 2, 1], "EnergyWindowVector": [1, 1, 2, 2]}
    assert is_right(read_bone_scan(write_dicom(tmp_path / "a", np.array([BACK, FRONT, BACK // 2, FRONT // 2]), **tags)))


@pytest.mark.parametrize(
    "windows",
    [
        [{"EnergyWindowName": "Tc99m_SC"}, {"EnergyWindowName": "Tc99m_EM"}],
        [
            {"EnergyWindowRangeSequence": [item(EnergyWindowLowerLimit=low, EnergyWindowUpperLimit=low + 21)]}
            for low in (108, 129)
        ],
    ],
)
def test_a_scatter_window_is_passed_over(tmp_path, write_dicom, windows):
    tags = detectors(*PER_DETECTOR["angles"]) | {"DetectorVector": [1, 2, 1, 2], "EnergyWindowVector": [1, 1, 2, 2]}
    tags["EnergyWindowInformationSequence"] = [item(**window) for window in windows]
    assert is_right(read_bone_scan(write_dicom(tmp_path / "a", np.array([FRONT // 2, BACK // 2, FRONT, BACK]), **tags)))


def test_stored_values_are_rescaled(tmp_path, write_dicom):
    tags = detectors(*PER_DETECTOR["angles"]) | {"RescaleSlope": 0.25, "RescaleIntercept": -10}
    assert is_right(read_bone_scan(write_dicom(tmp_path / "a", 4 * (np.array([FRONT, BACK]) + 10), **tags)))


def test_a_palette_gives_colours_and_not_its_indices(tmp_path, write_dicom):
    greys = np.random.default_rng(0).permutation(256).astype("<u2")
    dataset = pydicom.dcmread(write_dicom(tmp_path / "a", greys.argsort()[FRONT].astype(np.uint8)))
    dataset.PhotometricInterpretation = "PALETTE COLOR"
    for colour in ("Red", "Green", "Blue"):
        dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dataset.add_new(f"{colour}PaletteColorLookupTableData", "OW", (256 * greys).tobytes())
    dataset.save_as(tmp_path / "a")
    scan = read_bone_scan(tmp_path / "a")
    assert np.array_equal(sitk.GetArrayFromImage(scan.anterior).mean(-1), 256 * FRONT)
    assert not scan.counts


def test_an_oblique_view_is_refused(tmp_path, write_dicom):
    with pytest.raises(InputError, match="oblique"):
        read_bone_scan(write_dicom(tmp_path / "a", FRONT, **coded(CodeMeaning="Left anterior oblique")))


def test_views_side_by_side_are_cut_apart(patient):
    scan = read_bone_scan(sitk.GetImageFromArray(255 - np.hstack(patient.views)))
    assert not scan.views_known
    assert scan.anterior.GetWidth() == pytest.approx(256, abs=20)
    assert scan.anterior.GetWidth() + scan.posterior.GetWidth() == 512
    assert len(read_bone_scan(sitk.GetImageFromArray(np.pad(patient.views[0], [(0, 0), (300, 50)]))).views) == 1
    with pytest.raises(InputError, match="holds 4 views"):
        read_bone_scan(sitk.GetImageFromArray(np.hstack([*patient.views, *2 * patient.views])))


def test_unnamed_views_are_not_guessed(tmp_path, write_dicom):
    path = write_dicom(tmp_path / "a.dcm", np.array([BACK, FRONT]), **NM, SeriesDescription="WB ANT/POST")
    assert not read_bone_scan(path).views_known
    assert is_right(read_bone_scan(path, views="post,ant"))
    with pytest.raises(InputError, match="name each"):
        read_bone_scan(path, views="anterior")


def test_contradicting_tags_need_the_users_word(tmp_path, write_dicom):
    tags = [a | b for a, b in zip(PER_DETECTOR["free text"], PER_DETECTOR["orientations"][::-1], strict=True)]
    path = write_dicom(tmp_path / "a.dcm", np.array([FRONT, BACK]), **detectors(*tags))
    with pytest.raises(InputError, match=r"a\.dcm.*contradict"):
        read_bone_scan(path)
    assert is_right(read_bone_scan(path, views=["anterior", "posterior"]))


def test_two_files_or_their_folder_among_other_images(tmp_path, write_dicom):
    back = write_dicom(tmp_path / "1", BACK, **NM, ImageID="POSTERIOR_E")
    front = write_dicom(tmp_path / "series/2", FRONT, **NM, PatientOrientation=["L", "F"])
    write_dicom(tmp_path / "spot", FRONT[:16], **NM)
    write_dicom(tmp_path / "capture", FRONT.astype(np.uint8), Modality="OT")
    assert is_right(read_bone_scan(tmp_path))
    assert is_right(read_bone_scan(back, front))
    alone = read_bone_scan(back)
    assert alone.anterior is None and alone.views_known
    with pytest.raises(InputError, match="two patients"):
        read_bone_scan(front, write_dicom(tmp_path / "3", BACK, PatientID="another"))


@pytest.mark.parametrize("other", [{"PatientID": "another"}, {"StudyDate": "20250101"}, {"StudyInstanceUID": "1.2.4"}])
@pytest.mark.parametrize("kind", [np.uint16, np.uint8])
def test_an_export_of_several_studies_names_the_way_on(tmp_path, write_dicom, other, kind):
    write_dicom(tmp_path / "a/1", np.stack([FRONT, BACK]), **NM)
    write_dicom(tmp_path / "b/1", np.stack([BACK, FRONT]).astype(kind), **NM, **other)
    with pytest.raises(InputError, match=r"2 studies.*--cases"):
        read_bone_scan(tmp_path)
    assert is_right(read_bone_scan(tmp_path / "a", views="anterior,posterior"))


def test_compressed_pixels(tmp_path, write_dicom):
    dataset = pydicom.dcmread(
        write_dicom(tmp_path / "a", np.array([FRONT, BACK]), **detectors(*PER_DETECTOR["angles"]))
    )
    dataset.SpacingBetweenSlices = -1
    dataset.compress(pydicom.uid.RLELossless)
    dataset.save_as(tmp_path / "a")
    assert is_right(read_bone_scan(tmp_path / "a", views="anterior,posterior"))


@pytest.mark.parametrize("codec", ["JPEG", "JPEG2000"])
def test_lossless_jpeg_pixels(tmp_path, codec):
    writer = sitk.ImageFileWriter()
    writer.SetFileName(tmp_path / "a.dcm")
    writer.UseCompressionOn()
    writer.SetCompressor(codec)
    writer.Execute(sitk.GetImageFromArray(FRONT))
    assert pydicom.dcmread(tmp_path / "a.dcm").file_meta.TransferSyntaxUID.is_compressed
    assert np.array_equal(sitk.GetArrayFromImage(read_bone_scan(tmp_path / "a.dcm").anterior), FRONT)


def test_pictures_are_grey_levels_without_a_pixel_size(tmp_path):
    for name, values in (("7_ant.png", FRONT), ("7_a_Post.png", BACK)):
        PIL.Image.fromarray(values.astype(np.uint8)).save(tmp_path / name, dpi=(10, 10))
    scan = read_bone_scan(tmp_path)
    assert is_right(scan) and not scan.counts and scan.pixel_size is None
    assert read_bone_scan(tmp_path / "7_ant.png", tmp_path / "7_a_Post.png", pixel_size=2.0).pixel_size == 2
    assert read_bone_scan(None, tmp_path / "7_ant.png").anterior is None


def test_images_in_memory_and_windowed_values():
    assert is_right(read_bone_scan(sitk.GetImageFromArray(np.array([FRONT, BACK])), views="anterior,posterior"))
    assert read_bone_scan(sitk.GetImageFromArray(FRONT[None])).counts
    assert not read_bone_scan(sitk.GetImageFromArray(np.minimum(FRONT * 120, 4095))).counts


@pytest.mark.parametrize(
    ("pixels", "tags", "cause"),
    [
        (np.array([FRONT] * 60), {}, "60 frames"),
        (FRONT, {"Modality": "CT"}, "not a bone scan"),
        (0 * FRONT, {}, "same value everywhere"),
        (np.array([FRONT, FRONT]), {}, "same picture twice"),
        (FRONT, {"Rows": 60000, "Columns": 60000}, "limit"),
    ],
)
def test_what_is_no_scan_is_refused(tmp_path, write_dicom, pixels, tags, cause):
    with pytest.raises(InputError, match=rf"a\.dcm.*{cause}"):
        read_bone_scan(write_dicom(tmp_path / "a.dcm", pixels, **tags))


def test_a_file_cut_anywhere_is_refused(tmp_path, write_dicom):
    path = write_dicom(tmp_path / "a.dcm", np.array([FRONT, BACK]), **NM, **detectors(*PER_DETECTOR["free text"]))
    for size in [*range(path.stat().st_size - 1, 800, -500), *range(800, -1, -13)]:
        os.truncate(path, size)
        with pytest.raises(InputError, match=r"a\.dcm"):
            read_bone_scan(path)


@pytest.mark.parametrize(
    "text", ["bone scan post void", "Plantar", "WB ANT POST", "Antonio", "post-therapy", "ant obl"]
)
def test_words_that_only_resemble_a_view(text):
    assert view_in_name(text) is None


def test_a_real_single_view(shared):
    scan = read_bone_scan(shared / "data/bone/dicom/wg04_nm1.dcm")
    assert sitk.GetArrayFromImage(scan.anterior).sum() == 3_596_452
    assert (scan.posterior, scan.counts, scan.views_known) == (None, True, False)
    assert scan.pixel_size == pytest.approx(2.26)
