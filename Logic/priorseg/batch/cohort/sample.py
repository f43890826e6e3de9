"""A small synthetic study, as a department would export it. It shows no patient."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom.uid import NuclearMedicineImageStorage, generate_uid
from scipy import ndimage

from priorseg.bonescan.phantom import synthetic_scan_and_labels
from priorseg.bonescan.regions import REGIONS
from priorseg.core.types import Array
from priorseg.io.captures import item, write_instance
from priorseg.io.writing import write_csv

_SITES = ("lumbar spine", "right ribs", "left humerus", "left ilium")
_PATIENTS = {"A": ((1, 12.0), (1, 9.5), (3, 31.0), (4, 58.0)), "B": ((0, 0.8),), "C": ((2, 20.0), (2, 18.5))}
"""At each visit, the number of lesions and the PSA."""
_LESION_COUNTS = 9000
_BRIGHTEST_TEXTURE = 0.12  # a higher bump is a faint hot spot, which nobody planted
_BETWEEN = timedelta(weeks=12)


def write_sample_study(folder: Path) -> Path:
    """Write the DICOM files and return their case table. Patient A progresses, B is normal, and C is stable."""
    rows = []
    for seed, (patient, visits) in enumerate(_PATIENTS.items(), 1):
        for at, views in enumerate(synthetic_visits(seed, [count for count, _ in visits])):
            scan, day = f"{patient}-{at + 1}", date(2020, 1, 6) + at * _BETWEEN
            write_scan_file(folder / f"{scan}.dcm", views, f"SYNTHETIC-{patient}", day)
            rows.append((scan, f"{scan}.dcm", patient, day, visits[at][1]))
    write_csv(("id", "image", "patient", "date", "PSA"), rows, folder / "cases.csv")
    return folder / "cases.csv"


def synthetic_visits(seed: int, lesion_counts: Sequence[int]) -> Iterator[Array]:
    """One synthetic person's scans, (2, rows, columns), each in its own place on the couch and with its own noise."""
    scan, labels = synthetic_scan_and_labels(seed)
    rng = np.random.default_rng(seed)
    front, back = (sitk.GetArrayFromImage(view).astype(np.float32) for view in scan.views.values())
    body = ndimage.gaussian_filter(np.stack([front, back[:, ::-1]]), (0, 1, 1))
    # Synthetic skeletons are all the mean one, so each person is given a texture.
    texture = 1.2 * ndimage.gaussian_filter(rng.standard_normal(body.shape, np.float32), (0, 3, 3))
    body *= 1 + texture.clip(-1, _BRIGHTEST_TEXTURE)
    bones = [labels[0] == region.label for name in _SITES for region in REGIONS if region.name == name]
    middles = [ndimage.maximum_position(ndimage.distance_transform_cdt(bone)) for bone in bones]
    for count in lesion_counts:
        lesions = np.zeros(body.shape[1:], np.float32)
        for middle in middles[:count]:
            lesions[middle] = _LESION_COUNTS
        moved = np.roll(body + ndimage.gaussian_filter(lesions, 3), rng.integers(-6, 7, 2).tolist(), (1, 2))
        front, back = rng.poisson(rng.uniform(0.8, 1.2) * moved).astype(np.uint16)
        yield np.stack([front, back[:, ::-1]])


def write_scan_file(path: Path, views: Array, patient_id: str, day: date) -> None:
    write_instance(
        path,
        NuclearMedicineImageStorage,
        views.astype("<u2").tobytes(),
        16,
        PatientName="Synthetic^Patient",
        PatientID=patient_id,
        StudyDate=f"{day:%Y%m%d}",
        StudyInstanceUID=generate_uid(None),
        SeriesInstanceUID=generate_uid(None),
        Modality="NM",
        ImageType=["ORIGINAL", "PRIMARY", "WHOLE BODY", "EMISSION"],
        NumberOfFrames=2,
        DetectorVector=[1, 2],
        DetectorInformationSequence=[item(StartAngle=180), item(StartAngle=0)],
        PixelSpacing=[2.3, 2.3],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        Rows=views.shape[1],
        Columns=views.shape[2],
    )
