"""Reading image files. Sizes are checked from headers, and a file that is cut short is never taken for whole."""

import gzip
import io
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import SimpleITK as sitk
from PIL import Image, UnidentifiedImageError

from priorseg.core.errors import InputError
from priorseg.core.types import FilePath

MAX_VALUES = 2**29
"""The most values in one image: a CT of 512 x 512 x 2048."""

_PICTURE_ENDINGS = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp")
_SPLIT_ENDINGS = (".mhd", ".nhdr", ".hdr", ".img")  # formats whose header and values are separate files
_DAMAGE = (RuntimeError, OSError, EOFError, SyntaxError, TypeError, ValueError, zlib.error)


def read_image(path: FilePath) -> sitk.Image:
    """Read a 2D or 3D image: a file in any format that ITK knows, or a folder that holds one DICOM series."""
    if existing(path).is_dir():
        from priorseg.core.dicom import find_series

        return find_series(path).read()
    return read_image_file(path)


def read_volume(path: FilePath) -> sitk.Image:
    """Like `read_image`, for a job that needs 3D: one slice of a DICOM series stands for the whole series."""
    if is_series(path):
        from priorseg.core.dicom import find_series

        return find_series(path).read()
    image = read_image_file(path)
    if image.GetDimension() != 3 or min(image.GetSize()) < 2:
        raise InputError(f"{path} is a single picture, and this job needs a 3D image; give the whole volume.")
    return image


def read_image_file(path: FilePath, limit: int = MAX_VALUES) -> sitk.Image:
    """Read one file of at most `limit` values."""
    file = existing(path)
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(file))
    try:
        reader.ReadImageInformation()
        check_size(math.prod(reader.GetSize()) * reader.GetNumberOfComponents(), path, limit)
        _check_complete(file, reader)
        image = reader.Execute()
    except InputError:
        raise
    except (*_DAMAGE, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is not an image, or is cut short; export it again as NRRD or NIfTI.") from error
    if "complex" in image.GetPixelIDTypeAsString():
        raise InputError(f"{path} holds complex values; save their magnitude.")
    if image.GetDimension() > 3:
        if math.prod(image.GetSize()[3:]) > 1:
            raise InputError(f"{path} holds {math.prod(image.GetSize()[3:])} volumes; save the one to use by itself.")
        image = image[(..., *[0] * (image.GetDimension() - 3))]
    return image


def existing(path: FilePath) -> Path:
    if not Path(path).exists():
        raise InputError(f"{path} does not exist; check the path.")
    return Path(path)


def check_size(values: int, path: FilePath, limit: int = MAX_VALUES) -> None:
    if values > limit:
        raise InputError(f"{path} has {values:,} values, and the limit is {limit:,}; crop or shrink it.")


def read_text(path: FilePath, limit: int = 2**26) -> str:
    """The content of a UTF-8 text file of at most `limit` bytes."""
    try:
        if existing(path).stat().st_size > limit:
            raise InputError(f"{path} is larger than {limit >> 20} MB; check that it is the right file.")
        return Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as such (in a spreadsheet, 'CSV UTF-8').") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); check the path.") from error


def is_picture(path: FilePath) -> bool:
    """Whether the format is one for display, whose pixel size means nothing."""
    return Path(path).suffix.lower() in _PICTURE_ENDINGS


def is_dicom(path: FilePath) -> bool:
    if not Path(path).is_file():
        return False
    try:
        with Path(path).open("rb") as file:
            return file.read(132)[128:] == b"DICM" or Path(path).suffix.lower() == ".dcm"
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); check its permissions.") from error


def is_series(path: FilePath) -> bool:
    """Whether `path` is a folder, or a DICOM file that holds one slice of a CT, MR or PET series."""
    if not is_dicom(path):
        return Path(path).is_dir()
    from priorseg.core.dicom import is_slice, read_dataset

    return is_slice(read_dataset(path, pixels=False))


def files_in(folder: FilePath) -> list[Path]:
    """The files in and below a folder, without hidden ones."""
    found = (path for path in Path(folder).rglob("*") if path.is_file())
    return sorted(path for path in found if not any(part.startswith(".") for part in path.relative_to(folder).parts))


def source_files(path: FilePath) -> list[Path]:
    """Every file whose content can change what is read from `path`."""
    file = existing(path)
    if file.is_dir():
        return files_in(file)
    if is_series(file):
        from priorseg.core.dicom import find_series

        return list(find_series(file).files)
    if file.suffix.lower() in _SPLIT_ENDINGS:
        return sorted(other for other in file.parent.iterdir() if other.name.startswith(f"{file.stem}."))
    return [file]


@contextmanager
def about(source: object) -> Iterator[None]:
    """Put a file's name before any InputError of the block, which comes from code that sees only arrays."""
    try:
        yield
    except InputError as error:
        if str(source) in str(error):
            raise
        raise InputError(f"{source}: {error}") from error


def _check_complete(path: Path, reader: sitk.ImageFileReader) -> None:
    """Raise EOFError or OSError for the formats in which ITK fills a missing end with anything, and says nothing."""
    values = math.prod(reader.GetSize()) * reader.GetNumberOfComponents()
    name = path.name.lower()
    if is_picture(path):
        # ITK reads some kinds of TIFF that pillow does not know.
        with suppress(UnidentifiedImageError), Image.open(path) as picture:
            picture.seek(getattr(picture, "n_frames", 1) - 1)
            picture.draft(None, (1, 1))  # JPEG alone: every byte is parsed, but little is computed
            picture.load()
    elif is_dicom(path):
        from priorseg.core.dicom import read_dataset

        read_dataset(path, pixels=True)
    elif name.endswith((".nii", ".nii.gz", ".hdr", ".img")):
        start = int(float(reader.GetMetaData("vox_offset")))
        data = path.with_suffix(".img") if name.endswith(".hdr") and path.with_suffix(".img").exists() else path
        if data.suffix != ".hdr":
            _check_length(data, start + math.prod(reader.GetSize()) * int(reader.GetMetaData("bitpix")) // 8)
    elif name.endswith((".gipl", ".gipl.gz", ".vtk")):
        with path.open("rb") as file:
            if b"\nASCII" not in file.read(512):
                width = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
                _check_length(path, values * width)


def _check_length(path: Path, needed: int) -> None:
    length = path.stat().st_size
    if path.suffix.lower() == ".gz":
        with path.open("rb") as file:
            file.seek(-4, io.SEEK_END)
            if int.from_bytes(file.read(), "little") == needed % 2**32:  # gzip ends with the unpacked length
                return
        with gzip.open(path) as unpacked:
            length = unpacked.seek(0, io.SEEK_END)
    if length < needed:
        raise EOFError(path)
