"""Bringing scans to one intensity scale, and hiding what comes and goes from day to day."""

import numpy as np
from scipy import ndimage

from priorseg.appearance.quantiles import GAS_BELOW
from priorseg.appearance.sampling import Volume
from priorseg.core.types import Array
from priorseg.organ.inputs import box_around

WINDOW = (-200.0, 250.0)
"""The range in which soft tissue lies, in HU or standardised units."""
_SPREAD = 130.0  # between the 10th and 90th percentiles of a standardised MR image, about that of the pelvis in HU
_LARGEST_POCKET = 200e3  # mm³; more gas than this is a lung or the room
_BOWEL = 20.0  # HU


def standardised(volume: Volume, centre: Array, reach: Array) -> Volume:
    """An image of arbitrary scale, scaled by its intensities within `reach` (3,) mm of `centre`."""
    near = volume.values[box_around(volume.grid, centre, reach)]
    low, middle, high = np.percentile(near if near.size else volume.values, [10, 50, 90])
    scale = _SPREAD / (high - low or np.ptp(volume.values))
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
