"""The frames of a nuclear medicine DICOM file. Only pixels, their size and their view leave it."""

import re

import numpy as np
import SimpleITK as sitk
from pydicom.dataset import Dataset

from priorseg.bonescan.frames import MAX_PIXELS, Frame, check_frame_count, looks_like_counts, real_size
from priorseg.bonescan.view_names import frame_vector, identify_views
from priorseg.core.errors import InputError, about
from priorseg.core.types import FilePath
from priorseg.io.dicom import parsing, read_dataset, stored_pixels
from priorseg.io.files import check_size

try:
    from pydicom.pixels import apply_color_lut
except ImportError:  # pydicom 2
    from pydicom.pixel_data_handlers.util import apply_color_lut

_TECHNETIUM = 140.5  # keV


def dicom_frames(path: FilePath, *, identify: bool = True) -> list[Frame]:
    """One or two frames, in the file's own units or colours. Of several energy windows the photopeak is taken."""
    dataset = read_dataset(path, pixels=True)
    with parsing(path), about(path):
        if dataset.get("Modality") in ("CT", "MR", "PT", "RTSTRUCT"):
            raise InputError(f"{path} is {dataset.Modality}, not a bone scan; give the planar whole-body views.")
        count = int(dataset.get("NumberOfFrames") or 1)
        windows = frame_vector(dataset, "EnergyWindowVector") or [1] * min(count, 999)
        photopeak = max(sorted(set(windows)), key=lambda window: _photopeak_rank(dataset, window))
        kept = [frame for frame, window in enumerate(windows) if window == photopeak]
        check_frame_count(len(kept), path)
        check_size(dataset.Rows * dataset.Columns * count // len(kept), path, MAX_PIXELS)
        views = identify_views(dataset) if identify else [None] * count
        colour = dataset.get("SamplesPerPixel", 1) > 1
        values = stored_pixels(dataset).reshape(count, dataset.Rows, dataset.Columns, *[-1] * colour)
        if dataset.get("PhotometricInterpretation") == "PALETTE COLOR":
            values, colour = apply_color_lut(values, dataset), True
        slope, intercept = float(dataset.get("RescaleSlope") or 1), float(dataset.get("RescaleIntercept") or 0)
        if not colour and (slope, intercept) != (1, 0):
            values = (slope * values + intercept).astype(np.float32)
        height, width = (abs(float(size)) or 1.0 for size in dataset.get("PixelSpacing") or (1, 1))
        from_camera = dataset.get("Modality") == "NM" and "ConversionType" not in dataset
        study = f"{dataset.get('PatientID') or ''}/{dataset.get('StudyDate') or ''}"
        frames = []
        for frame in kept:
            image = sitk.GetImageFromArray(values[frame], isVector=colour)
            image.SetSpacing((width, height))
            counts = looks_like_counts(image, from_camera=from_camera)
            frames.append(Frame(image, views[frame], real_size(width, height), counts, study))
        return frames


def _photopeak_rank(dataset: Dataset, window: int) -> tuple[bool, bool]:
    """Whether a window holds technetium's peak, and whether it is not named as scatter."""
    items = dataset.get("EnergyWindowInformationSequence") or []
    item = items[window - 1] if 0 < window <= len(items) else Dataset()
    holds_peak = any(
        float(limits.get("EnergyWindowLowerLimit") or 0)
        < _TECHNETIUM
        < float(limits.get("EnergyWindowUpperLimit") or 0)
        for limits in item.get("EnergyWindowRangeSequence") or []
    )
    return holds_peak, not re.search(r"scat|(?<![a-z])sc(?![a-z])", str(item.get("EnergyWindowName") or "").casefold())


def study_of(path: FilePath) -> tuple[str, str]:
    """What tells one visit's files from another's. One visit's may have several UIDs, so its date comes first."""
    header = read_dataset(path, pixels=False)
    with parsing(path):
        return str(header.get("PatientID") or ""), str(header.get("StudyDate") or header.get("StudyInstanceUID") or "")


def whole_body_rank(path: FilePath) -> int:
    """How surely a file holds whole-body views: 0 for anything else, 1 for a screen capture, 2 for counts."""
    header = read_dataset(path, pixels=False)
    with parsing(path):
        kind = set(header.get("ImageType") or ())
        if "Rows" not in header or header.get("Modality") in ("CT", "MR", "PT") or kind & {"TOMO", "RECON TOMO"}:
            return 0
        if header.Rows < 1.5 * header.Columns and "WHOLE BODY" not in kind:
            return 0
        return 2 if header.get("BitsAllocated", 8) > 8 and header.Rows > header.Columns else 1
