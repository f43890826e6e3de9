import gzip
import os
import shutil
import struct
import sys

import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk

from priorseg import InputError
from priorseg.core.grid import Grid
from priorseg.io.images import read_image, read_transform, read_volume, source_files
from priorseg.io.notes import reading_verdict
from priorseg.io.writing import write_image, write_transform


def volume():
    image = sitk.GetImageFromArray(np.random.default_rng(0).integers(-900, 900, (9, 30, 40)).astype(np.int16))
    image.SetSpacing((0.8, 1.1, 2.5))
    image.SetOrigin((-20, 30, 100))
    image.SetDirection(sitk.VersorTransform((0.6, 0, 0.8), 0.3).GetMatrix())
    return image


def same(first, second):
    return Grid.of(first).matches(Grid.of(second)) and np.array_equal(*map(sitk.GetArrayFromImage, (first, second)))


@pytest.mark.parametrize("ending", ["nrrd", "nii", "nii.gz", "mha", "vtk", "gipl", "png", "jpg", "bmp", "tif", "dcm"])
def test_a_whole_file_is_read_and_a_cut_one_refused(tmp_path, monkeypatch, ending):
    path, image = tmp_path / f"é x.{ending}", volume()
    if ending in ("png", "jpg", "bmp", "tif", "dcm"):
        image = sitk.GetImageFromArray(np.random.default_rng(0).integers(0, 255, (60, 70)).astype(np.uint8))
        image.SetSpacing((0.5, 0.25))
    monkeypatch.chdir(tmp_path)
    sitk.WriteImage(image, plain := f"a.{ending}")  # on Windows, ITK itself takes no TIFF of the other name
    assert same(read_image(shutil.copy(plain, path)), sitk.ReadImage(plain))
    os.truncate(path, path.stat().st_size * 3 // 4)
    with pytest.raises(InputError, match=r"é x.*cut short"):
        read_image(path)


def test_a_cut_compressed_dicom_is_refused(tmp_path):
    image = sitk.GetImageFromArray(np.random.default_rng(0).integers(0, 999, (90, 90)).astype(np.uint16))
    sitk.WriteImage(image, path := tmp_path / "a.dcm", useCompression=True)
    assert same(read_image(path), sitk.ReadImage(path))
    os.truncate(path, path.stat().st_size - 300)
    with pytest.raises(InputError, match="cut short"):
        read_image(path)


def test_a_cut_nifti_that_was_zipped_afterwards_is_refused(tmp_path):
    sitk.WriteImage(volume(), tmp_path / "a.nii")
    (tmp_path / "b.nii.gz").write_bytes(gzip.compress((tmp_path / "a.nii").read_bytes()[:-100]))
    with pytest.raises(InputError, match="cut short"):
        read_image(tmp_path / "b.nii.gz")


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    path = tmp_path / "huge.nrrd"
    path.write_text("NRRD0004\ntype: short\ndimension: 3\nsizes: 9000 9000 9000\nendian: little\nencoding: raw\n\n")
    with pytest.raises(InputError, match="limit"):
        read_image(path)


def test_a_volume_is_not_a_picture_or_a_time_series(tmp_path):
    sitk.WriteImage(volume()[:, :, 0], tmp_path / "flat.nrrd")
    sitk.WriteImage(sitk.JoinSeries([volume()] * 2), tmp_path / "two.nii")
    sitk.WriteImage(sitk.JoinSeries([volume()]), tmp_path / "one.nrrd")
    sitk.WriteImage(sitk.Cast(sitk.Cast(volume(), sitk.sitkFloat32), sitk.sitkComplexFloat32), tmp_path / "k.nii")
    assert same(read_volume(tmp_path / "one.nrrd"), volume())
    for name, cause in (("flat.nrrd", "3D"), ("two.nii", "2 volumes"), ("k.nii", "complex"), ("no.nii", "not exist")):
        with pytest.raises(InputError, match=cause):
            read_volume(tmp_path / name)


def test_the_values_of_a_detached_header_count_as_its_source(tmp_path):
    sitk.WriteImage(volume(), tmp_path / "a.mhd")
    assert [file.name for file in source_files(tmp_path / "a.mhd")] == ["a.mhd", "a.raw"]


def test_grey_with_transparency_is_read(tmp_path):
    values = np.random.default_rng(0).integers(0, 255, (20, 30), np.uint8)
    PIL.Image.fromarray(values).convert("LA").save(tmp_path / "a.png")
    assert np.array_equal(sitk.GetArrayFromImage(read_image(tmp_path / "a.png")), values)


@pytest.mark.parametrize("degrees", [0.05, 15])
@pytest.mark.parametrize("qform", [0, 1])
def test_a_skew_nifti_keeps_each_voxel_where_its_matrix_says(tmp_path, degrees, qform):
    values = np.zeros((12, 30, 40), np.int16)
    values[10, 7, 21] = 9
    sitk.WriteImage(sitk.GetImageFromArray(values), path := tmp_path / "a.nii")
    sform = np.array([[-1, 0, 0, 5], [0, -1, 3 * np.tan(np.radians(degrees)), 6], [0, 0, 3, 7]])
    content = bytearray(path.read_bytes())
    struct.pack_into("<f", content, 88, 3)
    struct.pack_into("<hh", content, 252, qform, 1)
    struct.pack_into("<12f", content, 280, *sform.ravel())
    path.write_bytes(content)
    image = read_image(path)
    (found,) = Grid.of(image).to_world(np.argwhere(sitk.GetArrayFromImage(image)))
    assert found == pytest.approx(sform @ [21, 7, 10, 1] * [-1, -1, 1], abs=0.5)
    assert len(reading_verdict(image).remarks) == (degrees > 1)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.nii", struct.pack("<i8s", 540, b"n+2\0\r\n\x1a\n").ljust(600, b"\0"), "NIfTI-2"),
        ("a.nrrd", b"Dear colleague", "not an image"),
        ("a.mhd", b"NDims = 2\nDimSize = 4 4\nElementType = MET_UCHAR\nElementDataFile = a.raw\n", "file of values"),
    ],
    ids=["nifti-2", "text", "detached"],
)
def test_a_whole_file_is_never_called_cut_short(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause) as refusal:
        read_image(tmp_path / name)
    assert "cut short" not in str(refusal.value)


@pytest.mark.parametrize(
    "name", ["Müller 山田", *[os.fsdecode(b"Pr\xfcfung") for _ in range(sys.platform == "linux")]], ids=ascii
)
def test_any_path_can_be_written_and_read(tmp_path, name):
    write_image(volume(), path := tmp_path / name / f"{name}.nrrd")
    write_transform(sitk.TranslationTransform(3, (1, 2, 3)), path.with_suffix(".h5"))
    assert same(read_image(path), volume())
    assert read_transform(path.with_suffix(".h5")).GetParameters() == (1, 2, 3)
    assert len(list(path.parent.iterdir())) == 2


def test_an_image_of_displacements_is_a_transform(tmp_path):
    field = sitk.GetImageFromArray(np.ones((5, 6, 7, 3), np.float32) * np.float32([1, -2, 3]))
    write_image(field, tmp_path / "1Warp.nii.gz")
    assert read_transform(tmp_path / "1Warp.nii.gz").TransformPoint((2, 2, 2)) == pytest.approx((3, 0, 5))


def test_a_thin_plate_transform_takes_its_landmarks_to_their_targets(tmp_path):
    source = 20.0 * np.indices((2, 2, 2)).reshape(3, -1).T
    target = source + np.random.default_rng(0).normal(0, 1.5, source.shape)
    numbers = [" ".join(map(str, points.ravel())) for points in (source, target)]
    for kind, start, end in (("", source, target), ("Inverse", target, source)):
        lines = [f"Transform: {kind}ThinPlateSplineKernelTransform_double_3_3", "Parameters: {}", "FixedParameters: {}"]
        (tmp_path / "a.tfm").write_text("\n".join(["#Insight Transform File V1.0", *lines]).format(*numbers))
        found = read_transform(tmp_path / "a.tfm", Grid.upright((30, 30, 30), 1.0, -5.0))
        assert np.abs([found.TransformPoint(point) for point in start.tolist()] - end).max() < 0.2


@pytest.mark.parametrize(
    ("kind", "cause"),
    [("InverseBSplineDeformable", "convert it to a grid"), ("InverseBSpline", "not an ITK"), ("", "convert it")],
)
def test_a_transform_that_cannot_be_read_is_refused(tmp_path, kind, cause):
    (tmp_path / "a.tfm").write_text(f"#Insight Transform File V1.0\nTransform: {kind}Transform_double_3_3\n")
    with pytest.raises(InputError, match=cause):
        read_transform(tmp_path / "a.tfm", Grid.of(volume()))
