"""Bringing one structure through a motion, at a cost that grows with its surface and not with the scan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from scipy import ndimage, spatial

from priorseg.core.geometry import transformed
from priorseg.core.grid import Grid
from priorseg.core.sampling import resize, sample_linear, smooth
from priorseg.core.structures import Structure
from priorseg.core.types import Array
from priorseg.core.warping import sampled_on

type PointMap = Callable[[Array], Array]
"""From world points (n, 3) to world points."""

_WORKED_OUT = 40_000  # points at which the way back is followed; it is linear between them
_NODES = 1_000_000  # blocks of voxels, which are taken whole unless the boundary is near
_CLOSEST_NODES = 2.5  # mm


@dataclass(frozen=True)
class Way:
    """A map and its inverse."""

    there: PointMap
    back: PointMap

    @classmethod
    def rigid(cls, motion: Array) -> "Way":
        return cls(partial(transformed, motion), partial(transformed, np.linalg.inv(motion)))

    @classmethod
    def following(cls, points: Array, moved: Array) -> "Way":
        """Everything shifts as the nearest of `points` do, so that a margin about them keeps its width."""

        def shifted(start: Array, end: Array, where: Array) -> Array:
            nearest = spatial.KDTree(start).query(where, range(1, min(len(start), 8) + 1), eps=0.1)[1]
            return where + (end - start)[nearest].mean(1)

        return cls(partial(shifted, points, moved), partial(shifted, moved, points))


def carried(structure: Structure, source: Grid, way: Way, grid: Grid, tremor: float = 0.0) -> Structure:
    """`structure`, which lies on `source`, on `grid`: the voxels whose way back ends mostly inside it.

    Detail of the outline finer than `tremor` mm, a Gaussian's sigma, is left behind.
    """
    own = source.cropped(structure.box)
    reach = own.resized(tuple(np.minimum(own.shape, 12)))
    margin = float(reach.spacing.max() + own.spacing.max())
    box = grid.box_around(way.there(reach.positions().reshape(-1, 3)), margin, 1)
    region = grid.cropped(box)
    block = np.maximum(np.rint(max(_CLOSEST_NODES, np.cbrt(region.volume / _NODES)) / region.spacing), 1).astype(int)
    nodes = Grid(tuple(-(-np.array(region.shape) // block)), region.matrix * block, region.to_world((block - 1) / 2))
    # Where the structure meets the edge of its scan it was cut off, so it is blank beyond as well.
    blank = 1 + np.ceil(2 * tremor / own.spacing).astype(int)
    inside = np.pad(structure.inside, np.column_stack([blank, blank]))
    step = int(np.ceil(np.cbrt(np.prod(nodes.shape) / _WORKED_OUT)))
    few = Grid(tuple(-(-(n - 1) // step) + 1 for n in nodes.shape), nodes.matrix * step, nodes.origin)
    indices = (own.to_index(way.back(few.positions().reshape(-1, 3))) + blank).T.reshape(3, *few.shape)
    indices = sampled_on(nodes, indices.astype(np.float32), few)

    found, is_edge = _surely_inside(inside, own.spacing, indices, float(nodes.spacing.max()))
    for axis, count in enumerate(block):
        found, is_edge = (
            one.repeat(count, axis)[(slice(None),) * axis + (slice(region.shape[axis]),)] for one in (found, is_edge)
        )
    voxels = np.array(np.nonzero(is_edge), np.float32)
    at = (voxels - (block[:, None] - 1) / 2) / block[:, None] + 1
    extended = np.pad(indices, [(0, 0), *[(1, 1)] * 3], "reflect", reflect_type="odd")
    if tremor:  # smoothed and sharpened again, or it would shrink
        once = smooth(inside, tremor / own.spacing)
        inside = 2 * once - smooth(once, tremor / own.spacing)
    found[is_edge] = sample_linear(inside, sample_linear(extended, at)) > 0.5
    return structure.with_voxels(box, found)


def united(pieces: Sequence[Structure]) -> Structure:
    """With the name and looks of the first."""
    boxes = [one.box for one in pieces if one.voxels] or [pieces[0].box]
    box = tuple(slice(min(s.start for s in sides), max(s.stop for s in sides)) for sides in zip(*boxes, strict=True))
    return pieces[0].with_voxels(box, reduce(np.logical_or, (one.within(box) for one in pieces)))


def pieces_of(structure: Structure) -> list[Structure]:
    labels = ndimage.label(structure.inside, np.ones((3, 3, 3)))[0]
    found = []
    for value, part in enumerate(ndimage.find_objects(labels), 1):
        box = tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(structure.box, part, strict=True))
        found.append(structure.with_voxels(box, labels[part] == value))
    return found


def _surely_inside(inside: Array, spacing: Array, indices: Array, apart: float) -> tuple[Array, Array]:
    """For nodes `apart` mm apart that come from `indices`: which lie deep `inside`, and which near its boundary."""
    shape = np.maximum(np.rint(spacing * inside.shape / apart * 2), 1).astype(int).clip(max=inside.shape)
    share = resize(inside, tuple(shape))
    near = ndimage.maximum_filter(share > 1e-4, 5) & ~ndimage.minimum_filter(share > 1 - 1e-4, 5)
    scale = (shape / inside.shape).reshape(3, 1, 1, 1)
    at = (indices + 0.5) * scale - 0.5
    beyond = np.any((at < -3) | (at > shape.reshape(3, 1, 1, 1) + 2), axis=0)
    return (sample_linear(share, at) > 0.5) & ~beyond, (sample_linear(near, at) > 0) & ~beyond
