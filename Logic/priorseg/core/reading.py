"""Reading image files."""

import math
from pathlib import Path

import SimpleITK as sitk

from priorseg.core.errors import InputError
from priorseg.core.types import FilePath

MAX_VALUES = 2**29
"""The most values in one image: a CT of 512 x 512 x 2048."""


def read_image(path: FilePath) -> sitk.Image:
    """Read a 2D or 3D image in any format that ITK knows. Its size is checked from the header first."""
    if not Path(path).exists():
        raise InputError(f"{path} does not exist; check the path.")
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        if math.prod(reader.GetSize()) * reader.GetNumberOfComponents() > MAX_VALUES:
            raise InputError(f"{path} has more than {MAX_VALUES:,} values; crop or shrink it.")
        return reader.Execute()
    except RuntimeError as error:
        raise InputError(f"{path} is not an image, or is cut short; export it again as NRRD or NIfTI.") from error
