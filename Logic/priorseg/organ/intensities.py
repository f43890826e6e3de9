"""Bringing scans to one intensity scale, and hiding what comes and goes from day to day."""

import numpy as np
from scipy import ndimage

from priorseg.appearance.quantiles import GAS_BELOW
from priorseg.appearance.sampling import Volume, positions
from priorseg.core.sampling import sample_nearest
from priorseg.core.separable import resize
from priorseg.core.types import Array
from priorseg.organ.inputs import box_around

WINDOW = (-200.0, 250.0)
"""The range in which soft tissue lies, in HU or standardised units."""
_SPREAD = 130.0  # between the 10th and 90th percentiles of a standardised MR image, about that of the pelvis in HU
_LARGEST_POCKET = 200e3  # mm³; more gas than this is a lung or the room
_BOWEL = 20.0  # HU
_LEAST_SHADING, _LEAST_CONTRAST = 12.0, 90.0  # HU; less is left alone


def standardised(volume: Volume, centre: Array, reach: Array) -> Volume:
    """An image of arbitrary scale, scaled by its intensities within `reach` (3,) mm of `centre`."""
    near = volume.values[box_around(volume.grid, centre, reach)]
    low, middle, high = np.percentile(near if near.size else volume.values, [10, 50, 90])
    scale = _SPREAD / (high - low or np.ptp(volume.values) or 1.0)
    return Volume(((volume.values - middle) * scale).astype(np.float32), volume.grid)


def windowed(volume: Volume) -> Volume:
    """Bone, metal and air no longer outweigh the soft tissue."""
    return Volume(np.clip(volume.values, *WINDOW), volume.grid)


def without_gas(volume: Volume) -> Volume:
    """A CT with its pockets of gas filled by the bowel contents that are there on other days."""
    pieces = ndimage.label(volume.values < GAS_BELOW)[0]
    is_pocket = np.bincount(pieces.ravel()) * volume.grid.voxel_volume < _LARGEST_POCKET
    is_pocket[0] = False
    # The rim of a pocket is partly gas, and would look like fat.
    rim = 2 * np.ceil(1.5 / volume.grid.spacing).astype(int) + 1
    gas = ndimage.maximum_filter(is_pocket[pieces], rim)
    return Volume(np.where(gas, np.maximum(volume.values, _BOWEL), volume.values), volume.grid)


def without_shading(volume: Volume, expected: Volume, centre: Array) -> Volume:
    """A CT without the offset and the smooth shading of a cone-beam scan.

    `expected` shows roughly the same anatomy about the origin. The shading is the quadratic that best explains the
    difference in the soft tissue, by least absolute deviations, so that organs which have moved do not count.
    """
    sparse = (slice(1, None, 3),) * 3
    where, usual = positions(expected.grid.cropped(sparse)), expected.values[sparse]
    found, seen = volume.seen_at(where + centre)
    soft = (seen == 1) & (np.abs(usual) < 150)
    if np.count_nonzero(soft) < 100:
        return volume
    size = expected.grid.extent.max() / 2
    terms, difference = _quadratic(where[soft] / size), (found - usual)[soft]
    misfit = difference - np.median(difference)
    for _ in range(8):
        weighted = terms.T / np.maximum(np.abs(misfit), 10) * (np.abs(misfit) < 120)
        coefficients = np.linalg.solve(weighted @ terms + 0.01 * np.eye(len(weighted)), weighted @ difference)
        misfit = difference - terms @ coefficients
    if np.abs(terms @ coefficients).mean() < _LEAST_SHADING:
        return volume
    coarse = volume.grid.resized((12, 12, 12))
    shading = _quadratic((positions(coarse) - centre) / size) @ coefficients
    return Volume(volume.values - resize(shading, volume.grid.shape), volume.grid)


def without_contrast(volume: Volume, core: Array, usual: float) -> Volume:
    """A CT whose organ holds a contrast agent today, repainted with its `usual` HU. `core` (N, 3) lies well inside."""
    bright = np.percentile(volume.at(core), 80)
    if bright < usual + _LEAST_CONTRAST:
        return volume
    # Opening cuts the thin bridges to bone or vessels nearby.
    pool = volume.blurred(1.0).values > max(usual + 0.4 * (bright - usual), 80)
    size = 2 * np.rint(2 / volume.grid.spacing).astype(int) + 1
    pieces = ndimage.label(ndimage.minimum_filter(pool, size))[0]
    hits = np.bincount(sample_nearest(pieces, volume.grid.to_index(core).T))
    hits[0] = 0
    if not hits.any():
        return volume
    filled = ndimage.maximum_filter(pieces == hits.argmax(), size + 2 * np.ceil(1.5 / volume.grid.spacing).astype(int))
    return Volume(np.where(filled, np.minimum(volume.values, np.float32(usual)), volume.values), volume.grid)


def _quadratic(points: Array) -> Array:
    rows, columns = np.triu_indices(4)
    extended = np.concatenate([points, np.ones_like(points[..., :1])], -1)
    return extended[..., rows] * extended[..., columns]
