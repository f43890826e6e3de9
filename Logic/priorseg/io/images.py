"""Reading image files. Sizes are checked from headers, and a file that is cut short is never taken for whole."""

import gzip
import io
import math
import struct
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import SimpleITK as sitk
from PIL import UnidentifiedImageError

from priorseg.core.errors import InputError
from priorseg.core.grid import Grid
from priorseg.core.result import Verdict
from priorseg.core.transforms import sampled_transform
from priorseg.core.types import FilePath
from priorseg.io import nifti
from priorseg.io.files import (
    MAX_VALUES,
    check_size,
    cut_short,
    damage_reported,
    existing,
    files_in,
    is_dicom,
    is_picture,
    read_start,
)
from priorseg.io.itk_paths import itk_name
from priorseg.io.notes import note_verdict

_SPLIT_ENDINGS = (".mhd", ".nhdr", ".hdr", ".img")  # formats whose header and values are separate files
_FIELD_ENDINGS = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd")
_TIFF_STARTS = {b"II*\0": "<", b"MM\0*": ">"}
_RESOLUTION = 282  # a TIFF's tag


def read_image(path: FilePath) -> sitk.Image:
    """Read a 2D or 3D image: a file in any format that ITK knows, or a folder that holds one DICOM series.

    >>> priorseg.read_image("demo/pelvis-input/day1.nrrd").GetSize()
    (136, 112, 48)
    """
    return _dicom("series").find_series(path).read() if existing(path).is_dir() else read_image_file(path)


def read_volume(path: FilePath) -> sitk.Image:
    """Like `read_image`, for a job that needs 3D: one slice of a DICOM series stands for the whole series."""
    if is_series(path):
        return _dicom("series").find_series(path).read()
    image = read_image_file(path)
    if image.GetDimension() != 3 or min(image.GetSize()) < 2:
        raise InputError(f"{path} is a single picture, and this job needs a 3D image; give the whole volume.")
    return image


def read_pair(first: FilePath, second: FilePath) -> tuple[sitk.Image, sitk.Image]:
    """Two images of one kind. A slice stands for its series, unless both are slices of one, or either is flat."""
    images = read_image(first), read_image(second)
    is_slice = [is_series(path) and image.GetDepth() == 1 for path, image in zip((first, second), images, strict=True)]
    if not any(is_slice) or any(i.GetDepth() < 2 and not one for i, one in zip(images, is_slice, strict=True)):
        return images
    module = _dicom("series")
    with suppress(module.NoSeries):
        if not all(is_slice) or module.find_series(first).files != module.find_series(second).files:
            return read_volume(first), read_volume(second)
    return images


def read_image_file(path: FilePath, limit: int = MAX_VALUES) -> sitk.Image:
    """Read one file of at most `limit` values."""
    file = existing(path)
    with damage_reported(f"{path} is not an image in a format that can be read; export it as NRRD or NIfTI."):
        if is_dicom(file):
            image = _read_dicom(file, limit)
        elif is_picture(file):
            image = _read_picture(file, limit)
        elif nifti.is_nifti(file):
            image = nifti.read_nifti(file, lambda: _read_with_itk(file, limit))
        else:
            image = _read_with_itk(file, limit)
    if "complex" in image.GetPixelIDTypeAsString():
        raise InputError(f"{path} holds complex values; save their magnitude.")
    if image.GetDimension() > 3:
        if math.prod(image.GetSize()[3:]) > 1:
            raise InputError(f"{path} holds {math.prod(image.GetSize()[3:])} volumes; save the one to use by itself.")
        image = image[(..., *[0] * (image.GetDimension() - 3))]
    return image


def is_series(path: FilePath) -> bool:
    """Whether `path` is a folder, or a DICOM file that holds one or more slices of a CT, MR, PET or dose."""
    if not is_dicom(path):
        return Path(path).is_dir()
    return _dicom("slices").is_placed(_dicom("dicom").read_dataset(path, pixels=False))


def source_files(path: FilePath) -> list[Path]:
    """Every file whose content can change what is read from `path`."""
    file = existing(path)
    if file.is_dir():
        return files_in(file)
    if is_series(file):
        with suppress(_dicom("series").NoSeries):
            return list(_dicom("series").find_series(file).files)
    if file.suffix.lower() in _SPLIT_ENDINGS:
        return sorted(other for other in file.parent.iterdir() if other.name.startswith(f"{file.stem}."))
    return [file]


def _dicom(module: str) -> Any:
    """pydicom takes a fifth of a second to import, which other formats are spared."""
    return import_module(f"priorseg.io.{module}")


def _read_dicom(file: Path, limit: int) -> sitk.Image:
    header = _dicom("dicom").read_dataset(file, pixels=True)
    with _dicom("dicom").parsing(file):
        if "Rows" not in header or header.get("Modality") == "SEG":
            raise InputError(f"{file} is DICOM {header.get('Modality') or 'data'}, not a scan; give the scan itself.")
        frames = _dicom("slices").frame_count(header)
        if (frames > 1 or "DoseGridScaling" in header) and is_series(file):  # ITK would not scale a dose
            return _dicom("series").find_series(file).read()
        if frames > 2 and not header.get("SpacingBetweenSlices"):  # ITK would take 1 mm; two may be planar views
            raise InputError(f"{file} does not say where its frames lie; export it as a series of slices.")
    return _read_with_itk(file, limit, "GDCMImageIO")


def _read_picture(file: Path, limit: int) -> sitk.Image:
    """ITK and pillow each know kinds that the other does not, and pillow alone notices a missing end."""
    start = read_start(file, 8)
    order = _TIFF_STARTS.get(start[:4])
    if order and struct.unpack(f"{order}4xI", start.ljust(8, b"\xff"))[0] >= file.stat().st_size:  # its directory
        raise cut_short(file)
    with suppress(UnidentifiedImageError), PIL.Image.open(file) as picture:
        check_size(math.prod(picture.size), file, limit)
        try:
            picture.seek(getattr(picture, "n_frames", 1) - 1)
            picture.draft(None, (1, 1))  # JPEG alone: every byte is parsed, but little is computed
            picture.load()
        except (OSError, EOFError) as error:
            raise InputError(f"{file} is cut short, or its pixels are damaged; copy or export it again.") from error
    try:
        image = _read_with_itk(file, limit)
    except (RuntimeError, InputError):
        image = _read_with_pillow(file, limit)
    if image.GetDimension() == 3:
        note_verdict(image, Verdict(remarks=("A stack of pictures has no slice distance; 1 mm was assumed.",)))
    return image


def _read_with_pillow(file: Path, limit: int) -> sitk.Image:
    with PIL.Image.open(file) as picture:
        count = getattr(picture, "n_frames", 1)
        check_size(count * math.prod(picture.size) * len(picture.getbands()), file, limit)
        plain = picture.mode.startswith(("I", "F"))
        mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
        dpi = picture.info.get("dpi") if _RESOLUTION in getattr(picture, "tag_v2", ()) else None
        pages = []
        for page in range(count):
            picture.seek(page)
            pages.append(np.array(picture if plain else picture.convert(mode)))
    values = np.stack(pages) if count > 1 else pages[0]
    image = sitk.GetImageFromArray(values.astype(values.dtype.newbyteorder("=")), isVector=pages[0].ndim == 3)
    if dpi:  # as ITK would, which on Windows opens no TIFF whose path has accents
        image.SetSpacing([25.4 / float(dots) for dots in dpi] + [1.0] * (count > 1))
    return image


def _read_with_itk(file: Path, limit: int, image_io: str = "") -> sitk.Image:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(image_io)
    with itk_name(file) as name:
        reader.SetFileName(name)
        reader.ReadImageInformation()
        check_size(math.prod(reader.GetSize()) * reader.GetNumberOfComponents(), file, limit)
        _check_complete(file, reader)
        if file.suffix.lower() in _SPLIT_ENDINGS:
            cause = "needs its file of values, which is missing or incomplete; keep the two together"
        elif image_io or is_picture(file):
            cause = "has pixels that cannot be unpacked; export it uncompressed"
        else:
            cause = "is cut short, or its values are damaged; copy or export it again"
        with damage_reported(f"{file} {cause}."):
            return reader.Execute()


def _check_complete(path: Path, reader: sitk.ImageFileReader) -> None:
    """For the formats in which ITK fills a missing end with anything, and says nothing."""
    name = path.name.lower()
    if name.endswith((".nii", ".nii.gz", ".hdr", ".img")):
        start = int(float(reader.GetMetaData("vox_offset")))
        data = path.with_suffix(".img") if name.endswith(".hdr") and path.with_suffix(".img").exists() else path
        if data.suffix != ".hdr":
            _check_length(data, start + math.prod(reader.GetSize()) * int(reader.GetMetaData("bitpix")) // 8)
    elif name.endswith((".gipl", ".gipl.gz", ".vtk")) and b"\nASCII" not in read_start(path, 512):
        width = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
        _check_length(path, math.prod(reader.GetSize()) * reader.GetNumberOfComponents() * width)


def _check_length(path: Path, needed: int) -> None:
    length = path.stat().st_size
    if path.suffix.lower() == ".gz":
        with path.open("rb") as file:
            file.seek(-4, io.SEEK_END)
            if int.from_bytes(file.read(), "little") == needed % 2**32:  # gzip ends with the unpacked length
                return
        try:
            with gzip.open(path) as unpacked:
                length = unpacked.seek(0, io.SEEK_END)
        except EOFError:
            length = 0
    if length < needed:
        raise cut_short(path)


def read_transform(path: FilePath, over: Grid | None = None) -> sitk.Transform:
    """An ITK transform (.h5, .tfm, .txt, .mat), or an image of displacements in LPS mm, such as ANTs writes.

    Slicer's inverted and thin-plate transforms are read too, if `over` says on which grid they are to hold.
    """
    if existing(path).name.lower().endswith(_FIELD_ENDINGS):
        field = read_image_file(path)
        if field.GetNumberOfComponentsPerPixel() != field.GetDimension():
            raise InputError(f"{path} is an image, not a field of displacements; give a transform.")
        return sitk.DisplacementFieldTransform(sitk.Cast(field, sitk.sitkVectorFloat64))
    with damage_reported(f"{path} is not an ITK transform; save it as .h5 or .tfm."), itk_name(path) as name:
        try:
            return sitk.ReadTransform(name)
        except RuntimeError:
            if over is None:
                raise
        from priorseg.io.slicer_transforms import read_slicers_transform

        move = read_slicers_transform(path)
        if over.ndim != 3:
            raise InputError(f"{path} moves 3D points, and the images are 2D; give a 2D transform.")
        return sampled_transform(move, over)
