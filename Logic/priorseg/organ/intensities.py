"""Bringing scans to one intensity scale, and hiding what comes and goes from day to day."""

import numpy as np
from scipy import ndimage

from priorseg.appearance.quantiles import GAS_BELOW
from priorseg.appearance.sampling import Volume, positions
from priorseg.core.separable import resize
from priorseg.core.types import Array
from priorseg.organ.inputs import box_around

WINDOW = (-200.0, 250.0)
"""The range in which soft tissue lies, in HU or standardised units."""
_SPREAD = 130.0  # between the 10th and 90th percentiles of a standardised MR image, about that of the pelvis in HU
_LARGEST_POCKET = 200e3  # mm³; more gas than this is a lung or the room
_BOWEL = 20.0  # HU
_LEAST_SHADING = 12.0  # HU; less is left alone
_BRIGHTEST_SOFT = 75.0  # HU
_LEAST_POOL = 2e3  # mm³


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


def without_contrast(volume: Volume, expected: Volume, centre: Array) -> Volume:
    """A CT with each bright pool repainted, if `expected` has soft tissue there: a bladder with contrast agent."""
    size = 2 * np.rint(2.5 / volume.grid.spacing).astype(int) + 1
    bright = volume.values > _BRIGHTEST_SOFT
    brightest = Volume(ndimage.maximum_filter(expected.values, 3), expected.grid)

    def near(reference: Volume, mask: Array) -> Array:
        values, seen = reference.seen_at(volume.grid.to_world(np.argwhere(mask)) - centre)
        return np.where(seen == 1, values, np.inf)

    # Only thick parts count, away from where bone is expected: a bladder may lean on the pubis.
    cores = ndimage.minimum_filter(bright, size)
    cores[cores] = near(brightest, cores) < 2 * _BRIGHTEST_SOFT
    pieces, values = ndimage.label(cores)[0], volume.values.copy()
    for piece in 1 + np.flatnonzero(np.bincount(pieces.ravel())[1:] * volume.grid.voxel_volume > _LEAST_POOL):
        core = pieces == piece
        level = np.median(near(expected, core))
        if -40 < level < _BRIGHTEST_SOFT:
            pool = bright & ndimage.maximum_filter(core, size + 2 * np.ceil(3 / volume.grid.spacing).astype(int))
            pool[pool] = near(expected, pool) < 2 * _BRIGHTEST_SOFT
            values[pool] = level
    return Volume(values, volume.grid)


def _quadratic(points: Array) -> Array:
    rows, columns = np.triu_indices(4)
    extended = np.concatenate([points, np.ones_like(points[..., :1])], -1)
    return extended[..., rows] * extended[..., columns]
