"""Agreement between two masks."""

from functools import partial

import numpy as np
from scipy import ndimage, spatial

from priorseg.core.types import Array


def dice(first: Array, second: Array) -> float:
    """Intersection over mean size of two boolean masks; 1 when both are empty."""
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return float(2 * np.count_nonzero(first & second) / total) if total else 1.0


def surface_distances(first: Array, second: Array, spacing: Array) -> tuple[float, float]:
    """Mean and 95th percentile of the `boundary_gaps`. Both are infinite when a mask is empty."""
    if not (first.any() and second.any()):
        return np.inf, np.inf
    gaps = boundary_gaps(first, second, spacing)
    return float(gaps.mean()), float(np.percentile(gaps, 95))


def boundary_gaps(first: Array, second: Array, spacing: Array) -> Array:
    """The distances in mm from each mask's boundary voxels to the other's. `spacing` is in array order."""
    box = ndimage.find_objects((first | second).view(np.uint8))[0]
    a, b = (np.argwhere(mask[box] & ~ndimage.binary_erosion(mask[box])) * spacing for mask in (first, second))
    # Such a tree is twice as quick for points on a surface.
    tree = partial(spatial.KDTree, leafsize=32, balanced_tree=False, compact_nodes=False)
    return np.concatenate([tree(b).query(a)[0], tree(a).query(b)[0]])
