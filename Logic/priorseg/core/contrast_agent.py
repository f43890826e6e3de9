"""Contrast agent that one CT has and another lacks. A bright bladder's edge would be matched with bone."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from priorseg.core.geometry import transformed
from priorseg.core.grid import Grid
from priorseg.core.image import Image
from priorseg.core.sampling import smooth
from priorseg.core.types import Array

_BRIGHTEST_SOFT, _DARKEST_WATER = 75.0, -30.0  # HU
_LEAST_BONE = 150.0  # HU
_NOISE = 30.0  # HU that may be left where the edge was guessed wrongly
_COARSE = 3.0  # mm, at which pools are looked for
_REACH = 9.0  # mm from a pool's core to beyond its edge
_LEAST_POOL = 4e3  # mm³ of core
_LEAST_DEPTH = 7.0  # mm from the middle of a core to its edge; most bones are thinner
_MISALIGNMENT = 30.0  # mm

type _Reader = Callable[[Grid, Array], Array]
"""The other image at the marked elements of a grid; infinite where it has none."""


def without_contrast_agent(image: Image, other: Image, to_other: Array) -> Image:
    """`image` with each thick, evenly bright pool as dark as `other` is there. `to_other` aligns them roughly."""
    coarse = image.shrunk(_COARSE)
    cores = ndimage.minimum_filter(coarse.values > _BRIGHTEST_SOFT, 3)
    if np.count_nonzero(cores) * coarse.grid.voxel_volume < _LEAST_POOL:
        return image

    def in_other(grid: Grid, where: Array) -> Array:
        there = np.zeros(grid.shape, np.float32)
        found, seen = other.at(transformed(to_other, grid.to_world(np.argwhere(where))))
        there[where] = np.where(seen, found, np.inf)
        return there

    there = in_other(coarse.grid, cores)
    pieces = ndimage.label(cores & (ndimage.maximum_filter(there, 3) < _LEAST_BONE))[0]  # it may lean on the pubis
    for piece in 1 + np.flatnonzero(np.bincount(pieces.ravel())[1:] * coarse.grid.voxel_volume > _LEAST_POOL):
        core = pieces == piece
        watery = there[core & (there > _DARKEST_WATER) & (there < _BRIGHTEST_SOFT)]
        darkest, low, bright, high, brightest = np.percentile(coarse.values[core], [5, 25, 50, 75, 98])
        if len(watery) > 0.3 * np.count_nonzero(core):
            level = float(np.median(watery))
            is_even = high - low < 0.5 * (bright - level) and bright - level > 50  # most bone is not
            if is_even and _is_added(coarse, core, (bright + level) / 2, in_other):
                image = _drained(image, coarse.grid.to_world(np.argwhere(core)), (darkest, brightest), level, in_other)
    return image


def _is_added(image: Image, core: Array, bright: float, in_other: _Reader) -> bool:
    """A bone that the rough alignment misses also lies on soft tissue; but the other image has as much of it nearby."""
    box = image.grid.box_around(image.grid.to_world(np.argwhere(core)), _MISALIGNMENT)
    if ndimage.distance_transform_edt(np.pad(core[box], 1), image.grid.spacing).max() < _LEAST_DEPTH:
        return False
    here = image.values[box]
    there = in_other(image.grid.cropped(box), np.ones(here.shape, bool))
    surplus = (here > bright).astype(int) - (there > bright)
    return bool(surplus[np.isfinite(there)].sum() > np.count_nonzero(core) / 2)


def _drained(image: Image, core: Array, span: tuple[float, float], level: float, in_other: _Reader) -> Image:
    """The pool about the world points `core`, whose values have this `span`, brought to `level`; its edge by less."""
    box = image.grid.box_around(core, _REACH + _COARSE)
    grid, values = image.grid.cropped(box), image.values.astype(np.float32)
    inner = np.zeros(grid.shape, bool)
    inner[tuple(np.clip(np.rint(grid.to_index(core)).astype(int), 0, np.array(grid.shape) - 1).T)] = True
    near = ndimage.maximum_filter(inner, 2 * np.ceil(_REACH / grid.spacing).astype(int) + 1)
    blurred = smooth(values[box], 1.0 / grid.spacing)
    # The agent settles, so the pool is brighter at the back.
    total, count = smooth(np.stack([blurred * inner, inner]), _REACH / 2 / grid.spacing)
    added = np.clip(total / (count + 1e-12), *span) - level
    no_bone = (blurred < level + 1.3 * added + 30) & (in_other(grid, near & (blurred > _BRIGHTEST_SOFT)) < _LEAST_BONE)
    pool = near & no_bone & (blurred > np.maximum(level + 0.45 * added, 0.8 * _BRIGHTEST_SOFT))
    pieces = ndimage.label(ndimage.binary_opening(pool))[0]
    pool = np.isin(pieces, np.setdiff1d(pieces[inner], 0))  # a bone nearby may be as bright
    drained = values[box] - added * smooth(pool, 1.0 / grid.spacing)
    limited = np.clip(drained, np.minimum(values[box], level - _NOISE), level + _NOISE)
    values[box] = np.where(ndimage.binary_dilation(pool, iterations=2) & no_bone, limited, values[box])
    return image.with_values(values)
