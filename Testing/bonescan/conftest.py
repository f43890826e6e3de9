from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import priorseg
from priorseg.bonescan.phantom import synthetic_scan_and_labels
from priorseg.bonescan.regions import REGIONS
from priorseg.bonescan.scan import VIEWS, BoneScan


class Patient:
    """A synthetic scan, `views` and true `labels` (2, rows, columns), to which discs of known size can be added."""

    def __init__(self, seed):
        scan, self.labels = synthetic_scan_and_labels(seed)
        self.views = np.stack([sitk.GetArrayFromImage(view) for view in scan.views.values()]).astype(np.float32)

    def mask(self, *bones):
        return np.isin(self.labels, [region.label for region in REGIONS if {region.name, region.bone} & set(bones)])

    def lesion(self, region, view, radius=6, along=0.5):
        """A disc three times as bright as its bone, `along` the region from its top, showing through faintly."""
        side = VIEWS.index(view)
        rows, columns = np.nonzero(self.mask(region)[side])
        y = round(np.quantile(rows, along))
        x = round(np.median(columns[rows == y]))
        down, across = np.indices(self.views.shape[1:], sparse=True)
        disc = np.hypot(down - y, across - x) <= radius
        blurred = 2 * self.views[side][disc].mean() * ndimage.gaussian_filter(disc.astype(np.float32), 1.8)
        counts = np.stack([blurred, 0.5 * blurred[:, ::-1]])[:: -1 if side else 1]
        return SimpleNamespace(region=region, view=view, x=x, y=y, disc=disc, counts=counts)

    def with_lesions(self, *lesions):
        return self.views + sum(lesion.counts for lesion in lesions)

    @staticmethod
    def segment(views, model=None, pixel_size=2.3, counts=True):
        images = (None if view is None else sitk.GetImageFromArray(view) for view in views)
        return priorseg.segment_bone_scan(BoneScan(*images, pixel_size, counts), model)


@pytest.fixture(scope="session")
def make_patient():
    return Patient


@pytest.fixture(scope="session")
def patient():
    return Patient(1)


@pytest.fixture(scope="session")
def lesions(patient):
    sites = ("thoracic spine", "posterior"), ("left ilium", "anterior"), ("right ribs", "posterior")
    return [patient.lesion(*site) for site in sites]


@pytest.fixture(scope="session")
def diseased(patient, lesions):
    return patient.segment(patient.with_lesions(*lesions))
