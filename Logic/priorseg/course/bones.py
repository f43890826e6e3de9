"""A single bone of the plan, which keeps its shape on every day."""

from dataclasses import replace

import numpy as np

from priorseg.core.deformation import Deformation
from priorseg.core.geometry import rigid_fit
from priorseg.core.sampling import smooth
from priorseg.core.types import Array
from priorseg.morphon.alignment import Alignment
from priorseg.morphon.engine import Estimate
from priorseg.morphon.skeleton import fitted_rigidly

_NEAR = 12.0  # mm about a single bone
_BENT = 0.6  # of the rigid motion's misfit, that a field leaves
_MOST_CORRECTION = 5.0  # mm by which a single bone may leave its tissue


def bone_motion(aligned: Alignment, final: Estimate, points: Array) -> Array | None:
    """The rigid motion of the bone at the plan's `points` (n, 3). None if the scans show it bent, as at a joint."""
    moved = final.deformation.moved(points)
    start = rigid_fit(points, moved)
    fixed = aligned.fixed.cropped(aligned.fixed.grid.box_around(points, _NEAR, 4))
    inside = np.zeros(fixed.grid.shape, np.float32)
    indices = np.rint(fixed.grid.to_index(points)).astype(int).T
    inside.flat[np.ravel_multi_index(tuple(indices), inside.shape, "clip")] = 1
    near = smooth(inside, _NEAR / 4 / fixed.grid.spacing)
    mask = np.minimum(4 * near / near.max(), 1) * (1 if fixed.mask is None else fixed.mask)
    moving = aligned.moving.cropped(aligned.moving.grid.box_around(moved, 2 * _NEAR, 4))
    found = fitted_rigidly(replace(fixed, mask=mask), moving, start, aligned.levels[-1]).deformation
    where, usual = fixed.grid.positions()[mask > 0.5], fixed.values[mask > 0.5]

    def misfit(deformation: Deformation) -> float:
        values, seen = moving.at(deformation.moved(where))
        return float(np.square(values - usual)[seen].sum() / max(seen.sum(), 1))

    if misfit(final.deformation) < _BENT * misfit(found):
        return None
    return found.affine if np.linalg.norm(found.moved(points) - moved, axis=1).mean() < _MOST_CORRECTION else start
