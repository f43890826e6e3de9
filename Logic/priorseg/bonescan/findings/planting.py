"""Simulated lesions for training. Marked scans show few large or bright ones, and none at all in many bones."""

from dataclasses import replace

import numpy as np

from priorseg.bonescan.findings.candidates import FAMILIES, anatomy, find_candidates
from priorseg.bonescan.findings.normal import FINE, AtlasScan, NormalUptake
from priorseg.bonescan.model import SkeletonModel
from priorseg.core.separable import resize, smooth
from priorseg.core.types import Array

_DENSITIES = (1, 1, 4, 3, 3, 2.5, 1.5, 1.5, 0.05, 3, 1, 0.1, 0)  # by FAMILIES: metastases follow the red marrow
_RADII, _CONTRASTS = (1.2, 8), (0.5, 6)  # in elements of FINE, and in multiples of the normal uptake
_REACH = 24


def planted_features(scan: AtlasScan, normal: NormalUptake, skeleton: SkeletonModel, rng: np.random.Generator) -> Array:
    """The features, (n, features), of the candidates at a few blurred ellipses added to the scan's bones."""
    near = anatomy(skeleton)
    odds = resize(np.tensordot(_DENSITIES, near[: len(FAMILIES)], 1) * (1 - near[len(FAMILIES)]), FINE).clip(0)
    odds = (odds * scan.scanned).ravel().astype(float)
    uptake, planted = np.expm1(scan.levels), []
    for place in rng.choice(len(odds), rng.integers(2, 10), p=odds / odds.sum()):
        view, row, column = map(int, np.unravel_index(place, uptake.shape))
        radius, contrast = (np.exp(rng.uniform(*np.log(limits))) for limits in (_RADII, _CONTRASTS))
        window = np.s_[max(row - _REACH, 0) : row + _REACH, max(column - _REACH, 0) : column + _REACH]
        down, across = np.indices(FINE, sparse=True)
        offsets = (down[window[0]] - row + 1j * (across[:, window[1]] - column)) * np.exp(1j * rng.uniform(0, np.pi))
        stretch = np.exp(rng.normal(0, 0.3))
        ellipse = np.hypot(offsets.real * stretch, offsets.imag / stretch) < radius
        height = contrast * (np.exp(normal.mean[view, row, column]) - 0.5)
        for side, blur, share in ((view, 1.3, 1), (1 - view, 1.8, rng.uniform(0.05, 0.7))):
            blurred = smooth(ellipse, [blur, blur])
            uptake[side][window] += share * height * blurred / blurred.max()
        planted.append((view, row, column, radius))
    found = find_candidates(replace(scan, levels=np.log1p(uptake)), normal, skeleton)
    # Candidates come strongest first.
    firsts = [
        np.flatnonzero((found.views == view) & (np.hypot(*(found.places - [[row], [column]])) < radius + 1.5))[:1]
        for view, row, column, radius in planted
    ]
    return found.features[np.concatenate(firsts)]
